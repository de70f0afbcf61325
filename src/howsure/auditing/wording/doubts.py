"""Why the rows allow no pass, and how many would settle it.

A *doubt* is one such reason, and its `growth` is the factor by which the rows must grow to settle
it; None if more would not. A *gap* is an observed rate less the stated one, and the *tolerance* is
the largest that a pass allows. A *claim* is a stated quantile or central interval, and its `rare`
is the stated rate of breaches. A *role* says which column holds what, such as the time or the
cluster. With a time, the independent units are *stretches*: runs of consecutive times. The evidence
*leans* toward a fail if an estimate is past its limit, though its interval is not.
"""

import math

from howsure.auditing.findings import faults
from howsure.auditing.findings.faults import Doubt
from howsure.auditing.findings.labels import claim_name
from howsure.auditing.wording.faults import Description, MessageContext
from howsure.auditing.wording.rates import how_often
from howsure.auditing.wording.readings import stretches_text
from howsure.common.durations import DAY
from howsure.common.text import counted, few_digits, level_text, percent, points, roughly
from howsure.data.schema import Schema
from howsure.forecasts.base import EventName
from howsure.roles import flag
from howsure.stats.estimates import FEWEST_UNITS

_LONGEST_WAIT = 20 * 365.25 * DAY  # a longer record is given only as a multiple
_WIDEST_TOLERANCE = 0.1  # that is suggested


def describe_doubt(doubt: Doubt, context: MessageContext) -> Description:
    """A message on why there is no pass and what would settle that, and a remedy."""
    sentences = [_reason(doubt), _what_would_settle(doubt, context)]
    if isinstance(doubt, faults.TooFewUnits | faults.OutcomeNeverVaries | faults.GapUndecided):
        sentences.append(_guessed_roles(context.plan.schema))
    return Description(" ".join(filter(None, sentences)), _remedy(doubt, context))


def _reason(doubt: Doubt) -> str:
    """Why this doubt allows no pass, in words and with its figures."""
    match doubt:
        case faults.TooFewUnits(units=units):
            evidence = (
                stretches_text(units)
                if doubt.of_time
                else f"{counted(units, 'independent unit')} of evidence"
            )
            return (
                f"Its calibration gap is {points(doubt.gap)}, but there "
                f"{'is' if units == 1 else 'are'} only {evidence}, and a pass needs {FEWEST_UNITS}."
            )
        case faults.OutcomeNeverVaries():
            return f"It is always certain{_for(doubt.event)}, which no number of rows can confirm."
        case faults.GapUndecided():
            return (
                f"Its calibration gap{_for(doubt.event)} is {points(doubt.gap)}, and could be up "
                f"to {points(min(doubt.upper_bound, 1))}. A pass needs under "
                f"{points(doubt.tolerance)}."
            )
        case faults.TailUndecided(claim=claim):
            return (
                f"Its {claim_name(claim)} could be breached {percent(doubt.upper_bound)} of the "
                f"time, against {level_text(claim.rare)} stated. A pass must rule out "
                f"{few_digits(doubt.multiple, 2)} times as often."
            )
        case faults.OffAsRecorded():
            return (
                f"As recorded, {how_often(doubt.rate)}. If the outcomes are exact counts, that is "
                "a fault; if they are rounded, it need not be."
            )
        case faults.ShortfallUndecided():
            return "Too few outcomes lie in its tail to judge its shortfall."
        case faults.RangeUndecided():
            return (
                "In some range of its forecasts, the gap could lie on either side of the "
                f"tolerance of {points(doubt.tolerance)}."
            )
        case faults.PartUndecided():
            return "It is off in a part of its rows, perhaps by enough to fail."
    raise NotImplementedError(f"{type(doubt).__name__} has no wording")


def _for(event: EventName | None) -> str:
    return "" if event is None else f" for {event}"


def _what_would_settle(doubt: Doubt, context: MessageContext) -> str:
    """A sentence on how much more data would give a verdict; empty if more would not help.

    With a time, that is a longer record: more rows at the same times would not help.
    """
    needed, stretches = doubt.rows_needed(context.sample.rows), context.sample.stretches
    if doubt.growth is None:
        return ""
    of_time = isinstance(doubt, faults.TooFewUnits) and doubt.of_time
    has = "" if of_time or stretches is None else f"It has {stretches_text(stretches)}. "
    if needed is None:
        return f"{has}A pass would take more data than is likely to come."
    times = few_digits(doubt.growth, 2)
    if stretches is None:
        return f"About {needed:,} rows like these, {times} times as many, would settle it."
    if context.time_spanned is None or context.time_spanned * doubt.growth > _LONGEST_WAIT:
        return f"{has}A record {times} times as long would settle it."
    length = _length_text(context.time_spanned * doubt.growth)
    return f"{has}About {length} of outcomes, {times} times as long, would settle it."


def _length_text(microseconds: float) -> str:
    """A length of time, rounded, in hours, days, weeks or years as suits its size."""
    days = microseconds / DAY
    if days < 2:
        return counted(roughly(days * 24), "hour")
    if days < 21:
        return counted(roughly(days), "day")
    return (
        counted(roughly(days / 7), "week")
        if days < 2100
        else counted(roughly(days / 365.25), "year")
    )


def _remedy(doubt: Doubt, context: MessageContext) -> str:
    """What the user can do about the doubt.

    Where no likely number of rows would settle it and nothing leans, it suggests the least
    tolerance that would pass (`passes_at`), rounded up, if that is small enough.
    """
    if isinstance(doubt, faults.GapUndecided) and doubt.delay_would_settle:
        return (
            "Its errors run on in time, and were taken to overlap. Say how long outcomes take with "
            "--delay: if each is known before the next forecast, --delay 0 would settle it."
        )
    if isinstance(doubt, faults.OffAsRecorded) and doubt.growth is None:
        return (
            "For counts, repair it or state whole numbers. Otherwise give the outcomes unrounded."
        )
    out_of_reach = doubt.growth is not None and doubt.rows_needed(context.sample.rows) is None
    if out_of_reach and not context.shown.leans and context.shown.passes_at < _WIDEST_TOLERANCE:
        tolerance = math.ceil(context.shown.passes_at * 1000 + 1e-6) / 1000
        return f"If that is close enough for your use, --tolerance {tolerance:g} would pass it."
    if out_of_reach and context.shown.leans:
        return "Treat it as miscalibrated, and repair it."
    if out_of_reach:
        return "Rely on it no further than that bound, and audit again as outcomes come in."
    return "Gather outcomes of new days or cases, not copies, and audit again."


def _guessed_roles(schema: Schema) -> str:
    """A sentence on the roles that were guessed from a column's name; empty if none were.

    A role cuts the evidence into units, so a wrong guess can be what blocks a verdict.
    """
    names = [f"{flag(role)} {schema.roles.names(role)[0]!r}" for role in schema.guessed]
    if not names:
        return ""
    return (
        f"This rests on {' and '.join(names)}, guessed from the name alone: if that is wrong, "
        f"turn it off, as in {flag(schema.guessed[0])} ''."
    )
