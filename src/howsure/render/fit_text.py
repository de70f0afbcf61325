"""A fit as terminal text: what was chosen and what it means, then the evidence."""

from collections.abc import Iterator, Sequence

from howsure.auditing.results import ALL_OUTPUTS
from howsure.data.schema import Schema
from howsure.forecasts.base import NumberForecast, ProbabilityForecast
from howsure.render import phrases
from howsure.render.phrases import figure, interval
from howsure.render.terminal import table, wrap, wrap_flags
from howsure.repairs.story import Account, Story, Trial
from howsure.stats.estimates import Metric
from howsure.text import counted, level_text

_MOST_SHOWN = 12
_MOST_RISES = 4


def fit_text(schema: Schema, story: Story, notices: bool = True) -> str:
    """Leave the `notices` out where they have just been shown as warnings."""
    accounts = story.accounts
    sections = [
        [*wrap_flags(phrases.roles_used(schema.roles), "Roles: "), *_choices(accounts)],
        list(_trials(schema, story)),
        wrap(harm(story), "Warning: ") if harm(story) else [],
        _contests(accounts),
        wrap(story.guarantee, "Warning: " * story.failed) if story.guarantee else [],
        [line for notice in story.notices if notices for line in wrap(notice, "Note: ")],
    ]
    return "\n\n".join("\n".join(section) for section in sections if section) + "\n"


def whose(each: Account | Trial) -> str:
    """Empty for a lone forecaster's one output."""
    output = "all outputs" if each.output == ALL_OUTPUTS else each.output
    return ", ".join(filter(None, (each.model, output)))


def harm(story: Story) -> str:
    """Empty unless a score is clearly worse after the repair."""
    rises = [
        f"{phrases.METRIC_NAMES[change.metric]}{f' of {whose(trial)}' if whose(trial) else ''} "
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


def _choices(accounts: Sequence[Account]) -> Iterator[str]:
    for account in accounts[:_MOST_SHOWN]:
        counts = ", ".join(f"{count:,} {method}" for method, count in account.groups.items())
        groups = f" Groups, by their method: {counts}." if counts else ""
        if len(accounts) == 1:
            fitted = f"{account.method}, from {counted(account.rows, 'row')}"
            yield from wrap(f"Repair: {fitted}. {account.reason}")
            yield from wrap(account.meaning + groups)
        else:
            told = f"{whose(account)}: {account.method}. {account.meaning}{groups}"
            yield from wrap(told, "  * ")
    yield from _more(len(accounts))


def _trials(schema: Schema, story: Story) -> Iterator[str]:
    trials = story.trials
    if not trials:
        yield from wrap(story.held_out)
        return
    # The result for all outputs together comes last, and is the one not to lose.
    shown = sorted(trials, key=lambda trial: trial.output != ALL_OUTPUTS)[:_MOST_SHOWN]
    alone = len(trials) == 1
    title = f"On {trials[0].rows:,} held-out rows" if alone else "On held-out rows"
    rows = [[title, "before", "95% interval", "after", "95% interval"]]
    for trial in shown:
        if not alone:
            rows.append([f"  {whose(trial)}", "", "", "", ""])
        indent = "  " if alone else "    "
        for change in trial.changes:
            name = phrases.METRIC_NAMES.get(change.metric, change.metric)
            if change.metric == "coverage":
                name += f", {level_text(schema.level)}"
            rows.append([indent + name, *_cells(change.before), *_cells(change.after)])
        # A number's verdicts are on different claims: its whole distribution, and one interval.
        if alone and issubclass(schema.forecast_type, ProbabilityForecast):
            rows.append([indent + "verdict", trial.before or "", "", trial.after or "", ""])
    yield from table(rows, "<>>>>", indent="")
    yield from _more(len(trials))
    yield from wrap(story.held_out, "  ")
    blank = schema.blank()
    if isinstance(blank, NumberForecast) and blank.reachable(schema.level) < schema.level:
        most = level_text(blank.reachable(schema.level))
        yield from wrap(f"Before, so few members could cover {most} even if right.", "  ")
    if any(trial.after is None for trial in shown):
        yield from wrap("Without them, there were too few rows for a finite interval.", "  ")
    for trial in shown:
        if trial.worst_period:
            of = "" if alone else f" of {whose(trial)}"
            yield from wrap(f"Worst period{of}, {trial.worst_period}", "  ", "    ")


def _cells(metric: Metric | None) -> tuple[str, str]:
    return ("", "") if metric is None else (figure(metric.value, 4), interval(metric, 3))


def _contests(accounts: Sequence[Account]) -> list[str]:
    contests = [(account, account.contest) for account in accounts if account.contest]
    if not contests:
        return []
    first = contests[0][1]
    if len(accounts) == 1:
        rows = [["", first.score, "gain", "noise", ""]]
        for index, entry in enumerate(first.entries):
            margin = (figure(entry.gain, 5), figure(entry.noise, 5)) if index else ("", "")
            chosen = "chosen" if index == first.winner else ""
            rows.append([entry.method, figure(entry.score, 5), *margin, chosen])
        title = f"Contest, scored on {first.rows:,} rows out of fold; lower is better"
        return [title, *table(rows, "<>>><")]
    methods = list(dict.fromkeys(entry.method for _, each in contests for entry in each.entries))
    rows = [["", *methods]]
    for account, contest in contests[:_MOST_SHOWN]:
        scores = {
            entry.method: figure(entry.score, 4) + ("*" if index == contest.winner else " ")
            for index, entry in enumerate(contest.entries)
        }
        rows.append([whose(account), *(scores.get(method, "") for method in methods)])
    return [
        *wrap(f"Contest, by {first.score} out of fold; lower is better"),
        *table(rows, "<" + ">" * len(methods)),
        *_more(len(contests)),
        "  * Chosen. The first method stays unless another beats it by more than noise.",
    ]


def _more(count: int) -> list[str]:
    hidden = count - _MOST_SHOWN
    return [f"  and {hidden:,} more: see the story in the saved repair"] if hidden > 0 else []
