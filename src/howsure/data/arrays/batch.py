"""New rows, given as arrays by role, as `Cases`.

Numbers go straight into their forecast. Only cells that must be parsed, such as labels, dates and
text, are read as a table's are.
"""

from collections.abc import Mapping
from typing import Any, TypeGuard

import numpy as np
import polars as pl

from howsure.data.arrays.blocks import Block, NamedBlock
from howsure.data.arrays.matching import Blocks, ColumnMatcher, Constants, frame_of
from howsure.data.cases import Cases
from howsure.data.checks import ValueChecker, all_finite
from howsure.data.columns.binding import column_types
from howsure.data.columns.fractions import could_be_fractions, question_fraction_arrays
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.maths.types import Floats
from howsure.roles import FORECAST_ROLES, number_in
from howsure.tables.column import Locator
from howsure.tables.opening import open_table
from howsure.tables.steps.column_types import Number
from howsure.validation.arrays import Numbers

_FLOAT64 = np.dtype(np.float64)
_ROWS_FROM_ZERO = Locator((("row", ""),))


class ArrayReader:
    """Whatever follows from the schema alone is worked out once, so a row takes microseconds.

    `fitted` has every role that may be given, and `schema` those that are read.
    """

    def __init__(self, fitted: Schema, schema: Schema) -> None:
        self._schema = schema
        self._matcher = ColumnMatcher(fitted)
        self._checker = ValueChecker(schema, _ROWS_FROM_ZERO)
        self._could_be_fractions = could_be_fractions(schema.roles)
        self._no_context = Cases.blank(schema)
        self._context_schema = schema.without(*FORECAST_ROLES)
        self._context_roles = list(filter(schema.roles.names, ("model", "by", "prediction")))
        # For each forecast role and each track, its columns' positions in the role's block.
        self._positions = {
            role: _positions_by_track(schema, role, self._matcher.names[role])
            for role in schema.forecast_type.roles
        }
        self._first_role = schema.forecast_type.roles[0]
        has_context = self._context_roles or schema.features
        is_parsed = schema.roles.percent or schema.tracks[0].numbers
        has_blocks = any(len(self._matcher.names[role]) > 1 for role in self._positions)
        self._takes_vectors = not (has_context or is_parsed or has_blocks)

    def read(self, arrays: Mapping[str, Any]) -> tuple[Cases, bool]:
        """The cases, and True where they are known to have a forecast in every row and track."""
        blocks: Blocks = {}
        values = self._ready_values(arrays)
        if values is None:
            blocks, constants = self._matcher.blocks(arrays)
            values = self._values(blocks, constants)
        finite = all(map(all_finite, values.values()))
        if self._could_be_fractions:
            question_fraction_arrays(self._schema.roles, values)

        tracks = self._schema.tracks
        if len(tracks) == 1:
            forecasts = [self._checker.forecast(tracks[0], values, finite)]
        else:
            values = {role: np.asfortranarray(block) for role, block in values.items()}
            forecasts = []
            for index, track in enumerate(tracks):
                columns = {role: values[role][:, at[index]] for role, at in self._positions.items()}
                forecasts.append(self._checker.forecast(track, columns, finite))
        context = self._no_context
        if self._context_roles or self._schema.features:
            context = Cases.blank(self._schema, self._context(blocks))
        return context.with_forecast(*forecasts, rows=len(values[self._first_role])), finite

    def _ready_values(self, arrays: Mapping[str, Any]) -> dict[str, Floats] | None:
        """Where the forecast is all there is, as equally long float64 vectors. Else None."""
        if not self._takes_vectors or arrays.keys() != self._positions.keys():
            return None
        values, shape = {}, getattr(arrays[self._first_role], "shape", ())
        if len(shape) != 1 or 0 in shape:
            return None
        for role, vector in arrays.items():
            if type(vector) is not np.ndarray or vector.dtype != _FLOAT64 or vector.shape != shape:
                return None
            values[role] = vector[:, None]
        return values

    def _values(self, blocks: Blocks, constants: Constants) -> dict[str, Floats]:
        """Each forecast role's (rows, columns)."""
        rows = _row_count(blocks)
        return {
            role: self._numbers(blocks[role])
            if role in blocks
            else _repeated(role, self._matcher.names[role], constants, rows)
            for role in self._positions
        }

    def _numbers(self, named: NamedBlock) -> Floats:
        """(rows, columns), with NaN for what is missing."""
        block, percent = named.block, self._schema.roles.percent
        if not percent:  # the parser moves a decimal point exactly, as dividing by 100 does not
            if not isinstance(block, list):
                return block.astype(np.float64, copy=False)
            if all(column.dtype.is_numeric() for column in block):
                return np.array([column.cast(pl.Float64).to_numpy() for column in block]).T
        types = {f"{at}": Number(name, percent) for at, name in enumerate(named.names)}
        parsed = open_table(pl.DataFrame(named.columns())).read(types).collect()
        return parsed[list(types)].to_numpy()

    def _context(self, blocks: Blocks) -> pl.DataFrame:
        """The typed frame of the models, groups, predictions and features."""
        schema = self._context_schema
        if not schema.features:  # a feature may be any role's column
            blocks = {role: blocks[role] for role in self._context_roles}
            if self._context_roles == ["by"] and _holds_integers(by := blocks["by"].block):
                return pl.DataFrame(dict(zip(schema.keys("by"), by.T, strict=True)))
        table = open_table(frame_of(blocks))
        frame = table.read(column_types(table, schema)).collect()
        self._checker.check_context(frame)
        return frame


def _holds_integers(block: Block) -> TypeGuard[Numbers]:
    """Groups that are numbered need no parsing."""
    return not isinstance(block, list) and block.dtype == np.int64


def _row_count(blocks: Blocks) -> int:
    counts: set[int] = set()
    for _, block in blocks.values():
        if isinstance(block, list):
            counts.update(map(len, block))
        else:
            counts.add(len(block))
    # The frame refuses columns that differ in length, by their names.
    rows = counts.pop() if len(counts) == 1 else frame_of(blocks).height
    if not rows:
        raise InputError("There are no rows in the table.")
    return rows


def _repeated(role: str, names: list[str], constants: Constants, rows: int) -> Floats:
    """A role with one number for all rows: that given now, or that which the schema holds."""
    numbers = [constants.get(name, number_in(role, name)) for name in names]
    if None in numbers:
        raise InputError(f"Give {role} too: the fit had a column of it for some outputs.")
    return np.full((rows, len(numbers)), numbers)


def _positions_by_track(schema: Schema, role: str, names: list[str]) -> list[slice]:
    """A track's members or quantiles lie next to each other."""
    position = {name: index for index, name in enumerate(names)}
    ends = ((track.columns[role][0], track.columns[role][-1]) for track in schema.tracks)
    return [slice(position[first], position[last] + 1) for first, last in ends]
