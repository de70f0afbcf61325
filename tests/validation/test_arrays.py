from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import howsure
from howsure import InputError
from howsure.validation import arrays
from tests.samples import assert_same, sample


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 0],
        (True, float("nan"), np.False_),
        [Decimal(1), pd.NA, 0],
        [1, np.ma.masked, 0],
        np.ma.array([1, 7, 0], mask=[0, 1, 0]),
        np.array([1, np.nan, 0], dtype=np.float32),
        pd.Series([1, None, 0], dtype="Int64"),
        pd.Series([1, None, 0], dtype="Float32"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([1, None, 0], dtype="category"),
        pd.Series([1, None, 0], dtype="float64[pyarrow]"),
        pl.Series([1, None, 0]),
        pl.Series([True, None, False]),
        pl.Series([Decimal(1), None, Decimal(0)]),
    ],
    ids=range(14),
)
@pytest.mark.filterwarnings("ignore:.*converting a masked element")
def test_every_spelling_of_missing_becomes_nan(values):
    result = arrays.as_floats(values, "x")
    assert type(result) is np.ndarray
    assert result.dtype == np.float64
    np.testing.assert_array_equal(result, [1, np.nan, 0])


@pytest.mark.parametrize(
    "values",
    [
        pd.DataFrame({"a": pd.array([1, None], dtype="Int64"), "b": [True, False]}),
        pl.DataFrame({"a": [1, None], "b": [True, False]}),
        pl.Series([[1, 1], [None, 0]]),
        pd.Series([[1, 1], [None, 0]]),
        [np.array([1, 1]), np.ma.array([5, 0], mask=[1, 0])],
        [[1, 1], np.ma.array([5, 0], mask=[1, 0])],
    ],
    ids=range(6),
)
def test_tables(values):
    np.testing.assert_array_equal(arrays.as_floats(values, "x"), [[1, 1], [np.nan, 0]])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([0.1, "0.5", 0.2], r"but row 1 has '0.5' \("),
        (pl.Series(["a", "b"]), "row 0 has 'a', row 1 has 'b'"),
        (pd.Series([None, "b"]), "but row 1 has 'b'"),
        (np.array(["a"]), "row 0 has 'a'"),
        ([[1, 2], [3]], "differ in length"),
        (pl.Series([[1, 2], [3]]), "differ in length"),
        ([1j], "complex"),
        (pl.Series([date(2020, 1, 1)]), "datetime"),
        ({"a": 1}, "is a dict"),
        (iter([1]), "is a list_iterator"),
        (pl.LazyFrame({"a": [1]}), "is a LazyFrame"),
        ([10**400], "too large"),
    ],
)
def test_what_is_not_numbers_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        arrays.as_floats(values, "x")


def test_indexes_must_match_only_between_pandas_objects():
    series = pd.Series([1, 2], index=["a", "b"])
    arrays.same_index(left=series, plain=[1, 2], frame=series.to_frame(), other=pl.Series([1, 2]))
    with pytest.raises(InputError, match=r"left \(2 rows: 'a', 'b'\) and right \(2 rows: 'b', 'a'"):
        arrays.same_index(left=series, right=series[::-1])


def test_errors_show_the_first_rows_and_count_the_rest():
    with pytest.raises(InputError, match=r"row 1 has 85, row 2 has 20, row 3 has 7.5, and 2 more"):
        arrays.probability_column([1, 85, 20, 7.5, 9, 9], "p")


def test_errors_escape_and_shorten_the_users_text():
    with pytest.raises(InputError) as error:
        arrays.as_floats(["\x1b[2J" + "a" * 500], "x")
    assert "\x1b" not in str(error.value)
    assert len(str(error.value)) < 200


def test_arrays_with_other_coordinates_are_refused():
    xarray = pytest.importorskip("xarray")
    table = sample("binary", 50)[0]
    prob, outcome = (xarray.DataArray(table[c].to_numpy(), {"day": np.arange(50)}) for c in "py")
    with pytest.raises(InputError, match=r"indexes of outcome .* and prob .* differ"):
        howsure.audit(prob=prob[::-1], outcome=outcome)
    with pytest.raises(InputError, match="indexes"):
        howsure.brier_score(prob[::-1], outcome)
    assert_same(howsure.audit(prob=prob, outcome=outcome), howsure.audit(table))
