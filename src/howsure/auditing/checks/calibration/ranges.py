"""Does a forecast of a number hold where it is low and where it is high, narrow and wide?

Its centre and its spread are the two axes. Each is cut into bins, and a few leading claims (stated
quantiles or central intervals, such as the median and the 90% interval) are tested in ranges of
those bins. A part is one claim in one range of one axis. A gap is an observed rate less the stated
one: `least` without ties (outcomes on a bound), and `most` with them. The tolerance is the largest
gap that a pass allows. A stratum is one model's rows, in the whole table or in one group.

`placing` gives the centre and the spread by which a row is binned. For an ensemble they count the
outcome as one more member, or else a right forecast would look wrong at the ends. `fail_survives`
is how many missing rows, for each row scored, it would take to undo a fail.
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import numpy as np

from howsure.auditing.checks.base import Check, CheckResult, CheckResults, doubts_of_parts
from howsure.auditing.estimates.claims import TiedSums
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import (
    Axis,
    Doubt,
    Fault,
    ObservedRate,
    RangeUndecided,
    WrongInRange,
)
from howsure.auditing.findings.labels import AxisLabel, subject_name
from howsure.auditing.pictures import AcrossRange, Pictures
from howsure.auditing.results import Checked
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Claim
from howsure.stats.bins import VALUE_BINS, VALUE_RANGES, ValueMoments, value_bin
from howsure.stats.estimates import Estimate, t_critical
from howsure.stats.rates import smallest_gap_estimate
from howsure.stats.subgroup_tests import SubgroupTests
from howsure.stats.sums import Additive, Extremes, SumsByKey, ratio
from howsure.stats.terms import Term, TermSums
from howsure.stats.units import Units
from howsure.stats.variance import ClusterRobustVariance
from howsure.stats.verdict import LEAST_GROWTH, MOST_GROWTH, growth_to_pass

_AXES: tuple[Axis, ...] = ("center", "spread")
_IN_RANGE, _RANGE_COUNT = VALUE_RANGES.matrix, len(VALUE_RANGES)
# The pairs of bins that do not overlap.
_DRAWN = np.flatnonzero(
    (VALUE_RANGES.stop - VALUE_RANGES.start == 2) & (VALUE_RANGES.start % 2 == 0)
)
_FEWEST_DRAWN = 10  # cases in a range

_Moments = SumsByKey[Axis, ValueMoments]


@dataclass(frozen=True, eq=False)
class _RangeSums(Additive):
    """By axis that varies: its extremes in each bin, and each claim's observed less stated."""

    extremes: SumsByKey[Axis, Extremes]
    excess: SumsByKey[tuple[Axis, Claim], TiedSums]


class Ranges(Check[_Moments, _RangeSums]):
    needs = Ability.NUMBER | Ability.CLAIMS

    def prepare(self, cases: Cases, units: Units) -> _Moments:
        """The moments of the centres and the spreads, which place the bins."""
        values = cases.forecast.as_numbers.placing(cases.outcome)
        return SumsByKey({a: ValueMoments.of(units.stratum, values[a], units.size) for a in _AXES})

    def summarise(
        self, cases: Cases, units: Units, prepared: _Moments, overview: Overview
    ) -> _RangeSums:
        """Sum observed less stated for each leading claim, in the bins of each axis that varies.

        A rate's `readings` are its rows' 0 or 1, without and with ties. In an `incomplete` table,
        only the rows that make a claim count toward it.
        """
        values, terms = cases.forecast.as_numbers.placing(cases.outcome), {}
        for claim, rate in cases.leading_claim_rates.items():
            excess = [Term(observed - rate.stated) for observed in rate.readings]
            terms[claim] = (
                [term.where_known() for term in excess] if overview.incomplete else excess
            )
        sums = _RangeSums(SumsByKey(), SumsByKey())
        for axis in _AXES:
            cuts = prepared[axis].cuts()
            if not np.isfinite(cuts).any():
                continue
            bins = value_bin(values[axis], units.stratum, cuts)
            cell = units.stratum * VALUE_BINS + bins
            sums.extremes[axis] = Extremes.of(cell, values[axis], units.size * VALUE_BINS)
            for claim, readings in terms.items():
                binned = (replace(term, bins=bins, ranges=_IN_RANGE) for term in readings)
                by_reading = [units.summarise_indicator(term) for term in binned]
                sums.excess[axis, claim] = TiedSums(by_reading[0], by_reading[-1])
        return sums

    def test(self, sums: _RangeSums, prepared: _Moments, estimates: Estimates) -> CheckResults:
        """Report each stratum's worst range, and whether every range is shown to be right."""
        for stratum in estimates.strata:
            yield stratum, CheckResult(checked=[Checked.RANGES])
        if not sums.excess:
            return
        ranges = _RangeTests(sums, estimates)
        for stratum in estimates.judged_strata:
            yield stratum, ranges.result(stratum)
        if not estimates.view.grouped:
            for stratum in estimates.strata:
                yield stratum, CheckResult(pictures=Pictures(ranges=ranges.pictures(stratum)))


