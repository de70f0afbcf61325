"""Adaptive intervals for a whole log: replay it in time order, then add its columns in its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial

import numpy as np
import polars as pl

from howsure.adaptive import hindsight
from howsure.adaptive.tracking import LEAST, MOST, Stretchable, replay, schedule
from howsure.auditing.plan import times_of
from howsure.data.cases import Batch, Locate, bind, cells_for, keys_of
from howsure.data.dataset import CONTEXT, read_rows
from howsure.data.groups import Groups
from howsure.data.schema import Schema
from howsure.data.usual_names import fill_in
from howsure.errors import InputError
from howsure.maths.types import Floats, Ints
from howsure.monitoring.durations import Duration
from howsure.repairs.apply import NEEDED, Usage, extend, for_new_rows
from howsure.repairs.conformal import Side
from howsure.repairs.model import RepairModel
from howsure.repairs.outputs import NumberRepair
from howsure.repairs.repaired import Repaired
from howsure.repairs.requests import Request, require_family
from howsure.repairs.story import Story
from howsure.roles import Roles
from howsure.tables.batches import ROW, Batches
from howsure.tables.table import Table
from howsure.text import Key, counted, key_names


@dataclass(frozen=True)
class Steering:
    """What is asked for. A lane is the tracks that share a stretch: one, or a joint band's."""

    request: Request
    delay: Duration
    lanes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, fitted: RepairModel, request: Request, delay: object) -> "Steering":
        remedy = "Watch it with `howsure monitor`, and refit after an alarm."
        require_family(fitted, "--adapt", remedy, NumberRepair)
        if request.quantiles:
            raise InputError(
                "--adapt steers intervals, and --quantile would stay static. For a quantile that "
                "adapts, ask for one bound with --side upper and --level."
            )
        if delay is None:
            raise InputError(
                "--adapt needs --delay: how long after a row's time its outcome is known, as in "
                "--delay 1d. Too short a delay would let intervals use what was not yet known."
            )
        lanes: dict[object, list[int]] = {}
        for index, track in enumerate(fitted.schema.tracks):
            lanes.setdefault(track.model if request.joint else index, []).append(index)
        return cls(request, Duration.of(delay, "--delay"), tuple(map(tuple, lanes.values())))

    def lane_of(self, track: int) -> int:
        return next(index for index, lane in enumerate(self.lanes) if track in lane)

    def outputs(self, repaired: Repaired) -> list[Stretchable]:
        asked = self.request.level, self.request.side, self.request.joint
        tracks = range(len(repaired.fitted.schema.tracks))
        outputs = [Stretchable(repaired.bands(track, *asked)) for track in tracks]
        for output in outputs:
            if len(rows := np.flatnonzero(output.scaleless)):
                frame, keys = repaired.batch.frame, stream_keys(repaired.fitted.schema)
                key = tuple(frame[column][int(rows[0])] for column in keys)
                raise InputError(
                    f"The fitted errors{_of([key])} are all zero, so intervals that adapt have "
                    "no scale for their steps. Refit with rows that have errors, or with coarser "
                    "groups, or use the static intervals."
                )
        return outputs

    def needed(self, outputs: Sequence[Stretchable], outcomes: Sequence[Floats]) -> Floats:
        """(lanes, rows): the least stretch that holds all of a lane's outcomes."""
        each = [output.needed(outcome) for output, outcome in zip(outputs, outcomes, strict=True)]
        return np.array([np.max([each[track] for track in lane], axis=0) for lane in self.lanes])


