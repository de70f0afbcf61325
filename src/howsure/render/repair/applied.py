"""What `howsure apply` says once it has written its table."""

from collections.abc import Iterator

from howsure.common.text import counted, level_text
from howsure.forecasts.base import Ability
from howsure.render.phrases import some
from howsure.render.writers.terminal import safe, wrap, wrap_command
from howsure.repairs.applying import audit_commands
from howsure.repairs.applying.apply import Usage
from howsure.repairs.applying.notices import unbounded_notice
from howsure.repairs.applying.requests import Request
from howsure.roles import Roles
from howsure.tables.table import Table

_SCALES = {
    "percent": "percentages",
    "logits": "logits",
    "log_prob": "logs",
    "odds": "odds",
    "out_of": "scores",
}
_NOVELTY = (
    "Where novelty_p is small, the row's features are unlike those that the repair was fitted on, "
    "and its guarantee may not hold. About 1 familiar row in 100 falls under 0.01."
)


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
    schema = usage.fitted.schema
    where = "standard output" if destination == "-" else destination
    added = _added(usage, request) + (", from a repair that failed its check" if failed else "")
    lines = wrap(f"Wrote {counted(rows, 'row')} to {where}, with {added}.")
    lines += wrap(_NOVELTY) if usage.fitted.familiar else []
    caveat, audits = _audits(usage, request, table)
    lines += wrap(caveat) if caveat else []
    if audits and (fault := audit_commands.unreadable_time(table, audits[0])):
        lines += wrap(f"An audit would refuse its times. {fault}")
        audits = []
    if audits:
        absent = audit_commands.lacking(table, audit_commands.outcome_columns(schema))
        later = f" once it has the outcomes, in {some(list(map(repr, absent)), ', ')}"
        lines += wrap(f"To audit it{later if absent and not audits[0].truth else ''}:")
    for roles in audits:
        command = audit_commands.audit_command(
            roles, table, "FILE" if destination == "-" else destination
        )
        lines += wrap_command(command, "  ") if fold else ["  " + safe(command)]
    return "\n".join(lines) + "\n"


def _added(usage: Usage, request: Request) -> str:
    roles, level = usage.fitted.schema.roles, level_text(float(request.level))
    if not usage.fitted.schema.can(Ability.NUMBER):
        given = "".join(_SCALES[scale] for scale in roles.scales)
        scale = f" (from 0 to 1, not {given})" if given else ""
        sets = f" and {level} prediction sets" if usage.fitted.schema.can(Ability.CLASSES) else ""
        return f"repaired probabilities{scale}{sets}"
    if lone := usage.fitted.lone_quantile:
        return f"the repaired {level_text(lone.quantile)} quantile, a {level} {lone.side} bound"
    what = "intervals" if request.side == "both" else f"{request.side} bounds"
    quantiles = ", quantiles" if request.quantiles or roles.quantile_level else ""
    return f"medians{quantiles} and {'joint ' * request.joint}{level} {what}"


def _audits(usage: Usage, request: Request, table: Table) -> tuple[str, list[Roles]]:
    """What must be said about auditing the new columns, and the roles of each audit."""
    fitted, schema = usage.fitted, usage.fitted.schema
    if not fitted.schema.can(Ability.NUMBER):
        return "", [audit_commands.probability_roles(schema, table)]
    audits = [audit_commands.long_roles(schema, table)] if schema.roles.quantile_level else []
    open_ends = list(_open_ends(usage))
    if request.joint and request.side != "both" and any(o != request.side for o in open_ends):
        return "An audit takes no joint bounds whose other end is infinite.", audits
    can_be_infinite = any(request.side in ("both", end) for end in open_ends)
    infinite = [
        can_be_infinite and unbounded_notice(fitted, request, [part]) is not None
        for part in usage.parts
    ]
    if infinite and all(infinite):
        return "Infinite intervals hold everything, so there is nothing to audit in them.", audits
    audits += audit_commands.interval_roles(schema, table, request, finite_only=any(infinite))
    left_out = (
        "Some intervals are infinite. The audit leaves their rows out, and says nothing of them."
    )
    return left_out if any(infinite) else "", audits


def _open_ends(usage: Usage) -> Iterator[str]:
    for floor, ceiling in usage.fitted.limits:
        if floor == -float("inf"):
            yield "lower"
        if ceiling == float("inf"):
            yield "upper"
