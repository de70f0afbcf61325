"""One response for each result: `outside`, or else `keep-looking`, or else `stop`, or none.

The response is advice. `outside`: the rows are unlike the reference data. `keep-looking`: runs of
the model disagree, so more data would help. `stop`: they agree and look calibrated, so what is left
looks like noise.

A run is one training of a model. An assessment is all that is known of one stratum: a model's rows
for one output (`track`), in the whole table or in one group. A gap is an observed rate less the
stated one. A doubt, a reason why the rows allow no pass, `leans` toward a fail if an estimate is
past its limit, though its interval is not.
"""

from collections.abc import Sequence
from dataclasses import replace

from howsure.auditing.findings.faults import (
    MISCALIBRATION_CODES,
    GapUndecided,
    OutOfReference,
    ReplicatesDisagree,
)
from howsure.auditing.findings.readings import EpistemicReading
from howsure.auditing.findings.responses import KeepLooking, Outside, Response, Stop
from howsure.auditing.plan import Plan
from howsure.auditing.verdict.assessment import Assessment

# To stop, every gap must be shown to be under this. A smaller bound needs more rows; a larger one
# would let a lack of evidence pass for calibration.
_LARGEST_GAP_BOUND = 0.15


def with_responses(
    assessments: Sequence[Assessment], groups: Sequence[Assessment], plan: Plan
) -> list[Assessment]:
    """The assessments with their responses. A fail in any group rules out an overall `stop`."""
    wrong_in_a_group = {
        (group.track, group.stratum // plan.group_count(grouped=True))
        for group in groups
        if group.judgement.verdict == "fail"
    }
    responded = []
    for assessment in assessments:
        response = _response(assessment)
        is_whole = not assessment.grouped
        wrong = is_whole and (assessment.track, assessment.stratum) in wrong_in_a_group
        if wrong and isinstance(response, Stop):
            response = None
        responded.append(replace(assessment, response=response))
    return responded


def _response(assessment: Assessment) -> Response | None:
    """The first of the three responses that applies, or None.

    The `EpistemicReading` measures how far runs disagree, and `matters` if that is enough to act
    on. `stop` needs all runs to be `distinct`, since copies agree whatever the model knows.
    """
    result = assessment.result
    for fault in result.faults:
        if isinstance(fault, OutOfReference):
            return Outside(fault.comparison)
    runs = next((leg for leg in result.legs if isinstance(leg, EpistemicReading)), None)
    if runs is None:
        return None
    # A slight disagreement is reported only where it has made the runs overconfident.
    reported = assessment.judgement.faults
    if runs.matters or any(isinstance(fault, ReplicatesDisagree) for fault in reported):
        return KeepLooking((runs,))
    if runs.distinct == runs.runs and _looks_calibrated(assessment):
        return Stop(runs.runs, gap_suspected=assessment.judgement.shown.leans)
    return None


def _looks_calibrated(assessment: Assessment) -> bool:
    """Whether no miscalibration is found or suspected, and a large gap would have shown.

    The verdict must not be `withheld` for missing rows. The largest gap over all the rows
    (`GapUndecided`) may lean: that makes no allowance for the number of gaps, and so it happens to
    about one right forecast in ten.
    """
    judgement, result = assessment.judgement, assessment.result
    if judgement.verdict == "fail" or judgement.withheld:
        return False
    if any(fault.code in MISCALIBRATION_CODES for fault in result.faults):
        return False
    if any(doubt.leans and not isinstance(doubt, GapUndecided) for doubt in result.doubts):
        return False
    return judgement.verdict == "pass" or judgement.shown.gap_bound <= _LARGEST_GAP_BOUND


def response_of_all(outputs: Sequence[Assessment], joint: Assessment) -> Response | None:
    """One response for all of a model's outputs: `outside` or `keep-looking` if any has it.

    Of several `outside`, that with the largest departure (`leg`) is kept. To stop, each output
    must, and `joint`, the assessment of the intervals' coverage of all outputs at once, must not
    fail.
    """
    responses = [output.response for output in outputs]
    if outside := [response for response in responses if isinstance(response, Outside)]:
        return max(outside, key=lambda response: response.comparison.leg)
    if looking := [response for response in responses if isinstance(response, KeepLooking)]:
        return KeepLooking(tuple(reading for response in looking for reading in response.readings))
    stops = [response for response in responses if isinstance(response, Stop)]
    if len(stops) < len(responses) or joint.judgement.verdict == "fail":
        return None
    return max(stops, key=lambda stop: stop.gap_suspected)
