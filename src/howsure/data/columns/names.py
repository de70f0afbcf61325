"""What column names say: globs, class labels, levels, and the roles that were left out."""

import fnmatch
import glob
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from math import isclose
from typing import Any

from howsure.common.text import listed, quoted
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.forecasts.quantiles import LEVEL_DECIMALS
from howsure.forecasts.registry import KINDS
from howsure.roles import CONTEXT_ROLES, FORECAST_ROLES, LONG_FORMS, LONG_ROLES, ROLES, Roles, flag
from howsure.tables.table import Table

_LEVEL = re.compile(r"(?<![\d.,])(0?[.,]\d+(?:e-\d+)?|\d(?:\.\d+)?e-\d+)(?![\d.]*%)", re.IGNORECASE)
_OF_A_NUMBER = re.compile(r"(.+?)_(?:lower|median|upper|(?:bound_)?q0\.\d+)")
_BARE = re.compile(
    r"(?<![a-z])(?:p|q|pct|perc|percentile|quantile)[-_ ]?(\d+(?:\.\d+)?)(?![-_.,]?\d)",
    re.IGNORECASE,
)
_GIVEN_LEVEL = re.compile(r"(.+)=\s*([-+]?[\d.]+(?:e-?\d+)?)(%?)", re.IGNORECASE | re.DOTALL)
_PERCENT_LEVEL = re.compile(r"(\d+(?:\.\d+)?)\s*%")


def expand(
    table: Table, pattern: str, outcome: str | None = None, taken: Collection[str] = ()
) -> list[str]:
    """The columns that a name or glob means. A real name wins; a glob passes over `taken`."""
    literal = pattern if outcome is None else pattern.replace("{}", outcome)
    if glob.escape(pattern) == pattern or table.has(literal):
        return [table.find(literal)]
    wanted = pattern if outcome is None else pattern.replace("{}", glob.escape(outcome))
    # Among hundreds of outputs, a plain search rules out most columns far sooner than a pattern.
    likely = [c for c in table.columns if outcome in c] if outcome and "{}" in pattern else None
    for flags, columns in ((re.NOFLAG, likely or table.columns), (re.IGNORECASE, table.columns)):
        matches = re.compile(fnmatch.translate(wanted), flags).match
        if found := [column for column in columns if matches(column) and column not in taken]:
            return found
    raise InputError(
        f"No column of {table.name} matches {literal!r}, other than those with another role. "
        f"Its columns: {quoted(table.columns)}."
    )


def matching(table: Table, pattern: str) -> list[str]:
    """As `expand`, with no refusal where there is none. A role's variable counts as a column."""
    if pattern in getattr(table, "variables", {}).values():
        return [pattern]
    try:
        return expand(table, split_level(table, pattern.replace("{}", "*"))[0])
    except InputError:
        return []


def split_level(table: Table, name: str) -> tuple[str, float | None]:
    """The column and the level of `var=0.025`. What is a real name, or has no level, is whole."""
    match = _GIVEN_LEVEL.fullmatch(name)
    if match is None or fnmatch.filter(table.columns, name.replace("{}", "*")) or table.has(name):
        return name, None
    try:
        level = round(float(match[2]) / (100 if match[3] else 1), LEVEL_DECIMALS)
    except ValueError:
        return name, None
    if not 0 < level < 1:
        raise InputError(f"The level in {name!r} must lie between 0 and 1, as 0.025 does.")
    return match[1], level


def numbers_rows(column: str) -> bool:
    """Whether it is what pandas and R call the row numbers that they write."""
    return bool(re.fullmatch(r"|unnamed.*|column.?1|\.\.\.1|__index_level_0__", column.lower()))


@lru_cache(maxsize=1)  # each of a table's outputs asks
def added_by_apply(columns: tuple[str, ...]) -> frozenset[str]:
    known, added = set(columns), set()
    for column in known:
        if column.endswith("_repaired"):
            added |= {column, "prediction_set"}
        elif (match := _OF_A_NUMBER.fullmatch(column)) and known.issuperset(
            f"{match[1]}_{end}" for end in ("lower", "median", "upper")
        ):
            added.add(column)
    return frozenset((added | {"novelty_p"} if added else added) & known)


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


def quantile_levels(columns: Sequence[str]) -> dict[str, float]:
    """Each column's level. A bare number, as in p10, is read in the light of the others."""
    levels = {column: _stated_level(column) for column in columns}
    bare = {c: found[-1] for c in columns if not levels[c] and (found := list(_BARE.finditer(c)))}
    if bare:
        stems = {column[: match.start(1)].lower() for column, match in bare.items()}
        # Beside q2.5, q0.5 may be the median or half a percent.
        mixed = any(
            level and "%" not in column and _LEVEL.split(column)[0].lower() in stems
            for column, level in levels.items()
        )
        reading = None if mixed else _bare_levels([match[1] for match in bare.values()])
        if reading is None:
            raise InputError(
                f"The names {quoted(columns)} can be read as more than one set of levels, or as "
                f"none. {_how_to_state_a_level(next(iter(bare)))}"
            )
        levels |= zip(bare, reading, strict=True)
    for column, level in levels.items():
        if not 0 < round(level, LEVEL_DECIMALS) < 1:
            raise InputError(
                f"The name of the quantile column {column!r} holds no level between 0 and 1. "
                + _how_to_state_a_level(column)
            )
    return {column: round(level, LEVEL_DECIMALS) for column, level in levels.items()}


