"""Write CSV and TSV, in which no text can run as a spreadsheet's formula.

Such text gets a leading apostrophe, which is ignored on reading. Numbers never do. The output is
UTF-8. A CSV keeps the input's comma, semicolon or bar, and its columns as they were written. New
columns have decimal commas if the forecast's have.
"""

import gzip
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from howsure.common.files import Scratch
from howsure.common.text import counted
from howsure.errors import HowsureWarning
from howsure.tables.column import as_text, holds_text
from howsure.tables.parsing.numbers import looks_numeric
from howsure.tables.table import Table
from howsure.tables.writing.frames import Frames, checked_dates

# A lone sign, often a placeholder, is no formula.
_FORMULA = r"^(?:[\t\r]|\s*[-+=@]\s*\S)"
_COPY_BYTES = 2**20


def write_standard_output(frames: Frames, inputs: Table) -> None:
    # Held back to the end: an error halfway must not leave a pipeline with half a table.
    buffer = Scratch()
    _write_text(frames, buffer.append, ",", inputs)
    sys.stdout.flush()
    for start in range(0, buffer.size, _COPY_BYTES):
        sys.stdout.buffer.write(buffer.read(start, _COPY_BYTES))
    sys.stdout.buffer.flush()


def write_delimited(separator: str, frames: Frames, path: Path, inputs: Table) -> None:
    with open(path, "wb") as file:
        _write_text(frames, file.write, separator, inputs)


def write_gzipped(separator: str, frames: Frames, path: Path, inputs: Table) -> None:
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

    def write_columns(columns: Iterable[pl.Series]) -> None:
        frame = pl.DataFrame({str(position): column for position, column in enumerate(columns)})
        text = frame.write_csv(
            include_header=False,
            separator=separator,
            decimal_comma=inputs.decimal_comma,
            time_format="%H:%M:%S%.f",
        )
        write(text.encode())

    for index, frame in enumerate(map(checked_dates, frames)):
        if index == 0:
            write_columns(
                pl.Series([name or None], dtype=pl.String)
                for name in guard(pl.Series(frame.columns))
            )
        write_columns(
            guard(as_text(column)) if _goes_as_text(column.dtype) else column for column in frame
        )
    if guarded:
        warnings.warn(
            f"Text that a spreadsheet would run as a formula got a leading apostrophe, in "
            f"{counted(guarded, 'cell')}. Parquet and xlsx keep it as it is.",
            HowsureWarning,
            stacklevel=2,
        )


def _goes_as_text(dtype: pl.DataType) -> bool:
    return holds_text(dtype) or dtype.is_nested() or dtype == pl.Duration