@dataclass(frozen=True, eq=False)
class Steered(Repaired):
    """`stretches` is (lanes, rows) for the table's `rows`, which are in rising order."""

    steering: Steering
    rows: Ints = field(repr=False)
    stretches: Floats = field(repr=False)

    def intervals(
        self, track: int, level: Fraction, side: Side, joint: bool
    ) -> tuple[Floats, Floats, Floats]:
        ids = self.batch.frame[ROW].to_numpy()
        near = slice(*np.searchsorted(self.rows, [ids.min(), ids.max() + 1]))
        own = np.searchsorted(self.rows[near], ids) + near.start
        stretch = self.stretches[self.steering.lane_of(track)].take(own, mode="clip")
        lower, upper = Stretchable(self.bands(track, level, side, joint)).bounds(stretch)
        return np.clip(self.medians(track), lower, upper), lower, upper


def stream_keys(schema: Schema) -> list[str]:
    """Each model and each group is steered by its own outcomes."""
    return ["model"] * bool(schema.roles.model) + keys_of(schema, "by")


def _of(keys: list[Key]) -> str:
    return f" of {key_names(keys)}" if any(keys) else ""


def cap_notices(reached: dict[Key, Floats]) -> Iterator[str]:
    """From each stream's stretches, or just their extremes."""
    for cap, end, covering in ((MOST, "widest", "less"), (LEAST, "narrowest", "more")):
        if keys := [key for key, stretches in reached.items() if cap in stretches]:
            yield (
                f"Intervals{_of(keys)} reached the {end} that adapting allows, where they can "
                f"cover {covering} than stated. Refit on recent rows."
            )


def timed(fitted: RepairModel, column: object, columns: Sequence[str]) -> RepairModel:
    """The repair with a time role: the column given, else the fit's, else one of a usual name."""
    roles = fitted.schema.roles
    given = Roles.of({"time": column}).time or roles.time
    others = Roles(outcome=(), mean=("",), model=(), replicate=(), case=())
    if len(time := given or fill_in(others, columns).names("time")) != 1:
        raise InputError("--adapt replays the rows in time order. Name one column with --time.")
    return replace(fitted, schema=replace(fitted.schema, roles=replace(roles, time=time)))


def refuse_without_adapt(delay: object, time: object = None) -> None:
    if delay is not None or time is not None:
        given = "--time" if delay is None else "--delay"
        raise InputError(f"{given} is for intervals that adapt. Add --adapt, or leave it out.")


def extend_adaptively(
    fitted: RepairModel,
    story: Story,
    table: Table,
    request: Request,
    delay: object,
    time: object,
    wide: bool = False,
) -> tuple[Batches[pl.DataFrame], Usage, list[str]]:
    """As `extend`, with notices. A few numbers a row are held; the table itself may stream."""
    steering = Steering.of(fitted, request, delay)
    clock, fitted = fitted.schema.roles.time, timed(fitted, time, table.columns)
    last = story.last_time if wide or fitted.schema.roles.time == clock else None
    schema = for_new_rows(fitted.schema, wide)
    context = [*NEEDED, "outcome", "time", "weight"]
    try:
        cells = cells_for(table, schema, context)
    except InputError as error:
        weights = ", weights" * bool(schema.roles.weight)
        raise InputError(
            f"--adapt needs the log's times{weights} and outcomes. {error.message}"
        ) from None
    if schema.long_form:
        placing = ("replicate", "case" if schema.roles.case else "cluster")
        batches = read_rows(
            table, schema, [r for r in CONTEXT if r in (*context, *placing)]
        ).batches()
    else:
        batches = table.read(cells).map(partial(bind, schema=schema, locate=table.locate))
    log = batches.map(partial(_evidence, fitted, steering, table.locate, not last)).collect()
    log = log if log[ROW].is_sorted() else log.sort(ROW)
    stretches, reached, static = _replayed(log, stream_keys(schema), steering)
    placed = partial(Steered, steering=steering, rows=log[ROW].to_numpy(), stretches=stretches)
    notices = list(cap_notices(reached))
    if last:
        notices += hindsight.by_time(last, log["time"].to_numpy())
    else:
        notices += hindsight.by_scores(fitted, request, log["score"].to_numpy())
    if beyond := int(log["beyond"].sum()):
        notices.append(
            f"The outcome is past the repair's floor or ceiling in {counted(beyond, 'row')}, where "
            "no interval can reach it. Fit again with another --floor or --ceiling."
        )
    if static:
        whose = _of(static)
        which = "some output's" if len(steering.lanes) > 1 else "the"
        notices.append(f"No outcome{whose} was due in time, so {which} intervals are static there.")
    if schema.long_form:
        notices.append("Only the intervals adapt. The repaired quantiles are static.")
    return *extend(fitted, table, steering.request, wide, placed), notices


