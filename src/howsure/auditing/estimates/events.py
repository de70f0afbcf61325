"""How often events happen against their stated probability p, within each range of p.

The events are one event; or that the top class is right, and then each class. The first is called
the leading one. The top class is `chosen`: it differs from row to row. A stratum is one model's
rows, in the whole table or in one group. A gap is an observed rate less the stated one, and the
tolerance is the largest gap that a pass allows. An event's `excess` sums outcome − p by bin of p,
over a `base` that is the rows' weight.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from howsure.auditing.estimates.calibration import Calibration
from howsure.auditing.estimates.event_sums import BinnedSums, EventSums
from howsure.maths.types import Bools, Floats
from howsure.stats.bins import (
    PROBABILITY_BINS,
    PROBABILITY_EDGES,
    PROBABILITY_RANGES,
)
from howsure.stats.estimates import (
    FEWEST_DF,
    Estimate,
    clearly_inflated,
    rate_lower_bound,
)
from howsure.stats.sums import ratio
from howsure.stats.variance import ClusterRobustVariance, tighter_within_range
from howsure.stats.verdict import BEYOND_CHANCE, Criteria, Gaps, rows_to_lower

RANGE_COUNT = len(PROBABILITY_RANGES)
WHOLE_RANGE = PROBABILITY_RANGES.index(0, PROBABILITY_BINS)
_IN_RANGE = PROBABILITY_RANGES.matrix

# The ranges in which it is near certain: up to 5% and 1%, and from 95% and 99%.
_NEAR_CERTAIN = [PROBABILITY_RANGES.index(0, bins) for bins in (5, 3)] + [
    PROBABILITY_RANGES.index(PROBABILITY_BINS - bins, PROBABILITY_BINS) for bins in (5, 3)
]
_EVENT_IS_THE_MISS = np.repeat([True, False], 2)

_COMMON = 0.05  # a mean probability, from which a class must be shown right for a pass
_ROUNDING_STEPS = (0.1, 0.05, 0.01, 0.001, 0.0001)


class EventCalibration(Calibration):
    """Arrays are shaped (strata, columns), with a column for each event and range of p.

    After those come the ranges of the leading event's `deciles`, if any. `event_of_column`
    gives each column's position in the `names`.

    `gaps` are totals of outcome − p in a range, over all the stratum's weight. `local_gaps` are the
    same totals over the range's own weight. `toward_side` is the leading event's mean gap toward
    the side that it favours.
    """

    def __init__(
        self,
        sums: EventSums,
        variance: ClusterRobustVariance,
        criteria: Criteria,
        deciles: Floats | None,
    ) -> None:
        """Estimate the gap in every range of p, with its standard error and its tolerance.

        Ranges that hold the same rows are tested once. A rare class can fail, but need not be shown
        right for a pass.
        """
        self.sums, self.variance, self.counts = sums, variance, variance.counts
        self.names, self.criteria, self.deciles = list(sums.by_event), criteria, deciles
        self._as_recorded = [*sums.by_event.values(), *filter(None, [sums.by_decile])]
        binning = np.repeat(np.arange(len(self._as_recorded)), RANGE_COUNT)
        self.event_of_column = binning % len(self.names)
        # Where nothing but 0 and 1 comes nearer to them than a usual step, p was rounded to that.
        nearest = min(sums.nearest_to_certain)
        is_rounded = np.isclose(nearest, _ROUNDING_STEPS, rtol=0.05).any()
        self._half_step = nearest / 2 if is_rounded else 0.0
        events = [_allowing_for_rounding(event, self._half_step) for event in self._as_recorded]

        self.toward_side = variance.mean(sums.leading.toward_side)
        self.local_gaps = Estimate.side_by_side(
            [variance.ratio(e.excess, _IN_RANGE) for e in events]
        )
        self.weights = np.hstack([event.excess.base_by_bin @ _IN_RANGE for event in events])
        self.stated = ratio(np.hstack([event.stated @ _IN_RANGE for event in events]), self.weights)
        self.observed = np.clip(self.stated + np.nan_to_num(self.local_gaps.value), 0, 1)
        self.observed[self.observed < 1e-12] = 0

        gaps = Estimate.side_by_side([variance.mean(event.excess, _IN_RANGE) for event in events])
        if variance.timed:
            gaps = tighter_within_range(
                gaps, self.local_gaps, ratio(self.weights, self.counts.weight)
            )
        checked = np.hstack([PROBABILITY_RANGES.distinct(e.excess.base_by_bin > 0) for e in events])
        if deciles is not None:
            checked[:, -RANGE_COUNT:] &= np.isfinite(deciles[:, :1])
        mean_prob = self.stated[:, binning * RANGE_COUNT + WHOLE_RANGE]
        self.gaps = Gaps(
            gaps,
            gaps,
            checked,
            tolerance=criteria.tolerance_at(mean_prob),
            risk=criteria.risk,
            family=self.event_of_column,
            common=(self.event_of_column == 0) | (mean_prob >= _COMMON),
        )
        self.effective_rows, self.drifts = self._effective_rows_and_drift()

    def with_variance(self, variance: ClusterRobustVariance) -> "EventCalibration":
        return EventCalibration(self.sums, variance, self.criteria, self.deciles)

    def probability_range(self, stratum: int, column: int) -> tuple[float, float]:
        """The ends of a column's range of p."""
        binning, span = divmod(column, RANGE_COUNT)
        low, high = PROBABILITY_EDGES[
            [PROBABILITY_RANGES.start[span], PROBABILITY_RANGES.stop[span]]
        ]
        if binning == len(self.names):
            assert self.deciles is not None
            ends = [0.0, *self.deciles[stratum], 1.0]
            low, high = ends[math.floor(low * 10 + 1e-6)], ends[math.ceil(high * 10 - 1e-6)]
        return float(low), float(high)

    def _effective_rows_and_drift(self) -> tuple[Floats, Bools]:
        """Each stratum's effective sample size, and whether its calibration drifts.

        The size is the cases over a design effect: the smaller of the errors' and the outcomes'.
        Only dependence between outcomes costs rows. Where the errors' effect is clearly larger, the
        rest is put down to the forecaster's drift.
        """
        errors = Estimate.side_by_side(
            [self.gaps.least.columns(np.array([WHOLE_RANGE])), self.toward_side]
        )
        design_effect = errors.design_effect
        if self.variance.dependent:
            assert self.sums.outcomes is not None
            outcomes = [self.variance.mean(term) for term in self.sums.outcomes.values()]
            design_effect = np.minimum(design_effect, Estimate.side_by_side(outcomes).design_effect)
        effective_rows = self.variance.effective_rows(replace(errors, design_effect=design_effect))
        drifts = clearly_inflated(errors.design_effect / design_effect, errors.df).any(axis=1)
        return effective_rows, np.asarray(drifts)

    @cached_property
    def stated_as_recorded(self) -> Floats:
        """The mean probabilities as they are written, with no allowance for rounding."""
        totals = [event.stated @ _IN_RANGE for event in self._as_recorded]
        return ratio(np.hstack(totals), self.weights)

    @cached_property
    def _rounding_miss_rate(self) -> Floats:
        """The share of each stratum's rows that rounding to 0 or 1 could make certain misses."""
        at_the_ends = self.sums.by_event[self.names[0]].excess.base_by_bin[:, [0, -1]].sum(axis=1)
        return self._half_step * ratio(at_the_ends, self.counts.weight[:, 0])

    @cached_property
    def far_off(self) -> Floats:
        """Over 0 where the gap within a range of p is shown to exceed the local tolerance.

        That is 10 points by default. It finds a range that is badly off, but has too few rows to
        move the gap over all of them. The value is the missing rows, for each row scored, that
        could overturn the finding.
        """
        local, limit = self.local_gaps, self.criteria.local_tolerance
        beyond = np.abs(local.value) - limit
        tested = self.gaps.checked & (local.df >= FEWEST_DF) & (beyond > 0)
        if not tested.any():
            return np.zeros(tested.shape)
        shown_beyond = np.where(tested, beyond - local.margin(self.gaps.tail), 0)
        allowed = np.where(local.value > 0, self.stated, 1 - self.stated) + limit
        share = ratio(self.weights, self.counts.weight)
        return rows_to_lower(allowed + shown_beyond, allowed, share)

    @cached_property
    def too_certain(self) -> Floats:
        """Over 0 where forecasts near 0 or 1 are shown to miss over twice as often as they state.

        The test is the miss rate's Clopper-Pearson lower bound, with Bonferroni's correction. The
        value is the missing rows, for each row scored, that would undo the finding if none of them
        missed. The allowance for rounding is not doubled.
        """
        columns = (np.arange(len(self.names))[:, None] * RANGE_COUNT + _NEAR_CERTAIN).ravel()
        event_is_the_miss = np.tile(_EVENT_IS_THE_MISS, len(self.names))

        def of_misses(rates: Floats) -> Floats:
            return np.where(event_is_the_miss, rates[:, columns], 1 - rates[:, columns])

        sample = self.local_gaps.columns(columns)
        tests = np.maximum((sample.cases > 0).sum(axis=1, keepdims=True), 1)
        tail = self.criteria.risk / 2 / tests
        least = rate_lower_bound(of_misses(self.observed), sample, tail, self.variance.dependent)
        allowed = of_misses(self.stated) + of_misses(self.stated_as_recorded) + 1e-12
        survives = np.zeros(self.stated.shape)
        share = ratio(self.weights[:, columns], self.counts.weight)
        survives[:, columns] = rows_to_lower(least, allowed, share)
        return survives

    @cached_property
    def slope_sign(self) -> Floats:
        """−1 where p is shown to be too extreme, +1 where too moderate, and otherwise 0.

        It tests the mean of (outcome − p)(2p − 1) (Spiegelhalter 1986), which finds on few rows
        what no single range does.
        """
        if (sums := self.sums.leading.slope) is None:
            return np.zeros(len(self.counts.rows))
        slope = self.variance.mean(sums)
        # The stated variance alone would take one near-certain miss for proof. The observed one
        # alone grows with the fault, and hides it. So the test takes their mean.
        observed_squares = sums.products["case"].value_value
        assert sums.null_variance is not None
        assert observed_squares is not None
        stated_share = np.minimum(ratio(sums.null_variance, observed_squares, 1.0), 1)
        margin = slope.margin(self.criteria.risk / 4) * np.sqrt((1 + stated_share) / 2)
        significant = np.abs(slope.value) > margin + self._rounding_miss_rate[:, None]
        return np.where(significant, np.sign(slope.value), 0.0)[:, 0]

    @cached_property
    def has_certain_misses(self) -> Bools:
        """Whether a stated 0 or 1 was wrong more often than rounding explains (Poisson)."""
        due = self._rounding_miss_rate * self.counts.rows
        return self.sums.leading.certain_misses > np.where(due > 0, due + 2 * np.sqrt(due) + 1, 0)

    @cached_property
    def miscalibrated(self) -> Bools:
        """The strata in which some test finds a fault, and that have the units to show one."""
        by_range = self.gaps.significant | (self.far_off > 0) | (self.too_certain > 0)
        faulty = by_range.any(axis=1) | (self.slope_sign != 0) | self.has_certain_misses
        return np.asarray(faulty & self.can_show_faults)

    def leading_mean(self, totals: Floats, stratum: int) -> float:
        return float(totals[stratum, 0] / self.counts.weight[stratum, 0])

    def correlation(self, stratum: int) -> float:
        """The correlation of p with the outcome, from the bins' means; for classes, the highest.

        One that is within chance of 0 counts as 0. A negative one suggests reversed probabilities.
        """
        correlations = []
        for name, sums in self.sums.by_event.items():
            if name.chosen:
                continue
            assert sums.excess.base is not None
            weight, stated = sums.excess.base[stratum].sum(axis=0), sums.stated[stratum]
            happened = (sums.excess.value[stratum].sum(axis=0) + stated) / weight.sum()
            centred, base_rate = ratio(stated, weight) - stated.sum() / weight.sum(), happened.sum()
            variances = weight @ centred**2 / weight.sum() * base_rate * (1 - base_rate)
            value = float(happened @ centred / np.sqrt(variances)) if variances > 1e-18 else 0.0
            beyond_chance = value**2 * self.effective_rows[stratum] > BEYOND_CHANCE**2
            correlations.append(value if beyond_chance else 0.0)
        return max(correlations)


def _allowing_for_rounding(sums: BinnedSums, half_step: float) -> BinnedSums:
    """The sums, with p in the two end bins moved toward the observed rate by up to `half_step`.

    A rounded 0 or 1 stands for any p within half a step, so rounding alone is no miscalibration.
    """
    excess, ends = sums.excess, [0, -1]
    if not half_step:
        return sums
    assert excess.base is not None
    shift = np.zeros((len(excess.base), PROBABILITY_BINS))
    gap = ratio(excess.value_by_bin[:, ends], excess.base_by_bin[:, ends])
    shift[:, ends] = np.clip(gap, [0, -half_step], [half_step, 0])
    moved = shift[:, None] * excess.base
    return BinnedSums(replace(excess, value=excess.value - moved), sums.stated + moved.sum(axis=1))
