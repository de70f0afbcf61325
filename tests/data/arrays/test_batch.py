"""New rows as arrays are read, and refused, as the same rows in a table are."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import howsure


@pytest.fixture(scope="module")
def repair():
    outcome = np.random.default_rng(0).normal(size=200)
    return howsure.fit(outcome=outcome, mean=np.zeros(200), sd=np.ones(200), method="conformal")


@pytest.mark.parametrize(
    "sd",
    [
        np.array([2.0, np.nan]),
        np.ma.array([2.0, 9.0], mask=[False, True]),
        [2, None],
        ["2", ""],
        pd.Series([2, None], dtype="Int64"),
        pl.Series([2.0, None]),
        {"spread": [2.0, None]},
    ],
)
def test_every_sort_of_column_gives_what_a_table_gives(repair, sd):
    of_table = repair.intervals({"mean": [1.0, 3.0], "sd": [2.0, None]})
    np.testing.assert_array_equal(repair.intervals(mean=[1.0, 3.0], sd=sd), of_table)


@pytest.mark.parametrize("sd", [[1.0, -1.0], [1.0, np.inf], [1.0, 1e200], ["1", "wide"]])
def test_a_bad_value_is_refused_in_the_words_of_a_table(repair, sd):
    columns = {"mean": [0.0, 0.0], "sd": sd}
    with pytest.raises(howsure.InputError, match=r"'sd' holds .* row 1") as of_arrays:
        repair.intervals(**columns)
    with pytest.raises(howsure.InputError) as of_table:
        repair.intervals(columns)
    assert str(of_arrays.value) == str(of_table.value)
