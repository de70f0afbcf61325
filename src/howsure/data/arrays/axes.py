"""Put arrays' axes in one order: rows, then outputs as one axis, then members or levels.

Plain arrays are taken to be in that order already. DataArrays are aligned by the names of their
dimensions, and by the labels along them. For `by_role`, see `dimensions`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from howsure.common.limits import MAX_COLUMNS
from howsure.common.text import quoted
from howsure.data.arrays.dimensions import (
    BY_OUTPUT,
    RIVALS,
    has_two_classes,
    labels_along,
    member_dimension,
    named_like,
    repeated_outcome,
    row_dimension,
    shared_dimensions,
)
from howsure.data.arrays.shape import Shape
from howsure.errors import InputError
from howsure.maths.types import Ints
from howsure.roles import ROLES, Axis
from howsure.validation.arrays import as_array, same_index
from howsure.validation.netcdf import is_labelled

_Axes = tuple[Axis, ...]


def align_axes(
    arrays: Mapping[str, Any], rows: str | None, fitted: _Axes | None = None, by_role: bool = True
) -> tuple[dict[str, Any], Shape]:
    """The arrays by role in that order, and the shape that they had.

    `rows` names the dimension of the rows. `fitted` are the axes that the outputs must have.
    """
    aligned, shape = dict(arrays), Shape(fitted or ())
    fewest_dims = 2 if by_role else 1  # a keyword with one dimension is a column, by any name
    data = [array for role, array in arrays.items() if role != "quantile_level"]
    if any(is_labelled(array) and array.ndim >= fewest_dims for array in data):
        aligned, shape = _align_by_name(arrays, rows, fitted, by_role)
    elif rows is not None and not any(rows in getattr(v, "dims", ()) for v in arrays.values()):
        raise InputError(f"--rows is {rows!r}, and no array has such a dimension. Leave it out.")
    elif fitted is None:
        shape = Shape(_unnamed_axes(arrays.get("outcome")))
    sizes = tuple(axis.size for axis in shape.axes)
    for role, value in aligned.items():
        refuse_too_wide(role, value)
        if len(sizes) > 1 and role in BY_OUTPUT and not _has_columns(value):
            aligned[role] = _with_one_output_axis(role, value, sizes)
    return aligned, shape


def refuse_too_wide(role: str, value: Any) -> None:
    if math.prod(getattr(value, "shape", ())[1:]) > MAX_COLUMNS:
        raise InputError(
            f"{role} has the shape {value.shape}, which is more than {MAX_COLUMNS:,} values a "
            "row. Put the rows first, or take fewer outputs or members."
        )


def _has_columns(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns")


def _unnamed_axes(outcome: Any) -> _Axes:
    """Those of a row's outputs, where there are several. A single axis is just their count."""
    if _has_columns(outcome):
        return ()
    if isinstance(outcome, list | tuple) and outcome and np.ndim(outcome[0]) > 1:
        outcome = as_array(outcome, "outcome")
    sizes = getattr(outcome, "shape", ())[1:]
    return tuple(Axis(None, size) for size in sizes) if len(sizes) > 1 else ()


def _with_one_output_axis(role: str, value: Any, sizes: tuple[int, ...]) -> Any:
    array = as_array(value, role)
    if ROLES[role].may_be_number and array.ndim < 2:
        return value
    last_axis = [role] if ROLES[role].columns == "block" else []
    if array.shape[1 : array.ndim - len(last_axis)] != sizes:
        wanted = ", ".join(["rows", *map(str, sizes), *last_axis])
        raise InputError(f"{role} has the shape {array.shape}. Give ({wanted}).")
    return array.reshape(len(array), math.prod(sizes), *array.shape[1 + len(sizes) :])


