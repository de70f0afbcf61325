"""Apply a repair to a table: in memory for arrays, and batch by batch for the table itself."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.columns.binding import column_types
from howsure.data.dataset import Dataset
from howsure.data.layouts.long import Lengthener
from howsure.forecasts.base import Claim
from howsure.maths.types import Floats, Ints
from howsure.repairs.applying.columns import REPAIRED, added_columns, numbers
from howsure.repairs.applying.new_row_checks import UnusualRows
from howsure.repairs.applying.new_rows import ColumnAdder, NewRows, for_new_rows, forecasts_by_group
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request, placement_notices, unbounded_notice
from howsure.repairs.conformal.bands import Margins, within
from howsure.repairs.model import OutputRepair, Part, RepairModel
from howsure.tables.batches import Batches
from howsure.tables.table import Table

Placer = Callable[[RepairModel, Cases], Repaired]


@dataclass(frozen=True, eq=False)
class Usage:
    """Which parts of a repair a table's rows use, and how many rows are unlike the fitted ones."""

    fitted: RepairModel
    census: Counter[Key]
    unusual: UnusualRows = field(default_factory=UnusualRows)

    @classmethod
    def of(cls, repaired: Repaired) -> "Usage":
        fitted = repaired.fitted
        return cls(fitted, repaired.census(), UnusualRows.of(fitted, repaired.cases))

    @cached_property
    def parts(self) -> list[Part]:
        found = (part for key in self.census for part in self.fitted.parts_for(key))
        return list(dict.fromkeys(found))

    def notices(self, request: Request | None) -> list[str]:
        """With a request, also where its thresholds are infinite."""
        unbounded = unbounded_notice(self.fitted, request, self.parts) if request else None
        return [
            *placement_notices(self.fitted, self.census),
            *self.unusual.notices(self.fitted),
            *filter(None, [unbounded]),
        ]


@dataclass(frozen=True, eq=False)
class Placed:
    """A whole table's forecasts. In long form, `index` gives each of its rows its forecast."""

    repaired: Repaired
    index: Ints | None = None

    @property
    def rows(self) -> int:
        return len(self.repaired if self.index is None else self.index)

    @property
    def usage(self) -> Usage:
        return Usage.of(self.repaired)

    def by_row(self, values: Floats, axis: int = 0) -> Floats:
        """An array over forecasts as one over the table's rows."""
        if self.index is None:
            return values
        padding = [(0, int(each == axis)) for each in range(values.ndim)]
        return np.pad(values, padding, constant_values=np.nan).take(self.index, axis)


class Bound(NamedTuple):
    """A repair of one part and one output, with a request's thresholds looked up once."""

    fitted: RepairModel
    repair: OutputRepair
    base: Claim
    margins: Margins
    notices: list[str]

    @classmethod
    def of(cls, fitted: RepairModel, level: float | None, side: str, joint: bool) -> "Bound":
        request, (repair,) = Request.of(fitted, level, side, joint), fitted.parts[0].outputs
        base, thresholds = repair.start(fitted.schema.spec, request.level, request.side)
        margins = thresholds.margins(request.level, request.side, repair.step.per_side)
        return cls(fitted, repair, base, margins, Usage(fitted, Counter([()])).notices(request))

    def intervals(self, cases: Cases) -> tuple[tuple[Floats, ...], list[str]]:
        """As `Repaired.intervals`, for rows that all hold a forecast; and the notices."""
        fitted, repair, base, margins, notices = self
        band, limits = repair.conformal_step.band(cases, base), cases.limits
        below, above = margins.of_rows(band, limits)
        lower, upper = band.bounds(below, above, limits)
        if limits.finite and (lower == upper).any():
            notices = [*notices, *UnusualRows.of(fitted, cases).notices(fitted)]
        median = np.full(len(cases), np.nan) if fitted.lone_quantile else repair.step.median(cases)
        return (within(median, lower, upper), lower, upper), notices


def place(fitted: RepairModel, table: Table, wide: bool = False) -> Placed:
    """`wide` is for a table with a column for each quantile, though the fit had a row for each."""
    schema = for_new_rows(fitted.schema, wide)
    cases = Dataset.read(table, schema).collect()
    if not schema.long_form:
        return Placed(Repaired(fitted, cases))
    forecasts = Lengthener.of(cases).forecasts(table.read(column_types(table, schema)).collect())
    return Placed(Repaired(fitted, cases), forecasts.cast(pl.Int64).fill_null(-1).to_numpy())


def extend(
    fitted: RepairModel,
    table: Table,
    request: Request,
    wide: bool = False,
    placer: Placer = Repaired,
) -> tuple[Batches[pl.DataFrame], Usage]:
    """The table's batches with the new columns. They are worked out as they are asked for."""
    rows = NewRows(table, for_new_rows(fitted.schema, wide))
    if rows.schema.long_form:
        repaired = placer(fitted, rows.all_cases)
        return rows.extended(_long_form_adder(rows, repaired, request)), Usage.of(repaired)
    usage = Usage(fitted, Counter([()]))
    if rows.schema.keys("model", "by") or UnusualRows.possible(fitted):
        usage = Usage(fitted, *rows.total(partial(_count_rows, fitted)))
    return rows.extended(rows.column_adder(partial(_added, placer, fitted, request))), usage


class _RowCounts(NamedTuple):
    census: Counter[Key]
    unusual: UnusualRows

    def __add__(self, other: "_RowCounts") -> "_RowCounts":  # type: ignore[override]
        return _RowCounts(self.census + other.census, self.unusual + other.unusual)


def _count_rows(fitted: RepairModel, cases: Cases) -> _RowCounts:
    return _RowCounts(forecasts_by_group(cases), UnusualRows.of(fitted, cases))


def _added(placer: Placer, fitted: RepairModel, request: Request, cases: Cases) -> pl.DataFrame:
    return added_columns(placer(fitted, cases), request)


def _long_form_adder(rows: NewRows, repaired: Repaired, request: Request) -> ColumnAdder:
    """A row of one quantile or one class also gets the repaired value of just that one."""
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
    forecast_of_row = lengthener.forecasts(frame)
    name = lengthener.schema.roles.names("value")[0] + REPAIRED
    value = numbers(name, lengthener.at_own_levels(frame, forecast_of_row, by_level))
    return pl.DataFrame([value, *(column.gather(forecast_of_row) for column in by_forecast)])
