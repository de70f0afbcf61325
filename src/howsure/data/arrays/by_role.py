"""Arrays given by role, as the table that a user could have saved instead."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from howsure.data.arrays.axes import Shape, arranged, output_names
from howsure.data.columns.names import in_order_of
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.maths.scores import allowed_rounding
from howsure.maths.types import Floats
from howsure.roles import FORECAST_ROLES, PLAIN_SCALE, ROLES, Roles, number_in, outcome_role
from howsure.tables.formats.frames import series_of
from howsure.validation.arrays import (
    as_floats,
    as_levels,
    as_numbers,
    refuse,
    same_index,
    untracked,
)

_BLOCK_ROLES = tuple(name for name, role in ROLES.items() if role.columns == "block")

Columns = dict[str, pl.Series]


def table_of(given: Mapping[str, Any]) -> tuple[pl.DataFrame, dict[str, Any]]:
    """A frame of the arrays, and the same roles naming its columns."""
    if hasattr(given.get("df"), "columns") and isinstance(given.get("outcome"), str | None):
        raise InputError("df is the degrees of freedom. Give the table as the first argument.")
    arrays, shape = _arrays(given)
    if (leading := outcome_role(arrays)) != "outcome":
        arrays.pop("outcome", None)
    if leading not in arrays:
        raise InputError("Give a table as the first argument, or outcome=... as an array.")
    roles = {role: value for role, value in given.items() if role not in ROLES}
    roles |= dict.fromkeys(ROLES, ()) | {"axes": shape.axes}
    roles |= {role: str(arrays.pop(role)) for role in _given_numbers(arrays)}
    levels = arrays.pop("quantile_level", None) if "quantiles" in arrays else None
    if "prob" in arrays and len(_named(leading, arrays[leading])) == 1:
        scale = Roles.of({name: roles.get(name) for name in (*PLAIN_SCALE, "positive")})
        arrays["prob"] = _of_the_event(arrays["prob"], scale)
    arrays = _sharing_names(arrays)
    columns = _named(leading, arrays.pop(leading))
    if len(shape.axes) > 1:
        columns = dict(zip(output_names(leading, shape.axes), columns.values(), strict=True))
    roles[leading] = outputs = list(columns)
    several = len(outputs) > 1 and "classes" not in arrays
    for role, value in arrays.items():
        if several and role in _BLOCK_ROLES:
            block = _by_output(role, value, len(outputs))
            names = _suffixes(role, block.shape[2], levels)
            found = {
                f"{output} {name}": series_of(role, block[:, i, j])
                for i, output in enumerate(outputs)
                for j, name in enumerate(names)
            }
            roles[role] = [f"{{}} {name}" for name in names]
        else:
            found = _named(role, value, levels)
            while any(name in columns or number_in(role, name) is not None for name in found):
                found = {f"{role} {name}": series for name, series in found.items()}
            roles[role] = list(found)
        columns |= found
    return _frame(columns), roles


def table_for(schema: Schema, given: Mapping[str, Any]) -> pl.DataFrame:
    """A frame of the arrays under the names that a schema expects."""
    return shaped_table_for(schema, given)[0]


def shaped_table_for(schema: Schema, given: Mapping[str, Any]) -> tuple[pl.DataFrame, Shape]:
    arrays, shape = _arrays(given, schema)
    return columns_for(schema, arrays), shape


def columns_for(schema: Schema, arrays: dict[str, Any]) -> pl.DataFrame:
    """Of arrays that have been `arranged`."""
    columns: Columns = {}
    filled: dict[str, pl.Expr] = {}
    if "quantiles" in arrays and (levels := arrays.pop("quantile_level", None)) is not None:
        stated = as_levels(levels, "quantile_level").round(6)
        if (
            sorted(stated) != list(schema.spec.levels)
            or np.shape(arrays["quantiles"])[-1:] != stated.shape
        ):
            raise InputError(f"Give the quantiles at the fitted levels: {schema.spec.levels}.")
        arrays["quantiles"] = np.take(arrays["quantiles"], np.argsort(stated), axis=-1)
    if schema.outcome_role != "outcome":
        arrays.pop("outcome", None)
    numbers = _given_numbers(arrays)
    for role, value in arrays.items():
        if role == "outcome":
            names = list(dict.fromkeys(c for track in schema.tracks for c in track.outcome))
        elif role in FORECAST_ROLES:
            names = [c for track in schema.tracks for c in track.columns.get(role, ())]
        elif role == "features" and schema.features:
            columns |= _features_for(schema, value)
            continue
        else:
            names = list(schema.roles.names(role))
        if not names:
            raise InputError(f"This was fitted without {role}. Leave {role} out.")
        if role in numbers or any(role in track.numbers for track in schema.tracks):
            filled |= _filled(role, names, np.unique(as_floats(numbers.get(role, value), role)))
            continue
        if ROLES[role].may_be_number:
            names = list(dict.fromkeys(names))
        if role == "prob" and len(names) == 1:
            value = _of_the_event(value, schema.roles)
        if role in _BLOCK_ROLES and len(schema.tracks) > 1:
            block = _by_output(role, value, len(schema.tracks))
            value = block.reshape(len(block), block.shape[1] * block.shape[2])
        found = _named(role, value, named_levels=False)
        if len(found) != len(names):
            raise InputError(f"{role} has {len(found)} columns, and {len(names)} are expected.")
        order = in_order_of(names, list(found)) if _column_names(value) else found
        columns |= {name: found[own] for name, own in zip(names, order, strict=True)}
    if not columns:
        raise InputError("Give a table as the first argument, or the forecast as arrays by role.")
    return _frame(columns).with_columns(**filled)


def _features_for(schema: Schema, value: Any) -> Columns:
    """By name where both the fit's and these have names, else in order."""
    names = [each.column for each in schema.features if each.role == "features"]
    found = _named("features", value)
    if _column_names(value) and names[0] not in ("features", "features_0"):
        # The fit put the role before names that another role's columns had.
        found |= {f"features {name}": series for name, series in found.items()}
        return {name: found[name] for name in names if name in found}
    if len(found) != len(names):
        raise InputError(f"features has {len(found)} columns, and {len(names)} are expected.")
    return dict(zip(names, found.values(), strict=True))


