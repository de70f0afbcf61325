"""Plots that set results side by side."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from howsure.auditing.results import Comparison, Result
from howsure.render import canvas
from howsure.render.canvas import BLUE, GREY, INK, SERIES, VERMILION, as_percent, label, panel
from howsure.render.terminal import safe, width_of
from howsure.stats.estimates import Metric

MOST_LINES = 20
# Colour, marker, fill and the width of its edge.
_MARKS = {
    "fail": (VERMILION, "x", VERMILION, 2.0),
    "unsure": (GREY, "o", "white", 1.0),
    "pass": (BLUE, "o", BLUE, 1.0),
    "real": (BLUE, "D", BLUE, 1.0),
    "could be chance": (GREY, "o", "white", 1.0),
}
_SHORT_NAME = 13

Named = Sequence[tuple[str, Result]]


def gaps(results: Named, of_what: str) -> Figure:
    lines = [(name, r.metrics["calibration_gap"], r.verdict) for name, r in results]
    figure, axes = _forest("", lines, "Calibration gap (points)", of_what)
    tolerances = [result.tolerance for _, result in results]
    axes.barh(
        range(len(lines)),
        tolerances,
        0.8 if axes.get_yticklabels() else 0.36,
        color="#bfd0de",
        label="tolerance",
    )
    # One tiny group's interval runs off the edge, or it would squeeze all the rest.
    largest = max(*tolerances, *(gap.value for _, gap, _ in lines))
    right = min(axes.get_xlim()[1], 2.5 * largest or 1)
    axes.set_xlim(-0.02 * right, right)
    axes.xaxis.set_major_formatter(lambda share, _: f"{round(share * 100, 8) + 0:g}")
    canvas.legend(figure, 4)
    return figure


def coverages(results: Named, of_what: str, expected: float) -> Figure:
    lines = [(name, r.metrics["coverage"], r.verdict) for name, r in results]
    figure, axes = _forest("", lines, "Outcomes inside the interval", of_what)
    axes.axvline(expected, color=INK, linestyle="--", linewidth=0.9, label="ideal", zorder=1)
    as_percent(axes.xaxis)
    canvas.legend(figure, 4)
    return figure


def differences(title: str, comparisons: Sequence[Comparison], score: str) -> Figure:
    """Each comparison has the better model as `b`."""
    lines = [
        (
            f"{label(each.b, 21)} over {label(each.a, 21)}",
            Metric(each.value, each.low, each.high),
            "real" if each.real else "could be chance",
        )
        for each in comparisons
    ]
    figure, axes = _forest(title, lines, f"Lead in {score}", "Pair of models")
    axes.axvline(0, color=INK, linestyle="--", linewidth=0.9, zorder=1)
    canvas.legend(figure)
    return figure


def split(title: str, results: Named) -> Figure:
    """Results past the last colour are drawn as unnamed dots."""
    names = [label(name, 34) for name, _ in results[: len(SERIES)]]
    columns = max(min(42 // (max(map(width_of, names)) + 5), 4), 1)
    height = 2.75 + 0.19 * math.ceil((len(names) + 1) / columns)
    figure, axes = panel(
        title, "Miscalibration (less is better)", "Discrimination (more is better)", height
    )
    x, y = (
        np.array([result.metrics[name].value for _, result in results])
        for name in ("miscalibration", "discrimination")
    )
    handles = [
        axes.plot(a, b, marker, color=colour, ms=7, mec="white", mew=0.5, clip_on=False)[0]
        for a, b, (colour, marker) in zip(x, y, SERIES, strict=False)
    ]
    if len(results) > len(SERIES):
        handles += axes.plot(x[len(SERIES) :], y[len(SERIES) :], ".", color=GREY, zorder=1)
        names.append(f"{len(results) - len(SERIES):,} others")
    right, top = x.max() * 1.15 or 0.01, max(y.max(), x.max() / 3) * 1.15 or 0.01
    axes.plot([0, right], [0, right], "--", color=GREY, linewidth=0.9)
    axes.set(xlim=(0, right), ylim=(0, top))
    axes.locator_params("x", nbins=4)
    # Given outright, since Matplotlib would otherwise leave out a name that begins with "_".
    key = figure.legend(handles, ["-"] * len(names), loc="outside lower center", ncols=columns)
    for text, name in zip(key.get_texts(), names, strict=True):
        text.set_text(name)
        canvas.fit_within(text, canvas.WIDTH / columns - 0.4)
    return figure


def _forest(
    title: str, lines: Sequence[tuple[str, Metric, str]], x: str, y: str
) -> tuple[Figure, Axes]:
    """A line for each figure and its interval. Long names stand above their lines, not beside."""
    beside = max(width_of(safe(name)) for name, _, _ in lines) <= _SHORT_NAME
    height = 0.95 + 0.2 * bool(title) + len(lines) * (0.19 if beside else 0.33)
    figure, axes = panel(title, x, y, max(height, 1.9))
    for standing, (colour, marker, fill, edge) in _MARKS.items():
        own = [(row, metric) for row, (_, metric, mark) in enumerate(lines) if mark == standing]
        if own:
            rows = [row for row, _ in own]
            value, low, high = np.array([(m.value, m.low, m.high) for _, m in own], dtype=float).T
            axes.hlines(rows, low, high, color=colour, linewidth=1.2)
            axes.plot(value, rows, marker, color=colour, mfc=fill, mew=edge, ms=5.5, label=standing)
    if beside:
        names = [label(name) for name, _, _ in lines]
        axes.set_yticks(range(len(lines)), names, color=INK, parse_math=False)
    else:
        axes.set_yticks([])
        for row, (name, _, _) in enumerate(lines):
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
            canvas.fit_within(text, canvas.WIDTH - 0.5)
    axes.set_ylim(len(lines) - 0.5, -0.6 if beside else -0.8)
    axes.locator_params("x", nbins=4)
    axes.grid(beside, axis="x")
    axes.tick_params(axis="y", length=0)
    return figure, axes
