"""Models, outputs or groups side by side: forest plots, and the split of the Brier score."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from howsure.auditing.results import Comparison, Result
from howsure.render.lines import safe, width_of
from howsure.render.names import BASELINE, row_name
from howsure.render.plots import style
from howsure.render.plots.style import (
    BLUE,
    GREY,
    INK,
    VERMILION,
    add_legend,
    as_percent,
    label,
    labelled_axes,
)
from howsure.stats.estimates import Metric


class PointStyle(NamedTuple):
    legend: str
    colour: str
    marker: str
    fill: str
    edge_width: float = 1.0


class ForestLine(NamedTuple):
    name: str
    metric: Metric
    style: PointStyle


_VERDICT_STYLES = {
    "fail": PointStyle("fail", VERMILION, "x", VERMILION, edge_width=2.0),
    "unsure": PointStyle("unsure", GREY, "o", "white"),
    "pass": PointStyle("pass", BLUE, "o", BLUE),
}
_BASELINE_STYLE = PointStyle(BASELINE, INK, "s", "white")
_REAL_LEAD = PointStyle("real", BLUE, "D", BLUE)
_CHANCE_LEAD = PointStyle("could be chance", GREY, "o", "white")
_LEGEND_ORDER = (*_VERDICT_STYLES.values(), _BASELINE_STYLE, _REAL_LEAD, _CHANCE_LEAD)
_MODEL_STYLES = (
    (BLUE, "o"),
    (VERMILION, "s"),
    (style.GREEN, "D"),
    (style.ORANGE, "^"),
    (style.PURPLE, "v"),
    (style.SKY_BLUE, "P"),
    (INK, "X"),
)
_LARGEST_RATIO_DRAWN = 2.5  # an interval with no upper end would squeeze the rest
_LONGEST_NAME_BESIDE_A_LINE = 13
_CHARACTERS_ACROSS_A_LEGEND = 42


def gap_up_to_bound(result: Result) -> Metric:
    """The calibration gap, with the upper bound that the verdict rests on, where it has one."""
    gap, bound = result.metrics["calibration_gap"], result.shown.gap_bound
    return replace(gap, high=max(bound, gap.value)) if bound < 1 else gap


def calibration_gaps(results: Sequence[Result], y_label: str) -> Figure:
    lines = _lines_of(results, [gap_up_to_bound(result) for result in results])
    figure, axes = _forest_plot("", lines, "Calibration gap (points)", y_label)
    tolerances = [result.tolerance for result in results]
    bar_height = 0.8 if _names_fit_beside(lines) else 0.36
    axes.barh(range(len(lines)), tolerances, bar_height, color=style.BLUE_TINT, label="tolerance")
    # One tiny group's interval may run off the edge, or it would squeeze all the rest.
    largest = max(*tolerances, *(line.metric.value for line in lines))
    right = min(axes.get_xlim()[1], 2.5 * largest or 1)
    axes.set_xlim(-0.02 * right, right)
    axes.xaxis.set_major_formatter(lambda share, _: style.in_points(share))
    add_legend(figure, columns=4)
    return figure


def group_coverages(results: Sequence[Result], expected: float) -> Figure:
    return _coverage_plot(_lines_of(results, [r.metrics["coverage"] for r in results]), expected)


def undercovered_groups(groups: Sequence[tuple[float, str]], level: float) -> Figure:
    """Each group is given by its coverage and its name."""
    lines = [ForestLine(name, Metric(share), _VERDICT_STYLES["fail"]) for share, name in groups]
    return _coverage_plot(lines, level)


def _lines_of(results: Sequence[Result], metrics: Sequence[Metric]) -> list[ForestLine]:
    return [
        ForestLine(
            row_name(result),
            metric,
            _VERDICT_STYLES[result.verdict] if result.judged else _BASELINE_STYLE,
        )
        for result, metric in zip(results, metrics, strict=True)
    ]


def _coverage_plot(lines: Sequence[ForestLine], expected: float) -> Figure:
    figure, axes = _forest_plot("", lines, "Outcomes inside the interval", "Group")
    axes.axvline(expected, color=INK, linestyle="--", linewidth=0.9, label="ideal", zorder=1)
    as_percent(axes.xaxis)
    add_legend(figure, columns=4)
    return figure


def score_differences(title: str, leads: Sequence[Comparison], score: str) -> Figure:
    """Each comparison has the better model as `b`."""
    lines = [_lead_line(lead, Metric(lead.value, lead.low, lead.high)) for lead in leads]
    figure, axes = _forest_plot(title, lines, f"Lead in {score}", "Pair of models")
    axes.axvline(0, color=INK, linestyle="--", linewidth=0.9, zorder=1)
    add_legend(figure)
    return figure


def score_ratios(title: str, leads: Sequence[Comparison], score: str) -> Figure:
    """The score of the better model, `b`, over that of the other."""
    lines = []
    for lead in leads:
        ratio = lead.ratio.inverse()
        if ratio.high is not None:  # it then runs off the edge
            ratio = replace(ratio, high=min(ratio.high, 2 * _LARGEST_RATIO_DRAWN))
        lines.append(_lead_line(lead, ratio))
    figure, axes = _forest_plot(title, lines, f"Ratio of {score}", "Pair of models")
    axes.axvline(1, color=INK, linestyle="--", linewidth=0.9, zorder=1)
    left, right = axes.get_xlim()
    axes.set_xlim(max(left, -0.02), min(right, _LARGEST_RATIO_DRAWN))
    add_legend(figure)
    return figure


def _lead_line(lead: Comparison, metric: Metric) -> ForestLine:
    name = f"{label(lead.b, 21)} over {label(lead.a, 21)}"
    return ForestLine(name, metric, _REAL_LEAD if lead.real else _CHANCE_LEAD)


def brier_split(title: str, results: Sequence[Result]) -> Figure:
    """Discrimination against miscalibration. Models past the last colour are unnamed dots."""
    named = len(_MODEL_STYLES)
    names = [label(result.model or "", 34) for result in results[:named]]
    entry_width = max(map(width_of, names)) + 5
    legend_columns = max(min(_CHARACTERS_ACROSS_A_LEGEND // entry_width, 4), 1)
    height = 2.75 + 0.19 * math.ceil((len(names) + 1) / legend_columns)
    figure, axes = labelled_axes(
        title, "Miscalibration (less is better)", "Discrimination (more is better)", height
    )
    miscalibration = np.array([result.metrics["miscalibration"].value for result in results])
    discrimination = np.array([result.metrics["discrimination"].value for result in results])
    handles = []
    for x, y, (colour, marker) in zip(miscalibration, discrimination, _MODEL_STYLES, strict=False):
        handles += axes.plot(x, y, marker, color=colour, ms=7, mec="white", mew=0.5, clip_on=False)
    if len(results) > named:
        others = miscalibration[named:], discrimination[named:]
        handles += axes.plot(*others, ".", color=GREY, zorder=1)
        names.append(f"{len(results) - named:,} others")
    right = miscalibration.max() * 1.15 or 0.01
    top = max(discrimination.max(), miscalibration.max() / 3) * 1.15 or 0.01
    axes.plot([0, right], [0, right], "--", color=GREY, linewidth=0.9)
    axes.set(xlim=(0, right), ylim=(0, top))
    axes.locator_params("x", nbins=4)
    # The names are set afterwards, since Matplotlib would leave out one that begins with "_".
    placeholders = ["-"] * len(names)
    legend = figure.legend(handles, placeholders, loc="outside lower center", ncols=legend_columns)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)
        style.shorten_to_fit(text, style.WIDTH / legend_columns - 0.4)
    return figure


def _names_fit_beside(lines: Sequence[ForestLine]) -> bool:
    return all(width_of(safe(line.name)) <= _LONGEST_NAME_BESIDE_A_LINE for line in lines)


def _forest_plot(
    title: str, lines: Sequence[ForestLine], x_label: str, y_label: str
) -> tuple[Figure, Axes]:
    """A line for each figure and its interval. Long names stand above their lines, not beside."""
    names_beside = _names_fit_beside(lines)
    title_height, line_height = 0.2 if title else 0, 0.19 if names_beside else 0.33
    height = max(0.95 + title_height + len(lines) * line_height, 1.9)
    figure, axes = labelled_axes(title, x_label, y_label, height)
    for point_style in _LEGEND_ORDER:
        metrics = {row: line.metric for row, line in enumerate(lines) if line.style is point_style}
        if metrics:
            _draw_intervals(axes, metrics, point_style)
    if names_beside:
        names = [label(line.name) for line in lines]
        axes.set_yticks(range(len(lines)), names, color=INK, parse_math=False)
    else:
        axes.set_yticks([])
        for row, line in enumerate(lines):
            _name_above_line(axes, row, line.name)
    axes.set_ylim(len(lines) - 0.5, -0.6 if names_beside else -0.8)
    axes.locator_params("x", nbins=4)
    axes.grid(names_beside, axis="x")
    axes.tick_params(axis="y", length=0)
    return figure, axes


def _draw_intervals(axes: Axes, metrics_by_row: dict[int, Metric], point: PointStyle) -> None:
    rows = list(metrics_by_row)
    figures = [(metric.value, metric.low, metric.high) for metric in metrics_by_row.values()]
    value, low, high = np.array(figures, dtype=float).T
    axes.hlines(rows, low, high, color=point.colour, linewidth=1.2)
    axes.plot(
        value,
        rows,
        point.marker,
        color=point.colour,
        markerfacecolor=point.fill,
        markeredgewidth=point.edge_width,
        markersize=5.5,
        label=point.legend,
    )


def _name_above_line(axes: Axes, row: int, name: str) -> None:
    text = axes.annotate(
        label(name, 48),
        (0, row),
        (3, 6.5),
        xycoords=axes.get_yaxis_transform(),
        textcoords="offset points",
        fontsize=8,
        in_layout=False,
        bbox={"facecolor": "white", "linewidth": 0, "pad": 0.5},
    )
    style.shorten_to_fit(text, style.WIDTH - 0.5)
