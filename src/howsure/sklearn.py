"""scikit-learn estimators that give `howsure.fit` the out-of-fold predictions of any other."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np

from howsure import arrays
from howsure.api.fit import fit
from howsure.api.repair import Repair
from howsure.calibrators.predictors import refuse_classifiers
from howsure.errors import HowsureWarning, InputError
from howsure.maths.conformal import exact_level
from howsure.maths.types import Bools, Floats, Ints

try:
    from sklearn import base, get_config, model_selection, utils
    from sklearn.frozen import FrozenEstimator
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from sklearn.pipeline import Pipeline
    from sklearn.utils import multiclass, parallel, validation
    from sklearn.utils.metaestimators import _safe_split
except ImportError as error:
    raise ImportError(
        "howsure.sklearn needs scikit-learn 1.6 or later. "
        "Install it with: pip install 'howsure[sklearn]'"
    ) from error

__all__ = ["CalibratedClassifier", "IntervalRegressor"]

# With fewer rows no feature can show its worth, and with more columns the search is slow.
_FEWEST_ROWS_FOR_FEATURES, _MOST_FEATURES = 200, 500


class _CrossFitted(base.MetaEstimatorMixin, base.BaseEstimator):  # type: ignore[misc]
    """Fits the estimator, and finds a prediction for each row from a copy that did not see it."""

    _default: Callable[[], Any]
    estimator: Any
    level: float
    cv: Any
    method: str
    features: bool | str
    n_jobs: int | None
    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), self._wrapped()
        if hasattr(inner, "__sklearn_tags__"):
            own = utils.get_tags(inner)
            tags.input_tags = own.input_tags
            tags.target_tags.multi_output = bool(
                tags.regressor_tags and own.target_tags.multi_output
            )
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "repair_")

    @property
    def _prefit(self) -> bool:
        return isinstance(self.estimator, FrozenEstimator) or _is(self.cv, "prefit")

    def _wrapped(self) -> Any:
        return self._default() if self.estimator is None else self.estimator

    def _cross_fit(
        self,
        X: Any,
        y: Any,
        weights: Any,
        groups: Any,
        params: dict[str, Any],
        respond: Callable[[Any, Any], Floats],
    ) -> tuple[Ints, Floats, dict[str, Any]]:
        """The rows that were predicted, what `respond` gave for them, and their other roles."""
        exact_level(self.level)
        if self.features not in (True, False, "auto"):
            raise InputError(f"features is {self.features!r}. Give True, False or 'auto'.")
        X, y, weights, groups = utils.indexable(_indexable(X), y, weights, groups)
        estimator, rows = self._wrapped(), np.arange(len(y))
        roles: dict[str, Any] = {}
        if weights is not None:
            weights = arrays.as_floats(weights, "sample_weight")
            if not weights.any():
                raise InputError("sample_weight is zero in every row. Give some a weight above 0.")
            roles["weight"] = arrays.weight_column(weights, "sample_weight")
        if groups is not None:
            roles["cluster"] = arrays.column(arrays.as_array(groups, "groups"), "groups")
        if self._prefit:
            if params:
                raise InputError(f"The estimator is fitted already. Leave out {', '.join(params)}.")
            self.estimator_, stated = estimator, respond(estimator, X)
        else:
            if weights is not None:
                params = _weight_parameter(estimator, roles["weight"]) | params
            self.estimator_ = base.clone(estimator).fit(X, y, **params)
            splits = self._splits(X, y, groups)
            found = parallel.Parallel(n_jobs=self.n_jobs)(
                parallel.delayed(_fold)(base.clone(estimator), X, y, params, *split, respond)
                for split in splits
            )
            tested = np.concatenate([test for _, test in splits])
            rows, first = np.unique(tested, return_index=True)  # a row counts once
            stated = np.concatenate(found)[first]
            if all(train.max() < test.min() for train, test in splits):
                roles["time"] = np.arange(len(y))
        if weights is not None:
            kept = roles["weight"][rows] > 0
            rows, stated = rows[kept], stated[kept]
            if not np.ptp(roles["weight"][rows]):
                del roles["weight"]
        validation.validate_data(self, X, skip_check_array=True)
        return rows, stated, {role: values[rows] for role, values in roles.items()}

    def _splits(self, X: Any, y: Any, groups: Any) -> list[tuple[Ints, Ints]]:
        cv, classifies = self.cv, base.is_classifier(self)
        if cv is None or isinstance(cv, Integral):
            units = len(y) if groups is None else len(np.unique(groups))
            if units < 2:
                what = "1 sample" if groups is None else "1 group"
                raise InputError(f"Cannot cross-fit on {what}. Give more, or use cv='prefit'.")
            splitter = model_selection.KFold if groups is None else model_selection.GroupKFold
            if classifies and groups is None:
                splitter = model_selection.StratifiedKFold
                units = max(2, np.unique(y, return_counts=True)[1].max())
            folds = min(5 if cv is None else int(cv), units)
            cv = splitter(folds, shuffle=True, random_state=self.random_state)
        splitter = model_selection.check_cv(cv, y, classifier=classifies)
        rows = np.arange(len(y))
        splits = [(rows[train], rows[test]) for train, test in splitter.split(X, y, groups)]
        if not splits or any(np.isin(test, train).any() for train, test in splits):
            raise InputError("cv must give splits whose test rows are not among the training rows.")
        return splits

    def _learn(self, X: Any, rows: Ints, **roles: Any) -> Repair:
        """The repair, with X as its features if that is asked for, or is left open and suits."""
        # Only an estimator that was fitted on other rows has an exact guarantee to keep.
        roles = {"method": self.method, "cross_fit": not self._prefit, **roles}
        X, automatic = _indexable(X), _is(self.features, "auto")
        shape: Any = () if hasattr(X, "toarray") else getattr(X, "shape", ())
        tabular = len(shape) == 2 and not utils.get_tags(self).input_tags.pairwise
        if automatic and roles["method"] != "boosted":
            ample = roles["method"] == "auto" and len(rows) >= _FEWEST_ROWS_FOR_FEATURES
            self.uses_features_ = ample and tabular and shape[1] <= _MOST_FEATURES
        else:
            self.uses_features_ = bool(self.features)
        if not self.uses_features_:
            return fit(**roles)
        if not tabular:
            raise InputError("X is not a dense table of features. Use features=False.")
        try:
            return fit(features=utils._safe_indexing(X, rows), **roles)
        except InputError as error:
            if not automatic:
                raise
            repair, self.uses_features_ = fit(**roles), False
            notice = f"The calibration does not use X, as with features=False. {error.message}"
            warnings.warn(notice, HowsureWarning, stacklevel=3)
            return repair

    def _features(self, X: Any) -> dict[str, Any]:
        return {"features": _indexable(X)} if self.uses_features_ else {}


class IntervalRegressor(base.RegressorMixin, _CrossFitted):  # type: ignore[misc]
    """Any regressor, with intervals that hold about `level` of new outcomes.

    Cross-fitted, the coverage is approximate. It is guaranteed only for a fitted estimator
    (`cv="prefit"`, or a `FrozenEstimator`) and rows that it has not seen. `method`, `floor` and
    `ceiling` are those of `howsure.fit`, and `features` says whether X may shape the intervals.

    >>> X = np.random.default_rng(0).normal(size=(150, 2))
    >>> center, lower, upper = IntervalRegressor().fit(X[:, :1], X.sum(1)).predict_intervals([[3]])
    >>> print(center.round(), (upper - lower).round())
    [3.] [3.]
    """

    _default = LinearRegression

    def __init__(
        self,
        estimator: Any = None,
        level: float = 0.9,
        cv: Any = 5,
        *,
        method: str = "auto",
        features: bool | str = "auto",
        floor: float | None = None,
        ceiling: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.level = level
        self.cv = cv
        self.method = method
        self.features = features
        self.floor = floor
        self.ceiling = ceiling
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **fit_params: Any
    ) -> Self:
        """`groups` stay whole in every split. `fit_params` go to the estimator."""
        refuse_classifiers(self._wrapped())
        arrays.same_index(X=X, y=y, sample_weight=sample_weight, groups=groups)
        y = validation.validate_data(self, y=y, multi_output=True, y_numeric=True)
        if not utils.get_tags(self).target_tags.multi_output and y.shape[1:] == (1,):
            y = validation.column_or_1d(y, warn=True)
        rows, mean, roles = self._cross_fit(X, y, sample_weight, groups, fit_params, _predictions)
        limits = {"floor": self.floor, "ceiling": self.ceiling}
        self.repair_ = self._learn(
            X, rows, outcome=y[rows], mean=mean, level=self.level, **limits, **roles
        )
        return self

    def predict(self, X: Any) -> Floats:
        """The estimator's own prediction."""
        validation.check_is_fitted(self)
        return _predictions(self.estimator_, X)

    def predict_intervals(
        self, X: Any, level: float | None = None, joint: bool = False, *, side: str = "both"
    ) -> tuple[Floats, Floats, Floats]:
        """(center, lower, upper), as `Repair.intervals` gives. The center is a median."""
        mean, level = self.predict(X), self.level if level is None else level
        found = self.repair_.intervals(
            None, level, joint, side=side, mean=mean, **self._features(X)
        )
        center, lower, upper = (each.reshape(mean.shape) for each in found)
        return center, lower, upper

    def predict_quantiles(self, X: Any, levels: Any = (0.05, 0.5, 0.95)) -> Floats:
        """(rows[, outputs], levels). They never cross."""
        mean = self.predict(X)
        return self.repair_.quantiles(None, levels, mean=mean, **self._features(X))


