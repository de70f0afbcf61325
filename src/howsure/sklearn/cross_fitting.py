"""What both estimators share: out-of-fold predictions, and a calibration that is fitted on them.

The calibration is a `Repair`, made by `howsure.fit`. That function takes its arrays as keywords
called *roles*, such as `outcome`, `weight`, `cluster`, `time` and `features`. An estimator is
*prefit* if it was trained elsewhere. It is then used as it is, with no folds.
"""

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

# With fewer rows no feature's effect can be told from noise. With more columns the search is slow.
_FEWEST_ROWS_FOR_FEATURES, _MOST_FEATURES = 200, 500
# Folds of 10 differ by about a tenth of the errors' variance, and 90% intervals still covered 89%.
# Stricter limits would deny features and learnt methods to more fits.
_FEWEST_UNITS_IN_A_FOLD, _MOST_VARIANCE_BETWEEN_FOLDS = 10, 0.25


@dataclass(frozen=True)
class OutOfFold:
    """The `rows` that were predicted, their `predictions`, and their weight, cluster or time.

    An out-of-fold prediction is negatively correlated with its own fold's outcomes, since it was
    fitted on the others. That matters where folds are small, or differ much, as when cut from
    sorted rows. A flexible calibration could learn from it, though new rows will not show it, and
    would then be too sure. Such folds are `leaky`.
    """

    rows: Ints
    predictions: Floats
    roles: dict[str, Any]
    leaky: bool = False


