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
from howsure.stats.verdict import Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_COLUMNS_OF_A_ROLE = 12
_Entry = TypeVar("_Entry")
_Block = TypeVar("_Block", bound="ReportBlock")


class Sentence(NamedTuple):
    """`about` names the model, output or group, and `also_about` others of which it holds.

    `verbatim` text has users' names unquoted in it, so nothing in it is read as a flag or as code.
    A page shows the `rounded` text, where there is one.
    """

    text: str
    about: str = ""
    also_about: str = ""
    verbatim: bool = False
    rounded: str = ""

    @property
    def prefix(self) -> str:
        return f"{self.about}: " if self.about else ""

    @property
    def suffix(self) -> str:
        return f" Also: {self.also_about}." if self.also_about else ""

    @property
    def with_names(self) -> str:
        return self.prefix + self.text + self.suffix


def sentences(*texts: str) -> list[Sentence]:
    return [Sentence(text) for text in texts]


def followed_by(earlier: Sequence[Sentence], text: str) -> list[Sentence]:
    """The text runs on from the last sentence, unless that is about only some models or outputs."""
    if not earlier or earlier[-1].about:
        return [*earlier, Sentence(text)]
    return [*earlier[:-1], earlier[-1]._replace(text=f"{earlier[-1].text} {text}".rstrip())]


class Cell(NamedTuple):
    """A page sets `under` in small type below the text, and adds the sign of a verdict's `mark`.

    `rounded` is the same cell with fewer digits, for a page and for the short report.
    """

    text: str
    under: str = ""
    mark: Verdict | None = None
    indented: bool = False
    rounded: "Cell | None" = None


def verdict_cell(verdict: Verdict | None) -> Cell:
    return Cell(verdict or "", mark=verdict)


class ColumnHead(NamedTuple):
    """`under` is small type for a page. With `beside`, text gives the cells' `under` a column."""

    name: str = ""
    align: Literal["left", "right"] = "right"
    under: str = ""
    beside: "ColumnHead | None" = None


ROW_NAMES = ColumnHead("", "left")


class EntryLimit(NamedTuple):
    """How many entries text shows, how many a page does, and where to find the `rest`."""

    text: int
    page: int
    rest: str = "see --json"

    def overflow_note(self, hidden: int) -> str:
        return f"and {hidden:,} more: {self.rest}" if hidden > 0 else ""


@dataclass(frozen=True)
class Medium:
    """Decides what is shown and in whose words, so that a writer only has to lay it out.

    It is a `page` or else text. With `keywords`, it writes `by="site"` for `--by site`.
    """

    page: bool
    keywords: bool

    def shown_blocks(self, blocks: Iterable[_Block]) -> list[_Block]:
        adapted = (block.adapted_to(self) for block in blocks if self.page or not block.page_only)
        return [block for block in adapted if not block.empty]

    def shown_sentences(self, candidates: Iterable[Sentence]) -> list[Sentence]:
        """Without the empty ones."""
        shown = []
        for sentence in candidates:
            text = sentence.rounded if self.page and sentence.rounded else sentence.text
            if text:
                shown.append(sentence._replace(text=text if sentence.verbatim else self.word(text)))
        return shown

    def word(self, text: str) -> str:
        return as_keywords(text) if self.keywords else text

    def cut(
        self, entries: Sequence[_Entry], limit: EntryLimit | None, total: int = 0
    ) -> tuple[Sequence[_Entry], str]:
        """The entries to show, and a note on the others. Give the `total` if not all are passed."""
        if limit is None:
            return entries, ""
        most = limit.page if self.page else limit.text
        hidden = (total or len(entries)) - most
        return entries[:most], self.word(limit.overflow_note(hidden))

    def roles_text(self, roles: Roles) -> str:
        """Without the roles that are turned off, and with a long list of columns cut short."""
        shortened: dict[str, Any] = {}
        for role, columns in roles.given().items():
            if columns == ():
                shortened[role] = None
            elif isinstance(columns, tuple) and len(columns) > _MOST_COLUMNS_OF_A_ROLE:
                shortened[role] = (*columns[:2], "...", columns[-1])
        roles = replace(roles, **shortened)
        return ", ".join(roles.keywords()) if self.keywords else " ".join(roles.flags())


@dataclass(frozen=True, kw_only=True)
class ReportBlock:
    """`adapted_to` fills in the `overflow_note`, where the `limit` leaves entries out.

    An `expendable` block is left out of a short report that cannot otherwise fit its screen.
    """

    page_only: bool = False
    expendable: bool = False
    limit: EntryLimit | None = None
    overflow_note: str = ""

    @property
    def empty(self) -> bool:
        return False

    def adapted_to(self, medium: Medium) -> Self:
        return self


@dataclass(frozen=True)
class Paragraph(ReportBlock):
    """Sentences under a `label`, and then commands to paste.

    The keywords are for a page: `topic` heads it, a verdict's `mark` adds its sign, `details` are
    small type, and a `prominent` one is lifted into the answer.
    """

    sentences: Sequence[Sentence] = ()
    label: str = ""
    commands: Sequence[str] = ()
    _: KW_ONLY
    topic: str = ""
    mark: Verdict | None = None
    details: Sequence[Sentence] = ()
    prominent: bool = False

    @property
    def empty(self) -> bool:
        return not self.sentences and not self.commands

    def adapted_to(self, medium: Medium) -> Self:
        kept_sentences, more_sentences = medium.cut(self.sentences, self.limit)
        kept_commands, more_commands = medium.cut(self.commands, self.limit)
        return replace(
            self,
            sentences=medium.shown_sentences(kept_sentences),
            commands=kept_commands,
            details=medium.shown_sentences(self.details),
            overflow_note=more_sentences or more_commands,
        )


