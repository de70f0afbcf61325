"""The result for all outputs at once."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from howsure.auditing.checks.base import Assessment, Strata
from howsure.auditing.checks.calibration import weigh
from howsure.auditing.checks.coverage import Claims, summarise_claims
from howsure.auditing.left_out import allow_for_missing
from howsure.auditing.pictures import Profile
from howsure.auditing.plan import Plan, Positions
from howsure.data.cases import Cases, rows_where
from howsure.data.left_out import LeftOut
from howsure.forecasts.base import Ability
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import Evidence, Metric
from howsure.stats.summary import Sums
from howsure.stats.terms import all_inside

_PROFILE_ROWS = 3


def summarise_jointly(cases: Cases, positions: Positions, usable: Sequence[Bools]) -> Sums:
    """For each forecaster and view: how often all of a row's own outputs are inside at once."""
    sums, schema = Sums(), cases.schema
    for side in dict.fromkeys(track.model for track in schema.tracks):
        own = schema.tracks_of(side)
        # An output that lacks only some members has no interval, yet is one of the row's own.
        ragged = np.any([usable[i] & ~cases.forecasts[i].present for i in own], axis=0)
        whole = np.any([usable[i] for i in own], axis=0) & ~ragged
        rows = rows_where(whole)
        used, share = cases.tracks(own)[rows], None
        if schema.can(Ability.NUMBER):
            share = all_inside(used.forecasts, used.outcomes, schema.level)
        for grouped in positions.plan.views:
            units = positions.units(grouped, rows)
            sums["joint", side, grouped] = Sums(
                counted=units.count(),
                claims=summarise_claims([share] if share else [], units),
                skipped=positions.count(grouped, ~whole),
            )
    return sums


def assess_jointly(
    sums: Sums, outputs: Sequence[Strata], missing: Sequence[Sums], table: LeftOut
) -> Strata:
    """From one forecaster's outputs, once they are assessed.

    Joint coverage is judged only where it was promised. The verdict is also that of the outputs.
    """
    first = outputs[0]
    strata = Strata(first.plan, first.tracks, first.grouped, first.criteria, sums["counted"])
    of_stratum = defaultdict(list)
    for each in chain(*outputs):
        of_stratum[each.stratum].append(each)
    coverage = None
    if sums["claims"]:
        claims = Claims(sums, strata)
        coverage = claims.evidence.mean(claims.inclusive[0]).metrics(0, 1)
        if first.plan.schema.joint:
            claims.judge(strata)
            # Any row that one output lacks could have been a miss of the whole band.
            worst = Sums({k: np.max([m[k] for m in missing], axis=0) for k in missing[0]})
            allow_for_missing(strata, [worst], table)
            for each in () if strata.grouped else strata:
                each.pictures |= claims.pictures(each.stratum, strata.plan)
        else:
            weigh(strata, claims.evidence, claims.effective_rows)
    else:
        least = np.zeros(len(strata.counted["rows"]))
        for stratum, own in of_stratum.items():
            least[stratum] = min(each.effective_rows for each in own)
        weigh(strata, Evidence.of(strata.counted), least)
    for each in strata:
        own, needed = of_stratum[each.stratum], each.rows_needed
        for output in own:
            each.rule(output.verdict, None if needed else output.rows_needed)
        each.checked = [where for where in own[0].checked if all(where in o.checked for o in own)]
        each.tolerance = strata.criteria.tolerance
        gaps = (output.metrics["calibration_gap"] for output in own)
        each.metrics.setdefault("calibration_gap", max(gaps, key=lambda gap: gap.value))
        if coverage and (covered := coverage[each.stratum]):
            widths = np.array([output.metrics["width"].value for output in own])
            # Outputs have units of their own, which only a geometric mean can combine.
            width = float(np.exp(np.log(widths).mean())) if (widths > 0).all() else 0.0
            each.metrics |= {"coverage": covered, "width": Metric(width)}
    return strata


def profile(cases: Cases, plan: Plan, each: Assessment, scales: Floats) -> Profile | None:
    """A batch's fullest few rows, with their bands. `scales` has each track's mean and sd."""
    tracks = plan.schema.tracks_of(each.model)
    has = np.array([cases.forecasts[i].present & ~np.isnan(cases.outcomes[i]) for i in tracks])
    count = has.sum(axis=0) * (plan.numbered(cases, "model") == each.stratum)
    rows = np.argsort(-count, kind="stable")[: min(_PROFILE_ROWS, np.count_nonzero(count))]
    shown, columns = cases.tracks(tracks)[rows], np.full((len(tracks), 4, len(rows)), np.nan)
    for at, own in enumerate(has[:, rows]):
        forecast = shown.forecasts[at][own]
        if not len(shown) or (bounds := forecast.interval(plan.schema.level)) is None:
            return None
        columns[at][:, own] = bounds[0], forecast.center, bounds[1], shown.outcomes[at][own]
    names = tuple(track.output or "" for track in shown.schema.tracks)
    return Profile(names, *np.transpose(columns, (1, 2, 0)), *scales[:, tracks, each.stratum])