def _evidence(
    fitted: RepairModel, steering: Steering, locate: Locate, scored: bool, batch: Batch
) -> pl.DataFrame:
    frame, times = batch.frame, times_of(batch.frame)
    stated = np.any([forecast.present for forecast in batch.forecasts], axis=0)
    if len(timeless := np.flatnonzero(stated & ~np.isfinite(times))):
        raise InputError(
            f"The column {fitted.schema.roles.names('time')[0]!r} is empty in "
            f"{counted(len(timeless), 'row')} or more, first in "
            f"{locate([frame[ROW][int(timeless[0])]])}. With --adapt every forecast needs a time."
        )
    if np.isfinite(times).any():
        steering.delay.require_suits(frame["time"].dtype.is_temporal(), "--delay")
    outputs = steering.outputs(Repaired(fitted, batch))
    needed = steering.needed(outputs, batch.outcomes)
    columns = {f"needed:{lane}": values for lane, values in enumerate(needed)}
    pairs = zip(fitted.limits, batch.outcomes, strict=True)
    columns["beyond"] = np.any([(y < floor) | (y > ceiling) for (floor, ceiling), y in pairs], 0)
    if scored:
        columns["score"] = hindsight.scores_of(outputs[0].bands, batch.outcomes[0])
    if batch.weights is not None:
        columns["weight"] = np.nan_to_num(batch.weights)
    kept = frame.select(ROW, *stream_keys(fitted.schema))
    return kept.with_columns(time=np.where(np.isfinite(times), times, np.inf), **columns)


def _in_time_order(
    log: pl.DataFrame, keys: list[str], times: Floats
) -> Iterator[tuple[Key, Ints | slice]]:
    """Each stream's rows that have a time. A log that is one stream in order is not copied."""
    if not keys and np.isfinite(times[-1]) and (times[1:] >= times[:-1]).all():
        yield (), slice(None)
        return
    for key, rows in (Groups.of(log, keys).rows() if keys else {(): np.arange(len(times))}).items():
        if len(rows := rows[np.isfinite(times[rows])]):
            yield key, rows[np.argsort(times[rows], kind="stable")]


def _replayed(
    log: pl.DataFrame, keys: list[str], steering: Steering
) -> tuple[Floats, dict[Key, Floats], list[Key]]:
    """Each lane's stretch for each row, each stream's extremes, and those with a static lane."""
    times = log["time"].to_numpy()
    weights = log["weight"].to_numpy() if "weight" in log.columns else np.ones(len(times))
    needed = [log[f"needed:{lane}"].to_numpy() for lane in range(len(steering.lanes))]
    stretches, static, moved = np.zeros((len(needed), len(times))), [], False
    reached = {}
    for key, rows in _in_time_order(log, keys, times):
        due, steps = schedule(times[rows], weights[rows], steering.delay.length)
        learnt = [not np.isnan(lane[rows][: due[-1]]).all() for lane in needed]
        moved |= any(learnt)
        static += [key] * (not all(learnt))
        for lane, own in zip(needed, stretches, strict=True):
            own[rows] = replay(lane[rows], due, steps, float(steering.request.level))
        reached[key] = np.array([stretches[:, rows].min(), stretches[:, rows].max()])
    if not moved:
        raise InputError(
            f"No outcome of a finite interval is {steering.delay} older than a later row, so there "
            "is nothing to adapt from. Give the whole log with its past outcomes, check --delay, "
            "or leave out --adapt."
        )
    return stretches, reached, static
