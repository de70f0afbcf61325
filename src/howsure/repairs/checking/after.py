"""Audit repaired forecasts, on rows that their repair did not see.

An *audit* tests a forecast's calibration, and has a `Result` for each output and group. `Cases`
holds rows of forecasts and their outcomes. `HeldOut` has the `test` rows, and `answers` for each
from a repair (a correction of stated uncertainty) that was fitted without it; it is `timed` if they
are in order of time. A *track* is one output of one forecaster. A *lone quantile* is a forecast of
one quantile only, repaired as a one-sided bound. *Joint* intervals hold all of a row's outputs at
once. An audit's *tolerance* is the gap between stated and observed rates that does not matter. With
a `table`, groups and subsets of the features are audited too.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from howsure.auditing.findings.faults import MISCALIBRATION_CODES
from howsure.auditing.results import Audit, Result
from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability, Spec
from howsure.forecasts.ensemble import Ensemble
from howsure.forecasts.interval import Interval
from howsure.forecasts.quantiles import Quantiles
from howsure.maths.conformal import exact_level
from howsure.maths.types import Floats
from howsure.repairs.applying.columns import repaired_shortfalls
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request
from howsure.repairs.audits import audit_cases
from howsure.repairs.checking.holdout import HeldOut
from howsure.repairs.checking.worst_period import WorstPeriods, worst_calibration, worst_coverage
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.stats.verdict import worst_verdict
from howsure.tables.table import Table

_MEMBER_LEVELS = np.arange(1, 100) / 100


class Audited(NamedTuple):
    """Rows with their repaired forecasts, and the audit of those."""

    cases: Cases
    audit: Audit
    worst_periods: WorstPeriods


def audit_promised(held_out: HeldOut, table: Table | None) -> Audited | None:
    """The audit that decides a repair's verdict: of its probabilities, interval or lone bound.

    None where an interval is infinite. A group can fail it, but an unsure one holds no pass back.
    """
    schema = held_out.test.cases.schema
    if not schema.can(Ability.NUMBER):
        return _audit_probabilities(held_out, table)
    lone = LoneQuantile.of(schema.spec)
    audited = _audit_bounds(held_out, lone, table) if lone else _audit_intervals(held_out, table)
    if audited is None:
        return None
    results = tuple(_allowing_for_threshold(result, schema) for result in audited.audit.results)
    verdict = worst_verdict(r.verdict for r in results if r.group is None or r.verdict == "fail")
    return audited._replace(audit=replace(audited.audit, results=results, verdict=verdict))


def audit_distribution(held_out: HeldOut, table: Table | None) -> Audited | None:
    """An audit of the repaired distribution, in a form whose score compares with the original's.

    That is its quantiles at the stated levels, or else its 99 percentiles as an ensemble. None for
    probabilities, a stated interval or a lone quantile, which have no such score.
    """
    cases, schema = held_out.test.cases, held_out.test.cases.schema
    if not schema.can(Ability.NUMBER) or schema.roles.lower or LoneQuantile.of(schema.spec):
        return None
    levels = schema.spec.levels
    by_track = _quantiles(held_out, np.array(levels) if levels else _MEMBER_LEVELS)
    forecasts = [Quantiles(values, levels) if levels else Ensemble(values) for values in by_track]
    cases = cases.with_forecasts(forecasts, Spec(levels=levels), _expected_shortfalls(held_out))
    return Audited(cases, audit_cases(cases, table, joint=False), {})


def _tracks(held_out: HeldOut) -> range:
    return range(len(held_out.test.cases.schema.tracks))


def _quantiles(held_out: HeldOut, levels: Floats) -> list[Floats]:
    """Each track's, as (rows, levels)."""
    return [
        held_out.answers(partial(Repaired.quantiles, track=track, levels=levels))
        for track in _tracks(held_out)
    ]


def _expected_shortfalls(held_out: HeldOut) -> Floats | None:
    """The repaired ones, if the forecast states any."""
    if not held_out.test.cases.schema.roles.shortfall:
        return None
    return held_out.answers(lambda rows: repaired_shortfalls(rows, Request.of(rows.fitted)))


