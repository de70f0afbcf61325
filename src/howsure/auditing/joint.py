"""One forecaster's result for all of its outputs at once.

Joint coverage is the share of rows in which every output is inside its interval. It is always
shown, and judged only where --joint says that the level is for all outputs at once. A track is one
forecaster's columns for one output. A stratum is one model's rows, in the whole table or, if
`grouped`, in one group. An `Assessment` holds a stratum's metrics and verdict (`judgement`), the
advice that follows (`response`), and for how many blocks of time its errors correlate (`overlap`).
A gap is an observed rate less the stated one.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from howsure.auditing.checks.base import CheckResult
from howsure.auditing.checks.calibration.coverage import ClaimTests
from howsure.auditing.estimates.claims import ClaimCalibration, ClaimSums
from howsure.auditing.estimates.shared import Estimates, View, sample_size
from howsure.auditing.findings.readings import SampleSize
from howsure.auditing.pictures import Pictures, Profile
from howsure.auditing.plan import Plan, Positions
from howsure.auditing.verdict.assessment import Assessment, assess
from howsure.auditing.verdict.judgement import Judgement
from howsure.auditing.verdict.missing_rows import MissingCounts, MissingSums
from howsure.auditing.verdict.response import response_of_all
from howsure.data.cases import Cases, rows_where
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import Metric
from howsure.stats.rates import joint_rate
from howsure.stats.sums import Additive, SumsByKey
from howsure.stats.terms import UnitCounts
from howsure.stats.variance import ClusterRobustVariance
from howsure.stats.verdict import Criteria

_PROFILE_ROWS = 3


@dataclass(frozen=True, eq=False)
class JointSums(Additive):
    """There is no `coverage` where the forecasts state no interval."""

    counts: UnitCounts
    coverage: ClaimSums | None
    skipped: Floats


JointSumsByForecaster = SumsByKey[tuple[str | None, bool], JointSums]  # and whether by group


def summarise_jointly(
    batch: Cases, positions: Positions, usable: Sequence[Bools]
) -> JointSumsByForecaster:
    """One batch's sums for each forecaster's joint coverage, in the whole table and by group.

    `usable` marks each track's rows that can be scored. A row counts if it has some usable output
    and none that is incomplete; the others are `skipped`.
    """
    sums, schema = JointSumsByForecaster(), batch.schema
    for forecaster in dict.fromkeys(track.model for track in schema.tracks):
        tracks = schema.tracks_of(forecaster)
        # An output that lacks only some members has no interval, so its row cannot be judged.
        incomplete = [usable[track] & ~batch.forecasts[track].present for track in tracks]
        counted = np.any([usable[track] for track in tracks], axis=0) & ~np.any(incomplete, axis=0)
        rows, rate = rows_where(counted), None
        if schema.can(Ability.NUMBER):
            cases = batch.tracks(tracks)[rows]
            forecasts = [forecast.as_numbers for forecast in cases.forecasts]
            rate = joint_rate(forecasts, cases.outcomes, schema.level)
        for grouped in positions.plan.groupings:
            units = positions.units(grouped, rows)
            coverage = (
                ClaimSums.of_rates({Claim.around(schema.level): rate}, units) if rate else None
            )
            skipped = positions.count(grouped, ~counted)
            sums[forecaster, grouped] = JointSums(units.count(), coverage, skipped)
    return sums


def assess_jointly(
    sums: JointSums,
    outputs: Sequence[Assessment],
    plan: Plan,
    criteria: Criteria,
    missing: MissingSums,
) -> list[Assessment]:
    """One forecaster's verdict on all its outputs together, for each stratum.

    It is the worst of the outputs' verdicts and, under --joint, of the test of joint coverage. The
    standard error of that coverage allows for the longest overlap of any output.
    """
    by_stratum = defaultdict(list)
    for output in outputs:
        by_stratum[output.stratum].append(output)
    view, coverages = View((outputs[0].track,), outputs[0].grouped), None
    if sums.coverage is None:
        variance, assessments = ClusterRobustVariance.of(sums.counts), []
        for stratum in np.flatnonzero(sums.counts.rows).tolist():
            fewest = min(output.sample.effective_rows for output in by_stratum[stratum])
            assessments.append(_unjudged(view, stratum, sample_size(variance, stratum, fewest)))
    else:
        overlap = np.zeros(len(sums.counts.rows))
        for output in outputs:
            overlap[output.stratum] = max(overlap[output.stratum], output.overlap)
        variance = ClusterRobustVariance(sums.counts, overlap)
        calibration = ClaimCalibration(sums.coverage, variance, criteria, overlap)
        estimates = Estimates(plan, view, criteria, calibration)
        coverages = calibration.variance.mean(calibration.sums[0].most).metrics(0, 1)
        if plan.schema.joint:
            # Any row that one output lacks could have been a miss of the whole band.
            tracks = dict.fromkeys(output.track for output in outputs)
            worst = MissingCounts.worst_of([missing.by_track[t, view.grouped] for t in tracks])
            assessments = assess(ClaimTests(estimates).results(), estimates, [worst], missing.table)
        else:
            assessments = [_unjudged(view, s, estimates.sample_size(s)) for s in estimates.strata]
    return [
        replace(
            joint,
            skipped=int(sums.skipped[joint.stratum]),
            tolerance=criteria.tolerance,
            result=_with_outputs(
                joint.result,
                by_stratum[joint.stratum],
                coverages[joint.stratum] if coverages else None,
            ),
            judgement=joint.judgement.no_better_than(
                [output.judgement for output in by_stratum[joint.stratum]]
            ),
            response=response_of_all(by_stratum[joint.stratum], joint),
        )
        for joint in assessments
    ]


def _unjudged(view: View, stratum: int, sample: SampleSize) -> Assessment:
    """Of a stratum that promises nothing for its outputs together."""
    (track,), grouped = view
    return Assessment(track, stratum, grouped, sample, 0, 0.0, 0, CheckResult(), Judgement())


def _with_outputs(
    joint: CheckResult, outputs: Sequence[Assessment], coverage: Metric | None
) -> CheckResult:
    """The joint result, with metrics that sum up the outputs and the checks that all of them had.

    The metrics are the joint coverage, the geometric mean width, and the largest calibration gap of
    any output, unless joint coverage was tested and has its own.
    """
    results, metrics = [output.result for output in outputs], dict(joint.metrics)
    gaps = (result.metrics["calibration_gap"] for result in results)
    metrics.setdefault("calibration_gap", max(gaps, key=lambda gap: gap.value))
    if coverage:
        widths = np.array([result.metrics["width"].value for result in results])
        # Outputs have units of their own, which only a geometric mean can combine.
        width = float(np.exp(np.log(widths).mean())) if (widths > 0).all() else 0.0
        metrics |= {"coverage": coverage, "width": Metric(width)}
    checked = [where for where in results[0].checked if all(where in r.checked for r in results)]
    return joint._replace(metrics=metrics, checked=checked)


def with_profile(
    joint: Assessment, outputs: Sequence[Assessment], batch: Cases, plan: Plan
) -> Assessment:
    """The assessment, with a picture of a few rows' intervals and outcomes across the outputs.

    They are the model's rows in this batch that have the most outputs. Each output's mean and sd go
    with them, to put all on one scale. Without such rows or an interval, there is no picture.
    """
    outputs = [output for output in outputs if output.stratum == joint.stratum]
    tracks = [output.track for output in outputs]
    scored = np.array([batch.forecasts[t].present & ~np.isnan(batch.outcomes[t]) for t in tracks])
    output_count = scored.sum(axis=0) * (plan.numbered(batch, "model") == joint.stratum)
    fullest = np.argsort(-output_count, kind="stable")
    rows = fullest[: min(_PROFILE_ROWS, np.count_nonzero(output_count))]
    shown, columns = batch.tracks(tracks)[rows], np.full((4, len(rows), len(tracks)), np.nan)
    for index, has_output in enumerate(scored[:, rows]):
        forecast = shown.forecasts[index].as_numbers[has_output]
        if not len(rows) or (bounds := forecast.interval(plan.schema.level)) is None:
            return joint
        outcome = shown.outcomes[index][has_output]
        columns[:, has_output, index] = bounds[0], forecast.center, bounds[1], outcome
    names = tuple(track.output or "" for track in shown.schema.tracks)
    mean, sd = np.array([output.result.outcome_scale for output in outputs]).T
    lower, center, upper, outcome = columns
    profile = Profile(names, lower, center, upper, outcome, mean, sd)
    pictures = replace(joint.result.pictures or Pictures(), profile=profile)
    return replace(joint, result=joint.result._replace(pictures=pictures))
