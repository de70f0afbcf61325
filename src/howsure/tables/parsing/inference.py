"""What has to be known about a whole column before any batch of it can be read.

An inference notes the first row that shows each sign, such as a decimal comma. Those of batches
add, so the answer is the same however the table is cut.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from howsure.tables.batches import ROW
from howsure.tables.column import JOINED_FILE, JOINED_ROW, by_file, off_calendar, plain
from howsure.tables.parsing.labels import spelled, spellings_of
from howsure.tables.parsing.numbers import (
    MISSING_LABELS,
    TRUTH,
    decimal_signs,
    is_missing,
    looks_numeric,
    parse_numbers,
)
from howsure.tables.parsing.timedeltas import parse_seconds
from howsure.tables.parsing.times import ORDERS, are_counts, has_zone, order_signs, parse_instants

_LABELS_KEPT = 50
FEATURE_SORTS = frozenset({"number", "time", "duration", "truth", "text"})
_FINER_SORTS = {"code", "fraction", "zoned", "local"}


@dataclass(frozen=True)
class Questions:
    """The columns whose decimal mark, sort of value or event label is in question."""

    marks: frozenset[str] = frozenset()
    sorts: frozenset[str] = frozenset()
    positives: frozenset[tuple[str, str]] = frozenset()
    joined: frozenset[str] = frozenset()

    @property
    def columns(self) -> frozenset[str]:
        return self.marks | self.sorts | {column for column, _ in self.positives}


@dataclass(frozen=True)
class Inference:
    # Decimal marks go by file, since each file may have been saved by another program.
    marks: Mapping[tuple[int, str, str], int] = field(default_factory=dict)
    signs: Mapping[tuple[str, str], int] = field(default_factory=dict)
    labels: Mapping[str, frozenset[str]] = field(default_factory=dict)

    def __add__(self, later: "Inference") -> "Inference":
        labels = {name: seen | later.labels[name] for name, seen in self.labels.items()}
        return Inference({**later.marks, **self.marks}, {**later.signs, **self.signs}, labels)

    def shows(self, column: str, sign: str) -> bool:
        return (column, sign) in self.signs

    def first_of(self, column: str, *signs: str) -> str | None:
        shown = [sign for sign in signs if self.shows(column, sign)]
        return min(shown, key=lambda sign: self.signs[column, sign], default=None)

    def date_orders(self, column: str) -> tuple[str, ...]:
        """The orders that no date rules out, or else the one that held for longest."""
        if left := tuple(order for order in ORDERS if not self.shows(column, f"not {order}")):
            return left
        return (max(ORDERS, key=lambda order: self.signs[column, f"not {order}"]),)

    @cached_property
    def _file_marks(self) -> set[tuple[int, str]]:
        return {(file, mark) for file, _, mark in self.marks}

    def decimal_mark(
        self, file: int, column: str, stated: str | None, comma_file: bool, may_group: bool
    ) -> str | None:
        """The mark that the column's own values show, else the stated one, else the file's."""
        shown = [mark for mark in ("point", "comma") if (file, column, mark) in self.marks]
        if len(shown) == 1:
            return shown[0]
        if stated or shown:
            return stated or min(shown, key=lambda mark: self.marks[file, column, mark])
        has_commas = (file, column, "either") in self.marks
        if comma_file or (file, "comma") in self._file_marks:
            return "comma" if has_commas else None
        in_doubt = may_group and (file, "point") not in self._file_marks
        return None if has_commas or in_doubt else "point"


def infer(questions: Questions, frame: pl.DataFrame) -> Inference:
    rows = frame[ROW]

    def firsts(signs: Mapping[str, pl.Series]) -> dict[str, int]:
        return {sign: rows[mask.arg_true()[0]] for sign, mask in signs.items() if mask.any()}

    marks: dict[tuple[int, str, str], int] = {}
    signs: dict[tuple[str, str], int] = {}
    for name in questions.marks:
        if (values := plain(frame[name])).dtype == pl.String:
            for sign, mask in decimal_signs(values).items():
                shown, start = rows.filter(mask), 0
                for file, count in by_file(shown):
                    key = (JOINED_FILE if name in questions.joined else file, name, sign)
                    marks.setdefault(key, shown[start])
                    start += count
    for name in questions.sorts:
        signs |= {(name, sign): row for sign, row in firsts(_sorts(plain(frame[name]))).items()}
    labels: dict[str, frozenset[str]] = {}
    for name, positive in questions.positives:
        values = plain(frame[name])
        unreadable = values.dtype.is_nested() or off_calendar(values).any()  # refused when read
        seen = [] if unreadable else spelled(values.unique()).drop_nulls().to_list()
        markers = {label for label in seen if label.lower() in MISSING_LABELS}
        kept = {*sorted(seen)[:_LABELS_KEPT], *markers, *spellings_of(positive, seen)}
        labels[name] = labels.get(name, frozenset()) | kept
    return Inference(marks, signs, labels)


def feature_sorts(frame: pl.DataFrame) -> Inference:
    """The sorts of value in each column of a batch, as finely as a feature needs them."""
    signs = {
        (name, sort): frame[ROW][mask.arg_true()[0]]
        for name in frame.columns
        if name not in (ROW, JOINED_ROW)
        for sort, mask in _feature_sorts(plain(frame[name])).items()
        if mask.any()
    }
    return Inference(signs=signs)


def _feature_sorts(values: pl.Series) -> dict[str, pl.Series]:
    """A "code" is a "number" with leading zeros, and a "fraction" one that is not whole.

    A "time" is also "zoned" or "local".
    """
    if values.dtype == pl.Boolean:
        return {"truth": values.is_not_null()}
    if values.dtype in (pl.Duration, pl.Time):
        return {"duration": values.is_not_null()}
    sorts = _sorts(values)
    if values.dtype == pl.String and "number" in sorts:
        sorts["code"] = values.str.contains(r"^\s*0[0-9]+\s*$")
        sorts["fraction"] = sorts["number"] & values.str.contains("[.,][0-9]*[1-9]")
    if "time" in sorts:
        zoned = has_zone(values)
        sorts |= {"zoned": sorts["time"] & zoned, "local": sorts["time"] & ~zoned}
    if "text" in sorts and sorts["text"].any():
        distinct = values.filter(sorts["text"]).unique()
        durations = distinct.filter(parse_seconds(distinct).is_not_null())
        sorts["duration"] = values.is_in(durations.implode()).fill_null(False)
        sorts["text"] &= ~sorts["duration"]
    return {sort: mask for sort, mask in sorts.items() if sort in FEATURE_SORTS | _FINER_SORTS}


def _sorts(values: pl.Series) -> dict[str, pl.Series]:
    """A "count" is a "number" that cannot be a date too."""
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        numbers = values.cast(pl.Float64)
        return {"number": numbers.is_not_nan(), "count": are_counts(numbers)}
    if values.dtype != pl.String:
        return {"time": values.is_not_null()}
    if values.count() and values.str.contains("^[0-9]{4}-[0-9]{2}-[0-9]{2}").all():
        return {"time": values.is_not_null()}
    numbers = values.cast(pl.Float64, strict=False)
    if numbers.is_not_nan().sum() == values.count():
        return {"number": values.is_not_null(), "count": are_counts(numbers)}
    time = parse_instants(values, ORDERS[0]).is_not_null()
    orders = order_signs(values)
    number = looks_numeric(values)
    if time.sum() == values.count() and not number.any():
        return {"time": time} | orders
    for order in ORDERS[1:] if orders else ():
        time |= parse_instants(values, order).is_not_null()
    count = number & (~time | are_counts(parse_numbers(values, "point")[0]))
    time &= ~number
    truth = values.str.strip_chars().str.to_lowercase().is_in(list(TRUTH)).fill_null(False)
    text = ~(number | time | truth | is_missing(values))
    return {"number": number, "count": count, "time": time, "truth": truth, "text": text} | orders
