"""How far do the runs of one model agree? The epistemic leg, the score of their mean, and copies.

A run is one training of a model: a replicate, which has rows of its own, or under --reruns a member
of an ensemble. A case is one event, which each run forecasts. The epistemic leg is an index from 0
to 1 of how far the runs disagree. It `matters` if averaging them would remove 4% of a run's squared
error, or if their probabilities lie 10 points from their mean. A stratum is one model's rows, in
the whole table or in one group. `prepare` and `summarise` are two passes over batches of rows
(`Cases`), and `test` gets their sums. `Units` gives each stratum's weighted `totals`; to
`summarise` a `Term` (a value for each row) also keeps what its standard error needs.
"""

import math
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
from howsure.auditing.estimates.runs import Runs
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import (
    ReplicatesDisagree,
    ReplicatesIdentical,
    ReplicatesWrongTogether,
)
from howsure.auditing.findings.readings import Averaging, EpistemicReading
from howsure.auditing.plan import Plan
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.legs import epistemic_leg
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import Metric
from howsure.stats.sum_index import sum_by
from howsure.stats.sums import Additive, ratio
from howsure.stats.terms import Term, TermSums
from howsure.stats.units import Units

_Hashes = NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class _EventRunSums(Additive):
    """`variance` is the total of (p − the case's mean p)².

    `slope` is that of (outcome − p)(2p − 1), which is negative for overconfident probabilities.
    """

    variance: Floats
    slope: Floats


@dataclass(frozen=True, eq=False)
class _AgreementSums(Additive):
    """Over some of the cases. Two runs are copies if their `fingerprints` are equal.

    Those are shaped (strata, replicates, runs in a row). The runs' `variance` and their squared
    `error` are totals, and are None where the forecast has no best guess.
    """

    cases: Floats
    weight: Floats
    fingerprints: _Hashes
    variance: Floats | None
    error: Floats | None
    event: _EventRunSums | None


@dataclass(frozen=True, eq=False)
class _ReplicateSums(Additive):
    """`score_deviation` is each replicate's total of its score less the mean score of the case."""

    score_deviation: Floats
    in_all: _AgreementSums  # the cases that every replicate has
    in_two: _AgreementSums  # those that at least two runs have
    error_of_run: TermSums | None
    error_of_mean: TermSums | None


class Replicates(Check[Floats, _ReplicateSums]):
    """The first pass gives each replicate's weight, shaped (strata, replicates)."""

    @classmethod
    def applies_to(cls, plan: Plan) -> bool:
        return bool(plan.schema.roles.replicate) or plan.legs.reruns

    def prepare(self, cases: Cases, units: Units) -> Floats:
        count = len(self.plan.positions.get("replicate", [()]))
        return units.totals(None, self.plan.numbered(cases, "replicate"), count)

    def summarise(
        self, cases: Cases, units: Units, prepared: Floats, overview: Overview
    ) -> _ReplicateSums:
        """Total how each run's score and forecast differ from the others' on the same case.

        `error_of_run` is a row's squared error, and `error_of_mean` that of the mean of its case's
        runs. A run's fingerprint is the sum of its rows' hashes, so copies have equal ones.
        """
        forecast, reruns = cases.forecast, self.plan.legs.reruns
        runs, replicate = Runs.of(cases, units, reruns), self.plan.numbered(cases, "replicate")
        by_case, hashes = runs.by_case, _hashes_of_runs(cases, reruns)

        def agreement(chosen_cases: Bools) -> _AgreementSums:
            """The runs' variance, squared error and fingerprints, over just these cases."""
            chosen = by_case.for_each_row(chosen_cases.astype(np.float64))
            fingerprints = np.zeros((*prepared.shape, hashes.shape[1]), dtype=np.uint64)
            chosen_hashes = hashes * chosen.astype(np.uint64)[:, None]
            np.add.at(fingerprints, (units.stratum, replicate), chosen_hashes)
            variance = error = event = None
            if runs.errors:
                variance = units.totals(runs.variance * chosen)
                error = units.totals(runs.error_of_run * chosen)
            if cases.schema.can(Ability.EVENT):
                prob = next(forecast.as_probabilities.events(cases.outcome)).prob
                event = _EventRunSums(
                    variance=units.totals(runs.squared_deviation(prob) * chosen),
                    slope=units.totals((cases.outcome - prob) * (2 * prob - 1) * chosen),
                )
            count = sum_by(by_case.stratum[chosen_cases], None, units.size)
            return _AgreementSums(count, units.totals(chosen), fingerprints, variance, error, event)

        score = cases.scores[forecast.main_score].values if forecast.main_score else cases.outcome
        with np.errstate(invalid="ignore"):  # scores may be infinite
            score_deviation = score - runs.case_mean(score)
        replicates_in_stratum = (prepared > 0).sum(axis=1)[by_case.stratum]
        return _ReplicateSums(
            score_deviation=units.totals(score_deviation, replicate, prepared.shape[1]),
            in_all=agreement(runs.rows_in_case == replicates_in_stratum),
            in_two=agreement(runs.rows_in_case * hashes.shape[1] > 1),
            error_of_run=units.summarise(Term(runs.error_of_run)) if runs.errors else None,
            error_of_mean=units.summarise(Term(runs.error_of_mean)) if runs.errors else None,
        )

    def test(self, sums: _ReplicateSums, prepared: Floats, estimates: Estimates) -> CheckResults:
        """For each stratum: whether runs are copies, how far they disagree, and their mean's score.

        It also gives the variance that the draw of replicates adds to the mean score, for comparing
        models. A `slight` disagreement, and runs that are wrong together, are possible causes of
        overconfidence: they are reported only if another check finds that.
        """
        schema = self.plan.schema
        variance, df = _variance_between_replicates(sums.score_deviation, prepared)
        of_run = _mean_errors(sums.error_of_run, estimates)
        of_mean = _mean_errors(sums.error_of_mean, estimates)
        for stratum in estimates.strata:
            if schema.roles.replicate:
                between = ReplicateVariance(float(variance[stratum]), float(df[stratum]))
                yield stratum, CheckResult(replicate_variance=between)
            # Where a run is patchy or cut short, too few cases are common to all.
            mostly_common = 2 * sums.in_all.cases[stratum] >= sums.in_two.cases[stratum]
            compared = sums.in_all if mostly_common else sums.in_two
            fingerprints = compared.fingerprints[stratum, prepared[stratum] > 0]
            count, distinct = fingerprints.size, len(np.unique(fingerprints))
            if count < 2 or not compared.cases[stratum]:
                continue
            if distinct < count:
                copies = ReplicatesIdentical(replicates=count, distinct=distinct)
                yield stratum, CheckResult(faults=[copies])
            run_error, mean_error = of_run[stratum], of_mean[stratum]
            if run_error is None or mean_error is None:
                continue
            is_number = schema.can(Ability.NUMBER)
            yield stratum, CheckResult(_scores_of_mean(run_error, mean_error, is_number))
            averaging = Averaging(run_error.value, mean_error.value, is_number)
            leg = _epistemic_reading(compared, stratum, count, distinct, averaging)
            yield stratum, CheckResult({leg.name: Metric(leg.value)}, legs=[leg])
            if leg.matters or _overconfidence_is_noise(compared, stratum, count):
                disagree = ReplicatesDisagree(reading=leg, slight=not leg.matters)
                yield stratum, CheckResult(faults=[disagree])
            elif not self.plan.legs.reruns:  # any overconfident ensemble agrees too much
                yield stratum, CheckResult(faults=[ReplicatesWrongTogether(replicates=count)])


