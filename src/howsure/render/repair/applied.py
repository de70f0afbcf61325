"""What `howsure apply` says once it has written its table."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from howsure.common.text import counted, level_text, listed, percent, quoted, roughly
from howsure.forecasts.base import Ability
from howsure.render.lines import safe, wrap, wrap_command
from howsure.render.names import first_few
from howsure.repairs.applying import audit_commands
from howsure.repairs.applying.apply import Usage
from howsure.repairs.applying.new_row_checks import UnusualRows
from howsure.repairs.applying.notices import unbounded_notice
from howsure.repairs.applying.requests import Request
from howsure.repairs.novelty import NoveltyTest, Reason
from howsure.roles import Roles
from howsure.tables.table import Table

_SCALE_WORDS = {
    "percent": "percentages",
    "logits": "logits",
    "log_prob": "logs",
    "odds": "odds",
    "out_of": "scores",
}
_REASONS: dict[Reason, str] = {
    "range": "a number outside its usual range",
    "label": "a new or rare label",
    "empty": "an empty cell",
    "combination": "an unusual value or combination",
}


class SuggestedAudits(NamedTuple):
    """The roles of each audit of the new columns, and what must be said about them."""

    roles: list[Roles]
    caveat: str = ""


def apply_text(
    usage: Usage,
    request: Request,
    table: Table,
    destination: str,
    rows: int,
    fold: bool,
    failed: bool,
) -> str:
    """A command stays on one line, where a script can pick it up, unless told to `fold` it."""
    to_standard_output = destination == "-"
    added = added_text(usage, request)
    if failed:
        added += ", from a repair that failed its check"
    where = "standard output" if to_standard_output else destination
    lines = wrap(f"Wrote {counted(rows, 'row')} to {where}, with {added}.")
    lines += novelty_lines(usage)

    audits, caveat = _suggested_audits(usage, request, table)
    if caveat:
        lines += wrap(caveat)
    if audits and (fault := audit_commands.unreadable_time(table, audits[0])):
        lines += wrap(f"An audit would refuse its times. {fault}")
    elif audits:
        lines += wrap(_invitation_to_audit(usage, table, audits[0]))
        path = "FILE" if to_standard_output else destination
        for roles in audits:
            command = audit_commands.audit_command(roles, table, path)
            lines += wrap_command(command, "  ") if fold else ["  " + safe(command)]
    return "\n".join(lines) + "\n"


def novelty_lines(usage: Usage) -> list[str]:
    """None for a repair without features."""
    if (test := usage.fitted.familiar) is None:
        return []
    novelty = novelty_text(test, usage.unusual, usage.census.total())
    return wrap(f"{novelty} {widening_text(usage)}".rstrip())


def widening_text(usage: Usage) -> str:
    """Empty unless some rows lie beyond the range of the fitted features."""
    unusual = usage.unusual
    if not unusual.beyond_range:
        return ""
    rows = counted(unusual.beyond_range, "row")
    if unusual.sampled < usage.census.total():
        rows = f"about {percent(unusual.beyond_range / unusual.sampled)} of the rows"
    return f"Intervals are widened in {rows}, by how far their numbers lie beyond the fitted range."


def novelty_text(test: NoveltyTest, unusual: UnusualRows, rows: int) -> str:
    """How many of the `rows` are novel, and why. The counts may be from a sample of them."""
    cut = test.last_novel_rank / (test.scores.n + 1)
    meaning = (
        f"A row is novel if its novelty_p is at most {max(cut, 0.01):.2g}, as it is in "
        f"{percent(cut)} of familiar rows. The guarantee may not hold there."
    )
    is_sample = unusual.sampled < rows
    if not unusual.novel:
        which = f"of {counted(unusual.sampled, 'sampled row')}" if is_sample else "of the rows"
        return f"None {which} is novel. {meaning}"
    if is_sample:
        count = f"About {roughly(unusual.novel * rows / unusual.sampled):,}"
        reasons = {key: percent(n / unusual.novel) for key, n in unusual.by_reason.most_common()}
    else:
        count = f"{unusual.novel:,}"
        reasons = {key: f"{n:,}" for key, n in unusual.by_reason.most_common()}
    verb = "is" if count == "1" else "are"
    why = listed([f"{amount} for {_REASONS[reason]}" for reason, amount in reasons.items()])
    return (
        f"{count} of {counted(rows, 'row')} {verb} novel, chiefly in "
        f"{quoted(unusual.chief_features, 4)}: {why}. {meaning}"
    )


def _invitation_to_audit(usage: Usage, table: Table, roles: Roles) -> str:
    absent = audit_commands.lacking(table, audit_commands.outcome_columns(usage.fitted.schema))
    if not absent or roles.truth:
        return "To audit it:"
    columns = first_few([repr(name) for name in absent], ", ")
    return f"To audit it once it has the outcomes, in {columns}:"


def added_text(usage: Usage, request: Request) -> str:
    """What the new columns hold."""
    schema, level = usage.fitted.schema, level_text(float(request.level))
    if not schema.can(Ability.NUMBER):
        text = "repaired probabilities"
        if given_scale := "".join(_SCALE_WORDS[scale] for scale in schema.roles.scales):
            text += f" (from 0 to 1, not {given_scale})"
        if schema.can(Ability.CLASSES):
            text += f" and {level} prediction sets"
        return text
    shortfall = ", and the expected shortfall" if schema.roles.shortfall else ""
    if lone := usage.fitted.lone_quantile:
        quantile = f"the repaired {level_text(lone.quantile)} quantile"
        return f"{quantile}, a {level} {lone.side} bound{shortfall}"
    has_quantiles = request.quantiles or schema.roles.quantile_level
    points = "medians, quantiles" if has_quantiles else "medians"
    joint = "joint " if request.joint else ""
    bounds = "intervals" if request.side == "both" else f"{request.side} bounds"
    return f"{points} and {joint}{level} {bounds}{shortfall}"


def _suggested_audits(usage: Usage, request: Request, table: Table) -> SuggestedAudits:
    fitted, schema = usage.fitted, usage.fitted.schema
    if not schema.can(Ability.NUMBER):
        return SuggestedAudits([audit_commands.probability_roles(schema, table)])
    if schema.roles.shortfall and not fitted.lone_quantile:
        return SuggestedAudits([audit_commands.tail_roles(schema, table)])
    audits = [audit_commands.long_roles(schema, table)] if schema.roles.quantile_level else []
    open_sides = set(_sides_without_a_limit(usage))
    if request.joint and request.side != "both" and open_sides - {request.side}:
        return SuggestedAudits(
            audits, "An audit takes no joint bounds whose other end is infinite."
        )

    can_be_infinite = any(request.side in ("both", side) for side in open_sides)
    infinite_by_part = [
        can_be_infinite and unbounded_notice(fitted, request, [part]) is not None
        for part in usage.parts
    ]
    some_infinite = any(infinite_by_part)
    if some_infinite and all(infinite_by_part):
        caveat = "Infinite intervals hold everything, so there is nothing to audit in them."
        return SuggestedAudits(audits, caveat)
    audits += audit_commands.interval_roles(schema, table, request, finite_only=some_infinite)
    if some_infinite:
        return SuggestedAudits(
            audits,
            "Some intervals are infinite. The audit leaves their rows out, and says nothing of "
            "them.",
        )
    return SuggestedAudits(audits)


def _sides_without_a_limit(usage: Usage) -> Iterator[str]:
    for floor, ceiling in usage.fitted.limits:
        if floor == -math.inf:
            yield "lower"
        if ceiling == math.inf:
            yield "upper"
