import numpy as np
import pytest
from scipy.special import expit

from howsure.maths.boosting.screening import informative_inputs

ROWS, LABEL = 4000, 5


def screened(effect, seed=0, base_logit=0.0):
    """The inputs that are found, where the stated logit leaves out `effect` of them."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(ROWS, 12))
    x[:, 2] = random.integers(40, size=ROWS)
    x[:, 3] = random.random(ROWS) > 0.015
    x[random.random(ROWS) < 0.1, 4] = np.nan
    x[:, LABEL] = random.integers(4, size=ROWS)
    stated = base_logit + random.normal(size=ROWS)
    happened, prob = random.random(ROWS) < expit(stated + effect(x)), expit(stated)
    scores, variances = happened - prob, prob * (1 - prob)
    return set(np.flatnonzero(informative_inputs(x, [LABEL], scores[:, None], variances[:, None])))


@pytest.mark.parametrize(
    ("effect", "inputs"),
    [
        (lambda x: 0.25 * x[:, 0], {0}),
        (lambda x: 0.3 * (x[:, 0] ** 2 - 1), {0}),
        (lambda x: 0.4 * x[:, 0] * x[:, 1], {0, 1}),
        (lambda x: 0.4 * (-1) ** x[:, 2], {2}),
        (lambda x: 3 * (x[:, 3] == 0), {3}),
        (lambda x: np.isnan(x[:, 4]), {4}),
        (lambda x: 0.4 * x[:, 0] * (-1) ** x[:, LABEL], {0, LABEL}),
    ],
    ids=["line", "square", "product", "codes", "rare value", "missing", "slope by label"],
)
def test_each_shape_of_effect_is_found(effect, inputs):
    assert inputs <= screened(effect)


def test_noise_beside_a_strong_effect_is_mostly_left_out():
    counts = [len(screened(lambda x: x[:, 0] * x[:, 1], seed)) for seed in range(10)]
    assert np.median(counts) <= 4


def test_many_weak_effects_keep_every_input():
    assert len(screened(lambda x: 0.08 * (x[:, 6:].sum(axis=1) + x[:, 0] + x[:, 1]))) == 12


@pytest.mark.parametrize("base_logit", [0, -4])
def test_a_right_forecast_seldom_has_an_informative_input(base_logit):
    alarms = [bool(screened(lambda x: 0, seed, base_logit)) for seed in range(60)]
    assert np.mean(alarms) < 0.25


def test_constant_and_empty_inputs_tell_nothing():
    inputs = np.column_stack([np.ones(200), np.full(200, np.nan)])
    scores = np.tile([0.5, -0.5], 100)[:, None]
    assert not informative_inputs(inputs, [], scores, scores**2).any()
