"""Do the rows resemble the reference? The distributional leg.

The series that are compared are the --regime columns, or else the outcome. Each case counts once,
unweighted. A stratum is one model's rows, in the whole table or in one group. A track is one
forecaster's columns for one output. A case is one event, which several rows may forecast. A leg is
one of three sources of uncertainty: noise, disagreement between runs, or novelty.
"""

import numpy as np

from howsure.auditing.checks.base import Check, CheckResult, CheckResults
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import OutOfReference
from howsure.auditing.findings.readings import DistributionalReading
from howsure.data.cases import Cases
from howsure.data.reference import regime_series
from howsure.maths.types import Floats, Ints
from howsure.stats.estimates import Metric
from howsure.stats.reference import SeriesSummary
from howsure.stats.sums import Moments, SumsByKey, sum_by
from howsure.stats.units import Units

_Moments = SumsByKey[str, Moments]
_Deviations = SumsByKey[str, Floats]


class Resemblance(Check[_Moments, _Deviations]):
    """The first pass gives each series' moments, and the second its absolute deviations."""

    given = "reference"

    def prepare(self, cases: Cases, units: Units) -> _Moments:
        moments = _Moments()
        for name, series in regime_series(cases):
            moments[name] = Moments.of(*_case_means(series, units), None, units.size)
        return moments

    def summarise(
        self, cases: Cases, units: Units, prepared: _Moments, overview: Overview
    ) -> _Deviations:
        """Each series' total absolute deviation from its mean, which measures its tails."""
        totals = _Deviations()
        for name, series in regime_series(cases):
            stratum, values = _case_means(series, units)
            totals[name] = sum_by(
                stratum, np.abs(values - prepared[name].mean[stratum]), units.size
            )
        return totals

    def test(self, sums: _Deviations, prepared: _Moments, estimates: Estimates) -> CheckResults:
        """Set each series' mean, spread and tails against windows of the reference: the earlier
        data that the user gave. The leg is d/(1 + d), for the larger change in mean or sd, d, in
        the reference's sds.
        """
        assert estimates.reference is not None
        schema, ((track,), grouped) = self.plan.schema, estimates.view
        groups = self.plan.group_labels(grouped)
        tests = len(prepared) * len(groups) * (1 if schema.roles.regime else len(schema.outputs))
        summaries = {name: _summaries(moments, sums[name]) for name, moments in prepared.items()}
        for stratum in estimates.strata:
            group = groups[stratum % len(groups)] or {}
            reference = estimates.reference.series(track, tuple(group.values()))
            compared = (
                reference[name].compare(summaries[name][stratum], tests) for name in summaries
            )
            # Of several series, one that departs, or else that with the highest leg.
            worst = max(
                filter(None, compared),
                key=lambda comparison: (comparison.departure is not None, comparison.leg),
                default=None,
            )
            leg = DistributionalReading(worst)
            metrics = {leg.name: Metric(worst.leg)} if worst else {}
            faults = [OutOfReference(comparison=worst)] if worst and worst.departure else []
            yield stratum, CheckResult(metrics, faults, legs=[leg])


def _summaries(moments: Moments, absolute_deviations: Floats) -> list[SeriesSummary]:
    """One for each stratum."""
    mean_deviation = absolute_deviations / np.maximum(moments.weight, 1)
    columns = moments.weight, moments.center(), moments.sd(ddof=1), mean_deviation
    return [SeriesSummary(*row) for row in np.column_stack(columns).tolist()]


def _case_means(series: Floats, units: Units) -> tuple[Ints, Floats]:
    """The stratum of each case that has a value, and the mean of its values."""
    by_case, known = units.levels["case"], ~np.isnan(series)
    if by_case.unit is None:
        return by_case.stratum[known], series[known]
    rows = by_case.sums(known * 1.0)
    # Measured from one of the case's own values, the mean of copies is exactly that value.
    least = np.full(len(rows), np.inf)
    np.fmin.at(least, by_case.unit, series)
    excess, used = by_case.sums(np.where(known, series - least[by_case.unit], 0)), rows > 0
    return by_case.stratum[used], least[used] + excess[used] / rows[used]
