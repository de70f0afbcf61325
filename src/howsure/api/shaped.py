"""What `apply` adds, as arrays with the axes of the input's."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from howsure.data.arrays.replacing import with_columns
from howsure.data.arrays.row import Row
from howsure.data.arrays.variables import ArrayTable
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.repairs.applying.columns import (
    NOVELTY_COLUMN,
    REPAIRED,
    leading_columns,
    stem,
    stem_apart_from,
)
from howsure.repairs.replacing.table import Replacement
from howsure.tables.batches import Batches
from howsure.tables.table import Table


def as_given(table: Table, schema: Schema, extended: Batches[pl.DataFrame]) -> Any:
    """Named arrays with the new ones among them; or else a frame of the table's own sort."""
    if not isinstance(table, ArrayTable) or table.stored is None:
        return table.to_native(extended)
    stored = table.stored
    added = new_arrays(table, schema, extended.collect().get_columns()[len(table.columns) :])
    if taken := [name for name in added if name in stored]:
        raise InputError(
            f"The new variable {taken[0]!r} would overwrite one in {table.name}. "
            "Rename or remove the old one."
        )
    return stored.assign(added) if hasattr(stored, "assign") else stored | added


def with_new_cells(row: Row, extended: pl.DataFrame) -> dict[str, Any]:
    """A row of plain values as it was given, with the cells that its table has gained."""
    return dict(row) | extended[:, len(row) :].row(0, named=True)


def as_replaced(table: Table, schema: Schema, replacement: Replacement) -> Any:
    """Named arrays with the repaired values in place; or else a frame of the table's own sort."""
    if not isinstance(table, ArrayTable) or table.stored is None:
        return table.to_native(replacement.batches, replacement.columns)
    frame = replacement.batches.collect()
    return with_columns(table, schema, [frame[name] for name in replacement.columns])


def new_arrays(table: ArrayTable, schema: Schema, columns: list[pl.Series]) -> dict[str, Any]:
    """The new columns as variables. Those of a class or an output each are gathered into one."""
    shape = table.shape
    forecast = table.variables.get(schema.forecast_type.roles[0])
    arrays: dict[str, Any] = {}
    if forecast and schema.spec.labels and columns[0].name.endswith(REPAIRED):
        count = len(schema.spec.labels)
        by_class, columns = np.column_stack(columns[:count]), columns[count:]
        # A dimension of its own, since the input's may be labelled or ordered otherwise.
        classes = "class" + REPAIRED, schema.spec.labels
        arrays[forecast + REPAIRED] = shape.restored(by_class, after=classes)
    elif forecast and len(schema.tracks) > 1:
        by_output = [column for column in columns if column.name != NOVELTY_COLUMN]
        arrays = _over_outputs(table, schema, forecast, by_output)
        columns = columns[len(by_output) :]
    row_dim = shape.rows or next(iter(getattr(table.stored, "dims", ())), None)
    for column in columns:
        values = column_array(column)
        arrays[column.name] = values if row_dim is None else (row_dim, values)
    return arrays


def column_array(column: pl.Series) -> NDArray[Any]:
    """Text has "" for an empty cell."""
    values = (column.fill_null("") if column.dtype == pl.String else column).to_numpy()
    return values.astype(str) if values.dtype == object else values


def _over_outputs(
    table: ArrayTable, schema: Schema, forecast: str, columns: list[pl.Series]
) -> dict[str, Any]:
    """`columns` has the same few for each output in turn. The first output's give the names."""
    track, per_output = schema.tracks[0], len(columns) // len(schema.tracks)
    outcomes = schema.roles.names("outcome")
    outcome = outcomes[0] if len(outcomes) == 1 else "outcome"
    if columns[0].name.startswith(stem(track)):  # and not a rule's `act_`
        outcome = stem_apart_from(table.variables.values(), outcome)
    arrays = {}
    for position, column in enumerate(columns[:per_output]):
        if column.name == leading_columns(track)[0] + REPAIRED:
            name = forecast + REPAIRED
        else:
            name = column.name.replace(stem(track), outcome, 1)
        by_output = [column_array(column) for column in columns[position::per_output]]
        arrays[name] = table.shape.restored(np.column_stack(by_output))
    return arrays
