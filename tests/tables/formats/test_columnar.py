"""The stored types of Parquet and Arrow keep their values, from a file or through pandas."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import howsure
from tests.commands import run
from tests.tables.samples import TWO, refusal

IDS = [uuid.UUID(int=1), uuid.UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479")]
NOON = [datetime.datetime(2024, 3, day, 12) for day in (1, 2)]


def stored(values, **options):
    pq.write_table(pa.table({"g": values, **TWO}), "a.parquet", **options)
    return "a.parquet"


def groups(data, **options):
    report = howsure.audit(data, by="g", **options)
    return sorted(result.group["g"] for result in report.results if result.group)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (pa.array([Decimal(10**30), Decimal(10**30 + 1)]), [str(10**30), str(10**30 + 1)]),
        (pa.array([Decimal("0.50"), Decimal("100.00")]), ["0.5", "100"]),
        (pa.array(np.array([0.3, 2], "float16")), ["0.3", "2"]),
        (pa.array([identifier.bytes for identifier in IDS], pa.uuid()), list(map(str, IDS))),
        (pa.array(["[1]", "{}"], pa.json_()), ["[1]", "{}"]),
        (pa.array(NOON, pa.timestamp("us", "Asia/Tokyo")), list(map(str, NOON))),
        (pa.array(NOON, pa.timestamp("ns", "-03:30")), list(map(str, NOON))),
    ],
    ids=lambda values: str(getattr(values, "type", "")),
)
def test_labels_keep_their_values(values, labels):
    assert groups(stored(values)) == labels
    pyarrow.feather.write_feather(pq.read_table("a.parquet"), "a.arrow")
    assert groups("a.arrow") == labels
    assert groups(pd.read_parquet("a.parquet")) == labels
    assert groups(pd.read_parquet("a.parquet", dtype_backend="pyarrow")) == labels


@pytest.mark.parametrize(
    "values",
    [
        *(pd.period_range("1969-12-31", periods=2, freq=f) for f in ("M", "Q-MAR", "Y", "D", "h")),
        *(pd.period_range("2024-05-05", periods=2, freq=f) for f in ("W", "W-WED", "2M", "min")),
        pd.interval_range(0, 2),
        pd.interval_range(0.0, 1.0, periods=2, closed="left"),
    ],
    ids=lambda values: str(values.dtype),
)
def test_periods_and_intervals_read_as_pandas_shows_them(values, copied):
    frame = pd.DataFrame({"g": values, **TWO})
    frame.to_parquet("a.parquet")
    shown = [str(value) for value in values]
    assert groups("a.parquet") == groups(frame) == shown
    assert [row["g"] for row in copied("a.parquet")[0]] == shown
    assert run("apply repair.txt a.parquet -o b.xlsx").code == 0
    assert run("apply repair.txt a.parquet -o b.parquet").code == 0
    assert pd.read_parquet("b.parquet")["g"].equals(frame["g"])


def test_a_rare_period_is_refused_only_where_it_is_used():
    frame = pd.DataFrame({"g": pd.period_range("2024", periods=2, freq="ms"), **TWO})
    frame.to_parquet("a.parquet")
    assert run("audit a.parquet").code == 0
    assert "Column 'g'" in refusal("audit a.parquet --by g")


def test_booleans_stored_in_bytes():
    assert groups(stored(pa.array([0, 2], pa.int8()).cast(pa.bool8()))) == ["false", "true"]


def test_uuids_are_copied(copied):
    name = stored(pa.array([identifier.bytes for identifier in IDS], pa.uuid()))
    assert [row["g"] for row in copied(name)[0]] == list(map(str, IDS))
    assert run("apply repair.txt a.parquet -o b.parquet").code == 0
    assert pq.read_table("b.parquet")["g"].to_pylist() == IDS


def test_a_zone_that_is_an_offset(copied):
    times = pa.array(NOON, pa.timestamp("us", "+05:45"))
    pq.write_table(
        pa.table({"g": times, "in": pa.StructArray.from_arrays([times], "t"), **TWO}), "a"
    )
    assert pd.Timestamp(copied("a")[0][0]["g"]) == pd.Timestamp(NOON[0], tz="UTC")
    for name in ("b.parquet", "b.xlsx"):
        assert run("apply repair.txt a -o", name).code == 0


@pytest.mark.parametrize("year", [1, 9999])
def test_int96_times_are_never_moved(year, copied):
    old = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    assert copied(stored(NOON, **old))[0][0]["g"].startswith("2024-03-01")
    name = stored([NOON[0], datetime.datetime(year, 6, 1)], **old)
    assert run("audit", name).code == 0
    assert "'g' of a.parquet holds INT96" in refusal("apply repair.txt a.parquet -o b.csv")
    name = stored(pa.array([0, 2**63 - 1], pa.timestamp("ns")))
    assert copied(name)[0][1]["g"].startswith("2262-04-11")


@pytest.mark.parametrize(
    "dtype",
    [
        *("Sparse[float]", "Sparse[float32]", pd.SparseDtype(float, 0.25), "Float32", "float16"),
        *("category", "string", "double[pyarrow]", "halffloat[pyarrow]", "string[pyarrow]"),
    ],
    ids=str,
)
def test_pandas_extension_types(dtype):
    frame = pd.DataFrame({"prob": [0.25, 0.75, None, 0.5], "outcome": [0, 1, 1, 0]})
    other = frame.astype({"prob": dtype, "outcome": "Sparse[int]"})
    assert howsure.audit(other).results[0].metrics == howsure.audit(frame).results[0].metrics


def test_zoned_times_are_alike_in_every_container():
    times = pd.Series(NOON).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    for values in (times.astype(object), times.astype("category"), list(times)):
        assert groups({"g": values, **TWO}) == list(map(str, NOON))
