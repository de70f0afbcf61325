"""The columns of a hubverse hub's tables, by their usual names and by the hub's configuration.

A *task* column says what is forecast: the target, the place, the round or the horizon. An *origin*
is the date of the round.
"""

from pathlib import Path

import polars as pl

from howsure.data.columns import names
from howsure.roles import FORECAST_ROLES, Roles
from howsure.tables.formats import hubs
from howsure.tables.formats.folders import Files
from howsure.tables.opening import open_files
from howsure.tables.source import ReadOptions
from howsure.tables.steps.additions import ByFile
from howsure.tables.table import Table

OUTPUT_TYPE, OUTPUT_TYPE_ID = "output_type", "output_type_id"
MODEL_ID, VERSION = "model_id", "as_of"
OUTCOMES = ("observed", "oracle_value", "observation")
NOT_TASKS = (
    OUTPUT_TYPE,
    OUTPUT_TYPE_ID,
    "value",
    MODEL_ID,
    "model",
    "team_abbr",
    "model_abbr",
    VERSION,
    *OUTCOMES,
)
ORIGINS = ("reference_date", "origin_date", "forecast_date", "nowcast_date")
DATES = ("target_end_date", "target_date", "date", "time")
_TARGETS = ("target", "target_variable", "target_outcome", "outcome_variable", "outcome_measure")


def open_hub_files(files: Files, options: ReadOptions, paths: tuple[str, ...]) -> Table:
    """With the columns that folders such as `as_of=2025-01-11` give."""
    table = open_files(files, options, paths, ragged=True)
    parts = pl.DataFrame(list(files.values()), infer_schema_length=None)
    added = [name for name in parts.columns if not table.has(name)]
    return table.with_added(ByFile(parts[added])) if added else table


def hub_of_table(table: Table) -> Path | None:
    return hubs.hub_of(table.paths[0]) if table.paths else None


def all_target_columns(table: Table) -> list[str]:
    """Those that the hub's configuration names, and those that hubs usually take."""
    configured = hubs.target_keys(hub) if (hub := hub_of_table(table)) else []
    return list(dict.fromkeys(map(table.find, filter(table.has, (*_TARGETS, *configured)))))


def main_target_column(table: Table) -> str | None:
    """That of --target. It goes by name alone, since `apply` may be given files without a hub."""
    return next(map(table.find, filter(table.has, _TARGETS)), None)


def task_columns(table: Table, roles: Roles) -> tuple[str, ...]:
    """The task columns: all that have no other use."""
    taken = {*names.added_by_apply(table.columns)}
    for role in ("outcome", "model", "replicate", "weight", "value", *FORECAST_ROLES):
        taken.update(c for name in roles.names(role) for c in names.matching(table, name))
    return tuple(
        name
        for name in table.columns
        if not (name in taken or name.lower() in NOT_TASKS or names.is_row_number(name))
    )
