"""A cost rule in words and tables: its calls, what they cost, and what they save."""

import math
from collections.abc import Iterator

from howsure.common.text import few_digits, listed, percent
from howsure.deciding.costs.model import CostDecision, CostDiagnosis, CostRule
from howsure.render.blocks import (
    ROW_NAMES,
    Answer,
    Cell,
    ColumnHead,
    EntryLimit,
    Heading,
    Paragraph,
    ReportBlock,
    Sentence,
    TableBlock,
    sentences,
)
from howsure.render.decide.answer import exact_number, has_several_decisions
from howsure.render.digits import rounded_cell
from howsure.repairs.split import FEWEST_TO_PROMISE
from howsure.stats.estimates import Metric

_SHORTAGES = {
    "rows": f"under {FEWEST_TO_PROMISE} rows",
    "events": "no events",
    "non-events": "only events",
}
_COST_HEAD = ColumnHead("cost", under="95% interval", beside=ColumnHead("95% interval"))


def cost_answer(rule: CostRule) -> Answer:
    if not rule.acting:
        headline = f"A cost rule needs {FEWEST_TO_PROMISE} rows or more, with both outcomes."
        if not has_several_decisions(rule) and (too_few := rule.diagnosed[0][1].too_few):
            headline += f" There are {_SHORTAGES[too_few]}."
        return Answer("unsure", "No cost rule", headline)
    if has_several_decisions(rule):
        saving_count = sum(map(_is_shown_to_save, rule.acting))
        headline = (
            f"{len(rule.acting):,} of {len(rule.decisions):,} have thresholds. In "
            f"{saving_count:,}, those are shown to cost less than one call for every row."
        )
        if changed := sum(bool(diagnosis.recent_change) for diagnosis in rule.diagnoses):
            headline += f" In {changed:,}, the cost has risen lately."
        note = "Each cost is for a row, on rows that did not choose it."
        steps = [Paragraph(sentences(note), topic="Their costs")]
    else:
        decision, diagnosis = rule.diagnosed[0]
        headline = _calls(rule, decision)
        steps = [
            Paragraph(sentences(_cost_and_saving(rule, decision)), topic="Its cost"),
            Paragraph(sentences(_change(rule, diagnosis)), topic="Lately"),
        ]
    return Answer("pass", "Lowest-cost rule", headline, steps)


def cost_blocks(rule: CostRule, limit: EntryLimit, terse: bool) -> Iterator[ReportBlock]:
    """A `terse` report leaves out each group's recent change."""
    if has_several_decisions(rule):
        yield Heading("Calls and their costs")
        yield _thresholds_table(rule, limit)
        if not terse:
            changes = [
                Sentence(_change(rule, diagnosis), about=decision.name)
                for decision, diagnosis in rule.diagnosed
                if diagnosis.recent_change
            ]
            yield Paragraph(changes, limit=limit)
    elif rule.acting:
        yield Heading("Beside one call for every row")
        yield _costs_table(rule, rule.decisions[0])


def what_calls_mean(rule: CostRule, terse: bool) -> str:
    costs = rule.costs
    amounts = [f"A miss costs {_amount(costs.miss)}", f"a false alarm {_amount(costs.false_alarm)}"]
    if costs.review is not None:
        amounts.append(f"a review {_amount(costs.review)}")
    text = f"{listed(amounts)}."
    if terse:
        return text
    if costs.review_pays:
        text += " A review is taken to be always right."
    elif costs.review is not None:
        text += " At that price a review never pays."
    text += " To act is to call 'yes' or 'no'."
    return f"{text} Thresholds run from 0 to 1." if rule.schema.roles.scales else text


def _amount(amount: float) -> str:
    return few_digits(amount, 10)


def _calls(rule: CostRule, decision: CostDecision) -> str:
    """Where each call is made, and for what share of the rows."""
    yes, no = decision.threshold, decision.no_below
    assert yes is not None
    assert no is not None
    if yes == 0 or no == math.inf:
        return f"Call {'yes' if yes == 0 else 'no'!r} whatever the probability."
    if no == 0 and yes == math.inf:
        return "Review every row, whatever the probability."
    whole = " of the weight" if rule.schema.roles.weight else " of rows"
    calls = []
    if yes < math.inf:
        share = percent(decision.yes_share) + whole
        calls.append(f"'yes' where the probability is {exact_number(yes)} or more ({share})")
    if no == yes:
        calls.append("'no' elsewhere")
    elif no > 0:
        subject, share = "it", percent(decision.no_share)
        if not calls:
            subject, share = "the probability", share + whole
        calls.append(f"'no' where {subject} is under {exact_number(no)} ({share})")
    text = f"Call {', and '.join(calls)}."
    if no < yes:
        text += f" Review the rest ({percent(max(1 - decision.yes_share - decision.no_share, 0))})."
    return text


