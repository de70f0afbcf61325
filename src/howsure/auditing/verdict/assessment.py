"""Put the checks' results together, and judge each stratum of one view.

A track is one forecaster's columns for one output, and a view is some tracks, cut into strata. A
stratum is a track's rows of one model, in the whole table or in one group. A gap is an observed
rate less the stated one. The tolerance is the largest gap that a pass allows.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from howsure.auditing.checks.base import CheckResult
from howsure.auditing.estimates.shared import Estimates
from howsure.auditing.findings.readings import SampleSize
from howsure.auditing.findings.responses import Response
from howsure.auditing.plan import Plan
from howsure.auditing.verdict.judgement import Judgement, judge
from howsure.auditing.verdict.missing_rows import (
    MissingCounts,
    MissingSums,
    allowing_for_groups,
    allowing_for_missing,
)
from howsure.data.left_out import LeftOut


@dataclass(frozen=True, eq=False)
class Assessment:
    """All that is known of one stratum, which is numbered within its track.

    `tolerance` is that of its largest gap. `overlap` is for how many blocks of time a row's error
    may stay correlated. `response` is the advice on whether more training data would help.
    """

    track: int
    stratum: int
    grouped: bool
    sample: SampleSize
    skipped: int
    tolerance: float
    overlap: float
    result: CheckResult
    judgement: Judgement
    response: Response | None = None


def assess(
    results: Iterable[tuple[int, CheckResult]],
    estimates: Estimates,
    missing: Sequence[MissingCounts],
    table: LeftOut,
) -> list[Assessment]:
    """Each stratum's verdict from its checks, made unsure if missing rows could overturn it.

    The view numbers its strata through all its tracks, and `layer` is a track's position in it.
    `missing` counts, for each track, the rows that lack an outcome or could not be scored.
    """
    by_stratum = defaultdict(list)
    for stratum, result in results:
        by_stratum[stratum].append(result)
    (tracks, grouped), assessments = estimates.view, []
    strata_in_a_track = estimates.plan.strata(grouped)
    for stratum in estimates.strata:
        layer, within_track = divmod(stratum, strata_in_a_track)
        result, sample = CheckResult.combined(by_stratum[stratum]), estimates.sample_size(stratum)
        counts = missing[layer]
        judgement = allowing_for_missing(
            judge(result, sample.rows),
            estimates,
            stratum,
            counts.without_outcome[within_track],
            counts.unscored[within_track],
            table,
        )
        assessment = Assessment(
            track=tracks[layer],
            stratum=within_track,
            grouped=grouped,
            sample=sample,
            skipped=int(counts.skipped[within_track]),
            tolerance=estimates.calibration.gaps.tolerance_of_largest(stratum),
            overlap=float(estimates.variance.overlap[stratum]),
            result=result,
            judgement=judgement,
        )
        assessments.append(assessment)
    return assessments


def allowing_for_groups_at_risk(
    wholes: Sequence[Assessment], groups: Sequence[Assessment], plan: Plan, missing: MissingSums
) -> list[Assessment]:
    """The whole table's assessments, with no pass for a model that has a group `at_risk`.

    That is a group whose missing rows could fail it, which would fail the audit.
    """
    keys, at_risk = list(plan.positions["by"]), defaultdict(list)
    for group in groups:
        if group.judgement.at_risk:
            model, position = divmod(group.stratum, len(keys))
            at_risk[group.track, model].append(keys[position])
    return [
        replace(
            whole,
            judgement=allowing_for_groups(
                whole.judgement, at_risk[whole.track, whole.stratum], missing
            ),
        )
        for whole in wholes
    ]
