"""Fit the chosen methods again without the held-out rows, and audit those rows before and after.

An *audit* tests a forecast's calibration, and has a `Result` for each output: a verdict, metrics,
and findings that name the faults. A *trial* sets one output's results before and after side by
side. A *shortfall* is a coverage that is too low for chance. A *track* is one output of one
forecaster. A *lone quantile* is a forecast of one quantile only, repaired as a one-sided bound.

A *repair* is a fitted correction of a forecast's stated uncertainty. `Cases` holds rows of
forecasts and their outcomes. A *schema* describes a table's forecasts; its *roles* say which column
holds what. *Joint* intervals hold all of a row's outputs at once. A `Training` is one forecaster's
usable rows. An audit's *tolerance* is the gap between stated and observed rates that does not
matter.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from howsure.auditing.findings.faults import MISCALIBRATION_CODES
from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.auditing.run import audit_dataset
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability, Spec
from howsure.forecasts.ensemble import Ensemble
from howsure.forecasts.interval import Interval
from howsure.forecasts.quantiles import Quantiles
from howsure.maths.conformal import exact_level
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.checking.coverage_test import coverage_shortfalls
from howsure.repairs.checking.promise import level_is_promised
from howsure.repairs.checking.worst_period import WorstPeriods, worst_calibration, worst_coverage
from howsure.repairs.choosing.selection import PartFitter
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.model import RepairModel
from howsure.repairs.split import Training, evenly, follows_time, ordered
from howsure.repairs.story import Change, CoverageShortfall, HoldoutAudit, Trial
from howsure.stats.verdict import worst_verdict

MOST_ROWS = 50_000  # over all outputs: more would slow the audits, and show little more
_FEWEST_CASES = 10
_MEMBER_LEVELS = np.arange(1, 100) / 100

_PROBABILITY_METRICS = ("brier", "log_loss", "accuracy", "calibration_gap")
_DISTRIBUTION_SCORES = ("crps", "wis")


class _RepairedAudit(NamedTuple):
    """The audit is None where an interval is infinite. Worst periods need rows in time order."""

    audit: Audit | None
    worst_periods: WorstPeriods


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One forecaster's held-out rows, with the repair that was fitted without them."""

    test: Training
    repaired: Repaired
    timed: bool

    @classmethod
    def of(cls, fitter: PartFitter, training: Training) -> Self | None:
        """None where there are too few rows to fit on some and judge on the others."""
        if training.split_rank is None:
            training = ordered(training)
        held_out, schema = training.held_out, training.cases.schema
        train, test = training[~held_out], training[held_out]
        if any(cases.effective < _FEWEST_CASES for cases in (*train.outputs, *test.outputs)):
            return None
        try:
            parts = tuple(fitter.with_same_choices().parts(train.reranked()))
        except InputError:  # too few clusters or cases to split once more
            return None
        refitted = RepairModel(schema, parts, lone_quantile=LoneQuantile.of(schema.spec))
        test = test[evenly(test.ranks, max(MOST_ROWS // len(schema.tracks), 2_000))]
        return cls(test, Repaired(refitted, test.cases), follows_time(training))

    @cached_property
    def shortfalls(self) -> tuple[CoverageShortfall, ...]:
        """By the test of coverage alone, which is much quicker than the audits."""
        return tuple(coverage_shortfalls(self.repaired, self.test))

    def audit(self) -> HoldoutAudit:
        """The audits, and a trial for each output. A shortfall makes that output's trial fail."""
        repaired, model = self.repaired, self.test.model
        schema, lone = repaired.cases.schema, repaired.fitted.lone_quantile
        before, distribution = _audit_stated(repaired.cases), None
        if lone:
            if before is not None:
                before = _with_coverage(before, _bounds_as_intervals(repaired.cases, lone))
            after, worst_periods = _audit_bounds(repaired, lone, self.timed)
        elif schema.can(Ability.NUMBER):
            after, worst_periods = _audit_intervals(repaired, self.timed)
            distribution = _audit_distribution(repaired)
        else:
            after, worst_periods = _audit_probabilities(repaired, self.timed)
        if after is not None and schema.can(Ability.NUMBER):
            results = tuple(_allowing_for_threshold(result, schema) for result in after.results)
            verdict = worst_verdict(result.verdict for result in results)
            after = replace(after, results=results, verdict=verdict)

        stated, fixed, whole = _by_output(before), _by_output(after), _by_output(distribution)
        # Where the test and the audit find the same shortfall, the audit's figure is kept.
        shortfalls = {
            (shortfall.output, shortfall.group): shortfall
            for shortfall in (*self.shortfalls, *_audit_shortfalls(model, fixed, schema))
        }
        failed_outputs = {output for output, _ in shortfalls}
        if failed_outputs:
            failed_outputs.add(ALL_OUTPUTS)
        trials = []
        for output in stated | fixed | whole:
            results_of_output = stated.get(output), fixed.get(output), whole.get(output)
            trial = _trial(model, output, *results_of_output, worst_periods.get(output))
            trials.append(replace(trial, after="fail") if output in failed_outputs else trial)
        return HoldoutAudit(
            model, before, after, distribution, tuple(trials), tuple(shortfalls.values())
        )


def _allowing_for_threshold(result: Result, schema: Schema) -> Result:
    """Intervals that only cover too much do not fail where the threshold's own noise explains it.

    An audit takes the intervals as fixed. Their conformal threshold was drawn from about as many
    rows as it judges them on, so the margin of error of their coverage is doubled here.
    """
    coverage = result.metrics.get("coverage")
    if result.verdict != "fail" or coverage is None or coverage.low is None:
        return result
    faults = {finding.code for finding in result.findings} & set(MISCALIBRATION_CODES)
    if faults != {"underconfident"}:
        return result
    lower_bound = coverage.value - 2 * (coverage.value - coverage.low)
    if lower_bound > schema.level + result.tolerance:
        return result
    return replace(result, verdict="unsure")


def _audit_shortfalls(
    model: str | None, results: Mapping[str | None, Result], schema: Schema
) -> Iterator[CoverageShortfall]:
    """Failed audits whose coverage is under the level by over the tolerance, or significantly.

    No promise may stand beside those. Other failures do not deny a promise about the average.
    """
    for output, result in results.items():
        coverage = result.metrics.get("coverage")
        if result.verdict != "fail" or coverage is None or not level_is_promised(schema, output):
            continue
        if min(coverage.value + result.tolerance, coverage.high or 1) < schema.level:
            yield CoverageShortfall(model, output, None, coverage.value)


def _audit(cases: Cases, **roles: Any) -> Audit:
    """With the groups pooled, and without the features."""
    schema = cases.schema.without("by", "features").with_roles(**roles)
    return audit_dataset(Dataset.of(replace(cases, schema=schema)))


def _audit_stated(cases: Cases) -> Audit | None:
    """The forecast before its repair. A point forecast states no uncertainty to audit."""
    schema, roles = cases.schema, cases.schema.roles
    if schema.can(Ability.PROBABILITIES):
        return _audit(cases)
    if not schema.can(Ability.CLAIMS):
        return None
    states_this_level = schema.blank().as_numbers.interval(schema.level) is not None
    level = roles.level if states_this_level else None
    # Only stated intervals (--lower and --upper) can have claimed to hold all outputs at once.
    return _audit(cases, level=level, joint=roles.joint and bool(roles.lower))


def _audit_probabilities(repaired: Repaired, timed: bool) -> _RepairedAudit:
    """Audit the repaired probabilities as if the forecaster had stated them."""
    schema = repaired.cases.schema
    kind, spec = schema.forecast_type, Spec(labels=schema.spec.labels)
    forecasts = []
    for track in range(len(schema.tracks)):
        probs = repaired.probabilities(track).reshape(len(repaired), -1)
        forecasts.append(kind.build({kind.roles[0]: probs}, spec))
    cases = repaired.cases.with_forecasts(forecasts, spec)
    return _RepairedAudit(_audit(cases, joint=False), worst_calibration(cases) if timed else {})


def _audit_intervals(repaired: Repaired, timed: bool) -> _RepairedAudit:
    """Audit the repaired intervals as if the forecaster had stated them."""
    schema = repaired.cases.schema
    level, tracks = exact_level(schema.level), range(len(schema.tracks))
    bounds = [repaired.bands(track, level, joint=schema.joint).bounds() for track in tracks]
    if np.isinf(bounds).any():
        return _RepairedAudit(None, {})
    intervals = [Interval(lower, upper, schema.level) for lower, upper in bounds]
    cases = repaired.cases.with_forecasts(intervals, Spec(level=schema.level))
    worst_periods = worst_coverage(cases, "interval") if timed else {}
    return _RepairedAudit(_audit(cases, joint=schema.joint), worst_periods)


def _audit_bounds(repaired: Repaired, lone: LoneQuantile, timed: bool) -> _RepairedAudit:
    """A repaired lone quantile, audited as the stated one is."""
    levels, tracks = (lone.quantile,), range(len(repaired.cases.schema.tracks))
    bounds = [repaired.quantiles(track, np.array(levels)) for track in tracks]
    if np.isinf(bounds).any():
        return _RepairedAudit(None, {})
    forecasts = [Quantiles(bound, levels) for bound in bounds]
    cases = repaired.cases.with_forecasts(forecasts, Spec(levels=levels))
    intervals = _bounds_as_intervals(cases, lone)
    audit = _with_coverage(_audit(cases, joint=False), intervals)
    return _RepairedAudit(audit, worst_coverage(intervals, "bound") if timed else {})


def _bounds_as_intervals(cases: Cases, lone: LoneQuantile) -> Cases:
    """Finite intervals with a lone quantile's coverage: their open end follows the outcome."""
    level, intervals = float(lone.level), []
    for forecast, outcome in zip(cases.forecasts, cases.outcomes, strict=True):
        bound = forecast.as_quantiles.values[:, 0]
        open_end = np.fmax(bound, outcome) if lone.side == "lower" else np.fmin(bound, outcome)
        intervals.append(Interval(np.minimum(bound, open_end), np.maximum(bound, open_end), level))
    return cases.with_forecasts(intervals, Spec(level=level))


def _with_coverage(audit: Audit, intervals: Cases) -> Audit:
    """The audit, with the coverage of these intervals among each output's metrics."""
    interval_results = _by_output(_audit(intervals, joint=False))
    results = []
    for result in audit.results:
        metrics = dict(result.metrics)
        if coverage := interval_results[result.output].metrics.get("coverage"):
            metrics["coverage"] = coverage
        results.append(replace(result, metrics=metrics))
    return replace(audit, results=tuple(results))


def _audit_distribution(repaired: Repaired) -> Audit | None:
    """The repaired quantiles at the stated levels, or else as 99 members, for a comparable score.

    None for a forecast of an interval, which had no score of a distribution to compare with.
    """
    schema = repaired.cases.schema
    if schema.roles.lower:
        return None
    levels, tracks = schema.spec.levels, range(len(schema.tracks))
    forecasts = [
        Quantiles(repaired.quantiles(track, np.array(levels)), levels)
        if levels
        else Ensemble(repaired.quantiles(track, _MEMBER_LEVELS))
        for track in tracks
    ]
    return _audit(repaired.cases.with_forecasts(forecasts, Spec(levels=levels)), joint=False)


def _by_output(audit: Audit | None) -> dict[str | None, Result]:
    return {} if audit is None else {result.output: result for result in audit.results}


def _trial(
    model: str | None,
    output: str | None,
    before: Result | None,
    after: Result | None,
    distribution: Result | None,
    worst_period: str | None,
) -> Trial:
    """One output's verdicts, and those metrics that mean the same before and after."""
    old_metrics = before.metrics if before else {}
    new_metrics = dict(after.metrics) if after else {}
    if distribution is not None:
        names = ["coverage", "width", *_DISTRIBUTION_SCORES]
        for name in _DISTRIBUTION_SCORES:
            if name in distribution.metrics:
                new_metrics.setdefault(name, distribution.metrics[name])
    elif "coverage" in new_metrics:
        # The calibration gap of an interval and that of a whole distribution are not comparable.
        names = ["coverage", "width", "interval_score", *_DISTRIBUTION_SCORES]
    else:
        names = ["coverage", "width", *_PROBABILITY_METRICS, "interval_score"]
    if output == ALL_OUTPUTS:
        names = ["coverage"]
    changes = [Change(name, old_metrics.get(name), new_metrics.get(name)) for name in names]
    return Trial(
        model,
        output,
        rows=next(result.rows for result in (after, before, distribution) if result),
        before=before.verdict if before else None,
        after=after.verdict if after else None,
        changes=tuple(change for change in changes if change.before or change.after),
        worst_period=worst_period,
    )
