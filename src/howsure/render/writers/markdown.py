"""Blocks as GitHub's Markdown, in which users' text stays text."""

import re
from collections.abc import Iterable, Iterator

from howsure.render.blocks import (
    Medium,
    Paragraph,
    ReportBlock,
    ReportContent,
    Section,
    Sentence,
    TableBlock,
)
from howsure.render.lines import safe, split_code

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#]|^[-+=](?![\w.-])|^-(?=-+ *$)")
_LIST_NUMBER = re.compile(r"^(\d+)([.)] )")
# No backslash stops these from becoming a mention, a reference, a link or an emoji. An invisible
# word joiner after them does.
_AUTOLINK_START = re.compile(r"(?i)@(?=\w)|#(?=\d)|:(?=//|[\w+-]+:)|\bwww(?=\.)|\bGH-(?=\d)")
_WORD_JOINER = "&#8288;"
_ALIGNMENT_RULES = {"left": ":--", "right": "--:"}


def as_markdown(report: ReportContent, keywords: bool = False) -> str:
    medium = Medium(page=False, keywords=keywords)
    answer = report.answer.adapted_to(medium)
    source = f" of {_escaped(report.source)}" if report.source else ""
    steps = [_sentence(sentence) for step in answer.steps for sentence in step.sentences]
    parts = [
        f"### {answer.word}: howsure {report.kind}{source}",
        " ".join([_escaped(answer.lead), _escaped(answer.headline), *steps]).lstrip(),
        *(part for block in medium.shown_blocks(report.blocks) for part in _block_parts(block)),
        _escaped(medium.word(report.roles.reading)),
        f"Roles: {_inline_code(medium.roles_text(report.roles))}",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _block_parts(block: ReportBlock) -> Iterator[str]:
    """The pieces that stand between empty lines."""
    match block:
        case Paragraph():
            for sentence in block.sentences:
                yield _label(block.label) + _sentence(sentence)
            yield from map(_fenced_code, block.commands)
        case Section():
            if block.title:
                yield f"**{_escaped(block.title)}**"
            yield "\n".join(line for paragraph in block.paragraphs for line in _bullets(paragraph))
        case TableBlock():
            yield from _table_parts(block)
    yield _escaped(block.overflow_note)


def _table_parts(table: TableBlock) -> Iterator[str]:
    heads, rows = table.flattened()
    header = [head.name for head in heads]
    if table.compact:
        header[0] = table.title
    else:
        yield f"**{_escaped(table.title)}**"
    lines = [
        _table_line(map(_escaped, header)),
        _table_line(_ALIGNMENT_RULES[head.align] for head in heads),
        *(_table_line(map(_escaped, row)) for row in rows),
    ]
    yield "\n".join(lines)
    yield from map(_sentence, table.notes)


def _table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _bullets(paragraph: Paragraph) -> Iterator[str]:
    bullet = "- " + _label(paragraph.label.rstrip("."))  # or a numbered entry would read "1.:"
    for sentence in paragraph.sentences:
        yield bullet + _sentence(sentence)
    for command in paragraph.commands:
        yield ("  - " if paragraph.sentences else bullet) + _inline_code(command)


def _label(label: str) -> str:
    return f"**{_escaped(label)}:** " if label else ""


def _sentence(sentence: Sentence) -> str:
    if sentence.verbatim:
        return _escaped(sentence.with_names)
    runs = [
        _inline_code(run) if is_code else _escaped(run)
        for run, is_code in split_code(sentence.text)
    ]
    return _escaped(sentence.prefix) + "".join(runs) + _escaped(sentence.suffix)


def _escaped(text: str) -> str:
    # After `safe`, the text has no NUL of its own, so one can mark where the joiners go.
    runs = _AUTOLINK_START.sub("\\g<0>\0", safe(text)).split("\0")
    escaped = _WORD_JOINER.join(_MARKUP.sub(r"\\\g<0>", run) for run in runs)
    return _LIST_NUMBER.sub(r"\1\\\2", escaped)


def _backticks_around(code: str, fewest: int) -> str:
    longest_inside = max(map(len, re.findall("`+", code)), default=0)
    return "`" * max(fewest, longest_inside + 1)


def _inline_code(code: str) -> str:
    code = safe(code)
    ticks = _backticks_around(code, fewest=1)
    return f"{ticks} {code} {ticks}" if "`" in code else f"{ticks}{code}{ticks}"


def _fenced_code(code: str) -> str:
    code = safe(code)
    fence = _backticks_around(code, fewest=3)
    return f"{fence}\n{code}\n{fence}"
