"""Fit the chosen methods without the held-out rows, and audit those rows before and after."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.auditing.run import audit_dataset
from howsure.common.text import moment_at, moment_text, percent
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability, Spec
from howsure.forecasts.ensemble import Ensemble
from howsure.forecasts.interval import Interval
from howsure.forecasts.quantiles import Quantiles
from howsure.maths.conformal import exact_level
from howsure.maths.empirical import fractional_ranks
from howsure.maths.types import Floats
from howsure.repairs import split
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.checking.coverage_test import shortfalls
from howsure.repairs.choosing.selection import PartFitter
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.model import RepairModel
from howsure.repairs.split import Training, evenly
from howsure.repairs.story import Change, CoverageShortfall, HoldoutAudit, Trial
from howsure.stats.verdict import worst_verdict

MOST_ROWS = 50_000
_FEWEST_CASES = 10
_MEMBERS = np.arange(1, 100) / 100
_MOST_PERIODS, _ROWS_A_PERIOD = 6, 30
_SHOWN = ("coverage", "width", "brier", "log_loss", "accuracy", "calibration_gap")
_OTHER_FAILURES = {
    "overconfident",
    "biased",
    "reversed",
    "certain-and-wrong",
    "wrong-in-range",
    "changed-over-time",
    "misses-cluster",
}


_Worst = dict[str | None, str]  # each output's worst period, in words


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The held-out rows, with the repair that was fitted without them."""

    test: Training
    repaired: Repaired
    timed: bool

    @classmethod
    def of(cls, fitter: PartFitter, training: Training) -> Self | None:
        """None where there are too few rows to fit on some and judge on the others."""
        training = training if training.place is not None else split.ordered(training)
        assert training.place is not None
        held = training.held_out
        train, test = training[~held], training[held]
        if any(cases.effective < _FEWEST_CASES for cases in (*train.outputs, *test.outputs)):
            return None
        schema = training.cases.schema
        try:
            parts = tuple(fitter.again().parts(train.alone()))
        except InputError:  # too few units to split once more
            return None
        early = RepairModel(schema, parts, lone_quantile=LoneQuantile.of(schema.spec))
        test = test[evenly(training.place[held], max(MOST_ROWS // len(schema.tracks), 2_000))]
        return cls(test, Repaired(early, test.cases), split.follows_time(training))

    @cached_property
    def shortfalls(self) -> tuple[CoverageShortfall, ...]:
        return tuple(shortfalls(self.repaired, self.test))

    def audit(self) -> HoldoutAudit:
        repaired, timed, model = self.repaired, self.timed, self.test.model
        schema = repaired.cases.schema
        before, distribution = _before(repaired.cases), None
        if lone := repaired.fitted.lone_quantile:
            before = before and _with_coverage(before, repaired.cases, lone)[0]
            after, worst = _bounds(repaired, lone, timed)
        elif schema.can(Ability.NUMBER):
            (after, worst), distribution = _intervals(repaired, timed), _distribution(repaired)
        else:
            after, worst = _probabilities(repaired, timed)
        if after is not None and schema.can(Ability.NUMBER):
            results = tuple(_allowing_for_threshold(result, schema) for result in after.results)
            after = replace(
                after, results=results, verdict=worst_verdict(r.verdict for r in results)
            )
        audits = [_by_output(audit) for audit in (before, after, distribution)]
        short = {s[:3]: s for s in (*self.shortfalls, *_failed(model, audits[1], schema))}
        refuted = {shortfall.output for shortfall in short.values()}
        trials = []
        for output in dict.fromkeys(output for each in audits for output in each):
            trial = _trial(model, output, [each.get(output) for each in audits], worst.get(output))
            if output in refuted or (refuted and output == ALL_OUTPUTS):
                trial = replace(trial, after="fail")
            trials.append(trial)
        return HoldoutAudit(
            model, before, after, distribution, tuple(trials), tuple(short.values())
        )


def claims_level(schema: Schema, output: str | None) -> bool:
    """Whether the level is promised of this output: of each, or else of all at once."""
    return (output == ALL_OUTPUTS) == schema.joint


def _allowing_for_threshold(result: Result, schema: Schema) -> Result:
    """Intervals that cover too much do not fail where the threshold's own noise explains it.

    An audit takes the intervals as fixed. Their threshold was drawn from about as many rows as it
    judges them on, so the margin of error of their coverage is doubled here.
    """
    coverage, codes = result.metrics.get("coverage"), {f.code for f in result.findings}
    if result.verdict != "fail" or coverage is None or coverage.low is None:
        return result
    if "underconfident" not in codes or codes & _OTHER_FAILURES:
        return result
    least = coverage.value - 2 * (coverage.value - coverage.low)
    return result if least > schema.level + result.tolerance else replace(result, verdict="unsure")


def _failed(
    model: str | None, results: Mapping[str | None, Result], schema: Schema
) -> Iterator[CoverageShortfall]:
    """No promise stands beside a verdict that denies it. It is a promise about the average."""
    for output, result in results.items():
        coverage = result.metrics.get("coverage")
        if result.verdict != "fail" or coverage is None or not claims_level(schema, output):
            continue
        if min(coverage.value + result.tolerance, coverage.high or 1) < schema.level:
            yield CoverageShortfall(model, output, None, coverage.value)


def _audit(cases: Cases, **roles: Any) -> Audit:
    """With the groups pooled."""
    schema = cases.schema.without("by", "features").with_roles(**roles)
    return audit_dataset(Dataset.of(replace(cases, schema=schema)))


def _before(cases: Cases) -> Audit | None:
    schema, roles = cases.schema, cases.schema.roles
    if schema.can(Ability.PROBABILITIES):
        return _audit(cases)
    if not schema.can(Ability.CLAIMS):
        return None
    level = roles.level if schema.blank().as_numbers.interval(schema.level) else None
    return _audit(cases, level=level, joint=roles.joint and bool(roles.lower))


def _probabilities(repaired: Repaired, timed: bool) -> tuple[Audit, _Worst]:
    schema, worst = repaired.cases.schema, {}
    kind, spec = schema.forecast_type, Spec(labels=schema.spec.labels)
    blocks = (
        repaired.probabilities(i).reshape(len(repaired), -1) for i in range(len(schema.tracks))
    )
    cases = repaired.cases.with_forecasts(
        [kind.build({kind.roles[0]: b}, spec) for b in blocks], spec
    )
    for output, own in _scored(cases) if timed else ():
        event = next(own.forecast.as_probabilities.events(own.outcome))
        if periods := list(_periods(own, event.prob, event.happened)):
            when, said, seen = max(periods, key=lambda period: abs(period[1] - period[2]))
            worst[output] = (
                f"{when}: it gave {event.name} {percent(said)} on average, and that "
                f"happened {percent(seen)} of the time."
            )
    return _audit(cases, joint=False), worst


def _intervals(repaired: Repaired, timed: bool) -> tuple[Audit | None, _Worst]:
    schema = repaired.cases.schema
    level, tracks = exact_level(schema.level), range(len(schema.tracks))
    ends = [repaired.bands(track, level, joint=schema.joint).bounds() for track in tracks]
    if np.isinf(ends).any():
        return None, {}
    intervals = [Interval(lower, upper, schema.level) for lower, upper in ends]
    cases = repaired.cases.with_forecasts(intervals, Spec(level=schema.level))
    return _audit(cases, joint=schema.joint), _worst_coverage(cases, "interval") if timed else {}


def _bounds(repaired: Repaired, lone: LoneQuantile, timed: bool) -> tuple[Audit | None, _Worst]:
    """The repaired quantile, audited as the stated one is."""
    levels, tracks = (lone.quantile,), range(len(repaired.cases.schema.tracks))
    bounds = [repaired.quantiles(track, np.array(levels)) for track in tracks]
    if np.isinf(bounds).any():
        return None, {}
    forecasts = [Quantiles(bound, levels) for bound in bounds]
    cases = repaired.cases.with_forecasts(forecasts, Spec(levels=levels))
    audit, intervals = _with_coverage(_audit(cases, joint=False), cases, lone)
    return audit, _worst_coverage(intervals, "bound") if timed else {}


def _with_coverage(audit: Audit, cases: Cases, lone: LoneQuantile) -> tuple[Audit, Cases]:
    """A lone quantile's audit with its bound's coverage, and the intervals that measured it."""
    level, intervals = float(lone.level), []
    for forecast, outcome in zip(cases.forecasts, cases.outcomes, strict=True):
        bound = forecast.as_quantiles.values[:, 0]
        # The open end follows the outcome, so that only the bound can miss.
        other = np.fmax(bound, outcome) if lone.side == "lower" else np.fmin(bound, outcome)
        intervals.append(Interval(np.minimum(bound, other), np.maximum(bound, other), level))
    cases = cases.with_forecasts(intervals, Spec(level=level))
    covered = _by_output(_audit(cases, joint=False))
    results = []
    for result in audit.results:
        coverage = covered[result.output].metrics.get("coverage")
        added = {"coverage": coverage} if coverage else {}
        results.append(replace(result, metrics={**result.metrics, **added}))
    return replace(audit, results=tuple(results)), cases


def _worst_coverage(cases: Cases, noun: str) -> _Worst:
    worst = {}
    for output, scored in _scored(cases):
        if periods := list(_periods(scored, scored.scores["coverage"].values)):
            when, covered = min(periods, key=lambda period: period[1])
            worst[output] = f"{when}: the {noun} held {percent(covered)} of the outcomes."
    return worst


def _distribution(repaired: Repaired) -> Audit | None:
    """At the stated quantiles, or else as 99 members, to be scored as the forecast was."""
    schema = repaired.cases.schema
    if schema.roles.lower:
        return None
    stated = schema.spec.levels
    levels = np.array(stated) if stated else _MEMBERS
    blocks = (repaired.quantiles(track, levels) for track in range(len(schema.tracks)))
    forecasts = [Quantiles(block, stated) if stated else Ensemble(block) for block in blocks]
    return _audit(repaired.cases.with_forecasts(forecasts, Spec(levels=stated)), joint=False)


def _scored(cases: Cases) -> Iterator[tuple[str | None, Cases]]:
    for index, track in enumerate(cases.schema.tracks):
        own = cases.tracks([index])
        yield track.output, own[own.forecast.present & ~np.isnan(own.outcome)]


def _periods(cases: Cases, *series: Floats) -> Iterator[Any]:
    """Stretches of time with about equal rows: each one's span, and each series' mean."""
    count, times = min(_MOST_PERIODS, len(cases) // _ROWS_A_PERIOD), cases.values("time")[:, 0]
    period = (fractional_ranks(times) * count).astype(np.intp)
    for own in (period == index for index in np.unique(period)) if count > 1 else ():
        ends = (moment_at(end, cases.calendar) for end in (times[own].min(), times[own].max()))
        span = " to ".join(dict.fromkeys(map(moment_text, ends)))
        yield (span, *(cases[own].mean(values[own]) for values in series))


def _by_output(audit: Audit | None) -> dict[str | None, Result]:
    return {} if audit is None else {result.output: result for result in audit.results}


def _trial(
    model: str | None,
    output: str | None,
    results: Sequence[Result | None],
    worst_period: str | None,
) -> Trial:
    before, after, distribution = results
    was, now = (result.metrics if result else {} for result in (before, after))
    names: Sequence[str] = (*_SHOWN, "interval_score")
    if distribution is not None or "coverage" in now:
        # The gap of an interval and that of a whole distribution are not comparable.
        names = ("coverage", "width", "interval_score", "crps", "wis")
    if distribution is not None:
        now = {k: v for k, v in distribution.metrics.items() if k in ("crps", "wis")} | now
        names = [name for name in names if name != "interval_score"]
    if output == ALL_OUTPUTS:
        names = ("coverage",)
    changes = [Change(name, was.get(name), now.get(name)) for name in names]
    known = next(result for result in (after, before, distribution) if result)
    return Trial(
        model,
        output,
        known.rows,
        before.verdict if before else None,
        after.verdict if after else None,
        tuple(change for change in changes if change.before or change.after),
        worst_period,
    )
