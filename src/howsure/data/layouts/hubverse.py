"""A hubverse hub, or a table of its model output.

A hub's *task* columns say what is forecast: the target, the place, the round and the horizon. They
identify a case, and are the keys to its *target data*, which hold the outcomes.

The time is the round, such as `reference_date`. The delay is the longest time from there to
`target_end_date`, plus one step between dates for reporting.

Targets are told apart by the column `target`, by `target_variable` and the like, and by the
`target_keys` of hub-config/tasks.json.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from howsure.common.text import counted, listed, quoted
from howsure.data.columns import names
from howsure.data.layouts.delay import LeadColumns
from howsure.data.layouts.named import Named
from howsure.data.truth.joining import as_written, open_truth, split_key, with_truth
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, Roles
from howsure.tables.formats import hubs
from howsure.tables.formats.folders import Files, expand
from howsure.tables.joining import holds_dates, joined
from howsure.tables.opening import open_files, paths_in
from howsure.tables.source import ReadOptions
from howsure.tables.steps.additions import ByFile, Lookup
from howsure.tables.steps.column_types import ColumnType, Label, Time
from howsure.tables.table import Selection, Table

# The output types that state uncertainty, in the order of choice, with the role of their ids.
_TYPES = {"quantile": "quantile_level", "sample": "sample", "pmf": "category"}
_NUMBER_TYPES = ("quantile", "sample", "mean", "median")
_TYPE, _ID, _MODEL, _VERSION = "output_type", "output_type_id", "model_id", "as_of"
_OUTCOMES = ("observed", "oracle_value", "observation")
_NO_TASK = (_TYPE, _ID, "value", _MODEL, "model", "team_abbr", "model_abbr", _VERSION, *_OUTCOMES)
_ORIGINS = ("reference_date", "origin_date", "forecast_date", "nowcast_date")
_DATES = ("target_end_date", "target_date", "date", "time")
_TARGETS = ("target", "target_variable", "target_outcome", "outcome_variable", "outcome_measure")
_TIME = "time:"  # in a typed frame, beside the keys


class _Offer(NamedTuple):
    """A combination of output type, target and model that some row holds."""

    output_type: str
    target: str | None = None
    model: str | None = None


class Hubverse(Named):
    name = "hubverse"
    needs = "a hub's folder, or the columns output_type, output_type_id and value"
    settings = ("output_type", "target")
    has_counts = True

    @classmethod
    def opened(cls, paths: tuple[str, ...], options: ReadOptions, roles: Roles) -> Table | None:
        hub = hubs.hub_of(paths[0])
        # Where the forecast is named, files in a hub are a table like any other.
        if not roles.layout and roles.names_forecast and hub != Path(paths[0]):
            return None
        if any("{" in path and not os.path.exists(path) for path in paths):
            return None
        try:
            if not (roles.layout or hub or all(map(hubs.model_of, expand(paths)))):
                return None
            table = _opened(hubs.model_files(paths), options, paths)
        except InputError:
            if roles.layout or hub == Path(paths[0]):
                raise
            return None
        if not (roles.layout or cls.shown_by(table)):
            return None
        models = list(map(hubs.model_of, table.files))
        if all(models) and (hub or not (table.has(_MODEL) or table.has("model"))):
            table = table.with_added(ByFile(pl.DataFrame({_MODEL: models})))
        return table

    @classmethod
    def shown_by(cls, table: Table) -> bool:
        return all(map(table.has, (_TYPE, _ID, "value")))

    @classmethod
    def filled_roles(cls, table: Table, roles: Roles) -> Roles:
        target = _target_column(table)
        if roles.target and not target:
            raise InputError(f"{table.name} has no column 'target'. Leave --target out.")
        model = (_MODEL,) if table.has(_MODEL) else None
        offers = _offers(table, roles.filled(model=model))
        roles = _with_type(roles, offers)
        of_type = [offer for offer in offers if offer.output_type == roles.output_type]
        if target:
            roles = _with_targets(table, roles, target, [offer.target for offer in of_type])
        roles = _with_target_groups(table, roles).with_notes(_left_out(offers, roles))
        if not any(map(roles.names, FORECAST_ROLES)):
            roles = roles.filled(value=("value",), **{_TYPES[roles.output_type or ""]: (_ID,)})
        time = tuple(filter(table.has, (*_ORIGINS, *_DATES)))[:1]
        return roles.filled(model=model, case=_tasks(table, roles), time=time, replicate=())

    @classmethod
    def with_absent_columns(cls, table: Table, roles: Roles) -> Table:
        """Only some of the first files may have had a task column, which these then lack."""
        if roles.model == (_MODEL,) and not table.has(_MODEL):
            raise InputError(
                f"Nothing says which model made {table.name}. Name a file as the hub does, as in "
                f"2025-01-04-team-model.csv, or add a column {_MODEL!r}."
            )
        absent = [name for name in roles.names("case") if not table.has(name)]
        blanks = pl.DataFrame(schema=dict.fromkeys(absent, pl.String)).clear(len(table.files))
        return table.with_added(ByFile(blanks)) if absent and table.files else table

    @classmethod
    def rows(cls, table: Table, roles: Roles) -> Selection:
        chosen = {_TYPE: roles.output_type, _target_column(table) or "target": roles.target}
        return {column: [label] for column, label in chosen.items() if label}

    @classmethod
    def with_outcomes(cls, table: Table, truth: Any, roles: Roles) -> tuple[Table, Roles]:
        if truth is None:
            present = tuple(filter(table.has, roles.outcome or _OUTCOMES))
            if present or (truth := _hub(table)) is None:
                return table, roles.filled(outcome=present[:1] or None)
        target_data = _target_data(truth, table)
        value = next(filter(target_data.has, _OUTCOMES[1:]), None)
        outcome, *other_outcomes = roles.outcome or _OUTCOMES[:1]
        if value is None or other_outcomes or outcome not in _OUTCOMES:
            # A plain table of outcomes; or, if the forecasts have theirs, of other columns.
            if not table.has(outcome) or target_data.has(outcome):
                roles = replace(roles, on=as_written(table, _keys(table, target_data, roles)))
            return with_truth(table, target_data, roles)
        rows, value = _outcome_rows(target_data, value, roles.output_type)
        versioned = target_data.has(_VERSION)
        with_outcome = joined(
            table,
            target_data.within(rows),
            _keys(table, target_data, roles),
            {outcome: target_data.find(value)},
            blanks=True,
            latest=target_data.find(_VERSION) if versioned else None,
        )
        note = f"Outcomes are from {target_data.name}{', as last revised' if versioned else ''}."
        return with_outcome, replace(roles, outcome=(outcome,)).with_notes(note)

    @classmethod
    def to_score(cls, table: Table, roles: Roles) -> tuple[Table, Roles]:
        if table.lookup is None or not roles.outcome or not table.has(roles.outcome[0]):
            return table, roles
        models, left_out = _scored_models(table, roles)
        dates, pending = _due_dates(table, table.lookup, roles)
        kept = {**cls.rows(table, roles), **models, **dates}
        return table.within(kept), roles.with_notes(left_out, pending)

    @classmethod
    def lead_columns(cls, table: Table) -> LeadColumns | None:
        """A round's forecasts are made before the outcome of its own date is reported."""
        made, due = (next(filter(table.has, usual), None) for usual in (_ORIGINS, _DATES))
        return LeadColumns(made, due, a_step_late=True) if made and due else None

    @classmethod
    def target_columns(cls, table: Table) -> list[str]:
        return _target_columns(table)

    @classmethod
    def baseline_among(cls, models: Sequence[str]) -> str | None:
        named_so = [model for model in models if "baseline" in model.lower()]
        return named_so[0] if len(named_so) == 1 else None

    @classmethod
    def roles_after_apply(cls, table: Table, roles: Roles) -> Roles:
        hub = None if table.has(roles.names("outcome")[0]) else _hub(table)
        return replace(roles, truth=hubs.target_data(hub) if hub else None)


