"""Each stratum's errors as a series in time, and how long they stay correlated.

A stratum is one model's rows, in the whole table or in one group. A moment is one time stamp, or a
few neighbouring ones where there are very many; time is also cut into up to 20 blocks. A claim is a
stated quantile or central interval. A rate's subject is what it counts: outcomes that meet a claim,
or an event. `least` and `most` count those without and with ties. The `leading_rates` are the few
that are followed over time. The delay is how long an outcome takes to be known: a right forecast's
errors can correlate only for that long. `residuals` centres a series and regresses it on the
forecasts, so that a steady fault does not pass for correlation.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from howsure.auditing.estimates.event_sums import EventAverages
from howsure.auditing.plan import Plan
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.estimates import clearly_inflated
from howsure.stats.rates import LIKELIER_THAN_USUAL, Subject
from howsure.stats.sum_index import sum_by
from howsure.stats.sums import Additive, SumsByKey, Window, ratio
from howsure.stats.terms import UnitCounts
from howsure.stats.time.blocks import BLOCKS, Packing
from howsure.stats.time.overlap import (
    correlation_length,
    overlap_of_blocks,
    overlap_of_delay,
    pending_times,
    residuals,
)
from howsure.stats.time.stretches import RateSeries
from howsure.stats.units import Units

_FEWEST_TIMES = 50  # to tell from neighbouring rows that they do not correlate
# On fewer times, the signs may miss an overlap that the sizes show. On more, a swing in the sizes
# alone is a fault, and allowing for it would hide it.
_SHORT_RECORD = 200
_EARLY_SHARE = 0.75  # of a series, which a recent change leaves as it was


@dataclass(frozen=True, eq=False)
class _RateSums(Additive):
    """By moment. `weight` is given where some rows lack the rate, and `stated` where it varies."""

    least: Window
    most: Window
    weight: Window | None
    stated: Window | None


@dataclass(frozen=True, eq=False)
class TimeSums(Additive):
    """Totals shaped (strata, moments): of the weight, signed error, forecast and rates.

    `uncentred_batches` counts the batches whose forecasts state only tails, and so have no centre.
    """

    weight: Window
    error: Window
    forecast: Window
    uncentred_batches: int
    rates: SumsByKey[Subject, _RateSums]

    @classmethod
    def of(
        cls, cases: Cases, units: Units, incomplete: bool, averages: EventAverages | None
    ) -> Self:
        """Total one batch's weight, errors, forecasts and leading rates at each moment.

        For probabilities, one more rate is followed: the event's, in the rows whose p is above the
        stratum's mean.
        """
        if units.in_groups and units.in_groups.moment_count != units.moment_count:
            sums = cls._of_all_rows(units, cases, incomplete)
        else:
            sums = units.once(cls._of_all_rows, cases, incomplete)
        if averages is None:
            return sums
        # A rare event is never favoured, and its rate stays put if forecasts lose their order.
        total, (_, event) = units.totals_by_moment, cases.leading_event
        likelier = (event.stated > units.for_each_row(averages.mean_prob + 1e-9)).astype(np.float64)
        happened = total(event.least * likelier)
        rate = _RateSums(happened, happened, total(likelier), total(event.stated * likelier))
        return replace(sums, rates=SumsByKey(sums.rates | {LIKELIER_THAN_USUAL: rate}))

    @classmethod
    def _of_all_rows(cls, units: Units, cases: Cases, incomplete: bool) -> Self:
        """In an `incomplete` table, some rows do not make every claim."""
        total, rates = units.totals_by_moment, SumsByKey[Subject, _RateSums]()
        for subject, rate in cases.leading_rates.items():
            readings, weight = rate.readings, None
            if incomplete:
                weight = total(~np.isnan(rate.least) * 1.0)
                readings = [np.nan_to_num(observed) for observed in readings]
            met = [total(observed) for observed in readings]
            stated = total(rate.stated) if isinstance(rate.stated, np.ndarray) else None
            rates[subject] = _RateSums(met[0], met[-1], weight, stated)
        error, forecast = _signed_errors(cases)
        return cls(total(None), total(error), total(forecast), int(_only_tails(cases)), rates)


def _only_tails(cases: Cases) -> bool:
    """Whether it states only quantiles outside the quartiles, and no central interval."""
    return cases.schema.can(Ability.CLAIMS) and not any(
        claim.central or 0.25 <= claim.stated <= 0.75 for claim in cases.claim_rates
    )


def _signed_errors(cases: Cases) -> tuple[Floats, Floats]:
    """Each row's error, outcome − p or the sign of outcome − centre; and that p or centre."""
    if not cases.schema.can(Ability.CLAIMS):
        _, rate = cases.leading_event
        return rate.least - rate.stated, np.asarray(rate.stated)
    center = cases.forecast.as_numbers.center
    error = cases.outcome - center
    # For a lone tail the sign would be the breach itself, so the error is kept whole.
    return (error if _only_tails(cases) else np.sign(error)), center


def _signs_about_median(errors: Floats, weight: Floats) -> Floats:
    """Each moment's weight, signed as its mean error less the median of its stratum's.

    With whole errors, the few days of one crash would pass for a lasting correlation.
    """
    means = np.where(weight > 0, ratio(errors, weight), np.nan)
    medians = np.zeros((len(means), 1))
    has_rows = (weight > 0).any(axis=1)
    medians[has_rows] = np.nanmedian(means[has_rows], axis=1, keepdims=True)
    return np.asarray(weight * np.sign(np.nan_to_num(means - medians)))


class Overlap(NamedTuple):
    """For how many blocks of time each stratum's errors may stay correlated.

    It is less for the coverage of an interval, which follows the errors' sizes and not their signs.
    """

    of_rates: Floats
    of_coverage: Floats


