"""Turn lists, arrays and pandas or Polars columns into checked NumPy arrays."""

import math
from collections.abc import Sized
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from howsure.errors import InputError
from howsure.maths.conformal import exact_level
from howsure.maths.types import Bools, Floats
from howsure.validation.netcdf import decoded, is_labelled

Numbers = NDArray[Any]  # booleans, integers or floats of any width

_FAULTS_SHOWN = 3
_DROP_MISSING = "Drop those rows or fill them in; an audit skips and counts them."
_NAME_THE_EVENT = (
    "Compare with the label of the event first, as in `outcome == label`; "
    "an audit takes that label as --positive."
)


def as_floats(values: object, name: str) -> Floats:
    """A float64 array of any shape, with NaN for what is missing. It may share the input's memory.

    >>> as_floats([1, None, True], "x")
    array([ 1., nan,  1.])
    """
    return as_numbers(values, name).astype(np.float64, copy=False)


def as_numbers(values: object, name: str, if_text: str = "Convert it to numbers.") -> Numbers:
    """Like `as_floats`, but numeric arrays keep their type, which saves a copy of large ones."""
    array = as_array(values, name)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "OUST":
        return _from_objects(array, name, if_text)
    raise InputError(f"{name} holds {array.dtype} values, not real numbers. Convert it to numbers.")


def untracked(values: Any) -> Any:
    """Other libraries' values, in a form that NumPy reads rightly. All else stays as it is.

    NumPy cannot read a tensor that requires grad, lies on a GPU, or holds bfloat16. And it would
    take a DataArray's fill for data.
    """
    if isinstance(values, list | tuple) and values and _is_tensor(values[0]):
        return [untracked(tensor) for tensor in values]
    if is_labelled(values):
        return decoded(values)
    if not _is_tensor(values):
        # JAX and TensorFlow hand their bfloat16 to NumPy, which holds it as a type of raw bytes.
        return np.asarray(values).astype(np.float32) if _is_bfloat(values) else values
    values = values.detach()
    values = values.cpu() if hasattr(values, "cpu") else values
    values = values.float() if _is_bfloat(values) else values
    return values.numpy() if hasattr(values, "numpy") else np.asarray(values)


def _is_bfloat(values: object) -> bool:
    dtype = getattr(values, "dtype", None)
    # str(dtype) takes microseconds, so NumPy's own types are ruled out first.
    return getattr(dtype, "kind", "V") == "V" and dtype is not None and "bfloat" in str(dtype)


def _is_tensor(values: object) -> bool:
    return hasattr(type(values), "detach")


def as_array(values: object, name: str) -> NDArray[Any]:
    """A plain array of whatever the values are. Masked entries become NaN or None."""
    values = untracked(values)
    try:
        if isinstance(values, list | tuple) and values and _is_row(values[0]):
            masked = any(isinstance(row, np.ma.MaskedArray) for row in values)
            values = np.ma.stack(values) if masked else values
        array = np.asarray(values)
        if array.dtype.kind in "US" and isinstance(values, list | tuple):
            array = np.asarray(values, dtype=object)  # else one string turns all numbers to text
        if array.dtype == object and array.ndim == 1 and len(array) and _is_row(array[0]):
            array = np.array(array.tolist())  # a column of lists
    except ValueError as error:
        raise InputError(
            f"The rows of {name} differ in length. Give every row the same number of values."
        ) from error
    if isinstance(values, np.ndarray) and hasattr(values, "mask") and np.ma.is_masked(values):
        blank: Any = np.nan if array.dtype.kind in "biuf" else None
        return np.where(np.ma.getmaskarray(values), blank, array)
    return array


def same_index(**named: object) -> None:
    """Refuse pandas or xarray objects whose indexes differ, since rows are paired by position."""
    indexes = [(name, _row_index(value)) for name, value in named.items()]
    indexes = [(name, index) for name, index in indexes if hasattr(index, "equals")]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if len(index) == len(first) and index.equals(first):
            continue
        raise InputError(
            f"The indexes of {first_name} ({_describe_index(first)}) and {name} "
            f"({_describe_index(index)}) differ, so their rows may not belong together. Align "
            "them with .reindex(), or pass .to_numpy() to pair the rows by position."
        )


def _row_index(value: Any) -> Any:
    if hasattr(value, "dims") and hasattr(value, "indexes"):
        return value.indexes.get(next(iter(value.dims), None))
    return getattr(value, "index", None)