def _opened(files: Files, options: ReadOptions, paths: tuple[str, ...]) -> Table:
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
        path = hubs.target_data(given.parent if given.name == "target-data" else given)
        if path is None:
            raise InputError(
                f"{given} has no target-data/oracle-output or target-data/time-series. Name the "
                "table of outcomes with --truth, and its column with --outcome."
            )
        paths = (path,)
    return _opened(hubs.tables_in(paths), table.options.for_truth(), paths)


def _outcome_rows(target_data: Table, value: str, output_type: str | None) -> tuple[Selection, str]:
    """Which of the target data's rows hold this output type's outcomes, and in which column."""
    rows: dict[str, list[str | None]] = {}
    if target_data.has(_TYPE):
        present = {kind for (kind,) in target_data.distinct([_TYPE])}
        # A number's outcome is the same under each of its types.
        serving = [output_type] if output_type == "pmf" else [output_type, *_NUMBER_TYPES]
        rows[_TYPE] = [next((kind for kind in serving if kind in present), output_type)]
    if output_type == "pmf" and target_data.has(_ID):  # the class that happened is marked 1
        return rows | {value: ["1", "true"]}, _ID
    return rows, value


def _scored_models(table: Table, roles: Roles) -> tuple[Selection, str]:
    """Leave out, with a note, the models that have no outcome yet, such as a new team's."""
    if roles.model != (_MODEL,):
        return {}, ""
    types = {_MODEL: Label(_MODEL), "outcome": Label(roles.names("outcome")[0], blank="")}
    seen = set(table.read(types).total(_observed))
    waiting = sorted(model for model, _ in seen if model and (model, True) not in seen)
    if not waiting or not any(known for _, known in seen):
        return {}, ""
    kept = list({model for model, _ in seen} - {*waiting})
    return {_MODEL: kept}, f"Left out {quoted(waiting, 6)}, which no outcome matches."


