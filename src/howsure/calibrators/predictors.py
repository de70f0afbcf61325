"""Ask a user's fitted model for a *centre*, its best guess, and a *spread*, such as an sd.

A *source* names the way in which a model gives its spread. `SOURCES` lists them, and a saved
calibration records which one it was made with.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from howsure.errors import InputError
from howsure.maths.types import Floats
from howsure.validation import arrays

CENTER = "the model's prediction"
SPREAD = "the model's spread"
USE_SETS = (
    "A spread around a label means nothing. For class sets, use howsure.fit(outcome=y, "
    "classes=model.predict_proba(X)), and then its sets()."
)


@dataclass(frozen=True, eq=False)
class Prediction:
    """`center` and `spread` are (rows, ...). `source` is the key of `SOURCES` that gave them."""

    center: Floats
    spread: Floats
    source: str

    def check(self) -> None:
        """Raise for a value that is missing, infinite or a negative spread."""
        arrays.require_finite(self.center, CENTER)
        arrays.require_spreads(self.spread, SPREAD)

    def padded(self, eps: float) -> "Prediction":
        """With `eps` added to every spread."""
        if not eps:
            return self
        self.check()  # before eps can hide a negative spread
        return Prediction(self.center, self.spread + eps, self.source)


def spread_sources(model: Any) -> list[str]:
    """The sources that the model may support, best first."""
    refuse_classifiers(model)
    if hasattr(model, "predict_with_uncertainty"):
        return ["predict_with_uncertainty"]
    if hasattr(model, "predict"):
        return _spread_sources_of_predict(model.predict)
    if isinstance(model, list | tuple) and all(hasattr(member, "predict") for member in model):
        if len(model) < 2:
            raise InputError(
                "A list of models needs two or more to have a spread. Pass a lone model by itself."
            )
        return ["members"]
    raise InputError(
        f"base_predictor is a {type(model).__name__}, which cannot predict. Give a fitted model "
        "with predict(X) or predict_with_uncertainty(X), or a list of fitted models."
    )


def refuse_classifiers(model: Any) -> None:
    """Raise if the model, or any in a list of models, predicts labels."""
    members = model if isinstance(model, list | tuple) else [model]
    for member in members:
        if _is_classifier(member):
            raise InputError(f"{type(member).__name__} is a classifier. {USE_SETS}")


def _is_classifier(model: Any) -> bool:
    """Some regressors have an empty `classes_`, or give a distribution as `predict_proba`."""
    classes = getattr(model, "classes_", None)
    if classes is not None and len(classes):
        return True
    has_spread = hasattr(model, "predict_interval") or hasattr(model, "predict_with_uncertainty")
    return hasattr(model, "predict_proba") and not has_spread


def first_prediction(model: Any, X: Any) -> Prediction:
    """Predict by the best source that works. Later predictions must use the same one."""
    sources = spread_sources(model)
    if len(sources) == 1:
        return predict(model, X, sources[0])
    try:
        answer = _with_std(model, X)
    except (TypeError, AttributeError, ValueError):
        # A wrapper took return_std and could not honour it. A fault in X is raised again below.
        answer = None
    if isinstance(answer, tuple):
        return _as_prediction(answer, "return_std")
    return predict(model, X, "none")


def predict(model: Any, X: Any, source: str) -> Prediction:
    """The model's centre and spread, by this source."""
    return _as_prediction(SOURCES[source](model, X), source)


def _spread_sources_of_predict(method: Callable[..., Any]) -> list[str]:
    """From the signature of `predict`: both sources, where only a trial can tell."""
    try:
        parameters = inspect.signature(method).parameters
    except ValueError:  # a compiled method may have no signature
        return ["return_std", "none"]
    if "return_std" in parameters:
        return ["return_std"]
    # A pipeline passes any option on to its last step, which may or may not know it.
    kinds = [parameter.kind for parameter in parameters.values()]
    return ["return_std", "none"] if inspect.Parameter.VAR_KEYWORD in kinds else ["none"]


def _with_uncertainty(model: Any, X: Any) -> Any:
    """The model's own `predict_with_uncertainty`.

    pycsamt's ensemble may rescale its spread after its bands are calibrated, which would void them.
    So it is asked for the raw spread. Its code is read because `inspect.signature` is slow.
    """
    code = getattr(model.predict_with_uncertainty, "__code__", None)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    if "_use_calibrated" in parameters:
        return model.predict_with_uncertainty(X, _use_calibrated=False)
    return model.predict_with_uncertainty(X)


def _with_std(model: Any, X: Any) -> Any:
    return model.predict(X, return_std=True)


def _from_members(models: Any, X: Any) -> tuple[Floats, Floats]:
    """The mean and the population standard deviation of several models' predictions."""
    predictions = {
        f"the prediction of model {number}": model.predict(X) for number, model in enumerate(models)
    }
    first, *others = arrays.matching_outputs(**predictions)
    # Offsets from one member are exactly 0 where all agree; those from a rounded mean are not.
    offsets = np.stack([np.zeros_like(first), *(other - first for other in others)])
    return first + offsets.mean(axis=0), offsets.std(axis=0)


def _without_spread(model: Any, X: Any) -> tuple[Floats, Floats]:
    """The point prediction, with a spread of 1 in every row."""
    center = arrays.as_floats(model.predict(X), CENTER)
    return center, np.broadcast_to(1.0, center.shape)


SOURCES: dict[str, Callable[[Any, Any], Any]] = {
    "predict_with_uncertainty": _with_uncertainty,
    "return_std": _with_std,
    "members": _from_members,
    "none": _without_spread,
}


def _as_prediction(answer: Any, source: str) -> Prediction:
    """What a model returned, once it is known to be two arrays of one shape."""
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise InputError(
            f"Asked through {source}, the model did not return a pair. Have it return "
            "(center, spread), each with one row for each row of X."
        )
    arrays.same_index(center=answer[0], spread=answer[1])
    arrays.same_columns(center=answer[0], spread=answer[1])
    center, spread = arrays.output_array(answer[0], CENTER), arrays.output_array(answer[1], SPREAD)
    return Prediction(center, arrays.shaped_like(spread, SPREAD, center, CENTER), source)
