"""An audit on one screen. `screen.py` explains `room`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from howsure.auditing.findings.faults import OutOfReference
from howsure.auditing.results import Audit, Result
from howsure.common.text import counted, few_digits, percent
from howsure.render.audit import responses, sections, tables
from howsure.render.audit.advice import remedies, suggested_repair, what_a_fit_repairs
from howsure.render.audit.answer import audit_answer
from howsure.render.audit.findings import (
    FAILING_CODES,
    findings_of,
    main_finding,
    without_routine_findings,
)
from howsure.render.audit.grid import Grid, grid_on_one_screen
from howsure.render.audit.ranking import (
    compares_by_ratio,
    judged,
    leads,
    titled_ranking,
    whole_and_groups,
    worst_first,
)
from howsure.render.audit.tables import ResultColumn
from howsure.render.audit.value_at_risk import states_only_tails
from howsure.render.blocks import (
    BulletList,
    Cell,
    ColumnHead,
    EntryLimit,
    Paragraph,
    ReportBlock,
    ReportContent,
    Sentence,
    TableBlock,
    followed_by,
    sentences,
)
from howsure.render.names import first_few, metric_name
from howsure.render.screen import MOST_ROOM, at_most, first_notes, pointer_to_full, screen_for

_EFFECTIVE_SHARE_WORTH_SAYING = 0.9  # below this, the title says what the rows are worth


def short_audit(audit: Audit, room: int) -> ReportContent:
    whole, groups = whole_and_groups(audit)
    answer = audit_answer(audit, whole, groups)
    groups = [without_routine_findings(group) for group in groups]
    results = judged([*worst_first(whole), *groups])
    screen = screen_for((result.model for result in whole), room)
    answers = responses.response_lines(whole, room)
    blocks = [
        _worst_findings(audit, results, most=max(room - 1, 1)),
        *_figures(audit, whole, groups, screen.table_rows, room),
        Paragraph(answers if room else ()),
        first_notes(audit.notes, room),
        _next_step(audit, results, room, in_place_of_remedy=() if room else answers),
    ]
    return ReportContent("audit", audit.source, audit.schema.roles, answer, blocks, screen.lines)


def _figures(
    audit: Audit, whole: Sequence[Result], groups: Sequence[Result], table_rows: int, room: int
) -> Iterator[ReportBlock]:
    # Where nothing but tails is stated, their backtests say more than any score.
    only_tails = states_only_tails(audit)
    with_scores = room > 2 or not only_tails
    if len(whole) > 1:
        yield _ranking(audit, whole, table_rows)
    elif with_scores:
        yield _leading_scores(audit, whole[0], with_skill=room > 2)
    if room > 3:
        yield sections.legs_summary(whole)
    if only_tails:
        yield tables.short_backtests_table([*whole, *groups], at_most(room + 2))
    if not (groups and with_scores):
        return
    if grid := Grid.of(audit):
        # It shares the screen with the table of models, which has a row for each.
        most_models = max(9 + 3 * room - len(whole), 1)
        yield replace(grid_on_one_screen(grid, most_models), expendable=True)
    else:
        yield replace(_ranking(audit, groups, room + 2), compact=True, expendable=True)


def _worst_findings(audit: Audit, results: Sequence[Result], most: int) -> BulletList:
    """The one that explains the verdict, then each other code once, those that can fail first."""
    ordered = sorted(findings_of(results), key=lambda item: item.finding.code not in FAILING_CODES)
    if main := main_finding(audit, results):
        ordered.insert(0, main)
    entries: dict[str, Paragraph] = {}
    for item in ordered:
        code, result = item.finding.code, item.result
        if code in entries:
            continue
        flags = []
        if code == "wrong-in-slice" and result.slices:
            flags.append(sections.where_flag(result.slices[0], result, audit.schema.roles))
        sentence = item.sentence
        if code == OutOfReference.code:  # it is about the rows, which models often share
            names = (other.sentence.about for other in ordered if other.finding.code == code)
            others = [name for name in dict.fromkeys(names) if name != sentence.about]
            sentence = sentence._replace(also_about=first_few(others, "; "))
        entries[code] = Paragraph([sentence], code, flags)
    hidden_codes = ", ".join(list(entries)[most:])
    return BulletList("", list(entries.values()), limit=EntryLimit(most, most, rest=hidden_codes))


def _leading_scores(audit: Audit, result: Result, with_skill: bool) -> TableBlock:
    keys = list(tables.leading_metrics(audit, [result]))
    keys.insert(1, "brier_of_mean")
    if with_skill and "skill" not in keys:
        keys.append("skill")
    rows = []
    for key in keys:
        if key not in result.metrics:
            continue
        name, value = tables.score_row(audit, result, key)
        if key == "coverage" and (reachable := tables.reachable_coverage([result])) is not None:
            remark = f"its members can reach {percent(reachable)}"
            value = tables.with_remark(value, remark, remark)
        rows.append([name, value])
    title = f"On {counted(result.rows, 'row')}"
    if result.effective_rows < _EFFECTIVE_SHARE_WORTH_SAYING * result.rows:
        title += f", worth {few_digits(result.effective_rows, 2)}"
    return tables.scores_table(title, rows).rounded()


def _ranking(audit: Audit, results: Sequence[Result], most_rows: int) -> TableBlock:
    """Of models, of outputs or of groups."""
    title, results = titled_ranking(audit, results, most_rows)
    shown = results[:most_rows]
    of_groups, several_outputs = results[0].group is not None, len(audit.schema.outputs) > 1
    score, second, gap = tables.leading_metrics(audit, results)

    score_name = "mean gap" if score == "mace" else metric_name(score)
    columns = [
        tables.verdict_column(shown),
        # Each output has units of its own.
        _metric_column(score_name, score, shown, rounded_alike=not several_outputs),
    ]
    if not of_groups and any("brier_of_mean" in result.metrics for result in shown):
        columns.append(_score_of_mean_column(shown))
    columns.append(_metric_column(second, second, shown))
    if not (of_groups or several_outputs) and _scored_on_different_rows(audit, results):
        title += " by relative score, since their own are on different cases"
        columns.insert(2, _metric_column("relative", "relative_score", shown))
    elif audit.baseline is not None and second != "skill" and not of_groups:
        columns.append(_metric_column("skill", "skill", shown))
    columns.append(_metric_column("gap", gap, shown))
    first_codes = [Cell(_first_finding(result)) for result in shown]
    first_findings = ResultColumn(ColumnHead("first finding", "left"), first_codes)
    columns.append(responses.response_column(shown) or first_findings)  # there is room for one

    notes = responses.limit_of_stop(shown)
    if not of_groups and not several_outputs:
        notes += _whether_the_first_is_best(audit, results)
    if not of_groups and second == "coverage":
        notes += sentences(*tables.coverage_caveats(shown))
    return tables.results_table(title, results, columns, at_most(most_rows), notes).rounded()


def _scored_on_different_rows(audit: Audit, models: Sequence[Result]) -> bool:
    """Otherwise their relative scores are in proportion to their scores, and add nothing."""
    proportions = [
        result.metrics[audit.main_score].value / result.metrics["relative_score"].value
        for result in models
        if "relative_score" in result.metrics
    ]
    return bool(proportions) and not math.isclose(min(proportions), max(proportions), rel_tol=0.005)


def _first_finding(result: Result) -> str:
    """Its code. An unsure result has what it shows in place of a finding that says less."""
    code = result.findings[0].code if result.findings and result.judged else ""
    if code in ("", "thin-evidence", "no-skill"):
        return tables.what_is_shown(result) or code
    return code


def _metric_column(
    name: str, key: str, shown: Sequence[Result], rounded_alike: bool = True
) -> ResultColumn:
    metrics = [result.metrics.get(key) for result in shown]
    peers = metrics if rounded_alike else []
    cells = [tables.metric_cell(key, metric, peers) for metric in metrics]
    return ResultColumn(ColumnHead(name), cells)


def _score_of_mean_column(shown: Sequence[Result]) -> ResultColumn:
    """The Brier score of each model's mean run, with the digits of the runs' own."""
    peers = [result.metrics.get("brier") for result in shown]
    means = [result.metrics.get("brier_of_mean") for result in shown]
    cells = [tables.metric_cell("brier", mean, peers) for mean in means]
    return ResultColumn(ColumnHead("of mean"), cells)


def _whether_the_first_is_best(audit: Audit, ranked: Sequence[Result]) -> Iterator[Sentence]:
    if not audit.comparisons:
        yield Sentence("They are not compared on common cases, so the order may mislead.")
        return
    for lead in leads(audit):
        if lead.group is None and {lead.a, lead.b} == {ranked[0].model, ranked[1].model}:
            sentence = sections.lead_sentence(lead, compares_by_ratio(audit))
            yield Sentence(f"{sentence.rounded}.", verbatim=True)
    # A lead of the first over a baseline that comes second has just been given.
    if ranked[1].model != audit.baseline and (better := _real_leads_over_baseline(audit)):
        yield Sentence(f"Shown to beat the baseline: {first_few(better, ', ')}.", verbatim=True)


def _real_leads_over_baseline(audit: Audit) -> list[str]:
    of_whole_table = (lead for lead in leads(audit) if lead.group is None)
    return [lead.b for lead in of_whole_table if lead.real and lead.a == audit.baseline]


def _next_step(
    audit: Audit, results: Sequence[Result], room: int, in_place_of_remedy: Sequence[Sentence]
) -> Paragraph:
    text = pointer_to_full(audit.caveats, room)
    if commands := suggested_repair(audit, results):
        text += f" To repair {what_a_fit_repairs(audit)}:"
    if room < MOST_ROOM:  # then only those that decide the verdict get advice
        results = [result for result in results if result.verdict == audit.verdict]
    advice = in_place_of_remedy or remedies(audit, results)[: max(room, 1)]
    return Paragraph(followed_by(advice, text), commands=commands)
