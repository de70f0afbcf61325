"""The first rows, given as arrays by role, as the table that a user could have saved instead.

A report, a saved repair and the columns that `apply` adds all show these columns' names.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from howsure.data.arrays.blocks import (
    BLOCK_ROLES,
    NamedBlock,
    arrays_by_role,
    as_block,
    as_frame,
    by_output,
    column_names,
    event_column,
    nested_array,
    width,
)
from howsure.data.arrays.shape import output_names
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, PLAIN_SCALE, ROLES, Roles, number_in, outcome_role
from howsure.validation.arrays import as_floats

_Columns = dict[str, pl.Series]


def table_of(arguments: Mapping[str, Any]) -> tuple[pl.DataFrame, dict[str, Any]]:
    """A frame of the arrays, and the same arguments with each role naming its columns."""
    df_is_a_table = hasattr(arguments.get("df"), "columns")
    if df_is_a_table and isinstance(arguments.get("outcome"), str | None):
        raise InputError("df is the degrees of freedom. Give the table as the first argument.")
    arrays, shape = arrays_by_role(arguments)
    scored = outcome_role(arrays)
    if scored != "outcome":
        arrays.pop("outcome", None)
    if scored not in arrays:
        raise InputError("Give a table as the first argument, or outcome=... as an array.")

    # Every role that was not given is turned off, so that none is guessed from a name.
    roles = {**arguments, **dict.fromkeys(ROLES, ()), "axes": shape.axes}
    for role in list(arrays):
        if number_in(role, arrays[role]) is not None:
            roles[role] = str(arrays.pop(role))
    levels = arrays.pop("quantile_level", None) if "quantiles" in arrays else None
    if "prob" in arrays and width(as_block(scored, arrays[scored])) == 1:
        scale = Roles.of({name: roles.get(name) for name in (*PLAIN_SCALE, "positive")})
        arrays["prob"] = event_column(arrays["prob"], scale)
    arrays = _with_shared_names(arrays)

    columns = _named_columns(scored, arrays.pop(scored))
    if len(shape.axes) > 1:
        columns = dict(zip(output_names(scored, shape.axes), columns.values(), strict=True))
    roles[scored] = outputs = list(columns)
    several_outputs = len(outputs) > 1 and "classes" not in arrays
    for role, value in arrays.items():
        if several_outputs and role in BLOCK_ROLES:
            added, roles[role] = _columns_by_output(role, value, outputs, levels)
        else:
            added = _named_columns(role, value, levels)
            while any(name in columns or number_in(role, name) is not None for name in added):
                added = {f"{role} {name}": column for name, column in added.items()}
            roles[role] = list(added)
        columns |= added
    return as_frame(columns), roles


def _with_shared_names(arrays: dict[str, Any]) -> dict[str, Any]:
    """Columns pair by name. So a bare array takes a named one's names, and pairs by position."""
    paired_roles = [role for role in arrays if role in ("outcome", *FORECAST_ROLES)]
    names = next(filter(None, (column_names(arrays[role]) for role in paired_roles)), [])
    if len(names) < 2:
        return arrays
    named = dict(arrays)
    for role in paired_roles:
        value = arrays[role]
        if role not in ("members", "quantiles") and not column_names(value):
            array = value if hasattr(value, "shape") else nested_array(role, value)
            if array.shape[1:] == (len(names),):
                named[role] = {f"{role} {name}": array[:, i] for i, name in enumerate(names)}
    return named


def _named_columns(role: str, value: Any, levels: Any = None) -> _Columns:
    """Under their own names if they have any, and else named after the role."""
    block = as_block(role, value)
    if isinstance(value, Mapping) or hasattr(value, "columns"):
        names: Sequence[str] = column_names(value)
    elif width(block) == 1 and role != "quantiles":
        names = [role]
    else:
        names = _numbered_names(role, width(block), levels)
    return NamedBlock(names, block).columns()


def _columns_by_output(
    role: str, value: Any, outputs: Sequence[str], levels: Any
) -> tuple[_Columns, list[str]]:
    """Every output's members or quantiles, and the patterns that name them: {} is the output."""
    array = by_output(role, value, len(outputs))
    suffixes = _numbered_names(role, array.shape[2], levels)
    columns: _Columns = {}
    for position, output in enumerate(outputs):
        names = [f"{output} {suffix}" for suffix in suffixes]
        columns |= NamedBlock(names, array[:, position]).columns()
    return columns, [f"{{}} {suffix}" for suffix in suffixes]


def _numbered_names(role: str, count: int, levels: Any) -> list[str]:
    if role != "quantiles":
        return [f"{role}_{index}" for index in range(count)]
    stated = np.empty(0) if levels is None else as_floats(levels, "quantile_level").ravel()
    if len(stated) != count or len(set(stated)) != count:
        raise InputError(
            f"quantiles has {count} columns. Give the level of each as quantile_level=[...], "
            "or give quantiles as a dict from level to values."
        )
    return [f"q{level:.7g}" for level in stated]
