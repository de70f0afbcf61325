"""The thresholds to test: short decimals that lie between the scores seen."""

import numpy as np

from howsure.maths.types import Floats

_EVEN_STEPS, _EARLY_STEPS = 400, 100
# Of the score. More would survive coarser rounding, and act on scores unlike those seen.
_WIDEST_GAP = 0.01


def candidate_thresholds(scores: Floats, weights: Floats, upward: bool) -> Floats:
    """At quantiles of the weights, in the order of testing. The scores rise, and are distinct.

    They are rounded before they are tested, so the one that is printed is the one that passed.
    None equals a score but 0, since tied rows would change sides in another precision.
    """
    step = 1 if upward else -1
    weighted = weights > 0
    reached = np.cumsum(weights[weighted][::step])
    even = np.arange(1, _EVEN_STEPS + 1) / _EVEN_STEPS
    early = np.geomspace(max(reached[0] / reached[-1], 1e-9), 1, _EARLY_STEPS)
    shares = np.concatenate([even, early[early < 0.1]])
    at = np.minimum(reached.searchsorted(shares * reached[-1]), len(reached) - 1)
    quantiles = np.unique(_single_precision(scores[weighted][::step][np.append(0, at)]))

    gaps = np.minimum(np.diff(quantiles, prepend=-np.inf), _WIDEST_GAP * np.abs(quantiles))
    thresholds = _short_decimal_below(quantiles, gaps)

    # A gap between quantiles may hold scores of its own.
    seen, rounded = _single_precision(scores), _single_precision(thresholds)
    position = np.minimum(seen.searchsorted(rounded), len(seen) - 1)
    next_lower = np.where(position > 0, seen[position - 1], -np.inf)
    moved = _short_decimal_below(thresholds, np.minimum(thresholds - next_lower, gaps / 4))
    thresholds = np.where(seen[position] == rounded, moved, thresholds)
    return np.asarray(thresholds[thresholds <= scores[-1]][::step])


def _single_precision(values: Floats) -> Floats:
    """Rounded as float32 rounds, but without its limits on size."""
    mantissa, exponent = np.frexp(values)
    return np.asarray(np.ldexp(mantissa.astype(np.float32).astype(np.float64), exponent))


def _short_decimal_below(values: Floats, gaps: Floats) -> Floats:
    """For each value, the shortest decimal in the middle half of the gap below it."""
    lowest, highest = values - 0.75 * gaps, values - 0.25 * gaps
    middle = shortest = values - 0.5 * gaps
    for decimals in range(15, -1, -1):
        rounded = middle.round(decimals)
        shortest = np.where((lowest <= rounded) & (rounded <= highest), rounded, shortest)
    return shortest
