"""From a prediction to conformal scores, and from a threshold back to a band.

Values are screened a chunk at a time, while they are in cache. The full checks, which name the
rows at fault, run only where that finds something unusual.
"""

import math

import numpy as np

from howsure import arrays
from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats
from howsure.repairs.predictors import Prediction


def score_rows(prediction: Prediction, outcomes: Floats, name: str) -> Floats:
    """The largest |outcome − center| / spread of each row. `name` is that of the outcomes."""
    scores = np.empty(len(outcomes))

    def score(chunk: slice) -> bool:
        y, center, spread = outcomes[chunk], prediction.center[chunk], prediction.spread[chunk]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            each = np.subtract(y, center, out=scores[chunk] if y.ndim == 1 else None)
            each /= spread
            # Rounding can leave a row just outside the band of its own score, as 1/49 × 49 < 1.
            # Where outcomes tie, every row like it would be missed, so such a score steps up.
            overshoot = each * spread
            overshoot += center
            overshoot -= y
            overshoot *= each
            usual = bool(spread.min() > 0) and math.isfinite(np.einsum("i->", overshoot.ravel()))
            np.abs(each, out=each)
            each.view(np.int64)[...] += (overshoot < 0) * np.int8(4)  # units in the last place
        if not usual:
            each[y == center] = 0.0  # an exact hit, also where the spread is 0
        if y.ndim > 1:
            each.max(axis=1, out=scores[chunk])
        return usual

    if not all(map_chunks(score, len(outcomes), arrays.count_outputs(outcomes))):
        prediction.check()
        arrays.require_finite(outcomes, name)
    return scores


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
