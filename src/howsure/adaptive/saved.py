"""The saved state of live adaptive intervals. It holds its repair, so one file restores it.

A stream is one model and group. Its state is its stretches, by which intervals are widened, and its
pending intervals: those whose outcomes have yet to move a stretch. They are due after the delay.
"""

import json
from collections import deque
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from howsure.adaptive.live import PendingInterval, QuantileTracker
from howsure.adaptive.tracking import LEAST_STRETCH, MOST_STRETCH
from howsure.common.durations import Unit
from howsure.common.text import Key
from howsure.errors import require
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Side
from howsure.repairs.saved.document import RepairDocument
from howsure.validation.documents import Number, Record, SavedFile, crc32

WHAT = "state of adaptive intervals"

_Stretch = Annotated[float, Field(ge=LEAST_STRETCH, le=MOST_STRETCH)]
_Figures = list[Number | None]


def listed(values: Floats) -> _Figures:
    """With None for NaN. `np.array(figures, float)` turns it back."""
    return [None if np.isnan(value) else value for value in values.tolist()]


def checksum_of(document: SavedFile) -> int:
    """The CRC-32 of a live state, since a changed digit leaves a file well formed."""
    state = json.dumps(document.model_dump(exclude={"repair", "checksum"}), sort_keys=True)
    return crc32([state])


class _PendingRecord(Record):
    """The fields of a `PendingInterval`, as JSON."""

    id: int | str
    time: float
    weight: float = Field(ge=0)
    weight_before: float = Field(ge=0)
    behind: int = Field(ge=0, le=2**53)
    stretch: list[_Stretch]
    bands: list[Annotated[_Figures, Field(min_length=6, max_length=6)]]
    needed: _Figures | None
    step: float | None = Field(ge=0)

    @classmethod
    def of(cls, interval: PendingInterval) -> Self:
        arrays = {
            "stretch": interval.stretch.tolist(),
            "bands": [listed(figures) for figures in interval.bands],
            "needed": None if interval.needed is None else listed(interval.needed),
        }
        return cls(**vars(interval) | arrays)

    def restored(self) -> PendingInterval:
        return PendingInterval(
            self.id,
            self.time,
            self.weight,
            self.weight_before,
            self.behind,
            stretch=np.array(self.stretch, float),
            bands=np.array(self.bands, float),
            needed=None if self.needed is None else np.array(self.needed, float),
            step=self.step,
        )


class StreamRecord(Record):
    """`overdue` has the intervals that are due: reported since the last issue, or not at all."""

    key: list[str | None]
    stretch: list[_Stretch]
    weight: float = Field(ge=0)
    waiting: list[_PendingRecord]
    overdue: list[_PendingRecord]

    @classmethod
    def of(cls, key: Key, tracker: QuantileTracker, unreported: list[PendingInterval]) -> Self:
        due_and_unreported = [interval for interval in unreported if interval.step is not None]
        return cls(
            key=list(key),
            stretch=tracker.stretch.tolist(),
            weight=tracker.weight,
            waiting=list(map(_PendingRecord.of, tracker.waiting)),
            overdue=list(map(_PendingRecord.of, tracker.late + due_and_unreported)),
        )

    def restored(self) -> tuple[QuantileTracker, list[PendingInterval]]:
        """The tracker, and its intervals that have no outcome yet."""
        waiting = [record.restored() for record in self.waiting]
        overdue = [record.restored() for record in self.overdue]
        late = [interval for interval in overdue if interval.needed is not None]
        tracker = QuantileTracker(np.array(self.stretch), self.weight, deque(waiting), late)
        return tracker, [interval for interval in overdue + waiting if interval.needed is None]

    def require_consistent(self, stretch_count: int, output_count: int) -> None:
        pending = self.waiting + self.overdue
        stretches = [self.stretch, *(record.stretch for record in pending)]
        stretches_needed = [record.needed for record in pending if record.needed is not None]
        sizes = {*map(len, stretches), *map(len, stretches_needed)}
        require(sizes == {stretch_count}, "a stretch for each band")
        require(
            all(len(record.bands) == output_count for record in pending), "a band for each output"
        )
        require(all(record.step is not None for record in self.overdue), "a step for what is due")
        require(all(record.step is None for record in self.waiting), "no step for what is not due")
        require(all(old.time <= new.time for old, new in pairwise(self.waiting)), "rising times")


class LiveDocument(SavedFile):
    """The whole file. `level`, `side`, `joint` and `delay` are the options of the live intervals.

    `calendar` says whether the times are dates, and is null until that is known. `issued` counts
    the intervals so far. The `checksum` is of all but the `repair`, which has its own.
    """

    howsure: Literal["adaptive intervals"] = "adaptive intervals"
    format: int = Field(default=3, ge=1)
    level: float = Field(gt=0, lt=1)
    side: Side
    joint: bool
    delay: float = Field(ge=0)
    delay_unit: Unit
    calendar: bool | None
    issued: int = Field(ge=0)
    streams: list[StreamRecord]
    repair: RepairDocument
    checksum: int | None = None

    def summed(self) -> Self:
        return self.model_copy(update={"checksum": checksum_of(self)})

    @model_validator(mode="after")
    def _check(self) -> Self:
        tracks = self.repair.fitted.schema.tracks
        require(not self.joint or tracks[0].output is not None, "several outputs to be joint")
        stretch_count = len({track.model for track in tracks} if self.joint else tracks)
        keys = {tuple(stream.key) for stream in self.streams}
        require(len(keys) == len(self.streams), "one stream for each model and group")
        unreported = []
        for stream in self.streams:
            stream.require_consistent(stretch_count, len(tracks))
            pending = stream.waiting + stream.overdue
            unreported += [record.id for record in pending if record.needed is None]
        require(len(set(unreported)) == len(unreported), "an id of its own for each interval")
        require(self.checksum in (None, checksum_of(self)), "the state that it was saved with")
        return self
