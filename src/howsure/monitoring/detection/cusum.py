"""Page's CUSUM for one check: when it raises an alarm, and when the periods have recovered."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from howsure.maths.types import Floats
from howsure.stats.verdict import LOCAL_TOLERANCE

_FIRST_LOOK = 256
_LATELY = 7


class Episode(NamedTuple):
    """Positions among the judged periods. The fault ran from `since` up to `stop`, exclusive.

    `cleared` is None while the alarm is open. `strength` is the gap in standard errors.
    """

    check: int
    since: int
    raised: int
    stop: int
    cleared: int | None
    strength: float


def cusum(steps: Floats) -> Floats:
    """S = max(0, S + step) along the first axis, from 0."""
    walk = np.cumsum(steps, axis=0)
    return np.asarray(walk - np.minimum(np.minimum.accumulate(walk, axis=0), 0))


def tempered(steps: Floats, threshold: Floats, spread: Floats) -> Floats:
    """Past a knee, a step grows as its square root.

    Freak periods are wilder than any reference shows. One alone then raises an alarm only if it
    is twice the threshold.
    """
    knee = np.maximum(threshold / 2, np.minimum(2 * spread, threshold))
    return np.where(steps > knee, np.sqrt(np.maximum(steps, 0) * knee), steps)


@dataclass(frozen=True, eq=False)
class Chart:
    """One check's gaps, their weights, and the `steps` of its CUSUM.

    A `partial` one is of some rows only, and also recovers as those stop coming. A fault of
    all the rows shows in their parts too, which are slower to recover; so it also ends with any
    of the `wider` episodes, if its gap closed when that one's did.
    """

    check: int
    gaps: Floats
    weights: Floats
    steps: Floats
    slack: float
    threshold: float
    spread: float
    partial: bool = False
    wider: tuple[Episode, ...] = ()

    def run(self) -> tuple[list[Episode], Floats]:
        """The episodes, and the CUSUM over its threshold: 1 throughout an alarm."""
        episodes, pressure, begin = [], np.ones(len(self.gaps)), 0
        while begin < len(self.gaps):
            climb, crossed = _until_crossing(self.steps[begin:], self.threshold)
            pressure[begin : begin + len(climb)] = np.minimum(climb / self.threshold, 1)
            if not crossed:
                break
            episodes.append(self._episode(begin + _after_last_zero(climb), begin + len(climb) - 1))
            if (cleared := episodes[-1].cleared) is None:
                break
            pressure[cleared], begin = 0, cleared + 1
        return episodes, pressure

    def _episode(self, rising: int, raised: int) -> Episode:
        # The fault most likely began where the run up to the alarm stands out the most.
        weights = self.weights[rising : raised + 1][::-1]
        totals = np.cumsum(weights * self.gaps[rising : raised + 1][::-1])
        back = int(np.argmax(totals / np.sqrt(np.cumsum(weights))))
        since, size = raised - back, totals[back] / weights[: back + 1].sum()

        # Recovery is a CUSUM the other way, from halfway down to no gap: a large fault is
        # quicker to rule out than one at the tolerance.
        most = max(2 * self.slack, LOCAL_TOLERANCE * self.partial)
        halfway = min(max(size / 2, self.slack), most)
        needed = max(self.threshold * self.slack / halfway, 3 * self.spread)
        after = slice(raised + 1, None)
        steps = self.weights[after] * (halfway - self.gaps[after])
        if self.partial:
            lately = np.convolve(self.weights[since:], np.ones(_LATELY) / _LATELY)[back + 1 :]
            steps += halfway * np.maximum(weights[: back + 1].mean() / 2 - lately[: len(steps)], 0)
        fall, cleared = _until_crossing(steps, needed)
        stop = raised + 1 + (_after_last_zero(fall) if cleared else len(fall))
        end = raised + len(fall) if cleared else None
        for wider in self.wider:
            if wider.cleared is not None and raised < wider.cleared < (end or len(self.gaps)):
                calm = slice(max(wider.stop, raised + 1), wider.cleared + 1)
                if self.weights[calm] @ (self.gaps[calm] - self.slack) < 0:
                    stop, end = calm.start, wider.cleared
        weights = self.weights[since:stop]
        strength = (weights * self.gaps[since:stop]).sum() / np.sqrt(weights.sum()) / self.spread
        return Episode(self.check, since, raised, stop, end, strength)


def _until_crossing(steps: Floats, threshold: float) -> tuple[Floats, bool]:
    """The CUSUM up to its first crossing, if any. Looking ever further keeps a long log linear."""
    look = _FIRST_LOOK
    while True:
        climb = cusum(steps[:look])
        if len(over := np.flatnonzero(climb > threshold)):
            return climb[: over[0] + 1], True
        if look >= len(steps):
            return climb, False
        look *= 4


def _after_last_zero(climb: Floats) -> int:
    return int(np.flatnonzero(climb <= 0).max(initial=-1)) + 1


def overlapping(episodes: list[Episode], opposite: dict[int, int]) -> list[list[Episode]]:
    """Episodes that overlap make one alarm, unless a rate swings to its other side."""
    alarms: list[list[Episode]] = []
    for episode in sorted(episodes, key=lambda each: (each.raised, each.check)):
        current = alarms[-1] if alarms else []
        running = [e for e in current if e.cleared is None or e.cleared > episode.raised]
        if running and all(opposite.get(e.check) != episode.check for e in current):
            current.append(episode)
            continue
        now = episode.raised
        current[:] = [
            e._replace(cleared=now, stop=min(e.stop, now)) if e in running else e for e in current
        ]
        carried = [
            e._replace(raised=now)
            for e in running
            if opposite.get(e.check) != episode.check and e.stop > now
        ]
        alarms.append([episode, *carried])
    return alarms
