"""Adaptive intervals for a whole log: replay it in time order, then add its columns in its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial

import numpy as np
import polars as pl

from howsure.adaptive.tracking import LEAST, MOST, Stretchable, replay, schedule
from howsure.common.durations import Duration, time_of
from howsure.common.text import Key, counted, key_names
from howsure.data.cases import Cases
from howsure.data.columns.binding import column_types
from howsure.data.columns.names import fill_in
from howsure.data.dataset import Dataset
from howsure.data.groups import Groups
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats, Ints
from howsure.repairs.applying.apply import Usage, extend
from howsure.repairs.applying.new_rows import for_new_rows
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request, require_ability
from howsure.repairs.conformal.bands import Bands, Side
from howsure.repairs.model import RepairModel
from howsure.roles import Roles
from howsure.tables.batches import ROW, Batches
from howsure.tables.table import Table


@dataclass(frozen=True)
class Steering:
    """What is asked for. A lane is the tracks that share a stretch: one, or a joint band's."""

    request: Request
    delay: Duration
    lanes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, fitted: RepairModel, request: Request, delay: object) -> "Steering":
        remedy = "Watch it with `howsure monitor`, and refit after an alarm."
        require_ability(fitted, "--adapt", remedy, Ability.NUMBER)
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
                (key,) = repaired.cases.groups("model", "by")[rows[:1]].counts()
                raise InputError(
                    f"The fitted errors{_of([key])} are all zero, so intervals that adapt have "
                    "no scale for their steps. Refit with rows that have errors, or with coarser "
                    "groups, or use the static intervals."
                )
        return outputs

    def needed(self, outputs: Sequence[Stretchable], outcomes: Sequence[Floats]) -> Floats:
        """(lanes, rows): the least stretch that holds all of a lane's outcomes."""
        each = [output.needed(outcome) for output, outcome in zip(outputs, outcomes, strict=True)]
        return np.array([np.fmax.reduce([each[track] for track in lane]) for lane in self.lanes])


@dataclass(eq=False)
class Steered(Repaired):
    """`stretches` is (lanes, rows) for the table's `rows`, which are in rising order."""

    steering: Steering
    rows: Ints = field(repr=False)
    stretches: Floats = field(repr=False)

    def intervals(
        self, track: int, level: Fraction, side: Side, joint: bool
    ) -> tuple[Floats, Floats, Floats]:
        ids = self.cases.row_numbers
        near = slice(*np.searchsorted(self.rows, [ids.min(), ids.max() + 1]))
        own = np.searchsorted(self.rows[near], ids) + near.start
        stretch = self.stretches[self.steering.lane_of(track)].take(own, mode="clip")
        lower, upper = Stretchable(self.bands(track, level, side, joint)).bounds(stretch)
        return np.clip(self.medians(track), lower, upper), lower, upper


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
    return replace(fitted, schema=fitted.schema.with_roles(time=time))


def refuse_without_adapt(delay: object, time: object = None) -> None:
    if delay is not None or time is not None:
        given = "--time" if delay is None else "--delay"
        raise InputError(f"{given} is for intervals that adapt. Add --adapt, or leave it out.")


def extend_adaptively(
    fitted: RepairModel,
    last_time: str | None,
    table: Table,
    request: Request,
    delay: object,
    time: object,
    wide: bool = False,
) -> tuple[Batches[pl.DataFrame], Usage, list[str]]:
    """As `extend`, with notices. A few numbers a row are held; the table itself may stream."""
    steering = Steering.of(fitted, request, delay)
    clock, fitted = fitted.schema.roles.time, timed(fitted, time, table.columns)
    last = last_time if wide or fitted.schema.roles.time == clock else None
    schema = for_new_rows(fitted.schema, wide, "outcome", "time", "weight")
    try:
        types = column_types(table, schema)
    except InputError as error:
        weights = ", weights" * bool(schema.roles.weight)
        raise InputError(
            f"--adapt needs the log's times{weights} and outcomes. {error.message}"
        ) from None
    if schema.long_form:
        batches = Dataset.read(table, schema).batches
    else:  # no row needs another, so none is moved
        batches = table.read(types).map(partial(Cases.of, schema=schema, locate=table.locate))
    log = batches.map(partial(_evidence, fitted, steering, not last)).collect()
    log = log if log[ROW].is_sorted() else log.sort(ROW)
    stretches, reached, static = _replayed(log, steering)
    placed = partial(Steered, steering=steering, rows=log[ROW].to_numpy(), stretches=stretches)
    notices = list(cap_notices(reached))
    if last:
        notices += _hindsight_by_time(last, log["time"].to_numpy())
    else:
        notices += _hindsight_by_scores(fitted, request, log["score"].to_numpy())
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


