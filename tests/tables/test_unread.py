"""A file, a folder, a sheet or a cell that was not read is named in every medium."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from tests.commands import run, run_json

RANDOM = np.random.default_rng(0)
PROB = RANDOM.random(600)
TABLE = pl.DataFrame({"id": range(600), "prob": PROB, "y": RANDOM.random(600) < PROB})


@pytest.fixture(autouse=True)
def _a_folder_with_a_stray_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts").mkdir()
    TABLE.write_parquet("parts/a.parquet")
    TABLE.write_csv("parts/stray.csv")
    TABLE.write_csv("whole.csv")
    TABLE.drop("y").write_csv("forecasts.csv")


def test_an_unread_file_is_named_in_every_medium():
    text = run("audit parts --markdown a.md --html a.html --json a.json").out
    for report in (text, *(Path(name).read_text() for name in ("a.md", "a.html", "a.json"))):
        assert report.count("stray.csv") == 1


@pytest.mark.parametrize(
    "command",
    [
        "audit forecasts.csv --truth parts --on id",
        "audit whole.csv --reference parts",
        "monitor parts --reference whole.csv --every 100",
        "monitor whole.csv --reference parts --every 100",
    ],
)
def test_it_is_named_for_every_table_of_every_verb(command):
    assert "stray.csv" in run(command).out
    assert "stray.csv" in run(command, "--json -").out


def test_an_unread_file_of_a_hub_is_named():
    folder = Path("hub/model-output/team")
    folder.mkdir(parents=True)
    levels = pl.DataFrame(
        {"output_type": "quantile", "output_type_id": [0.1, 0.9], "value": [0, 1]}
    )
    forecasts = TABLE.select("id", observed="prob").join(levels, how="cross")
    forecasts.write_csv(folder / "2025-01-04-team.csv")
    (folder / "2025-01-11-team.zip").touch()
    assert "2025-01-11-team.zip" in run_json("audit hub")["notes"][0]


def test_an_unread_array_is_named():
    members = RANDOM.normal(size=(600, 5))
    np.savez("a.npz", y=PROB, draws=members, site=np.full(600, "a", dtype=object))
    assert "'site' holds pickled" in run_json("audit a.npz --members draws")["notes"][0]


def test_it_stays_out_of_saved_files():
    for command in ("fit parts", "decide parts --max-error 0.3"):
        assert "stray.csv" in run(command, "-o saved.json").out
        assert "stray" not in json.dumps(json.loads(Path("saved.json").read_text()))


def test_a_file_that_is_given_too_is_not_called_unread():
    assert run_json("audit parts parts/stray.csv")["notes"] == []


def test_unread_sheets_and_error_cells_are_named():
    with xlsxwriter.Workbook("book.xlsx") as book:
        TABLE.write_excel(book, "rows")
        book.get_worksheet_by_name("rows").write_formula("B2", "=1/0", None, "#DIV/0!")
        book.add_worksheet("calls").write_column("A1", ["call", "buy", "sell"])
        book.add_worksheet("blank")
    note = run_json("audit book.xlsx")["notes"][0]
    assert ("'calls'" in note, "#DIV/0!" in note, "blank" in note) == (True, True, False)


def test_markdown_on_standard_output_is_utf8_whatever_the_console():
    TABLE.with_columns(city=pl.lit("Łódź")).write_csv("cities.csv")
    arguments = "-m howsure audit cities.csv --by city --full --markdown -"
    command = [sys.executable, *arguments.split()]
    console = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "Łódź" in subprocess.run(command, capture_output=True, env=console).stdout.decode()
