"""No verdict stands that the missing rows could overturn, in the worst case.

A row is missing if it has a forecast and no outcome, or an outcome that could not be scored
(`unscored`). A track is one forecaster's columns for one output. A stratum is a track's rows of one
model, in the whole table or in one group. A gap is an observed rate less the stated one, and the
tolerance is the largest gap that a pass allows. A verdict `survives` so many missing rows for each
row scored, whatever they hold. `Cases` holds rows of forecasts and their outcomes, and `Positions`
numbers each row's model and group, with −1 for none.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from howsure.auditing.estimates.shared import Estimates
from howsure.auditing.findings.faults import GroupsMissingRows, RowsMissing
from howsure.auditing.plan import Positions
from howsure.auditing.verdict.judgement import Judgement
from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.left_out import LeftOut, RowStatus
from howsure.maths.types import Bools, Floats
from howsure.stats.sum_index import sum_by
from howsure.stats.sums import Additive, SumsByKey, ratio

_ENOUGH_TO_FAIL = 10  # rows of one group or range, if every one of them were a miss


@dataclass(frozen=True, eq=False)
class MissingCounts(Additive):
    """A track's `skipped` rows by stratum; and the missing, as (strata, 2) rows and weight."""

    skipped: Floats
    without_outcome: Floats
    unscored: Floats

    @classmethod
    def worst_of(cls, tracks: Sequence["MissingCounts"]) -> Self:
        by_field = zip(*(vars(track).values() for track in tracks), strict=True)
        return cls(*(np.max(counts, axis=0) for counts in by_field))


@dataclass(frozen=True, eq=False)
class MissingSums(Additive):
    """`by_track` is keyed by track, and by whether the strata are groups.

    `in_unscored_groups` counts the missing rows of each group that has no row with a score.
    """

    table: LeftOut
    by_track: SumsByKey[tuple[int, bool], MissingCounts]
    in_unscored_groups: Counter[Key]

    @classmethod
    def of(cls, cases: Cases, positions: Positions, status: RowStatus) -> Self:
        """Count one batch's unused rows by stratum, and the missing ones by what they lack."""
        plan, in_unscored_groups = positions.plan, Counter[Key]()
        if "by" in plan.positions:
            rows = np.flatnonzero(status.missing.any(axis=0) & (positions.group < 0))
            in_unscored_groups = cases.groups("by")[rows].counts()
        by_track = SumsByKey[tuple[int, bool], MissingCounts]()
        for track in range(len(cases.outcomes)):
            for grouped in plan.groupings:
                by_track[track, grouped] = MissingCounts(
                    positions.count(grouped, ~status.used[track]),
                    _rows_and_weight(positions, grouped, status.without_outcome[track]),
                    _rows_and_weight(positions, grouped, status.unscored[track]),
                )
        return cls(LeftOut.of(cases, status), by_track, in_unscored_groups)


def _rows_and_weight(positions: Positions, grouped: bool, chosen: Bools) -> Floats:
    """The (strata, 2) count and weight of the chosen rows. One without a model counts for all."""
    rows, groups = np.flatnonzero(chosen), positions.plan.group_count(grouped)
    if grouped:
        rows = rows[positions.group[rows] >= 0]
    # The model −1 comes first, and is then added to the others.
    cell, size = positions.stratum(grouped, rows) + groups, positions.plan.strata(grouped) + groups
    weights = None if positions.weights is None else np.nan_to_num(positions.weights[rows])
    totals = np.column_stack([sum_by(cell, None, size), sum_by(cell, weights, size)])
    by_model = totals.reshape(-1, groups, 2)
    return np.asarray((by_model[1:] + by_model[0]).reshape(-1, 2))


def allowing_for_missing(
    judgement: Judgement,
    estimates: Estimates,
    stratum: int,
    without_outcome: Floats,
    unscored: Floats,
    table: LeftOut,
) -> Judgement:
    """The judgement, made unsure if the missing rows (a count and a weight) could overturn it.

    With a share m of the rows missing, a gap g could be anything from (1 − m)g − m to (1 − m)g + m.
    So the bound on the gaps (`gap_bound`) and the least tolerance that would pass (`passes_at`) are
    raised, even if the verdict stands. The `required` gaps are those that a pass must show to be
    small. The loss is `selective` if rows without an outcome have other forecasts than the rest.
    """
    missing = without_outcome + unscored
    if not missing[0]:
        return judgement
    counts, gaps = estimates.counts, estimates.calibration.gaps
    per_scored_row = float(
        max(missing[0] / counts.rows[stratum], missing[1] / counts.weight[stratum, 0])
    )
    share = per_scored_row / (1 + per_scored_row)
    checked, tolerance = gaps.required[stratum], gaps.tolerance[stratum]
    # Rows that are missing from one range of the forecasts could fail it by themselves.
    selective = bool(without_outcome[0] >= _ENOUGH_TO_FAIL) and table.depends_on_forecast
    if judgement.verdict == "fail":
        overturns = per_scored_row >= judgement.survives
    elif judgement.verdict == "pass":
        overturns = selective or per_scored_row >= judgement.survives
    else:  # More rows like these would not settle it.
        overturns = selective or bool((share > tolerance)[checked].any())
    reason = RowsMissing(
        code="missing-outcomes"
        if without_outcome[0] >= unscored[0] or not overturns
        else "rows-skipped",
        without_outcome=int(without_outcome[0]),
        unscored=int(unscored[0]),
        share=share,
        could_overturn=overturns,
        selective=selective,
    )
    # A wider tolerance would bear the missing rows, unless they depend on the forecast.
    least_tolerance = tolerance.min(where=checked, initial=np.inf)
    added = ratio(share * estimates.criteria.tolerance, least_tolerance, np.inf)
    shown = judgement.shown._replace(
        passes_at=math.inf if selective else (1 - share) * judgement.shown.passes_at + float(added),
        gap_bound=(1 - share) * judgement.shown.gap_bound + share,
    )
    if not overturns:
        return replace(judgement, shown=shown, aside=reason if without_outcome[0] else None)
    least_gap = np.abs(gaps.value[stratum]) - gaps.margin[stratum]
    could_fail = bool(((1 - share) * least_gap + share > tolerance)[checked].any())
    return Judgement(
        "unsure",
        [reason, *judgement.faults],
        judgement.caveats,
        shown=shown,
        withheld=True,
        at_risk=could_fail or judgement.verdict == "fail",
    )


def allowing_for_groups(
    whole: Judgement, groups_at_risk: Sequence[Key], missing: MissingSums
) -> Judgement:
    """The whole table's judgement, with a pass made unsure if missing rows could fail a group.

    A failing group would fail the audit. A group with no scored row counts if enough are missing.
    """
    unscored = [key for key, rows in missing.in_unscored_groups.items() if rows >= _ENOUGH_TO_FAIL]
    if whole.verdict != "pass" or not (groups_at_risk or unscored):
        return whole
    reason = GroupsMissingRows(groups=(*groups_at_risk, *unscored))
    return replace(whole, verdict="unsure", caveats=[reason, *whole.caveats])
