import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from howsure.maths.regression.logistic import (
    fit_inverse_temperature,
    fit_logistic,
    fit_softmax,
    softmax,
)


def drawn(random, logits):
    return np.argmax(logits + random.gumbel(size=logits.shape), axis=1)


def test_logistic_regression_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    x, counts = random.normal(0, 8, 3000), random.integers(1, 4, 3000).astype(float)
    outcome = (random.logistic(size=3000) < 0.3 * x - 1).astype(float)
    fitted = fit_logistic(np.stack([x, np.ones(3000)]), outcome, counts, np.array([1.0, 0.0]))
    peer = LogisticRegression(C=np.inf, tol=1e-10).fit(x[:, None], outcome, counts)
    assert fitted == pytest.approx([peer.coef_[0, 0], peer.intercept_[0]], abs=1e-3)


def test_outcomes_that_separate_give_a_finite_fit():
    x, index = np.array([-2.0, -1, 1, 2]), np.array([0, 0, 1, 1])
    assert 1 < fit_logistic(x[None], index * 1.0, np.ones(4), np.ones(1))[0] < 10
    assert 1 < fit_inverse_temperature(np.column_stack([0 * x, x]), index, np.ones(4)) < 10


@pytest.mark.parametrize("full_matrix", [False, True])
def test_many_rows_recover_the_true_map(full_matrix):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (30_000, 3))
    extra = np.maximum(logits, 0)
    true = logits * [0.5, 0.6, 0.4] + [0.5, 0, 0] + 0.2 * extra
    if full_matrix:
        true += 0.1 * logits[:, [1, 2, 0]]
    fit = fit_softmax(logits, drawn(random, true), np.ones(30_000), full_matrix, [extra])
    mapped = fit.shifts + logits * fit.factors + fit.bends[0] * extra
    fitted = softmax(mapped + logits @ fit.mixing if full_matrix else mapped)
    assert np.abs(fitted - softmax(true)).mean() < 0.007


def test_few_rows_stay_near_one_temperature():
    random = np.random.default_rng(0)
    logits = random.normal(0, 3, (40, 5))
    index = drawn(random, logits / 2)
    factors = fit_softmax(logits, index, np.ones(40)).factors
    assert factors == pytest.approx(
        [fit_inverse_temperature(logits, index, np.ones(40))] * 5, rel=0.2
    )
