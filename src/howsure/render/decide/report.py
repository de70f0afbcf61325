"""A rule as blocks: its thresholds, how to read them, and what they rest on."""

from collections.abc import Iterator
from functools import partial

from howsure.common.text import counted, percent
from howsure.data.left_out import DEPENDS_ON_FORECAST, missing_at_random_remedy
from howsure.deciding.costs.model import AnyRule, CostRule
from howsure.deciding.model import Calls, Decision, Diagnosis, RuleModel
from howsure.render.blocks import (
    ROW_NAMES,
    Answer,
    Cell,
    Chart,
    Charts,
    ColumnHead,
    EntryLimit,
    Heading,
    Paragraph,
    ReportBlock,
    ReportContent,
    Sentence,
    TableBlock,
    sentences,
)
from howsure.render.decide.answer import (
    GOAL_WORDS,
    UNIT_WORDS,
    exact_number,
    has_several_decisions,
    observed_percent,
    obstacle,
    probabilities_called,
    promised_percent,
    rule_answer,
)
from howsure.render.decide.costs import cost_answer, cost_blocks, what_calls_mean
from howsure.render.screen import LINES_FOR_ONE_MODEL, at_most

_DECISIONS = EntryLimit(text=200, page=200)
_LINES_OF_WARNINGS = 3  # above the report: the rows skipped, and the groups in which it abstains


def full_rule(rule: AnyRule, apply_command: str | None) -> ReportContent:
    blocks = list(_blocks(rule, apply_command, _DECISIONS, terse=False))
    return ReportContent("rule", "", rule.schema.roles, _answer(rule), blocks)


def short_rule(rule: AnyRule, apply_command: str | None, room: int) -> ReportContent:
    """The same, with fewer groups. `screen.py` explains `room`."""
    blocks = list(_blocks(rule, apply_command, at_most(2 * room + 2), terse=room == 0))
    lines = LINES_FOR_ONE_MODEL - _LINES_OF_WARNINGS
    return ReportContent("rule", "", rule.schema.roles, _answer(rule), blocks, lines)


def _answer(rule: AnyRule) -> Answer:
    return cost_answer(rule) if isinstance(rule, CostRule) else rule_answer(rule)


def _blocks(
    rule: AnyRule, apply_command: str | None, limit: EntryLimit, terse: bool
) -> Iterator[ReportBlock]:
    """A `terse` report leaves out the evidence, and each group's reason to abstain."""
    if isinstance(rule, CostRule):
        yield from cost_blocks(rule, limit, terse)
        meaning, charts_title = what_calls_mean(rule, terse), "What other costs would give"
    else:
        if has_several_decisions(rule):
            yield Heading("Where to act")
            yield _thresholds_table(rule, limit)
            if not terse:
                yield Paragraph(list(_obstacles(rule)), limit=limit)
        meaning, charts_title = _what_acting_means(rule), "What acting on more rows costs"
    yield Paragraph(sentences(_rows_left_out(rule, terse)), topic="Left out", prominent=True)
    meaning += _novel_rows(rule, terse)
    if terse:
        meaning += " --full prints the rest."
    yield Paragraph(sentences(meaning), topic="The call", prominent=True)
    yield Charts(charts_title, partial(_charts, rule))
    if not terse:
        yield Paragraph(sentences(_evidence(rule)), topic="Evidence")
    if apply_command is not None and rule.acting:
        yield Paragraph(sentences("Saved. To use it on new forecasts:"), commands=[apply_command])
    elif apply_command is not None:
        yield Paragraph(sentences("Nothing was written. Any earlier rule is still in its file."))


def _charts(rule: AnyRule) -> list[Chart]:
    from howsure.render.decide.charts import rule_charts

    return rule_charts(rule)


def _novel_rows(rule: AnyRule, terse: bool) -> str:
    """What it does with them, and how those among the past rows count; after a space."""
    if rule.novelty is None:
        return ""
    if terse:
        return " It never acts on a novel row."
    text = " It never acts on a novel row, whose features are unlike these rows'."
    novel = sum(diagnosis.novel for _, diagnosis in rule.diagnosed)
    if not novel:
        return text
    if isinstance(rule, CostRule):
        handling = "are not costed" if rule.costs.review is None else "count as reviews"
    else:
        handling = "count as not acted on"
    share = percent(novel / sum(decision.rows for decision in rule.decisions))
    return f"{text} The {share} of these that are novel {handling}."


def _obstacles(rule: RuleModel) -> Iterator[Sentence]:
    for decision, diagnosis in rule.diagnosed:
        if text := obstacle(rule, diagnosis):
            yield Sentence(text, about=decision.name)


