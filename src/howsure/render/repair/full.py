"""A repair in full: what was chosen and what it means, then before and after, out of fold."""

from collections.abc import Iterator, Sequence
from functools import partial

from howsure.common.text import capital, counted, level_text
from howsure.data.schema import Schema
from howsure.forecasts.base import NumberForecast, ProbabilityForecast
from howsure.render.audit.findings import findings_list
from howsure.render.audit.tables import INTERVALS_CAPTION
from howsure.render.blocks import (
    ROW_NAMES,
    Cell,
    Chart,
    Charts,
    ColumnHead,
    Heading,
    Paragraph,
    ReportBlock,
    ReportContent,
    Sentence,
    TableBlock,
    Tiles,
    page_paragraph,
    sentences,
    verdict_cell,
)
from howsure.render.names import joined, metric_name, model_and_output
from howsure.render.repair import sections, tables
from howsure.render.repair.answer import repair_answer
from howsure.render.repair.breaches import breaches_table, hidden_metrics, repairs_only_tails
from howsure.render.repair.gain import findings_in_full, slices_table
from howsure.render.repair.remaining import still_failing, worst_trials_first
from howsure.render.repair.tables import BeforeAndAfter
from howsure.repairs.story import HoldoutAudit, Story, Trial

_MOST_TRIALS = 12


def full_repair(
    schema: Schema, story: Story, checks: Sequence[HoldoutAudit], apply_command: str | None = None
) -> ReportContent:
    """Without `checks`, as for a loaded repair, there are figures but no pictures."""
    blocks = [*_blocks(schema, story, checks), *sections.closing_paragraphs(story, apply_command)]
    return ReportContent("repair", "", schema.roles, repair_answer(story, checks), blocks)


def _blocks(schema: Schema, story: Story, checks: Sequence[HoldoutAudit]) -> Iterator[ReportBlock]:
    trials = worst_trials_first(story.trials)[:_MOST_TRIALS]
    if len(trials) == 1:
        yield _key_figures(schema, trials[0], hidden_metrics(checks))
    else:
        yield _verdict_tiles(trials)
    if len(story.accounts) == 1:
        yield sections.chosen_method(story.accounts[0])
    else:
        yield Heading("What was chosen")
        yield sections.chosen_methods(story.accounts)
    yield findings_list("What remains", still_failing(checks), page_only=True)
    yield findings_in_full(story, sections.LISTED)
    yield slices_table(story, sections.LISTED)
    yield Charts("Before and after, out of fold", partial(_charts, checks))

    contests = [(account, account.contest) for account in story.accounts if account.contest]
    if trials or contests:
        yield Heading("The numbers")
    if trials:
        yield breaches_table(checks, sections.LISTED)
        yield from _trial_tables(schema, story, trials)
    else:
        yield Paragraph(sentences(story.held_out), topic="Held-out rows", prominent=True)
    yield sections.harm_paragraph(story)
    if contests and len(story.accounts) == 1:
        ((_, contest),) = contests
        yield tables.contest_table(contest)
    elif contests:
        yield tables.contests_table(contests)
    yield sections.promise_paragraph(story)

    yield Heading("How this was checked")
    if trials and not checks:
        yield page_paragraph(
            "Pictures", "A saved repair keeps these figures, but not the pictures."
        )
    has_coverage = any(change.metric == "coverage" for trial in trials for change in trial.changes)
    if has_coverage and not repairs_only_tails(checks):
        text = f"The verdict after the repair is that of its {level_text(schema.level)} coverage."
        yield Paragraph(sentences(text), topic="Scope", prominent=True, page_only=True)


def _charts(checks: Sequence[HoldoutAudit]) -> list[Chart]:
    from howsure.render.repair.charts import repair_page_charts

    return repair_page_charts(checks)


def _key_figures(schema: Schema, trial: Trial, hidden: Sequence[str]) -> Tiles:
    figures = []
    for name, change in tables.named_changes(schema, trial):
        if change.after and change.metric not in hidden:
            before, after = BeforeAndAfter.of(change).rounded()
            cell = Cell(after.text, f"was {before.text}" if change.before else "")
            figures.append((capital(name), cell))
    return Tiles(figures)


def _verdict_tiles(trials: Sequence[Trial]) -> Tiles:
    figures = []
    for trial in trials:
        if trial.after:
            under = joined(f"was {trial.before}" if trial.before else "", _gain(trial))
            cell = Cell(trial.after, under, trial.after)
            figures.append((_name(trial), cell))
    return Tiles(figures)


def _gain(trial: Trial) -> str:
    if trial.gain is None:
        return ""
    return f"{metric_name(trial.gain.metric)} {-trial.gain.share.value:+z.0%}"


def _name(trial: Trial) -> str:
    return model_and_output(trial.model, trial.output)


def _trial_tables(schema: Schema, story: Story, trials: Sequence[Trial]) -> Iterator[TableBlock]:
    several, rows = len(trials) > 1, []
    for trial in trials:
        if several:
            rows.append([Cell(_name(trial)), Cell(""), Cell("")])
        for change in trial.changes:
            name = metric_name(change.metric)
            if change.metric == "coverage":
                name += f", {level_text(schema.level)}"
            rows.append([Cell(name, indented=several), *BeforeAndAfter.of(change)])
        for change in trial.latest[:1]:
            name = f"{metric_name(change.metric)}, latest rows"
            rows.append([Cell(name, indented=several), *BeforeAndAfter.of(change)])
    # A number's two verdicts are on different claims: its whole distribution, and one interval.
    verdicts_in_table = not several and issubclass(schema.forecast_type, ProbabilityForecast)
    if verdicts_in_table:
        rows.append([Cell("verdict"), *_verdict_cells(trials[0])])
    interval = ColumnHead("95% interval")
    yield TableBlock(
        tables.held_out_title(trials),
        [ROW_NAMES, ColumnHead("before", beside=interval), ColumnHead("after", beside=interval)],
        rows,
        notes=list(_trial_notes(schema, story, trials)),
        caption=INTERVALS_CAPTION,
        compact=True,
    )
    if not verdicts_in_table:
        yield TableBlock(
            "Verdicts",
            [ROW_NAMES, ColumnHead("before"), ColumnHead("after")],
            [
                [Cell(_name(trial), counted(trial.rows, "row")), *_verdict_cells(trial)]
                for trial in trials
            ],
            page_only=True,
        )


def _verdict_cells(trial: Trial) -> list[Cell]:
    return [verdict_cell(trial.before), verdict_cell(trial.after)]


def _trial_notes(schema: Schema, story: Story, trials: Sequence[Trial]) -> Iterator[Sentence]:
    yield Sentence(sections.LISTED.overflow_note(len(story.trials) - len(trials)))
    yield Sentence(story.held_out)
    forecast = schema.blank()
    if isinstance(forecast, NumberForecast) and forecast.reachable(schema.level) < schema.level:
        reachable = level_text(forecast.reachable(schema.level))
        whose = " for one output alone," if len(schema.outputs) > 1 else ""
        yield Sentence(f"Before, so few members could cover {reachable}{whose} even if right.")
    if any(trial.after is None for trial in trials):
        yield Sentence("Without them, there were too few rows for a finite interval.")
    for trial in trials:
        if trial.worst_period:
            subject = f"Worst period of {_name(trial)}" if len(trials) > 1 else "Worst period"
            yield Sentence(f"{subject}, {trial.worst_period}", verbatim=True)
