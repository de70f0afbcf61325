"""What the methods for quantiles and intervals have in common."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.errors import require
from howsure.forecasts.base import DEFAULT_LEVEL, Claim, Spec
from howsure.forecasts.interval import Interval
from howsure.forecasts.quantiles import Quantiles
from howsure.maths.types import Floats
from howsure.repairs.conformal import Band
from howsure.repairs.number_steps import (
    USUAL_LEVELS,
    NumberMethod,
    coverage_fault,
    ends,
    nearest_base,
    scored_level,
    standardised,
)
from howsure.repairs.sample import Sample

Stated = Quantiles | Interval

_EVEN_GRID = np.linspace(-3, 3, 25)


@dataclass(frozen=True, eq=False)
class QuantileMethod(NumberMethod):
    """Conformalised quantile regression (Romano, Patterson and Candès 2019).

    For the distribution, the stated quantiles are interpolated to the normal scores of `grid`,
    and each is moved by its own of `shifts`, so that it has the right share of outcomes below.
    """

    grid: Floats
    shifts: Floats

    kinds = (Quantiles, Interval)
    learns = False
    one_band = True
    loss_name = "interval score"

    @staticmethod
    def unit(forecast: Stated) -> Floats:
        return np.ones(len(forecast))

    @classmethod
    def fit(cls, sample: Sample[Stated]) -> Self:
        stated, values = _stated(sample.forecast)
        apart = np.abs(_EVEN_GRID[:, None] - stated).min(axis=1) > 0.1
        grid, unit = np.union1d(stated, _EVEN_GRID[apart]), cls.unit(sample.forecast)
        shifts = [
            sample.residual_map(_along(stated, values, at[None])[:, 0], unit).residuals(at)[0]
            for at in grid[:, None]
        ]
        return cls(grid, np.array(shifts))

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        return _bases(spec.levels or ends(spec.level or DEFAULT_LEVEL), spec.level)

    def band(self, forecast: Stated, base: Claim) -> Band:
        levels, values = _levels(forecast), _stated(forecast)[1]
        lower, upper = (values[:, levels.index(level)] for level in base)
        return Band(lower, upper, self.unit(forecast))

    def values(self, forecast: Stated, normal_scores: Floats) -> Floats:
        moved = _along(*_stated(forecast), self.grid[None, :])
        moved += self.unit(forecast)[:, None] * self.shifts
        moved.sort(axis=1)  # so that quantiles never cross
        return _along(self.grid, moved, normal_scores)

    def residuals(self, sample: Sample[Stated]) -> Floats:
        low, middle, high = self.values(sample.forecast, np.array([[-1.0, 0.0, 1.0]])).T
        return standardised(sample.outcome - middle, high - low)

    def loss(self, train: Sample[Stated], test: Sample[Stated], level: float) -> Floats:
        base = _base_for(train.forecast, level)
        return self.interval_loss(train, test, base, scored_level(train, level))

    def meaning(self, sample: Sample[Stated], level: float) -> str:
        base = _base_for(sample.forecast, level)
        if not base.stated:
            return "It stated one quantile, and no interval."
        return coverage_fault(sample, self.band(sample.forecast, base), base.stated)

    def check(self, spec: Spec) -> None:
        spaced = len(self.grid) >= 2 and (np.diff(self.grid) > 1e-12).all()
        require(spaced and np.abs(self.grid).max() < 40, "a grid of rising normal scores")
        require(len(self.shifts) == len(self.grid), "a shift for each point of its grid")


def _levels(forecast: Stated) -> tuple[float, ...]:
    return ends(forecast.level) if isinstance(forecast, Interval) else forecast.levels


def _bases(levels: tuple[float, ...], asked: float | None) -> tuple[Claim, ...]:
    """The stated pairs that come nearest to the usual levels, and to the one asked for."""
    pairs = set()
    for level in (*USUAL_LEVELS, asked or DEFAULT_LEVEL):
        low, high = (int(np.abs(np.array(levels) - end).round(9).argmin()) for end in ends(level))
        pairs.add(Claim(levels[low], levels[high]))
    return tuple(sorted(pairs))


def _base_for(forecast: Stated, level: float) -> Claim:
    bases = _bases(_levels(forecast), level)
    return bases[nearest_base(bases, level, "both")]


def _stated(forecast: Stated) -> tuple[Floats, Floats]:
    """The normal score of each stated level, and the (rows, levels) quantiles, uncrossed."""
    from scipy.special import ndtri

    if isinstance(forecast, Interval):
        return ndtri(_levels(forecast)), np.column_stack([forecast.lower, forecast.upper])
    return ndtri(forecast.levels), np.sort(forecast.values, axis=1)


def _along(known: Floats, values: Floats, wanted: Floats) -> Floats:
    """Each row's values, linear between the `known` points and past them, at `wanted`."""
    if len(known) == 1:
        return values + np.zeros_like(wanted)
    segment = np.clip(known.searchsorted(wanted, "right") - 1, 0, len(known) - 2)
    share = (wanted - known[segment]) / (known[segment + 1] - known[segment])
    low, high = (np.take_along_axis(values, at, axis=1) for at in (segment, segment + 1))
    between = low + share * (high - low)
    # Rounding must not lift a value past the next point's.
    return np.asarray(np.minimum(between, high, out=between, where=share <= 1))