def _rows_left_out(rule: AnyRule, terse: bool) -> str:
    """Every row that was not used, and what those that could change the result did to it."""
    texts = list(rule.notes)
    without_outcome = sum(diagnosis.without_outcome for diagnosis in rule.diagnoses)
    unscored = sum(diagnosis.unscored for diagnosis in rule.diagnoses)
    if counted_against := without_outcome + unscored:
        assert rule.left_out is not None
        scored = sum(decision.rows for decision in rule.decisions)
        share = percent(counted_against / (counted_against + scored))
        forecasts = counted(counted_against, "forecast")
        if isinstance(rule, CostRule):
            texts.append(f"The intervals allow for any outcome of {forecasts} ({share}).")
            if terse:
                return " ".join(texts)
            decisive = True
        else:
            texts.append(f"The test counts {forecasts} ({share}) against the promise.")
            decisive = any(diagnosis.decisive for diagnosis in rule.diagnoses)
        if without_outcome and rule.left_out.depends_on_forecast:
            texts.append(DEPENDS_ON_FORECAST)
        if decisive:
            if isinstance(rule, RuleModel) and not rule.acting:
                texts.append("They could overturn the rule that the other rows give.")
            texts.append(missing_at_random_remedy(rule.schema, rule.left_out.empty_columns))
    return " ".join(texts)


def _what_acting_means(rule: RuleModel) -> str:
    promise = rule.promise
    if promise.within is not None:
        miss = exact_number(promise.within)
        return f"A forecast is wrong where its centre misses the outcome by more than {miss}."
    scale = " The threshold runs from 0 to 1." if rule.schema.roles.scales else ""
    if promise.goal != "max_error":
        return f"To act on a row is to flag it as an event.{scale}"
    if promise.each_side:
        return f"Each row is on its likelier side, of which the rule acts on a share.{scale}"
    if promise.either_side:
        return f"The call is the likelier side: a --prob of 0.02 is a sure 'no'.{scale}"
    if not rule.schema.two_sided:
        return f"The call is the likeliest answer, and the confidence is its probability.{scale}"
    text = f"Only a high --prob acts. Acting is wrong where the outcome is 'no'.{scale}"
    if rule.either_side_share is not None:
        about = "about " if has_several_decisions(rule) else ""
        text += (
            " If 0.02 is a sure 'no', and not an answer that is likely wrong, add "
            f"--either-side to act on {about}{percent(rule.either_side_share)} of rows."
        )
    return text


def _evidence(rule: AnyRule) -> str:
    roles = rule.schema.roles
    text = f"From {counted(sum(decision.rows for decision in rule.decisions), 'row')}"
    if not (roles.time or roles.cluster):
        text += ", taken as independent (no --time or --cluster)"
    if isinstance(rule, CostRule):
        return f"{text}. A cost holds for new rows like these, at the same base rate."
    effective_rows = rule.decisions[0].effective_rows
    may_be_worth_less = roles.time or roles.cluster or roles.weight or rule.schema.case_keys
    if may_be_worth_less and effective_rows and not has_several_decisions(rule):
        if rule.promise.goal == "min_recall":
            tested = "their events"
        else:
            tested = "those acted on" if rule.acting else "they"
        text += f"; {tested} are worth {counted(effective_rows, 'independent one')}"
    return f"{text}. A promise holds for new rows like these, taken together."


def _thresholds_table(rule: RuleModel, limit: EntryLimit) -> TableBlock:
    """A row for each decision, those that act first."""
    by_side = any(diagnosis.yes_calls for diagnosis in rule.diagnoses)
    acting_first = sorted(rule.diagnosed, key=lambda pair: pair[0].threshold is None)
    rows = []
    for decision, diagnosis in acting_first[: limit.page]:
        row = [Cell(decision.name), Cell(f"{decision.rows:,}")]
        if decision.threshold is not None and decision.observed is not None:
            threshold = exact_number(decision.threshold)
            if decision.side:
                threshold = probabilities_called(decision.side, decision.threshold)
            row += [
                Cell(threshold),
                Cell(percent(decision.share)),
                Cell(observed_percent(decision.observed)),
            ]
        else:
            reason = _reason_to_abstain(decision, diagnosis)
            row += [Cell("abstains", mark="unsure"), Cell("0%"), Cell(reason)]
        if by_side:
            row += [_error_cell(diagnosis.yes_calls), _error_cell(diagnosis.no_calls)]
        rows.append(row)
    names = ["rows", "threshold", "acts on", GOAL_WORDS[rule.promise.goal].rate]
    if rule.promise.each_side:
        names[1:3] = ["probability", "share of side"]
    if by_side:
        names += ["of 'yes'", "of 'no'"]
    heads = [ROW_NAMES, *map(ColumnHead, names)]
    return TableBlock(
        "Thresholds", heads, rows, limit=limit, total_rows=len(rule.decisions), compact=True
    )


def _reason_to_abstain(decision: Decision, diagnosis: Diagnosis) -> str:
    if few_units := diagnosis.few_units:
        return f"only {counted(few_units.count, UNIT_WORDS[few_units.role])}"
    if diagnosis.recent_change:
        return "changed lately"
    if diagnosis.looks_reversed:
        return "looks reversed"
    return "" if decision.best is None else f"could promise {promised_percent(decision.best)}"


def _error_cell(calls: Calls | None) -> Cell:
    if calls is None:
        return Cell("")
    return Cell("no calls" if calls.error is None else observed_percent(calls.error))
