"""One role's values as (rows, columns), whatever sort of array, list, dict or frame holds them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from howsure.data.arrays.axes import align_axes
from howsure.data.arrays.shape import NO_SHAPE, Shape
from howsure.errors import InputError
from howsure.maths.scores import allowed_rounding
from howsure.maths.types import Floats
from howsure.roles import FORECAST_ROLES, ROLES, Axis, Roles, number_in
from howsure.tables.formats.frames import series_of
from howsure.validation.arrays import Numbers, as_floats, as_numbers, refuse, same_index, untracked

BLOCK_ROLES = frozenset(name for name, role in ROLES.items() if role.columns == "block")

# NumPy's numbers stay as they are. Anything else, such as labels or dates, is a list of columns.
Block = Numbers | list[pl.Series]


class NamedBlock(NamedTuple):
    names: Sequence[str]
    block: Block

    def columns(self) -> dict[str, pl.Series]:
        if isinstance(self.block, list):
            return dict(zip(self.names, self.block, strict=True))
        pairs = zip(self.names, self.block.T, strict=True)
        return {name: series_of(name, column) for name, column in pairs}


def arrays_by_role(
    arguments: Mapping[str, Any], fitted_axes: tuple[Axis, ...] | None = None
) -> tuple[dict[str, Any], Shape]:
    """The roles among the arguments, with their rows first and their indexes checked to agree.

    `fitted_axes` are the axes that the outputs must have, or None for the first rows.
    """
    arrays: dict[str, Any] = {}
    for role in ROLES:
        value = untracked(arguments.get(role))
        if isinstance(value, Mapping):
            value = {name: untracked(column) for name, column in value.items()}
        if isinstance(value, str) and number_in(role, value) is None:
            if value:
                raise InputError(
                    f"{role}={value!r} names a column, and there is no table. Give the table as "
                    "the first argument, or give every role as an array."
                )
        elif value is not None:
            arrays[role] = value
    row_dim, shape = arguments.get("rows"), NO_SHAPE
    if row_dim or fitted_axes or any(getattr(value, "ndim", 2) > 1 for value in arrays.values()):
        arrays, shape = align_axes(arrays, row_dim, fitted_axes)
    _require_same_index(arrays)
    return arrays, shape


def _require_same_index(arrays: Mapping[str, Any]) -> None:
    by_name = {role: value for role, value in arrays.items() if not isinstance(value, Mapping)}
    for role, value in arrays.items():
        if isinstance(value, Mapping):
            by_name |= {f"{role}[{name!r}]": column for name, column in value.items()}
    if "quantiles" in arrays:
        by_name.pop("quantile_level", None)  # it runs over the columns
    same_index(**by_name)


def as_block(role: str, value: Any) -> Block:
    if type(value) is np.ndarray and value.dtype.kind in "fiub" and 1 <= value.ndim <= 2:
        return value[:, None] if value.ndim == 1 else value
    if isinstance(value, pl.Series) or getattr(value, "ndim", None) == 1:
        return [series_of(role, value)]
    if isinstance(value, Mapping):
        return [series_of(role, column) for column in value.values()]
    if hasattr(value, "columns"):
        return [series_of(role, value[name]) for name in value.columns]
    array = value if isinstance(value, np.ndarray) else nested_array(role, value)
    if array.ndim == 3 and array.shape[1] == 1:  # an axis for a single output
        array = array[:, 0]
    if array.ndim not in (1, 2):
        raise InputError(f"{role} has the shape {array.shape}. Give (rows,) or (rows, columns).")
    if array.ndim == 1:
        # NumPy would turn a list of mixed labels, such as 1 and True, into one type.
        is_plain = role in FORECAST_ROLES and array.dtype in (np.float64, np.int64)
        return array[:, None] if is_plain else [series_of(role, value)]
    if type(array) is np.ndarray and array.dtype.kind in "fiub":
        return array
    return [series_of(role, column) for column in array.T]


def width(block: Block) -> int:
    return len(block) if isinstance(block, list) else int(block.shape[1])


def column_names(value: Any) -> list[str]:
    """Those of a dict or a frame. Other values have none."""
    return list(map(str, value if isinstance(value, Mapping) else getattr(value, "columns", ())))


def nested_array(role: str, value: Any) -> NDArray[Any]:
    try:
        # Rows of numbers and labels would all become text.
        return np.asarray(value, dtype=object if role == "features" else None)
    except ValueError:
        raise InputError(f"The rows of {role} differ in length. Give each the same.") from None


def by_output(role: str, value: Any, outputs: int) -> Numbers:
    """(rows, outputs, members or levels)."""
    array = as_numbers(value, role)
    if array.ndim != 3 or array.shape[1] != outputs:
        raise InputError(
            f"There are {outputs} outputs, and {role} has the shape {array.shape}. "
            f"Give (rows, outputs, {role})."
        )
    return array


def event_column(prob: Any, roles: Roles) -> Any:
    """One column, where `prob` has a classifier's two: the non-event's, then the event's.

    Named columns are rival models, and so are unnamed probabilities that do not sum to 1.
    """
    if getattr(prob, "ndim", 2) != 2:
        return prob
    # pandas numbers the columns of a frame that was given no names.
    numbered = hasattr(prob, "columns") and list(prob.columns) == [0, 1]
    if column_names(prob) and not numbered:
        return prob
    array = nested_array("prob", prob)
    if array.shape[1:] != (2,) or array.dtype.kind in "OUS":
        return prob
    pair = as_floats(prob, "prob")
    if not are_both_sides(pair, roles):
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
        np.isinf(pair[:, 0]) & (pair[:, 0] == pair[:, 1]),
        pair[:, 0],
        "The two logits of prob cannot be the same infinity",
        "Correct those rows.",
    )
    return pair[:, 1] - pair[:, 0]  # softmax(a, b)[1] = expit(b - a)


def are_both_sides(pair: Floats, roles: Roles) -> bool:
    """Whether (rows, 2) values can be one forecast of two classes, on the scale of the roles."""
    if roles.logits:
        return True
    if roles.log_prob:
        pair = np.exp(np.minimum(pair, 1))  # a larger log is refused later, and could overflow
    totals = pair.sum(axis=1) / (100 if roles.percent else roles.out_of or 1)
    return not (np.abs(totals - 1) > allowed_rounding(2)).any()


def as_frame(columns: Mapping[str, pl.Series]) -> pl.DataFrame:
    first_of_length = {len(columns[name]): name for name in reversed(list(columns))}
    if len(first_of_length) > 1:
        lengths = (f"{name} has {rows:,} rows" for rows, name in first_of_length.items())
        raise InputError(
            f"The lengths differ: {' and '.join(lengths)}. Give one value of each for every row."
        )
    return pl.DataFrame(columns)
