"""No verdict stands that the rows left out could overturn."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from howsure.auditing.checks.base import Assessment, Fault, Strata
from howsure.auditing.plan import Positions
from howsure.auditing.results import MISCALIBRATION_CODES
from howsure.common.text import Key, capital, key_names
from howsure.data.cases import Cases
from howsure.data.left_out import (
    DEPENDS_ON_FORECAST,
    LeftOut,
    RowStatus,
    missing_at_random_remedy,
    missing_rows_text,
)
from howsure.maths.types import Bools, Floats
from howsure.stats.summary import Sums, sum_by

_ENOUGH_TO_FAIL = 10  # rows of one group or range, if every one of them were a miss
_NO_REPAIR = "Do not repair it on these rows: those left out could explain this."


def summarise_left_out(cases: Cases, positions: Positions, status: RowStatus) -> Sums:
    """For each track and view, the rows that each stratum skipped, and its missing ones."""
    plan = positions.plan
    sums = Sums(table=LeftOut.of(cases, status), unscored_groups=Counter())
    if "by" in plan.positions:
        in_no_group = status.missing.any(axis=0) & (positions.group < 0)
        sums["unscored_groups"] = cases.groups("by")[np.flatnonzero(in_no_group)].counts()
    for track in range(len(cases.outcomes)):
        for grouped in plan.views:
            sums[track, grouped] = Sums(
                skipped=positions.count(grouped, ~status.used[track]),
                without_outcome=_rows_and_weight(positions, grouped, status.without_outcome[track]),
                unscored=_rows_and_weight(positions, grouped, status.unscored[track]),
            )
    return sums


def _rows_and_weight(positions: Positions, grouped: bool, chosen: Bools) -> Floats:
    """(strata, 2). A row that names no model could be any model's."""
    rows, groups = np.flatnonzero(chosen), positions.plan.group_count(grouped)
    rows = rows[(positions.group[rows] >= 0) | (not grouped)]
    # The model -1 comes first, and is then added to the others.
    cell, size = positions.stratum(grouped, rows) + groups, positions.plan.strata(grouped) + groups
    weights = None if positions.weights is None else np.nan_to_num(positions.weights[rows])
    totals = np.column_stack([sum_by(cell, None, size), sum_by(cell, weights, size)])
    by_model = totals.reshape(-1, groups, 2)
    return np.asarray((by_model[1:] + by_model[0]).reshape(-1, 2))


def allow_for_missing(strata: Strata, missing: Sequence[Sums], table: LeftOut) -> None:
    """Make `unsure` each verdict that the missing rows could overturn, in the worst case.

    With a share m of the rows missing, a gap g could be anything from (1 − m)g − m to (1 − m)g + m.
    `missing` has the counts of each of the strata's tracks.
    """
    without_outcome, unscored = (
        np.concatenate([track[sort] for track in missing])
        for sort in ("without_outcome", "unscored")
    )
    if not (without_outcome.any() or unscored.any()):
        return
    gaps, selective = strata.gaps, table.depends_on_forecast
    for result in strata:
        stratum = result.stratum
        lacking = without_outcome[stratum] + unscored[stratum]
        if not lacking[0]:
            continue
        used = np.array([result.rows, strata.counted["weight"][stratum, 0]])
        per_used_row = float((lacking / used).max())
        share = per_used_row / (1 + per_used_row)
        checked, tolerance = gaps.checked[stratum], gaps.tolerance[stratum]
        # Rows that are missing from one range of the forecasts could fail it by themselves.
        hides_a_range = selective and without_outcome[stratum, 0] >= _ENOUGH_TO_FAIL
        if result.verdict == "fail":
            overturns = per_used_row >= result.fail_survives
        elif result.verdict == "pass":
            overturns = hides_a_range or per_used_row >= result.pass_survives
        else:  # More rows like these would not settle it.
            overturns = hides_a_range or bool((share > tolerance)[checked].any())
        least_gap = np.abs(gaps.value[stratum]) - gaps.margin[stratum]
        could_fail = bool(((1 - share) * least_gap + share > tolerance)[checked].any())
        result.could_fail = overturns and (could_fail or result.verdict == "fail")
        counts = int(without_outcome[stratum, 0]), int(unscored[stratum, 0])
        rows_text = capital(missing_rows_text(*counts, share))
        remedy = missing_at_random_remedy(strata.plan.schema, table.empty_columns)
        code = "missing-outcomes" if counts[0] >= counts[1] else "rows-skipped"
        if overturns:
            message = f"{rows_text}, which is enough to overturn a verdict."
            if hides_a_range:
                message += f" {DEPENDS_ON_FORECAST}"
            _withhold(result, Fault(code, message, remedy))
        elif counts[0]:
            message = f"{rows_text}, which is too few to change this verdict."
            result.doubts.append(Fault("missing-outcomes", message, remedy))


def allow_for_groups(
    whole: Strata, groups: Strata, unscored_groups: Counter[Key], table: LeftOut
) -> None:
    """A group that fails would fail the audit, so one whose missing rows could is no pass."""
    plan = whole.plan
    unseen = [key for key, rows in unscored_groups.items() if rows >= _ENOUGH_TO_FAIL]
    for result in whole:
        doubtful = [
            tuple(group.group.values())
            for group in groups
            if group.could_fail and group.model == result.model and group.group
        ]
        if result.verdict == "pass" and (doubtful or unseen):
            message = (
                f"Enough rows of {key_names([*doubtful, *unseen])} are left out to hide a fail."
            )
            remedy = missing_at_random_remedy(plan.schema, table.empty_columns)
            result.withhold_pass(Fault("rows-skipped", message, remedy))


def _withhold(result: Assessment, reason: Fault) -> None:
    """What the other rows show is still reported, but no repair is advised on them."""
    result.verdict, result.rows_needed = "unsure", None
    result.doubts = [doubt for doubt in result.doubts if doubt.code != "thin-evidence"]
    result.faults = [
        fault._replace(remedy=_NO_REPAIR, repairable=False)
        if fault.repairable or fault.code in MISCALIBRATION_CODES
        else fault
        for fault in result.faults
    ]
    result.faults.insert(0, reason)
