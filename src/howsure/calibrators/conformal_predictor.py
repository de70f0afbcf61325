"""Split conformal bands around any fitted model.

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

from howsure.calibrators.predictors import CENTER, Prediction, first_prediction, predict, sources_of
from howsure.calibrators.seen_rows import refuse_exact, warn_if_seen
from howsure.common.files import PathLike
from howsure.common.text import counted
from howsure.errors import HowsureWarning, InputError, NotFittedError
from howsure.maths.conformal import Thresholds, exact_level, rows_needed, select_threshold
from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats
from howsure.validation import arrays

_DEFAULT_ALPHAS = tuple(step / 50 for step in range(1, 26))

_ROWS_AT_A_GLANCE = 8192


@dataclass(frozen=True, eq=False)
class _Calibration:
    """`scores` are those of all rows in any order, or after loading, the saved table."""

    rows: int
    outputs: int
    source: str
    level: Fraction
    threshold: float
    scores: Floats
    eps: float
    axes: list[int]
    margin: float = 1.0

    def at(self, level: Fraction) -> float:
        return self.threshold if level == self.level else self.table.at(level)

    @cached_property
    def table(self) -> Thresholds:
        """Sorting waits until a second level is asked for."""
        return Thresholds(float(self.rows), np.sort(self.scores) * self.margin)


class _ByAlpha(dict[float, float]):
    """An alpha that is off by rounding, as those of np.linspace are, finds its entry too."""

    def __missing__(self, alpha: float) -> float:
        if (typed := float(1 - exact_level(alpha=alpha))) not in self:
            raise KeyError(alpha)
        return self[typed]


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
        sources_of(base_predictor)
        exact_level(alpha=alpha)
        self.base_predictor = base_predictor
        self.alpha = alpha
        self.eps = arrays.padding(eps, "eps")
        self._calibration: _Calibration | None = None

    def calibrate(self, X_cal: Any, y_cal: ArrayLike, alpha: float | None = None) -> Self:
        """Score rows that the model has not seen. An `alpha` given here becomes the default."""
        level = self._level(alpha)
        arrays.same_index(X_cal=X_cal, y_cal=y_cal)
        prediction = first_prediction(self.base_predictor, X_cal).padded(self.eps)
        outcomes = _outcomes(prediction, y_cal, "y_cal")
        scores = _score_rows(prediction, outcomes, "y_cal")
        self._question_rows(X_cal, outcomes, prediction)
        margin = _rounding_margin(prediction, outcomes, scores)
        self._calibration = _Calibration(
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
        self.alpha = self.alpha if alpha is None else alpha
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
        return self._coverages(_either("X", X, X_test), _either("y", y, y_test), [threshold])[0]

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
        levels = [exact_level(alpha=a) for a in (_DEFAULT_ALPHAS if alphas is None else alphas)]
        given = _either("X", X, X_test), _either("y", y, y_test)
        coverages = self._coverages(*given, list(map(self._threshold, levels)))
        return _ByAlpha(zip((float(1 - level) for level in levels), coverages, strict=True))

    def save(self, path: PathLike) -> None:
        """Write the calibration, without the model, as JSON.

        Past 10,000 rows the file stops growing. It keeps the exact thresholds of this
        predictor's alpha and of alphas in steps of 0.0001; other bands load slightly wider.
        """
        from howsure.calibrators.saved import ConformalDocument, later_fields
        from howsure.validation.documents import save_document

        calibration, level = self._fitted(), self._level(None)
        document = ConformalDocument(
            alpha=float(1 - level),
            threshold=calibration.at(level),
            spread=calibration.source,
            outputs=calibration.outputs,
            thresholds=calibration.table.compact(),
            **later_fields(calibration.eps, calibration.axes),
        )
        save_document(path, document)

    @classmethod
    def load(cls, path: PathLike, base_predictor: Any) -> Self:
        """Read a saved calibration. `base_predictor` must be the model it was made with."""
        from howsure.calibrators.saved import ConformalDocument
        from howsure.validation.documents import load_document

        saved = load_document(path, ConformalDocument, "ConformalPredictor")
        if saved.spread not in (offered := sources_of(base_predictor)):
            raise InputError(
                f"{path} was calibrated with a model whose spread is {saved.spread!r}, but this "
                f"model's is {offered[0]!r}. Pass the same model, or calibrate this one."
            )
        loaded = cls(base_predictor, saved.alpha, saved.eps)
        table, level = saved.thresholds, exact_level(alpha=saved.alpha)
        loaded._calibration = _Calibration(
            int(table.n),
            saved.outputs,
            saved.spread,
            level,
            saved.threshold,
            table.scores,
            saved.eps,
            saved.axes,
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

    def _question_rows(self, X: Any, outcomes: Floats, prediction: Prediction) -> None:
        """Only scikit-learn's models are asked about other rows: any other may be dear to ask."""
        by_output = (
            outcomes.reshape(len(outcomes), -1),
            prediction.center.reshape(len(outcomes), -1),
        )
        refuse_exact(*by_output)
        if hasattr(self.base_predictor, "__sklearn_tags__"):
            warn_if_seen(X, *by_output, self.base_predictor.predict)

    def _level(self, alpha: float | None) -> Fraction:
        return exact_level(alpha=self.alpha if alpha is None else alpha)

    def _fitted(self) -> _Calibration:
        if self._calibration is None:
            raise NotFittedError(
                "This ConformalPredictor is not calibrated. Call calibrate(X_cal, y_cal) first."
            )
        return self._calibration

    def _threshold(self, level: Fraction) -> float:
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
        arrays.same_index(X=X, y=y)
        prediction = self._predict(X)
        outcomes = arrays.require_finite(_outcomes(prediction, y, "y"), "y")
        bands = (_band(prediction, threshold) for threshold in thresholds)
        inside = ((lower <= outcomes) & (outcomes <= upper) for lower, upper in bands)
        return [float(each.reshape(len(outcomes), -1).all(axis=1).mean()) for each in inside]


