"""The methods that repair a forecast on a log scale, where errors are ratios.

The scale is g(x) = log(1 + x / offset). Under 0 it goes on as the line x / offset, so that every
forecast has a value. Quantiles commute with a rising map, so those that are repaired on this scale
are simply mapped back.

A *band* is the interval that a conformal threshold widens, in multiples of its *unit*, and its
*base* is its pair of quantile levels. `Cases` holds rows of forecasts and their outcomes. The
*limits*, which its one `track` holds, are a floor and a ceiling that no outcome can pass. The
*spread* is the stated standard deviation.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Limits, Schema
from howsure.errors import require
from howsure.forecasts.base import Ability, Claim, Forecast, Spec
from howsure.forecasts.normal import Normal
from howsure.forecasts.point import Point
from howsure.maths.empirical import weighted_quantiles
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.methods.numbers.base import NumberMethod
from howsure.repairs.methods.numbers.quantiles import ConformalQuantiles
from howsure.repairs.methods.numbers.smooth import Smooth

# The offset is this quantile of the positive outcomes. A lower one gives tiny values more say.
_OFFSET_LEVEL = 0.02
_LARGEST_LOG = 230  # its exponential, 1e100, times any offset is finite


def _to_log(values: Floats, offset: float) -> Floats:
    relative = values / offset
    return np.asarray(np.log1p(np.maximum(relative, 0)) + np.minimum(relative, 0))


def _from_log(logs: Floats, offset: float) -> Floats:
    return np.asarray(offset * (np.expm1(logs.clip(0, _LARGEST_LOG)) + np.minimum(logs, 0)))


@dataclass(frozen=True, eq=False)
class LogScaleMethod(NumberMethod):
    """`on_logs` is a method that was fitted to g(forecast) and g(outcome)."""

    on_logs: NumberMethod
    offset: float

    name = "log"
    format = 3
    inner_method: ClassVar[type[NumberMethod]]

    @staticmethod
    @abstractmethod
    def log_forecast(forecast: Forecast, offset: float) -> Forecast: ...

    @classmethod
    def log_cases(cls, cases: Cases, offset: float) -> Cases:
        """The rows with their forecasts, outcomes and limits on the log scale."""
        limits = Limits(*_to_log(np.array(cases.limits), offset).tolist())
        track = replace(cases.schema.tracks[0], limits=limits)
        return replace(
            cases,
            schema=replace(cases.schema, tracks=(track,)),
            forecasts=(cls.log_forecast(cases.forecast, offset),),
            outcomes=(_to_log(cases.outcome, offset),),
        )

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        """Choose the offset, and fit the inner method on the log scale.

        The offset is a low quantile of the positive outcomes, so that their units do not matter.
        """
        positive, offset = cases.outcome > 0, 1.0
        if positive.any():
            weights = cases.normalised_weights[positive]
            (offset,) = weighted_quantiles(cases.outcome[positive], weights, [_OFFSET_LEVEL])
        return cls(cls.inner_method.fit(cls.log_cases(cases, offset)), float(offset))

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        return cls.inner_method.bases(spec)

    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        logs = self.on_logs.values(self.log_cases(cases, self.offset), normal_scores)
        return _from_log(logs, self.offset)

    def band(self, cases: Cases, base: Claim) -> Band:
        """The repaired quantiles at the base's levels. The unit is mapped back at the median."""
        from scipy.special import ndtri

        log_cases = self.log_cases(cases, self.offset)
        logs = self.on_logs.values(log_cases, ndtri([[base.low, 0.5, base.high]]))
        lower, median, upper = _from_log(logs, self.offset).T
        slope = self.offset + np.maximum(median, 0)  # of the inverse of g
        return Band(lower, upper, slope * self.on_logs.band(log_cases, base).unit)

    def residuals(self, cases: Cases) -> Floats:
        return self.on_logs.residuals(self.log_cases(cases, self.offset))

    def meaning(self, cases: Cases, level: float) -> str:
        return "It is repaired on a log scale, so each correction is in proportion to the forecast."

    def check(self, schema: Schema) -> None:
        require(type(self.on_logs) is self.inner_method, f"the method {self.inner_method.name}")
        require(self.offset > 0, "an offset above 0")


@dataclass(frozen=True, eq=False)
class LogQuantiles(LogScaleMethod):
    """Each stated quantile is shifted on the log scale."""

    needs = Ability.QUANTILES
    inner_method = ConformalQuantiles

    @staticmethod
    def log_forecast(forecast: Forecast, offset: float) -> Forecast:
        logs: dict[str, Any] = {
            name: _to_log(array, offset) for name, array in forecast.arrays.items()
        }
        return replace(forecast, **logs)


@dataclass(frozen=True, eq=False)
class LogSmooth(LogScaleMethod):
    """`Smooth` on the log scale. The spread is multiplied by g's slope (the delta method).

    The unit of its band is that of `on_logs`, over g's slope at the median.
    """

    needs = Ability.CENTER
    inner_method = Smooth

    @staticmethod
    def log_forecast(forecast: Forecast, offset: float) -> Forecast:
        """The forecast on the log scale: a normal, or a point if it states no spread."""
        center = forecast.as_centered.center
        if Ability.SPREAD not in forecast.abilities:
            return Point(_to_log(center, offset))
        spread = forecast.as_numbers.spread / (offset + np.maximum(center, 0))
        return Normal(_to_log(center, offset), spread)