def _is_shown_to_save(decision: CostDecision) -> bool:
    saving = decision.saving
    return saving is not None and saving.low is not None and saving.low > 0


def _cost_and_saving(rule: CostRule, decision: CostDecision) -> str:
    assert decision.cost is not None
    assert decision.saving is not None
    assert decision.always_yes is not None
    assert decision.always_no is not None
    text = f"On rows that did not choose it, that costs {_with_interval(decision.cost)} a row."
    if decision.cost.low is None:
        return f"{text} They come from too few clusters or times for an interval."
    call = rule.costs.cheapest_fixed_call(decision.always_yes.value, decision.always_no.value)
    if _is_shown_to_save(decision):
        return f"{text} It saves {_with_interval(decision.saving)} against always {call!r}."
    return f"{text} It is not shown to cost less than always {call!r}."


def _with_interval(metric: Metric) -> str:
    cell = rounded_cell("cost", metric)
    return f"{cell.text} ({cell.under})" if cell.under else cell.text


def _change(rule: CostRule, diagnosis: CostDiagnosis) -> str:
    if (change := diagnosis.recent_change) is None:
        return ""
    return (
        f"It has cost more lately: {few_digits(change.observed, 2)} from "
        f"{rule.schema.roles.names('time')[0]!r} = {change.since} on, against "
        f"{few_digits(change.earlier, 2)} before. Decide on the rows since the change."
    )


def _costs_table(rule: CostRule, decision: CostDecision) -> TableBlock:
    metrics = {
        "this rule": decision.cost,
        "always 'yes'": decision.always_yes,
        "always 'no'": decision.always_no,
    }
    rows = [
        [Cell(name), rounded_cell("cost", metric, [*metrics.values()])]
        for name, metric in metrics.items()
        if metric is not None
    ]
    if rule.costs.review is not None:
        rows.append([Cell("always 'review'"), Cell(_amount(rule.costs.review))])
    return TableBlock("For each row", [ROW_NAMES, _COST_HEAD], rows, compact=True)


def _thresholds_table(rule: CostRule, limit: EntryLimit) -> TableBlock:
    """A row for each decision, those that have thresholds first."""
    names = ["'no' under", "'yes' from"] if rule.costs.review_pays else ["'yes' from"]
    acting_first = sorted(rule.diagnosed, key=lambda pair: pair[0].threshold is None)
    rows = []
    for decision, diagnosis in acting_first[: limit.page]:
        if decision.cost and decision.always_yes and decision.always_no:
            cells = [
                *_threshold_cells(decision)[-len(names) :],
                rounded_cell("cost", decision.cost),
            ]
            for metric in (decision.always_yes, decision.always_no):
                cells.append(Cell(rounded_cell("cost", metric, [decision.cost]).text))
        else:
            reason = _SHORTAGES[diagnosis.too_few] if diagnosis.too_few else ""
            cells = [Cell("abstains", mark="unsure"), *(Cell("") for _ in names[1:])]
            cells += [Cell("–", under=reason), Cell(""), Cell("")]
        rows.append([Cell(decision.name), *cells])
    heads = [ROW_NAMES, *map(ColumnHead, names), _COST_HEAD]
    heads += [ColumnHead("all 'yes'"), ColumnHead("all 'no'")]
    return TableBlock(
        "Calls", heads, rows, limit=limit, total_rows=len(rule.decisions), compact=True
    )


def _threshold_cells(decision: CostDecision) -> list[Cell]:
    """Of "no", and then of "yes"."""
    assert decision.no_below is not None
    assert decision.threshold is not None
    no = {0: "never", math.inf: "always"}.get(decision.no_below)
    yes = {0: "always", math.inf: "never"}.get(decision.threshold)
    return [
        Cell(no or exact_number(decision.no_below)),
        Cell(yes or exact_number(decision.threshold)),
    ]
