"""The plan of an audit lists the table's models, groups and times, and places each batch in them.

A role says what a column holds. A track is one forecaster's columns for one output. A stratum is a
track's rows of one model: all of them, or, where it is `grouped`, those of one --by group. A case
is one event, which several rows may forecast; `Cases` is a batch of rows. The `clock` lists the
distinct times, or ticks, which are dates if `calendar` holds. A moment is one tick, or a few
neighbouring ones. A block is one of up to 20 periods with about equal rows, over which standard
errors are taken. A layout is another tool's arrangement of files, such as a forecast hub's.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from numbers import Real
from typing import Self, TypeVar

import numpy as np

from howsure.auditing.leg_inputs import LegInputs
from howsure.auditing.results import Group
from howsure.common.durations import DAY
from howsure.common.text import Key, quoted
from howsure.data.cases import Cases
from howsure.data.layouts.registry import NAMED
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.maths.types import Bools, Floats, Ints, Rows
from howsure.stats.sum_index import sum_by
from howsure.stats.time.blocks import TimeBlocks
from howsure.stats.units import Units

# These bound the memory that the series in time take, over all the strata.
_MOST_MOMENTS, _FEWEST_MOMENTS, _MOMENTS_IN_ALL = 20_000, 20, 500_000

_MARGIN = 0.01  # how much worse than a named baseline a model may score, as a share

_Column = TypeVar("_Column", Floats, Ints)


@dataclass(frozen=True, eq=False)
class Plan:
    """How the rows are cut into strata, and what they are judged with.

    `positions` numbers the labels of each of model, replicate and by that is in use, in order.
    Where there is a `clock`, `spans` has the (strata, 2) first and last ticks, with and without
    groups. `delay` is how long an outcome takes, in the units of the times, if that is known.
    """

    schema: Schema
    positions: dict[str, dict[Key, int]] = field(default_factory=dict)
    clock: TimeBlocks | None = None
    spans: dict[bool, Ints] = field(default_factory=dict)
    calendar: bool = False
    unscored_groups: tuple[Key, ...] = ()
    # Weights are divided by the largest, so that their squares neither vanish nor overflow.
    largest_weight: float = 1.0
    remote: bool = False
    has_reference: bool = False
    legs: LegInputs = field(default_factory=LegInputs)
    delay: float | None = None
    baseline: str | None = None
    gates_on_baseline: bool = False  # if the user named it
    margin: float = _MARGIN
    last_outcome: Floats | None = None  # each track's latest time with one

    @cached_property
    def models(self) -> list[str | None]:
        return [model for (model,) in self.positions.get("model", [(None,)])]

    @cached_property
    def forecasters(self) -> list[str | None]:
        """Those whose columns stand side by side, or else the models."""
        side_by_side = dict.fromkeys(track.model for track in self.schema.tracks if track.model)
        return list(side_by_side) or self.models

    def contenders(self, output: str | None) -> list[tuple[int, int]]:
        """The track and the model of each forecaster of an output."""
        return list(product(self._tracks_by_output[output], range(len(self.models))))

    @cached_property
    def _tracks_by_output(self) -> dict[str | None, list[int]]:
        """The positions of the tracks that forecast each output."""
        by_output: dict[str | None, list[int]] = {}
        for index, track in enumerate(self.schema.tracks):
            by_output.setdefault(track.output, []).append(index)
        return by_output

    @property
    def compares_models(self) -> bool:
        """Whether there are several, with a score, and it is known which cases they share."""
        schema = self.schema
        cases_known = schema.case_keys or not schema.roles.model
        return bool(len(self.forecasters) > 1 and schema.forecast_type.main_score and cases_known)

    @property
    def baseline_position(self) -> int | None:
        return None if self.baseline is None else self.forecasters.index(self.baseline)

    def with_baseline(self, baseline: object, margin: object) -> "Plan":
        """The plan, with the forecaster that the others' scores are set against.

        If the user names one, a model fails where its score is shown to be worse by over the share
        `margin`. If `baseline` is None, the layout's usual one is taken, and fails no model. An
        empty name means none.
        """
        if baseline is None or baseline == "":
            if margin is not None:
                raise InputError(
                    "--margin is how much worse than a baseline is allowed. Add --baseline."
                )
            return replace(self, baseline=self._layouts_baseline() if baseline is None else None)
        self._require_comparable(str(baseline))
        margin = _MARGIN if margin is None else margin
        if not (isinstance(margin, Real) and 0 <= float(margin) < np.inf):
            raise InputError(
                f"--margin is {margin!r}. Give a share of the baseline's score, such as 0.01."
            )
        return replace(self, baseline=str(baseline), gates_on_baseline=True, margin=float(margin))

    def _layouts_baseline(self) -> str | None:
        """The forecaster that the layout knows by name as its baseline, if models are compared."""
        layout = self.schema.roles.layout
        if layout not in NAMED or not self.compares_models:
            return None
        return NAMED[layout].baseline_among([name for name in self.forecasters if name])

    def _require_comparable(self, baseline: str) -> None:
        """Refuse a baseline that is not one of several forecasters with scores on common cases."""
        if len(self.forecasters) < 2 or baseline not in self.forecasters:
            remedy = "It needs several: give them side by side, or name their column with --model."
            if len(self.forecasters) > 1:
                remedy = f"Choose among {quoted(self.forecasters)}."
            raise InputError(
                f"--baseline {quoted([baseline])} names none of several forecasters. {remedy}"
            )
        if not self.schema.forecast_type.main_score:
            raise InputError("--baseline compares scores, and this kind has none. Leave it out.")
        if not self.compares_models:
            raise InputError(
                "--baseline needs to know which cases the models have in common. Name the columns "
                "that identify an event with --case."
            )

    @property
    def groupings(self) -> tuple[bool, ...]:
        """The values of `grouped` for which the rows are audited."""
        return (False, True) if "by" in self.positions else (False,)

    def group_count(self, grouped: bool) -> int:
        return len(self.positions["by"]) if grouped else 1

    def strata(self, grouped: bool) -> int:
        """How many one track has. They run over the models, and within each over the groups."""
        return len(self.models) * self.group_count(grouped)

    def group_labels(self, grouped: bool) -> list[Group | None]:
        return self._groups if grouped else [None]

    @cached_property
    def _groups(self) -> list[Group | None]:
        columns = self.schema.roles.names("by")
        return [dict(zip(columns, key, strict=True)) for key in self.positions["by"]]

    def model_and_group(
        self, track: int, grouped: bool, stratum: int
    ) -> tuple[str | None, Group | None]:
        """The name of a stratum's forecaster, and its group's labels (None for the whole table)."""
        model, group = divmod(stratum, self.group_count(grouped))
        return self.schema.tracks[track].model or self.models[model], self.group_labels(grouped)[
            group
        ]

    @cached_property
    def cases_are_days(self) -> bool:
        whole_days = self.clock is not None and self.calendar and not (self.clock.ticks % DAY).any()
        return whole_days and self.schema.time_is_the_case

    @property
    def daily(self) -> bool:
        """Whether most of the times are a day apart."""
        if self.clock is None or not self.calendar:
            return False
        steps = np.diff(self.clock.ticks)
        return bool(2 * (steps == DAY).sum() > len(steps))

    def time_spanned(self, grouped: bool, stratum: int) -> float | None:
        """The length of a stratum's record, with one step for its last time; None without dates."""
        if self.clock is None or not self.calendar:
            return None
        first, last = self.spans[grouped][stratum]
        length = float(self.clock.ticks[last] - self.clock.ticks[first])
        return length + length / (last - first) if last > first else None

    @cached_property
    def block_of_tick(self) -> dict[bool, Ints | None]:
        """Each tick's block, by `grouped`; None where the strata span different times."""
        assert self.clock is not None
        ticks = np.arange(len(self.clock.ticks))
        return {
            grouped: self.clock.blocks(ticks, *spans[0]) if (spans == spans[0]).all() else None
            for grouped, spans in self.spans.items()
        }

    def moment_count(self, grouped: bool) -> int:
        """How many moments time is cut into: one for each tick, or fewer to bound the memory."""
        assert self.clock is not None
        room = _MOMENTS_IN_ALL // (self.strata(grouped) * len(self.schema.tracks))
        return min(len(self.clock.ticks), _MOST_MOMENTS, max(room, _FEWEST_MOMENTS))

    def moments(self, grouped: bool) -> tuple[Floats, Floats]:
        """The first and the last time of each moment."""
        assert self.clock is not None
        ticks, count = self.clock.ticks, self.moment_count(grouped)
        edges = -(-np.arange(count + 1) * len(ticks) // count)  # rounded up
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
    def of(cls, cases: Cases, plan: Plan, timed: bool = True) -> Self:
        """Number each row's model, group, case and cluster; and if `timed`, its tick."""
        roles, times = plan.schema.roles, cases.times if timed else None
        # Without clusters, a case that can recur over time acts as one.
        recurs = roles.time and roles.case and roles.time[0] not in roles.case
        return cls(
            plan,
            model=plan.numbered(cases, "model"),
            group=plan.numbered(cases, "by"),
            case=cases.case_ids,
            cluster=cases.case_ids if recurs and not roles.cluster else cases.cluster_ids,
            tick=plan.clock.position(times) if plan.clock and times is not None else None,
            weights=None
            if cases.weights is None
            else _relative(cases.weights, plan.largest_weight),
        )

    def __getitem__(self, rows: Ints) -> "Positions":
        case, cluster, tick = (at_rows(ids, rows) for ids in (self.case, self.cluster, self.tick))
        model, group, weights = self.model[rows], self.group[rows], at_rows(self.weights, rows)
        return Positions(self.plan, model, group, case, cluster, tick, weights)

    def stratum(self, grouped: bool, rows: Rows) -> Ints:
        model = self.model[rows]
        if not grouped:
            return model
        if "model" not in self.plan.positions:
            return self.group[rows]
        return model * self.plan.group_count(grouped) + self.group[rows]

    def blocks(self, grouped: bool, rows: Rows) -> Ints | None:
        """Each row's block of time. A stratum's blocks divide the span that it has rows in."""
        if self.plan.clock is None or self.tick is None:
            return None
        if (by_tick := self.plan.block_of_tick[grouped]) is not None:
            return by_tick.take(self.tick[rows])
        first, last = self.plan.spans[grouped][self.stratum(grouped, rows)].T
        return self.plan.clock.blocks(self.tick[rows], first, last)

    def common_blocks(self, grouped: bool, rows: Rows) -> Ints | None:
        """Each row's block of time, over the span of all its group's models, to pair their rows."""
        if self.plan.clock is None or self.tick is None:
            return None
        spans = self.plan.spans[grouped].reshape(len(self.plan.models), -1, 2)
        group = self.group[rows] if grouped else 0
        first, last = spans[:, :, 0].min(axis=0), spans[:, :, 1].max(axis=0)
        return self.plan.clock.blocks(self.tick[rows], first[group], last[group])

    def units(self, grouped: bool, rows: Rows, layer: Ints | None = None, layers: int = 1) -> Units:
        """The rows' strata, cases, clusters, blocks and moments, by which their values are summed.

        Standard errors need those sums, since rows in one case, cluster or block may be correlated.
        Where several tracks are summed together, each is a `layer` with strata of its own.
        """
        size, stratum = self.plan.strata(grouped), self.stratum(grouped, rows)
        units = Units.of(
            size * layers,
            stratum if layer is None else stratum + size * layer,
            at_rows(self.weights, rows),
            at_rows(self.case, rows),
            at_rows(self.cluster, rows),
            self.blocks(grouped, rows),
        )
        if self.plan.clock is None or self.tick is None:
            return units
        count = self.plan.moment_count(grouped)
        moment = self.tick[rows] * count
        moment //= len(self.plan.clock.ticks)
        return replace(units, moment=moment, moment_count=count)

    def units_by_grouping(self, rows: Rows, layer: Ints | None, layers: int) -> dict[bool, Units]:
        """`units` for the whole table and, if there are any, for its groups."""
        whole = self.units(False, rows, layer, layers)
        if True not in self.plan.groupings:
            return {False: whole}
        in_groups = self.units(True, rows, layer, layers)
        return {False: replace(whole, in_groups=in_groups), True: in_groups}

    def count(self, grouped: bool, chosen: Bools) -> Floats:
        """The chosen rows in each stratum. Those that lack a model or a group are in none."""
        rows = np.flatnonzero(chosen)
        rows = rows[self.model[rows] >= 0]
        if grouped:
            rows = rows[self.group[rows] >= 0]
        return sum_by(self.stratum(grouped, rows), None, self.plan.strata(grouped))


def _relative(weights: Floats, largest: float) -> Floats:
    """Over the largest. One too small to square is raised, so that its row still counts."""
    return np.where(weights > 0, np.maximum(weights / largest, 1e-150), weights)


def at_rows(column: _Column | None, rows: Rows) -> _Column | None:
    return None if column is None else column[rows]
