"""Split conformal bands around any fitted model.

The model gives each row a *centre* and a *spread*. An *output* is one of the quantities that it
predicts for a row. A row's *score* is its largest |y − centre| / spread over the outputs. The
*threshold* for a coverage *level*, 1 − alpha, is the ⌈(n + 1) × level⌉-th smallest of n scores, and
the *band* is centre ∓ threshold × spread.

Values are screened a chunk at a time, while they are in cache. The full checks, which name the
rows at fault, run only where that finds something unusual.
"""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from howsure.calibrators.leakage import refuse_perfect_fit, warn_if_trained_on
from howsure.calibrators.predictors import (
    CENTER,
    Prediction,
    first_prediction,
    predict,
    spread_sources,
)
from howsure.common.files import PathLike
from howsure.common.text import counted
from howsure.errors import HowsureWarning, InputError, NotFittedError
from howsure.maths.conformal import Thresholds, exact_level, rows_needed, select_threshold
from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats
from howsure.validation import arrays

_DEFAULT_ALPHAS = tuple(step / 50 for step in range(1, 26))

_ROWS_AT_A_TIME = 8192  # in the search for a rounding miss, which ends at the first


@dataclass(frozen=True, eq=False)
class _CalibrationScores:
    """What `calibrate` learnt."""

    rows: int
    outputs: int
    source: str  # how the model gives its spread
    level: Fraction
    threshold: float  # at that level
    scores: Floats  # of all rows, in any order; or after loading, the saved table
    eps: float
    axes: list[int]  # the shape of a row's outputs, where they have several axes
    margin: float = 1.0  # see `_rounding_margin`

    def at(self, level: Fraction) -> float:
        """The threshold at any level."""
        return self.threshold if level == self.level else self.table.at(level)

    @cached_property
    def table(self) -> Thresholds:
        """Every level's threshold. It needs a sort, so it waits until a second level is wanted."""
        return Thresholds(float(self.rows), np.sort(self.scores) * self.margin)


class _ByAlpha(dict[float, float]):
    """Coverage by alpha. A key that is off by rounding, as np.linspace's are, is accepted too."""

    def __missing__(self, alpha: float) -> float:
        intended = float(1 - exact_level(alpha=alpha))
        if intended not in self:
            raise KeyError(alpha)
        return self[intended]


