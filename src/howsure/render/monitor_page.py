"""A monitor's report as a page: the answer, the timelines, the alarms, the periods, the method."""

from collections.abc import Iterator, Sequence

from howsure.maths.types import Ints
from howsure.monitoring.results import PROVISIONAL, STATUSES, Timeline, Watch
from howsure.render import monitor_phrases as phrases
from howsure.render.monitor_charts import WIDE, monitor_charts
from howsure.render.page import Cell, Grid, render
from howsure.render.phrases import capital, roles_used

_RECENT = 14
_MOST_ALARMS = 20
_MOST_ROWS = 100
_MOST_TABLES = 4
_MARKS = {"ok": "pass", "alarm": "fail", "unsure": "unsure"}


def monitor_page(watch: Watch) -> str:
    wholes = phrases.worst_first([each for each in watch.results if each.group is None])
    return render(
        "monitor.html",
        watch=watch,
        word=phrases.VERDICT_WORDS[watch.verdict],
        headline=phrases.headline(watch),
        reason=phrases.reason(watch),
        advice=phrases.advice(watch),
        regimes=[phrases.regime_summary(watch, regime) for regime in watch.regimes],
        alarms=[
            (alarm, phrases.name_of(alarm), capital(phrases.alarm_span(watch, alarm)))
            for alarm in phrases.open_first(watch)[:_MOST_ALARMS]
        ],
        more_alarms=max(len(watch.alarms) - _MOST_ALARMS, 0),
        tiles=_key_figures(watch, wholes[0]) if len(wholes) == 1 else [],
        charts=list(zip(monitor_charts(watch), monitor_charts(watch, WIDE), strict=True)),
        tables=list(_tables(watch, wholes)),
        setting=phrases.setting(watch),
        sensitivity=phrases.sensitivity(wholes[0]) if wholes else "",
        roles=roles_used(watch.schema.roles),
    )


def _key_figures(watch: Watch, timeline: Timeline) -> list[tuple[str, Cell]]:
    _, rows, missing, observed, stated, lately, _ = phrases.overview_row(timeline, _RECENT)
    name = capital(phrases.rate_name(timeline))
    provisional = int((timeline.status == STATUSES.index(PROVISIONAL)).sum())
    settled = len(timeline.numbers) - provisional
    still_open = sum(alarm.end is None for alarm in watch.alarms)
    figures = [
        (f"{name}, whole log", Cell(observed, f"{stated} stated")),
        (f"{name}, lately", Cell(lately, f"the last {min(_RECENT, settled)} settled periods")),
        ("Alarms", Cell(f"{len(watch.alarms):,}", f"{still_open:,} open")),
        ("Periods", Cell(f"{len(timeline.numbers):,}", f"{provisional:,} provisional")),
        ("Rows", Cell(rows, f"{missing} with no outcome")),
    ]
    return [(title, cell) for title, cell in figures if cell.text]


def _tables(watch: Watch, wholes: Sequence[Timeline]) -> Iterator[Grid]:
    groups = phrases.worst_first([each for each in watch.results if each.group is not None])
    several = wholes if len(wholes) > 1 else []
    for title, timelines in (("Models and outputs", several), ("Groups", groups)):
        if timelines:
            rows = [_cells(phrases.overview_row(t, _RECENT)) for t in timelines[:_MOST_ROWS]]
            note = f"Worst first. Lately is the last {_RECENT} settled periods."
            header = ["name", *phrases.overview_header(timelines[0])[1:]]
            yield Grid(title, header, "<>>>>><", rows, f"{note} {_rest(len(timelines))}")
    for each in wholes[:_MOST_TABLES]:
        shown = phrases.abridged(watch, each.numbers, _RECENT)[::-1]
        rows = [_cells(phrases.period_row(each, stretch)) for stretch in shown]
        title = ": ".join(filter(None, ("By period", phrases.name_of(each))))
        yield Grid(title, phrases.period_header(each), "<>>>><", rows, _pooled(shown, each.numbers))
    for regime in watch.regimes:
        shown = phrases.abridged(watch, regime.numbers, _RECENT)[::-1]
        rows = [list(map(Cell, phrases.regime_row(regime, stretch))) for stretch in shown]
        note = _pooled(shown, regime.numbers)
        yield Grid(f"Distributional leg: {regime.name}", phrases.REGIME_HEADER, "<>>><", rows, note)


def _cells(texts: Sequence[str]) -> list[Cell]:
    *figures, status = texts
    return [*map(Cell, figures), Cell(status, mark=_MARKS.get(status.split()[0], ""))]


def _pooled(shown: Sequence[phrases.Stretch], numbers: Ints) -> str:
    pooled = f" Those before the last {_RECENT} are pooled; the JSON has each."
    return "The latest period first." + pooled * (len(shown) < len(numbers))


def _rest(count: int) -> str:
    return f"The JSON has the other {count - _MOST_ROWS:,}." if count > _MOST_ROWS else ""
