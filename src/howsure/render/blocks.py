"""What a report is made of. A result becomes blocks once, and each medium writes them.

A plain `str` may hold users' names, and is written as it is. Only a `Sentence`, a table's `hint`
and a limit's `rest` name flags, which become keywords for a result that only Python can make.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeVar

from howsure.errors import as_keywords
from howsure.roles import Roles

if TYPE_CHECKING:
    from howsure.render.plots.charts import Chart

_MOST_COLUMNS = 12
_Item = TypeVar("_Item")
_Block = TypeVar("_Block", bound="Block")


class Sentence(NamedTuple):
    """`whose` and `also` name those that it is about. `verbatim` text holds unquoted names.

    A page shows it as `rounded`, where that is given.
    """

    text: str
    whose: str = ""
    also: str = ""
    verbatim: bool = False
    rounded: str = ""


class Cell(NamedTuple):
    """A page sets `under` in small type below the text, and gives a verdict's `mark` its sign.

    It shows the two as `rounded`, where that is given.
    """

    text: str
    under: str = ""
    mark: str = ""
    indented: bool = False
    rounded: tuple[str, str] | None = None


class Column(NamedTuple):
    """`under` is small type for a page. With `beside`, text gives the cells' `under` a column."""

    name: str = ""
    align: Literal["<", ">"] = ">"
    under: str = ""
    beside: "Column | None" = None


class Limit(NamedTuple):
    """How many entries each medium shows, and where the rest are."""

    text: int
    page: int
    rest: str = "see --json"

    def more(self, hidden: int) -> str:
        return f"and {hidden:,} more: {self.rest}" if hidden > 0 else ""


@dataclass(frozen=True)
class Medium:
    """Decides what is shown and in whose words, so that a writer only has to lay it out."""

    page: bool
    keywords: bool

    def shown(self, blocks: Iterable[_Block]) -> list[_Block]:
        kept = (block.fitted(self) for block in blocks if self.page or not block.page_only)
        return [block for block in kept if not block.empty]

    def worded(self, text: str) -> str:
        return as_keywords(text) if self.keywords else text

    def said(self, told: Iterable[Sentence]) -> list[Sentence]:
        told = (s._replace(text=s.rounded) if self.page and s.rounded else s for s in told)
        return [s if s.verbatim else s._replace(text=self.worded(s.text)) for s in told if s.text]

    def cut(
        self, entries: Sequence[_Item], limit: Limit | None, count: int = 0
    ) -> tuple[Sequence[_Item], str]:
        """The entries to show, and what to say of the others."""
        if limit is None:
            return entries, ""
        most = limit.page if self.page else limit.text
        return entries[:most], self.worded(limit.more((count or len(entries)) - most))

    def roles(self, roles: Roles) -> str:
        """Less those turned off, and with a long list of columns cut short."""
        shown: dict[str, Any] = {
            role: (names if len(names) <= _MOST_COLUMNS else (*names[:2], "...", names[-1])) or None
            for role, names in roles.given().items()
            if isinstance(names, tuple)
        }
        roles = replace(roles, **shown)
        return ", ".join(roles.keywords()) if self.keywords else " ".join(roles.flags())


@dataclass(frozen=True, kw_only=True)
class Block:
    """`more` is filled in by `fitted`, where `limit` has left entries out."""

    page_only: bool = False
    limit: Limit | None = None
    more: str = ""

    @property
    def empty(self) -> bool:
        return False

    def fitted(self, medium: Medium) -> Self:
        return self


@dataclass(frozen=True)
class Paragraph(Block):
    """Sentences under a `label`, and then commands to paste.

    The keywords are for a page: `topic` heads it, a verdict's `mark` adds its sign, `details` are
    small type, and a `prominent` one is lifted into the answer.
    """

    told: Sequence[Sentence] = ()
    label: str = ""
    commands: Sequence[str] = ()
    _: KW_ONLY
    topic: str = ""
    mark: str = ""
    details: Sequence[Sentence] = ()
    prominent: bool = False

    @property
    def empty(self) -> bool:
        return not self.told and not self.commands

    def fitted(self, medium: Medium) -> Self:
        told, more_told = medium.cut(self.told, self.limit)
        commands, more_commands = medium.cut(self.commands, self.limit)
        return replace(
            self,
            told=medium.said(told),
            commands=commands,
            details=medium.said(self.details),
            more=more_told or more_commands,
        )


@dataclass(frozen=True)
class Answer(Block):
    """The verdict, as a `word` and in a sentence or two. `steps` say why, and what to do."""

    verdict: str
    word: str
    headline: str
    steps: Sequence[Paragraph] = ()

    def fitted(self, medium: Medium) -> Self:
        return replace(self, steps=medium.shown(self.steps))


@dataclass(frozen=True)
class Section(Block):
    """Paragraphs under a title."""

    title: str
    paragraphs: Sequence[Paragraph]

    @property
    def empty(self) -> bool:
        return not self.paragraphs

    def fitted(self, medium: Medium) -> Self:
        paragraphs, more = medium.cut(self.paragraphs, self.limit)
        return replace(self, paragraphs=medium.shown(paragraphs), more=more)


class Findings(Section):
    """A section that is set as a list, with a label for each entry."""


@dataclass(frozen=True)
class Table(Block):
    """`hint` ends the title, `notes` follow the rows, and `gloss` is for a page.

    `count` is the number of rows, where only the first were made. In text, the title of a
    `compact` table heads its first column.
    """

    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    _: KW_ONLY
    count: int = 0
    hint: str = ""
    notes: Sequence[Sentence] = ()
    gloss: str = ""
    compact: bool = False

    @property
    def empty(self) -> bool:
        return not self.rows

    def fitted(self, medium: Medium) -> Self:
        rows, more = medium.cut(self.rows, self.limit, self.count)
        columns = self.columns
        if medium.page:
            used = [not at or any(row[at].text for row in rows) for at in range(len(columns))]
            columns = list(compress(columns, used))
            rows = [
                [Cell(*c.rounded, c.mark) if c.rounded else c for c in compress(row, used)]
                for row in rows
            ]
        title = self.title + medium.worded(self.hint)
        notes = medium.said(self.notes)
        return replace(self, title=title, columns=columns, rows=rows, notes=notes, more=more)

    def as_texts(self) -> tuple[list[str], str, list[list[str]]]:
        """The header, each column's alignment, and the rows, with `beside` as a column."""
        columns = [each for column in self.columns for each in (column, column.beside) if each]
        rows = [
            [
                text
                for cell, column in zip(cells, self.columns, strict=True)
                for text in (cell.text, cell.under)[: 1 + bool(column.beside)]
            ]
            for cells in self.rows
        ]
        return [each.name for each in columns], "".join(each.align for each in columns), rows


@dataclass(frozen=True)
class Heading(Block):
    """Opens a part of a page."""

    title: str
    page_only: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class Tiles(Block):
    """Key figures, each with its name."""

    figures: Sequence[tuple[str, Cell]]
    page_only: bool = field(default=True, kw_only=True)

    @property
    def empty(self) -> bool:
        return not self.figures


@dataclass(frozen=True)
class Charts(Block):
    """Only a medium that draws calls `make`, so the others never import Matplotlib."""

    title: str
    make: Callable[[], Sequence["Chart"]]
    page_only: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class Document:
    """A whole report. `kind` is a noun such as "audit", and `source` names what it is of."""

    kind: str
    source: str
    roles: Roles
    answer: Answer
    blocks: Sequence[Block]
    screen: int = 0  # the lines that a brief one is to fit in
