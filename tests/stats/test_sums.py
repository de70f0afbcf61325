"""Sums of batches equal the sums of all their rows."""

import numpy as np
import polars as pl
import pytest

from howsure.stats.sums import KeyedSums, Moments, sum_by


@pytest.mark.parametrize("ordered", [False, True])
def test_totals_by_index_are_those_of_a_loop(ordered):
    random = np.random.default_rng(0)
    index, values = random.choice([0, 1, 3], 2000), random.normal(size=2000)
    index = np.sort(index) if ordered else index
    assert sum_by(index, values, 5) == pytest.approx([values[index == i].sum() for i in range(5)])
    assert sum_by(index, None, 5).tolist() == [(index == i).sum() for i in range(5)]


def test_moments_add_to_those_of_the_pooled_rows():
    random = np.random.default_rng(0)
    stratum, values = random.integers(0, 2, 100), 1e6 + random.normal(size=100) + np.arange(100)
    first, second = (Moments.of(stratum[rows], values[rows], None, 2) for rows in np.s_[:30, 30:])
    pooled = first + second
    assert pooled.mean == pytest.approx([values[stratum == i].mean() for i in (0, 1)], rel=1e-12)
    assert pooled.sd(ddof=1) == pytest.approx([values[stratum == i].std(ddof=1) for i in (0, 1)])


def test_keyed_sums_merge_each_column_in_its_own_way():
    def of(keys, values):
        frame = pl.DataFrame({"key": keys, "total": values, "most": values})
        return KeyedSums.of(frame, ["key"], total="sum", most="max")

    merged = of([2, 1, 2], [1, 2, 3]) + of([2], [5]) + of([0], [7])
    assert merged.frame().rows() == [(0, 7, 7), (1, 2, 2), (2, 9, 5)]
