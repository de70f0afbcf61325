"""The columns that `apply` added, read back as numbers beside each row's position and labels.

A *track* is one forecaster's columns for one output. A row's *position* is its value in the column
that the page is drawn along, or else its number in the table. In *long form* a forecast takes
several rows, of which only the first is read here.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from howsure.common.text import counted
from howsure.data.cases import Cases
from howsure.data.columns.binding import column_types
from howsure.data.groups import Groups
from howsure.data.layouts.long import Lengthener
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats, Ints
from howsure.repairs.applying.columns import (
    NOVELTY_COLUMN,
    REPAIRED,
    SET_COLUMN,
    interval_stem,
    leading_columns,
    set_sizes,
)
from howsure.repairs.applying.new_rows import ColumnAdder, NewRows
from howsure.repairs.conformal.bands import Side
from howsure.roles import ROLES
from howsure.tables.batches import Batches
from howsure.tables.opening import open_table
from howsure.tables.steps.column_types import ColumnType, Number, Time
from howsure.tables.table import Table

# `stated` is the forecast's probability, that of its top class, or for a number its spread.
Quantity = Literal[
    "lower", "median", "upper", "width", "outcome", "stated", "repaired", "set_size", "act", "yes"
]

_POSITION, _FORECAST = "howsure:position", "howsure:forecast"


class Along(NamedTuple):
    """What gives the rows their positions: a `column` of the table, or `values` from Python."""

    name: str
    calendar: bool
    column: str | None = None
    values: pl.Series | None = None

    @classmethod
    def given(cls, table: Table, along: Any) -> "Along":
        """Raises InputError unless every value is a number, a date or empty."""
        try:
            if isinstance(along, str):
                column = table.find(along)
                calendar = table.read({_POSITION: Time(column)}).total(_holds_dates) > 0
                return cls(column, calendar, column)
            values = open_table({"along": along}).read({_POSITION: Time("along")}).collect()
            return cls("position", _holds_dates(values), values=values[_POSITION])
        except InputError as error:
            raise InputError(f"A page is drawn --along numbers or dates. {error.message}") from None


def _holds_dates(frame: pl.DataFrame) -> bool:
    return frame[_POSITION].dtype.is_temporal()


def time_column(table: Table, schema: Schema) -> str | None:
    """The fit's time if the table has it, or else a column with a time's usual name."""
    return next(filter(table.has, (*schema.roles.names("time"), *ROLES["time"].usual_names)), None)


def readable_outcomes(table: Table, schema: Schema, tracks: Sequence[int]) -> dict[str, ColumnType]:
    """How to read these tracks' outcomes, if the table has them all. It may raise InputError."""
    names = {track: schema.tracks[track].outcome[0] for track in tracks}
    if not all(map(table.has, names.values())):
        return {}
    types: dict[str, ColumnType] = {
        _key("outcome", track): Number(table.find(name)) for track, name in names.items()
    }
    table.read(types).total(len)
    return types


def _key(quantity: Quantity, track: int) -> str:
    return f"howsure:{quantity}:{track}"


def repair_columns(
    schema: Schema, tracks: Sequence[int], side: Side, lone_quantile: bool
) -> dict[Quantity, list[pl.Expr]]:
    """For each quantity that a repair gives, how to get it for each track from the new columns."""
    chosen = [schema.tracks[track] for track in tracks]
    if schema.can(Ability.EVENT):
        return {"repaired": [_column(leading_columns(track)[0] + REPAIRED) for track in chosen]}
    if schema.can(Ability.CLASSES):
        columns: dict[Quantity, list[pl.Expr]] = {"set_size": [set_sizes(_column(SET_COLUMN))]}
        if not schema.long_form:
            classes = [_column(name + REPAIRED) for name in leading_columns(chosen[0])]
            columns["repaired"] = [pl.max_horizontal(classes)]
        return columns
    endings: list[Quantity] = ["lower", "upper"] if side == "both" else [side]
    if not lone_quantile:
        endings.append("median")
    columns = {end: [_column(f"{interval_stem(t)}_{end}") for t in chosen] for end in endings}
    if side == "both":
        ends = zip(columns["lower"], columns["upper"], strict=True)
        columns["width"] = [upper - lower for lower, upper in ends]
    return columns


def rule_columns(
    acts: Sequence[str], calls: Sequence[str] | None, tracks: Sequence[int]
) -> dict[Quantity, list[pl.Expr]]:
    """The same for a rule, from the names of all tracks' new columns."""
    columns: dict[Quantity, list[pl.Expr]] = {"act": [_column(acts[track]) for track in tracks]}
    if calls:
        columns["yes"] = [_column(calls[track]).eq_missing("yes") for track in tracks]
    return columns


def _column(name: str) -> pl.Expr:
    """`pl.col` would take a user's name such as `^y$` as a pattern."""
    return pl.selectors.by_name(name).as_expr()


