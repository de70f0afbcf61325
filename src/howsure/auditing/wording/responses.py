"""Why a result has its response, in a sentence or two. A run is one training of a model."""

from howsure.auditing.findings.responses import KeepLooking, Outside, Response, Stop
from howsure.auditing.wording.readings import averaging_text, departure_text
from howsure.common.text import percent


def reason_text(response: Response) -> str:
    """The reason for the advice: the rows are unlike the reference, or runs disagree, or agree.

    There is a reading for each output in which runs disagree. A gap, between an observed and a
    stated rate, is suspected if its estimate is past the limit and its interval is not.
    """
    match response:
        case Outside():
            return departure_text(response.comparison)
        case KeepLooking(readings=(reading,)):
            return f"Its {reading.runs} runs disagree: {averaging_text(reading.averaging)}."
        case KeepLooking(readings=readings):
            most = percent(max(reading.share for reading in readings), 0)
            return f"Averaging its runs removes up to {most} of an output's squared error."
        case Stop():
            calibration = "no miscalibration is shown"
            if response.gap_suspected:
                calibration = "its gap could still be chance"
            return (
                f"Its {response.runs} runs agree and {calibration}, so what is left "
                "looks like noise. Agreement is a lower bound: runs can share a blind spot."
            )
