"""The quantile levels and interval coverages that column names show.

A name *states* its level as a share or a percentage, as q0.05 and 5% do. A *bare* number, as in p10
or q025, could be either a percentage or the digits after a point.

So p10, q05 and Q2.5 are percentages, p5 with p95 and q025 with q975 are told by their symmetry, and
q1, q2, q3 are refused.
"""

import re
from collections.abc import Sequence
from math import isclose

from howsure.common.text import listed, quoted
from howsure.errors import InputError
from howsure.forecasts.quantiles import LEVEL_DECIMALS

# Such as 0.05, .05, 0,05 or 5e-2, but not before a percent sign.
_SHARE = re.compile(r"(?<![\d.,])(0?[.,]\d+(?:e-\d+)?|\d(?:\.\d+)?e-\d+)(?![\d.]*%)", re.IGNORECASE)
_PERCENTAGE = re.compile(r"(\d+(?:\.\d+)?)\s*%")
_BARE = re.compile(
    r"(?<![a-z])(?:p|q|pct|perc|percentile|quantile)[-_ ]?(\d+(?:\.\d+)?)(?![-_.,]?\d)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(?<![\d.])\d+(?:\.\d+)?")


def interval_level(lower: str, upper: str) -> float | None:
    """The coverage that two names show, as lo-80 with hi-80 do, and q0.1 with q0.9."""
    in_lower, in_upper = _NUMBER.findall(lower), _NUMBER.findall(upper)
    if not (in_lower and in_upper):
        return None
    low, high = float(in_lower[-1]), float(in_upper[-1])
    whole = 1 if high < 1 else 100
    if low == high:
        return high / whole if 0.5 <= high / whole < 1 else None
    is_central = low < high and isclose(low + high, whole)
    return round((high - low) / whole, 6) if is_central else None


def quantile_levels(columns: Sequence[str]) -> dict[str, float]:
    """Each column's level. Bare numbers are read in the one way that suits them all."""
    levels = {column: stated_level(column) for column in columns}
    bare = {}
    for column in columns:
        if not levels[column] and (matches := list(_BARE.finditer(column))):
            bare[column] = matches[-1]
    if bare:
        prefixes = {column[: match.start(1)].lower() for column, match in bare.items()}
        # Beside q2.5, q0.5 may be the median or half a percent.
        ambiguous = any(
            level and "%" not in column and _SHARE.split(column)[0].lower() in prefixes
            for column, level in levels.items()
        )
        bare_levels = None if ambiguous else _bare_levels([match[1] for match in bare.values()])
        if bare_levels is None:
            raise InputError(
                f"The names {quoted(columns)} can be read as more than one set of levels, or as "
                f"none. {_how_to_state_a_level(next(iter(bare)))}"
            )
        levels |= zip(bare, bare_levels, strict=True)
    for column, level in levels.items():
        if not 0 < round(level, LEVEL_DECIMALS) < 1:
            raise InputError(
                f"The name of the quantile column {column!r} holds no level between 0 and 1. "
                + _how_to_state_a_level(column)
            )
    return {column: round(level, LEVEL_DECIMALS) for column, level in levels.items()}


def note_on_levels(columns: Sequence[str], levels: Sequence[float]) -> str:
    """A sentence, where some name gives its level only as a bare number; else ""."""
    if not any(_BARE.search(column) and not stated_level(column) for column in columns):
        return ""
    return f"Read the quantiles' names as the levels {listed([f'{x:g}' for x in levels])}."


def _how_to_state_a_level(column: str) -> str:
    return (
        "Name such columns like 'q0.05' or '5%', or give each its level, as in "
        f"--quantiles {f'{column}=0.05'!r}."
    )


def stated_level(column: str) -> float:
    """0 where it states none."""
    if shares := _SHARE.findall(column):
        return float(shares[-1].replace(",", "."))
    percentages = _PERCENTAGE.findall(column)
    return float(percentages[-1]) / 100 if percentages else 0


def _bare_levels(numbers: Sequence[str]) -> list[float] | None:
    """Percentages, or else the digits after a point, as in q025 with q975. None if in doubt.

    Where both readings are possible, or only the second, the levels must be symmetric about 1/2.
    """

    def possible(levels: list[float]) -> bool:
        return len(set(levels)) == len(set(numbers)) and all(0 < x < 1 for x in levels)

    def symmetric(levels: list[float]) -> bool:
        return {round(1 - x, LEVEL_DECIMALS) for x in levels} == set(levels)

    as_percentages = [round(float(number) / 100, LEVEL_DECIMALS) for number in numbers]
    as_digits = [float(f"0.{number}") for number in numbers if number.isdigit()]
    digits_too = (
        len(as_digits) == len(numbers) and possible(as_digits) and as_digits != as_percentages
    )
    if possible(as_percentages):
        return as_percentages if not digits_too or symmetric(as_percentages) else None
    return as_digits if digits_too and symmetric(as_digits) else None