class CalibratedClassifier(base.ClassifierMixin, _CrossFitted):  # type: ignore[misc]
    """Any classifier, with calibrated probabilities and sets that hold about `level` of labels.

    The estimator needs `predict_proba` or `decision_function`. The rest is as for
    `IntervalRegressor`.

    >>> X = np.random.default_rng(0).normal(size=(150, 2))
    >>> model = CalibratedClassifier().fit(X[:, :1], np.where(X.sum(1) > 0, "yes", "no"))
    >>> model.predict_sets([[-3], [0]]).tolist()
    [[True, False], [True, True]]
    """

    _default = LogisticRegression

    def __init__(
        self,
        estimator: Any = None,
        level: float = 0.9,
        cv: Any = 5,
        *,
        method: str = "auto",
        features: bool | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.level = level
        self.cv = cv
        self.method = method
        self.features = features
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **fit_params: Any
    ) -> Self:
        """`groups` stay whole in every split. `fit_params` go to the estimator."""
        arrays.same_index(X=X, y=y, sample_weight=sample_weight, groups=groups)
        y, estimator = validation.validate_data(self, y=y), self._wrapped()
        multiclass.check_classification_targets(y)
        self.classes_ = np.asarray(estimator.classes_) if self._prefit else np.unique(y)
        if len(self.classes_) < 2:
            raise InputError("y has only one class. Give rows of two or more.")
        outcome = _positions(y, self.classes_)
        rows, stated, roles = self._cross_fit(X, y, sample_weight, groups, fit_params, self._scores)
        binary, roles["outcome"] = len(self.classes_) == 2, outcome[rows]
        self._unit: float | None = None
        self._scaling: Repair | None = None
        if not hasattr(self.estimator_, "predict_proba"):
            # Margins have no scale, so they are given one before any method can leave them be.
            variance = np.average(np.var(stated, axis=1), weights=roles.get("weight"))
            self._unit, method = (
                float(np.sqrt(variance)) or 1.0,
                "platt" if binary else "temperature",
            )
            self._scaling = fit(method=method, cross_fit=True, **self._forecast(stated), **roles)
        forecast, level = self._forecast(stated), {} if binary else {"level": self.level}
        self.repair_ = self._sets = self._learn(X, rows, **forecast, **level, **roles)
        if binary:  # An event's repair has no sets, and has seen these rows, so they get another.
            both = _both_sides(forecast["prob"])
            self._sets = fit(classes=both, level=self.level, cross_fit=not self._prefit, **roles)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), in the order of `classes_`."""
        validation.check_is_fitted(self)
        return self._probabilities(self._scores(self.estimator_, X), X)

    def predict(self, X: Any) -> Any:
        """The likeliest class after calibration."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_sets(
        self,
        X: Any,
        level: float | None = None,
        *,
        rule: str = "smallest",
        allow_empty: bool = False,
    ) -> Bools:
        """Booleans (rows, classes), in the order of `classes_`, as `Repair.sets` gives."""
        validation.check_is_fitted(self)
        scores, level = self._scores(self.estimator_, X), self.level if level is None else level
        given = self._forecast(scores)
        given = (
            {"classes": _both_sides(given["prob"])}
            if "prob" in given
            else given | self._features(X)
        )
        sets = self._sets.sets(None, level, rule=rule, allow_empty=True, **given)
        if not allow_empty:
            sets[np.arange(len(sets)), self._probabilities(scores, X).argmax(axis=1)] = True
        return sets

    def _scores(self, estimator: Any, X: Any) -> Floats:
        """(rows, classes): probabilities, or else margins. A fold may never have met a class."""
        if hasattr(estimator, "predict_proba"):
            own = arrays.finite_table(estimator.predict_proba(X), "predict_proba")
            scores = np.zeros((len(own), len(self.classes_)))
        elif hasattr(estimator, "decision_function"):
            own = arrays.finite_table(estimator.decision_function(X), "decision_function")
            own = np.column_stack([-own, own]) / 2 if own.size == len(own) else own
            scores = own.min(axis=1, keepdims=True).repeat(len(self.classes_), axis=1)
        else:
            raise InputError(
                f"{type(estimator).__name__} has neither predict_proba nor decision_function. "
                "Give a classifier with one of them."
            )
        one_for_a_pair = _is(getattr(estimator, "decision_function_shape", None), "ovo")
        if own.shape[1] != len(estimator.classes_) or (
            one_for_a_pair and own.shape[1] > 2 and not hasattr(estimator, "predict_proba")
        ):
            raise InputError("The estimator must score each class. Use its one-vs-rest scores.")
        scores[:, _positions(estimator.classes_, self.classes_)] = own
        return scores

    def _forecast(self, scores: Floats) -> dict[str, Any]:
        from scipy.special import softmax

        probs = scores if self._unit is None else softmax(scores / self._unit, axis=1)
        role, probs = ("prob", probs[:, 1]) if probs.shape[1] == 2 else ("classes", probs)
        given: dict[str, Any] = {role: probs}
        return given if self._scaling is None else {role: self._scaling.probabilities(**given)}

    def _probabilities(self, scores: Floats, X: Any) -> Floats:
        probs = self.repair_.probabilities(**self._forecast(scores), **self._features(X))
        return probs if probs.ndim == 2 else _both_sides(probs)