def page_paragraph(topic: str, *texts: str) -> Paragraph:
    """A paragraph that only a page has room for."""
    return Paragraph(sentences(*texts), topic=topic, page_only=True)


@dataclass(frozen=True)
class Answer(ReportBlock):
    """The verdict, as a `word` and in a sentence or two. `steps` say why, and what to do.

    A `lead` is a sentence that comes before the verdict. A page that judges nothing has no verdict.
    """

    verdict: Verdict | None
    word: str
    headline: str
    steps: Sequence[Paragraph] = ()
    lead: str = ""

    def adapted_to(self, medium: Medium) -> Self:
        return replace(self, steps=medium.shown_blocks(self.steps))


@dataclass(frozen=True)
class Section(ReportBlock):
    """Paragraphs under a title."""

    title: str
    paragraphs: Sequence[Paragraph]

    @property
    def empty(self) -> bool:
        return not self.paragraphs

    def adapted_to(self, medium: Medium) -> Self:
        kept, note = medium.cut(self.paragraphs, self.limit)
        return replace(self, paragraphs=medium.shown_blocks(kept), overflow_note=note)


class BulletList(Section):
    """A section that is set as a list, with a label for each entry."""


@dataclass(frozen=True)
class TableBlock(ReportBlock):
    """`hint` ends the title, `notes` follow the rows, and only a page shows the `caption`.

    `total_rows` is given where only the first rows were made. In text, the title of a `compact`
    table heads its first column.
    """

    title: str
    columns: Sequence[ColumnHead]
    rows: Sequence[Sequence[Cell]]
    _: KW_ONLY
    total_rows: int = 0
    hint: str = ""
    notes: Sequence[Sentence] = ()
    caption: str = ""
    compact: bool = False

    @property
    def empty(self) -> bool:
        return not self.rows

    def adapted_to(self, medium: Medium) -> Self:
        rows, note = medium.cut(self.rows, self.limit, self.total_rows)
        table = replace(
            self,
            title=self.title + medium.word(self.hint),
            rows=rows,
            notes=medium.shown_sentences(self.notes),
            overflow_note=note,
        )
        return table._without_empty_columns().rounded() if medium.page else table

    def rounded(self) -> Self:
        """With only the digits that the intervals support."""
        return replace(self, rows=[[cell.rounded or cell for cell in row] for row in self.rows])

    def _without_empty_columns(self) -> Self:
        """The first column stays, since it names the rows."""
        kept = [
            index == 0 or any(row[index].text for row in self.rows)
            for index in range(len(self.columns))
        ]
        rows = [list(compress(row, kept)) for row in self.rows]
        return replace(self, columns=list(compress(self.columns, kept)), rows=rows)

    def flattened(self) -> tuple[list[ColumnHead], list[list[str]]]:
        """The heads and the rows' texts, with each `beside` as a column of its own."""
        heads: list[ColumnHead] = []
        for column in self.columns:
            heads += [column, column.beside] if column.beside else [column]
        rows = []
        for cells in self.rows:
            texts: list[str] = []
            for cell, column in zip(cells, self.columns, strict=True):
                texts += [cell.text, cell.under] if column.beside else [cell.text]
            rows.append(texts)
        return heads, rows


@dataclass(frozen=True)
class Heading(ReportBlock):
    """Opens a part of a page."""

    title: str
    page_only: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class Tiles(ReportBlock):
    """Key figures, each with its name."""

    figures: Sequence[tuple[str, Cell]]
    page_only: bool = field(default=True, kw_only=True)

    @property
    def empty(self) -> bool:
        return not self.figures


@dataclass(frozen=True)
class Panel:
    """One figure, drawn on demand. `name` says whose it is, and is empty for a chart's only panel.

    `draw_at_width` takes inches, and is used where the panel has a row to itself.
    """

    name: str
    draw: Callable[[], "Figure"]
    draw_at_width: Callable[[float], "Figure"] | None = None


@dataclass(frozen=True)
class Chart:
    """Panels that answer one question. `name` is its key in `plot()`.

    `how_to_read` explains it, and `caveat` says what its bands allow for. If it is `paired`, a page
    sets its panels two to a row. The one that `leads` follows the answer.
    """

    name: str
    title: str
    how_to_read: str
    panels: Sequence[Panel]
    caveat: str = ""
    paired: bool = False
    leads: bool = False


def led_by(lead: Chart | None, charts: Sequence[Chart]) -> list[Chart]:
    """The lead, and then the charts without the panels that it shows."""
    if lead is None:
        return list(charts)
    in_lead = {(lead.name, panel.name) for panel in lead.panels}
    ordered = [replace(lead, leads=True)]
    for chart in charts:
        if panels := [panel for panel in chart.panels if (chart.name, panel.name) not in in_lead]:
            ordered.append(replace(chart, panels=panels))
    return ordered


@dataclass(frozen=True)
class Charts(ReportBlock):
    """Only a medium that draws calls `make`, so the others never import Matplotlib."""

    title: str
    make: Callable[[], Sequence[Chart]]
    page_only: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class ReportContent:
    """A whole report. `kind` is a noun such as "audit", and `source` names what it is of.

    A short report is meant to fit in `screen_lines`.
    """

    kind: str
    source: str
    roles: Roles
    answer: Answer
    blocks: Sequence[ReportBlock]
    screen_lines: int = 0
