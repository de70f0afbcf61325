import datetime
import zipfile

import openpyxl
import polars as pl
import pytest

import howsure
from howsure.common import limits
from howsure.errors import HowsureWarning, InputError
from howsure.tables.opening import open_table
from howsure.tables.steps.column_types import Indicator, Label, Number, Time
from tests.commands import run
from tests.tables.samples import ROWS, WANTED, refusal, rows_of

TABLE = [list(WANTED), *ROWS]


@pytest.fixture
def workbook(save):
    def write(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save("a.xlsx")
        return "a.xlsx"

    return write


def test_titles_margins_and_gaps(workbook, either_way):
    rows = [[], ["Forecasts"], ["Saved", "today"], [], *TABLE[:3], [], *TABLE[3:], [" "]]
    assert rows_of(workbook(data=[[None, *row] for row in rows])) == ROWS


def test_mixed_cells_keep_every_digit(workbook):
    numbers = [0.1234567890123456, 1e-12, "NA", "85%", "#N/A", 3]
    times = [datetime.datetime(2024, 1, 2, 3, 4), "2024-01-03", *[None] * 4]
    events = [True, "no", 1, 0.0, None, False]
    labels = [7, "007", 1.5, "12345678901234567890", "NA", None]
    rows = [["x", "t", "y", 2024], *zip(numbers, times, events, labels, strict=True)]
    wanted = {"x": Number("x"), "t": Time("t"), "y": Indicator("y"), "g": Label("2024")}
    with pytest.warns(HowsureWarning, match="1 error cell"):
        x, t, y, g = zip(*rows_of(workbook(data=rows), wanted), strict=True)
    assert x == (0.1234567890123456, 1e-12, None, 0.85, None, 3)
    assert t[:3] == (times[0], datetime.datetime(2024, 1, 3), None)
    assert y == (1, 0, 1, 0, None, 0)
    assert g == ("7", "007", "1.5", "12345678901234567890", "NA", None)


def test_cell_types_are_kept(workbook):
    kept = open_table(workbook(data=TABLE)).extend({}, lambda typed: pl.DataFrame()).collect()
    assert kept.dtypes == [pl.Float64, pl.Int64, pl.String, pl.Date, pl.Float64]


def test_sheets(workbook):
    assert rows_of(workbook(notes=[["About"], ["Some words"]], empty=[], data=TABLE)) == ROWS
    name = workbook(old=TABLE[:3], new=TABLE)
    assert rows_of(name, sheet="NEW") == ROWS
    with pytest.raises(InputError, match=r"'old' and 'new'.*sheet="):
        rows_of(name)
    with pytest.raises(InputError, match="no sheet 'newer'"):
        rows_of(name, sheet="newer")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[], ["Title"], ["p", "y"], [0.5, 1], [], ["high", 0]], "'high' on row 6 of a.xlsx"),
        ([[], ["p", "p"], [1, 2]], "named 'p' in the header on row 2"),
        ([["p", "y"], [datetime.date(2024, 5, 1), 1], [0.5, 1]], "'2024-05-01 00:00:00' on row 2"),
        ([["p", "y"], ["0,5", 1], [1.234, 1]], "on row 3"),
        ([["g", "p"], ["a", 1], ["b", 2], ["Total", 3]], "row 4 of a.xlsx, is labelled as a total"),
        ([["p", "y"]], "no rows"),
        ([], "is empty"),
    ],
)
def test_refusals_name_the_sheets_row(rows, message, workbook):
    with pytest.raises(InputError, match=message):
        rows_of(workbook(data=rows), {"p": Number("p")})


def test_limits(workbook, monkeypatch):
    book = openpyxl.load_workbook(workbook(data=TABLE))
    book.active["XFD1048576"] = "stray"
    book.save("far.xlsx")
    with pytest.raises(InputError, match="1,048,576 rows and 16,384 columns"):
        open_table("far.xlsx")
    monkeypatch.setattr(limits, "MAX_UNPACKED_WORKBOOK_BYTES", 8000)
    with pytest.raises(InputError, match="unpacks to more than"):
        open_table("a.xlsx")


def test_cells_merged_down_a_column_hold_their_value_on_each_row(workbook):
    rows = [["Title"], [], ["g", "p"], ["a", 1], [None, 2], [None, 3], ["b", 4], [None, 5]]
    book = openpyxl.load_workbook(workbook(other=TABLE, data=[[None, *row] for row in rows]))
    for merged in ("B1:C2", "B4:B5", "B7:B9"):
        book["data"].merge_cells(merged)
    book["other"].merge_cells("C2:C5")
    book.save("a.xlsx")
    read = rows_of("a.xlsx", {"g": Label("g"), "p": Number("p")}, sheet="data")
    assert read == [("a", 1), ("a", 2), (None, 3), ("b", 4), ("b", 5)]


def edited_workbook(rows, change=str):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as old, zipfile.ZipFile("a.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(change(name), change(old.read(name).decode()))
    return "a.xlsx"


@pytest.mark.parametrize("code", ["#DIV/0!", "#SPILL!", "#CALC!", "#BLOCKED!", "#PYTHON!"])
@pytest.mark.parametrize("formula", ["", "<f>1/0</f>", '<f t="shared" si="0"/>'])
def test_error_cells_are_missing_with_a_notice(code, formula, copied):
    rows = [["prob", "outcome", "note"], [0.2, 0, "#REF!"], ["#REF!", 1, "a"], [0.8, 1, "b"]]
    name = edited_workbook(rows, lambda xml: xml.replace("<v>#REF!", f"{formula}<v>{code}"))
    written, notices = copied(name)
    assert [row["prob"] for row in written] == ["0.2", "", "0.8"]
    assert f"Column 'note' of a.xlsx has 1 error cell ('{code}')" in notices
    ran = run("audit", name)
    assert ran.code == 0
    assert "'note'" not in ran.err


def test_a_workbook_whose_main_part_has_another_name(copied):
    name = edited_workbook(
        [["prob"], [0.2], [0.8]], lambda xml: xml.replace("workbook.xml", "book.xml")
    )
    assert len(copied(name)[0]) == 2


@pytest.mark.parametrize(("text", "mark"), [("5.718", "comma"), ("5,718", "point")])
def test_number_cells_do_not_settle_the_mark_of_text_cells(text, mark):
    def scores(outcome, **options):
        rows = [["mean", "sd", "y"], [5000, 500, 5012.5], [5000, 500, outcome], [1, 1, 1.234]]
        return howsure.audit(edited_workbook(rows), outcome="y", **options).results[0].metrics

    assert scores(text, decimal=mark) == scores(5718)
    edited_workbook([["mean", "sd", "outcome"], [5000, 500, 5012.5], [5000, 500, text]])
    assert f"'{text}' on row 3" in refusal("audit a.xlsx")
    assert "--decimal" in refusal("audit a.xlsx")


def test_text_like_a_number_is_copied_as_it_is(copied):
    name = edited_workbook([["prob", "code"], [0.2, "1.100"], [0.8, "1.125"]])
    assert [row["code"] for row in copied(name)[0]] == ["1.100", "1.125"]
