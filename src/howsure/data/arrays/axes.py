"""Put arrays' axes in one order: rows, then outputs as one axis, then members or levels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from howsure.common.limits import MAX_COLUMNS
from howsure.common.text import quoted
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, ROLES, Axis
from howsure.validation.arrays import as_array, same_index
from howsure.validation.netcdf import decoded, is_labelled

BY_OUTPUT = ("outcome", *FORECAST_ROLES)
_OF_CASES = "row case obs observation event example index id station site profile"
_OF_TIME = "time date day"
_OF_PLACE = "depth z level layer height altitude pressure lat lon latitude longitude"
_OF_LEAD = "horizon lead lead_time"
_OF_OUTPUTS = f"output frequency wavelength {_OF_PLACE} {_OF_LEAD}"
_OF_STARTS = "forecast_reference_time reference_time reftime init init_time issue_time"
_OF_BLOCKS = "member number realization ensemble draw quantile percentile class classes category"
_OF_RIVALS = f"model forecaster system step leadtime forecast_period {_OF_LEAD}"
# An outcome that lacks one of these is another quantity than the forecast's, and is not repeated.
_NOT_SHARED = (
    f"{_OF_CASES} {_OF_TIME} {_OF_PLACE} {_OF_BLOCKS} output frequency wavelength x y sample chain "
    "prediction_timedelta"  # WeatherBench's lead, beside the time at which forecasts start
)


@dataclass(frozen=True, eq=False)
class Shape:
    """How the input lay, so that results can lie alike. Without names, it has only `axes`."""

    axes: tuple[Axis, ...] = ()
    rows: str | None = None
    like: Any = None  # a DataArray over the rows and outputs, as it was given
    orders: dict[str, Any] = field(default_factory=dict)  # where each axis's labels lie in it
    shared: tuple[str, ...] = ()  # the axes along which one outcome serves all forecasts

    @property
    def dims(self) -> list[str]:
        return [self.rows or "", *self.orders]

    def over(self, tracks: int) -> "Shape":
        """No shape, where the answers are for several variables side by side."""
        return Shape() if tracks > 1 and not self.axes else self

    def restored(
        self, values: Any, before: str | None = None, after: tuple[str, Any] | None = None
    ) -> Any:
        """From ([before,] rows[, outputs][, after]). `after` is a name and its labels."""
        sizes = [axis.size for axis in self.axes]
        if self.like is not None:
            sizes = [self.like.sizes[dim] for dim in self.orders]
        elif not sizes:
            return values
        lead, last = values.shape[: 2 if before else 1], values.shape[-1:] if after else ()
        values = values.reshape(*lead, *sizes, *last)
        if self.like is None:
            return values
        taken = {*self.like.dims, *self.like.coords}
        first = [_free(before, taken)] if before else []
        labels = {_free(after[0], taken): list(after[1])} if after else {}
        found = type(self.like)(values, labels, [*first, *self.dims, *labels])
        found = found.isel({dim: np.argsort(order) for dim, order in self.orders.items()})
        own = [dim for dim in self.like.dims if dim != self.rows]
        return found.assign_coords(self.like.coords).transpose(*first, self.rows, *own, *labels)


def _free(name: str, taken: set[str]) -> str:
    return _free(f"{name}_", taken) if name in taken else name


def output_names(stem: str, axes: Sequence[Axis]) -> list[str]:
    parts = (
        [f" {axis.name}={label}" for label in axis.labels] or [f"_{i}" for i in range(axis.size)]
        for axis in axes
    )
    return [stem + "".join(each) for each in product(*parts)]


def arranged(
    arrays: Mapping[str, Any],
    rows: str | None,
    fitted: tuple[Axis, ...] | None = None,
    by_role: bool = True,
) -> tuple[dict[str, Any], Shape]:
    """The arrays by role in that order. `fitted` are the axes that the outputs must have."""
    found, shape = dict(arrays), Shape(fitted or ())
    if any(is_labelled(v) and v.ndim > by_role for r, v in arrays.items() if r != "quantile_level"):
        shape = _by_name(found, rows, fitted, by_role)
    elif rows is not None and not any(rows in getattr(v, "dims", ()) for v in arrays.values()):
        raise InputError(f"--rows is {rows!r}, and no array has such a dimension. Leave it out.")
    elif fitted is None and not _has_columns(outcome := arrays.get("outcome")):
        nested = isinstance(outcome, list | tuple) and outcome and np.ndim(outcome[0]) > 1
        sizes = as_array(outcome, "outcome").shape if nested else getattr(outcome, "shape", ())
        if len(sizes) > 2:
            shape = Shape(tuple(Axis(None, size) for size in sizes[1:]))
    sizes = tuple(axis.size for axis in shape.axes)
    for role, value in found.items():
        if math.prod(getattr(value, "shape", ())[1:]) > MAX_COLUMNS:
            raise InputError(
                f"{role} has the shape {value.shape}, which is more than {MAX_COLUMNS:,} values a "
                "row. Put the rows first, or take fewer outputs or members."
            )
        if len(sizes) > 1 and role in BY_OUTPUT and not _has_columns(value):
            found[role] = _flat(role, value, sizes)
    return found, shape


def _has_columns(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns")


def _flat(role: str, value: Any, sizes: tuple[int, ...]) -> Any:
    array, block = as_array(value, role), ROLES[role].columns == "block"
    if ROLES[role].may_be_number and array.ndim < 2:
        return value
    if array.shape[1 : array.ndim - block] != sizes:
        wanted = ", ".join(["rows", *map(str, sizes), *[role] * block])
        raise InputError(f"{role} has the shape {array.shape}. Give ({wanted}).")
    return array.reshape(len(array), math.prod(sizes), *array.shape[1 + len(sizes) :])


def _by_name(
    arrays: dict[str, Any], rows: str | None, fitted: tuple[Axis, ...] | None, by_role: bool
) -> Shape:
    """Replaces each DataArray by its values, in order."""
    named = {r: v for r, v in arrays.items() if is_labelled(v) and v.ndim}
    if "quantiles" in arrays:
        named.pop("quantile_level", None)
    if not (leading := [role for role in BY_OUTPUT if role in named]):
        return Shape(fitted or ())
    known = [axis.name for axis in fitted or () if axis.name]
    shared = _shared_dims(named, rows, fitted, by_role) if "outcome" in named else {}
    if shared:
        named["outcome"] = arrays["outcome"] = _repeated(named, shared)
    like = named[leading[0]]
    if lacking := [dim for dim in known if dim not in like.dims]:
        raise InputError(
            f"This was fitted on outputs along {quoted(lacking)}, and {leading[0]} has the "
            f"dimensions {quoted(like.dims)}. Rename them."
        )
    is_block = ROLES[leading[0]].columns == "block"
    if like.ndim <= len(known) + is_block:
        raise _one_row_error(leading[0], like)
    if is_block or (fitted is not None and not known and _is_pair(leading[0], like, by_role)):
        like = like.isel({_block_dim(leading[0], like, [*known, rows], by_role): 0}, drop=True)
    rows = _row_dim(named, [d for d in like.dims if d not in (*known, *shared)], rows, by_role)
    dims = known or [dim for dim in like.dims if dim != rows]
    own = tuple(Axis(str(dim), like.sizes[dim], _labels(like, dim)) for dim in dims)
    axes, moved = fitted if fitted and known else own, []
    if fitted and not known and [a.size for a in own] != [a.size for a in fitted]:
        raise InputError(
            f"The outputs have the shape {tuple(a.size for a in own)}. "
            f"Give {tuple(a.size for a in fitted)}."
        )
    for role, value in named.items():
        per_row = role not in BY_OUTPUT or (ROLES[role].may_be_number and value.ndim == 1)
        wanted = [rows] if per_row else [rows, *dims]
        if value.ndim == 1 and by_role and len(wanted) == 1 and value.dims[0] not in dims:
            continue
        spare = [dim for dim in value.dims if dim not in wanted]
        block = ROLES[role].columns == "block"
        most = block or ROLES[role].columns == "many" or (by_role and not dims)
        most = most or (not dims and _is_pair(role, value, by_role))
        if not set(wanted) <= set(value.dims) or not block <= len(spare) <= most:
            raise InputError(
                f"{role} has the dimensions {quoted(value.dims)}. It needs {quoted(wanted)}"
                f"{', and one more' * block}. Rename, select or stack the others."
            )
        if spare and ROLES[role].columns == "each":  # forecasters side by side
            same_index(**{r: v[spare[0]] for r, v in named.items() if spare[0] in v.coords})
        orders = (
            {}
            if per_row
            else {d: _order(role, value, d, a) for d, a in zip(dims, axes, strict=True)}
        )
        turned = {d: o for d, o in orders.items() if (o != np.arange(len(o))).any()}
        arrays[role] = value.transpose(*wanted, *spare).isel(turned)
        moved += [role] * bool(turned or arrays[role].dims != value.dims)
    same_index(**{r: v for r, v in arrays.items() if r in named or r in BY_OUTPUT})
    bare = [r for r in BY_OUTPUT if r in arrays and r not in named and np.ndim(arrays[r]) > 1]
    if moved and bare:
        raise InputError(
            f"The axes of {moved[0]} are matched by name, and {bare[0]} has no names. Give both "
            "as DataArrays, or both as plain arrays with the rows first."
        )
    for role in named:
        if arrays[role].ndim > 1:
            outcome: Any = arrays.get("outcome")
            one_output = by_role and not known and np.ndim(outcome) < 2
            rivals = one_output and bool(_among(arrays[role].dims[1:], _OF_RIVALS))
            arrays |= _values(role, arrays[role], arrays.get("quantile_level"), rivals)
    orders = {d: _order(leading[0], like, d, a) for d, a in zip(dims, axes, strict=True)}
    axes = axes if math.prod(axis.size for axis in axes) > 1 else ()
    return Shape(axes, rows, like, orders, tuple(shared))


def _one_row_error(role: str, value: Any) -> InputError:
    picked = [str(name) for name, coordinate in value.coords.items() if not coordinate.ndim]
    example = picked[0] if len(picked) == 1 else "station"
    return InputError(
        f"{role} has the dimensions {quoted(value.dims)}, and none for the rows. To select one row "
        f"and keep its dimension, give a list, as in .isel({example}=[0])."
    )


def _is_pair(role: str, value: Any, by_role: bool) -> bool:
    """Whether a variable has a classifier's two columns, along a dimension named for classes."""
    classes = _among(value.dims, "class classes category label")
    if by_role or role != "prob" or value.ndim != 2 or len(classes) != 1:
        return False
    in_order = _labels(value, classes[0]) in ((), (0, 1), ("False", "True"))
    return value.sizes[classes[0]] == 2 and in_order


