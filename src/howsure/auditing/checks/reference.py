"""Do the rows resemble the reference? The distributional leg.

The reference is the earlier data that a model was built on. Up to three things are compared with
it: the --regime series, or else the outcome; the features; and a SharpeBench agent's returns. In a
series each case counts once, unweighted. A row is novel if its features are unlike nearly all the
reference's.

The leg is an index from 0 to 1 of the shift. A comparison has a `departure` if the shift is beyond
chance; false alarms are shared among its `tests`, by Bonferroni's correction. A stratum is one
model's rows, in the whole table or in one group. A case is one event, which several rows may
forecast. A track is one forecaster's columns for one output. `prepare` and `summarise` are two
passes over batches of rows (`Cases`), which `Units` places in strata and cases; `test` gets their
sums.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from howsure.auditing.checks.base import Check, CheckResult, CheckResults
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import OutOfReference
from howsure.auditing.findings.readings import DistributionalReading
from howsure.auditing.plan import Plan
from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.reference import regime_series
from howsure.data.reference_features import NOT_NOVEL
from howsure.maths.types import Floats, Ints
from howsure.stats.estimates import Metric
from howsure.stats.reference import (
    NovelShare,
    NoveltyComparison,
    ReferenceComparison,
    ReferenceSeries,
    SeriesSummary,
    compare_novelty,
)
from howsure.stats.sum_index import sum_by
from howsure.stats.sums import Additive, Moments, SumsByKey
from howsure.stats.units import Units

_Moments = SumsByKey[str, Moments]
_MOST_FEATURES_NAMED = 3


@dataclass(frozen=True, eq=False)
class _ResemblanceSums(Additive):
    """Each series' total absolute `deviations` from its mean, which measure its tails.

    `novel` is the weight of the novel rows, shaped (strata, their most unusual feature).
    """

    deviations: SumsByKey[str, Floats]
    novel: Floats | None


class Resemblance(Check[_Moments, _ResemblanceSums]):
    """The first pass gives each series' moments."""

    given = "reference"

    @classmethod
    def applies_to(cls, plan: Plan) -> bool:
        return super().applies_to(plan) or bool(plan.legs.features or plan.legs.returns)

    def _series(self, cases: Cases) -> Iterator[tuple[str, Floats]]:
        return regime_series(cases) if self.plan.has_reference else iter(())

    def prepare(self, cases: Cases, units: Units) -> _Moments:
        """Each stratum's mean and variance of each series, with every case counted once."""
        moments = _Moments()
        for name, series in self._series(cases):
            moments[name] = Moments.of(*_case_means(series, units), None, units.size)
        return moments

    def summarise(
        self, cases: Cases, units: Units, prepared: _Moments, overview: Overview
    ) -> _ResemblanceSums:
        """Total each series' absolute deviations from its mean, and the novel rows' weight.

        A novel row is counted under its most unusual feature, which `causes` gives.
        """
        deviations, novel = SumsByKey[str, Floats](), None
        for name, series in self._series(cases):
            stratum, values = _case_means(series, units)
            distances = np.abs(values - prepared[name].mean[stratum])
            deviations[name] = sum_by(stratum, distances, units.size)
        if features := self.plan.legs.features:
            causes = features.causes(cases)
            is_novel = (causes != NOT_NOVEL).astype(np.float64)
            novel = units.totals(is_novel, causes.clip(0), len(features.names))
        return _ResemblanceSums(deviations, novel)

    def test(
        self, sums: _ResemblanceSums, prepared: _Moments, estimates: Estimates
    ) -> CheckResults:
        """Each stratum's worst comparison with the reference, and a fault if that departs.

        The worst is the one with the highest leg, among those that depart if any do.
        """
        summaries = {
            name: _summaries(moments, sums.deviations[name]) for name, moments in prepared.items()
        }
        groups = self.plan.group_labels(estimates.view.grouped)
        for stratum in estimates.strata:
            group = tuple((groups[stratum % len(groups)] or {}).values())
            series = {name: by_stratum[stratum] for name, by_stratum in summaries.items()}
            compared: list[ReferenceComparison | NoveltyComparison | None] = [
                *self._compare_series(series, group, estimates)
            ]
            if sums.novel is not None:
                compared.append(self._compare_features(sums.novel, stratum, group, estimates))
            if not estimates.view.grouped:
                compared.append(self._compare_returns(self.plan.models[stratum]))
            worst = max(
                filter(None, compared),
                key=lambda comparison: (comparison.departure is not None, comparison.leg),
                default=None,
            )
            leg = DistributionalReading(worst)
            metrics = {leg.name: Metric(worst.leg)} if worst else {}
            faults = [OutOfReference(comparison=worst)] if worst and worst.departure else []
            yield stratum, CheckResult(metrics, faults, legs=[leg])

    def _compare_series(
        self, series: dict[str, SeriesSummary], group: Key, estimates: Estimates
    ) -> Iterator[ReferenceComparison | None]:
        """Test each series' mean, spread and tails against windows of the reference.

        Its leg is d/(1 + d), for the larger change in mean or sd, d, in the reference's sds.
        """
        if estimates.reference is None:
            return
        schema, ((track,), grouped) = self.plan.schema, estimates.view
        tests = len(series) * self.plan.group_count(grouped)
        if not schema.roles.regime:
            tests *= len(schema.outputs)
        reference = estimates.reference.series(track, group)
        for name, summary in series.items():
            yield reference[name].compare(summary, tests)

    def _compare_features(
        self, novel: Floats, stratum: int, group: Key, estimates: Estimates
    ) -> NoveltyComparison:
        """Set the share of novel rows against that in the reference, or in its rows of the group.

        The rows are taken to depend on each other as much as the reference's do. Their own
        scatter would not serve: a shift that begins part of the way through would pass for noise.
        """
        features, counts = self.plan.legs.features, estimates.counts
        assert features is not None
        weight = float(counts.weight[stratum, 0])
        cases = weight**2 / float(counts.squared_weights["case"][stratum, 0])
        rows = min(cases / features.design_effect, int(estimates.variance.untimed_units[stratum]))
        commonest = np.argsort(-novel[stratum], kind="stable")[:_MOST_FEATURES_NAMED]
        # A feature is named if it is behind half as many rows as the first, so that a few
        # ordinary rows in the tails name none.
        named = commonest[novel[stratum, commonest] > novel[stratum].max() / 2]
        return compare_novelty(
            NovelShare(min(float(novel[stratum].sum()) / weight, 1.0), rows),
            features.usual_by_group.get(group, features.usual),
            tuple(dict.fromkeys(features.names[position] for position in named)),
            tests=self.plan.group_count(estimates.view.grouped),
        )

    def _compare_returns(self, model: str | None) -> ReferenceComparison | None:
        """Test a SharpeBench agent's returns against its reference or earlier ones, if any."""
        if (returns := self.plan.legs.returns.get(model)) is None:
            return None
        reference = ReferenceSeries("the return", returns.reference)
        comparison = reference.compare(SeriesSummary.of(returns.series), tests=1)
        return comparison and replace(comparison, against_earlier=returns.against_earlier)


def _summaries(moments: Moments, absolute_deviations: Floats) -> list[SeriesSummary]:
    """Each stratum's count, mean, sd and mean absolute deviation of a series."""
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
