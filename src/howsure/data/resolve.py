"""From a caller's arguments to a table, and to its roles resolved against its columns."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from howsure.common.text import quoted
from howsure.data.arrays.naming import table_of
from howsure.data.columns import names
from howsure.data.columns.features import find_features
from howsure.data.columns.levels import note_on_levels, stated_level
from howsure.data.layouts.registry import LAYOUTS, NAMED
from howsure.data.opening import open_first
from howsure.data.schema import Schema, Track
from howsure.errors import HowsureWarning, InputError
from howsure.forecasts.base import Ability, Forecast, Spec
from howsure.forecasts.registry import KINDS
from howsure.roles import (
    CONTEXT_ROLES,
    FORECAST_ROLES,
    LONG_FORMS,
    LONG_ROLES,
    ROLES,
    Roles,
    flag,
    refuse_unknown,
)
from howsure.tables.opening import open_table
from howsure.tables.parsing.labels import loose_spelling
from howsure.tables.source import ReadOptions
from howsure.tables.table import Table
from howsure.tables.where.condition import parse_where
from howsure.tables.where.syntax import choosing_columns


def split_options(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], ReadOptions]:
    """The roles among the keywords, and the options for reading files."""
    refuse_unknown(arguments)
    roles = dict(arguments)
    options = {field.name: roles.pop(field.name, None) for field in fields(ReadOptions)}
    return roles, ReadOptions(**options)


def open_forecasts(data: Any, arguments: Mapping[str, Any]) -> tuple[Table, Schema]:
    """`data` is anything that `open_table` takes, or None where the roles are arrays."""
    return resolve(*open_given(data, arguments))


def open_given(data: Any, arguments: Mapping[str, Any]) -> tuple[Table, Roles]:
    roles, options = split_options(arguments)
    if data is not None:
        return open_first(data, options, Roles.of(roles), roles.get("truth"))
    for name in ("truth", "on", "layout", "output_type", "target", "seeds"):
        if roles.get(name) is not None:
            raise InputError(f"{flag(name)} goes with a table. Give that as the first argument.")
    data, roles = table_of(roles)
    return open_table(data, options), Roles.of(roles)


def resolve(table: Table, given: Roles) -> tuple[Table, Schema]:
    """Fill in the roles that were left out, expand globs, and pair the columns into tracks."""
    roles = resolve_context(table, names.fill_in(given, table.columns))
    kind = _kind(table, roles)
    _check_options(kind, roles)
    # A role that names a variable of several values a row stands for its columns, until the end.
    variable_names = {role: roles.names(role) for role, _ in roles.spread}
    roles = _naming(roles, dict(roles.spread))
    outcomes = [column for name in roles.names("outcome") for column in names.expand(table, name)]
    if roles.outcome_role != "outcome":
        roles = replace(roles, outcome=None)
    elif not outcomes:
        raise InputError(
            "Name the column of what happened with --outcome. "
            f"The columns of {table.name}: {quoted(table.columns)}."
        )
    layout = next(layout for layout in LAYOUTS if all(map(roles.names, layout.roles)))
    if roles.layout and not roles.long_role:
        layout = NAMED[roles.layout]
    scales = {scale: getattr(roles, scale) for scale in roles.scales}
    spec = Spec(level=roles.level, ordered=roles.ordered, **scales)
    tracks, spec = layout.tracks(table, kind, roles, outcomes, spec)
    if roles.prediction:
        _check_prediction(table, roles, tracks)
    if roles.quantiles and not roles.layout:
        roles = roles.with_notes(note_on_levels(tracks[0].columns["quantiles"], spec.levels))
    if roles.ordered:
        roles = roles.with_notes(f"The classes' order: {quoted(spec.labels, 12)}.")
    if roles.shortfall and roles.shortfall_level is None and len(spec.levels) != 1:
        roles = replace(roles, shortfall_level=stated_level(roles.shortfall[0]) or None)
    guessed = tuple(
        role for role in CONTEXT_ROLES if roles.names(role) and getattr(given, role) is None
    )
    features = find_features(table, roles, tracks) if roles.features else ()
    roles = replace(roles, filtered_on=_filtered_on(table, roles, tracks))
    roles = _naming(roles, variable_names)
    return table, Schema(kind.kind, tuple(tracks), spec, roles, features, guessed)


def _filtered_on(table: Table, roles: Roles, tracks: Sequence[Track]) -> tuple[str, ...]:
    """The columns by which --where chooses among the rows that could be used.

    `y is not null` drops only rows that would be skipped anyway, so it chooses nothing.
    """
    if not roles.where or not roles.where.strip():
        return ()
    needed = {name for track in tracks for name in (*track.outcome, *track.read_columns)}
    for role in (*CONTEXT_ROLES, *LONG_ROLES):
        if not ROLES[role].optional:
            needed.update(roles.names(role))
    tree = parse_where(roles.where, table.find).tree
    return tuple(dict.fromkeys(choosing_columns(tree, needed)))


def _naming(roles: Roles, columns: Mapping[str, Any]) -> Roles:
    return replace(roles, **columns)


def resolve_context(table: Table, roles: Roles) -> Roles:
    """With real column names for every role but the forecast, the outcome and the features."""
    if len(roles.names("shortfall")) == 1:
        column, level = names.split_level(table, roles.names("shortfall")[0])
        roles = replace(roles, shortfall=(column,), shortfall_level=level or roles.shortfall_level)
    settled: dict[str, Any] = {}
    for role in (*LONG_ROLES, *CONTEXT_ROLES):
        columns = [column for name in roles.names(role) for column in names.expand(table, name)]
        if columns:
            settled[role] = tuple(dict.fromkeys(columns))
        if ROLES[role].columns == "one" and len(set(columns)) > 1:
            hint = " For clusters crossed with dates, add --time." if role == "cluster" else ""
            raise InputError(f"{flag(role)} takes one column, not {quoted(columns)}.{hint}")
    roles = replace(roles, **settled)
    for role in ("model", "replicate", *LONG_FORMS):
        for other in ("case", "cluster", "time"):
            if shared := set(roles.names(role)) & set(roles.names(other)):
                raise InputError(
                    f"The column {shared.pop()!r} is both {flag(role)} and {flag(other)}. A case "
                    f"is one event across models, replicates and levels: drop one of the two."
                )
    return roles


def _kind(table: Table, roles: Roles) -> type[Forecast]:
    """The kind of forecast whose roles are just those that were given."""
    given = [role for role in (*FORECAST_ROLES, *LONG_ROLES) if roles.names(role)]
    widened: dict[tuple[str, ...], tuple[str, ...]] = {
        (role, "value"): (wide_role,) for role, wide_role in LONG_FORMS.items()
    }
    wanted = set(widened.get(tuple(given), given))
    for kind in KINDS.values():
        if set(kind.roles) == wanted:
            return kind
    for complete in (*(kind.roles for kind in KINDS.values()), *widened):
        if given and set(given) < set(complete):
            lacking = [role for role in complete if role not in given]
            raise InputError(
                f"{flag(given[0])} goes with {flag(lacking[0])}, which is missing. "
                f"The columns of {table.name}: {quoted(table.columns)}."
            )
    problem = f"{' with '.join(map(flag, given))} is not a forecast." if given else "No forecast."
    ways = (" and ".join(map(flag, way)) for way in names.forecast_roles())
    raise InputError(
        f"{problem} Name one with {', or '.join(ways)}. "
        f"The columns of {table.name}: {quoted(table.columns)}."
    )


def _check_prediction(table: Table, roles: Roles, tracks: Sequence[Track]) -> None:
    (predicted,), (outcome, *_) = roles.names("prediction"), tracks[0].outcome
    if len(tracks) > 1 or predicted == outcome:
        raise InputError(
            "--prediction takes one --prob, and one --outcome in another column. For several "
            "forecasters, give each its own rows, and name them with --model."
        )
    pairs = table.distinct([predicted, outcome], roles.where)
    predictions = {loose_spelling(label) for label, _ in pairs if label}
    outcomes = {loose_spelling(label) for _, label in pairs if label}
    if len(predictions) > 1 and len(outcomes) > 1 and predictions.isdisjoint(outcomes):
        warnings.warn(
            f"No label of {predicted!r}, such as {min(predictions)!r}, is among those of "
            f"{outcome!r}, such as {min(outcomes)!r}, so every prediction is wrong. Are they "
            "spelled alike?",
            HowsureWarning,
            stacklevel=2,
        )


def _check_options(kind: type[Forecast], roles: Roles) -> None:
    probabilities = Ability.PROBABILITIES in kind.abilities
    scales = " and ".join(map(flag, roles.scales))
    if len(roles.scales) > 1:
        raise InputError(f"{scales} are different scales. Give one of them.")
    if (roles.percent or roles.logits) and not probabilities:
        raise InputError("--percent and --logits are for --prob and --classes. Leave them out.")
    if scales and not probabilities:
        raise InputError(f"{scales} is for --prob and --classes. Leave it out.")
    if roles.prediction and (Ability.EVENT not in kind.abilities or roles.positive is not None):
        raise InputError(
            "--prediction goes with --prob, its confidence, and the event is that it equals the "
            "outcome. Leave out --positive and any other forecast."
        )
    if roles.positive is not None and Ability.EVENT not in kind.abilities:
        raise InputError("--positive names the event that --prob is about. Leave it out.")
    if roles.ordered and Ability.CLASSES not in kind.abilities:
        raise InputError("--ordered is for the probabilities of classes. Leave it out.")
    if roles.lower and roles.level is None:
        raise InputError(
            "An interval's coverage is never assumed. State it, for instance with --level 0.9."
        )
