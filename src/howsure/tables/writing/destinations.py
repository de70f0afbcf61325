"""Write a table whole or not at all, so that its text stays text."""

import datetime
import gzip
import math
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from howsure.common.files import PathLike, Scratch, replacing
from howsure.common.text import counted, first_line
from howsure.errors import HowsureWarning, InputError
from howsure.tables.batches import Batches
from howsure.tables.column import as_text, holds_text, off_calendar
from howsure.tables.parsing.numbers import decimal_signs, looks_numeric, more_than_numbers
from howsure.tables.table import Table

Frames = Iterable[pl.DataFrame]

# A lone sign, often a placeholder, is no formula.
_FORMULA = r"^(?:[\t\r]|\s*[-+=@]\s*\S)"
_COPY_BYTES = 2**20

ARRAY_FORMS = ("npz", "nc")

SHEET_ROWS = 2**20 - 1  # below the header
SHEET_COLUMNS = 2**14
CELL_CHARACTERS = 2**15 - 1

_PLAIN_NUMBER = r"^-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+][0-9]{1,2}|[eE]-[12][0-9]{2})?$"
_UUID = "extension<arrow.uuid>"
_REMEDY = "Write CSV or Parquet instead."


def write_table(batches: Batches[pl.DataFrame], destination: PathLike, inputs: Table) -> int:
    """Write to a file in the form that its ending names, or to "-" as CSV. Returns the rows."""
    rows = 0

    def counting() -> Iterator[pl.DataFrame]:
        nonlocal rows
        for frame in batches:
            rows += frame.height
            yield frame

    name, form = os.fspath(destination), form_of(destination)
    if name == "-":
        _write_standard_output(counting(), inputs)
        return rows
    with replacing(name) as scratch:
        try:
            _WRITERS[form](counting(), scratch, inputs)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"Cannot write {name}: {first_line(error)}.") from error
    return rows


def write_arrays(arrays: Any, destination: PathLike, original: bytes) -> None:
    """Write a dict of arrays, or a Dataset, in one of `ARRAY_FORMS`.

    `original` is the netCDF file that they extend, or empty.
    """
    from howsure.tables.formats.arrays import write_netcdf, write_npz

    with replacing(os.fspath(destination)) as scratch:
        (write_npz if form_of(destination) == "npz" else write_netcdf)(arrays, scratch, original)


def form_of(destination: PathLike) -> str:
    name = os.fspath(destination)
    spelled = ".csv" if name == "-" else re.sub(r"\.pq$", ".parquet", name.lower())
    for form in (*_WRITERS, *ARRAY_FORMS):
        if spelled.endswith(f".{form}"):
            return form
    raise InputError(
        f"Cannot tell what to write from the name {name!r}. End it with .csv, .tsv, .csv.gz, "
        ".parquet or .xlsx, or give - for standard output. Arrays also go to .npz or .nc."
    )


def _write_standard_output(frames: Frames, inputs: Table) -> None:
    # Held back to the end: a refusal halfway must not leave a pipeline with half a table.
    held = Scratch()
    _write_text(frames, held.append, ",", inputs)
    sys.stdout.flush()
    for start in range(0, held.size, _COPY_BYTES):
        sys.stdout.buffer.write(held.read(start, _COPY_BYTES))
    sys.stdout.buffer.flush()


def _write_delimited(separator: str, frames: Frames, path: Path, inputs: Table) -> None:
    with open(path, "wb") as file:
        _write_text(frames, file.write, separator, inputs)


def _write_packed(separator: str, frames: Frames, path: Path, inputs: Table) -> None:
    # Without the empty name, the header would hold that of the scratch file.
    with open(path, "wb") as file, gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        _write_text(frames, packed.write, separator, inputs)


def _write_text(
    frames: Frames, write: Callable[[bytes], object], separator: str, inputs: Table
) -> None:
    # The new numbers follow the kept ones, so that one setting reads the whole file.
    if separator == "," and inputs.separator in (",", ";", "|"):
        separator = inputs.separator
    elif separator == "," and inputs.decimal_comma:
        separator = ";"
    guarded = 0

    def guard(text: pl.Series) -> pl.Series:
        nonlocal guarded
        risky = text.str.contains(_FORMULA).fill_null(False)
        if risky.any():
            risky &= ~looks_numeric(text)
            guarded += int(risky.sum())
            return ("'" + text).zip_with(risky, text)
        return text

    def put(columns: Iterable[pl.Series]) -> None:
        frame = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
        text = frame.write_csv(
            include_header=False,
            separator=separator,
            decimal_comma=inputs.decimal_comma,
            time_format="%H:%M:%S%.f",
        )
        write(text.encode())

    for index, frame in enumerate(map(_on_calendar, frames)):
        if index == 0:
            put(
                pl.Series([name or None], dtype=pl.String)
                for name in guard(pl.Series(frame.columns))
            )
        put(guard(as_text(column)) if _goes_as_text(column.dtype) else column for column in frame)
    if guarded:
        warnings.warn(
            f"Text that a spreadsheet would run as a formula got a leading apostrophe, in "
            f"{counted(guarded, 'cell')}. Parquet and xlsx keep it as it is.",
            HowsureWarning,
            stacklevel=2,
        )


