"""Split conformal intervals: one arithmetic for every kind of forecast and every method.

A *band* is an interval for each row, with a *unit*: that row's scale of error. An outcome's
conformity score is its distance outside the band, in units, and is negative inside. Widening each
band by the ⌈(n + 1) × level⌉-th smallest score of n calibration rows, the *threshold*, covers an
exchangeable new outcome with probability at least `level` (Vovk, Gammerman and Shafer 2005;
Romano, Patterson and Candès 2019). A `Thresholds` table holds the sorted scores, and so the
threshold of every level. The *limits* are a floor and a ceiling that no outcome can pass.

`Cases` holds rows of forecasts and their outcomes. `normalised_weights` are the rows' weights,
scaled to sum to their effective sample size. A *base* is the pair of quantile levels, `low` and
`high`, that a band stands for, and `stated` is its nominal coverage.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Limits
from howsure.forecasts.base import Claim
from howsure.maths.conformal import Thresholds
from howsure.maths.threads import map_chunks
from howsure.maths.types import Bools, Floats

Side = Literal["both", "upper", "lower"]  # an interval, an upper bound, or a lower bound
SIDES: tuple[Side, ...] = ("both", "upper", "lower")

_NORMAL_80_WIDTH = 2.563  # from a standard normal's 10% quantile to its 90% quantile
# A bound leaves a limit once three more rows lie off it than on it: fewer may be chance.
_LEAD_TO_LEAVE = 1.0


class Band(NamedTuple):
    """A threshold t turns this into the interval from lower − t × unit to upper + t × unit."""

    lower: Floats
    upper: Floats
    unit: Floats

    def scores(self, outcome: Floats, limits: Limits) -> dict[Side, Floats]:
        """The conformity scores: for each side, the least threshold that holds the outcome.

        They are (lower − y) / unit, (y − upper) / unit, and for both sides the larger of the two.
        """
        below = units_to_reach(-self.lower, self.unit, -outcome)
        above = units_to_reach(self.upper, self.unit, outcome)
        if limits.finite:
            # A clipped upper bound is never under the floor, whatever the threshold.
            above[outcome <= limits.floor] = -np.inf
            below[outcome >= limits.ceiling] = -np.inf
        return {"both": np.maximum(below, above), "upper": above, "lower": below}

    def bounds(
        self, below: Floats | float, above: Floats | float, limits: Limits
    ) -> tuple[Floats, Floats]:
        """The interval for a threshold on each side, within the limits.

        Where negative thresholds would make the ends cross, both are their midpoint.
        """
        lower = self.lower - self._margin(below)
        upper = self.upper + self._margin(above)
        (crossed,) = (lower > upper).nonzero()
        lower, upper = limits.clip(lower), limits.clip(upper)
        if len(crossed):
            lower[crossed] = upper[crossed] = (lower[crossed] + upper[crossed]) / 2
        return lower, upper

    def _margin(self, threshold: Floats | float) -> Floats:
        """threshold × unit. An infinite threshold stays infinite, even where the unit is 0."""
        if isinstance(threshold, float) and abs(threshold) < 1e6:  # it cannot overflow
            return threshold * self.unit
        with np.errstate(invalid="ignore", over="ignore"):
            margin = threshold * self.unit
        np.copyto(margin, threshold, where=np.isinf(threshold))
        return margin


def within(median: Floats, lower: Floats, upper: Floats) -> Floats:
    """The median, clipped in place to its interval."""
    np.maximum(median, lower, out=median)
    return np.minimum(median, upper, out=median)


def units_to_reach(start: Floats | float, unit: Floats | float, target: Floats | float) -> Floats:
    """(target − start) / unit, raised so that start + that × unit is never short by rounding.

    Otherwise the outcomes that tie with the threshold, as counts do, could all be missed.
    Where the unit is 0, it is 0 if the start already reaches the target, and infinite if not.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        gap = np.subtract(target, start)
        units = gap / unit
        short_by = target - (start + units * unit)
        np.copyto(units, units + (short_by / unit + np.abs(units) * 1e-15), where=short_by > 0)
    if not np.all(unit):
        np.copyto(units, 0.0, where=(unit == 0) & (gap <= 0))
    return units


def fit_thresholds(cases: Cases, scores: Floats) -> Thresholds:
    """The table of these rows' scores, under their weights and effective sample size."""
    return Thresholds.fit(scores, cases.weights, cases.effective)


