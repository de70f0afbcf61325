"""Write rows to an xlsx workbook, where text is always a string cell and never a formula."""

import datetime
import math
import tempfile
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from howsure.errors import InputError
from howsure.tables.column import as_text

SHEET_ROWS = 2**20 - 1  # below the header
SHEET_COLUMNS = 2**14
CELL_CHARACTERS = 2**15 - 1

# Text that loses nothing as a number: no leading zero, and no more digits than a cell shows.
_PLAIN_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+][0-9]{1,2}|[eE]-[12][0-9]{2})?$"
_REMEDY = "Write CSV or Parquet instead."

Respelling = Callable[[pl.Series], pl.Series | None]


class _Exact(float):
    """XlsxWriter formats a number to 16 digits, and a float may need 17."""

    def __format__(self, spec: str) -> str:
        return repr(float(self)).removesuffix(".0").upper()


def write_workbook(frames: Iterable[pl.DataFrame], path: Path, with_points: Respelling) -> None:
    """`with_points` respells text that may be numbers, as in a CSV file, and else gives None."""
    table = _fitting(frames)
    columns = [_for_sheet(column.alias(""), with_points) for column in table]
    with tempfile.TemporaryDirectory(prefix="howsure-") as folder:
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": folder})
        book.use_zip64()
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        formats = {
            datetime.date: book.add_format({"num_format": "yyyy-mm-dd"}),
            datetime.datetime: book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
            datetime.time: book.add_format({"num_format": "hh:mm:ss"}),
        }
        for place, column in enumerate(table):
            shown = 19 if column.dtype == pl.Datetime else 11
            sheet.set_column(place, place, min(40, max(shown, len(column.name) + 1)))
            _write_text(sheet, 0, place, column.name)
        rows = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
        for line, row in enumerate(rows.iter_rows(), 1):
            for place, value in enumerate(row):
                if value is None:
                    continue
                if isinstance(value, bool):
                    sheet.write_boolean(line, place, value)
                elif isinstance(value, datetime.time) or (
                    isinstance(value, datetime.date) and value.year > 1900
                ):
                    sheet.write_datetime(line, place, value, formats[type(value)])
                elif _fits_number_cell(value):
                    sheet.write_number(line, place, _Exact(value))
                else:
                    _write_text(sheet, line, place, str(value))
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _fits_number_cell(value: object) -> bool:
    if isinstance(value, int):
        return abs(value) < 10**15
    return isinstance(value, float) and math.isfinite(value)


def _write_text(sheet: Any, line: int, place: int, text: str) -> None:
    if len(text) > CELL_CHARACTERS:
        raise InputError(
            f"A cell on row {line + 1:,} has {len(text):,} characters, and xlsx holds at most "
            f"{CELL_CHARACTERS:,}. {_REMEDY}"
        )
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for its own markup, and put it in the file unescaped.
        sheet.write_rich_string(line, place, text[0], text[1], text[2:])
    elif text:
        sheet.write_string(line, place, text)


def _fitting(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    kept, rows = [], 0
    for frame in frames:
        rows += frame.height
        if rows > SHEET_ROWS or frame.width > SHEET_COLUMNS:
            raise InputError(
                f"An xlsx sheet holds at most {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns, "
                f"and the table has more. {_REMEDY}"
            )
        kept.append(frame)
    return pl.concat(kept)


def _for_sheet(column: pl.Series, with_points: Respelling) -> pl.Series:
    dtype = column.dtype
    if dtype.is_float():
        return column.fill_nan(None)
    if dtype.is_integer() or dtype in (pl.Boolean, pl.Date):
        return column
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:  # a cell has no zone
        if dtype.time_zone != "UTC":
            return column.dt.to_string("iso")
        column = column.dt.replace_time_zone(None)
    if dtype in (pl.Datetime, pl.Time):  # nor less than a millisecond
        finer = (column.dt.nanosecond() % 10**6 != 0).any()
        return column.dt.to_string("iso") if finer else column
    text = as_text(column)
    digits = text if dtype.is_decimal() else with_points(text)
    if digits is not None and digits.str.contains(_PLAIN_NUMBER).all():
        numbers = digits.cast(pl.Float64)
        # Labels such as 1.1 and 1.10 must not fall together.
        long = digits.filter(digits.str.len_bytes() > 15).unique()
        if numbers.n_unique() == text.n_unique() and all(map(_survives, long)):
            return numbers
    return text


def _survives(digits: str) -> bool:
    """Whether the nearest float gives these digits back."""
    written = Decimal(digits)
    places = len(written.as_tuple().digits) - 1
    return written in (Decimal(repr(float(digits))), Decimal(f"{float(digits):.{places}e}"))
