"""Conformal bands for numbers: one arithmetic for every kind of forecast and every method."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from howsure.maths.conformal import Thresholds
from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats
from howsure.repairs.sample import Limits, Sample

Side = Literal["both", "upper", "lower"]
SIDES: tuple[Side, ...] = ("both", "upper", "lower")


class Band(NamedTuple):
    """A threshold t turns this into the interval from lower − t × unit to upper + t × unit."""

    lower: Floats
    upper: Floats
    unit: Floats

    def scores(self, outcome: Floats, limits: Limits) -> dict[Side, Floats]:
        """For each side, the least threshold that would have held the outcome."""
        below = reaching(-self.lower, self.unit, -outcome)
        above = reaching(self.upper, self.unit, outcome)
        if limits.finite:
            # A clipped upper bound is never under the floor, whatever the threshold.
            above[outcome <= limits.floor] = -np.inf
            below[outcome >= limits.ceiling] = -np.inf
        return {"both": np.maximum(below, above), "upper": above, "lower": below}

    def bounds(self, below: Floats, above: Floats, limits: Limits) -> tuple[Floats, Floats]:
        """The interval for a threshold on each side. One that would cross is its midpoint."""
        lower, upper = self.lower - self._margin(below), self.upper + self._margin(above)
        crossed = np.flatnonzero(lower > upper)
        lower, upper = limits.clip(lower), limits.clip(upper)
        lower[crossed] = upper[crossed] = (lower[crossed] + upper[crossed]) / 2
        return lower, upper

    def _margin(self, threshold: Floats) -> Floats:
        with np.errstate(invalid="ignore", over="ignore"):
            margin = threshold * self.unit
        np.copyto(margin, threshold, where=np.isinf(threshold))
        return margin


def reaching(start: Floats | float, unit: Floats | float, target: Floats) -> Floats:
    """(target − start) / unit, nudged so that start + that × unit is never short by rounding.

    Without the nudge, outcomes that tie with the threshold, as counts do, could all be missed.
    With no unit it is 0 where the start will do, and infinite where not.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        gap = target - start
        steps = gap / unit
        short = target - (start + steps * unit)
        np.copyto(steps, steps + (short / unit + np.abs(steps) * 1e-15), where=short > 0)
    if not np.all(unit):
        np.copyto(steps, 0.0, where=(unit == 0) & (gap <= 0))
    return steps


class ConformalThresholds(NamedTuple):
    """The thresholds of every level: for an interval, an upper bound and a lower bound."""

    both: Thresholds
    upper: Thresholds
    lower: Thresholds

    @classmethod
    def fit(cls, sample: Sample[Any], scores: dict[Side, Floats]) -> Self:
        return cls(*(sample.thresholds(scores[side]) for side in SIDES))

    def at(self, level: Fraction, side: Side, per_side: bool = False) -> tuple[float, float]:
        """The threshold below the band, and the one above it."""
        if side == "upper":
            return np.inf, self.upper.at(level)
        if side == "lower":
            return self.lower.at(level), np.inf
        if per_side:
            return self.lower.at((1 + level) / 2), self.upper.at((1 + level) / 2)
        threshold = self.both.at(level)
        return threshold, threshold

    @property
    def typical(self) -> float:
        """The standard deviation that normal residuals with this middle 80% would have.

        Where the scores have no spread, as when every wet day had 1, their size will do.
        """
        scores = self.upper.scores[np.isfinite(self.upper.scores)]
        tenth = len(scores) // 10
        if len(scores) and scores[-1] > scores[0]:
            return float(scores[-1 - tenth] - scores[tenth] or scores[-1] - scores[0]) / 2.563
        either = np.append(scores, self.lower.scores)
        return float(np.abs(either[np.isfinite(either)]).max(initial=0))


@dataclass(frozen=True, eq=False)
class Bands:
    """One output's conformal bands for the rows of a batch, at one level and for one side.

    This is the seam for steering the threshold over time; get it from
    `Repaired(fitted, batch).bands(track, level, side, joint)`. Every array runs over the batch's
    rows, with NaN where a row has no forecast, and each row follows its own model and group:

    - `scores(outcome)`: the conformity score. The outcome lies in `bounds(t)` if score ≤ t.
    - `threshold`: the static threshold, infinite where there were too few cases for the level.
    - `scale`: a typical size of a change in the score, from the calibration rows.
    - `bounds(t)`: the lower and upper bound for any thresholds, floor and ceiling applied.
      `bounds()` gives the static ones.
    """

    band: Band
    below: Floats
    above: Floats
    side: Side
    limits: Limits
    find_scale: Callable[[], Floats]

    @property
    def scale(self) -> Floats:
        return self.find_scale()

    @property
    def threshold(self) -> Floats:
        if self.side != "both":
            return self.above if self.side == "upper" else self.below
        return np.maximum(self.below, self.above) - np.abs(self._lean)

    def scores(self, outcome: Floats) -> Floats:
        scores = self.band.scores(outcome, self.limits)
        if self.side != "both":
            return scores[self.side]
        return np.maximum(scores["lower"] + self._lean, scores["upper"] - self._lean)

    def bounds(self, threshold: Floats | None = None) -> tuple[Floats, Floats]:
        if threshold is None:
            return self._static_bounds()
        below = self.below if self.side == "upper" else threshold - self._lean
        above = self.above if self.side == "lower" else threshold + self._lean
        return self.band.bounds(below, above, self.limits)

    def _static_bounds(self) -> tuple[Floats, Floats]:
        lower, upper = np.empty(len(self.below)), np.empty(len(self.below))

        def fill(chunk: slice) -> None:
            band = Band(*(array[chunk] for array in self.band))
            lower[chunk], upper[chunk] = band.bounds(
                self.below[chunk], self.above[chunk], self.limits
            )

        map_chunks(fill, len(lower), 2)
        return lower, upper

    @property
    def _lean(self) -> Floats:
        """Half of what the upper threshold exceeds the lower by, where each side has its own."""
        finite = np.isfinite(self.below) & np.isfinite(self.above)
        lean = np.subtract(self.above, self.below, out=np.zeros(len(finite)), where=finite)
        return np.asarray(lean / 2)
