"""The plain layout, on which the others build: a row for each forecast.

A *track* is one forecaster's columns for one outcome. `taken` columns have another role already.

Names such as lo-80 and hi-80 that differ from --level get a notice. If other columns show that
level, the input is refused.
"""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import isclose
from typing import ClassVar

import polars as pl

from howsure.common.limits import LARGEST, MAX_CLASSES, MAX_MODELS
from howsure.common.text import quoted
from howsure.data.columns import names
from howsure.data.columns.levels import interval_level, quantile_levels
from howsure.data.schema import Track
from howsure.errors import HowsureWarning, InputError
from howsure.forecasts.base import Forecast, Spec
from howsure.roles import CONTEXT_ROLES, ROLES, Roles, flag, number_in
from howsure.tables.steps.column_types import Label
from howsure.tables.table import Table


class Wide:
    """A way for forecasts to lie in a table. Those of other tools are subclasses of `Named`."""

    # The forecast is in this layout where these roles are in use.
    roles: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def tracks(
        cls, table: Table, kind: type[Forecast], roles: Roles, outcomes: list[str], spec: Spec
    ) -> tuple[list[Track], Spec]:
        """Each forecaster's columns for each outcome, and the labels or levels that they show."""
        taken = {*outcomes, *(column for role in CONTEXT_ROLES for column in roles.names(role))}
        if roles.classes:
            track, labels = _class_track(table, roles, outcomes, taken)
            tracks, spec = [track], replace(spec, labels=labels)
        elif (role := roles.outcome_role) != "outcome":
            # Each column, such as a PIT, is both a forecast and its outcome.
            columns, outcomes = _columns(table, roles, role, None, taken), []
            several = len(columns) > 1
            tracks = [Track(c if several else None, None, (c,), {role: (c,)}) for c in columns]
        else:
            tracks = _tracks(table, kind, roles, outcomes, taken)
        if roles.quantiles:
            tracks, levels = _order_quantiles(table, roles, tracks, taken)
            spec = replace(spec, levels=levels)
        _check_tracks(tracks, outcomes)
        if roles.lower and roles.level:
            _question_level(tracks, roles.level)
        if tracks[0].model is not None and roles.model:
            raise InputError(
                f"Forecasters are given both side by side and in the column {roles.model[0]!r}. "
                "Name one forecast, or turn the column off with --model ''."
            )
        return tracks, spec


def _question_level(tracks: list[Track], level: float) -> None:
    """Forecasting libraries write bands of several levels, and a glob takes them all.

    Names such as lo-80 and hi-80 that differ from --level get a notice. If other columns show that
    level, the input is refused.
    """
    named_levels = {}
    for track in tracks:
        lower, upper = track.columns["lower"][0], track.columns["upper"][0]
        output = track.output or ""  # its name may hold a number too
        named = interval_level(lower.replace(output, ""), upper.replace(output, ""))
        if named is not None:
            named_levels[lower] = named
    differing = [column for column, named in named_levels.items() if not isclose(named, level)]
    if not differing:
        return
    problem = (
        f"The name of {differing[0]!r} shows a level of {named_levels[differing[0]]:g}, and "
        f"--level is {level:g}."
    )
    if len(differing) < len(named_levels):
        raise InputError(f"{problem} Narrow --lower and --upper to the bands of one level.")
    warnings.warn(f"{problem} Check that they agree.", HowsureWarning, stacklevel=2)


def _class_track(
    table: Table, roles: Roles, outcomes: list[str], taken: set[str]
) -> tuple[Track, tuple[str, ...]]:
    columns = _columns(table, roles, "classes", None, taken)
    if len(columns) > MAX_CLASSES:
        raise InputError(
            f"There are {len(columns):,} classes; the limit is {MAX_CLASSES:,}. Merge rare ones, "
            "or audit the top class's probability with --prob."
        )
    if len(outcomes) == 1:
        seen = table.read({"label": Label(outcomes[0])}, roles.where).total(_labels_seen)
        labels = names.class_labels(columns, seen)
    elif len(outcomes) == len(columns):
        labels, outcomes = columns, list(names.in_order_of(columns, outcomes))
    else:
        raise InputError(
            f"There are {len(columns)} class columns and {len(outcomes)} outcome columns. "
            "Give one --outcome of labels, or one 0/1 column for each class."
        )
    return Track(None, None, tuple(outcomes), {"classes": columns}), labels


def _labels_seen(frame: pl.DataFrame) -> Counter[str]:
    return Counter(frame["label"].drop_nulls().unique().sort().head(2 * MAX_CLASSES))


def _columns(
    table: Table, roles: Roles, role: str, outcome: str | None, taken: set[str]
) -> tuple[str, ...]:
    """The columns that a role names for this outcome. A number stays as its text."""
    patterns = roles.names(role)
    if role == "quantiles":
        patterns = tuple(names.split_level(table, name)[0] for name in patterns)
    columns: list[str] = []
    for pattern in patterns:
        is_number = number_in(role, pattern) is not None
        columns += [pattern] if is_number else names.expand(table, pattern, outcome, taken)
    _check_numbers(table, role, columns)
    if ROLES[role].columns == "block":
        # A glob for the forecast also fits the columns that `apply` has put beside it.
        added = names.added_by_apply(table.columns).difference(patterns)
        columns = [column for column in columns if column not in added] or columns
    if len(columns) < ROLES[role].fewest:
        raise InputError(
            f"{flag(role)} needs at least two columns, and has only {columns[0]!r}. "
            f"Repeat {flag(role)}, or give a quoted glob such as 'm*'."
        )
    return tuple(columns)


