"""Settle roles against a table's columns."""

import warnings
from collections import Counter
from dataclasses import replace
from math import isclose
from typing import Any

import polars as pl

from howsure.data import names
from howsure.data.schema import Schema, Track
from howsure.data.usual_names import GUESSED_ROLES, fill_in
from howsure.errors import HowsureWarning, InputError
from howsure.forecasts.base import Forecast, ProbabilityForecast, Spec
from howsure.forecasts.registry import KINDS
from howsure.limits import MAX_CLASSES, MAX_MODELS
from howsure.roles import FORECAST_ROLES, LONG_ROLES, SINGLE_ROLES, Roles, flag
from howsure.tables.column_types import Label
from howsure.tables.table import Table
from howsure.text import quoted

_SEVERAL_COLUMNS = {"classes": 2, "members": 2, "quantiles": 1}  # the fewest that each needs
_CONTEXT_ROLES = (*SINGLE_ROLES, "case", "by", "regime")


def resolve(table: Table, given: Roles) -> Schema:
    roles = _resolve_context(table, fill_in(given, table.columns))
    kind = _kind(table, roles)
    _check_options(kind, roles)
    outcomes = [column for name in roles.names("outcome") for column in names.expand(table, name)]
    if not outcomes:
        raise InputError(
            "Name the column of what happened with --outcome. "
            f"The columns of {table.name}: {quoted(table.columns)}."
        )
    guessed = tuple(r for r in GUESSED_ROLES if roles.names(r) and getattr(given, r) is None)
    spec = Spec(level=roles.level, logits=roles.logits, percent=roles.percent)
    if roles.quantile_level:
        if len(outcomes) > 1:
            raise InputError("Quantiles in long form take one --outcome. Audit each in turn.")
        return Schema(kind.kind, (Track(None, None, (outcomes[0],), {}),), spec, roles, guessed)
    taken = {*outcomes, *(column for role in _CONTEXT_ROLES for column in roles.names(role))}
    if roles.classes:
        track, labels = _class_track(table, roles, outcomes, taken)
        tracks, spec = [track], replace(spec, labels=labels)
    else:
        tracks = _tracks(table, kind, roles, outcomes, taken)
    if roles.quantiles:
        tracks, levels = _order_quantiles(tracks)
        spec = replace(spec, levels=levels)
    _check_tracks(tracks, outcomes)
    if roles.lower and roles.level:
        _question_level(tracks, roles.level)
    if tracks[0].model is not None and roles.model:
        raise InputError(
            f"Forecasters are given both side by side and in the column {roles.model[0]!r}. "
            "Name one forecast, or turn the column off with --model ''."
        )
    return Schema(kind.kind, tuple(tracks), spec, roles, guessed)


def _resolve_context(table: Table, roles: Roles) -> Roles:
    settled: dict[str, Any] = {}
    for role in _CONTEXT_ROLES:
        found = [column for name in roles.names(role) for column in names.expand(table, name)]
        if found:
            settled[role] = tuple(dict.fromkeys(found))
        if role in SINGLE_ROLES and len(settled.get(role, ())) > 1:
            hint = " For clusters crossed with dates, add --time." if role == "cluster" else ""
            raise InputError(f"{flag(role)} takes one column, not {quoted(found)}.{hint}")
    roles = replace(roles, **settled)
    for role in ("model", "replicate", "quantile_level"):
        for other in ("case", "cluster", "time"):
            if shared := set(roles.names(role)) & set(roles.names(other)):
                raise InputError(
                    f"The column {shared.pop()!r} is both {flag(role)} and {flag(other)}. A case "
                    f"is one event across models, replicates and levels: drop one of the two."
                )
    return roles


def _kind(table: Table, roles: Roles) -> type[Forecast]:
    given = [role for role in (*FORECAST_ROLES, *LONG_ROLES) if roles.names(role)]
    wanted = ("quantiles",) if tuple(given) == LONG_ROLES else tuple(given)
    for kind in KINDS.values():
        if kind.roles == wanted:
            return kind
    for whole in (*(kind.roles for kind in KINDS.values()), LONG_ROLES):
        if given and set(given) < set(whole):
            lacking = [role for role in whole if role not in given]
            raise InputError(
                f"{flag(given[0])} goes with {flag(lacking[0])}, which is missing. "
                f"The columns of {table.name}: {quoted(table.columns)}."
            )
    problem = f"{' with '.join(map(flag, given))} is not a forecast." if given else "No forecast."
    raise InputError(
        f"{problem} Name one with --prob, --classes, --mean and --sd, --members, --quantiles, "
        "--quantile-level and --value, or --lower and --upper. "
        f"The columns of {table.name}: {quoted(table.columns)}."
    )


