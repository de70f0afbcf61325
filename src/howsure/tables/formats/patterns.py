"""Paths such as `results/{model}/seed{seed}.csv`, whose named parts become columns."""

import os
import re
from collections.abc import Sequence

from howsure.errors import InputError

_NAME = r"\{([^\W\d]\w*)\}"
_PIECE = re.compile(rf"{_NAME}|\*\*/|\[!?[^/]+?\]|.", re.DOTALL)
_WILD = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


def as_glob(path: str) -> str:
    """The path with a * for each name in braces."""
    return re.sub(rf"\*?(?:{_NAME}\*?)+", "*", path) if names_parts(path) else path


def names_parts(path: str) -> bool:
    """A name that exists is that file, whatever braces it holds."""
    return bool(re.search(_NAME, path)) and not os.path.exists(path)


def named_parts(pattern: str, files: Sequence[str]) -> list[dict[str, str]]:
    """For each file, the text that each name in braces stands for. It must be unambiguous."""
    shortest, longest = (_compiled(pattern, repeat) for repeat in ("+?", "+"))
    parts = []
    for file in files:
        one, other = (regex.fullmatch(_tidy(file)) for regex in (shortest, longest))
        if not (one and other) or one.groupdict() != other.groupdict():
            raise InputError(
                f"{file} fits {pattern!r} in {'two ways' if one else 'no way'}. Spell out more of "
                "the path around each name in braces."
            )
        parts.append(one.groupdict())
    return parts


def _tidy(path: str) -> str:
    return os.path.normpath(os.path.expanduser(path)).replace(os.sep, "/")


def _compiled(pattern: str, repeat: str) -> re.Pattern[str]:
    pieces, seen = [], set()
    for match in _PIECE.finditer(_tidy(pattern)):
        text, name = match[0], match[1]
        if name:
            pieces.append(f"(?P={name})" if name in seen else f"(?P<{name}>[^/]{repeat})")
            seen.add(name)
        else:
            # The glob has already chosen among the characters in brackets.
            pieces.append(_WILD.get(text, "[^/]" if text[1:] else re.escape(text)))
    return re.compile("".join(pieces) + "(?:/.*)?", re.DOTALL)
