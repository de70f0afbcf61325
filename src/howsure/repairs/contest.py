"""Score each method on rows that it was not fitted on. The first entrant wins unless beaten."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from howsure.maths.types import Bools, Floats
from howsure.repairs.sample import Sample
from howsure.repairs.splitting import places
from howsure.repairs.steps import Entrant

_FOLDS = 4
_LATER_FOLDS = (0.4, 0.6, 0.8)
_BLOCKS, _BLOCKS_OF_TIME, _FEWEST_BLOCKS = 200, 20, 3
_CONFIDENCE = 0.95
_MOST_ROWS, _MOST_VALUES = 50_000, 3_000_000


@dataclass(frozen=True)
class Entry:
    """`gain` is over the first entrant; it is taken as real where it exceeds `noise`."""

    method: str
    score: float
    gain: float
    noise: float


@dataclass(frozen=True)
class Contest:
    score: str
    rows: int
    entries: tuple[Entry, ...]

    @property
    def winner(self) -> int:
        real = [index for index, entry in enumerate(self.entries) if entry.gain > entry.noise]
        return min(real, key=lambda index: self.entries[index].score, default=0)


def run_contest(
    entrants: Sequence[Entrant], sample: Sample[Any], place: Floats, timed: bool, level: float
) -> Contest | None:
    """None where the rows make too few independent blocks to tell a gain from noise."""
    from scipy.special import stdtrit

    kept = _thinned(sample, place)
    sample, place = sample[kept], places(place[kept])
    folds = [(seen, unseen) for seen, unseen in _folds(place, timed) if seen.any() and unseen.any()]
    scored = np.concatenate([np.empty(0, np.intp), *(np.flatnonzero(rows) for _, rows in folds)])
    blocks = (place[scored] * (_BLOCKS_OF_TIME if timed else _BLOCKS)).astype(np.intp)
    count = len(np.unique(blocks))
    if count < _FEWEST_BLOCKS:
        return None
    pieces: list[list[Floats]] = [[] for _ in entrants]
    for rows in folds:
        seen, unseen = (sample[part] for part in rows)
        for entrant, own in zip(entrants, pieces, strict=True):
            step = entrant.early(seen)
            own.append(step.loss(seen, unseen, level))
    share = sample.counts[scored] / sample.counts[scored].sum()
    first = np.concatenate(pieces[0])
    critical = stdtrit(count - 1, _CONFIDENCE) * np.sqrt(count / (count - 1))
    entries = []
    for entrant, losses in zip(entrants, map(np.concatenate, pieces), strict=True):
        score, to_beat = float(share @ losses), float(share @ first)
        gain, noise = 0.0 if score == to_beat else to_beat - score, 0.0
        if np.isfinite(score + to_beat):
            sums = np.bincount(blocks, share * (first - losses - gain))
            # Two routes to the same numbers differ by rounding, which is no gain.
            noise = float(critical * np.sqrt(sums @ sums)) + 1e-9 * to_beat
        entries.append(Entry(entrant.name, score, gain, noise))
    return Contest(step.loss_name, len(scored), tuple(entries))


def _folds(place: Floats, timed: bool) -> Iterator[tuple[Bools, Bools]]:
    """The rows to fit on and those to score. In time, a method only ever sees earlier rows."""
    if timed:
        for start, end in zip(_LATER_FOLDS, (*_LATER_FOLDS[1:], 1), strict=True):
            yield place < start, (start <= place) & (place < end)
        return
    fold = (place * _FOLDS).astype(np.intp)
    for index in range(_FOLDS):
        yield fold != index, fold == index


def _thinned(sample: Sample[Any], place: Floats) -> Bools | slice:
    width = max(array.size for array in sample.forecast.arrays.values()) // len(sample)
    return evenly(place, min(_MOST_ROWS, max(_MOST_VALUES // width, 2_000)))


def evenly(place: Floats, rows: int) -> Bools | slice:
    """About so many rows, as whole units spread over the order; never under 100 units."""
    if len(place) <= rows:
        return slice(None)
    unit = np.unique(place, return_inverse=True)[1]
    share = max(rows / len(place), 100 / (unit.max() + 1))
    # Steps of the golden ratio fall in with no weekly or daily cycle.
    return np.asarray(unit * 0.6180339887498949 % 1 < share)
