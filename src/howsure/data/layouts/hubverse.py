"""A hubverse hub, or a table of its model output."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from howsure.data import names
from howsure.data.layouts.named import Named
from howsure.data.truth import open_truth, with_truth
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, Roles
from howsure.tables.additions import ByFile
from howsure.tables.column_types import Label
from howsure.tables.formats import hubs
from howsure.tables.formats.content import Constants
from howsure.tables.opening import open_files, paths_in
from howsure.tables.source import ReadOptions
from howsure.tables.table import Selection, Table
from howsure.text import listed, quoted

# The output types that state uncertainty, in the order of choice, with the role of their ids.
_TYPES = {"quantile": "quantile_level", "sample": "sample", "pmf": "category"}
_TYPE, _ID, _MODEL, _VERSION = "output_type", "output_type_id", "model_id", "as_of"
_OUTCOMES = ("observed", "oracle_value", "observation")
_NO_TASK = (_TYPE, _ID, "value", _MODEL, "model", "team_abbr", "model_abbr", _VERSION, *_OUTCOMES)
_ORIGINS = ("reference_date", "origin_date", "forecast_date", "nowcast_date")
_DATES = ("target_end_date", "target_date", "date", "time")


class Hubverse(Named):
    name = "hubverse"
    needs = "a hub's folder, or the columns output_type, output_type_id and value"
    settings = ("output_type", "target")

    @classmethod
    def opened(cls, paths: tuple[str, ...], options: ReadOptions, roles: Roles) -> Table | None:
        hub = hubs.hub_of(paths[0])
        # Where the forecast is named, files in a hub are a table like any other.
        if not roles.layout and (hub is None or (roles.names_forecast and hub != Path(paths[0]))):
            return None
        if any("{" in path and not os.path.exists(path) for path in paths):
            return None
        try:
            table = _opened(hubs.model_files(paths), options, paths)
        except InputError:
            if roles.layout or hub == Path(paths[0]):
                raise
            return None
        if not (roles.layout or cls.shown_by(table)):
            return None
        models = list(map(hubs.model_of, table.files))
        if all(models) and (hub or not table.has(_MODEL)):
            table = table.with_added(ByFile(pl.DataFrame({_MODEL: models})))
        return table

    @classmethod
    def shown_by(cls, table: Table) -> bool:
        return all(map(table.has, (_TYPE, _ID, "value")))

    @classmethod
    def arranged(cls, table: Table, roles: Roles) -> Roles:
        targeted = table.has("target")
        if roles.target and not targeted:
            raise InputError(f"{table.name} has no column 'target'. Leave --target out.")
        held = table.distinct([_TYPE, "target" if targeted else _TYPE])
        roles = _with_type(roles, held)
        if targeted:
            roles = _with_targets(table, roles, [t for k, t in held if k == roles.output_type])
        if not any(map(roles.names, FORECAST_ROLES)):
            roles = roles.filled(value=("value",), **{_TYPES[roles.output_type or ""]: (_ID,)})
        time = tuple(filter(table.has, (*_ORIGINS, *_DATES)))[:1]
        model = (_MODEL,) if table.has(_MODEL) else None
        return roles.filled(model=model, case=_tasks(table, roles), time=time, replicate=())

    @classmethod
    def completed(cls, table: Table, roles: Roles) -> Table:
        """Only some of the first files may have had a task column, which these then lack."""
        absent = [name for name in roles.names("case") if not table.has(name)]
        blanks = pl.DataFrame(schema=dict.fromkeys(absent, pl.String)).clear(len(table.files))
        return table.with_added(ByFile(blanks)) if absent and table.files else table

    @classmethod
    def rows(cls, table: Table, roles: Roles) -> Selection:
        chosen = {_TYPE: roles.output_type, "target": roles.target}
        return {column: [label] for column, label in chosen.items() if label}

    @classmethod
    def with_outcomes(cls, table: Table, truth: Any, roles: Roles) -> tuple[Table, Roles]:
        if truth is None:
            own = tuple(filter(table.has, roles.outcome or _OUTCOMES))
            if own or (truth := _hub(table)) is None:
                return table, roles.filled(outcome=own[:1] or None)
        second = _target_data(truth, table)
        value = next(filter(second.has, _OUTCOMES[1:]), None)
        outcome, *more = roles.outcome or _OUTCOMES[:1]
        if value is None or more or outcome not in _OUTCOMES:
            return with_truth(table, second, roles)
        kept: dict[str, list[str | None]] = {}
        if second.has(_TYPE):
            held = {kind for (kind,) in second.distinct([_TYPE])}
            alike = ["quantile", "sample", "mean", "median"] * (roles.output_type != "pmf")
            kind = next(filter(held.__contains__, (roles.output_type, *alike)), roles.output_type)
            kept[_TYPE] = [kind]
        if roles.output_type == "pmf" and second.has(_ID):
            kept[value] = ["1", "true"]
            value = _ID
        joined = table.joined(
            second.within(kept),
            _keys(table, second, roles),
            {outcome: second.find(value)},
            blanks=True,
            latest=second.find(_VERSION) if second.has(_VERSION) else None,
        )
        told = f"Outcomes are from {second.name}{', as last revised' * second.has(_VERSION)}."
        return _scored_models(joined, replace(roles, outcome=(outcome,)).telling(told))

    @classmethod
    def once_applied(cls, table: Table, roles: Roles) -> Roles:
        hub = None if table.has(roles.names("outcome")[0]) else _hub(table)
        return replace(roles, truth=hubs.target_data(hub) if hub else None)


def _opened(files: dict[str, Constants], options: ReadOptions, paths: tuple[str, ...]) -> Table:
    """With the columns that folders such as `as_of=2025-01-11` give."""
    table = open_files(files, options, paths, ragged=True)
    parts = pl.DataFrame(list(files.values()), infer_schema_length=None)
    added = [name for name in parts.columns if not table.has(name)]
    return table.with_added(ByFile(parts[added])) if added else table


def _hub(table: Table) -> Path | None:
    return hubs.hub_of(table.paths[0]) if table.paths else None


def _target_data(truth: Any, table: Table) -> Table:
    if not (paths := paths_in(truth)):
        return open_truth(truth, table)
    given = Path(paths[0])
    if given.is_dir() and (given.name == "target-data" or hubs.hub_of(paths[0]) == given):
        found = hubs.target_data(given.parent if given.name == "target-data" else given)
        if found is None:
            raise InputError(
                f"{given} has no target-data/oracle-output or target-data/time-series. Name the "
                "table of outcomes with --truth, and its column with --outcome."
            )
        paths = (found,)
    return _opened(hubs.tables_in(paths), replace(table.options, scheduler=None), paths)


def _scored_models(table: Table, roles: Roles) -> tuple[Table, Roles]:
    """A team that has just joined must not hold up the others."""
    if roles.model != (_MODEL,):
        return table, roles
    types = {_MODEL: Label(_MODEL), "outcome": Label(roles.names("outcome")[0], blank="")}
    seen = set(table.read(types).total(_observed))
    waiting = sorted(model for model, _ in seen if model and (model, True) not in seen)
    if not waiting or not any(known for _, known in seen):
        return table, roles
    kept = {**Hubverse.rows(table, roles), _MODEL: list({model for model, _ in seen} - {*waiting})}
    return table.within(kept), roles.telling(
        f"Left out {quoted(waiting, 6)}, which no outcome matches."
    )


def _observed(frame: pl.DataFrame) -> list[tuple[str, bool]]:
    return frame.select(_MODEL, pl.col("outcome") != "").unique().rows()


def _with_type(roles: Roles, held: list[tuple[str, str]]) -> Roles:
    kinds = dict.fromkeys(kind for kind, target in held if roles.target in (None, "", target))
    if not kinds:
        targets = quoted(dict.fromkeys(target for _, target in held))
        raise InputError(f"There is no --target {roles.target!r}. The targets: {targets}.")
    offered = [kind for kind in _TYPES if kind in kinds]
    named = (kind for kind, role in _TYPES.items() if roles.names(role))
    chosen = roles.output_type or next(named, None) or next(iter(offered), None)
    if chosen not in offered:
        raise InputError(
            f"The output types that can be judged are {listed(list(_TYPES))}, and these rows hold "
            f"{quoted(kinds)}. Choose one that is among both with --output-type."
        )
    others = " or ".join(f"--output-type {kind}" for kind in offered if kind != chosen)
    told = f"Took output type {chosen}" + (f"; for another, give {others}." if others else ".")
    return replace(roles, output_type=chosen).telling(told)


def _with_targets(table: Table, roles: Roles, targets: list[str]) -> Roles:
    if roles.target or targets == [None]:
        return roles
    if len(targets) == 1:
        return replace(roles, target=targets[0])
    if roles.output_type == "pmf":
        pairs = table.within({_TYPE: ["pmf"]}).distinct(["target", _ID], roles.where)
        classes = {target: frozenset(c for t, c in pairs if t == target) for target, _ in pairs}
        if len(set(classes.values())) > 1:
            first, *others = classes
            return replace(roles, target=first).telling(
                f"The targets have different classes, so took only {first!r}; for "
                f"{quoted(others, 4)}, give --target."
            )
    return replace(roles, by=tuple(dict.fromkeys(("target", *roles.names("by"))))).telling(
        f"Each of the {len(targets)} targets is judged apart, by group; for one alone, give "
        "--target."
    )


def _tasks(table: Table, roles: Roles) -> tuple[str, ...]:
    taken = {*names.added_by_apply(table.columns)}
    for role in ("outcome", "model", "replicate", "weight", "value", *FORECAST_ROLES):
        taken.update(c for name in roles.names(role) for c in names.matching(table, name))
    return tuple(
        name
        for name in table.columns
        if not (name in taken or name.lower() in _NO_TASK or names.numbers_rows(name))
    )


def _keys(table: Table, second: Table, roles: Roles) -> dict[str, str]:
    """A time series may have its own name for the date that is forecast."""
    tasks = [table.find(name) for name in roles.on] if roles.on else _tasks(table, roles)
    keys = {name: second.find(name) for name in tasks if second.has(name)}
    own, theirs = ([each.find(n) for n in _DATES if each.has(n)] for each in (table, second))
    if own and theirs and own[0] in tasks and not set(own) & set(keys):
        keys[own[0]] = theirs[0]
    if roles.on:
        return {name: keys.get(name) or second.find(name) for name in tasks}
    if not keys or (theirs and not set(keys.values()) & {*theirs, *_ORIGINS}):
        raise InputError(
            f"Nothing tells which row of {second.name} a forecast is for. Give the model output a "
            "column target_end_date, or name a table with its own task columns with --truth."
        )
    if table.has("target") and not (roles.target or second.has("target")):
        raise InputError(
            f"There are several targets, and {second.name} does not say which it observes. Name "
            "that one with --target."
        )
    return keys
