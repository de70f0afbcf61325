"""The plots of an audit: of one result, from its pictures, and of results side by side."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy.special import bdtrik

from howsure.auditing.pictures import (
    AcrossRange,
    Breaches,
    Observed,
    Profile,
    Reliability,
    SpreadAndError,
    Timeline,
)
from howsure.auditing.results import Comparison, Leg, Result, Slice
from howsure.common.text import capital, level_text
from howsure.maths.binary.ranking import ErrorCurve
from howsure.render.plots import charts
from howsure.render.plots.charts import (
    BAND,
    BLUE,
    GREY,
    INK,
    SERIES,
    VERMILION,
    as_percent,
    label,
    panel,
)
from howsure.render.writers.terminal import safe, width_of
from howsure.stats.estimates import Metric

MOST_OUTPUTS = 24
_BAR = "#7fb0cf"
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


def reliability(title: str, picture: Reliability) -> Figure:
    figure = charts.blank(3.5)
    axes, below = figure.subplots(2, sharex=True, height_ratios=(4.5, 1))
    charts.heading(axes, title)
    steps, stated = picture.steps, picture.cells.values
    low, high = picture.band()
    # Forecasts of a rare event would otherwise huddle in a corner.
    right = 1.0 if not 0 < steps.last[-1] < 0.5 else steps.last[-1] * 1.1
    top = min(max(right, 1.5 * steps.rate[-1], 1.5 * np.median(high)), 1.0)
    axes.fill_between(stated, low, high, color=BAND, linewidth=2, label="if calibrated")
    _diagonal(axes, 0, right)
    knots = np.column_stack([steps.first, steps.last]).ravel()
    marker = "o" if len(stated) <= 21 else ""
    axes.plot(knots, np.repeat(steps.rate, 2), color=BLUE, marker=marker, label="observed")
    axes.set(ylabel="How often it happened", ylim=(-0.03 * top, 1.03 * top))
    weights = picture.cells.weights / picture.cells.weights.sum()
    below.hist(stated, bins=20, range=(0, right), weights=weights, color=_BAR, rwidth=0.88)
    below.set(
        xlabel=f"Stated probability of {label(picture.subject, 22)}",
        ylabel="Rows",
        xlim=(-0.02 * right, 1.02 * right),
    )
    for axis in (axes.yaxis, below.xaxis, below.yaxis):
        as_percent(axis)
    below.locator_params("y", nbins=1, min_n_ticks=2)
    figure.align_ylabels()
    charts.legend(figure)
    return figure


def coverage(title: str, claims: Sequence[Observed]) -> Figure:
    central = [each for each in claims if each.claim.central]
    names = ("Stated coverage of the interval", "Outcomes inside it")
    figure, axes = panel(title, *(names if central else ("Stated quantile", "Outcomes below it")))
    rows = sorted((e.claim.stated, e.share, e.low, e.high) for e in central or claims)
    stated, share, low, high = np.transpose(rows)
    # Few scales, so that panels side by side tend to share one.
    least = min(stated.min(), low.min())
    start = 0.9 if least > 0.92 else 0.5 if least > 0.52 else 0
    end = 0.1 if max(stated.max(), high.max()) < 0.08 else 1
    _diagonal(axes, start, end)
    axes.vlines(stated, low, high, color=BLUE, linewidth=1.1, label="95% interval")
    axes.plot(stated, share, "o-", color=BLUE, linewidth=1, markersize=3.5, label="observed")
    limits = (start - 0.03 * (end - start), end + 0.03 * (end - start))
    axes.set(xlim=limits, ylim=limits)
    as_percent(axes.xaxis)
    as_percent(axes.yaxis)
    charts.legend(figure)
    return figure


def pit(title: str, claims: Sequence[Observed]) -> Figure:
    lone = sorted((each.claim.stated, each.share) for each in claims if not each.claim.central)
    edges, below = np.transpose([(0, 0), *lone, (1, 1)])
    if np.ptp(np.diff(edges)) > 1e-9 and len(edges) > 11:
        # A sliver of a tail would tower over the other bars.
        kept = np.unique(np.abs(edges - np.linspace(0, 1, 11)[:, None]).argmin(axis=1))
        edges, below = edges[kept], below[kept]
    figure, axes = panel(
        title, "Where in the forecast the outcome fell", "Outcomes ÷ expected", height=2.5
    )
    widths = np.diff(edges)
    axes.bar(edges[:-1], np.diff(below) / widths, widths, align="edge", fc=_BAR, ec="white")
    axes.axhline(1, color=INK, linestyle="--", linewidth=0.9, label="calibrated")
    axes.set(xlim=(-0.02, 1.02), ylim=(0, max(axes.get_ylim()[1], 2)))
    as_percent(axes.xaxis)
    charts.legend(figure)
    return figure


def spread(title: str, picture: SpreadAndError) -> Figure:
    figure, axes = panel(title, "Stated spread", "Typical error")
    least = min(picture.spread.min(), picture.error.min())
    far_apart = least > 0 and picture.spread.max() > 30 * picture.spread.min()
    start = least / 2 if far_apart else 0
    _diagonal(axes, start, picture.spread.max() * 1.08, "equal")
    axes.vlines(
        picture.spread, picture.low, picture.high, color=BLUE, linewidth=1.1, label="95% interval"
    )
    axes.plot(picture.spread, picture.error, "o-", color=BLUE, lw=1, ms=3.5, label="observed")
    if far_apart:
        axes.set(xscale="log", yscale="log")
        axes.minorticks_off()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(numticks=5))
            axis.set_major_formatter("{x:,g}")
    else:
        axes.locator_params("x", nbins=4)
    axes.set(xlim=(start, None), ylim=(start, None))
    charts.legend(figure)
    return figure


def timeline(title: str, picture: Timeline) -> Figure:
    figure, axes = panel(title, "Time", "How often")
    middle = charts.time_axis(axes, (picture.start + picture.end) / 2, picture.calendar)
    low, high = (np.clip(picture.stated + side * picture.margin, 0, 1) for side in (-1, 1))
    axes.fill_between(middle, low, high, color=BAND, linewidth=0, label="chance")
    axes.plot(middle, picture.stated, "--", color=INK, linewidth=0.9, label="stated")
    axes.plot(middle, picture.observed, "o-", color=BLUE, lw=1.2, ms=3.5, label="observed")
    as_percent(axes.yaxis)
    charts.legend(figure)
    return figure


def across_range(title: str, picture: AcrossRange) -> Figure:
    figure, axes = panel(title, capital(picture.axis), capital(picture.subject))
    place = np.arange(len(picture.observed))
    low, high = (np.clip(picture.observed + side * picture.margin, 0, 1) for side in (-1, 1))
    axes.axhline(picture.stated, color=INK, linestyle="--", linewidth=0.9, label="stated")
    axes.vlines(place, low, high, color=BLUE, linewidth=1.1, label="95% interval")
    axes.plot(place, picture.observed, "o-", color=BLUE, lw=1, ms=3.5, label="observed")
    crowded = sum(map(len, picture.cuts)) > 26
    axes.set_xticks(place[:-1] + 0.5, picture.cuts, rotation=30 * crowded)
    # A scale that hugs the points would make chance look like a fault.
    bottom, top = axes.get_ylim()
    reach = min(picture.stated, 1 - picture.stated, 0.1)
    axes.set_ylim(min(bottom, picture.stated - reach), max(top, picture.stated + reach))
    axes.set_xlim(-0.5, len(place) - 0.5)
    as_percent(axes.yaxis)
    charts.legend(figure)
    return figure


def slices(title: str, found: Sequence[Slice]) -> Figure:
    """Each stands under its conditions, one to a line, and under its subject where those differ."""
    alike = len({each.subject for each in found}) == 1
    names = [
        [*each.where.replace(" AND ", "\0AND ").split("\0"), *[each.subject] * (not alike)]
        for each in found
    ]
    place = np.cumsum([len(lines) + 1.4 for lines in names]) - 1
    subject = capital(label(found[0].subject, 44)) if alike else "How often"
    figure, axes = panel(title, subject, "Slice", max(1.25 + 0.16 * place[-1], 1.9))
    stated, observed, low, high = np.transpose(
        [(each.stated, each.observed, each.low, each.high) for each in found]
    )
    axes.hlines(place, stated, observed, color=BAND, linewidth=5)
    axes.hlines(place, low, high, color=VERMILION, linewidth=1.2, label="95% interval")
    axes.plot(observed, place, "o", color=VERMILION, label="observed")
    axes.plot(stated, place, "|", color=INK, markersize=10, mew=1.6, label="stated")
    for row, lines in zip(place, names, strict=True):
        for above, line in enumerate(reversed(lines)):
            text = axes.text(
                0.015,
                row - above - 0.7,
                label(line, 60),
                transform=axes.get_yaxis_transform(),
                fontsize=8,
                color=INK if alike or above else GREY,
                in_layout=False,
            )
            charts.fit_within(text, charts.WIDTH - 0.5)
    axes.set(yticks=[], ylim=(place[-1] + 0.9, -0.6))
    as_percent(axes.xaxis)
    charts.legend(figure)
    return figure


def breaches(title: str, picture: Breaches) -> Figure:
    figure, axes = panel(title, "Time", "Breaches so far")
    times = charts.time_axis(axes, picture.times, picture.calendar)
    due = picture.rows * picture.stated
    low, high = (
        np.nan_to_num(bdtrik(end, picture.rows, picture.stated)) + 0.5 for end in (0.025, 0.975)
    )
    axes.fill_between(times, low, high, color=BAND, linewidth=0, label="chance")
    axes.plot(times, due, "--", color=INK, linewidth=0.9, label="due")
    axes.step(times, picture.breaches, where="post", color=BLUE, lw=1.4, label="observed")
    axes.set_ylim(0, None)
    axes.locator_params("y", integer=True)
    charts.legend(figure)
    return figure


def legs(title: str, three: Sequence[Leg]) -> Figure:
    figure, axes = panel(title, "Reading, from 0 to 1", "Leg", height=1.7)
    for row, leg in enumerate(three):
        value = leg.value or 0.0
        axes.barh(row, value, 0.62, color=_BAR)
        inside = value > 0.6
        axes.annotate(
            "not measured" if leg.value is None else f"{value:.3f}",
            (value, row),
            (-4 if inside else 4, 0),
            textcoords="offset points",
            ha="right" if inside else "left",
            va="center",
        )
    axes.set_yticks(range(len(three)), [leg.name for leg in three], color=INK)
    axes.set(xlim=(0, 1.02), ylim=(len(three) - 0.5, -0.5))
    return figure


def profile(title: str, picture: Profile, row: int, level: float) -> Figure:
    names = [label(name, 12) for name in picture.outputs[:MOST_OUTPUTS]]
    scale = np.where(picture.sd > 0, picture.sd, 1)
    lower, center, upper, outcome = (
        ((values[row] - picture.mean) / scale)[: len(names)]
        for values in (picture.lower, picture.center, picture.upper, picture.outcome)
    )
    figure, axes = panel(
        title, "Standard deviations from the mean", "Output", max(1.3 + 0.2 * len(names), 2.2)
    )
    place, inside = np.arange(len(names)), (lower <= outcome) & (outcome <= upper)
    axes.plot(center, place, color=_BAR, linewidth=0.8)
    axes.plot(outcome[inside], place[inside], "o", color=INK, zorder=3, label="inside")
    axes.plot(outcome[~inside], place[~inside], "x", color=VERMILION, mew=1.8, label="outside")
    axes.plot(center, place, "|", color=BLUE, markersize=9)
    band = f"{level_text(level)} band"
    axes.hlines(place, lower, upper, color=_BAR, lw=7, zorder=1, label=band)
    axes.set_yticks(place, names, color=INK, parse_math=False)
    axes.set(ylim=(len(names) - 0.5, -0.5))
    charts.legend(figure)
    return figure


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
    charts.legend(figure, 4)
    return figure


def coverages(results: Named, of_what: str, expected: float) -> Figure:
    lines = [(name, r.metrics["coverage"], r.verdict) for name, r in results]
    return _covered(lines, of_what, expected)


def shortfalls(groups: Sequence[tuple[float, str]], level: float) -> Figure:
    return _covered([(name, Metric(share), "fail") for share, name in groups], "Group", level)


def _covered(lines: Sequence[tuple[str, Metric, str]], of_what: str, expected: float) -> Figure:
    figure, axes = _forest("", lines, "Outcomes inside the interval", of_what)
    axes.axvline(expected, color=INK, linestyle="--", linewidth=0.9, label="ideal", zorder=1)
    as_percent(axes.xaxis)
    charts.legend(figure, 4)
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
    charts.legend(figure)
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
        charts.fit_within(text, charts.WIDTH / columns - 0.4)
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
            charts.fit_within(text, charts.WIDTH - 0.5)
    axes.set_ylim(len(lines) - 0.5, -0.6 if beside else -0.8)
    axes.locator_params("x", nbins=4)
    axes.grid(beside, axis="x")
    axes.tick_params(axis="y", length=0)
    return figure, axes


def _diagonal(axes: Axes, start: float, end: float, name: str = "ideal") -> None:
    axes.plot([start, end], [start, end], "--", color=GREY, linewidth=0.9, label=name)


def error_by_share(
    title: str,
    curve: ErrorCurve,
    limit: float | None = None,
    chosen: tuple[str, float, float] | None = None,
    missed: bool = False,
) -> Figure:
    """`chosen` is a threshold's name and place. With `missed`, the errors are events left out."""
    what = "Events missed" if missed else "Wrong, of those acted on"
    figure, axes = panel(title, "Share of rows acted on", what)
    share, errors = curve.share, curve.error
    if missed:
        hits = share * (1 - errors)
        share, errors = np.append(0, share), np.append(1, 1 - hits / (hits[-1] or 1))
    axes.plot(share, errors, color=BLUE, marker="o" if len(share) <= 21 else "", label="observed")
    if limit is not None:
        axes.axhline(limit, color=GREY, linestyle="--", linewidth=1, label="limit")
    if chosen is not None:
        axes.plot(*chosen[1:], "D", color=VERMILION, markersize=6, label=chosen[0])
    # The first few rows swing widely, and would flatten the rest.
    top = max(errors[(share >= 0.05) | missed].max(), limit or 0, 1e-3)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.03 * top, 1.15 * top if top < 0.9 else 1.03))
    for axis in (axes.xaxis, axes.yaxis):
        as_percent(axis)
    if limit is not None:
        charts.legend(figure, 3 if chosen is None or len(chosen[0]) < 17 else 2)
    return figure
