"""A clean table, and short ways to read others."""

import csv
import datetime
from pathlib import Path

import polars as pl
import pytest

from howsure.tables import batches
from howsure.tables.batches import ROW
from howsure.tables.formats import delimited
from howsure.tables.opening import open_table
from howsure.tables.source import ReadOptions
from howsure.tables.steps.column_types import Indicator, Label, Number, Time
from tests.commands import run

CLEAN = """\
prob,outcome,place,date,size
0.31,1,Zürich,2024-01-13,-1.5
0.001,0,NA,2024-02-01,2000
0.85,1,007,2024-03-02,
1,0,São Tomé,2024-12-25,0.25
"""
WANTED = {
    "prob": Number("prob"),
    "outcome": Indicator("outcome"),
    "place": Label("place"),
    "date": Time("date"),
    "size": Number("size"),
}
ROWS = [
    (0.31, 1.0, "Zürich", datetime.datetime(2024, 1, 13), -1.5),
    (0.001, 0.0, "NA", datetime.datetime(2024, 2, 1), 2000.0),
    (0.85, 1.0, "007", datetime.datetime(2024, 3, 2), None),
    (1.0, 0.0, "São Tomé", datetime.datetime(2024, 12, 25), 0.25),
]
TWO = {"prob": [0.25, 0.75], "outcome": [0, 1]}


def rows_of(data, wanted=WANTED, where=None, **options):
    return open_table(data, ReadOptions(**options)).read(wanted, where).collect().drop(ROW).rows()


def values_of(values, column_type, **options):
    """Read `values` as the column x."""
    return [row[0] for row in rows_of({"x": values}, {"x": column_type}, **options)]


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Writes a file in a fresh working folder, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


def put(name, content=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        pl.DataFrame(TWO).write_parquet(name)
    else:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.fixture
def copied():
    """Runs `apply`, and gives the rows that it wrote and its notices."""
    put("past.txt", "prob,outcome\n" + "0.3,0\n0.3,1\n0.7,1\n0.7,0\n0.7,1\n" * 20)
    assert run("fit past.txt --method platt -o repair.txt").code == 0

    def apply(*arguments):
        ran = run("apply repair.txt", *arguments, "-o out.csv")
        assert ran.code == 0, ran.err
        with open("out.csv", encoding="utf-8", newline="") as written:
            return list(csv.DictReader(written)), " ".join(ran.err.split())

    return apply


def refusal(*arguments):
    ran = run(*arguments)
    assert ran.code == 2, ran.out
    return " ".join(ran.err.split())


def force_streaming(monkeypatch, rows=2, block_bytes=40):
    monkeypatch.setattr(batches, "BATCH_ROWS", rows)
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 0)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)


@pytest.fixture(params=["whole", "streamed"])
def either_way(request, monkeypatch):
    """Runs a test on a table held whole, and again on one cut very small."""
    if request.param == "streamed":
        force_streaming(monkeypatch)
