"""Conditions on one feature: those worth trying, the rows that meet each, and its `--where`.

A condition is a test such as `age > 40`. A search combines them to find the kinds of row in which a
forecast is off, and reports each as a `--where` filter in SQL. A feature's `sort` says what it
holds, such as a "label" (a category), a "time" or a "duration". `Cases` holds the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from howsure.common.text import Key, moment_at, moment_text
from howsure.data.cases import Cases
from howsure.data.schema import Feature
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.slice_search import BinnedFeatures
from howsure.stats.time.cycles import HOUR, WEEKDAY
from howsure.tables.table import Table
from howsure.tables.where.functions import EXACT
from howsure.tables.where.syntax import column_text, constant_text

_QUANTILE_LEVELS = np.concatenate([[0, 0.005], np.arange(1, 80) / 80, [0.995, 1]])
_ROUND_STEPS = np.array([1000, 100, 50, 10, 5, 1, 0.5])[:, None]  # the roundest first
_TIME_UNITS = ("Y", "M", "D", "h", "m", "s")
_MOST_VALUES = 80  # a number with no more distinct values may be a code, so each is tried
_MOST_LABELS = 250  # so that a bin fits in a byte


class _Operator(IntEnum):
    IS = 0
    IS_NOT = 1
    ABOVE = 2
    UP_TO = 3
    EMPTY = 4
    FILLED = 5


class FeatureColumn(NamedTuple):
    """A feature or a `date_part` of it, and what bears on how `--where` reads it."""

    feature: Feature
    date_part: str = ""
    is_float32: bool = False
    exceeds_exact_floats: bool = False
    empty_text_is_not_null: bool = False

    def values(self, cases: Cases) -> Floats:
        """Each row's value of the feature as a number, with NaN where it is empty.

        A date part is the weekday or the hour. A label is its position in the feature's list, or −1
        if it is not listed.
        """
        cases = _with_only(cases, self.feature)
        if self.date_part:
            times = cases.values("features")[:, 0]
            cycle = WEEKDAY if self.date_part == WEEKDAY.name else HOUR
            return np.where(np.isnan(times), np.nan, cycle.position(np.nan_to_num(times)))
        if self.feature.sort != "label":
            return cases.values("features")[:, 0]
        labels = (None, *self.feature.labels)
        positions: dict[Key, int] = {(label,): index for index, label in enumerate(labels)}
        position = cases.groups("features").among(positions)
        return np.where(position == 0, np.nan, np.maximum(position - 1.0, -1))


class Condition(NamedTuple):
    column: FeatureColumn
    operator: _Operator
    value: float

    def met(self, values: Floats) -> Bools:
        """Which of the values meet the condition.

        An empty one (NaN) is on neither side of a cut, and differs from every label.
        """
        match self.operator:
            case _Operator.IS:
                return np.asarray(values == self.value)
            case _Operator.IS_NOT:
                return np.asarray(values != self.value)
            case _Operator.ABOVE:
                return values > self.value
            case _Operator.UP_TO:
                return values <= self.value
        return np.asarray(np.isnan(values) == (self.operator == _Operator.EMPTY))

    def text(self, has_empty: bool) -> str:
        """The condition in SQL, so that `--where` selects just the rows that meet it.

        `has_empty` is whether the rows to select have empty values, which a plain `<>` would drop.
        """
        column, feature = self.column, self.column.feature
        name = column_text(feature.column)
        if column.date_part:
            name = f"date_part('{column.date_part}', {name})"
        elif feature.sort == "duration":
            name = f"epoch({name})"
        if self.operator in (_Operator.EMPTY, _Operator.FILLED):
            is_empty = self.operator == _Operator.EMPTY
            if column.empty_text_is_not_null:
                return f"coalesce({name}, '') {'=' if is_empty else '<>'} ''"
            return f"{name} IS {'NULL' if is_empty else 'NOT NULL'}"
        signs = {
            _Operator.IS: "=",
            _Operator.IS_NOT: "IS DISTINCT FROM" if has_empty else "<>",
            _Operator.ABOVE: ">",
            _Operator.UP_TO: "<=",
        }
        value: str | float = self.value
        if feature.sort == "label":
            value = feature.labels[int(self.value)]
        elif feature.sort == "time" and not column.date_part:  # the cut is just before a round time
            signs |= {_Operator.ABOVE: ">=", _Operator.UP_TO: "<"}
            value = moment_text(moment_at(np.nextafter(self.value, np.inf), calendar=True))
        elif column.is_float32:
            value = float(str(np.float32(self.value)))  # the filter reads its shortest digits
        if column.exceeds_exact_floats:
            name = f"cast({name} as real)"
        return f"{name} {signs[self.operator]} {constant_text(value)}"


class _Family(NamedTuple):
    """One operator with several values. Each is about the bins from `start` to before `stop`."""

    operator: _Operator
    values: Floats
    start: Ints | int
    stop: Ints | int


class _BinnedColumn(NamedTuple):
    """Each row's bin, of which the last is for empty cells; and the conditions to try."""

    column: FeatureColumn
    bins: Ints
    size: int
    families: list[_Family]

    @classmethod
    def of(
        cls,
        column: FeatureColumn,
        bins: Ints,
        empty: Bools,
        filled_bins: int,
        families: list[_Family],
    ) -> "_BinnedColumn":
        """With a last bin for the `empty` rows, and conditions on being empty if any row is."""
        if empty.any():
            for operator in (_Operator.EMPTY, _Operator.FILLED):
                families = [*families, _Family(operator, np.zeros(1), filled_bins, filled_bins + 1)]
        return cls(column, np.where(empty, filled_bins, bins), filled_bins + 1, families)


