"""What is wrong with a reference, and what that does to the alarms."""

from collections.abc import Iterator

from howsure.auditing.findings.faults import MISCALIBRATION_CODES
from howsure.auditing.results import Result
from howsure.auditing.run import audit_dataset
from howsure.common.text import counted
from howsure.data.dataset import Dataset
from howsure.monitoring.detection.baseline import ENOUGH_PERIODS
from howsure.monitoring.sums.totals import Totals

_AMPLE_PERIODS = 30
_OVER_TIME = ("changed-over-time", "misses-cluster")


def reference_faults(dataset: Dataset, totals: Totals, tolerance: float) -> dict[str, str]:
    """A note for each code."""
    faults = {}
    wholes = [series for name, series in totals.series.items() if name.group is None]
    counts = [int((series.weight > 0).sum()) for series in wholes] or [0]
    if (fewest := min(counts)) < ENOUGH_PERIODS:
        faults["too-short"] = (
            f"The reference is too short, at {counted(fewest, 'period')} with outcomes. "
            f"Give it {_AMPLE_PERIODS} or more."
        )
    elif fewest < _AMPLE_PERIODS:
        faults["short"] = (
            f"The reference is short, at {fewest} periods with outcomes, so an alarm is slower to "
            f"come. Give it {_AMPLE_PERIODS} or more."
        )
    if not fewest:
        return faults
    for result in audit_dataset(dataset.without("by", "regime"), tolerance=tolerance).results:
        for code, told in _audited(result):
            faults.setdefault(code, told)
    if "miscalibrated" in faults:
        faults.pop("maybe-miscalibrated", None)
    return faults


def _audited(result: Result) -> Iterator[tuple[str, str]]:
    shown = [finding for finding in result.findings if finding.code in MISCALIBRATION_CODES]
    lasting = [finding for finding in shown if finding.code not in _OVER_TIME]
    passing = [finding for finding in shown if finding.code in _OVER_TIME]
    failed = result.verdict == "fail"
    names = ", ".join(filter(None, (result.model, result.output)))
    whose = f" ({names})" if names else ""
    if lasting and (failed or result.metrics["calibration_gap"].value > result.tolerance):
        in_range = lasting[0].code == "wrong-in-range"
        remedy = "Refit the model first." if in_range else "Repair it with `howsure fit`."
        told = (
            f"The reference {'is' if failed else 'may be'} itself miscalibrated{whose}. "
            f"{lasting[0].message} Alarms are measured from what the forecast states, so the same "
            f"fault in the log can raise one. {remedy}"
        )
        yield "miscalibrated" if failed else "maybe-miscalibrated", told
    if passing and failed:
        told = (
            f"The reference is not steady{whose}. {passing[0].message} Such swings are taken as "
            "healthy, so an alarm is slower to come. If they were a fault, choose a time when all "
            "was well, with --reference-where."
        )
        yield "unsteady", told
