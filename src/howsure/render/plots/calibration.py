"""The plots of one result, from the pictures that its audit kept."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy.special import bdtrik

from howsure.auditing.pictures import (
    AcrossRange,
    Breaches,
    Observed,
    RateOverTime,
    Reliability,
    SpreadAndError,
    ZoneHistory,
)
from howsure.auditing.results import Leg
from howsure.common.text import capital
from howsure.maths.binary.ranking import ErrorCurve
from howsure.maths.types import Floats
from howsure.render.plots import style
from howsure.render.plots.style import (
    BAND,
    BAR,
    BLUE,
    GREY,
    INK,
    VERMILION,
    add_legend,
    as_percent,
    label,
    labelled_axes,
)
from howsure.stats.backtests import BASEL_DAYS, ZONES, zone_limits

_MOST_MARKED_POINTS = 21  # on a curve with more, markers would hide the line
_PIT_BARS = 10
_SPREAD_RATIO_FOR_LOG_SCALE = 30
_MOST_CHARACTERS_IN_LEVEL_TICKS = 26  # beyond these, the ticks are slanted

_ZONE_COLOURS = ("#cfeadf", "#fbe9a6", "#f2b9a0")


def reliability(title: str, picture: Reliability) -> Figure:
    """The isotonic (CORP) reliability curve, over a histogram of the stated probabilities."""
    figure = style.empty_figure(3.5)
    axes, histogram = figure.subplots(2, sharex=True, height_ratios=(4.5, 1))
    style.set_title(axes, title)
    steps, stated = picture.steps, picture.cells.values
    low, high = picture.band()
    # Forecasts of a rare event would otherwise all lie in one corner.
    highest_stated = steps.last[-1]
    right = highest_stated * 1.1 if 0 < highest_stated < 0.5 else 1.0
    top = min(max(right, 1.5 * steps.rate[-1], 1.5 * np.median(high)), 1.0)

    axes.fill_between(stated, low, high, color=BAND, linewidth=2, label="if calibrated")
    _diagonal(axes, 0, right)
    knots = np.column_stack([steps.first, steps.last]).ravel()
    marker = _marker_for(len(stated))
    axes.plot(knots, np.repeat(steps.rate, 2), color=BLUE, marker=marker, label="observed")
    axes.set(ylabel="How often it happened", ylim=(-0.03 * top, 1.03 * top))

    shares = picture.cells.weights / picture.cells.weights.sum()
    histogram.hist(stated, bins=20, range=(0, right), weights=shares, color=BAR, rwidth=0.88)
    histogram.set(
        xlabel=f"Stated probability of {label(picture.subject, 22)}",
        ylabel="Rows",
        xlim=(-0.02 * right, 1.02 * right),
    )
    for axis in (axes.yaxis, histogram.xaxis, histogram.yaxis):
        as_percent(axis)
    histogram.locator_params("y", nbins=1, min_n_ticks=2)
    figure.align_ylabels()
    add_legend(figure)
    return figure


def coverage(title: str, claims: Sequence[Observed]) -> Figure:
    """Observed against stated: of the central intervals, or with none, of the quantiles."""
    if intervals := [observed for observed in claims if observed.claim.central]:
        claims = intervals
        figure, axes = labelled_axes(title, "Stated coverage of the interval", "Outcomes inside it")
    else:
        figure, axes = labelled_axes(title, "Stated quantile", "Outcomes below it")
    stated, share, low, high = np.transpose(
        sorted((point.claim.stated, point.share, point.low, point.high) for point in claims)
    )
    start, end = _coverage_range(min(stated.min(), low.min()), max(stated.max(), high.max()))
    _diagonal(axes, start, end)
    _points_with_intervals(axes, stated, share, low, high)
    padding = 0.03 * (end - start)
    axes.set(xlim=(start - padding, end + padding), ylim=(start - padding, end + padding))
    as_percent(axes.xaxis)
    as_percent(axes.yaxis)
    add_legend(figure)
    return figure


def _coverage_range(lowest: float, highest: float) -> tuple[float, float]:
    """One of a few ranges, so that panels side by side tend to share it."""
    if lowest > 0.92:
        return 0.9, 1
    if lowest > 0.52:
        return 0.5, 1
    return (0, 0.1) if highest < 0.08 else (0, 1)


def pit(title: str, quantiles: Sequence[Observed]) -> Figure:
    """The PIT histogram: the share of outcomes between two quantiles, over the stated share."""
    points = sorted((quantile.claim.stated, quantile.share) for quantile in quantiles)
    edges, share_below = np.transpose([(0, 0), *points, (1, 1)])
    uneven = np.ptp(np.diff(edges)) > 1e-9
    if uneven and len(edges) - 1 > _PIT_BARS:
        # A very narrow bar in a tail would be far taller than the others.
        even_edges = np.linspace(0, 1, _PIT_BARS + 1)
        nearest = np.unique(np.abs(edges - even_edges[:, None]).argmin(axis=1))
        edges, share_below = edges[nearest], share_below[nearest]
    figure, axes = labelled_axes(
        title, "Where in the forecast the outcome fell", "Outcomes ÷ expected", height=2.5
    )
    widths = np.diff(edges)
    axes.bar(edges[:-1], np.diff(share_below) / widths, widths, align="edge", fc=BAR, ec="white")
    axes.axhline(1, color=INK, linestyle="--", linewidth=0.9, label="calibrated")
    axes.set(xlim=(-0.02, 1.02), ylim=(0, max(axes.get_ylim()[1], 2)))
    as_percent(axes.xaxis)
    add_legend(figure)
    return figure


def spread_and_error(title: str, picture: SpreadAndError) -> Figure:
    figure, axes = labelled_axes(title, "Stated spread", "Typical error")
    spread = picture.spread
    lowest = min(spread.min(), picture.error.min())
    log_scale = lowest > 0 and spread.max() > _SPREAD_RATIO_FOR_LOG_SCALE * spread.min()
    start = lowest / 2 if log_scale else 0
    _diagonal(axes, start, spread.max() * 1.08, "equal")
    _points_with_intervals(axes, spread, picture.error, picture.low, picture.high)
    if log_scale:
        axes.set(xscale="log", yscale="log")
        axes.minorticks_off()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(numticks=5))
            axis.set_major_formatter("{x:,g}")
    else:
        axes.locator_params("x", nbins=4)
    axes.set(xlim=(start, None), ylim=(start, None))
    add_legend(figure)
    return figure


def rate_over_time(title: str, picture: RateOverTime) -> Figure:
    figure, axes = labelled_axes(title, "Time", "How often")
    times = style.time_axis(axes, (picture.start + picture.end) / 2, picture.calendar)
    low, high = _within_margin(picture.stated, picture.margin)
    axes.fill_between(times, low, high, color=BAND, linewidth=0, label="chance")
    axes.plot(times, picture.stated, "--", color=INK, linewidth=0.9, label="stated")
    axes.plot(times, picture.observed, "o-", color=BLUE, lw=1.2, ms=3.5, label="observed")
    as_percent(axes.yaxis)
    add_legend(figure)
    return figure


def rate_across_range(title: str, picture: AcrossRange) -> Figure:
    figure, axes = labelled_axes(title, capital(picture.axis), capital(picture.subject))
    bins = np.arange(len(picture.observed), dtype=np.float64)
    low, high = _within_margin(picture.observed, picture.margin)
    axes.axhline(picture.stated, color=INK, linestyle="--", linewidth=0.9, label="stated")
    _points_with_intervals(axes, bins, picture.observed, low, high)
    crowded = sum(map(len, picture.cuts)) > _MOST_CHARACTERS_IN_LEVEL_TICKS
    axes.set_xticks(bins[:-1] + 0.5, picture.cuts, rotation=30 if crowded else 0)
    # A scale that is tight around the points would make chance look like a fault.
    bottom, top = axes.get_ylim()
    least_reach = min(picture.stated, 1 - picture.stated, 0.1)
    axes.set_ylim(min(bottom, picture.stated - least_reach), max(top, picture.stated + least_reach))
    axes.set_xlim(-0.5, len(bins) - 0.5)
    as_percent(axes.yaxis)
    add_legend(figure)
    return figure


def cumulative_breaches(title: str, picture: Breaches) -> Figure:
    """The count so far, in a band between the 2.5% and 97.5% quantiles of its binomial law."""
    figure, axes = labelled_axes(title, "Time", "Breaches so far")
    times = style.time_axis(axes, picture.times, picture.calendar)
    # `bdtrik` inverts the binomial distribution function smoothly. The half is for continuity.
    low, high = (
        np.nan_to_num(bdtrik(level, picture.rows, picture.stated)) + 0.5 for level in (0.025, 0.975)
    )
    axes.fill_between(times, low, high, color=BAND, linewidth=0, label="chance")
    axes.plot(times, picture.rows * picture.stated, "--", color=INK, linewidth=0.9, label="due")
    axes.step(times, picture.breaches, where="post", color=BLUE, lw=1.4, label="observed")
    axes.set_ylim(0, None)
    axes.locator_params("y", integer=True)
    add_legend(figure)
    return figure


def zone_history(title: str, picture: ZoneHistory) -> Figure:
    """The breaches in a trailing window, over a band for each zone."""
    figure, axes = labelled_axes(title, "Time", f"Breaches in the last {BASEL_DAYS}")
    times = style.time_axis(axes, picture.times, picture.calendar)
    limits = {rows: zone_limits(rows, picture.stated) for rows in set(picture.rows.tolist())}
    yellow_from, red_from = np.array([limits[rows] for rows in picture.rows.tolist()]).T - 0.5
    top = 1.15 * max(picture.breaches.max(), red_from.max() + 1)
    edges = (-0.03 * top, yellow_from, red_from, top)
    for zone, colour, low, high in zip(ZONES, _ZONE_COLOURS, edges, edges[1:], strict=False):
        axes.fill_between(times, low, high, step="post", color=colour, linewidth=0, label=zone)
    axes.step(times, picture.breaches, where="post", color=style.BLACK, linewidth=1.1)
    axes.plot(
        times[-1:], picture.breaches[-1:], "o", mfc=style.BLACK, mec=INK, clip_on=False, label="now"
    )
    axes.set(xlim=(times[0], times[-1]), ylim=(edges[0], top))
    axes.locator_params("y", integer=True)
    add_legend(figure, columns=4)
    return figure


def leg_bars(title: str, legs: Sequence[Leg]) -> Figure:
    figure, axes = labelled_axes(title, "Reading, from 0 to 1", "Leg", height=1.7)
    for row, leg in enumerate(legs):
        value = leg.value or 0.0
        axes.barh(row, value, 0.62, color=BAR)
        text_fits_inside = value > 0.6
        axes.annotate(
            "not measured" if leg.value is None else f"{value:.3f}",
            (value, row),
            (-4 if text_fits_inside else 4, 0),
            textcoords="offset points",
            ha="right" if text_fits_inside else "left",
            va="center",
        )
    axes.set_yticks(range(len(legs)), [leg.name for leg in legs], color=INK)
    axes.set(xlim=(0, 1.02), ylim=(len(legs) - 0.5, -0.5))
    return figure


class ThresholdMark(NamedTuple):
    """A threshold's place on the risk-coverage curve."""

    name: str
    share: float
    error: float


