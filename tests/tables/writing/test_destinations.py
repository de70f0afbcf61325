import csv
import datetime
import math
import os

import openpyxl
import polars as pl
import pytest

from howsure.errors import HowsureWarning, InputError
from howsure.tables.opening import open_table
from howsure.tables.source import ReadOptions
from howsure.tables.steps.column_types import Label, Number
from howsure.tables.writing.destinations import write_table
from tests.tables.samples import CLEAN, ROWS, WANTED, force_streaming, rows_of

ENDINGS = ["csv", "tsv", "csv.gz", "parquet", "xlsx"]
FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "-1+A1", "{=1}", "<r>a</r>"]
NUMBERS = ["-1.5", "+2", "-1e-3", "-5%", "-0,5", "-inf", "-"]


def thirds(typed):
    return typed.select(third=pl.col("prob") / 3)


def copy(data, destination):
    table = open_table(data)
    return write_table(table.extend({}, lambda typed: pl.DataFrame()), destination, table)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("text", [CLEAN, CLEAN.replace(",", ";").replace(".", ",")], ids=".,")
def test_output_reads_back_exactly(text, ending, save, either_way):
    table = open_table(save(text))
    assert write_table(table.extend(WANTED, thirds), f"out.{ending}", table) == 4
    read = rows_of(f"out.{ending}", WANTED | {"third": Number("third")})
    assert read == [(*row, row[0] / 3) for row in ROWS]


def test_text_is_kept_exactly(save, capsysbinary, either_way):
    lines = [",prob,note", "0, .50,007", '1,75%,"a, ""b"""', "2,NA,"]
    table = open_table(save("\n".join(lines)))
    write_table(table.extend({"prob": Number("prob")}, lambda t: t.select(new="prob")), "-", table)
    written = capsysbinary.readouterr().out.decode().splitlines()
    assert written == [a + b for a, b in zip(lines, [",new", ",0.5", ",0.75", ","], strict=True)]


def test_a_decimal_comma_file_stays_one(save):
    table = open_table(save("prob;size\n1,500;1.234\n"), ReadOptions(decimal="comma"))
    write_table(table.extend({"prob": Number("prob")}, thirds), "out.csv", table)
    with open("out.csv") as file:
        assert file.read() == "prob;size;third\n1,500;1.234;0,5\n"


def test_formulas_stay_text_in_csv(save, either_way):
    with pytest.warns(HowsureWarning, match="apostrophe, in 8 cells"):
        copy({"=name": FORMULAS[:7] + NUMBERS, "n": [-1.5] * 14}, "out.csv")
    with open("out.csv", newline="") as file:
        text, numbers = zip(*csv.reader(file), strict=True)
    assert list(text) == ["'" + formula for formula in ["=name", *FORMULAS[:7]]] + NUMBERS
    assert set(numbers[1:]) == {"-1.5"}
    assert rows_of("out.csv", {"x": Label("=name")})[:7] == [(f.strip(),) for f in FORMULAS[:7]]


def test_formulas_stay_text_in_xlsx_and_parquet(save):
    frame = pl.DataFrame({"=name": FORMULAS, "n": -1.5})
    copy(frame, "out.parquet")
    assert pl.read_parquet("out.parquet").equals(frame)
    copy(frame, "out.xlsx")
    text, numbers = openpyxl.load_workbook("out.xlsx").active.columns
    assert [(cell.data_type, cell.value) for cell in text] == [
        ("s", f) for f in ["=name", *FORMULAS]
    ]
    assert {cell.value for cell in numbers[1:]} == {-1.5}


def test_csv_numbers_become_number_cells_where_nothing_is_lost(save):
    copy(save("a,b,c,d\n-1.5,007,1.1,12345678901234567\n2,1,1.10,1\n"), "out.xlsx")
    _, first, _ = openpyxl.load_workbook("out.xlsx").active.values
    assert first == (-1.5, "007", "1.1", "12345678901234567")


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_type_can_be_written(ending, save):
    frame = pl.DataFrame(
        {
            "bound": [math.inf, -math.inf],
            "list": [["a"], []],
            "zoned": [datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC), None],
            "old": [datetime.date(1850, 1, 1), None],
            "span": [datetime.timedelta(1), None],
            "bytes": [b"\xff", None],
            "id": [2**60 + 1, 1],
            "nothing": [None, None],
            "^a.*$": ["x", "y"],
            "*": [1.5, 2.5],
        }
    )
    copy(frame, f"out.{ending}")
    wanted = {"bound": Number("bound"), "id": Label("id"), "old": Label("old")}
    assert rows_of(f"out.{ending}", wanted) == rows_of(frame, wanted)


@pytest.mark.parametrize("failure", [InputError, KeyboardInterrupt])
@pytest.mark.parametrize("destination", ["-", *(f"out.{ending}" for ending in ENDINGS)])
def test_a_late_failure_leaves_nothing(destination, failure, save, monkeypatch, capsys):
    def failing(typed):
        if 1.0 in typed["prob"]:
            raise failure("stop")
        return thirds(typed)

    force_streaming(monkeypatch)
    table = open_table(save(CLEAN))
    with pytest.raises(failure, match=r"^stop$"):
        write_table(table.extend(WANTED, failing), destination, table)
    assert os.listdir() == ["a.csv"]
    assert not capsys.readouterr().out


def test_refused_destinations(save, monkeypatch):
    save(CLEAN)
    monkeypatch.setattr("howsure.tables.writing.workbook.SHEET_ROWS", 3)
    for destination, message in [
        ("out.doc", r"End it with \.csv"),
        ("absent/out.csv", "Cannot write"),
        ("out.xlsx", "at most 3 rows"),
    ]:
        with pytest.raises(InputError, match=message):
            copy("a*.csv", destination)
    assert os.listdir() == ["a.csv"]
    assert rows_of("a.csv") == ROWS


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("prob;n\n0,75;1.50\n", "prob;n;third\n0,75;1.50;0,25\n"),
        ("prob;n\n0.75;1,5\n", "prob;n;third\n0.75;1,5;0.25\n"),
        ("prob|n\n0.75|1\n", "prob|n|third\n0.75|1|0.25\n"),
        ('prob,n\n"0,75",1\n', 'prob,n,third\n"0,75",1,"0,25"\n'),
        ("prob\tn\n0,75\t1\n", "prob;n;third\n0,75;1;0,25\n"),
    ],
)
def test_new_numbers_follow_those_that_were_read(text, written, save):
    table = open_table(save(text))
    write_table(table.extend({"prob": Number("prob")}, thirds), "out.csv", table)
    with open("out.csv") as file:
        assert file.read() == written


@pytest.mark.parametrize(("decimal", "grouped"), [(None, "5.718"), ("comma", 5718)])
def test_decimal_commas_become_number_cells(decimal, grouped, save):
    text = "a;b;c;d;e\n0,525;1;1.234,5;5.718;007\n"
    table = open_table(save(text), ReadOptions(decimal=decimal))
    write_table(table.extend({}, lambda typed: pl.DataFrame()), "out.xlsx", table)
    _, first = openpyxl.load_workbook("out.xlsx").active.values
    assert first == (0.525, 1, 1234.5, grouped, "007")


def test_a_time_of_day_stays_one(save):
    copy(pl.DataFrame({"at": [datetime.time(9, 30)], "n": [1]}), "first.xlsx")
    copy("first.xlsx", "out.xlsx")
    assert openpyxl.load_workbook("out.xlsx").active["A2"].value == datetime.time(9, 30)
    copy("first.xlsx", "out.csv")
    with open("out.csv") as file:
        assert file.read() == "at,n\n09:30:00,1\n"
