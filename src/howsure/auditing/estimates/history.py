"""Each stratum's errors as a series in time, and how long they stay correlated.

A stratum is one model's rows, in the whole table or in one group. A moment is one time stamp, or a
few neighbouring ones where there are very many.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from howsure.auditing.estimates.events import EventAverages
from howsure.auditing.plan import Plan
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import clearly_inflated
from howsure.stats.rates import FAVOURED_SIDE, LIKELIER_THAN_USUAL, Rate, Subject, event_rates
from howsure.stats.sums import Additive, SumsByKey, for_each_row, ratio
from howsure.stats.time.blocks import BLOCKS, Packing
from howsure.stats.time.memory import Memory
from howsure.stats.time.stretches import RateSeries
from howsure.stats.units import UnitCounts, Units
from howsure.stats.variance import Persistence

_FEWEST_TIMES = 50  # to tell from neighbouring rows that they do not correlate
_EARLY_SHARE = 0.75  # of a series, which a recent change leaves as it was


@dataclass(frozen=True, eq=False)
class _RateSums(Additive):
    """By moment. `weight` is given where some rows lack the rate, and `stated` where it varies."""

    least: Floats
    most: Floats
    weight: Floats | None
    stated: Floats | None


@dataclass(frozen=True, eq=False)
class TimeSums(Additive):
    """Totals shaped (strata, moments): of the weight, signed error, forecast and rates."""

    weight: Floats
    error: Floats
    forecast: Floats
    rates: SumsByKey[Subject, _RateSums]

    @classmethod
    def of(
        cls, cases: Cases, units: Units, incomplete: bool, averages: EventAverages | None
    ) -> Self:
        """In an `incomplete` table, some rows do not make every claim."""
        total, rates = units.totals_by_moment, SumsByKey[Subject, _RateSums]()
        for subject, rate in _followed_rates(cases, units, averages):
            readings, weight = rate.readings, None
            if incomplete or subject == LIKELIER_THAN_USUAL:
                weight = total(~np.isnan(rate.least) * 1.0)
                readings = [np.nan_to_num(observed) for observed in readings]
            met = [total(observed) for observed in readings]
            stated = total(rate.stated) if isinstance(rate.stated, np.ndarray) else None
            rates[subject] = _RateSums(met[0], met[-1], weight, stated)
        error, forecast = _signed_errors(cases)
        return cls(total(None), total(error), total(forecast), rates)


def _followed_rates(
    cases: Cases, units: Units, averages: EventAverages | None
) -> Iterator[tuple[Subject, Rate]]:
    """The few rates that are followed over time. There are `averages` for probabilities."""
    if averages is None:
        yield from cases.leading_claim_rates.items()
        return
    name, rate = next(event_rates(cases.forecast.as_probabilities, cases.outcome))
    if not name.chosen:
        yield FAVOURED_SIDE, rate.of_favoured_side()
    yield name, rate
    # A rare event is never favoured, and its rate stays put when the forecasts lose their order.
    usual = for_each_row(averages.mean_prob, units.stratum)
    yield LIKELIER_THAN_USUAL, rate.within(rate.stated > usual + 1e-9)


def _signed_errors(cases: Cases) -> tuple[Floats, Floats]:
    """Outcome − p, or the sign of outcome − centre; and that p or centre."""
    if not cases.schema.can(Ability.CLAIMS):
        event = next(cases.forecast.as_probabilities.events(cases.outcome))
        return event.happened - event.prob, event.prob
    center = cases.forecast.as_numbers.center
    error = cases.outcome - center
    # For a lone tail the sign would be the breach itself, so the error is kept whole.
    has_middle = any(claim.central or 0.25 <= claim.stated <= 0.75 for claim in cases.claim_rates)
    return (np.sign(error) if has_middle else error), center


class History:
    """The `series` of each rate that is followed, and the `memory` of the errors."""

    def __init__(self, sums: TimeSums, counts: UnitCounts, plan: Plan, grouped: bool) -> None:
        self._counts, self._plan, self._grouped = counts, plan, grouped
        self.packing = packed = Packing.of(sums.weight)
        self.weight = packed(sums.weight)
        self._errors, self._forecasts = packed(sums.error), packed(sums.forecast)
        self.memory = Memory.of(self._errors, self._forecasts, self.weight)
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
    def persistence(self) -> Persistence:
        """Long memory counts only for a single series, with one case at each time.

        Many rows at a time average out their own noise, and any drift would then look like memory.
        """
        assert self._plan.clock is not None
        stamps = len(self._plan.clock.ticks) / self._plan.moment_count(self._grouped)
        one_series = self._counts.cases <= 1.01 * self.time_count * stamps
        return Persistence(self._independent(), np.where(one_series, self.memory.exponent, 0.0))

    def _independent(self) -> Bools:
        """The strata in which neither neighbouring times nor the rows of one time move together."""
        independent = (self.memory.overlap == 0) & (self.time_count >= _FEWEST_TIMES)
        if self._plan.delay:
            return np.zeros(len(independent), dtype=bool)
        if (share_times := self._counts.cases > self.time_count).any():
            for series in self.series.values():
                design_effect = series.design_effect(np.zeros_like(self.memory.overlap))[:, 0]
                independent &= ~(
                    share_times & clearly_inflated(design_effect, self.time_count - 1.0)
                )
        return np.asarray(independent)

    def has_short_memory(self) -> Bools:
        """The strata whose errors stop correlating within half a block of time.

        A recent change would itself pass for memory, so it is enough that the early rows do.
        """
        half_a_block = self.time_count / BLOCKS / 2
        short = self.memory.ends_within(half_a_block)
        if not short.all():
            early = np.arange(self.weight.shape[1]) < _EARLY_SHARE * self.time_count[:, None]
            memory = Memory.of(self._errors * early, self._forecasts * early, self.weight * early)
            short = short | memory.ends_within(half_a_block)
        if self._plan.delay:
            short = short & (self.stated_overlap <= 2 * half_a_block)
        return np.asarray(short & (self.time_count >= _FEWEST_TIMES))

    @cached_property
    def stated_overlap(self) -> int:
        """By the user's delay: the most earlier moments whose outcomes are unknown at any one."""
        starts, ends = self._plan.moments(self._grouped)
        known = np.searchsorted(ends, starts - (self._plan.delay or 0), side="right")
        return int(np.maximum(np.arange(len(starts)) - known, 0).max())

    def time_at(self, stratum: int, position: int) -> float:
        """The first time stamp of the moment at this position in a stratum's series."""
        starts, _ = self._plan.moments(self._grouped)
        return float(starts[self.packing.original_position(stratum, position)])