def _shared_dims(
    named: Mapping[str, Any], rows: str | None, fitted: tuple[Axis, ...] | None, by_role: bool
) -> dict[str, Any]:
    """The forecast's dimensions, such as a lead, that the outcome lacks: their labels or size."""
    outcome, role = named["outcome"], next((r for r in FORECAST_ROLES if r in named), None)
    if role is None:  # a reference may hold outcomes alone
        axes = (axis for axis in fitted or () if axis.name and axis.name not in outcome.dims)
        spare = {str(axis.name): list(axis.labels) or axis.size for axis in axes}
    else:
        forecast = named[role]
        dims = [dim for dim in forecast.dims if dim not in outcome.dims]
        known = [axis.name for axis in fitted or ()]
        if ROLES[role].columns == "block":
            if len(dims) < 2:
                return {}
            others = [*outcome.dims, *known, *_among(dims, _OF_RIVALS)]
            dims.remove(_block_dim(role, forecast, others, by_role))
        elif by_role and outcome.ndim == len(dims) == 1 and dims[0] not in known:
            return {}  # forecasters side by side
        if not set(outcome.dims) <= set(forecast.dims):
            return {}
        spare = {dim: forecast.indexes.get(dim, forecast.sizes[dim]) for dim in dims}
    return {} if rows in spare or _among(list(spare), _NOT_SHARED) else spare


