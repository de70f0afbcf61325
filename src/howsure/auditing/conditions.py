"""Conditions on one feature: those worth trying, the rows that meet each, and its `--where`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from howsure.common.text import moment_at, moment_text
from howsure.data.cases import Cases
from howsure.data.schema import Feature
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.slice_search import Grid
from howsure.tables.table import Table
from howsure.tables.where.functions import EXACT
from howsure.tables.where.syntax import column_text, constant_text

_LEVELS = np.concatenate([[0, 0.005], np.arange(1, 80) / 80, [0.995, 1]])
_STEPS = np.array([1000, 100, 50, 10, 5, 1, 0.5])[:, None]  # the roundest first
_TIME_UNITS = ("Y", "M", "D", "h", "m", "s")
_HOUR = 3_600e6
_MOST_VALUES = 80  # of a number whose values may be codes, and are each tried
_MOST_LABELS = 250  # so that a bin fits in a byte
# How a condition picks rows, by one value of its feature.
_IS, _IS_NOT, _ABOVE, _UP_TO, _EMPTY, _FILLED = range(6)


class Column(NamedTuple):
    """A feature, and what bears on how `--where` reads it.

    `single` is for float32, `huge` for numbers past a float's exact range, and `blanks` for labels
    among which empty text is not null.
    """

    feature: Feature
    single: bool = False
    huge: bool = False
    blanks: bool = False
    part: str = ""  # of a date, as `date_part` names it

    def values(self, cases: Cases) -> Floats:
        """NaN where a cell is empty. A label is its position, or −1; `NA` is one like any other."""
        own = _with_only(cases, self.feature)
        if self.part:
            days, hours = np.divmod(own.values("features")[:, 0] // _HOUR, 24)
            return np.asarray((days + 4) % 7 if self.part == "dow" else hours)
        if self.feature.sort != "label":
            return own.values("features")[:, 0]
        labels = (None, *self.feature.labels)
        place = own.groups("features").among({(x,): at for at, x in enumerate(labels)})
        return np.where(place == 0, np.nan, np.maximum(place - 1.0, -1))


class Condition(NamedTuple):
    column: Column
    test: int
    value: float

    def met(self, values: Floats) -> Bools:
        """An empty cell is on neither side of a cut, and differs from every label."""
        if self.test in (_ABOVE, _UP_TO):
            return values > self.value if self.test == _ABOVE else values <= self.value
        found = values == self.value if self.test in (_IS, _IS_NOT) else np.isnan(values)
        return np.asarray(found if self.test in (_IS, _EMPTY) else ~found)

    def text(self, has_empty: bool) -> str:
        feature, name = self.column.feature, column_text(self.column.feature.column)
        if self.column.part:
            name = f"date_part('{self.column.part}', {name})"
        elif feature.sort == "duration":
            name = f"epoch({name})"
        if self.test in (_EMPTY, _FILLED):
            if self.column.blanks:
                return f"coalesce({name}, '') {'=' if self.test == _EMPTY else '<>'} ''"
            return f"{name} IS {'NULL' if self.test == _EMPTY else 'NOT NULL'}"
        signs = ["=", "IS DISTINCT FROM" if has_empty else "<>", ">", "<="]
        value: str | float = self.value
        if feature.sort == "label":
            value = feature.labels[int(self.value)]
        elif feature.sort == "time" and not self.column.part:
            signs[_ABOVE:] = ">=", "<"
            value = moment_text(moment_at(np.nextafter(self.value, np.inf), calendar=True))
        elif self.column.single:
            value = float(str(np.float32(self.value)))  # the filter reads its shortest digits
        if self.column.huge:
            name = f"cast({name} as real)"
        return f"{name} {signs[self.test]} {constant_text(value)}"


class _Binned(NamedTuple):
    """A column's rows by bin, of which the last is for empty cells, and the conditions on them."""

    column: Column
    bins: Ints
    size: int
    tests: Ints
    values: Floats
    start: Ints
    stop: Ints


@dataclass(frozen=True, eq=False)
class Conditions:
    """All that are worth trying, numbered as in `grid`. Outcomes have no say in them."""

    grid: Grid
    columns: Sequence[Column]
    tests: Ints
    values: Floats

    @classmethod
    def of(cls, cases: Cases, table: Table) -> "Conditions":
        features = [
            (feature, part)
            for feature in cases.schema.features
            for part in (("", "dow", "hour") if feature.sort == "time" else ("",))
        ]
        bins = np.empty((len(cases), len(features)), dtype=np.uint8)
        found = []
        for place, (feature, part) in enumerate(features):
            if feature.sort == "label":
                own = _labels(cases, feature, table)
            else:
                own = _quantities(cases, feature, part, table)
            bins[:, place] = own.bins
            found.append(own._replace(bins=own.bins[:0].copy()))
        columns, _, counts, *arrays = zip(*found, strict=True)
        tests, values, start, stop = map(np.concatenate, arrays)
        owner = np.repeat(np.arange(len(found)), [len(each.tests) for each in found])
        negated = np.isin(tests, (_IS_NOT, _FILLED))
        return cls(
            Grid(bins, np.cumsum([0, *counts]), owner, start, stop, negated), columns, tests, values
        )

    def __getitem__(self, index: int) -> Condition:
        column = self.columns[self.grid.feature[index]]
        return Condition(column, int(self.tests[index]), float(self.values[index]))


