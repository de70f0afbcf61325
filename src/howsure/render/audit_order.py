"""The order and the short names in which text, charts and tables list an audit."""

from dataclasses import replace

from howsure.auditing.results import Audit, Comparison, Result
from howsure.render import phrases

# In a group these findings are the rule, and its row in the table tells them.
ROUTINE_IN_GROUPS = ("thin-evidence", "missing-outcomes", "no-skill")


def whole_and_groups(audit: Audit) -> tuple[list[Result], list[Result]]:
    """Models best first, or outputs in their own order; and groups, worst first."""
    whole = [result for result in audit.results if result.group is None]
    groups = phrases.worst_first([result for result in audit.results if result.group is not None])
    return (whole if len(audit.schema.outputs) > 1 else phrases.ranked(audit, whole)), groups


def row_name(result: Result) -> str:
    """Without the names of the grouping columns, which a heading gives once."""
    values = [value or "(empty)" for value in (result.group or {}).values()]
    return ", ".join(filter(None, (*values, phrases.result_name(replace(result, group=None)))))


def leads(audit: Audit) -> list[Comparison]:
    """The comparisons turned so that `value` is the lead of `b` over `a`, real ones first."""
    return sorted(map(_as_lead, audit.comparisons), key=lambda each: not each.real)


def _as_lead(each: Comparison) -> Comparison:
    if not each.value < 0:
        return each
    low, high = (None if end is None else -end for end in (each.high, each.low))
    return replace(each, a=each.b, b=each.a, value=-each.value, low=low, high=high)
