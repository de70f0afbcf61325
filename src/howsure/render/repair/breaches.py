"""The breaches of a value at risk, before its repair and after."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from howsure.auditing.results import Tail
from howsure.common.text import counted, level_text
from howsure.render.audit.value_at_risk import states_only_tails
from howsure.render.blocks import (
    ROW_NAMES,
    Cell,
    ColumnHead,
    EntryLimit,
    Paragraph,
    Sentence,
    TableBlock,
)
from howsure.render.names import joined, model_and_output
from howsure.repairs.story import HoldoutAudit

_IN_THE_ANSWER = EntryLimit(text=3, page=3, rest="see the table of breaches")


class _TailChange(NamedTuple):
    name: str
    before: Tail
    after: Tail


def repairs_only_tails(checks: Sequence[HoldoutAudit]) -> bool:
    return any(check.before and states_only_tails(check.before) for check in checks)


def hidden_metrics(checks: Sequence[HoldoutAudit]) -> tuple[str, ...]:
    """A value at risk is read by its breaches, and states no interval to give these figures of."""
    return ("coverage", "width") if repairs_only_tails(checks) else ()


def _tail_changes(checks: Sequence[HoldoutAudit]) -> Iterator[_TailChange]:
    for check in checks if repairs_only_tails(checks) else ():
        repaired = check.distribution or check.after
        if check.before is None or repaired is None:
            continue
        tails_after = {
            (result.output, tail.level): tail
            for result in repaired.results
            if result.group is None
            for tail in result.tails
        }
        for result in check.before.results:
            for tail in result.tails if result.group is None else ():
                if after := tails_after.get((result.output, tail.level)):
                    yield _TailChange(model_and_output(check.model, result.output), tail, after)


def _most_breached_first(checks: Sequence[HoldoutAudit]) -> list[_TailChange]:
    return sorted(
        _tail_changes(checks), key=lambda tail: -tail.after.breaches / tail.after.expected
    )


def breaches_paragraph(checks: Sequence[HoldoutAudit]) -> Paragraph:
    texts = [
        Sentence(
            f"Its {level_text(before.level)} quantile was breached "
            f"{counted(before.breaches, 'time')} before, against {before.expected:,.1f} due; "
            f"{after.breaches:,} after, against {after.expected:,.1f}.",
            name,
        )
        for name, before, after in _most_breached_first(checks)
    ]
    return Paragraph(texts, topic="Breaches", limit=_IN_THE_ANSWER, page_only=True)


def breaches_table(checks: Sequence[HoldoutAudit], limit: EntryLimit) -> TableBlock:
    rows = [
        [
            Cell(joined(name, f"{before.side} {level_text(before.level)}")),
            *(Cell(f"{tail.breaches:,} ({tail.expected:,.1f} due)") for tail in (before, after)),
        ]
        for name, before, after in _most_breached_first(checks)
    ]
    columns = [ROW_NAMES, ColumnHead("before"), ColumnHead("after")]
    return TableBlock("Breaches", columns, rows, limit=limit, compact=True)
