"""A monitor's report on one screen. `screen.py` explains `room`."""

from dataclasses import replace

from howsure.monitoring.results import Timeline, Watch
from howsure.render.blocks import Paragraph, ReportBlock, ReportContent, TableBlock, sentences
from howsure.render.monitor import periods, tables
from howsure.render.monitor.answer import (
    alarms_list,
    monitor_answer,
    periods_sentence,
    regime_summary,
)
from howsure.render.monitor.waiting import latest_estimates
from howsure.render.screen import at_most, first_notes, pointer_to_full, screen_for


def short_monitor(watch: Watch, room: int) -> ReportContent:
    wholes, groups = periods.wholes_and_groups(watch)
    screen = screen_for((timeline.model for timeline in wholes), room)
    blocks: list[ReportBlock] = []
    if room > 2:
        blocks.append(alarms_list(watch, at_most(room - 2)))
    if room:
        blocks.append(latest_estimates(watch, at_most(max(room // 2, 1))))
    if len(wholes) > 1:
        blocks.append(tables.timelines_table(watch, wholes, at_most(screen.table_rows)))
    elif wholes:
        blocks.append(_latest_periods(watch, wholes[0], count=room + 1 if groups else room + 2))
    if groups:
        blocks.append(tables.timelines_table(watch, groups, at_most(room + 2)))
    regimes = sentences(*(regime_summary(watch, regime) for regime in watch.regimes))
    blocks += [
        Paragraph(regimes, limit=at_most(max(room // 2, 1))),
        first_notes(watch.notes, room),
        Paragraph(sentences(f"{periods_sentence(watch)} {pointer_to_full(watch.caveats, room)}")),
    ]
    answer = monitor_answer(watch)
    return ReportContent("monitor", watch.source, watch.schema.roles, answer, blocks, screen.lines)


def _latest_periods(watch: Watch, timeline: Timeline, count: int) -> TableBlock:
    latest = periods.recent_and_pooled(watch, timeline.numbers, count)[-count:]
    title = f"Last {len(latest)} of {len(timeline.numbers):,} periods"
    return replace(tables.periods_table(title, timeline, latest), compact=True)
