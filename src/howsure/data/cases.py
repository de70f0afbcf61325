"""From a table's cells to typed forecasts."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from howsure.data.schema import Schema, Track
from howsure.errors import HowsureWarning, InputError
from howsure.forecasts.base import BadValues, Forecast
from howsure.limits import LARGEST
from howsure.maths.types import Bools, Floats
from howsure.roles import LONG_ROLES
from howsure.tables.batches import ROW, Batches
from howsure.tables.column_types import Choice, ColumnType, Event, Label, Number, Time
from howsure.tables.table import Table
from howsure.text import quoted

Locate = Callable[[Sequence[int]], str]

# In a context, the `by` columns for a caller that only tells groups apart: see `Label`.
GROUP_CODES = "group codes"


@dataclass(frozen=True)
class Batch:
    """Rows of a table, typed. `forecasts` and `outcomes` follow the schema's tracks.

    Arrays have NaN where a value is missing. `frame` has the column ROW and those of `cells_for`.
    """

    frame: pl.DataFrame
    forecasts: tuple[Forecast, ...]
    outcomes: tuple[Floats, ...]
    weights: Floats | None


def array_of(column: pl.Series) -> Any:
    """NumPy joins the pieces of a collected column several times faster than Polars does."""
    if column.n_chunks() == 1:
        return column.to_numpy()
    return np.concatenate([piece.to_numpy() for piece in column.get_chunks()])


def keys_of(schema: Schema, role: str) -> list[str]:
    """The typed frame's columns for a role that takes several: case, by or regime."""
    return [f"{role}:{column}" for column in schema.roles.names(role)]


def cells_for(table: Table, schema: Schema, context: Sequence[str]) -> dict[str, ColumnType]:
    """How to read the forecast's columns, and those of the `context` roles that are in use."""
    roles, cells = schema.roles, context_cells(table, schema, context)
    if schema.long_form:
        return cells | {role: Number(table.find(roles.names(role)[0])) for role in LONG_ROLES}
    for track in schema.tracks:
        for columns in track.columns.values():
            cells |= {f"forecast:{c}": Number(table.find(c), roles.percent) for c in columns}
    if roles.percent:
        forecasts = {key: cell for key, cell in cells.items() if key.startswith("forecast:")}
        _question_fractions(table, table.read(forecasts, roles.where))
    return cells


def _question_fractions(table: Table, probabilities: Batches[pl.DataFrame]) -> None:
    """Percentages that never pass 1 may be right, for a rare event, but are likelier fractions."""
    if max(probabilities.total(_largest), default=1.0) > 0.01:
        return
    told = f"Read as percentages (--percent), no probability in {table.name} is over 1%."
    remedy = (
        "Audit or fit without --percent; for a repair that was fitted with it, multiply by 100."
    )
    if any(file.lower().endswith(".xlsx") for file in table.files):
        raise InputError(
            f"{told} A cell that a workbook shows as 85% holds 0.85. {remedy} If they really are "
            "so small, save the sheet as CSV."
        )
    warnings.warn(f"{told} Are they fractions? {remedy}", HowsureWarning, stacklevel=2)


def _largest(frame: pl.DataFrame) -> list[float]:
    return [value for value in frame.drop(ROW).max().row(0) if value is not None]


def context_cells(table: Table, schema: Schema, context: Sequence[str]) -> dict[str, ColumnType]:
    """Single roles (model, replicate, time, cluster, weight) are keyed by the role's name."""
    roles, find = schema.roles, table.find
    cells: dict[str, ColumnType] = {}
    for role in context:
        if role == "outcome":
            for track in schema.tracks:
                cells |= {f"outcome:{c}": _outcome(find(c), track, schema) for c in track.outcome}
            continue
        if role == GROUP_CODES:
            cells |= {f"by:{c}": Label(find(c), keep_whole=True) for c in roles.names("by")}
            continue
        for column in roles.names(role):
            key = f"{role}:{column}" if role in ("case", "by", "regime") else role
            if role == "time" or (role == "case" and column in roles.names("time")):
                cells[key] = Time(find(column))
            else:
                cells[key] = (Number if role in ("weight", "regime") else Label)(find(column))
    return cells


