"""How weights and groups reach an estimator while scikit-learn's metadata routing is off."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils import metadata_routing, validation

from howsure.errors import HowsureWarning
from howsure.maths.types import Floats


def unrouted_parameters(estimator: Any, weights: Floats | None, groups: Any) -> dict[str, Any]:
    """The weights and groups, under the keywords by which the estimator's `fit` takes them."""
    parameters = {}
    if weights is not None:
        if keyword := _fit_keyword(estimator, "sample_weight", _takes_weights):
            parameters[keyword] = weights
        else:
            warnings.warn(
                f"{type(estimator).__name__} takes no sample_weight, or has a part that takes "
                "none, so only the calibration uses it.",
                HowsureWarning,
                stacklevel=5,
            )
    if groups is not None and (keyword := _fit_keyword(estimator, "groups", _splits_by_groups)):
        parameters[keyword] = groups
    return parameters


def _fit_keyword(estimator: Any, name: str, takes: Callable[[Any], bool]) -> str | None:
    """The keyword of `fit` that brings the argument `name` to an estimator that `takes` it, if any.

    A pipeline passes "step__name" to its last step. Any other meta-estimator hands one keyword to
    all of its members, so they must agree on it.
    """
    if isinstance(estimator, Pipeline):
        step_name, last_step = estimator.steps[-1]
        keyword = _fit_keyword(last_step, name, takes)
        return None if keyword is None else f"{step_name}__{keyword}"
    if takes(estimator):
        return name
    keywords = {_fit_keyword(member, name, takes) for member in _members(estimator)}
    if len(keywords) != 1:
        return None
    (keyword,) = keywords
    if hasattr(estimator, "estimators") and keyword != name:  # voting and stacking take no prefix
        return None
    return keyword


def _members(estimator: Any) -> list[Any]:
    """The estimators to which its `fit` passes on the keywords that it does not know."""
    parameters = inspect.signature(estimator.fit).parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return []
    members = [member for _, member in getattr(estimator, "estimators", ())]
    members += [getattr(estimator, name, None) for name in ("estimator", "regressor")]
    return [member for member in members if hasattr(member, "fit")]


def _takes_weights(estimator: Any) -> bool:
    return bool(validation.has_fit_parameter(estimator, "sample_weight"))


def _splits_by_groups(estimator: Any) -> bool:
    """Whether it is a parameter search whose splitter needs the groups."""
    if not (hasattr(estimator, "refit") and hasattr(estimator, "cv")):
        return False
    return bool(metadata_routing.get_routing_for_object(estimator.cv).consumes("split", ["groups"]))
