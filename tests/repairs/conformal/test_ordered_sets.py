"""Sets of classes that are in order."""

import numpy as np
import pytest

import howsure
from howsure.repairs.conformal.sets import SET_RULES


def many_peaks(seed, rows=6000):
    random = np.random.default_rng(seed)
    probs = random.dirichlet(np.full(6, 0.6), rows)
    return probs, (random.uniform(size=(rows, 1)) > probs.cumsum(axis=1)).sum(axis=1)


def has_holes(sets):
    return bool(((np.diff(sets.astype(int), prepend=0) == 1).sum(axis=1) > 1).any())


def test_they_have_no_holes_and_keep_their_level(tmp_path):
    probs, outcome = many_peaks(0)
    howsure.fit(classes=probs, outcome=outcome, ordered=True).save(tmp_path / "repair.json")
    repair, (probs, outcome) = howsure.load(tmp_path / "repair.json"), many_peaks(1)
    for rule in SET_RULES:
        sets = repair.sets(classes=probs, level=0.8, rule=rule, allow_empty=True)
        coverage = sets[np.arange(len(outcome)), outcome].mean()
        assert not has_holes(sets)
        assert coverage > 0.77
        assert rule == "per-class" or coverage == pytest.approx(0.8, abs=0.03)
    assert has_holes(howsure.fit(classes=probs, outcome=outcome).sets(classes=probs, level=0.8))
