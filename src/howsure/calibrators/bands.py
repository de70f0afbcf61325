"""From a prediction to conformal scores, and from a threshold back to a band.

Values are screened a chunk at a time, while they are in cache. The full checks, which name the
rows at fault, run only where that finds something unusual.
"""

import math

import numpy as np

from howsure import arrays
from howsure.calibrators.predictors import Prediction
from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats

_ROWS_AT_A_GLANCE = 8192


def score_rows(prediction: Prediction, outcomes: Floats, name: str) -> Floats:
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
            each.max(axis=1, out=scores[chunk])
        return usual

    if not all(map_chunks(score, len(outcomes), arrays.count_outputs(outcomes))):
        prediction.check()
        arrays.require_finite(outcomes, name)
    return scores


def rounding_margin(prediction: Prediction, outcomes: Floats, scores: Floats) -> float:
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


def band(prediction: Prediction, threshold: float) -> tuple[Floats, Floats]:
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
