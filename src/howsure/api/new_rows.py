"""The rows that a repair or a rule is asked about."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from howsure.data.arrays.axes import Shape
from howsure.data.arrays.by_role import shaped_table_for
from howsure.data.columns.features import as_one_row
from howsure.data.opening import open_arranged
from howsure.data.resolve import split_options
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, ROLES
from howsure.tables.opening import open_table
from howsure.tables.table import Table
from howsure.validation.arrays import as_levels

_STATING = {role for role in FORECAST_ROLES if not ROLES[role].may_be_number}


def new_rows(schema: Schema, data: Any, keywords: dict[str, Any], outcomes: bool = False) -> Table:
    return shaped_rows(schema, data, keywords, outcomes)[0]


def shaped_rows(
    schema: Schema, data: Any, keywords: dict[str, Any], outcomes: bool = False
) -> tuple[Table, Shape]:
    """With the shape that answers are to have."""
    roles, options = split_options(keywords)
    rows = roles.pop("rows", None)
    truth, on = (None if data is None else roles.pop(name, None) for name in ("truth", "on"))
    for role, value in roles.items():
        if value is not None and (data is not None or role not in ROLES):
            raise InputError(
                f"Its roles are known from the fit. Leave {role} out; if a column has "
                "another name now, rename it, or give the forecast as arrays and no table."
            )
    if data is not None:
        table = open_arranged(data, options, schema, truth, on, outcomes, rows)
        shape = getattr(table, "shape", Shape())
        # Labels are one file's, and a flat table has no axes.
        whole = getattr(table, "stored", None) is not None
        return table, shape if whole else Shape(shape.axes)
    if roles.get("quantiles") is not None and roles.get("quantile_level") is not None:
        given = as_levels(roles.pop("quantile_level"), "quantile_level")
        if given.round(6).tolist() != list(schema.spec.levels):
            raise InputError(f"Give the quantiles at the fitted levels: {schema.spec.levels}.")
    needed = [
        *(r for r in schema.forecast_type.roles if r not in schema.tracks[0].numbers),
        *(r for r in ("model", "by", "features") if schema.roles.names(r)),
    ]
    if any(roles.get(role) is None for role in needed):
        raise InputError(
            f"Give a table as the first argument, or {' and '.join(needed)} as arrays."
        )
    if is_one_row(roles):
        roles = {role: _as_rows(role, value) for role, value in roles.items()}
    frame, shape = shaped_table_for(schema, roles | {"rows": rows})
    # Without a named axis in the fit, answers are plain arrays.
    return open_table(frame), shape if any(a.name for a in schema.roles.axes) else Shape(
        schema.roles.axes
    )


def is_one_row(arrays: Mapping[str, Any]) -> bool:
    """Whether the forecast was given as lone numbers, so that the answers are lone numbers too."""
    for role, value in arrays.items():
        if role in _STATING and value is not None:
            return not isinstance(value, np.ndarray) and isinstance(value, Real)
    return False


def _as_rows(role: str, value: Any) -> Any:
    if role == "features" and value is not None:
        return as_one_row(value)
    return [value] if np.isscalar(value) and not ROLES[role].may_be_number else value