class CrossFitted(base.MetaEstimatorMixin, base.BaseEstimator):  # type: ignore[misc]
    """Fits the estimator, and finds a prediction for each row from a copy that did not see it."""

    __metadata_request__fit = {"sample_weight": True, "groups": True}  # noqa: RUF012

    _default_estimator: Callable[[], Any]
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
        return isinstance(self.estimator, FrozenEstimator) or _equals_word(self.cv, "prefit")

    def _wrapped(self) -> Any:
        """The user's estimator, or else the default one."""
        return self._default_estimator() if self.estimator is None else self.estimator

    def get_metadata_routing(self) -> Any:
        """Weights and groups serve the calibration, and reach the estimator if it asks for them."""
        router = metadata_routing.MetadataRouter(type(self).__name__).add_self_request(self)
        if self._prefit or self.estimator is None:
            return router
        fit_to_fit = metadata_routing.MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self.estimator, method_mapping=fit_to_fit)

    def _predictions_of(self, estimator: Any, X: Any) -> Floats:
        """A fitted estimator's predictions for these rows: numbers, or a score for each class."""
        raise NotImplementedError

    def _calibration_targets(self, y: Any, predictions: Floats) -> Floats:
        """(rows, columns): what the calibration will predict; residuals, or class indicators."""
        raise NotImplementedError

    def _check_splits(self, splits: list[Split], y: Any) -> None:
        """Refuse splits whose predictions would be unlike the final estimator's."""

    def _predict_out_of_fold(
        self, X: Any, y: Any, weights: Any, groups: Any, params: dict[str, Any]
    ) -> OutOfFold:
        """Set `estimator_`, fitted on all rows, and predict each row by a copy fitted without it.

        `params` are for the estimator's `fit`. A prefit estimator predicts the rows itself.
        """
        exact_level(self.level)  # refuses a bad level, before any slow work
        if self.features not in (True, False, "auto"):
            raise InputError(f"features is {self.features!r}. Give True, False or 'auto'.")
        X, y, weights, groups = utils.indexable(_indexable(X), y, weights, groups)
        roles = _weight_and_cluster(weights, groups)
        estimator, leaky = self._wrapped(), False
        if self._prefit:
            if params:
                raise InputError(f"The estimator is fitted already. Leave out {', '.join(params)}.")
            rows, predictions = np.arange(len(y)), self._predictions_of(estimator, X)
            self.estimator_ = estimator
        else:
            params = self._with_metadata(params, roles.get("weight"), groups)
            self.estimator_ = base.clone(estimator).fit(X, y, **params)
            splits = self._splits(X, y, groups)
            self._check_splits(splits, y)
            rows, predictions, fold = self._predict_test_rows(X, y, params, splits)
            if all(train.max() < test.min() for train, test in splits):  # splits of a time series
                roles["time"] = np.arange(len(y))
            else:
                units = roles.get("cluster", np.arange(len(y)))
                targets = self._calibration_targets(y[rows], predictions)
                leaky = _are_leaky(splits, units, fold, targets)

        if "weight" in roles:
            has_weight = roles["weight"][rows] > 0
            rows, predictions = rows[has_weight], predictions[has_weight]
            if np.ptp(roles["weight"][rows]) == 0:  # equal weights are the same as none
                del roles["weight"]
        validation.validate_data(self, X, skip_check_array=True)
        roles = {role: values[rows] for role, values in roles.items()}
        return OutOfFold(rows, predictions, roles, leaky)

    def _with_metadata(
        self, params: dict[str, Any], weights: Floats | None, groups: Any
    ) -> dict[str, Any]:
        """The keywords for the estimator's `fit`: `params`, and any weights and groups it takes."""
        if not get_config()["enable_metadata_routing"] or self.estimator is None:
            return unrouted_parameters(self._wrapped(), weights, groups) | params
        metadata = {"sample_weight": weights, "groups": groups, **params}
        given = {name: value for name, value in metadata.items() if value is not None}
        return dict(metadata_routing.process_routing(self, "fit", **given)["estimator"]["fit"])

    def _splits(self, X: Any, y: Any, groups: Any) -> list[Split]:
        """The training and the test rows of each fold of `cv`."""
        cv = self.cv
        if cv is None or isinstance(cv, Integral):
            cv = self._shuffled_k_fold(5 if cv is None else int(cv), y, groups)
        splitter = model_selection.check_cv(cv, y, classifier=base.is_classifier(self))
        rows = np.arange(len(y))
        splits = [(rows[train], rows[test]) for train, test in splitter.split(X, y, groups)]
        if not splits or any(np.isin(test, train).any() for train, test in splits):
            raise InputError("cv must give splits whose test rows are not among the training rows.")
        return splits

    def _shuffled_k_fold(self, folds: int, y: Any, groups: Any) -> Any:
        """A splitter that keeps groups whole, or else stratifies classes, in up to `folds`."""
        most_folds = len(y) if groups is None else len(np.unique(groups))
        if most_folds < 2:
            what = "1 sample" if groups is None else "1 group"
            raise InputError(f"Cannot cross-fit on {what}. Give more, or use cv='prefit'.")
        if groups is not None:
            splitter = model_selection.GroupKFold
        elif base.is_classifier(self):
            splitter = model_selection.StratifiedKFold
            _, class_sizes = np.unique(y, return_counts=True)
            most_folds = max(2, class_sizes.max())
        else:
            splitter = model_selection.KFold
        return splitter(min(folds, most_folds), shuffle=True, random_state=self.random_state)

    def _predict_test_rows(
        self, X: Any, y: Any, params: dict[str, Any], splits: list[Split]
    ) -> tuple[Ints, Floats, Ints]:
        """The rows that any split tests, in order, each with its prediction and its fold.

        A row that several splits test takes the first.
        """
        fit_and_predict = parallel.delayed(_fit_and_predict)
        predictions_by_fold = parallel.Parallel(n_jobs=self.n_jobs)(
            fit_and_predict(base.clone(self._wrapped()), X, y, params, split, self._predictions_of)
            for split in splits
        )
        test_rows = [test for _, test in splits]
        rows, first = np.unique(np.concatenate(test_rows), return_index=True)
        fold = np.repeat(np.arange(len(splits)), [len(test) for test in test_rows])
        return rows, np.concatenate(predictions_by_fold)[first], fold[first]

    def _fit_repair(self, X: Any, folds: OutOfFold, method: str, **roles: Any) -> Repair:
        """Fit the calibration, with columns of X as its features if they are asked for, or suit.

        Where features were only tried automatically and are refused, it warns and does without.
        """
        # Only an estimator that was fitted on other rows has an exact guarantee to keep.
        arguments = {"method": method, "cross_fit": not self._prefit, **folds.roles, **roles}
        X = as_dense(X)
        self._columns = self._feature_columns(X, folds, method)
        if self._columns is None:
            return fit(**arguments)
        try:
            return fit(**self._feature_arguments(take_rows(X, folds.rows)), **arguments)
        except InputError as error:
            if not _equals_word(self.features, "auto") or method == "boosted":
                raise
            repair = fit(**arguments)
            self._columns = None
            notice = f"The calibration does not use X, as with features=False. {error.message}"
            warnings.warn(notice, HowsureWarning, stacklevel=3)
            return repair

    def _feature_columns(self, X: Any, folds: OutOfFold, method: str) -> Columns | None:
        """The columns of X for the calibration to use, if any.

        features=True gives all. "auto" gives those that the estimator uses: always for the method
        "boosted", which needs some, and for the method "auto" where the rows and folds suit.
        """
        if not self.features:
            return None
        automatic = _equals_word(self.features, "auto")
        is_tabular = is_table(X) and not utils.get_tags(self).input_tags.pairwise
        if automatic and method != "boosted":
            rows_suit = len(folds.rows) >= _FEWEST_ROWS_FOR_FEATURES and not folds.leaky
            columns_suit = is_tabular and X.shape[1] <= _MOST_FEATURES
            if not (method == "auto" and rows_suit and columns_suit):
                return None
        if not is_tabular:
            raise InputError("X is not a dense table of features. Use features=False.")
        if folds.leaky:
            raise leaky_folds_error("X as features", "features=False")
        if not automatic:
            return Columns.all_of(X)
        used = Columns.used_by(partial(self._predictions_of, self.estimator_), X)
        if method == "boosted" and not used.positions:
            raise InputError("The estimator uses no column of X. For all, give features=True.")
        return used if used.positions else None

    @property
    def uses_features_(self) -> bool:
        """Whether the repair was given columns of X."""
        return self._columns is not None

    def _feature_arguments(self, X: Any) -> dict[str, Any]:
        """The keyword that gives the calibration its columns of X, if it uses any."""
        return {} if self._columns is None else {"features": self._columns.of(as_dense(X))}


