"""What the methods for numbers have in common: a distribution, and a band to conformalise."""

from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from howsure.errors import require
from howsure.forecasts.base import Claim, Forecast, Spec
from howsure.forecasts.ensemble import Ensemble
from howsure.forecasts.normal import Normal
from howsure.forecasts.point import Point
from howsure.maths import scores
from howsure.maths.conformal import exact_level
from howsure.maths.residual_map import ResidualMap
from howsure.maths.types import Floats
from howsure.repairs.conformal import Band, ConformalThresholds, Side
from howsure.repairs.methods.base import Method, rising
from howsure.repairs.sample import Sample
from howsure.text import level_text, percent

Centred = Normal | Ensemble | Point

USUAL_LEVELS = (0.2, 0.5, 0.8, 0.9, 0.95, 0.98)

# The CRPS is summed over these slices of the levels. Thin ones at the ends show a wild tail.
_TAIL = np.array([0, 0.0005, 0.003, 0.015])
_EDGES = np.concatenate([_TAIL, np.arange(1, 20) / 20, 1 - _TAIL[::-1]])
_SCORED_LEVELS = (_EDGES[:-1] + _EDGES[1:]) / 2
_WILD = 10


@dataclass(frozen=True, eq=False)
class NumberMethod(Method):
    """`per_side` gives each end of an interval a threshold of its own.

    With `one_band`, every fit of the method gives the same band, so all groups can share one.
    """

    per_side: ClassVar[bool] = False
    one_band: ClassVar[bool] = False

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        """The stated intervals that a band can start from. Each has its own thresholds."""
        return (Claim(0.5, 0.5),)

    @abstractmethod
    def band(self, forecast: Any, base: Claim) -> Band: ...

    @abstractmethod
    def values(self, forecast: Any, normal_scores: Floats) -> Floats:
        """The repaired quantiles at Φ(normal_scores), which is (rows, n) or (1, n), unclipped."""

    @abstractmethod
    def residuals(self, sample: Sample[Any]) -> Floats:
        """Standardised errors, whose ranks carry the dependence between outputs."""

    def interval_loss(
        self, train: Sample[Any], test: Sample[Any], base: Claim, level: Fraction
    ) -> Floats:
        """The interval score of the conformal interval, with thresholds from `train`."""
        found = self.band(train.forecast, base).scores(train.outcome, train.limits)
        below, above = ConformalThresholds.fit(train, found).at(level, "both", self.per_side)
        ones = np.ones(len(test))
        bounds = self.band(test.forecast, base).bounds(below * ones, above * ones, test.limits)
        return scores.interval_score(*bounds, float(level), test.outcome)


@dataclass(frozen=True, eq=False)
class DistributionMethod(NumberMethod):
    """Its quantiles and its intervals come by different routes, so the contest scores both."""

    loss_name = "CRPS + interval loss"

    def loss(self, train: Sample[Any], test: Sample[Any], level: float) -> Floats:
        from scipy.special import ndtri

        values = test.limits.clip(self.values(test.forecast, ndtri(_SCORED_LEVELS)[None, :]))
        crps = 2 * scores.pinball(values, _SCORED_LEVELS, test.outcome) @ np.diff(_EDGES)
        scored = scored_level(train, level)
        interval = self.interval_loss(train, test, Claim(*ends(float(scored))), scored)
        # That factor makes it the pinball loss of the two ends, which is on the CRPS's scale.
        return np.asarray(crps + float(1 - scored) / 2 * interval)


def scored_level(train: Sample[Any], level: float) -> Fraction:
    """A fold may be too small for a high level that the whole sample can reach."""
    return min(exact_level(level), max(1 - Fraction(4, int(train.cases) + 1), Fraction(1, 4)))


def ends(level: float) -> tuple[float, float]:
    return (1 - level) / 2, (1 + level) / 2


def nearest_base(bases: tuple[Claim, ...], level: Fraction | float, side: Side) -> int:
    if len(bases) == 1:
        return 0
    stated = [
        {"both": base.high - base.low, "upper": base.high, "lower": 1 - base.low}[side]
        for base in bases
    ]
    return int(np.abs(np.array(stated) - float(level)).round(9).argmin())


