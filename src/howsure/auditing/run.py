"""Run an audit: plan, two passes, then results and comparisons from the summaries."""

from collections.abc import Iterator
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from howsure.auditing.comparisons import compare
from howsure.auditing.joint import joint_results, with_profile
from howsure.auditing.notes import notes_on
from howsure.auditing.number_lens import NumberLens
from howsure.auditing.passes import Passes
from howsure.auditing.plan import Plan, make_plan, no_usable_rows
from howsure.auditing.probability_lens import ProbabilityLens
from howsure.auditing.reading import Criteria, Lens
from howsure.auditing.remedies import Remedies
from howsure.auditing.results import Audit, Comparison, Group, Result
from howsure.auditing.streams import References, TrackStreams
from howsure.data.dataset import Rows
from howsure.data.reference import ReferenceRows
from howsure.data.schema import Schema, Track
from howsure.errors import InputError
from howsure.forecasts.base import NumberForecast, ProbabilityForecast
from howsure.stats.reference import Reference
from howsure.stats.summary import Sums
from howsure.stats.verdict import FALSE_ALARMS, TOLERANCE, combined
from howsure.tables.table import Table
from howsure.text import level_text

# The exact isotonic split holds every distinct forecast, which a worker should not send back.
EXACT_ROWS = 2_000_000
EXACT_ROWS_ON_A_CLUSTER = 100_000


def audit_rows(
    rows: Rows,
    table: Table | None = None,
    tolerance: float = TOLERANCE,
    reference: ReferenceRows | None = None,
) -> Audit:
    """`table` is what the rows were read from, for the remedies; None where they were arrays."""
    if not isinstance(tolerance, Real) or not 0 < tolerance < 1:
        raise InputError(f"--tolerance is {tolerance!r}. Give a share, such as 0.03 for 3 points.")
    schema, batches = rows.schema, rows.batches()
    lens = lens_for(schema, EXACT_ROWS_ON_A_CLUSTER if batches.remote else EXACT_ROWS)
    plan = make_plan(schema, rows.case, batches)
    passes = Passes(plan, lens, reference is not None)
    background = batches.total(passes.background)
    _refuse_empty(plan, background)
    summary = batches.total(partial(passes.summarise, background=background))

    remedies = Remedies(schema, table)
    references = None if reference is None else _references(reference)
    results: list[Result] = []
    comparisons: list[Comparison] = []
    for grouped in plan.views:
        # The whole and the groups each get half of the false alarms, shared among their looks.
        looks = len(plan.views) * plan.group_count(grouped) * len(schema.outputs)
        criteria = Criteria(float(tolerance), FALSE_ALARMS / (looks + _is_joint(schema)))
        tracks = [
            TrackStreams(
                passes,
                track,
                grouped,
                background[index, grouped],
                summary[index, grouped],
                criteria,
                remedies,
                references,
            )
            for index, track in enumerate(schema.tracks)
        ]
        found = [result for strata in tracks for result in strata.results()]
        joint = [
            result
            for side in dict.fromkeys(track.model for track in schema.tracks if track.output)
            for result in joint_results(
                plan, side, grouped, summary["joint", side, grouped], found, criteria, remedies
            )
        ]
        if joint and not grouped and not batches.remote:
            first = next(iter(batches))
            joint = [with_profile(result, plan, first, background) for result in joint]
        results += found + joint
        comparisons += _comparisons(plan, grouped, tracks, summary)

    failed = (
        result.verdict for result in results if result.group is None or result.verdict == "fail"
    )
    return Audit(
        kind=schema.kind,
        verdict=combined(failed),
        results=tuple(results),
        comparisons=tuple(comparisons),
        notes=tuple(notes_on(passes, background, results, comparisons)),
        schema=schema,
        source="arrays" if table is None else table.name,
        level=schema.level if isinstance(lens, NumberLens) else None,
        skipped=background["skipped"],
    )


def lens_for(schema: Schema, exact_rows: int) -> Lens[Any]:
    blank, roles = schema.blank(), schema.roles
    if roles.joint and not roles.lower:
        raise InputError(
            "--joint states the level of --lower and --upper. Leave it out: joint coverage is "
            "shown wherever there are several outputs."
        )
    if isinstance(blank, ProbabilityForecast):
        return ProbabilityLens(blank, exact_rows)
    if not isinstance(blank, NumberForecast):
        raise InputError(
            "--mean alone states no uncertainty, so there is nothing to audit. Add --sd, or give "
            "it intervals with `howsure fit` and `howsure apply`, and audit those."
        )
    lone = schema.spec.levels == (roles.level,)
    if roles.level is not None and blank.interval(roles.level) is None and not lone:
        offered = [
            f"{1 - 2 * x:g}" for x in schema.spec.levels if x < 0.5 and blank.interval(1 - 2 * x)
        ]
        choice = f", or choose among {', '.join(offered[:25])}" if offered else ""
        raise InputError(
            f"The {level_text(roles.level)} interval needs the quantiles "
            f"{(1 - roles.level) / 2:g} and {(1 + roles.level) / 2:g}. Leave --level out{choice}."
        )
    return NumberLens(blank, _is_joint(schema))


def _is_joint(schema: Schema) -> bool:
    return schema.roles.joint and len(schema.outputs) > 1


def _refuse_empty(plan: Plan, background: Sums) -> None:
    for index, track in enumerate(plan.schema.tracks):
        for empty in np.flatnonzero(background[index, False]["rows"] == 0):
            raise no_usable_rows(plan.schema, track.model or plan.models[empty] or track.output)


def _references(rows: ReferenceRows) -> References:
    known: dict[tuple[Any, ...], dict[str, Reference]] = {}

    def references(track: Track, group: Group | None) -> dict[str, Reference]:
        own = tuple(group.values()) if group and tuple(group.values()) in rows.groups else None
        if (track.output, own) not in known:
            series = rows.series(track, own).items()
            known[track.output, own] = {name: Reference(name, values) for name, values in series}
        return known[track.output, own]

    return references


def _comparisons(
    plan: Plan, grouped: bool, tracks: list[TrackStreams], summary: Sums
) -> Iterator[Comparison]:
    schema, groups = plan.schema, plan.group_labels(grouped)
    for output in schema.outputs:
        if (pairs := summary.get(("pairs", output, grouped))) is not None:
            own = [strata for strata in tracks if strata.track.output == output]
            contenders = [contender for strata in own for contender in strata.contenders()]
            risk = FALSE_ALARMS / len(groups) / len(schema.outputs)
            yield from compare(
                pairs, contenders, schema.forecast_type.main_score, output, groups, risk
            )
