"""`IntervalRegressor`: intervals around any regressor, calibrated on out-of-fold residuals.

The calibration is a `Repair`, made by `howsure.fit`. An estimator is *prefit* if it was trained
elsewhere. Folds are *leaky* if they are so small or so unlike that a flexible calibration could
learn which fold a row is in.
"""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import base, utils
from sklearn.linear_model import LinearRegression
from sklearn.utils import validation

from howsure.calibrators.leakage import refuse_perfect_fit, warn_if_trained_on
from howsure.calibrators.model_inputs import is_table, take_rows
from howsure.calibrators.predictors import refuse_classifiers
from howsure.maths.types import Floats
from howsure.sklearn.cross_fitting import CrossFitted, leaky_folds_error
from howsure.validation import arrays


class IntervalRegressor(base.RegressorMixin, CrossFitted):  # type: ignore[misc]
    """Any regressor, with intervals that hold about `level` of new outcomes.

    Cross-fitted, the coverage is approximate. It is guaranteed only for a fitted estimator
    (`cv="prefit"`, or a `FrozenEstimator`) and rows that it has not seen. `method`, `floor` and
    `ceiling` are those of `howsure.fit`, and `features` says whether X may shape the intervals.

    - `estimator` defaults to a linear regression. It gets X as it is: a frame, a sparse matrix or
      texts.
    - `cv` is a number of folds, a splitter, a list of splits or "prefit". A number is shuffled by
      `random_state`, and keeps `groups` whole. If every split trains on earlier rows only, the
      repair takes the rows' order as time. A row that no split tests only trains the estimator.
      `n_jobs` folds are fitted at once. Unlike "prefit", a `FrozenEstimator` survives `clone`.
    - `features="auto"` takes the columns that the estimator's predictions depend on, from 200 rows
      of a dense table of up to 500 columns. `True` takes every column.

    Where folds have under 10 rows or groups, or differ much in their errors, a prediction betrays
    its fold's outcomes. X is then not used, and the method is "conformal".

    Weights and groups always serve the calibration. With metadata routing on, the estimator gets
    what it requests. With it off, weights go to the estimator, a pipeline's last step or a
    meta-estimator's members, and groups to a search that splits by them.

    >>> X = np.random.default_rng(0).normal(size=(150, 2))
    >>> center, lower, upper = IntervalRegressor().fit(X[:, :1], X.sum(1)).predict_intervals([[1]])
    >>> print(center.round(), (upper - lower).round())
    [1.] [3.]
    """

    _default_estimator = LinearRegression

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
        folds = self._predict_out_of_fold(X, y, sample_weight, groups, fit_params)
        outcome, mean = y[folds.rows], folds.predictions
        if self._prefit and outcome.size == mean.size:  # `fit` refuses other sizes, below
            outcomes, predictions = outcome.reshape(len(mean), -1), mean.reshape(len(mean), -1)
            refuse_perfect_fit(outcomes, predictions)
            inputs = take_rows(X, folds.rows) if is_table(X) else None
            predict = partial(self._predictions_of, self.estimator_)
            warn_if_trained_on(inputs, outcomes, predictions, predict)
        method = self.method
        if folds.leaky:  # plain conformal intervals learn nothing from the predictions
            if method not in ("auto", "conformal"):
                raise leaky_folds_error(f"the method {method!r}", "method='conformal'")
            method = "conformal"
        self.repair_ = self._fit_repair(
            X,
            folds,
            method,
            outcome=outcome,
            mean=mean,
            level=self.level,
            floor=self.floor,
            ceiling=self.ceiling,
        )
        return self

    def predict(self, X: Any) -> Floats:
        """The estimator's own prediction."""
        validation.check_is_fitted(self)
        return self._predictions_of(self.estimator_, X)

    def predict_intervals(
        self, X: Any, level: float | None = None, joint: bool = False, *, side: str = "both"
    ) -> tuple[Floats, Floats, Floats]:
        """(center, lower, upper), as `Repair.intervals` gives. The center is a median."""
        mean = self.predict(X)
        level = self.level if level is None else level
        bounds = self.repair_.intervals(
            None, level, joint, side=side, mean=mean, **self._feature_arguments(X)
        )
        center, lower, upper = (bound.reshape(mean.shape) for bound in bounds)
        return center, lower, upper

    def predict_quantiles(self, X: Any, levels: Any = (0.05, 0.5, 0.95)) -> Floats:
        """(rows[, outputs], levels). They never cross."""
        mean = self.predict(X)
        return self.repair_.quantiles(None, levels, mean=mean, **self._feature_arguments(X))

    def _predictions_of(self, estimator: Any, X: Any) -> Floats:
        """The estimator's prediction, which must be finite."""
        return arrays.finite_table(estimator.predict(X), "the estimator's prediction")

    def _calibration_targets(self, y: Any, predictions: Floats) -> Floats:
        """The residuals, (rows, outputs)."""
        return np.asarray(y.reshape(len(y), -1) - predictions.reshape(len(y), -1))
