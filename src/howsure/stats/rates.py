"""The rates that are tested: what a forecast states, and what was observed.

A forecast of a number makes claims, such as that the outcome is below its 5% quantile 5% of the
time. A forecast of probabilities states the chance of events. Either way, there is a stated
probability and an observed 0 or 1 in each row, and a calibrated forecast has equal means of the
two. The audit, its slices, the monitor and `fit` all take their rates from here.

An outcome that lies on a bound, or within its rounding of one, is a tie. Ties leave the observed
rate open between two ends, and count as whatever is nearest to the stated rate. A gap is an
observed rate less the stated one. A `Claim` has the quantile levels `low` and `high`. It is
`central` if it is an interval; for a lone quantile, `low` is 0. Its `rare` is the stated share of
misses: outcomes outside the interval, or on the quantile's rarer side.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from howsure.forecasts.base import (
    DEFAULT_LEVEL,
    Ability,
    Claim,
    EventName,
    FarMisses,
    NumberForecast,
    ProbabilityForecast,
    Share,
    interval_share,
)
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import Estimate
from howsure.stats.terms import Term

Subject = Claim | EventName  # what a rate is about

TAIL = 0.05  # a stated share of misses this small is a tail

FAVOURED_SIDE = EventName("favoured side", "its", chosen=True)
LIKELIER_THAN_USUAL = EventName("what it calls likelier than usual")


@dataclass(frozen=True, eq=False)
class Rate:
    """A `stated` probability, and whether each row met it: `least` without ties, `most` with them.

    `most` is None where there can be no tie. Both are NaN in a row that states nothing of it.
    """

    stated: Floats | float
    least: Floats
    most: Floats | None = None

    @classmethod
    def of_share(cls, share: Share) -> Self:
        return cls(share.claim.stated, share.strict, share.inclusive)

    @cached_property
    def null_variance(self) -> Floats | float:
        """p(1 − p): the variance of a row's 0 or 1, if the forecast is right."""
        variance = np.maximum(self.stated * (1 - self.stated), 0)
        return variance if isinstance(self.stated, np.ndarray) else float(variance)

    @cached_property
    def arcsine(self) -> Floats:
        """arcsin √p, from 0 to π/2. Bins that are even in it are finest near 0 and 1."""
        return np.asarray(np.arcsin(np.sqrt(self.stated)))

    @cached_property
    def readings(self) -> list[Floats]:
        """The observed values without ties and then, if these rows have any, with them."""
        if self.most is not None and (self.most > self.least).any():
            return [self.least, self.most]
        return [self.least]

    def observed(self, direction: int) -> Floats:
        """Each row's 0 or 1, with ties counted against a finding in this direction.

        So ties are left out to show that the rate is too high (+1), and counted in to show that it
        is too low (−1).
        """
        return self.least if direction > 0 or self.most is None else self.most

    def excess(self, observed: Floats) -> Term:
        """Each row's observed value less the stated probability, whose mean is the gap."""
        return Term(observed - self.stated, null_variance=self.null_variance)

    def opposite(self) -> "Rate":
        """The rate at which it was not met. Ties then count the other way."""
        assert not isinstance(self.stated, np.ndarray)
        stated = round(1 - self.stated, 12)
        if self.most is None:
            return Rate(stated, 1 - self.least)
        return Rate(stated, 1 - self.most, 1 - self.least)

    def of_calls(self, called: Bools) -> "Rate":
        """For an event: the rate of right calls, of "yes" where `called` and "no" elsewhere."""
        # |against − x| is x or 1 − x, and several times faster than a choice.
        against = (~called).astype(np.float64)
        return Rate(np.abs(against - self.stated), np.abs(against - self.least))

    def of_favoured_side(self) -> "Rate":
        """For an event: the rate at which the likelier of its two outcomes happens."""
        return self.of_calls(np.asarray(self.stated >= 0.5))


def event_rates(forecast: ProbabilityForecast, outcome: Floats) -> Iterator[tuple[EventName, Rate]]:
    """Each event's name and rate, one by one to spare memory.

    There is one event; or for classes, the top class and then each class.
    """
    for event in forecast.events(outcome):
        yield event.name, Rate(event.prob, event.happened)


