"""An estimate's charts: each estimate beside the reference's figure, and the inputs that moved."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from howsure.estimating.results import EstimateResult, Estimation, MovedInput
from howsure.render.blocks import Chart, Panel
from howsure.render.digits import is_percentage
from howsure.render.estimate.answer import leading_result, name_of
from howsure.render.estimate.tables import metric_keys
from howsure.render.names import metric_name
from howsure.render.plots.style import (
    BAND,
    BLUE,
    GREY,
    VERMILION,
    add_legend,
    as_percent,
    label,
    labelled_axes,
)

_MOST_RESULTS, _MOST_METRICS, _MOST_INPUTS = 20, 2, 6
_INCHES_A_ROW = 0.22


def estimate_charts(estimation: Estimation) -> list[Chart]:
    estimates = []
    for key in [key for key in metric_keys(estimation) if key != "rule_share"][:_MOST_METRICS]:
        results = [result for result in estimation.results if key in result.metrics]
        results = [result for result in results if result.metrics[key].low is not None]
        if results:
            name, shown = metric_name(key, estimation.level), results[:_MOST_RESULTS]
            draw = partial(_beside_reference, name, key, shown, _promised(estimation, key))
            estimates.append(Panel(name, draw))
    lead, histograms = leading_result(estimation), []
    for change in lead.changes[:_MOST_INPUTS]:
        name = f"forecast: {change.name}" if change.of_forecast else change.name
        histograms.append(Panel(name, partial(_histograms, name, change)))
    whose = f" for {name_of(lead)}" if name_of(lead) else ""
    charts = [
        Chart(
            "estimate",
            "What should the new rows show?",
            "Each estimate has its 95% interval, beside the figure that the reference showed.",
            estimates,
            caveat="" if len(estimation.results) <= _MOST_RESULTS else "The tables have the rest.",
            leads=True,
        ),
        Chart(
            "moved",
            f"Which inputs moved{whose}?",
            "The share of rows with each value. A number is cut at the reference's deciles.",
            histograms,
        ),
    ]
    return [chart for chart in charts if chart.panels]


def _promised(estimation: Estimation, key: str) -> float | None:
    if estimation.rule and key == estimation.rule.metric:
        return estimation.rule.target
    return estimation.level if key == "coverage" else None


def _beside_reference(
    title: str, key: str, results: Sequence[EstimateResult], promised: float | None
) -> Figure:
    figure, axes = labelled_axes(title, "", "", height=1.1 + _INCHES_A_ROW * len(results))
    rows, metrics = np.arange(len(results)), [result.metrics[key] for result in results]
    ends = np.array([[metric.low, metric.high] for metric in metrics], float)
    axes.hlines(rows, ends[:, 0], ends[:, 1], color=BLUE)
    axes.plot([metric.value for metric in metrics], rows, "o", color=BLUE, label="estimate")
    before = [result.reference_metrics.get(key, np.nan) for result in results]
    axes.plot(before, rows, "D", color=GREY, markerfacecolor="none", label="reference")
    if promised is not None:
        axes.axvline(promised, color=VERMILION, linestyle="--", linewidth=1, label="promised")
    axes.set_yticks(rows, [label(name_of(result) or "all rows", 18) for result in results])
    axes.set_ylim(len(results) - 0.5, -0.5)
    if is_percentage(key):
        as_percent(axes.xaxis)
    add_legend(figure)
    return figure


def _histograms(title: str, change: MovedInput) -> Figure:
    bins = [shares for shares in change.histogram if shares.reference or shares.new]
    figure, axes = labelled_axes(title, "", "", height=1.0 + _INCHES_A_ROW * len(bins))
    rows = np.arange(len(bins))
    before, after = [one.reference for one in bins], [one.new for one in bins]
    axes.barh(rows, before, 0.8, color=BAND, edgecolor=GREY, linewidth=0.5, label="reference")
    axes.barh(rows, after, 0.36, color=BLUE, label="new")
    axes.set_yticks(rows, [label(shares.values, 18) for shares in bins])
    axes.set_ylim(len(bins) - 0.5, -0.5)
    as_percent(axes.xaxis)
    add_legend(figure)
    return figure
