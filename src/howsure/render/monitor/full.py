"""A monitor's report as blocks: the answer, the timelines, the alarms, then the periods."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from howsure.common.text import Moment, capital, counted, few_digits, moment_text
from howsure.monitoring.periods import RowPeriods
from howsure.monitoring.rates import RateKind, Scope
from howsure.monitoring.results import PROVISIONAL, STATUSES, Alarm, Regime, Timeline, Watch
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
from howsure.render.monitor import periods
from howsure.render.monitor.periods import name_of, rate_name
from howsure.render.phrases import gloss, some

if TYPE_CHECKING:
    from howsure.render.plots.charts import Chart

_RECENT = 7
_MOST_TABLES = 4
_ALARMS, _ROWS = Limit(6, 20), Limit(20, 100)
_PROVISIONAL = STATUSES.index(PROVISIONAL)
_WORDS = {"pass": "No alarm", "fail": "Alarm", "unsure": "Unsure"}
_MARKS = {"ok": "pass", "alarm": "fail", "unsure": "unsure"}
_METHOD = {
    "Alarm": "Each period's rates are set against those that the forecasts stated. Whatever lies "
    "beyond the tolerance is added up, and an alarm is raised when the sum is more than the "
    "reference's own ups and downs explain. It ends when later periods recover.",
    "Blind spots": "No alarm does not mean that the model is skilled, or that it is calibrated in "
    "groups that were not named.",
}
_WITHIN = {Scope.RANGE: " in part of the range", Scope.CONFIDENT: " where it is surest"}
_MENDED_BY_ADAPTING = (
    RateKind.COVERAGE,
    RateKind.ABOVE,
    RateKind.BELOW,
    RateKind.FAR_ABOVE,
    RateKind.FAR_BELOW,
)
_CHANGED = "Look for what changed then, in the inputs or the outcomes."
_CLEANED = " If such rows were taken out of the reference, put them back."
_ADVICE = {
    Scope.MISSING: "Find out why the outcomes do not arrive: if they are the misses, every rate "
    "here is flattered. If they are only late, lengthen --delay.",
    Scope.FAR: "Look at the rows with the largest errors: they may be faults in the data, or cases "
    "that the model has not met.",
    Scope.RANGE: f"{_CHANGED} Refit the model on recent rows: one shift or width for all will not "
    "mend a part of the range.",
}


def monitor_document(watch: Watch) -> Document:
    answer = monitor_answer(watch)
    return Document("monitor", watch.source, watch.schema.roles, answer, list(_blocks(watch)))


def monitor_answer(watch: Watch) -> Answer:
    steps = [
        Paragraph([_reason(watch)], topic="Why"),
        Paragraph([Sentence(_advice(watch))], topic="What to do"),
        gloss("Regime", *(regime_summary(watch, regime) for regime in watch.regimes)),
    ]
    return Answer(watch.verdict, _WORDS[watch.verdict], _headline(watch), steps)


def _blocks(watch: Watch) -> Iterator[Block]:
    wholes, groups = periods.wholes_and_groups(watch)
    if len(wholes) == 1:
        yield _key_figures(watch, wholes[0])
    yield alarms_of(watch)
    yield Charts("More timelines", partial(_charts, watch))
    yield Heading("The numbers")
    if len(wholes) > 1:
        yield overview_of("Models and outputs", wholes)
    for place, timeline in enumerate(wholes[:_MOST_TABLES]):
        yield _by_period(watch, timeline, page_only=place > 0)
    if groups:
        yield overview_of(f"By {', '.join(watch.schema.roles.names('by'))}", groups)
    for regime in watch.regimes:
        yield _regime(watch, regime)
    yield Heading("How this was checked")
    if wholes:
        yield from (gloss(topic, text) for topic, text in _METHOD.items())
    told = " ".join(filter(None, (_setting(watch), *map(_sensitivity, wholes[:1]))))
    yield Paragraph([Sentence(told)], topic="Periods")
    yield Paragraph(list(map(Sentence, watch.notes)), "Note", prominent=True)


def _charts(watch: Watch) -> list["Chart"]:
    from howsure.render.monitor.charts import monitor_pictures

    return monitor_pictures(watch)


def _when(watch: Watch, moment: Moment) -> str:
    return ("row " if isinstance(watch.periods, RowPeriods) else "") + moment_text(moment)


def _headline(watch: Watch) -> str:
    if (alarm := watch.alarm) is not None:
        whose = f" ({name_of(alarm)})" if name_of(alarm) else ""
        what = capital(alarm.direction) + _WITHIN.get(alarm.scope, "")
        told = f"{what} since {_when(watch, alarm.since)}{whose}."
        others = [name_of(a) for a in watch.alarms if a.end is None and a is not alarm]
        return told + (f" Also in alarm: {some(others, '; ', 3)}." if others else "")
    if not watch.results:
        return "No outcome column was found, so calibration is not judged."
    if watch.verdict == "unsure":
        return "No alarm is open, but there is not enough evidence to say that all is well."
    if watch.alarms:
        return f"No alarm is open. {counted(len(watch.alarms), 'earlier alarm')} ended."
    return "No alarm has been raised."


def _reason(watch: Watch) -> Sentence:
    """What explains the verdict, if the headline leaves that open."""
    if (alarm := watch.alarm) is not None:
        return Sentence(f"{alarm.message} The alarm was raised at {_when(watch, alarm.start)}.")
    for each in watch.results:
        if watch.verdict == each.verdict == "unsure" and each.counts:
            return Sentence(each.reason, name_of(each))
    return Sentence("")


def _advice(watch: Watch) -> str:
    if watch.alarm is None:
        return "" if watch.results else "If the log has one, name it with --outcome."
    if watch.alarm.inherited:
        return (
            "The fault is older than the log. Audit the reference, and repair or refit the model."
        )
    if watch.alarm.scope in _ADVICE:
        cleaned = watch.alarm.scope is Scope.MISSING and not watch.alarm.stated
        return _ADVICE[watch.alarm.scope] + _CLEANED * cleaned
    told = f"{_CHANGED} Refit on recent rows"
    adapts = watch.alarm.rate.kind in _MENDED_BY_ADAPTING
    adapts &= watch.schema.repairable
    return told + (", or let the intervals follow with `apply --adapt`." if adapts else ".")


def _key_figures(watch: Watch, timeline: Timeline) -> Tiles:
    _, rows, missing, observed, stated, lately, _ = periods.overview_row(timeline, _RECENT)
    name = capital(rate_name(timeline))
    settled = periods.settled(timeline)
    provisional = len(timeline.numbers) - settled
    still_open = sum(alarm.end is None for alarm in watch.alarms)
    figures = [
        (f"{name}, whole log", Cell(observed, f"{stated} stated")),
        (f"{name}, lately", Cell(lately, f"the last {min(_RECENT, settled)} settled periods")),
        ("Alarms", Cell(f"{len(watch.alarms):,}", f"{still_open:,} open")),
        ("Periods", Cell(f"{len(timeline.numbers):,}", f"{provisional:,} provisional")),
        ("Rows", Cell(rows, f"{missing} with no outcome")),
    ]
    return Tiles([(title, cell) for title, cell in figures if cell.text])


def alarms_of(watch: Watch) -> Findings:
    latest_first = watch.alarms[::-1]
    alarms = sorted(latest_first, key=lambda a: (a.end is not None, a.group is not None))
    entries = [_alarm(watch, alarm) for alarm in alarms]
    answered = len(alarms) == (watch.alarm is not None)  # the answer has told it all
    return Findings("Alarms", entries, limit=_ALARMS, page_only=answered)


def _alarm(watch: Watch, alarm: Alarm) -> Paragraph:
    end = "still open" if alarm.end is None else f"ended {_when(watch, alarm.end)}"
    span = f"began about {_when(watch, alarm.since)}, raised {_when(watch, alarm.start)}, {end}"
    told = Sentence(f"{span}. {alarm.message}", name_of(alarm))
    return Paragraph([told], alarm.direction, mark="fail" if alarm.end is None else "")


def overview_of(title: str, timelines: Sequence[Timeline]) -> Table:
    return Table(
        f"{title}, worst first; lately is the last {_RECENT} periods",
        _columns("", "rows", "missing", rate_name(timelines[0]), "stated", "lately", "status"),
        [_cells(periods.overview_row(each, _RECENT)) for each in timelines[: _ROWS.page]],
        limit=_ROWS,
        count=len(timelines),
    )


def _by_period(watch: Watch, timeline: Timeline, page_only: bool) -> Table:
    shown = periods.abridged(watch, timeline.numbers, _RECENT)
    pooled = len(shown) < len(timeline.numbers)
    return Table(
        "By period" + (f" ({name})" if (name := name_of(timeline)) else ""),
        _columns("period", "rows", "missing", rate_name(timeline), "stated", "status"),
        [_cells(periods.period_row(timeline, stretch)) for stretch in shown],
        hint=f", pooled before the last {_RECENT}; --json has each" * pooled,
        page_only=page_only,
    )


def latest_periods(watch: Watch, timeline: Timeline, count: int) -> Table:
    shown = periods.abridged(watch, timeline.numbers, count)[-count:]
    table = _by_period(watch, timeline, page_only=False)
    rows = [_cells(periods.period_row(timeline, stretch)) for stretch in shown]
    title = f"Last {len(shown)} of {len(timeline.numbers):,} periods"
    return replace(table, title=title, rows=rows, hint="", compact=True)


def periods_told(watch: Watch) -> str:
    return f"Periods of {watch.periods.description}, as of {_when(watch, watch.as_of)}."


def _regime(watch: Watch, regime: Regime) -> Table:
    shown = periods.abridged(watch, regime.numbers, _RECENT)
    return Table(
        f"Distributional leg of {regime.name!r}",
        _columns("period", "points", "mean", "leg", "unfamiliar"),
        [list(map(Cell, periods.regime_row(regime, stretch))) for stretch in shown],
        hint="; the median where periods are pooled" * (len(shown) < len(regime.numbers)),
        notes=[Sentence(regime_summary(watch, regime))],
    )


def _columns(first: str, *names: str) -> list[Column]:
    """Figures, between a name and a status."""
    return [Column(first, "<"), *map(Column, names[:-1]), Column(names[-1], "<")]


def _cells(texts: Sequence[str]) -> list[Cell]:
    *figures, status = texts
    return [*map(Cell, figures), Cell(status, mark=_MARKS.get(status.split()[0], ""))]


def regime_summary(watch: Watch, regime: Regime) -> str:
    departed = [index for index, each in enumerate(regime.departures) if each is not None]
    if not regime.tested.any():
        return (
            f"{regime.name!r} was not tested against the reference: one of them has too few points."
        )
    if not departed:
        untested = int((~regime.tested).sum())
        but = f", but {untested:,} had too few points and went untested" if untested else ""
        return (
            f"No period of {regime.name!r} is shown to lie beyond the reference's usual "
            f"swings{but}. "
            "A shift can look familiar and still ruin calibration."
        )
    latest = _when(watch, watch.periods.start(regime.numbers[departed[-1]]))
    return (
        f"The reference cannot vouch for {len(departed):,} of "
        f"{counted(len(regime.numbers), 'period')}. In the latest, {latest}, "
        f"{regime.departures[departed[-1]]}"
    )


def _setting(watch: Watch) -> str:
    told = periods_told(watch)
    if any(_PROVISIONAL in each.status for each in watch.results):
        young = f" or younger than {watch.delay}" if watch.delay not in (None, "0") else ""
        told += f" A period that is incomplete{young} is provisional and raises nothing"
        waiting = any(each.missing[each.status == _PROVISIONAL].any() for each in watch.results)
        told += "; its range is where the missing outcomes could take it." if waiting else "."
    return told


def _sensitivity(timeline: Timeline) -> str:
    if timeline.caught_in is None or timeline.gap_caught is None or timeline.tolerance is None:
        return ""
    gap, tolerance = (few_digits(100 * x, 2) for x in (timeline.gap_caught, timeline.tolerance))
    return (
        f"Gaps under {tolerance} points are let pass. Going by the reference's "
        f"{timeline.reference_periods:,} periods, one of {gap} points takes about "
        f"{counted(timeline.caught_in, 'period')} to raise an alarm."
    )
