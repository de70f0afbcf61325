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
from howsure.auditing.reading import Lens, Standard
from howsure.auditing.reference import Reference
from howsure.auditing.remedies import Remedies
from howsure.auditing.results import Audit, Comparison, Group, Result
from howsure.auditing.streams import References, TrackStreams
from howsure.auditing.summaries import Sums
from howsure.auditing.verdict import FALSE_ALARMS, TOLERANCE, combined
from howsure.auditing.words import level_text
from howsure.errors import InputError
from howsure.forecasts.base import NumberForecast, ProbabilityForecast
from howsure.tables.layout import Layout, Track
from howsure.tables.rows import Rows
from howsure.tables.series import ReferenceRows
from howsure.tables.sources import Table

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
    layout, batches = rows.layout, rows.batches()
    lens = lens_for(layout, EXACT_ROWS_ON_A_CLUSTER if batches.remote else EXACT_ROWS)
    plan = make_plan(layout, rows.case, batches)
    passes = Passes(plan, lens, reference is not None)
    background = batches.total(passes.background)
    _refuse_empty(plan, background)
    summary = batches.total(partial(passes.summarise, background=background))

    remedies = Remedies(layout, table)
    references = None if reference is None else _references(reference)
    results: list[Result] = []
    comparisons: list[Comparison] = []
    for grouped in plan.views:
        # The whole and the groups each get half of the false alarms, shared among their looks.
        looks = len(plan.views) * plan.group_count(grouped) * len(layout.outputs)
        standard = Standard(float(tolerance), FALSE_ALARMS / (looks + _is_joint(layout)))
        tracks = [
            TrackStreams(
                passes,
                track,
                grouped,
                background[index, grouped],
                summary[index, grouped],
                standard,
                remedies,
                references,
            )
            for index, track in enumerate(layout.tracks)
        ]
        found = [result for streams in tracks for result in streams.results()]
        joint = [
            result
            for side in dict.fromkeys(track.model for track in layout.tracks if track.output)
            for result in joint_results(
                plan, side, grouped, summary["joint", side, grouped], found, standard, remedies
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
        kind=layout.kind,
        verdict=combined(failed),
        results=tuple(results),
        comparisons=tuple(comparisons),
        notes=tuple(notes_on(passes, background, results, comparisons)),
        layout=layout,
        source="arrays" if table is None else table.name,
        level=layout.level if isinstance(lens, NumberLens) else None,
        skipped=background["skipped"],
    )


def lens_for(layout: Layout, exact_rows: int) -> Lens[Any]:
    blank, roles = layout.blank(), layout.roles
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
    lone = layout.spec.levels == (roles.level,)
    if roles.level is not None and blank.interval(roles.level) is None and not lone:
        offered = [
            f"{1 - 2 * x:g}" for x in layout.spec.levels if x < 0.5 and blank.interval(1 - 2 * x)
        ]
        choice = f", or choose among {', '.join(offered[:25])}" if offered else ""
        raise InputError(
            f"The {level_text(roles.level)} interval needs the quantiles "
            f"{(1 - roles.level) / 2:g} and {(1 + roles.level) / 2:g}. Leave --level out{choice}."
        )
    return NumberLens(blank, _is_joint(layout))


def _is_joint(layout: Layout) -> bool:
    return layout.roles.joint and len(layout.outputs) > 1


def _refuse_empty(plan: Plan, background: Sums) -> None:
    for index, track in enumerate(plan.layout.tracks):
        for empty in np.flatnonzero(background[index, False]["rows"] == 0):
            raise no_usable_rows(plan.layout, track.model or plan.models[empty] or track.output)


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
    layout, groups = plan.layout, plan.group_labels(grouped)
    for output in layout.outputs:
        if (pairs := summary.get(("pairs", output, grouped))) is not None:
            own = [streams for streams in tracks if streams.track.output == output]
            contenders = [contender for streams in own for contender in streams.contenders()]
            risk = FALSE_ALARMS / len(groups) / len(layout.outputs)
            yield from compare(
                pairs, contenders, layout.forecast_type.main_score, output, groups, risk
            )