def _repeated(named: Mapping[str, Any], shared: Mapping[str, Any]) -> Any:
    """The outcome along the shared dimensions too, unless those forecast other times."""
    outcome = named["outcome"]
    for forecast in (named[role] for role in FORECAST_ROLES if role in named):
        for name, coordinate in forecast.coords.items():
            dims = set(coordinate.dims)
            if dims & set(shared) and dims & set(outcome.dims) and is_time(coordinate):
                raise InputError(
                    f"The forecasts are for the times in {name!r}, which differ along "
                    f"{quoted(list(shared))}, and the outcome does not. Give the outcomes as "
                    f"--truth, to be looked up by {name!r}."
                )
        starts = [dim for dim in outcome.dims if is_start(forecast[dim])]
        if starts and any(
            forecast.sizes.get(dim, 1) > 1
            for dim in shared
            if not _among([dim], "model forecaster system")
        ):
            raise InputError(
                f"{starts[0]!r} is when the forecasts were made, so the outcome differs along "
                f"{quoted(list(shared))}. Give it that dimension too."
            )
    outcome = outcome.drop_vars(list(shared), errors="ignore")
    return outcome.expand_dims(dict(shared)).transpose(*outcome.dims, ...)


def is_time(variable: Any) -> bool:
    return bool(decoded(variable).dtype.kind == "M")


def is_start(variable: Any) -> bool:
    """Whether it holds the times at which forecasts were made, and not those that they are for."""
    names = (str(variable.name).lower(), variable.attrs.get("standard_name"))
    return any(name in _OF_STARTS.split() for name in names)


