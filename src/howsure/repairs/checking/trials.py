"""Set each output's audit before the repair beside its audit after, and measure the gain.

An *audit* tests a forecast's calibration, and has a `Result` for each output and group: a verdict,
metrics, and *findings* that name the faults. Its *tolerance* is the gap between an observed and a
stated rate that does not matter. A result *leans* toward a fail if an estimate is past its limit,
though its interval is not. A *slice* is the rows that meet a condition on their features.

A *repair* is a fitted correction of stated uncertainty, which *promises* coverage at a level. A
*trial* holds one output's results before and after it. `HeldOut` has rows with repairs that did not
see them: every row in folds, or with a time also the latest rows. A `CoverageShortfall` is a
coverage that is too low for chance; the *role* `shortfall` is a column of expected shortfalls. A
*track* is one output of one forecaster. `Cases` holds rows of forecasts and their outcomes.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.maths.empirical import fractional_ranks
from howsure.repairs.audits import audit_stated
from howsure.repairs.checking.after import (
    Audited,
    audit_distribution,
    audit_promised,
    with_coverage,
)
from howsure.repairs.checking.holdout import HeldOut
from howsure.repairs.checking.promise import level_is_promised
from howsure.repairs.choosing.contest import margin_of_error
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.split import blocks_of
from howsure.repairs.story import (
    Change,
    CoverageShortfall,
    FindingChange,
    Gain,
    HoldoutAudit,
    SliceChange,
    Trial,
)
from howsure.stats.estimates import Metric
from howsure.stats.verdict import Verdict, worst_verdict
from howsure.tables.table import Table

_PROBABILITY_METRICS = ("brier", "log_loss", "accuracy", "calibration_gap")
_DISTRIBUTION_SCORES = ("crps", "wis")
_ABOUT_THE_EVIDENCE = ("thin-evidence", "missing-outcomes", "rows-skipped")
_MOST_FINDINGS = 40  # of an output and its groups: more would only swell the saved file
# Out of fold, gaps are smaller than chance makes them, since the repair was fitted to like rows.
# A bound of at least so many standard errors was too small in 2.5% of fits.
_LEAST_STANDARD_ERRORS = 2.3


def audit_repair(
    stated: Cases, in_folds: HeldOut, latest: HeldOut | None, table: Table | None
) -> HoldoutAudit:
    """Audit one forecaster before and after its repair, and give a trial for each output.

    `stated` has all its rows, even those that the fit could not use. `after` audits the repaired
    probabilities or intervals, and `distribution` the repaired quantiles. The verdict after is that
    out of fold, but is a fail if coverage falls short anywhere or the latest rows fail.
    """
    model, schema = in_folds.test.model, stated.schema
    whole = _audit_before(stated, table)
    # Figures are compared on the same rows, and those of a very large table are a sample.
    is_sample = len(in_folds.test) < np.count_nonzero(stated.placed)
    before = _audit_before(in_folds.test.cases, None) if is_sample else whole
    after, distribution = audit_promised(in_folds, table), audit_distribution(in_folds, table)
    audits_after = [audited for audited in (after, distribution) if audited]

    shortfalls = list(_audit_shortfalls(model, after, schema))
    latest_before = latest_after = latest_distribution = None
    if latest is not None:
        latest_before = _audit_before(latest.test.cases, None)
        latest_after = audit_promised(latest, None)
        latest_distribution = audit_distribution(latest, None)
        shortfalls += [*latest.shortfalls, *_audit_shortfalls(model, latest_after, schema)]
    # Where the test and an audit find the same shortfall, the later figure is kept.
    by_place = {(shortfall.output, shortfall.group): shortfall for shortfall in shortfalls}
    failed_outputs = {output for output, _ in by_place}
    if failed_outputs:
        failed_outputs.add(ALL_OUTPUTS)

    trials = []
    audits = [whole, *(audited.audit for audited in audits_after)]
    for output in dict.fromkeys(r.output for audit in audits if audit for r in audit.results):
        old, new = _results(whole, output), _results(after, output)
        shaped, on_latest = _results(distribution, output), _results(latest_after, output)
        verdict = _verdict(new)
        # Quantiles that hold no interval at the level, such as tails, are what their user acts on.
        lacks_interval = bool(old) and "coverage" not in old[0].metrics
        if shaped and (schema.roles.shortfall or lacks_interval):
            verdict = _verdict([*new, *shaped])
        if output in failed_outputs or _verdict(on_latest) == "fail":
            verdict = "fail"
        on_latest_before = _results(latest_before, output)
        trials.append(
            Trial(
                model,
                output,
                rows=[*new, *shaped, *old][0].rows,
                before=_verdict(old),
                after=verdict,
                changes=_changes(_results(before, output), new, shaped),
                worst_period=after.worst_periods.get(output) if after else None,
                gain=_gain(in_folds, distribution or after, output),
                gap_bound=_gap_bound(new),
                leans=bool(new) and new[0].shown.leans,
                findings=_finding_changes(old, [*new, *_failing(on_latest)], shaped) if new else (),
                slices=tuple(_slice_changes(old, audits_after)),
                latest=_changes(on_latest_before, on_latest, _results(latest_distribution, output)),
            )
        )
    return HoldoutAudit(
        model,
        whole,
        after and after.audit,
        distribution and distribution.audit,
        tuple(trials),
        tuple(by_place.values()),
        latest_after and latest_after.audit,
    )


def _audit_before(cases: Cases, table: Table | None) -> Audit | None:
    audit, lone = audit_stated(cases, table), LoneQuantile.of(cases.schema.spec)
    return with_coverage(audit, cases, lone) if audit and lone else audit


def _results(audit: Audit | Audited | None, output: str | None) -> list[Result]:
    """One output's result on all rows, and then those of the groups that fail."""
    if audit is None:
        return []
    results = (audit.audit if isinstance(audit, Audited) else audit).results
    return [r for r in results if r.output == output and (r.group is None or r.verdict == "fail")]


