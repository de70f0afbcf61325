"""The columns of a new table that had a role in a fit."""

from contextlib import suppress
from dataclasses import replace

from howsure.data.cases import cells_for
from howsure.data.dataset import CONTEXT
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.tables.column_types import ColumnType, Time
from howsure.tables.table import Table


def role_cells(table: Table, schema: Schema, time: str | None) -> dict[str, ColumnType]:
    """The forecast as it is written, the other roles that the table has, and the column `time`."""
    schema = replace(schema, roles=replace(schema.roles, percent=False, positive=None))
    cells: dict[str, ColumnType] = {"clock": Time(time)} if time else {}
    cells |= cells_for(table, schema, ())
    for role in CONTEXT:
        with suppress(InputError):
            cells |= cells_for(table, schema, [role])
    return cells
