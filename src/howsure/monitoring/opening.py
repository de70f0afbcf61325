"""Open a log, and its reference: an earlier table from a time when all was well.

The log is the table that is watched. A role is what a column or array is used as, such as the
outcome or the time. A `Schema` holds the roles once they are matched to columns, and has a track
for each set of forecast columns. `fill_in` gives each role that the user left out the column with
its usual name. A regime column describes the conditions of the forecasts. It is followed without
forecasts or outcomes, so a table that has one may lack those.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from howsure.common.text import quoted
from howsure.data.arrays.matching import table_for
from howsure.data.arrays.naming import table_of
from howsure.data.columns import names
from howsure.data.columns.binding import column_types
from howsure.data.columns.names import fill_in
from howsure.data.opening import open_data, open_earlier
from howsure.data.reference import is_array
from howsure.data.resolve import open_given, resolve, resolve_context, split_options
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability, Spec
from howsure.forecasts.point import Point
from howsure.roles import CONTEXT_ROLES, FORECAST_ROLES, ROLES, Roles, outcome_role
from howsure.tables.opening import open_table
from howsure.tables.table import Table

_REGIME_ROLES = ("model", "replicate", "case", "time", "regime")


def open_log(data: Any, reference: Any, arguments: Mapping[str, Any]) -> tuple[Table, Schema]:
    """The log as a table, and its schema. `data` is None where the `arguments` hold arrays.

    A log may have no outcomes yet, and then gets the reference's outcome columns, empty. But if it
    has a regime and no features, only the regime is followed, and the schema has no tracks.
    """
    roles, options = split_options(arguments)
    from_arrays = data is None
    given_roles = [role for role in ROLES if roles.get(role) is not None]
    lacks_outcome = outcome_role(given_roles) not in given_roles
    if from_arrays and lacks_outcome and "regime" in given_roles and "features" not in given_roles:
        # Arrays need an outcome to become a table, so one stands in and is then dropped.
        kept = {role: roles.get(role) for role in _REGIME_ROLES}
        data, roles = table_of(kept | {"outcome": np.zeros(np.shape(roles["regime"])[:1])})
        roles["outcome"] = ()
        table, given = open_table(data, options), Roles.of(roles)
    elif from_arrays and lacks_outcome and isinstance(reference, Mapping):
        table, given = open_given(data, {**arguments, "outcome": _no_outcomes(roles, reference)})
    else:
        table, given = open_given(data, arguments)
    if given.regime and not given.features:
        # A stand-in forecast keeps forecast columns from being looked for.
        filled = fill_in(replace(given, mean=("",), regime=None), table.columns)
        outcomes = filled.names(given.outcome_role)
        given = replace(given, outcome=filled.names("outcome"))
        filled = replace(filled, regime=given.regime)
        # An outcome that the reference lacks as well is more likely a slip, and is refused.
        if not outcomes or (not from_arrays and _only_in_reference(outcomes, table, reference)):
            return table, _regime_only(table, filled)
    elif not from_arrays and (awaited := _awaited_outcomes(table, given, reference)):
        table = table.with_added(_EmptyColumns(dict.fromkeys(awaited, pl.String())))
        given = given.with_notes(
            f"The log has no {quoted(awaited, 3)}, so no row has an outcome yet."
        )
    return resolve(table, given)


def open_reference(data: Any, log: Table, schema: Schema, arrays: bool) -> Table:
    """The reference as a table, read as the log was. `arrays` is whether the log came as arrays.

    If so, a dict holds the reference's arrays by role. One array alone is the regime, or else
    probability integral transforms (PITs), which stand in for both forecast and outcome.
    """
    if data is None:
        raise InputError(
            "The monitor learns how much periods wander from a --reference: earlier rows with the "
            "log's columns, from a time when all was well."
        )
    with about_the_reference():
        if arrays and isinstance(data, Mapping):
            if unknown := [role for role in data if role not in ROLES]:
                raise InputError(f"{unknown[0]!r} is not a role. Name its arrays as the log's are.")
            # A number for a role has no column of its own, so it is held to the log's.
            # So are named axes.
            match_the_log = "outcome" not in data or schema.can(Ability.TAILS) or schema.roles.axes
            data = table_for(schema, data) if match_the_log else table_of(data)[0]
        elif is_array(data) and schema.roles.regime:
            data = table_for(schema, {"regime": data})
        elif is_array(data) and not schema.roles.outcome:
            data = table_for(schema, {schema.outcome_role: data})
        table = open_earlier(data, schema, log)
        for feature in schema.features:
            table.find(feature.column)
        return table


def holds_forecasts(reference: Table, schema: Schema) -> bool:
    """Whether it has the columns of the log's forecasts and outcomes."""
    try:
        column_types(reference, schema.without(*CONTEXT_ROLES))
    except InputError:
        return False
    return True


@contextmanager
def about_the_reference() -> Iterator[None]:
    """Say in any `InputError` that it is of the reference, and not of the log."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the reference: {error.message}") from None


def _only_in_reference(columns: tuple[str, ...], log: Table, reference: Any) -> bool:
    """Whether the log has none of these columns, and the reference has them all."""
    if any(names.matching(log, column) for column in columns) or is_array(reference):
        return False
    table = open_data(reference, replace(log.options.for_reference(), scheduler=None))
    return all(names.matching(table, column) for column in columns)


@dataclass(frozen=True)
class _EmptyColumns:
    schema: Mapping[str, pl.DataType]
    needs: Sequence[str] = ()

    def add(self, names: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(pl.lit(None, self.schema[name]).alias(name) for name in names)


def _awaited_outcomes(log: Table, given: Roles, reference: Any) -> list[str]:
    """The names of the reference's outcome columns, if the log has none yet; otherwise nothing."""
    if given.outcome_role != "outcome" or reference is None or is_array(reference):
        return []

    def outcomes_in(table: Table) -> list[str]:
        patterns = fill_in(given, table.columns).names("outcome")
        return [column for pattern in patterns for column in names.matching(table, pattern)]

    if outcomes_in(log) or fill_in(given, log.columns).outcome_role != "outcome":
        return []
    with about_the_reference():
        options = replace(log.options.for_reference(), scheduler=None)
        return outcomes_in(open_data(reference, options))


def _no_outcomes(arrays: Mapping[str, Any], reference: Mapping[str, Any]) -> Any:
    """Stand-in outcomes for a log of arrays: all NaN, with each row shaped as in the reference.

    None if the log has no forecast, or the reference no outcome, to take the shape from.
    """
    forecasts = [arrays[role] for role in FORECAST_ROLES if np.ndim(arrays.get(role, 0))]
    if not forecasts or "outcome" not in reference:
        return None
    return np.full((len(forecasts[0]), *np.shape(reference["outcome"])[1:]), np.nan)


def _regime_only(table: Table, roles: Roles) -> Schema:
    """A schema with no forecast or outcome, for a log of which only the regime is followed."""
    kept: dict[str, Any] = {role: getattr(roles, role) or None for role in _REGIME_ROLES}
    return Schema(Point.kind, (), Spec(), resolve_context(table, Roles(where=roles.where, **kept)))
