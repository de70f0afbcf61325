import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from howsure.errors import InputError
from howsure.tables.opening import open_table
from howsure.tables.steps.column_types import Indicator, Label, Number, Time
from tests.tables.samples import CLEAN, ROWS, WANTED, rows_of, values_of

PANDAS = pd.DataFrame(ROWS, columns=list(WANTED))
POLARS = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
FRAMES = {
    "polars": POLARS,
    "lazy": POLARS.lazy(),
    "pandas": PANDAS,
    "objects": PANDAS.astype(object),
    "nullable": PANDAS.convert_dtypes(),
    "arrow-backed": PANDAS.convert_dtypes(dtype_backend="pyarrow"),
    "categories": PANDAS.astype("category"),
    "dated index": PANDAS.set_index("date"),
    "zoned": PANDAS.assign(date=PANDAS.date.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "lists": POLARS.to_dict(as_series=False),
    "arrays": {name: PANDAS[name].to_numpy() for name in PANDAS},
    "series": dict(PANDAS.items()),
}


def halved(typed):
    return typed.select(half=pl.col("prob") / 2)


@pytest.mark.parametrize("form", FRAMES)
def test_a_frame_reads_as_the_clean_file(form, either_way):
    assert rows_of(FRAMES[form]) == ROWS


def test_pandas_needs_no_pyarrow():
    script = f"""
import io, sys
sys.modules["pyarrow"] = None
import pandas as pd
from howsure.tables.steps.column_types import *
from howsure.tables.opening import open_table
frame = pd.read_csv(io.StringIO({CLEAN!r}), parse_dates=["date"]).convert_dtypes()
table = open_table(frame)
print(table.to_native(table.extend({WANTED!r}, lambda typed: typed.select(new="place"))).new[2])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "007\n", done.stderr


def test_floats_are_not_copied():
    values = np.linspace(0, 1, 1000)
    for data in ({"x": values}, pd.DataFrame({"x": values}, copy=False)):
        (batch,) = open_table(data).read({"x": Number("x")})
        assert np.shares_memory(batch["x"].to_numpy(), values)


def test_odd_columns():
    assert values_of(np.ma.array([1.0, 2.0], mask=[0, 1]), Number("x")) == [1, None]
    assert values_of(np.array([[0.5], [1]], dtype=np.float16), Number("x")) == [0.5, 1]
    assert values_of([1, "NA", 0.5, pd.NA], Number("x")) == [1, None, 0.5, None]
    assert values_of(pd.Series([True, None], dtype="boolean"), Indicator("x")) == [1, None]
    assert values_of([2**63 + 1, 2**63 + 2], Label("x")) == [str(2**63 + 1), str(2**63 + 2)]
    assert values_of(pd.Series([None, None], dtype=object), Label("x")) == [None, None]
    months = pd.Series(pd.period_range("2024-01", periods=1, freq="M"))
    assert values_of(months, Time("x")) == [datetime.datetime(2024, 1, 1)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [1, 2], "y": [1]}, "same number of rows"),
        ({"x": np.ones((2, 2))}, r"shape is \(2, 2\)"),
        ({"x": 3}, "one value for each row"),
        ({"x": pd.Series([1, 2]), "y": pd.Series([1, 2], [1, 0])}, "different indexes"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "More than one column"),
        (pd.DataFrame({"x": ["a", 1, "b"]}, index=[7, 8, 9]), "on rows 0 and 2:"),
        (pd.DataFrame({"x": []}), "no rows"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(InputError, match=message):
        rows_of(data, {"x": Number("x")})


def test_pandas_comes_back_as_it_was(either_way):
    frame = PANDAS.astype({"place": "category"}).set_axis(pd.Index([3, 3, 1, 0], name="id"))
    frame[7] = [[1], {}, None, object()]
    before = frame.copy()
    table = open_table(frame)
    result = table.to_native(table.extend(WANTED, halved))
    pd.testing.assert_frame_equal(result, before.assign(half=before.prob / 2))
    pd.testing.assert_frame_equal(frame, before)


def test_polars_comes_back_as_it_was(either_way):
    frame = POLARS.with_columns(pl.col("place").cast(pl.Categorical), nested=pl.lit([1]))
    table = open_table(frame)
    assert table.to_native(table.extend(WANTED, halved)).equals(frame.hstack(halved(frame)))
    with pytest.raises(InputError, match="'size' would overwrite"):
        table.extend(WANTED, lambda typed: typed.select("size")).collect()
