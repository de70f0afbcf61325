"""The saved state of live adaptive intervals. It holds its repair, so one file restores it."""

import json
from collections import deque
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from howsure.adaptive.live import Ticket, Tracker
from howsure.adaptive.tracking import LEAST, MOST
from howsure.common.durations import Unit
from howsure.common.text import Key
from howsure.errors import require
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Side
from howsure.repairs.saved.document import RepairDocument
from howsure.validation.documents import Number, Record, SavedFile, crc32

WHAT = "state of adaptive intervals"

_Stretch = Annotated[float, Field(ge=LEAST, le=MOST)]
_Figures = list[Number | None]


def _listed(values: Floats) -> _Figures:
    return [None if np.isnan(value) else value for value in values.tolist()]


class _TicketRecord(Record):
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
    def of(cls, ticket: Ticket) -> Self:
        arrays = {
            "stretch": ticket.stretch.tolist(),
            "bands": [_listed(row) for row in ticket.bands],
            "needed": None if ticket.needed is None else _listed(ticket.needed),
        }
        return cls(**vars(ticket) | arrays)

    def ticket(self) -> Ticket:
        fields: dict[str, Any] = {
            name: np.array(value, float) if isinstance(value, list) else value
            for name, value in self
        }
        return Ticket(**fields)


class StreamRecord(Record):
    """`overdue` has the tickets that are due: reported since the last interval, or not at all."""

    key: list[str | None]
    stretch: list[_Stretch]
    weight: float = Field(ge=0)
    waiting: list[_TicketRecord]
    overdue: list[_TicketRecord]

    @classmethod
    def of(cls, key: Key, tracker: Tracker, unreported: list[Ticket]) -> Self:
        overdue = [*tracker.late, *(ticket for ticket in unreported if ticket.step is not None)]
        return cls(
            key=list(key),
            stretch=tracker.stretch.tolist(),
            weight=tracker.weight,
            waiting=list(map(_TicketRecord.of, tracker.waiting)),
            overdue=list(map(_TicketRecord.of, overdue)),
        )

    def restored(self) -> tuple[Tracker, list[Ticket]]:
        """The tracker, and its tickets that have no outcome yet."""
        waiting, overdue = (
            [each.ticket() for each in part] for part in (self.waiting, self.overdue)
        )
        late = [ticket for ticket in overdue if ticket.needed is not None]
        tracker = Tracker(np.array(self.stretch), self.weight, deque(waiting), late)
        return tracker, [ticket for ticket in overdue + waiting if ticket.needed is None]


class LiveDocument(SavedFile):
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
        """With the CRC-32 of the state, since a changed digit leaves a file well formed."""
        state = json.dumps(self.model_dump(exclude={"repair", "checksum"}), sort_keys=True)
        return self.model_copy(update={"checksum": crc32([state])})

    @model_validator(mode="after")
    def _check(self) -> Self:
        tracks = self.repair.fitted.schema.tracks
        require(not self.joint or tracks[0].output is not None, "several outputs to be joint")
        lanes = len({track.model for track in tracks} if self.joint else tracks)
        keys = {tuple(stream.key) for stream in self.streams}
        require(len(keys) == len(self.streams), "one stream for each model and group")
        unreported = []
        for stream in self.streams:
            tickets = stream.waiting + stream.overdue
            sizes = {
                len(each) for t in tickets for each in (t.stretch, t.needed) if each is not None
            }
            require(sizes | {len(stream.stretch)} == {lanes}, "a stretch for each band")
            require(all(len(t.bands) == len(tracks) for t in tickets), "a band for each output")
            require(all(t.step is not None for t in stream.overdue), "a step for what is due")
            require(all(t.step is None for t in stream.waiting), "no step for what is not due")
            require(all(a.time <= b.time for a, b in pairwise(stream.waiting)), "rising times")
            unreported += [ticket.id for ticket in tickets if ticket.needed is None]
        require(len(set(unreported)) == len(unreported), "an id of its own for each interval")
        require(self.checksum in (None, self.summed().checksum), "the state that it was saved with")
        return self