def _both_sides(prob: Floats) -> Floats:
    return np.column_stack([1 - prob, prob])


def _is(value: object, word: str) -> bool:
    return isinstance(value, str) and value == word


def _indexable(X: Any) -> Any:
    """Frames stay as they are, and so do lists of texts or of dicts."""
    if hasattr(X, "shape"):
        return utils.indexable(X)[0]
    if isinstance(X, list | tuple) and not (X and isinstance(X[0], list | tuple | np.ndarray)):
        return X
    return arrays.as_array(X, "X")


def _predictions(estimator: Any, X: Any) -> Floats:
    return arrays.finite_table(estimator.predict(X), "the estimator's prediction")


def _positions(labels: Any, classes: Any) -> Ints:
    position = {label: index for index, label in enumerate(classes)}
    found = np.array([position.get(label, -1) for label in labels], dtype=np.intp)
    rule = "y must hold the classes that the estimator was fitted on"
    arrays.refuse(found < 0, np.asarray(labels), rule, "Fit it on all classes.")
    return found


def _weight_parameter(estimator: Any, weights: Floats, name: str = "") -> dict[str, Floats]:
    """How the estimator's `fit` takes weights. A pipeline's go to its last step."""
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        step, last = estimator.steps[-1]
        return _weight_parameter(last, weights, f"{name}{step}__")
    routes = isinstance(estimator, Pipeline) or hasattr(estimator, "refit")  # or is a search
    if routes or validation.has_fit_parameter(estimator, "sample_weight"):
        return {f"{name}sample_weight": weights}
    notice = f"{type(estimator).__name__} takes no sample_weight, so only the calibration uses it."
    warnings.warn(notice, HowsureWarning, stacklevel=4)
    return {}


def _fold(
    estimator: Any,
    X: Any,
    y: Any,
    params: dict[str, Any],
    train: Ints,
    test: Ints,
    respond: Callable[[Any, Any], Floats],
) -> Floats:
    """What an estimator that is fitted on the `train` rows says of the `test` rows."""
    own = validation._check_method_params(X, params, train)
    estimator.fit(*_safe_split(estimator, X, y, train), **own)
    return respond(estimator, _safe_split(estimator, X, y, test, train)[0])