def _outcome(column: str, track: Track, schema: Schema) -> ColumnType:
    if schema.roles.prob or len(track.outcome) > 1:
        return Event(column, schema.roles.positive)
    return Choice(column, schema.spec.labels) if schema.roles.classes else Number(column)


def bind(frame: pl.DataFrame, schema: Schema, locate: Locate) -> Batch:
    """Validate a typed frame. Outcomes are all missing where their columns were not read."""
    typed = TypedFrame(frame, locate)
    forecasts = tuple(typed.forecast(track, schema) for track in schema.tracks)
    outcomes = tuple(typed.outcomes(track) for track in schema.tracks)
    typed.regimes(schema)
    return Batch(frame, forecasts, outcomes, typed.weights(schema))


@dataclass(frozen=True)
class TypedFrame:
    """Checked arrays from a frame of cells. A fault is told by its column and its rows."""

    frame: pl.DataFrame
    locate: Locate

    def forecast(self, track: Track, schema: Schema) -> Forecast:
        infinite = schema.roles.logits or schema.forecast_type.open_ended
        values = {
            role: self._finite("forecast", names, infinite) for role, names in track.columns.items()
        }
        try:
            return schema.forecast_type.build(values, schema.spec)
        except BadValues as fault:
            shown = values[fault.role] * (100 if schema.roles.percent else 1)
            columns = track.columns[fault.role]
            raise self._error(columns, shown, fault.at_fault, fault.problem) from None

    def outcomes(self, track: Track) -> Floats:
        if f"outcome:{track.outcome[0]}" not in self.frame.columns:
            return np.broadcast_to(np.nan, self.frame.height)
        values = self._finite("outcome", track.outcome)
        if len(track.outcome) == 1:
            return values[:, 0]
        marked = values.sum(axis=1)
        known = ~np.isnan(marked)
        if (at_fault := known & (marked != 1)).any():
            problem = "One class happens in a row. Mark it 1, or empty the cells if it is unknown."
            raise self._error(track.outcome, values, at_fault, problem)
        return np.where(known, values.argmax(axis=1), np.nan)

    def regimes(self, schema: Schema) -> list[Floats]:
        read = [c for c in schema.roles.names("regime") if f"regime:{c}" in self.frame.columns]
        return [self._finite("regime", [column])[:, 0] for column in read]

    def weights(self, schema: Schema) -> Floats | None:
        if "weight" not in self.frame.columns:
            return None
        weights = self.frame["weight"].to_numpy()[:, None]
        if (at_fault := (weights < 0) | (weights > LARGEST)).any():
            problem = (
                f"A weight lies between 0 and {LARGEST:g}. Correct these rows, or use --where."
            )
            raise self._error(schema.roles.names("weight"), weights, at_fault, problem)
        return weights[:, 0]

    def _finite(self, prefix: str, columns: Sequence[str], or_infinite: bool = False) -> Floats:
        if len(columns) == 1:
            values: Floats = array_of(self.frame[f"{prefix}:{columns[0]}"])[:, None]
        else:
            values = self.frame[[f"{prefix}:{column}" for column in columns]].to_numpy()
        at_fault = (values > LARGEST) | (values < -LARGEST)
        if or_infinite and at_fault.any():
            at_fault &= np.isfinite(values)
        if at_fault.any():
            problem = f"Values are finite, within ±{LARGEST:g}. Empty these cells, or use --where."
            raise self._error(columns, values, at_fault, problem)
        return values

    def _error(
        self, columns: Sequence[str], values: Floats, at_fault: Bools, problem: str
    ) -> InputError:
        if at_fault.ndim == 1:
            rows = np.flatnonzero(at_fault)[:3]
            subject, shown = f"The columns {quoted(columns, 4)} sum to", values[rows].sum(axis=1)
        else:
            column = int(at_fault.any(axis=0).argmax())
            rows = np.flatnonzero(at_fault[:, column])[:3]
            subject, shown = f"The column {columns[column]!r} holds", values[rows, column]
        place = self.locate(self.frame[ROW].gather(rows).to_list())
        return InputError(
            f"{subject} {', '.join(f'{v:.10g}' for v in shown)} in {place}. {problem}"
        )
