"""What a rate of misses does not show: each stated tail's backtest, and how large the misses are.

A claim is a stated quantile or central interval. It is a tail if `claim.rare`, its stated chance of
a miss, is 5% or less; such a miss is a breach. A stratum is one model's rows, in the whole table or
in one group. A case is one event, which several rows may forecast. A moment is one time stamp, or a
few neighbouring ones. `prepare` and `summarise` are two passes over batches of rows (`Cases`), and
`test` gets their sums. `Units` gives each stratum's weighted `totals`, and unweighted ones by
`count_rows`; to `summarise` a `Term` (a value for each row) also keeps what its standard error
needs. A rate's `least` is each row's 0 or 1, where a tie with the bound is 0.

The `criteria` give the chance of a false alarm (`risk`), and two multiples of the stated rate. A
tail fails if shown to be over `tail_fails_at` (1.3 by default), and a pass must show it to be under
`tail_passes_under` (2). A fail `survives` so many missing rows for each row scored, whatever they
hold; 0 means no fail. A doubt allows no pass, and `leans` if a fail looks likely.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import bdtrc

from howsure.auditing.checks.base import Check, CheckResult, CheckResults, ShortfallBacktest
from howsure.auditing.checks.calibration.zones import Windows
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import (
    BreachesLackShortfall,
    Doubt,
    Fault,
    ObservedRate,
    OffAsRecorded,
    ShortfallTooSmall,
    ShortfallUndecided,
    TooManyFarMisses,
)
from howsure.auditing.findings.labels import claim_name
from howsure.auditing.findings.notes import Note, ShortfallEmpty
from howsure.auditing.pictures import Breaches, Pictures
from howsure.auditing.results import Checked, Tail
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Floats
from howsure.stats.backtests import basel_zone, christoffersen, kupiec
from howsure.stats.estimates import Metric, rate_lower_bound
from howsure.stats.rates import TAIL, far_miss_rate, interval_rate, quantile_rate
from howsure.stats.sums import Additive, SumsByKey, Window, for_each_row, ratio
from howsure.stats.time.blocks import Packing
from howsure.stats.units import Term, TermSums, Units
from howsure.stats.verdict import LEAST_GROWTH, Criteria, rows_to_lower

_MOST_POINTS = 500  # in a picture of breaches
_NEGLIGIBLE_FAR_MISSES = 1e-4  # as a share of the rows
_DEPTH_ALLOWANCE = 0.3  # added to the ratio that passes: depths are noisier than counts of breaches
_FAR_MISS_RISK = 0.1  # the share of the false alarms that the test of far misses takes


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
        null_sd = np.sqrt(1 / tail - 1) * known
        # Z2 is for losses, so it needs a shortfall on their side of 0.
        is_a_loss = known & (shortfall * outward > 0)
        z2_terms = ratio(cases.outcome * breached, np.where(is_a_loss, shortfall, 0) * tail)
        return _ShortfallSums(
            depth_ratio=units.summarise(Term(depth_ratio, known * 1.0, null_sd)),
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


@dataclass(frozen=True, eq=False)
class _LogSpreads(Additive):
    """Over the rows whose spread is not 0."""

    total: Floats
    rows: Floats


@dataclass(frozen=True, eq=False)
class _FarMissSums(Additive):
    missed: TermSums
    stated: Floats
    rows: Floats


class SizeOfMisses(Check[_LogSpreads, SumsByKey[str, _FarMissSums]]):
    """Do outcomes lie far outside the forecast more often than it allows?

    The sums are keyed by the kind's own words for how far; there are none if it has no scale.
    """

    needs = Ability.CLAIMS

    def prepare(self, cases: Cases, units: Units) -> _LogSpreads:
        """The totals for each stratum's geometric mean spread, leaving out spreads of 0."""
        spread = cases.forecast.as_numbers.spread
        logs = np.log(np.where(spread > 0, spread, 1))
        return _LogSpreads(
            units.count_rows(logs), units.count_rows((spread > 0).astype(np.float64))
        )

    def summarise(
        self, cases: Cases, units: Units, prepared: _LogSpreads, overview: Overview
    ) -> SumsByKey[str, _FarMissSums]:
        """Count the outcomes that lie many spreads outside, and total their stated chance.

        The kind of forecast defines a far miss, given the stratum's usual spread. That is taken as
        at least the `step` to which outcomes were rounded.
        """
        # The geometric mean, which one wild row cannot move.
        usual = np.maximum(np.exp(ratio(prepared.total, prepared.rows, -np.inf)), cases.step)
        far = cases.forecast.as_numbers.far_misses(
            cases.outcome, for_each_row(usual, units.stratum)
        )
        if far is None:
            return SumsByKey()
        rate = far_miss_rate(far)
        missed, stated = units.summarise(Term(rate.least)), units.stated_totals(rate.stated)
        return SumsByKey({far.how_far: _FarMissSums(missed, stated, units.count_rows(rate.least))})

    def test(
        self, sums: SumsByKey[str, _FarMissSums], prepared: _LogSpreads, estimates: Estimates
    ) -> CheckResults:
        """A fault where far misses are shown to be more common than the forecast allows.

        The Clopper-Pearson lower bound of their rate must exceed `tail_fails_at` times their stated
        chance, plus a negligible share, and there must be at least two.
        """
        variance, criteria = estimates.variance, estimates.criteria
        # Quantiles and intervals state how often they are missed, and nothing of how far.
        states_size = not self.plan.schema.can(Ability.QUANTILES)
        for how_far, far in sums.items():
            rate, tail = variance.mean(far.missed), np.array(criteria.risk * _FAR_MISS_RISK)
            least = rate_lower_bound(rate.value, rate, tail, variance.dependent)[:, 0]
            stated = ratio(far.stated, estimates.counts.weight)[:, 0]
            survives = rows_to_lower(
                least, stated * criteria.tail_fails_at + _NEGLIGIBLE_FAR_MISSES
            )
            for stratum in estimates.judged_strata:
                if prepared.rows[stratum]:
                    yield stratum, CheckResult(checked=[Checked.FAR_MISSES])
                if survives[stratum] and far.rows[stratum] > 1:
                    fault = TooManyFarMisses(
                        rows=int(far.rows[stratum]),
                        share=float(rate.value[stratum, 0]),
                        how_far=how_far,
                        fail_survives=float(survives[stratum]) if states_size else 0.0,
                    )
                    yield stratum, CheckResult(faults=[fault])
