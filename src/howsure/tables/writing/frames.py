"""The batches that a writer is given."""

from collections.abc import Iterable

import polars as pl

from howsure.errors import InputError
from howsure.tables.column import outside_calendar

Frames = Iterable[pl.DataFrame]


def checked_dates(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame, if all its dates can be written as text."""
    for column in frame:
        if outside_calendar(column).any():
            raise InputError(
                f"Column {column.name!r} holds a date outside the years 1 to 9999. "
                "Correct it, or write Parquet."
            )
    return frame