def _values(role: str, value: Any, levels: Any, rivals: bool) -> dict[str, Any]:
    """The labels of its last axis are levels, or the names of classes or features."""
    values = value.to_numpy()
    labels = _labels(value, value.dims[-1]) if role in ("quantiles", "classes", "features") else ()
    in_percent = role == "quantiles" and _among(value.dims[-1:], "percentile")
    if (
        in_percent
        and all(isinstance(x, int | float) for x in labels)
        and max(labels, default=0) >= 1
    ):
        labels = tuple(round(x / 100, 10) for x in labels)
    if role == "prob" and rivals and value.ndim == 2:
        # With names, two columns of logits are not taken for one model's two classes.
        return {role: {f"prob_{at}": column for at, column in enumerate(values.T)}}
    if role == "quantiles" and labels and all(isinstance(x, float) and 0 < x < 1 for x in labels):
        if levels is not None and not np.array_equal(
            np.round(np.array(levels, float), 6), np.round(labels, 6)
        ):
            raise InputError(f"The quantiles are labelled {labels}. Leave quantile_level out.")
        return {role: values, "quantile_level": list(labels)}
    if role != "quantiles" and labels and values.ndim == 2:
        return {role: dict(zip(map(str, labels), values.T, strict=True))}
    return {role: values}


def _block_dim(role: str, value: Any, others: Sequence[Any], by_role: bool) -> Any:
    """That of the members, levels or classes, where no outcome shows which it is."""
    left = [dim for dim in value.dims if dim not in others]
    if len(left) > 1:
        of_rows = _among(left, f"{_OF_CASES} {_OF_TIME}")
        left = _among(left, _OF_BLOCKS) or [dim for dim in left if dim not in of_rows] or left
    if len(left) == 1 or (by_role and left and left[-1] == value.dims[-1]):
        return left[-1]
    raise InputError(
        f"Of the dimensions {quoted(value.dims)}, it is not clear which holds the {role}. Name "
        "that of the rows with --rows, or rename the other to 'member'."
    )


def _among(dims: Sequence[Any], usual: str) -> list[Any]:
    return [
        dim
        for dim in dims
        if {str(dim).lower(), str(dim).lower().removesuffix("s")} & set(usual.split())
    ]


def _row_dim(named: Mapping[str, Any], dims: list[Any], given: str | None, by_role: bool) -> Any:
    if given is not None:
        if given not in dims:
            raise InputError(f"--rows is {given!r}. Give one of the dimensions {quoted(dims)}.")
        return given
    placed = {v.dims[0] for role, v in named.items() if role not in BY_OUTPUT and v.ndim == 1}
    likely = [dim for dim in dims if dim not in _among(dims, _OF_OUTPUTS)]
    # Arrays by role have their rows first, unless their names say otherwise.
    firsts = {value.dims[0] for value in named.values()} if by_role else set()
    # A time may hold the cases as well as the steps of one forecast.
    of_cases = [] if _among(dims, _OF_TIME) else _among(dims, f"{_OF_CASES} sample")
    for found in (dims, placed & {*dims}, likely, firsts, of_cases):
        if len(found) == 1 and {*found} <= {*dims}:
            return next(iter(found))
    raise InputError(
        f"Of the dimensions {quoted(dims)}, it is not clear which holds the rows: the separate "
        "cases. Name it with --rows. The others are the outputs of one case."
    )


def _labels(value: Any, dim: Any) -> tuple[Any, ...]:
    if dim not in value.coords:
        return ()
    found = value[dim].to_numpy()
    if found.dtype.kind == "f" and np.isfinite(found).all():
        # Through their decimals, so that a float32 0.1 is 0.1.
        labels: list[Any] = [float(str(each)) for each in found]
        labels = [int(x) if x.is_integer() and abs(x) < 2**53 else x for x in labels]
    elif found.dtype.kind in "iu":
        labels = found.tolist()
    else:
        labels = list(map(str, value[dim].to_index()))
    if len(set(labels)) < len(labels):
        raise InputError(f"The coordinate {dim!r} repeats a label. Give each its own.")
    return tuple(labels)


def _order(role: str, value: Any, dim: Any, axis: Axis) -> Any:
    """Where each of the axis's labels lies in this array."""
    place = {label: at for at, label in enumerate(_labels(value, dim))}
    if value.sizes[dim] != axis.size or (place and axis.labels and place.keys() != {*axis.labels}):
        odd = sorted(map(str, place.keys() ^ {*axis.labels})) if place and axis.labels else []
        raise InputError(
            f"Along {dim!r}, {role} has {value.sizes[dim]:,} values, and {axis.size:,} are "
            f"expected{f'; only one side has {quoted(odd)}' if odd else ''}. Align them with "
            ".reindex(), which pads with NaN."
        )
    return np.array([place[x] for x in axis.labels] if place and axis.labels else range(axis.size))
