"""The first pass finds the models, groups and blocks of time; each batch is then placed in them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from howsure.auditing.results import Group
from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import Dataset, no_usable_rows, refuse_too_many
from howsure.data.groups import in_order
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.limits import MAX_RESULTS
from howsure.maths.types import Bools, Floats, Ints, Rows
from howsure.stats.summary import Sums, sum_by
from howsure.stats.terms import Units
from howsure.stats.time_blocks import TimeBlocks
from howsure.text import Key

_LISTED = ("model", "replicate", "by")


@dataclass(frozen=True, eq=False)
class Plan:
    """A stratum is one model's rows: all of them, or those of one group.

    `positions` numbers the labels of each of model, replicate and by that is in use, in order.
    `spans` is (groups, 2): the first and the last tick of each, where there is a clock.
    """

    schema: Schema
    positions: dict[str, dict[Key, int]] = field(default_factory=dict)
    clock: TimeBlocks | None = None
    spans: Ints | None = None
    calendar: bool = False
    unscored_groups: tuple[Key, ...] = ()
    # Weights are divided by the largest, so that their squares neither vanish nor overflow.
    heaviest: float = 1.0
    remote: bool = False
    has_reference: bool = False

    @cached_property
    def models(self) -> list[str | None]:
        return [model for (model,) in self.positions.get("model", [(None,)])]

    @property
    def views(self) -> tuple[bool, ...]:
        """Whether each way of cutting the rows into strata is by group."""
        return (False, True) if "by" in self.positions else (False,)

    def group_count(self, grouped: bool) -> int:
        return len(self.positions["by"]) if grouped else 1

    def strata(self, grouped: bool) -> int:
        return len(self.models) * self.group_count(grouped)

    def group_labels(self, grouped: bool) -> list[Group | None]:
        if not grouped:
            return [None]
        columns = self.schema.roles.names("by")
        return [dict(zip(columns, key, strict=True)) for key in self.positions["by"]]

    def numbered(self, cases: Cases, role: str) -> Ints:
        """Each row's position among the role's labels: −1 if it has none, 0 if none are in use."""
        if role not in self.positions:
            return np.zeros(len(cases), dtype=np.intp)
        return cases.groups(role).among(self.positions[role])


@dataclass(frozen=True, eq=False)
class Positions:
    """Where each row of a batch lies in the plan.

    `case` and `cluster` are numbers that mean something within the batch only.
    """

    plan: Plan
    model: Ints
    group: Ints
    case: Ints | None
    cluster: Ints | None
    tick: Ints | None
    weights: Floats | None

    @classmethod
    def of(cls, cases: Cases, plan: Plan) -> Self:
        roles, times = plan.schema.roles, cases.times
        # Without clusters, a case that can recur over time acts as one.
        recurs = roles.time and roles.case and roles.time[0] not in roles.case
        return cls(
            plan,
            plan.numbered(cases, "model"),
            plan.numbered(cases, "by"),
            cases.case_ids,
            cases.case_ids if recurs and not roles.cluster else cases.cluster_ids,
            plan.clock.position(times) if plan.clock and times is not None else None,
            None if cases.weights is None else cases.weights / plan.heaviest,
        )

    def stratum(self, grouped: bool, rows: Rows) -> Ints:
        model = self.model[rows]
        return model * self.plan.group_count(grouped) + self.group[rows] if grouped else model

    def blocks(self, grouped: bool, rows: Rows) -> Ints | None:
        clock, spans = self.plan.clock, self.plan.spans
        if clock is None or self.tick is None:
            return None
        if not grouped or spans is None:
            return clock.blocks(self.tick[rows])
        # A group is cut over its own stretch of time, or a year of ten would have two blocks.
        group = self.group[rows]
        return clock.blocks(self.tick[rows], spans[group, 0], spans[group, 1])

    def units(self, grouped: bool, rows: Rows) -> Units:
        return Units.of(
            self.plan.strata(grouped),
            self.stratum(grouped, rows),
            take(self.weights, rows),
            take(self.case, rows),
            take(self.cluster, rows),
            self.blocks(grouped, rows),
        )

    def count(self, grouped: bool, chosen: Bools) -> Floats:
        """The chosen rows in each stratum, of those that have one."""
        rows = np.flatnonzero(chosen)
        rows = rows[(self.model[rows] >= 0) & ((self.group[rows] >= 0) | (not grouped))]
        return sum_by(self.stratum(grouped, rows), None, self.plan.strata(grouped))


def take(column: Any, rows: Rows) -> Any:
    return None if column is None else column[rows]


def make_plan(dataset: Dataset, has_reference: bool) -> Plan:
    schema = dataset.schema
    plan = Plan(schema, remote=dataset.batches.remote, has_reference=has_reference)
    if not schema.keys(*_LISTED, "time", "weight"):
        return plan
    found = dataset.total(_survey)
    if not found["rows"]:
        raise no_usable_rows(schema)
    positions = {}
    for role in filter(schema.roles.names, _LISTED):
        refuse_too_many(schema, role, len(found[role]))
        positions[role] = {key: index for index, key in enumerate(in_order(found[role]))}
    clock, groups = found.get("clock"), positions.get("by", {})
    plan = replace(
        plan,
        positions=positions,
        clock=clock,
        spans=clock.position(np.array([found["by"][g] for g in groups]))
        if clock and groups
        else None,
        calendar=bool(found["calendar"]),
        unscored_groups=tuple(key for key in found.get("skipped", ()) if key not in groups),
        heaviest=max(found["heaviest"], default=1.0),
    )
    results = plan.strata(plan.views[-1]) * len(schema.tracks) * max(len(schema.spec.labels), 1)
    if results > MAX_RESULTS:
        raise InputError(
            f"Groups × models × outputs × classes comes to {results:,}; the limit is "
            f"{MAX_RESULTS:,}. Use coarser groups, or audit a part at a time with --where."
        )
    return plan


def _survey(cases: Cases) -> Sums:
    roles = cases.schema.roles
    stated = np.array([forecast.stated for forecast in cases.forecasts])
    usable = (stated & ~np.isnan(cases.outcomes)).any(axis=0) & cases.placed
    used = cases[rows_where(usable)]
    found = Sums(rows=len(used), calendar=int(cases.calendar), heaviest=[])
    if used.weights is not None and len(used):
        found["heaviest"] = [used.weights.max()]
    if roles.model:
        # A model with forecasts and no usable row is listed too, so that the audit can say so.
        found["model"] = cases.groups("model")[np.flatnonzero(stated.any(axis=0))].counts()
        del found["model"][None,]
    if roles.replicate:
        found["replicate"] = used.groups("replicate").counts()
    if used.times is not None:
        found["clock"] = TimeBlocks.of(used.times)
    if roles.by:
        found["by"] = used.groups("by").spans(
            np.zeros(len(used)) if used.times is None else used.times
        )
        found["skipped"] = cases.groups("by")[~usable].counts()
    for role in filter(roles.names, _LISTED):
        refuse_too_many(cases.schema, role, len(found[role]))
    return found
