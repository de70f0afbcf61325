"""The first pass finds the models, groups and blocks of time; each batch is then placed in them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from howsure.auditing.results import Group
from howsure.common.durations import Duration
from howsure.common.limits import MAX_RESULTS
from howsure.common.text import Key, quoted
from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import Dataset, no_usable_rows, refuse_too_many
from howsure.data.groups import in_order
from howsure.data.left_out import last_outcome_times
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.maths.types import Bools, Floats, Ints, Rows
from howsure.stats.summary import Sums, sum_by
from howsure.stats.terms import Units
from howsure.stats.time_blocks import TimeBlocks

_LISTED = ("model", "replicate", "by")
_MOST_MOMENTS, _FEWEST_MOMENTS, _MOMENTS_IN_ALL = 20_000, 20, 500_000


@dataclass(frozen=True, eq=False)
class Plan:
    """A stratum is one model's rows: all of them, or those of one group.

    `positions` numbers the labels of each of model, replicate and by that is in use, in order.
    `spans` has each view's (strata, 2) first and last ticks, where there is a clock. `delay` is how
    long an outcome takes, in the units of the times, if the user says.
    """

    schema: Schema
    positions: dict[str, dict[Key, int]] = field(default_factory=dict)
    clock: TimeBlocks | None = None
    spans: dict[bool, Ints] = field(default_factory=dict)
    calendar: bool = False
    unscored_groups: tuple[Key, ...] = ()
    # Weights are divided by the largest, so that their squares neither vanish nor overflow.
    heaviest: float = 1.0
    remote: bool = False
    has_reference: bool = False
    delay: float | None = None
    baseline: str | None = None
    last_outcome: Floats | None = None  # each track's latest time with one

    @cached_property
    def models(self) -> list[str | None]:
        return [model for (model,) in self.positions.get("model", [(None,)])]

    @cached_property
    def forecasters(self) -> list[str | None]:
        """Those side by side, or else the models."""
        return list(dict.fromkeys(t.model for t in self.schema.tracks if t.model)) or self.models

    @property
    def baseline_position(self) -> int | None:
        return None if self.baseline is None else self.forecasters.index(self.baseline)

    def judged_with(self, delay: Duration | None, baseline: object) -> "Plan":
        if delay is not None:
            if self.clock is None:
                raise InputError("--delay is a length of time, and the rows have none. Add --time.")
            delay.require_suits(self.calendar, "--delay")
        named = self.forecasters
        if baseline is not None and (len(named) < 2 or str(baseline) not in named):
            choice = (
                f"Choose among {quoted(named)}."
                if len(named) > 1
                else (
                    "It needs several: give them side by side, or name their column with --model."
                )
            )
            raise InputError(
                f"--baseline {quoted([baseline])} names none of several forecasters. {choice}"
            )
        if baseline is not None and not self.schema.forecast_type.main_score:
            raise InputError("--baseline compares scores, and this kind has none. Leave it out.")
        if baseline is not None and self.schema.roles.model and not self.schema.case_keys:
            raise InputError(
                "--baseline needs to know which cases the models have in common. Name the columns "
                "that identify an event with --case."
            )
        return replace(
            self,
            delay=None if delay is None else delay.length,
            baseline=None if baseline is None else str(baseline),
        )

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

    def moment_count(self, grouped: bool) -> int:
        """A moment is one time, or as few neighbouring ones as memory allows."""
        assert self.clock is not None
        room = _MOMENTS_IN_ALL // (self.strata(grouped) * len(self.schema.tracks))
        return min(len(self.clock.ticks), _MOST_MOMENTS, max(room, _FEWEST_MOMENTS))

    def moments(self, grouped: bool) -> tuple[Floats, Floats]:
        """The first and the last time of each."""
        assert self.clock is not None
        ticks, count = self.clock.ticks, self.moment_count(grouped)
        edges = -(-np.arange(count + 1) * len(ticks) // count)
        return ticks[edges[:-1]], ticks[edges[1:] - 1]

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
            None if cases.weights is None else _scaled(cases.weights, plan.heaviest),
        )

    def stratum(self, grouped: bool, rows: Rows) -> Ints:
        model = self.model[rows]
        return model * self.plan.group_count(grouped) + self.group[rows] if grouped else model

    def blocks(self, grouped: bool, rows: Rows) -> Ints | None:
        """Each stratum is cut over its own stretch, or a year of ten would have two blocks."""
        if self.plan.clock is None or self.tick is None:
            return None
        spans = self.plan.spans[grouped]
        own = spans[0] if (spans == spans[0]).all() else spans[self.stratum(grouped, rows)].T
        return self.plan.clock.blocks(self.tick[rows], *own)

    def common_blocks(self, grouped: bool, rows: Rows) -> Ints | None:
        """Cut over the stretch of all the models in a group, so that their rows can be paired."""
        if self.plan.clock is None or self.tick is None:
            return None
        spans = self.plan.spans[grouped].reshape(len(self.plan.models), -1, 2)
        group = self.group[rows] if grouped else 0
        first, last = spans[:, :, 0].min(axis=0), spans[:, :, 1].max(axis=0)
        return self.plan.clock.blocks(self.tick[rows], first[group], last[group])

    def units(self, grouped: bool, rows: Rows, layer: Ints | None = None, layers: int = 1) -> Units:
        """Each `layer` of a stack of tracks has strata of its own."""
        size, stratum = self.plan.strata(grouped), self.stratum(grouped, rows)
        units = Units.of(
            size * layers,
            stratum if layer is None else stratum + size * layer,
            take(self.weights, rows),
            take(self.case, rows),
            take(self.cluster, rows),
            self.blocks(grouped, rows),
        )
        if self.plan.clock is None or self.tick is None:
            return units
        count = self.plan.moment_count(grouped)
        moment = self.tick[rows] * count // len(self.plan.clock.ticks)
        return replace(units, moment=moment, moments=count)

    def count(self, grouped: bool, chosen: Bools) -> Floats:
        """The chosen rows in each stratum, of those that have one."""
        rows = np.flatnonzero(chosen)
        rows = rows[(self.model[rows] >= 0) & ((self.group[rows] >= 0) | (not grouped))]
        return sum_by(self.stratum(grouped, rows), None, self.plan.strata(grouped))


def _scaled(weights: Floats, heaviest: float) -> Floats:
    """A weight too small to square beside the heaviest still makes its row count in a group."""
    return np.where(weights > 0, np.maximum(weights / heaviest, 1e-150), weights)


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
        calendar=bool(found["calendar"]),
        unscored_groups=tuple(key for key in found.get("skipped", ()) if key not in groups),
        heaviest=max(found["heaviest"], default=1.0),
        last_outcome=np.max(found["last_outcome"], axis=0),
    )
    results = plan.strata(plan.views[-1]) * len(schema.tracks) * max(len(schema.spec.labels), 1)
    if results > MAX_RESULTS:
        raise InputError(
            f"Groups × models × outputs × classes comes to {results:,}; the limit is "
            f"{MAX_RESULTS:,}. Use coarser groups, or audit a part at a time with --where."
        )
    return replace(plan, spans={view: _spans(plan, found, view) for view in plan.views if clock})


def _spans(plan: Plan, found: Sums, grouped: bool) -> Ints:
    assert plan.clock is not None
    labels = [plan.positions.get(role, [()]) for role in ("model", "by")[: 1 + grouped]]
    backwards = plan.clock.ticks[[-1, 0]]  # for a stratum with no rows: it widens no other's
    spans = [found["spans", grouped].get(sum(key, ()), backwards) for key in product(*labels)]
    return plan.clock.position(np.array(spans))


def _survey(cases: Cases) -> Sums:
    roles = cases.schema.roles
    stated = np.array([forecast.stated for forecast in cases.forecasts])
    usable = (stated & ~np.isnan(cases.outcomes)).any(axis=0) & cases.placed
    used = cases[rows_where(usable)]
    found = Sums(rows=len(used), calendar=int(cases.calendar), heaviest=[])
    found["last_outcome"] = [last_outcome_times(cases)]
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
        found["spans", False] = used.groups("model").spans(used.times)
        if roles.by:
            found["spans", True] = used.groups("model", "by").spans(used.times)
    if roles.by:
        found["by"] = used.groups("by").counts()
        found["skipped"] = cases.groups("by")[~usable].counts()
    for role in filter(roles.names, _LISTED):
        refuse_too_many(cases.schema, role, len(found[role]))
    return found
