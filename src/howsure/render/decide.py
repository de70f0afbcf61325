"""A rule as blocks: where to act, what is promised there, and what that rests on."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from howsure.common.text import counted, percent
from howsure.data.left_out import DEPENDS_ON_FORECAST, missing_at_random_remedy
from howsure.deciding.model import Calls, Decision, Diagnosis, RuleModel
from howsure.forecasts.base import Ability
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
from howsure.repairs.split import FEWEST_TO_PROMISE

if TYPE_CHECKING:
    from howsure.render.plots.charts import Chart

_ROWS = Limit(200, 200)
_MEASURES = {
    "chance": "stated chance of staying that close",
    "spread": "stated standard deviation",
    "width": "width between the outermost bounds",
}
_UNITS = {"cluster": "cluster", "time": "time stamp"}
_GOALS = {
    "max_error": ("error", "at most {} of {} are wrong"),
    "min_precision": ("precision", "at least {} of {} are events"),
    "min_recall": ("recall", "at least {} of all events are among {}"),
}


def rule_document(rule: RuleModel, use: str | None = None, terse: bool = False) -> Document:
    """A `terse` one is for a screen that has no room for the evidence or the groups' reasons."""
    blocks = list(_blocks(rule, use, terse))
    return Document("rule", "", rule.schema.roles, _answer(rule), blocks)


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
    (first, diagnosis), *_ = rule.diagnosed
    assured = f"{_exact(rule.promise.assurance)} assurance"
    if not rule.acting:
        told = f"No threshold gives {assured} that {_promised(rule, 'the rows acted on')}."
        reason = _obstacle(rule, diagnosis) or ("" if diagnosis.decisive else _instead(rule, first))
        steps = [Paragraph([Sentence(reason)], topic="What to do")]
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
        if diagnosis.yes_calls and diagnosis.no_calls:
            promised += f" {_side('yes', diagnosis.yes_calls)} {_side('no', diagnosis.no_calls)}"
    return Answer("pass", "Safe rule", told, [Paragraph([Sentence(promised)], topic="Its promise")])


def _side(call: str, calls: Calls) -> str:
    if calls.error is None:
        return f"It never acts on a '{call}'" + (
            ", so it catches no event." if call == "yes" else "."
        )
    return f"Of its {counted(calls.rows, f'{call!r} call')}, {_seen(calls.error)} were wrong."


def _obstacle(rule: RuleModel, diagnosis: Diagnosis) -> str:
    """Why it abstains, where the reason is not just too many errors or too few rows."""
    if few := diagnosis.few_units:
        what = "events" if rule.promise.goal == "min_recall" else "rows"
        unit = _UNITS[few.role]
        return (
            f"The {what} come from only {counted(few.count, unit)}, and a new {unit} may be unlike "
            f"them all. Decide on {FEWEST_TO_PROMISE} or more."
        )
    if change := diagnosis.recent_change:
        return (
            f"The latest rows refute it: from {rule.schema.roles.names('time')[0]!r} = "
            f"{change.since} on, the {_GOALS[rule.promise.goal][0]} is {_seen(change.observed)}, "
            f"against {_seen(change.earlier)} before. Find what changed, and decide on the rows "
            "since then."
        )
    if not diagnosis.looks_reversed:
        return ""
    if rule.promise.goal != "max_error":
        return (
            "The score looks reversed: the higher it is, the rarer the event. If it is the "
            "probability of the other outcome, name that one with --positive."
        )
    reason = "The score looks reversed: the surer it says it is, the more often it is wrong."
    if rule.schema.can(Ability.EVENT) and not rule.promise.either_side:
        reason += " If higher means less sure, turn it round, as 1 − score."
    return reason


def _left_out(rule: RuleModel) -> str:
    """Every row that was not used, and what those that could break a promise did to it."""
    sentences, schema = rule.notes, rule.schema
    without_outcome = sum(diagnosis.without_outcome for diagnosis in rule.diagnoses)
    unscored = sum(diagnosis.unscored for diagnosis in rule.diagnoses)
    if against := without_outcome + unscored:
        assert rule.left_out is not None
        share = against / (against + sum(decision.rows for decision in rule.decisions))
        rows = f"{counted(against, 'forecast')} ({percent(share)})"
        sentences.append(f"The test counts {rows} against the promise.")
        if without_outcome and rule.left_out.depends_on_forecast:
            sentences.append(DEPENDS_ON_FORECAST)
        if any(diagnosis.decisive for diagnosis in rule.diagnoses):
            if not rule.acting:
                sentences.append("They could overturn the rule that the other rows give.")
            sentences.append(missing_at_random_remedy(schema, rule.left_out.empty_columns))
    return " ".join(sentences)


