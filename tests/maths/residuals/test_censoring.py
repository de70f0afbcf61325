import numpy as np
import pytest

from howsure.maths.residuals.censoring import redistribute_censored


def test_it_gives_the_kaplan_meier_masses():
    z, bound = np.array([1.0, 2, 3, 4, 5]), np.array([False, True, False, False, True])
    masses = [1, 0, 4 / 3, 4 / 3, 4 / 3]
    assert redistribute_censored(z, np.ones(5), bound & False, bound)[1] == pytest.approx(masses)
    assert redistribute_censored(-z, np.ones(5), bound, bound & False)[1][::-1] == pytest.approx(
        masses
    )


def test_it_recovers_a_distribution_that_was_clipped_on_both_sides():
    random = np.random.default_rng(0)
    z, center = random.normal(size=20_000), random.normal(0, 2, 20_000)
    seen = (center + z).clip(-2, 2)
    values, weights = redistribute_censored(seen - center, np.ones(20_000), seen == -2, seen == 2)
    assert weights.sum() == pytest.approx(20_000)
    assert np.average(np.abs(values) < 1, weights=weights) == pytest.approx(0.683, abs=0.02)
