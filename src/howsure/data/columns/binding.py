"""From a schema to the types of its columns, and from a typed frame to checked arrays."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from howsure.common.limits import LARGEST
from howsure.common.text import quoted
from howsure.data.columns.fractions import could_be_mistaken, question_fractions
from howsure.data.groups import array_of
from howsure.data.schema import Feature, Schema, Track
from howsure.errors import InputError
from howsure.forecasts.base import Ability, BadValues, Forecast
from howsure.maths.types import Bools, Floats
from howsure.roles import CONTEXT_ROLES, FORECAST_ROLES, LONG_ROLES, ROLES, flag
from howsure.tables.batches import ROW
from howsure.tables.parsing.labels import agreement
from howsure.tables.steps.column_types import (
    Choice,
    ColumnType,
    Indicator,
    Label,
    Number,
    Seconds,
    Time,
)
from howsure.tables.table import Table

Locate = Callable[[Sequence[int]], str]
_FEATURE_TYPES: dict[str, Callable[[str], ColumnType]] = {
    "number": Number,
    "label": Label,
    "duration": Seconds,
}


def column_types(table: Table, schema: Schema) -> dict[str, ColumnType]:
    """How to read each column of the schema's roles, by its key in a typed frame."""
    roles, find = schema.roles, table.find
    types: dict[str, ColumnType] = {}
    for track in schema.tracks if roles.names(schema.outcome_role) else ():
        types |= {f"outcome:{c}": _outcome(find(c), track, schema) for c in track.outcome}
    for role in (*CONTEXT_ROLES, *LONG_ROLES):
        for key, column in zip(schema.keys(role), roles.names(role), strict=True):
            if ROLES[role].column_type == "time" or (role == "case" and (column,) == roles.time):
                types[key] = Time(find(column))
            elif ROLES[role].column_type == "label":
                # Groups spell only their distinct labels, so whole numbers can stay numbers.
                # In a hub, a task leaves empty the columns that do not concern it.
                blank = "NA" if role == "case" and roles.layout else None
                types[key] = Label(find(column), role == "by", blank)
            else:
                types[key] = Number(find(column), role == "value" and roles.percent)
    for feature in schema.features:
        if feature.key not in types:
            column = _feature_column(table, feature)
            if feature.sort == "time":
                types[feature.key] = Time(column, feature.zoned)
            else:
                types[feature.key] = _FEATURE_TYPES[feature.sort](column)
    if not any(map(roles.names, FORECAST_ROLES)):
        return types
    names = (name for track in schema.tracks for name in track.read_columns)
    forecasts = {f"forecast:{name}": Number(find(name), roles.percent) for name in names}
    if could_be_mistaken(roles):
        question_fractions(table, roles, table.read(forecasts, roles.where))
    return types | forecasts


def types_to_restore(table: Table, schema: Schema, time: str | None) -> dict[str, ColumnType]:
    """The forecast as it is written, the other roles that the table has, and the column `time`."""
    schema = schema.with_roles(percent=False, positive=None)
    types: dict[str, ColumnType] = {"clock": Time(time)} if time else {}
    types |= column_types(table, schema.read_by("apply"))
    for role in ("outcome", *CONTEXT_ROLES):
        with suppress(InputError):
            timed = role == "case" and set(schema.roles.names("time")) & set(
                schema.roles.names(role)
            )
            types |= column_types(table, schema.read_by("apply", role, *["time"] * bool(timed)))
    return types


def _feature_column(table: Table, feature: Feature) -> str:
    try:
        return table.find(feature.column)
    except InputError as error:
        raise InputError(
            f"The repair needs the feature {feature.column!r}. {error.message} Add that column, "
            "with empty cells where it is not known, or fit again without it."
        ) from None


def _outcome(column: str, track: Track, schema: Schema) -> ColumnType:
    if schema.roles.prediction:
        return Label(column)
    if schema.can(Ability.EVENT) or len(track.outcome) > 1:
        return Indicator(column, schema.roles.positive)
    return Choice(column, schema.spec.labels) if schema.can(Ability.CLASSES) else Number(column)


@dataclass(frozen=True)
class TypedFrame:
    """Checked arrays from a typed frame. A fault is told by its column and its rows."""

    frame: pl.DataFrame
    locate: Locate

    def forecast(self, track: Track, schema: Schema) -> Forecast:
        infinite = schema.roles.logits or schema.roles.log_prob or schema.forecast_type.open_ended
        numbers = track.numbers
        values = {
            role: np.broadcast_to(numbers[role], (self.frame.height, 1))
            if role in numbers
            else self._finite("forecast", names, infinite)
            for role, names in track.columns.items()
        }
        try:
            return schema.forecast_type.build(values, schema.spec)
        except BadValues as fault:
            if fault.role in numbers:
                told = f"{flag(fault.role)} is {numbers[fault.role]:.10g}. {fault.problem}"
                raise InputError(told) from None
            shown = values[fault.role] * (100 if schema.roles.percent else 1)
            columns = track.columns[fault.role]
            raise self._error(columns, shown, fault.at_fault, fault.problem) from None

    @cached_property
    def _keys(self) -> defaultdict[str, set[str]]:
        by_role = defaultdict(set)
        for key in self.frame.columns:
            by_role[key.partition(":")[0]].add(key)
        return by_role

    def outcomes(self, track: Track) -> Floats:
        if f"outcome:{track.outcome[0]}" not in self._keys["outcome"]:
            return np.broadcast_to(np.nan, self.frame.height)
        if predicted := list(self._keys["prediction"]):
            return agreement(self.frame[f"outcome:{track.outcome[0]}"], self.frame[predicted[0]])
        values = self._finite("outcome", track.outcome)
        if len(track.outcome) == 1:
            return values[:, 0]
        marked = values.sum(axis=1)
        known = ~np.isnan(marked)
        if (at_fault := known & (marked != 1)).any():
            problem = "One class happens in a row. Mark it 1, or empty the cells if it is unknown."
            raise self._error(track.outcome, values, at_fault, problem)
        return np.where(known, values.argmax(axis=1), np.nan)

    def check_numbers(self, schema: Schema) -> None:
        for role in CONTEXT_ROLES:
            if ROLES[role].column_type == "number" and role != "weight":
                for column in schema.roles.names(role):
                    self._finite(role, [column])
        for feature in schema.features:
            if feature.sort == "number":
                values = array_of(self.frame[feature.key])[:, None]
                if (at_fault := np.abs(values) > LARGEST).any():
                    problem = (
                        f"A feature must be finite, within ±{LARGEST:g}. Empty these cells, or "
                        "give them the largest or smallest value that it can sensibly have."
                    )
                    raise self._error([feature.column], values, at_fault, problem)

    def weights(self, schema: Schema) -> Floats | None:
        if not schema.roles.weight:
            return None
        weights = self.frame[schema.keys("weight")[0]].to_numpy()[:, None]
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