def standardised(error: Floats, unit: Floats) -> Floats:
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(np.divide(error, unit, out=np.zeros(len(error)), where=error != 0))


def stated_spread(forecast: Centred) -> Floats:
    """A point forecast states none, so its rows are all alike."""
    return np.ones(len(forecast)) if isinstance(forecast, Point) else forecast.spread


def spread_is_a_unit(sample: Sample[Centred]) -> bool:
    """False where a row with next to no spread missed.

    As many spreads on an average row would then be far more than any error that was seen.
    """
    error, spread = np.abs(sample.outcome - sample.forecast.center), stated_spread(sample.forecast)
    largest = float(standardised(error, spread).max())
    return largest < np.inf and largest * sample.mean(spread) <= _WILD * float(error.max())


@dataclass(frozen=True, eq=False)
class LocationScaleMethod(DistributionMethod):
    """A centre and a unit for each row, and the map of the residuals in those terms."""

    knots: Floats
    reach: float

    kinds: ClassVar[tuple[type[Forecast], ...]] = (Normal, Ensemble, Point)

    @abstractmethod
    def locate(self, forecast: Centred) -> tuple[Floats, Floats]:
        """The centre and the unit."""

    def band(self, forecast: Centred, base: Claim) -> Band:
        center, unit = self.locate(forecast)
        return Band(center, center, unit)

    def values(self, forecast: Centred, normal_scores: Floats) -> Floats:
        center, unit = self.locate(forecast)
        z = ResidualMap(1.0, self.knots, self.reach).residuals(normal_scores)
        return center[:, None] + unit[:, None] * z

    @property
    def median_residual(self) -> float:
        return float(self.knots[(len(self.knots) - 1) // 2] + self.knots[len(self.knots) // 2]) / 2

    def residuals(self, sample: Sample[Centred]) -> Floats:
        center, unit = self.locate(sample.forecast)
        return standardised(sample.outcome - center, unit)

    def meaning(self, sample: Sample[Centred], level: float) -> str:
        forecast = sample.forecast
        error = sample.outcome - forecast.center
        bias = sample.mean(error)
        size = np.sqrt(sample.mean(np.square(error - bias)))
        said = []
        if abs(bias) > size * max(0.1, 2 / np.sqrt(sample.cases)):
            said.append(f"It ran {figure(abs(bias))} too {'low' if bias > 0 else 'high'}.")
        if isinstance(forecast, Point):
            said.append(f"Its errors have a standard deviation of {figure(size)}.")
        else:
            said.append(_spread_fault(np.sqrt(sample.mean(np.square(forecast.spread))), size))
        return " ".join(said)

    def check(self, spec: Spec) -> None:
        require(len(self.knots) >= 2 and rising(self.knots), "two or more knots, in rising order")
        require(0.1 <= self.reach <= 40, "a reach between 0.1 and 40")


def _spread_fault(stated: float, size: float) -> str:
    if not stated or not size:
        return f"It stated a spread of {figure(stated)}, and its errors have {figure(size)}."
    if 1 / 1.05 < size / stated < 1.05:
        return "The spread was about the right size."
    times = max(size / stated, stated / size)
    return f"The spread was {figure(times, 2)} times too {'small' if size > stated else 'large'}."


def coverage_fault(sample: Sample[Any], band: Band, stated: float) -> str:
    below, above = (sample.outcome < band.lower), (sample.outcome > band.upper)
    inside, under, over = (
        percent(sample.mean(rows.astype(np.float64))) for rows in (~(below | above), below, above)
    )
    return (
        f"Its {level_text(stated)} interval held {inside} of the outcomes, with {under} below it "
        f"and {over} above."
    )


def figure(value: float, digits: int = 3) -> str:
    """A number with a few leading digits, and no exponent at everyday sizes."""
    if 10**digits <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{float(f'{value:.{digits}g}'):g}"