class Margins(NamedTuple):
    """The thresholds below and above a band, and the raised ones that may take it to a limit.

    Each is one number, or one for each row.
    """

    below: Any
    above: Any
    to_floor: Any
    to_ceiling: Any

    def of_rows(self, band: Band, limits: Limits) -> tuple[Any, Any]:
        """Each row's threshold below its band, and its threshold above.

        A raised threshold serves only the rows whose bound it takes to the limit. It would widen
        the others for nothing, so that they cover more than the level.
        """
        below, above, to_floor, to_ceiling = self
        if limits.floor > -np.inf and np.any(to_floor > below):
            reaches = units_to_reach(-band.lower, band.unit, -limits.floor) <= to_floor
            below = np.where(reaches, np.maximum(below, to_floor), below)
        if limits.ceiling < np.inf and np.any(to_ceiling > above):
            reaches = units_to_reach(band.upper, band.unit, limits.ceiling) <= to_ceiling
            above = np.where(reaches, np.maximum(above, to_ceiling), above)
        return below, above


class ConformalThresholds(NamedTuple):
    """The thresholds of every level: for an interval, an upper bound and a lower bound.

    A one-sided score is at most the two-sided one. So a side's threshold exceeds that of `both`
    only where `of_band` raised it to reach a limit.
    """

    both: Thresholds
    upper: Thresholds
    lower: Thresholds

    @classmethod
    def fit(cls, cases: Cases, scores: dict[Side, Floats]) -> Self:
        return cls(*(fit_thresholds(cases, scores[side]) for side in SIDES))

    @classmethod
    def of_band(cls, cases: Cases, band: Band) -> Self:
        """The thresholds from these rows' scores, raised where need be to reach a limit.

        Rows that mostly end on a limit get bounds that reach it. Otherwise the allowed misses are
        spent on them: where nine outcomes in ten are 0, the rows with the highest forecasts would
        get intervals that leave out 0 and hold next to nothing.
        """
        both, upper, lower = cls.fit(cases, band.scores(cases.outcome, cases.limits))
        floor, ceiling = cases.limits
        on_floor, on_ceiling = cases.outcome == floor, cases.outcome == ceiling
        if on_floor.any():
            to_floor = units_to_reach(-band.lower, band.unit, -floor)
            lower = _raised_to_limit(lower, to_floor, on_floor, cases.normalised_weights)
        if on_ceiling.any():
            to_ceiling = units_to_reach(band.upper, band.unit, ceiling)
            upper = _raised_to_limit(upper, to_ceiling, on_ceiling, cases.normalised_weights)
        return cls(both, upper, lower)

    def holding_limits(self, cases: Cases) -> "ConformalThresholds":
        """The thresholds, kept at 0 or more on a side where most outcomes lie on the limit.

        Such ties make a band cover too much. Its negative threshold would then lift ends just off
        the limit, which saves next to no width and misses every outcome there.

        Only the levels from 50% up are changed.
        """
        both, upper, lower = self
        floor, ceiling = cases.limits
        if cases.mean((cases.outcome == floor).astype(float)) > 0.5:
            lower = _raised_from_median(lower, 0.0)
        if cases.mean((cases.outcome == ceiling).astype(float)) > 0.5:
            upper = _raised_from_median(upper, 0.0)
        return ConformalThresholds(both, upper, lower)

    def keeping(self, base: Claim) -> "ConformalThresholds":
        """The thresholds with 0 at the base's own levels, so that its band is unchanged there."""
        both = self.both.with_zero_at(base.stated) if base.stated else self.both
        upper, lower = self.upper.with_zero_at(base.high), self.lower.with_zero_at(1 - base.low)
        return ConformalThresholds(both, upper, lower)

    @property
    def raised(self) -> bool:
        """Whether an end of some interval was moved out to reach a limit."""
        return any((side.scores > self.both.scores).any() for side in (self.lower, self.upper))

    def to_limits(self, level: Fraction) -> tuple[float, float]:
        """The thresholds below and above, each if it was raised to reach a limit, and else −∞."""
        both, below, above = self.both.at(level), self.lower.at(level), self.upper.at(level)
        return (below if below > both else -np.inf), (above if above > both else -np.inf)

    def at(self, level: Fraction, side: Side, per_side: bool = False) -> tuple[float, float]:
        """The threshold below the band, and the one above it.

        With `per_side`, each end of an interval is a one-sided bound with half of the misses.
        """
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
        """A robust standard deviation of the upper scores: their 10% to 90% range / 2.563.

        If that range is 0, their whole range is used. If all are equal, it is the largest size of a
        score on either side.
        """
        scores = self.upper.scores[np.isfinite(self.upper.scores)]
        if len(scores) and scores[-1] > scores[0]:
            tenth = len(scores) // 10
            middle_range = scores[-1 - tenth] - scores[tenth]
            return float(middle_range or scores[-1] - scores[0]) / _NORMAL_80_WIDTH
        either_side = np.append(scores, self.lower.scores)
        return float(np.abs(either_side[np.isfinite(either_side)]).max(initial=0))


