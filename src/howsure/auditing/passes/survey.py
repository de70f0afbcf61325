"""A survey of the rows finds their models, groups and times, from which an audit is planned.

A role says what a column holds. A track is one forecaster's columns for one output. A stratum is a
track's rows of one model: all of them, or, where it is `grouped`, those of one --by group. `Cases`
is a batch of rows. The `clock` lists the distinct times, or ticks, which may be `calendar` dates.
"""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from howsure.auditing.plan import Plan
from howsure.common.limits import MAX_RESULTS
from howsure.common.text import Key
from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import no_usable_rows, refuse_too_many
from howsure.data.groups import Spans, in_order
from howsure.data.left_out import last_outcome_times
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.maths.types import Floats, Ints
from howsure.stats.sums import Additive, SumsByKey
from howsure.stats.time.blocks import TimeBlocks

_NUMBERED_ROLES = ("model", "replicate", "by")


@dataclass(frozen=True, eq=False)
class Survey(Additive):
    """What the rows that can be scored hold. Each list has an entry for each batch.

    `labels` counts those of each numbered role, and `spans` has each stratum's first and last time.
    """

    rows: int
    calendar_batches: int
    labels: SumsByKey[str, Counter[Key]]
    groups_of_skipped_rows: Counter[Key]
    largest_weights: list[float]
    last_outcomes: list[Floats]
    clock: TimeBlocks | None
    spans: SumsByKey[bool, Spans]

    @classmethod
    def of(cls, batch: Cases) -> Self:
        """One batch's labels, times and largest weight, from the rows that can be scored.

        Those have a forecast and an outcome for some output, and are `placed`: they have their
        model, time and so on, and a positive weight.
        """
        roles = batch.schema.roles
        stated = np.array([forecast.stated for forecast in batch.forecasts])
        usable = (stated & ~np.isnan(batch.outcomes)).any(axis=0) & batch.placed
        used, labels = batch[rows_where(usable)], SumsByKey[str, Counter[Key]]()
        for role in filter(roles.names, _NUMBERED_ROLES):
            if role == "model":
                # One with forecasts and no usable row is listed too, so that the audit can say so.
                labels[role] = batch.groups(role)[np.flatnonzero(stated.any(axis=0))].counts()
                del labels[role][None,]
            else:
                labels[role] = used.groups(role).counts()
            refuse_too_many(batch.schema, role, len(labels[role]))
        clock, spans = None, SumsByKey[bool, Spans]()
        if used.times is not None:
            clock = TimeBlocks.of(used.times)
            spans[False] = used.groups("model").spans(used.times)
            if roles.by:
                spans[True] = used.groups("model", "by").spans(used.times)
        skipped_groups = Counter[Key]()
        if roles.by and len(used) < len(batch):
            skipped_groups = batch.groups("by")[~usable].counts()
        return cls(
            rows=len(used),
            calendar_batches=int(batch.calendar),
            labels=labels,
            groups_of_skipped_rows=skipped_groups,
            largest_weights=[used.weights.max()] if used.weights is not None and len(used) else [],
            last_outcomes=[last_outcome_times(batch)],
            clock=clock,
            spans=spans,
        )

    def plan(self, blank: Plan) -> Plan:
        """The blank plan, filled in with these rows' models, groups and times.

        It is refused if no row is usable, or if there would be more results than can be held.
        """
        schema, calendar = blank.schema, bool(self.calendar_batches)
        if not self.rows:
            raise no_usable_rows(schema)
        positions = {}
        for role, labels in self.labels.items():
            refuse_too_many(schema, role, len(labels))
            positions[role] = {key: index for index, key in enumerate(in_order(labels))}
        groups = positions.get("by", {})
        plan = replace(
            blank,
            positions=positions,
            clock=self.clock,
            calendar=calendar,
            delay=schema.checked_delay(calendar=calendar),
            unscored_groups=tuple(key for key in self.groups_of_skipped_rows if key not in groups),
            largest_weight=max(self.largest_weights, default=1.0),
            last_outcome=np.max(self.last_outcomes, axis=0),
        )
        classes = max(len(schema.spec.labels), 1)
        results = plan.strata(plan.groupings[-1]) * len(schema.tracks) * classes
        if results > MAX_RESULTS:
            raise InputError(
                f"Groups × models × outputs × classes comes to {results:,}; the limit is "
                f"{MAX_RESULTS:,}. Use coarser groups, or audit a part at a time with --where."
            )
        spans = {grouped: _ticks_spanned(plan, by, grouped) for grouped, by in self.spans.items()}
        return replace(plan, spans=spans)


def needs_survey(schema: Schema) -> bool:
    """Whether any column gives a model, replicate, group, time or weight."""
    return bool(schema.keys(*_NUMBERED_ROLES, "time", "weight"))


def _ticks_spanned(plan: Plan, times: Spans, grouped: bool) -> Ints:
    """Each stratum's first and last time, as positions among the ticks, shaped (strata, 2)."""
    assert plan.clock is not None
    models = plan.positions.get("model", [()])
    groups = plan.positions["by"] if grouped else [()]
    backwards = plan.clock.ticks[[-1, 0]]  # for a stratum with no rows: it widens no other's span
    spans = [times.get(model + group, backwards) for model, group in product(models, groups)]
    return plan.clock.position(np.array(spans))
