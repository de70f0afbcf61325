"""A repair on one screen. `screen.py` explains `room`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from howsure.auditing.results import ALL_OUTPUTS
from howsure.data.schema import Schema
from howsure.render.audit.tables import VALUE_AND_INTERVAL
from howsure.render.blocks import (
    ROW_NAMES,
    BulletList,
    Cell,
    ColumnHead,
    ReportBlock,
    ReportContent,
    TableBlock,
    sentences,
    verdict_cell,
)
from howsure.render.lines import wrap
from howsure.render.names import JOINT_COVERAGE_NOTE, metric_name, model_and_output
from howsure.render.repair import sections, tables
from howsure.render.repair.answer import repair_answer
from howsure.render.repair.breaches import breaches_table, hidden_metrics
from howsure.render.repair.gain import findings_table
from howsure.render.repair.remaining import why_it_fails, worst_trials_first
from howsure.render.repair.tables import BeforeAndAfter
from howsure.render.screen import at_most, screen_for
from howsure.repairs.story import HoldoutAudit, Story, Trial

_MINOR_METRICS = ("width", "log_loss", "accuracy")
_METRICS_IN_A_LINE = 2


def short_repair(
    schema: Schema,
    story: Story,
    checks: Sequence[HoldoutAudit],
    apply_command: str | None,
    room: int,
) -> ReportContent:
    """There is an `apply_command` where the command `fit` made it, and has printed its warnings."""
    screen = screen_for((account.model for account in story.accounts), room)
    blocks = list(_method_and_figures(schema, story, checks, screen.table_rows, room))
    from_command = apply_command is not None
    promise_is_printed_above = (
        from_command and story.withheld and story.guarantee_repeats_missing_warning
    )
    if room > 0 or not promise_is_printed_above:
        blocks.append(sections.promise_paragraph(story, with_held_out=not story.trials))
    for paragraph in sections.closing_paragraphs(story, apply_command):
        blocks.append(replace(paragraph, limit=at_most(max(room // 2, 1))))
    lines = screen.lines - _lines_of_warnings(story) if from_command else screen.lines
    return ReportContent("repair", "", schema.roles, repair_answer(story, checks), blocks, lines)


def _lines_of_warnings(story: Story) -> int:
    """Those that the command prints above the report, each warning once."""
    warnings = {*story.notices, *story.unused_row_notices}
    if story.missing_warning:
        warnings.add(story.missing_warning)
    if story.no_promise:
        warnings.add(story.guarantee)
    return sum(len(wrap(warning, "Note: ")) for warning in warnings)


def _method_and_figures(
    schema: Schema, story: Story, checks: Sequence[HoldoutAudit], table_rows: int, room: int
) -> Iterator[ReportBlock]:
    yield BulletList("", why_it_fails(story, checks), limit=at_most(1), expendable=True)
    hidden = hidden_metrics(checks)
    if len(story.accounts) == 1:
        yield sections.chosen_method(story.accounts[0], with_meaning=room > 2)
        if story.trials:
            yield _leading_changes(schema, story.trials[0], hidden, most=3 + room // 4)
    else:
        yield _line_for_each_trial(story, hidden, table_rows)
    yield breaches_table(checks, at_most(room + 2))
    if room > 0:
        yield findings_table(story, at_most(2 * room))
    yield sections.harm_paragraph(story)


def _leading_changes(schema: Schema, trial: Trial, hidden: Sequence[str], most: int) -> TableBlock:
    changes = tables.named_changes(schema, trial)
    rows = [
        [Cell(name), *BeforeAndAfter.of(change).rounded()]
        for name, change in changes
        if change.metric not in hidden
    ][:most]
    columns = [ROW_NAMES, ColumnHead("before"), VALUE_AND_INTERVAL._replace(name="after")]
    return TableBlock(tables.held_out_title([trial]), columns, rows, compact=True)


def _line_for_each_trial(story: Story, hidden: Sequence[str], most_rows: int) -> TableBlock:
    """With no held-out rows, each line has only its method."""
    method_of = {(account.model, account.output): account.method for account in story.accounts}
    if story.trials:
        title, trials = "Before → after, out of fold", list(story.trials)
    else:
        title = "What was chosen"
        trials = [Trial(model, output, 0, None, None, (), None) for model, output in method_of]
    if len(trials) > most_rows or all(trial.output is None for trial in trials):
        trials = worst_trials_first(trials)
    shown = trials[:most_rows]
    all_keys = dict.fromkeys(change.metric for trial in trials for change in trial.changes)
    keys = [key for key in all_keys if key not in (*_MINOR_METRICS, *hidden)][:_METRICS_IN_A_LINE]

    rows = [
        [
            Cell(model_and_output(trial.model, trial.output)),
            Cell(method_of.get((trial.model, trial.output), "")),
            *(_before_arrow_after(trial, key) for key in keys),
            verdict_cell(trial.after),
        ]
        for trial in shown
    ]
    columns = [
        ROW_NAMES,
        ColumnHead("method", "left"),
        *(ColumnHead(metric_name(key)) for key in keys),
        ColumnHead("verdict", "left"),
    ]
    notes = []
    if "coverage" in keys and any(trial.output == ALL_OUTPUTS for trial in shown):
        notes = sentences(JOINT_COVERAGE_NOTE)
    return TableBlock(
        title, columns, rows, total_rows=len(trials), limit=at_most(most_rows), notes=notes
    )


def _before_arrow_after(trial: Trial, key: str) -> Cell:
    for change in trial.changes:
        if change.metric == key:
            cells = BeforeAndAfter.of(change).rounded()
            return Cell(" → ".join(cell.text for cell in cells if cell.text))
    return Cell("")
