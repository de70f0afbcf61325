"""From a caller's arguments to a table with settled roles."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from howsure.data.from_arrays import table_of
from howsure.data.resolve import resolve
from howsure.data.schema import Schema
from howsure.roles import Roles, refuse_unknown
from howsure.tables.source import ReadOptions
from howsure.tables.table import Table, open_table


def split_options(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], ReadOptions]:
    """The roles among the keywords, and the options for reading files."""
    refuse_unknown(arguments)
    roles = dict(arguments)
    options = {field.name: roles.pop(field.name, None) for field in fields(ReadOptions)}
    return roles, ReadOptions(**options)


def open_forecasts(data: Any, arguments: Mapping[str, Any]) -> tuple[Table, Schema]:
    """`data` is anything that `open_table` takes, or None where the roles are arrays."""
    roles, options = split_options(arguments)
    if data is None:
        data, roles = table_of(roles)
    table = open_table(data, options)
    return table, resolve(table, Roles.of(roles))
