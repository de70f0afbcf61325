"""Is it still calibrated? No stretch of time should stand out, nor past misses predict the next.

A rate's subject is what it counts: an event, or a claim (a stated quantile or central interval). A
miss is its rarer outcome. A gap is an observed rate less the stated one, and the tolerance is the
largest gap that a pass allows. A stratum is one model's rows, in the whole table or in one group. A
part is a subgroup of them: a stretch of the latest or the earliest, or those that follow a run of
misses. The `History` has each rate's totals in time order, as its `series`. `fail_survives` is how
many missing rows, for each row scored, it would take to undo a fail; it is 0 where there is none.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from howsure.auditing.checks.base import Check, CheckResult, CheckResults, doubts_of_parts
from howsure.auditing.estimates.history import History
from howsure.auditing.estimates.shared import Estimates
from howsure.auditing.findings.faults import (
    ChangedOverTime,
    Fault,
    MissesCluster,
    ObservedRate,
)
from howsure.auditing.results import Checked
from howsure.forecasts.base import Claim
from howsure.maths.types import Bools, Floats
from howsure.stats.rates import TAIL, Subject
from howsure.stats.subgroup_tests import SubgroupTests
from howsure.stats.sums import ratio
from howsure.stats.time.stretches import IS_LATEST, SEGMENTS, STRETCH_LENGTHS, RateSeries


class _SignificantPart(NamedTuple):
    """One part of a stratum's rows, in which the rate of the subject is significantly off."""

    subject: Subject
    tests: SubgroupTests
    stratum: int
    part: int

    @property
    def share(self) -> float:
        return float(self.tests.share[self.stratum, self.part])

    @property
    def fail_survives(self) -> float:
        return float(self.tests.fail_survives[self.stratum])

    def rates(self) -> tuple[ObservedRate, float]:
        """The part's observed rate, and the rate that the gap of the other rows implies.

        That gap follows from overall gap = share × the part's gap + (1 − share) × the others' gap.
        """
        tests, cell = self.tests, (self.stratum, self.part)
        stated, gap = float(tests.stated[cell]), float(tests.gap.value[cell])
        gap_elsewhere = (tests.overall_gap[self.stratum, 0] - self.share * gap) / (1 - self.share)
        rate = ObservedRate(self.subject, stated, stated + gap, tests.gap.margin_at(*cell))
        return rate, min(max(stated + float(gap_elsewhere), 0), 1)


class OverTime(Check[None, None]):
    given = "time"

    def test(self, sums: None, prepared: None, estimates: Estimates) -> CheckResults:
        """Report each stratum's worst stretch at either end, and its worst run of misses.

        A stretch of the latest rows is preferred. If any fault is estimated to be past its
        limit, a doubt withholds a pass; `passes_at` is the least tolerance at which it would not.
        """
        history = estimates.history
        assert history is not None
        stretches, runs = _test_stretches(history, estimates), _test_runs(history, estimates)
        tested = np.any([tests.checked.any(axis=1) for tests in stretches.values()], axis=0)
        all_tests = [*stretches.values(), *runs.values()]
        for stratum in estimates.judged_strata:
            change, run = _worst(stretches, stratum, IS_LATEST), _worst(runs, stratum)
            faults: list[Fault] = []
            if change:
                faults.append(_change(change, history))
            if run:
                rate, elsewhere = run.rates()
                faults.append(
                    MissesCluster(
                        rate=rate,
                        rate_elsewhere=elsewhere,
                        share=run.share,
                        fail_survives=run.fail_survives,
                    )
                )
            checked = [Checked.OVER_TIME] if tested[stratum] else []
            doubts = [doubt for tests in all_tests for doubt in doubts_of_parts(tests, stratum)]
            passes_at = max((tests.tolerance_to_pass(stratum) for tests in all_tests), default=0.0)
            yield (
                stratum,
                CheckResult(faults=faults, doubts=doubts, passes_at=passes_at, checked=checked),
            )


def _test_stretches(history: History, estimates: Estimates) -> dict[Subject, SubgroupTests]:
    """For each rate, test whether it is off in the latest rows or in the earliest.

    Bonferroni's correction is made over the rates. Errors have a short memory if they stop
    correlating within a twentieth of the record. `joint` intervals hold all of a row's outputs at
    once, so for one output only too little coverage counts.
    """
    short_memory = history.has_short_memory()
    criteria = estimates.criteria.shared_among(len(history.series))
    by_subject = {}
    for subject, series in history.series.items():
        tests = series.test_stretches(short_memory, _overall_tolerance(series, estimates), criteria)
        if estimates.plan.schema.joint:  # an output of a joint band may cover more
            tests = replace(tests, checked=tests.checked & (tests.gap.value < 0))
        by_subject[subject] = tests
    return by_subject


def _test_runs(history: History, estimates: Estimates) -> dict[Subject, SubgroupTests]:
    """For the main rate and any stated tail, test whether misses follow misses.

    The overlap is how many earlier times' outcomes are still unknown at a forecast. It makes runs
    even for a right forecast. So it must come from a stated delay, or be at most a tenth of the
    times.
    """
    overlap = history.pending_moments
    usable = (overlap <= history.time_count / 10) | (estimates.plan.delay is not None)
    first, *others = history.series
    subjects = [
        first,
        *(claim for claim in others if isinstance(claim, Claim) and claim.rare <= TAIL),
    ]
    criteria, by_subject = estimates.criteria.shared_among(len(subjects)), {}
    for subject in subjects:
        series = history.series[subject]
        tolerance = _overall_tolerance(series, estimates)
        by_subject[subject] = series.test_after_misses(overlap, usable, tolerance, criteria)
    return by_subject


def _overall_tolerance(series: RateSeries, estimates: Estimates) -> Floats:
    """The tolerance of a gap over all the rows, restated for the rows that this series has."""
    tolerance = estimates.calibration.gaps.tolerance[:, :1]
    return tolerance * ratio(estimates.counts.weight, series.total_weight)


def _worst(
    by_subject: dict[Subject, SubgroupTests], stratum: int, preferred: Bools | bool = True
) -> _SignificantPart | None:
    """The part to report: of each rate's worst, the first that fails, or else the first.

    It is None if no part is significant.
    """
    parts = [
        _SignificantPart(subject, tests, stratum, part)
        for subject, tests in by_subject.items()
        if (part := tests.worst(stratum, preferred)) is not None
    ]
    return max(parts, key=lambda part: part.fail_survives > 0, default=None)


def _change(stretch: _SignificantPart, history: History) -> Fault:
    """The fault for a stretch that is off: its rate, the other rows', and the time between them.

    A stretch's length is in segments, which cut the stratum's weight into `SEGMENTS` equal shares.
    """
    stratum, latest = stretch.stratum, bool(IS_LATEST[stretch.part])
    length, weight = STRETCH_LENGTHS[stretch.part], history.weight[stratum]
    segments = history.series[stretch.subject].segments[stratum]
    boundary = int(np.searchsorted(segments, SEGMENTS - length if latest else length))
    rate, elsewhere = stretch.rates()
    return ChangedOverTime(
        rate=rate,
        rate_elsewhere=elsewhere,
        share=float((weight[boundary:] if latest else weight[:boundary]).sum() / weight.sum()),
        latest=latest,
        start=history.time_at(stratum, boundary),
        fail_survives=stretch.fail_survives,
    )
