"""The commands that are printed next: to apply a saved file, and to audit what `apply` wrote.

A *repair* is a fitted correction of a forecast's stated uncertainty. A *schema* describes a table's
forecasts; its *roles* say which column holds what, and become the command's flags. A *track* is one
output of one forecaster, and its *stem* starts the names of its new columns. In *long form*, a
forecast takes a row for each of its levels, members or classes. A *layout* is another tool's
arrangement of columns. *Joint* intervals hold all of a row's outputs at once. A *request* holds the
options of `apply`, such as the level and the side.
"""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from howsure.data.layouts.registry import NAMED
from howsure.data.schema import Schema, Track
from howsure.errors import InputError
from howsure.repairs.applying.columns import (
    REPAIRED,
    bound_suffix,
    interval_stem,
    leading_columns,
    quantile_suffix,
)
from howsure.repairs.applying.requests import Request
from howsure.roles import FORECAST_ROLES, LONG_ROLES, PLAIN_SCALE, Roles, flag, shell_word
from howsure.tables.steps.column_types import Time
from howsure.tables.table import Table

_READING_OPTIONS = ("sheet", "rows", "decimal", "dates", "encoding", "separator")


def outcome_columns(schema: Schema) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for track in schema.tracks for name in track.outcome))


def lacking(table: Table, names: Sequence[str]) -> list[str]:
    """The names that no column has, whatever its case and the spaces around it."""
    known = {column.strip().casefold() for column in table.columns}
    return [name for name in names if name.strip().casefold() not in known]


def apply_command(saved: str, destination: str, given: Mapping[str, Any]) -> str:
    """The command that applies a saved file to new rows, read as the `given` options say."""
    reading = {name: given[name] for name in _READING_OPTIONS if given.get(name) is not None}
    source = "new.csv"
    if "rows" in reading:
        source = "new.nc"
    elif "sheet" in reading:
        source = "new.xlsx"
    options = [f"{flag(name)} {shell_word(value)}" for name, value in reading.items()]
    return " ".join(["howsure apply", _path_word(saved), source, "-o", destination, *options])


def _path_word(path: str) -> str:
    """A name that starts with a dash would be taken for an option."""
    return shell_word(f"./{path}" if path.startswith("-") else path)


def unreadable_time(table: Table, roles: Roles) -> str:
    """The error that an audit would give on reading the time column; empty if none is seen.

    `apply` copies that column without parsing it. Only the first batch of a text file is tried.
    """
    if not (table.all_text and roles.time) or table.options.dates:
        return ""
    try:
        next(iter(table.read({"time": Time(table.find(roles.time[0]))})))
    except InputError as error:
        return error.message
    return ""


def audit_command(roles: Roles, table: Table, destination: str) -> str:
    """The shell command that audits the file which `apply` wrote, with these roles."""
    # The output keeps the input's text, so whatever that left open is open again.
    options = {name: getattr(table.options, name) for name in ("dates", "decimal")}
    if not table.decimal_comma and options["decimal"] == "comma":
        options["decimal"] = None
    reading = [f"{flag(name)} {value}" for name, value in options.items() if value]
    return " ".join(["howsure audit", _path_word(destination), *roles.flags(), *reading])


def probability_roles(schema: Schema, table: Table) -> Roles:
    """The roles with which to audit the repaired probabilities.

    Classes are named by the pattern `*_repaired`, unless a column of the input matches it too.
    """
    if schema.long_form:
        return long_roles(schema, table)
    if schema.roles.prob:
        stems = [leading_columns(track)[0] for track in schema.tracks]
        return _roles(schema, table, prob=_patterns(schema.tracks, stems, REPAIRED))
    names = tuple(column + REPAIRED for column in leading_columns(schema.tracks[0]))
    pattern_is_exact = not fnmatch.filter(table.columns, "*" + REPAIRED)
    return _roles(schema, table, classes=("*" + REPAIRED,) if pattern_is_exact else names)


