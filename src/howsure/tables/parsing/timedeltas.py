"""Lengths of time, stored as timedeltas or written as text by Polars, pandas or Python."""

import re

import numpy as np
import polars as pl

from howsure.tables.column import StoredColumn, as_text
from howsure.tables.parsing.numbers import is_missing

_SECONDS_IN = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}
_SECONDS = r"(?<seconds>[0-9]+(?:\.[0-9]+)?)"
# ISO 8601, as Polars writes it: -P1DT6H. The sign is that of the whole.
_ISO = (
    "^-?P(?:(?<days>[0-9]+)D)?"
    f"(?:T(?:(?<hours>[0-9]+)H)?(?:(?<minutes>[0-9]+)M)?(?:{_SECONDS}S)?)?$"
)
# As pandas and Python write it: -2 days +18:00:00. The sign is that of the days.
_CLOCK = (
    r"^(?:(?<days>-?[0-9]+) days?,? ?\+?)?"
    f"(?:(?<hours>[0-9]+):(?<minutes>[0-5][0-9]):{_SECONDS})?$"
)
_NUMPY_UNITS = {
    **{"days": "D", "hours": "h", "minutes": "m", "seconds": "s", "weeks": "W"},
    **{"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"},
}
_NUMPY_WIDTH = 21  # at which NumPy cuts the text of a timedelta


def read_seconds(column: StoredColumn) -> pl.Series:
    """Float64 with nulls. A time of day is the time since midnight."""
    values = column.values
    if values.dtype == pl.Time:
        values = values.cast(pl.Duration("us"))
    if values.dtype == pl.Duration:
        return values.dt.total_microseconds() / 1e6
    text = as_text(values)
    seconds = parse_seconds(text)
    column.refuse_any(
        seconds.is_null() & ~is_missing(text),
        "that is not a length of time. Give it as a timedelta, or as text such as '1 days "
        "06:00:00' or 'P1DT6H'.",
    )
    return seconds


def parse_seconds(text: pl.Series) -> pl.Series:
    """Null where the text is no length of time."""
    text = text.str.strip_chars()
    iso = _seconds_by_pattern(text, _ISO)
    signed = (-iso).zip_with(text.str.starts_with("-").fill_null(False), iso)
    return signed.fill_null(_seconds_by_pattern(text, _CLOCK)).round(6)


def _seconds_by_pattern(text: pl.Series, pattern: str) -> pl.Series:
    parts = text.str.extract_groups(pattern).struct.unnest().cast(pl.Float64)
    total = pl.sum_horizontal(pl.col(unit) * seconds for unit, seconds in _SECONDS_IN.items())
    return parts.select(pl.when(pl.any_horizontal(pl.all().is_not_null())).then(total)).to_series()


def from_timedeltas(array: np.ndarray[tuple[int, ...], np.dtype[np.timedelta64]]) -> pl.Series:
    return pl.Series(array if array.dtype == "m8[ns]" else array.astype("m8[us]"))


def respelled_timedelta(label: str) -> str:
    """Today's label for a timedelta that a file of format 1 or 2 holds in NumPy's words.

    >>> respelled_timedelta("21600000000000 nanose"), respelled_timedelta("north")
    ('PT6H', 'north')
    """
    if match := re.fullmatch("(-?[0-9]{1,18}) ([a-z]+)", label):
        for name, unit in _NUMPY_UNITS.items():
            if label == f"{match[1]} {name}"[:_NUMPY_WIDTH]:
                return str(as_text(from_timedeltas(np.array([int(match[1])], f"m8[{unit}]")))[0])
    return label
