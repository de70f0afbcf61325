"""What both estimators share: a prediction for each row from a copy that did not see it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import base, get_config, model_selection, utils
from sklearn.frozen import FrozenEstimator
from sklearn.utils import metadata_routing, parallel, validation
from sklearn.utils.metaestimators import _safe_split

from howsure.api.fit import fit
from howsure.api.repair import Repair
from howsure.calibrators.model_inputs import is_table, take_rows
from howsure.errors import HowsureWarning, InputError
from howsure.maths.conformal import exact_level
from howsure.maths.types import Floats, Ints
from howsure.sklearn.columns import Columns
from howsure.sklearn.metadata import unrouted_parameters
from howsure.validation import arrays

Split = tuple[Ints, Ints]

# With fewer rows no feature can show its worth, and with more columns the search is slow.
_FEWEST_ROWS_FOR_FEATURES, _MOST_FEATURES = 200, 500
# Folds of 10 differ by about a tenth of the errors' variance, and 90% intervals still covered 89%.
# Stricter limits would deny features and learnt methods to more fits.
_FEWEST_UNITS_IN_A_FOLD, _MOST_VARIANCE_BETWEEN_FOLDS = 10, 0.25


@dataclass(frozen=True)
class OutOfFold:
    """The `rows` that were predicted, their `predictions`, and their other `roles`.

    A fold's estimator leans away from the outcomes that it did not see. Where folds differ much in
    those, being small or cut from sorted rows, a prediction thus betrays its own outcome, as that
    of a new row never does. A repair that learnt this would be too sure: the folds are `leaky`.
    """

    rows: Ints
    predictions: Floats
    roles: dict[str, Any]
    leaky: bool = False


class CrossFitted(base.MetaEstimatorMixin, base.BaseEstimator):  # type: ignore[misc]
    """Fits the estimator, and finds a prediction for each row from a copy that did not see it."""

    __metadata_request__fit = {"sample_weight": True, "groups": True}  # noqa: RUF012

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
            inner_tags = utils.get_tags(inner)
            tags.input_tags = inner_tags.input_tags
            tags.target_tags.multi_output = bool(
                tags.regressor_tags and inner_tags.target_tags.multi_output
            )
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "repair_")

    @property
    def _prefit(self) -> bool:
        return isinstance(self.estimator, FrozenEstimator) or _is(self.cv, "prefit")

    def _wrapped(self) -> Any:
        return self._default() if self.estimator is None else self.estimator

    def get_metadata_routing(self) -> Any:
        """Weights and groups serve the calibration, and reach the estimator if it asks for them."""
        router = metadata_routing.MetadataRouter(type(self).__name__).add_self_request(self)
        if self._prefit or self.estimator is None:
            return router
        fit_to_fit = metadata_routing.MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self.estimator, method_mapping=fit_to_fit)

    def _respond(self, estimator: Any, X: Any) -> Floats:
        """What a fitted estimator says of these rows."""
        raise NotImplementedError

    def _unexplained(self, y: Any, predictions: Floats) -> Floats:
        """(rows, columns): what a repair tries to tell from the predictions."""
        raise NotImplementedError

    def _check_splits(self, splits: list[Split], y: Any) -> None:
        """Refuse those whose predictions would be unlike the final estimator's."""

    def _cross_fit(
        self, X: Any, y: Any, weights: Any, groups: Any, params: dict[str, Any]
    ) -> OutOfFold:
        exact_level(self.level)
        if self.features not in (True, False, "auto"):
            raise InputError(f"features is {self.features!r}. Give True, False or 'auto'.")
        X, y, weights, groups = utils.indexable(_indexable(X), y, weights, groups)
        estimator, rows = self._wrapped(), np.arange(len(y))
        leaky = False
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
            self.estimator_, predictions = estimator, self._respond(estimator, X)
        else:
            if get_config()["enable_metadata_routing"] and self.estimator is not None:
                params = self._routed(sample_weight=roles.get("weight"), groups=groups, **params)
            else:
                params = unrouted_parameters(estimator, roles.get("weight"), groups) | params
            self.estimator_ = base.clone(estimator).fit(X, y, **params)
            splits = self._splits(X, y, groups)
            self._check_splits(splits, y)
            by_fold = parallel.Parallel(n_jobs=self.n_jobs)(
                parallel.delayed(_fold)(base.clone(estimator), X, y, params, *split, self._respond)
                for split in splits
            )
            tested = np.concatenate([test for _, test in splits])
            rows, first = np.unique(tested, return_index=True)  # a row counts once
            predictions = np.concatenate(by_fold)[first]
            if all(train.max() < test.min() for train, test in splits):
                roles["time"] = np.arange(len(y))
            else:
                units = np.arange(len(y)) if groups is None else roles["cluster"]
                sizes = [len(set(units[test])) for _, test in splits]
                fold = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])[first]
                between = _share_between(fold, self._unexplained(y[rows], predictions))
                small = np.mean(sizes) < _FEWEST_UNITS_IN_A_FOLD
                leaky = len(splits) > 1 and bool(small or between > _MOST_VARIANCE_BETWEEN_FOLDS)
        if weights is not None:
            kept = roles["weight"][rows] > 0
            rows, predictions = rows[kept], predictions[kept]
            if not np.ptp(roles["weight"][rows]):
                del roles["weight"]
        validation.validate_data(self, X, skip_check_array=True)
        roles = {role: values[rows] for role, values in roles.items()}
        return OutOfFold(rows, predictions, roles, leaky)

    def _routed(self, **metadata: Any) -> dict[str, Any]:
        given = {name: value for name, value in metadata.items() if value is not None}
        return dict(metadata_routing.process_routing(self, "fit", **given)["estimator"]["fit"])

    def _splits(self, X: Any, y: Any, groups: Any) -> list[Split]:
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

    def _learn(self, X: Any, folds: OutOfFold, method: str, **roles: Any) -> Repair:
        """The repair, with columns of X as its features if they are asked for, or suit."""
        # Only an estimator that was fitted on other rows has an exact guarantee to keep.
        roles = {"method": method, "cross_fit": not self._prefit, **folds.roles, **roles}
        X = as_dense(X)
        self._columns = self._feature_columns(X, folds, method)
        if self._columns is None:
            return fit(**roles)
        try:
            return fit(**self._features(take_rows(X, folds.rows)), **roles)
        except InputError as error:
            if not _is(self.features, "auto") or method == "boosted":
                raise
            repair, self._columns = fit(**roles), None
            notice = f"The calibration does not use X, as with features=False. {error.message}"
            warnings.warn(notice, HowsureWarning, stacklevel=3)
            return repair

    def _feature_columns(self, X: Any, folds: OutOfFold, method: str) -> Columns | None:
        automatic = _is(self.features, "auto")
        tabular = is_table(X) and not utils.get_tags(self).input_tags.pairwise
        if automatic and method != "boosted":
            ample = len(folds.rows) >= _FEWEST_ROWS_FOR_FEATURES and not folds.leaky
            if not (method == "auto" and ample and tabular and X.shape[1] <= _MOST_FEATURES):
                return None
        elif not self.features:
            return None
        if not tabular:
            raise InputError("X is not a dense table of features. Use features=False.")
        if folds.leaky:
            raise leaky_folds_error("X as features", "features=False")
        if not automatic:
            return Columns.all_of(X)
        used = Columns.used_by(partial(self._respond, self.estimator_), X)
        if method == "boosted" and not used.positions:
            raise InputError("The estimator uses no column of X. For all, give features=True.")
        return used if used.positions else None

    @property
    def uses_features_(self) -> bool:
        """Whether the repair was given columns of X."""
        return self._columns is not None

    def _features(self, X: Any) -> dict[str, Any]:
        return {} if self._columns is None else {"features": self._columns.of(as_dense(X))}