class DrawnRows(NamedTuple):
    """Rows that hold a forecast. Each of the `values` is (rows, tracks), and NaN if not finite."""

    numbers: Ints  # in the table, from 1
    positions: Floats
    groups: Groups  # by their model, if that is a column, and their group
    novelty_p: Floats
    values: dict[Quantity, Floats]


@dataclass(frozen=True, eq=False)
class AppliedRows:
    """Batches that can be gone through several times. `extended` is the table that `apply` gives.

    `columns` reads the `tracks` from that, and `outcome_types` their outcomes from the input.
    """

    rows: NewRows
    extended: Batches[pl.DataFrame]
    tracks: Sequence[int]
    columns: Mapping[Quantity, Sequence[pl.Expr]]
    outcome_types: Mapping[str, ColumnType]
    along: Along | None
    has_novelty: bool

    def __iter__(self) -> Iterator[DrawnRows]:
        is_new = np.ones(len(self.rows.all_cases) if self.rows.schema.long_form else 0, dtype=bool)
        start = 0
        for added, inputs in zip(self.extended, self._typed_inputs(), strict=True):
            stated = self._by_track(inputs, "stated")
            kept = np.flatnonzero(~np.isnan(stated).all(axis=1))
            if self.rows.schema.long_form:
                forecasts = inputs[_FORECAST].gather(kept).to_numpy()
                forecasts, first_rows = np.unique(forecasts, return_index=True)
                kept = np.sort(kept[first_rows[is_new[forecasts]]])
                is_new[forecasts] = False
            values = self._added_values(added)
            values["stated"] = stated
            if self.outcome_types:
                values["outcome"] = self._by_track(inputs, "outcome")
            novelty_p = np.full(added.height, np.nan)
            if self.has_novelty:
                novelty_p = added[NOVELTY_COLUMN].to_numpy()
            yield DrawnRows(
                start + 1 + kept,
                self._positions(inputs, start)[kept],
                Groups.of(inputs, self.rows.schema.keys("model", "by"))[kept],
                novelty_p[kept],
                {quantity: _finite(array[kept]) for quantity, array in values.items()},
            )
            start += added.height
        if self.along and self.along.values is not None and len(self.along.values) != start:
            raise _wrong_length(self.along.values)

    def _typed_inputs(self) -> Batches[pl.DataFrame]:
        """The same batches as `extended`, with the inputs that are drawn in place of the new."""
        rows, schema = self.rows, self.rows.schema
        types = dict(self.outcome_types)
        if self.along and self.along.column:
            types[_POSITION] = Time(self.along.column)
        keys = [*types, *schema.keys("model", "by")]
        stated = rows.column_adder(partial(_stated, self.tracks))
        add = partial(_inputs, keys, stated, rows.lengthener if schema.long_form else None)
        # A copy, since extending settles the decimal mark with which the table is written.
        return copy(rows.table).extend(column_types(rows.table, schema) | types, add)

    def _by_track(self, inputs: pl.DataFrame, quantity: Quantity) -> Floats:
        return np.column_stack([inputs[_key(quantity, track)].to_numpy() for track in self.tracks])

    def _added_values(self, added: pl.DataFrame) -> dict[Quantity, Floats]:
        values = {}
        for quantity, by_track in self.columns.items():
            named = (column.alias(str(index)) for index, column in enumerate(by_track))
            values[quantity] = added.select(named).cast(pl.Float64).to_numpy()
        return values

    def _positions(self, inputs: pl.DataFrame, start: int) -> Floats:
        if self.along is None:
            return np.arange(start + 1, start + 1 + inputs.height, dtype=np.float64)
        if (given := self.along.values) is None:
            positions = inputs[_POSITION]
        elif len(positions := given.slice(start, inputs.height)) < inputs.height:
            raise _wrong_length(given)
        return _finite(positions.to_physical().cast(pl.Float64).to_numpy())


def _wrong_length(positions: pl.Series) -> InputError:
    return InputError(f"--along has {counted(len(positions), 'value')}. Give one for each row.")


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _inputs(
    keys: Sequence[str], stated: ColumnAdder, lengthener: Lengthener | None, frame: pl.DataFrame
) -> pl.DataFrame:
    columns = [*(frame[key] for key in keys), *stated(frame)]
    if lengthener:
        columns.append(lengthener.forecasts(frame).alias(_FORECAST))
    return pl.DataFrame(columns)


def _stated(tracks: Sequence[int], cases: Cases) -> pl.DataFrame:
    """What each track stated, which is NaN just where a row has no forecast."""
    columns = {}
    for track in tracks:
        present = cases.forecasts[track].present
        forecast, stated = cases.forecasts[track][present], np.full(len(cases), np.nan)
        if cases.schema.can(Ability.PROBABILITIES):
            stated[present] = next(forecast.as_probabilities.events(np.zeros(len(forecast)))).prob
        elif cases.schema.can(Ability.CLAIMS):
            stated[present] = np.nan_to_num(forecast.as_numbers.spread)
        else:  # a point forecast states no spread
            stated[present] = 0
        columns[_key("stated", track)] = stated
    return pl.DataFrame(columns)
