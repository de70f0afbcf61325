"""Place a batch's rows in their strata and units of evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import polars as pl

from howsure.auditing.plan import Plan, placed, times_of
from howsure.data.cases import Batch, keys_of
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.time_blocks import BLOCKS
from howsure.stats.units import Level, Units

Rows = Ints | slice
Column = TypeVar("Column", Ints, Floats)


@dataclass(frozen=True, eq=False)
class Placement:
    """For each row of a batch, its position in the plan's lists, or −1 where it has none.

    `case` and `cluster` are numbers that mean something within the batch only.
    """

    plan: Plan
    known: Bools
    model: Ints
    group: Ints
    replicate: Ints | None
    case: Ints | None
    cluster: Ints | None
    tick: Ints | None
    weights: Floats | None

    @classmethod
    def of(cls, batch: Batch, plan: Plan) -> Self:
        frame, roles = batch.frame, plan.schema.roles
        model = group = np.zeros(frame.height, dtype=np.intp)
        if roles.model:
            model = _positions(frame, pl.DataFrame({"model": plan.models}))
        if plan.groups is not None:
            group = _positions(frame, plan.groups.select(keys_of(plan.schema, "by")))
        replicates = pl.DataFrame({"replicate": plan.replicates})
        return cls(
            plan,
            placed(frame, plan.case),
            model,
            group,
            _positions(frame, replicates) if roles.replicate else None,
            numbered(frame, plan.case) if plan.case else None,
            numbered(frame, ["cluster"]) if roles.cluster else None,
            plan.clock.position(times_of(frame)) if plan.clock else None,
            None if batch.weights is None else batch.weights / plan.heaviest,
        )

    def stratum(self, grouped: bool, rows: Rows) -> Ints:
        model = self.model[rows]
        return model * self.plan.group_count(grouped) + self.group[rows] if grouped else model

    def blocks(self, grouped: bool, rows: Rows) -> Ints | None:
        clock, groups = self.plan.clock, self.plan.groups
        if clock is None or self.tick is None:
            return None
        if not grouped or groups is None:
            return clock.blocks(self.tick[rows])
        # A group is cut over its own stretch of time, or a year of ten would have two blocks.
        first, last = (clock.position(groups[end].to_numpy()) for end in ("first", "last"))
        return clock.blocks(self.tick[rows], first[self.group[rows]], last[self.group[rows]])

    def units(self, grouped: bool, rows: Rows) -> Units:
        return self.gather(
            self.plan.strata(grouped),
            self.stratum(grouped, rows),
            take(self.weights, rows),
            take(self.case, rows),
            take(self.crossing, rows),
            self.blocks(grouped, rows),
        )

    @property
    def crossing(self) -> Ints | None:
        """The clusters. Without any, a case that can recur over time acts as one."""
        roles = self.plan.schema.roles
        recurs = roles.time and roles.case and roles.time[0] not in roles.case
        return self.case if self.cluster is None and recurs else self.cluster

    @staticmethod
    def gather(
        size: int,
        stratum: Ints,
        weights: Floats | None,
        case: Ints | None,
        cluster: Ints | None,
        block: Ints | None,
    ) -> Units:
        levels = {"case": Level.of(stratum, case)}
        if cluster is not None:
            levels["cluster"] = Level.of(stratum, cluster)
            if block is not None:
                levels["cell"] = Level.of(stratum, cluster * BLOCKS + block)
        return Units(size, stratum, weights, levels, block)


def take(column: Column | None, rows: Rows) -> Column | None:
    return None if column is None else column[rows]


def rows_where(chosen: Bools) -> Rows:
    """A slice where every row is chosen, so that nothing is copied."""
    return slice(None) if chosen.all() else np.flatnonzero(chosen)


def _positions(frame: pl.DataFrame, listed: pl.DataFrame) -> Ints:
    joined = frame.select(listed.columns).join(
        listed.with_row_index("position"),
        on=listed.columns,
        how="left",
        nulls_equal=True,
        maintain_order="left",
    )
    return joined["position"].cast(pl.Int64).fill_null(-1).to_numpy().astype(np.intp, copy=False)


def numbered(frame: pl.DataFrame, keys: Sequence[str]) -> Ints:
    """For each row, the position of the first row with the same keys."""
    rows = frame.select(keys).with_row_index("position")
    first = rows.select(pl.col("position").first().over(keys))
    return first.to_series().to_numpy().astype(np.intp)