def _failing(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.verdict == "fail"]


def _verdict(results: Sequence[Result]) -> Verdict | None:
    return worst_verdict(result.verdict for result in results) if results else None


def _audit_shortfalls(
    model: str | None, after: Audited | None, schema: Schema
) -> Iterator[CoverageShortfall]:
    """The coverages of failed audits that are under the level significantly, or past tolerance.

    No promise may stand beside those. Other failures do not deny a promise about the average.
    """
    for result in _failing(after.audit.results) if after else ():
        coverage = result.metrics.get("coverage")
        if result.group or coverage is None or not level_is_promised(schema, result.output):
            continue
        if min(coverage.value + result.tolerance, coverage.high or 1) < schema.level:
            yield CoverageShortfall(model, result.output, None, coverage.value)


def _gap_bound(after: Sequence[Result]) -> float | None:
    """A 95% upper bound on the gaps between observed and stated rates after the repair, if any."""
    if not after:
        return None
    shown = after[0].shown
    bound = max(shown.gap_bound, _LEAST_STANDARD_ERRORS * shown.standard_error)
    return bound if 0 < bound < 1 else None


def _changes(
    before: Sequence[Result], after: Sequence[Result], distribution: Sequence[Result]
) -> tuple[Change, ...]:
    """Each metric of all the rows before and after, for those that mean the same in both.

    `distribution` adds the scores of the repaired quantiles. `shortfall_ratio` is the loss beyond a
    quantile over that which the stated expected shortfall implies.
    """
    old_metrics = before[0].metrics if before else {}
    new_metrics = dict(after[0].metrics) if after else {}
    if distribution:
        names = ["shortfall_ratio", "coverage", "width", *_DISTRIBUTION_SCORES]
        for name in ("shortfall_ratio", *_DISTRIBUTION_SCORES):
            if name in distribution[0].metrics:
                new_metrics.setdefault(name, distribution[0].metrics[name])
    elif "coverage" in new_metrics:
        # The calibration gap of an interval and that of a whole distribution are not comparable.
        names = ["shortfall_ratio", "coverage", "width", "interval_score", *_DISTRIBUTION_SCORES]
    else:
        names = ["coverage", "width", *_PROBABILITY_METRICS, "interval_score"]
    if any(result.output == ALL_OUTPUTS for result in (*before, *after, *distribution)):
        names = ["coverage"]
    changes = (Change(name, old_metrics.get(name), new_metrics.get(name)) for name in names)
    return tuple(change for change in changes if change.before or change.after)


