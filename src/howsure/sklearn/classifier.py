"""`CalibratedClassifier`: calibrated probabilities and prediction sets for any classifier.

The estimator gives *scores*, (rows, classes): probabilities, or else the *margins* of its
`decision_function`. Out-of-fold scores are calibrated by a `Repair`, made by `howsure.fit`, which
takes probabilities as `prob` for two classes and as `classes` for more. `folds.roles` are its other
keywords for those rows, such as `weight`. An estimator is *prefit* if it was trained elsewhere.
"""

import warnings
from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import base
from sklearn.linear_model import LogisticRegression
from sklearn.utils import multiclass, validation

from howsure.api.fit import fit
from howsure.api.repair import Repair
from howsure.calibrators.leakage import refuse_perfect_fit, warn_if_trained_on
from howsure.calibrators.model_inputs import is_table, take_rows
from howsure.errors import HowsureWarning, InputError
from howsure.maths.empirical import fractional_ranks
from howsure.maths.types import Bools, Floats, Ints
from howsure.sklearn.cross_fitting import CrossFitted, OutOfFold, Split, as_dense
from howsure.validation import arrays

_TIE_BREAK = 1e-3  # × a score: enough to keep the ranking, and too little to move a probability


class CalibratedClassifier(base.ClassifierMixin, CrossFitted):  # type: ignore[misc]
    """Any classifier, with calibrated probabilities and sets that hold about `level` of labels.

    The estimator needs `predict_proba` or `decision_function`. The rest is as for
    `IntervalRegressor`.

    It defaults to a logistic regression, and a number of folds is stratified. Margins first get a
    scale, by Platt's method or a temperature; one-against-one margins are refused. So are splits
    that test a class on folds trained without it, unless it has just one row. Calibration never
    reverses the estimator's ranking of rows, unless features correct it.

    >>> X = np.random.default_rng(0).normal(size=(150, 2))
    >>> model = CalibratedClassifier().fit(X[:, :1], np.where(X.sum(1) > 0, "yes", "no"))
    >>> model.predict_sets([[-3], [0]]).tolist()
    [[True, False], [True, True]]
    """

    _default_estimator = LogisticRegression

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
        y = validation.validate_data(self, y=y)
        multiclass.check_classification_targets(y)
        self.classes_ = np.asarray(self._wrapped().classes_) if self._prefit else np.unique(y)
        if len(self.classes_) < 2:
            raise InputError("y has only one class. Give rows of two or more.")
        true_class = _class_indices(y, self.classes_)
        folds = self._predict_out_of_fold(X, y, sample_weight, groups, fit_params)
        outcome = true_class[folds.rows]

        # The steps of `_uncalibrated`, each None where it does not apply.
        self._margin_sd: float | None = None
        self._margin_calibration: Repair | None = None
        self._class_shares: Floats | None = None
        if not hasattr(self.estimator_, "predict_proba"):
            self._scale_margins(folds, outcome)
        elif self._prefit:
            indicators = np.eye(len(self.classes_))[outcome]
            refuse_perfect_fit(indicators, folds.predictions)
            inputs = take_rows(X, folds.rows) if is_table(X) else None
            predict = partial(self._predictions_of, self.estimator_)
            warn_if_trained_on(inputs, indicators, folds.predictions, predict)
        self._calibrate(X, folds, outcome)
        return self

    def _scale_margins(self, folds: OutOfFold, outcome: Ints) -> None:
        """Fit Platt or temperature scaling to the standardised margins.

        Margins have no scale of their own, and the main calibration may choose to change nothing.
        """
        variance = np.average(np.var(folds.predictions, axis=1), weights=folds.roles.get("weight"))
        self._margin_sd = float(np.sqrt(variance)) or 1.0
        method = "platt" if len(self.classes_) == 2 else "temperature"
        forecast = self._uncalibrated(folds.predictions)
        self._margin_calibration = fit(
            method=method, cross_fit=True, outcome=outcome, **forecast, **folds.roles
        )

    def _calibrate(self, X: Any, folds: OutOfFold, outcome: Ints) -> None:
        """Fit the calibration of the probabilities, and that of the sets.

        The best calibration may reverse the estimator's ranking of the rows. It is then replaced:
        by nearly constant probabilities for two classes, and by temperature scaling for more.
        """
        is_binary, scores = len(self.classes_) == 2, folds.predictions
        roles: dict[str, Any] = {"outcome": outcome}
        if not is_binary:
            roles["level"] = self.level
        forecast = self._uncalibrated(scores)
        self.repair_ = self._fit_repair(X, folds, self.method, **forecast, **roles)

        if self._calibration_reverses(X, folds):
            self._columns = None
            if is_binary:
                self._fall_back_to_class_shares(folds, outcome)
            self.repair_ = fit(
                method="none" if is_binary else "temperature",
                cross_fit=not self._prefit,
                **self._uncalibrated(scores),
                **roles,
                **folds.roles,
            )
        self._binary_sets = None
        if is_binary:
            probs = _two_columns(self._uncalibrated(scores)["prob"])
            roles |= {"classes": probs, "level": self.level, **folds.roles}
            self._binary_sets = _BinarySets(roles, cross_fit=not self._prefit)

    def _calibration_reverses(self, X: Any, folds: OutOfFold) -> bool:
        """Whether `repair_` reverses the out-of-fold ranking. One that learnt from X is free to."""
        only_rises = self.repair_.method in ("none", "blend") and self._margin_sd is None
        if only_rises or self.repair_.method == "boosted":
            return False
        scores = folds.predictions
        inputs = take_rows(as_dense(X), folds.rows) if self.uses_features_ else None
        before = scores if self._margin_sd is None else self._softmax(scores)
        return _reverses_ranking(before, self._calibrated(scores, inputs))

    def _fall_back_to_class_shares(self, folds: OutOfFold, outcome: Ints) -> None:
        """From now on, give each class its share of the rows, with half a row added to each."""
        weights = folds.roles.get("weight", np.ones(len(outcome)))
        counts = np.bincount(outcome, weights / weights.mean(), minlength=2) + 0.5
        self._class_shares = counts / counts.sum()
        self._margin_calibration = None
        warnings.warn(
            "On rows that it had not seen, the estimator ranked the classes no better than chance. "
            "So every probability is near its class's share of the rows, in the estimator's order. "
            "Folds of a few rows can cause this: if these are, use fewer folds.",
            HowsureWarning,
            stacklevel=4,
        )

    def _calibration_targets(self, y: Any, predictions: Floats) -> Floats:
        """The 0/1 indicator of each class, (rows, classes)."""
        return np.asarray(np.asarray(y)[:, None] == self.classes_, dtype=np.float64)

    def _check_splits(self, splits: list[Split], y: Any) -> None:
        """Refuse splits that test most of a class's rows on folds trained without that class.

        A class of one row is exempt, since no split could both train on it and test it.
        """
        true_class, classes = _class_indices(y, self.classes_), len(self.classes_)
        tested, tested_untrained = np.zeros((2, classes))
        for train, test in splits:
            test_counts = np.bincount(true_class[test], minlength=classes)
            is_trained = np.bincount(true_class[train], minlength=classes) > 0
            tested += test_counts
            tested_untrained += np.where(is_trained, 0, test_counts)
        class_sizes = np.bincount(true_class, minlength=classes)
        at_fault = (tested_untrained > tested / 2) & (class_sizes > 1)
        if at_fault.any():
            raise InputError(
                f"cv tests the class {self.classes_[at_fault].tolist()[0]!r} on folds that were "
                "trained without it, so the calibration would learn never to expect it. Use "
                "shuffled or stratified folds; with groups, each class needs rows in several."
            )

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), in the order of `classes_`."""
        validation.check_is_fitted(self)
        return self._calibrated(self._predictions_of(self.estimator_, X), X)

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
        scores = self._predictions_of(self.estimator_, X)
        level = self.level if level is None else level
        forecast = self._uncalibrated(scores)
        if self._binary_sets is not None:
            repair, forecast = self._binary_sets.repair, {"classes": _two_columns(forecast["prob"])}
        else:
            repair, forecast = self.repair_, forecast | self._feature_arguments(X)
        sets = repair.sets(None, level, rule=rule, allow_empty=True, **forecast)
        if not allow_empty:
            likeliest = self._calibrated(scores, X).argmax(axis=1)
            sets[np.arange(len(sets)), likeliest] = True
        return sets

    def _predictions_of(self, estimator: Any, X: Any) -> Floats:
        """The scores, in the order of `classes_`.

        A fold's estimator may never have met a class. That class gets a probability of 0, or the
        row's lowest margin.
        """
        gives_margins = not hasattr(estimator, "predict_proba")
        if gives_margins:
            known_scores = _margins(estimator, X)
            scores = known_scores.min(axis=1, keepdims=True).repeat(len(self.classes_), axis=1)
        else:
            known_scores = arrays.finite_table(estimator.predict_proba(X), "predict_proba")
            scores = np.zeros((len(known_scores), len(self.classes_)))
        columns = known_scores.shape[1]
        # Three classes have three pairs, so the number of columns alone cannot tell.
        scores_pairs = gives_margins and columns > 2 and _is_one_vs_one(estimator)
        if columns != len(estimator.classes_) or scores_pairs:
            raise InputError(
                "The estimator must score each class, and not each pair of classes. Use its "
                "one-vs-rest scores, as with decision_function_shape='ovr'."
            )
        scores[:, _class_indices(estimator.classes_, self.classes_)] = known_scores
        return np.asarray(scores)

    def _softmax(self, scores: Floats, factor: float = 1.0) -> Floats:
        """softmax(factor × scores), with margins first divided by their standard deviation."""
        from scipy.special import softmax

        return np.asarray(softmax(scores * factor / (self._margin_sd or 1.0), axis=1))

    def _uncalibrated(self, scores: Floats) -> dict[str, Any]:
        """The probabilities that the main calibration starts from, under `prob` or `classes`."""
        if self._class_shares is not None:
            tilted_shares = self._class_shares * self._softmax(scores, _TIE_BREAK)
            probs = tilted_shares / tilted_shares.sum(axis=1, keepdims=True)
        elif self._margin_sd is not None:
            probs = self._softmax(scores)
        else:
            probs = scores
        role = "classes"
        if probs.shape[1] == 2:
            role, probs = "prob", probs[:, 1]
        forecast: dict[str, Any] = {role: probs}
        if self._margin_calibration is not None:
            return {role: self._margin_calibration.probabilities(**forecast)}
        return forecast

    def _calibrated(self, scores: Floats, X: Any) -> Floats:
        """The final probabilities, (rows, classes)."""
        forecast = self._uncalibrated(scores)
        probs = self.repair_.probabilities(**forecast, **self._feature_arguments(X))
        return probs if probs.ndim == 2 else _two_columns(probs)


class _BinarySets:
    """A second calibration, of the two classes as such, since that of `prob` gives no sets.

    It starts from the uncalibrated probabilities, because `repair_` has seen these rows. It is
    fitted on first use, or before pickling, so that a pickle holds no rows.
    """

    def __init__(self, roles: dict[str, Any], cross_fit: bool) -> None:
        # The weights and groups may be the caller's own arrays, which could change meanwhile.
        self._source: Repair | dict[str, Any] = deepcopy(roles)
        self._cross_fit = cross_fit

    @property
    def repair(self) -> Repair:
        if isinstance(roles := self._source, Repair):
            return roles
        repair, probs = fit(cross_fit=self._cross_fit, **roles), roles["classes"]
        if _reverses_ranking(probs, repair.probabilities(classes=probs)):
            repair = fit(method="conformal", **roles)
        self._source = repair
        return repair

    def __getstate__(self) -> dict[str, Any]:
        return {"_source": self.repair, "_cross_fit": self._cross_fit}


def _margins(estimator: Any, X: Any) -> Floats:
    """The `decision_function`, with a column for each class. A lone margin m becomes ∓m/2."""
    if not hasattr(estimator, "decision_function"):
        raise InputError(
            f"{type(estimator).__name__} has neither predict_proba nor decision_function. "
            "Give a classifier with one of them."
        )
    margins = arrays.finite_table(estimator.decision_function(X), "decision_function")
    if margins.size == len(margins):
        return np.asarray(np.column_stack([-margins, margins]) / 2)
    return margins


def _two_columns(prob: Floats) -> Floats:
    """Both classes' probabilities, from that of the second."""
    return np.column_stack([1 - prob, prob])