def _how_to_state_a_level(column: str) -> str:
    return (
        "Name such columns like 'q0.05' or '5%', or give each its level, as in "
        f"--quantiles {f'{column}=0.05'!r}."
    )


def _stated_level(column: str) -> float:
    if shares := _LEVEL.findall(column):
        return float(shares[-1].replace(",", "."))
    percents = _PERCENT_LEVEL.findall(column)
    return float(percents[-1]) / 100 if percents else 0


def _bare_levels(numbers: Sequence[str]) -> list[float] | None:
    """Percentages, or else the digits after a point, as in q025 with q975. None if in doubt."""

    def possible(levels: list[float]) -> bool:
        return len(set(levels)) == len(set(numbers)) and all(0 < x < 1 for x in levels)

    def mirrored(levels: list[float]) -> bool:
        return {round(1 - x, LEVEL_DECIMALS) for x in levels} == set(levels)

    percents = [round(float(number) / 100, LEVEL_DECIMALS) for number in numbers]
    digits = [float(f"0.{number}") for number in numbers if number.isdigit()]
    rival = len(digits) == len(numbers) and possible(digits) and digits != percents
    if possible(percents):
        return percents if not rival or mirrored(percents) else None
    return digits if rival and mirrored(digits) else None


_QUANTILE = re.compile(r"q0?\.\d+", re.IGNORECASE)


def levels_read(columns: Sequence[str], levels: Sequence[float]) -> str:
    """A sentence, where some name gives its level only as a bare number."""
    if not any(_BARE.search(column) and not _stated_level(column) for column in columns):
        return ""
    return f"Read the quantiles' names as the levels {listed([f'{x:g}' for x in levels])}."


def fill_in(roles: Roles, columns: Sequence[str]) -> Roles:
    def named(*apart_from: str) -> set[str]:
        used = (role for role in ROLES if role not in apart_from)
        return {name.lower() for role in used for name in roles.names(role)}

    # Any column may also be the regime, and a time may also name a case or a group.
    taken, taken_outright = named("regime"), named("regime", "case", "by")
    found: dict[str, Any] = {}
    for role, about in ROLES.items():
        used = taken_outright if role == "time" else taken
        free = tuple(c for c in columns if c.lower() in about.usual_names and c.lower() not in used)
        if free and getattr(roles, role) is None:
            found[role] = free
    chosen = [roles.outcome_role, *CONTEXT_ROLES]
    if any(map(roles.names, LONG_ROLES)):
        chosen += ("value",) if roles.long_role else LONG_ROLES
    filled: dict[str, Any] = {}
    stated = list(filter(roles.names, (*FORECAST_ROLES, *LONG_ROLES)))
    if stated == ["df"]:  # it only qualifies these two
        chosen += ("mean", "sd")
    elif not stated:
        found["quantiles"] = tuple(c for c in columns if _QUANTILE.fullmatch(c))
        if not any(all(map(found.get, each)) for each in forecast_roles()):
            found["quantiles"] = _named_by_level_alone(columns)
        chosen += _found_forecast(found, columns)
    for role in chosen:
        if len(found.get(role, ())) > 1 and role != "quantiles":
            raise InputError(
                f"The columns {' and '.join(map(repr, found[role]))} could each be the {role}. "
                f"Name one with {flag(role)}."
            )
        if role in found:
            filled[role] = found[role]
    return replace(roles, **filled)


def _named_by_level_alone(columns: Sequence[str]) -> tuple[str, ...]:
    """Columns such as 0.1 and 0.9, unless others such as 1.5 show that these are no levels."""
    numeric = tuple(column for column in columns if re.fullmatch(r"[0-9]+(\.[0-9]+)?", column))
    return numeric if all(0 < float(column) < 1 for column in numeric) else ()


def forecast_roles() -> list[tuple[str, ...]]:
    """Each set of roles that states some uncertainty."""
    stating = Ability.PROBABILITIES | Ability.CLAIMS
    wide = (kind.roles for kind in KINDS.values() if kind.abilities & stating)
    return [*wide, *((role, "value") for role in LONG_FORMS)]


def _found_forecast(found: dict[str, Any], columns: Sequence[str]) -> tuple[str, ...]:
    if repaired := sorted(added_by_apply(tuple(columns))):
        raise InputError(
            f"The table holds repaired columns, such as {repaired[0]!r}, so it is not clear which "
            "forecast is meant. Name it, with --prob, --classes, --quantiles, or --lower, --upper "
            "and --level."
        )
    present = [roles for roles in forecast_roles() if all(map(found.get, roles))]
    # A kind may add a column to another's, as degrees of freedom would to a mean and an sd.
    whole = [roles for roles in present if not any(set(roles) < set(more) for more in present)]
    if len(whole) > 1:
        choices = ", or ".join(" ".join(f"{flag(r)} {found[r][0]}" for r in rs) for rs in whole)
        raise InputError(f"The table holds more than one forecast. Choose: {choices}.")
    return whole[0] if whole else ("mean",)