def claim_rates(
    forecast: NumberForecast, outcome: Floats, step: float = 0.0, level: float | None = None
) -> dict[Claim, Rate]:
    """The rate of each quantile and interval that the forecast states, by claim.

    Outcomes were recorded to the nearest `step`, if any. A forecast that gives a whole
    distribution, and not quantiles or ensemble members, also claims the central interval at a
    `level` over the default of 90%.
    """
    rates = {share.claim: Rate.of_share(share) for share in forecast.shares(outcome, step)}
    states_every_level = not forecast.abilities & (Ability.QUANTILES | Ability.MEMBERS)
    if level and level > DEFAULT_LEVEL and states_every_level:
        claim, bounds = Claim.around(level), forecast.interval(level)
        if bounds and not any(made.central and made.stated == claim.stated for made in rates):
            rates[claim] = interval_rate(level, *bounds, outcome, step)
    return rates


def interval_rate(
    level: float, lower: Floats, upper: Floats, outcome: Floats, step: float = 0.0
) -> Rate:
    """The rate of outcomes inside a central interval."""
    return Rate.of_share(interval_share(Claim.around(level), lower, upper, outcome, step))


def quantile_rate(level: float, quantile: Floats, outcome: Floats, step: float = 0.0) -> Rate:
    """The rate of outcomes below a quantile."""
    return Rate.of_share(interval_share(Claim(0, level), -np.inf, quantile, outcome, step))


def side_miss_rates(
    claim: Claim, lower: Floats, upper: Floats, outcome: Floats, step: float = 0.0
) -> tuple[Rate, Rate]:
    """The rates of outcomes below and above a central interval, each stated as half its misses.

    Only a certain miss counts: one that is no tie, wherever in its rounding cell the outcome lay.
    """
    below = quantile_rate(claim.low, lower, outcome + step / 2).observed(+1)
    not_above = quantile_rate(claim.high, upper, outcome - step / 2).observed(-1)
    return Rate(claim.low, below), Rate(claim.low, 1 - not_above)


def joint_rate(
    forecasts: Sequence[NumberForecast], outcomes: Sequence[Floats], level: float
) -> Rate | None:
    """The rate of rows whose outcomes are all inside their intervals at this level at once.

    There is a forecast for each output (outcome variable), and a row is judged on the outputs that
    it has. The result is None if the forecasts state no such interval.
    """
    least, most = np.ones(len(outcomes[0])), np.ones(len(outcomes[0]))
    for forecast, outcome in zip(forecasts, outcomes, strict=True):
        scored = forecast.present & ~np.isnan(outcome)
        rows = slice(None) if scored.all() else np.flatnonzero(scored)
        bounds = (forecast if scored.all() else forecast[rows]).interval(level)
        if bounds is None:
            return None
        inside = interval_rate(level, *bounds, outcome[rows])
        least[rows] *= inside.observed(+1)
        most[rows] *= inside.observed(-1)
    return Rate(Claim.around(level).stated, least, most)


def far_miss_rate(far: FarMisses) -> Rate:
    return Rate(far.chance, far.missed.astype(np.float64))


def leading_claims(claims: Sequence[Claim], level: float, tails: Sequence[Claim]) -> list[Claim]:
    """The few claims that are also tested in subgroups of the rows, such as a stretch of time.

    They are the interval nearest the level, the quantile nearest the median, and the outermost
    quantile on each side if it is among the stated `tails` and lies beyond that interval.
    """
    intervals = [claim for claim in claims if claim.central]
    quantiles = [claim for claim in claims if not claim.central]
    leading, widest_tail = [], TAIL
    if intervals:
        leading.append(min(intervals, key=lambda claim: abs(claim.stated - level)))
        widest_tail = min(leading[0].rare / 2 - 1e-9, TAIL)
    if quantiles:
        leading.append(min(quantiles, key=lambda claim: abs(claim.stated - 0.5)))
        outermost = min(quantiles), max(quantiles)
        leading += [claim for claim in outermost if claim in tails and claim.rare <= widest_tail]
    return list(dict.fromkeys(leading))


def observed_totals(direction: Floats, least: Floats, most: Floats) -> Floats:
    """`Rate.observed`, for totals of a rate without and with ties, and a direction for each."""
    return np.where(direction > 0, least, most)


def smallest_gap(least: Floats, most: Floats) -> Floats:
    """Of a gap (observed less stated) that ties leave between two ends: the value nearest 0."""
    return np.asarray(np.maximum(least, 0) + np.minimum(most, 0))


def smallest_gap_estimate(least: Estimate, most: Estimate) -> Estimate:
    """`smallest_gap`, with the error of `least` where its gap is positive, and else of `most`."""
    if least is most:
        return least
    nearer = Estimate.where(least.value > 0, least, most)
    return replace(nearer, value=smallest_gap(least.value, most.value))
