"""A rule as blocks: where to act, what is promised there, and what that rests on."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from howsure.deciding.model import Decision, RuleModel
from howsure.deciding.promise import has_two_sides
from howsure.render.blocks import (
    Answer,
    Block,
    Cell,
    Charts,
    Column,
    Document,
    Heading,
    Limit,
    Paragraph,
    Sentence,
    Table,
)
from howsure.roles import shell_word
from howsure.text import counted, percent

if TYPE_CHECKING:
    from howsure.render.charts import Chart

_ROWS = Limit(200, 200)
_MEASURES = {
    "chance": "stated chance of staying that close",
    "spread": "stated standard deviation",
    "width": "width between the outermost bounds",
}
_GOALS = {
    "max_error": ("error", "at most {} of {} are wrong"),
    "min_precision": ("precision", "at least {} of {} are events"),
    "min_recall": ("recall", "at least {} of all events are among {}"),
}


def rule_document(rule: RuleModel, saved_as: str | None = None) -> Document:
    return Document("rule", "", rule.schema.roles, _answer(rule), list(_blocks(rule, saved_as)))


def _exact(share: float) -> str:
    return percent(share, 8)


def _seen(share: float) -> str:
    return percent(share, 1 if 0.01 <= share <= 0.99 else 2)


def _number(value: float) -> str:
    """With every digit, so that it is the number that was tested."""
    return np.format_float_positional(value, trim="-")


def _where(rule: RuleModel, threshold: str) -> str:
    measure, side = rule.promise.measure(rule.schema), rule.promise.sign(rule.schema)
    return (
        f"the {_MEASURES.get(measure, measure)} is {threshold} or {'more' if side > 0 else 'less'}"
    )


def _promised(rule: RuleModel, rows: str) -> str:
    return _GOALS[rule.promise.goal][1].format(_exact(rule.promise.target), rows)


def _answer(rule: RuleModel) -> Answer:
    first, assured = rule.decisions[0], f"{_exact(rule.promise.assurance)} assurance"
    if not rule.acting:
        told = f"No threshold gives {assured} that {_promised(rule, 'the rows acted on')}."
        steps = [Paragraph([Sentence(_instead(rule, first))], topic="What to do")]
        return Answer("unsure", "No safe rule", told, [] if first.name else steps)
    if first.name:
        told = (
            f"{len(rule.acting):,} of {len(rule.decisions):,} have a safe threshold. "
            f"Act where {_where(rule, 'that')}."
        )
        promised = f"For each on its own, with {assured} {_promised(rule, 'the rows acted on')}."
    else:
        assert first.threshold is not None
        assert first.observed is not None
        told = f"Act where {_where(rule, _number(first.threshold))}: "
        told += f"{percent(first.share)} of {'the weight' if rule.schema.roles.weight else 'rows'}."
        promised = f"With {assured} {_promised(rule, 'those')} ({_seen(first.observed)} were)."
    return Answer("pass", "Safe rule", told, [Paragraph([Sentence(promised)], topic="Its promise")])


def _instead(rule: RuleModel, decision: Decision) -> str:
    name = _GOALS[rule.promise.goal][0]
    told = "These rows support no promise."
    if decision.best is not None:
        told = f"The best {name} that these rows could promise is {_exact(decision.best)}."
    if decision.rows_needed is None:
        return f"{told} Nothing here suggests that more rows would do."
    return f"{told} About {decision.rows_needed:,} rows like these might do."


def _blocks(rule: RuleModel, saved_as: str | None) -> Iterator[Block]:
    if rule.decisions[0].name:
        yield Heading("Where to act")
        yield _table(rule)
    yield Paragraph([Sentence(_reading(rule))], topic="The call", prominent=True)
    yield Charts("What acting on more rows costs", partial(rule_charts, rule))
    yield Paragraph([Sentence(_evidence(rule))], topic="Evidence")
    if saved_as is not None and rule.acting:
        use = f"howsure apply {shell_word(saved_as)} new.csv -o decided.csv"
        yield Paragraph([Sentence("Saved. To use it on new forecasts:")], commands=[use])
    elif saved_as is not None:
        yield Paragraph([Sentence("Nothing was written. Any earlier rule is still in its file.")])


def _reading(rule: RuleModel) -> str:
    promise, roles = rule.promise, rule.schema.roles
    if promise.within is not None:
        miss = _number(promise.within)
        return f"A forecast is wrong where its centre misses the outcome by more than {miss}."
    scale = " The threshold runs from 0 to 1." * bool(roles.scales)
    if promise.goal != "max_error":
        return f"To act on a row is to flag it as an event.{scale}"
    if promise.either_side:
        return (
            "--prob is read as an event's probability, and the call is the likelier side: 0.02 is "
            f"a sure 'no'. If it is the confidence in a call, add --high-only.{scale}"
        )
    if has_two_sides(rule.schema):
        return (
            "--prob is read as the confidence in a call, so a low one is the least sure. If it is "
            f"an event's probability, and 0.02 is a sure 'no', add --either-side.{scale}"
        )
    return f"The call is the likeliest answer, and the confidence is its probability.{scale}"


def _evidence(rule: RuleModel) -> str:
    roles, first = rule.schema.roles, rule.decisions[0]
    told = f"From {counted(sum(each.rows for each in rule.decisions), 'row')}"
    if not (roles.time or roles.cluster):
        told += ", taken as independent (no --time or --cluster)"
    if not first.name and (roles.time or roles.cluster or roles.weight or rule.schema.case_keys):
        what = "those acted on" if rule.acting else "they"
        what = "their events" if rule.promise.goal == "min_recall" else what
        told += f"; {what} are worth {counted(first.effective_rows, 'independent one')}"
    return f"{told}. A promise holds for new rows like these, taken together."


def _table(rule: RuleModel) -> Table:
    rows = []
    for each in sorted(rule.decisions, key=lambda each: each.threshold is None)[: _ROWS.page]:
        if each.threshold is not None and each.observed is not None:
            threshold = Cell(_number(each.threshold))
            rest = [threshold, Cell(percent(each.share)), Cell(_seen(each.observed))]
        else:
            best = "" if each.best is None else f"could promise {_exact(each.best)}"
            rest = [Cell("abstains", mark="unsure"), Cell("0%"), Cell(best)]
        rows.append([Cell(each.name), Cell(f"{each.rows:,}"), *rest])
    names = ("rows", "threshold", "acts on", _GOALS[rule.promise.goal][0])
    columns = [Column("", "<"), *map(Column, names)]
    return Table("Thresholds", columns, rows, limit=_ROWS, count=len(rule.decisions), compact=True)


def rule_charts(rule: RuleModel) -> list["Chart"]:
    from howsure.render.charts import Chart, Panel
    from howsure.render.plots import error_by_share

    promise, panels = rule.promise, []
    for each, curve in zip(rule.decisions, rule.curves, strict=False):
        chosen = None
        if each.threshold is not None and each.observed is not None:
            name = f"threshold {_number(each.threshold)}"
            chosen = name, each.share, promise.as_stated(each.observed)
        recall = promise.goal == "min_recall"
        draw = partial(error_by_share, each.name, curve, promise.most_wrong, chosen, recall)
        panels.append(Panel(each.name, draw))
    reading = (
        "Rows are taken from the surest down. The threshold stops short of where the curve meets "
        "the limit, since these rows may have been lucky."
    )
    return (
        [Chart("error", "How far can it go?", reading, panels, leads=len(panels) < 4)]
        if panels
        else []
    )
