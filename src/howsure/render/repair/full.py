"""A repair as blocks: what was chosen and what it means, then before and after on unseen rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from howsure.auditing.results import ALL_OUTPUTS, Result
from howsure.common.text import capital, counted, level_text
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability, NumberForecast, ProbabilityForecast
from howsure.render import phrases
from howsure.render.blocks import (
    Answer,
    Block,
    Cell,
    Charts,
    Column,
    Document,
    Findings,
    Heading,
    Limit,
    Paragraph,
    Sentence,
    Table,
    Tiles,
)
from howsure.render.phrases import (
    VERDICT_WORDS,
    figure,
    gloss,
    interval,
    metric_name,
    short_cell,
    supported,
)
from howsure.repairs.story import Account, Change, Contest, HoldoutAudit, Story, Trial
from howsure.stats.estimates import Metric
from howsure.stats.verdict import Verdict, worst_verdict

if TYPE_CHECKING:
    from howsure.render.plots.charts import Chart

_LISTED = Limit(12, 40, "see the story in the saved repair")
_MOST_TRIALS = 12
_MOST_RISES = 4
_HEADLINES = {
    "pass": "Once repaired, the stated uncertainty can be trusted, on rows like these.",
    "unsure": "Once repaired it does not fail, but the held-out rows are too few to show a pass.",
    "fail": "Even repaired, the stated uncertainty fails on the held-out rows.",
}
_WITHHELD = "Once repaired it does not fail, but it can promise nothing: see the warning."
_WORSE = "The forecast scored better before the repair than after it."
_STILL_MISCALIBRATED = (
    "The repaired probabilities failed their audit on the held-out rows. Do not rely on them yet: "
    "refit on rows more like those that the repair will meet, or improve the model."
)
_UNCHECKED = "There were too few rows to check the repair on any that it had not seen."
_CHOOSING = "The first method stays unless another beats it by more than noise."


def repair_document(
    schema: Schema, story: Story, checks: Sequence[HoldoutAudit], ending: Sequence[Block]
) -> Document:
    """Without `checks`, as for a loaded repair, there are figures but no pictures."""
    blocks = [*_blocks(schema, story, checks), *ending]
    return Document("repair", "", schema.roles, repair_answer(story), blocks)


def _blocks(schema: Schema, story: Story, checks: Sequence[HoldoutAudit]) -> Iterator[Block]:
    # The result for all outputs together comes last, and is the one not to lose.
    trials = sorted(story.trials, key=lambda trial: trial.output != ALL_OUTPUTS)[:_MOST_TRIALS]
    yield Tiles(_key_figures(schema, trials))
    yield from _choices(story.accounts)
    yield phrases.findings("What remains", failing_after(checks), page_only=True)
    yield Charts("Before and after, on held-out rows", partial(_charts, checks))
    if trials or any(account.contest for account in story.accounts):
        yield Heading("The numbers")
    if trials:
        yield from _trials(schema, story, trials)
    else:
        yield Paragraph([Sentence(story.held_out)], topic="Held-out rows", prominent=True)
    yield Paragraph([Sentence(harm_done(story), verbatim=True)], "Warning", prominent=True)
    yield from _contests(story.accounts)
    promise, label = ("No promise", "Warning") if story.no_promise else ("Its promise", "")
    yield Paragraph([Sentence(story.guarantee)], label, topic=promise, prominent=True)
    yield Heading("How this was checked")
    if trials and not checks:
        yield gloss("Pictures", "A saved repair keeps these figures, but not the pictures.")
    if any(change.metric == "coverage" for trial in trials for change in trial.changes):
        level = level_text(schema.level)
        yield gloss("Verdict", f"The verdict after the repair is that of its {level} coverage.")


def failing_after(checks: Sequence[HoldoutAudit]) -> list[Result]:
    after = [result for check in checks if check.after for result in check.after.results]
    return [result for result in phrases.worst_first(after) if result.verdict == "fail"]


def _charts(checks: Sequence[HoldoutAudit]) -> list["Chart"]:
    from howsure.render.audit.lead import repair_pictures

    return repair_pictures(checks)


def repair_answer(story: Story) -> Answer:
    if harm_done(story):
        return Answer("fail", "Worse after repair", _WORSE, page_only=True)
    verdict: Verdict = worst_verdict(trial.after or "unsure" for trial in story.trials)
    verdict = "fail" if story.failed else verdict
    word, headline = f"{VERDICT_WORDS[verdict]} after repair", _HEADLINES[verdict]
    if not story.failed and not any(trial.after for trial in story.trials):
        word, headline = "Not checked", _UNCHECKED
    elif story.withheld and verdict != "fail":
        headline = _WITHHELD
    advice = (
        "Do not rely on it yet. Refit on rows more like those it will meet, or improve the model."
        if verdict == "fail"
        else "Run `howsure apply` on new forecasts, and audit the result as outcomes arrive."
    )
    if story.withheld and verdict != "fail":
        advice = "Do not rely on it yet. Follow the warning, and fit again."
    return Answer(verdict, word, headline, [gloss("What to do", advice)], page_only=True)


def repair_failed(schema: Schema, story: Story) -> bool:
    """Whether the held-out rows refute its promise: coverage, or for an event, calibration."""
    return story.failed or (schema.can(Ability.EVENT) and _fails_its_audit(story))


def failure_warnings(schema: Schema, story: Story) -> list[str]:
    """What `apply` repeats of the faults that the held-out rows showed."""
    warnings = [harm_done(story)]
    if story.no_promise:
        warnings.insert(0, story.guarantee)
    if not story.failed and schema.can(Ability.PROBABILITIES) and _fails_its_audit(story):
        warnings.insert(0, _STILL_MISCALIBRATED)
    return list(filter(None, warnings))


def _fails_its_audit(story: Story) -> bool:
    return any(trial.after == "fail" for trial in story.trials)


def whose(each: Account | Trial) -> str:
    """Empty for a lone forecaster's one output."""
    output = "all outputs" if each.output == ALL_OUTPUTS else each.output
    return ", ".join(filter(None, (each.model, output)))


