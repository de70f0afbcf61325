"""Write a table whole or not at all, so that its text stays text."""

import gzip
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl

from howsure.errors import HowsureWarning, InputError
from howsure.files import PathLike, Scratch, replacing
from howsure.tables.batches import Batches
from howsure.tables.column import as_text, holds_text, off_calendar
from howsure.tables.formats.columnar import schema_with_uuids
from howsure.tables.numbers import decimal_signs, looks_numeric
from howsure.tables.table import Table
from howsure.text import first_line

Frames = Iterable[pl.DataFrame]

# A lone sign, often a placeholder, is no formula.
_FORMULA = r"^(?:[\t\r]|\s*[-+=@]\s*\S)"
_COPY_BYTES = 2**20


def write_table(parts: Batches[pl.DataFrame], destination: PathLike, inputs: Table) -> int:
    """Write to a file in the form that its ending names, or to "-" as CSV. Returns the rows."""
    rows = 0

    def counted() -> Iterator[pl.DataFrame]:
        nonlocal rows
        for frame in parts:
            rows += frame.height
            yield frame

    name, form = os.fspath(destination), form_of(destination)
    if name == "-":
        _write_standard_output(counted(), inputs)
        return rows
    with replacing(name) as scratch:
        try:
            _WRITERS[form](counted(), scratch, inputs)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"Cannot write {name}: {first_line(error)}.") from error
    return rows


def form_of(destination: PathLike) -> str:
    name = os.fspath(destination)
    spelled = ".csv" if name == "-" else re.sub(r"\.pq$", ".parquet", name.lower())
    for form in _WRITERS:
        if spelled.endswith(f".{form}"):
            return form
    raise InputError(
        f"Cannot tell what to write from the name {name!r}. End it with .csv, .tsv, .csv.gz, "
        ".parquet or .xlsx, or give - for standard output."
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
            f"{guarded:,} cell{'s' * (guarded > 1)}. Parquet and xlsx keep it as it is.",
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

    def batches(*_: object) -> Iterator[pl.DataFrame]:
        # Polars would wrap a refusal in an error of its own.
        try:
            yield from chain([first], remaining)
        except BaseException as error:
            failures.append(error)

    stored = schema_with_uuids(first, next(iter(inputs.files), None))
    register_io_source(batches, schema=first.schema).sink_parquet(path, arrow_schema=stored)
    if failures:
        raise failures[0]


def _write_workbook(frames: Frames, path: Path, inputs: Table) -> None:
    from howsure.tables.formats.workbook_writing import write_workbook

    write_workbook(map(_on_calendar, frames), path, partial(_with_decimal_points, inputs))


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


_WRITERS: dict[str, Callable[[Frames, Path, Table], None]] = {
    "csv": partial(_write_delimited, ","),
    "tsv": partial(_write_delimited, "\t"),
    "csv.gz": partial(_write_packed, ","),
    "tsv.gz": partial(_write_packed, "\t"),
    "parquet": _write_parquet,
    "xlsx": _write_workbook,
}