def _share_between(fold: Ints, values: Floats) -> float:
    """The share of the columns' variance that lies between the folds' means: η² of an ANOVA."""
    centred, sizes = values - values.mean(axis=0), np.maximum(np.bincount(fold), 1)
    between = sum(np.sum(np.bincount(fold, column) ** 2 / sizes) for column in centred.T)
    return float(between / (np.sum(centred**2) or 1.0))


def leaky_folds_error(wanted: str, instead: str) -> InputError:
    return InputError(
        f"The folds differ too much for {wanted}, which would learn the fold that a row is in. Use "
        f"fewer folds, shuffled and with {_FEWEST_UNITS_IN_A_FOLD} or more rows or groups each; or "
        f"use {instead}."
    )


def _is(value: object, word: str) -> bool:
    return isinstance(value, str) and value == word


def _indexable(X: Any) -> Any:
    """Frames stay as they are, and so do lists of texts or of dicts."""
    if hasattr(X, "shape"):
        return utils.indexable(X)[0]
    if isinstance(X, list | tuple) and not (X and isinstance(X[0], list | tuple | np.ndarray)):
        return X
    return arrays.as_array(X, "X")


def as_dense(X: Any) -> Any:
    """Any other array, such as a tensor, as NumPy's."""
    X = _indexable(X)
    return X if is_table(X) or not hasattr(X, "__array__") else np.asarray(X)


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
    train_params = validation._check_method_params(X, params, train)
    estimator.fit(*_safe_split(estimator, X, y, train), **train_params)
    return respond(estimator, _safe_split(estimator, X, y, test, train)[0])
