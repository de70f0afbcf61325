"""Whether the outcomes beyond a quantile lie as far out as its expected shortfall says.

A *stratum* is one model's rows, in the whole table or in one group. `Cases` holds rows of forecasts
and their outcomes. `Units` gives each stratum's weighted `totals`; to `summarise` a per-row `Term`
also keeps what its standard error needs. An `Overview` has the counts from a first pass. A fail
`survives` so many missing rows for each row scored, whatever they hold.

A *doubt* withholds a pass. It `leans` toward a fail if the estimate is past its limit, and its
*growth* is the factor by which the rows would have to grow to settle it.

The `criteria` give the chance of a false alarm (`risk`), and two multiples of the stated rate. A
tail fails if shown to be over `tail_fails_at` (1.3 by default), and a pass must show it to be under
`tail_passes_under` (2). `prepare` and `summarise` are two passes over batches of rows, and `test`
gets their sums. A breach is an outcome beyond the quantile. `count_rows` is unweighted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import bdtrc

from howsure.auditing.checks.base import Check, CheckResult, CheckResults, ShortfallBacktest
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import (
    BreachesLackShortfall,
    Doubt,
    Fault,
    ShortfallTooSmall,
    ShortfallUndecided,
)
from howsure.auditing.findings.notes import Note, ShortfallEmpty
from howsure.auditing.results import Checked
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats
from howsure.stats.estimates import Metric
from howsure.stats.sums import Additive, ratio
from howsure.stats.terms import Term, TermSums
from howsure.stats.units import Units
from howsure.stats.verdict import LEAST_GROWTH, Criteria, rows_to_lower

_DEPTH_ALLOWANCE = 0.3  # added to the ratio that passes: depths are noisier than counts of breaches


class _TailForecast(NamedTuple):
    """A shortfall and its quantile. The shortfall is NaN in a row that lacks either."""

    level: float
    quantile: Floats
    shortfall: Floats

    @classmethod
    def of(cls, cases: Cases) -> Self:
        """Each row's expected shortfall, and the quantile that it lies beyond."""
        forecast, position = cases.forecast.as_quantiles, cases.schema.shortfall_position
        quantile, shortfall = forecast.values[:, position], cases.values("shortfall")[:, 0]
        shortfall = np.where(np.isnan(quantile), np.nan, shortfall)
        return cls(forecast.levels[position], quantile, shortfall)


@dataclass(frozen=True, eq=False)
class _ShortfallSums(Additive):
    """`z2_terms` is the total for Acerbi and Székely's Z2, over the `z2_rows` that it suits."""

    depth_ratio: TermSums
    z2_terms: Floats
    z2_rows: Floats
    known_rows: Floats
    known_weight: Floats
    breaches: Floats
    unknown_breaches: Floats