def harm_done(story: Story) -> str:
    """Empty unless a score is clearly worse after the repair."""
    rises = [
        f"{metric_name(change.metric)}{f' of {whose(trial)}' if whose(trial) else ''} "
        f"rose from {figure(change.before.value, 4)} to {figure(change.after.value, 4)}"
        for trial in story.trials
        for change in trial.changes
        if change.worse and change.before and change.after
    ]
    if not rises:
        return ""
    more = f"; and {len(rises) - _MOST_RISES:,} more" * (len(rises) > _MOST_RISES)
    return (
        "The repair made the forecast clearly worse on the held-out rows: "
        f"{'; '.join(rises[:_MOST_RISES])}{more}. Keep the forecast as it is, or fit another "
        "method, or on rows more like those it will meet."
    )


def _key_figures(schema: Schema, trials: Sequence[Trial]) -> list[tuple[str, Cell]]:
    if len(trials) != 1:
        return [
            (
                whose(trial),
                Cell(trial.after, f"was {trial.before}" * bool(trial.before), trial.after),
            )
            for trial in trials
            if trial.after
        ]

    return [
        (
            capital(metric_name(change.metric, schema.level)),
            Cell(
                _short(change, change.after).text,
                f"was {_short(change, change.before).text}" if change.before else "",
            ),
        )
        for change in trials[0].changes
        if change.after
    ]


def meaning_of(account: Account) -> str:
    counts = ", ".join(f"{count:,} {method}" for method, count in account.groups.items())
    return account.meaning + (f" Groups, by their method: {counts}." if counts else "")


def repair_ending(story: Story, use: str | None) -> list[Block]:
    """`use` applies the command's file. Of its warnings, those of rows left out are repeated."""
    if use is None:
        return [Paragraph(list(map(Sentence, story.notices)), "Note")]
    return [
        Paragraph(
            [Sentence(note) for note in story.left_out if note not in story.guarantee], "Note"
        ),
        Paragraph([Sentence("Saved. To use it on new forecasts:")], commands=[use]),
    ]


def _choices(accounts: Sequence[Account]) -> Iterator[Block]:
    entries = []
    for account in accounts:
        meaning = meaning_of(account)
        rows = f"{counted(account.rows, 'row')}. {account.reason}"
        if len(accounts) == 1:
            told = [Sentence(f"Repair: {account.method}, from {rows}"), Sentence(meaning)]
            yield Paragraph(told, topic="Chosen", prominent=True)
            return
        told, details = [Sentence(f"{account.method}. {meaning}")], [Sentence(f"From {rows}")]
        entries.append(Paragraph(told, whose(account), details=details))
    yield Heading("What was chosen")
    yield Findings("", entries, limit=_LISTED)


