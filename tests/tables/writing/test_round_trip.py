"""`apply` gives back every cell, in a file that says what it is."""

import csv
import datetime
import gzip
import json
import random
from decimal import Decimal
from pathlib import Path

import openpyxl
import polars as pl
import pytest
import xlsxwriter

import howsure
from tests.commands import run
from tests.tables.samples import force_streaming

FORMS = ["csv", "tsv", "csv.gz", "parquet", "xlsx"]


@pytest.fixture(scope="module")
def repair(tmp_path_factory):
    path = tmp_path_factory.mktemp("repair") / "r.json"
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(day) for day in range(40)]
    table = {"prob": [0.2, 0.4, 0.6, 0.8] * 10, "outcome": [0, 1, 0, 1, 1] * 8, "date": days}
    howsure.fit(table, method="platt").save(path)
    return path


def applied(repair, given, output):
    ran = run("apply", repair, given, "-o", output)
    assert ran.code == 0, ran.err
    return output


def test_gzip_holds_no_scratch_name(repair):
    Path("t.csv").write_text("prob\n0.5\n")
    packed = Path(applied(repair, "t.csv", "o.csv.gz")).read_bytes()
    assert b"howsure" not in packed
    assert gzip.decompress(packed).startswith(b"prob,prob_repaired")


def test_a_totals_row_is_refused_as_in_an_audit(repair):
    Path("t.csv").write_text("shop,prob,outcome\na,0.1,0\nb,0.2,1\nc,0.3,0\nTotal,0.6,1\n")
    ran = run("apply", repair, "t.csv -o o.csv")
    assert (ran.code, ran.err) == (2, run("audit t.csv").err)
    assert "labelled as a total" in ran.err


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("prob", ["0.25", "NA", "1"], [0.25, None, 1.0]),
        ("prob", ["0,25", "", "1"], [0.25, None, 1.0]),
        ("prob", ["0.25", "0.5", "85%"], None),
        ("outcome", ["0", "", "1"], [0, None, 1]),
        ("outcome", ["True", "", "False"], [True, None, False]),
        ("outcome", ["0", "1", "pending"], None),
        ("date", ["01.02.2024", "", "13.02.2024"], ["2024-02-01", None, "2024-02-13"]),
        ("date", ["2024-02-01 10:30:00Z"] * 3, ["2024-02-01 10:30"] * 3),
        ("date", ["01.02.2024", "02.02.2024", "03.02.2024"], None),
        ("date", ["2024-02-01T10:00+01:00"] * 3, None),
        ("date", ["2024-02-01 10:00:00.123456789"] * 3, None),
        ("date", ["1", "2", "9007199254740993"], [1, 2, 9007199254740993]),
        ("other", ["1", "2", "3"], None),
    ],
)
def test_roles_get_types_in_parquet_unless_a_value_would_be_lost(
    column, cells, expected, repair, monkeypatch
):
    force_streaming(monkeypatch, rows=1, block_bytes=8)
    table = {"id": ["a", "b", "c"], "prob": ["0"] * 3} | {column: [c or None for c in cells]}
    pl.DataFrame(table).write_csv("t.csv", separator=";")
    written = pl.read_parquet(applied(repair, "t.csv", "o.parquet"))[column]
    wanted = pl.Series(column, expected or cells)
    if expected and wanted.dtype == pl.String:
        wanted = wanted.str.to_datetime() if " " in expected[0] else wanted.str.to_date()
    assert written.equals(wanted, check_dtypes=True), written


def test_files_whose_types_do_not_fit_together(repair):
    pl.DataFrame({"prob": [0.5], "id": [2**53 + 1]}).write_parquet("a.parquet")
    pl.DataFrame({"prob": [0.5], "id": [0.5]}).write_parquet("b.parquet")
    assert "do not fit in one table" in run("apply", repair, "a.parquet b.parquet -o o.csv").err


