"""Measuring, shortening and wrapping text for a terminal, where users' text must stay text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

WIDTH = 80
_QUOTED_OR_CODE = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)|`(?P<code>[^`]+)`""")
_SHELL_WORD = r"(?:'[^']*'|\"[^\"]*\"|[^\s'\"])+"
_FLAG_WITH_VALUE = re.compile(rf"--?[a-z-]+ (?!-){_SHELL_WORD}|{_SHELL_WORD}")
_CONTINUED = " \\"


def safe(text: str) -> str:
    """Control and direction characters spelled out, so that no name can steer the terminal."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def width_of(text: str) -> int:
    """In the columns of a terminal."""
    return len(text) if text.isascii() else sum(map(_character_width, text))


def _character_width(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def shorten(text: str, width: int) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    if width_of(text) <= width:
        return text
    kept = width - 1
    while width_of(short := _ends_of(text, kept)) > width:
        kept -= 1
    return short


def _ends_of(text: str, kept: int) -> str:
    head, tail = (kept + 1) // 2, kept // 2
    return text[:head] + "…" + text[len(text) - tail :]


def split_code(text: str) -> Iterator[tuple[str, bool]]:
    """Each run, and whether backticks mark it as code. Those in a user's quoted text do not."""
    text, end = safe(text), 0
    for match in _QUOTED_OR_CODE.finditer(text):
        if match["code"]:
            yield text[end : match.start()], False
            yield match["code"], True
            end = match.end()
    yield text[end:], False


def wrap(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Lines that begin with `first`, then with `rest`, which defaults to as many spaces."""
    rest = " " * width_of(first) if rest is None else rest
    room = WIDTH - max(width_of(first), width_of(rest))
    words = [piece for word in safe(text).split(" ") for piece in _split_long_word(word, room)]
    return _fill(words, first, rest, WIDTH)


def wrap_command(command: str, first: str = "") -> list[str]:
    """A shell command or a Python call, on lines that can still be pasted."""
    command, rest = safe(command), " " * (width_of(first) + 2)
    is_python = command.startswith("howsure.")
    if is_python:
        return _fill(re.findall(_SHELL_WORD, command), first, rest, WIDTH)
    *lines, last = _fill(_FLAG_WITH_VALUE.findall(command), first, rest, WIDTH - len(_CONTINUED))
    return [*(line + _CONTINUED for line in lines), last]


def wrap_flags(flags: str, first: str) -> list[str]:
    """Each flag stays on one line with its value, which is shortened if need be."""
    rest = " " * width_of(first)
    pairs = [shorten(pair, WIDTH - len(rest)) for pair in _FLAG_WITH_VALUE.findall(safe(flags))]
    return _fill(pairs, first, rest, WIDTH)


def _split_long_word(word: str, room: int) -> list[str]:
    if width_of(word) <= room:
        return [word]
    step = room if word.isascii() else room // 2
    return [word[start : start + step] for start in range(0, len(word), step)]


def _fill(words: Iterable[str], first: str, rest: str, width: int) -> list[str]:
    lines = [first]
    for index, word in enumerate(words):
        if index == 0:
            lines[-1] += word
        elif width_of(lines[-1]) + 1 + width_of(word) <= width:
            lines[-1] += " " + word
        else:
            lines.append(rest + word)
    return lines
