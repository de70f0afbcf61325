"""Blocks as plain text, for a terminal of 80 columns."""

from collections.abc import Iterator, Sequence

from howsure.render.blocks import (
    BulletList,
    ColumnHead,
    Medium,
    Paragraph,
    ReportBlock,
    ReportContent,
    Section,
    TableBlock,
)
from howsure.render.lines import WIDTH, safe, shorten, width_of, wrap, wrap_command, wrap_flags

_INDENT = "  "
_COLUMN_GAP = "  "
_NARROWEST_COLUMN = 6
_ELLIPSIS = " ..."


def as_text(report: ReportContent, keywords: bool = False) -> str:
    """The roles and the answer, then each block after an empty line."""
    medium = Medium(page=False, keywords=keywords)
    parts = [list(_block_lines(block)) for block in medium.shown_blocks(report.blocks)]
    answer = report.answer.adapted_to(medium)
    steps = [sentence.with_names for step in answer.steps for sentence in step.sentences]
    opening = _opening_lines(report, medium, verdict_label=f"{answer.word.upper()}  ")
    if answer.lead:
        opening = wrap(answer.lead) + opening
    parts.insert(0, opening + wrap(" ".join([answer.headline, *steps])))
    return "\n\n".join("\n".join(lines) for lines in parts)


def _opening_lines(report: ReportContent, medium: Medium, verdict_label: str) -> list[str]:
    """How the table was read, and its roles. The first line begins with the verdict."""
    if reading := medium.word(report.roles.reading):
        reading_lines, roles_label = wrap(reading, verdict_label), "Roles: "
    else:
        reading_lines, roles_label = [], f"{verdict_label}Roles: "
    roles = medium.roles_text(report.roles)
    role_lines = wrap(roles, roles_label) if medium.keywords else wrap_flags(roles, roles_label)
    if report.screen_lines and len(role_lines) > 2:
        whole_words, _, _ = role_lines[1][: WIDTH - len(_ELLIPSIS)].rpartition(" ")
        role_lines = [role_lines[0], whole_words + _ELLIPSIS]
    return reading_lines + role_lines


def _block_lines(block: ReportBlock) -> Iterator[str]:
    match block:
        case Paragraph():
            for sentence in block.sentences:
                yield from wrap(sentence.with_names, f"{block.label}: " if block.label else "")
            yield from _commands_and_overflow(block, _INDENT)
        case Section():
            if block.title:
                yield from wrap(block.title)
            yield from _bullets(block) if isinstance(block, BulletList) else _entries(block)
            yield from _overflow(block)
        case TableBlock():
            yield from _table_lines(block)
            yield from _overflow(block)
            for note in block.notes:
                yield from wrap(note.with_names, _INDENT)
        case _:
            raise TypeError(f"{type(block).__name__} has no form as text.")


def _bullets(bullets: BulletList) -> Iterator[str]:
    for paragraph in bullets.paragraphs:
        for sentence in paragraph.sentences:
            label = f"{paragraph.label} ({sentence.about})" if sentence.about else paragraph.label
            yield from wrap(sentence._replace(about=label).with_names, "  * ")
        if not paragraph.sentences:
            yield from wrap(f"{paragraph.label}:", "  * ")
        yield from _commands_and_overflow(paragraph, 3 * _INDENT)


def _entries(section: Section) -> Iterator[str]:
    """Labels stand in a column. A hanging indent shows where an entry starts if they do not."""
    label_width = max(width_of(paragraph.label) for paragraph in section.paragraphs)
    margin = _INDENT + " " * label_width + _COLUMN_GAP if label_width else _INDENT
    several_unlabelled = len(section.paragraphs) > 1 and not label_width
    for paragraph in section.paragraphs:
        first = (_INDENT + safe(paragraph.label)).ljust(len(margin))
        for sentence in paragraph.sentences:
            rest = margin + _INDENT if sentence.about or several_unlabelled else margin
            yield from wrap(sentence.with_names, first, rest)
            first = margin
        yield from _commands_and_overflow(paragraph, margin)


def _commands_and_overflow(paragraph: Paragraph, indent: str) -> Iterator[str]:
    for command in paragraph.commands:
        yield from wrap_command(command, indent)
    yield from _overflow(paragraph)


def _overflow(block: ReportBlock) -> list[str]:
    return wrap(block.overflow_note, _INDENT) if block.overflow_note else []


def _table_lines(table: TableBlock) -> list[str]:
    heads, rows = table.flattened()
    header = [head.name for head in heads]
    for texts, cells in zip(rows, table.rows, strict=True):
        if cells[0].indented:
            texts[0] = _INDENT + texts[0]
        if table.compact:
            texts[0] = _INDENT + texts[0]
    if table.compact:
        return _aligned([[table.title, *header[1:]], *rows], heads, indent="")
    return [*wrap(table.title), *_aligned([header, *rows], heads, _INDENT)]


def _aligned(rows: Sequence[Sequence[str]], heads: Sequence[ColumnHead], indent: str) -> list[str]:
    rows = [[safe(text) for text in row] for row in rows]
    room = WIDTH - len(indent) - len(_COLUMN_GAP) * (len(heads) - 1)
    widths = _column_widths(rows, heads, room)
    lines = []
    for row in rows:
        padded = []
        for text, width, head in zip(row, widths, heads, strict=True):
            short = shorten(text, width)
            padding = " " * (width - width_of(short))
            padded.append(short + padding if head.align == "left" else padding + short)
        lines.append((indent + _COLUMN_GAP.join(padded)).rstrip())
    return lines


def _column_widths(
    rows: Sequence[Sequence[str]], heads: Sequence[ColumnHead], room: int
) -> list[int]:
    """The widest column of words is narrowed until the table fits. Figures are never cut."""
    widths = [max(width_of(row[column]) for row in rows) for column in range(len(heads))]
    word_columns = [column for column, head in enumerate(heads) if head.align == "left"]
    while word_columns and sum(widths) > room:
        widest = max(word_columns, key=lambda column: widths[column])
        if widths[widest] <= _NARROWEST_COLUMN:
            break
        widths[widest] = min(widths[widest] - 1, room)
    return widths
