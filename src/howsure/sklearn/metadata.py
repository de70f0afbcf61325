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
    """The keywords under which the estimator's `fit` takes them."""
    parameters = {}
    if weights is not None:
        if keyword := _keyword(estimator, "sample_weight", _takes_weights):
            parameters[keyword] = weights
        else:
            warnings.warn(
                f"{type(estimator).__name__} takes no sample_weight, or has a part that takes "
                "none, so only the calibration uses it.",
                HowsureWarning,
                stacklevel=4,
            )
    if groups is not None and (keyword := _keyword(estimator, "groups", _splits_by_groups)):
        parameters[keyword] = groups
    return parameters


def _keyword(estimator: Any, name: str, takes: Callable[[Any], bool]) -> str | None:
    """A pipeline's go to its last step. Other meta-estimators hand one keyword to all members."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        inner = _keyword(last, name, takes)
        return inner and f"{step}__{inner}"
    if takes(estimator):
        return name
    keywords = {_keyword(member, name, takes) for member in _members(estimator)}
    if len(keywords) != 1 or (hasattr(estimator, "estimators") and keywords != {name}):
        return None
    return keywords.pop()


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
    """Whether it is a search whose own splitter needs them."""
    if not (hasattr(estimator, "refit") and hasattr(estimator, "cv")):
        return False
    return bool(metadata_routing.get_routing_for_object(estimator.cv).consumes("split", ["groups"]))
