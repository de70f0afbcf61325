"""The series that tell whether the rows resemble a reference: the regime, or else the outcome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Number
from typing import Any, Self

import numpy as np
import polars as pl

from howsure.data.cases import TypedFrame, context_cells, keys_of
from howsure.data.from_arrays import table_for
from howsure.data.schema import Schema, Track
from howsure.errors import InputError
from howsure.maths.types import Floats
from howsure.tables.source import ReadOptions
from howsure.tables.table import Table, open_table


def regime_series(
    schema: Schema, track: Track, regimes: Sequence[Floats], outcome: Floats
) -> Iterator[tuple[str, Floats]]:
    """Named series. Class labels have no order, so each class is a 0/1 series of its own."""
    if regimes:
        yield from zip(map(repr, schema.roles.names("regime")), regimes, strict=True)
    elif schema.spec.labels:
        for index, label in enumerate(schema.spec.labels):
            yield f"class {label}", np.where(np.isnan(outcome), np.nan, outcome == index)
    else:
        yield repr(track.outcome[0]), outcome


@dataclass(frozen=True)
class ReferenceRows:
    """The reference in time order, one row a case. It needs only the series' own columns."""

    schema: Schema
    frame: pl.DataFrame
    table: Table

    @classmethod
    def read(
        cls, data: Any, schema: Schema, options: ReadOptions, where: str | None = None
    ) -> Self:
        needed = "regime" if schema.roles.regime else "outcome"
        if is_array(data):
            data = table_for(schema, {needed: data})
        table = open_table(data, replace(options.for_reference(), scheduler=None))
        present = {column.lower() for column in table.columns}

        def has(role: str) -> bool:
            names = schema.roles.names(role)
            return bool(names) and all(name.lower() in present for name in names)

        try:
            cells = context_cells(table, schema, [needed, *filter(has, ("time", "case", "by"))])
        except InputError as error:
            raise InputError(
                f"The reference must hold the {needed}. {error.message} To compare another "
                "column, name it with --regime."
            ) from None
        frame = table.read(cells, where).collect()
        if has("time"):
            frame = frame.sort("time", maintain_order=True, nulls_last=True)
        copied = has("model") or has("replicate") or has("quantile_level")
        case = keys_of(schema, "case") if has("case") else ["time"] * (copied and has("time"))
        if case:
            # Rows of one case that state different values are not copies of each other.
            frame = frame.unique(list(cells), keep="first", maintain_order=True)
        return cls(schema, frame, table)

    @cached_property
    def groups(self) -> dict[tuple[Any, ...], pl.DataFrame]:
        """Each group's own rows, where the reference has the columns that tell them."""
        keys = [key for key in keys_of(self.schema, "by") if key in self.frame.columns]
        return self.frame.partition_by(keys, as_dict=True) if keys else {}

    def series(self, track: Track, group: tuple[Any, ...] | None) -> dict[str, Floats]:
        typed = TypedFrame(self.frame if group is None else self.groups[group], self.table.locate)
        found = regime_series(self.schema, track, typed.regimes(self.schema), typed.outcomes(track))
        return {name: values[~np.isnan(values)] for name, values in found}


def is_array(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return not data or isinstance(data[0], Number | np.bool_ | list)
    return hasattr(data, "dtype")