def _weight_and_cluster(weights: Any, groups: Any) -> dict[str, Any]:
    """scikit-learn's `sample_weight` and `groups`, checked, as roles of `howsure.fit`."""
    roles: dict[str, Any] = {}
    if weights is not None:
        weights = arrays.as_floats(weights, "sample_weight")
        if not weights.any():
            raise InputError("sample_weight is zero in every row. Give some a weight above 0.")
        roles["weight"] = arrays.weight_column(weights, "sample_weight")
    if groups is not None:
        roles["cluster"] = arrays.column(arrays.as_array(groups, "groups"), "groups")
    return roles


def _are_leaky(splits: list[Split], units: Any, fold: Ints, targets: Floats) -> bool:
    """Whether the folds are too small, or differ too much in what the calibration will predict.

    `units` has each row's group, or its own number. `fold` and `targets` are of the tested rows.
    """
    if len(splits) < 2:
        return False
    mean_size = np.mean([len(set(units[test].tolist())) for _, test in splits])
    if mean_size < _FEWEST_UNITS_IN_A_FOLD:
        return True
    return _eta_squared(fold, targets) > _MOST_VARIANCE_BETWEEN_FOLDS


def _eta_squared(fold: Ints, values: Floats) -> float:
    """η² of a one-way ANOVA: the share of the columns' sum of squares that is between folds."""
    centred, sizes = values - values.mean(axis=0), np.maximum(np.bincount(fold), 1)
    between = sum(np.sum(np.bincount(fold, column) ** 2 / sizes) for column in centred.T)
    return float(between / (np.sum(centred**2) or 1.0))


def leaky_folds_error(wanted: str, instead: str) -> InputError:
    """The refusal of a flexible calibration, `wanted`, on leaky folds; and what to use instead."""
    return InputError(
        f"The folds differ too much for {wanted}, which would learn the fold that a row is in. Use "
        f"fewer folds, shuffled and with {_FEWEST_UNITS_IN_A_FOLD} or more rows or groups each; or "
        f"use {instead}."
    )


def _equals_word(value: object, word: str) -> bool:
    """A plain == would not do, since the value may be an array."""
    return isinstance(value, str) and value == word


def _indexable(X: Any) -> Any:
    """X in a form whose rows can be selected. Frames, and lists of texts or dicts, stay as is."""
    if hasattr(X, "shape"):
        return utils.indexable(X)[0]
    if isinstance(X, list | tuple):
        is_list_of_rows = len(X) > 0 and isinstance(X[0], list | tuple | np.ndarray)
        if not is_list_of_rows:
            return X
    return arrays.as_array(X, "X")


def as_dense(X: Any) -> Any:
    """X, with any array that is not NumPy's, such as a tensor, converted to that. Frames stay."""
    X = _indexable(X)
    return X if is_table(X) or not hasattr(X, "__array__") else np.asarray(X)


def _fit_and_predict(
    estimator: Any,
    X: Any,
    y: Any,
    params: dict[str, Any],
    split: Split,
    predictions_of: Callable[[Any, Any], Floats],
) -> Floats:
    """Fit the estimator on a split's training rows, and predict its test rows."""
    train, test = split
    X_train, y_train = _safe_split(estimator, X, y, train)
    estimator.fit(X_train, y_train, **validation._check_method_params(X, params, train))
    X_test, _ = _safe_split(estimator, X, y, test, train)
    return predictions_of(estimator, X_test)
