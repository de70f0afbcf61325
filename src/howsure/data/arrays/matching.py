"""Later rows, given as arrays by role, paired with the columns that a schema already has."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from howsure.common.text import quoted
from howsure.data.arrays.axes import refuse_too_wide
from howsure.data.arrays.blocks import (
    BLOCK_ROLES,
    NamedBlock,
    arrays_by_role,
    as_block,
    as_frame,
    by_output,
    column_names,
    event_column,
    width,
)
from howsure.data.columns.levels import quantile_levels
from howsure.data.columns.names import in_order_of
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, ROLES, number_in
from howsure.validation.arrays import as_floats, as_levels

Blocks = dict[str, NamedBlock]  # by role
Constants = dict[str, float]  # by column: a number that was given for all rows


def table_for(schema: Schema, arguments: Mapping[str, Any]) -> pl.DataFrame:
    """A frame of the arrays under the names that the schema expects."""
    return ColumnMatcher(schema).frame(arrays_by_role(arguments, schema.roles.axes)[0])


class ColumnMatcher:
    """Its methods take arrays whose rows come first: see `arrays_by_role`."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.names = {role: _expected_names(schema, role) for role in ROLES}
        self._fixed_roles = {role for track in schema.tracks for role in track.numbers}

    def frame(self, arrays: Mapping[str, Any]) -> pl.DataFrame:
        blocks, constants = self.blocks(arrays)
        return frame_of(blocks).with_columns(**{n: pl.lit(x) for n, x in constants.items()})

    def blocks(self, arrays: Mapping[str, Any]) -> tuple[Blocks, Constants]:
        if "quantile_level" in arrays and "quantiles" in arrays:
            arrays = _in_level_order(arrays, self.schema.spec.levels)
        blocks: Blocks = {}
        constants: Constants = {}
        for role, value in arrays.items():
            if role == "outcome" and self.schema.outcome_role != "outcome":
                continue
            if not (names := self.names[role]):
                raise InputError(f"This was fitted without {role}. Leave {role} out.")
            if role == "features":
                blocks[role] = _features(value, names)
            elif ROLES[role].may_be_number and (number := number_in(role, value)) is not None:
                constants |= _constants(role, names, number)
            elif role in self._fixed_roles:
                constants |= _constants(role, names, value)
            else:
                blocks[role] = self._block(role, value, names)
        if not blocks:
            raise InputError(
                "Give a table as the first argument, or the forecast as arrays by role."
            )
        return blocks, constants

    def _block(self, role: str, value: Any, names: Sequence[str]) -> NamedBlock:
        """In the order of `names`: by the columns' own names where those tell, else as given."""
        if role == "prob" and len(names) == 1:
            value = event_column(value, self.schema.roles)
        elif role in BLOCK_ROLES and len(self.schema.tracks) > 1:
            array = by_output(role, value, len(self.schema.tracks))
            value = array.reshape(len(array), array.shape[1] * array.shape[2])
        block = as_block(role, value)
        if width(block) != len(names):
            refuse_too_wide(role, value)
            raise InputError(f"{role} has {width(block)} columns, and {len(names)} are expected.")
        if isinstance(block, list) and (given_names := column_names(value)):
            by_name = dict(zip(given_names, block, strict=True))
            ordered = in_order_of(names, given_names)
            if role == "quantiles" and set(given_names) != set(names):
                ordered = _by_stated_level(given_names, self.schema.spec.levels) or ordered
            elif role == "classes":
                _refuse_other_classes(ordered, self.schema.spec.labels)
            block = [by_name[name] for name in ordered]
        return NamedBlock(names, block)


def frame_of(blocks: Blocks) -> pl.DataFrame:
    """In the order of the roles, whatever that of the keywords was."""
    columns: dict[str, pl.Series] = {}
    for role in filter(blocks.__contains__, ROLES):
        columns |= blocks[role].columns()
    return as_frame(columns)


def _expected_names(schema: Schema, role: str) -> list[str]:
    if role == "outcome":
        return list(dict.fromkeys(name for track in schema.tracks for name in track.outcome))
    if role == "features":
        return [feature.column for feature in schema.features if feature.role == "features"]
    if role not in FORECAST_ROLES:
        return list(schema.roles.names(role))
    names = [name for track in schema.tracks for name in track.columns.get(role, ())]
    # One column of degrees of freedom may serve every output.
    return list(dict.fromkeys(names)) if ROLES[role].may_be_number else names


def _in_level_order(arrays: Mapping[str, Any], fitted: tuple[float, ...]) -> dict[str, Any]:
    """With the quantiles in the order of the fitted levels, and without their own."""
    ordered = dict(arrays)
    if (given := ordered.pop("quantile_level")) is None:
        return ordered
    levels = as_levels(given, "quantile_level").round(6)
    if sorted(levels) != list(fitted) or np.shape(arrays["quantiles"])[-1:] != levels.shape:
        raise InputError(f"Give the quantiles at the fitted levels: {fitted}.")
    ordered["quantiles"] = np.take(arrays["quantiles"], np.argsort(levels), axis=-1)
    return ordered


def _by_stated_level(columns: Sequence[str], fitted: tuple[float, ...]) -> tuple[str, ...]:
    """The columns in the order of the fitted levels; none if their names state no levels."""
    try:
        by_level = {level: column for column, level in quantile_levels(columns).items()}
    except InputError:
        return ()
    if len(by_level) < len(columns):  # as in lo-80 and hi-80, where the number is a coverage
        return ()
    if set(by_level) != set(fitted):
        raise InputError(
            f"The names in quantiles state the levels {tuple(sorted(by_level))}. "
            f"Give the quantiles at the fitted levels: {fitted}."
        )
    return tuple(by_level[level] for level in fitted)


def _refuse_other_classes(columns: Sequence[str], fitted: tuple[str, ...]) -> None:
    """Names that hold some of the fitted labels must hold them all. Others go by position."""
    numbered = list(columns) == list(map(str, range(len(columns))))  # as pandas names columns
    shared = set(columns) & set(fitted)
    if shared and len(shared) < len(fitted) and not numbered:
        raise InputError(
            f"classes has the columns {quoted(columns)}. Give the fitted classes: {quoted(fitted)}."
        )


def _features(value: Any, names: Sequence[str]) -> NamedBlock:
    """By name where both the fit's and these have names, else in order."""
    block = as_block("features", value)
    fitted_with_names = names[0] not in ("features", "features_0")
    if fitted_with_names and (given_names := column_names(value)):
        columns = NamedBlock(given_names, block).columns()
        # The fit put the role before names that another role's columns had.
        columns |= {f"features {name}": column for name, column in columns.items()}
        present = [name for name in names if name in columns]
        return NamedBlock(present, [columns[name] for name in present])
    if width(block) != len(names):
        raise InputError(f"features has {width(block)} columns, and {len(names)} are expected.")
    return NamedBlock(names, block)


def _constants(role: str, names: Sequence[str], value: Any) -> Constants:
    """A number fills a role's columns. It cannot replace a number that the schema holds."""
    distinct = np.unique(as_floats(value, role))
    constants: Constants = {}
    for name in names:
        if (fixed := number_in(role, name)) is None:
            constants[name] = float(distinct[0])
        elif (distinct != fixed).any():
            raise InputError(
                f"{role} is fixed at {name} for every row, by the fit or the log. Leave {role} out "
                f"here, or give an array of {role} there too."
            )
    return constants
