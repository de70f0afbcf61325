"""Quantile tracking for intervals that are issued one at a time, for one model and group.

The state is a stretch: 0 gives the static conformal interval, and more widens it. It is an array,
since outputs that are not in a joint band each have their own. An outcome falls due once it is
`delay` old. It moves the stretch when it is both due and reported: up for a miss, down for a hit.
"""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from howsure.adaptive.stretch import StretchableBands
from howsure.adaptive.tracking import LEAST_STRETCH, MOST_STRETCH, step_sizes, stretch_updates
from howsure.data.schema import Limits
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band, Bands, Side

Id = int | str


@dataclass(eq=False)
class PendingInterval:
    """An issued interval whose outcome has yet to move the stretch. Its fields are saved."""

    id: Id
    time: float
    weight: float
    weight_before: float  # the total of all the intervals issued before it
    behind: int  # how many intervals of earlier times were not yet due at its time
    stretch: Floats  # at which it was issued
    bands: Floats  # its static interval, as `band_figures` gives it
    needed: Floats | None = None  # the least stretch that holds its outcome, once reported
    step: float | None = None  # once it is due

    def stretchable_bands(self, side: Side, limits: tuple[Limits, ...]) -> list[StretchableBands]:
        """The inverse of `band_figures`. `limits` has each output's floor and ceiling."""
        by_output = []
        for figures, output_limits in zip(self.bands, limits, strict=True):
            lower, upper, unit, below, above, scale = figures[:, None]
            bands = Bands(Band(lower, upper, unit), below, above, side, output_limits, scale.copy)
            by_output.append(StretchableBands(bands))
        return by_output


def band_figures(by_output: list[StretchableBands]) -> Floats:
    """One row's static intervals as plain numbers, shaped (outputs, 6).

    They are the band's lower end, upper end and unit of error, the conformal thresholds below and
    above it, and the scale of the conformity scores.
    """
    static = [output.bands for output in by_output]
    figures = [[*bands.band, bands.below, bands.above, bands.scale] for bands in static]
    return np.array(figures)[:, :, 0]


@dataclass(eq=False)
class QuantileTracker:
    """`waiting` is in time order, and not yet due. `late` was reported after it fell due."""

    stretch: Floats
    weight: float = 0.0  # the total of all the intervals issued
    waiting: deque[PendingInterval] = field(default_factory=deque)
    late: list[PendingInterval] = field(default_factory=list)

    def issue(
        self, id: Id, time: float, weight: float, bands: Floats, delay: float, level: float
    ) -> PendingInterval:
        """Move the stretch by every outcome that counts by this time, and issue one more at it."""
        for due in [*self.late, *self._pop_due(time, delay)]:
            assert due.step is not None
            if due.needed is not None:
                update = stretch_updates(due.needed, due.stretch, due.step, level)
                self.stretch = self.stretch + update  # a new array: issued intervals hold the old
        self.stretch = np.clip(self.stretch, LEAST_STRETCH, MOST_STRETCH)
        self.late = []
        same_time_as_last = self.waiting and self.waiting[-1].time == time
        behind = self.waiting[-1].behind if same_time_as_last else len(self.waiting)
        interval = PendingInterval(id, time, weight, self.weight, behind, self.stretch, bands)
        self.waiting.append(interval)
        self.weight += weight
        return interval

    def report(self, interval: PendingInterval, needed: Floats) -> None:
        """Record the least stretch that holds an interval's outcome."""
        interval.needed = needed
        if interval.step is not None:
            self.late.append(interval)

    def _pop_due(self, now: float, delay: float) -> list[PendingInterval]:
        """Take the intervals that are now due out of `waiting`, and set their steps."""
        due = []
        while self.waiting:
            oldest = self.waiting[0]
            if oldest.time >= now or oldest.time + delay > now:
                break
            weight_ahead = self.weight - oldest.weight_before
            unit_step = float(step_sizes(weight_ahead, len(self.waiting), oldest.behind))
            while self.waiting and self.waiting[0].time == oldest.time:
                interval = self.waiting.popleft()
                interval.step = unit_step * interval.weight
                due.append(interval)
        return due
