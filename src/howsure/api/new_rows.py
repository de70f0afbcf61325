"""The rows that a repair or a rule is asked about: a table, one row, or else arrays by role."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any, cast

import numpy as np

from howsure.data.arrays.blocks import arrays_by_role
from howsure.data.arrays.matching import ColumnMatcher, table_for
from howsure.data.arrays.row import (
    Row,
    RowReader,
    as_table,
    holds_only_cells,
    is_plain_row,
    require_cells,
)
from howsure.data.arrays.shape import Shape
from howsure.data.arrays.variables import ArrayTable
from howsure.data.columns.features import as_one_row, describes_one_row
from howsure.data.dataset import Dataset
from howsure.data.opening import open_later
from howsure.data.resolve import split_options
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.maths.types import Floats
from howsure.repairs.novelty import NoveltyTest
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
    if is_plain_row(data):
        require_cells(data, schema)
        data = as_table(data)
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
        self.plain_shape = Shape(schema.roles.axes)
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
            return arrays, self.plain_shape
        arrays, shape = arrays_by_role(_with_lone_numbers_listed(arrays), axes)
        if not arrays.keys() >= self._needed.keys():
            needed = " and ".join(self._needed)
            raise InputError(f"Give a table as the first argument, or {needed} as arrays.")
        # Without a named axis in the fit, answers are plain arrays.
        return arrays, shape if any(axis.name for axis in axes) else self.plain_shape

    def as_row(self, keywords: Mapping[str, Any]) -> Row | None:
        """One row's plain values, by the fit's columns. None if the keywords hold anything else."""
        if not (self._columns and keywords.keys() == self._needed.keys() and is_one_row(keywords)):
            return None
        row: dict[str, Any] = {}
        for role, names in self._columns.items():
            value = keywords[role]
            if role == "features" and isinstance(value, dict) and value.keys() >= set(names):
                row |= {name: value[name] for name in names}
            elif role == "features" and type(value) in (list, tuple) and len(value) == len(names):
                row |= dict(zip(names, value, strict=True))
            elif len(names) == 1 and (role not in FORECAST_ROLES or type(value) in _LONE_NUMBERS):
                row[names[0]] = value
            else:
                return None
        return row if holds_only_cells(row) else None

    @cached_property
    def _columns(self) -> dict[str, list[str]]:
        """By needed role. Empty if there is only a forecast, or if two roles share a column."""
        if not (self._schema.grouped or self._schema.features):
            return {}
        names = ColumnMatcher(self._schema).names
        listed = [name for role in self._needed for name in names[role]]
        if len(set(listed)) < len(listed):
            return {}
        return {role: names[role] for role in self._needed}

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


class NoveltyOfRows:
    """The `novelty` of a repair or a rule, which reads only the rows' features."""

    def __init__(self, schema: Schema, test: NoveltyTest | None) -> None:
        if test is None:
            raise InputError("novelty() compares features, and this has none. Fit with --features.")
        self._schema, self._test = schema, test
        features = tuple(feature for feature in schema.features if feature.role != "by")
        self._features_only = replace(
            schema.without(*ROLES.keys() - {"features"}), features=features
        )
        self._reader = RowReader(self._features_only)

    def __reduce__(self) -> tuple[Any, ...]:
        return NoveltyOfRows, (self._schema, self._test)  # without the labels that it has read

    def p_values(self, data: Any, arrays: dict[str, Any]) -> Floats:
        """(rows,), or a lone number for one row."""
        features = arrays.get("features")
        row = features if data is None else None if arrays else data
        if is_plain_row(row) and self._reader.can_read(row):
            return cast(Floats, self._test.p_values(self._reader.read(row)[0]).item())
        schema, one_row = self._features_only, is_plain_row(data)
        if data is None:
            one_row = is_one_row(arrays) or describes_one_row(features, schema.features)
            features = as_one_row(features) if one_row else features
            data, arrays = table_for(schema, {"features": features}), {}
        cases = Dataset.read(new_rows(self._schema, data, arrays), schema).collect()
        p_values = self._test.p_values(cases)
        return cast(Floats, p_values.item() if one_row else p_values)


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
