"""Outcomes in a second table."""

from dataclasses import replace
from typing import Any

from howsure.data import names
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, LONG_ROLES, ROLES, Roles, number_in
from howsure.tables.opening import open_table
from howsure.tables.table import Table
from howsure.text import quoted

_SECOND = "true_"  # before the name of a column that the forecasts have too


def open_truth(data: Any, forecasts: Table) -> Table:
    try:
        return open_table(data, replace(forecasts.options, sheet=None, scheduler=None))
    except InputError as error:
        raise InputError(f"In --truth: {error.message}") from None


def with_truth(table: Table, truth: Table, roles: Roles) -> tuple[Table, Roles]:
    """The table with the truth's columns, and the roles with the keys and the outcome's name."""
    shared = {table.find(name): name for name in truth.columns if table.has(name)}
    outcomes = _outcomes(truth, roles)
    if roles.on:
        on = {table.find(name): truth.find(name) for name in roles.on}
    else:
        stated = _forecast_columns(table, roles) | set(filter(names.numbers_rows, shared))
        on = {a: b for a, b in shared.items() if a not in stated and b not in outcomes}
    if not on:
        raise InputError(
            f"{table.name} and --truth have no column in common to join on. Give the columns "
            f"that identify an outcome the same names in both. The one has "
            f"{quoted(table.columns)}, and the other {quoted(truth.columns)}."
        )
    if keyed := [name for name in outcomes if name in on.values()]:
        raise InputError(f"The column {keyed[0]!r} is the outcome. Leave it out of --on.")
    renamed = {
        name: _SECOND + name if name in shared.values() else name
        for name in truth.columns
        if name not in on.values()
    }
    if taken := [new for new in renamed.values() if table.has(new)]:
        raise InputError(f"{table.name} has a column {taken[0]!r} already. Rename or remove it.")
    if any(renamed[name] != name for name in outcomes):
        roles = replace(roles, outcome=tuple(renamed[name] for name in outcomes))
    joined = table.joined(truth, on, {new: old for old, new in renamed.items()})
    return joined, replace(roles, on=tuple(on))


def _outcomes(truth: Table, roles: Roles) -> list[str]:
    if roles.outcome is None:
        return [name for name in truth.columns if name.lower() in ROLES["outcome"].usual_names]
    own = (n if truth.has(n) else n.removeprefix(_SECOND) for n in roles.outcome)
    return [column for name in own for column in names.matching(truth, name)]


def _forecast_columns(table: Table, roles: Roles) -> set[str]:
    filled = names.fill_in(replace(roles, outcome=()), table.columns)
    return {
        column
        for role in (*FORECAST_ROLES, *LONG_ROLES)
        for name in filled.names(role)
        if number_in(role, name) is None
        for column in names.matching(table, name)
    }