class History:
    """The `series` of each rate that is followed, and how far the errors overlap in time."""

    def __init__(self, sums: TimeSums, counts: UnitCounts, plan: Plan, grouped: bool) -> None:
        """Turn the totals into series, packed so that each skips the moments with no rows."""
        self._counts, self._plan, self._grouped = counts, plan, grouped
        weight_by_moment = sums.weight.whole()
        self._has_rows = weight_by_moment > 0
        self.packing = Packing.of(weight_by_moment)

        def packed(totals: Window) -> Floats:
            return self.packing(totals.whole())

        self.weight = packed(sums.weight)
        self._errors, self._forecasts = packed(sums.error), packed(sums.forecast)
        if sums.uncentred_batches:
            self._errors = _signs_about_median(self._errors, self.weight)
        self.time_count = (self.weight > 0).sum(axis=1)
        case_weight = ratio(counts.squared_weights["case"], counts.weight)
        self.series: dict[Subject, RateSeries] = {}
        for subject, rate in sums.rates.items():
            weight = self.weight if rate.weight is None else packed(rate.weight)
            if rate.stated is None:
                assert isinstance(subject, Claim)
                stated = weight * subject.stated
            else:
                stated = packed(rate.stated)
            met = packed(rate.least), packed(rate.most)
            self.series[subject] = RateSeries(weight, stated, *met, case_weight)

    @cached_property
    def pending_moments(self) -> Ints:
        """How many earlier moments' outcomes may be unknown at one: by the delay, or estimated."""
        if self._plan.delay is None:
            series = residuals(self._errors, self.weight, self._forecasts)
            return correlation_length(series, self.time_count)
        starts, ends = self._plan.moments(self._grouped)
        return pending_times(starts, ends, self._has_rows, self._plan.delay)

    @cached_property
    def overlap(self) -> Overlap:
        """For how many blocks each stratum's errors may stay correlated, which its variances need.

        It follows from the delay if that is known. Otherwise it is estimated from the correlation
        between neighbouring blocks: of the signed errors, and on a short record, of the gaps in
        coverage or in confidence, which follow the errors' sizes.
        """
        assert self._counts.block_weights is not None
        blocks, pending = (self._counts.block_weights > 0).sum(axis=1), self.pending_moments
        if self._plan.delay is not None:
            stated = overlap_of_delay(pending, blocks, self.time_count)
            return Overlap(stated, stated)
        weight, by_block = self._by_block(self.weight), self._by_block
        signs = residuals(by_block(self._errors), weight, by_block(self._forecasts))
        of_signs = overlap_of_blocks(
            signs, blocks, at_least=pending * ratio(blocks, self.time_count)
        )
        of_sizes = np.zeros(len(blocks))
        subject, series = next(iter(self.series.items()))
        # A lone quantile's breaches are what is being judged, and say nothing of the delay.
        if subject.central if isinstance(subject, Claim) else subject.chosen:
            sizes = residuals(by_block(series.most - series.stated), by_block(series.weight))
            of_sizes = overlap_of_blocks(sizes, blocks) * (self.time_count < _SHORT_RECORD)
        return Overlap(np.maximum(of_signs, of_sizes), np.maximum(of_signs / 2, of_sizes))

    def _by_block(self, totals: Floats) -> Floats:
        """Totals by moment, added within blocks of about equal weight, empty ones last."""
        return sum_by(self._block_index, totals.ravel(), len(totals) * BLOCKS).reshape(-1, BLOCKS)

    @cached_property
    def _block_index(self) -> Ints:
        """Each moment's place in a flat (strata, blocks) array. Blocks have about equal weight."""
        before = self.weight.cumsum(axis=1) - self.weight
        block = (ratio(before, self.weight.sum(axis=1, keepdims=True)) * BLOCKS + 1e-7).astype(
            np.intp
        )
        is_new = np.diff(np.minimum(block, BLOCKS - 1), axis=1, prepend=0) > 0
        return np.asarray((np.arange(len(block))[:, None] * BLOCKS + is_new.cumsum(axis=1)).ravel())

    @cached_property
    def independent(self) -> Bools:
        """The strata in which neither neighbouring times nor the rows of one time move together."""
        independent = (self.pending_moments == 0) & (self.time_count >= _FEWEST_TIMES)
        if (share_times := self._counts.cases > self.time_count).any():
            for series in self.series.values():
                design_effect = series.design_effect(np.zeros_like(self.time_count))[:, 0]
                inflated = clearly_inflated(design_effect, self.time_count - 1.0)
                independent &= ~(share_times & inflated)
        return np.asarray(independent)

    def has_short_memory(self) -> Bools:
        """The strata whose errors stop correlating well within a block of time.

        A recent change would itself pass for correlation, so it is enough that the early rows do.
        """
        block_length, enough_times = self.time_count / BLOCKS, self.time_count >= _FEWEST_TIMES
        if self._plan.delay is not None:
            return np.asarray((self.pending_moments <= block_length) & enough_times)
        short = self.pending_moments <= block_length / 2
        if not short.all():
            early = np.arange(self.weight.shape[1]) < _EARLY_SHARE * self.time_count[:, None]
            series = residuals(self._errors * early, self.weight * early, self._forecasts * early)
            short = short | (correlation_length(series, early.sum(axis=1)) <= block_length / 2)
        return np.asarray(short & enough_times)

    def time_at(self, stratum: int, position: int) -> float:
        """The first time stamp of the moment at this position in a stratum's series."""
        starts, _ = self._plan.moments(self._grouped)
        return float(starts[self.packing.original_position(stratum, position)])