def _hashes_of_runs(cases: Cases, reruns: bool) -> _Hashes:
    """(rows, runs in a row): a hash of what each run states, and of the case that it is about.

    They serve to find runs that are exact copies.
    """
    # Adding 0 turns −0 into 0, which would otherwise hash apart.
    stated = np.column_stack(list(cases.forecast.arrays.values())) + 0.0
    if cases.schema.roles.replicate:
        case = cases.case_hashes
    else:  # a row is a case, and its values tell it from the others
        case = pl.DataFrame(stated, orient="row").hash_rows().to_numpy()
    if reruns:
        by_run = pl.DataFrame({"value": stated.ravel(), "case": case.repeat(stated.shape[1])})
        return by_run.hash_rows().to_numpy().reshape(stated.shape)
    by_row = pl.DataFrame(stated, orient="row").with_columns(case=case)
    return by_row.hash_rows().to_numpy()[:, None]


def _mean_errors(errors: TermSums | None, estimates: Estimates) -> list[Metric | None]:
    """Each stratum's mean squared error, with a 95% interval that allows for correlation in time.

    It is None where the rows mix targets whose outcomes have different units.
    """
    pools_targets = estimates.plan.schema.mixes_targets and not estimates.view.grouped
    if errors is None or pools_targets:
        return [None] * len(estimates.counts.rows)
    return estimates.variance.allowing_for(errors).mean(errors).metrics(least=0)


def _scores_of_mean(run_error: Metric, mean_error: Metric, is_number: bool) -> dict[str, Metric]:
    """The RMSE of one run and of the runs' mean; or for probabilities, the mean's Brier score.

    Both arguments are mean squared errors. A run's Brier score is among the usual scores already.
    """
    if is_number:
        return {"rmse_of_run": _root(run_error), "rmse_of_mean": _root(mean_error)}
    return {"brier_of_mean": mean_error}


def _root(metric: Metric) -> Metric:
    low, high = (None if end is None else math.sqrt(end) for end in (metric.low, metric.high))
    return Metric(math.sqrt(metric.value), low, high)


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


def _epistemic_reading(
    sums: _AgreementSums, stratum: int, count: int, distinct: int, averaging: Averaging
) -> EpistemicReading:
    """The epistemic leg of `count` runs: the share of a run's squared error that averaging removes.

    That is their variance, over that plus the squared error of their mean. An event's leg is
    instead 1 − (1 − D)(1 − T), where D is 4 × the variance of the runs' p, and T = 1/(1 + cases).
    """
    assert sums.variance is not None
    assert sums.error is not None
    cases, weight = int(sums.cases[stratum]), float(sums.weight[stratum, 0])
    # The variance of copies is 0, but for rounding error.
    variance = float(sums.variance[stratum, 0]) / weight if distinct > 1 else 0.0
    value = share = min(float(ratio(variance * weight, sums.error[stratum, 0])), 1.0)
    if sums.event is not None:
        disagreement = 4 * float(sums.event.variance[stratum, 0]) / weight if distinct > 1 else 0.0
        value = epistemic_leg(disagreement, cases)
    return EpistemicReading(
        value, share, variance, count, distinct, cases, averaging, of_event=sums.event is not None
    )


def _overconfidence_is_noise(sums: _AgreementSums, stratum: int, count: int) -> bool:
    """For an event, whether the variance between `count` runs explains most of any overconfidence.

    Noise of variance s² in a calibrated p lowers the mean of (outcome − p)(2p − 1) by 2s². It
    explains most if that is over half of the fall.
    """
    if sums.event is None:
        return False
    noise = sums.event.variance[stratum, 0] * count / (count - 1)
    return bool(0 < -sums.event.slope[stratum, 0] / 2 < 2 * noise)