def _audit_probabilities(held_out: HeldOut, table: Table | None) -> Audited:
    """The audit of the repaired probabilities, and with a time their worst period."""
    cases, forecasts = held_out.test.cases, []
    kind, spec = cases.schema.forecast_type, Spec(labels=cases.schema.spec.labels)
    for track in _tracks(held_out):
        probs = held_out.answers(partial(Repaired.probabilities, track=track))
        forecasts.append(kind.build({kind.roles[0]: probs.reshape(len(cases), -1)}, spec))
    cases = cases.with_forecasts(forecasts, spec)
    worst_periods = worst_calibration(cases) if held_out.timed else {}
    return Audited(cases, audit_cases(cases, table, joint=False), worst_periods)


def _audit_intervals(held_out: HeldOut, table: Table | None) -> Audited | None:
    """The audit of the repaired intervals, and with a time their worst period; None if infinite."""
    cases, schema = held_out.test.cases, held_out.test.cases.schema

    def ends(repaired: Repaired, track: int) -> Floats:
        bands = repaired.bands(track, exact_level(schema.level), joint=schema.joint)
        return np.column_stack(bands.bounds())

    bounds = [held_out.answers(partial(ends, track=track)).T.copy() for track in _tracks(held_out)]
    if np.isinf(bounds).any():
        return None
    intervals = [Interval(lower, upper, schema.level) for lower, upper in bounds]
    cases = cases.with_forecasts(intervals, Spec(level=schema.level))
    worst_periods = worst_coverage(cases, "interval") if held_out.timed else {}
    return Audited(cases, audit_cases(cases, table, joint=schema.joint), worst_periods)


def _audit_bounds(held_out: HeldOut, lone: LoneQuantile, table: Table | None) -> Audited | None:
    """The audit of a repaired lone quantile, made as for the stated one; None if it is infinite."""
    levels = (lone.quantile,)
    bounds = _quantiles(held_out, np.array(levels))
    if np.isinf(bounds).any():
        return None
    forecasts = [Quantiles(bound, levels) for bound in bounds]
    cases = held_out.test.cases.with_forecasts(
        forecasts, Spec(levels=levels), _expected_shortfalls(held_out)
    )
    audit = with_coverage(audit_cases(cases, table, joint=False), cases, lone)
    timed = held_out.timed
    return Audited(
        cases, audit, worst_coverage(_as_intervals(cases, lone), "bound") if timed else {}
    )


def _as_intervals(cases: Cases, lone: LoneQuantile) -> Cases:
    """The lone quantiles as finite intervals, so that their coverage is measured as any other is.

    The open end is put at the outcome or the bound, so only an outcome past the bound is missed.
    """
    level, intervals = float(lone.level), []
    for forecast, outcome in zip(cases.forecasts, cases.outcomes, strict=True):
        bound = forecast.as_quantiles.values[:, 0]
        open_end = np.fmax(bound, outcome) if lone.side == "lower" else np.fmin(bound, outcome)
        intervals.append(Interval(np.minimum(bound, open_end), np.maximum(bound, open_end), level))
    return cases.with_forecasts(intervals, Spec(level=level))


def with_coverage(audit: Audit, cases: Cases, lone: LoneQuantile) -> Audit:
    """The audit of these lone quantiles, with their coverage among each output's metrics."""
    of_intervals = audit_cases(_as_intervals(cases, lone), joint=False).results
    coverages = {result.output: result.metrics.get("coverage") for result in of_intervals}
    results = []
    for result in audit.results:
        metrics = dict(result.metrics)
        if result.group is None and (coverage := coverages[result.output]):
            metrics["coverage"] = coverage
        results.append(replace(result, metrics=metrics))
    return replace(audit, results=tuple(results))


def _allowing_for_threshold(result: Result, schema: Schema) -> Result:
    """The result, with a fail for overcoverage made unsure if the threshold's noise explains it.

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
