"""The methods for stated quantiles and intervals.

A *band* is a pair of stated quantiles, and its *base* is their pair of levels. A conformal
threshold widens it in multiples of a *unit*, a scale for each row. Levels are handled as *normal
scores*, Φ⁻¹(level). A *lone quantile* is a forecast of one quantile only.

`Cases` holds rows of forecasts and their outcomes. A *residual map* is the empirical quantile
function of standardised errors, looked up by normal score. A base's `stated` is its nominal
coverage. A method's `meaning` tells the user what was wrong and what it changes, and its `check`
raises ValueError unless parameters from a saved file can be applied.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from howsure.common.text import level_text, percent
from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import DEFAULT_LEVEL, Ability, Claim, Spec
from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.methods.numbers.base import (
    USUAL_LEVELS,
    NumberMethod,
    fit_residual_map,
    nearest_base,
    standardised,
)
from howsure.repairs.methods.wording import STAYS_AS_IT_IS, coverage_fault
from howsure.stats.rates import quantile_rate

_EVEN_GRID = np.linspace(-3, 3, 25)
_LEAST_GAP = 0.1  # a point of the even grid that is nearer to a stated level is left out


@dataclass(frozen=True, eq=False)
class QuantileMethod(NumberMethod):
    """Conformalised quantile regression (Romano, Patterson and Candès 2019).

    For the distribution, the stated quantiles are interpolated to the normal scores of `grid`.
    Each is then moved by its one of `shifts`, in units, to have the right share of outcomes below.
    """

    grid: Floats
    shifts: Floats

    needs = Ability.QUANTILES
    learns = False
    one_band = True
    how_ends_move: ClassVar[str]

    @staticmethod
    def unit(cases: Cases) -> Floats:
        return np.ones(len(cases.forecast))

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        """Fit a shift for each level of the grid, so that the right share of outcomes lies below.

        The shift at the level τ is the τ-quantile of (outcome − stated τ-quantile) / unit.
        """
        stated_scores, stated = _stated_quantiles(cases)
        grid, unit = _grid_through(stated_scores), cls.unit(cases)
        shifts = []
        for score in grid:
            quantile = _interpolate(stated_scores, stated, np.array([[score]]))[:, 0]
            residual_map = fit_residual_map(cases, quantile, unit)
            shifts.append(residual_map.residuals(np.array([score]))[0])
        return cls(grid, np.array(shifts))

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        return _stated_pairs(spec.levels or Claim.around(spec.level or DEFAULT_LEVEL), spec.level)

    def band(self, cases: Cases, base: Claim) -> Band:
        levels, (_, stated) = cases.forecast.as_quantiles.levels, _stated_quantiles(cases)
        lower, upper = stated[:, levels.index(base.low)], stated[:, levels.index(base.high)]
        return Band(lower, upper, self.unit(cases))

    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        """The repaired quantiles at these normal scores: (rows, n), or (1, n) for all rows."""
        stated_scores, stated = _stated_quantiles(cases)
        unit, quantiles = self.unit(cases), np.empty((len(cases), normal_scores.shape[1]))

        def fill(chunk: slice) -> None:
            on_grid = _interpolate(stated_scores, stated[chunk], self.grid[None, :])
            on_grid += unit[chunk, None] * self.shifts
            on_grid.sort(axis=1)  # so that quantiles never cross
            wanted = normal_scores if len(normal_scores) == 1 else normal_scores[chunk]
            quantiles[chunk] = _interpolate(self.grid, on_grid, wanted)

        map_chunks(fill, len(cases), len(self.grid))
        return quantiles

    def residuals(self, cases: Cases) -> Floats:
        """(outcome − median) / (the width between the normal scores −1 and 1)."""
        low, median, high = self.values(cases, np.array([[-1.0, 0.0, 1.0]])).T
        return standardised(cases.outcome - median, high - low)

    def meaning(self, cases: Cases, level: float) -> str:
        """Sentences on how the stated quantile or interval covered, and on how it will move.

        The interval is the stated one nearest to the level. `least` is 1 where the outcome is
        strictly below the quantile.
        """
        if lone := LoneQuantile.of(cases.schema.spec):
            quantile = cases.forecast.as_quantiles.values[:, 0]
            below = cases.mean(quantile_rate(lone.quantile, quantile, cases.outcome).least)
            return (
                f"The outcome fell below its {level_text(lone.quantile)} quantile "
                f"{percent(below)} of the time. That quantile moves by one amount in every row."
            )
        base = _nearest_pair(cases, level)
        if not base.stated:
            return f"It stated one quantile, and no interval. {self.how_ends_move}"
        lower, upper, _ = self.band(cases, base)
        return f"{coverage_fault(cases, lower, upper, base.stated)} {self.how_ends_move}"

    def check(self, schema: Schema) -> None:
        spaced = len(self.grid) >= 2 and (np.diff(self.grid) > 1e-12).all()
        require(spaced and np.abs(self.grid).max() < 40, "a grid of rising normal scores")
        require(len(self.shifts) == len(self.grid), "a shift for each point of its grid")


@dataclass(frozen=True, eq=False)
class ConformalQuantiles(QuantileMethod):
    """Conformalised quantile regression with one correction for both ends."""

    name = "conformal"
    how_ends_move = "Both ends move by the same amount."


@dataclass(frozen=True, eq=False)
class UnchangedQuantiles(QuantileMethod):
    """Leave the stated quantiles as they are. Levels between them are interpolated."""

    name = "none"
    format = 3
    keeps_intervals = True

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        grid = _grid_through(_stated_quantiles(cases)[0])
        return cls(grid, np.zeros(len(grid)))

    def meaning(self, cases: Cases, level: float) -> str:
        return STAYS_AS_IT_IS


@dataclass(frozen=True, eq=False)
class PerSide(QuantileMethod):
    """Conformalised quantile regression with a correction for each end."""

    name = "per-side"
    per_side = True
    how_ends_move = "Each end moves by an amount of its own."


@dataclass(frozen=True, eq=False)
class Proportional(QuantileMethod):
    """Conformalised quantile regression with corrections in proportion to the stated width.

    The unit is the stated range, over the length of that range in normal scores.
    """

    name = "proportional"
    how_ends_move = "Its ends move in proportion to its width."

    @staticmethod
    def unit(cases: Cases) -> Floats:
        return np.asarray(cases.forecast.as_numbers.spread)


def _grid_through(stated_scores: Floats) -> Floats:
    """The stated normal scores, and those of an even grid that are not close to one."""
    gaps = np.abs(_EVEN_GRID[:, None] - stated_scores).min(axis=1)
    return np.union1d(stated_scores, _EVEN_GRID[gaps > _LEAST_GAP])


def _stated_pairs(levels: tuple[float, ...], asked: float | None) -> tuple[Claim, ...]:
    """The pairs of stated levels nearest to the usual central intervals, and to the one asked."""

    def nearest_stated(level: float) -> float:
        return levels[int(np.abs(np.array(levels) - level).round(9).argmin())]

    wanted = map(Claim.around, (*USUAL_LEVELS, asked or DEFAULT_LEVEL))
    return tuple(sorted({Claim(nearest_stated(low), nearest_stated(high)) for low, high in wanted}))


def _nearest_pair(cases: Cases, level: float) -> Claim:
    pairs = _stated_pairs(cases.forecast.as_quantiles.levels, level)
    return pairs[nearest_base(pairs, level, "both")]


def _stated_quantiles(cases: Cases) -> tuple[Floats, Floats]:
    """The normal score of each stated level, and the (rows, levels) quantiles, uncrossed."""
    from scipy.special import ndtri

    forecast = cases.forecast.as_quantiles
    levels, values = forecast.levels, forecast.values
    crossed = (values[:, 1:] < values[:, :-1]).any()
    return ndtri(levels), np.sort(values, axis=1) if crossed else values


def _interpolate(points: Floats, values: Floats, wanted: Floats) -> Floats:
    """Each row's `values` at `points`, interpolated and extrapolated linearly to `wanted`."""
    if len(points) == 1:
        return values + np.zeros_like(wanted)
    segment = np.clip(points.searchsorted(wanted, "right") - 1, 0, len(points) - 2)
    fraction = (wanted - points[segment]) / (points[segment + 1] - points[segment])
    low = np.take_along_axis(values, segment, axis=1)
    high = np.take_along_axis(values, segment + 1, axis=1)
    interpolated = low + fraction * (high - low)
    # Rounding must not lift a value past the next point's.
    return np.asarray(np.minimum(interpolated, high, out=interpolated, where=fraction <= 1))
