"""A table's rows, read by role and batched so that no batch splits a case or a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import TypeVar

import numpy as np
import polars as pl

from howsure.common.limits import MAX_GROUPS, MAX_MODELS, MAX_REPLICATES
from howsure.common.text import quoted
from howsure.data.cases import Cases
from howsure.data.columns.binding import Locate, column_types
from howsure.data.columns.guesses import check_guesses
from howsure.data.groups import array_of
from howsure.data.layouts.delay import longest_lead
from howsure.data.layouts.long import (
    absent_classes,
    lacking_levels,
    question_levels,
    refuse_too_sparse,
    widen,
    with_levels,
    with_samples,
)
from howsure.data.layouts.registry import NAMED
from howsure.data.schema import Delay, Schema
from howsure.errors import InputError
from howsure.maths.threads import map_threads
from howsure.maths.types import Bools, Ints
from howsure.roles import CONTEXT_ROLES, LONG_FORMS, ROLES, flag
from howsure.tables import batches
from howsure.tables.batches import ROW, Batches, LocalBatches
from howsure.tables.steps.column_types import ColumnType, Number
from howsure.tables.table import Table

_Sum = TypeVar("_Sum")
_Frames = Batches[pl.DataFrame]

# Several rows of one case differ in these.
_COPIES = ("model", "replicate", *LONG_FORMS)
_LIMITS = {"model": MAX_MODELS, "replicate": MAX_REPLICATES, "by": MAX_GROUPS}
# Odd constants, by which a hash is multiplied so that its top bits depend on all of it.
_FLIP_MIXER, _SAMPLE_MIXER = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Dataset:
    """Lazy batches of `Cases`: in memory, streamed from files, or on Dask.

    Long forms come widened, one row a forecast, and `schema` then has their levels.
    """

    schema: Schema
    batches: Batches[Cases]
    # Where the batches come from typed frames: those, and what makes cases of one.
    _source: tuple[_Frames, Callable[[pl.DataFrame], Cases]] | None = None
    table: Table | None = None  # that they are read from
    _absent_classes: int = 0  # the probabilities of 0 that a long form has no row for

    @classmethod
    def read(cls, table: Table, schema: Schema) -> "Dataset":
        """Read every role that the schema has."""
        types = column_types(table, schema)
        frames = table.read(types, schema.roles.where)
        schema = schema.with_notes(*table.left_out())
        if schema.guessed:
            schema, frames = check_guesses(table, schema, frames)
        schema = _with_layouts_delay(table, schema)
        if pairs := _mixed_precisions(table, schema, types):
            frames = frames.map(partial(_with_ties_restored, pairs=pairs))
        if schema.roles.quantile_level:
            schema = with_levels(schema, frames, table.locate)
        schema, frames = _grouped_by_case(schema, frames, table.locate)
        if schema.roles.sample:
            schema = with_samples(schema, frames, table.locate)
        absent = [0]
        if schema.roles.category:
            absent = frames.total(partial(absent_classes, schema=schema))
        if sum(absent) > batches.BATCH_VALUES:
            # A few rows for each forecast widen to thousands of columns.
            parts = ceil(max(absent) / batches.BATCH_VALUES)
            frames = frames.divided(schema.keys("cluster") or schema.case_keys, parts)
        if schema.long_form:
            frames = frames.map(partial(widen, schema=schema, locate=table.locate))
        to_cases = partial(Cases.of, schema=schema, locate=table.locate)
        return cls(schema, frames.map(to_cases), (frames, to_cases), table, sum(absent))

    @classmethod
    def of(cls, cases: Cases, table: Table | None = None) -> "Dataset":
        """Rows that are in memory already, perhaps with the table that they were read from."""
        return cls(cases.schema, LocalBatches([lambda: [cases]]), table=table)

    def total(self, summarise: Callable[[Cases], _Sum]) -> _Sum:
        """Each batch's summary, added in table order. `summarise` is pure, and can be pickled."""
        return self.batches.total(summarise)

    def collect(self) -> Cases:
        """Every row in memory, in the table's order."""
        assert self._source is not None
        refuse_too_sparse(self.schema, self._absent_classes)
        frames, to_cases = self._source
        return to_cases(_whole(frames))

    def sample(
        self, at_most: int, among: Callable[[Cases], Bools] | None = None
    ) -> tuple[Cases, int]:
        """Every row, or past a size a seeded sample of whole cases; and how many there were.

        `among` chooses the rows to sample from. It can be pickled.
        The sample shares no memory with the caller's arrays, which may change while it is kept.
        """
        if self._source is None:
            (cases,) = self.batches
            return cases[:: ceil(len(cases) / at_most)], len(cases)
        frames, to_cases = self._source
        if among is not None:
            frames = frames.map(partial(_chosen, among=among, to_cases=to_cases))
        if (total := frames.total(len)) > at_most:
            keys, share = self.schema.case_keys, at_most / total
            frames = frames.map(partial(_sampled, case=keys, share=share, check=to_cases))
        columns = map_threads(_copied, _whole(frames).get_columns())
        return to_cases(pl.DataFrame(columns)), total

    def require_levels(self) -> None:
        """For a verb that skips forecasts which lack a level: refuse to skip many."""
        if self.schema.roles.quantile_level:
            question_levels(self.schema, self.total(lacking_levels))

    def without(self, *roles: str) -> "Dataset":
        schema = self.schema.without(*roles)
        return Dataset(schema, self.batches.map(partial(replace, schema=schema)))


