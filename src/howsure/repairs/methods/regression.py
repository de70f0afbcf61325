"""Refit the centre as a + b × mean, and the variance as c + d × spread², by CRPS."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.errors import require
from howsure.forecasts.base import Spec
from howsure.forecasts.point import Point
from howsure.maths.normal_regression import Line, fit_line
from howsure.maths.types import Floats
from howsure.repairs.number_steps import Centred, LocationScaleMethod, figure
from howsure.repairs.sample import Sample

_LITTLE = 0.2


@dataclass(frozen=True, eq=False)
class Regression(LocationScaleMethod):
    """The unit is hypot(base, factor × spread): c is base², and d is factor²."""

    intercept: float
    slope: float
    base: float
    factor: float

    method = "regression"

    @classmethod
    def fit(cls, sample: Sample[Centred]) -> Self:
        forecast = sample.forecast
        line = fit_line(
            forecast.center, _spread(forecast), sample.outcome, sample.counts, *sample.limits
        )
        residuals = sample.residual_map(*_located(line, forecast))
        return cls(residuals.knots, residuals.reach, *line)

    def locate(self, forecast: Centred) -> tuple[Floats, Floats]:
        return _located(Line(self.intercept, self.slope, self.base, self.factor), forecast)

    def meaning(self, sample: Sample[Centred], level: float) -> str:
        sign = "-" if self.intercept < 0 else "+"
        said = (
            f"{super().meaning(sample, level)} The centre is now {figure(self.slope)} × the mean "
            f"{sign} {figure(abs(self.intercept))}."
        )
        unit = self.locate(sample.forecast)[1]
        stated = _spread(sample.forecast)
        if stated.min() < stated.max() and sample.mean(1 - np.square(self.base / unit)) < _LITTLE:
            said += " The spread says little about the errors, so the widths are nearly alike."
        return said

    def check(self, spec: Spec) -> None:
        super().check(spec)
        require(self.base > 0 and self.factor >= 0, "a base above 0 and no negative factor")


def _spread(forecast: Centred) -> Floats:
    return np.zeros(len(forecast)) if isinstance(forecast, Point) else forecast.spread


def _located(line: Line, forecast: Centred) -> tuple[Floats, Floats]:
    center = line.intercept + line.slope * forecast.center
    return center, np.hypot(line.base, line.factor * _spread(forecast))
