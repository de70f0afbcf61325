"""Write one sheet of an xlsx workbook. What a cell would round is written as text.

That is an infinite bound, a whole number of over 15 digits, a decimal longer than a float, or a
time with parts of a millisecond or a zone other than UTC. A column of a text file becomes number
cells only if it holds plain numbers. A table that is too large for a sheet is refused.
"""

import datetime
import math
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

from howsure.errors import InputError
from howsure.tables.column import as_text
from howsure.tables.parsing.numbers import decimal_signs, floats_would_lose_text, looks_numeric
from howsure.tables.table import Table
from howsure.tables.writing.frames import Frames, checked_dates

SHEET_ROWS = 2**20 - 1  # below the header
SHEET_COLUMNS = 2**14
CELL_CHARACTERS = 2**15 - 1

_PLAIN_NUMBER = r"^-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+][0-9]{1,2}|[eE]-[12][0-9]{2})?$"
_REMEDY = "Write CSV or Parquet instead."


class _AllDigits(float):
    """XlsxWriter formats a number to 16 digits, and a float may need 17."""

    def __format__(self, spec: str) -> str:
        return repr(float(self)).removesuffix(".0").upper()


def write_workbook(frames: Frames, path: Path, inputs: Table) -> None:
    """Text is always a string cell, and never a formula."""
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    table = _as_one_sheet(map(checked_dates, frames))
    columns = [_for_sheet(column.alias(""), inputs) for column in table]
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
        for position, column in enumerate(table):
            width = 19 if column.dtype == pl.Datetime else 11
            sheet.set_column(position, position, min(40, max(width, len(column.name) + 1)))
            _write_cell(sheet, 0, position, column.name)
        rows = pl.DataFrame({str(position): column for position, column in enumerate(columns)})
        for line, row in enumerate(rows.iter_rows(), 1):
            for position, value in enumerate(row):
                if value is None:
                    continue
                if isinstance(value, bool):
                    sheet.write_boolean(line, position, value)
                elif isinstance(value, datetime.time) or (
                    isinstance(value, datetime.date) and value.year > 1900
                ):
                    sheet.write_datetime(line, position, value, formats[type(value)])
                elif _fits_number_cell(value):
                    sheet.write_number(line, position, _AllDigits(value))
                else:
                    _write_cell(sheet, line, position, str(value))
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _fits_number_cell(value: object) -> bool:
    if isinstance(value, int):
        return abs(value) < 10**15
    return isinstance(value, float) and math.isfinite(value)


def _write_cell(sheet: Any, line: int, position: int, text: str) -> None:
    if len(text) > CELL_CHARACTERS:
        raise InputError(
            f"A cell on row {line + 1:,} has {len(text):,} characters, and xlsx holds at most "
            f"{CELL_CHARACTERS:,}. {_REMEDY}"
        )
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for its own markup, and put it in the file unescaped.
        sheet.write_rich_string(line, position, text[0], text[1], text[2:])
    elif text:
        sheet.write_string(line, position, text)


def _as_one_sheet(frames: Frames) -> pl.DataFrame:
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


def _for_sheet(column: pl.Series, inputs: Table) -> pl.Series:
    """The column in a type that a sheet's cells hold without loss, or else as text."""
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
        has_microseconds = (column.dt.nanosecond() % 10**6 != 0).any()
        return column.dt.to_string("iso") if has_microseconds else column
    text = as_text(column)
    digits = text if dtype.is_decimal() else _with_decimal_points(inputs, text)
    if (
        digits is not None
        and digits.str.contains(_PLAIN_NUMBER).all()
        and not floats_would_lose_text(digits)
    ):
        numbers = digits.cast(pl.Float64)
        # Labels such as 1.1 and 1.10 must not fall together.
        long_numbers = digits.filter(digits.str.len_bytes() > 15).unique()
        if numbers.n_unique() == text.n_unique() and all(map(_round_trips, long_numbers)):
            return numbers
    return text


def _with_decimal_points(inputs: Table, text: pl.Series) -> pl.Series | None:
    """A column's text as it would be with decimal points, or None where it must stay text."""
    if not inputs.all_text:
        return None
    if not inputs.decimal_comma:
        return text
    signs = decimal_signs(text)
    settled = inputs.options.decimal == "comma" or signs["comma"].any()
    if text.str.contains(".", literal=True).any() and (signs["point"].any() or not settled):
        return None
    if not looks_numeric(text.drop_nulls()).all():
        return None
    return text.str.replace_many([".", ","], ["", "."])


def _round_trips(digits: str) -> bool:
    """Whether the nearest float gives these digits back."""
    written = Decimal(digits)
    places = len(written.as_tuple().digits) - 1
    return written in (Decimal(repr(float(digits))), Decimal(f"{float(digits):.{places}e}"))