def coin_flips(cases: Cases, origin: int) -> Ints:
    """0 or 1 for each row, alike for those of one cluster or case, and the same in any batch.

    Other rows go by their distance from the row numbered `origin`, which no file's header moves.
    """
    if keys := cases.schema.keys("cluster") or cases.schema.case_keys:
        return cases.context.get(_flips, keys)
    return _flips(pl.DataFrame({ROW: cases.row_numbers.astype(np.int64) - origin}), (ROW,))


def _flips(frame: pl.DataFrame, keys: tuple[str, ...]) -> Ints:
    """The top bit of each row's hash."""
    labels = frame[list(keys)]
    if keys != (ROW,):
        labels = labels.cast(pl.String)
    mixed = labels.hash_rows(seed=1).to_numpy() * _FLIP_MIXER
    return np.asarray((mixed >> np.uint64(63)).astype(np.intp))


def refuse_too_many(schema: Schema, role: str, count: int) -> None:
    if count > _LIMITS[role]:
        raise InputError(
            f"{flag(role)} {quoted(schema.roles.names(role))} has more than {_LIMITS[role]:,} "
            f"different values, which is the limit. Choose a coarser column, narrow the rows with "
            f"--where, or turn the role off with {flag(role)} ''."
        )


def no_usable_rows(schema: Schema, model: str | None = None) -> InputError:
    whose = "" if model is None else f" of {model!r}"
    needed = [r for r in CONTEXT_ROLES if schema.roles.names(r) and not ROLES[r].optional]
    also = f", with its {' and '.join(needed)}" if needed else ""
    return InputError(
        f"No row{whose} has both a forecast and an outcome in "
        f"{quoted(schema.roles.names(schema.outcome_role), 3)}{also}. "
        "Check these columns for empty cells, or choose other rows or columns."
    )


def _with_layouts_delay(table: Table, schema: Schema) -> Schema:
    """Unless the user gave one."""
    roles = schema.roles
    if schema.delay or roles.layout not in NAMED or not roles.time:
        return schema
    columns = NAMED[roles.layout].lead_columns(table)
    lead = longest_lead(table, columns, roles.time[0], roles.where) if columns else None
    return schema if lead is None else replace(schema, delay=Delay(lead, from_layout=True))


def _whole(frames: _Frames) -> pl.DataFrame:
    frame = frames.collect()
    return frame if frame[ROW].is_sorted() else frame.sort(ROW)


def _grouped_by_case(schema: Schema, frames: _Frames, locate: Locate) -> tuple[Schema, _Frames]:
    """Find what identifies a case, and bring the rows of each case and cluster into one batch."""
    copies, cluster, time = schema.keys(*_COPIES), schema.keys("cluster"), schema.keys("time")
    if case := schema.keys("case"):
        frames = frames.regroup(case)
        _check_given_case(frames, schema, locate)
        if cluster:
            frames = frames.regroup(cluster)
    elif copies and time:
        # The time will do, alone or with the groups, if each model has at most one row at it.
        frames = frames.regroup(cluster or time)
        for keys in ((*time, *cluster), schema.keys("time", "cluster", "by")):
            if not frames.total(partial(_repeated, keys=(*keys, *copies))):
                case = keys
                break
    elif cluster:
        frames = frames.regroup(cluster)
    for role in ("replicate", *LONG_FORMS):
        if schema.roles.names(role) and not case:
            raise InputError(
                f"With {flag(role)} {schema.roles.names(role)[0]!r}, several rows are about one "
                "event, and nothing tells which. Name the columns that identify an event with "
                f"--case, and that of the forecaster, if there are several, with --model; or turn "
                f"the role off with {flag(role)} ''."
            )
    return replace(schema, case_keys=case), frames


