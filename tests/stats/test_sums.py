"""Sums of batches equal the sums of all their rows."""

import numpy as np
import polars as pl
import pytest

from howsure.stats.sum_index import SumIndex
from howsure.stats.sums import Extremes, KeyedSums, Moments, Window


@pytest.mark.parametrize("run_length", [1, 50, 5000])
def test_totals_by_index_are_those_of_a_loop_however_the_rows_lie(run_length):
    random = np.random.default_rng(0)
    index = np.resize([3, 0, 3, 1], 40_000 // run_length).repeat(run_length)
    first, second = random.normal(size=(2, len(index)))
    rows, by_index = [index == i for i in range(5)], SumIndex(index, 5)
    assert by_index.sum(None).tolist() == [chosen.sum() for chosen in rows]
    assert by_index.sum(first) == pytest.approx([first[chosen].sum() for chosen in rows])
    products = [(first * second)[chosen].sum() for chosen in rows]
    assert by_index.sum_of_products(first, second) == pytest.approx(products)
    extremes = Extremes.of(index, first, 5)
    assert extremes.least.tolist() == [first[chosen].min(initial=np.inf) for chosen in rows]
    assert extremes.most.tolist() == [first[chosen].max(initial=-np.inf) for chosen in rows]


def test_windows_add_where_they_overlap_and_leave_zeros_between():
    late, early = Window.of(4, np.array([[1.0, 2]]), 7), Window.of(1, np.array([[5.0]]), 7)
    overlapping = Window.of(3, np.array([[10.0, 10]]), 7)
    assert (late + early + overlapping).whole().tolist() == [[0, 5, 0, 10, 11, 2, 0]]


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
