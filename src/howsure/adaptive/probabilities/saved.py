"""The saved state of live adaptive probabilities. It holds its repair, so one file restores it.

A stream is one model and group. It has a tracker for each track, which is one set of forecast
columns for one output; and its pending forecasts, whose outcomes have yet to count.
"""

from collections import deque
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from howsure.adaptive.probabilities.live import PendingForecast, ProbabilityStream
from howsure.adaptive.probabilities.tracking import BaseRateTracker
from howsure.adaptive.saved import checksum_of, listed
from howsure.common.durations import Unit
from howsure.common.text import Key
from howsure.errors import require
from howsure.repairs.saved.document import RepairDocument
from howsure.validation.documents import Record, SavedFile

WHAT = "state of adaptive probabilities"

_Probability = Annotated[float, Field(ge=0, le=1)]


class _ForecastRecord(Record):
    """The fields of a `PendingForecast`, as JSON."""

    id: int | str
    time: float
    weight: float = Field(ge=0)
    probs: list[list[_Probability | None]]
    outcomes: list[float | None] | None

    @classmethod
    def of(cls, forecast: PendingForecast) -> Self:
        return cls(
            id=forecast.id,
            time=forecast.time,
            weight=forecast.weight,
            probs=[listed(probs) for probs in forecast.probs],
            outcomes=None if forecast.outcomes is None else listed(forecast.outcomes),
        )

    def restored(self, is_due: bool) -> PendingForecast:
        outcomes = None if self.outcomes is None else np.array(self.outcomes, float)
        probs = np.array(self.probs, float)
        return PendingForecast(self.id, self.time, self.weight, probs, outcomes, is_due)


class _TrackerRecord(Record):
    """The state of a `BaseRateTracker`."""

    offsets: list[float]
    learnt: list[list[float]]
    outcomes_seen: int = Field(ge=0, le=2**53)


class ProbabilityStreamRecord(Record):
    """`overdue` has the forecasts that are due: reported and awaiting a batch, or not reported."""

    key: list[str | None]
    trackers: list[_TrackerRecord]
    waiting: list[_ForecastRecord]
    overdue: list[_ForecastRecord]

    @classmethod
    def of(cls, key: Key, stream: ProbabilityStream, unreported: list[PendingForecast]) -> Self:
        trackers = [
            _TrackerRecord(
                offsets=tracker.offsets.tolist(),
                learnt=tracker.learnt.tolist(),
                outcomes_seen=tracker.outcomes_seen,
            )
            for tracker in stream.trackers
        ]
        overdue = stream.ready + [forecast for forecast in unreported if forecast.is_due]
        return cls(
            key=list(key),
            trackers=trackers,
            waiting=list(map(_ForecastRecord.of, stream.waiting)),
            overdue=list(map(_ForecastRecord.of, overdue)),
        )

    def restored(self) -> tuple[ProbabilityStream, list[PendingForecast]]:
        """The stream, and its forecasts that have no outcome yet."""
        trackers = [
            BaseRateTracker(np.array(saved.offsets), np.array(saved.learnt), saved.outcomes_seen)
            for saved in self.trackers
        ]
        waiting = [record.restored(is_due=False) for record in self.waiting]
        overdue = [record.restored(is_due=True) for record in self.overdue]
        ready = [forecast for forecast in overdue if forecast.outcomes is not None]
        unreported = [forecast for forecast in overdue + waiting if forecast.outcomes is None]
        return ProbabilityStream(trackers, deque(waiting), ready), unreported

    def require_consistent(self, tracks: int, classes: int) -> None:
        pending = self.waiting + self.overdue
        outcomes = [record.outcomes for record in pending if record.outcomes is not None]
        counts = {len(self.trackers), *map(len, outcomes), *(len(one.probs) for one in pending)}
        require(counts == {tracks}, "an entry for each forecast")
        sizes = {len(probs) for record in pending for probs in record.probs}
        for tracker in self.trackers:
            sizes |= {len(tracker.offsets), len(tracker.learnt), *map(len, tracker.learnt)}
        require(sizes == {classes}, "a figure for each class")
        true_classes = {outcome for of_forecast in outcomes for outcome in of_forecast}
        require(true_classes <= {None, *range(classes)}, "outcomes among its classes")
        require(all(old.time <= new.time for old, new in pairwise(self.waiting)), "rising times")


class LiveProbabilitiesDocument(SavedFile):
    """The whole file, always of format 3. Its fields are as in `LiveDocument`."""

    howsure: Literal["adaptive probabilities"] = "adaptive probabilities"
    format: int = Field(default=3, ge=3)
    delay: float = Field(ge=0)
    delay_unit: Unit
    calendar: bool | None
    issued: int = Field(ge=0)
    streams: list[ProbabilityStreamRecord]
    repair: RepairDocument
    checksum: int | None = None

    def summed(self) -> Self:
        return self.model_copy(update={"checksum": checksum_of(self)})

    @model_validator(mode="after")
    def _check(self) -> Self:
        schema = self.repair.fitted.schema
        keys = {tuple(stream.key) for stream in self.streams}
        require(len(keys) == len(self.streams), "one stream for each model and group")
        unreported = []
        for stream in self.streams:
            stream.require_consistent(len(schema.tracks), len(schema.spec.labels) or 2)
            pending = stream.waiting + stream.overdue
            unreported += [record.id for record in pending if record.outcomes is None]
        require(len(set(unreported)) == len(unreported), "an id of its own for each forecast")
        require(self.checksum in (None, checksum_of(self)), "the state that it was saved with")
        return self
