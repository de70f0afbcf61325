"""The columns of a new table that had a role in a fit."""

from contextlib import suppress
from dataclasses import replace

from howsure.errors import InputError
from howsure.tables.binding import cells_for
from howsure.tables.cells import Cell, Time
from howsure.tables.layout import Layout
from howsure.tables.rows import CONTEXT
from howsure.tables.sources import Table


def role_cells(table: Table, layout: Layout, time: str | None) -> dict[str, Cell]:
    """The forecast as it is written, the other roles that the table has, and the column `time`."""
    layout = replace(layout, roles=replace(layout.roles, percent=False, positive=None))
    cells: dict[str, Cell] = {"clock": Time(time)} if time else {}
    cells |= cells_for(table, layout, ())
    for role in CONTEXT:
        with suppress(InputError):
            cells |= cells_for(table, layout, [role])
    return cells