class Shortfall(Check[int, _ShortfallSums]):
    """Beyond its quantile, do outcomes lie as far out as the expected shortfall says?

    With a tail probability a, the ratio (depth of the outcome beyond the quantile) / (a × depth of
    the shortfall) has a mean of 1 if both are right. The first pass counts the empty shortfalls.
    """

    needs = Ability.QUANTILES
    given = "shortfall"

    def prepare(self, cases: Cases, units: Units) -> int:
        return int(np.isnan(_TailForecast.of(cases).shortfall).sum())

    def notes(self, views: Sequence[tuple[int, Overview]]) -> Iterator[Note]:
        if empty := views[0][0]:
            yield ShortfallEmpty(empty)

    def summarise(
        self, cases: Cases, units: Units, prepared: int, overview: Overview
    ) -> _ShortfallSums:
        """The sums for two backtests of the shortfall: the mean depth ratio, and Z2.

        A depth is a distance beyond the quantile. Z2 (Acerbi and Székely) is 1 less the mean of
        outcome × breach / (shortfall × a).
        """
        level, quantile, shortfall = _TailForecast.of(cases)
        outward, tail = 1 if level > 0.5 else -1, min(level, 1 - level)
        stated_depth, depth = cases.shortfall_depths * outward, (cases.outcome - quantile) * outward
        # A row that lacks the quantile may have breached it.
        known, breached = ~np.isnan(shortfall), (depth > 0) | np.isnan(depth)
        depth_ratio = ratio(np.maximum(depth, 0), np.where(known, stated_depth, 0) * tail)
        # Under a right forecast its variance is over 1/a − 1, which equal depths would give.
        null_variance = (1 / tail - 1) * known
        # Z2 is for losses, so it needs a shortfall on their side of 0.
        is_a_loss = known & (shortfall * outward > 0)
        z2_terms = ratio(cases.outcome * breached, np.where(is_a_loss, shortfall, 0) * tail)
        return _ShortfallSums(
            depth_ratio=units.summarise(Term(depth_ratio, known * 1.0, null_variance)),
            z2_terms=units.count_rows(z2_terms),
            z2_rows=units.count_rows(is_a_loss.astype(np.float64)),
            known_rows=units.count_rows(known * 1.0),
            known_weight=units.totals(known * 1.0),
            breaches=units.count_rows(breached.astype(np.float64)),
            unknown_breaches=units.count_rows((breached & ~known).astype(np.float64)),
        )

    def test(self, sums: _ShortfallSums, prepared: int, estimates: Estimates) -> CheckResults:
        """Test whether the mean depth ratio is over 1, which means that the shortfall is too small.

        It is reported as `shortfall_ratio`, beside Z2, and fails if its lower bound is over
        `tail_fails_at`. Breaches with no stated shortfall allow no pass, since they could hide the
        worst losses. `passes_at` is the least tolerance at which the upper bound would pass.
        """
        mean, criteria = (
            estimates.variance.mean_where_known(sums.depth_ratio),
            estimates.criteria,
        )
        # At the least, the rows that lack a shortfall add nothing to the ratio.
        known = ratio(sums.known_weight, estimates.counts.weight)
        lower_bound = (np.fmax(mean.value - mean.margin(criteria.risk / 2), 0) * known)[:, 0]
        survives = rows_to_lower(lower_bound, np.array(criteria.tail_fails_at))
        metrics, z2 = mean.metrics(least=0), 1 - ratio(sums.z2_terms, sums.z2_rows)
        for stratum in estimates.strata:
            unknown = int(sums.unknown_breaches[stratum])
            if unknown and not survives[stratum]:
                # Were it empty at random, each breach would lack it as often as any row does.
                empty_share = 1 - sums.known_rows[stratum] / estimates.counts.rows[stratum]
                chance = bdtrc(unknown - 1, int(sums.breaches[stratum]), empty_share)
                fault = BreachesLackShortfall(rows=unknown, selective=bool(chance < criteria.risk))
                yield stratum, CheckResult(blocks_pass=[fault])
            if (metric := metrics[stratum]) is None:
                continue
            has_z2 = sums.z2_rows[stratum] == sums.known_rows[stratum]
            backtest = ShortfallBacktest(
                self.plan.schema.spec.levels[self.plan.schema.shortfall_position],
                float(z2[stratum]) if has_z2 else None,
                mean.p_value_above(stratum, 1.0),
            )
            yield stratum, CheckResult(metrics={"shortfall_ratio": metric}, shortfall=backtest)
            if estimates.calibration.has_enough_units[stratum] and metric.high is not None:
                too_small, faults = bool(lower_bound[stratum] > 1), list[Fault]()
                if too_small:
                    survived = float(survives[stratum])
                    faults.append(ShortfallTooSmall(ratio=metric, fail_survives=survived))
                doubts = _shortfall_doubts(metric, too_small, criteria)
                checked = [] if unknown else [Checked.SHORTFALL]
                passes_at = float(
                    criteria.needed_for(
                        np.array(metric.high), criteria.tail_passes_under + _DEPTH_ALLOWANCE
                    )
                )
                yield (
                    stratum,
                    CheckResult(faults=faults, doubts=doubts, passes_at=passes_at, checked=checked),
                )


def _shortfall_doubts(depth_ratio: Metric, too_small: bool, criteria: Criteria) -> list[Doubt]:
    """A doubt if the depth ratio could be large, or is shown to be over 1 and may yet fail.

    Its `growth` is the factor by which the rows must grow to settle it. A margin of error falls as
    1/√rows, so that is the square of the margin over the room that it must fit in. The margin is
    taken half as large again, as it is itself an estimate.
    """
    assert depth_ratio.high is not None
    could_be_large = depth_ratio.high >= criteria.tail_passes_under + _DEPTH_ALLOWANCE
    if not (could_be_large or (too_small and depth_ratio.value > criteria.tail_fails_at)):
        return []
    room = max(depth_ratio.value - criteria.tail_fails_at, 0) if too_small else 1.0
    growth = ratio(1.5 * (depth_ratio.high - depth_ratio.value), room, np.inf) ** 2
    return [ShortfallUndecided(growth=max(float(growth), LEAST_GROWTH), leans=too_small)]
