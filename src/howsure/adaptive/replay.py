"""Adaptive intervals for a whole log: replay it in time order, then add columns in its own order.

An interval adapts by its stretch: 0 gives the repair's static interval, and more widens it. An
outcome's needed stretch is the least that would have held it. A track is one set of forecast
columns, for one output, and the tracks of a set share a stretch. A stream is the rows of one model
and group. Each stream has a stretch for each set.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from howsure.adaptive.log import (
    delay_of,
    nothing_to_adapt_from,
    read_log,
    streams_in_time_order,
    times_of,
)
from howsure.adaptive.notices import (
    hindsight_by_scores,
    hindsight_by_time,
    limit_notices,
    of_streams,
)
from howsure.adaptive.probabilities.replay import extend_following_outcomes
from howsure.adaptive.request import AdaptiveRequest
from howsure.adaptive.stretch import StretchableBands
from howsure.adaptive.tracking import replay, schedule
from howsure.common.text import Key, counted
from howsure.data.cases import Cases
from howsure.data.columns.names import fill_in
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats, Ints
from howsure.repairs.applying.apply import Usage, extend
from howsure.repairs.applying.new_rows import for_new_rows
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request
from howsure.repairs.conformal.bands import Side
from howsure.repairs.model import RepairModel
from howsure.roles import Roles
from howsure.tables.batches import ROW, Batches
from howsure.tables.table import Table


@dataclass(eq=False)
class AdaptivelyRepaired(Repaired):
    """A batch of repaired rows, whose intervals take the stretches of a finished replay.

    `stretches` is (sets, rows) for the whole table's `row_numbers`, which are in rising order.
    """

    adaptive: AdaptiveRequest
    row_numbers: Ints = field(repr=False)
    stretches: Floats = field(repr=False)

    def intervals(
        self, track: int, level: Fraction, side: Side, joint: bool
    ) -> tuple[Floats, Floats, Floats]:
        """The median, and the lower and upper bounds."""
        in_batch = self.cases.row_numbers
        # A search is faster within the batch's own span of the table.
        first, stop = np.searchsorted(self.row_numbers, [in_batch.min(), in_batch.max() + 1])
        positions = first + np.searchsorted(self.row_numbers[first:stop], in_batch)
        stretch = self.stretches[self.adaptive.set_of(track)].take(positions, mode="clip")
        lower, upper = StretchableBands(self.bands(track, level, side, joint)).bounds(stretch)
        return np.clip(self.medians(track), lower, upper), lower, upper


def timed(fitted: RepairModel, column: object, columns: Sequence[str]) -> RepairModel:
    """The repair with a time role: the column given, else the fit's, else one of a usual name."""
    time = Roles.of({"time": column}).time or fitted.schema.roles.time
    if not time:
        guess_nothing_else = Roles(outcome=(), mean=("",), model=(), replicate=(), case=())
        time = fill_in(guess_nothing_else, columns).names("time")
    if len(time) != 1:
        raise InputError("--adapt replays the rows in time order. Name one column with --time.")
    return replace(fitted, schema=fitted.schema.with_roles(time=time))


def refuse_without_adapt(delay: object, time: object = None) -> None:
    if delay is not None or time is not None:
        given = "--time" if delay is None else "--delay"
        raise InputError(f"{given} is for forecasts that adapt. Add --adapt, or leave it out.")


def refuse_with_adapt(base_rate: object) -> None:
    if base_rate is not None:
        raise InputError(
            "--adapt learns the base rate from the outcomes, and --base-rate states it. Give one."
        )


