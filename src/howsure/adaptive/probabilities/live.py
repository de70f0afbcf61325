"""Probabilities that adapt and are issued one at a time, for one model and group.

They adapt by offsets, the logs of the factors on the classes. A track is one set of forecast
columns, for one output. An outcome falls due once it is `delay` old, and counts once it is both due
and reported.
"""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from howsure.adaptive.live import Id
from howsure.adaptive.probabilities.tracking import BaseRateTracker, can_teach
from howsure.maths.types import Floats


@dataclass(eq=False)
class PendingForecast:
    """An issued forecast whose outcome has yet to count. Its fields are saved."""

    id: Id
    time: float
    weight: float
    probs: Floats  # the repair's own, (tracks, classes)
    outcomes: Floats | None = None  # by track, once reported; NaN where there is nothing to learn
    is_due: bool = False


@dataclass(eq=False)
class ProbabilityStream:
    """`waiting` is in time order, and not yet due. `ready` is due, reported and not yet used."""

    trackers: list[BaseRateTracker]
    waiting: deque[PendingForecast] = field(default_factory=deque)
    ready: list[PendingForecast] = field(default_factory=list)

    def issue(self, forecast: PendingForecast, delay: float) -> Floats:
        """Learn from the outcomes that count by its time. Returns (tracks, classes) offsets."""
        now = forecast.time
        while self.waiting and self.waiting[0].time < now and self.waiting[0].time + delay <= now:
            due = self.waiting.popleft()
            due.is_due = True
            if due.outcomes is not None:
                self.ready.append(due)
        if self.ready:
            self._learn()
        self.waiting.append(forecast)
        return np.array([tracker.offsets for tracker in self.trackers])

    def report(self, forecast: PendingForecast, outcomes: Floats) -> None:
        forecast.outcomes = outcomes
        if forecast.is_due:
            self.ready.append(forecast)

    def _learn(self) -> None:
        """Each track learns if it has a batch. A forecast stays ready until all have used it."""
        probs = np.array([forecast.probs for forecast in self.ready])
        outcomes = np.array([forecast.outcomes for forecast in self.ready])
        weights = np.array([forecast.weight for forecast in self.ready])
        for track, tracker in enumerate(self.trackers):
            batch = can_teach(probs[:, track], outcomes[:, track], weights)
            outcomes[~batch, track] = np.nan
            if batch.sum() >= tracker.batch_size:
                tracker.learn(probs[batch, track], outcomes[batch, track], weights[batch])
                outcomes[:, track] = np.nan
        for forecast, unused in zip(self.ready, outcomes, strict=True):
            forecast.outcomes = unused
        still_useful = ~np.isnan(outcomes).all(axis=1)
        self.ready = [self.ready[index] for index in np.flatnonzero(still_useful)]
