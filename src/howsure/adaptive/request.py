"""What is asked of intervals that adapt, whether a log is replayed or they are issued live.

An interval adapts by its stretch: 0 gives the repair's static interval, and more widens it. A track
is one set of forecast columns, for one output. A joint band must hold all of a model's outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.adaptive.log import delay_of
from howsure.adaptive.notices import of_streams
from howsure.adaptive.stretch import StretchableBands
from howsure.common.durations import Duration
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request, require_ability
from howsure.repairs.model import RepairModel


@dataclass(frozen=True)
class AdaptiveRequest:
    """The tracks of a set share one stretch. Each is a set alone, except in a joint band."""

    request: Request
    delay: Duration  # from a row's time until its outcome is known
    track_sets: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, fitted: RepairModel, request: Request, delay: object) -> Self:
        require_ability(fitted, "AdaptiveIntervals", "Use AdaptiveProbabilities.", Ability.NUMBER)
        if request.quantiles:
            raise InputError(
                "--adapt steers intervals, and --quantile would stay static. For a quantile that "
                "adapts, ask for one bound with --side upper and --level."
            )
        wait = delay_of(delay)
        sets: dict[str | int | None, list[int]] = {}
        for index, track in enumerate(fitted.schema.tracks):
            sets.setdefault(track.model if request.joint else index, []).append(index)
        return cls(request, wait, tuple(map(tuple, sets.values())))

    @property
    def level(self) -> float:
        return float(self.request.level)

    def set_of(self, track: int) -> int:
        """The position of the set that this track is in."""
        return next(index for index, tracks in enumerate(self.track_sets) if track in tracks)

    def stretchable_bands(self, repaired: Repaired) -> list[StretchableBands]:
        """For each track, the static intervals of these rows, ready to be stretched."""
        level, side, joint = self.request.level, self.request.side, self.request.joint
        tracks = range(len(repaired.fitted.schema.tracks))
        by_track = [StretchableBands(repaired.bands(track, level, side, joint)) for track in tracks]
        for bands in by_track:
            if len(rows := np.flatnonzero(bands.lacks_scale)):
                (key,) = repaired.cases.groups("model", "by")[rows[:1]].counts()
                raise InputError(
                    f"The fitted errors{of_streams([key])} are all zero, so intervals that adapt "
                    "have no scale for their steps. Refit with rows that have errors, or with "
                    "coarser groups, or use the static intervals."
                )
        return by_track

    def needed_stretches(
        self, bands: Sequence[StretchableBands], outcomes: Sequence[Floats]
    ) -> Floats:
        """(sets, rows): the least stretch that holds all of a set's known outcomes."""
        by_track = [
            track_bands.needed_stretch(outcome)
            for track_bands, outcome in zip(bands, outcomes, strict=True)
        ]
        return np.array(
            [np.fmax.reduce([by_track[track] for track in tracks]) for tracks in self.track_sets]
        )
