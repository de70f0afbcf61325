"""Charts drawn for their reader: as SVG within a page, or as Matplotlib figures by name."""

import hashlib
import io
import re
import textwrap
import warnings
from collections.abc import Iterable
from xml.etree import ElementTree

from markupsafe import Markup
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from howsure.render.blocks import Chart, Panel
from howsure.render.lines import safe
from howsure.render.plots.style import POINTS_PER_INCH, house_style

_INCHES_ACROSS_A_PAGE, _INCHES_OF_A_WIDE_FIGURE = 9.6, 6.72
_MOST_PANELS_ON_A_PAGE = 9
_XLINK_HREF = "{http://www.w3.org/1999/xlink}href"
_REFERENCE_TO_ID = re.compile(r"url\(#(.+)\)|#(.+)")


def figures(charts: Iterable[Chart]) -> dict[str, Figure]:
    """Every panel by name, each headed by what a page would say beside it."""
    by_name = {}
    with house_style():
        for chart in charts:
            for panel in chart.panels:
                if len(chart.panels) == 1 and panel.draw_at_width:
                    figure = panel.draw_at_width(_INCHES_OF_A_WIDE_FIGURE)
                else:
                    figure = panel.draw()
                _add_heading(figure, chart)
                by_name[_with_panel_name(chart.name, panel)] = figure
    return by_name


def _add_heading(figure: Figure, chart: Chart) -> None:
    lines = [chart.title, *textwrap.wrap(f"{chart.how_to_read} {chart.caveat}", 72)]
    width, height = figure.get_size_inches()
    figure.set_size_inches(width * 1.3, height * 1.2 + 0.14 * len(lines))
    figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize=8)


def _with_panel_name(text: str, panel: Panel) -> str:
    return f"{text}: {panel.name}" if panel.name else text


def panel_svgs(chart: Chart) -> list[Markup]:
    """The first few panels, to be set in a page."""
    with house_style():
        return [
            _inline_svg(panel.draw(), _with_panel_name(chart.title, panel))
            for panel in chart.panels[:_MOST_PANELS_ON_A_PAGE]
        ]


def wide_svg(chart: Chart) -> Markup | None:
    """A lone panel at the width of a page, if it can be drawn so."""
    if len(chart.panels) != 1:
        return None
    (panel,) = chart.panels
    if panel.draw_at_width is None:
        return None
    with house_style():
        figure = panel.draw_at_width(_INCHES_ACROSS_A_PAGE)
        return _inline_svg(figure, _with_panel_name(chart.title, panel))


def _inline_svg(figure: Figure, description: str) -> Markup:
    """An element that scales to its box, and shares no style or id with the rest of the page."""
    source = _svg_source(figure)
    root = ElementTree.fromstring(source)
    _strip_to_drawing(root)
    _rename_ids(root, prefix="p" + hashlib.sha256(source.encode()).hexdigest()[:8])
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img"}
    after_tag_name = ElementTree.tostring(root, encoding="unicode").removeprefix("<svg")
    return Markup('<svg aria-label="{}"').format(safe(description)) + Markup(after_tag_name)


def _svg_source(figure: Figure) -> str:
    source = io.StringIO()
    with warnings.catch_warnings():
        # The browser draws the text, with fonts that Matplotlib may lack.
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        # Laid out here, since saving would first draw the whole figure just for that.
        FigureCanvasSVG(figure)
        figure.set_dpi(POINTS_PER_INCH)
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(source, format="svg", metadata={"Date": None})
    return source.getvalue()


def _strip_to_drawing(root: ElementTree.Element) -> None:
    """Remove namespaces, the style sheet, metadata and white space."""
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element[:] = [child for child in element if not child.tag.endswith(("}style", "}metadata"))]
        element.tail = None
        if element.tag != "text":
            element.text = None
        if _XLINK_HREF in element.attrib:
            element.set("href", element.attrib.pop(_XLINK_HREF))


def _rename_ids(root: ElementTree.Element, prefix: str) -> None:
    """Number the ids that something refers to, and drop the others."""
    new_ids: dict[str, str] = {}
    for element in root.iter():
        for attribute in ("href", "clip-path"):
            if reference := _REFERENCE_TO_ID.fullmatch(element.get(attribute, "")):
                old_id = reference[1] or reference[2]
                new_id = new_ids.setdefault(old_id, f"{prefix}-{len(new_ids)}")
                element.set(attribute, reference[0].replace(old_id, new_id))
    for element in root.iter():
        old_id = element.attrib.pop("id", "")
        if old_id in new_ids:
            element.set("id", new_ids[old_id])