def same_columns(**named: object) -> None:
    """Refuse data frames that have the same columns, or xarray's same axes, in another order."""
    axes = [(name, v.dims) for name, v in named.items() if hasattr(v, "dims")]
    for name, dims in axes[1:]:
        first_name, first_dims = axes[0]
        if dims != first_dims and set(dims) == set(first_dims):
            raise InputError(
                f"{first_name} and {name} have the same axes in another order. "
                "Axes are paired by position, so transpose them to one order."
            )
    frames = [(name, list(v.columns)) for name, v in named.items() if hasattr(v, "columns")]
    for name, columns in frames[1:]:
        first_name, first = frames[0]
        if columns != first and set(columns) == set(first):
            raise InputError(
                f"{first_name} and {name} have the same columns in another order. "
                "Columns are paired by position, so select them in one order."
            )


def same_rows(**named: Sized) -> None:
    """Refuse arrays of unequal length, or with no rows."""
    (first_name, first), *others = named.items()
    for name, array in others:
        if len(array) != len(first):
            raise InputError(
                f"{first_name} has {len(first):,} rows but {name} has {len(array):,}. "
                "Give one row of each for every case."
            )
    if not len(first):
        raise InputError(f"{first_name} has no rows. Give at least one.")


def column(array: Numbers, name: str) -> Numbers:
    """One value a row: (n, 1) is a column, and nothing is ever broadcast."""
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim != 1:
        raise InputError(
            f"{name} {_shape_text(array)}. Give a list or a column, with one value for each row."
        )
    return array


def finite_column(values: object, name: str) -> Floats:
    return require_finite(column(as_floats(values, name), name), name)


def probability_column(values: object, name: str) -> Floats:
    return require_probabilities(column(as_floats(values, name), name), name)


def outcome_column(values: object, name: str) -> Numbers:
    """Binary outcomes in their own type, not yet checked: see `require_binary`."""
    return column(as_numbers(values, name, if_text=_NAME_THE_EVENT), name)


def weight_column(values: object, name: str) -> Floats:
    weights = finite_column(values, name)
    refuse(weights < 0, weights, f"{name} cannot be negative", "Use 0 to leave a row out.")
    if len(weights) and not weights.any():
        raise InputError(f"{name} is 0 in every row. Give at least one row a positive weight.")
    return weights


def as_levels(values: Any, name: str) -> Floats:
    """One level or a list of them, each as the decimal that was typed, in a 1-D array."""
    levels = np.atleast_1d(as_numbers(values, name))
    if levels.ndim != 1 or not len(levels):
        raise InputError(f"{name} has shape {levels.shape}. Give a list, such as [0.05, 0.95].")
    return np.array([float(exact_level(level)) for level in levels])


def output_table(values: object, name: str) -> Floats:
    """Numbers shaped (rows,) or (rows, outputs), not yet checked: see `require_finite`."""
    array = as_floats(values, name)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise InputError(f"{name} {_shape_text(array)}. Give (rows,) or (rows, outputs).")
    return array


def output_array(values: object, name: str) -> Floats:
    """Like `output_table`, but a row's outputs may have any shape."""
    array = as_floats(values, name)
    return array if array.ndim > 2 and 0 not in array.shape[1:] else output_table(array, name)


def finite_table(values: object, name: str) -> Floats:
    return require_finite(output_table(values, name), name)


def matching_outputs(**named: object) -> list[Floats]:
    """A finite `output_array` of each, all in the shape of the first."""
    same_index(**named)
    same_columns(**named)
    tables = {name: require_finite(output_array(v, name), name) for name, v in named.items()}
    first_name, first = next(iter(tables.items()))
    return [shaped_like(table, name, first, first_name) for name, table in tables.items()]


def shaped_like(array: Floats, name: str, other: Numbers, other_name: str) -> Floats:
    """Require the other's shape. (n,) and (n, 1) are both a column; nothing is broadcast."""
    columns = ((len(other),), (len(other), 1))
    if array.shape != other.shape and not (array.shape in columns and other.shape in columns):
        raise InputError(
            f"{name} has shape {array.shape} but {other_name} has shape {other.shape}. "
            "Give both the same rows and the same outputs."
        )
    return array.reshape(other.shape)


def count_outputs(table: Floats) -> int:
    return math.prod(table.shape[1:])


def output_axes(table: Floats) -> list[int]:
    """The shape of a row's outputs where it has several axes, which their count does not tell."""
    return list(table.shape[1:]) if table.ndim > 2 else []


def require_finite(array: Numbers, name: str) -> Numbers:
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        _require_present(array, name)
        refuse(np.isinf(array), array, f"{name} must be finite", "Correct or drop those rows.")
    return array


def require_spreads(array: Floats, name: str) -> Floats:
    require_finite(array, name)
    remedy = "Give a standard deviation, not its logarithm or a signed error."
    refuse(array < 0, array, f"{name} cannot be negative", remedy)
    return array


