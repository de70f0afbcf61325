"""Each feature on its own: its normal scores, its discrete states, and how unusual each state is.

A feature is a number or a category. A number's *normal score* is Φ⁻¹ of its empirical CDF, stored
at a few *knots* and interpolated between them. A *state* is a small whole number that stands for a
value: missing, a rare label, or else a common label or a bin of the normal score.

`bins` describes a feature: for a number, how many bins it has; for a category, minus its number of
common labels.
"""

from typing import NamedTuple

import numpy as np

from howsure.maths.types import Floats, Ints

MISSING_STATE, RARE_STATE, FIRST_REGULAR_STATE = 0, 1, 2
KNOTS = 32  # more would follow a distribution more closely, in larger saved files
ROWS_IN_A_KNOT = 5  # a knot is a mean of rows, so that a saved file gives no row's value away
_STATE_WEIGHT = 0.2  # a larger one makes unusual states count for more, beside broken relations


class Marginal(NamedTuple):
    """A number's distribution. All of it is 0 where there were too few values."""

    knots: Floats
    normal_scores: Floats  # at the knots
    tail_scales: Floats  # the units of distance below the first knot, and above the last


def fit_marginal(values: Floats) -> Marginal:
    """Knots at quantiles that are evenly spaced in normal score. NaN is a missing value."""
    from scipy.special import ndtr, ndtri

    values = np.sort(values[~np.isnan(values)])
    n = len(values)
    runs = n // ROWS_IN_A_KNOT  # of consecutive sorted values; a knot is the mean of one run
    if runs == 0:
        return Marginal(np.zeros(KNOTS), np.zeros(KNOTS), np.zeros(2))
    lowest_score = ndtri(0.4 / runs)  # which falls within the first run
    levels = ndtr(np.linspace(1, -1, KNOTS) * lowest_score)
    run_of_knot = (levels * runs).astype(int)
    starts = run_of_knot * (n - ROWS_IN_A_KNOT) // max(runs - 1, 1)
    run_values = values[starts[:, None] + np.arange(ROWS_IN_A_KNOT)]
    # The clip keeps the mean of equal values exact.
    knots = np.clip(run_values.mean(axis=1), run_values[:, 0], run_values[:, -1])

    twice_mid_rank = values.searchsorted(knots) + values.searchsorted(knots, "right") + 1
    normal_scores = ndtri(twice_mid_rank / (2 * n + 2))
    knots[np.abs(knots) < 1e-150] = 0  # or a slope between knots could overflow
    normal_scores -= np.interp(values, knots, normal_scores).mean()
    lower_scale = _tail_scale(knots - knots[0], knots[0])
    upper_scale = _tail_scale(knots[-1] - knots[::-1], knots[0])
    return Marginal(knots, normal_scores, np.array([lower_scale, upper_scale]))


def _tail_scale(distances: Floats, first_knot: float) -> float:
    """The unit of distance beyond one end knot, from all the knots' rising `distances` from it.

    It is the span of the outer quarter of the knots, but at least half the way to the nearest
    different knot. For a constant feature it is a millionth of that constant.
    """
    if distances[-1] == 0:
        return float(max(1e-6 * (abs(first_knot) or 1), 1e-150))
    nearest = distances[distances > 0][0]
    return float(max(distances[KNOTS // 4], nearest / 2, 1e-150))


def state_counts(bins: Floats) -> Ints:
    """How many states each feature has."""
    return np.abs(bins).astype(np.intp) + FIRST_REGULAR_STATE


def states_of_labels(codes: Floats, common_labels: Floats) -> Floats:
    """A category's states. Any code but 0 to `common_labels` − 1 is a rare label."""
    is_common = (codes >= 0) & (codes < common_labels)
    return np.where(is_common, codes + FIRST_REGULAR_STATE, RARE_STATE)


def states_of_normal_scores(z: Floats, bins: Floats) -> Floats:
    """A number's states, before they are rounded down. The bins hold roughly equal shares.

    (z / √(2 + z²) + 1) / 2 is the CDF of Student's t(2), which serves as a fast stand-in for Φ.
    """
    return np.asarray((z / np.sqrt(2 + z**2) + 1) * (bins / 2) + FIRST_REGULAR_STATE)


def state_ratios(states: Ints, bins: float, weights: Floats) -> Floats:
    """For each state of one feature, a likelihood ratio of "novel" against "as fitted".

    It is a fixed weight, times the state's chance in a novel row, over its smoothed fitted share.
    - Missing, or a rare label: the chance is taken as 1. The smoothing is slight, so a state that
      was never seen is far more novel than one seen once.
    - A common label: in a novel row, all of them are equally likely.
    - A number's bin: the ratio is the weight alone, since the bins hold roughly equal shares.
    """
    counts = np.bincount(states, weights, int(abs(bins)) + FIRST_REGULAR_STATE).astype(float)
    ratios = _STATE_WEIGHT * (counts.sum() + 1) / (counts + 0.01)
    if bins < 0:
        common = counts[FIRST_REGULAR_STATE:]
        label_ratios = _STATE_WEIGHT * (common.sum() + 1) / (common + 1) / len(common)
        ratios[FIRST_REGULAR_STATE:] = label_ratios
    else:
        ratios[FIRST_REGULAR_STATE:] = _STATE_WEIGHT
    return np.asarray(ratios)