def _gain(held_out: HeldOut, after: Audited | None, output: str | None) -> Gain | None:
    """1 − (mean score after) / (mean score before), with a 95% interval by the delta method.

    The scores are paired by row, and the variance is over blocks of whole clusters or of time. The
    score is the log loss, unless a certain miss made that infinite; or the kind's main score.
    """
    test, schema = held_out.test, held_out.test.cases.schema
    outputs = [track.output for track in schema.tracks]
    if after is None or output not in outputs or not schema.forecast_type.main_score:
        return None
    track = outputs.index(output)
    usable = test.usable(track)
    before, repaired = test.outputs[track], after.cases.tracks([track])[usable]
    blocks = blocks_of(fractional_ranks(test.ranks[usable]), held_out.timed)
    name = schema.forecast_type.main_score
    if schema.can(Ability.PROBABILITIES) and np.isfinite(before.scores["log_loss"].values).all():
        name = "log_loss"
    if name not in before.scores or len(np.unique(blocks)) < 2:
        return None
    weights = before.normalised_weights
    old, new = weights * before.scores[name].values, weights * repaired.scores[name].values
    if not (0 < old.sum() < math.inf and np.isfinite(new.sum())):
        return None
    ratio = float(new.sum() / old.sum())
    margin = margin_of_error((new - ratio * old) / old.sum(), blocks, 0.975)
    return Gain(name, Metric(1 - ratio, 1 - ratio - margin, min(1 - ratio + margin, 1.0)))


def _finding_changes(
    before: Sequence[Result], after: Sequence[Result], distribution: Sequence[Result]
) -> tuple[FindingChange, ...]:
    """Each finding before, with any of the same code after; and then those that are new.

    A finding about the whole distribution, such as a bias, is looked for in its quantiles too.
    """
    old, new, in_quantiles = _messages(before), _messages(after), _messages(distribution)
    changes = [
        FindingChange(*key, old.get(key, ""), new.get(key) or in_quantiles.get(key, ""))
        for key in old | new
    ]
    return tuple(changes[:_MOST_FINDINGS])


def _messages(results: Sequence[Result]) -> dict[tuple[str, Key | None], str]:
    """The first message of each code, in all the rows and in each group."""
    messages: dict[tuple[str, Key | None], str] = {}
    for result in results:
        group = tuple(result.group.values()) if result.group else None
        for finding in result.findings:
            if finding.code not in _ABOUT_THE_EVIDENCE:
                messages.setdefault((finding.code, group), finding.message)
    return messages


def _slice_changes(before: Sequence[Result], after: Sequence[Audited]) -> Iterator[SliceChange]:
    """Each slice that was miscalibrated before, with its stated and observed rates then and after.

    `rates_in` measures the same rate in the same rows, and is None for a forecast that does not
    state it. The first of the audits that does is used.
    """
    for part in before[0].slices if before else ():
        for audited in after:
            outputs = [track.output for track in audited.cases.schema.tracks]
            assert part.rates_in is not None
            if rates := part.rates_in(audited.cases.tracks([outputs.index(before[0].output)])):
                yield SliceChange(
                    part.where, part.subject, part.rows, part.stated, part.observed, *rates
                )
                break