def test_what_a_workbook_cell_would_round_is_written_as_text(repair):
    instant, amount = datetime.datetime(2024, 1, 1, 0, 0, 0, 7), Decimal("0.12345678901234567891")
    local = pl.Series([datetime.datetime(2024, 1, 1)]).dt.replace_time_zone("Europe/Paris")
    table = {"prob": [0.5], "at": [instant], "sum": [amount], "local": local}
    pl.DataFrame(table).write_parquet("t.parquet")
    _, row = openpyxl.load_workbook(applied(repair, "t.parquet", "o.xlsx")).active.values
    assert row[1:4] == (str(instant), str(amount), "2024-01-01 00:00:00.000000+01:00")


TABLES = 2
PIECES = [
    *(" ", "  ", '"', '""', "'", ",", ";", "|", "\t", "\n", "\r\n", "\\", "#", "<", "&", "=", "-"),
    *("a", "007", "1.10", "NA", "null", "TRUE", "1e5", "Łódź", "東京", "مرحبا", "🙂", "e\u0301"),
]


def awkward(rng, rows=25):
    def text():
        return "".join(rng.choices(PIECES, k=rng.randint(1, 5)))

    makers = {
        "note": text,
        "more": text,
        "code": lambda: f"{rng.randrange(100):03}",
        "big": lambda: rng.choice([1, -1]) * rng.randrange(2**53, 2**63),
        "count": lambda: rng.randrange(-5, 5),
        "float": lambda: rng.random() * 10.0 ** rng.randint(-20, 20),
    }
    columns = {"prob": [rng.random() for _ in range(rows)]}
    for name, make in makers.items():
        columns[name] = [make() if rng.random() < 0.85 else None for _ in range(rows)]
    return [tuple(columns), *zip(*columns.values(), strict=True)]


def text_file(name, mode):
    return (gzip.open if name.endswith("gz") else open)(name, mode, newline="", encoding="utf-8")


class AllDigits(float):
    def __format__(self, spec):
        return repr(float(self))


def write(rows, name):
    if name.endswith("parquet"):
        pl.DataFrame(rows[1:], rows[0], orient="row").write_parquet(name)
    elif name.endswith("jsonl"):
        records = (json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:])
        Path(name).write_text("\n".join(records))
    elif name.endswith("xlsx"):
        with xlsxwriter.Workbook(name) as book:
            sheet = book.add_worksheet()
            for line, row in enumerate(rows):
                for place, cell in enumerate(row):
                    if isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < 10):
                        sheet.write_number(line, place, AllDigits(cell))
                    elif cell is not None:
                        sheet.write_string(line, place, str(cell))
    else:
        with text_file(name, "wt") as file:
            csv.writer(file, delimiter="\t" if "tsv" in name else ",").writerows(rows)


def read(name):
    if name.endswith("parquet"):
        frame = pl.read_parquet(name)
        return [frame.columns, *frame.rows()]
    if name.endswith("xlsx"):
        return [
            [cell.replace("_x000D_", "\r") if isinstance(cell, str) else cell for cell in row]
            for row in openpyxl.load_workbook(name).active.values
        ]
    with text_file(name, "rt") as file:
        rows = csv.reader(file, delimiter="\t" if "tsv" in name else ",")
        return [[cell or None for cell in row] for row in rows]


def same(given, written, guarded):
    if given is None or written is None:
        return given is written
    if isinstance(given, str):
        formula = given[0] in "\t\r" or given.lstrip().startswith(("=", "-"))
        return written == given or (guarded and formula and written == "'" + given)
    return float(written) == given if isinstance(given, float) else Decimal(written) == given


@pytest.mark.parametrize("source", [*FORMS, "jsonl"])
def test_every_cell_comes_back(source, repair):
    for seed in range(TABLES):
        rows = awkward(random.Random(f"{source}{seed}"))
        write(rows, f"t.{source}")
        for form in FORMS:
            written_rows = read(applied(repair, f"t.{source}", f"o.{form}"))
            changed = [
                (given, cell)
                for row, written in zip(rows, written_rows, strict=True)
                for given, cell in zip(row, written[: len(row)], strict=True)
                if not same(given, cell, guarded="sv" in form)
            ]
            assert not changed, (form, seed)
