"""Each stated tail's backtest: its breaches, their independence, and its Basel zone.

A *stratum* is one model's rows, in the whole table or in one group. A *case* is one event, which
several rows may forecast, and `Cases` holds rows of forecasts and their outcomes. A *claim* is a
stated quantile or central interval. *Roles* say which column holds what. `Units` gives each
stratum's weighted `totals`, also by *moment*: one time stamp, or a few neighbouring ones. A *doubt*
withholds a pass, and `leans` toward a fail if an estimate is past its limit.

The `criteria` give the chance of a false alarm (`risk`), and two multiples of the stated rate. A
tail fails if shown to be over `tail_fails_at` (1.3 by default), and a pass must show it to be under
`tail_passes_under` (2). `prepare` and `summarise` are two passes over batches of rows, and `test`
gets their sums. A claim is a tail if `claim.rare`, its stated chance of a miss, is 5% or less; such
a miss is a breach. A rate's `least` is each row's 0 or 1, where a tie with the bound is 0.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from howsure.auditing.checks.base import Check, CheckResult, CheckResults
from howsure.auditing.checks.calibration.zones import Windows
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import (
    ObservedRate,
    OffAsRecorded,
)
from howsure.auditing.findings.labels import claim_name
from howsure.auditing.pictures import Breaches, Pictures
from howsure.auditing.results import Tail
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Floats
from howsure.stats.backtests import basel_zone, christoffersen, kupiec
from howsure.stats.rates import TAIL, interval_rate, quantile_rate
from howsure.stats.sums import Additive, SumsByKey, Window
from howsure.stats.time.blocks import Packing
from howsure.stats.units import Units

_MOST_POINTS = 500  # in a picture of breaches


@dataclass(frozen=True, eq=False)
class _BreachCounts:
    """Counts shaped (strata, times). With no time, all the rows have one."""

    rows: Floats
    breaches: Floats


@dataclass(frozen=True, eq=False)
class _BreachSums(Additive):
    rows: Window
    breaches: Window


@dataclass(frozen=True, eq=False)
class _BacktestSums(Additive):
    by_claim: SumsByKey[Claim, _BreachSums]
    rounded_batches: int


class Backtests(Check[None, _BacktestSums]):
    """The tests of Kupiec and Christoffersen and the Basel zone, on unweighted rows as recorded."""

    needs = Ability.CLAIMS

    def summarise(
        self, cases: Cases, units: Units, prepared: None, overview: Overview
    ) -> _BacktestSums:
        """The rows and the breaches of each stated tail, at each time if there are times."""
        # The copies of a case, as from several seeds, are one row between them.
        by_case, weights = units.levels["case"], None
        if by_case.unit is not None:
            weights = 1 / by_case.for_each_row(by_case.sums(np.ones(len(cases))))
        total = units.reweighted(weights).totals_by_moment
        by_claim = SumsByKey[Claim, _BreachSums]()
        for claim, breach in _breaches_of_stated_tails(cases):
            by_claim[claim] = _BreachSums(
                total(~np.isnan(breach) * 1.0), total(np.nan_to_num(breach))
            )
        return _BacktestSums(by_claim, int(cases.step > 0))

    def test(self, sums: _BacktestSums, prepared: None, estimates: Estimates) -> CheckResults:
        """Each tail's backtest and pictures, and a doubt where rounding may hide a fail.

        That is where outcomes look rounded, and as recorded they breach often enough to fail and to
        be in the red zone.
        """
        for claim, by_moment in sums.by_claim.items():
            counts = _BreachCounts(by_moment.rows.whole(), by_moment.breaches.whole())
            windows = Windows.of(self.plan, estimates.view.grouped, counts.rows, counts.breaches)
            for stratum, tail in _backtests(claim, counts):
                if windows:
                    tail = windows.with_latest(tail, claim, stratum)
                doubts = []
                # The test of calibration gave a rounded outcome the benefit of the doubt.
                too_many = tail.breaches > estimates.criteria.tail_fails_at * tail.rows * claim.rare
                if sums.rounded_batches and too_many and tail.zone == "red":
                    breached = tail.breaches / tail.rows
                    observed = breached if tail.side == "below" else 1 - breached
                    rate = ObservedRate(claim, claim.stated, observed, np.inf)
                    doubts.append(OffAsRecorded(rate=rate, leans=True))
                pictures = None
                if windows and not estimates.view.grouped:
                    breaches = self._picture(claim, counts, stratum)
                    pictures = Pictures(breaches=(breaches,), zones=windows.history(claim, stratum))
                yield stratum, CheckResult(tails=[tail], doubts=doubts, pictures=pictures)

    def _picture(self, claim: Claim, counts: _BreachCounts, stratum: int) -> Breaches:
        """The cumulative rows and breaches of one tail, at up to 500 times, to draw."""
        rows, breaches = counts.rows[stratum], counts.breaches[stratum]
        used = np.flatnonzero(rows)
        drawn = used[np.unique(np.linspace(0, len(used) - 1, _MOST_POINTS).round().astype(np.intp))]
        _, times = self.plan.moments(grouped=False)
        so_far = rows.cumsum()[drawn], breaches.cumsum()[drawn]
        return Breaches(claim_name(claim), claim.rare, self.plan.calendar, times[drawn], *so_far)


def _backtests(claim: Claim, counts: _BreachCounts) -> Iterator[tuple[int, Tail]]:
    """The Kupiec and Christoffersen p-values and Basel zone, in each stratum that has this tail.

    Christoffersen's test needs one row at each time. `Packing` drops the times that have none.
    """
    rows = np.rint(counts.rows.sum(axis=1) + 1e-6)
    breaches = np.rint(counts.breaches.sum(axis=1) + 1e-6)
    one_series = np.isclose(counts.rows.max(axis=1), 1) & (rows > 2)
    kupiec_p = kupiec(breaches, rows, claim.rare)
    christoffersen_p = christoffersen(Packing.of(counts.rows)(counts.breaches) > 0.499, rows)
    side = "outside" if claim.central else "below" if claim.stated < 0.5 else "above"
    for stratum in np.flatnonzero(rows).tolist():
        days, breached = int(rows[stratum]), int(breaches[stratum])
        yield (
            stratum,
            Tail(
                level=claim.stated,
                side=side,
                rows=days,
                expected=round(days * claim.rare, 9),
                breaches=breached,
                kupiec_p=float(kupiec_p[stratum]),
                christoffersen_p=float(christoffersen_p[stratum]) if one_series[stratum] else None,
                zone=basel_zone(breached, days, claim.rare),
            ),
        )


def _breaches_of_stated_tails(cases: Cases) -> Iterator[tuple[Claim, Floats]]:
    """Each tail that the user stated, with each row's breach of it as 0 or 1.

    The tails are taken from a lone interval, from the quantile columns, or else from the two ends
    of the interval at --level. An outcome on the bound is no breach. A row that lacks the quantile
    has NaN.
    """
    forecast, outcome, level = cases.forecast.as_numbers, cases.outcome, cases.schema.roles.level
    bounds = None if level is None else forecast.interval(level)
    if all(claim.central for claim in cases.claim_rates):
        assert level is not None
        assert bounds is not None
        if (claim := Claim.around(level)).rare <= TAIL:
            yield claim, interval_rate(level, bounds[0], bounds[1], outcome).opposite().least
        return
    quantiles: Iterable[tuple[float, Floats]] = ()
    if cases.schema.can(Ability.QUANTILES):
        stated = forecast.as_quantiles
        quantiles = zip(stated.levels, stated.values.T, strict=True)
    elif level is not None and bounds is not None and forecast.reachable(level) == level:
        quantiles = zip(Claim.around(level), bounds, strict=True)
    for quantile_level, values in quantiles:
        if Claim(0, quantile_level).rare <= TAIL:
            below = quantile_rate(quantile_level, values, outcome)
            breach = (below if quantile_level < 0.5 else below.opposite()).least
            yield Claim(0, round(quantile_level, 12)), np.where(np.isnan(values), np.nan, breach)
