"""What is wrong with the reference: the earlier table that shows how healthy periods vary.

An *audit* tests a forecast's calibration, and its *findings* name the faults. The *tolerance* is
the gap between observed and stated rates that the user lets pass. A `Baseline` is the design of one
series' CUSUM tests from the reference. With fewer than `PERIODS_FOR_PASS` periods of reference, the
monitor gives no pass.
"""

from collections.abc import Iterable, Iterator
from enum import Enum

from howsure.auditing.findings.faults import (
    MISCALIBRATION_CODES,
    ChangedOverTime,
    MissesCluster,
    WrongInRange,
)
from howsure.auditing.results import Result
from howsure.auditing.run import audit_dataset
from howsure.data.dataset import Dataset
from howsure.monitoring.detection.baseline import PERIODS_FOR_PASS, Baseline
from howsure.monitoring.sums.totals import LogTotals
from howsure.monitoring.wording import notes

_AMPLE_PERIODS = 30  # with fewer, the doubt about their variance raises thresholds noticeably
_OVER_TIME_CODES = (ChangedOverTime.code, MissesCluster.code)


class ReferenceFault(Enum):
    """The values are those of a report's `reference_faults`."""

    TOO_SHORT = "too-short"
    SHORT = "short"
    MISCALIBRATED = "miscalibrated"
    MAYBE_MISCALIBRATED = "maybe-miscalibrated"
    UNSTEADY = "unsteady"


def reference_faults(
    reference: Dataset, totals: LogTotals, tolerance: float
) -> dict[ReferenceFault, str]:
    """Each fault of the reference, with a note for the user: it is short, or fails an audit.

    Its length is the fewest periods with outcomes that any model and output has in `totals`. The
    audit is of all the rows, without groups, regimes or features.
    """
    faults = {}
    periods = min((int(series.has_outcomes.sum()) for series in totals.ungrouped), default=0)
    if periods < PERIODS_FOR_PASS:
        faults[ReferenceFault.TOO_SHORT] = notes.reference_too_short(periods, _AMPLE_PERIODS)
    elif periods < _AMPLE_PERIODS:
        faults[ReferenceFault.SHORT] = notes.reference_short(periods, _AMPLE_PERIODS)
    if not periods:
        return faults
    audit = audit_dataset(reference.without("by", "regime", "features"), tolerance=tolerance)
    for result in audit.results:
        for fault, note in _faults_in_audit(result):
            faults.setdefault(fault, note)
    if ReferenceFault.MISCALIBRATED in faults:
        faults.pop(ReferenceFault.MAYBE_MISCALIBRATED, None)
    return faults


def with_lasting_swings(
    faults: dict[ReferenceFault, str], baselines: Iterable[Baseline]
) -> dict[ReferenceFault, str]:
    """The faults, with "short" added if autocorrelation leaves too few independent periods.

    A reference of many periods is still short if its swings last for a good part of it.
    """
    shortest = min(baselines, key=lambda baseline: baseline.independent_periods, default=None)
    is_short = ReferenceFault.TOO_SHORT in faults or ReferenceFault.SHORT in faults
    if is_short or shortest is None or shortest.independent_periods >= PERIODS_FOR_PASS:
        return faults
    periods, worth = shortest.reference_periods, shortest.independent_periods
    return {ReferenceFault.SHORT: notes.swings_last(periods, worth, _AMPLE_PERIODS)} | faults


def _faults_in_audit(result: Result) -> Iterator[tuple[ReferenceFault, str]]:
    """The faults that one model's audit shows, each with its note.

    A lasting miscalibration is a fault if the audit fails, and a possible one if only the estimated
    gap is past the tolerance. One that comes and goes, in a failed audit, makes the reference
    unsteady.
    """
    findings = [finding for finding in result.findings if finding.code in MISCALIBRATION_CODES]
    lasting = [finding for finding in findings if finding.code not in _OVER_TIME_CODES]
    over_time = [finding for finding in findings if finding.code in _OVER_TIME_CODES]
    failed = result.verdict == "fail"
    if lasting and (failed or result.metrics["calibration_gap"].value > result.tolerance):
        fault = ReferenceFault.MISCALIBRATED if failed else ReferenceFault.MAYBE_MISCALIBRATED
        only_in_a_range = lasting[0].code == WrongInRange.code
        yield fault, notes.reference_miscalibrated(result, lasting[0].message, only_in_a_range)
    if over_time and failed:
        yield ReferenceFault.UNSTEADY, notes.reference_unsteady(result, over_time[0].message)