def extend_adaptively(
    fitted: RepairModel,
    last_time: str | None,
    table: Table,
    request: Request,
    delay: object,
    time: object,
    wide: bool = False,
) -> tuple[Batches[pl.DataFrame], Usage, list[str]]:
    """The table with its adaptive forecasts, counts of how the repair was used, and notices.

    `last_time` is the latest that the repair was fitted on. `wide` is for a table made from arrays.
    A few numbers for each row are held in memory; the table itself may stream.
    """
    delay_of(delay)  # the first thing that a user is told is missing
    time_in_fit = fitted.schema.roles.time
    fitted = timed(fitted, time, table.columns)
    if not wide and fitted.schema.roles.time != time_in_fit:
        last_time = None  # it is of another column, so it cannot be compared
    if fitted.schema.can(Ability.PROBABILITIES):
        return extend_following_outcomes(fitted, last_time, table, request, delay, wide)
    adaptive = AdaptiveRequest.of(fitted, request, delay)
    schema = for_new_rows(fitted.schema, wide, "outcome", "time", "weight")
    figures = partial(_figures_for_replay, fitted, adaptive, with_scores=not last_time)
    log = read_log(table, schema).map(figures).collect()
    if not log[ROW].is_sorted():
        log = log.sort(ROW)
    replayed = _replay_streams(log, adaptive)

    notices = list(limit_notices(replayed.extremes))
    if last_time:
        notices += hindsight_by_time(last_time, log["time"].to_numpy(), "intervals")
    else:
        notices += hindsight_by_scores(fitted, request, log["score"].to_numpy())
    if unreachable := int(log["past_limits"].sum()):
        notices.append(
            f"The outcome is past the repair's floor or ceiling in {counted(unreachable, 'row')}, "
            "where no interval can reach it. Fit again with another --floor or --ceiling."
        )
    if replayed.static_streams:
        whose = of_streams(replayed.static_streams)
        which = "some output's" if len(adaptive.track_sets) > 1 else "the"
        notices.append(f"No outcome{whose} was due in time, so {which} intervals are static there.")
    if schema.long_form:
        notices.append("Only the intervals adapt. The repaired quantiles are static.")

    repaired = partial(
        AdaptivelyRepaired,
        adaptive=adaptive,
        row_numbers=log[ROW].to_numpy(),
        stretches=replayed.stretches,
    )
    batches, usage = extend(fitted, table, request, wide, repaired)
    return batches, usage, notices


def _needed_column(track_set: int) -> str:
    return f"needed:{track_set}"


def _figures_for_replay(
    fitted: RepairModel, adaptive: AdaptiveRequest, cases: Cases, with_scores: bool
) -> pl.DataFrame:
    """Each row's model and group labels, then its number, and then what the replay needs.

    That is its time (∞ for none), each set's needed stretch, whether an outcome is past the
    repair's limits, any weight, and if asked the first output's conformity score.
    """
    bands = adaptive.stretchable_bands(Repaired(fitted, cases))
    figures = {"time": times_of(cases, adaptive.delay)}
    for track_set, needed in enumerate(adaptive.needed_stretches(bands, cases.outcomes)):
        figures[_needed_column(track_set)] = needed
    past_limits = [
        (outcome < limits.floor) | (outcome > limits.ceiling)
        for limits, outcome in zip(fitted.limits, cases.outcomes, strict=True)
    ]
    figures["past_limits"] = np.any(past_limits, axis=0)
    if with_scores:
        static = bands[0].bands
        figures["score"] = static.band.scores(cases.outcomes[0], static.limits)["upper"]
    if cases.weights is not None:
        figures["weight"] = np.nan_to_num(cases.weights)
    labels = cases.groups("model", "by").labels().to_dict()
    return pl.DataFrame(labels | {ROW: cases.row_numbers} | figures)


class _ReplayedLog(NamedTuple):
    stretches: Floats  # (sets, rows), in the table's order
    extremes: dict[Key, Floats]  # each stream's least and most stretch
    static_streams: list[Key]  # in which some set had no outcome to adapt from


def _replay_streams(log: pl.DataFrame, adaptive: AdaptiveRequest) -> _ReplayedLog:
    """Track the stretches of each stream apart. `log` is made by `_figures_for_replay`."""
    times = log["time"].to_numpy()
    weights = log["weight"].to_numpy() if "weight" in log.columns else np.ones(len(times))
    sets = range(len(adaptive.track_sets))
    needed_by_set = [log[_needed_column(track_set)].to_numpy() for track_set in sets]
    stretches = np.zeros((len(sets), len(times)))
    extremes, static_streams, any_adapted = {}, [], False
    for key, rows in streams_in_time_order(log, times):
        due_count, steps = schedule(times[rows], weights[rows], adaptive.delay.length)
        adapted = []
        for track_set in sets:
            needed = needed_by_set[track_set][rows]
            stretches[track_set, rows] = replay(needed, due_count, steps, adaptive.level)
            adapted.append(not np.isnan(needed[: due_count[-1]]).all())
        any_adapted |= any(adapted)
        if not all(adapted):
            static_streams.append(key)
        extremes[key] = np.array([stretches[:, rows].min(), stretches[:, rows].max()])
    if not any_adapted:
        raise nothing_to_adapt_from("outcome of a finite interval", adaptive.delay)
    return _ReplayedLog(stretches, extremes, static_streams)
