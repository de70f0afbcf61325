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
from howsure.data.columns.binding import Locate, column_types
from howsure.data.dataset import Dataset
from howsure.data.layouts.long import Lengthener
from howsure.data.schema import Schema
from howsure.forecasts.base import Claim
from howsure.maths.types import Floats, Ints
from howsure.repairs.applying.columns import REPAIRED, added_columns, numbers
from howsure.repairs.applying.new_row_checks import UnusualRows
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request, placement_notices, unbounded_notice
from howsure.repairs.conformal.bands import within
from howsure.repairs.model import OutputRepair, Part, RepairModel
from howsure.roles import LONG_ROLES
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
    below: float
    above: float
    notices: list[str]

    @classmethod
    def of(cls, fitted: RepairModel, level: float | None, side: str, joint: bool) -> "Bound":
        request, (repair,) = Request.of(fitted, level, side, joint), fitted.parts[0].outputs
        base, thresholds = repair.start(fitted.schema.spec, request.level, request.side)
        ends = thresholds.at(request.level, request.side, repair.step.per_side)
        return cls(fitted, repair, base, *ends, Usage(fitted, Counter([()])).notices(request))

    def intervals(self, cases: Cases) -> tuple[tuple[Floats, ...], list[str]]:
        """As `Repaired.intervals`, for rows that all hold a forecast; and the notices."""
        fitted, repair, base, below, above, notices = self
        lower, upper = repair.conformal_step.band(cases, base).bounds(below, above, cases.limits)
        if cases.limits.finite and (lower == upper).any():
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
    schema = for_new_rows(fitted.schema, wide)
    types = column_types(table, schema)
    if schema.long_form:
        # A forecast's rows may lie in different batches, so the forecasts are held in memory.
        repaired = placer(fitted, Dataset.read(table, schema).collect())
        back, added = Lengthener.of(repaired.cases), added_columns(repaired, request)
        values = None
        if schema.roles.quantile_level:
            values = repaired.quantiles(0, np.array(schema.spec.levels))
        elif schema.roles.category:
            values = back.over_stated_classes(table.read(types), repaired.probabilities(0))
            added = added[:, values.shape[1] :]
        extended = table.extend(types, partial(_added_long, back, added, values))
        return extended, Usage.of(repaired)
    placed = partial(_placed, placer, fitted, schema, table.locate)
    usage = Usage(fitted, Counter([()]))
    if schema.keys("model", "by") or UnusualRows.possible(fitted):
        usage = Usage(fitted, *table.read(types).total(partial(_count_rows, placed)))
    return table.extend(types, partial(_added, placed, request)), usage


def for_new_rows(schema: Schema, wide: bool, *also: str) -> Schema:
    """With only the roles that `apply` reads, and those named."""
    if wide and schema.long_form:
        schema = schema.without(*LONG_ROLES).with_roles(**schema.tracks[0].columns)
    if schema.long_form:
        also += ("replicate", *(("case",) if schema.roles.case else ("time", "cluster")))
    return schema.read_by("apply", *also)


def _placed(
    placer: Placer, fitted: RepairModel, schema: Schema, locate: Locate, frame: pl.DataFrame
) -> Repaired:
    return placer(fitted, Cases.of(frame, schema, locate))


class _RowCounts(NamedTuple):
    census: Counter[Key]
    unusual: UnusualRows

    def __add__(self, other: "_RowCounts") -> "_RowCounts":  # type: ignore[override]
        return _RowCounts(self.census + other.census, self.unusual + other.unusual)


def _count_rows(placed: Callable[[pl.DataFrame], Repaired], frame: pl.DataFrame) -> _RowCounts:
    repaired = placed(frame)
    return _RowCounts(repaired.census(), UnusualRows.of(repaired.fitted, repaired.cases))


def _added(
    placed: Callable[[pl.DataFrame], Repaired], request: Request, frame: pl.DataFrame
) -> pl.DataFrame:
    return added_columns(placed(frame), request)


def _added_long(
    back: Lengthener, added: pl.DataFrame, values: Floats | None, frame: pl.DataFrame
) -> pl.DataFrame:
    forecasts, name = back.forecasts(frame), back.schema.roles.names("value")[0] + REPAIRED
    own = [] if values is None else [numbers(name, back.at_own_levels(frame, forecasts, values))]
    return pl.DataFrame([*own, *(column.gather(forecasts) for column in added)])
