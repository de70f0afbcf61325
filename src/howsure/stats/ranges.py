"""Cut a forecast's centre or spread into ranges, from moments, which add over batches."""

import numpy as np

from howsure.maths.types import Floats, Ints
from howsure.stats.summary import Moments, Sums, of_rows

# In standard deviations: of the values, and of the logs of their sizes, which suit skewed values
# and ignore an outlier. Each is a little off a round figure, so that no tied value lies on a cut.
_EVEN = np.array([-1.65, -0.85, 0.0, 0.85, 1.65]) + 1e-3
_OF_ONE_SIGN = np.array([-1.65, -1.1, -0.45, 0.45, 1.1, 1.65]) + 1e-3
_OF_BOTH_SIGNS, _SIGNS = np.tile([-0.5, 0.4, 0.9], 2) + 1e-3, np.repeat([-1, 1], 3)
BINS = len(_EVEN) + len(_OF_ONE_SIGN) + 1

# A range runs from bin FIRST to before bin LAST: every stretch from either end, and every pair.
_SPANS = sorted(
    {span for cut in range(1, BINS) for span in ((0, cut), (cut, BINS))}
    | {(first, first + 2) for first in range(BINS - 1)}
)
FIRST, LAST = np.array(_SPANS).T


def summarise_values(stratum: Ints, values: Floats, size: int) -> Sums:
    rows = slice(None) if values.all() else np.flatnonzero(values)
    logs = Moments.of(stratum[rows], np.log(np.abs(values[rows])), None, size)
    return Sums(values=Moments.of(stratum, values, None, size), logs=logs)


def cuts_of(summary: Sums) -> Floats:
    """(strata, BINS − 1), rising. All are infinite where the values differ only by rounding."""
    values, logs = summary["values"], summary["logs"]

    both, sd = ((values.least < 0) & (values.most > 0))[:, None], values.sd()
    # Where all have one size, the cuts must still part it from 0.
    apart = np.maximum(logs.sd(), 1e-5)[:, None] * np.where(both, _OF_BOTH_SIGNS, _OF_ONE_SIGN)
    signs = np.where(both, _SIGNS, np.where(values.most > 0, 1, -1)[:, None])
    skewed = signs * np.exp(np.minimum(logs.mean[:, None] + apart, 700))
    cuts = np.hstack([values.mean[:, None] + sd[:, None] * _EVEN, skewed])
    varies = sd > 1e-6 * np.abs(values.mean)
    return np.where(varies[:, None], np.sort(cuts, axis=1), np.inf)


def bins_of(values: Floats, stratum: Ints, cuts: Floats) -> Ints:
    bins = np.zeros(len(values), dtype=np.uint8)
    for cut in cuts.T:
        bins += values > of_rows(cut, stratum)
    return bins.astype(np.intp)
