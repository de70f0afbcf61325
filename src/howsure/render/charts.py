"""Charts: panels that are drawn on demand, for a page or as Matplotlib figures."""

import hashlib
import io
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from markupsafe import Markup
from matplotlib.figure import Figure

from howsure.render.canvas import house_style
from howsure.render.terminal import safe

MOST_PANELS = 9
_XLINK = "{http://www.w3.org/1999/xlink}href"
_REFERENCE = re.compile(r"url\(#(.+)\)|#(.+)")


@dataclass(frozen=True)
class Panel:
    """`name` says whose it is, and is empty for a chart's only panel."""

    name: str
    draw: Callable[[], Figure]


@dataclass(frozen=True)
class Chart:
    """`reading` is a sentence on how to read it; `caveat` says what its bands allow for.

    If it is `paired`, a page sets its panels two to a row.
    """

    name: str
    title: str
    reading: str
    panels: Sequence[Panel]
    caveat: str = ""
    paired: bool = False

    def svgs(self) -> list[Markup]:
        """The first few panels, to be set in a page."""
        with house_style():
            return [
                _svg(panel.draw(), ": ".join(filter(None, (self.title, panel.name))))
                for panel in self.panels[:MOST_PANELS]
            ]


def figures(charts: Iterable[Chart]) -> dict[str, Figure]:
    """Every panel by name, each headed by what a page would say beside it."""
    found = {}
    with house_style():
        for chart in charts:
            for panel in chart.panels:
                figure = panel.draw()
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
