"""What the names of xarray's dimensions tell: which holds the rows, the members or the leads.

`by_role` is True for arrays that were given as keywords, whose order of dimensions is the caller's
choice, and False for the variables of a Dataset, whose order says nothing.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from howsure.common.text import quoted
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, ROLES, Axis
from howsure.validation.netcdf import decoded

BY_OUTPUT = ("outcome", *FORECAST_ROLES)  # the roles that have a value for each output


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CASES = _words("row case obs observation event example index id station site profile")
_TIMES = _words("time date day")
_PLACES = _words("depth z level layer height altitude pressure lat lon latitude longitude")
_LEADS = _words("horizon lead lead_time")
_STARTS = _words("forecast_reference_time reference_time reftime init init_time issue_time")
_MEMBERS = _words(
    "member number realization ensemble draw quantile percentile class classes category"
)
_CLASSES = _words("class classes category label")
_MODELS = _words("model forecaster system")
_QUANTITIES = _PLACES | _words("output frequency wavelength")
_OUTPUTS = _QUANTITIES | _LEADS
# Forecasts along one of these are rivals: all are of the same outcome.
RIVALS = _MODELS | _LEADS | _words("step leadtime forecast_period")
# An outcome that lacks one of these is another quantity than the forecast's, and is not repeated.
# prediction_timedelta is WeatherBench's lead, beside the time at which forecasts start.
_NEVER_SHARED = (
    _CASES | _TIMES | _QUANTITIES | _MEMBERS | _words("x y sample chain prediction_timedelta")
)


def named_like(dims: Iterable[Any], usual_names: frozenset[str] | set[str]) -> list[Any]:
    """The dimensions that have one of these names, in any letter case, or its plural."""
    return [
        dim
        for dim in dims
        if str(dim).lower() in usual_names or str(dim).lower().removesuffix("s") in usual_names
    ]


def row_dimension(
    labelled: Mapping[str, Any], candidates: list[Any], given: str | None, by_role: bool
) -> Any:
    """The one that --rows names, or else the first clue that leaves just one candidate.

    The clues are, in order: the dimension of a role such as `time` or `by`; the only one that is
    not named like an output, as `depth` is; the one that comes first in every array; and the only
    one that is named like a case, as `station` is, unless another is a time. The first and third
    are only `by_role`.
    """
    if given is not None:
        if given not in candidates:
            raise InputError(
                f"--rows is {given!r}. Give one of the dimensions {quoted(candidates)}."
            )
        return given
    of_context = {
        array.dims[0]
        for role, array in labelled.items()
        if role not in BY_OUTPUT and array.ndim == 1 and array.dims[0] in candidates
    }
    not_outputs = set(candidates) - set(named_like(candidates, _OUTPUTS))
    first_dims = {array.dims[0] for array in labelled.values()} if by_role else set()
    # A time may hold the cases as well as the steps of one forecast.
    has_time = bool(named_like(candidates, _TIMES))
    of_cases = set() if has_time else set(named_like(candidates, _CASES | {"sample"}))
    for clue in (set(candidates), of_context, not_outputs, first_dims, of_cases):
        if len(clue) == 1 and clue <= set(candidates):
            return clue.pop()
    raise InputError(
        f"Of the dimensions {quoted(candidates)}, it is not clear which holds the rows: the "
        "separate cases. Name it with --rows. The others are the outputs of one case."
    )


def member_dimension(role: str, array: Any, ruled_out: Sequence[Any], by_role: bool) -> Any:
    """That of the members, levels or classes, where no outcome shows which it is."""
    candidates = [dim for dim in array.dims if dim not in ruled_out]
    if len(candidates) > 1:
        of_rows = named_like(candidates, _CASES | _TIMES)
        not_rows = [dim for dim in candidates if dim not in of_rows]
        candidates = named_like(candidates, _MEMBERS) or not_rows or candidates
    if len(candidates) == 1 or (by_role and array.dims[-1] in candidates):
        return candidates[-1]
    raise InputError(
        f"Of the dimensions {quoted(array.dims)}, it is not clear which holds the {role}. Name "
        "that of the rows with --rows, or rename the other to 'member'."
    )


def has_two_classes(role: str, array: Any, by_role: bool) -> bool:
    """Whether a variable has a classifier's two columns, along a dimension named for classes."""
    class_dims = named_like(array.dims, _CLASSES)
    if by_role or role != "prob" or array.ndim != 2 or len(class_dims) != 1:
        return False
    event_is_second = labels_along(array, class_dims[0]) in ((), (0, 1), ("False", "True"))
    return array.sizes[class_dims[0]] == 2 and event_is_second


