"""The plots of applied rows: a section, a series, ranked intervals, and distributions.

`Points` are rows, or the means of bins of rows. A *track* is one forecaster's columns for one
output. A row is *novel* if its features are unlike those of the fitted rows.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from numpy.typing import NDArray

from howsure.common.text import capital
from howsure.maths.empirical import evenly_spaced
from howsure.maths.types import Floats
from howsure.render.applied.rows import Along, Quantity
from howsure.render.applied.summary import Points
from howsure.render.plots.style import (
    BAR,
    BLUE,
    BLUE_TINT,
    GREY,
    INK,
    ORANGE,
    VERMILION,
    WIDTH,
    add_legend,
    as_percent,
    empty_figure,
    label,
    labelled_axes,
    set_title,
    time_axis,
)

MOST_RANKED = 200  # intervals side by side, which can still be told apart
_FEW_POINTS = 40  # fewer are drawn one by one, and not as a band
_WIDEST_CELL = 3  # usual spacings of the stations: a longer gap is left blank
_ABSTAINS = "#aab3bd"
_COLOUR_MAPS: dict[Quantity, str] = {"width": "magma_r", "act": "Blues"}
_SHARES = ("repaired", "act")

Names = Mapping[str, str]  # what to call each quantity, and the "interval"


class Depths(NamedTuple):
    """A section's outputs from the top down: their positions among the tracks, and their labels."""

    name: str
    tracks: Sequence[int]
    labels: Sequence[str]


def section(
    title: str,
    points: Points,
    along: Along | None,
    depths: Depths,
    shown: Mapping[Quantity, str],
    width: float = WIDTH,
) -> Figure:
    """An image for each quantity, with positions across and outputs down, and then the novelty."""
    heights = [1.75] * len(shown) + ([0.8] if _has_novelty(points) else [])
    figure, panes = _stacked_axes(heights, width, title)
    edges = _positions(panes[-1], _cell_edges(points.positions), along)
    for axes, (quantity, name) in zip(panes, shown.items(), strict=False):
        values = points.values[quantity][:, depths.tracks].T
        cells = np.full((len(values), len(edges) - 1), np.nan)
        cells[:, ::2] = values  # every second cell is the gap between two positions
        low, high = (0, 1) if quantity in _SHARES else _usual_range(values)
        mesh = axes.pcolormesh(
            edges,
            np.arange(len(values) + 1) - 0.5,
            cells,
            cmap=_COLOUR_MAPS.get(quantity, "viridis"),
            vmin=low,
            vmax=high,
            rasterized=True,  # so that the page does not grow with the cells
        )
        figure.colorbar(mesh, ax=axes, label=name, aspect=14, pad=0.02, ticks=MaxNLocator(4))
        ticks = np.arange(len(values))[evenly_spaced(len(values), 6)]
        axes.set_yticks(ticks, [label(depths.labels[tick], 10) for tick in ticks], parse_math=False)
        axes.set(ylim=(len(values) - 0.5, -0.5), ylabel=label(depths.name, 18))
    if _has_novelty(points):
        _draw_novelty(panes[-1], points, along)
    return figure


def series(
    title: str, points: Points, along: Along, track: int, names: Names, width: float = WIDTH
) -> Figure:
    """One track along the positions, shaded where rows are novel, and then the novelty."""
    figure, panes = _stacked_axes([2.5, 0.8] if _has_novelty(points) else [2.5], width, title)
    axes, x = panes[0], _positions(panes[-1], points.positions, along)
    values = {quantity: array[:, track] for quantity, array in points.values.items()}
    if values.keys() & {"lower", "upper"}:
        if not points.are_rows:  # a mean of outcomes varies less than the band allows for
            values.pop("outcome", None)
        _draw_intervals(axes, x, values, names, as_band=len(x) > _FEW_POINTS)
    elif "act" in values and "stated" in names and points.are_rows:
        acts = values["act"] > 0
        axes.plot(x[~acts], values["stated"][~acts], ".", color=_ABSTAINS, ms=4, label="abstains")
        axes.plot(x[acts], values["stated"][acts], ".", color=BLUE, ms=4, label="acts")
        axes.set_ylabel(capital(names["stated"]))
    else:
        quantity = next(name for name in ("act", "repaired", "set_size") if name in values)
        style = "." if len(x) <= _FEW_POINTS or points.are_rows else "-"
        if quantity == "repaired":
            axes.plot(x, values["stated"], style, color=BAR, lw=0.8, ms=3, label=names["stated"])
        axes.plot(x, values[quantity], style, color=BLUE, lw=1, ms=3, label=names[quantity])
        if quantity in _SHARES:
            axes.set_ylim(-0.04, 1.04)
            as_percent(axes.yaxis)
    if (novel := points.novel >= 0.5).any():
        edges = _positions(panes[-1], _cell_edges(points.positions), along)
        shading: dict[str, Any] = {"color": ORANGE, "alpha": 0.3, "lw": 0.8, "zorder": 0}
        across = axes.get_xaxis_transform()
        axes.fill_between(edges, 0, 1, novel.repeat(2), transform=across, label="novel", **shading)
    add_legend(figure, 2 if width == WIDTH else 5)
    if _has_novelty(points):
        _draw_novelty(panes[-1], points, along)
    return figure