def _due_dates(table: Table, lookup: Lookup, roles: Roles) -> tuple[Selection, str]:
    """Leave out, with a note, the long horizons of recent rounds, whose dates are yet to come.

    Their time is that of the round, and so would not show them to be pending.
    """
    dated = [key for key in lookup.keys.dated if lookup.needs[key].lower() not in _ORIGINS]
    if not dated or not roles.time or not table.has(roles.time[0]):
        return {}, ""
    date, last = lookup.needs[dated[0]], lookup.last_date(dated[0])
    types: dict[str, ColumnType] = {key: Label(key) for key in lookup.needs}
    types[_TIME] = Time(roles.time[0])
    counts = pl.concat(table.read(types).map(partial(_rows_by_date, lookup, dated[0])))
    later = pl.col("later")
    last_round = pl.col(_TIME).filter(~later).max()
    pending = counts.filter(later & (pl.col(_TIME).min().over("label") <= last_round))
    if pending.is_empty() or not last:
        return {}, ""
    kept = list(set(counts["label"]) - set(pending["label"]))
    rows = counted(int(pending["len"].sum()), "row")
    return {date: kept}, f"Left out {rows} for dates after {last}, which are pending."


def _rows_by_date(lookup: Lookup, position: int, frame: pl.DataFrame) -> pl.DataFrame:
    dates = lookup.keys.of(frame).select(later=lookup.after_last_date(position))
    dates = dates.with_columns(frame[_TIME], label=frame[lookup.needs[position]])
    return dates.group_by(dates.columns).len()


def _observed(frame: pl.DataFrame) -> list[tuple[str, bool]]:
    return frame.select(_MODEL, pl.col("outcome") != "").unique().rows()


def _target_columns(table: Table) -> list[str]:
    """Those that the hub's configuration names, and those that hubs usually take."""
    configured = hubs.target_keys(hub) if (hub := _hub(table)) else []
    return list(dict.fromkeys(map(table.find, filter(table.has, (*_TARGETS, *configured)))))


def _target_column(table: Table) -> str | None:
    """That of --target. It goes by name alone, since `apply` may be given files without a hub."""
    return next(map(table.find, filter(table.has, _TARGETS)), None)


def _offers(table: Table, roles: Roles) -> list[_Offer]:
    model = next(filter(table.has, ("model",) if roles.model is None else roles.model), None)
    columns = {"output_type": _TYPE, "target": _target_column(table), "model": model}
    present = {field: column for field, column in columns.items() if column}
    rows = table.distinct(list(present.values()))
    return [_Offer(**dict(zip(present, row, strict=True))) for row in rows]


def _left_out(offers: list[_Offer], roles: Roles) -> str:
    """A sentence on the models that have nothing of the type and the target that were taken."""
    taken = {
        offer.model
        for offer in offers
        if offer.output_type == roles.output_type and roles.target in (None, "", offer.target)
    }
    absent = sorted({offer.model for offer in offers if offer.model and offer.model not in taken})
    if not absent:
        return ""
    of_type = {offer.model for offer in offers if offer.output_type == roles.output_type}
    target = " for this target" if of_type.intersection(absent) else ""
    return f"Left out {quoted(absent, 6)}, with no {roles.output_type} rows{target}."


def _with_type(roles: Roles, offers: list[_Offer]) -> Roles:
    kinds = dict.fromkeys(o.output_type for o in offers if roles.target in (None, "", o.target))
    if not kinds:
        targets = quoted(dict.fromkeys(offer.target for offer in offers))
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
    note = f"Took output type {chosen}" + (f"; for another, give {others}." if others else ".")
    return replace(roles, output_type=chosen).with_notes(note)


