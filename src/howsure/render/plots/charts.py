"""Charts: panels that are drawn on demand, in one style, for a page or as Matplotlib figures."""

import hashlib
import io
import re
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib import dates, font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator

from howsure.maths.types import Floats
from howsure.render.writers.terminal import safe, shorten, width_of

# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes repeat what they say.
BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
INK, GREY, BAND = "#1c2530", "#5b6673", "#d9e2ea"
SERIES = tuple(
    zip((BLUE, VERMILION, GREEN, ORANGE, "#cc79a7", "#56b4e9", INK), "osD^vPX", strict=True)
)

# Inches. At a phone's width, 9-point type then comes out at 12 pixels.
WIDTH = 3.6
_WIDE_ON_PAGE, _WIDE_ALONE = 9.6, 6.72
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
_MOST_PANELS = 9
_XLINK = "{http://www.w3.org/1999/xlink}href"
_REFERENCE = re.compile(r"url\(#(.+)\)|#(.+)")


@dataclass(frozen=True)
class Panel:
    """`name` says whose it is, and is empty for a chart's only panel.

    `widened` draws it at a width in inches, for a panel that has a row to itself.
    """

    name: str
    draw: Callable[[], Figure]
    widened: Callable[[float], Figure] | None = None


@dataclass(frozen=True)
class Chart:
    """`reading` is a sentence on how to read it; `caveat` says what its bands allow for.

    If it is `paired`, a page sets its panels two to a row. One that `leads` follows the answer.
    """

    name: str
    title: str
    reading: str
    panels: Sequence[Panel]
    caveat: str = ""
    paired: bool = False
    leads: bool = False

    def svgs(self) -> list[Markup]:
        """The first few panels, to be set in a page."""
        with _house_style():
            return [_svg(each.draw(), self._about(each)) for each in self.panels[:_MOST_PANELS]]

    def wide_svg(self) -> Markup | None:
        """A lone panel at the width of a page, if it can be drawn so."""
        if len(self.panels) != 1 or (widened := self.panels[0].widened) is None:
            return None
        with _house_style():
            return _svg(widened(_WIDE_ON_PAGE), self._about(self.panels[0]))

    def _about(self, panel: Panel) -> str:
        return ": ".join(filter(None, (self.title, panel.name)))


def led_by(lead: Chart | None, charts: Sequence[Chart]) -> list[Chart]:
    """The lead, and then the charts without the panels that it shows."""
    if lead is None:
        return list(charts)
    shown = {(lead.name, panel.name) for panel in lead.panels}
    rest = (
        replace(chart, panels=[p for p in chart.panels if (chart.name, p.name) not in shown])
        for chart in charts
    )
    return [replace(lead, leads=True), *(chart for chart in rest if chart.panels)]


def figures(charts: Iterable[Chart]) -> dict[str, Figure]:
    """Every panel by name, each headed by what a page would say beside it."""
    found = {}
    with _house_style():
        for chart in charts:
            for panel in chart.panels:
                widened = panel.widened if len(chart.panels) == 1 else None
                figure = widened(_WIDE_ALONE) if widened else panel.draw()
                width, height = figure.get_size_inches()
                told = f"{chart.reading} {chart.caveat}"
                lines = [chart.title, *textwrap.wrap(told, 72)]
                figure.set_size_inches(width * 1.3, height * 1.2 + 0.14 * len(lines))
                figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize=8)
                found[": ".join(filter(None, (chart.name, panel.name)))] = figure
    return found


def _svg(figure: Figure, description: str) -> Markup:
    """An element with no style sheet, no namespace and ids of its own, that scales to its box."""
    drawn = io.StringIO()
    with warnings.catch_warnings():
        # The browser draws the text, with fonts that Matplotlib may lack.
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        # Laid out here, since saving would first draw the whole figure just for that.
        FigureCanvasSVG(figure)
        figure.set_dpi(72)
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(drawn, format="svg", metadata={"Date": None})
    root = ElementTree.fromstring(drawn.getvalue())
    prefix = "p" + hashlib.sha256(drawn.getvalue().encode()).hexdigest()[:8]
    ids: dict[str, str] = {}
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element[:] = [child for child in element if not child.tag.endswith(("}style", "}metadata"))]
        element.tail = None
        if _XLINK in element.attrib:
            element.set("href", element.attrib.pop(_XLINK))
        for name in ("href", "clip-path"):
            if reference := _REFERENCE.fullmatch(element.get(name, "")):
                old = reference[1] or reference[2]
                new = ids.setdefault(old, f"{prefix}-{len(ids)}")
                element.set(name, reference[0].replace(old, new))
        if element.tag != "text":
            element.text = None
    for element in root.iter():
        if (old := element.attrib.pop("id", "")) in ids:
            element.set("id", ids[old])
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img"}
    inside = ElementTree.tostring(root, encoding="unicode").removeprefix("<svg")
    return Markup('<svg aria-label="{}"').format(safe(description)) + Markup(inside)


class Plot(Figure):
    """A figure that a notebook shows although pyplot has never heard of it."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


@contextmanager
def _house_style() -> Iterator[None]:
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