def _either(name: str, plain: Any, as_test: Any) -> Any:
    if (plain is None) == (as_test is None):
        raise TypeError(f"Give either {name} or {name}_test.")
    return as_test if plain is None else plain


def _outcomes(prediction: Prediction, y: ArrayLike, name: str) -> Floats:
    outcomes = arrays.output_array(y, name)
    arrays.same_rows(**{name: outcomes, CENTER: prediction.center})
    return arrays.shaped_like(outcomes, name, prediction.center, CENTER)


def _score_rows(prediction: Prediction, outcomes: Floats, name: str) -> Floats:
    """The largest |outcome − center| / spread of each row. `name` is that of the outcomes."""
    scores = np.empty(len(outcomes))

    def score(chunk: slice) -> bool:
        y, center, spread = outcomes[chunk], prediction.center[chunk], prediction.spread[chunk]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            each = np.subtract(y, center, out=scores[chunk] if y.ndim == 1 else None)
            each /= spread
        np.abs(each, out=each)
        usual = bool(spread.min() > 0 and spread.max() < np.inf and each.max() < np.inf)
        if not usual:
            each[y == center] = 0.0  # an exact hit, also where the spread is 0
        if y.ndim > 1:
            each.max(axis=tuple(range(1, y.ndim)), out=scores[chunk])
        return usual

    if not all(map_chunks(score, len(outcomes), arrays.count_outputs(outcomes))):
        prediction.check()
        arrays.require_finite(outcomes, name)
    return scores


def _rounding_margin(prediction: Prediction, outcomes: Floats, scores: Floats) -> float:
    """What to multiply thresholds by, so that each row lies in the band of its own score.

    Rounding can leave it just outside, as 1/49 × 49 < 1. Where outcomes tie, every new row like
    it would then be missed. The margin is 1 where the arithmetic is exact.
    """
    for start in range(0, len(scores), _ROWS_AT_A_GLANCE):
        rows = slice(start, start + _ROWS_AT_A_GLANCE)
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

    def fill(chunk: slice) -> bool:
        with np.errstate(invalid="ignore", over="ignore"):
            half_width = np.multiply(spread[chunk], threshold, out=upper[chunk])
            np.subtract(center[chunk], half_width, out=lower[chunk])
            half_width += center[chunk]
            total = np.einsum("i->", upper[chunk].ravel())
        return bool(spread[chunk].min() >= 0) and math.isfinite(total)

    if not all(map_chunks(fill, len(center), arrays.count_outputs(center))):
        prediction.check()
    return lower, upper
