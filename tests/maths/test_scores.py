import numpy as np
import pytest
from numpy.testing import assert_allclose

from howsure.maths import scores


@pytest.mark.parametrize(("rows", "size"), [(5, 1), (50, 2), (20_000, 7), (3, 300)])
def test_ensemble_crps_against_all_pairs(rows, size):
    rng = np.random.default_rng(size)
    members = np.asfortranarray(1e6 + rng.normal(size=(rows, size)).round(1))
    outcome = 1e6 + rng.normal(size=rows).round(1)
    distance = np.abs(members - outcome[:, None]).mean(axis=1)
    pairs = np.abs(members[:, :, None] - members[:, None, :]).sum(axis=(1, 2))
    plain = [distance - pairs / (2 * size * others) for others in (size, max(size - 1, 1))]
    tuned = [scores.crps_ensemble(members, outcome, fair) for fair in (False, True)]
    assert_allclose(tuned, plain, rtol=0, atol=1e-13)
    assert_allclose(scores.crps_sorted_ensemble(np.sort(members), outcome), plain, atol=1e-13)


def test_fair_crps_does_not_favour_large_ensembles():
    rng = np.random.default_rng(0)
    members, outcome = rng.normal(size=(100_000, 3)), rng.normal(size=100_000)
    truth = 1 / np.sqrt(np.pi)
    assert scores.crps_ensemble(members, outcome, True).mean() == pytest.approx(truth, abs=0.01)
    assert scores.crps_ensemble(members, outcome).mean() > truth + 0.1