def _with_targets(table: Table, roles: Roles, column: str, labels: list[str | None]) -> Roles:
    """With --target, where only one can be taken."""
    targets = list(dict.fromkeys(labels))
    if roles.target or targets == [None]:
        return roles
    if len(targets) == 1:
        return replace(roles, target=targets[0])
    if roles.output_type == "pmf":
        pairs = table.within({_TYPE: ["pmf"]}).distinct([column, _ID], roles.where)
        classes: dict[str, set[str]] = {}
        for target, label in pairs:
            classes.setdefault(target, set()).add(label)
        if len(set(map(frozenset, classes.values()))) > 1:
            first, *others = classes
            return replace(roles, target=first).with_notes(
                f"The targets have different classes, so took only {first!r}; for "
                f"{quoted(others, 4)}, give --target."
            )
    return roles


def _with_target_groups(table: Table, roles: Roles) -> Roles:
    """With a group for each target, where the rows that were taken have several."""
    chosen = _target_column(table) if roles.target else None
    columns = [column for column in _target_columns(table) if column != chosen]
    targets = table.within(Hubverse.rows(table, roles)).distinct(columns) if columns else []
    if len(targets) < 2:
        return roles
    labels = dict(zip(columns, zip(*targets, strict=True), strict=True))
    varying = [column for column in columns if len(set(labels[column])) > 1]
    choice = "--target" if varying == [_target_column(table)] else "--where"
    by = tuple(dict.fromkeys((*varying, *roles.names("by"))))
    return replace(roles, by=by, mixes_targets=True).with_notes(
        f"Each of the {len(targets)} targets is judged apart, by group; for one alone, give "
        f"{choice}."
    )


def _tasks(table: Table, roles: Roles) -> tuple[str, ...]:
    """The task columns: all that have no other use."""
    taken = {*names.added_by_apply(table.columns)}
    for role in ("outcome", "model", "replicate", "weight", "value", *FORECAST_ROLES):
        taken.update(c for name in roles.names(role) for c in names.matching(table, name))
    return tuple(
        name
        for name in table.columns
        if not (name in taken or name.lower() in _NO_TASK or names.is_row_number(name))
    )


def _keys(table: Table, target_data: Table, roles: Roles) -> dict[str, str]:
    """What the target data call each key. They may have another name for the forecast date."""
    pairs = [split_key(table, key) for key in roles.names("on")]
    tasks = [table.find(ours) for ours, _ in pairs] or list(_tasks(table, roles))
    keys = {name: target_data.find(name) for name in tasks if target_data.has(name)}
    our_dates = [table.find(name) for name in _DATES if table.has(name)]
    their_dates = [target_data.find(name) for name in _DATES if target_data.has(name)]
    if our_dates and their_dates and our_dates[0] in tasks and not set(our_dates) & set(keys):
        keys[our_dates[0]] = their_dates[0]
    if pairs:
        keys |= {
            table.find(ours): target_data.find(theirs) for ours, theirs in pairs if ours != theirs
        }
        return {name: keys.get(name) or target_data.find(name) for name in tasks}
    if not keys or not _keys_give_the_date(table, target_data, keys, tasks):
        raise InputError(
            f"Nothing tells which row of {target_data.name} a forecast is for. Give the model "
            "output a column target_end_date, and if the outcomes have another name for that "
            "date, name every key with --on, as in --on 'target_end_date=week'. The outcomes' "
            f"columns: {quoted(target_data.columns)}."
        )
    for column in _target_columns(table):
        if column not in keys and len(table.distinct([column])) > 1:
            remedy = f"Add the column {column!r} to it."
            if column == _target_column(table):
                remedy = "Name that one with --target."
            raise InputError(
                f"There are several targets in {column!r}, and {target_data.name} does not say "
                f"which it observes. {remedy}"
            )
    return keys


def _keys_give_the_date(
    table: Table, target_data: Table, keys: dict[str, str], tasks: list[str]
) -> bool:
    """Whether the keys tell the date that is forecast, or the outcome has none, as a peak's."""
    origins = [name for name in keys if name.lower() in _ORIGINS]
    dates = (theirs for ours, theirs in keys.items() if ours not in origins)
    if any(theirs.lower() in _DATES or holds_dates(target_data, theirs) for theirs in dates):
        return True
    unused = [name for name in tasks if name not in keys and name not in _target_columns(table)]
    if origins:  # an origin gives the date only with the horizon, whatever that is called
        has_horizon = "horizon" in map(str.lower, keys)
        return has_horizon or not any(_has_labels(table, name) for name in unused)
    if any(name.lower() == "horizon" and _has_labels(table, name) for name in unused):
        return False
    spare = [n for n in target_data.columns if n not in keys.values() and n.lower() not in _NO_TASK]
    return not any(
        _has_labels(target_data, name) if name.lower() in _DATES else holds_dates(target_data, name)
        for name in spare
    )


def _has_labels(table: Table, name: str) -> bool:
    return any(batch[name].ne("").any() for batch in table.read({name: Label(name, blank="")}))