def _instead(rule: RuleModel, decision: Decision) -> str:
    name = _GOALS[rule.promise.goal][0]
    told = "These rows support no promise."
    if decision.best is not None:
        told = f"The best {name} that these rows could promise is {_exact(decision.best)}."
    if decision.rows_needed is None:
        return f"{told} Nothing here suggests that more rows would do."
    return f"{told} About {decision.rows_needed:,} rows like these might do."


def _blocks(rule: RuleModel, use: str | None, terse: bool) -> Iterator[Block]:
    if rule.decisions[0].name:
        yield Heading("Where to act")
        yield _table(rule)
    if rule.decisions[0].name and not terse:
        obstacles = (Sentence(_obstacle(rule, why), each.name) for each, why in rule.diagnosed)
        yield Paragraph([obstacle for obstacle in obstacles if obstacle.text], limit=_ROWS)
    yield Paragraph([Sentence(_left_out(rule))], topic="Left out", prominent=True)
    reading = f"{_reading(rule)} --full prints the rest." if terse else _reading(rule)
    yield Paragraph([Sentence(reading)], topic="The call", prominent=True)
    yield Charts("What acting on more rows costs", partial(rule_charts, rule))
    if not terse:
        yield Paragraph([Sentence(_evidence(rule))], topic="Evidence")
    if use is not None and rule.acting:
        yield Paragraph([Sentence("Saved. To use it on new forecasts:")], commands=[use])
    elif use is not None:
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
        return f"The call is the likelier side: a --prob of 0.02 is a sure 'no'.{scale}"
    if rule.schema.two_sided:
        reading = f"Only a high --prob acts. Acting is wrong where the outcome is 'no'.{scale}"
        if rule.either_side_share is not None:
            reading += (
                " If 0.02 is a sure 'no', and not an answer that is likely wrong, add "
                f"--either-side to act on {percent(rule.either_side_share)} of rows."
            )
        return reading
    return f"The call is the likeliest answer, and the confidence is its probability.{scale}"


def _evidence(rule: RuleModel) -> str:
    roles, first = rule.schema.roles, rule.decisions[0]
    told = f"From {counted(sum(each.rows for each in rule.decisions), 'row')}"
    if not (roles.time or roles.cluster):
        told += ", taken as independent (no --time or --cluster)"
    dependent = roles.time or roles.cluster or roles.weight or rule.schema.case_keys
    if dependent and not first.name and first.effective_rows:
        what = "those acted on" if rule.acting else "they"
        what = "their events" if rule.promise.goal == "min_recall" else what
        told += f"; {what} are worth {counted(first.effective_rows, 'independent one')}"
    return f"{told}. A promise holds for new rows like these, taken together."


def _table(rule: RuleModel) -> Table:
    rows, sides = [], any(diagnosis.yes_calls for diagnosis in rule.diagnoses)
    acting_first = sorted(rule.diagnosed, key=lambda pair: pair[0].threshold is None)
    for decision, diagnosis in acting_first[: _ROWS.page]:
        cells = [Cell(decision.name), Cell(f"{decision.rows:,}")]
        if decision.threshold is not None and decision.observed is not None:
            figures = _number(decision.threshold), percent(decision.share), _seen(decision.observed)
            cells += map(Cell, figures)
        else:
            cells += [Cell("abstains", mark="unsure"), Cell("0%"), Cell(_why(decision, diagnosis))]
        if sides:
            cells += map(_side_cell, (diagnosis.yes_calls, diagnosis.no_calls))
        rows.append(cells)
    names = ["rows", "threshold", "acts on", _GOALS[rule.promise.goal][0]]
    if sides:
        names += ["of 'yes'", "of 'no'"]
    columns = [Column("", "<"), *map(Column, names)]
    return Table("Thresholds", columns, rows, limit=_ROWS, count=len(rule.decisions), compact=True)


def _why(decision: Decision, diagnosis: Diagnosis) -> str:
    if few := diagnosis.few_units:
        return f"only {counted(few.count, _UNITS[few.role])}"
    if diagnosis.recent_change:
        return "changed lately"
    if diagnosis.looks_reversed:
        return "looks reversed"
    return "" if decision.best is None else f"could promise {_exact(decision.best)}"


def _side_cell(calls: Calls | None) -> Cell:
    if calls is None:
        return Cell("")
    return Cell("no calls" if calls.error is None else _seen(calls.error))


def rule_charts(rule: RuleModel) -> list["Chart"]:
    from howsure.render.plots.audit import error_by_share
    from howsure.render.plots.charts import Chart, Panel

    promise, panels = rule.promise, []
    for each, curve in zip(rule.decisions, rule.curves, strict=False):
        if curve is None:
            continue
        chosen = None
        if each.threshold is not None and each.observed is not None:
            name = f"threshold {_number(each.threshold)}"
            chosen = name, each.share, promise.on_goal_scale(each.observed)
        recall = promise.goal == "min_recall"
        draw = partial(error_by_share, each.name, curve, promise.max_failure_rate, chosen, recall)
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
