"""An audit: a plan, two passes that sum the rows, and then estimates, tests, verdicts and words.

A track is one forecaster's columns for one output, and a stack is tracks that are summed together.
A view is a stack cut into strata: each model's rows, in the whole table or, if `grouped`, in each
group. An assessment holds one stratum's findings and verdict. The tolerance is the largest gap
between an observed and a stated rate that a pass allows. Roles say which column holds what. Joint
intervals hold all of a row's outputs at once. Skill is the share by which a score beats that of a
baseline or a constant forecast. A leg is a source of uncertainty: noise, disagreement between runs,
or novelty.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from howsure.auditing.comparing.gate import against_baseline
from howsure.auditing.comparing.pairs import compare_models, skill_against_baseline
from howsure.auditing.comparing.relative_scores import with_relative_scores
from howsure.auditing.estimates.shared import Estimates, View
from howsure.auditing.findings import notes
from howsure.auditing.findings.faults import NoSkill
from howsure.auditing.joint import assess_jointly, with_profile
from howsure.auditing.leg_inputs import LegInputs
from howsure.auditing.passes.first import plan_and_first_pass
from howsure.auditing.passes.sums import FirstPass, Passes, SecondPass
from howsure.auditing.plan import Plan
from howsure.auditing.reporting import Reporter
from howsure.auditing.results import Audit, Comparison, Result
from howsure.auditing.verdict.assessment import Assessment, allowing_for_groups_at_risk, assess
from howsure.auditing.verdict.response import with_responses
from howsure.auditing.wording.notes import note_text
from howsure.common.text import level_text
from howsure.data.dataset import Dataset, no_usable_rows
from howsure.data.reference import ReferenceRows
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.threads import one_blas_thread
from howsure.roles import TOLERANCE, checked_tolerance
from howsure.stats.verdict import FALSE_ALARMS, Criteria, worst_verdict
from howsure.tables.table import Table

_UNITLESS = ("calibration_gap", "coverage", "coverage_reachable", "mace", "ece", "accuracy")
_POOLING_MATTERS = 0.05  # skill that the whole table shows, and its groups do not
_COARSE_STEP = 0.5  # as a share of the forecasts' spread: rounding that gets a note


@one_blas_thread()
def audit_dataset(
    dataset: Dataset,
    table: Table | None = None,
    tolerance: float = TOLERANCE,
    reference: ReferenceRows | None = None,
    baseline: str | None = None,
    margin: float | None = None,
    legs: LegInputs | None = None,
) -> Audit:
    """Judge each model's calibration, in the whole table and in each group, and compare models.

    `table` is what the rows were read from, for the remedies; None where they were arrays. If the
    user names a `baseline` (`gates_on_baseline`), a model fails whose score is shown to be worse by
    over the share `margin`. Where the groups' outcomes have different units (`mixes_targets`),
    scores are given and compared only within groups.
    """
    schema, tolerance = dataset.schema, checked_tolerance(tolerance)
    require_claims(schema)
    if schema.roles.shortfall:
        schema.require_shortfall_quantile()
    blank = Plan(
        schema,
        remote=dataset.batches.remote,
        has_reference=reference is not None,
        legs=legs or LegInputs(),
    )
    passes, first = plan_and_first_pass(
        dataset, blank, lambda plan: plan.with_baseline(baseline, margin)
    )
    plan = passes.plan
    _require_rows_of_every_model(first, plan)
    first = passes.with_samples(first, dataset)
    second = dataset.total(partial(passes.second, first=first))

    criteria = {grouped: _criteria(plan, grouped, tolerance) for grouped in plan.groupings}
    assessed = {
        grouped: _assess_tracks(passes, first, second, grouped, criteria[grouped], reference)
        for grouped in plan.groupings
    }
    if True in assessed:
        assessed[False] = allowing_for_groups_at_risk(
            assessed[False], assessed[True], plan, second.missing
        )

    reporter = Reporter(plan, table, second.missing.table)
    results: list[Result] = []
    comparisons: list[Comparison] = []
    for grouped, assessments in assessed.items():
        compared = list(compare_models(second.pairs, assessments, plan, grouped))
        if plan.gates_on_baseline:
            assessments = against_baseline(assessments, compared, plan, first.differing_outcomes)
        assessments = with_responses(assessments, assessed.get(True, ()), plan)
        comparisons += compared
        results += map(reporter.result, assessments)
        for joint in _assess_outputs_together(
            dataset, plan, second, assessments, criteria[grouped]
        ):
            results.append(reporter.result(joint, of_all_outputs=True))
    results = with_relative_scores(results, comparisons, plan.baseline)
    if schema.mixes_targets:
        results = [result if result.group else _without_scores(result) for result in results]
        comparisons = [comparison for comparison in comparisons if comparison.group]

    # A group can fail the audit, but one that is merely unsure holds no pass back.
    verdicts = (r.verdict for r in results if r.judged and (r.group is None or r.verdict == "fail"))
    left_out = second.missing.table.skipped_rows(schema)
    caveats = [note_text(note, schema) for note in _notes(passes, first, results, comparisons)]
    no_score = [] if schema.forecast_type.main_score else [note_text(notes.NoScore(), schema)]
    return Audit(
        kind=schema.kind,
        verdict=worst_verdict(verdicts),
        results=tuple(results),
        comparisons=tuple(comparisons),
        caveats=(*no_score, *left_out, *caveats),
        schema=schema,
        source="arrays" if table is None else table.name,
        level=schema.level if schema.can(Ability.CLAIMS) else None,
        skipped=second.missing.table.skipped,
        baseline=plan.baseline,
        daily=plan.daily,
    )


def _criteria(plan: Plan, grouped: bool, tolerance: float) -> Criteria:
    """The tolerance, and each stratum's chance of a false alarm, by Bonferroni's correction.

    With groups, the whole table and the groups each get half of `FALSE_ALARMS`. That is shared
    equally among groups and outputs, and joint intervals add one test.
    """
    tests = len(plan.groupings) * plan.group_count(grouped) * len(plan.schema.outputs)
    return Criteria(tolerance, FALSE_ALARMS).shared_among(tests + plan.schema.joint)


def _assess_tracks(
    passes: Passes,
    first: FirstPass,
    second: SecondPass,
    grouped: bool,
    criteria: Criteria,
    reference: ReferenceRows | None,
) -> list[Assessment]:
    """Estimate, test and judge every stratum, in the order of the tracks.

    Each check gets its own sums from both passes, and the estimates that all checks share.
    """
    assessments = []
    for stack in passes.stacks:
        view = View(stack, grouped)
        prepared, sums = first.views[view].by_check, second.views[view].by_check
        estimates = Estimates.of(
            second.views[view].shared,
            first.views[view].overview,
            passes.plan,
            view,
            criteria,
            reference,
        )
        results = chain(
            *(
                check.test(sums[type(check)], prepared[type(check)], estimates)
                for check in passes.checks
            ),
            skill_against_baseline(second.pairs, estimates),
        )
        missing = [second.missing.by_track[track, grouped] for track in stack]
        assessments += assess(results, estimates, missing, second.missing.table)
    return sorted(assessments, key=lambda assessment: assessment.track)


def _assess_outputs_together(
    dataset: Dataset,
    plan: Plan,
    second: SecondPass,
    assessments: Sequence[Assessment],
    criteria: Criteria,
) -> Iterator[Assessment]:
    """The assessments of all outputs at once, for each forecaster that has several.

    `with_profile` adds a picture of a few rows' intervals across the outputs. It needs a batch of
    rows, so it is left out where those are on other machines (`remote`).
    """
    schema, grouped = plan.schema, assessments[0].grouped
    drawn = schema.can(Ability.NUMBER) and not (grouped or plan.remote)
    for forecaster in dict.fromkeys(track.model for track in schema.tracks if track.output):
        outputs = [a for a in assessments if schema.tracks[a.track].model == forecaster]
        joint = assess_jointly(
            second.joint[forecaster, grouped], outputs, plan, criteria, second.missing
        )
        if drawn:
            batch = next(iter(dataset.batches))
            joint = [with_profile(assessment, outputs, batch, plan) for assessment in joint]
        yield from joint


def _without_scores(result: Result) -> Result:
    """The result with only its unitless metrics, for rows whose outcomes have different units."""
    metrics = {name: metric for name, metric in result.metrics.items() if name in _UNITLESS}
    findings = tuple(finding for finding in result.findings if finding.code != NoSkill.code)
    return replace(result, metrics=metrics, findings=findings)


def _notes(
    passes: Passes, first: FirstPass, results: Sequence[Result], comparisons: Sequence[Comparison]
) -> Iterator[notes.Note]:
    """The caveats on the audit as a whole, and then those of each check."""
    plan, schema = passes.plan, passes.plan.schema
    if first.differing_outcomes:
        yield notes.OutcomesDiffer(first.differing_outcomes)
    yield from (notes.Oddity(remark, rows) for remark, rows in first.remarks.items() if rows)
    if plan.unscored_groups:
        yield notes.GroupsUnscored(plan.unscored_groups)
    several_models = len({result.model for result in results}) > 1
    if several_models and schema.forecast_type.main_score and not comparisons:
        yield notes.NoCommonCases()
    if plan.baseline is not None:
        yield notes.SkillAgainstBaseline(plan.baseline, guessed=not plan.gates_on_baseline)
    else:
        yield from _pooled_skill(results)
    if schema.delay and plan.delay is not None:
        yield notes.DelayKnown(schema.delay)
    if steps := {rounding.step(_COARSE_STEP) for rounding in first.rounding.values()} - {0.0}:
        yield notes.OutcomesRounded(tuple(sorted(steps)))
    if schema.roles.regime and not plan.has_reference:
        yield notes.RegimeWithoutReference()
    yield from plan.legs.notes
    for check in passes.checks:
        yield from check.notes(
            [(view.by_check[type(check)], view.overview) for view in first.views.values()]
        )


def _pooled_skill(results: Sequence[Result]) -> Iterator[notes.Note]:
    """A note, if the median skill in the whole table is well above that within the groups.

    Groups with different means make one constant forecast for them all easy to beat.
    """
    with_skill = [result for result in results if "skill" in result.metrics]
    pooled = [result.metrics["skill"].value for result in with_skill if result.group is None]
    within = [result.metrics["skill"].value for result in with_skill if result.group is not None]
    if pooled and within and np.median(pooled) - np.median(within) > _POOLING_MATTERS:
        yield notes.PoolingFlattersSkill(float(np.median(pooled)), float(np.median(within)))


def _require_rows_of_every_model(first: FirstPass, plan: Plan) -> None:
    """Refuse the audit if some model or output has no row that can be scored, and name it."""
    for (stack, grouped), view in first.views.items():
        if not grouped and not view.overview.rows.all():
            layer, model = divmod(int(view.overview.rows.argmin()), len(plan.models))
            track = plan.schema.tracks[stack[layer]]
            raise no_usable_rows(plan.schema, track.model or plan.models[model] or track.output)


def require_claims(schema: Schema) -> None:
    """Refuse a forecast that states no uncertainty, or no interval at the level asked for.

    A claim is a stated quantile or central interval.
    """
    roles, levels = schema.roles, schema.spec.levels
    if roles.joint and not roles.lower:
        raise InputError(
            "--joint states the level of --lower and --upper. Leave it out: joint coverage is "
            "shown wherever there are several outputs."
        )
    if schema.can(Ability.PROBABILITIES):
        return
    if not schema.can(Ability.CLAIMS):
        raise InputError(
            "--mean alone states no uncertainty, so there is nothing to audit. Add --sd, or give "
            "it intervals with `howsure fit` and `howsure apply`, and audit those."
        )
    if not levels or roles.level is None or levels == (roles.level,):
        return
    forecast = schema.blank().as_numbers
    if forecast.interval(roles.level) is None:
        coverages = [1 - 2 * level for level in levels if level < 0.5]
        offered = [f"{coverage:g}" for coverage in coverages if forecast.interval(coverage)]
        choice = f", or choose among {', '.join(offered[:25])}" if offered else ""
        raise InputError(
            f"The {level_text(roles.level)} interval needs the quantiles "
            f"{(1 - roles.level) / 2:g} and {(1 + roles.level) / 2:g}. Leave --level out{choice}."
        )
