"""One column of one batch, as it is stored, and errors that name its file and line."""

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NoReturn, cast

import polars as pl

from howsure.common.text import listed, quoted
from howsure.errors import InputError

# A row number is (file << FILE_SHIFT) + line. In a Dask frame, whose partitions have unknown
# lengths, it is (partition << PARTITION_SHIFT) + position.
FILE_SHIFT = 44
PARTITION_SHIFT = 28
# For columns joined from a second table: the column of their row numbers there, and the file
# number that stands for all of that table's files.
JOINED_ROW, JOINED_FILE = "__howsure_joined_row__", -1

_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
# A pandas period counts units since 1970. For each unit of fixed length: its seconds and format.
_FIXED_PERIODS = {
    "D": (86_400, "%Y-%m-%d"),
    **dict.fromkeys(["h", "H"], (3_600, "%Y-%m-%d %H:%M")),
    **dict.fromkeys(["min", "T"], (60, "%Y-%m-%d %H:%M")),
    **dict.fromkeys(["s", "S"], (1, "%Y-%m-%d %H:%M:%S")),
}


@dataclass(frozen=True)
class Locator:
    """Turns row numbers into words.

    >>> Locator((("line", "a.csv"),))([3, 7, 9])
    'lines 3, 7 and 9 of a.csv'
    """

    files: tuple[tuple[str, str], ...]  # what a row is called there, and the file's name
    partitioned: bool = False

    def __call__(self, row_ids: Sequence[int]) -> str:
        shift = PARTITION_SHIFT if self.partitioned else FILE_SHIFT
        phrases = []
        for index, rows in groupby(sorted(set(map(int, row_ids))), lambda row: row >> shift):
            unit, name = ("row", f"partition {index}") if self.partitioned else self.files[index]
            numbers = [str(row - (index << shift)) for row in rows]
            phrase = f"{unit}{'s' if len(numbers) > 1 else ''} {listed(numbers)}"
            phrases.append(f"{phrase} of {name}" if name else phrase)
        return listed(phrases)


