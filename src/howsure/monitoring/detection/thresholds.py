"""The threshold at which a CUSUM has a given chance of a false alarm.

The CUSUM is S = max(0, S + X − allowance), from 0, for independent standard normal X. Thresholds
and allowances are in standard deviations of X. The horizon is the number of steps that are run.
"""

import numpy as np
from scipy.special import chdtri, ndtr

from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats

_OVERSHOOT = 1.166  # Siegmund's correction of a threshold for discrete steps
_LEAST_THRESHOLD, _MOST_THRESHOLD = 2.0, 1e12
_BISECTIONS = 13  # each doubles the precision; these leave a threshold up to 0.4% high
# A quadrature over the chance that the true variance is even larger, finest where that is small.
_QUADRATURE_EDGES = np.concatenate(
    [[0.0], np.geomspace(1e-10, 0.1, 19), [0.2, 0.35, 0.5, 0.75, 1.0]]
)
_ARRAYS_IN_USE = 8  # of the quadrature at a time, which should fit in the cache together


def crossing_chance(threshold: Floats, allowance: Floats, horizon: float) -> Floats:
    """The chance that the CUSUM crosses the threshold within the horizon.

    It is the leading term for a reflected Brownian motion, so it is close where it is small. With
    allowance k, horizon n, corrected threshold h, a = k√n − h/√n and b = k√n + h/√n, it is
    (2k√n a + 3) exp(−2kh) Φ(a) + 2k√n φ(b) + Φ(−b).
    """
    height, root_n = threshold + _OVERSHOOT, np.sqrt(horizon)
    drift = allowance * root_n
    a, b = drift - height / root_n, drift + height / root_n
    first_term = (2 * drift * a + 3) * np.exp(-2 * allowance * height) * ndtr(a)
    other_terms = 2 * drift * np.exp(-(b**2) / 2) / np.sqrt(2 * np.pi) + ndtr(-b)
    return np.asarray(np.clip(first_term + other_terms, 0, 1))


def cusum_thresholds(allowance: Floats, df: Floats, risk: Floats, horizon: float) -> Floats:
    """For each CUSUM, the threshold that is crossed within the horizon with chance `risk`.

    The standard deviation is an estimate s, on `df` degrees of freedom. So the chance is averaged
    over the ratio of s to the true sd, which is distributed as √(χ²(df) / df).
    """

    def of_chunk(chunk: slice) -> Floats:
        return _bisect(allowance[chunk], df[chunk], risk[chunk], horizon)

    width = _ARRAYS_IN_USE * len(_QUADRATURE_EDGES)
    return np.concatenate(map_chunks(of_chunk, len(allowance), width))


def rate_thresholds(
    allowance: Floats, sd: Floats, df: Floats, one_case: Floats, risk: Floats, horizon: float
) -> Floats:
    """CUSUM thresholds in a rate's own units, where one observation adds `one_case` to the rate.

    Counts of a few cases have longer tails than a normal, so it adds the term of Bernstein's
    inequality, one_case × log(1 / risk) / 3.
    """
    for_normal_steps = sd * cusum_thresholds(allowance / sd, df, risk, horizon)
    return np.asarray(for_normal_steps - one_case * np.log(risk) / 3)


def _bisect(allowance: Floats, df: Floats, risk: Floats, horizon: float) -> Floats:
    """The thresholds whose mean crossing chance is `risk`, by bisection of their logarithms.

    The mean is over the χ² distribution of the estimated variance, by the midpoint rule. It returns
    the upper end of each bracket, which errs towards fewer false alarms.
    """
    distinct_df, position = np.unique(np.floor(df), return_inverse=True)
    nodes = (_QUADRATURE_EDGES[:-1] + _QUADRATURE_EDGES[1:]) / 2
    node_weights = np.diff(_QUADRATURE_EDGES)
    chi_squared = chdtri(distinct_df[:, None], 1 - nodes)
    s_over_sigma = np.sqrt(chi_squared / distinct_df[:, None])[position]
    true_allowance = allowance[:, None] * s_over_sigma

    low = np.full(len(allowance), np.log(_LEAST_THRESHOLD))
    high = np.full(len(allowance), np.log(_MOST_THRESHOLD))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        chances = crossing_chance(np.exp(middle)[:, None] * s_over_sigma, true_allowance, horizon)
        too_low = (chances * node_weights).sum(axis=1) > risk
        low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
    return np.asarray(np.exp(high))
