from dataclasses import astuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.isotonic import IsotonicRegression

from howsure.maths import threads
from howsure.maths.binary.isotonic import isotonic_steps, split_brier, split_brier_of_rows
from howsure.maths.binary.pooling import Pooled, pool_binary


@pytest.fixture(params=range(24))
def rows(request, monkeypatch):
    """From one row to many chunks, with anything from no ties to little else."""
    monkeypatch.setattr(threads, "CHUNK_VALUES", 37)
    rng = np.random.default_rng(request.param)
    size, digits = [1, 2, 9, 600][request.param % 4], [0, 1, 12][request.param % 3]
    prob = rng.random(size).round(digits)
    return prob, (rng.random(size) < [prob, 1 - prob, 0.5, 0, 1][request.param % 5]).astype(float)


def test_packed_sort_against_the_weighted_path(rows):
    packed, plain = pool_binary(*rows), pool_binary(*rows, np.ones(len(rows[0])))
    assert_array_equal(astuple(packed), astuple(plain))


def test_fit_and_split_against_scikit_learn(rows):
    prob, outcome = rows
    fitted = IsotonicRegression().fit_transform(prob, outcome)
    steps = isotonic_steps(pool_binary(prob, outcome))
    step = np.searchsorted(steps.last, prob)
    assert_allclose(steps.rate[step], fitted, atol=1e-14)
    assert_array_equal(np.bincount(step), steps.weight)
    assert np.all(steps.first[step] <= prob)
    assert np.all(np.diff(steps.rate) > 0)

    score, left = np.mean((prob - outcome) ** 2), np.mean((fitted - outcome) ** 2)
    plain = (score, score - left, outcome.var() - left, outcome.var())
    assert astuple(split_brier(pool_binary(prob, outcome))) == pytest.approx(plain, abs=1e-14)
    assert astuple(split_brier_of_rows(prob, outcome)) == pytest.approx(plain, abs=1e-14)


def test_sorting_in_halves():
    rng = np.random.default_rng(0)
    prob, outcome = rng.random(300_001).round(5), rng.integers(2, size=300_001)
    plain = pool_binary(prob, outcome, np.ones(len(prob)))
    assert_array_equal(astuple(pool_binary(prob, outcome)), astuple(plain))


def test_packing_keeps_every_bit_and_ignores_the_sign_of_zero():
    prob = np.array([1.0, -0.0, 5e-324, np.nextafter(1, 0), 0.0])
    pooled = pool_binary(prob[::-1], np.array([1, 0, 1, 0, 0]))
    assert_array_equal(pooled.values, [0, 5e-324, np.nextafter(1, 0), 1])
    assert_array_equal((pooled.weights, pooled.events), [[2, 1, 1, 1], [1, 1, 0, 0]])


def test_empty_bins_are_left_out():
    steps = isotonic_steps(Pooled(*np.array([[0.1, 0.5, 0.9], [2, 0, 2], [0, 0, 2]])))
    assert_array_equal((steps.first, steps.rate), [[0.1, 0.9], [0, 1]])
