"""Read the reference (past rows with outcomes), which settles the roles, and then the new rows.

A role is what a column or array is used as. A schema is the roles, resolved against the columns.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from howsure.common.text import quoted
from howsure.data.arrays.matching import table_for
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.opening import open_first, open_pending
from howsure.data.reference import is_array
from howsure.data.resolve import open_given, resolve, split_options
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, ROLES, Roles
from howsure.tables.opening import open_table
from howsure.tables.table import Table

# Past these sizes the rows are sampled. More would take more memory, and refine the figures little.
_MOST_NEW_ROWS, _MOST_REFERENCE_ROWS, _MOST_VALUES = 1_000_000, 250_000, 30_000_000
# New rows need not have these, which only tell which rows are dependent.
_OPTIONAL_ROLES = ("time", "cluster", "case", "replicate", "prediction")


class OpenedRows(NamedTuple):
    """A table, and its rows in memory: all, or a sample of the `total`."""

    table: Table
    cases: Cases
    total: int


def open_reference(
    reference: Any, arguments: Mapping[str, Any], where: str | None, arrays: bool
) -> OpenedRows:
    """Where the new rows are `arrays`, the reference is a dict of arrays by role."""
    if reference is None or is_array(reference) or (arrays and not isinstance(reference, Mapping)):
        raise InputError(
            "An estimate needs a --reference: past rows with the same forecasts and features, and "
            "their outcomes. Beside a table, give a table. Beside arrays, give a dict of arrays by "
            "role, such as {'outcome': y, 'prob': p}."
        )
    roles, options = split_options({**arguments, "where": where})
    with _about("the reference"):
        if arrays:
            if unknown := [role for role in reference if role not in ROLES]:
                raise InputError(f"{unknown[0]!r} is not a role. Name its arrays as the new ones.")
            shared = {role: roles.get(role) for role in ("df", "quantile_level")}
            settings = {name: value for name, value in roles.items() if name not in ROLES}
            table, given = open_given(None, asdict(options) | settings | shared | dict(reference))
        else:
            options = replace(options.for_reference(), scheduler=None)
            table, given = open_first(reference, options, Roles.of(roles), roles.get("truth"))
        table, schema = resolve(table, given)
        if schema.roles.joint:
            raise InputError("Each output gets its own estimate. Leave --joint out.")
        return _in_memory(table, schema.to_judge(), _MOST_REFERENCE_ROWS)


def open_new(data: Any, arguments: Mapping[str, Any], schema: Schema) -> OpenedRows:
    """`schema` is the reference's. No outcome is read."""
    roles, options = split_options(arguments)
    with _about("the new rows"):
        if data is None:
            table = open_table(table_for(schema, _arrays_among(roles, schema)), options)
        else:
            table = open_pending(data, options, schema, roles.get("rows"))
        if lacking := [one.column for one in schema.features if not table.has(one.column)]:
            raise InputError(
                f"They lack {quoted(lacking, 5)}, which the reference has among its --features. "
                "Add each such column, or name only the features that both have."
            )
        absent = [r for r in _OPTIONAL_ROLES if not all(map(table.has, schema.roles.names(r)))]
        schema = schema.without("outcome", schema.outcome_role, *absent)
        schema = schema.with_roles(where=roles.get("where"), reading="")
        return _in_memory(table, replace(schema, guessed=(), case_keys=()), _MOST_NEW_ROWS)


def _arrays_among(roles: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """The new rows' arrays, each of which the reference must have too."""
    given = {role: value for role, value in roles.items() if role in ROLES and value is not None}
    arrays = {}
    for role, value in given.items():
        if schema.roles.names(role) or role == "quantile_level":
            arrays[role] = value
        else:
            raise InputError(f"They have {role}, and the reference does not. Add it to that dict.")
    needed = (*FORECAST_ROLES, "model", "by", "weight", "features")
    for role in filter(schema.roles.names, needed):
        if role not in (*arrays, *schema.tracks[0].numbers, schema.outcome_role):
            raise InputError(f"The reference has {role}, and they do not. Give {role}=... too.")
    return arrays


def _in_memory(table: Table, schema: Schema, most_rows: int) -> OpenedRows:
    dataset = Dataset.read(table, schema)
    tracks = dataset.schema.tracks
    width = len(schema.features) + sum(len(track.read_columns) + 1 for track in tracks)
    return OpenedRows(table, *dataset.sample(min(most_rows, _MOST_VALUES // width)))


@contextmanager
def _about(rows: str) -> Iterator[None]:
    """Say in any `InputError` which rows it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {rows}: {error.message}") from None
