"""Blocks as a self-contained page, in which users' text stays text."""

import re
from functools import cache
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from howsure.common.files import PathLike, write_text
from howsure.errors import InputError
from howsure.render.blocks import Charts, Document, Medium, Paragraph, Sentence
from howsure.render.writers.terminal import pieces, safe, shorten

_LONGEST_NAME = 90
_FLAG = re.compile(r"(?<!\S)(--[a-z][a-z-]*)")


def as_page(document: Document, keywords: bool = False) -> str:
    medium = Medium(page=True, keywords=keywords)
    answer, blocks = document.answer.fitted(medium), medium.shown(document.blocks)
    lifted = [block for block in blocks if isinstance(block, Paragraph) and block.prominent]
    reading = Paragraph([Sentence(document.roles.reading)], topic="Read as")
    drawn = {block: block.make() for block in blocks if isinstance(block, Charts)}
    return (
        _environment()
        .get_template("page.html")
        .render(
            document=document,
            answer=answer,
            steps=[*answer.steps, *lifted, *medium.shown([reading])],
            blocks=[block for block in blocks if block not in lifted],
            drawn=drawn,
            roles=medium.roles(document.roles),
            version=version("howsure"),
        )
    )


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
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "short": lambda name: shorten(name, _LONGEST_NAME),
        "with_code": _with_code,
    }
    return environment


def _with_code(text: str) -> Markup:
    code = Markup("<code>{}</code>")
    runs = (code.format(run) if marked else _whole_flags(run) for run, marked in pieces(text))
    return Markup().join(runs)


def _whole_flags(text: str) -> Markup:
    """A line would otherwise break after a flag's hyphens."""
    flag, parts = Markup('<span class="flag">{}</span>'), enumerate(_FLAG.split(text))
    return Markup().join(flag.format(part) if at % 2 else part for at, part in parts)


def _visible(value: object) -> object:
    return safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value