def _check_given_case(frames: _Frames, schema: Schema, locate: Locate) -> None:
    roles = schema.roles
    # Several rows of one case are fine, unless a replicate or a level must be found by its case.
    if (roles.replicate or roles.long_role) and (
        rows := frames.total(partial(_repeated, keys=schema.keys("case", *_COPIES)))
    ):
        raise InputError(
            f"--case {quoted(roles.names('case'))} does not identify an event: {locate(min(rows))} "
            f"have the same case and {' and '.join(filter(roles.names, _COPIES))}. "
            "Add the columns that tell them apart to --case, or name a forecaster's with --model."
        )
    if roles.cluster and (rows := frames.total(partial(_case_in_two_clusters, schema=schema))):
        raise InputError(
            f"One case lies in two clusters, in {locate(min(rows))}. Add the column "
            f"{roles.cluster[0]!r} to --case, or choose a coarser --cluster."
        )


def _repeated(frame: pl.DataFrame, keys: Sequence[str]) -> list[list[int]]:
    """The first pair of rows, if any, that nothing tells apart."""
    frame = frame.select(ROW, *keys).drop_nulls([key for key in keys if not key.startswith("by:")])
    return _first_pair(frame, list(keys))


def _case_in_two_clusters(frame: pl.DataFrame, schema: Schema) -> list[list[int]]:
    """The first pair of rows, if any, of one case in two clusters."""
    keys = schema.keys("cluster", "case")
    pairs = frame.select(ROW, *keys).drop_nulls().unique(keys, keep="first", maintain_order=True)
    return _first_pair(pairs, list(schema.keys("case")))


def _mixed_precisions(
    table: Table, schema: Schema, types: dict[str, ColumnType]
) -> list[tuple[str, str]]:
    """The (forecast, outcome) keys of numbers of which just one is stored as float32."""
    pairs = []
    for track in schema.tracks:
        outcome = f"outcome:{track.outcome[0]}"
        if isinstance(types.get(outcome), Number):
            roles = [role for role in track.columns if ROLES[role].can_tie]
            keys = [f"forecast:{name}" for role in roles for name in track.columns[role]]
            pairs += [(key, outcome) for key in schema.keys("value") or keys]
    is_float32 = {key: table.single_precision(types[key].column) for pair in pairs for key in pair}
    return [pair for pair in pairs if is_float32[pair[0]] != is_float32[pair[1]]]


def _with_ties_restored(frame: pl.DataFrame, pairs: list[tuple[str, str]]) -> pl.DataFrame:
    """As float32, 0.1 is not the 0.1 of a float64, and a tie would count as a miss."""
    restored = {}
    for forecast, outcome in pairs:
        tied = frame[forecast].cast(pl.Float32) == frame[outcome].cast(pl.Float32)
        restored[forecast] = frame[outcome].zip_with(tied.fill_null(False), frame[forecast])
    return frame.with_columns(**restored)


def _first_pair(frame: pl.DataFrame, keys: list[str]) -> list[list[int]]:
    duplicates = frame.filter(frame.select(keys).is_duplicated())
    if duplicates.is_empty():
        return []
    first = duplicates.join(duplicates.head(1), on=keys, how="semi", nulls_equal=True)
    return [first[ROW].sort().head(2).to_list()]


def _copied(column: pl.Series) -> pl.Series:
    """In new memory. Polars shares a column's unless it has to join pieces."""
    if column.name == ROW or column.dtype == pl.String:  # never the caller's memory to change
        return column
    if column.n_chunks() > 1 and column.dtype.is_numeric() and not column.null_count():
        return pl.Series(column.name, array_of(column))
    return pl.concat([column, column.head(1)]).rechunk().head(len(column))


def _chosen(
    frame: pl.DataFrame, among: Callable[[Cases], Bools], to_cases: Callable[[pl.DataFrame], Cases]
) -> pl.DataFrame:
    return frame.filter(among(to_cases(frame)))


def _sampled(
    frame: pl.DataFrame,
    case: tuple[str, ...],
    share: float,
    check: Callable[[pl.DataFrame], object],
) -> pl.DataFrame:
    """Whole cases, each kept by the hash of its keys, or of its row's number."""
    check(frame)  # a bad value is refused whether or not the sample holds it
    hashes = frame.select(case or [ROW]).hash_rows(seed=0).to_numpy()
    return frame.filter(hashes * _SAMPLE_MIXER < share * 2.0**64)