def are_probabilities(array: Numbers) -> bool:
    return not array.size or bool(array.min() >= 0 and array.max() <= 1)


def require_probabilities(array: Numbers, name: str) -> Numbers:
    if not are_probabilities(array):
        _require_present(array, name)
        if array.min() >= 0 and array.max() <= 100:
            remedy = (
                "If these are percentages or logits, convert them; "
                "an audit does so with --percent or --logits."
            )
        elif array.max() <= 0:
            remedy = (
                "If these are logs of probabilities, convert them; "
                "an audit does so with --log-prob."
            )
        else:
            remedy = (
                "If these are logits, convert them; an audit does so with --logits. "
                "If such a value stands for no forecast, drop those rows."
            )
        refuse((array < 0) | (array > 1), array, f"{name} must lie from 0 to 1", remedy)
    return array


def are_binary(array: Numbers) -> bool:
    if array.dtype.kind == "f":
        return bool(np.count_nonzero(array == 0) + np.count_nonzero(array == 1) == array.size)
    return array.dtype.kind == "b" or are_probabilities(array)


def require_binary(array: Numbers, name: str) -> Numbers:
    if not are_binary(array):
        _require_present(array, name)
        whole = np.array_equal(array, np.rint(array))
        remedy = _NAME_THE_EVENT if whole else "Drop the rows with no clear outcome, such as ties."
        rule = f"{name} must be 0 or 1, or true or false"
        refuse((array != 0) & (array != 1), array, rule, remedy)
    return array


def whole_number(value: object, name: str, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise InputError(f"{name} is {value!r}. Give a whole number from 1 to {most:,}.")
    return int(value)


def padding(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} is {value!r}. Give a finite number, 0 or more.")
    return float(value)


def generator(seed: Any, name: str) -> "np.random.Generator":
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} is {seed!r}. Give a seed (a whole number, 0 or more) or a NumPy Generator."
        ) from None


def refuse(faulty: Bools, array: NDArray[Any], rule: str, remedy: str) -> None:
    """If any value is faulty, raise an error that states the rule, the first rows and a remedy."""
    if not faulty.any():
        return
    faulty, array = np.atleast_1d(faulty), np.atleast_1d(array)
    rows = np.flatnonzero(faulty.reshape(len(faulty), -1).any(axis=1))
    shown = []
    for row in rows[:_FAULTS_SHOWN]:
        faulty_values = array[row : row + 1][faulty[row : row + 1]]
        shown.append(f"row {row} has {show(faulty_values.flat[0])}")
    more = f", and {len(rows) - _FAULTS_SHOWN:,} more" if len(rows) > _FAULTS_SHOWN else ""
    raise InputError(f"{rule}, but {', '.join(shown)}{more} (rows count from 0). {remedy}")


def is_missing(item: object) -> bool:
    if isinstance(item, float | np.floating):
        return bool(np.isnan(item))
    return item is None or type(item).__name__ in ("NAType", "MaskedConstant")


def _require_present(array: Numbers, name: str) -> None:
    refuse(np.isnan(array), array, f"{name} needs a value in every row", _DROP_MISSING)


def _from_objects(array: NDArray[Any], name: str, if_text: str) -> Floats:
    items = [np.nan if is_missing(item) else item for item in array.ravel().tolist()]
    numeric = {kind: issubclass(kind, Real | Decimal | np.bool_) for kind in set(map(type, items))}
    if not all(numeric.values()):
        if not array.ndim:
            raise InputError(
                f"{name} is a {type(items[0]).__name__}. Give a list, an array or a column."
            )
        faulty = np.array([not numeric[type(item)] for item in items]).reshape(array.shape)
        refuse(faulty, array, f"{name} must hold numbers", if_text)
    try:
        return np.array(items, dtype=np.float64).reshape(array.shape)
    except OverflowError as error:
        raise InputError(f"{name} holds a number too large for a float. Rescale it.") from error


def _is_row(item: object) -> bool:
    return isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim > 0)


def show(item: object) -> str:
    if is_missing(item):
        return "no value"
    text = repr(item.item() if isinstance(item, np.generic) else item)
    return text.removesuffix(".0") if len(text) <= 40 else text[:37] + "..."


def _shape_text(array: Numbers) -> str:
    return f"has shape {array.shape}" if array.ndim else "is a single value"


def _describe_index(index: Any) -> str:
    labels = ", ".join(show(label) for label in index[:_FAULTS_SHOWN])
    return f"{len(index):,} rows: {labels}{', ...' if len(index) > _FAULTS_SHOWN else ''}"
