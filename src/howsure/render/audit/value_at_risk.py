"""What a risk desk reads first: the breaches against those due, and the latest Basel zone.

A tail is a stated quantile at or beyond 5% or 95%. A breach is an outcome beyond it.
"""

from collections.abc import Sequence

from howsure.auditing.results import ALL_OUTPUTS, Audit, Result, Tail
from howsure.common.text import capital, counted, level_text
from howsure.forecasts.base import Claim
from howsure.render.blocks import Cell
from howsure.render.names import first_few, result_name
from howsure.stats.backtests import BASEL_DAYS, ZONES
from howsure.stats.rates import TAIL


def states_only_tails(audit: Audit) -> bool:
    """Whether it is a value at risk: quantiles that are all tails, and are no interval's ends."""
    levels = audit.schema.spec.levels
    if not levels or any(Claim(0, level).rare > TAIL for level in levels):
        return False
    has_interval = audit.schema.blank().as_numbers.interval(audit.schema.level) is not None
    return bool(audit.schema.roles.shortfall) or not has_interval


def current_zone(tail: Tail) -> str:
    """That of the latest days; without a time, of all the rows."""
    return tail.latest_zone or tail.zone


def leading_tail(result: Result) -> Tail:
    """That in the worst zone now, and of those the rarest."""
    return min(
        result.tails, key=lambda tail: (-ZONES.index(current_zone(tail)), Claim(0, tail.level).rare)
    )


def breaches_headline(audit: Audit) -> str:
    """For one forecast, its counts and zone. For several, or for groups, who is in which zone."""
    if not states_only_tails(audit):
        return ""
    results = [result for result in audit.results if result.tails and result.output != ALL_OUTPUTS]
    whole = [result for result in results if result.group is None]
    if len(whole) > 1:
        return _who_is_in_each_zone(audit, whole, ZONES)
    tail = leading_tail(whole[0])
    text = (
        f"Its {level_text(tail.level)} quantile was breached {counted(tail.breaches, 'time')}, "
        f"against {tail.expected:,.1f} due"
    )
    if has_earlier_rows(tail):
        text += f". The {_latest_span(audit, tail)} are {tail.latest_zone}: {_latest_count(tail)}."
    else:
        text += f": the zone is {tail.zone}."
    groups = [result for result in results if result.group is not None]
    return f"{text} {_who_is_in_each_zone(audit, groups, ZONES[1:])}".rstrip()


def _who_is_in_each_zone(audit: Audit, results: Sequence[Result], zones: Sequence[str]) -> str:
    """The worst zone first."""
    lists = []
    for zone in reversed(zones):
        names = [result_name(r) for r in results if current_zone(leading_tail(r)) == zone]
        if names:
            lists.append(f"{zone}: {first_few(names, '; ', most=3)}.")
    if not lists:
        return ""
    opening = "Over all the rows"
    if audit.schema.roles.time:
        opening = f"In the last {BASEL_DAYS} {'days' if audit.daily else 'times'}"
    return " ".join([f"{opening},", lists[0], *map(capital, lists[1:])])


def breach_tiles(audit: Audit, result: Result) -> list[tuple[str, Cell]]:
    tail = leading_tail(result)
    due = f"{tail.expected:,.1f} due {tail.side} {level_text(tail.level)}"
    zone = ("Zone", Cell(tail.zone, "over all the rows"))
    if has_earlier_rows(tail):
        latest = Cell(current_zone(tail), _latest_count(tail))
        zone = (capital(_latest_span(audit, tail)), latest)
    return [("Breaches", Cell(f"{tail.breaches:,}", due)), zone]


def has_earlier_rows(tail: Tail) -> bool:
    return tail.latest_rows is not None and tail.latest_rows < tail.rows


def _latest_span(audit: Audit, tail: Tail) -> str:
    is_of_days = audit.daily and tail.latest_rows == BASEL_DAYS
    return f"last {tail.latest_rows:,} {'days' if is_of_days else 'rows'}"


def _latest_count(tail: Tail) -> str:
    assert tail.latest_rows is not None
    due = tail.expected * tail.latest_rows / tail.rows
    return f"{tail.latest_breaches:,} against {due:,.1f} due"
