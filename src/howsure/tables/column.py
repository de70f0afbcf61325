"""One column of one batch, as stored, with the means to refuse its values by file and line."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NoReturn

import polars as pl

from howsure.errors import InputError
from howsure.tables.formats.extensions import from_bytes, unwrapped
from howsure.text import listed, quoted

# A row number is (file << FILE_SHIFT) + line. In a Dask frame, whose partitions have unknown
# lengths, it is (partition << PARTITION_SHIFT) + position.
FILE_SHIFT = 44
PARTITION_SHIFT = 28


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


_ROWS_SHOWN = 3
_IN_A_DAY = {"day": 1, "ms": 864 * 10**5, "us": 864 * 10**8, "ns": 864 * 10**11}
_YEAR_1, _YEAR_10000 = -719_162, 2_932_897  # in days from 1970


@dataclass(frozen=True)
class Column:
    name: str
    values: pl.Series
    rows: pl.Series
    locate: Locator

    def __post_init__(self) -> None:
        if (faulty := off_calendar(self.values)).any():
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
    values = unwrapped(values).alias("")  # Polars would take a name like ^p.*$ for a pattern
    if isinstance(values.dtype, pl.Categorical | pl.Enum | pl.Null):
        return values.cast(pl.String)
    if values.dtype == pl.Binary:
        return pl.Series([from_bytes(v) if v else None for v in values], dtype=pl.String)
    if values.dtype == pl.Object:
        return pl.Series([None if v is None else str(v) for v in values], dtype=pl.String)
    return values


def off_calendar(values: pl.Series) -> pl.Series:
    """The stored dates outside the years 1 to 9999, on which Polars and Python can crash."""
    if values.dtype not in (pl.Date, pl.Datetime):
        return pl.Series(dtype=pl.Boolean)
    unit = values.dtype.time_unit if isinstance(values.dtype, pl.Datetime) else "day"
    days = values.alias("").to_physical().cast(pl.Int64) // _IN_A_DAY[unit]
    return (days < _YEAR_1) | (days >= _YEAR_10000)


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
    return from_bytes(value) if isinstance(value, bytes) else str(value)
