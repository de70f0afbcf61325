"""A table's rows, read by role and arranged so that no batch splits a case or a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from howsure.data.cases import Batch, Locate, bind, cells_for, context_cells, keys_of
from howsure.data.guesses import vetted
from howsure.data.layouts.long import widen, with_levels
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.roles import flag
from howsure.tables.batches import ROW, Batches
from howsure.tables.column_types import ColumnType, Number
from howsure.tables.table import Table

CONTEXT = ("outcome", "model", "replicate", "case", "time", "cluster", "by", "weight", "regime")
_COPIES = ("model", "replicate", "quantile_level")


@dataclass(frozen=True)
class Rows:
    """`case` lists the frames' columns that identify a case; none where each row is its own.

    Long-form quantiles come widened, one row a forecast, and `schema` then has their levels.
    """

    schema: Schema
    frames: Batches[pl.DataFrame]
    case: tuple[str, ...]
    locate: Locate

    def batches(self) -> Batches[Batch]:
        return self.frames.map(partial(bind, schema=self.schema, locate=self.locate))

    def whole(self) -> Batch:
        """Every row in memory, in the table's order."""
        frame = self.frames.collect()
        ordered = frame if frame[ROW].is_sorted() else frame.sort(ROW)
        return bind(ordered, self.schema, self.locate)


def read_rows(table: Table, schema: Schema, context: Sequence[str] = CONTEXT) -> Rows:
    """Read the forecast, and those of the `context` roles that the schema uses."""
    cells = cells_for(table, schema, context)
    frames = table.read(cells, schema.roles.where)
    if schema.guessed:
        sample = frames
        if frames.streamed:
            needed = context_cells(table, schema, ["outcome", *schema.guessed])
            sample = table.read(needed, schema.roles.where)
        schema, frames = vetted(schema, frames, sample)
        cells = {key: cell for key, cell in cells.items() if _in_use(schema, key)}
    if ties := _mixed_precisions(table, schema, cells):
        frames = frames.map(partial(_with_ties_restored, pairs=ties))
    if schema.long_form:
        schema = with_levels(schema, frames, table.locate)
    copies = [key for key in _COPIES if key in cells]
    cluster = ["cluster"] if "cluster" in cells else []
    case = [key for key in keys_of(schema, "case") if key in cells]
    if case:
        frames = frames.regroup(case)
        _check_given_case(frames, schema, case, copies, cluster, table.locate)
        if cluster:
            frames = frames.regroup(cluster)
    elif copies and "time" in cells:
        frames = frames.regroup(cluster or ["time"])
        groups = [key for key in keys_of(schema, "by") if key in cells]
        for keys in (["time", *cluster], ["time", *cluster, *groups]):
            if not frames.total(partial(_repeated, keys=keys, copies=copies)):
                case = keys
                break
    elif cluster:
        frames = frames.regroup(cluster)
    for role in copies:
        if not case and role != "model":
            raise InputError(
                f"With {flag(role)} {schema.roles.names(role)[0]!r}, several rows are about one "
                "event, and nothing tells which. Name the columns that identify an event with "
                f"--case, and that of the forecaster, if there are several, with --model; or turn "
                f"the role off with {flag(role)} ''."
            )
    if schema.long_form:
        frames = frames.map(partial(widen, schema=schema, case=case, locate=table.locate))
    return Rows(schema, frames, tuple(case), table.locate)


def _in_use(schema: Schema, key: str) -> bool:
    role = key.partition(":")[0]
    return role not in ("time", "case") or bool(schema.roles.names(role))


def _mixed_precisions(
    table: Table, schema: Schema, cells: dict[str, ColumnType]
) -> list[tuple[str, str]]:
    """The (forecast, outcome) keys of numbers of which just one is stored as float32."""
    pairs = []
    for track in schema.tracks:
        outcome = f"outcome:{track.outcome[0]}"
        if isinstance(cells.get(outcome), Number):
            keys = [
                f"forecast:{c}"
                for role in track.columns.keys() - {"sd"}
                for c in track.columns[role]
            ]
            pairs += [(key, outcome) for key in (["value"] if schema.long_form else keys)]
    single = {key: table.single_precision(cells[key].column) for pair in pairs for key in pair}
    return [
        (forecast, outcome) for forecast, outcome in pairs if single[forecast] != single[outcome]
    ]


def _with_ties_restored(frame: pl.DataFrame, pairs: list[tuple[str, str]]) -> pl.DataFrame:
    """As float32, 0.1 is not the 0.1 of a float64, and a tie would count as a miss."""
    restored = {}
    for forecast, outcome in pairs:
        tied = frame[forecast].cast(pl.Float32) == frame[outcome].cast(pl.Float32)
        restored[forecast] = frame[outcome].zip_with(tied.fill_null(False), frame[forecast])
    return frame.with_columns(**restored)


def _check_given_case(
    frames: Batches[pl.DataFrame],
    schema: Schema,
    case: list[str],
    copies: list[str],
    cluster: list[str],
    locate: Locate,
) -> None:
    # Several rows of one case are fine, unless a replicate or a level must be found by its case.
    if set(copies) - {"model"} and (
        rows := frames.total(partial(_repeated, keys=case, copies=copies))
    ):
        raise InputError(
            f"--case {', '.join(schema.roles.names('case'))} does not identify an event: "
            f"{locate(min(rows))} have the same case and {' and '.join(copies)}. "
            "Add the columns that tell them apart to --case, or name a forecaster's with --model."
        )
    if cluster and (rows := frames.total(partial(_straddling, case=case))):
        raise InputError(
            f"One case lies in two clusters, in {locate(min(rows))}. Add the column "
            f"{schema.roles.names('cluster')[0]!r} to --case, or choose a coarser --cluster."
        )


def _repeated(frame: pl.DataFrame, keys: list[str], copies: list[str]) -> list[list[int]]:
    """The first pair of rows, if any, that nothing tells apart."""
    same = [*keys, *copies]
    frame = frame.select(ROW, *same).drop_nulls([key for key in same if not key.startswith("by:")])
    return _first_pair(frame, same)


def _straddling(frame: pl.DataFrame, case: list[str]) -> list[list[int]]:
    placed = frame.select(ROW, "cluster", *case).drop_nulls()
    return _first_pair(placed.unique(["cluster", *case], keep="first", maintain_order=True), case)


def _first_pair(frame: pl.DataFrame, keys: list[str]) -> list[list[int]]:
    twins = frame.filter(frame.select(keys).is_duplicated())
    if twins.is_empty():
        return []
    first = twins.join(twins.head(1), on=keys, how="semi", nulls_equal=True)
    return [first[ROW].sort().head(2).to_list()]