def _align_by_name(
    arrays: Mapping[str, Any], rows: str | None, fitted: _Axes | None, by_role: bool
) -> tuple[dict[str, Any], Shape]:
    """With each DataArray of several dimensions replaced by its values, in order."""
    labelled = {role: array for role, array in arrays.items() if is_labelled(array) and array.ndim}
    if "quantiles" in arrays:
        labelled.pop("quantile_level", None)
    leading_role = next((role for role in BY_OUTPUT if role in labelled), None)
    if leading_role is None:
        return dict(arrays), Shape(fitted or ())
    shared = {}
    if "outcome" in labelled and (
        shared := shared_dimensions(labelled, rows, fitted or (), by_role)
    ):
        labelled["outcome"] = repeated_outcome(labelled, shared)

    fitted_dims = [axis.name for axis in fitted or () if axis.name]
    template = _template(leading_role, labelled[leading_role], rows, fitted, by_role)
    candidates = [dim for dim in template.dims if dim not in (*fitted_dims, *shared)]
    rows = row_dimension(labelled, candidates, rows, by_role)
    output_dims = fitted_dims or [dim for dim in template.dims if dim != rows]
    axes = _output_axes(template, output_dims, fitted or ())

    aligned, moved_roles = dict(arrays), []
    for role in labelled:
        aligned[role], moved = _transposed(role, labelled, rows, axes, by_role)
        if moved:
            moved_roles.append(role)
    same_index(**{r: array for r, array in aligned.items() if r in labelled or r in BY_OUTPUT})
    for role in BY_OUTPUT:
        if moved_roles and role in arrays and role not in labelled and np.ndim(arrays[role]) > 1:
            raise InputError(
                f"The axes of {moved_roles[0]} are matched by name, and {role} has no names. Give "
                "both as DataArrays, or both as plain arrays with the rows first."
            )

    outcome: Any = aligned.get("outcome")
    one_output = by_role and not fitted_dims and np.ndim(outcome) < 2
    for role in labelled:
        if aligned[role].ndim > 1:
            aligned |= _unlabelled(role, aligned[role], aligned.get("quantile_level"), one_output)
    orders = {dim: _positions(leading_role, template, dim, axis) for dim, axis in axes.items()}
    several_outputs = math.prod(axis.size for axis in axes.values()) > 1
    kept_axes = tuple(axes.values()) if several_outputs else ()
    return aligned, Shape(kept_axes, rows, template, orders, tuple(shared))


def _template(role: str, array: Any, rows: str | None, fitted: _Axes | None, by_role: bool) -> Any:
    """The array over just the rows and the outputs: without its members, levels or classes."""
    fitted_dims = [axis.name for axis in fitted or () if axis.name]
    if lacking := [dim for dim in fitted_dims if dim not in array.dims]:
        raise InputError(
            f"This was fitted on outputs along {quoted(lacking)}, and {role} has the "
            f"dimensions {quoted(array.dims)}. Rename them."
        )
    has_members = ROLES[role].columns == "block"
    if array.ndim <= len(fitted_dims) + int(has_members):
        raise _no_row_dimension(role, array)
    fitted_on_one_output = fitted is not None and not fitted_dims
    if has_members or (fitted_on_one_output and has_two_classes(role, array, by_role)):
        members = member_dimension(role, array, [*fitted_dims, rows], by_role)
        return array.isel({members: 0}, drop=True)
    return array


def _no_row_dimension(role: str, array: Any) -> InputError:
    selected = [str(name) for name, coordinate in array.coords.items() if not coordinate.ndim]
    example = selected[0] if len(selected) == 1 else "station"
    return InputError(
        f"{role} has the dimensions {quoted(array.dims)}, and none for the rows. To select one row "
        f"and keep its dimension, give a list, as in .isel({example}=[0])."
    )


def _output_axes(template: Any, dims: Sequence[Any], fitted: _Axes) -> dict[Any, Axis]:
    """By dimension: the fitted axes if they have names, and else the template's."""
    axes = tuple(Axis(str(dim), template.sizes[dim], labels_along(template, dim)) for dim in dims)
    if any(axis.name for axis in fitted):
        return dict(zip(dims, fitted, strict=True))
    sizes, fitted_sizes = tuple(axis.size for axis in axes), tuple(axis.size for axis in fitted)
    if fitted and sizes != fitted_sizes:
        raise InputError(f"The outputs have the shape {sizes}. Give {fitted_sizes}.")
    return dict(zip(dims, axes, strict=True))