def ranked_intervals(
    title: str, sample: Points, track: int, names: Names, width: float = WIDTH
) -> Figure:
    """The first rows of a random sample, in the order of their medians or their one bound."""
    key = next(name for name in ("median", "upper", "lower") if name in sample.values)
    rows = sample.taken(np.argsort(sample.values[key][:MOST_RANKED, track]))
    values = {quantity: array[:, track] for quantity, array in rows.values.items()}
    figure, (axes,) = _stacked_axes([2.5], width, title)
    x, novel = np.arange(len(rows.positions)), rows.novel > 0
    _draw_intervals(axes, x, values, names, as_band=False)
    if novel.any():
        axes.plot(x[novel], values[key][novel], "D", color=ORANGE, ms=3.5, zorder=4, label="novel")
    axes.set(xticks=[], xlabel=f"Rows, by their {names[key]}")
    add_legend(figure, 2 if width == WIDTH else 5)
    return figure


def histogram(title: str, sample: Points, track: int, quantity: Quantity, name: str) -> Figure:
    """The shares of rows by one quantity. Novel rows, and those a rule acts on, are set apart."""
    figure, axes = labelled_axes(title, capital(name), "Share of rows")
    values, novel = sample.values[quantity][:, track], sample.novel > 0
    known = ~np.isnan(values)
    kinds = [("familiar", BAR, ~novel), ("novel", ORANGE, novel)]
    if "act" in sample.values:
        acts = sample.values["act"][:, track] > 0
        kinds[:1] = [("acts", BLUE, acts), ("abstains", _ABSTAINS, ~acts & ~novel)]
    edges = _histogram_edges(values[known], whole=quantity == "set_size")
    below = np.zeros(len(edges) - 1)
    drawn = [(kind, colour, rows & known) for kind, colour, rows in kinds if (rows & known).any()]
    for kind, colour, rows in drawn:
        above = below + np.histogram(values[rows], edges)[0] / len(values)
        axes.stairs(above, edges, baseline=below, fill=True, color=colour, label=kind)
        below = above
    if quantity == "set_size":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    as_percent(axes.yaxis)
    if drawn and ("act" in sample.values or novel.any()):
        add_legend(figure)
    return figure


def before_and_after(title: str, sample: Points, track: int) -> Figure:
    """Each row's repaired probability against the stated one."""
    figure, axes = labelled_axes(title, "Stated", "Repaired")
    stated, repaired = sample.values["stated"][:, track], sample.values["repaired"][:, track]
    novel = sample.novel > 0
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="unchanged")
    axes.plot(stated[~novel], repaired[~novel], ".", color=BLUE, ms=3, rasterized=True)
    if novel.any():
        marks: dict[str, Any] = {"color": ORANGE, "ms": 3, "rasterized": True}
        axes.plot(stated[novel], repaired[novel], "D", label="novel", **marks)
    as_percent(axes.xaxis)
    as_percent(axes.yaxis)
    add_legend(figure)
    return figure


def _stacked_axes(heights: list[float], width: float, title: str) -> tuple[Figure, list[Axes]]:
    figure = empty_figure(sum(heights) + 0.7, width)
    panes = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)
    set_title(panes[0, 0], title)
    for axes in panes[:, 0]:
        axes.locator_params(nbins=5)
    return figure, list(panes[:, 0])


