"""Plain text for a terminal of 80 columns, in which users' text stays text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from howsure.render.blocks import (
    Block,
    Document,
    Findings,
    Medium,
    Paragraph,
    Section,
    Sentence,
    Table,
)

WIDTH = 80
_CODE = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)|`([^`]+)`""")
_SHELL_WORD = r"(?:'[^']*'|\"[^\"]*\"|[^\s'\"])+"
_FLAG_WITH_VALUE = re.compile(rf"--?[a-z-]+ (?!-){_SHELL_WORD}|{_SHELL_WORD}")


def as_text(document: Document, keywords: bool = False) -> str:
    """The roles and the answer, then each block after an empty line."""
    medium = Medium(page=False, keywords=keywords)
    parts = [list(_lines(block)) for block in medium.shown(document.blocks)]
    first, reading = "Roles: ", medium.worded(document.roles.reading)
    for answer in medium.shown([document.answer]):
        first = f"{answer.word.upper()}  {first}"
        steps = (said(sentence) for step in answer.steps for sentence in step.told)
        parts.insert(0, wrap(" ".join((answer.headline, *steps))))
    opening = wrap(reading, first.removesuffix("Roles: ")) if reading else []
    roles = medium.roles(document.roles)
    listed = (wrap if keywords else _wrap_flags)(roles, "Roles: " if reading else first)
    if document.screen and listed[2:]:
        listed[1:] = [listed[1][: WIDTH - 4].rpartition(" ")[0] + " ..."]
    parts[0][:0] = opening + listed
    return "\n\n".join("\n".join(lines) for lines in parts)


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Paragraph():
            for sentence in block.told:
                yield from wrap(said(sentence), f"{block.label}: " if block.label else "")
            yield from _ending(block, "  ")
        case Section():
            yield from wrap(block.title) if block.title else ()
            yield from _bullets(block) if isinstance(block, Findings) else _entries(block)
            yield from _more(block)
        case Table():
            yield from _table(block)
            yield from _more(block)
            for note in block.notes:
                yield from wrap(said(note), "  ")
        case _:
            raise TypeError(f"{type(block).__name__} has no form as text.")


def pieces(text: str) -> Iterator[tuple[str, bool]]:
    """Each run, and whether backticks mark it as code. Those in a user's quoted text do not."""
    end = 0
    for found in _CODE.finditer(text := safe(text)):
        if found[1]:
            yield from ((text[end : found.start()], False), (found[1], True))
            end = found.end()
    yield text[end:], False


def said(sentence: Sentence) -> str:
    whose = f"{sentence.whose}: " if sentence.whose else ""
    return whose + sentence.text + (f" Also: {sentence.also}." if sentence.also else "")


def _bullets(findings: Findings) -> Iterator[str]:
    for each in findings.paragraphs:
        for sentence in each.told:
            whose = f"{each.label} ({sentence.whose})" if sentence.whose else each.label
            yield from wrap(said(sentence._replace(whose=whose)), "  * ")
        if not each.told:
            yield from wrap(f"{each.label}:", "  * ")
        yield from _ending(each, "      ")


def _entries(section: Section) -> Iterator[str]:
    """Labels stand in a column. Where it takes that to see where an entry starts, lines hang."""
    widest = max(width_of(each.label) for each in section.paragraphs)
    margin = " " * (widest + 4 if widest else 2)
    for each in section.paragraphs:
        first = f"  {safe(each.label)}".ljust(len(margin))
        for sentence in each.told:
            hangs = bool(sentence.whose or (section.paragraphs[1:] and not widest))
            yield from wrap(said(sentence), first, margin + "  " * hangs)
            first = margin
        yield from _ending(each, margin)


def _ending(paragraph: Paragraph, indent: str) -> Iterator[str]:
    for command in paragraph.commands:
        yield from wrap_command(command, indent)
    yield from _more(paragraph)


def _more(block: Block) -> list[str]:
    return wrap(block.more, "  ") if block.more else []


def _table(block: Table) -> list[str]:
    header, align, rows = block.as_texts()
    for row, cells in zip(rows, block.rows, strict=True):
        row[0] = "  " * (block.compact + cells[0].indented) + row[0]
    if block.compact:
        return table([[block.title, *header[1:]], *rows], align, indent="")
    return [*wrap(block.title), *table([header, *rows], align)]


def safe(text: str) -> str:
    """Control and direction characters spelled out, so that no name can steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )


def shorten(text: str, width: int) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    if width_of(text) <= width:
        return text
    keep = width - 1
    while width_of(short := text[: (keep + 1) // 2] + "…" + text[len(text) - keep // 2 :]) > width:
        keep -= 1
    return short


def wrap(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Lines that begin with `first`, then with `rest`, which defaults to as many spaces."""
    rest = " " * width_of(first) if rest is None else rest
    room = WIDTH - max(width_of(first), width_of(rest))
    words = [piece for word in safe(text).split(" ") for piece in _broken(word, room)]
    return _fill(words, first, rest, WIDTH)


def wrap_command(command: str, first: str = "") -> list[str]:
    """A shell command or a Python call, on lines that can still be pasted."""
    command, rest = safe(command), " " * (width_of(first) + 2)
    if command.startswith("howsure."):
        return _fill(re.findall(_SHELL_WORD, command), first, rest, WIDTH)
    *lines, last = _fill(_FLAG_WITH_VALUE.findall(command), first, rest, WIDTH - 2)
    return [*(line + " \\" for line in lines), last]


def table(rows: Sequence[Sequence[str]], align: str, indent: str = "  ") -> list[str]:
    """`align` has < or > for each column. The widest left-aligned column gives way to fit."""
    cells = [[safe(cell) for cell in row] for row in rows]
    widths = [max(width_of(row[column]) for row in cells) for column in range(len(align))]
    flexible = [column for column, side in enumerate(align) if side == "<"]
    room = WIDTH - len(indent) - 2 * (len(align) - 1)
    while sum(widths) > room and max((widths[column] for column in flexible), default=0) > 6:
        widest = max(flexible, key=widths.__getitem__)
        widths[widest] = min(widths[widest] - 1, room)
    lines = []
    for row in cells:
        fitted = []
        for cell, width, side in zip(row, widths, align, strict=True):
            short = shorten(cell, width)
            padding = " " * (width - width_of(short))
            fitted.append(short + padding if side == "<" else padding + short)
        lines.append((indent + "  ".join(fitted)).rstrip())
    return lines


def _wrap_flags(flags: str, first: str) -> list[str]:
    rest = " " * width_of(first)
    pairs = _FLAG_WITH_VALUE.findall(safe(flags))
    return _fill((shorten(pair, WIDTH - len(rest)) for pair in pairs), first, rest, WIDTH)


def _broken(word: str, room: int) -> list[str]:
    if width_of(word) <= room:
        return [word]
    step = room if word.isascii() else room // 2
    return [word[start : start + step] for start in range(0, len(word), step)]


def _fill(words: Iterable[str], first: str, rest: str, width: int) -> list[str]:
    lines, fresh = [first], True
    for word in words:
        if not fresh and width_of(lines[-1]) + 1 + width_of(word) > width:
            lines.append(rest)
            fresh = True
        lines[-1] += word if fresh else " " + word
        fresh = False
    return lines