@dataclass(frozen=True, eq=False)
class Conditions:
    """All the conditions worth trying, numbered as in `features`. Outcomes have no say in them."""

    features: BinnedFeatures
    columns: Sequence[FeatureColumn]
    operators: Ints
    values: Floats

    @classmethod
    def of(cls, cases: Cases, table: Table) -> "Conditions":
        """Bin every feature, and list the conditions on its bins for the search to try.

        A time is tried as itself, as its weekday and as its hour.
        """
        wanted = [
            (feature, date_part)
            for feature in cases.schema.features
            for date_part in (("", "dow", "hour") if feature.sort == "time" else ("",))
        ]
        bins = np.empty((len(cases), len(wanted)), dtype=np.uint8)
        columns, offsets, families = [], [0], []
        for index, (feature, date_part) in enumerate(wanted):
            if feature.sort == "label":
                binned = _bin_labels(cases, feature, table)
            else:
                binned = _bin_numbers(cases, feature, date_part, table)
            bins[:, index] = binned.bins
            columns.append(binned.column)
            offsets.append(offsets[-1] + binned.size)
            families += [np.broadcast_arrays(index, *family) for family in binned.families]
        column, operators, values, start, stop = map(np.concatenate, zip(*families, strict=True))
        negated = np.isin(operators, (_Operator.IS_NOT, _Operator.FILLED))
        features = BinnedFeatures(bins, np.array(offsets), column, start, stop, negated)
        return cls(features, columns, operators, values)

    def __getitem__(self, index: int) -> Condition:
        column = self.columns[self.features.feature[index]]
        return Condition(column, _Operator(self.operators[index]), float(self.values[index]))


def _with_only(cases: Cases, feature: Feature) -> Cases:
    return replace(cases, schema=cases.schema.with_roles(features=(feature.column,)))