def _given_numbers(arrays: Mapping[str, Any]) -> dict[str, float]:
    found = {role: number_in(role, value) for role, value in arrays.items()}
    return {role: number for role, number in found.items() if number is not None}


def _filled(role: str, names: Sequence[str], distinct: Floats) -> dict[str, pl.Expr]:
    """A number fills a role's columns. It cannot replace a number that the schema holds."""
    for name in names:
        if (held := number_in(role, name)) is not None and (distinct != held).any():
            raise InputError(
                f"{role} is fixed at {name} for every row, by the fit or the log. Leave {role} out "
                f"here, or give an array of {role} there too."
            )
    return {c: pl.lit(x) for c in names if number_in(role, c) is None for x in distinct.tolist()}


def _arrays(given: Mapping[str, Any], schema: Schema | None = None) -> tuple[dict[str, Any], Shape]:
    arrays: dict[str, Any] = {}
    for role in ROLES:
        value = untracked(given.get(role))
        if isinstance(value, Mapping):
            value = {name: untracked(each) for name, each in value.items()}
        if number_in(role, value) is not None:
            arrays[role] = value
        elif isinstance(value, str) and value:
            raise InputError(
                f"{role}={value!r} names a column, and there is no table. Give the table as the "
                "first argument, or give every role as an array."
            )
        elif value is not None and not isinstance(value, str):
            arrays[role] = value
    rows, fitted = given.get("rows"), schema.roles.axes if schema else None
    shape = Shape()
    if rows or fitted or any(getattr(value, "ndim", 2) > 1 for value in arrays.values()):
        arrays, shape = arranged(arrays, rows, fitted)
    indexed = {role: value for role, value in arrays.items() if not isinstance(value, Mapping)}
    for role in arrays.keys() - indexed.keys():
        indexed |= {f"{role}[{name!r}]": value for name, value in arrays[role].items()}
    if "quantiles" in arrays:
        indexed.pop("quantile_level", None)
    same_index(**indexed)
    return arrays, shape


def _column_names(value: Any) -> list[str]:
    return list(map(str, value if isinstance(value, Mapping) else getattr(value, "columns", ())))


def _sharing_names(arrays: dict[str, Any]) -> dict[str, Any]:
    """Columns pair by name. So a bare array takes a named one's names, and pairs by position."""
    paired = [role for role in arrays if role in ("outcome", *FORECAST_ROLES)]
    names = next(filter(None, (_column_names(arrays[role]) for role in paired)), [])
    named = dict(arrays)
    for role in paired if len(names) > 1 else ():
        value = arrays[role]
        if role not in ("members", "quantiles") and not _column_names(value):
            block = value if hasattr(value, "shape") else _as_array(role, value)
            if block.shape[1:] == (len(names),):
                named[role] = {f"{role} {name}": block[:, i] for i, name in enumerate(names)}
    return named