class _RangeTests:
    """Arrays are (strata, parts). Parts run over the `pairs` of axis and claim, then ranges."""

    def __init__(self, sums: _RangeSums, estimates: Estimates) -> None:
        """Estimate each part's gap and share of the rows, and set up its test against the rest.

        Ranges that repeat another, or hold all the rows, are not tested. `joint` intervals hold all
        of a row's outputs at once, so for one output only too little coverage counts.
        """
        self.sums, self.schema, self.criteria = sums, estimates.plan.schema, estimates.criteria
        self.claims = list(dict.fromkeys(claim for _, claim in sums.excess))
        self.pairs = [pair for pair in product(_AXES, self.claims) if pair in sums.excess]
        self.labels = {axis: AxisLabel.of(axis, self.schema) for axis, _ in self.pairs}
        gaps, shares, distinct = [], [], []
        for axis, claim in self.pairs:
            tied = sums.excess[axis, claim]
            least = _gaps_in_ranges(tied.least, claim, estimates.variance)
            most = _gaps_in_ranges(tied.most, claim, estimates.variance) if tied.has_ties else least
            gaps.append(smallest_gap_estimate(least, most))
            weight = tied.least.base_by_bin
            shares.append(ratio(weight @ _IN_RANGE, weight.sum(axis=1, keepdims=True)))
            distinct.append(VALUE_RANGES.distinct(weight > 0))
        gap, share, whole = Estimate.side_by_side(gaps), np.hstack(shares), estimates.claims
        claim_of_part = np.repeat([whole.claims.index(c) for _, c in self.pairs], _RANGE_COUNT)
        checked = np.hstack(distinct) & (share < 1 - 1e-9) & whole.gaps.required[:, claim_of_part]
        if self.schema.joint:  # an output of a joint band may cover more
            checked &= gap.value < 0
        self.tests = SubgroupTests(
            stated=whole.stated[claim_of_part],
            gap=gap,
            overall_gap=whole.gaps.value[:, claim_of_part],
            share=share,
            checked=checked,
            overall_tolerance=self.criteria.tolerance,
            criteria=self.criteria,
        )
        # A pass must show each range's gap, as a mean over all the rows, to be in tolerance.
        overall = smallest_gap_estimate(whole.gaps.least, whole.gaps.most).columns(claim_of_part)
        self.overall_size = np.where(checked, np.abs(gap.value) * share, 0)
        finite_error = np.where(checked & np.isfinite(overall.error), overall.error, 0)
        self.overall_error = finite_error * np.sqrt(share)
        self.upper_bound = self.overall_size + self.overall_error * t_critical(overall.df, 0.05)

    def result(self, stratum: int) -> CheckResult:
        """The worst range as a fault, preferring one that misses too often; and any doubts.

        A doubt withholds a pass while any range's gap × share could reach the tolerance. Its
        `growth` is the factor by which the rows must grow to settle that, if significant gaps
        persist. `passes_at` is the least tolerance that would allow a pass.
        """
        tests, tolerance = self.tests, self.criteria.tolerance
        faults: list[Fault] = []
        doubts: list[Doubt] = []
        misses_too_often = tests.gap.value[stratum] * (0.5 - tests.stated) >= 0
        if (part := tests.worst(stratum, preferred=misses_too_often)) is not None:
            faults.append(self._fault(stratum, part))
            doubts += doubts_of_parts(tests, stratum)
        if self.upper_bound[stratum].max() >= tolerance:
            lasting = np.where(tests.significant[stratum], self.overall_size[stratum], 0)
            growth = growth_to_pass(self.overall_error[stratum], tolerance - lasting, lasting > 0)
            needed = max(float(growth.max()), LEAST_GROWTH)
            doubts.append(
                RangeUndecided(tolerance=tolerance, growth=needed, minor=needed >= MOST_GROWTH)
            )
        bound = float(self.upper_bound[stratum].max())
        passes_at = max(bound, tests.tolerance_to_pass(stratum))
        return CheckResult(faults=faults, doubts=doubts, passes_at=passes_at, gap_bound=bound)

    def _fault(self, stratum: int, part: int) -> Fault:
        """One range as a fault, with its ends in the forecast's own figures."""
        pair, span = divmod(part, _RANGE_COUNT)
        (axis, claim), gap = self.pairs[pair], self.tests.gap
        observed = claim.stated + float(gap.value[stratum, part])
        edges = ["", *self._cuts(stratum, axis), ""]
        return WrongInRange(
            rate=ObservedRate(claim, claim.stated, observed, gap.margin_at(stratum, part)),
            axis=axis,
            low=edges[VALUE_RANGES.start[span]],
            high=edges[VALUE_RANGES.stop[span]],
            of_ensemble=self.schema.can(Ability.MEMBERS),
            fail_survives=float(self.tests.fail_survives[stratum]),
        )

    def _cuts(self, stratum: int, axis: Axis) -> list[str]:
        """The edges of an axis's bins as text, each a figure between the values on its two sides.

        An edge with no rows on one side is empty. Here `least` and `most` are each bin's minimum
        and maximum.
        """
        extremes, bins = (
            self.sums.extremes[axis],
            slice(stratum * VALUE_BINS, (stratum + 1) * VALUE_BINS),
        )
        below = np.maximum.accumulate(extremes.most[bins])[:-1]
        above = np.minimum.accumulate(extremes.least[bins][::-1])[-2::-1]
        has_both = np.isfinite(below) & np.isfinite(above)
        figures = iter(
            self.labels[axis].cuts(below[has_both], above[has_both]) if has_both.any() else ()
        )
        return [next(figures) if between_values else "" for between_values in has_both]

    def pictures(self, stratum: int) -> tuple[AcrossRange, ...]:
        """The rates to plot: coverage along each axis, and the median's rate along the centre.

        Each point is a pair of bins that holds enough rows, with its 95% margin.
        """
        pictures, gap, cuts_on = [], self.tests.gap, cache(partial(self._cuts, stratum))
        for index, (axis, claim) in enumerate(self.pairs):
            first_part = index * _RANGE_COUNT
            drawn = _DRAWN[gap.cases[stratum, first_part + _DRAWN] >= _FEWEST_DRAWN]
            if len(drawn) > 1 and (
                claim.central or (axis == "center" and claim in self.claims[:2])
            ):
                parts = first_part + drawn
                picture = AcrossRange(
                    subject=subject_name(claim),
                    axis=self.labels[axis].noun,
                    stated=claim.stated,
                    cuts=tuple(cuts_on(axis)[stop - 1] for stop in VALUE_RANGES.stop[drawn[:-1]]),
                    observed=claim.stated + gap.value[stratum, parts],
                    margin=t_critical(gap.df[stratum, parts], 0.025) * gap.error[stratum, parts],
                )
                pictures.append(picture)
        return tuple(pictures)


def _gaps_in_ranges(sums: TermSums, claim: Claim, variance: ClusterRobustVariance) -> Estimate:
    """The claim's gap in each range, with a cluster-robust standard error.

    In the `sums`, `value` is observed less stated and `base` is the weight, by block of time and
    bin.
    """
    squared_weights = sums.products["case"].base_base
    assert squared_weights is not None
    assert sums.base is not None
    return variance.rate_gaps(
        sums.value, sums.base, _IN_RANGE, claim.stated, squared_weights, sums.products
    )
