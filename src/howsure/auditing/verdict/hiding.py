"""Which faults are reported. Checks are independent, so one cause can show as several faults.

A fault is something wrong with a forecast. It `fails` if it is large enough to decide the verdict,
and its `code` names its sort. It is `of_one_period` if it holds only in some span of time.
"""

from collections.abc import Sequence

from howsure.auditing.findings.faults import (
    ChangedOverTime,
    Fault,
    MissesCluster,
    NoSkill,
    ReplicatesDisagree,
    ReplicatesWrongTogether,
    ReversedNumbers,
    ReversedProbabilities,
    TooManyFarMisses,
    WrongByCalendar,
    WrongInRange,
    ZeroSpreadMissed,
)


class _Earlier(list[Fault]):
    """The faults that are reported so far."""

    @property
    def fail(self) -> bool:
        return any(fault.fails for fault in self)

    def has(self, *codes: str) -> bool:
        return any(fault.code in codes for fault in self)


def _is_hidden(fault: Fault, earlier: _Earlier) -> bool:
    """Whether to leave this fault out of the report, given those reported so far.

    Most are left out as symptoms of an earlier one, unless they are the first to fail. Some matter
    only beside another: a reversal beside a miscalibration, and the replicates' slight disagreement
    or shared error beside overconfidence. A hidden fault still counts toward the verdict.
    """
    match fault:
        case ZeroSpreadMissed():
            return earlier.has("certain-and-wrong")
        case TooManyFarMisses():
            return earlier.fail and earlier.has("certain-and-wrong", "overconfident")
        case MissesCluster():  # a change is a run of misses too
            decides = fault.fails and not earlier.fail
            return earlier.has(ChangedOverTime.code) and not decides
        case WrongByCalendar():  # a change shows in the months that it spans
            decides = fault.fails and not earlier.fail
            changed = fault.cycle == "month" and earlier.has(ChangedOverTime.code)
            return (changed or earlier.has(fault.code)) and not decides
        case WrongInRange(of_ensemble=True):  # these ranges move with the outcome
            return earlier.fail
        case ReversedProbabilities():
            return all(
                other.of_one_period or other.code == "certain-and-wrong" for other in earlier
            )
        case ReversedNumbers():
            return not earlier.fail
        case NoSkill():
            return earlier.has("reversed")
        case ReplicatesDisagree(slight=True) | ReplicatesWrongTogether():
            return not earlier.has("overconfident")
    return False


def _explains(fault: Fault, earlier: Fault) -> bool:
    """Whether this fault is the cause of an earlier one, which is then not reported."""
    match fault:
        case ReversedProbabilities():
            return not earlier.of_one_period
        case WrongByCalendar():  # the misses of one weekday or season come in runs
            return isinstance(earlier, MissesCluster) and (fault.fails or not earlier.fails)
    return False


def reported(faults: Sequence[Fault]) -> list[Fault]:
    """The faults to report, the most important first. They come in the order of their checks.

    That is a reversal, or the first fault that fails; or, if none does, a lack of skill.
    """
    shown = _Earlier()
    for fault in faults:
        if not _is_hidden(fault, shown):
            shown = _Earlier(other for other in shown if not _explains(fault, other))
            leads = not shown.fail and (fault.fails or isinstance(fault, NoSkill))
            shown.insert(0 if leads or isinstance(fault, ReversedNumbers) else len(shown), fault)
    return shown
