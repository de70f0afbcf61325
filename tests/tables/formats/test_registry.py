"""The contract of a file format. A new one needs a line in CASES."""

import gzip
import io
import json
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

from howsure.common.files import Scratch
from howsure.errors import InputError
from howsure.tables.batches import ROW
from howsure.tables.formats.content import File
from howsure.tables.formats.registry import FORMATS
from howsure.tables.opening import open_table
from howsure.tables.source import ReadOptions
from howsure.tables.steps.column_types import Label, Number
from tests.tables.samples import CLEAN, ROWS, force_streaming, rows_of


class Case(NamedTuple):
    write: Callable  # a Polars frame to an open file
    third_row: str  # as a refusal names it


def plain_arrays(frame):
    texts = frame.with_columns(pl.col(pl.String).fill_null(""))
    return {
        c.name: c.to_numpy().astype(str if c.dtype == pl.String else c.to_numpy().dtype)
        for c in texts
    }


def write_netcdf(frame, file):
    variables = {name: ("row", values) for name, values in plain_arrays(frame).items()}
    xr.Dataset(variables).to_netcdf(file, engine="h5netcdf")


CASES = {
    "delimited": Case(pl.DataFrame.write_csv, "line 4"),
    "parquet": Case(pl.DataFrame.write_parquet, "row 3"),
    "arrow": Case(pl.DataFrame.write_ipc, "row 3"),
    "arrow stream": Case(pl.DataFrame.write_ipc_stream, "row 3"),
    "xlsx": Case(pl.DataFrame.write_excel, "row 4"),
    "npz": Case(lambda frame, file: np.savez(file, **plain_arrays(frame)), "row 3"),
    "netcdf": Case(write_netcdf, "row 3"),
    "json": Case(pl.DataFrame.write_ndjson, "line 3"),
}


def written(name, frame):
    file = io.BytesIO()
    CASES[name].write(frame, file)
    return file.getvalue()


TYPED = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
RECORDS = json.loads(TYPED.write_json())
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
FORMS = {name: written(name, TYPED) for name in CASES} | {
    "json lines, spaced out": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "json lines, gzipped": gzip.compress(LINES.encode()),
    "json lines with NaN": LINES.replace("null", "NaN").encode(),
    "json lines with a key left out": LINES.replace(', "size": null', "").encode(),
    "json lines with mixed types": LINES.replace("0.85", '"85%"').encode(),
    "json array": json.dumps(RECORDS, indent=2, ensure_ascii=False).encode("utf-16"),
}


every_format = pytest.mark.parametrize("name", FORMATS)


@every_format
def test_its_line_is_the_first_to_match(name, save):
    file = File(save(FORMS[name]), {}, ReadOptions(), Scratch())
    assert next(key for key, form in FORMATS.items() if form.recognises(file)) == name


@pytest.mark.parametrize("form", FORMS)
def test_a_form_is_known_by_its_content(form, save, either_way):
    assert rows_of(save(FORMS[form], "table[1].dat")) == ROWS


@pytest.mark.parametrize("form", FORMS)
def test_standard_input_can_be_read_twice(form, monkeypatch, either_way):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS[form])))
    table = open_table("-")
    assert rows_of(table) == rows_of(table) == ROWS


@every_format
def test_it_may_be_gzipped(name, save):
    assert rows_of(save(gzip.compress(FORMS[name]))) == ROWS


@every_format
def test_a_refusal_names_the_row(name, save, either_way):
    content = written(name, pl.DataFrame({"n": [1, 2, 3, 4], "x": ["1", "2", "soon", "4"]}))
    with pytest.raises(InputError, match=f"'soon' on {CASES[name].third_row} of a.dat:"):
        rows_of(save(content, "a.dat"), {"x": Number("x")})


@every_format
def test_a_file_that_is_cut_short_is_refused(name, save):
    with pytest.raises(InputError, match=r"a\.dat"):
        rows_of(save(FORMS[name][: len(FORMS[name]) * 2 // 3], "a.dat"))


@every_format
def test_streamed_and_held_agree(name, save, monkeypatch):
    frame = pl.DataFrame({"g": list("abcde") * 10, "x": np.arange(50) / 8})
    path, wanted = save(written(name, frame)), {"x": Number("x"), "g": Label("g")}
    (held,) = open_table(path).read(wanted)
    force_streaming(monkeypatch, rows=7)
    cut = list(open_table(path).read(wanted))
    assert max(map(len, cut)) <= 7
    assert pl.concat(cut).equals(held)
    assert held.drop(ROW).equals(frame.select("x", "g"))


@pytest.mark.parametrize(("text", "mark"), [("5.718", "comma"), ("5,718", "point")])
@pytest.mark.parametrize("holder", ["json", "pandas", "list", "array"])
def test_true_numbers_do_not_settle_the_mark_of_text(holder, text, mark, save, either_way):
    def read(*values, **options):
        data = {
            "json": save(json.dumps([{"x": value} for value in values])),
            "pandas": pd.DataFrame({"x": values}),
            "list": {"x": values},
            "array": {"x": np.array(values, object)},
        }[holder]
        return [x for (x,) in rows_of(data, {"x": Number("x")}, **options)]

    with pytest.raises(InputError, match=f"'{text}' on .*decimal='point'"):
        read(5012.5, 7, text)
    assert read(5012.5, 7, text, 1.234, None, decimal=mark) == [5012.5, 7, 5718, 1.234, None]
    assert read(1.234, "0.5", "5.718") == [1.234, 0.5, 5.718]
    assert read("5.718", None, float("nan")) == [5.718, None, None]