def _evidence(fitted: RepairModel, steering: Steering, scored: bool, cases: Cases) -> pl.DataFrame:
    """Each row's model and group, then its number and the few figures that the replay needs."""
    times = cases.values("time")[:, 0]
    stated = np.any([forecast.present for forecast in cases.forecasts], axis=0)
    if len(timeless := np.flatnonzero(stated & ~np.isfinite(times))):
        raise InputError(
            f"The column {fitted.schema.roles.names('time')[0]!r} is empty in "
            f"{counted(len(timeless), 'row')} or more, first in {cases.locate(timeless[:1])}. "
            "With --adapt every forecast needs a time."
        )
    if np.isfinite(times).any():
        steering.delay.require_suits(cases.calendar, "--delay")
    outputs = steering.outputs(Repaired(fitted, cases))
    needed = steering.needed(outputs, cases.outcomes)
    columns = {f"needed:{lane}": values for lane, values in enumerate(needed)}
    pairs = zip(fitted.limits, cases.outcomes, strict=True)
    columns["beyond"] = np.any([(y < floor) | (y > ceiling) for (floor, ceiling), y in pairs], 0)
    if scored:
        columns["score"] = _scores_of(outputs[0].bands, cases.outcomes[0])
    if cases.weights is not None:
        columns["weight"] = np.nan_to_num(cases.weights)
    keys = cases.groups("model", "by").labels().to_dict() | {ROW: cases.row_numbers}
    return pl.DataFrame(keys | {"time": np.where(np.isfinite(times), times, np.inf)} | columns)


def _in_time_order(
    log: pl.DataFrame, keys: list[str], times: Floats
) -> Iterator[tuple[Key, Ints | slice]]:
    """Each stream's rows that have a time. A log that is one stream in order is not copied."""
    if not keys and np.isfinite(times[-1]) and (times[1:] >= times[:-1]).all():
        yield (), slice(None)
        return
    for key, rows in Groups.of(log, keys).rows().items():
        if len(rows := rows[np.isfinite(times[rows])]):
            yield key, rows[np.argsort(times[rows], kind="stable")]


def _replayed(log: pl.DataFrame, steering: Steering) -> tuple[Floats, dict[Key, Floats], list[Key]]:
    """Each lane's stretch for each row, each stream's extremes, and those with a static lane."""
    keys, times = log.columns[: log.columns.index(ROW)], log["time"].to_numpy()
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


_SO = "so their intervals use hindsight and flatter it. Judge it on later rows alone."
_FEWEST_SCORES = 15


def _hindsight_by_time(last: str, times: Floats) -> Iterator[str]:
    if early := int((times <= time_of(last, "The fit's last time")[0]).sum()):
        yield (
            f"The repair was fitted on rows up to {last}, and the log has "
            f"{counted(early, 'row')} from then or before, {_SO}"
        )


def _scores_of(bands: Bands, outcome: Floats) -> Floats:
    return bands.band.scores(outcome, bands.limits)["upper"]


def _hindsight_by_scores(fitted: RepairModel, request: Request, scores: Floats) -> Iterator[str]:
    """For a fit with no times. A repair holds its rows' scores, and here they all come again."""
    scores = np.sort(scores)
    for part in fitted.parts:
        table = part.outputs[0].start(fitted.schema.spec, request.level, request.side)[1].upper
        saved, counts = np.unique(table.scores, return_counts=True)
        found = scores.searchsorted(saved, "right") - scores.searchsorted(saved)
        # A long log of rounded numbers holds any score, but then it holds far more of them.
        if len(saved) >= _FEWEST_SCORES and (found >= counts).all() and found.sum() < 1.2 * table.n:
            yield f"The log holds rows that the repair was fitted on, {_SO}"
            return
