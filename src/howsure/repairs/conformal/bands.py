"""Conformal bands, joint bands and sets: one arithmetic for every kind and every method."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Limits
from howsure.maths.conformal import Thresholds
from howsure.maths.threads import map_chunks
from howsure.maths.types import Bools, Floats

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

    def bounds(
        self, below: Floats | float, above: Floats | float, limits: Limits
    ) -> tuple[Floats, Floats]:
        """The interval for a threshold on each side. One that would cross is its midpoint."""
        lower, upper = self.lower - self._margin(below), self.upper + self._margin(above)
        (crossed,) = (lower > upper).nonzero()
        lower, upper = limits.clip(lower), limits.clip(upper)
        if len(crossed):
            lower[crossed] = upper[crossed] = (lower[crossed] + upper[crossed]) / 2
        return lower, upper

    def _margin(self, threshold: Floats | float) -> Floats:
        if isinstance(threshold, float) and abs(threshold) < 1e6:  # it can need none of the care
            return threshold * self.unit
        with np.errstate(invalid="ignore", over="ignore"):
            margin = threshold * self.unit
        np.copyto(margin, threshold, where=np.isinf(threshold))
        return margin


def within(median: Floats, lower: Floats, upper: Floats) -> Floats:
    return np.minimum(np.maximum(median, lower, out=median), upper, out=median)


def reaching(start: Floats | float, unit: Floats | float, target: Floats | float) -> Floats:
    """(target − start) / unit, nudged so that start + that × unit is never short by rounding.

    Without the nudge, outcomes that tie with the threshold, as counts do, could all be missed.
    With no unit it is 0 where the start will do, and infinite where not.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        gap = np.subtract(target, start)
        steps = gap / unit
        short = target - (start + steps * unit)
        np.copyto(steps, steps + (short / unit + np.abs(steps) * 1e-15), where=short > 0)
    if not np.all(unit):
        np.copyto(steps, 0.0, where=(unit == 0) & (gap <= 0))
    return steps


class Margins(NamedTuple):
    """The thresholds below and above a band, and the raised ones that may take it to a limit.

    Each is one number, or one for each row.
    """

    below: Any
    above: Any
    to_floor: Any
    to_ceiling: Any

    def of_rows(self, band: Band, limits: Limits) -> tuple[Any, Any]:
        """A raised threshold serves only the rows that it takes to the limit.

        It would widen the others for nothing, so that they cover more than the level.
        """
        below, above, to_floor, to_ceiling = self
        if limits.floor > -np.inf and np.any(to_floor > below):
            reaches = reaching(-band.lower, band.unit, -limits.floor) <= to_floor
            below = np.where(reaches, np.maximum(below, to_floor), below)
        if limits.ceiling < np.inf and np.any(to_ceiling > above):
            reaches = reaching(band.upper, band.unit, limits.ceiling) <= to_ceiling
            above = np.where(reaches, np.maximum(above, to_ceiling), above)
        return below, above


class ConformalThresholds(NamedTuple):
    """The thresholds of every level: for an interval, an upper bound and a lower bound.

    A side's threshold exceeds that of `both` only where it was raised to reach a limit.
    """

    both: Thresholds
    upper: Thresholds
    lower: Thresholds

    @classmethod
    def fit(cls, cases: Cases, scores: dict[Side, Floats]) -> Self:
        return cls(*(fit_thresholds(cases, scores[side]) for side in SIDES))

    @classmethod
    def of_band(cls, cases: Cases, band: Band) -> Self:
        """From these calibration rows. Rows that mostly end on a limit get bounds that reach it.

        Otherwise the allowed misses are spent on them: where nine outcomes in ten are 0, the rows
        with the highest forecasts would get intervals that leave out 0 and hold next to nothing.
        """
        both, upper, lower = cls.fit(cases, band.scores(cases.outcome, cases.limits))
        floor, ceiling = cases.limits
        if (on_floor := cases.outcome == floor).any():
            lower = _to_limit(lower, cases, reaching(-band.lower, band.unit, -floor), on_floor)
        if (on_ceiling := cases.outcome == ceiling).any():
            upper = _to_limit(upper, cases, reaching(band.upper, band.unit, ceiling), on_ceiling)
        return cls(both, upper, lower)

    @property
    def raised(self) -> bool:
        """Whether an end of some interval was moved out to reach a limit."""
        return any((side.scores > self.both.scores).any() for side in (self.lower, self.upper))

    def to_limits(self, level: Fraction) -> tuple[float, float]:
        """The thresholds below and above that were raised to reach a limit, and else −∞."""
        both, below, above = (table.at(level) for table in (self.both, self.lower, self.upper))
        return below if below > both else -np.inf, above if above > both else -np.inf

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

    def margins(self, level: Fraction, side: Side, per_side: bool) -> Margins:
        return Margins(*self.at(level, side, per_side), *self.to_limits(level))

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


# A bound leaves the limit once three more rows lie off it than on it: fewer may be chance.
_LEAD_TO_LEAVE = 1.0


def _to_limit(table: Thresholds, cases: Cases, needed: Floats, on_limit: Bools) -> Thresholds:
    """From the median up, no threshold is too small for rows that mostly end on the limit.

    `needed` is the threshold at which each row's bound reaches the limit. The cut in it that best
    tells the outcomes on the limit from the others is where an isotonic regression crosses 1/2.
    """
    finite = np.isfinite(needed)
    cuts, position = np.unique(needed[finite], return_inverse=True)
    lead = np.cumsum(np.bincount(position, (cases.counts * (on_limit - 0.5))[finite]))
    if lead.max(initial=0) <= 0:
        return table
    last = np.flatnonzero(lead >= lead.max() - _LEAD_TO_LEAVE)[-1]
    # Where even the farthest rows end on the limit, so will new rows that lie a little farther.
    least = cuts[last] if last + 1 < len(cuts) else 2 * cuts[last] - np.median(needed[finite])
    scores, middle = table.scores.copy(), len(table.scores) // 2
    scores[middle:] = np.maximum(scores[middle:], least)
    return Thresholds(table.n, scores)


@dataclass(frozen=True, eq=False)
class Bands:
    """One output's conformal bands for the rows of a batch, at one level and for one side.

    This is the seam for steering the threshold over time; get it from
    `Repaired(fitted, cases).bands(track, level, side, joint)`. Every array runs over the batch's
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


def fit_thresholds(cases: Cases, scores: Floats) -> Thresholds:
    return Thresholds.fit(scores, cases.weights, cases.effective)
