"""The candidate thresholds: short decimals that lie between the scores that were seen.

A rule acts on the rows whose *score* is at or above its threshold. Candidates are rounded before
they are tested, so the one that is printed and saved is the one that passed.
"""

import numpy as np

from howsure.maths.types import Floats

# More candidates come nearer to the best threshold, and take longer to test.
_EVEN_LEVELS, _GEOMETRIC_LEVELS = 400, 100
# How far, as a share of its size, a threshold may lie below its quantile. More would survive
# coarser rounding of the scores, but act on scores unlike those that were seen.
_WIDEST_GAP = 0.01
_POWERS_OF_TEN = (10 ** np.arange(16)).astype(np.float64)[:, None]


def candidate_thresholds(scores: Floats, weights: Floats, upward: bool) -> Floats:
    """Thresholds just below weighted quantiles of the scores, which are distinct and rising.

    They come in testing order: from the lowest if `upward`, else from the highest. None equals a
    score, except at 0, since rows that tie with it could change sides in another precision.
    """
    direction = 1 if upward else -1
    has_weight = weights > 0
    quantiles = _quantile_grid(scores[has_weight][::direction], weights[has_weight][::direction])
    gaps = np.minimum(np.diff(quantiles, prepend=-np.inf), _WIDEST_GAP * np.abs(quantiles))
    thresholds = _moved_off_scores(_short_decimal_below(quantiles, gaps), gaps, scores)
    return np.asarray(thresholds[thresholds <= scores[-1]][::direction])


def short_threshold_near(prob: float, scores: Floats) -> float:
    """A short decimal close to a probability, which equals none of the distinct, rising scores.

    Closeness is measured against the distance to 0 and to 1, and against the scores' own spread.
    """
    if not 0 < prob < 1:
        return prob
    gap = np.array([4 * _WIDEST_GAP * min(prob, 1 - prob, float(scores.std()) or 1)])
    return float(_moved_off_scores(_short_decimal_below(prob + gap / 2, gap), gap, scores)[0])


def _quantile_grid(scores: Floats, weights: Floats) -> Floats:
    """Distinct weighted quantiles, in rising order, of scores that are given in testing order.

    The levels are evenly spaced. In the first tenth, where samples are small and every row matters,
    geometrically spaced ones are added.
    """
    cumulative = np.cumsum(weights)
    even = np.arange(1, _EVEN_LEVELS + 1) / _EVEN_LEVELS
    geometric = np.geomspace(max(cumulative[0] / cumulative[-1], 1e-9), 1, _GEOMETRIC_LEVELS)
    levels = np.concatenate([even, geometric[geometric < 0.1]])
    positions = np.minimum(cumulative.searchsorted(levels * cumulative[-1]), len(cumulative) - 1)
    return np.unique(_single_precision(scores[np.append(0, positions)]))


def _moved_off_scores(thresholds: Floats, gaps: Floats, scores: Floats) -> Floats:
    """Lower any threshold that equals a score in single precision, by under 1/4 of its gap.

    A row that ties with a threshold could change sides in another precision. `gaps` is the room
    below each quantile in which its threshold was chosen, and `scores` are in rising order.
    """
    rounded_scores, rounded = _single_precision(scores), _single_precision(thresholds)
    position = np.minimum(rounded_scores.searchsorted(rounded), len(scores) - 1)
    next_lower_score = np.where(position > 0, rounded_scores[position - 1], -np.inf)
    room = np.minimum(thresholds - next_lower_score, gaps / 4)
    tied = rounded_scores[position] == rounded
    moved = thresholds.copy()
    moved[tied] = _short_decimal_below(thresholds[tied], room[tied])
    return moved


def _single_precision(values: Floats) -> Floats:
    """Rounded as float32 rounds, but without its limits on size."""
    mantissa, exponent = np.frexp(values)
    return np.asarray(np.ldexp(mantissa.astype(np.float32).astype(np.float64), exponent))


def _short_decimal_below(values: Floats, gaps: Floats) -> Floats:
    """For each value, the shortest decimal in the middle half of the gap below it.

    That is from value − 3/4 gap to value − 1/4 gap. If none of up to 15 decimal places lies there,
    it is the midpoint.
    """
    lowest, highest = values - 0.75 * gaps, values - 0.25 * gaps
    middle = values - 0.5 * gaps
    with np.errstate(over="ignore"):
        rounded = np.rint(middle * _POWERS_OF_TEN) / _POWERS_OF_TEN  # a row for each length
    fits = (lowest <= rounded) & (rounded <= highest)
    shortest = rounded[fits.argmax(axis=0), np.arange(len(values))]
    return np.where(fits.any(axis=0), shortest, middle)