class ConformalPredictor:
    """Bands that hold all outputs of a new row at once, with probability at least 1 − alpha.

    This is split conformal prediction (Vovk, Gammerman and Shafer 2005). A calibration row
    scores the largest, over outputs, of |y − center| / spread. The band is center ∓ q × spread,
    where q is the k-th smallest of the n scores and k = ⌈(n + 1)(1 − alpha)⌉. Where k > n the
    band is infinite, and a warning says how many rows are needed.

    `base_predictor` is already fitted. It has `predict_with_uncertainty(X)`, which returns
    (center, spread); or scikit-learn's `predict(X, return_std=True)`; or is a list of models,
    whose mean and standard deviation are used; or has only `predict(X)`, for a spread of 1.
    `eps` is added to every spread. A row's outputs may have any shape.

    The guarantee is an average over rows, not a promise for each. It needs calibration rows
    that the model was not trained on, and new rows that are exchangeable with them.

    Rows on which every error is 0 are refused, and a scikit-learn model gets a warning if they look
    seen. `sklearn.base.clone` gives an uncalibrated copy, which shares the model.

    >>> class Double:
    ...     def predict(self, X):
    ...         return 2 * np.asarray(X)
    >>> bands = ConformalPredictor(Double(), alpha=0.2).calibrate([0] * 14, range(1, 15))
    >>> bands.predict_intervals([50])
    (array([100.]), array([88.]), array([112.]))
    >>> bands
    ConformalPredictor(Double, alpha=0.2, calibrated on 14 rows of 1 output)
    """

    def __init__(self, base_predictor: Any, alpha: float = 0.1, eps: float = 0.0) -> None:
        spread_sources(base_predictor)  # refuses a model that cannot be used
        exact_level(alpha=alpha)  # likewise an alpha
        self.base_predictor = base_predictor
        self.alpha = alpha
        self.eps = arrays.padding(eps, "eps")
        self._calibration: _CalibrationScores | None = None

    def calibrate(self, X_cal: Any, y_cal: ArrayLike, alpha: float | None = None) -> Self:
        """Score rows that the model has not seen. An `alpha` given here becomes the default."""
        level = self._level(alpha)
        arrays.same_index(X_cal=X_cal, y_cal=y_cal)
        prediction = first_prediction(self.base_predictor, X_cal).padded(self.eps)
        outcomes = _outcomes_like(prediction, y_cal, "y_cal")
        scores = _score_rows(prediction, outcomes, "y_cal")
        self._check_for_leakage(X_cal, outcomes, prediction)
        margin = _rounding_margin(prediction, outcomes, scores)
        self._calibration = _CalibrationScores(
            rows=len(scores),
            outputs=arrays.count_outputs(outcomes),
            source=prediction.source,
            level=level,
            threshold=select_threshold(scores, level) * margin,
            scores=scores,
            eps=self.eps,
            axes=arrays.output_axes(outcomes),
            margin=margin,
        )
        if alpha is not None:
            self.alpha = alpha
        self._threshold(level)  # warns now if the band is infinite
        return self

    def predict_intervals(
        self, X: Any, alpha: float | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """(center, lower, upper), each in the shape of the model's prediction."""
        threshold = self._threshold(self._level(alpha))
        prediction = self._predict(X)
        return prediction.center, *_band(prediction, threshold)

    def coverage(
        self,
        X: Any = None,
        y: ArrayLike | None = None,
        alpha: float | None = None,
        *,
        X_test: Any = None,
        y_test: ArrayLike | None = None,
    ) -> float:
        """The share of rows with every output inside its band, ends included.

        `X_test` and `y_test` are other names for `X` and `y`.
        """
        threshold = self._threshold(self._level(alpha))
        X, y = _one_of_two_names("X", X, X_test), _one_of_two_names("y", y, y_test)
        return self._coverages(X, y, [threshold])[0]

    def coverage_diagnostics(
        self,
        X: Any = None,
        y: ArrayLike | None = None,
        alphas: Iterable[float] | None = None,
        *,
        X_test: Any = None,
        y_test: ArrayLike | None = None,
    ) -> dict[float, float]:
        """The coverage at each alpha, to compare with 1 − alpha. Default: 0.02, 0.04, ..., 0.5."""
        if alphas is not None and not np.iterable(alphas):
            raise InputError(f"alphas is {alphas!r}. Give a list, such as [0.05, 0.1].")
        wanted = _DEFAULT_ALPHAS if alphas is None else alphas
        levels = [exact_level(alpha=alpha) for alpha in wanted]
        X, y = _one_of_two_names("X", X, X_test), _one_of_two_names("y", y, y_test)
        coverages = self._coverages(X, y, list(map(self._threshold, levels)))
        exact_alphas = [float(1 - level) for level in levels]
        return _ByAlpha(zip(exact_alphas, coverages, strict=True))

    def save(self, path: PathLike) -> None:
        """Write the calibration, without the model, as JSON.

        Past 10,000 rows the file stops growing. It keeps the exact thresholds of this
        predictor's alpha and of alphas in steps of 0.0001; other bands load slightly wider.
        """
        from howsure.calibrators.saved import ConformalDocument, format_2_fields
        from howsure.validation.documents import save_document

        calibration, level = self._fitted(), self._level(None)
        document = ConformalDocument(
            alpha=float(1 - level),
            threshold=calibration.at(level),
            spread=calibration.source,
            outputs=calibration.outputs,
            thresholds=calibration.table.compact(),
            **format_2_fields(calibration.eps, calibration.axes),
        )
        save_document(path, document)

    @classmethod
    def load(cls, path: PathLike, base_predictor: Any) -> Self:
        """Read a saved calibration. `base_predictor` must be the model it was made with."""
        from howsure.calibrators.saved import ConformalDocument
        from howsure.validation.documents import load_document

        saved = load_document(path, ConformalDocument, "ConformalPredictor")
        if saved.spread not in (offered := spread_sources(base_predictor)):
            raise InputError(
                f"{path} was calibrated with a model whose spread is {saved.spread!r}, but this "
                f"model's is {offered[0]!r}. Pass the same model, or calibrate this one."
            )
        loaded = cls(base_predictor, saved.alpha, saved.eps)
        loaded._calibration = _CalibrationScores(
            rows=int(saved.thresholds.n),
            outputs=saved.outputs,
            source=saved.spread,
            level=exact_level(alpha=saved.alpha),
            threshold=saved.threshold,
            scores=saved.thresholds.scores,
            eps=saved.eps,
            axes=saved.axes,
        )
        return loaded

    def __sklearn_clone__(self) -> Self:
        """An uncalibrated copy. It shares the model, which it could not fit again."""
        return type(self)(self.base_predictor, self.alpha, self.eps)

    def __repr__(self) -> str:
        state = "not calibrated"
        if self._calibration is not None:
            rows, outputs = self._calibration.rows, self._calibration.outputs
            state = f"calibrated on {counted(rows, 'row')} of {counted(outputs, 'output')}"
        model = type(self.base_predictor).__name__
        eps = f", eps={self.eps}" if self.eps else ""
        return f"ConformalPredictor({model}, alpha={self.alpha}{eps}, {state})"

    def _check_for_leakage(self, X: Any, outcomes: Floats, prediction: Prediction) -> None:
        """Refuse, or warn, if the model seems to have been trained on these rows."""
        outcomes = outcomes.reshape(len(outcomes), -1)
        center = prediction.center.reshape(len(outcomes), -1)
        refuse_perfect_fit(outcomes, center)
        # This calls the model five more times, which may be costly outside scikit-learn.
        if hasattr(self.base_predictor, "__sklearn_tags__"):
            warn_if_trained_on(X, outcomes, center, self.base_predictor.predict)

    def _level(self, alpha: float | None) -> Fraction:
        """1 − alpha, exactly. The default alpha is the predictor's."""
        return exact_level(alpha=self.alpha if alpha is None else alpha)

    def _fitted(self) -> _CalibrationScores:
        if self._calibration is None:
            raise NotFittedError(
                "This ConformalPredictor is not calibrated. Call calibrate(X_cal, y_cal) first."
            )
        return self._calibration

    def _threshold(self, level: Fraction) -> float:
        """The level's threshold. If it is infinite, a warning says why."""
        calibration = self._fitted()
        threshold = calibration.at(level)
        if math.isinf(threshold):
            if calibration.rows < rows_needed(level):
                cause = (
                    f"{rows_needed(level):,} rows are needed to calibrate it, and it has "
                    f"{calibration.rows:,}. Add calibration rows, or raise alpha."
                )
            else:
                cause = (
                    "too many calibration rows have a spread of 0 and miss their outcome. "
                    "Give the model's spread a floor, with eps."
                )
            message = f"The {100 * float(level):.10g}% band is infinite: {cause}"
            warnings.warn(message, HowsureWarning, stacklevel=3)
        return threshold

    def _predict(self, X: Any) -> Prediction:
        """The model's centre and spread, whose outputs must be shaped as at calibration."""
        calibration = self._fitted()
        prediction = predict(self.base_predictor, X, calibration.source)
        if (outputs := arrays.count_outputs(prediction.center)) != calibration.outputs:
            raise InputError(
                f"The model predicts {counted(outputs, 'output')}, but was calibrated with "
                f"{calibration.outputs}. Use the same model, or calibrate again."
            )
        if arrays.output_axes(prediction.center) != calibration.axes:
            raise InputError(
                f"The model predicts outputs of shape {prediction.center.shape[1:]}, but was "
                f"calibrated with {tuple(calibration.axes) or (outputs,)}. Use the same model, "
                "or calibrate again."
            )
        return prediction.padded(calibration.eps)

    def _coverages(self, X: Any, y: ArrayLike, thresholds: list[float]) -> list[float]:
        """For each threshold, the share of rows with every output inside the band."""
        arrays.same_index(X=X, y=y)
        prediction = self._predict(X)
        outcomes = arrays.require_finite(_outcomes_like(prediction, y, "y"), "y")
        coverages = []
        for threshold in thresholds:
            lower, upper = _band(prediction, threshold)
            inside = (lower <= outcomes) & (outcomes <= upper)
            coverages.append(float(inside.reshape(len(outcomes), -1).all(axis=1).mean()))
        return coverages


def _one_of_two_names(name: str, by_name: Any, by_test_name: Any) -> Any:
    """The argument that was given as either `name` or `name_test`."""
    if (by_name is None) == (by_test_name is None):
        raise TypeError(f"Give either {name} or {name}_test.")
    return by_test_name if by_name is None else by_name


def _outcomes_like(prediction: Prediction, y: ArrayLike, name: str) -> Floats:
    """y as an array in the shape of the prediction. `name` is what errors call it."""
    outcomes = arrays.output_array(y, name)
    arrays.same_rows(**{name: outcomes, CENTER: prediction.center})
    return arrays.shaped_like(outcomes, name, prediction.center, CENTER)


def _score_rows(prediction: Prediction, outcomes: Floats, name: str) -> Floats:
    """The largest |outcome − center| / spread of each row. `name` is that of the outcomes."""
    scores = np.empty(len(outcomes))

    def score_chunk(chunk: slice) -> bool:
        """Fill in these rows' scores, and say whether all their values were ordinary."""
        y, center, spread = outcomes[chunk], prediction.center[chunk], prediction.spread[chunk]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            # With one output, this works in place in `scores`.
            z = np.subtract(y, center, out=scores[chunk] if y.ndim == 1 else None)
            z /= spread
        np.abs(z, out=z)
        ordinary = bool(spread.min() > 0 and spread.max() < np.inf and z.max() < np.inf)
        if not ordinary:
            z[y == center] = 0.0  # an exact hit, also where the spread is 0
        if y.ndim > 1:
            z.max(axis=tuple(range(1, y.ndim)), out=scores[chunk])
        return ordinary

    if not all(map_chunks(score_chunk, len(outcomes), arrays.count_outputs(outcomes))):
        prediction.check()
        arrays.require_finite(outcomes, name)
    return scores


def _rounding_margin(prediction: Prediction, outcomes: Floats, scores: Floats) -> float:
    """What to multiply thresholds by, so that each row lies in the band of its own score.

    Rounding can leave it just outside, as 1/49 × 49 < 1. Where outcomes tie, every new row like
    it would then be missed. The margin is 1 where the arithmetic is exact.
    """
    for start in range(0, len(scores), _ROWS_AT_A_TIME):
        rows = slice(start, start + _ROWS_AT_A_TIME)
        y, center, spread = outcomes[rows].T, prediction.center[rows].T, prediction.spread[rows].T
        with np.errstate(invalid="ignore", over="ignore"):
            half_width = scores[rows] * spread
            if np.any((center + half_width < y) | (center - half_width > y)):
                return 1 + 2.0**-50
    return 1.0


def _band(prediction: Prediction, threshold: float) -> tuple[Floats, Floats]:
    """center ∓ threshold × spread."""
    center, spread = prediction.center, prediction.spread
    if math.isinf(threshold):  # infinity times a spread of 0 would be NaN
        prediction.check()
        return np.full(center.shape, -np.inf), np.full(center.shape, np.inf)
    lower, upper = np.empty((2, *center.shape))

    def fill_chunk(chunk: slice) -> bool:
        """Fill in these rows' bounds, and say whether all their values were ordinary."""
        with np.errstate(invalid="ignore", over="ignore"):
            half_width = np.multiply(spread[chunk], threshold, out=upper[chunk])
            np.subtract(center[chunk], half_width, out=lower[chunk])
            np.add(half_width, center[chunk], out=half_width)  # which is `upper`
            total = np.einsum("i->", upper[chunk].ravel())  # not finite if any value is not
        return bool(spread[chunk].min() >= 0) and math.isfinite(total)

    if not all(map_chunks(fill_chunk, len(center), arrays.count_outputs(center))):
        prediction.check()
    return lower, upper