def _of_the_event(prob: Any, roles: Roles) -> Any:
    """One column, where `prob` has a classifier's two: the non-event's, then the event's.

    Named columns are rival models, and so are unnamed probabilities that do not sum to 1.
    """
    # pandas numbers the columns of a frame that was given no names.
    numbered = hasattr(prob, "columns") and list(prob.columns) == [0, 1]
    if (_column_names(prob) and not numbered) or getattr(prob, "ndim", 2) != 2:
        return prob
    block = _as_array("prob", prob)
    if block.shape[1:] != (2,) or block.dtype.kind in "OUS":
        return prob
    if not are_both_sides(block := as_floats(prob, "prob"), roles):
        return prob
    if roles.positive is not None:
        raise InputError(
            "prob has a column for each of two classes, as predict_proba gives them, and nothing "
            f"tells which is about {roles.positive!r}. Give the event's alone, as in prob[:, 1], "
            "or for logits prob[:, 1] - prob[:, 0]."
        )
    if not roles.logits:
        return np.asanyarray(prob)[:, 1]
    refuse(
        np.isinf(block[:, 0]) & (block[:, 0] == block[:, 1]),
        block[:, 0],
        "The two logits of prob cannot be the same infinity",
        "Correct those rows.",
    )
    return block[:, 1] - block[:, 0]  # softmax(a, b)[1] = expit(b - a)


def are_both_sides(block: Floats, roles: Roles) -> bool:
    """Whether (rows, 2) values can be one forecast of two classes, on the scale of the roles."""
    if roles.logits:
        return True
    if roles.log_prob:
        block = np.exp(np.minimum(block, 1))  # a larger log is refused later, and could overflow
    totals = block.sum(axis=1) / (100 if roles.percent else roles.out_of or 1)
    return not (np.abs(totals - 1) > allowed_rounding(2)).any()


def _named(role: str, value: Any, levels: Any = None, named_levels: bool = True) -> Columns:
    if isinstance(value, Mapping):
        return {str(name): series_of(role, column) for name, column in value.items()}
    if hasattr(value, "columns"):
        return {str(name): series_of(role, value[name]) for name in value.columns}
    if getattr(value, "ndim", None) == 1 or isinstance(value, pl.Series):
        block = None
    else:
        block = value if isinstance(value, np.ndarray) else _as_array(role, value)
        if block.ndim == 3 and block.shape[1] == 1:
            block = block[:, 0]
        if block.ndim not in (1, 2):
            raise InputError(
                f"{role} has the shape {block.shape}. Give (rows,) or (rows, columns)."
            )
    if block is None or block.ndim == 1:
        columns = [series_of(role, value)]
    else:
        columns = [series_of(role, column) for column in block.T]
    if len(columns) == 1 and role != "quantiles":
        return {role: columns[0]}
    names = _suffixes(role if named_levels else "column", len(columns), levels)
    return dict(zip(names, columns, strict=True))


def _as_array(role: str, value: Any) -> Any:
    try:
        # Rows of numbers and labels would all become text.
        return np.asarray(value, dtype=object if role == "features" else None)
    except ValueError:
        raise InputError(f"The rows of {role} differ in length. Give each the same.") from None


def _suffixes(role: str, count: int, levels: Any) -> Sequence[str]:
    if role != "quantiles":
        return [f"{role}_{index}" for index in range(count)]
    stated = np.empty(0) if levels is None else as_floats(levels, "quantile_level").ravel()
    if len(stated) != count or len(set(stated)) != count:
        raise InputError(
            f"quantiles has {count} columns. Give the level of each as quantile_level=[...], "
            "or give quantiles as a dict from level to values."
        )
    return [f"q{level:.7g}" for level in stated]


def _by_output(role: str, value: Any, outputs: int) -> Any:
    block = as_numbers(value, role)
    if block.ndim != 3 or block.shape[1] != outputs:
        raise InputError(
            f"There are {outputs} outputs, and {role} has the shape {block.shape}. "
            f"Give (rows, outputs, {role})."
        )
    return block


def _frame(columns: Columns) -> pl.DataFrame:
    lengths = {len(series): name for name, series in reversed(columns.items())}
    if len(lengths) > 1:
        told = " and ".join(f"{name} has {rows:,} rows" for rows, name in lengths.items())
        raise InputError(f"The lengths differ: {told}. Give one value of each for every row.")
    return pl.DataFrame(columns)
