"""Apply a repair: in memory where the answers are arrays, and batch by batch to add columns.

A *repair* is a fitted correction of a forecast's stated uncertainty. `Cases` holds rows of
forecasts and their outcomes, and `Repaired` gives the repair's answers for them. A *part* is one
forecaster's repair for one group, or for all its rows *pooled*. A *key* is a row's labels: its
model, if that is a column, and its group. The *census* counts the rows of each key, and an
`Assignment` matches keys with parts. A *request* holds the options of `apply`, such as the level
and the side. In *long form*, a forecast takes a row for each of its levels, members or classes; a
`Lengthener` finds each such row's forecast. *Notices* are warnings for the user.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import polars as pl

from howsure.common.text import Key
from howsure.data.arrays.batch import ArrayReader
from howsure.data.arrays.row import Row, RowReader
from howsure.data.cases import Cases
from howsure.data.layouts.long import Lengthener
from howsure.maths.types import Floats, Ints
from howsure.repairs.applying.assignment import Assignment
from howsure.repairs.applying.columns import REPAIRED, added_columns, numbers
from howsure.repairs.applying.new_row_checks import RowCounts, UnusualRows, needs_warning
from howsure.repairs.applying.new_rows import ColumnAdder, NewRows, for_new_rows, forecasts_by_group
from howsure.repairs.applying.notices import (
    placement_notices,
    unbounded_notice,
    unusual_row_notices,
)
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request
from howsure.repairs.model import Part, RepairModel
from howsure.tables.batches import Batches
from howsure.tables.table import Table

Placer = Callable[[RepairModel, Cases], Repaired]
_MOST_KEPT = 64  # requests that an `Applier` remembers
_MOST_KEYS_KEPT = 2**12  # whose thresholds it remembers; more would hold more memory


@dataclass(frozen=True, eq=False)
class Usage:
    """Which parts of a repair a table's rows use, and how many rows are unlike the fitted ones.

    `placer` gives any batch of the rows their repair, with whatever it has adapted to.
    """

    fitted: RepairModel
    census: Counter[Key]
    unusual: UnusualRows = field(default_factory=UnusualRows)
    placer: Placer = Repaired

    @classmethod
    def of(cls, repaired: Repaired) -> "Usage":
        return cls(repaired.fitted, repaired.census(), UnusualRows.of(repaired))

    @cached_property
    def parts(self) -> list[Part]:
        parts = (part for key in self.census for part in self.fitted.parts_for(key))
        return list(dict.fromkeys(parts))

    def notices(self, request: Request | None) -> list[str]:
        """Warnings of rows that have no repair of their own, or are unlike the fitted ones.

        With a request, they also say where its conformal thresholds are infinite.
        """
        unbounded = unbounded_notice(self.fitted, request, self.parts) if request else None
        return [
            *placement_notices(self.fitted, self.census),
            *unusual_row_notices(self.fitted, self.unusual),
            *filter(None, [unbounded]),
        ]


@dataclass(eq=False)
class RepairedRows:
    """The forecasts of a whole table, or of arrays, with the way back to their rows.

    In long form, `forecast_of_row` gives each row's position among the forecasts, or −1.
    """

    repaired: Repaired
    forecast_of_row: Ints | None = None

    @classmethod
    def of_table(cls, fitted: RepairModel, table: Table) -> "RepairedRows":
        """Read the whole table into memory. In long form, note each row's forecast too."""
        rows = NewRows(table, for_new_rows(fitted.schema, wide=False))
        repaired = Repaired(fitted, rows.all_cases)
        if not rows.schema.long_form:
            return cls(repaired)
        forecasts = rows.lengthener.forecasts(rows.frames.collect())
        return cls(repaired, forecasts.cast(pl.Int64).fill_null(-1).to_numpy())

    @property
    def rows(self) -> int:
        return len(self.repaired if self.forecast_of_row is None else self.forecast_of_row)

    @cached_property
    def usage(self) -> Usage:
        return Usage.of(self.repaired)

    def by_row(self, values: Floats, axis: int = 0) -> Floats:
        """An array over forecasts as one over the rows, with NaN for a row that has none."""
        if self.forecast_of_row is None:
            return values
        padding = [(0, 0)] * values.ndim
        padding[axis] = (0, 1)
        return np.pad(values, padding, constant_values=np.nan).take(self.forecast_of_row, axis)