def _check_options(kind: type[Forecast], roles: Roles) -> None:
    probabilities = issubclass(kind, ProbabilityForecast)
    if roles.percent and roles.logits:
        raise InputError("--percent and --logits are different scales. Give one of them.")
    if (roles.percent or roles.logits) and not probabilities:
        raise InputError("--percent and --logits are for --prob and --classes. Leave them out.")
    if roles.positive is not None and not roles.prob:
        raise InputError("--positive names the event that --prob is about. Leave it out.")
    if roles.lower and roles.level is None:
        raise InputError(
            "An interval's coverage is never assumed. State it, for instance with --level 0.9."
        )


def _question_level(tracks: list[Track], level: float) -> None:
    """Forecasting libraries write bands of several levels, and a glob takes them all."""
    shown = {
        track.columns["lower"][0]: names.interval_level(
            *(track.columns[end][0].replace(track.output or "", "") for end in ("lower", "upper"))
        )
        for track in tracks
    }
    for column, other in shown.items():
        if other is None or isclose(other, level):
            continue
        told = f"The name of {column!r} shows a level of {other:g}, and --level is {level:g}."
        if any(each and isclose(each, level) for each in shown.values()):
            raise InputError(f"{told} Narrow --lower and --upper to the bands of one level.")
        warnings.warn(f"{told} Check that they agree.", HowsureWarning, stacklevel=2)
        return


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
    found = tuple(
        c for name in roles.names(role) for c in names.expand(table, name, outcome, taken)
    )
    if role in _SEVERAL_COLUMNS:
        # A glob for the forecast also fits the columns that `apply` has put beside it.
        added = names.added_by_apply(table.columns) - set(roles.names(role))
        found = tuple(column for column in found if column not in added) or found
    if len(found) < _SEVERAL_COLUMNS.get(role, 1):
        raise InputError(
            f"{flag(role)} needs at least two columns, and has only {found[0]!r}. "
            f"Repeat {flag(role)}, or give a quoted glob such as 'm*'."
        )
    return found


def _tracks(
    table: Table, kind: type[Forecast], roles: Roles, outcomes: list[str], taken: set[str]
) -> list[Track]:
    tracks = []
    for position, outcome in enumerate(outcomes):
        output = outcome if len(outcomes) > 1 else None
        columns = {}
        for role in kind.roles:
            found = _columns(table, roles, role, outcome, taken)
            if output is not None and not all("{}" in name for name in roles.names(role)):
                if role in _SEVERAL_COLUMNS or len(found) != len(outcomes):
                    raise InputError(
                        f"With several outcomes, {flag(role)} must say which columns go with "
                        f"which. Write {{}} for the outcome's name, as in {flag(role)} '{{}}_*'."
                    )
                found = (names.in_order_of(outcomes, found)[position],)
            columns[role] = found
        counts = {len(found) for found in columns.values()}
        if kind.roles[0] in _SEVERAL_COLUMNS or counts == {1}:
            tracks.append(Track(None, output, (outcome,), columns))
            continue
        if len(counts) > 1:
            raise InputError(
                f"{' and '.join(map(flag, kind.roles))} name different numbers of columns. "
                "Give one of each for every forecaster, in the same order."
            )
        paired = (names.in_order_of(columns[kind.roles[0]], found) for found in columns.values())
        for side in zip(*paired, strict=True):
            model = side[0] if output is None else side[0].replace(outcome, "{}", 1)
            pairs = zip(kind.roles, side, strict=True)
            tracks.append(Track(model, output, (outcome,), {r: (c,) for r, c in pairs}))
    return tracks


def _order_quantiles(tracks: list[Track]) -> tuple[list[Track], tuple[float, ...]]:
    ordered, level_sets = [], set()
    for track in tracks:
        columns = sorted(track.columns["quantiles"], key=names.quantile_level)
        levels = tuple(map(names.quantile_level, columns))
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