def _trials(schema: Schema, story: Story, trials: Sequence[Trial]) -> Iterator[Table]:
    alone, rows = len(trials) == 1, []
    for trial in trials:
        if not alone:
            rows.append([Cell(whose(trial)), Cell(""), Cell("")])
        for change in trial.changes:
            level = f", {level_text(schema.level)}" if change.metric == "coverage" else ""
            name = Cell(metric_name(change.metric) + level, indented=not alone)
            rows.append([name, _cell(change, change.before), _cell(change, change.after)])
    # A number's verdicts are on different claims: its whole distribution, and one interval.
    comparable = alone and issubclass(schema.forecast_type, ProbabilityForecast)
    if comparable:
        rows.append([Cell("verdict"), *_verdicts(trials[0])])
    yield Table(
        f"On {trials[0].rows:,} held-out rows" if alone else "On held-out rows",
        [
            Column("", "<"),
            *(Column(at, beside=Column("95% interval")) for at in ("before", "after")),
        ],
        rows,
        notes=list(_trial_notes(schema, story, trials)),
        gloss="Below a figure is its 95% interval.",
        compact=True,
    )
    if not comparable:
        rows = [[Cell(whose(each), counted(each.rows, "row")), *_verdicts(each)] for each in trials]
        columns = [Column("", "<"), Column("before"), Column("after")]
        yield Table("Verdicts", columns, rows, page_only=True)


def _trial_notes(schema: Schema, story: Story, trials: Sequence[Trial]) -> Iterator[Sentence]:
    yield Sentence(_LISTED.more(len(story.trials) - len(trials)))
    yield Sentence(story.held_out)
    blank = schema.blank()
    if isinstance(blank, NumberForecast) and blank.reachable(schema.level) < schema.level:
        most = level_text(blank.reachable(schema.level))
        yield Sentence(f"Before, so few members could cover {most} even if right.")
    if any(trial.after is None for trial in trials):
        yield Sentence("Without them, there were too few rows for a finite interval.")
    for trial in trials:
        if trial.worst_period:
            of = f" of {whose(trial)}" if len(trials) > 1 else ""
            yield Sentence(f"Worst period{of}, {trial.worst_period}", verbatim=True)


def _short(change: Change, metric: Metric) -> Cell:
    return short_cell(change.metric, metric, [change.before, change.after])


def _cell(change: Change, metric: Metric | None) -> Cell:
    if metric is None:
        return Cell("")
    return Cell(figure(metric.value, 4), interval(metric, 3), rounded=_short(change, metric)[:2])


def _verdicts(trial: Trial) -> list[Cell]:
    return [Cell(verdict or "", mark=verdict or "") for verdict in (trial.before, trial.after)]


def _contests(accounts: Sequence[Account]) -> Iterator[Table]:
    contests = [(account, account.contest) for account in accounts if account.contest]
    if contests:
        yield _contest(contests[0][1]) if len(accounts) == 1 else _several_contests(contests)


def _within_noise(contest: Contest) -> Callable[[float], str]:
    return supported([Metric(e.score, e.gain - e.noise, e.gain + e.noise) for e in contest.entries])


def _contest(contest: Contest) -> Table:
    rows, written = [], _within_noise(contest)
    for index, entry in enumerate(contest.entries):
        score, *margins = (
            Cell(figure(value, 5), rounded=(written(value), ""))
            for value in (entry.score, entry.gain, entry.noise)
        )
        chosen = Cell("chosen", mark="pass") if index == contest.winner else Cell("")
        rows.append([Cell(entry.method), score, *(margins if index else [Cell("")] * 2), chosen])
    title = f"Contest, scored on {contest.rows:,} rows out of fold; lower is better"
    columns = [Column("", "<"), *map(Column, (contest.score, "gain", "noise")), Column("", "<")]
    return Table(title, columns, rows, gloss=_CHOOSING)


def _several_contests(contests: Sequence[tuple[Account, Contest]]) -> Table:
    methods = list(dict.fromkeys(entry.method for _, each in contests for entry in each.entries))
    rows = []
    for account, contest in contests:
        written = _within_noise(contest)
        scores = {
            entry.method: Cell(
                figure(entry.score, 4) + ("*" if index == contest.winner else " "),
                f"{figure(entry.gain, 5)} ±{figure(entry.noise, 5)}" if index else "",
                rounded=(
                    written(entry.score) + "*" * (index == contest.winner),
                    f"{written(entry.gain)} ±{written(entry.noise)}" if index else "",
                ),
            )
            for index, entry in enumerate(contest.entries)
        }
        rows.append([Cell(whose(account)), *(scores.get(name, Cell("")) for name in methods)])
    return Table(
        f"Contest, by {contests[0][1].score} out of fold; lower is better",
        [Column("", "<"), *map(Column, methods)],
        rows,
        limit=_LISTED,
        notes=[Sentence(f"* Chosen. {_CHOOSING}")],
        gloss="Below a score is its gain over the first method, ± the noise.",
    )