def _positions(axes: Axes, positions: Floats, along: Along | None) -> NDArray[Any]:
    """Set the x axis up for these positions, and return them to plot."""
    axes.set_xlabel(label(along.name) if along else "Row", parse_math=False)
    if along is None:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return time_axis(axes, positions, along is not None and along.calendar)


def _cell_edges(positions: Floats) -> Floats:
    """The left and the right edge of each position's cell in turn."""
    gaps = np.diff(positions)
    usual = float(np.median(gaps)) if len(gaps) else 1.0
    to_edge = np.concatenate([[usual], np.minimum(gaps, _WIDEST_CELL * usual), [usual]]) / 2
    edges = np.column_stack([positions - to_edge[:-1], positions + to_edge[1:]]).ravel()
    return np.maximum.accumulate(edges)  # rounding could cross two edges that meet


def _usual_range(values: Floats) -> tuple[float, float]:
    """From the 1% to the 99% quantile, so that one wild cell does not flatten the colours."""
    if np.isnan(values).all():
        return 0.0, 1.0
    low, high = np.nanquantile(values, [0.01, 0.99])
    return (low, high) if _differ(low, high) else (low - abs(low) / 10, high + abs(high) / 10)


def _differ(low: float, high: float) -> bool:
    """By more than rounding, which makes equal widths unequal."""
    return bool(high - low > 1e-6 * max(abs(low), abs(high)))


def _histogram_edges(values: Floats, whole: bool) -> Floats:
    low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
    if whole:
        return np.arange(low - 0.5, high + 1)
    if not _differ(low, high):
        return np.asarray(low + (abs(low) or 1) * np.linspace(-0.5, 0.5, 26))
    return np.linspace(low, high, 26)


def _draw_intervals(
    axes: Axes, x: NDArray[Any], values: dict[Quantity, Floats], names: Names, as_band: bool
) -> None:
    """The interval or the one bound, the median, and whichever outcomes are known."""
    style, size = ("-" if as_band else "_"), float(np.clip(40 / np.sqrt(len(x)), 1.6, 5))
    axes.set_ylabel(label(names["outcome"]), parse_math=False)
    if "width" not in values:
        side: Quantity = "upper" if "upper" in values else "lower"
        axes.plot(x, values[side], style, color=BAR, linewidth=1.2, label=names[side])
    elif as_band:
        band = names["interval"]
        axes.fill_between(x, values["lower"], values["upper"], color=BLUE_TINT, lw=0, label=band)
    else:
        thickness, band = min(160 / len(x), 6) + 0.4, names["interval"]
        axes.vlines(x, values["lower"], values["upper"], color=BLUE_TINT, lw=thickness, label=band)
    if "median" in values:
        axes.plot(x, values["median"], style, color=BLUE, lw=0.9, ms=size, label=names["median"])
    if (outcome := values.get("outcome")) is not None and not np.isnan(outcome).all():
        missed = (outcome < values.get("lower", -np.inf)) | (outcome > values.get("upper", np.inf))
        axes.plot(x[~missed], outcome[~missed], ".", color=INK, ms=size, mew=0, label="outcome")
        if missed.any():
            axes.plot(x[missed], outcome[missed], "x", color=VERMILION, ms=size + 1, label="missed")


def _has_novelty(points: Points) -> bool:
    return not np.isnan(points.novelty_p).all()


def _draw_novelty(axes: Axes, points: Points, along: Along | None) -> None:
    """Each row's p-value with the smallest at the top; or for bins, the share that is novel."""
    x, novel = _positions(axes, points.positions, along), points.novel > 0
    if not points.are_rows:
        axes.fill_between(x, points.novel, step="mid", color=ORANGE, linewidth=0.6)
        axes.set(ylim=(0, 1), ylabel="Novel")
        axes.set_yticks([0, 0.5, 1], ["0%", "50%", "100%"])
        return
    axes.plot(x[~novel], points.novelty_p[~novel], ".", color=GREY, ms=2.5, mew=0)
    axes.plot(x[novel], points.novelty_p[novel], "D", color=ORANGE, ms=3, mew=0)
    axes.set(yscale="log", ylim=(1.4, min(np.nanmin(points.novelty_p), 0.01) / 2))
    axes.set_ylabel("novelty_p")
    axes.yaxis.set_major_locator(LogLocator(numticks=4))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda p_value, _: f"{p_value:g}"))
    axes.yaxis.set_minor_locator(NullLocator())
