import numpy as np

from howsure.maths.lookup import through_table


def test_the_table_gives_exactly_what_the_function_does():
    random = np.random.default_rng(0)
    knots, heights = np.sort(random.random(200)), np.sort(random.random(100)).repeat(2)
    prob = np.r_[random.random(100_000), knots, np.arange(2**14 + 1) / 2**14]
    for function in (lambda p: np.interp(p, knots, heights), lambda p: knots.searchsorted(p) / 2):
        np.testing.assert_array_equal(through_table(function, prob), function(prob))
