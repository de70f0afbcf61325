"""Quantile tracking (Angelopoulos, Candès and Tibshirani 2023), with outcomes that come late.

The state is a stretch: 0 gives the repair's static band, and a two-sided band is exp(stretch)
times as wide. Steps in it therefore follow the scores' scale wherever that drifts to. Each outcome,
once due, moves it up by step × level for a miss, and down by step × (1 − level) for a hit.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.conformal.bands import Bands

# All the outcomes that are on their way at once share this much of a step. More would overshoot,
# since each of them pushes for a correction that the others have yet to show.
GAIN = 0.6
# With few on their way, each still counts as one of this many more, or the width would jitter.
DAMPING = 10
# Limits keep a long run of hits that no width could miss, such as dry days, from winding it up.
LEAST, MOST = -4.0, 12.0

_LEAST_RADIUS = 0.25  # of the scores' scale, so that a band of no width can still open
_WORTH_ARRAYS = 48
_LOOP_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Stretchable:
    """One output's bands as a function of the stretch.

    One bound has no width to multiply. It moves by sinh(stretch) times the scores' scale.
    """

    bands: Bands

    @cached_property
    def _start(self) -> Floats:
        """The static threshold, or where that is −∞, the one that puts the bound on its limit."""
        (lower, upper, unit), limits = self.bands.band, self.bands.limits
        threshold = self.bands.threshold
        if not (on_limit := np.isneginf(threshold) & (unit > 0)).any():
            return threshold
        room = lower - limits.ceiling if self.bands.side == "lower" else limits.floor - upper
        return np.divide(room, unit, out=threshold.copy(), where=on_limit)

    @cached_property
    def _scale(self) -> Floats:
        (lower, upper, unit), radius = self.bands.band, self.bands.scale
        if self.bands.side == "both":
            half = np.divide(upper - lower, 2 * unit, out=np.zeros(len(unit)), where=unit > 0)
            radius = np.maximum(half + self.bands.threshold, _LEAST_RADIUS * radius)
        return radius

    @property
    def scaleless(self) -> Bools:
        """The rows whose band could move, were there anything to size its steps by."""
        return np.asarray(
            (self._scale == 0) & np.isfinite(self._start) & (self.bands.band.unit > 0)
        )

    @cached_property
    def _radius(self) -> Floats:
        """How far the threshold moves for a small stretch. Any will do where a band cannot move."""
        return np.where((self._scale > 0) & np.isfinite(self._scale), self._scale, 1.0)

    def bounds(self, stretch: Floats) -> tuple[Floats, Floats]:
        curve = np.expm1 if self.bands.side == "both" else np.sinh
        return self.bands.bounds(self._start + self._radius * curve(stretch))

    def needed(self, outcome: Floats) -> Floats:
        """The least stretch that holds each outcome; NaN where there is nothing to learn."""
        threshold = self._start
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            excess = (self.bands.scores(outcome) - threshold) / self._radius
            both = self.bands.side == "both"
            needed = np.log1p(np.maximum(excess, -1)) if both else np.arcsinh(excess)
        return np.where(np.isfinite(threshold) & ~np.isnan(outcome), needed, np.nan)


def step_sizes(weight_ahead: Any, ahead: Any, behind: Any) -> Any:
    """A row's step for each unit of its weight, from the rows that were on their way with it.

    `ahead` counts those from its own time until it fell due, and `weight_ahead` is their weight.
    `behind` counts earlier ones that were not yet due at its time.
    """
    relative = ahead / np.where(weight_ahead > 0, weight_ahead, 1)
    return GAIN * relative / (np.maximum(ahead, behind) + DAMPING)


def moves(needed: Any, issued: Any, step: Any, level: float) -> Any:
    """What each outcome adds to the stretch, judged by the band that was issued for it."""
    return np.where(np.isnan(needed), 0.0, step * ((needed > issued) - (1 - level)))


def schedule(times: Floats, weights: Floats, delay: float) -> tuple[Ints, Floats]:
    """For rows in time order: how many outcomes are due when each is issued, and their steps."""
    edges = np.append(np.flatnonzero(np.append(True, times[1:] != times[:-1])), len(times))
    first, sizes = edges[:-1], np.diff(edges)
    stamps = times[first]
    due = np.minimum(edges[np.searchsorted(stamps + delay, stamps, "right")], first)
    falls_due = np.searchsorted(due, first, "right")
    weights = weights / (weights.max() or 1)
    total = np.append(0.0, np.cumsum(np.add.reduceat(weights, first)))
    weight_ahead = total[falls_due] - total[:-1]
    steps = step_sizes(weight_ahead, edges[falls_due] - first, first - due).repeat(sizes)
    steps *= weights
    return due.repeat(sizes), steps


def replay(needed: Floats, due: Ints, steps: Floats, level: float) -> Floats:
    """The stretch at which each row is issued."""
    issued = np.zeros(len(needed))
    start = int(np.searchsorted(due, 0, "right"))
    while start < len(needed):
        # Up to `stop`, rows wait only on bands that are already issued, so they go at once.
        stop, seen = int(np.searchsorted(due, start, "right")), due[start - 1]
        if stop - start >= _WORTH_ARRAYS:
            fresh = slice(seen, due[stop - 1])
            added = moves(needed[fresh], issued[fresh], steps[fresh], level)
            path = np.cumsum(np.append(issued[start - 1], added))[due[start:stop] - seen]
            if path.min() >= LEAST and path.max() <= MOST:
                issued[start:stop], start = path, stop
                continue
        stop = min(max(stop, start + _LOOP_ROWS), len(needed))
        _one_by_one(needed, due, steps, level, issued, slice(start, stop))
        start = stop
    return issued


def _one_by_one(
    needed: Floats, due: Ints, steps: Floats, level: float, issued: Floats, rows: slice
) -> None:
    """Fill in `issued`. On plain floats, which are several times faster here than NumPy's."""
    seen = int(due[rows.start - 1])
    fresh = slice(seen, due[rows.stop - 1])
    sizes = np.where(np.isnan(needed[fresh]), 0.0, steps[fresh])
    up, down = (moves(missed, 0, sizes, level).tolist() for missed in (1, 0))
    needs, stretches = needed[fresh].tolist(), issued[seen : rows.start].tolist()
    stretch, done = float(issued[rows.start - 1]), 0
    for count in (due[rows] - seen).tolist():
        while done < count:
            stretch += up[done] if needs[done] > stretches[done] else down[done]
            done += 1
        if not LEAST <= stretch <= MOST:
            stretch = min(max(stretch, LEAST), MOST)
        stretches.append(stretch)
    issued[rows] = stretches[rows.start - seen :]
