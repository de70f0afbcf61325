"""Run an audit: a plan, two passes, and then each check's assessment of the sums."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import product

import numpy as np

from howsure.auditing.checks.base import Check, Strata, unmeasured_legs
from howsure.auditing.checks.registry import CHECKS
from howsure.auditing.checks.scores import NumberSkill
from howsure.auditing.checks.tails import require_one_tail
from howsure.auditing.comparisons import comparisons
from howsure.auditing.joint import assess_jointly, profile
from howsure.auditing.left_out import allow_for_groups, allow_for_missing
from howsure.auditing.passes import Passes, Stack, find_stacks
from howsure.auditing.plan import Plan, make_plan
from howsure.auditing.results import ALL_OUTPUTS, Audit, Comparison, Result
from howsure.common.durations import Duration
from howsure.common.text import counted, key_names, level_text, listed, quoted
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset, no_usable_rows
from howsure.data.reference import ReferenceRows
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.threads import one_blas_thread
from howsure.roles import ROLES, TOLERANCE, checked_tolerance, flag
from howsure.stats.rounding import recorded_step
from howsure.stats.summary import Sums
from howsure.stats.verdict import FALSE_ALARMS, Criteria, combined
from howsure.tables.table import Table

_UNITLESS = ("calibration_gap", "coverage", "coverage_reachable", "mace", "ece", "accuracy")
_POOLING_MATTERS = 0.05
_COARSE = 0.5  # a step of this share of the spread is worth telling


@one_blas_thread()
def audit_dataset(
    dataset: Dataset,
    table: Table | None = None,
    tolerance: float = TOLERANCE,
    reference: ReferenceRows | None = None,
    delay: Duration | None = None,
    baseline: str | None = None,
) -> Audit:
    """`table` is what the rows were read from, for the remedies; None where they were arrays."""
    schema, tolerance = dataset.schema, checked_tolerance(tolerance)
    require_claims(schema)
    if schema.roles.shortfall:
        require_one_tail(schema)
    plan = make_plan(dataset, reference is not None).judged_with(delay, baseline)
    given = {None, *filter(schema.roles.names, ROLES), *["reference"] * plan.has_reference}
    checks = tuple(each(plan) for each in CHECKS if schema.can(each.needs) and each.given in given)
    passes = Passes(plan, checks, find_stacks(dataset, plan))
    prepared = dataset.total(passes.prepare)
    for stack in passes.stacks:
        for layer, empty in np.argwhere(
            prepared[stack[0], False]["rows"].reshape(len(stack), -1) == 0
        ):
            track = schema.tracks[stack[layer]]
            raise no_usable_rows(schema, track.model or plan.models[empty] or track.output)
    for check in checks:
        check.search(dataset, prepared)
    sums = dataset.total(partial(passes.summarise, prepared=prepared))

    repair = cache(partial(_fit_call, schema, table))
    results: list[Result] = []
    compared: list[Comparison] = []
    left_out, views = prepared["left_out"], {}
    for grouped in plan.views:
        # The whole and the groups each get half of the false alarms, shared among their looks.
        looks = len(plan.views) * plan.group_count(grouped) * len(schema.outputs)
        criteria = Criteria(tolerance, FALSE_ALARMS / (looks + schema.joint))
        tracks: list[Strata] = []
        for stack in passes.stacks:
            known, own = prepared[stack[0], grouped], sums[stack[0], grouped]
            strata = Strata(plan, stack, grouped, criteria, own["counted"], reference)
            _assess(strata, checks, own, known)
            missing = [left_out[track, grouped] for track in stack]
            allow_for_missing(strata, missing, left_out["table"])
            tracks += strata.apart()
        views[grouped] = sorted(tracks, key=lambda strata: strata.track)
    for whole, groups in zip(views[False], views.get(True, ()), strict=False):
        allow_for_groups(whole, groups, left_out["unscored_groups"], left_out["table"])
    for grouped, tracks in views.items():
        if len(schema.tracks) * len(plan.models) > 1:
            compared += comparisons(tracks, sums)
        for index, (strata, track) in enumerate(zip(tracks, schema.tracks, strict=True)):
            known = left_out[index, grouped]
            results += _results(strata, track.output, known, repair)
        for side in dict.fromkeys(track.model for track in schema.tracks if track.output):
            own = sums["joint", side, grouped]
            outputs = schema.tracks_of(side)
            missing = [left_out[index, grouped] for index in outputs]
            joint = assess_jointly(own, [tracks[i] for i in outputs], missing, left_out["table"])
            if schema.can(Ability.NUMBER) and not (grouped or plan.remote):
                _add_profiles(joint, next(iter(dataset.batches)), passes.stacks, prepared)
            results += _results(joint, ALL_OUTPUTS, own, repair)
    if schema.mixes_targets:
        results = [each if each.group else _without_scores(each) for each in results]
        compared = [each for each in compared if each.group]
    counting = (r.verdict for r in results if r.group is None or r.verdict == "fail")
    return Audit(
        kind=schema.kind,
        verdict=combined(counting),
        results=tuple(results),
        comparisons=tuple(compared),
        notes=tuple(_notes(passes, prepared, results, compared)),
        schema=schema,
        source="arrays" if table is None else table.name,
        level=schema.level if schema.can(Ability.CLAIMS) else None,
        skipped=left_out["table"].skipped,
        baseline=plan.baseline,
    )


def _without_scores(result: Result) -> Result:
    metrics = {name: each for name, each in result.metrics.items() if name in _UNITLESS}
    findings = tuple(each for each in result.findings if each.code != "no-skill")
    return replace(result, metrics=metrics, findings=findings)


def require_claims(schema: Schema) -> None:
    """Refuse a forecast that states nothing to judge, or not what is asked."""
    roles = schema.roles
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
    blank = schema.blank()
    lone = schema.spec.levels == (roles.level,)
    if (
        schema.spec.levels
        and roles.level is not None
        and blank.interval(roles.level) is None
        and not lone
    ):
        offered = [
            f"{1 - 2 * x:g}" for x in schema.spec.levels if x < 0.5 and blank.interval(1 - 2 * x)
        ]
        choice = f", or choose among {', '.join(offered[:25])}" if offered else ""
        raise InputError(
            f"The {level_text(roles.level)} interval needs the quantiles "
            f"{(1 - roles.level) / 2:g} and {(1 + roles.level) / 2:g}. Leave --level out{choice}."
        )


def _assess(strata: Strata, checks: Sequence[Check], sums: Sums, prepared: Sums) -> None:
    legs = unmeasured_legs(strata.plan.schema)
    for each in strata:
        each.legs = dict(legs)
    for check in checks:
        check.weigh(sums[check.name], strata)
    for check in checks:
        check.assess(sums[check.name], prepared[check.name], strata)


def _results(
    strata: Strata, output: str | None, sums: Sums, repair: Callable[[], str | None]
) -> Iterator[Result]:
    return (each.result(output, int(sums["skipped"][each.stratum]), repair) for each in strata)


def _add_profiles(joint: Strata, first: Cases, stacks: Sequence[Stack], prepared: Sums) -> None:
    scales = np.empty((2, len(first.outcomes), len(joint.plan.models)))
    for stack in stacks:
        moments = prepared[stack[0], False][NumberSkill.__name__]["outcome"]
        scales[:, stack] = np.reshape([moments.mean, moments.sd()], (2, len(stack), -1))
    for each in joint:
        each.pictures["profile"] = profile(first, joint.plan, each, scales)


def _notes(
    passes: Passes, prepared: Sums, results: list[Result], compared: list[Comparison]
) -> Iterator[str]:
    plan, schema = passes.plan, passes.plan.schema
    if not (scored := schema.forecast_type.main_score):
        yield "PIT values show calibration alone: no score, no skill, and no best model."
    yield from prepared["left_out"]["table"].notes(schema)
    for remark, count in prepared["remarks"].items():
        if count:
            yield f"There are {remark}, in {counted(count, 'row')}."
    if lost := plan.unscored_groups:
        yield f"No row could be scored in {counted(len(lost), 'group')}: {key_names(lost)}."
    if len({result.model for result in results}) > 1 and not compared and scored:
        yield (
            "The models are not compared, as no case is known to be common to them. Name the "
            "columns that identify an event with --case."
        )
    if plan.baseline is not None:
        yield f"Skill is against {quoted([plan.baseline])}, on the cases that both have."
    yield from _pooled_skill(plan, results)
    yield from _rounding(plan, prepared)
    if schema.roles.regime and not plan.has_reference:
        yield "--regime is compared with a --reference, and there is none."
    views = list(product((stack[0] for stack in passes.stacks), plan.views))
    for check in passes.checks:
        yield from check.notes([prepared[view][check.name] for view in views])


def _pooled_skill(plan: Plan, results: list[Result]) -> Iterator[str]:
    """Groups of different level make a constant for all of them easy to beat."""
    skills: dict[bool, list[float]] = {False: [], True: []}
    for result in results:
        if "skill" in result.metrics:
            skills[result.group is not None].append(result.metrics["skill"].value)
    if plan.baseline is None and all(skills.values()):
        pooled, within = np.median(skills[False]), np.median(skills[True])
        if pooled - within > _POOLING_MATTERS:
            yield (
                f"The whole table's skill of {pooled:z.2f} is against one constant, pooled over "
                f"the groups. Against each group's own constant, the median skill is {within:z.2f}."
            )


def _rounding(plan: Plan, prepared: Sums) -> Iterator[str]:
    found = (prepared.get((index, "rounding")) for index in range(len(plan.schema.tracks)))
    if steps := sorted({recorded_step(each, _COARSE) for each in found if each} - {0.0}):
        yield (
            f"Outcomes are recorded in steps of {listed([f'{step:g}' for step in steps])}, which "
            "the verdict allows for. Scores and coverage take them as recorded."
        )


def _fit_call(schema: Schema, table: Table | None) -> str | None:
    """Written as the user called the audit: on files, on a frame, or with no table on arrays."""
    if not schema.repairable:
        return None
    roles = schema.read_by("fit").roles
    if table is None:
        given = {role: value for role, value in roles.given().items() if value}
        words = (f"{r}=..." if r in ROLES else f"{r}={v!r}" for r, v in given.items())
        return f"howsure.fit({', '.join(words)})"
    if not table.paths:
        return f"howsure.fit({', '.join(['data', *roles.keywords()])})"
    options = asdict(table.options) | {"scheduler": None, "reference_sheet": None}
    reading = [f"{flag(name)} {shlex.quote(value)}" for name, value in options.items() if value]
    files = ("FILE" if path == "-" else shlex.quote(path) for path in table.paths)
    return " ".join(["howsure fit", *files, *roles.flags(), *reading, "-o repair.json"])
