"""How far do the replicates (seeds or re-runs) of one model agree? The epistemic leg, and copies.

A case is one event, which each replicate forecasts. A stratum is one model's rows, in the whole
table or in one group. A leg is one of three sources of uncertainty: noise, disagreement between
runs, or novelty. `Units` gives each stratum's weighted `totals`; to `summarise` a per-row `Term`
also keeps what its standard error needs.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from howsure.auditing.checks.base import (
    Check,
    CheckResult,
    CheckResults,
    ReplicateVariance,
)
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import (
    Fault,
    ReplicatesDisagree,
    ReplicatesIdentical,
    ReplicatesWrongTogether,
)
from howsure.auditing.findings.readings import HIGH_DISAGREEMENT, EpistemicReading
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.legs import epistemic_leg
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import Metric
from howsure.stats.sums import Additive, ratio, sum_by
from howsure.stats.units import Units


@dataclass(frozen=True, eq=False)
class _AgreementSums(Additive):
    """Over some of the cases. Two replicates are copies if their `fingerprints` are equal.

    For an event, `variance` is the total of (p − the case's mean p)², and `slope` that of
    (outcome − p)(2p − 1), which is negative for overconfident probabilities.
    """

    cases: Floats
    weight: Floats
    fingerprints: NDArray[np.uint64]
    variance: Floats | None
    slope: Floats | None


@dataclass(frozen=True, eq=False)
class _ReplicateSums(Additive):
    """`score_deviation` is each replicate's total of its score less the mean score of the case."""

    score_deviation: Floats
    in_all: _AgreementSums  # the cases that every replicate has
    in_two: _AgreementSums  # those that at least two have


class Replicates(Check[Floats, _ReplicateSums]):
    """The first pass gives each replicate's weight, shaped (strata, replicates)."""

    given = "replicate"

    def prepare(self, cases: Cases, units: Units) -> Floats:
        count = len(self.plan.positions["replicate"])
        return units.totals(None, self.plan.numbered(cases, "replicate"), count)

    def summarise(
        self, cases: Cases, units: Units, prepared: Floats, overview: Overview
    ) -> _ReplicateSums:
        """How each replicate's score and forecast differ from the others' on the same case."""
        forecast, by_case = cases.forecast, units.levels["case"]
        replicate, copies = (
            self.plan.numbered(cases, "replicate"),
            by_case.sums(np.ones(len(cases))),
        )

        def less_case_mean(values: Floats) -> Floats:
            with np.errstate(invalid="ignore"):  # scores may be infinite
                return values - by_case.for_each_row(by_case.sums(values) / copies)

        # Adding 0 turns −0 into 0, which would otherwise hash apart.
        stated = pl.DataFrame(np.column_stack(list(forecast.arrays.values())) + 0.0, orient="row")
        hashes = stated.with_columns(case=cases.case_hashes).hash_rows().to_numpy()

        def agreement(chosen_cases: Bools) -> _AgreementSums:
            chosen = by_case.for_each_row(chosen_cases.astype(np.float64))
            fingerprints = np.zeros(prepared.shape, dtype=np.uint64)
            np.add.at(fingerprints, (units.stratum, replicate), hashes * chosen.astype(np.uint64))
            variance = slope = None
            if cases.schema.can(Ability.EVENT):
                prob = next(forecast.as_probabilities.events(cases.outcome)).prob
                variance = units.totals(less_case_mean(prob) ** 2 * chosen)
                slope = units.totals((cases.outcome - prob) * (2 * prob - 1) * chosen)
            count = sum_by(by_case.stratum[chosen_cases], None, units.size)
            return _AgreementSums(count, units.totals(chosen), fingerprints, variance, slope)

        score = cases.scores[forecast.main_score].values if forecast.main_score else cases.outcome
        replicates_in_stratum = (prepared > 0).sum(axis=1)[by_case.stratum]
        return _ReplicateSums(
            score_deviation=units.totals(less_case_mean(score), replicate, prepared.shape[1]),
            in_all=agreement(copies == replicates_in_stratum),
            in_two=agreement(copies > 1),
        )

    def test(self, sums: _ReplicateSums, prepared: Floats, estimates: Estimates) -> CheckResults:
        """The variance that replicates add to a score; their disagreement; and whether they are
        copies.
        """
        variance, df = _variance_between_replicates(sums.score_deviation, prepared)
        for stratum in estimates.strata:
            between = ReplicateVariance(float(variance[stratum]), float(df[stratum]))
            yield stratum, CheckResult(replicate_variance=between)
            # Where a run is patchy or cut short, too few cases are common to all.
            mostly_common = 2 * sums.in_all.cases[stratum] >= sums.in_two.cases[stratum]
            compared, present = sums.in_all if mostly_common else sums.in_two, prepared[stratum] > 0
            if present.sum() > 1 and compared.cases[stratum]:
                yield stratum, _agreement(compared, stratum, present)


def _variance_between_replicates(deviations: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The variance of a stratum's mean score over fresh draws of its replicates, and its df.

    For replicates with shares sᵢ of the weight and mean deviations dᵢ, it is k/(k − 1) × Σ(sᵢdᵢ)².
    Here k = 1/Σsᵢ² is their effective number.
    """
    shares = ratio(weights, weights.sum(axis=1, keepdims=True))
    count = ratio(1, (shares**2).sum(axis=1))
    squares = ((shares * ratio(deviations, weights)) ** 2).sum(axis=1)
    df = np.where(count > 1 + 1e-9, count - 1, 0)
    return squares * ratio(count, df), np.maximum(df, 1)


def _agreement(sums: _AgreementSums, stratum: int, present: Bools) -> CheckResult:
    """Of the replicates that are `present` in the stratum.

    Noise of variance s² in a calibrated p lowers the mean of (outcome − p)(2p − 1) by 2s². If the
    variance between replicates accounts for half of that mean, any overconfidence is their noise.
    """
    count, cases = int(present.sum()), int(sums.cases[stratum])
    distinct = len(np.unique(sums.fingerprints[stratum, present]))
    faults: list[Fault] = []
    if distinct < count:
        faults.append(ReplicatesIdentical(replicates=count, distinct=distinct))
    if sums.variance is None or sums.slope is None:
        return CheckResult(faults=faults)
    variance = float(sums.variance[stratum, 0] / sums.weight[stratum, 0])
    slope = float(sums.slope[stratum, 0] / sums.weight[stratum, 0])
    disagreement = 4 * variance if distinct > 1 else 0.0
    slight = disagreement < HIGH_DISAGREEMENT
    mostly_noise = 0 < -slope / 2 < 2 * variance * count / (count - 1)
    if mostly_noise or not slight:
        faults.append(
            ReplicatesDisagree(replicates=count, disagreement=disagreement, slight=slight)
        )
    else:
        faults.append(ReplicatesWrongTogether(replicates=count))
    leg = EpistemicReading(epistemic_leg(disagreement, cases), disagreement, count, distinct, cases)
    return CheckResult({leg.name: Metric(leg.value)}, faults, legs=[leg])
