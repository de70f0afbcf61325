import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from howsure.maths.binary import venn_abers
from howsure.maths.binary.pooling import pool_binary
from howsure.maths.binary.venn_abers import evaluate_by_table, venn_abers_lower, venn_abers_upper


@pytest.mark.parametrize("seed", range(12))
def test_it_is_isotonic_regression_with_the_new_row_added(seed):
    random = np.random.default_rng(seed)
    prob = random.random(random.integers(1, 80)).round(1 + seed % 2)
    outcome = (random.random(len(prob)) < prob ** (seed % 3)).astype(float)
    weights = random.uniform(0.2, 3, len(prob)) if seed % 4 == 3 else np.ones(len(prob))
    pooled, new = pool_binary(prob, outcome, weights), np.r_[prob[:10], random.random(10), 0, 1]
    for added, steps, side in ((0, venn_abers_lower, "right"), (1, venn_abers_upper, "left")):
        edges, rates = steps(pooled)
        wanted = [
            IsotonicRegression().fit([*prob, x], [*outcome, added], [*weights, 1]).predict([x])[0]
            for x in new
        ]
        np.testing.assert_allclose(rates[edges.searchsorted(new, side)], wanted, atol=1e-12)


def test_the_steps_are_bounded_in_number(monkeypatch):
    prob = np.linspace(0, 1, 5000)
    pooled = pool_binary(prob, prob > 0.5)
    edges, rates = venn_abers_upper(pooled)
    monkeypatch.setattr(venn_abers, "MOST_STEPS", 100)
    few_edges, few_rates = venn_abers_upper(pooled)
    assert len(few_rates) <= 101 < len(rates)
    bounded, wanted = few_rates[few_edges.searchsorted(prob)], rates[edges.searchsorted(prob)]
    np.testing.assert_allclose(bounded, wanted, atol=0.01)


def test_the_table_gives_exactly_what_the_function_does():
    random = np.random.default_rng(0)
    knots, heights = np.sort(random.random(200)), np.sort(random.random(100)).repeat(2)
    prob = np.r_[random.random(100_000), knots, np.arange(2**14 + 1) / 2**14]
    for function in (lambda p: np.interp(p, knots, heights), lambda p: knots.searchsorted(p) / 2):
        np.testing.assert_array_equal(evaluate_by_table(function, prob), function(prob))