def _on_calendar(frame: pl.DataFrame) -> pl.DataFrame:
    for column in frame:
        if off_calendar(column).any():
            raise InputError(
                f"Column {column.name!r} holds a date outside the years 1 to 9999. "
                "Correct it, or write Parquet."
            )
    return frame


def _goes_as_text(dtype: pl.DataType) -> bool:
    return holds_text(dtype) or dtype.is_nested() or dtype == pl.Duration


def _write_parquet(frames: Frames, path: Path, inputs: Table) -> None:
    from polars.io.plugins import register_io_source

    remaining = iter(frames)
    first = next(remaining)
    failures: list[BaseException] = []

    def produce(*_: object) -> Iterator[pl.DataFrame]:
        # Polars would wrap a refusal in an error of its own.
        try:
            yield from chain([first], remaining)
        except BaseException as error:
            failures.append(error)

    stored = _schema_with_uuids(first, next(iter(inputs.files), None))
    register_io_source(produce, schema=first.schema).sink_parquet(path, arrow_schema=stored)
    if failures:
        raise failures[0]


def _schema_with_uuids(frame: pl.DataFrame, source: str | None) -> Any:
    """An Arrow schema in which the columns that the Parquet `source` has as UUIDs still are.

    Polars has no such type, so this needs pyarrow. None leaves them as the same bytes, untyped.
    """
    if pl.Binary in frame.dtypes and source and os.path.isfile(source):
        with suppress(ImportError, OSError, ValueError):
            import pyarrow.parquet

            stored = pyarrow.parquet.read_schema(source)
            uuids = {each.name: each for each in stored if str(each.type) == _UUID}
            if uuids:
                own = pyarrow.schema(frame.schema)
                return pyarrow.schema(
                    uuids[each.name].with_nullable(True) if each.name in uuids else each
                    for each in own
                )
    return None


class _Exact(float):
    """XlsxWriter formats a number to 16 digits, and a float may need 17."""

    def __format__(self, spec: str) -> str:
        return repr(float(self)).removesuffix(".0").upper()


def _write_workbook(frames: Frames, path: Path, inputs: Table) -> None:
    """Text is always a string cell, and never a formula."""
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    table = _fitting(map(_on_calendar, frames))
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
        for place, column in enumerate(table):
            shown = 19 if column.dtype == pl.Datetime else 11
            sheet.set_column(place, place, min(40, max(shown, len(column.name) + 1)))
            _write_cell(sheet, 0, place, column.name)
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
                    _write_cell(sheet, line, place, str(value))
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _fits_number_cell(value: object) -> bool:
    if isinstance(value, int):
        return abs(value) < 10**15
    return isinstance(value, float) and math.isfinite(value)


def _write_cell(sheet: Any, line: int, place: int, text: str) -> None:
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


def _fitting(frames: Frames) -> pl.DataFrame:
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
    digits = text if dtype.is_decimal() else _with_decimal_points(inputs, text)
    if (
        digits is not None
        and digits.str.contains(_PLAIN_NUMBER).all()
        and not more_than_numbers(digits)
    ):
        numbers = digits.cast(pl.Float64)
        # Labels such as 1.1 and 1.10 must not fall together.
        long = digits.filter(digits.str.len_bytes() > 15).unique()
        if numbers.n_unique() == text.n_unique() and all(map(_survives, long)):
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
    return (
        text.str.replace_many([".", ","], ["", "."])
        if looks_numeric(text.drop_nulls()).all()
        else None
    )


def _survives(digits: str) -> bool:
    """Whether the nearest float gives these digits back."""
    written = Decimal(digits)
    places = len(written.as_tuple().digits) - 1
    return written in (Decimal(repr(float(digits))), Decimal(f"{float(digits):.{places}e}"))


_WRITERS: dict[str, Callable[[Frames, Path, Table], None]] = {
    "csv": partial(_write_delimited, ","),
    "tsv": partial(_write_delimited, "\t"),
    "csv.gz": partial(_write_packed, ","),
    "tsv.gz": partial(_write_packed, "\t"),
    "parquet": _write_parquet,
    "xlsx": _write_workbook,
}
