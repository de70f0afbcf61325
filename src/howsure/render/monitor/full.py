"""A monitor's report in full: the answer, the timelines, the alarms, then the periods."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from howsure.common.text import capital, counted, few_digits
from howsure.monitoring.results import PROVISIONAL, Timeline, Watch
from howsure.render.blocks import (
    Cell,
    Chart,
    Charts,
    EntryLimit,
    Heading,
    Paragraph,
    ReportBlock,
    ReportContent,
    TableBlock,
    Tiles,
    page_paragraph,
    sentences,
)
from howsure.render.monitor import periods, tables
from howsure.render.monitor.answer import alarms_list, monitor_answer, periods_sentence
from howsure.render.monitor.tables import RECENT_PERIODS, StretchFigures
from howsure.render.monitor.waiting import waiting_table
from howsure.render.names import first_few

_ALARMS = EntryLimit(text=6, page=20)
_TIMELINES = EntryLimit(text=20, page=100)
_MOST_TABLES_BY_PERIOD = 4  # on a page; text has only the first
_HOW_ALARMS_ARE_RAISED = (
    "Each period's rates are set against those that the forecasts stated. Whatever lies beyond the "
    "tolerance is added up, and an alarm is raised when the sum is more than the reference's own "
    "ups and downs explain. It ends when later periods recover."
)
_BLIND_SPOTS = (
    "No alarm does not mean that the model is skilled, or that it is calibrated in groups that "
    "were not named."
)


def full_monitor(watch: Watch) -> ReportContent:
    answer, blocks = monitor_answer(watch), list(_blocks(watch))
    return ReportContent("monitor", watch.source, watch.schema.roles, answer, blocks)


def _blocks(watch: Watch) -> Iterator[ReportBlock]:
    wholes, groups = periods.wholes_and_groups(watch)
    if len(wholes) == 1:
        yield _key_figures(watch, wholes[0])
    yield alarms_list(watch, _ALARMS)
    yield Charts("More timelines", partial(_charts, watch))

    yield Heading("The numbers")
    if len(wholes) > 1:
        yield tables.timelines_table(watch, wholes, _TIMELINES)
    for index, timeline in enumerate(wholes[:_MOST_TABLES_BY_PERIOD]):
        yield replace(_all_periods(watch, timeline), page_only=index > 0)
    if groups:
        yield tables.timelines_table(watch, groups, _TIMELINES)
    if watch.waiting:
        yield waiting_table(watch)
    for regime in watch.regimes:
        yield tables.regime_table(watch, regime)

    yield Heading("How this was checked")
    about_periods = [periods_sentence(watch), _provisional_periods(watch)]
    if wholes:
        yield page_paragraph("Alarm", _HOW_ALARMS_ARE_RAISED)
        if watch.shifts:
            names = first_few(list(dict.fromkeys(s.terms[0].name for s in watch.shifts)), ", ")
            yield Paragraph(
                sentences(f"Watched for a shift, with no outcome: {names}."), topic="Shifts"
            )
        yield page_paragraph("Blind spots", _BLIND_SPOTS)
        about_periods.append(_sensitivity(wholes[0]))
    yield Paragraph(sentences(" ".join(filter(None, about_periods))), topic="Periods")
    yield Paragraph(sentences(*watch.notes), "Note", prominent=True)


def _charts(watch: Watch) -> list[Chart]:
    from howsure.render.monitor.charts import monitor_page_charts

    return monitor_page_charts(watch)


def _key_figures(watch: Watch, timeline: Timeline) -> Tiles:
    whole_log = StretchFigures.of_whole_log(timeline)
    rate = capital(periods.rate_name(timeline))
    settled = periods.settled_periods(timeline)
    recent_periods = f"the last {min(RECENT_PERIODS, settled)} settled periods"
    provisional = len(timeline.numbers) - settled
    open_alarms = sum(alarm.end is None for alarm in watch.alarms)
    figures = [
        (f"{rate}, whole log", Cell(whole_log.observed, f"{whole_log.stated} stated")),
        (f"{rate}, lately", Cell(tables.recent_rate(timeline), recent_periods)),
        ("Alarms", Cell(f"{len(watch.alarms):,}", f"{open_alarms:,} open")),
        ("Periods", Cell(f"{len(timeline.numbers):,}", f"{provisional:,} provisional")),
        ("Rows", Cell(whole_log.rows, f"{whole_log.missing} with no outcome")),
    ]
    return Tiles([(name, cell) for name, cell in figures if cell.text])


def _all_periods(watch: Watch, timeline: Timeline) -> TableBlock:
    stretches = periods.recent_and_pooled(watch, timeline.numbers, RECENT_PERIODS)
    name = periods.series_name(timeline)
    title = f"By period ({name})" if name else "By period"
    table = tables.periods_table(title, timeline, stretches)
    if len(stretches) == len(timeline.numbers):
        return table
    return replace(table, hint=f", pooled before the last {RECENT_PERIODS}; --json has each")


def _provisional_periods(watch: Watch) -> str:
    """What makes a period provisional, if any is."""
    missing = [
        timeline.missing[periods.has_status(timeline, PROVISIONAL)] for timeline in watch.results
    ]
    if not any(len(counts) for counts in missing):
        return ""
    too_young = "" if watch.delay in (None, "0") else f" or younger than {watch.delay}"
    text = f"A period that is incomplete{too_young} is provisional and its outcomes raise nothing"
    if any(counts.any() for counts in missing):
        text += "; its range is where the missing outcomes could take it"
    return f"{text}."


def _sensitivity(timeline: Timeline) -> str:
    if timeline.caught_in is None or timeline.gap_caught is None or timeline.tolerance is None:
        return ""
    return (
        f"Gaps under {few_digits(100 * timeline.tolerance, 2)} points are let pass. Going by the "
        f"reference's {timeline.reference_periods:,} periods, one of "
        f"{few_digits(100 * timeline.gap_caught, 2)} points takes about "
        f"{counted(timeline.caught_in, 'period')} to raise an alarm."
    )
