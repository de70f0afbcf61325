"""What column names say: globs, class labels, and the roles that were left out."""

import fnmatch
import glob
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from typing import Any

from howsure.common.text import quoted
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.forecasts.quantiles import LEVEL_DECIMALS
from howsure.forecasts.registry import KINDS
from howsure.roles import CONTEXT_ROLES, FORECAST_ROLES, LONG_FORMS, LONG_ROLES, ROLES, Roles, flag
from howsure.tables.table import Table

_ADDED_FOR_A_NUMBER = re.compile(r"(.+?)_(?:lower|median|upper|(?:bound_)?q0\.\d+)")
_GIVEN_LEVEL = re.compile(r"(.+)=\s*([-+]?[\d.]+(?:e-?\d+)?)(%?)", re.IGNORECASE | re.DOTALL)
_USUAL_QUANTILE = re.compile(r"q0?\.\d+", re.IGNORECASE)

_Columns = tuple[str, ...]


def expand(
    table: Table, pattern: str, outcome: str | None = None, taken: Collection[str] = ()
) -> list[str]:
    """The columns that a name or glob means, with {} for the name of the `outcome`.

    A real name wins, and a glob passes over the `taken` columns.
    """
    literal = pattern if outcome is None else pattern.replace("{}", outcome)
    if glob.escape(pattern) == pattern or table.has(literal):
        return [table.find(literal)]
    wanted = pattern if outcome is None else pattern.replace("{}", glob.escape(outcome))
    # Among hundreds of outputs, a plain search rules out most columns far sooner than a pattern.
    likely = [c for c in table.columns if outcome in c] if outcome and "{}" in pattern else None
    for flags, columns in ((re.NOFLAG, likely or table.columns), (re.IGNORECASE, table.columns)):
        matches = re.compile(fnmatch.translate(wanted), flags).match
        if matched := [column for column in columns if matches(column) and column not in taken]:
            return matched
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


def is_row_number(column: str) -> bool:
    """Whether it is what pandas and R call the row numbers that they write."""
    return bool(re.fullmatch(r"|unnamed.*|column.?1|\.\.\.1|__index_level_0__", column.lower()))


@lru_cache(maxsize=1)  # it is asked once for each of a table's outputs
def added_by_apply(columns: _Columns) -> frozenset[str]:
    """The columns whose names show that `apply` wrote them."""
    present, added = set(columns), set()
    for column in present:
        if column.endswith("_repaired"):
            added |= {column, "prediction_set"}
        elif match := _ADDED_FOR_A_NUMBER.fullmatch(column):
            interval = {f"{match[1]}_{end}" for end in ("lower", "median", "upper")}
            if interval <= present:
                added.add(column)
    if added:
        added.add("novelty_p")
    return frozenset(added & present)


def shortenings(columns: Sequence[str]) -> Iterator[_Columns]:
    """The names whole, and then with ever more of their shared start and end cut off."""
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


def fill_in(roles: Roles, columns: Sequence[str]) -> Roles:
    """With each role that was left out given the column that has one of its usual names."""
    usual = _usually_named(roles, columns)
    to_fill = [roles.outcome_role, *CONTEXT_ROLES]
    if any(map(roles.names, LONG_ROLES)):
        to_fill += ("value",) if roles.long_role else LONG_ROLES
    given_forecast = list(filter(roles.names, (*FORECAST_ROLES, *LONG_ROLES)))
    if given_forecast == ["df"]:  # it only qualifies these two
        to_fill += ("mean", "sd")
    elif not given_forecast:
        usual["quantiles"] = tuple(filter(_USUAL_QUANTILE.fullmatch, columns))
        if not _complete_forecasts(usual):
            usual["quantiles"] = _named_by_level_alone(columns)
        to_fill += _only_forecast(usual, columns)
    filled: dict[str, Any] = {role: usual[role] for role in to_fill if role in usual}
    for role, candidates in filled.items():
        if len(candidates) > 1 and role != "quantiles":
            raise InputError(
                f"The columns {' and '.join(map(repr, candidates))} could each be the {role}. "
                f"Name one with {flag(role)}."
            )
    return replace(roles, **filled)


def _usually_named(roles: Roles, columns: Sequence[str]) -> dict[str, _Columns]:
    """For each role that was left out, the columns of a usual name that have no other role."""

    def named_by_all_but(*excepted: str) -> set[str]:
        others = (role for role in ROLES if role not in excepted)
        return {name.lower() for role in others for name in roles.names(role)}

    # Any column may also be the regime, and a time may also name a case or a group.
    taken, taken_from_time = named_by_all_but("regime"), named_by_all_but("regime", "case", "by")
    usual = {}
    for role, about in ROLES.items():
        free_names = set(about.usual_names) - (taken_from_time if role == "time" else taken)
        candidates = tuple(column for column in columns if column.lower() in free_names)
        if candidates and getattr(roles, role) is None:
            usual[role] = candidates
    return usual


def _named_by_level_alone(columns: Sequence[str]) -> tuple[str, ...]:
    """Columns such as 0.1 and 0.9, unless others such as 1.5 show that these are no levels."""
    numeric = tuple(column for column in columns if re.fullmatch(r"[0-9]+(\.[0-9]+)?", column))
    return numeric if all(0 < float(column) < 1 for column in numeric) else ()


def forecast_roles() -> list[tuple[str, ...]]:
    """Each set of roles that states some uncertainty."""
    uncertain = Ability.PROBABILITIES | Ability.CLAIMS
    wide = (kind.roles for kind in KINDS.values() if kind.abilities & uncertain)
    return [*wide, *((role, "value") for role in LONG_FORMS)]


def _complete_forecasts(usual: Mapping[str, _Columns]) -> list[tuple[str, ...]]:
    return [roles for roles in forecast_roles() if all(map(usual.get, roles))]


def _only_forecast(usual: Mapping[str, _Columns], columns: Sequence[str]) -> tuple[str, ...]:
    """The roles of the one forecast that usual names show; failing any, a point forecast's."""
    if repaired := sorted(added_by_apply(tuple(columns))):
        raise InputError(
            f"The table holds repaired columns, such as {repaired[0]!r}, so it is not clear which "
            "forecast is meant. Name it, with --prob, --classes, --quantiles, or --lower, --upper "
            "and --level."
        )
    complete = _complete_forecasts(usual)
    # A kind may add a column to another's, as degrees of freedom would to a mean and an sd.
    fullest = [roles for roles in complete if not any(set(roles) < set(more) for more in complete)]
    if len(fullest) > 1:
        choices = (" ".join(f"{flag(r)} {usual[r][0]}" for r in roles) for roles in fullest)
        raise InputError(
            f"The table holds more than one forecast. Choose: {', or '.join(choices)}."
        )
    return fullest[0] if fullest else ("mean",)
