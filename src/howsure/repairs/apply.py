"""Apply a repair to a table: in memory for arrays, and part by part for the table itself."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from howsure.data.cases import GROUP_CODES, Batch, Locate, bind, cells_for
from howsure.data.dataset import read_rows
from howsure.data.schema import Schema
from howsure.forecasts.quantiles import LEVEL_DECIMALS
from howsure.maths.types import Floats, Ints
from howsure.repairs.columns import REPAIRED, added_columns, numbers
from howsure.repairs.model import Part, RepairModel
from howsure.repairs.repaired import Repaired, parts_for
from howsure.repairs.requests import Request, placement_notices, unbounded_notice
from howsure.tables.batches import Batches
from howsure.tables.column_types import ColumnType
from howsure.tables.table import Table
from howsure.text import Key

NEEDED = ("model", "by")

_FORECAST = "forecast"

Placer = Callable[[RepairModel, Batch], Repaired]


@dataclass(frozen=True, eq=False)
class Usage:
    """Which parts of a repair a table's rows use."""

    fitted: RepairModel
    census: Counter[Key]

    @cached_property
    def parts(self) -> list[Part]:
        found = (part for key in self.census for part in parts_for(self.fitted, key))
        return list(dict.fromkeys(found))

    def notices(self, request: Request | None) -> list[str]:
        """With a request, also where its thresholds are infinite."""
        unbounded = unbounded_notice(self.fitted, request, self.parts) if request else None
        return [*placement_notices(self.fitted, self.census), *filter(None, [unbounded])]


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
        return Usage(self.repaired.fitted, self.repaired.census())

    def by_row(self, values: Floats, axis: int = 0) -> Floats:
        """An array over forecasts as one over the table's rows."""
        if self.index is None:
            return values
        padding = [(0, int(each == axis)) for each in range(values.ndim)]
        return np.pad(values, padding, constant_values=np.nan).take(self.index, axis)


def place(fitted: RepairModel, table: Table, wide: bool = False) -> Placed:
    """`wide` is for a table with a column for each quantile, though the fit had a row for each."""
    schema = for_new_rows(fitted.schema, wide)
    if not schema.long_form:
        frame = table.read(cells_for(table, schema, ("model", GROUP_CODES))).collect()
        return Placed(Repaired(fitted, bind(frame, schema, table.locate)))
    repaired, keys, cells = _widened(fitted, table)
    found = _looked_up(table.read(cells).collect(), _lookup(repaired, keys), keys)
    return Placed(repaired, found[_FORECAST].cast(pl.Int64).fill_null(-1).to_numpy())


def extend(
    fitted: RepairModel,
    table: Table,
    request: Request,
    wide: bool = False,
    placer: Placer = Repaired,
) -> tuple[Batches[pl.DataFrame], Usage]:
    """The table's parts with the new columns. They are worked out as the parts are asked for."""
    schema = for_new_rows(fitted.schema, wide)
    if schema.long_form:
        return _extend_long(fitted, table, request, placer)
    cells = cells_for(table, schema, NEEDED)
    placed = partial(_placed, placer, fitted, schema, table.locate)
    census: Counter[Key] = Counter([()])
    if schema.roles.model or schema.roles.by:
        census = table.read(cells).total(partial(_census, placed))
    return table.extend(cells, partial(_added, placed, request)), Usage(fitted, census)


def for_new_rows(schema: Schema, wide: bool) -> Schema:
    roles = replace(schema.roles, where=None)
    roles = replace(roles, quantile_level=None, value=None) if wide else roles
    return replace(schema, roles=roles, guessed=())


def _placed(
    placer: Placer, fitted: RepairModel, schema: Schema, locate: Locate, frame: pl.DataFrame
) -> Repaired:
    return placer(fitted, bind(frame, schema, locate))


def _census(placed: Callable[[pl.DataFrame], Repaired], frame: pl.DataFrame) -> Counter[Key]:
    return placed(frame).census()


def _added(
    placed: Callable[[pl.DataFrame], Repaired], request: Request, frame: pl.DataFrame
) -> pl.DataFrame:
    return added_columns(placed(frame), request)


def _widened(
    fitted: RepairModel, table: Table
) -> tuple[Repaired, list[str], dict[str, ColumnType]]:
    """Long-form quantiles with a row for each forecast, the keys that find it, and their cells."""
    schema = for_new_rows(fitted.schema, wide=False)
    placing = ("case",) if schema.roles.case else ("time", "cluster")
    context = (*NEEDED, "replicate", *placing)
    rows = read_rows(table, schema, context)
    batch = rows.whole()
    keys = [*rows.case, *(key for key in ("model", "replicate") if key in batch.frame.columns)]
    return Repaired(fitted, batch), keys, cells_for(table, schema, context)


def _lookup(repaired: Repaired, keys: Sequence[str]) -> pl.DataFrame:
    """Each forecast's keys and position. Rows that lack part of their case belong to none."""
    numbered = repaired.batch.frame.select(keys).with_row_index(_FORECAST)
    return numbered.drop_nulls([key for key in keys if not key.startswith("by:")])


def _looked_up(frame: pl.DataFrame, lookup: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    return frame.join(lookup, on=keys, how="left", nulls_equal=True, maintain_order="left")


def _extend_long(
    fitted: RepairModel, table: Table, request: Request, placer: Placer
) -> tuple[Batches[pl.DataFrame], Usage]:
    # A forecast's rows may lie in different parts, so the forecasts are held in memory.
    repaired, keys, cells = _widened(fitted, table)
    repaired = placer(fitted, repaired.batch)
    levels = np.array(fitted.schema.spec.levels)
    add = partial(
        _added_long,
        _lookup(repaired, keys),
        keys,
        added_columns(repaired, request),
        levels,
        repaired.quantiles(0, levels),
        fitted.schema.roles.names("value")[0] + REPAIRED,
    )
    return table.extend(cells, add), Usage(fitted, repaired.census())


def _added_long(
    lookup: pl.DataFrame,
    keys: Sequence[str],
    added: pl.DataFrame,
    levels: Floats,
    repaired: Floats,
    name: str,
    frame: pl.DataFrame,
) -> pl.DataFrame:
    forecast = _looked_up(frame, lookup, keys)[_FORECAST]
    stated = frame["quantile_level"].round(LEVEL_DECIMALS).to_numpy()
    column = np.minimum(levels.searchsorted(stated - 1e-9), len(levels) - 1)
    known = (np.abs(levels[column] - stated) < 1e-9) & forecast.is_not_null().to_numpy()
    values = np.where(known, repaired[forecast.fill_null(0).to_numpy(), column], np.nan)
    return pl.DataFrame([numbers(name, values), *(each.gather(forecast) for each in added)])
