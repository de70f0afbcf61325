"""What all plots share: their size, type and colours, and the care that users' names need."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import dates, font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator

from howsure.maths.types import Floats
from howsure.render.terminal import safe, shorten, width_of

# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes repeat what they say.
BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
INK, GREY, BAND = "#1c2530", "#5b6673", "#d9e2ea"
SERIES = tuple(
    zip((BLUE, VERMILION, GREEN, ORANGE, "#cc79a7", "#56b4e9", INK), "osD^vPX", strict=True)
)

# Inches. At a phone's width, 9-point type then comes out at 12 pixels.
WIDTH = 3.6
_WIDE_FONTS = (
    "Noto Sans CJK JP",
    "Hiragino Sans",
    "PingFang SC",
    "Yu Gothic",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Arial Unicode MS",
)
_STYLE = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "grid.color": "#e9edf1",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.1,
    "legend.borderpad": 0.1,
    "svg.fonttype": "none",
    "svg.hashsalt": "howsure",
}
_styling = threading.RLock()


class Plot(Figure):
    """A figure that a notebook shows although pyplot has never heard of it."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


@contextmanager
def house_style() -> Iterator[None]:
    """Matplotlib reads these only from its global settings, so they are lent and put back."""
    with _styling, matplotlib.style.context(["default", _STYLE | {"font.family": _fonts()}]):
        yield


@cache
def _fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)]


def label(name: str, width: int = 30) -> str:
    """A user's name, fit to be drawn."""
    return shorten(safe(name), width)


def blank(height: float = 2.9) -> Figure:
    return Plot(figsize=(WIDTH, height), dpi=130, layout="constrained")


def panel(title: str, x: str, y: str, height: float = 2.9) -> tuple[Figure, Axes]:
    """A figure with one pair of labelled axes."""
    figure = blank(height)
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.locator_params(nbins=5)
    heading(axes, title)
    return figure, axes


def heading(axes: Axes, title: str) -> None:
    text = axes.set_title(label(title, 40), loc="left", fontsize=9, fontweight="bold")
    fit_within(text, WIDTH - 1.4)


def fit_within(text: Text, inches: float) -> None:
    """Shorten a line of text until it fits. A letter is reckoned at its width in a common font."""
    whole, size = text.get_text(), float(text.get_fontsize())
    room = width_of(whole)
    while room > 3 and sum(map(_ems, shorten(whole, room))) * size > inches * 72:
        room -= 1
    text.set_text(shorten(whole, room))


def _ems(character: str) -> float:
    if not character.isascii() or character in "MWmw@%":
        return 1.0
    return 0.32 if character in " ,.-:fijlrt" else 0.72 if character.isupper() else 0.6


def legend(figure: Figure, columns: int = 3) -> None:
    """Below the axes, where it hides nothing."""
    figure.legend(loc="outside lower center", ncols=columns)


def as_percent(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda share, _: f"{round(share * 100, 8) + 0:g}%"))


def time_axis(axes: Axes, times: Floats, calendar: bool) -> Any:
    """Set the x axis up for times (microseconds, where `calendar`), and return them to plot."""
    if not calendar:
        return times
    untyped: Any = dates
    locator = untyped.AutoDateLocator(tz="UTC", minticks=2, maxticks=6)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(untyped.ConciseDateFormatter(locator, tz="UTC", usetex=False))
    return times.astype(np.int64).astype("datetime64[us]")