def _class_indices(labels: Any, classes: Any) -> Ints:
    """Each label's position among the classes. A label that is not among them is refused."""
    index_of = {label: index for index, label in enumerate(classes)}
    distinct, position = np.unique(labels, return_inverse=True)
    indices = np.array([index_of.get(label, -1) for label in distinct], dtype=np.intp)[position]
    rule = "y must hold the classes that the estimator was fitted on"
    arrays.refuse(indices < 0, np.asarray(labels), rule, "Fit it on all classes.")
    return indices


def _reverses_ranking(before: Floats, after: Floats) -> bool:
    """Whether any class's probabilities before and after have a negative Spearman's rho."""
    # Of two classes, each ranks the rows as the other does.
    first = 1 if before.shape[1] == 2 else 0
    for class_before, class_after in zip(before.T[first:], after.T[first:], strict=True):
        centred_before = fractional_ranks(class_before) - 0.5
        centred_after = fractional_ranks(class_after) - 0.5
        if centred_before @ centred_after < -1e-9:
            return True
    return False


def _is_one_vs_one(estimator: Any) -> bool:
    """Whether its margins are for pairs of classes, also from inside a pipeline or a search."""
    if hasattr(estimator, "steps"):
        return _is_one_vs_one(estimator.steps[-1][1])
    for name in ("best_estimator_", "final_estimator_", "estimator_"):
        if hasattr(estimator, name):
            return _is_one_vs_one(getattr(estimator, name))
    return getattr(estimator, "decision_function_shape", None) == "ovo"
