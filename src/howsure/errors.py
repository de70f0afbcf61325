"""The errors and the warning that howsure raises on purpose.

Messages are written for the shell, as `message`. Python shows them with keywords for the flags.
"""

import re
import warnings
from collections.abc import Iterable

# The flags that take no value, and those whose value is a word.
_SWITCHES = {"percent", "logits", "log-prob", "odds", "joint", "ordered", "adapt", "allow-empty"}
_CHOICES = {"decimal", "dates", "side", "sets", "method", "layout", "output-type", "scale"}
_PROSE = {"is", "says", "and", "or", "out"}  # words that follow such a flag, and are no value
_PYTHON_SPELLINGS = {
    "--json": "to_dict()",
    "--full": "to_text(full=True)",
    "--either-side": "either_side=True",
    "--each-side": "each_side=True",
    "--cost": "costs=",
    "--per-output": "joint=False",
    "--replace": "replace=True",
    "--high-only": "either_side=False",
    "--no-cross-fit": "cross_fit=False",
    "--quantile": "levels=",
    "`howsure apply`": "`Repair.apply`",
    "`apply --adapt`": "`apply(adapt=True)`",
}
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'(?!\w)|"(?:[^"\\\n]|\\.)*"(?!\w)"""
_NUMBER = r"-?(?:inf|[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)"
_FLAG_OR_QUOTED = re.compile(
    rf"(?<!\w)(?:{_QUOTED})|`[^`]*`|pip install \S+"  # a user's text, or a command
    rf"|(?<![\w./-])--(?P<flag>[a-z]+(?:-[a-z]+)*)"
    rf"(?:[ =](?P<value>{_QUOTED}|-?\w(?:[\w:+-]|\.(?=\w))*))?"
)


def as_keywords(text: str) -> str:
    """The text with each flag as the keyword of a Python call. What is quoted stays as it is.

    >>> as_keywords("Add --logits, or give --level 0.9 and --dates day-first to '--by'.")
    "Add logits=True, or give level=0.9 and dates='day-first' to '--by'."
    """
    return _FLAG_OR_QUOTED.sub(_keyword, text)


def _keyword(match: re.Match[str]) -> str:
    flag, value = match["flag"], match["value"] or ""
    if flag is None:
        return _PYTHON_SPELLINGS.get(match[0]) or re.sub(
            r"^`howsure (\w+)`$", r"`howsure.\1`", match[0]
        )
    name = flag.replace("-", "_")
    keyword = _PYTHON_SPELLINGS.get(
        f"--{flag}", f"{name}=True" if flag in _SWITCHES else f"{name}="
    )
    if keyword.endswith("=") and value:
        if value == "is" and re.match(r" [-0-9'\"]", match.string[match.end() :]):
            return f"{keyword[:-1]} is"
        if value[0] in "'\"" or re.fullmatch(_NUMBER, value):
            return keyword + value
        if value[0].isdigit() or (flag in _CHOICES and value not in _PROSE):
            return keyword + repr(value)
    return f"{keyword} {value}".rstrip()


class _WithFlags(Exception):
    """Its message is written with flags, and `str` gives it with Python's keywords."""

    @property
    def message(self) -> str:
        """With flags, as the command prints it."""
        return super().__str__()

    def __str__(self) -> str:
        return as_keywords(self.message)


class InputError(_WithFlags, ValueError):
    """The input cannot be used. The message names the place and the remedy."""


class NotFittedError(RuntimeError):
    """A calibrator was used before it was fitted."""


class HowsureWarning(_WithFlags, UserWarning):
    """The result stands, with a caveat. The command prints it on standard error."""


def give_notices(notices: Iterable[str]) -> None:
    """Issue each as a HowsureWarning, attributed to the caller's caller."""
    for notice in notices:
        warnings.warn(notice, HowsureWarning, stacklevel=3)


def require(holds: object, wanted: str) -> None:
    """Raise a ValueError that says what a saved value should have, unless it holds."""
    if not holds:
        raise ValueError(f"should have {wanted}")
