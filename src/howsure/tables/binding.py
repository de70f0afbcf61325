"""From a table's cells to typed forecasts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from howsure.errors import InputError
from howsure.forecasts.base import BadValues, Forecast
from howsure.maths.types import Bools, Floats
from howsure.tables.cells import Cell, Choice, Event, Label, Number, Time
from howsure.tables.layout import Layout, Track
from howsure.tables.names import listed
from howsure.tables.parts import ROW
from howsure.tables.sources import Table

Locate = Callable[[Sequence[int]], str]

# Squares and sums of larger values overflow; they are codes for "missing" in practice.
LARGEST = 1e100


@dataclass(frozen=True)
class Batch:
    """Rows of a table, typed. `forecasts` and `outcomes` follow the layout's tracks.

    Arrays have NaN where a value is missing. `frame` has the column ROW and those of `cells_for`.
    """

    frame: pl.DataFrame
    forecasts: tuple[Forecast, ...]
    outcomes: tuple[Floats, ...]
    weights: Floats | None


def keys_of(layout: Layout, role: str) -> list[str]:
    """The typed frame's columns for a role that takes several: case, by or regime."""
    return [f"{role}:{column}" for column in layout.roles.names(role)]


def cells_for(table: Table, layout: Layout, context: Sequence[str]) -> dict[str, Cell]:
    """How to read the forecast's columns, and those of the `context` roles that are in use.

    Single roles (model, replicate, time, cluster, weight) are keyed by the role's name.
    """
    roles, find = layout.roles, table.find
    cells: dict[str, Cell] = {}
    if layout.long_form:
        cells["quantile_level"] = Number(find(roles.names("quantile_level")[0]))
        cells["value"] = Number(find(roles.names("value")[0]))
    else:
        for track in layout.tracks:
            for columns in track.columns.values():
                cells |= {f"forecast:{c}": Number(find(c), roles.percent) for c in columns}
    for role in context:
        if role == "outcome":
            for track in layout.tracks:
                cells |= {f"outcome:{c}": _outcome(find(c), track, layout) for c in track.outcome}
            continue
        for column in roles.names(role):
            key = f"{role}:{column}" if role in ("case", "by", "regime") else role
            if role == "time" or (role == "case" and column in roles.names("time")):
                cells[key] = Time(find(column))
            else:
                cells[key] = (Number if role in ("weight", "regime") else Label)(find(column))
    return cells


def _outcome(column: str, track: Track, layout: Layout) -> Cell:
    if layout.roles.prob or len(track.outcome) > 1:
        return Event(column, layout.roles.positive)
    return Choice(column, layout.spec.labels) if layout.roles.classes else Number(column)


def bind(frame: pl.DataFrame, layout: Layout, locate: Locate) -> Batch:
    """Validate a typed frame. Outcomes are all missing where their columns were not read."""
    cells = _Cells(frame, locate)
    forecasts = tuple(_forecast(cells, track, layout) for track in layout.tracks)
    outcomes = tuple(_outcomes(cells, track) for track in layout.tracks)
    for column in layout.roles.names("regime"):
        if f"regime:{column}" in frame.columns:
            cells.finite("regime", (column,))
    weights = None
    if "weight" in frame.columns:
        weights = frame["weight"].to_numpy()
        cells.refuse(
            layout.roles.names("weight"),
            weights[:, None],
            ((weights < 0) | (weights > LARGEST))[:, None],
            "A weight is finite and not negative. Correct these rows, or use --where.",
        )
    return Batch(frame, forecasts, outcomes, weights)


@dataclass(frozen=True)
class _Cells:
    frame: pl.DataFrame
    locate: Locate

    def finite(self, prefix: str, columns: Sequence[str]) -> Floats:
        if len(columns) == 1:
            values = self.frame[f"{prefix}:{columns[0]}"].to_numpy()[:, None]
        else:
            values = self.frame[[f"{prefix}:{column}" for column in columns]].to_numpy()
        self.refuse(
            columns,
            values,
            (values > LARGEST) | (values < -LARGEST),
            f"Values must be finite (within ±{LARGEST:g}). Empty these cells, or use --where.",
        )
        return values

    def refuse(self, columns: Sequence[str], values: Floats, at_fault: Bools, problem: str) -> None:
        if not at_fault.any():
            return
        if at_fault.ndim == 1:
            rows = np.flatnonzero(at_fault)[:3]
            subject, shown = f"The columns {listed(columns, 4)} sum to", values[rows].sum(axis=1)
        else:
            column = int(at_fault.any(axis=0).argmax())
            rows = np.flatnonzero(at_fault[:, column])[:3]
            subject, shown = f"The column {columns[column]!r} holds", values[rows, column]
        place = self.locate(self.frame[ROW].gather(rows).to_list())
        raise InputError(f"{subject} {', '.join(f'{v:.10g}' for v in shown)} in {place}. {problem}")


def _forecast(cells: _Cells, track: Track, layout: Layout) -> Forecast:
    values = {role: cells.finite("forecast", columns) for role, columns in track.columns.items()}
    try:
        return layout.forecast_type.build(values, layout.spec)
    except BadValues as fault:
        shown = values[fault.role] * (100 if layout.roles.percent else 1)
        try:
            cells.refuse(track.columns[fault.role], shown, fault.at_fault, fault.problem)
        except InputError as error:
            raise error from None
        raise


def _outcomes(cells: _Cells, track: Track) -> Floats:
    if f"outcome:{track.outcome[0]}" not in cells.frame.columns:
        return np.full(cells.frame.height, np.nan)
    values = cells.finite("outcome", track.outcome)
    if len(track.outcome) == 1:
        return values[:, 0]
    marked = values.sum(axis=1)
    known = ~np.isnan(marked)
    cells.refuse(
        track.outcome,
        values,
        known & (marked != 1),
        "Exactly one class happens in a row. Mark it 1, or empty the cells if it is not known.",
    )
    return np.where(known, values.argmax(axis=1), np.nan)
