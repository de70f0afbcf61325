"""Do outcomes fall below each quantile, and inside each interval, as often as is stated?

Each such statement is a claim; it is `central` if it is an interval. Its misses are the outcomes on
its rarer side, and it is a tail if those are stated to be 5% or fewer. A claim is explicit if a
column or --level states it, where a distribution only implies the others. `share_made` is the share
of the rows that make it. A gap is an observed rate less the stated one: `least` without ties
(outcomes on a bound), and `most` with them. The tolerance is the largest gap that a pass allows,
and the `required` claims are those that a pass must show to be right.

A stratum is one model's rows, in the whole table or in one group; it is judged if it has enough
independent units. A doubt withholds a pass. It `leans` toward a fail if an estimate is past its
limit, and its `growth` is the factor by which the rows would have to grow to settle it. A verdict
`survives` so many missing rows for each row scored, whatever they hold. `passes_at` is the least
tolerance that would allow a pass.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from howsure.auditing.checks.base import Check, CheckResult, CheckResults
from howsure.auditing.checks.calibration.overall import calibration_result
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import (
    Doubt,
    Fault,
    GapUndecided,
    ObservedRate,
    OffAsRecorded,
    RateOff,
    TailBreached,
    TailTooWide,
    TailUndecided,
    ThinTails,
    ZeroSpreadMissed,
)
from howsure.auditing.findings.labels import subject_name
from howsure.auditing.pictures import Observed, Pictures
from howsure.auditing.results import Checked
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import Metric, rate_lower_bound, rate_upper_bound
from howsure.stats.rates import TAIL, claim_rates, smallest_gap
from howsure.stats.sums import Additive, SumsByKey, ratio
from howsure.stats.units import Units
from howsure.stats.verdict import LEAST_GROWTH, growth_to_pass, rows_to_lower, rows_to_raise

# On so many stated misses, a right tail is shown to be under twice its rate five times in six.
_MISSES_DUE_FOR_A_PASS = 11
# The quantiles' gaps show a shift if their sum is this share of the sum of their sizes.
_ONE_WAY = 0.6


@dataclass(frozen=True, eq=False)
class _CoverageSums(Additive):
    """`ruled_out` counts the outcomes that the forecast held to be impossible.

    Where stated quantiles meet rounded outcomes, `as_recorded` has each claim's (strata, 2) totals
    of observed less stated with no allowance for rounding: without ties, and with them.
    """

    ruled_out: Floats
    as_recorded: SumsByKey[Claim, Floats]


class Coverage(Check[None, _CoverageSums]):
    needs = Ability.CLAIMS

    def summarise(
        self, cases: Cases, units: Units, prepared: None, overview: Overview
    ) -> _CoverageSums:
        """Count the outcomes held to be impossible, and total each claim's gap as recorded.

        The latter are kept only for stated quantiles whose outcomes all lie on a `step`.
        """
        forecast, ruled_out = cases.forecast.as_numbers, np.zeros(units.size)
        if cases.schema.can(Ability.NUMBER):
            ruled_out = units.count_rows(forecast.ruled_out(cases.scores).astype(np.float64))
        as_recorded = SumsByKey[Claim, Floats]()
        if cases.step and cases.schema.can(Ability.QUANTILES):
            for claim, rate in claim_rates(forecast, cases.outcome).items():
                excess = (np.nan_to_num(rate.observed(side) - rate.stated) for side in (+1, -1))
                as_recorded[claim] = np.hstack([units.totals(values) for values in excess])
        return _CoverageSums(ruled_out, as_recorded)

    def test(self, sums: _CoverageSums, prepared: None, estimates: Estimates) -> CheckResults:
        """Test every claim, and give the mean absolute gap (`mace`).

        An outcome that the forecast held to be impossible is a fault of its own.
        """
        tests = ClaimTests(estimates)
        if sums.as_recorded:
            yield from _as_recorded(sums.as_recorded, estimates)
        yield from tests.results()
        for stratum in estimates.strata:
            yield stratum, CheckResult(metrics={"mace": tests.mean_absolute_gap(stratum)})
        for stratum in estimates.judged_strata:
            if sums.ruled_out[stratum]:
                yield stratum, CheckResult(faults=[ZeroSpreadMissed()])


def _as_recorded(excess: SumsByKey[Claim, Floats], estimates: Estimates) -> CheckResults:
    """Withhold a pass where a gap may be past the tolerance if the outcomes are taken as exact.

    The main test allows for rounding, but whole numbers may be counts that were never rounded. So
    each gap that is larger as recorded must have its upper 95% bound within the tolerance too. With
    `at_least`, covering more than is stated is no gap.
    """
    claims, tolerance = estimates.claims, estimates.criteria.tolerance
    totals = np.stack([excess[claim] for claim in claims.claims], axis=1)
    least = np.full(totals.shape[:2], -np.inf) if claims.at_least else totals[:, :, 0]
    gap = ratio(smallest_gap(least, totals[:, :, 1]), estimates.counts.weight * claims.share_made)
    sample = claims.gaps.most
    differs = claims.gaps.required & (np.abs(gap) > np.abs(claims.gaps.value) + 1e-9)
    bound = np.where(differs, np.abs(gap) + sample.margin(0.05), 0)
    for stratum in estimates.judged_strata:
        worst, doubts = int(np.argmax(np.round(bound[stratum], 9))), list[Doubt]()
        size, largest = abs(float(gap[stratum, worst])), float(bound[stratum, worst])
        if largest >= tolerance and size > max(tolerance, claims.margins[stratum, worst]):
            claim = claims.claims[worst]
            observed = claim.stated + float(gap[stratum, worst])
            rate = ObservedRate(
                claim, claim.stated, observed, float(claims.margins[stratum, worst])
            )
            doubts.append(OffAsRecorded(rate=rate, leans=True))
        elif largest >= tolerance:
            growth = growth_to_pass(
                sample.error[stratum, worst], np.array(tolerance), np.array(False)
            )
            doubts.append(
                GapUndecided(
                    event=None,
                    gap=size,
                    upper_bound=largest,
                    tolerance=tolerance,
                    delay_would_settle=False,
                    growth=max(float(growth), LEAST_GROWTH),
                )
            )
        yield stratum, CheckResult(doubts=doubts, passes_at=largest, gap_bound=largest)


class ClaimTests:
    """The tests of each claim's gap and of the tails. Arrays are shaped (strata, claims)."""

    def __init__(self, estimates: Estimates) -> None:
        self.estimates, self.claims = estimates, estimates.claims
        self.gaps, self.criteria = self.claims.gaps, estimates.criteria
        self.explicit = np.array(list(map(estimates.plan.schema.states, self.claims.claims)))
        self.explicit_tails = np.flatnonzero(self.explicit & (self.claims.stated_misses <= TAIL))

    def results(self) -> CheckResults:
        """Each stratum's faults or doubts. A large gap fails it, and so does a tail far off."""
        claims = self.claims
        in_tails = np.maximum(self._too_thin, self._too_wide).max(axis=1)
        fail_survives = np.maximum(self.gaps.fail_survives(claims.stated), in_tails)
        for stratum in self.estimates.strata:
            faults = self._faults(stratum) if claims.can_show_faults[stratum] else []
            yield (
                stratum,
                calibration_result(self.estimates, stratum, faults, float(fail_survives[stratum])),
            )
            if not self.estimates.view.grouped:
                yield stratum, CheckResult(pictures=self._pictures(stratum))
        if len(self.explicit_tails):
            yield from self._tail_evidence()

    def mean_absolute_gap(self, stratum: int) -> Metric:
        """The mean of |gap| over the quantiles; or over the intervals, if it states no quantile."""
        quantiles = self.gaps.required[stratum] & ~self.claims.central
        counted = quantiles if quantiles.any() else self.claims.central
        return Metric(float(np.abs(self.gaps.value[stratum, counted]).mean()))

    @cached_property
    def _too_thin(self) -> Floats:
        """Over 0 where a tail's misses are shown to exceed a multiple of those stated.

        It goes by their Clopper-Pearson lower bound, with Bonferroni's correction over the tails.
        The multiple is lower for an explicit claim, which counts here if it states under 10%
        misses. The value is the missing rows, for each row scored, that could overturn it.
        """
        claims, criteria = self.claims, self.criteria
        strict = self.explicit & (claims.stated_misses < 0.1 - 1e-9)
        tails = np.flatnonzero(strict | (claims.stated_misses <= TAIL))
        misses, tail = claims.misses().columns(tails), criteria.risk / 2 / max(len(tails), 1)
        least = rate_lower_bound(misses.value, misses, np.array(tail), claims.variance.dependent)
        multiple = np.where(strict, criteria.tail_fails_at, criteria.tail_passes_under)
        allowed = (multiple * claims.stated_misses)[tails]
        survives = np.zeros(self.gaps.checked.shape)
        survives[:, tails] = rows_to_lower(least, allowed, claims.share_made[:, tails])
        return survives

    @cached_property
    def _too_wide(self) -> Floats:
        """Over 0 where an explicit tail's misses are shown to be under a fraction of those stated.

        The fraction is 1/`tail_passes_under`, by default a half, and ties count as misses. The
        value is the missing rows, for each row scored, that could overturn it. Nothing is too wide
        where the forecast promises only `at_least` its coverage.
        """
        claims, tails = self.claims, self.explicit_tails
        survives = np.zeros(self.gaps.checked.shape)
        if claims.at_least or not len(tails):
            return survives
        misses, tail = (
            claims.misses(with_ties=True).columns(tails),
            self.criteria.risk / 2 / len(tails),
        )
        most = rate_upper_bound(misses.value, misses, np.array(tail), claims.variance.dependent)
        fewest = claims.stated_misses[tails] / self.criteria.tail_passes_under
        survives[:, tails] = rows_to_raise(most, fewest) * claims.share_made[:, tails]
        return np.where(self.gaps.checked, survives, 0.0)

    def _tail_evidence(self) -> CheckResults:
        """Withhold a pass until no explicit tail could have a multiple of its stated misses.

        The multiple is of the stated misses, by default 2, and the test is by their upper 95%
        Clopper-Pearson bound. It is needed because a gap within the tolerance can still be several
        times a rare rate. The doubt names the tail that needs the most further rows.
        """
        claims, tails, multiple = self.claims, self.explicit_tails, self.criteria.tail_passes_under
        misses, stated = claims.misses().columns(tails), claims.stated_misses[tails]
        most = rate_upper_bound(misses.value, misses, np.array(0.05), claims.variance.dependent)
        checked = self.gaps.required[:, tails]
        undecided = checked & (most >= multiple * stated)
        survives = rows_to_raise(most, multiple * stated).min(axis=1, where=checked, initial=np.inf)
        misses_due = misses.cases / misses.design_effect * stated
        growth = ratio(_MISSES_DUE_FOR_A_PASS / (multiple - 1) ** 2, misses_due, np.inf)
        growth = np.where(undecided, growth, 0)
        passes_at = self.criteria.needed_for(most / stated, multiple).max(
            axis=1, where=checked, initial=0
        )
        least = rate_lower_bound(
            misses.value, misses, np.array(0.05 / len(tails)), claims.variance.dependent
        )
        leans = undecided & (least > stated) & (misses.value > self.criteria.tail_fails_at * stated)
        for stratum in self.estimates.judged_strata:
            doubts = []
            if undecided[stratum].any():
                worst = int(np.argmax(np.round(growth[stratum], 6)))
                doubt = TailUndecided(
                    claim=claims.claims[tails[worst]],
                    upper_bound=float(most[stratum, worst]),
                    multiple=multiple,
                    leans=bool(leans[stratum].any()),
                    growth=max(float(growth[stratum, worst]), LEAST_GROWTH),
                )
                doubts.append(doubt)
            survived = float(survives[stratum])
            yield (
                stratum,
                CheckResult(
                    doubts=doubts,
                    pass_survives=survived,
                    passes_at=float(passes_at[stratum]),
                    checked=[Checked.TAILS],
                ),
            )

    def _faults(self, stratum: int) -> list[Fault]:
        """A stratum's faults: the cause of its significant gaps, and any tail that is far off.

        A tail missed too seldom comes first, unless underconfidence is reported already.
        """
        faults = self._width_and_bias(stratum) if self.gaps.significant[stratum].any() else []
        if (too_thin := self._too_thin[stratum] > 0).any():
            faults.append(self._thinnest_tail(stratum, too_thin, faults))
        too_wide = self._too_wide[stratum] > 0
        if too_wide.any() and not any(fault.code == "underconfident" for fault in faults):
            rarest = int(np.argmin(np.where(too_wide, self.claims.stated_misses, 1)))
            rate = self._rate(stratum, rarest)
            faults = [TailTooWide(rate=rate), *(f for f in faults if not _is_about(f, rate))]
        return faults

    def _width_and_bias(self, stratum: int) -> list[Fault]:
        """Name the cause of the significant gaps: a wrong width or shape, a shift, or both.

        A shift moves every quantile's rate the same way. A wrong width moves those of the low and
        the high quantiles in opposite ways, and shows in the intervals.
        """
        claims, gap, significant = (
            self.claims,
            self.gaps.value[stratum],
            self.gaps.significant[stratum],
        )
        intervals, quantiles = significant & claims.central, significant & ~claims.central
        toward_middle = gap * np.sign(0.5 - claims.stated)
        quantile_gaps, median = gap[~claims.central], claims.nearest(~claims.central, 0.5)
        one_way = abs(quantile_gaps.sum()) > _ONE_WAY * np.abs(quantile_gaps).sum()
        median_is_off = median is not None and significant[median]
        biased = quantiles.any() and (one_way or (median_is_off and toward_middle[median] == 0))
        faults: list[Fault] = []
        if thin_tails := self._thin_tails(stratum):
            faults.append(thin_tails)
        elif intervals.any():
            claim = self._clearest(stratum, intervals)
            code = "overconfident" if gap[claim] < 0 else "underconfident"
            faults.append(RateOff(code=code, rate=self._rate(stratum, claim)))
        elif not biased:
            claim = self._clearest(stratum, quantiles)
            code = "overconfident" if toward_middle[claim] > 0 else "underconfident"
            faults.append(RateOff(code=code, rate=self._rate(stratum, claim)))
        if biased:
            assert median is not None
            rate = self._rate(
                stratum, median if median_is_off else self._clearest(stratum, quantiles)
            )
            direction = 1 if quantile_gaps.sum() < 0 else -1
            faults.append(RateOff(code="biased", rate=rate, direction=direction))
        return faults

    def _thin_tails(self, stratum: int) -> Fault | None:
        """The fault of tails that are too thin for the forecast's middle, or None.

        It shows as an inner interval that holds too many outcomes, and an outer one too few.
        """
        claims, gap = self.claims, self.gaps.value[stratum]
        too_many = claims.central & self.gaps.significant[stratum] & (gap > 0)
        too_few = (self._too_thin[stratum] > 0) | (gap < -2 * self.gaps.most.error[stratum])
        further_out = claims.central & (claims.stated > claims.stated[too_many].max(initial=0))
        inner, outer = claims.nearest(too_many, 0.5), claims.nearest(too_few & further_out, 1)
        if inner is None or outer is None:
            return None
        return ThinTails(inner=self._rate(stratum, inner), outer=self._rate(stratum, outer))

    def _thinnest_tail(self, stratum: int, too_thin: Bools, earlier: list[Fault]) -> Fault:
        """The fault of the outermost tail that is missed too often, preferring an interval.

        If an `earlier` fault is about the same claim, this one adds how many times the stated
        misses there were.
        """
        claims = self.claims
        among = too_thin & claims.central if (too_thin & claims.central).any() else too_thin
        claim = int(np.argmax(np.where(among, np.abs(claims.stated - 0.5), -1)))
        rate = self._rate(stratum, claim)
        if not any(_is_about(fault, rate) for fault in earlier):
            return RateOff(code="certain-and-wrong", rate=rate)
        multiple = claims.misses().value[stratum, claim] / claims.stated_misses[claim]
        return TailBreached(rate=rate, times_stated=float(multiple))

    def _clearest(self, stratum: int, among: Bools) -> int:
        """Which of these claims to report: that whose gap is the most margins of error from 0.

        The familiar 90% interval takes its place if it is among them, and is off the same way.
        """
        gap, strength = self.gaps.value[stratum], np.round(self.gaps.strength[stratum], 6)
        strongest = int(np.argmax(np.where(among, strength, -1)))
        alike = among & (gap * gap[strongest] > 0)
        familiar = np.flatnonzero(alike & self.claims.central & (self.claims.stated == 0.9))
        return int(familiar[0]) if len(familiar) else strongest

    def _rate(self, stratum: int, claim: int) -> ObservedRate:
        """A claim's stated and observed rates, with the half-width of the 95% interval."""
        stated = float(self.claims.stated[claim])
        observed = stated + float(self.gaps.value[stratum, claim])
        margin = float(self.claims.margins[stratum, claim])
        return ObservedRate(self.claims.claims[claim], stated, observed, margin)

    def _pictures(self, stratum: int) -> Pictures:
        """The data to plot: each claim's observed rate with its 95% interval, and a timeline.

        Where there is a time, that follows one claim through the blocks of time. Of those that
        every row makes, it is the interval nearest the audit's level, or else the quantile nearest
        the median.
        """
        claims, plan, drawn = self.claims, self.estimates.plan, []
        rates = (claims.stated + self.gaps.value[stratum]).tolist()
        margins = claims.margins[stratum].tolist()
        for claim in np.flatnonzero(self.gaps.checked[stratum]).tolist():
            rate, margin = rates[claim], margins[claim]
            low, high = max(rate - margin, 0), min(rate + margin, 1)
            drawn.append(Observed(claims.claims[claim], rate, low, high))
        always_made = claims.share_made[stratum] > 1 - 1e-9
        followed = claims.nearest(always_made & claims.central, plan.schema.level)
        followed = claims.nearest(always_made, 0.5) if followed is None else followed
        block_weights = self.estimates.counts.block_weights
        if block_weights is None or followed is None:
            return Pictures(claims=tuple(drawn))
        stated = claims.stated[followed] * block_weights[stratum]
        subject = subject_name(claims.claims[followed])
        excess = claims.excess_by_block(stratum, followed)
        timeline = claims.timeline(subject, plan, stratum, stated, excess)
        return Pictures(claims=tuple(drawn), timeline=timeline)


def _is_about(fault: Fault, rate: ObservedRate) -> bool:
    return isinstance(fault, RateOff) and fault.rate.subject == rate.subject
