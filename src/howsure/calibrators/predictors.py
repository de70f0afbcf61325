"""Ask a fitted model, of any of the supported sorts, for a centre and a spread."""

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
    """Both are (rows, ...). `source` is the key of `SOURCES` that gave them."""

    center: Floats
    spread: Floats
    source: str

    def check(self) -> None:
        """Raise for a value that is missing, infinite or a negative spread."""
        arrays.require_finite(self.center, CENTER)
        arrays.require_spreads(self.spread, SPREAD)

    def padded(self, eps: float) -> "Prediction":
        if not eps:
            return self
        self.check()  # before eps can hide a negative spread
        return Prediction(self.center, self.spread + eps, self.source)


def sources_of(model: Any) -> list[str]:
    """The ways in which the model may give a spread, best first."""
    refuse_classifiers(model)
    if hasattr(model, "predict_with_uncertainty"):
        return ["predict_with_uncertainty"]
    if hasattr(model, "predict"):
        return _sources_of_predict(model.predict)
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
    for each in model if isinstance(model, list | tuple) else [model]:
        # Some regressors have an empty `classes_`, or give a distribution as `predict_proba`.
        spreads = hasattr(each, "predict_interval") or hasattr(each, "predict_with_uncertainty")
        classes = getattr(each, "classes_", None)
        if (classes is not None and len(classes)) or (
            hasattr(each, "predict_proba") and not spreads
        ):
            raise InputError(f"{type(each).__name__} is a classifier. {USE_SETS}")


def first_prediction(model: Any, X: Any) -> Prediction:
    """Predict in the best way that works. Later predictions must use the same source."""
    best, *fallback = sources_of(model)
    if not fallback:
        return predict(model, X, best)
    try:
        answer = _with_std(model, X)
    except (TypeError, AttributeError, ValueError):
        # A wrapper took return_std and could not honour it. A fault in X is raised again below.
        answer = None
    return (
        _as_prediction(answer, best)
        if isinstance(answer, tuple)
        else predict(model, X, fallback[0])
    )


def predict(model: Any, X: Any, source: str) -> Prediction:
    return _as_prediction(SOURCES[source](model, X), source)


def _sources_of_predict(method: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(method).parameters
    except ValueError:  # a compiled method may have no signature
        return ["return_std", "none"]
    if "return_std" in parameters:
        return ["return_std"]
    # A pipeline passes any option on to its last step, which may or may not know it.
    passes_on = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return ["return_std", "none"] if passes_on else ["none"]


def _with_uncertainty(model: Any, X: Any) -> Any:
    # pycsamt's ensemble rescales its spread after its bands are calibrated, which would void them.
    code = getattr(model.predict_with_uncertainty, "__code__", None)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    raw = {"_use_calibrated": False} if "_use_calibrated" in names else {}
    return model.predict_with_uncertainty(X, **raw)


def _with_std(model: Any, X: Any) -> Any:
    return model.predict(X, return_std=True)


def _from_members(models: Any, X: Any) -> tuple[Floats, Floats]:
    each = {
        f"the prediction of model {number}": model.predict(X) for number, model in enumerate(models)
    }
    first, *others = arrays.matching_outputs(**each)
    # Offsets from one member are exactly 0 where all agree; those from a rounded mean are not.
    offsets = np.stack([np.zeros_like(first), *(other - first for other in others)])
    return first + offsets.mean(axis=0), offsets.std(axis=0)


def _without_spread(model: Any, X: Any) -> tuple[Floats, Floats]:
    center = arrays.as_floats(model.predict(X), CENTER)
    return center, np.broadcast_to(1.0, center.shape)


SOURCES: dict[str, Callable[[Any, Any], Any]] = {
    "predict_with_uncertainty": _with_uncertainty,
    "return_std": _with_std,
    "members": _from_members,
    "none": _without_spread,
}


def _as_prediction(answer: Any, source: str) -> Prediction:
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise InputError(
            f"Asked through {source}, the model did not return a pair. Have it return "
            "(center, spread), each with one row for each row of X."
        )
    arrays.same_index(center=answer[0], spread=answer[1])
    arrays.same_columns(center=answer[0], spread=answer[1])
    center, spread = arrays.output_array(answer[0], CENTER), arrays.output_array(answer[1], SPREAD)
    return Prediction(center, arrays.shaped_like(spread, SPREAD, center, CENTER), source)