def by_file(rows: pl.Series) -> list[tuple[int, int]]:
    """Each file among these rising row numbers, and how many of them it has."""
    if rows.is_empty():
        return []
    if (first := rows[0] >> FILE_SHIFT) == rows[-1] >> FILE_SHIFT:
        return [(first, len(rows))]
    runs = (rows // (1 << FILE_SHIFT)).rle().struct
    return list(zip(runs["value"], runs["len"], strict=True))


_ROWS_SHOWN = 3
_UNITS_PER_DAY = {"day": 1, "ms": 864 * 10**5, "us": 864 * 10**8, "ns": 864 * 10**11}
_YEAR_1, _YEAR_10000 = -719_162, 2_932_897  # in days from 1970


@dataclass(frozen=True)
class StoredColumn:
    """A batch's `values` of the column `name`, with their row numbers for error messages."""

    name: str
    values: pl.Series
    rows: pl.Series
    locate: Locator

    def __post_init__(self) -> None:
        if (faulty := outside_calendar(self.values)).any():
            place = self.locate(self.rows.filter(faulty).head(_ROWS_SHOWN).to_list())
            raise InputError(
                f"Column {self.name!r} holds a date outside the years 1 to 9999 on {place}. "
                "Check the unit that it was stored in."
            )

    def refuse_any(self, faulty: pl.Series, problem: str) -> None:
        """Refuse the rows marked `faulty`, if there are any. `problem` ends the sentence."""
        if faulty.any():
            first = faulty.arg_true().head(_ROWS_SHOWN)
            values = quoted(dict.fromkeys(self.values.gather(first).cast(pl.String)))
            place = self.locate(self.rows.gather(first).to_list())
            more = ", and further rows like it" if faulty.sum() > _ROWS_SHOWN else ""
            raise InputError(f"Column {self.name!r} holds {values} on {place}{more}: {problem}")

    def refuse_type(self, wanted: str) -> NoReturn:
        raise InputError(
            f"Column {self.name!r} holds values of type {self.values.dtype.base_type()}, where "
            f"{wanted} are needed. Convert it, or name another column."
        )


def plain(values: pl.Series) -> pl.Series:
    """Text as String, however it is stored. Other types are left as they are."""
    values = _unwrapped(values).alias("")  # Polars would take a name like ^p.*$ for a pattern
    if isinstance(values.dtype, pl.Categorical | pl.Enum | pl.Null):
        return values.cast(pl.String)
    if values.dtype == pl.Binary:
        return pl.Series([_bytes_as_text(v) if v else None for v in values], dtype=pl.String)
    if values.dtype == pl.Object:
        return pl.Series([None if v is None else str(v) for v in values], dtype=pl.String)
    return values


def in_utc(values: pl.Series) -> pl.Series:
    """Times that have a zone as UTC without one. Other types are left as they are."""
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        return values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return values


def outside_calendar(values: pl.Series) -> pl.Series:
    """The stored dates outside the years 1 to 9999, on which Polars and Python can crash."""
    if values.dtype not in (pl.Date, pl.Datetime):
        return pl.Series(dtype=pl.Boolean)
    unit = values.dtype.time_unit if isinstance(values.dtype, pl.Datetime) else "day"
    stored, units_per_day = values.alias("").to_physical().cast(pl.Int64), _UNITS_PER_DAY[unit]
    # Nanoseconds cannot reach those years, and their bounds do not fit in 64 bits.
    first = max(_YEAR_1 * units_per_day, -(2**63))
    last = min(_YEAR_10000 * units_per_day - 1, 2**63 - 1)
    if first <= cast(int, stored.min() or 0) and cast(int, stored.max() or 0) <= last:
        return pl.Series(dtype=pl.Boolean)
    return (stored < first) | (stored > last)


def holds_text(dtype: pl.DataType) -> bool:
    texts = pl.String | pl.Categorical | pl.Enum | pl.Binary | pl.Object | pl.BaseExtension
    return isinstance(dtype, texts)


def as_text(values: pl.Series) -> pl.Series:
    """Any column as String, for a form that lacks its type. Lists and structs become JSON."""
    values = plain(values)
    if values.dtype.is_nested():
        write = partial(json.dumps, default=_inner_text, ensure_ascii=False)
        return pl.Series(
            [None if v is None else write(v) for v in values.to_list()], dtype=pl.String
        )
    if values.dtype == pl.Duration:
        return values.dt.to_string("iso")
    return values.cast(pl.String)


def _inner_text(value: object) -> str:
    return _bytes_as_text(value) if isinstance(value, bytes) else str(value)


def _unwrapped(values: pl.Series) -> pl.Series:
    """An Arrow extension type as the plain values that its writer would show."""
    if not isinstance(dtype := values.dtype, pl.BaseExtension):
        return values
    stored = values.alias("").ext.storage()
    if dtype.ext_name() == "arrow.bool8":
        return stored != 0
    if dtype.ext_name() not in ("pandas.period", "pandas.interval"):
        return stored
    try:
        settings = json.loads(dtype.ext_metadata() or "")
        if dtype.ext_name() == "pandas.interval":
            return _intervals(stored, settings["closed"])
        return _periods(stored, settings["freq"])
    except (KeyError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        column = f"Column {values.name!r}" if values.name else "A column"
        raise InputError(
            f"{column} holds a kind of {dtype.ext_name()} that cannot be read. "
            "Save it as text, with astype(str)."
        ) from error


def _bytes_as_text(value: bytes) -> str:
    """Polars gives a UUID as its 16 bytes, with nothing else to tell it from other bytes."""
    text = value.decode(errors="backslashreplace")
    if len(value) == 16 and not (text.isprintable() and text.encode() == value):
        return str(uuid.UUID(bytes=value))
    return text


def _intervals(ends: pl.Series, closed: str) -> pl.Series:
    """pandas intervals as pandas writes them, such as (0, 1]."""
    brackets = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}[closed]
    left, right = (ends.struct.field(end).cast(pl.String) for end in ("left", "right"))
    return brackets[0] + left + ", " + right + brackets[1]


def _periods(counts: pl.Series, frequency: str) -> pl.Series:
    """pandas periods as pandas writes them, from their counts of units since 1970."""

    def formatted(seconds: pl.Series, time_format: str) -> pl.Series:
        return (seconds * 1000).cast(pl.Datetime("ms")).dt.to_string(time_format)

    def year(periods_in_one: int) -> pl.Series:
        return (1970 + counts // periods_in_one).cast(pl.String)

    unit, _, last_weekday = re.sub("^[0-9]+", "", frequency).partition("-")
    if unit in ("Y", "A"):
        return year(1)
    if unit == "Q":
        return year(4) + "Q" + (counts % 4 + 1).cast(pl.String)
    if unit == "M":
        return year(12) + "-" + (counts % 12 + 1).cast(pl.String).str.zfill(2)
    if unit == "W":
        end = 7 * counts - 4 + _WEEKDAYS.index(last_weekday)
        return formatted((end - 6) * 86_400, "%Y-%m-%d/") + formatted(end * 86_400, "%Y-%m-%d")
    seconds, time_format = _FIXED_PERIODS[unit]
    return formatted(counts * seconds, time_format)
