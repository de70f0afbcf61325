"""Put a table's columns back into the named arrays that they were read from.

A variable is "wide" if it has several values a row, which become several columns.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from howsure.data.arrays.variables import ArrayTable, later_table
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.maths.types import Floats
from howsure.tables.formats.arrays import Arrays
from howsure.tables.table import Table
from howsure.validation.netcdf import STORAGE_ATTRIBUTES, decoded, is_labelled


def variable_of_column(table: ArrayTable, schema: Schema, columns: Sequence[str]) -> dict[str, str]:
    wide = {
        column: table.variables[role]
        for track in schema.tracks
        for role, names in track.columns.items()
        if role in table.variables
        for column in names
    }
    return {column: wide.get(column, column) for column in columns}


def with_columns(table: ArrayTable, schema: Schema, columns: Sequence[pl.Series]) -> Any:
    """The table's arrays, with these columns' values, and their axes and labels as they were.

    To find where each cell came from, arrays that hold their own positions are read as these were.
    """
    variable_of = variable_of_column(table, schema, [column.name for column in columns])
    old = {name: decoded(table.stored[name]) for name in variable_of.values()}
    for name, variable in old.items():
        cells = sum(len(column) for column in columns if variable_of[column.name] == name)
        if cells != variable.size:
            raise InputError(
                f"Only a part of {name!r} in {table.name} is the forecast, so --replace cannot "
                "write it. Give the event's probability alone, or leave --replace out."
            )
    numbered = {name: np.arange(variable.size, dtype=float) for name, variable in old.items()}
    source = Arrays(_assigned(table.stored, old, numbered), table.name)
    reread = later_table(Table([source], table.options), schema, table.shape.rows)
    positions = reread.stored_rows(list(variable_of))

    new = {name: np.empty(variable.size, _float_type(variable)) for name, variable in old.items()}
    for column in columns:
        at = positions[column.name].to_numpy().astype(np.intp)
        new[variable_of[column.name]][at] = column.to_numpy()
    return _assigned(table.given, old, new)


def _float_type(variable: Any) -> type:
    return np.float32 if variable.dtype == np.float32 else np.float64


def _assigned(stored: Any, old: dict[str, Any], flat: dict[str, Floats]) -> Any:
    """With these values. They are stored plainly: the old packing and range may not hold them."""
    arrays: dict[str, Any] = {}
    for name, variable in old.items():
        arrays[name] = flat[name].reshape(variable.shape)
        if is_labelled(variable):
            kept = {k: v for k, v in variable.attrs.items() if k not in STORAGE_ATTRIBUTES}
            arrays[name] = (variable.dims, arrays[name], kept)
    return stored.assign(arrays) if hasattr(stored, "assign") else stored | arrays
