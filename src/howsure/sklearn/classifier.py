"""`CalibratedClassifier`."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import base
from sklearn.linear_model import LogisticRegression
from sklearn.utils import multiclass, validation

from howsure.api.fit import fit
from howsure.api.repair import Repair
from howsure.calibrators.model_inputs import is_table, take_rows
from howsure.calibrators.seen_rows import refuse_exact, warn_if_seen
from howsure.errors import HowsureWarning, InputError
from howsure.maths.empirical import fractional_ranks
from howsure.maths.types import Bools, Floats, Ints
from howsure.sklearn.cross_fitting import CrossFitted, OutOfFold, Split, as_dense
from howsure.validation import arrays

_FAINT = 1e-3  # of a score's spread: it keeps the ranking, and moves no probability that matters


class CalibratedClassifier(base.ClassifierMixin, CrossFitted):  # type: ignore[misc]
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
        folds = self._cross_fit(X, y, sample_weight, groups, fit_params)
        outcome = outcome[folds.rows]
        self._unit: float | None = None
        self._scaling: Repair | None = None
        self._class_shares: Floats | None = None
        if not hasattr(self.estimator_, "predict_proba"):
            self._scale_margins(folds, outcome)
        elif self._prefit:
            marked = np.eye(len(self.classes_))[outcome]
            refuse_exact(marked, folds.predictions)
            inputs = take_rows(X, folds.rows) if is_table(X) else None
            warn_if_seen(inputs, marked, folds.predictions, partial(self._respond, self.estimator_))
        self._calibrate(X, folds, outcome)
        return self

    def _scale_margins(self, folds: OutOfFold, outcome: Ints) -> None:
        """Margins have no scale, so they are given one before any method can leave them be."""
        variance = np.average(np.var(folds.predictions, axis=1), weights=folds.roles.get("weight"))
        self._unit = float(np.sqrt(variance)) or 1.0
        method = "platt" if len(self.classes_) == 2 else "temperature"
        forecast = self._forecast(folds.predictions)
        self._scaling = fit(
            method=method, cross_fit=True, outcome=outcome, **forecast, **folds.roles
        )

    def _calibrate(self, X: Any, folds: OutOfFold, outcome: Ints) -> None:
        """Where the best map would reverse the estimator's ranking, a flatter one keeps it."""
        binary, scores = len(self.classes_) == 2, folds.predictions
        roles: dict[str, Any] = {"outcome": outcome}
        if not binary:
            roles["level"] = self.level
        self.repair_ = self._learn(X, folds, self.method, **self._forecast(scores), **roles)
        inputs = take_rows(as_dense(X), folds.rows) if self.uses_features_ else None
        ranked = scores if self._unit is None else self._softmax(scores)
        if self.repair_.method != "boosted" and _reverses(
            ranked, self._probabilities(scores, inputs)
        ):
            if binary:
                self._flatten(folds, outcome)
            method, self._columns = "none" if binary else "temperature", None
            forecast = self._forecast(scores)
            self.repair_ = fit(
                method=method, cross_fit=not self._prefit, **forecast, **roles, **folds.roles
            )
        self._sets = self._binary_sets(folds, outcome) if binary else self.repair_

    def _flatten(self, folds: OutOfFold, outcome: Ints) -> None:
        weights = folds.roles.get("weight", np.ones(len(outcome)))
        counts = np.bincount(outcome, weights / weights.mean(), minlength=2) + 0.5
        self._class_shares, self._scaling = counts / counts.sum(), None
        warnings.warn(
            "On rows that it had not seen, the estimator ranked the classes no better than chance. "
            "So every probability is near its class's share of the rows, in the estimator's order. "
            "Folds of a few rows can cause this: if these are, use fewer folds.",
            HowsureWarning,
            stacklevel=4,
        )

    def _binary_sets(self, folds: OutOfFold, outcome: Ints) -> Repair:
        """An event's repair has no sets, and has seen these rows, so they get another."""
        both = _both_sides(self._forecast(folds.predictions)["prob"])
        roles = {"outcome": outcome, "classes": both, "level": self.level, **folds.roles}
        sets = fit(cross_fit=not self._prefit, **roles)
        if _reverses(both, sets.probabilities(classes=both)):
            return fit(method="conformal", **roles)
        return sets

    def _unexplained(self, y: Any, predictions: Floats) -> Floats:
        return np.asarray(np.asarray(y)[:, None] == self.classes_, dtype=np.float64)

    def _check_splits(self, splits: list[Split], y: Any) -> None:
        """A class of one row is let be: no split could train on it and test it."""
        labels, count = _positions(y, self.classes_), len(self.classes_)
        tested, untrained = np.zeros((2, count))
        for train, test in splits:
            rows = np.bincount(labels[test], minlength=count)
            tested += rows
            untrained += np.where(np.bincount(labels[train], minlength=count), 0, rows)
        lacking = (untrained > tested / 2) & (np.bincount(labels, minlength=count) > 1)
        if lacking.any():
            raise InputError(
                f"cv tests the class {self.classes_[lacking].tolist()[0]!r} on folds that were "
                "trained without it, so the calibration would learn never to expect it. Use "
                "shuffled or stratified folds; with groups, each class needs rows in several."
            )

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), in the order of `classes_`."""
        validation.check_is_fitted(self)
        return self._probabilities(self._respond(self.estimator_, X), X)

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
        scores, level = self._respond(self.estimator_, X), self.level if level is None else level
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

    def _respond(self, estimator: Any, X: Any) -> Floats:
        """(rows, classes): probabilities, or else margins. A fold may never have met a class."""
        if hasattr(estimator, "predict_proba"):
            stated = arrays.finite_table(estimator.predict_proba(X), "predict_proba")
            scores = np.zeros((len(stated), len(self.classes_)))
        elif hasattr(estimator, "decision_function"):
            stated = arrays.finite_table(estimator.decision_function(X), "decision_function")
            stated = (
                np.column_stack([-stated, stated]) / 2 if stated.size == len(stated) else stated
            )
            scores = stated.min(axis=1, keepdims=True).repeat(len(self.classes_), axis=1)
        else:
            raise InputError(
                f"{type(estimator).__name__} has neither predict_proba nor decision_function. "
                "Give a classifier with one of them."
            )
        margins = not hasattr(estimator, "predict_proba")
        if stated.shape[1] != len(estimator.classes_) or (
            margins and stated.shape[1] > 2 and _scores_pairs(estimator)
        ):
            raise InputError(
                "The estimator must score each class, and not each pair of classes. Use its "
                "one-vs-rest scores, as with decision_function_shape='ovr'."
            )
        scores[:, _positions(estimator.classes_, self.classes_)] = stated
        return scores

    def _softmax(self, scores: Floats, factor: float = 1.0) -> Floats:
        from scipy.special import softmax

        return np.asarray(softmax(scores * factor / (self._unit or 1.0), axis=1))

    def _forecast(self, scores: Floats) -> dict[str, Any]:
        if self._class_shares is not None:
            tilted = self._class_shares * self._softmax(scores, _FAINT)
            probs = tilted / tilted.sum(axis=1, keepdims=True)
        else:
            probs = scores if self._unit is None else self._softmax(scores)
        role, probs = ("prob", probs[:, 1]) if probs.shape[1] == 2 else ("classes", probs)
        given: dict[str, Any] = {role: probs}
        return given if self._scaling is None else {role: self._scaling.probabilities(**given)}

    def _probabilities(self, scores: Floats, X: Any) -> Floats:
        probs = self.repair_.probabilities(**self._forecast(scores), **self._features(X))
        return probs if probs.ndim == 2 else _both_sides(probs)


def _both_sides(prob: Floats) -> Floats:
    return np.column_stack([1 - prob, prob])


def _positions(labels: Any, classes: Any) -> Ints:
    position = {label: index for index, label in enumerate(classes)}
    positions = np.array([position.get(label, -1) for label in labels], dtype=np.intp)
    rule = "y must hold the classes that the estimator was fitted on"
    arrays.refuse(positions < 0, np.asarray(labels), rule, "Fit it on all classes.")
    return positions


def _reverses(stated: Floats, repaired: Floats) -> bool:
    """Whether, for some class, the rows that scored higher now get the lower probabilities."""
    pairs = zip(stated.T, repaired.T, strict=True)
    return any(
        (fractional_ranks(before) - 0.5) @ (fractional_ranks(after) - 0.5) < -1e-9
        for before, after in pairs
    )


def _scores_pairs(estimator: Any) -> bool:
    """Whether its margins are one against one, also from inside a pipeline or a search."""
    if hasattr(estimator, "steps"):
        return _scores_pairs(estimator.steps[-1][1])
    for name in ("best_estimator_", "final_estimator_", "estimator_"):
        if hasattr(estimator, name):
            return _scores_pairs(getattr(estimator, name))
    return getattr(estimator, "decision_function_shape", None) == "ovo"
