"""Which charts a monitor's report has, and which leads its page."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from howsure.monitoring.results import Timeline, Watch
from howsure.render.blocks import Chart, Panel, led_by
from howsure.render.monitor.periods import series_name, wholes_and_groups
from howsure.render.monitor.plots import regime_plot, timeline_plot
from howsure.render.names import joined
from howsure.render.plots import style

_HOW_TO_READ_A_TIMELINE = (
    "Each dot is a period, and the blue steps pool them. They should stay in the grey band, which "
    "is the stated rate give or take the tolerance. Underneath, evidence of a gap builds up until "
    "it raises an alarm."
)


def monitor_charts(watch: Watch) -> list[Chart]:
    """A timeline with no outcome yet has nothing to draw."""
    wholes, groups = wholes_and_groups(watch)
    details = [detail for timeline in (*wholes, *groups) for detail in timeline.details]
    shifted = [shift for shift in watch.shifts if shift.alarms]
    regimes = [regime for regime in watch.regimes if not np.isnan(regime.distributional).all()]

    def timeline_panel(name: str, timeline: Timeline) -> Panel:
        return _panel(name, partial(timeline_plot, watch, timeline))

    charts = [
        Chart(
            "timeline",
            "Calibration over time",
            _HOW_TO_READ_A_TIMELINE,
            [timeline_panel(series_name(whole), whole) for whole in wholes if whole.rows.any()],
        ),
        Chart(
            "alarms",
            "Where the alarms came from",
            "An alarm came from a rate that the overall one does not show. It is drawn in the same "
            "way, with its own tolerance.",
            [timeline_panel(_detail_name(detail), detail) for detail in details],
        ),
        Chart(
            "groups",
            "Groups, worst first",
            "Each group is drawn as the whole log is.",
            [timeline_panel(series_name(group), group) for group in groups if group.rows.any()],
        ),
        Chart(
            "shifts",
            "Forecasts and inputs that shifted",
            "Each dot is the share of a period's rows with such values. The grey band is the "
            "reference's share, give or take what is let pass. This needs no outcomes.",
            [timeline_panel(_detail_name(shift), shift) for shift in shifted],
        ),
        Chart(
            "regime",
            "Distance from the reference",
            "The distributional leg is 0 for a period with the reference's mean and spread, and "
            "nears 1 far from them. It needs no outcomes and raises no alarm.",
            [_panel(regime.name, partial(regime_plot, watch, regime)) for regime in regimes],
        ),
    ]
    return [chart for chart in charts if chart.panels]


def _panel(name: str, draw_at_width: Callable[[float], Figure]) -> Panel:
    return Panel(name, partial(draw_at_width, style.WIDTH), draw_at_width)


def _detail_name(detail: Timeline) -> str:
    return joined(series_name(detail), detail.terms[0].name)


def monitor_page_charts(watch: Watch) -> list[Chart]:
    """Led by the rate that raised the open alarm, or else by the first panel."""
    charts = monitor_charts(watch)
    if not charts:
        return []
    panel_of = {
        (chart.name, panel.name): (chart, panel) for chart in charts for panel in chart.panels
    }
    of_alarm = [panel_of[key] for key in _panels_of_open_alarm(watch) if key in panel_of]
    chart, panel = of_alarm[0] if of_alarm else (charts[0], charts[0].panels[0])
    lead = replace(chart, panels=[panel])
    if chart.name not in ("regime", "shifts"):
        lead = replace(lead, how_to_read=_HOW_TO_READ_A_TIMELINE)
    if chart.name == "groups":
        lead = replace(lead, title="The group in alarm")
    return led_by(lead, charts)


def _panels_of_open_alarm(watch: Watch) -> Iterator[tuple[str, str]]:
    """The names of a chart and of a panel: that of the alarm's own rate, then of its timeline."""
    if (alarm := watch.alarm) is None:
        return
    for shift in watch.shifts:
        if any(raised is alarm for raised in shift.alarms):
            yield "shifts", _detail_name(shift)
    for timeline in watch.results:
        if any(raised is alarm for raised in timeline.alarms):
            for detail in timeline.details:
                if detail.terms[0] == alarm.rate:
                    yield "alarms", _detail_name(detail)
            yield "groups" if timeline.group else "timeline", series_name(timeline)
