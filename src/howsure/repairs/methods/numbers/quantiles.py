"""The methods for stated quantiles and intervals."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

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
    coverage_fault,
    fit_residual_map,
    nearest_base,
    scored_level,
    standardised,
)

_EVEN_GRID = np.linspace(-3, 3, 25)


@dataclass(frozen=True, eq=False)
class QuantileMethod(NumberMethod):
    """Conformalised quantile regression (Romano, Patterson and Candès 2019).

    For the distribution, the stated quantiles are interpolated to the normal scores of `grid`,
    and each is moved by its own of `shifts`, so that it has the right share of outcomes below.
    """

    grid: Floats
    shifts: Floats

    needs = Ability.QUANTILES
    learns = False
    one_band = True
    loss_name = "interval score"
    how_ends_move: ClassVar[str]

    @staticmethod
    def unit(forecast: Any) -> Floats:
        return np.ones(len(forecast))

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        stated, values = _stated(cases.forecast)
        apart = np.abs(_EVEN_GRID[:, None] - stated).min(axis=1) > 0.1
        grid, unit = np.union1d(stated, _EVEN_GRID[apart]), cls.unit(cases.forecast)
        shifts = [
            fit_residual_map(cases, _along(stated, values, at[None])[:, 0], unit).residuals(at)[0]
            for at in grid[:, None]
        ]
        return cls(grid, np.array(shifts))

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        return _bases(spec.levels or Claim.around(spec.level or DEFAULT_LEVEL), spec.level)

    def band(self, cases: Cases, base: Claim) -> Band:
        levels, values = cases.forecast.levels, _stated(cases.forecast)[1]
        lower, upper = (values[:, levels.index(level)] for level in base)
        return Band(lower, upper, self.unit(cases.forecast))

    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        (scores, stated), unit = _stated(cases.forecast), self.unit(cases.forecast)
        values = np.empty((len(cases), normal_scores.shape[1]))

        def fill(chunk: slice) -> None:
            moved = _along(scores, stated[chunk], self.grid[None, :])
            moved += unit[chunk, None] * self.shifts
            moved.sort(axis=1)  # so that quantiles never cross
            asked = normal_scores if len(normal_scores) == 1 else normal_scores[chunk]
            values[chunk] = _along(self.grid, moved, asked)

        map_chunks(fill, len(cases), len(self.grid))
        return values

    def residuals(self, cases: Cases) -> Floats:
        low, middle, high = self.values(cases, np.array([[-1.0, 0.0, 1.0]])).T
        return standardised(cases.outcome - middle, high - low)

    def loss(self, train: Cases, test: Cases, level: float) -> Floats:
        base = _base_for(train.forecast, level)
        return self.interval_loss(train, test, base, scored_level(train, level))

    def meaning(self, cases: Cases, level: float) -> str:
        if lone := LoneQuantile.of(cases.schema.spec):
            below = cases.mean((cases.outcome < cases.forecast.values[:, 0]).astype(np.float64))
            return (
                f"The outcome fell below its {level_text(lone.quantile)} quantile "
                f"{percent(below)} of the time. That quantile moves by one amount in every row."
            )
        base = _base_for(cases.forecast, level)
        fault = "It stated one quantile, and no interval."
        if base.stated:
            fault = coverage_fault(cases, self.band(cases, base), base.stated)
        return f"{fault} {self.how_ends_move}"

    def check(self, schema: Schema) -> None:
        spaced = len(self.grid) >= 2 and (np.diff(self.grid) > 1e-12).all()
        require(spaced and np.abs(self.grid).max() < 40, "a grid of rising normal scores")
        require(len(self.shifts) == len(self.grid), "a shift for each point of its grid")


def _bases(levels: tuple[float, ...], asked: float | None) -> tuple[Claim, ...]:
    """The stated pairs that come nearest to the usual levels, and to the one asked for."""
    pairs = set()
    for level in (*USUAL_LEVELS, asked or DEFAULT_LEVEL):
        low, high = (
            int(np.abs(np.array(levels) - end).round(9).argmin()) for end in Claim.around(level)
        )
        pairs.add(Claim(levels[low], levels[high]))
    return tuple(sorted(pairs))


def _base_for(forecast: Any, level: float) -> Claim:
    bases = _bases(forecast.levels, level)
    return bases[nearest_base(bases, level, "both")]


def _stated(forecast: Any) -> tuple[Floats, Floats]:
    """The normal score of each stated level, and the (rows, levels) quantiles, uncrossed."""
    from scipy.special import ndtri

    values = forecast.values
    crossed = (values[:, 1:] < values[:, :-1]).any()
    return ndtri(forecast.levels), np.sort(values, axis=1) if crossed else values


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


@dataclass(frozen=True, eq=False)
class ConformalQuantiles(QuantileMethod):
    name = "conformal"
    how_ends_move = "Both ends move by the same amount."


@dataclass(frozen=True, eq=False)
class PerSide(QuantileMethod):
    """Conformalised quantile regression with a correction for each end."""

    name = "per-side"
    per_side = True
    how_ends_move = "Each end moves by an amount of its own."


@dataclass(frozen=True, eq=False)
class Proportional(QuantileMethod):
    """Conformalised quantile regression with corrections in proportion to the stated width."""

    name = "proportional"
    how_ends_move = "Its ends move in proportion to its width."

    @staticmethod
    def unit(forecast: Any) -> Floats:
        return np.asarray(forecast.spread)

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        return bool(cases.forecast.spread.any())
