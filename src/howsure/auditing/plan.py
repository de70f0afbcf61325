"""The first pass: find the models, groups, replicates and blocks of time that rows fall into."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from howsure.auditing.results import Group
from howsure.data.cases import Batch, keys_of
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.limits import MAX_GROUPS, MAX_MODELS, MAX_REPLICATES, MAX_RESULTS
from howsure.maths.types import Bools, Floats
from howsure.roles import flag
from howsure.stats.summary import Keyed, Sums
from howsure.stats.time_blocks import TimeBlocks
from howsure.tables.batches import Batches

_PLACING = ("model", "replicate", "time", "cluster", "weight")
_LIMITS = {"model": MAX_MODELS, "replicate": MAX_REPLICATES, "by": MAX_GROUPS}


@dataclass(frozen=True, eq=False)
class Plan:
    """A stratum is one model's rows: all of them, or those of one group.

    `groups` has a row for each group, with its first and last time where there is a clock.
    """

    schema: Schema
    case: tuple[str, ...]
    models: tuple[str | None, ...]
    replicates: tuple[str, ...]
    groups: pl.DataFrame | None
    clock: TimeBlocks | None
    calendar: bool
    unscored_groups: tuple[str, ...] = ()
    # Weights are divided by the largest, so that their squares neither vanish nor overflow.
    heaviest: float = 1.0

    @property
    def views(self) -> tuple[bool, ...]:
        """Whether each way of cutting the rows into strata is by group."""
        return (False,) if self.groups is None else (False, True)

    def group_count(self, grouped: bool) -> int:
        return self.groups.height if grouped and self.groups is not None else 1

    def strata(self, grouped: bool) -> int:
        return len(self.models) * self.group_count(grouped)

    def group_labels(self, grouped: bool) -> list[Group | None]:
        if not grouped or self.groups is None:
            return [None]
        columns = self.schema.roles.names("by")
        rows = self.groups.select(keys_of(self.schema, "by")).rows()
        return [dict(zip(columns, row, strict=True)) for row in rows]


def placed(frame: pl.DataFrame, case: tuple[str, ...]) -> Bools:
    """The rows that have every value that places them among the evidence, and some weight."""
    known = np.ones(frame.height, dtype=bool)
    for key in (*_PLACING, *case):
        if key in frame.columns and not key.startswith("by:") and frame[key].null_count():
            known &= frame[key].is_not_null().to_numpy()
    if "weight" in frame.columns:
        known &= frame["weight"].to_numpy() > 0
    if "time" in frame.columns:
        known &= np.isfinite(times_of(frame))
    return known


def times_of(frame: pl.DataFrame) -> Floats:
    return frame["time"].to_physical().cast(pl.Float64).to_numpy()


def make_plan(schema: Schema, case: tuple[str, ...], batches: Batches[Batch]) -> Plan:
    roles = schema.roles
    if not (roles.model or roles.replicate or roles.by or roles.time or roles.weight):
        return Plan(schema, case, (None,), (), None, None, False)
    found = batches.total(partial(_survey, schema=schema, case=case))
    listed = {role: found[role].frame() for role in _LIMITS if role in found}
    for role, frame in listed.items():
        refuse_too_many(schema, role, frame.height)
    if not found["rows"]:
        raise no_usable_rows(schema)
    groups = listed.get("by")
    if groups is not None:
        keys = keys_of(schema, "by")
        as_numbers = [(pl.col(key).cast(pl.Float64, strict=False), pl.col(key)) for key in keys]
        groups = groups.sort([part for pair in as_numbers for part in pair], nulls_last=True)
    plan = Plan(
        schema,
        case,
        tuple(listed["model"]["model"]) if roles.model else (None,),
        tuple(listed["replicate"]["replicate"]) if roles.replicate else (),
        groups,
        found.get("clock"),
        bool(found["calendar"]),
        () if groups is None else _unscored(found["skipped"].frame(), groups),
        max(found["heaviest"], default=1.0),
    )
    results = plan.strata(grouped=True) * len(schema.tracks) * max(len(schema.spec.labels), 1)
    if results > MAX_RESULTS:
        raise InputError(
            f"Groups × models × outputs × classes comes to {results:,}; the limit is "
            f"{MAX_RESULTS:,}. Use coarser groups, or audit a part at a time with --where."
        )
    return plan


def _unscored(skipped: pl.DataFrame, groups: pl.DataFrame) -> tuple[str, ...]:
    lost = skipped.join(
        groups, on=skipped.columns, how="anti", nulls_equal=True, maintain_order="left"
    )
    return tuple(", ".join(value or "(empty)" for value in row) for row in lost.rows())


def no_usable_rows(schema: Schema, model: str | None = None) -> InputError:
    whose = "" if model is None else f" of {model!r}"
    needed = [role for role in (*_PLACING, "case") if schema.roles.names(role)]
    also = f", with its {' and '.join(needed)}" if needed else ""
    return InputError(
        f"No row{whose} has both a forecast and an outcome in "
        f"{', '.join(map(repr, schema.roles.names('outcome')[:3]))}{also}. "
        "Check these columns for empty cells, or choose other rows or columns."
    )


def _survey(batch: Batch, schema: Schema, case: tuple[str, ...]) -> Sums:
    usable = np.zeros(batch.frame.height, dtype=bool)
    stated = np.zeros(batch.frame.height, dtype=bool)
    for forecast, outcome in zip(batch.forecasts, batch.outcomes, strict=True):
        present = forecast.stated
        usable |= present & ~np.isnan(outcome)
        stated |= present
    usable &= placed(batch.frame, case)
    groups = keys_of(schema, "by")
    kept = [key for key in (*_PLACING, *groups) if key in batch.frame.columns]
    frame = batch.frame.select(kept).filter(usable)
    found = Sums(rows=frame.height, calendar=0, heaviest=[])
    if schema.roles.weight and frame.height:
        found["heaviest"] = [frame["weight"].max()]
    if schema.roles.model:
        # A model with forecasts and no usable row is listed too, so that the audit can say so.
        models = batch.frame.select("model").filter(stated).drop_nulls()
        found["model"] = Keyed.of(models, ["model"])
    if schema.roles.replicate:
        found["replicate"] = Keyed.of(frame.select("replicate"), ["replicate"])
    times = pl.Series(times_of(frame)) if schema.roles.time else pl.lit(0.0)
    if schema.roles.time:
        found["clock"] = TimeBlocks.of(times_of(frame))
        found["calendar"] = int(frame["time"].dtype.is_temporal())
    if groups:
        spans = frame.select(groups).with_columns(first=times, last=times)
        found["by"] = Keyed.of(spans, groups, first="min", last="max")
        found["skipped"] = Keyed.of(batch.frame.select(groups).filter(~usable), groups)
    for role in _LIMITS.keys() & found.keys():
        refuse_too_many(schema, str(role), found[role].pieces[0].height)
    return found


def refuse_too_many(schema: Schema, role: str, count: int) -> None:
    if count > _LIMITS[role]:
        raise InputError(
            f"{flag(role)} {', '.join(schema.roles.names(role))} has more than {_LIMITS[role]:,} "
            f"different values, which is the limit. Choose a coarser column, narrow the rows with "
            f"--where, or turn the role off with {flag(role)} ''."
        )
