"""The state of adaptive intervals that are issued one at a time, for one model and group."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from howsure.adaptive.tracking import LEAST, MOST, Stretchable, moves, step_sizes
from howsure.data.schema import Limits
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band, Bands, Side

Id = int | str


@dataclass(eq=False)
class Ticket:
    """An issued interval whose outcome has yet to move the stretch.

    `bands` has a row for each track: the band's lower end, upper end and unit, the static
    thresholds below and above, and the scores' scale. `needed` is known once the outcome is
    reported, and `step` once it is due.
    """

    id: Id
    time: float
    weight: float
    weight_before: float
    behind: int
    stretch: Floats
    bands: Floats
    needed: Floats | None = None
    step: float | None = None

    def outputs(self, side: Side, limits: tuple[Limits, ...]) -> list[Stretchable]:
        return [
            Stretchable(Bands(Band(*row[:3]), row[3], row[4], side, own, row[5].copy))
            for row, own in zip(self.bands[:, :, None], limits, strict=True)
        ]


def band_figures(outputs: list[Stretchable]) -> Floats:
    """For a ticket, from the outputs of one row."""
    each = (output.bands for output in outputs)
    return np.array([[*b.band, b.below, b.above, b.scale] for b in each])[:, :, 0]


@dataclass(eq=False)
class Tracker:
    """`waiting` is in time order, and not yet due. `late` is due, and was reported only since."""

    stretch: Floats
    weight: float = 0.0
    waiting: deque[Ticket] = field(default_factory=deque)
    late: list[Ticket] = field(default_factory=list)

    def issue(
        self, name: Id, time: float, weight: float, bands: Floats, delay: float, level: float
    ) -> Ticket:
        for ticket in [*self.late, *self._fallen_due(time, delay)]:
            if ticket.needed is not None:
                added = moves(ticket.needed, ticket.stretch, ticket.step, level)
                self.stretch = self.stretch + added
        self.stretch, self.late = np.clip(self.stretch, LEAST, MOST), []
        together = self.waiting and self.waiting[-1].time == time
        behind = self.waiting[-1].behind if together else len(self.waiting)
        self.waiting.append(Ticket(name, time, weight, self.weight, behind, self.stretch, bands))
        self.weight += weight
        return self.waiting[-1]

    def learn(self, ticket: Ticket, needed: Floats) -> None:
        ticket.needed = needed
        if ticket.step is not None:
            self.late.append(ticket)

    def _fallen_due(self, now: float, delay: float) -> list[Ticket]:
        due = []
        while self.waiting and (first := self.waiting[0]).time < now and first.time + delay <= now:
            ahead, weight_ahead = len(self.waiting), self.weight - first.weight_before
            step = float(step_sizes(weight_ahead, ahead, first.behind))
            while self.waiting and self.waiting[0].time == first.time:
                ticket = self.waiting.popleft()
                ticket.step = step * ticket.weight
                due.append(ticket)
        return due
