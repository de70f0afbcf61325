import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from howsure import InputError
from howsure.maths.conformal import (
    Thresholds,
    conformal_rank,
    exact_level,
    rows_needed,
    select_threshold,
)


@pytest.mark.parametrize(
    ("n", "level", "threshold"),
    [
        (14, 0.8, 12),
        (9, 0.9, 9),
        (19, 0.9, 18),
        (99, 0.9, 90),
        (99, 0.55, 55),
        (6, 0.9, math.inf),
        (0, 0.5, math.inf),
        (99_999, 0.9, 90_000),
    ],
)
def test_known_thresholds(n, level, threshold):
    scores = np.random.default_rng(0).permutation(n) + 1.0
    assert Thresholds.fit(scores).at(level) == threshold
    assert Thresholds.fit(scores, np.full(n, 0.1)).at(level) == threshold
    assert select_threshold(scores, exact_level(level)) == threshold


@pytest.mark.parametrize("number", [float, np.float32, lambda x: float(np.float32(x))])
def test_levels_are_read_as_typed(number):
    for step in [*range(1, 10_000, 7), 9000, 9500, 9999]:
        typed = Fraction(step, 10_000)
        assert exact_level(number(step / 10_000)) == typed
        assert exact_level(number(1) - number(1 - step / 10_000)) == typed
        assert exact_level(alpha=number(step / 10_000)) == 1 - typed


def test_unusual_levels():
    assert exact_level(Decimal("0.9")) == exact_level(Fraction(9, 10)) == Fraction(9, 10)
    assert exact_level(alpha=0.05 / 7) == Fraction(139, 140)
    assert exact_level(0.9000000001) == Fraction("0.9000000001")
    assert exact_level(alpha=1e-20) == 1 - Fraction(1, 10**20)
    assert exact_level(np.float32(0.999999)) == Fraction("0.999999")


@pytest.mark.parametrize("level", [0, 1, 90, -0.1, math.nan, math.inf, "0.9", [0.9], None, 10**400])
def test_bad_levels(level):
    with pytest.raises(InputError):
        exact_level(level)


def test_rows_needed_is_the_first_count_with_a_threshold():
    for level in (Fraction(step, 200) for step in range(1, 200)):
        needed = rows_needed(level)
        assert conformal_rank(needed, level) <= needed
        assert conformal_rank(needed - 1, level) > needed - 1


def test_an_effective_count():
    assert conformal_rank(9.5, Fraction(9, 10)) == 10
    assert conformal_rank(8.999999999999998, Fraction(9, 10)) == 9


def test_copies_add_no_evidence():
    cases = np.arange(1.0, 13)
    copied = Thresholds.fit(cases.repeat(5), n=12)
    assert copied.at(0.95) == math.inf
    np.testing.assert_array_equal(copied.scores, cases)


def test_weights_against_a_plain_search():
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(size=200), rng.exponential(size=200) * (rng.random(200) < 0.8)
    table, n = Thresholds.fit(scores, weights), weights.sum() ** 2 / (weights**2).sum()
    for level in (0.1, 0.5, 0.9):
        wanted = math.ceil((n + 1) * level) / n * weights.sum()
        assert table.at(level) == min(s for s in scores if weights[scores <= s].sum() >= wanted)


@pytest.mark.parametrize("n", [10_000, 10_001, 123_457])
def test_a_large_table_is_exact_on_its_steps_and_rounds_outward_between(n):
    table = Thresholds.fit(np.arange(1.0, n + 1))
    assert len(table.scores) == 10_000
    for level in (Fraction(step, 10_000) for step in range(1, 10_000, 11)):
        assert table.at(level) == conformal_rank(n, level)
        between = level + Fraction(1, 30_000)
        assert 0 <= table.at(between) - conformal_rank(n, between) <= n / 10_000
    assert table.at(Fraction(n, n + 1)) == n
    assert table.at(Fraction(n + 1, n + 2)) == math.inf


@pytest.mark.parametrize("n", [1001, 6000, 6000.5, 50_000])
def test_coarse_thresholds_are_exact_at_usual_levels_and_never_lower(n):
    full = Thresholds.fit(np.random.default_rng(0).normal(size=50_000), n=n)
    coarse = full.coarsened(exact_at=[0.6827, 0])
    assert len(np.unique(coarse.scores)) < 560
    assert (coarse.scores >= full.scores).all()
    for level in (0.001, 0.025, 0.5, 0.6827, 0.8, 0.9, 0.975, 0.99, 0.9987, 0.99999):
        assert coarse.at(level) == full.at(level)
    assert coarse.at(0.701) == full.at(0.705)
