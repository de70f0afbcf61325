import numpy as np
import pytest
from scipy.stats import betabinom

from howsure.repairs.checking.coverage_test import _beta_binomial_tail, _design_effect


@pytest.mark.parametrize(("misses", "calibration_size"), [(60, 99), (70, 499), (80, 4999)])
def test_the_p_value_is_the_beta_binomial_tail(misses, calibration_size):
    shapes = (calibration_size + 1) * 0.1, (calibration_size + 1) * 0.9
    expected = betabinom.sf(misses - 1, 500, *shapes)
    p_value = _beta_binomial_tail(misses / 500, 500, calibration_size, 0.1)
    assert p_value == pytest.approx(expected, rel=0.03)


def test_copies_of_a_row_raise_the_design_effect_by_their_number():
    random, weights, ranks = np.random.default_rng(0), np.full(2400, 1 / 2400), np.arange(2400.0)
    effects = [
        _design_effect(np.repeat(1.0 * (random.random(240) < 0.3), 10), weights, ranks)
        for _ in range(200)
    ]
    assert np.mean(effects) == pytest.approx(10, rel=0.15)