def long_roles(schema: Schema, table: Table) -> Roles:
    """The roles with which to audit the repaired values of a table in long form."""
    role = schema.roles.long_role or ""
    value = (schema.roles.names("value")[0] + REPAIRED,)
    return _roles(schema, table, **{role: schema.roles.names(role)}, value=value)


def tail_roles(schema: Schema, table: Table) -> Roles:
    """The roles with which to audit several repaired quantiles, and the shortfall beyond one."""
    shortfall = (schema.roles.names("shortfall")[0] + REPAIRED,)
    if schema.long_form:
        return replace(long_roles(schema, table), shortfall=shortfall)
    name = interval_stem(schema.tracks[0])
    quantiles = tuple(name + quantile_suffix(level) for level in schema.spec.levels)
    return _roles(schema, table, quantiles=quantiles, shortfall=shortfall)


def interval_roles(
    schema: Schema, table: Table, request: Request, finite_only: bool
) -> list[Roles]:
    """The roles of each audit of the repaired intervals, or of the one-sided bounds.

    With `finite_only`, rows with an infinite end are left out: an audit would refuse them.
    """
    suffix = bound_suffix(request)
    # Forecasters' intervals go side by side in one audit, and their quantiles do not.
    models = dict.fromkeys(track.model for track in schema.tracks) if suffix else [None]
    audits = []
    for model in models:
        tracks = [track for track in schema.tracks if model in (None, track.model)]
        stems = [interval_stem(track) for track in tracks]
        suffixes = {"quantiles": suffix} if suffix else {"lower": "_lower", "upper": "_upper"}
        roles: dict[str, Any] = {
            role: _patterns(tracks, stems, ending) for role, ending in suffixes.items()
        }
        if suffix and schema.roles.shortfall and len(schema.spec.levels) == 1:
            roles["shortfall"] = (schema.roles.shortfall[0] + REPAIRED,)
        if not suffix:
            roles |= {"level": float(request.level), "joint": request.joint}
        columns = [name + ending for name in stems for ending in suffixes.values()]
        conditions = [f"abs({_sql(column)}) < 1e100" for column in columns if finite_only]
        if schema.roles.quantile_level:  # each of a forecast's rows repeats its interval
            level = _sql(schema.roles.names("quantile_level")[0])
            conditions.append(f"abs({level} - {schema.spec.levels[0]:f}) < 0.0000005")
        audits.append(_roles(schema, table, where=" and ".join(conditions) or None, **roles))
    return audits


def _roles(schema: Schema, table: Table, **forecast: Any) -> Roles:
    """The fit's roles that still apply to this table, with these in place of its forecast.

    Repaired probabilities run from 0 to 1, so any scale such as logits is reset (`PLAIN_SCALE`).
    Replicates are turned off where their rows cannot be matched: no case or time is left, or each
    forecast has a row for each of its samples. The rows of one case still count as one.
    """
    roles: dict[str, Any] = dict.fromkeys(
        (*FORECAST_ROLES, *LONG_ROLES, "regime", "shortfall", "where", "level")
    )
    for role in ("replicate", "case", "time", "cluster", "weight"):
        if lacking(table, schema.roles.names(role)):
            roles[role] = None
    roles |= {"outcome": outcome_columns(schema), "joint": False, "truth": None, "on": None}
    # A pattern such as '*' would now match the new columns too.
    features = [feature.column for feature in schema.features if feature.role == "features"]
    roles["features"] = tuple(features) or None
    settled = replace(schema.roles, **roles | PLAIN_SCALE | forecast)
    if settled.layout:
        settled = NAMED[settled.layout].roles_after_apply(table, settled)
    if settled.replicate and (schema.roles.sample or not (settled.case or settled.time)):
        return replace(settled, replicate=())
    return settled


def _patterns(tracks: Sequence[Track], stems: list[str], suffix: str) -> tuple[str, ...]:
    """The shortest way to name each track's new column. `{}` stands for each outcome's name."""
    if tracks[0].model is not None:
        return tuple(dict.fromkeys(f"{track.model}{suffix}" for track in tracks))
    if stems == [track.output for track in tracks]:
        return ("{}" + suffix,)
    return tuple(name + suffix for name in stems)


def _sql(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'