def risk_coverage(
    title: str,
    curve: ErrorCurve,
    limit: float | None = None,
    threshold: ThresholdMark | None = None,
    of_recall: bool = False,
) -> Figure:
    """The error against the share of rows acted on. That `of_recall` is the events missed."""
    share, error = curve.share, curve.error
    if of_recall:
        hits = share * (1 - error)
        share, error = np.append(0, share), np.append(1, 1 - hits / (hits[-1] or 1))
        y_label, highest_error = "Events missed", error.max()
    else:
        # The error of the first few rows swings widely, and would flatten the rest of the curve.
        y_label, highest_error = "Wrong, of those acted on", error[share >= 0.05].max()
    figure, axes = labelled_axes(title, "Share of rows acted on", y_label)
    axes.plot(share, error, color=BLUE, marker=_marker_for(len(share)), label="observed")
    if limit is not None:
        axes.axhline(limit, color=GREY, linestyle="--", linewidth=1, label="limit")
    if threshold is not None:
        axes.plot(
            threshold.share, threshold.error, "D", color=VERMILION, ms=6, label=threshold.name
        )
    top = max(highest_error, limit or 0, 1e-3)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.03 * top, 1.15 * top if top < 0.9 else 1.03))
    as_percent(axes.xaxis)
    as_percent(axes.yaxis)
    if limit is not None:
        long_name = threshold is not None and len(threshold.name) >= 17
        add_legend(figure, columns=2 if long_name else 3)
    return figure


def _marker_for(points: int) -> str:
    return "o" if points <= _MOST_MARKED_POINTS else ""


def _within_margin(rate: Floats, margin: Floats) -> tuple[Floats, Floats]:
    return np.clip(rate - margin, 0, 1), np.clip(rate + margin, 0, 1)


def _diagonal(axes: Axes, start: float, end: float, name: str = "ideal") -> None:
    axes.plot([start, end], [start, end], "--", color=GREY, linewidth=0.9, label=name)


def _points_with_intervals(axes: Axes, x: Floats, y: Floats, low: Floats, high: Floats) -> None:
    axes.vlines(x, low, high, color=BLUE, linewidth=1.1, label="95% interval")
    axes.plot(x, y, "o-", color=BLUE, linewidth=1, markersize=3.5, label="observed")
