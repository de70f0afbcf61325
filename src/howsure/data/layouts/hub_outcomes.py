"""Match a hub's forecasts to its target data, which hold the outcomes, and leave out pending rows.

The keys are *task* columns, which say what is forecast: the target, the place, the round or the
horizon. An *origin* is the date of the round. An output type is a form of forecast, such as
quantiles. A `Selection` is the labels to keep in each of some columns, and a `Lookup` is the join.
"""

from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from howsure.common.text import counted, quoted
from howsure.data.layouts.hub_columns import (
    DATES,
    MODEL_ID,
    NOT_TASKS,
    ORIGINS,
    OUTPUT_TYPE,
    OUTPUT_TYPE_ID,
    all_target_columns,
    main_target_column,
    open_hub_files,
    task_columns,
)
from howsure.data.truth.joining import open_truth, split_key
from howsure.errors import InputError
from howsure.roles import Roles
from howsure.tables.formats import hubs
from howsure.tables.joining import holds_dates
from howsure.tables.opening import paths_in
from howsure.tables.steps.additions import Lookup
from howsure.tables.steps.column_types import ColumnType, Label, Time
from howsure.tables.table import Selection, Table

_NUMBER_TYPES = ("quantile", "sample", "mean", "median")
_TIME = "time:"  # in a typed frame, beside the keys


def open_target_data(truth: Any, table: Table) -> Table:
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
    return open_hub_files(hubs.tables_in(paths), table.options.for_truth(), paths)


def outcome_rows(target_data: Table, value: str, output_type: str | None) -> tuple[Selection, str]:
    """Which of the target data's rows hold this output type's outcomes, and in which column."""
    rows: dict[str, list[str | None]] = {}
    if target_data.has(OUTPUT_TYPE):
        present = {kind for (kind,) in target_data.distinct([OUTPUT_TYPE])}
        # A number's outcome is the same under each of its types.
        serving = [output_type] if output_type == "pmf" else [output_type, *_NUMBER_TYPES]
        rows[OUTPUT_TYPE] = [next((kind for kind in serving if kind in present), output_type)]
    if output_type == "pmf" and target_data.has(
        OUTPUT_TYPE_ID
    ):  # the class that happened is marked 1
        return rows | {value: ["1", "true"]}, OUTPUT_TYPE_ID
    return rows, value


def scored_models(table: Table, roles: Roles) -> tuple[Selection, str]:
    """Leave out, with a note, the models that have no outcome yet, such as a new team's."""
    if roles.model != (MODEL_ID,):
        return {}, ""
    types = {MODEL_ID: Label(MODEL_ID), "outcome": Label(roles.names("outcome")[0], blank="")}
    seen = set(table.read(types).total(_observed))
    waiting = sorted(model for model, _ in seen if model and (model, True) not in seen)
    if not waiting or not any(known for _, known in seen):
        return {}, ""
    kept = list({model for model, _ in seen} - {*waiting})
    return {MODEL_ID: kept}, f"Left out {quoted(waiting, 6)}, which no outcome matches."


def due_dates(table: Table, lookup: Lookup, roles: Roles) -> tuple[Selection, str]:
    """Leave out, with a note, the long horizons of recent rounds, whose dates are yet to come.

    Their time is that of the round, and so would not show them to be pending.
    """
    dated = [key for key in lookup.keys.dated if lookup.needs[key].lower() not in ORIGINS]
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
    return frame.select(MODEL_ID, pl.col("outcome") != "").unique().rows()


def join_keys(table: Table, target_data: Table, roles: Roles) -> dict[str, str]:
    """What the target data call each key. They may have another name for the forecast date."""
    pairs = [split_key(table, key) for key in roles.names("on")]
    tasks = [table.find(ours) for ours, _ in pairs] or list(task_columns(table, roles))
    keys = {name: target_data.find(name) for name in tasks if target_data.has(name)}
    our_dates = [table.find(name) for name in DATES if table.has(name)]
    their_dates = [target_data.find(name) for name in DATES if target_data.has(name)]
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
    for column in all_target_columns(table):
        if column not in keys and len(table.distinct([column])) > 1:
            remedy = f"Add the column {column!r} to it."
            if column == main_target_column(table):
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
    origins = [name for name in keys if name.lower() in ORIGINS]
    dates = (theirs for ours, theirs in keys.items() if ours not in origins)
    if any(theirs.lower() in DATES or holds_dates(target_data, theirs) for theirs in dates):
        return True
    unused = [name for name in tasks if name not in keys and name not in all_target_columns(table)]
    if origins:  # an origin gives the date only with the horizon, whatever that is called
        has_horizon = "horizon" in map(str.lower, keys)
        return has_horizon or not any(_has_labels(table, name) for name in unused)
    if any(name.lower() == "horizon" and _has_labels(table, name) for name in unused):
        return False
    spare = [
        n for n in target_data.columns if n not in keys.values() and n.lower() not in NOT_TASKS
    ]
    return not any(
        _has_labels(target_data, name) if name.lower() in DATES else holds_dates(target_data, name)
        for name in spare
    )


def _has_labels(table: Table, name: str) -> bool:
    return any(batch[name].ne("").any() for batch in table.read({name: Label(name, blank="")}))
