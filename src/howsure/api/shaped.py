"""What `apply` adds, as arrays that lie as the input's did."""

from typing import Any

import numpy as np
import polars as pl

from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.repairs.applying.columns import (
    NOVELTY_COLUMN,
    REPAIRED,
    leading_columns,
    stem,
    stem_apart_from,
)
from howsure.tables.batches import Batches
from howsure.tables.table import Table


def as_given(table: Table, schema: Schema, extended: Batches[pl.DataFrame]) -> Any:
    """Named arrays with the new ones among them; or else a frame of the table's own sort."""
    if (stored := getattr(table, "stored", None)) is None:
        return table.to_native(extended)
    added = new_arrays(table, schema, extended.collect().get_columns()[len(table.columns) :])
    if taken := [name for name in added if name in stored]:
        raise InputError(
            f"The new variable {taken[0]!r} would overwrite one in {table.name}. "
            "Rename or remove the old one."
        )
    return stored.assign(added) if hasattr(stored, "assign") else stored | added


def new_arrays(table: Any, schema: Schema, columns: list[pl.Series]) -> dict[str, Any]:
    shape, track, outputs = table.shape, schema.tracks[0], len(schema.tracks)
    variable = table.variables.get(schema.forecast_type.roles[0])
    found: dict[str, Any] = {}
    if variable and schema.spec.labels and columns[0].name.endswith(REPAIRED):
        count = len(schema.spec.labels)
        block, columns = np.column_stack(columns[:count]), columns[count:]
        # A dimension of its own, since the input's may be labelled or ordered otherwise.
        classes = "class" + REPAIRED, schema.spec.labels
        found[variable + REPAIRED] = shape.restored(block, after=classes)
    elif variable and outputs > 1:
        own = [column for column in columns if column.name != NOVELTY_COLUMN]
        each, columns = len(own) // outputs, columns[len(own) :]
        named = schema.roles.names("outcome")
        outcome = named[0] if len(named) == 1 else "outcome"
        if own[0].name.startswith(stem(track)):  # and not a rule's `act_`
            outcome = stem_apart_from(table.variables.values(), outcome)
        for at, first in enumerate(own[:each]):
            repaired = first.name == leading_columns(track)[0] + REPAIRED
            name = variable + REPAIRED if repaired else first.name.replace(stem(track), outcome, 1)
            found[name] = shape.restored(np.column_stack(own[at::each]))
    for column in columns:
        values = (column.fill_null("") if column.dtype == pl.String else column).to_numpy()
        values = values.astype(str) if values.dtype == object else values
        rows = shape.rows or next(iter(getattr(table.stored, "dims", ())), None)
        found[column.name] = values if rows is None else (rows, values)
    return found
