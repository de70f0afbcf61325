"""Lengths of time as people write them: 1d, 6h, 1mo, or a plain number."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Literal, Self

import numpy as np

from howsure.errors import InputError

# Calendar times are microseconds since 1970, in UTC.
SECOND = 10**6
DAY = 86_400 * SECOND
_LONGEST_MICROSECONDS = 1000 * 366 * DAY

Unit = Literal["microseconds", "months", "plain"]
Span = str | float | timedelta | np.timedelta64

_MICROSECONDS = {"w": 7 * DAY, "d": DAY, "h": 3600 * SECOND, "min": 60 * SECOND, "s": SECOND}
_MONTHS = {"y": 12, "q": 3, "mo": 1}
_UNIT_WORDS = {
    "year": "y",
    "quarter": "q",
    "month": "mo",
    "week": "w",
    "day": "d",
    "hour": "h",
    "minute": "min",
    "second": "s",
}


@dataclass(frozen=True)
class Duration:
    """A length of time. A "plain" one is in the time column's units, or in rows if there is none.

    >>> str(Duration.of("36 hours", "--delay")), str(Duration.of(timedelta(days=14), "--every"))
    ('36h', '2w')
    """

    amount: float
    unit: Unit

    @classmethod
    def of(cls, given: object, flag: str) -> Self:
        amount, unit = _parsed(given)
        longest = {"microseconds": _LONGEST_MICROSECONDS, "months": 12_000, "plain": 1e100}[unit]
        if not 0 <= amount <= longest or (unit == "months" and amount % 1):
            raise InputError(
                f"{flag} is {given!r}. Give a length such as 30min, 6h, 1d, 1w or 1mo, or a plain "
                "number where times are plain numbers or there are none."
            )
        return cls(float(round(amount)) if unit == "microseconds" else amount, unit)

    @property
    def calendar(self) -> bool:
        return self.unit != "plain"

    @property
    def length(self) -> float:
        """In the units of times. A month counts at its longest, so that no wait is cut short."""
        return self.amount * 31 * DAY if self.unit == "months" else self.amount

    def require_suits(self, calendar: bool, flag: str) -> None:
        """Refuse calendar time for numeric times, and the reverse. A length of 0 suits both."""
        if not self.amount or self.calendar == calendar:
            return
        if calendar:
            raise InputError(
                f"{flag} {self} has no unit, and the times are dates. Add one, as in {self}d."
            )
        raise InputError(
            f"{flag} {self} is calendar time, and the rows have no dates. Give a plain number, in "
            "the time column's own units or else in rows, or name a column of dates with --time. "
            "Numbers such as 20240131 are read as dates only if all of them are dates."
        )

    def __str__(self) -> str:
        if self.unit == "plain" or not self.amount:
            return repr(self.amount).removesuffix(".0")
        sizes = _MONTHS if self.unit == "months" else _MICROSECONDS
        name = next((name for name, size in sizes.items() if not self.amount % size), "s")
        return f"{self.amount / sizes[name]:.15g}{name}"


def _parsed(given: object) -> tuple[float, Unit]:
    """The amount and its unit. The amount is NaN if `given` is not a length of time."""
    if isinstance(given, np.timedelta64):
        return float(given.astype("timedelta64[us]").astype(np.int64)), "microseconds"
    if isinstance(given, timedelta):
        return given / timedelta(microseconds=1), "microseconds"
    if isinstance(given, Real) and not isinstance(given, bool):
        return float(given), "plain"
    match = re.fullmatch(r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+) ?([a-z]*)", str(given).strip().lower())
    if match is None:
        return math.nan, "plain"
    amount, name = float(match[1]), _UNIT_WORDS.get(match[2].removesuffix("s"), match[2])
    if name in _MONTHS:
        return amount * _MONTHS[name], "months"
    if name in _MICROSECONDS:
        return amount * _MICROSECONDS[name], "microseconds"
    return (math.nan if name else amount), "plain"
