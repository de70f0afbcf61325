"""Tests of parts of a series in time: the rows after a run of misses, and a stretch at one end.

A miss is the rarer side of a rate, such as an outcome outside a 90% interval. A tie is an outcome
on a bound. A gap is an observed rate less the stated one. A stratum is the rows that are judged
together, and a case is one event, which several rows may forecast. A block is a twentieth of a
stratum's rows, in time order. A part is a subgroup of the rows: `SubgroupTests` tests whether its
gap differs from 0, and from that of the other rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.estimates import FEWEST_UNITS, Estimate, clearly_inflated
from howsure.stats.rates import smallest_gap, smallest_gap_estimate
from howsure.stats.subgroup_tests import SubgroupTests
from howsure.stats.sum_index import sum_by
from howsure.stats.sums import ratio
from howsure.stats.time.blocks import BLOCKS, FEWEST_CASES
from howsure.stats.time.overlap import deviations, lagged_products
from howsure.stats.verdict import Criteria

# A run of misses: in a window that should hold so many misses, so many standard deviations more.
_RUNS = ((0.25, 1), (1, 1), (1, 2), (3, 1.5), (10, 1))

# Time is cut into segments of equal weight, four to a block. A stretch is the last or the first so
# many of them: whole blocks, and for the latest rows also one and two segments.
_SEGMENTS_IN_A_BLOCK = 4
SEGMENTS = BLOCKS * _SEGMENTS_IN_A_BLOCK
_WHOLE_BLOCKS = np.arange(1, BLOCKS - FEWEST_UNITS) * _SEGMENTS_IN_A_BLOCK
STRETCH_LENGTHS = np.concatenate([[1, 2], _WHOLE_BLOCKS, _WHOLE_BLOCKS])
IS_LATEST = np.arange(len(STRETCH_LENGTHS)) < len(_WHOLE_BLOCKS) + 2


def _blocks_wholly_in(segments: Bools) -> Floats:
    """From a (segments, stretches) mask, the 0/1 matrix (blocks, stretches)."""
    return np.asarray(segments.reshape(BLOCKS, _SEGMENTS_IN_A_BLOCK, -1).all(axis=1), np.float64)


_FROM_ITS_END = np.where(IS_LATEST, np.arange(SEGMENTS)[::-1, None], np.arange(SEGMENTS)[:, None])
_SEGMENTS_INSIDE = (_FROM_ITS_END < STRETCH_LENGTHS).astype(np.float64)
_BLOCKS_INSIDE = _blocks_wholly_in(_FROM_ITS_END < STRETCH_LENGTHS)
# The block next to a stretch may hold the change itself, so it is on neither side.
_BLOCKS_OUTSIDE = _blocks_wholly_in(_FROM_ITS_END >= STRETCH_LENGTHS + _SEGMENTS_IN_A_BLOCK)


class _Totals(NamedTuple):
    """Of the weight, the stated rate, and the observed rate without and with ties."""

    weight: Floats
    stated: Floats
    least: Floats
    most: Floats


@dataclass(frozen=True, eq=False)
class RateSeries:
    """One rate's totals, shaped (strata, times), with each stratum's times moved to the start.

    `least` and `most` are how often it was met, without and with ties. `case_weight` is the weight
    of one case in each stratum.
    """

    weight: Floats
    stated: Floats
    least: Floats
    most: Floats
    case_weight: Floats

    @property
    def _totals(self) -> _Totals:
        return _Totals(self.weight, self.stated, self.least, self.most)

    @cached_property
    def time_count(self) -> Ints:
        return np.asarray((self.weight > 0).sum(axis=1))

    @cached_property
    def total_weight(self) -> Floats:
        return np.asarray(self.weight.sum(axis=1, keepdims=True))

    @cached_property
    def _stated_rate(self) -> Floats:
        return ratio(self.stated.sum(axis=1, keepdims=True), self.total_weight)

    @cached_property
    def _stated_miss_rate(self) -> Floats:
        return np.minimum(self._stated_rate, 1 - self._stated_rate)

    @cached_property
    def _excess_misses(self) -> Floats:
        """The misses at each time beyond those stated. A tie is no miss."""
        return np.where(self._stated_rate > 0.5, self.stated - self.most, self.least - self.stated)

    @cached_property
    def _excess_miss_rate(self) -> Floats:
        return ratio(self._excess_misses.sum(axis=1, keepdims=True), self.total_weight)

    @cached_property
    def segments(self) -> Ints:
        """The segment of each time. They hold about equal weight, and no time is split."""
        share_before = ratio(_cumulative(self.weight)[:, :-1], self.total_weight)
        return np.minimum(share_before * SEGMENTS + 1e-7, SEGMENTS - 1).astype(np.intp)

    def design_effect(self, overlap: Ints) -> Floats:
        """(strata, 1): the variance of the total of misses, over that of independent cases.

        It counts rows that share a time, and autocovariances out to `overlap` times apart.
        """
        series = deviations(self._excess_misses, self.weight)
        variance = (series**2).sum(axis=1)
        if (linked := overlap > 0).any():
            autocovariances = lagged_products(series[linked])[:, 1:]
            near = np.arange(1, autocovariances.shape[1] + 1) <= overlap[linked, None]
            variance[linked] += 2 * np.maximum((autocovariances * near).sum(axis=1), 0)
        miss_rate = self._stated_miss_rate + self._excess_miss_rate
        independent = miss_rate * (1 - miss_rate) * self.case_weight * self.total_weight
        return np.maximum(ratio(variance[:, None], independent, 1.0), 1)

    def test_after_misses(
        self, overlap: Ints, usable: Bools, overall_tolerance: Floats, criteria: Criteria
    ) -> SubgroupTests:
        """Test whether misses are more frequent after a run of them, for each size of run.

        The last `overlap` times before a row are not yet known at it, so they form no run. Only
        the strata that are `usable` are tested.
        """
        after_a_run = self._after_runs(overlap)
        totals = _Totals(
            *(
                np.column_stack([(values * times).sum(axis=1) for times in after_a_run])
                for values in self._totals
            )
        )
        df = (self.time_count / (2 * overlap + 1))[:, None] - 1
        misses_more = np.where(
            self._stated_rate > 0.5, totals.most < totals.stated, totals.least > totals.stated
        )
        checked = usable[:, None] & misses_more
        design_effect = self.design_effect(overlap)
        return self._tests(totals, design_effect, df, checked, overall_tolerance, criteria)

    def _after_runs(self, overlap: Ints) -> list[Bools]:
        """For each of `_RUNS`, a (strata, times) mask of the times that follow such a run.

        A time does so if the latest window whose outcomes were known at it holds more misses than
        are due, by so many standard deviations.
        """
        stated = self._stated_miss_rate
        # Where it misses too often throughout, a run is one of more misses still.
        unusual = self._excess_misses - np.maximum(self._excess_miss_rate, 0) * self.weight
        misses_so_far, weight_so_far = _cumulative(unusual), _cumulative(self.weight)
        end = np.maximum(np.arange(self.weight.shape[1]) - overlap[:, None], 0)
        cases_at_a_time = ratio(self.total_weight, self.time_count[:, None] * self.case_weight)
        times_to_a_miss = ratio(1, stated * cases_at_a_time, 1.0).clip(1, end.shape[1])
        within_a_time = self.design_effect(np.zeros_like(overlap))
        variance_by_weight = stated * (1 - stated) * self.case_weight * within_a_time
        masks = []
        for misses_due, deviations_over in _RUNS:
            start = np.maximum(
                end - np.ceil(misses_due * times_to_a_miss - 1e-6).astype(np.intp), 0
            )
            misses = _between(misses_so_far, start, end)
            sd = np.sqrt(np.maximum(variance_by_weight * _between(weight_so_far, start, end), 0))
            # The slack keeps rounding error from deciding a window that is exactly on the limit.
            masks.append(misses > sd * deviations_over * 0.999 + 1e-9 * self.total_weight)
        return masks

    def test_stretches(
        self, short_memory: Bools, overall_tolerance: Floats, criteria: Criteria
    ) -> SubgroupTests:
        """Test whether the rate is off in the latest rows or the earliest, for each length.

        A stretch's design effect comes from how the blocks outside it scatter; or those inside, if
        they are enough and scatter more. That holds where the errors' correlation dies out within a
        block (`short_memory`), or where the blocks outside look calibrated and independent. Other
        stretches are not tested.
        """
        strata = len(self.weight)
        index = (np.arange(strata)[:, None] * SEGMENTS + self.segments).ravel()

        def by_segment(values: Floats) -> Floats:
            return sum_by(index, values.ravel(), strata * SEGMENTS).reshape(strata, SEGMENTS)

        segments = _Totals(*map(by_segment, self._totals))
        misses, weight = (
            values.reshape(strata, BLOCKS, _SEGMENTS_IN_A_BLOCK).sum(axis=2)
            for values in (by_segment(self._excess_misses), segments.weight)
        )
        outside, df = self._design_effect_of_blocks(misses, weight, _BLOCKS_OUTSIDE)
        inside, inside_df = self._design_effect_of_blocks(misses, weight, _BLOCKS_INSIDE)
        # Blocks that hardly ever miss show nothing of how misses move together.
        outside_gap = ratio(misses @ _BLOCKS_OUTSIDE, weight @ _BLOCKS_OUTSIDE)
        outside_is_sound = (
            ~clearly_inflated(outside, df)
            & (np.abs(outside_gap) < self._stated_miss_rate / 3)
            & (self.total_weight >= FEWEST_CASES * self.case_weight)
        )
        checked = short_memory[:, None] | outside_is_sound
        design_effect = np.maximum(outside, np.where(inside_df >= FEWEST_UNITS - 1, inside, 1))
        totals = _Totals(*(values @ _SEGMENTS_INSIDE for values in segments))
        return self._tests(totals, design_effect.clip(1), df, checked, overall_tolerance, criteria)

    def _design_effect_of_blocks(
        self, misses: Floats, weight: Floats, chosen: Floats
    ) -> tuple[Floats, Floats]:
        """The variance among the chosen blocks over that of independent cases, and its df.

        `misses` (beyond those stated) and `weight` are by block. `chosen` is (blocks, stretches).
        """
        total, df = weight @ chosen, (weight > 0) @ chosen - 1
        gap = ratio(misses @ chosen, total)
        # Σ(misses − gap × weight)², over the chosen blocks.
        squares = misses**2 @ chosen - 2 * gap * ((misses * weight) @ chosen)
        squares += gap**2 * (weight**2 @ chosen)
        miss_rate = self._stated_miss_rate + gap
        independent = miss_rate * (1 - miss_rate) * self.case_weight * total
        return ratio(squares * ratio(df + 1, df), np.maximum(independent, 0), 1.0), df

    def _tests(
        self,
        parts: _Totals,
        design_effect: Floats,
        df: Floats,
        checked: Bools,
        overall_tolerance: Floats,
        criteria: Criteria,
    ) -> SubgroupTests:
        """The tests of these parts' gaps, from each part's totals.

        A part's variance is binomial, at its observed or its stated rate, whichever gives more, ×
        the design effect. Ties count as whatever brings a gap nearest to 0.
        """
        stated, cases = ratio(parts.stated, parts.weight), ratio(parts.weight, self.case_weight)

        def gap_of(met: Floats) -> Estimate:
            observed = ratio(met, parts.weight)
            variance = np.maximum(observed * (1 - observed), stated * (1 - stated)) * design_effect
            error = np.sqrt(ratio(np.maximum(variance, 0), cases, np.inf))
            return Estimate(
                *np.broadcast_arrays(observed - stated, error, df, design_effect, cases)
            )

        whole = _Totals(*(values.sum(axis=1, keepdims=True) for values in self._totals))
        overall_excess = smallest_gap(whole.least - whole.stated, whole.most - whole.stated)
        return SubgroupTests(
            stated,
            smallest_gap_estimate(gap_of(parts.least), gap_of(parts.most)),
            ratio(overall_excess, self.total_weight),
            ratio(parts.weight, self.total_weight),
            checked & (parts.weight > 0),
            overall_tolerance,
            criteria,
        )


def _cumulative(totals: Floats) -> Floats:
    """The sum of all before each time, and then of all."""
    return np.concatenate([np.zeros((len(totals), 1)), totals.cumsum(axis=1)], axis=1)


def _between(cumulative: Floats, start: Ints, end: Ints) -> Floats:
    """The sums over the times from `start` to just before `end`."""
    return np.take_along_axis(cumulative, end, 1) - np.take_along_axis(cumulative, start, 1)
