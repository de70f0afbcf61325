"""A watched rate in words, and the message of an alarm.

A rate is how often something happens, such as that the interval holds the outcome. Its `level` is
that of its interval or quantile; for calls, it is the probability over which a forecast counts as
predicting the event. Its `condition` says in words which rows it is of, if not all. It is
`unstated` if only the reference, an earlier table from a time when all was well, says what to
expect of it. It is `joint` if the interval must hold all of a row's outputs at once. The log is the
table that is watched.
"""

import math

from howsure.common.text import capital, level_text, percent, rates
from howsure.monitoring.rates import RateKind, Scope, WatchedRate

LAPSED = "It lapsed when the rows stopped."


def subject(rate: WatchedRate) -> str:
    """What the rate counts, and in which rows, as the words before "80% of the time"."""
    phrase = _phrase(rate)
    if not rate.condition:
        return phrase
    return f"Where {rate.condition}, {phrase[0].lower()}{phrase[1:]}"


def _phrase(rate: WatchedRate) -> str:
    """What happens in a row that counts towards this rate, as a clause."""
    match rate.kind:
        case RateKind.COVERAGE if rate.joint:
            return f"The {level_text(rate.level)} band held every output"
        case RateKind.COVERAGE:
            return f"The {level_text(rate.level)} interval held the outcome"
        case RateKind.ABOVE | RateKind.FAR_ABOVE | RateKind.TAIL_ABOVE:
            return f"The outcome fell above {_bound(rate)}"
        case RateKind.BELOW | RateKind.FAR_BELOW | RateKind.TAIL_BELOW | RateKind.MEDIAN:
            return f"The outcome fell below {_bound(rate)}"
        case RateKind.FAR_MISSES:
            return f"The outcome lay {rate.how_far}"
        case RateKind.EVENT:
            return f"{capital(str(rate.event))} happened"
        case RateKind.TOP_CLASS:
            assert rate.event is not None
            return f"Its {rate.event.noun} was right"
        case RateKind.CALLS:
            return (
                f"Taking a forecast over {percent(rate.level)} as a call for {rate.event} and any "
                "other as a call against, its calls were right"
            )
        case RateKind.MISSING:
            return "The outcome was missing"
        case RateKind.SHIFT:
            return f"{rate.name} was {rate.condition}"


def _bound(rate: WatchedRate) -> str:
    if rate.unstated:
        return "the interval"
    return "its median" if rate.level == 0.5 else f"its {level_text(rate.level)} quantile"


def against_stated(rate: WatchedRate, observed: float, stated: float, from_log_start: bool) -> str:
    """The observed rate against the expected one, and where that comes from, as a sentence.

    `Scope.MISSING` is the share of missing outcomes, and `from_log_start` is whether its usual
    value was taken from the start of the log. `Scope.FAR` is the share of outcomes that lie many
    times the stated uncertainty from their forecast.
    """
    if rate.scope is Scope.MISSING:
        source = "at the start of the log" if from_log_start else "in the reference"
    elif rate.unstated:
        source = "expected from the reference"
    elif rate.scope is Scope.FAR:
        source = "expected"
    else:
        source = "stated"
    observed_text, stated_text = rates(observed, math.inf, stated)
    return f"{subject(rate)} {observed_text}, against {stated_text} {source}."


def share_of_rows(share: float) -> str:
    return f"That is {percent(share)} of the rows."


def shared_by_reference(rate_in_reference: float) -> str:
    return f"The reference shares this fault, at {percent(rate_in_reference)}."


def leaves_out(missing_share: float) -> str:
    return f"That leaves out the {percent(missing_share)} of rows with no outcome."
