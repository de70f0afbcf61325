"""Each feature on its own: its normal scores, its discrete states, and how unusual each state is.

A feature is a number or a category. A number's *normal score* z is Φ⁻¹ of its empirical CDF, stored
at a few *knots* and interpolated between them. A *state* is a small whole number that stands for a
value: missing, a rare label, or else a *regular* state, which is a common label or a bin of z.
`bins` has, for a number, how many bins it has; for a category, minus its number of common labels. A
row is *novel* if its features are unlike those of the fitted rows.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from howsure.maths.empirical import sort_keys
from howsure.maths.types import Floats, Ints

MISSING_STATE, RARE_STATE, FIRST_REGULAR_STATE = 0, 1, 2
KNOTS = 32  # more would follow a distribution more closely, in larger saved files
ROWS_IN_A_KNOT = 5  # a knot is a mean of rows, so that a saved file gives no row's value away
_STATE_WEIGHT = 0.2  # a larger one makes unusual states count for more, beside broken relations
_MISSING = np.array(-1e150)  # stands for a missing value, below all real ones
_ABOVE_MISSING = -1e149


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
    """Each is (features, rows).

    The normal score `z` is 0 for a missing value, and for a category. `distance_outside` is how far
    a number lies beyond its end knots, in units of that tail's scale; and 0 for any other value.
    """

    z: Floats
    states: Ints
    distance_outside: Floats


class _Segments(NamedTuple):
    """Ranges of a feature's values, each from its `lower_end` up to the next one's.

    On each, z is a line: `z_at_start` + `slope` × (value − `start`). The state is `first_state` +
    `half_bins` × twice the CDF at z. The distance outside is (value − `start`) / `tail_scale`.
    """

    lower_end: Floats
    start: Floats
    z_at_start: Floats
    slope: Floats
    first_state: Floats
    half_bins: Floats
    tail_scale: Floats  # negative below the knots, and infinite where nothing is outside

    @classmethod
    def of_states(cls, lower_ends: Sequence[float], states: Sequence[int]) -> Self:
        """Segments that have one state each, and a z of 0."""
        zeros, never_outside = np.zeros(len(states)), np.full(len(states), np.inf)
        first_state = np.array(states, np.float64)
        return cls(np.array(lower_ends), zeros, zeros, zeros, first_state, zeros, never_outside)

    @classmethod
    def of_category(cls, labels: int) -> Self:
        """One for each common label's code, and one for the rare labels on either side of those."""
        common_states = range(FIRST_REGULAR_STATE, FIRST_REGULAR_STATE + labels)
        return cls.of_states(
            [_ABOVE_MISSING, *range(labels + 1)], [RARE_STATE, *common_states, RARE_STATE]
        )

    @classmethod
    def of_number(cls, marginal: Marginal, bins: float) -> Self:
        """One between each two knots, and a flat one beyond either end."""
        knots, normal_scores, tail_scales = marginal
        run, rise = np.diff(knots), np.diff(normal_scores)
        slope = np.divide(rise, run, out=np.zeros(run.shape), where=run > 0)
        tail_scale = np.full(len(knots) + 1, np.inf)
        if tail_scales.all():
            tail_scale[0], tail_scale[-1] = -tail_scales[0], tail_scales[1]
        return cls(
            lower_end=np.concatenate([[_ABOVE_MISSING], knots]),
            start=np.concatenate([knots[:1], knots]),
            z_at_start=np.concatenate([normal_scores[:1], normal_scores]),
            slope=np.concatenate([[0], slope, [0]]),
            first_state=np.full(len(tail_scale), float(FIRST_REGULAR_STATE)),
            half_bins=np.full(len(tail_scale), bins / 2),
            tail_scale=tail_scale,
        )


class Encoder(NamedTuple):
    """Gives the normal scores and states of all features at once.

    All features' `segments` are in one list, and `keys` pairs each one's feature with its lower
    end. So one search finds every value's segment, be it a number, a label or missing.
    """

    keys: NDArray[np.complex128]
    segments: _Segments
    feature: Floats  # (features, 1): 0, 1, 2 and so on

    @classmethod
    def of(cls, marginals: Iterable[Marginal], bins: Floats) -> Self:
        of_missing = _Segments.of_states([-np.inf], [MISSING_STATE])
        parts = []
        for marginal, feature_bins in zip(marginals, bins, strict=True):
            if feature_bins < 0:
                parts += [of_missing, _Segments.of_category(int(-feature_bins))]
            else:
                parts += [of_missing, _Segments.of_number(marginal, feature_bins)]
        segments = _Segments(*map(np.concatenate, zip(*parts, strict=True)))
        feature_of_segment = np.cumsum(segments.first_state == MISSING_STATE) - 1
        keys = sort_keys(feature_of_segment, segments.lower_end)[1:]  # so a search counts from 0
        return cls(keys, segments, np.arange(float(len(bins)))[:, None])

    def encode(self, columns: Floats) -> Encoded:
        """The normal score and the state of each value in (features, rows), where NaN is missing.

        A number's bins hold roughly equal shares: (z / √(2 + z²) + 1) / 2 is the CDF of Student's
        t(2), a fast stand-in for Φ. A category's codes from 0 are its common labels.
        """
        _, start, z_at_start, slope, first_state, half_bins, tail_scale = self.segments
        values = np.fmax(columns, _MISSING)
        segment = self.keys.searchsorted(sort_keys(self.feature, values), "right")
        past_start = values - start[segment]
        z = slope[segment] * past_start + z_at_start[segment]
        twice_cdf = z / np.sqrt(2.0 + z * z) + 1.0
        states = (twice_cdf * half_bins[segment] + first_state[segment]).astype(np.intp)
        return Encoded(z, states, past_start / tail_scale[segment])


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