def _check_numbers(table: Table, role: str, columns: Sequence[str]) -> None:
    for name in columns:
        if (number := number_in(role, name)) is None:
            continue
        if name in table.columns:
            raise InputError(
                f"{flag(role)} {name} could be that number, or the column {name!r}. Rename the "
                f"column, or write the number in another way, such as {number:.3f}."
            )
        if not abs(number) <= LARGEST:
            raise InputError(f"{flag(role)} is {name}. Give a finite number, or leave it out.")


def _paired(role: str, leading: Sequence[str], columns: tuple[str, ...]) -> tuple[str, ...]:
    """A role's column for each of the leading ones. Numbers have no names to be paired by."""
    if _serves_all(role, columns):
        return columns * len(leading)
    if any(number_in(role, name) is not None for name in columns):
        return columns
    return names.in_order_of(leading, columns)


def _serves_all(role: str, columns: tuple[str, ...]) -> bool:
    """Whether it is one value, such as the degrees of freedom, for every forecaster and output."""
    return ROLES[role].may_be_number and len(columns) == 1


def _by_outcome(
    table: Table, roles: Roles, role: str, outcomes: list[str], taken: set[str]
) -> list[tuple[str, ...]]:
    """A role's columns for each outcome."""
    if len(outcomes) == 1 or all("{}" in name for name in roles.names(role)):
        return [_columns(table, roles, role, outcome, taken) for outcome in outcomes]
    columns = _columns(table, roles, role, outcomes[0], taken)
    paired = () if ROLES[role].columns == "block" else _paired(role, outcomes, columns)
    if len(paired) != len(outcomes):
        raise InputError(
            f"With several outcomes, {flag(role)} must say which columns go with which. Write {{}} "
            f"for the outcome's name, as in {flag(role)} '{{}}_*'."
        )
    return [(column,) for column in paired]


def _tracks(
    table: Table, kind: type[Forecast], roles: Roles, outcomes: list[str], taken: set[str]
) -> list[Track]:
    by_role = {role: _by_outcome(table, roles, role, outcomes, taken) for role in kind.roles}
    tracks = []
    for position, outcome in enumerate(outcomes):
        output = outcome if len(outcomes) > 1 else None
        columns = {role: by_outcome[position] for role, by_outcome in by_role.items()}
        counts = {len(columns[role]) for role in columns if not _serves_all(role, columns[role])}
        if ROLES[kind.roles[0]].columns == "block" or counts == {1}:
            tracks.append(Track(None, output, (outcome,), columns))
        elif len(counts) == 1:
            tracks += _side_by_side(columns, outcome, output)
        else:
            raise InputError(
                f"{' and '.join(map(flag, kind.roles))} name different numbers of columns. "
                "Give one of each for every forecaster, in the same order."
            )
    return tracks


def _side_by_side(
    columns: dict[str, tuple[str, ...]], outcome: str, output: str | None
) -> list[Track]:
    """A track for each forecaster, which is named after its column of the first role."""
    leading = next(iter(columns.values()))
    paired = {role: _paired(role, leading, columns[role]) for role in columns}
    tracks = []
    for position, column in enumerate(leading):
        model = column if output is None else column.replace(outcome, "{}", 1)
        its_columns: dict[str, tuple[str, ...]] = {
            role: (paired[role][position],) for role in paired
        }
        tracks.append(Track(model, output, (outcome,), its_columns))
    return tracks


def _order_quantiles(
    table: Table, roles: Roles, tracks: list[Track], taken: set[str]
) -> tuple[list[Track], tuple[float, ...]]:
    """The tracks with their quantile columns by rising level, and those levels."""
    given = [names.split_level(table, name) for name in roles.names("quantiles")]
    ordered, level_sets = [], set()
    for track in tracks:
        level_of = {
            column: level
            for pattern, level in given
            if level is not None
            for column in names.expand(table, pattern, track.outcome[0], taken)
        }
        level_of |= quantile_levels(
            [column for column in track.columns["quantiles"] if column not in level_of]
        )
        columns = sorted(track.columns["quantiles"], key=level_of.__getitem__)
        levels = tuple(level_of[column] for column in columns)
        level_sets.add(levels)
        if len(set(levels)) < len(levels) or len(level_sets) > 1:
            raise InputError(
                f"The quantile columns {quoted(columns)} must each have a level of their "
                "own, and the same levels for every outcome. Narrow --quantiles."
            )
        ordered.append(replace(track, columns={"quantiles": tuple(columns)}))
    return ordered, level_sets.pop()


def _check_tracks(tracks: list[Track], outcomes: list[str]) -> None:
    if len({track.model for track in tracks}) > MAX_MODELS:
        raise InputError(f"At most {MAX_MODELS} forecasters go side by side. Name fewer.")
    # Forecasters may share a later column (one sd for two means), but not their leading one.
    uses = Counter(outcomes)
    for track in tracks:
        uses.update(next(iter(track.columns.values())))
    for column, count in uses.items():
        if count > 1:
            raise InputError(
                f"The column {column!r} is named twice among the outcomes and forecasts. "
                "Give each column one role."
            )
