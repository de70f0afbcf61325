"""Open a log and its reference. With a regime to show, either may lack forecasts and outcomes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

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
from howsure.roles import CONTEXT_ROLES, ROLES, Roles, outcome_role
from howsure.tables.opening import open_table
from howsure.tables.table import Table

_PLACING = ("model", "replicate", "case", "time", "regime")


def open_log(data: Any, reference: Any, arguments: Mapping[str, Any]) -> tuple[Table, Schema]:
    """The schema has no tracks where the log has a regime and no outcome."""
    roles, options = split_options(arguments)
    arrays = data is None
    scored = outcome_role(role for role in ROLES if roles.get(role) is not None)
    unlabelled = arrays and roles.get(scored) is None and roles.get("regime") is not None
    if unlabelled:
        kept = {role: roles.get(role) for role in _PLACING}
        data, roles = table_of(kept | {"outcome": np.zeros(np.shape(roles["regime"])[:1])})
        roles["outcome"] = ()
        table, given = open_table(data, options), Roles.of(roles)
    else:
        table, given = open_given(data, arguments)
    if given.regime:
        # A stand-in forecast keeps forecast columns from being looked for.
        filled = fill_in(replace(given, mean=("",), regime=None), table.columns)
        outcomes = filled.names(given.outcome_role)
        given = replace(given, outcome=filled.names("outcome"))
        filled = replace(filled, regime=given.regime)
        # An outcome that the reference lacks as well is more likely a slip, and is refused.
        if not outcomes or (
            not arrays
            and not any(_has(table, name) for name in outcomes)
            and not is_array(reference)
            and all(_has(_opened(reference, table), name) for name in outcomes)
        ):
            return table, _regime_only(table, filled)
    return resolve(table, given)


def open_reference(data: Any, log: Table, schema: Schema, arrays: bool) -> Table:
    """Beside arrays, a dict is arrays by role. One array alone is the regime, or else PITs."""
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
            own_names = "outcome" in data and not schema.can(Ability.TAILS)
            own_names &= not schema.roles.axes  # these are matched to the log's
            data = table_of(data)[0] if own_names else table_for(schema, data)
        elif is_array(data) and schema.roles.regime:
            data = table_for(schema, {"regime": data})
        elif is_array(data) and not schema.roles.outcome:
            data = table_for(schema, {schema.outcome_role: data})
        return open_earlier(data, schema, log)


def holds_forecasts(reference: Table, schema: Schema) -> bool:
    try:
        column_types(reference, schema.without(*CONTEXT_ROLES))
    except InputError:
        return False
    return True


@contextmanager
def about_the_reference() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In the reference: {error.message}") from None


def _opened(reference: Any, log: Table) -> Table:
    return open_data(reference, replace(log.options.for_reference(), scheduler=None))


def _has(table: Table, name: str) -> bool:
    return bool(names.matching(table, name))


def _regime_only(table: Table, roles: Roles) -> Schema:
    placing: dict[str, Any] = {role: getattr(roles, role) or None for role in _PLACING}
    return Schema(
        Point.kind, (), Spec(), resolve_context(table, Roles(where=roles.where, **placing))
    )