def _with_only(cases: Cases, feature: Feature) -> Cases:
    return replace(cases, schema=cases.schema.with_roles(features=(feature.column,)))


def _binned(column: Column, bins: Ints, empty: Bools, count: int, *kinds: Any) -> _Binned:
    """Each kind is a test, its values, and the bins from which and before which each holds."""
    if empty.any():
        kinds += tuple((test, np.zeros(1), count, count + 1) for test in (_EMPTY, _FILLED))
    tests, values, start, stop = (
        np.concatenate([np.full(len(kind[1]), kind[field]) for kind in kinds]) for field in range(4)
    )
    return _Binned(column, np.where(empty, count, bins), count + 1, tests, values, start, stop)


def _labels(cases: Cases, feature: Feature, table: Table) -> _Binned:
    common = _with_only(cases, feature).groups("features").counts().most_common(_MOST_LABELS)
    labels = tuple(label for (label,), _ in common if label is not None)
    column = Column(feature._replace(labels=labels), blanks=not table.all_text)
    values, at = column.values(cases), np.arange(len(labels))
    tests = (_IS, _IS_NOT) if len(common) > 2 else (_IS,)
    kinds = ((test, at * 1.0, at + 1, at + 2) for test in tests)
    bins = np.nan_to_num(values).astype(np.intp) + 1
    return _binned(column, bins, np.isnan(values), len(labels) + 1, *kinds)


def _quantities(cases: Cases, feature: Feature, part: str, table: Table) -> _Binned:
    values = Column(feature, part=part).values(cases)
    empty = np.isnan(values)
    known = np.sort(values[~empty])
    marks = known[np.diff(known, prepend=-np.inf) > 0]
    few = len(marks) <= _MOST_VALUES
    if not few:
        marks = np.unique(known[(_LEVELS * (len(known) - 1)).astype(np.intp)])
    if part:
        column, cuts = Column(feature, part=part), marks[:-1]
    elif feature.sort == "time":
        column, cuts = Column(feature), _round_times(marks)
    else:
        huge = bool(np.abs(marks).max(initial=0) >= EXACT)
        column = Column(feature, table.single_precision(feature.column), huge)
        cuts = _round_numbers(marks, column.single)
    at, bins = np.arange(len(cuts)), np.searchsorted(cuts, values)
    kinds = [(_ABOVE, cuts, at + 1, len(cuts) + 1), (_UP_TO, cuts, 0, at + 1)]
    if few and (part or feature.sort != "time") and len(cuts) == len(marks) - 1:
        own = np.arange(len(marks))
        kinds.insert(0, (_IS, marks, own, own + 1))
    return _binned(column, bins, empty, len(cuts) + 1, *kinds)


def _round_numbers(marks: Floats, single: bool) -> Floats:
    """The roundest number from each mark to just short of the next."""
    if single:
        marks = marks.astype(np.float32).astype(str).astype(np.float64)
    low, high = marks[:-1], marks[1:]
    with np.errstate(all="ignore"):
        steps = _STEPS * 10 ** np.floor(np.log10(high - low))
        tried = np.ceil(low / steps - 1e-9) * steps
        roundest = (tried < high - 1e-9 * steps).argmax(axis=0)
    cuts = np.array([float(f"{x:z.15g}") for x in tried[roundest, np.arange(len(low))].tolist()])
    cuts = np.unique(cuts[np.isfinite(cuts)])
    return np.unique(cuts.astype(np.float32)).astype(np.float64) if single else cuts


def _round_times(marks: Floats) -> Floats:
    """Just before the start of the longest unit of time that starts between each two marks."""
    ends = marks[1:].astype(np.int64).astype("datetime64[us]")
    starts = [ends.astype(f"datetime64[{unit}]").astype(ends.dtype) for unit in _TIME_UNITS]
    tried = np.array(starts).astype(np.int64).astype(np.float64)
    between = tried > marks[:-1]
    cuts = tried[between.argmax(axis=0), np.arange(len(ends))][between.any(axis=0)]
    return np.asarray(np.nextafter(cuts, -np.inf))
