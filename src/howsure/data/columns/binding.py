"""How to read each of a schema's columns, so that a table gives a typed frame.

A typed frame has a column for each use of one of the table's, under a key such as `by:region`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from howsure.data.columns.fractions import could_be_fractions, question_fractions
from howsure.data.schema import Feature, Schema, Track
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.roles import CONTEXT_ROLES, FORECAST_ROLES, LONG_ROLES, ROLES, Roles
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
    roles = schema.roles
    types: dict[str, ColumnType] = {}
    if roles.names(schema.outcome_role):
        for track in schema.tracks:
            for name in track.outcome:
                types[f"outcome:{name}"] = _outcome_type(table.find(name), track, schema)
    for role in (*CONTEXT_ROLES, *LONG_ROLES):
        for key, name in zip(schema.keys(role), roles.names(role), strict=True):
            types[key] = _role_type(role, name, table.find(name), roles)
    for feature in schema.features:
        if feature.key not in types:
            types[feature.key] = _feature_type(_feature_column(table, feature), feature)
    if not any(map(roles.names, FORECAST_ROLES)):
        return types
    names = (name for track in schema.tracks for name in track.read_columns)
    forecasts = {f"forecast:{name}": Number(table.find(name), roles.percent) for name in names}
    if could_be_fractions(roles):
        question_fractions(table, roles, table.read(forecasts, roles.where))
    return types | forecasts


def types_to_restore(table: Table, schema: Schema, time: str | None) -> dict[str, ColumnType]:
    """The forecast as it is written, the other roles that the table has, and the column `time`."""
    schema = schema.with_roles(percent=False, positive=None)
    types: dict[str, ColumnType] = {"clock": Time(time)} if time else {}
    types |= column_types(table, schema.read_by("apply"))
    time_names_case = set(schema.roles.names("time")) & set(schema.roles.names("case"))
    for role in ("outcome", *CONTEXT_ROLES):
        read = (role, "time") if role == "case" and time_names_case else (role,)
        with suppress(InputError):
            types |= column_types(table, schema.read_by("apply", *read))
    return types


def _role_type(role: str, name: str, column: str, roles: Roles) -> ColumnType:
    """`name` is as the roles have it, and `column` as the table does."""
    if ROLES[role].column_type == "time" or (role == "case" and (name,) == roles.time):
        return Time(column)
    if ROLES[role].column_type == "label":
        # In a hub, a task leaves empty the columns that do not concern it.
        blank = "NA" if role == "case" and roles.layout else None
        # Groups spell only their distinct labels, so whole numbers can stay numbers.
        return Label(column, keep_whole=role == "by", blank=blank)
    return Number(column, percent=role == "value" and roles.percent)


def _feature_type(column: str, feature: Feature) -> ColumnType:
    if feature.sort == "time":
        return Time(column, feature.zoned)
    return _FEATURE_TYPES[feature.sort](column)


def _feature_column(table: Table, feature: Feature) -> str:
    try:
        return table.find(feature.column)
    except InputError as error:
        raise InputError(
            f"This needs the feature {feature.column!r}. {error.message} Add that column, "
            "with empty cells where it is not known, or fit again without it."
        ) from None


def _outcome_type(column: str, track: Track, schema: Schema) -> ColumnType:
    if schema.roles.prediction:
        return Label(column)
    if schema.can(Ability.EVENT) or len(track.outcome) > 1:
        return Indicator(column, schema.roles.positive)
    return Choice(column, schema.spec.labels) if schema.can(Ability.CLASSES) else Number(column)
