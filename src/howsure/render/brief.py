"""Each verb's result on one screen. With less `room`, each says less, and always says so."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from howsure.auditing.findings.faults import MISCALIBRATION_CODES
from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.common.text import capital, counted, few_digits, percent
from howsure.data.schema import Schema
from howsure.monitoring.results import Watch
from howsure.render import phrases
from howsure.render.audit.answer import (
    audit_answer,
    explaining,
    fit_commands,
    leading_metrics,
    without_routine,
)
from howsure.render.audit.backtests import backtests
from howsure.render.audit.slices import where_flag
from howsure.render.blocks import (
    Block,
    Cell,
    Column,
    Document,
    Findings,
    Limit,
    Paragraph,
    Sentence,
    Table,
)
from howsure.render.monitor import periods
from howsure.render.monitor.full import (
    alarms_of,
    latest_periods,
    monitor_answer,
    overview_of,
    periods_told,
    regime_summary,
)
from howsure.render.phrases import metric_name, result_name, row_name, short_cell, some, worst_first
from howsure.render.repair.full import failing_after, harm_done, meaning_of, repair_answer, whose
from howsure.render.writers.terminal import as_text, wrap
from howsure.repairs.story import HoldoutAudit, Story, Trial

SCREEN, SCREEN_OF_SEVERAL = 24, 40
MOST_ROOM = 5
_RULE_NOTICES = 3  # lines, for the rows skipped and the groups in which it abstains
_REST = "see --full"
_SKIPPED = re.compile(r"Skipped [\d,]+ (row|forecast)s?")


def on_one_screen(brief: Callable[[int], Document], keywords: bool) -> str:
    """The most that fits."""
    for room in range(MOST_ROOM, -1, -1):
        text = as_text(document := brief(room), keywords)
        if text.count("\n") < document.screen:
            break
    return text


def _space(models: Iterable[str | None], room: int) -> tuple[int, int]:
    """The lines of the screen, and the rows of a table of models or outputs."""
    return (SCREEN_OF_SEVERAL, 11 + room) if len(set(models)) > 1 else (SCREEN, 2 + 3 * room)


def _limit(most: int) -> Limit:
    return Limit(most, most, _REST)


def _notes(notes: Sequence[str], room: int) -> Paragraph:
    shown = list(map(Sentence, notes)) if room > 1 else []
    return Paragraph(shown, "Note", limit=_limit(room // 2))


def _rest(notes: Sequence[str], room: int) -> str:
    """Rows that were left out are never left unsaid."""
    hidden = (_SKIPPED.match(note) for note in notes[room // 2 :])
    skipped = "".join(f"{found[0]}. " for found in hidden if found)
    unsaid = f", with {counted(len(notes), 'note')}" * bool(notes and room < 2)
    return f"{skipped}--full prints the rest{unsaid}."


def audit_brief(audit: Audit, room: int) -> Document:
    whole, groups = phrases.whole_and_groups(audit)
    answer, groups = audit_answer(audit, whole, groups), list(map(without_routine, groups))
    results = [*worst_first(whole), *groups]
    blocks: list[Block] = [_worst_findings(audit, results, max(room - 1, 1))]
    screen, most = _space((result.model for result in whole), room)
    # Where nothing but tails is stated, their backtests say more than any score.
    only_tails = all(result.tails and "coverage" not in result.metrics for result in whole)
    if len(whole) > 1:
        blocks.append(_ranked(audit, whole, most))
    elif room > 2 or not only_tails:
        blocks.append(_figures(audit, whole[0], room))
    blocks += [_legs(whole)] * (room > 3)
    if only_tails:
        blocks.append(replace(backtests([*whole, *groups], _limit(room + 2)), compact=True))
    elif room > 1:
        blocks.append(replace(backtests(whole, _limit(room - 1)), compact=True))
    if groups and (room > 2 or not only_tails):
        blocks.append(replace(_ranked(audit, groups, room + 2), compact=True))
    blocks += [_notes(audit.notes, room), _next_step(audit, results, room)]
    return Document("audit", audit.source, audit.schema.roles, answer, blocks, screen)


def _worst_findings(audit: Audit, results: Sequence[Result], most: int) -> Findings:
    """The one that explains the verdict, then each other kind once, faults of calibration first."""
    every = [(result, finding) for result in results for finding in result.findings]
    every.sort(key=lambda pair: pair[1].code not in MISCALIBRATION_CODES)
    first: dict[str, Paragraph] = {}
    for result, finding in (*explaining(audit, results)[:1], *every):
        told = Sentence(finding.message, result_name(result))
        sliced = result.slices[:1] if finding.code == "wrong-in-slice" else ()
        flags = [where_flag(each, result, audit.schema.roles) for each in sliced]
        first.setdefault(finding.code, Paragraph([told], finding.code, flags))
    others = list(first)[most:]
    return Findings("", list(first.values()), limit=Limit(most, most, ", ".join(others)))


def _figures(audit: Audit, result: Result, room: int) -> Table:
    names = dict.fromkeys((*leading_metrics(audit, [result]), *["skill"] * (room > 2)))
    rows = []
    for name in filter(result.metrics.__contains__, names):
        cell = short_cell(name, result.metrics[name])
        if name == "calibration_gap":
            cell = Cell(cell.text, f"{cell.under} (tolerance {few_digits(result.tolerance, 2)})")
        if name == "coverage" and (reachable := result.metrics.get("coverage_reachable")):
            cell = Cell(
                cell.text, f"{cell.under} (its members can reach {percent(reachable.value)})"
            )
        rows.append([Cell(metric_name(name, audit.level)), cell])
    title = f"On {counted(result.rows, 'row')}"
    if result.effective_rows < 0.9 * result.rows:
        title += f", worth {few_digits(result.effective_rows, 2)}"
    return Table(
        title, [Column("", "<"), Column(beside=Column("95% interval", "<"))], rows, compact=True
    )


def _legs(whole: Sequence[Result]) -> Paragraph:
    """Those that were measured: with its advice for one result, and in a line for several."""
    told = []
    for legs in zip(*(result.legs for result in whole if result.legs), strict=True):
        name, values = f"{capital(legs[0].name)} leg", [leg.value for leg in legs]
        pairs = zip((result for result in whole if result.legs), values, strict=True)
        measured = [(value, result_name(r)) for r, value in pairs if value is not None]
        highest_first = sorted(measured, key=lambda pair: -round(pair[0], 2))
        found = [f"{whose} {value:.2f}".strip() for value, whose in highest_first]
        if found:
            advice = f" {legs[0].advice}" * (len(legs) == 1)
            told.append(Sentence(f"{name}: {some(found, ', ', 4)}.{advice}", verbatim=True))
    return Paragraph(told)


def _ranked(audit: Audit, results: Sequence[Result], most: int) -> Table:
    title, notes = phrases.models_title(audit), []
    if results[0].group is not None:
        title = f"By {', '.join(results[0].group)}, worst first"
    elif len(audit.schema.outputs) > 1:
        title = "Outputs"
        if len(results) > most:
            title += ", worst first"
            results = sorted(worst_first(results), key=lambda result: result.output != ALL_OUTPUTS)
    else:
        notes = list(_lead(audit, results))
    names, shown = [*leading_metrics(audit, results)], results[:most]
    if results[0].group is None and "coverage" in names:
        notes += map(Sentence, phrases.caveats(shown))
    if audit.baseline is not None and "skill" not in names and results[0].group is None:
        names.insert(2, "skill")
    figures = {name: [result.metrics.get(name) for result in shown] for name in names}
    if len(audit.schema.outputs) > 1:
        figures[names[0]] = []  # each output has units of its own
    rows = [
        [
            Cell(row_name(result)),
            Cell(result.verdict, mark=result.verdict),
            *(short_cell(name, result.metrics.get(name), figures[name]) for name in names),
            Cell(result.findings[0].code if result.findings else ""),
        ]
        for result in shown
    ]
    score = "mean gap" if names[0] == "mace" else metric_name(names[0])
    columns = [Column("", "<"), Column("verdict", "<"), Column(score)]
    columns += [*map(Column, names[1:-1]), Column("gap"), Column("first finding", "<")]
    return Table(title, columns, rows, count=len(results), limit=_limit(most), notes=notes)


def _lead(audit: Audit, ranked: Sequence[Result]) -> Iterator[Sentence]:
    """Whether the first is shown to be better than the second."""
    if not audit.comparisons:
        yield Sentence("They are not compared on common cases, so the order may mislead.")
    scores = [m.value for result in ranked if (m := result.metrics.get(audit.main_score))]
    if audit.comparisons and scores != sorted(scores):
        yield Sentence("The order is from common cases, and each score from the model's own.")
    for each in phrases.leads(audit):
        if each.group is None and {each.a, each.b} == {ranked[0].model, ranked[1].model}:
            yield Sentence(f"{phrases.lead_told(each)}.", verbatim=True)


def _next_step(audit: Audit, results: Sequence[Result], room: int) -> Paragraph:
    advice = [finding.remedy for _, finding in explaining(audit, results)[:1]]
    commands = fit_commands(results)[:1] if audit.verdict == "fail" else []
    invitation = ["To repair it:"] if commands else []
    told = " ".join([*advice, _rest(audit.notes, room), *invitation])
    return Paragraph([Sentence(told)], commands=commands)


def repair_brief(
    schema: Schema, story: Story, checks: Sequence[HoldoutAudit], ending: Sequence[Block], room: int
) -> Document:
    """`ending` has the notices, or how to use the file that was saved."""
    remaining = phrases.findings("", failing_after(checks))
    blocks: list[Block] = [replace(remaining, limit=_limit(1))] * (room > 0)
    screen, most = _space((account.model for account in story.accounts), room)
    if len(story.accounts) == 1:
        (account,) = story.accounts
        told = f"Repair: {account.method}, from {counted(account.rows, 'row')}. {account.reason}"
        blocks.append(Paragraph([Sentence(told), Sentence(meaning_of(account) if room else "")]))
        blocks += [_trial(schema, trial, 3 + room // 2) for trial in story.trials[:1]]
    else:
        blocks.append(_trials(schema, story, most))
    harm = Sentence(harm_done(story), verbatim=True)
    promise = [Sentence(story.guarantee if story.trials else f"{story.held_out} {story.guarantee}")]
    from_command = any(isinstance(each, Paragraph) and each.commands for each in ending)
    if from_command and not room and story.guarantee in story.left_out:
        promise = []  # it stands just above, as a warning
    label = "Warning" if story.no_promise else ""
    blocks += [Paragraph([harm], "Warning"), Paragraph(promise, label)]
    blocks += [replace(each, limit=_limit(max(room // 2, 1))) for each in ending]
    if from_command:
        above = {*story.notices, *story.left_out}  # as the command's warnings
        if story.no_promise:
            above.add(story.guarantee)
        screen -= sum(len(wrap(notice, "Note: ")) for notice in above)
    answer = replace(repair_answer(story), page_only=False)
    return Document("repair", "", schema.roles, answer, blocks, screen)


def _trial(schema: Schema, trial: Trial, most: int) -> Table:
    rows = [
        [
            Cell(metric_name(change.metric, schema.level)),
            *(
                short_cell(change.metric, m, [change.before, change.after])
                for m in (change.before, change.after)
            ),
        ]
        for change in trial.changes[:most]
    ]
    columns = [
        Column("", "<"),
        Column("before"),
        Column("after", beside=Column("95% interval", "<")),
    ]
    return Table(f"On {trial.rows:,} held-out rows", columns, rows, compact=True)


def _trials(schema: Schema, story: Story, most: int) -> Table:
    methods = {(each.model, each.output): each.method for each in story.accounts}
    trials = list(story.trials) or [Trial(*key, 0, None, None, (), None) for key in methods]
    if len(trials) > most:
        trials.sort(key=lambda trial: (trial.output != ALL_OUTPUTS, trial.after != "fail"))
    found = dict.fromkeys(change.metric for trial in trials for change in trial.changes)
    names = [name for name in found if name not in ("width", "log_loss", "accuracy")][:2]
    rows = []
    for trial in trials[:most]:
        changes = {change.metric: change for change in trial.changes}
        cells = [Cell(whose(trial)), Cell(methods.get((trial.model, trial.output), ""))]
        for name in names:
            pair = [changes[name].before, changes[name].after] if name in changes else []
            cells.append(Cell(" → ".join(short_cell(name, m, pair).text for m in pair if m)))
        rows.append([*cells, Cell(trial.after or "", mark=trial.after or "")])
    columns = [Column("", "<"), Column("method", "<")]
    columns += [*(Column(metric_name(name)) for name in names), Column("verdict", "<")]
    title = "Before → after, on held-out rows" if story.trials else "What was chosen"
    together = "coverage" in names and any(t.output == ALL_OUTPUTS for t in trials[:most])
    notes = [Sentence(phrases.ALL_INSIDE)] * together
    return Table(title, columns, rows, count=len(trials), limit=_limit(most), notes=notes)


def monitor_brief(watch: Watch, room: int) -> Document:
    wholes, groups = periods.wholes_and_groups(watch)
    blocks: list[Block] = []
    screen, most = _space((timeline.model for timeline in wholes), room)
    if room > 2:
        blocks.append(replace(alarms_of(watch), limit=_limit(room - 2)))
    if len(wholes) > 1:
        blocks.append(replace(overview_of("Models and outputs", wholes), limit=_limit(most)))
    elif wholes:
        blocks.append(latest_periods(watch, wholes[0], room + 2 - bool(groups)))
    if groups:
        title = f"By {', '.join(watch.schema.roles.names('by'))}"
        blocks.append(replace(overview_of(title, groups), limit=_limit(room + 2)))
    regimes = [Sentence(regime_summary(watch, regime)) for regime in watch.regimes]
    blocks += [Paragraph(regimes, limit=_limit(max(room // 2, 1))), _notes(watch.notes, room)]
    blocks.append(Paragraph([Sentence(f"{periods_told(watch)} {_rest(watch.notes, room)}")]))
    return Document(
        "monitor", watch.source, watch.schema.roles, monitor_answer(watch), blocks, screen
    )


def rule_brief(whole: Document, room: int) -> Document:
    """A rule's own text is short, but for its table of groups."""
    blocks = [replace(b, limit=_limit(2 * room + 2)) if b.limit else b for b in whole.blocks]
    return replace(whole, blocks=blocks, screen=SCREEN - _RULE_NOTICES)