def shared_dimensions(
    labelled: Mapping[str, Any], rows: str | None, fitted: Sequence[Axis], by_role: bool
) -> dict[str, Any]:
    """The forecast's dimensions, such as a lead, that the outcome lacks: their labels or size."""
    outcome = labelled["outcome"]
    role = next((role for role in FORECAST_ROLES if role in labelled), None)
    if role is None:  # a reference may hold outcomes alone
        shared = {
            axis.name: list(axis.labels) or axis.size
            for axis in fitted
            if axis.name and axis.name not in outcome.dims
        }
    else:
        forecast, fitted_dims = labelled[role], [axis.name for axis in fitted]
        dims = [dim for dim in forecast.dims if dim not in outcome.dims]
        if ROLES[role].columns == "block":
            if len(dims) < 2:
                return {}
            not_members = [*outcome.dims, *fitted_dims, *named_like(dims, RIVALS)]
            dims.remove(member_dimension(role, forecast, not_members, by_role))
        elif by_role and outcome.ndim == len(dims) == 1 and dims[0] not in fitted_dims:
            return {}  # forecasters side by side
        if not set(outcome.dims) <= set(forecast.dims):
            return {}
        shared = {dim: forecast.indexes.get(dim, forecast.sizes[dim]) for dim in dims}
    return {} if rows in shared or named_like(shared, _NEVER_SHARED) else shared


def repeated_outcome(labelled: Mapping[str, Any], shared: Mapping[str, Any]) -> Any:
    """The outcome along the shared dimensions too."""
    outcome = labelled["outcome"]
    for role in FORECAST_ROLES:
        if role in labelled:
            _refuse_other_times(labelled[role], outcome.dims, list(shared))
    outcome = outcome.drop_vars(list(shared), errors="ignore")
    return outcome.expand_dims(dict(shared)).transpose(*outcome.dims, ...)


def _refuse_other_times(forecast: Any, outcome_dims: Sequence[Any], shared: list[str]) -> None:
    """One outcome cannot serve forecasts that are for different times."""
    for name, coordinate in forecast.coords.items():
        dims = set(coordinate.dims)
        if dims & set(shared) and dims & set(outcome_dims) and is_time(coordinate):
            raise InputError(
                f"The forecasts are for the times in {name!r}, which differ along "
                f"{quoted(shared)}, and the outcome does not. Give the outcomes as "
                f"--truth, to be looked up by {name!r}."
            )
    starts = [dim for dim in outcome_dims if _is_start(forecast[dim])]
    leads = [dim for dim in shared if not named_like([dim], _MODELS)]
    if starts and any(forecast.sizes.get(dim, 1) > 1 for dim in leads):
        raise InputError(
            f"{starts[0]!r} is when the forecasts were made, so the outcome differs along "
            f"{quoted(shared)}. Give it that dimension too."
        )


def is_time(variable: Any) -> bool:
    return bool(decoded(variable).dtype.kind == "M")


def _is_start(variable: Any) -> bool:
    """Whether it holds the times at which forecasts were made, and not those that they are for."""
    names = str(variable.name).lower(), str(variable.attrs.get("standard_name"))
    return not _STARTS.isdisjoint(names)


def labels_along(array: Any, dim: Any) -> tuple[Any, ...]:
    """A dimension's coordinate as plain numbers or text; empty where it has none."""
    if dim not in array.coords:
        return ()
    coordinate = array[dim].to_numpy()
    if coordinate.dtype.kind == "f" and np.isfinite(coordinate).all():
        # Through their decimals, so that a float32 0.1 is 0.1.
        labels: list[Any] = [float(str(number)) for number in coordinate]
        labels = [int(x) if x.is_integer() and abs(x) < 2**53 else x for x in labels]
    elif coordinate.dtype.kind in "iu":
        labels = coordinate.tolist()
    else:
        labels = list(map(str, array[dim].to_index()))
    if len(set(labels)) < len(labels):
        raise InputError(f"The coordinate {dim!r} repeats a label. Give each its own.")
    return tuple(labels)
