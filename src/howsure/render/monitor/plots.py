"""The plots of a monitor's timeline and of a regime, against the periods' time."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from howsure.common.text import level_text
from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring.periods import Periods, RowPeriods
from howsure.monitoring.rates import RateKind, Scope
from howsure.monitoring.results import ALARM, PROVISIONAL, Regime, Timeline, Watch
from howsure.render.monitor import periods
from howsure.render.names import joined
from howsure.render.plots import style
from howsure.render.plots.style import ALARM_TINT, BAND, BLUE, GREY, INK, ORANGE, VERMILION

_MOST_MARKS = 1500  # more would only make the page heavy
_FEW_PERIODS = 60  # fewer get large dots


class PeriodAxis(NamedTuple):
    """Where on the x axis of `axes` the periods with given numbers lie."""

    periods: Periods
    axes: Axes

    @classmethod
    def labelled(cls, watch: Watch, axes: Axes) -> "PeriodAxis":
        if not watch.periods.calendar:
            if isinstance(watch.periods, RowPeriods):
                axes.set_xlabel("row")
            else:
                axes.set_xlabel(style.label(watch.schema.roles.names("time")[0]))
            axes.locator_params(axis="x", nbins=5)
        return cls(watch.periods, axes)

    def starts(self, numbers: Ints) -> NDArray[Any]:
        return style.time_axis(self.axes, self.periods.starts(numbers), self.periods.calendar)

    def middles(self, numbers: Ints) -> NDArray[Any]:
        times = 0.5 * self.periods.starts(numbers) + 0.5 * self.periods.starts(numbers + 1)
        return style.time_axis(self.axes, times, self.periods.calendar)


def timeline_plot(watch: Watch, timeline: Timeline, width: float) -> Figure:
    """The rate in each period, and under it the CUSUM as a share of its threshold."""
    figure, wide = style.empty_figure(3.9, width), width > style.WIDTH
    rate_axes, cusum_axes = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    time = PeriodAxis.labelled(watch, cusum_axes)
    for index, (first, last) in enumerate(_runs(periods.has_status(timeline, ALARM))):
        span = time.starts(np.array([timeline.numbers[first], timeline.numbers[last] + 1]))
        legend_entry = "alarm" if index == 0 else None
        rate_axes.axvspan(*span, color=ALARM_TINT, lw=0, label=legend_entry, zorder=0)
        cusum_axes.axvspan(*span, color=ALARM_TINT, lw=0, zorder=0)

    _draw_pooled_steps(rate_axes, watch, timeline, time)
    _draw_periods(rate_axes, timeline, time, wide)
    bottom, top = rate_axes.get_ylim()
    padding = 0.02 * (top - bottom)
    rate_axes.set_ylim(max(bottom, -padding), min(top, 1 + padding))
    rate_axes.set_ylabel(_rate_label(timeline))
    rate_axes.grid(axis="y")
    style.as_percent(rate_axes.yaxis)
    rate = timeline.terms[0]
    which_rows = f"{rate.name}: {rate.condition}" if rate.scope is Scope.SHIFT else rate.subset_name
    if title := joined(periods.series_name(timeline), which_rows):
        style.set_title(rate_axes, title)

    _draw_cusum(cusum_axes, timeline, time)
    _mark_open_alarms(rate_axes, cusum_axes, watch, timeline, time)
    style.add_legend(figure, columns=6 if wide else 2)
    return figure


def _mark_open_alarms(
    rate_axes: Axes, cusum_axes: Axes, watch: Watch, timeline: Timeline, time: PeriodAxis
) -> None:
    """A line where each fault most likely began, which is before its alarm was raised."""
    onsets = {alarm.since for alarm in timeline.alarms if alarm.end is None}
    for number in timeline.numbers if onsets else ():
        if (start := watch.periods.start(number)) in onsets:
            (x,) = time.starts(np.array([number]))
            legend_entry = f"since {periods.when(watch, start)}"
            rate_axes.axvline(x, color=VERMILION, linewidth=1.3, label=legend_entry)
            cusum_axes.axvline(x, color=VERMILION, linewidth=1.3)


def _draw_pooled_steps(axes: Axes, watch: Watch, timeline: Timeline, time: PeriodAxis) -> None:
    """The stated rate with its tolerance, and the observed one, over stretches of periods."""
    settled = timeline.numbers[: periods.settled_periods(timeline)]
    if len(settled) == 0:
        return
    runs = [stretch.positions for stretch in periods.stretches(watch, settled)]
    edges = [(settled[run.start], settled[run.stop - 1] + 1) for run in runs]
    times = time.starts(np.ravel(edges))

    def steps(rates: Floats) -> Floats:
        return np.repeat([periods.pooled_rate(timeline, rates, run) for run in runs], 2)

    stated, tolerance = steps(timeline.stated), timeline.tolerance or 0
    axes.fill_between(times, stated - tolerance, stated + tolerance, color=BAND, lw=0, alpha=0.75)
    legend_entry = "usual" if timeline.terms[0].scope in (Scope.MISSING, Scope.SHIFT) else "stated"
    axes.plot(times, stated, color=INK, linewidth=0.9, linestyle="--", label=legend_entry)
    if timeline.terms[0].scope is not Scope.SHIFT:  # pooling would blur the day that it began
        axes.plot(times, steps(timeline.rates[:, 0]), color=BLUE, lw=2, label="pooled", zorder=3)


def _draw_periods(axes: Axes, timeline: Timeline, time: PeriodAxis, wide: bool) -> None:
    """A dot for a settled period. A provisional one has the range that its rate may end in."""
    provisional = periods.has_status(timeline, PROVISIONAL)
    dots = _thinned(~provisional)
    crowded_size = 2.6 if wide else 1.8
    axes.plot(
        time.middles(timeline.numbers[dots]),
        timeline.rates[dots, 0],
        "o",
        color=GREY,
        markersize=4 if len(dots) < _FEW_PERIODS else crowded_size,
        markeredgewidth=0,
        label="period" if wide else "",
    )
    ranges = _thinned(provisional & ~np.isnan(timeline.low))
    if len(ranges):
        times = time.middles(timeline.numbers[ranges])
        low, high = timeline.low[ranges], timeline.high[ranges]
        axes.vlines(times, low, high, color=ORANGE, label="provisional")
        axes.plot(times, low, "_", color=ORANGE, markersize=5)
        axes.plot(times, high, "_", color=ORANGE, markersize=5)


def _draw_cusum(axes: Axes, timeline: Timeline, time: PeriodAxis) -> None:
    axes.axhline(1, color=VERMILION, linewidth=0.8, linestyle="--")
    judged = ~np.isnan(timeline.pressure)
    axes.plot(time.middles(timeline.numbers[judged]), timeline.pressure[judged], color=INK, lw=1)
    axes.set_ylim(-0.05, 1.15)
    axes.set_yticks([0, 1], ["none", "alarm"])
    axes.set_ylabel("evidence")


def _rate_label(timeline: Timeline) -> str:
    rate = timeline.terms[0]
    labels = {
        RateKind.COVERAGE: "coverage",
        RateKind.EVENT: "the event happened",
        RateKind.TOP_CLASS: "top class right",
        RateKind.MISSING: "outcomes missing",
        RateKind.SHIFT: "share of the rows",
        RateKind.FAR_MISSES: "far misses",
        RateKind.TAIL_ABOVE: f"outcomes above the {level_text(rate.level)} quantile",
        RateKind.TAIL_BELOW: f"outcomes below the {level_text(rate.level)} quantile",
    }
    return labels.get(rate.kind, f"outcomes {periods.rate_name(timeline)} the quantile")


def regime_plot(watch: Watch, regime: Regime, width: float) -> Figure:
    figure = style.empty_figure(2.6, width)
    axes = figure.add_subplot(ylabel="distributional leg", ylim=(0, 1))
    time = PeriodAxis.labelled(watch, axes)
    departed = np.array([departure is not None for departure in regime.departures])
    for chosen, marker, colour, legend_entry in (
        (~departed, "o", GREY, "period"),
        (departed, "D", VERMILION, "beyond the usual swings"),
    ):
        shown = _thinned(chosen)
        times, legs = time.middles(regime.numbers[shown]), regime.distributional[shown]
        axes.plot(times, legs, marker, color=colour, markersize=3.2, mew=0, label=legend_entry)
    axes.grid(axis="y")
    style.set_title(axes, regime.name)
    style.add_legend(figure)
    return figure


def _runs(chosen: Bools) -> list[tuple[int, int]]:
    """The first and the last position of each run of chosen periods."""
    changes = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    return [(start, stop - 1) for start, stop in changes.reshape(-1, 2)]


def _thinned(chosen: Bools) -> Ints:
    """The positions of at most `_MOST_MARKS` of them, evenly spaced and ending at the latest."""
    positions = np.flatnonzero(chosen)
    step = max(math.ceil(len(positions) / _MOST_MARKS), 1)
    return positions[(len(positions) - 1) % step :: step]
