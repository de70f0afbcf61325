import warnings

import numpy as np
import pytest
from scipy.stats import betabinom

import howsure
from howsure.repairs.checking import coverage_test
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


@pytest.mark.parametrize(("p_value", "refuted"), [(0.0019, True), (0.0021, False)])
def test_five_groups_share_a_level_of_one_percent(p_value, refuted, monkeypatch):
    # One group's late errors are a little larger: too few misses to show in all rows together.
    row = np.arange(20_000)
    errors = np.random.default_rng(0).normal(size=len(row))
    errors[(row % 5 == 0) & (row >= 10_000)] *= 1.1
    monkeypatch.setattr(coverage_test, "_beta_binomial_tail", lambda *_, **__: p_value)
    with warnings.catch_warnings(action="ignore", category=howsure.HowsureWarning):
        repair = howsure.fit(
            outcome=errors, mean=0 * errors, by=row % 5, time=row, method="conformal"
        )
    groups = [short.group for audit in repair.checks for short in audit.shortfalls]
    assert (("0",) in groups) == refuted
