"""A monitor's timelines as charts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from howsure.common.text import level_text
from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring.periods import RowPeriods
from howsure.monitoring.rates import RateKind, Scope
from howsure.monitoring.results import ALARM, PROVISIONAL, STATUSES, Regime, Timeline, Watch
from howsure.render.monitor import periods
from howsure.render.plots import charts
from howsure.render.plots.charts import BAND, BLUE, GREY, INK, ORANGE, VERMILION, Chart, Panel

_MOST_MARKS = 1500
_ALARM_TINT = "#fbe3d2"
_READING = (
    "Each dot is a period, and the blue steps pool them. They should stay in the grey band, which "
    "is the stated rate give or take the tolerance. Underneath, evidence of a gap builds up until "
    "it raises an alarm."
)
_DETAIL_READING = (
    "An alarm came from a rate that the overall one does not show. It is drawn in the same way, "
    "with its own tolerance."
)
_REGIME_READING = (
    "The distributional leg is 0 for a period with the reference's mean and spread, and nears 1 "
    "far from them. It needs no outcomes and raises no alarm."
)


def monitor_charts(watch: Watch) -> list[Chart]:
    wholes, groups = (
        _panels([(periods.name_of(each), partial(_timeline, watch, each)) for each in timelines])
        for timelines in periods.wholes_and_groups(watch)
    )
    shown = [each for kind in periods.wholes_and_groups(watch) for each in kind]
    details = _panels(
        [(_detail_name(d), partial(_timeline, watch, d)) for each in shown for d in each.details]
    )
    measured = [each for each in watch.regimes if not np.isnan(each.distributional).all()]
    regimes = _panels([(each.name, partial(_regime, watch, each)) for each in measured])
    found = [
        Chart("timeline", "Calibration over time", _READING, wholes),
        Chart("alarms", "Where the alarms came from", _DETAIL_READING, details),
        Chart("groups", "Groups, worst first", "Each group is drawn as the whole log is.", groups),
        Chart("regime", "Distance from the reference", _REGIME_READING, regimes),
    ]
    return [chart for chart in found if chart.panels]


def monitor_pictures(watch: Watch) -> list[Chart]:
    """Led by the rate that raised the open alarm, or else by the first."""
    found, alarm = monitor_charts(watch), watch.alarm
    whose = periods.name_of(alarm) if alarm else None
    wanted = []
    for each in watch.results:
        if alarm and periods.name_of(each) == whose:
            own = [d for d in each.details if d.terms[0] == alarm.rate]
            wanted += [("alarms", _detail_name(detail)) for detail in own]
            wanted.append(("groups" if each.group else "timeline", periods.name_of(each)))
    panels = {(chart.name, panel.name): (chart, panel) for chart in found for panel in chart.panels}
    if not panels:
        return []
    chart, panel = next(panels[key] for key in (*wanted, *panels) if key in panels)
    reading = chart.reading if chart.name == "regime" else _READING
    title = "The group in alarm" if chart.name == "groups" else chart.title
    return charts.led_by(replace(chart, title=title, reading=reading, panels=[panel]), found)


def _detail_name(detail: Timeline) -> str:
    return ", ".join(filter(None, (periods.name_of(detail), detail.terms[0].name)))


def _panels(named: Sequence[tuple[str, Callable[[float], Figure]]]) -> list[Panel]:
    return [Panel(name, partial(draw, charts.WIDTH), draw) for name, draw in named]


def _timeline(watch: Watch, timeline: Timeline, width: float) -> Figure:
    figure = charts.blank()
    figure.set_size_inches(width, 3.9)
    rates, pressure = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    at = _placer(watch, pressure)
    numbers, provisional = timeline.numbers, timeline.status == STATUSES.index(PROVISIONAL)
    for index, (first, last) in enumerate(_runs(timeline.status == STATUSES.index(ALARM))):
        span = at(np.array([numbers[first], numbers[last] + 1]), 0)
        rates.axvspan(*span, color=_ALARM_TINT, lw=0, label=None if index else "alarm", zorder=0)
        pressure.axvspan(*span, color=_ALARM_TINT, lw=0, zorder=0)
    _pooled_steps(rates, watch, timeline, at, int((~provisional).sum()))

    dots = _thinned(np.flatnonzero(~provisional))
    wide = width > charts.WIDTH
    size, name = 4 if len(dots) < 60 else 2.6 if wide else 1.8, "period" * wide
    rates.plot(
        at(numbers[dots], 0.5), timeline.rates[dots, 0], "o", c=GREY, ms=size, mew=0, label=name
    )
    if len(waiting := _thinned(np.flatnonzero(provisional & ~np.isnan(timeline.low)))):
        ends = timeline.low[waiting], timeline.high[waiting]
        rates.vlines(at(numbers[waiting], 0.5), *ends, color=ORANGE, label="provisional")
        for end in ends:
            rates.plot(at(numbers[waiting], 0.5), end, "_", color=ORANGE, markersize=5)
    low, high = rates.get_ylim()
    rates.set_ylim(max(low, -0.02 * (high - low)), min(high, 1 + 0.02 * (high - low)))
    rates.set_ylabel(_rate_label(timeline))
    rates.grid(axis="y")
    charts.as_percent(rates.yaxis)
    part = timeline.terms[0].subset_name
    if name := ", ".join(filter(None, (periods.name_of(timeline), part))):
        charts.heading(rates, name)

    pressure.axhline(1, color=VERMILION, linewidth=0.8, linestyle="--")
    judged = np.flatnonzero(~np.isnan(timeline.pressure))
    pressure.plot(at(numbers[judged], 0.5), timeline.pressure[judged], color=INK, linewidth=1)
    pressure.set_ylim(-0.05, 1.15)
    pressure.set_yticks([0, 1], ["none", "alarm"])
    pressure.set_ylabel("evidence")
    charts.legend(figure, 5 if wide else 3)
    return figure


Placer = Callable[[Ints, float], Any]


def _placer(watch: Watch, axes: Axes) -> Placer:
    """Set the time axis up, and return where on it a share of the way into periods lies."""
    starts, calendar = watch.periods.starts, watch.periods.calendar
    if not calendar:
        rows = isinstance(watch.periods, RowPeriods)
        axes.set_xlabel("row" if rows else charts.label(watch.schema.roles.names("time")[0]))
        axes.locator_params(axis="x", nbins=5)

    def at(numbers: Ints, share: float) -> Any:
        times = (1 - share) * starts(numbers) + share * starts(numbers + 1)
        return charts.time_axis(axes, times, calendar)

    return at


def _pooled_steps(axes: Axes, watch: Watch, timeline: Timeline, at: Placer, settled: int) -> None:
    if not settled:
        return
    runs = [stretch.at for stretch in periods.stretches(watch, timeline.numbers[:settled])]
    ends = [(timeline.numbers[run.start], timeline.numbers[run.stop - 1] + 1) for run in runs]
    times = at(np.ravel(ends), 0)

    def steps(values: Floats) -> Floats:
        return np.repeat([periods.pooled(timeline, values, run) for run in runs], 2)

    stated, tolerance = steps(timeline.stated), timeline.tolerance or 0
    axes.fill_between(times, stated - tolerance, stated + tolerance, color=BAND, lw=0, alpha=0.75)
    name = "usual" if timeline.terms[0].scope is Scope.MISSING else "stated"
    axes.plot(times, stated, color=INK, linewidth=0.9, linestyle="--", label=name)
    axes.plot(times, steps(timeline.rates[:, 0]), color=BLUE, lw=2, label="pooled", zorder=3)


def _rate_label(timeline: Timeline) -> str:
    rate = timeline.terms[0]
    labels = {
        RateKind.COVERAGE: "coverage",
        RateKind.EVENT: "the event happened",
        RateKind.TOP_CLASS: "top class right",
        RateKind.MISSING: "outcomes missing",
        RateKind.FAR_MISSES: "far misses",
        RateKind.TAIL_ABOVE: f"outcomes above the {level_text(rate.level)} quantile",
        RateKind.TAIL_BELOW: f"outcomes below the {level_text(rate.level)} quantile",
    }
    return labels.get(rate.kind, f"outcomes {periods.rate_name(timeline)} the quantile")


def _regime(watch: Watch, regime: Regime, width: float) -> Figure:
    figure = charts.blank()
    figure.set_size_inches(width, 2.6)
    axes = figure.add_subplot(ylabel="distributional leg", ylim=(0, 1))
    at = _placer(watch, axes)
    departed = np.array([each is not None for each in regime.departures])
    for chosen, style, colour, label in (
        (~departed, "o", GREY, "period"),
        (departed, "D", VERMILION, "beyond the usual swings"),
    ):
        shown = _thinned(np.flatnonzero(chosen))
        times, legs = at(regime.numbers[shown], 0.5), regime.distributional[shown]
        axes.plot(times, legs, style, color=colour, markersize=3.2, mew=0, label=label)
    axes.grid(axis="y")
    charts.heading(axes, regime.name)
    charts.legend(figure)
    return figure


def _runs(chosen: Bools) -> Any:
    """The first and last position of each run."""
    return np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2) - [0, 1]


def _thinned(positions: Ints) -> Ints:
    """Evenly, ending at the latest, so that a page of many periods stays light."""
    return positions[::-1][:: max(-(-len(positions) // _MOST_MARKS), 1)][::-1]
