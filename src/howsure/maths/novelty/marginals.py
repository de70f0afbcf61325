"""Each feature on its own: its normal scores, its discrete states, and how unusual each state is.

A feature is a number or a category. A number's *normal score* z is Φ⁻¹ of its empirical CDF, stored
at a few *knots* and interpolated between them. A *state* is a small whole number that stands for a
value: missing, a rare label, or else a *regular* state, which is a common label or a bin of z.
`bins` has, for a number, how many bins it has; for a category, minus its number of common labels. A
row is *novel* if its features are unlike those of the fitted rows.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from howsure.maths.empirical import sort_keys
from howsure.maths.types import Bools, Floats, Ints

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
    """A number's empirical distribution, as knots that are about evenly spaced in normal score.

    NaN is a missing value. A knot's normal score is Φ⁻¹(its mid-rank / (n + 1)), shifted so that
    the rows' scores have mean 0.
    """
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


class Encoded(NamedTuple):
    """Each is (features, rows). The normal score z is 0 for a missing value, and for a category."""

    z: Floats
    missing: Bools
    states: Ints


class Encoder(NamedTuple):
    """Gives the normal scores and states of all features at once.

    A feature's knots cut its values into segments, on each of which z is a line: `z_at_start` +
    `slope` × (value − `start`). The first and the last are flat. All features' segments are in one
    list, and `keys` pairs each segment's feature with its lower end. The rest are (features, 1).
    """

    keys: NDArray[np.complex128]
    start: Floats
    z_at_start: Floats
    slope: Floats
    feature: Floats
    half_bins: Floats  # 0 for a category
    common_labels: Floats  # how many a category has; 0 for a number

    @classmethod
    def of(cls, knots: Floats, normal_scores: Floats, bins: Floats) -> Self:
        """Lay out the line segments. `knots` and `normal_scores` are (features, knots)."""
        feature, bins = np.arange(float(len(bins)))[:, None], bins[:, None]
        normal_scores = np.where(bins < 0, 0, normal_scores)
        lower_ends = np.pad(knots, [(0, 0), (1, 0)], constant_values=-np.inf)
        run, rise = np.diff(knots), np.diff(normal_scores)
        slope = np.divide(rise, run, out=np.zeros(run.shape), where=run > 0)
        return cls(
            keys=sort_keys(feature, lower_ends).ravel()[1:],  # so that a search counts from 0
            start=np.pad(knots, [(0, 0), (1, 0)], "edge").ravel(),
            z_at_start=np.pad(normal_scores, [(0, 0), (1, 0)], "edge").ravel(),
            slope=np.pad(slope, [(0, 0), (1, 1)]).ravel(),
            feature=feature,
            half_bins=bins.clip(min=0) / 2,
            common_labels=(-bins).clip(min=0),
        )

    def encode(self, columns: Floats) -> Encoded:
        """The normal score and the state of each value in (features, rows), where NaN is missing.

        A number's bins hold roughly equal shares: (z / √(2 + z²) + 1) / 2 is the CDF of Student's
        t(2), a fast stand-in for Φ. A category's codes from 0 are its common labels.
        """
        missing = np.isnan(columns)
        segment = self.keys.searchsorted(sort_keys(self.feature, columns), "right")
        z = self.slope[segment] * (columns - self.start[segment]) + self.z_at_start[segment]
        z[missing] = 0.0
        is_common = (columns >= 0.0) & (columns < self.common_labels)
        label = np.where(is_common, columns, float(RARE_STATE - FIRST_REGULAR_STATE))
        number_bin = (z / np.sqrt(2.0 + z * z) + 1.0) * self.half_bins
        regular = np.where(self.half_bins, number_bin, label)
        states = (regular + float(FIRST_REGULAR_STATE)).astype(np.intp)
        states[missing] = MISSING_STATE
        return Encoded(z, missing, states)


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
