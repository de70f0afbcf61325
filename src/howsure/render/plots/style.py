"""The colours, fonts and axes that every plot shares."""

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
from numpy.typing import NDArray

from howsure.maths.types import Floats
from howsure.render.lines import safe, shorten, width_of

# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes repeat what they say.
BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
PURPLE, SKY_BLUE = "#cc79a7", "#56b4e9"
INK, GREY, BAND, BAR = "#1c2530", "#5b6673", "#d9e2ea", "#7fb0cf"
PAPER, GRID_LINE, BLUE_TINT, ALARM_TINT = "#ffffff", "#e9edf1", "#b4d0e4", "#fbe3d2"
# What a page shows for each in a dark scheme. Other colours stay as they are, so that a colour map
# and a zone that is named for its colour keep their meaning. Draw on those in `BLACK`.
IN_A_DARK_SCHEME = {
    PAPER: "#1a1a1a",
    INK: "#e3e7ec",
    GREY: "#a6b0bb",
    BLUE: "#5ab4ea",
    VERMILION: "#ff8a47",
    BAND: "#39434d",
    BAR: "#467a9b",
    GRID_LINE: "#2b3035",
    BLUE_TINT: "#34566f",
    ALARM_TINT: "#4d2f1c",
}
BLACK = "#000000"

# Inches. At a phone's width, 9-point type then comes out at 12 pixels.
WIDTH = 3.6
POINTS_PER_INCH = 72
_EAST_ASIAN_FONTS = (
    "Noto Sans CJK JP",
    "Hiragino Sans",
    "PingFang SC",
    "Yu Gothic",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Arial Unicode MS",
)
_SETTINGS = {
    "axes.titley": 1.0,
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
    "grid.color": GRID_LINE,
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
_settings_lock = threading.RLock()


class NotebookFigure(Figure):
    """A figure that a notebook shows although it was not made through pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


@contextmanager
def house_style() -> Iterator[None]:
    """Matplotlib reads a style only from its global settings, so they are set and then restored."""
    settings = _SETTINGS | {"font.family": _installed_fonts()}
    with _settings_lock, matplotlib.style.context(["default", settings]):
        yield


@cache
def _installed_fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in _EAST_ASIAN_FONTS if name in installed)]


def label(name: str, width: int = 30) -> str:
    """A user's name, fit to be drawn."""
    return shorten(safe(name), width)


def empty_figure(height: float = 2.9, width: float = WIDTH) -> Figure:
    return NotebookFigure(figsize=(width, height), dpi=130, layout="constrained")


def labelled_axes(
    title: str, x_label: str, y_label: str, height: float = 2.9
) -> tuple[Figure, Axes]:
    figure = empty_figure(height)
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.locator_params(nbins=5)
    set_title(axes, title)
    return figure, axes


def set_title(axes: Axes, title: str) -> None:
    text = axes.set_title(label(title, 40), loc="left", fontsize=9, fontweight="bold")
    shorten_to_fit(text, WIDTH - 1.4)


def shorten_to_fit(text: Text, inches: float) -> None:
    """The browser picks the font, so each letter is reckoned at its width in a common one."""
    whole, font_size = text.get_text(), float(text.get_fontsize())
    columns = width_of(whole)
    while columns > 3 and ems(shorten(whole, columns)) * font_size > inches * POINTS_PER_INCH:
        columns -= 1
    text.set_text(shorten(whole, columns))


def ems(text: str) -> float:
    """Its width over the size of its type, in a common font."""
    return sum(map(_character_ems, text))


def _character_ems(character: str) -> float:
    if not character.isascii() or character in "MWmw@%":
        return 1.0
    if character in " ,.-:fijlrt":
        return 0.32
    return 0.72 if character.isupper() else 0.6


def add_legend(figure: Figure, columns: int = 3) -> None:
    """Below the axes, where it hides nothing."""
    figure.legend(loc="outside lower center", ncols=columns)


def in_points(share: float) -> str:
    """A tick's share in percentage points, without rounding error."""
    return f"{round(share * 100, 8):zg}"


def as_percent(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda share, _: in_points(share) + "%"))


def time_axis(axes: Axes, times: Floats, calendar: bool) -> NDArray[Any]:
    """Set the x axis up for times (microseconds, where `calendar`), and return them to plot."""
    if not calendar:
        return times
    untyped_dates: Any = dates
    locator = untyped_dates.AutoDateLocator(tz="UTC", minticks=2, maxticks=6)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(
        untyped_dates.ConciseDateFormatter(locator, tz="UTC", usetex=False)
    )
    return times.astype(np.int64).astype("datetime64[us]")