def _raised_to_limit(
    table: Thresholds, to_limit: Floats, on_limit: Bools, weights: Floats
) -> Thresholds:
    """The table, with its thresholds from the median up raised to at least a cut c.

    `to_limit` is the threshold at which each row's bound reaches the limit. The cut maximises
    Σ weight × (on_limit − ½) over the rows with to_limit ≤ c. That is where an isotonic regression
    of being on the limit crosses ½, so the rows up to it more often than not end on the limit.
    """
    finite = np.isfinite(to_limit)
    cuts, cut_of_row = np.unique(to_limit[finite], return_inverse=True)
    lead = np.cumsum(np.bincount(cut_of_row, (weights * (on_limit - 0.5))[finite]))
    if lead.max(initial=0) <= 0:
        return table
    last = np.flatnonzero(lead >= lead.max() - _LEAD_TO_LEAVE)[-1]
    cut = cuts[last]
    if last == len(cuts) - 1:
        # Even the farthest rows end on the limit, and so will new rows that lie a little farther.
        cut = 2 * cut - np.median(to_limit[finite])
    return _raised_from_median(table, cut)


def _raised_from_median(table: Thresholds, least: float) -> Thresholds:
    scores, middle = table.scores.copy(), len(table.scores) // 2
    scores[middle:] = np.maximum(scores[middle:], least)
    return Thresholds(table.n, scores)


@dataclass(frozen=True, eq=False)
class Bands:
    """One output's band for new rows, with each row's fitted thresholds `below` and `above` it.

    Adaptive intervals use it to move one threshold over time. Every array runs over the rows, with
    NaN where a row has no forecast.
    """

    band: Band
    below: Floats
    above: Floats
    side: Side
    limits: Limits
    find_scale: Callable[[], Floats]

    @property
    def scale(self) -> Floats:
        """For each row, a robust standard deviation of its calibration rows' scores."""
        return self.find_scale()

    @property
    def threshold(self) -> Floats:
        """The fitted threshold as one number: for an interval, the mean of its two."""
        if self.side == "upper":
            return self.above
        if self.side == "lower":
            return self.below
        return np.maximum(self.below, self.above) - np.abs(self._asymmetry)

    def scores(self, outcome: Floats) -> Floats:
        """The conformity score: the outcome lies in `bounds(t)` if its score is at most t."""
        scores = self.band.scores(outcome, self.limits)
        if self.side != "both":
            return scores[self.side]
        return np.maximum(scores["lower"] + self._asymmetry, scores["upper"] - self._asymmetry)

    def bounds(self, threshold: Floats | None = None) -> tuple[Floats, Floats]:
        """The lower and upper bounds at these thresholds, or else at the fitted ones."""
        if threshold is None:
            return self._fitted_bounds()
        below = self.below if self.side == "upper" else threshold - self._asymmetry
        above = self.above if self.side == "lower" else threshold + self._asymmetry
        return self.band.bounds(below, above, self.limits)

    def _fitted_bounds(self) -> tuple[Floats, Floats]:
        """The bounds at the fitted thresholds, in chunks that stay in the processor's cache."""
        lower, upper = np.empty(len(self.below)), np.empty(len(self.below))

        def fill(chunk: slice) -> None:
            band = Band(*(array[chunk] for array in self.band))
            below, above = self.below[chunk], self.above[chunk]
            lower[chunk], upper[chunk] = band.bounds(below, above, self.limits)

        map_chunks(fill, len(lower), 2)
        return lower, upper

    @property
    def _asymmetry(self) -> Floats:
        """(above − below) / 2, which a moving threshold keeps. It is 0 where either is infinite."""
        finite = np.isfinite(self.below) & np.isfinite(self.above)
        difference = np.subtract(self.above, self.below, out=np.zeros(len(finite)), where=finite)
        return np.asarray(difference / 2)