class Applier:
    """Applies one repair to call after call, and keeps whatever does not depend on the rows."""

    def __init__(self, fitted: RepairModel) -> None:
        """Set up the readers and the caches, so that a call for one row repeats little work."""
        self._fitted = fitted
        self._reader = ArrayReader(fitted.schema, for_new_rows(fitted.schema, wide=True))
        self.row_reader = RowReader(for_new_rows(fitted.schema, wide=False))
        self._pooled = None if fitted.schema.grouped else Assignment(fitted, [()])
        self._assignment_of = lru_cache(_MOST_KEYS_KEPT)(lambda key: Assignment(fitted, [key]))
        self._rows_may_be_unusual = UnusualRows.possible(fitted)
        self._pooled_notices = lru_cache(_MOST_KEPT)(Usage(fitted, Counter([()])).notices)
        self._interval_request = lru_cache(_MOST_KEPT)(partial(Request.of, fitted))

    def interval_request(self, level: Any, side: str, joint: bool | None) -> Request:
        """The checked options of an interval, cached so that a call for one row stays quick."""
        if isinstance(level, float | None) and isinstance(side, str):  # others may have no hash
            return self._interval_request(level, side, joint if joint is None else bool(joint))
        return Request.of(self._fitted, level, side, joint)

    def of_arrays(self, arrays: Mapping[str, Any]) -> RepairedRows:
        cases, complete = self._reader.read(arrays)
        repaired = Repaired(self._fitted, cases, complete=complete, assignment=self._pooled)
        return RepairedRows(repaired)

    def of_row(self, row: Row) -> RepairedRows:
        """The repair of a single row that `row_reader` can read, with its key's cached parts."""
        cases, complete = self.row_reader.read(row)
        assignment = self._pooled
        if assignment is None:
            assignment = self._assignment_of(*cases.groups("model", "by").keys)
        return RepairedRows(Repaired(self._fitted, cases, complete=complete, assignment=assignment))

    def notices(self, repaired: Repaired, request: Request | None) -> list[str]:
        """The warnings of `Usage.notices`, from a cache where that is safe.

        Keys need no counting where all rows have a forecast (`complete`) and the same part.
        """
        if self._rows_may_be_unusual and needs_warning(repaired):
            return Usage.of(repaired).notices(request)
        if self._pooled is None or not repaired.complete:
            return Usage(self._fitted, repaired.census()).notices(request)
        return self._pooled_notices(request)


def extend(
    fitted: RepairModel,
    table: Table,
    request: Request,
    wide: bool = False,
    placer: Placer = Repaired,
) -> tuple[Batches[pl.DataFrame], Usage]:
    """The table's batches with the repaired columns added, and the counts for warnings.

    The columns are worked out as they are asked for. The counts take a pass of their own, so it is
    made only if there are models or groups, or some row could be unlike the fitted ones.
    """
    rows = NewRows(table, for_new_rows(fitted.schema, wide, "shortfall"))
    if rows.schema.long_form:
        repaired = placer(fitted, rows.all_cases)
        usage = replace(Usage.of(repaired), placer=placer)
        return rows.extended(_long_form_adder(rows, repaired, request)), usage
    usage = Usage(fitted, Counter([()]), placer=placer)
    if rows.schema.keys("model", "by") or UnusualRows.possible(fitted):
        counts = rows.total(partial(_count_rows, fitted))
        usage = Usage(fitted, counts.by_key, counts.unusual, placer)
    return rows.extended(rows.column_adder(partial(_added, placer, fitted, request))), usage


def _count_rows(fitted: RepairModel, cases: Cases) -> RowCounts:
    return RowCounts(forecasts_by_group(cases), UnusualRows.of(Repaired(fitted, cases)))


def _added(placer: Placer, fitted: RepairModel, request: Request, cases: Cases) -> pl.DataFrame:
    return added_columns(placer(fitted, cases), request)


def _long_form_adder(rows: NewRows, repaired: Repaired, request: Request) -> ColumnAdder:
    """The function that gives a batch of long-form rows their new columns.

    A row of one quantile or one class also gets the repaired value of just that one.
    """
    schema, lengthener = rows.schema, rows.lengthener
    by_forecast = added_columns(repaired, request)
    if schema.roles.quantile_level:
        by_level = repaired.quantiles(0, np.array(schema.spec.levels))
    elif schema.roles.category:
        by_level = lengthener.over_stated_classes(rows.frames, repaired.probabilities(0))
        by_forecast = by_forecast[:, by_level.shape[1] :]  # without a column for each class
    else:
        return rows.column_adder(lambda _: by_forecast)
    return partial(_with_repaired_value, lengthener, by_level, by_forecast)


def _with_repaired_value(
    lengthener: Lengthener, by_level: Floats, by_forecast: pl.DataFrame, frame: pl.DataFrame
) -> pl.DataFrame:
    """Each long-form row's repaired quantile or probability, then its forecast's new columns."""
    forecast_of_row = lengthener.forecasts(frame)
    name = lengthener.schema.roles.names("value")[0] + REPAIRED
    value = numbers(name, lengthener.at_own_levels(frame, forecast_of_row, by_level))
    return pl.DataFrame([value, *(column.gather(forecast_of_row) for column in by_forecast)])
