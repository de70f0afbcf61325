"""What the methods for numbers have in common: a distribution, and a band to conformalise."""

from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from howsure.auditing.words import level_text, percent
from howsure.forecasts.base import Claim, Forecast, Spec
from howsure.forecasts.ensemble import Ensemble
from howsure.forecasts.normal import Normal
from howsure.forecasts.point import Point
from howsure.maths import scores
from howsure.maths.residual_map import ResidualMap
from howsure.maths.types import Floats
from howsure.repairs.margins import Band, Side
from howsure.repairs.sample import Sample
from howsure.repairs.steps import Step, require, rising

Centred = Normal | Ensemble | Point

_SCORED_LEVELS = (np.arange(20) + 0.5) / 20


@dataclass(frozen=True, eq=False)
class NumberStep(Step):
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


@dataclass(frozen=True, eq=False)
class CentredStep(NumberStep):
    """A centre and a unit for each row, and the map of the residuals in those terms."""

    knots: Floats
    reach: float

    kinds: ClassVar[tuple[type[Forecast], ...]] = (Normal, Ensemble, Point)
    loss_name = "CRPS"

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

    def loss(self, seen: Sample[Centred], unseen: Sample[Centred], level: float) -> Floats:
        from scipy.special import ndtri

        values = self.values(unseen.forecast, ndtri(_SCORED_LEVELS)[None, :])
        return scores.wis(unseen.limits.clip(values), _SCORED_LEVELS, unseen.outcome)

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
