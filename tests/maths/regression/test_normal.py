import numpy as np
import pytest

from howsure.maths.regression.normal import fit_normal_regression


@pytest.mark.parametrize("limits", [(-np.inf, np.inf), (1.0, np.inf), (0.0, 4.0)])
def test_it_recovers_the_true_line_also_through_limits(limits):
    random = np.random.default_rng(0)
    mean, spread = random.normal(2, 3, 30_000), random.uniform(0, 2, 30_000)
    outcome = 1 + 0.5 * mean + np.hypot(0.7, 1.5 * spread) * random.normal(size=30_000)
    fitted = fit_normal_regression(mean, spread, outcome.clip(*limits), np.ones(30_000), *limits)
    assert fitted == pytest.approx((1, 0.5, 0.7, 1.5), abs=0.04)


def test_means_that_never_varied_keep_a_slope_of_one():
    fitted = fit_normal_regression(
        np.full(3, 0.1), np.zeros(3), np.array([4.0, 5, 6]), np.ones(3), -np.inf, np.inf
    )
    assert (fitted.intercept, fitted.slope, fitted.factor) == pytest.approx((4.9, 1, 0))
