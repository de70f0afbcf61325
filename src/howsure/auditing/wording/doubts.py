"""Why the rows allow no pass, and how many would settle it."""

from howsure.auditing.findings import faults
from howsure.auditing.findings.faults import Doubt
from howsure.auditing.findings.labels import claim_name
from howsure.auditing.wording.faults import Description, MessageContext
from howsure.common.text import counted, few_digits, level_text, percent, points
from howsure.data.schema import Schema
from howsure.forecasts.base import EventName
from howsure.roles import flag
from howsure.stats.estimates import FEWEST_UNITS
from howsure.stats.verdict import MOST_GROWTH


def describe_doubt(doubt: Doubt, context: MessageContext) -> Description:
    message = _reason(doubt, context.rows)
    if not isinstance(doubt, faults.TooFewUnits):
        message += _rows_to_settle(doubt, context.rows)
    if isinstance(doubt, faults.TooFewUnits | faults.OutcomeNeverVaries | faults.GapUndecided):
        message += _guessed_roles(context.plan.schema)
    return Description(
        message, "Gather outcomes of new days or cases, not copies, and audit again."
    )


def _reason(doubt: Doubt, rows: int) -> str:
    match doubt:
        case faults.TooFewUnits(units=units):
            return (
                f"There {'is' if units == 1 else 'are'} only {counted(units, 'independent unit')} "
                f"of evidence. A verdict needs {FEWEST_UNITS}, and so at least "
                f"{doubt.rows_needed(rows):,} rows like these."
            )
        case faults.OutcomeNeverVaries():
            return (
                f"The outcome never varies{_for(doubt.event)}. A pass needs rows of both outcomes."
            )
        case faults.GapUndecided():
            reason = (
                f"Its calibration gap{_for(doubt.event)} is {points(doubt.gap)}, and could lie on "
                f"either side of the tolerance of {points(doubt.tolerance)}."
            )
            if doubt.long_runs:
                reason += (
                    " Its errors come in long runs: see whether it has changed, with howsure "
                    "monitor."
                )
            return reason
        case faults.TailUndecided(claim=claim):
            return (
                f"Its {claim_name(claim)} could be breached {percent(doubt.upper_bound)} of the "
                f"time, against {level_text(claim.rare)} stated. A pass must rule out "
                f"{few_digits(doubt.multiple, 2)} times as often."
            )
        case faults.BreachedAsRecorded(claim=claim):
            return (
                f"As recorded, its {claim_name(claim)} is breached {percent(doubt.observed)} of "
                f"the time, against {level_text(claim.rare)} stated. If the outcomes are exact "
                "counts, that is a fault; if they are rounded, it need not be."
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


def _rows_to_settle(doubt: Doubt, rows: int) -> str:
    if doubt.growth is None:
        return ""
    needed = doubt.rows_needed(rows)
    if doubt.growth >= MOST_GROWTH:
        return f" Settling it would take more than {needed:,} rows like these."
    times = few_digits(doubt.growth, 2)
    return f" About {needed:,} rows like these, {times} times as many, would settle it."


def _guessed_roles(schema: Schema) -> str:
    """A role cuts the evidence into units, so a wrong guess can be what blocks a verdict."""
    names = [f"{flag(role)} {schema.roles.names(role)[0]!r}" for role in schema.guessed]
    if not names:
        return ""
    return (
        f" This rests on {' and '.join(names)}, guessed from the name alone: if that is wrong, "
        f"turn it off, as in {flag(schema.guessed[0])} ''."
    )
