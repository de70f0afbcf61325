"""How to read a column: the types that `Table.read` takes, and the conversion to them."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from operator import itemgetter

import polars as pl

from howsure.common.limits import LARGEST
from howsure.common.text import quoted
from howsure.errors import HowsureWarning, InputError
from howsure.tables.batches import ROW
from howsure.tables.column import JOINED_FILE, JOINED_ROW, Locator, StoredColumn, by_file, plain
from howsure.tables.parsing import labels
from howsure.tables.parsing.inference import Inference
from howsure.tables.parsing.numbers import MISSING_LABELS, is_missing, read_numbers
from howsure.tables.parsing.timedeltas import read_seconds
from howsure.tables.parsing.times import has_zone, read_instants
from howsure.tables.source import ReadOptions

_ZONE_DIFFERS = {
    True: "the fitted times had a zone and these have none, so their hours cannot be compared. "
    "Give these their zone.",
    False: "the fitted times had no zone and these have one, so their hours cannot be compared. "
    "Give these as the fitted ones' clock would show them, without a zone.",
}


@dataclass(frozen=True)
class Number:
    """Float64, null where missing. `85%` is 0.85; with `percent`, so is `85`."""

    column: str
    percent: bool = False


@dataclass(frozen=True)
class Label:
    """Trimmed text, null only where empty, spelled alike whatever form the table has.

    With `keep_whole`, a column stored as whole numbers may stay so, for a caller that spells only
    the distinct ones. With `blank`, that is the label of an empty cell, and of NA and the like.
    """

    column: str
    keep_whole: bool = False
    blank: str | None = None


@dataclass(frozen=True)
class Time:
    """Datetime("us") in UTC without a zone, or Float64 where the column is plain numbers.

    `zoned` says whether the times that these are compared with stated a zone, if that is known.
    """

    column: str
    zoned: bool | None = None


@dataclass(frozen=True)
class Seconds:
    """Float64, null where missing: a length of time, such as a timedelta."""

    column: str


@dataclass(frozen=True)
class Indicator:
    """Float64 1, 0 or null: from 0/1, true/false and yes/no, or by the label `positive`."""

    column: str
    positive: str | None = None


@dataclass(frozen=True)
class Choice:
    """Float64 index into `labels`, null where missing."""

    column: str
    labels: tuple[str, ...]


ColumnType = Number | Label | Time | Seconds | Indicator | Choice


@dataclass(frozen=True)
class Converter:
    """Types a batch by what was inferred from whole columns. It is sent to Dask's workers."""

    inference: Inference
    options: ReadOptions
    locate: Locator
    numeric: frozenset[str]  # the columns that are stored as numbers
    comma_files: frozenset[int]  # the files whose first rows have decimal commas
    grouping_files: frozenset[int]  # the files in which 1.234 may be 1234
    one_type: bool  # whether a column is stored the same way in every batch
    unsettled: frozenset[tuple[int, str]]  # by file, the columns that only --decimal can settle
    joined: Mapping[str, Locator] = field(default_factory=dict)  # the columns of a second table

    def typed(self, wanted: Mapping[str, ColumnType], frame: pl.DataFrame) -> pl.DataFrame:
        """A column for each key of `wanted`, and ROW."""
        columns = {
            key: self.read(column_type, self.column(frame, column_type.column))
            for key, column_type in wanted.items()
        }
        return pl.DataFrame(columns | {ROW: frame[ROW]})

    def column(self, frame: pl.DataFrame, name: str) -> StoredColumn:
        if name in self.joined:
            return StoredColumn(name, plain(frame[name]), frame[JOINED_ROW], self.joined[name])
        return StoredColumn(name, plain(frame[name]), frame[ROW], self.locate)

    def read(self, column_type: ColumnType, column: StoredColumn) -> pl.Series:
        match column_type:
            case Number(percent=percent):
                numbers = self.by_mark(partial(read_numbers, percent=percent), column)
                if column.name in self.joined:  # later, only the forecast's own row is known
                    problem = f"values are finite, within ±{LARGEST:g}. Empty these cells."
                    column.refuse_any((numbers.abs() > LARGEST).fill_null(False), problem)
                return numbers
            case Label(blank=str(blank)):
                text = labels.read_labels(column)
                return text.fill_null(blank).set(is_missing(text), blank)
            case Label(keep_whole=True) if self.one_type and column.values.dtype.is_integer():
                return column.values
            case Label():
                return labels.read_labels(column)
            case Time() if self.is_numeric_time(column.name):
                return self.by_mark(read_numbers, column)
            case Time(zoned=zoned):
                stated = [self.options.dates] if self.options.dates else None
                times = read_instants(column, stated or self.inference.date_orders(column.name))
                if zoned is not None:
                    column.refuse_any(has_zone(column.values) != zoned, _ZONE_DIFFERS[zoned])
                return times
            case Seconds():
                return read_seconds(column)
            case Indicator():
                return labels.read_events(column, self._positives(column_type))
            case Choice():
                return labels.read_choices(column, column_type.labels)

    def by_mark(
        self, read: Callable[[StoredColumn, str | None], pl.Series], column: StoredColumn
    ) -> pl.Series:
        """Read each run of rows with the decimal mark of its files."""
        if column.values.dtype != pl.String:
            return read(column, None)
        if column.name in self.joined:
            return read(column, self._mark(JOINED_FILE, column.name))
        pieces, start = [], 0
        counts = [(self._mark(file, column.name), count) for file, count in by_file(column.rows)]
        for mark, run in groupby(counts, itemgetter(0)):
            end = start + sum(count for _, count in run)
            piece = replace(column, values=column.values[start:end], rows=column.rows[start:end])
            pieces.append(read(piece, mark))
            start = end
        return pl.concat(pieces, rechunk=True)

    def shown_marks(self, names: Iterable[str]) -> set[str | None]:
        """The marks of those columns of the first file whose values show one."""
        marked = {name for file, name, _ in self.inference.marks if file == 0}
        return {self._mark(0, name) for name in names if name in marked}

    def _mark(self, file: int, name: str) -> str | None:
        if (file, name) in self.unsettled:
            return self.options.decimal
        return self.inference.decimal_mark(
            file, name, self.options.decimal, file in self.comma_files, file in self.grouping_files
        )

    def is_numeric_time(self, name: str) -> bool:
        """Whether a column of times holds plain numbers, and not only ones like 20240131."""
        if first := self.inference.first_of(name, "count", "time"):
            return first == "count"
        return name in self.numeric and not self.inference.shows(name, "number")

    def check_positives(self, column_types: Iterable[ColumnType]) -> None:
        """Refuse a --positive that matches no label or several, and warn of doubtful others."""
        for event in set(column_types):
            if not isinstance(event, Indicator) or event.positive is None:
                continue
            seen = self.inference.labels[event.column]
            positives = self._positives(event) or frozenset()
            if seen and not positives:
                raise InputError(
                    f"--positive is {event.positive!r}, but column {event.column!r} never holds "
                    f"that. Its labels include {quoted(sorted(seen))}: name one of them."
                )
            if labels.differ_in_case_only(positives):
                raise InputError(
                    f"Column {event.column!r} holds {quoted(sorted(positives))}, and --positive "
                    "could mean one or all of them. Spell the event's label one way, and other "
                    "labels differently."
                )
            missing_markers = sorted(
                label for label in seen - positives if label.lower() in MISSING_LABELS
            )
            others = sorted(seen - positives - set(missing_markers))
            notes = []
            if missing_markers:
                notes.append(f"{quoted(missing_markers)} is read as a missing outcome")
            if len(set(map(labels.loose_spelling, others))) > 1 or "none" in map(str.lower, others):
                notes.append(f"the event did not happen where it holds {quoted(others)}")
            if notes:
                text = f"In column {event.column!r}, {', and '.join(notes)}."
                warnings.warn(text, HowsureWarning, stacklevel=2)

    def _positives(self, event: Indicator) -> frozenset[str] | None:
        if event.positive is None:
            return None
        return labels.spellings_of(event.positive, self.inference.labels[event.column])