def _transposed(
    role: str, labelled: Mapping[str, Any], rows: Any, axes: Mapping[Any, Axis], by_role: bool
) -> tuple[Any, bool]:
    """A role's array with its dimensions and labels in order, and whether that moved any."""
    array, about = labelled[role], ROLES[role]
    one_per_row = role not in BY_OUTPUT or (about.may_be_number and array.ndim == 1)
    wanted = [rows] if one_per_row else [rows, *axes]
    if by_role and array.ndim == len(wanted) == 1 and array.dims[0] not in axes:
        return array, False  # a column, whatever its dimension is called

    extra_dims = [dim for dim in array.dims if dim not in wanted]
    needs_extra = about.columns == "block"
    side_by_side = not axes and (by_role or has_two_classes(role, array, by_role))
    allows_extra = needs_extra or about.columns == "many" or side_by_side
    has_wanted = set(wanted) <= set(array.dims)
    if not has_wanted or not int(needs_extra) <= len(extra_dims) <= int(allows_extra):
        raise InputError(
            f"{role} has the dimensions {quoted(array.dims)}. It needs {quoted(wanted)}"
            f"{', and one more' if needs_extra else ''}. Rename, select or stack the others."
        )
    if extra_dims and about.columns == "each":  # forecasters side by side must have one order
        dim = extra_dims[0]
        same_index(**{r: other[dim] for r, other in labelled.items() if dim in other.coords})

    reordered = {}
    for dim in wanted[1:]:
        positions = _positions(role, array, dim, axes[dim])
        if (positions != np.arange(len(positions))).any():
            reordered[dim] = positions
    transposed = array.transpose(*wanted, *extra_dims).isel(reordered)
    return transposed, bool(reordered) or transposed.dims != array.dims


def _positions(role: str, array: Any, dim: Any, axis: Axis) -> Ints:
    """Where each of the axis's labels lies in this array. Without labels, they are in order."""
    position = {label: index for index, label in enumerate(labels_along(array, dim))}
    both_labelled = bool(position and axis.labels)
    unmatched = sorted(map(str, position.keys() ^ set(axis.labels))) if both_labelled else []
    if array.sizes[dim] != axis.size or unmatched:
        detail = f"; only one side has {quoted(unmatched)}" if unmatched else ""
        raise InputError(
            f"Along {dim!r}, {role} has {array.sizes[dim]:,} values, and {axis.size:,} are "
            f"expected{detail}. Align them with .reindex(), which pads with NaN."
        )
    if both_labelled:
        return np.array([position[label] for label in axis.labels])
    return np.arange(axis.size)


def _unlabelled(role: str, array: Any, given_levels: Any, one_output: bool) -> dict[str, Any]:
    """Its values, by role. The labels of its last axis are levels, or name classes or features."""
    values = array.to_numpy()
    if role == "quantiles":
        levels = _labelled_levels(array, given_levels)
        return {role: values, "quantile_level": list(levels)} if levels else {role: values}
    if role == "prob" and one_output and array.ndim == 2 and named_like(array.dims[1:], RIVALS):
        # With names, two columns of logits are not taken for one model's two classes.
        return {role: {f"prob_{index}": column for index, column in enumerate(values.T)}}
    if role in ("classes", "features"):
        labels = labels_along(array, array.dims[-1])
        if labels and array.ndim == 2:
            return {role: dict(zip(map(str, labels), values.T, strict=True))}
    return {role: values}


def _labelled_levels(quantiles: Any, given_levels: Any) -> tuple[float, ...]:
    """The labels of the last axis, if they are levels."""
    labels = labels_along(quantiles, quantiles.dims[-1])
    numeric = all(isinstance(label, int | float) for label in labels)
    if named_like(quantiles.dims[-1:], {"percentile"}) and numeric and max(labels, default=0) >= 1:
        labels = tuple(round(label / 100, 10) for label in labels)
    if not labels or not all(isinstance(label, float) and 0 < label < 1 for label in labels):
        return ()
    if given_levels is not None:
        given = np.array(given_levels, float)
        if not np.array_equal(given.round(6), np.round(labels, 6)):
            raise InputError(f"The quantiles are labelled {labels}. Leave quantile_level out.")
    return labels
