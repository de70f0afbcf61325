"""The plots of a forecast with several outputs: one to a line, or along their axis."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from howsure.auditing.pictures import Profile
from howsure.auditing.results import Result
from howsure.common.text import capital, level_text
from howsure.render.output_axis import OutputAxis
from howsure.render.plots.side_by_side import gap_up_to_bound
from howsure.render.plots.style import (
    BAND,
    BAR,
    BLUE,
    BLUE_TINT,
    GREY,
    INK,
    VERMILION,
    add_legend,
    as_percent,
    label,
    labelled_axes,
)

MOST_OUTPUT_LINES = 24


def example_by_output(title: str, picture: Profile, row: int, level: float) -> Figure:
    """One row's band and outcome, on a line for each output, in standard units."""
    names = [label(name, 12) for name in picture.outputs[:MOST_OUTPUT_LINES]]
    sd = np.where(picture.sd > 0, picture.sd, 1)
    lower, center, upper, outcome = (
        ((values[row] - picture.mean) / sd)[: len(names)]
        for values in (picture.lower, picture.center, picture.upper, picture.outcome)
    )
    height = max(1.3 + 0.2 * len(names), 2.2)
    figure, axes = labelled_axes(title, "Standard deviations from the mean", "Output", height)
    lines = np.arange(len(names))
    inside = (lower <= outcome) & (outcome <= upper)
    axes.plot(center, lines, color=BAR, linewidth=0.8)
    axes.plot(outcome[inside], lines[inside], "o", color=INK, zorder=3, label="inside")
    axes.plot(outcome[~inside], lines[~inside], "x", color=VERMILION, mew=1.8, label="outside")
    axes.plot(center, lines, "|", color=BLUE, markersize=9)
    axes.hlines(lines, lower, upper, color=BAR, lw=7, zorder=1, label=f"{level_text(level)} band")
    axes.set_yticks(lines, names, color=INK, parse_math=False)
    axes.set(ylim=(len(names) - 0.5, -0.5))
    add_legend(figure)
    return figure


def example_along_axis(
    title: str, axis: OutputAxis, picture: Profile, row: int, level: float
) -> Figure:
    """One row's band and outcome, against the outputs' coordinate."""
    figure, axes = _axes_along(axis, title, "Outcome")
    order, size = np.argsort(axis.coordinates), _marker_size(axis)
    x = axis.coordinates[order]
    lower, center, upper, outcome = (
        values[row, order]
        for values in (picture.lower, picture.center, picture.upper, picture.outcome)
    )
    outside = (outcome < lower) | (outcome > upper)
    axes.fill_between(x, lower, upper, color=BLUE_TINT, lw=0, label=f"{level_text(level)} band")
    axes.plot(x, center, color=GREY, linewidth=size / 6)
    axes.plot(x[~outside], outcome[~outside], "o", color=INK, ms=size * 0.6, label="inside")
    axes.plot(x[outside], outcome[outside], "x", color=VERMILION, ms=size, label="outside")
    add_legend(figure)
    return figure


def metric_along_axis(
    title: str,
    axis: OutputAxis,
    results: Sequence[Result | None],
    metric_key: str,
    stated: float | None,
) -> Figure:
    """Coverage beside what is `stated`, or else the calibration gap beside its tolerance.

    `results` has an entry for each output, which is None where the model did not forecast it.
    """
    figure, axes = _axes_along(axis, title, "Covered" if stated else "Calibration gap")
    order, size = np.argsort(axis.coordinates), _marker_size(axis)
    x = axis.coordinates[order]
    figures = np.full((len(order), 4), np.nan)
    fails = np.zeros(len(order), dtype=bool)
    for position, output in enumerate(order):
        if result := results[output]:
            fails[position] = result.verdict == "fail" and result.judged
            figures[position, 3] = result.tolerance
            metric = result.metrics.get(metric_key) if stated else gap_up_to_bound(result)
            if metric:
                figures[position, :3] = metric.value, metric.low, metric.high
    value, low, high, tolerance = figures.T
    axes.fill_between(x, low, high, color=BAND, linewidth=0, label="95% interval")
    axes.plot(x, value, color=BLUE, linewidth=size / 3)
    if stated:
        axes.plot(x, np.full(len(x), stated), "--", color=INK, linewidth=1, label="stated")
    else:
        axes.plot(x, tolerance, "--", color=INK, linewidth=1, label="tolerance")
    if fails.any():
        axes.plot(x[fails], value[fails], "x", color=VERMILION, markersize=size, label="fail")
    as_percent(axes.yaxis)
    add_legend(figure)
    return figure


def _axes_along(axis: OutputAxis, title: str, y_label: str) -> tuple[Figure, Axes]:
    return labelled_axes(title, label(capital(axis.described(if_unnamed="outputs"))), y_label)


def _marker_size(axis: OutputAxis) -> float:
    """One that leaves room for its neighbours."""
    return float(np.clip(30 / np.sqrt(len(axis.coordinates)), 1.5, 4.5))