def _bin_labels(cases: Cases, feature: Feature, table: Table) -> _BinnedColumn:
    """Bin a category: one bin for each common label, after bin 0 for the rare ones.

    The conditions are "is" each label; and with over two values, "is not", which would otherwise
    repeat them.
    """
    common = _with_only(cases, feature).groups("features").counts().most_common(_MOST_LABELS)
    labels = tuple(label for (label,), _ in common if label is not None)
    column = FeatureColumn(
        feature._replace(labels=labels), empty_text_is_not_null=not table.all_text
    )
    values, position = column.values(cases), np.arange(len(labels))
    operators = (_Operator.IS, _Operator.IS_NOT) if len(common) > 2 else (_Operator.IS,)
    families = [
        _Family(operator, position.astype(float), position + 1, position + 2)
        for operator in operators
    ]
    bins = np.nan_to_num(values).astype(np.intp) + 1
    return _BinnedColumn.of(column, bins, np.isnan(values), len(labels) + 1, families)


def _bin_numbers(cases: Cases, feature: Feature, date_part: str, table: Table) -> _BinnedColumn:
    """Bin a number or a time, with the conditions "above" and "up to" each cut.

    The cuts are round, so that a filter is easy to read. They lie between its distinct values, or
    near its quantiles if those are many. A number with few values may be a code, so it also gets
    "is" each value.
    """
    column = FeatureColumn(feature, date_part)
    values = column.values(cases)
    known = np.sort(values[~np.isnan(values)])
    marks = known[np.diff(known, prepend=-np.inf) > 0]
    few_values = len(marks) <= _MOST_VALUES
    if not few_values:
        marks = np.unique(known[(_QUANTILE_LEVELS * (len(known) - 1)).astype(np.intp)])
    is_a_time = feature.sort == "time" and not date_part
    if date_part:
        cuts = marks[:-1]
    elif is_a_time:
        cuts = _round_times(marks)
    else:
        column = column._replace(
            is_float32=table.single_precision(feature.column),
            exceeds_exact_floats=bool(np.abs(marks).max(initial=0) >= EXACT),
        )
        cuts = _round_numbers(marks, column.is_float32)
    bin_above, bin_count = np.arange(len(cuts)) + 1, len(cuts) + 1
    families = [
        _Family(_Operator.ABOVE, cuts, bin_above, bin_count),
        _Family(_Operator.UP_TO, cuts, 0, bin_above),
    ]
    if few_values and not is_a_time and bin_count == len(marks):
        families.insert(
            0, _Family(_Operator.IS, marks, np.arange(bin_count), np.arange(bin_count) + 1)
        )
    return _BinnedColumn.of(
        column, np.searchsorted(cuts, values), np.isnan(values), bin_count, families
    )


def _round_numbers(marks: Floats, is_float32: bool) -> Floats:
    """The cuts: the roundest number from each of the sorted marks to just short of the next."""
    if is_float32:
        marks = marks.astype(np.float32).astype(str).astype(np.float64)
    low, high = marks[:-1], marks[1:]
    with np.errstate(all="ignore"):
        steps = _ROUND_STEPS * 10 ** np.floor(np.log10(high - low))
        tried = np.ceil(low / steps - 1e-9) * steps
        roundest = (tried < high - 1e-9 * steps).argmax(axis=0)
    chosen = tried[roundest, np.arange(len(low))].tolist()
    cuts = np.array([float(f"{cut:z.15g}") for cut in chosen])  # without rounding error
    cuts = np.unique(cuts[np.isfinite(cuts)])
    return np.unique(cuts.astype(np.float32)).astype(np.float64) if is_float32 else cuts


def _round_times(marks: Floats) -> Floats:
    """A cut between each two sorted times: just before the roundest time that divides them.

    That is the start of a year if there is one; or else of a month, a day, and so on.
    """
    later = marks[1:].astype(np.int64).astype("datetime64[us]")
    starts = [later.astype(f"datetime64[{unit}]").astype(later.dtype) for unit in _TIME_UNITS]
    tried = np.array(starts).astype(np.int64).astype(np.float64)
    between = tried > marks[:-1]
    cuts = tried[between.argmax(axis=0), np.arange(len(later))][between.any(axis=0)]
    return np.asarray(np.nextafter(cuts, -np.inf))
