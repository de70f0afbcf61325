"""What column names say: globs, class labels and quantile levels."""

import fnmatch
import glob
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from math import isclose

from howsure.errors import InputError
from howsure.forecasts.quantiles import LEVEL_DECIMALS
from howsure.tables.table import Table
from howsure.text import quoted

_LEVEL = re.compile(r"(?<![\d.,])(0?[.,]\d+(?:e-\d+)?|\d(?:\.\d+)?e-\d+)(?![\d.]*%)", re.IGNORECASE)
_OF_A_NUMBER = re.compile(r"(.+?)_(?:lower|median|upper|(?:bound_)?q0\.\d+)")
_PERCENT_LEVEL = re.compile(r"(\d+(?:\.\d+)?)\s*%")


def expand(
    table: Table, pattern: str, outcome: str | None = None, taken: Collection[str] = ()
) -> list[str]:
    """The columns that a name or glob means. A real name wins; a glob passes over `taken`."""
    literal = pattern if outcome is None else pattern.replace("{}", outcome)
    if literal in table.columns:
        return [literal]
    if glob.escape(pattern) == pattern or literal.lower() in map(str.lower, table.columns):
        return [table.find(literal)]
    wanted = pattern if outcome is None else pattern.replace("{}", glob.escape(outcome))
    for flags in (re.NOFLAG, re.IGNORECASE):
        matches = re.compile(fnmatch.translate(wanted), flags).match
        if found := [column for column in table.columns if matches(column) and column not in taken]:
            return found
    raise InputError(
        f"No column of {table.name} matches {literal!r}, other than those with another role. "
        f"Its columns: {quoted(table.columns)}."
    )


def added_by_apply(columns: Collection[str]) -> set[str]:
    known, added = set(columns), set()
    for column in known:
        if column.endswith("_repaired"):
            added |= {column, "prediction_set"}
        elif (match := _OF_A_NUMBER.fullmatch(column)) and known.issuperset(
            f"{match[1]}_{end}" for end in ("lower", "median", "upper")
        ):
            added.add(column)
    return added & known


def shortenings(columns: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """The names whole, then less more and more of the start and the end that they all share."""
    start = _shared_start(columns)
    end = _shared_start([column[::-1] for column in columns])
    for cut_end in range(end + 1):
        for cut_start in range(start + 1):
            labels = tuple(column[cut_start : len(column) - cut_end] for column in columns)
            if all(labels):
                yield labels


def _shared_start(names: Sequence[str]) -> int:
    return sum(1 for _ in takewhile(lambda same: len(set(same)) == 1, zip(*names, strict=False)))


def class_labels(columns: Sequence[str], seen: Collection[str]) -> tuple[str, ...]:
    """The reading of the columns' names that covers the most of the outcome's labels."""
    known = {label.lower().removesuffix(".0") for label in seen}
    return max(
        shortenings(columns),
        key=lambda labels: sum(label.lower().removesuffix(".0") in known for label in labels),
    )


def in_order_of(leading: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    """Columns paired with the leading ones: by name where the names tell, else as given."""
    readings = {frozenset(labels): labels for labels in shortenings(leading)}
    for labels in shortenings(others):
        wanted = readings.get(frozenset(labels))
        if wanted is not None and len(set(labels)) == len(others):
            by_label = dict(zip(labels, others, strict=True))
            return tuple(by_label[label] for label in wanted)
    return tuple(others)


def interval_level(lower: str, upper: str) -> float | None:
    """The coverage that two names show, as lo-80 with hi-80 do, and q0.1 with q0.9."""
    numbers = [re.findall(r"(?<![\d.])\d+(?:\.\d+)?", name) for name in (lower, upper)]
    if not all(numbers):
        return None
    low, high = (float(found[-1]) for found in numbers)
    whole = 1 if high < 1 else 100
    if low == high:
        return high / whole if 0.5 <= high / whole < 1 else None
    return round((high - low) / whole, 6) if isclose(low + high, whole) and low < high else None


def quantile_level(column: str) -> float:
    if shares := _LEVEL.findall(column):
        level = float(shares[-1].replace(",", "."))
    else:
        percents = _PERCENT_LEVEL.findall(column)
        level = float(percents[-1]) / 100 if percents else 0
    level = round(level, LEVEL_DECIMALS)
    if not 0 < level < 1:
        raise InputError(
            f"The name of the quantile column {column!r} holds no level between 0 and 1. "
            "Name such columns like 'q0.05' or '5%'."
        )
    return level
