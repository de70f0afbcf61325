"""A self-contained page from a template, in which users' text stays text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from howsure.errors import InputError
from howsure.files import PathLike, write_text
from howsure.render.terminal import safe


@dataclass(frozen=True)
class Cell:
    """`under` is set in small type below the text. `mark`, a verdict, adds its sign and colour."""

    text: str
    under: str = ""
    mark: str = ""


@dataclass(frozen=True)
class Grid:
    """A table. `align` has < or > for each column, or ~ for one of sentences."""

    title: str
    header: Sequence[str]
    align: str
    rows: Sequence[Sequence[Cell]]
    note: str = ""


def render(template: str, **values: Any) -> str:
    """`template` is a file in templates/ that extends base.html."""
    return _environment().get_template(template).render(version=version("howsure"), **values)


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
    return Environment(
        loader=PackageLoader("howsure.render"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _visible(value: object) -> object:
    return safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value
