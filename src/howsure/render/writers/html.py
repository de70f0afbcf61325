"""Blocks as a self-contained page, in which users' text stays text."""

import re
from functools import cache
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from howsure.common.files import PathLike, write_text
from howsure.errors import InputError
from howsure.render.blocks import Charts, Medium, Paragraph, ReportBlock, ReportContent, sentences
from howsure.render.lines import safe, shorten, split_code
from howsure.render.plots.export import panel_svgs, wide_svg
from howsure.render.plots.style import IN_A_DARK_SCHEME
from howsure.render.writers.table_width import too_wide_for_a_phone

_LONGEST_NAME = 90
_FLAG_OR_DATE = re.compile(r"(?<!\S)((?:--[a-z][a-z-]*|\d{4}-\d\d-\d\d\b)[.,]?)")


def as_page(report: ReportContent, keywords: bool = False) -> str:
    medium = Medium(page=True, keywords=keywords)
    answer, blocks = report.answer.adapted_to(medium), medium.shown_blocks(report.blocks)
    reading = Paragraph(sentences(report.roles.reading), topic="Read as")
    template = _environment().get_template("page.html")
    return template.render(
        report=report,
        answer=answer,
        steps=[*answer.steps, *filter(_is_prominent, blocks), *medium.shown_blocks([reading])],
        blocks=[block for block in blocks if not _is_prominent(block)],
        charts_of={block: block.make() for block in blocks if isinstance(block, Charts)},
        roles=medium.roles_text(report.roles),
        dark_colours=IN_A_DARK_SCHEME,
        version=version("howsure"),
    )


def _is_prominent(block: ReportBlock) -> bool:
    return isinstance(block, Paragraph) and block.prominent


def write_page(path: PathLike, page: str) -> None:
    if path == "-":
        raise InputError("A page is not printed. Give it a file's name, such as report.html.")
    write_text(path, page)


def in_notebook(page: str) -> str:
    """A frame keeps the page's styles from the notebook, and the notebook's MathJax from names."""
    return (
        '<div style="height:46em;resize:vertical;overflow:hidden">'
        '<iframe title="howsure report" sandbox="" style="width:100%;height:100%;border:0" '
        f'srcdoc="{escape(page)}"></iframe></div>'
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("howsure.render.writers"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_without_control_characters,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "class_name": lambda block: type(block).__name__,
        "short": lambda name: shorten(name, _LONGEST_NAME),
        "with_code": _with_code,
        "unbroken": _unbroken,
        "panel_svgs": panel_svgs,
        "wide_svg": wide_svg,
    }
    environment.tests["too_wide_for_a_phone"] = too_wide_for_a_phone
    return environment


def _with_code(text: str) -> Markup:
    code = Markup("<code>{}</code>")
    return Markup().join(
        code.format(run) if is_code else _unbroken(run) for run, is_code in split_code(text)
    )


def _unbroken(text: str) -> Markup:
    """A line would otherwise break after the hyphens of a flag or a date."""
    span = Markup('<span class="unbroken">{}</span>')
    parts = _FLAG_OR_DATE.split(safe(text))  # every second part is one
    parts[1::2] = [span.format(part) for part in parts[1::2]]
    return Markup().join(parts)


def _without_control_characters(value: object) -> object:
    return safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value
