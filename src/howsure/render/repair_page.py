"""A repair as a page: what it does, and before and after on rows that it did not see."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.data.schema import Schema
from howsure.render import phrases
from howsure.render.audit_charts import calibration_charts
from howsure.render.audit_page import VERDICT_WORDS, topics
from howsure.render.audit_tables import MOST_ROWS, metric_cell, name_cell
from howsure.render.charts import Chart
from howsure.render.fit_text import harm, whose
from howsure.render.page import Cell, Grid, render
from howsure.render.phrases import capital, figure
from howsure.repairs.story import Account, HoldoutAudit, Story, Trial
from howsure.stats.estimates import Metric
from howsure.stats.verdict import Verdict, combined
from howsure.text import level_text, percent

_HEADLINES = {
    "pass": "Once repaired, the stated uncertainty can be trusted, on rows like these.",
    "unsure": "Once repaired it does not fail, but the held-out rows are too few to show a pass.",
    "fail": "Even repaired, the stated uncertainty fails on the held-out rows.",
}
_WORSE = "The forecast scored better before the repair than after it."
_UNCHECKED = "There were too few rows to check the repair on any that it had not seen."
_MOST_PAIRS = 4
_MOST_LISTED = 12


def repair_page(schema: Schema, story: Story, checks: Sequence[HoldoutAudit]) -> str:
    """Without `checks`, as for a loaded repair, there are figures but no pictures."""
    verdicts = [trial.after for trial in story.trials if trial.after]
    verdict: Verdict = combined(trial.after or "unsure" for trial in story.trials)
    after = [result for check in checks if check.after for result in check.after.results]
    word = f"{VERDICT_WORDS[verdict]} after repair" if verdicts else "Not checked"
    headline = _HEADLINES[verdict] if verdicts else _UNCHECKED
    if story.failed:
        verdict, word, headline = (
            "fail",
            f"{VERDICT_WORDS['fail']} after repair",
            _HEADLINES["fail"],
        )
    if worse := harm(story):
        verdict, word, headline = "fail", "Worse after repair", _WORSE
    return render(
        "repair.html",
        story=story,
        verdict=verdict,
        word=word,
        headline=headline,
        harm=worse,
        tiles=_key_figures(schema, story.trials),
        remaining=topics(
            [result for result in phrases.worst_first(after) if result.verdict == "fail"]
        ),
        charts=_before_and_after(checks),
        tables=[
            *_trials(schema, story),
            *_choices(story.accounts),
            *_contests(story.accounts),
        ],
        level=level_text(schema.level) if any(map(_of_intervals, story.trials)) else "",
        roles=phrases.roles_used(schema.roles),
    )


def _of_intervals(trial: Trial) -> bool:
    return any(change.metric == "coverage" for change in trial.changes)


def _metric_name(schema: Schema, name: str) -> str:
    at_level = f" at {level_text(schema.level)}" if name in ("coverage", "width") else ""
    return capital(phrases.METRIC_NAMES.get(name, name)) + at_level


def _verdict(verdict: Verdict | None) -> Cell:
    return Cell(verdict or "", mark=verdict or "")


def _key_figures(schema: Schema, trials: Sequence[Trial]) -> list[tuple[str, Cell]]:
    if len(trials) != 1:
        judged = [trial for trial in trials if trial.after][:_MOST_LISTED]
        return [
            (
                name_cell(whose(trial)).text,
                replace(_verdict(trial.after), under=f"was {trial.before}" * bool(trial.before)),
            )
            for trial in judged
        ]

    def shown(name: str, metric: Metric) -> str:
        share = name in ("coverage", "accuracy")
        return percent(metric.value, 1) if share else figure(metric.value, 4)

    return [
        (
            _metric_name(schema, change.metric),
            Cell(
                shown(change.metric, change.after),
                f"was {shown(change.metric, change.before)}" if change.before else "",
            ),
        )
        for change in trials[0].changes
        if change.after
    ]


def _before_and_after(checks: Sequence[HoldoutAudit]) -> list[Chart]:
    """The audit's own charts, with each output's two panels side by side."""
    pairs: dict[tuple[str | None, str | None], list[tuple[Audit, Result]]] = {}
    for check in checks:
        for stage, audit in (
            ("before", check.before),
            ("after", check.distribution or check.after),
        ):
            for result in phrases.worst_first(audit.results) if audit else ():
                if audit and (result.pictures.claims or result.pictures.reliability):
                    named = replace(result, model=", ".join(filter(None, (stage, check.model))))
                    pairs.setdefault((check.model, result.output), []).append((audit, named))
    more = f" It shows {_MOST_PAIRS} of {len(pairs):,} models or outputs; the numbers follow."
    charts: dict[str, Chart] = {}
    for pair in list(pairs.values())[:_MOST_PAIRS]:
        for audit, result in pair:
            for chart in calibration_charts(audit, [result]):
                earlier = charts[chart.name].panels if chart.name in charts else []
                charts[chart.name] = replace(
                    chart,
                    panels=[*earlier, *chart.panels],
                    caveat=chart.caveat + more * (len(pairs) > _MOST_PAIRS),
                    paired=True,
                )
    return [chart for chart in charts.values() if chart.panels and chart.name != "spread"]


def _left_out(count: int, shown: int) -> str:
    if count <= shown:
        return ""
    return f" These are the first {shown} of {count:,}; the saved repair has them all."


def _trials(schema: Schema, story: Story) -> Iterator[Grid]:
    # The result for all outputs together is the one not to lose.
    shown = sorted(story.trials, key=lambda trial: trial.output != ALL_OUTPUTS)[:_MOST_LISTED]
    alone = len(story.trials) == 1
    rows = []
    for trial in shown:
        name = Cell(name_cell(whose(trial)).text, f"{trial.rows:,} rows")
        rows.append([name, Cell("Verdict"), _verdict(trial.before), _verdict(trial.after)][alone:])
        rows += [
            [
                Cell(""),
                Cell(_metric_name(schema, change.metric)),
                metric_cell(change.before),
                metric_cell(change.after),
            ][alone:]
            for change in trial.changes
        ]
    if rows:
        title = f"On {shown[0].rows:,} held-out rows" if alone else "On held-out rows"
        note = "Below a figure is its 95% interval." + _left_out(len(story.trials), _MOST_LISTED)
        yield Grid(title, ["Name", "Check", "Before", "After"][alone:], "<<>>"[alone:], rows, note)
    periods = [
        [name_cell(whose(trial)), Cell(trial.worst_period)][alone:]
        for trial in shown
        if trial.worst_period
    ]
    if periods:
        header = ["Name", "After the repair"][alone:]
        yield Grid("The worst stretch of time", header, "<~"[alone:], periods)


def _choices(accounts: Sequence[Account]) -> Iterator[Grid]:
    alone, rows = len(accounts) == 1, []
    for account in accounts[:MOST_ROWS]:
        counts = ", ".join(f"{count:,} {method}" for method, count in account.groups.items())
        groups = f" Groups, by their method: {counts}." if counts else ""
        method = Cell(account.method, f"from {account.rows:,} rows")
        told = Cell(account.meaning, account.reason + groups)
        rows.append([name_cell(whose(account)), method, told][alone:])
    header, note = ["Name", "Method", "What it means"], _left_out(len(accounts), MOST_ROWS)
    yield Grid("What was chosen", header[alone:], "<<~"[alone:], rows, note.strip())


def _contests(accounts: Sequence[Account]) -> Iterator[Grid]:
    contests = [(account, account.contest) for account in accounts if account.contest]
    alone, rows = len(accounts) == 1, []
    for account, contest in contests[:_MOST_LISTED]:
        for index, entry in enumerate(contest.entries):
            margins = (figure(x, 5) if index else "" for x in (entry.gain, entry.noise))
            row = [
                name_cell("" if index else whose(account)),
                Cell(entry.method, mark="pass" if index == contest.winner else ""),
                *map(Cell, (figure(entry.score, 5), *margins)),
            ]
            rows.append(row[alone:])
    if rows:
        header = ["Name", "Method", capital(contests[0][1].score), "Gain", "Noise"]
        note = (
            "Methods are scored on rows that they were not fitted to, and lower is better. The "
            "first stays unless another gains more than noise; a tick marks the one chosen."
        ) + _left_out(len(contests), _MOST_LISTED)
        yield Grid("The contest", header[alone:], "<<>>>"[alone:], rows, note)
