"""What has to be known about a whole column before any batch of it can be read.

An `Inference` holds the first row that shows each sign, such as a decimal comma or a date that
cannot be month-first. The inferences of batches add up, so the answer is the same however the
table is cut.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from howsure.tables.batches import ROW
from howsure.tables.column import JOINED_FILE, JOINED_ROW, by_file, outside_calendar, plain
from howsure.tables.parsing.labels import canonical_labels, spellings_of
from howsure.tables.parsing.numbers import (
    MISSING_LABELS,
    TRUTH,
    decimal_signs,
    is_missing,
    looks_numeric,
    parse_numbers,
)
from howsure.tables.parsing.timedeltas import parse_seconds
from howsure.tables.parsing.times import (
    ORDERS,
    cannot_be_dates,
    has_zone,
    order_signs,
    parse_instants,
)

_LABELS_KEPT = 50
FEATURE_SORTS = frozenset({"number", "time", "duration", "truth", "text"})
_SUBTYPES = {"code", "fraction", "zoned", "local"}


@dataclass(frozen=True)
class Questions:
    """The columns whose decimal mark, type of value or event label has to be inferred."""

    marks: frozenset[str] = frozenset()
    value_types: frozenset[str] = frozenset()
    positives: frozenset[tuple[str, str]] = frozenset()  # each column with its --positive label
    joined: frozenset[str] = frozenset()  # the columns that come from a second table

    @property
    def columns(self) -> frozenset[str]:
        return self.marks | self.value_types | {column for column, _ in self.positives}


@dataclass(frozen=True)
class Inference:
    # The first row for each (file, column, mark). Each file may come from another program.
    marks: Mapping[tuple[int, str, str], int] = field(default_factory=dict)
    # The first row for each (column, sign): a type of value, or a date order that is ruled out.
    signs: Mapping[tuple[str, str], int] = field(default_factory=dict)
    # For each column of outcomes: some of its labels, and every spelling of the event's.
    labels: Mapping[str, frozenset[str]] = field(default_factory=dict)

    def __add__(self, later: "Inference") -> "Inference":
        labels = {name: seen | later.labels[name] for name, seen in self.labels.items()}
        return Inference({**later.marks, **self.marks}, {**later.signs, **self.signs}, labels)

    def shows(self, column: str, sign: str) -> bool:
        return (column, sign) in self.signs

    def first_of(self, column: str, *signs: str) -> str | None:
        """Which of these signs the column shows first, if any."""
        shown = [sign for sign in signs if self.shows(column, sign)]
        return min(shown, key=lambda sign: self.signs[column, sign], default=None)

    def date_orders(self, column: str) -> tuple[str, ...]:
        """The orders that no date rules out, or else the one that held for longest."""
        if possible := tuple(order for order in ORDERS if not self.shows(column, f"not {order}")):
            return possible
        return (max(ORDERS, key=lambda order: self.signs[column, f"not {order}"]),)

    @cached_property
    def _file_marks(self) -> set[tuple[int, str]]:
        return {(file, mark) for file, _, mark in self.marks}

    def decimal_mark(
        self, file: int, column: str, stated: str | None, comma_file: bool, may_group: bool
    ) -> str | None:
        """The mark that the column's values show, else the `stated` one, else its file's.

        None if values such as 1.234 or 1,234 remain in doubt. `comma_file` says that the file's
        first rows have decimal commas, and `may_group` that its points may stand between thousands.
        """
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
    """What one batch shows of the questions."""
    rows = frame[ROW]

    marks: dict[tuple[int, str, str], int] = {}
    signs: dict[tuple[str, str], int] = {}
    for name in questions.marks:
        if (values := plain(frame[name])).dtype == pl.String:
            for sign, mask in decimal_signs(values).items():
                rows_with_sign, start = rows.filter(mask), 0
                for file, count in by_file(rows_with_sign):
                    key = (JOINED_FILE if name in questions.joined else file, name, sign)
                    marks.setdefault(key, rows_with_sign[start])
                    start += count
    for name in questions.value_types:
        for sign, mask in _type_masks(plain(frame[name])).items():
            if mask.any():
                signs[name, sign] = rows[mask.arg_true()[0]]
    labels: dict[str, frozenset[str]] = {}
    for name, positive in questions.positives:
        values = plain(frame[name])
        unreadable = values.dtype.is_nested() or outside_calendar(values).any()  # refused when read
        seen = [] if unreadable else canonical_labels(values.unique()).drop_nulls().to_list()
        missing_markers = {label for label in seen if label.lower() in MISSING_LABELS}
        kept = {*sorted(seen)[:_LABELS_KEPT], *missing_markers, *spellings_of(positive, seen)}
        labels[name] = labels.get(name, frozenset()) | kept
    return Inference(marks, signs, labels)


def infer_feature_types(frame: pl.DataFrame) -> Inference:
    """The types of value in each column of a batch, as finely as a feature needs them."""
    signs = {
        (name, value_type): frame[ROW][mask.arg_true()[0]]
        for name in frame.columns
        if name not in (ROW, JOINED_ROW)
        for value_type, mask in _feature_type_masks(plain(frame[name])).items()
        if mask.any()
    }
    return Inference(signs=signs)


def _feature_type_masks(values: pl.Series) -> dict[str, pl.Series]:
    """The masks of `_type_masks` that a feature needs, and some finer ones.

    A "code" is a "number" with leading zeros, and a "fraction" one that is not whole. A "time" is
    also "zoned" or "local". A "duration" is a length of time.
    """
    if values.dtype == pl.Boolean:
        return {"truth": values.is_not_null()}
    if values.dtype in (pl.Duration, pl.Time):
        return {"duration": values.is_not_null()}
    masks = _type_masks(values)
    if values.dtype == pl.String and "number" in masks:
        masks["code"] = values.str.contains(r"^\s*0[0-9]+\s*$")
        masks["fraction"] = masks["number"] & values.str.contains("[.,][0-9]*[1-9]")
    if "time" in masks:
        zoned = has_zone(values)
        masks |= {"zoned": masks["time"] & zoned, "local": masks["time"] & ~zoned}
    if "text" in masks and masks["text"].any():
        distinct = values.filter(masks["text"]).unique()
        durations = distinct.filter(parse_seconds(distinct).is_not_null())
        masks["duration"] = values.is_in(durations.implode()).fill_null(False)
        masks["text"] &= ~masks["duration"]
    return {
        value_type: mask
        for value_type, mask in masks.items()
        if value_type in FEATURE_SORTS | _SUBTYPES
    }


def _type_masks(values: pl.Series) -> dict[str, pl.Series]:
    """For each type of value, a mask of its cells. A type that no cell has may be left out.

    The types are "number", "time", "truth" (true or false) and "text". A "count" is a "number" that
    cannot be a date such as 20240131. The masks of `order_signs` come with them.
    """
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        numbers = values.cast(pl.Float64)
        return {"number": numbers.is_not_nan(), "count": cannot_be_dates(numbers)}
    if values.dtype != pl.String:
        return {"time": values.is_not_null()}
    if values.count() and values.str.contains("^[0-9]{4}-[0-9]{2}-[0-9]{2}").all():
        return {"time": values.is_not_null()}
    numbers = values.cast(pl.Float64, strict=False)
    if numbers.is_not_nan().sum() == values.count():
        return {"number": values.is_not_null(), "count": cannot_be_dates(numbers)}
    time = parse_instants(values, ORDERS[0]).is_not_null()
    ruled_out_orders = order_signs(values)
    number = looks_numeric(values)
    if time.sum() == values.count() and not number.any():
        return {"time": time} | ruled_out_orders
    for order in ORDERS[1:] if ruled_out_orders else ():
        time |= parse_instants(values, order).is_not_null()
    count = number & (~time | cannot_be_dates(parse_numbers(values, "point")[0]))
    time &= ~number
    truth = values.str.strip_chars().str.to_lowercase().is_in(list(TRUTH)).fill_null(False)
    text = ~(number | time | truth | is_missing(values))
    return {
        "number": number,
        "count": count,
        "time": time,
        "truth": truth,
        "text": text,
    } | ruled_out_orders
