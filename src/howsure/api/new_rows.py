"""The rows that a repair or a rule is asked about: a table, or else arrays by role."""

from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from howsure.data.arrays.blocks import BLOCK_ROLES, arrays_by_role
from howsure.data.arrays.matching import ColumnMatcher
from howsure.data.arrays.shape import Shape
from howsure.data.arrays.variables import ArrayTable
from howsure.data.columns.features import as_one_row
from howsure.data.opening import open_later
from howsure.data.resolve import split_options
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, ROLES
from howsure.tables.opening import open_table
from howsure.tables.table import Table
from howsure.validation.arrays import as_levels

_ONE_VALUE_A_ROW = {role for role in FORECAST_ROLES if not ROLES[role].may_be_number}
_LONE_NUMBERS = (float, int, np.float64)


def new_rows(schema: Schema, data: Any, keywords: dict[str, Any], outcomes: bool = False) -> Table:
    return shaped_rows(schema, data, keywords, outcomes)[0]


def shaped_rows(
    schema: Schema, data: Any, keywords: dict[str, Any], outcomes: bool = False
) -> tuple[Table, Shape]:
    """A table to which columns can be added, and the shape that answers are to have."""
    if data is None:
        arrays, shape = ArrayArguments(schema).arrays(keywords)
        return open_table(ColumnMatcher(schema).frame(arrays)), shape
    roles, options = split_options(keywords)
    row_dim, truth, on = (roles.pop(name, None) for name in ("rows", "truth", "on"))
    for name, value in roles.items():
        if value is not None:
            raise _known_from_the_fit(name)
    table = open_later(data, options, schema, truth, on, outcomes, row_dim)
    if not isinstance(table, ArrayTable):
        return table, Shape()
    # Coordinates are those of one file.
    return table, Shape(table.shape.axes) if table.stored is None else table.shape


class ArrayArguments:
    """The keywords of a call that has no table."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._plain_shape = Shape(schema.roles.axes)
        self._needed = dict.fromkeys(
            [role for role in schema.forecast_type.roles if role not in schema.tracks[0].numbers]
            + [role for role in ("model", "by", "features") if schema.roles.names(role)]
        )

    def arrays(self, keywords: dict[str, Any]) -> tuple[dict[str, Any], Shape]:
        """The arrays by role with their rows first, and the shape that answers are to have."""
        axes = self._schema.roles.axes
        just_the_needed = keywords.keys() == self._needed.keys()
        arrays = keywords if just_the_needed else self._checked(keywords)
        if is_one_row(arrays):
            arrays = {role: _as_one_row(role, value) for role, value in arrays.items()}
        if just_the_needed and not axes and all(map(_is_bare, arrays.values())):
            return arrays, self._plain_shape
        arrays, shape = arrays_by_role(_with_lone_numbers_listed(arrays), axes)
        if not arrays.keys() >= self._needed.keys():
            needed = " and ".join(self._needed)
            raise InputError(f"Give a table as the first argument, or {needed} as arrays.")
        # Without a named axis in the fit, answers are plain arrays.
        return arrays, shape if any(axis.name for axis in axes) else self._plain_shape

    def of_plain_row(self, row: Mapping[Any, Any]) -> dict[str, Any] | None:
        """One row's cells, by their columns' names, as arrays by role.

        It is None where they must be read as a table: in long form, or if some name is not there.
        """
        if self._schema.long_form:
            return None
        arrays: dict[str, Any] = {}
        for role, names in self._columns.items():
            if not all(map(row.__contains__, names)):
                if role in self._needed:
                    return None
                continue
            cells = [row[name] for name in names]
            if role in BLOCK_ROLES and len(self._schema.tracks) > 1:
                return None
            if all(type(cell) is float for cell in cells):
                arrays[role] = np.array([cells])
            else:
                arrays[role] = {name: [cell] for name, cell in zip(names, cells, strict=True)}
        return arrays

    @cached_property
    def _columns(self) -> dict[str, list[str]]:
        names = ColumnMatcher(self._schema).names
        return {role: names[role] for role in (*self._needed, "prediction") if names[role]}

    def _checked(self, keywords: dict[str, Any]) -> dict[str, Any]:
        roles = split_options(keywords)[0]
        arrays = {name: value for name, value in roles.items() if value is not None}
        for name in arrays:
            if name != "rows" and name not in ROLES:
                raise _known_from_the_fit(name)
        if "quantiles" in arrays and "quantile_level" in arrays:
            levels, fitted = arrays.pop("quantile_level"), self._schema.spec.levels
            if as_levels(levels, "quantile_level").round(6).tolist() != list(fitted):
                raise InputError(f"Give the quantiles at the fitted levels: {fitted}.")
        return arrays


def is_plain_row(data: Any) -> bool:
    """Whether it is a dict with one plain value for each column, and not a column of values."""
    return isinstance(data, dict) and bool(data) and all(map(_is_plain, data.values()))


def _is_plain(value: Any) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__")


def is_one_row(arrays: Mapping[str, Any]) -> bool:
    """Whether the forecast was given as lone numbers, so that the answers are lone numbers too."""
    for role, value in arrays.items():
        if role in _ONE_VALUE_A_ROW and value is not None:
            return type(value) is not np.ndarray and isinstance(value, float | Real)
    return False


def _is_bare(value: Any) -> bool:
    """Whether it has no names, index or mask, so that there is nothing to align."""
    if type(value) is list:
        return bool(value) and type(value[0]) in _LONE_NUMBERS
    return type(value) is np.ndarray and 1 <= value.ndim <= 2


def _as_one_row(role: str, value: Any) -> Any:
    if type(value) is float and role in _ONE_VALUE_A_ROW:
        return np.array([value])
    if role == "features" and value is not None:
        return as_one_row(value)
    is_column = role in ROLES and not ROLES[role].may_be_number
    return [value] if is_column and np.isscalar(value) else value


def _with_lone_numbers_listed(arrays: dict[str, Any]) -> dict[str, Any]:
    """A forecast of one row may mix its forms, as in mean=[3.2], sd=0.5."""
    forecast = {role: value for role, value in arrays.items() if role in _ONE_VALUE_A_ROW}
    lone = [
        role
        for role, value in forecast.items()
        if type(value) in _LONE_NUMBERS or (type(value) is np.ndarray and not value.ndim)
    ]
    if all(
        role in lone or (_is_bare(value) and len(value) == 1) for role, value in forecast.items()
    ):
        return arrays | {role: np.atleast_1d(arrays[role]) for role in lone}
    return arrays


def _known_from_the_fit(name: str) -> InputError:
    return InputError(
        f"Its roles are known from the fit. Leave {name} out; if a column has "
        "another name now, rename it, or give the forecast as arrays and no table."
    )
