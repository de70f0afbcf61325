"""Blocks as GitHub's Markdown, in which users' text stays text."""

import re
from collections.abc import Iterator

from howsure.render.blocks import Block, Document, Medium, Paragraph, Section, Sentence, Table
from howsure.render.writers.terminal import pieces, safe, said

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#]|^[-+=](?![\w.-])|^-(?=-+ *$)")
# No backslash stops these from becoming a mention, a reference, a link or an emoji.
_LIVE = re.compile(r"(?i)@(?=\w)|#(?=\d)|:(?=//|[\w+-]+:)|\bwww(?=\.)|\bGH-(?=\d)")
_JOINER = "&#8288;"
_RULES = {"<": ":--", ">": "--:"}


def as_markdown(document: Document, keywords: bool = False) -> str:
    medium = Medium(page=False, keywords=keywords)
    answer, roles = document.answer.fitted(medium), document.roles
    source = f" of {_text(document.source)}" if document.source else ""
    steps = (_sentence(sentence) for step in answer.steps for sentence in step.told)
    parts = [
        f"### {answer.word}: howsure {document.kind}{source}",
        " ".join((_text(answer.headline), *steps)),
        *(part for block in medium.shown(document.blocks) for part in _parts(block)),
        _text(medium.worded(roles.reading)),
        f"Roles: {_code(medium.roles(roles))}",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _parts(block: Block) -> Iterator[str]:
    match block:
        case Paragraph():
            label = f"**{_text(block.label)}:** " if block.label else ""
            yield from (label + _sentence(sentence) for sentence in block.told)
            yield from (_fenced(safe(command)) for command in block.commands)
        case Section():
            yield f"**{_text(block.title)}**" * bool(block.title)
            yield "\n".join(line for each in block.paragraphs for line in _bullets(each))
        case Table():
            header, align, rows = block.as_texts()
            if block.compact:
                header[0] = block.title
            else:
                yield f"**{_text(block.title)}**"
            lines = [
                map(_text, header),
                map(_RULES.__getitem__, align),
                *(map(_text, row) for row in rows),
            ]
            yield "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
            yield from map(_sentence, block.notes)
    yield _text(block.more)


def _bullets(paragraph: Paragraph) -> Iterator[str]:
    label = f"**{_text(paragraph.label.rstrip('.'))}:** " if paragraph.label else ""
    yield from (f"- {label}{_sentence(sentence)}" for sentence in paragraph.told)
    lead = "  - " if paragraph.told else f"- {label}"
    yield from (lead + _code(command) for command in paragraph.commands)


def _sentence(sentence: Sentence) -> str:
    if sentence.verbatim:
        return _text(said(sentence))
    told = "".join(_code(run) if marked else _text(run) for run, marked in pieces(sentence.text))
    before, _, after = said(sentence._replace(text="\0")).partition("\0")
    return _text(before) + told + _text(after)


def _text(text: str) -> str:
    runs = _LIVE.sub(lambda found: found[0] + "\0", safe(text)).split("\0")
    escaped = _JOINER.join(_MARKUP.sub(r"\\\g<0>", run) for run in runs)
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)  # or it would open a list


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    ticks, pad = _ticks(text := safe(text), 1), " " * ("`" in text)
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _fenced(text: str) -> str:
    return "\n".join((_ticks(text, 3), text, _ticks(text, 3)))
