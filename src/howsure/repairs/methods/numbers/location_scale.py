"""The methods that give each row a centre and a unit, and map the residuals in those terms."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import Ability, Claim
from howsure.maths.normal_regression import Line, fit_line
from howsure.maths.residual_map import ResidualMap
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.methods.base import rising
from howsure.repairs.methods.numbers.base import DistributionMethod, fit_residual_map, standardised

_WILD = 10


def stated_spread(forecast: Any, otherwise: float = 1.0) -> Floats:
    """A point forecast states none, so its rows are all alike."""
    stated = Ability.SPREAD in forecast.abilities
    return np.asarray(forecast.spread) if stated else np.full(len(forecast), otherwise)


def spread_is_a_unit(cases: Cases) -> bool:
    """False where a row with next to no spread missed.

    As many spreads on an average row would then be far more than any error that was seen.
    """
    error, spread = np.abs(cases.outcome - cases.forecast.center), stated_spread(cases.forecast)
    largest = float(standardised(error, spread).max())
    return largest < np.inf and largest * cases.mean(spread) <= _WILD * float(error.max())


@dataclass(frozen=True, eq=False)
class LocationScaleMethod(DistributionMethod):
    """A centre and a unit for each row, and the map of the residuals in those terms."""

    knots: Floats
    reach: float

    needs = Ability.CENTER

    @abstractmethod
    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        """The centre and the unit."""

    def band(self, cases: Cases, base: Claim) -> Band:
        center, unit = self.locate(cases)
        return Band(center, center, unit)

    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        center, unit = self.locate(cases)
        z = ResidualMap(1.0, self.knots, self.reach).residuals(normal_scores)
        return center[:, None] + unit[:, None] * z

    def median(self, cases: Cases) -> Floats:
        center, unit = self.locate(cases)
        return self.median_residual * unit + center

    @cached_property
    def median_residual(self) -> float:
        return float(self.knots[(len(self.knots) - 1) // 2] + self.knots[len(self.knots) // 2]) / 2

    def residuals(self, cases: Cases) -> Floats:
        center, unit = self.locate(cases)
        return standardised(cases.outcome - center, unit)

    def meaning(self, cases: Cases, level: float) -> str:
        aside = " The degrees of freedom are set aside: all rows get the errors' own shape."
        return centre_and_spread_faults(cases) + aside * cases.schema.can(Ability.TAILS)

    def check(self, schema: Schema) -> None:
        require(len(self.knots) >= 2 and rising(self.knots), "two or more knots, in rising order")
        require(0.1 <= self.reach <= 40, "a reach between 0.1 and 40")


def centre_and_spread_faults(cases: Cases, factor: float | None = None) -> str:
    """The `factor` that the spread needs is, unless given, that of the errors' own."""
    forecast = cases.forecast
    error = cases.outcome - forecast.center
    bias = cases.mean(error)
    size = np.sqrt(cases.mean(np.square(error - bias)))
    said = []
    if abs(bias) > size * max(0.1, 2 / np.sqrt(cases.effective)):
        said.append(f"It ran {figure(abs(bias))} too {'low' if bias > 0 else 'high'}.")
    if not cases.schema.can(Ability.SPREAD):
        said.append(f"Its errors have a standard deviation of {figure(size)}.")
    else:
        stated = np.sqrt(cases.mean(np.square(forecast.spread)))
        said.append(_spread_fault(stated, stated * factor if factor and stated and size else size))
    return " ".join(said)


def _spread_fault(stated: float, size: float) -> str:
    if not stated or not size:
        return f"It stated a spread of {figure(stated)}, and its errors have {figure(size)}."
    if 1 / 1.05 < size / stated < 1.05:
        return "The spread was about the right size."
    times = max(size / stated, stated / size)
    return f"The spread was {figure(times, 2)} times too {'small' if size > stated else 'large'}."


def figure(value: float, digits: int = 3) -> str:
    """A number with a few leading digits, and no exponent at everyday sizes."""
    if 10**digits <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{float(f'{value:.{digits}g}'):g}"


@dataclass(frozen=True, eq=False)
class ConformalCentred(LocationScaleMethod):
    name = "conformal"
    learns = False
    one_band = True

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        residuals = fit_residual_map(cases, cases.forecast.center, stated_spread(cases.forecast))
        return cls(residuals.knots, residuals.reach)

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        return spread_is_a_unit(cases)

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        return cases.forecast.center, stated_spread(cases.forecast)

    def meaning(self, cases: Cases, level: float) -> str:
        said = super().meaning(cases, level)
        if spread_is_a_unit(cases):
            return said
        return (
            f"{said} Rows with next to no spread missed, so the tails are far too wide for the "
            "other rows. Leave the method at auto."
        )


@dataclass(frozen=True, eq=False)
class Residuals(LocationScaleMethod):
    """One width for every row: the stated spread is set aside."""

    name = "residuals"
    needs = Ability.CENTER | Ability.SPREAD
    learns = False
    one_band = True

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        residuals = fit_residual_map(cases, cases.forecast.center, np.ones(len(cases)))
        return cls(residuals.knots, residuals.reach)

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        """Only where a tiny spread can rule out `conformal`: elsewhere regression covers it."""
        return not (stated_spread(cases.forecast).all() and spread_is_a_unit(cases))

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        return cases.forecast.center, np.ones(len(cases.forecast))

    def meaning(self, cases: Cases, level: float) -> str:
        return f"{super().meaning(cases, level)} Every row now gets the same width."


@dataclass(frozen=True, eq=False)
class Scale(LocationScaleMethod):
    """Multiply the stated spread by one factor.

    The factor is the root mean square of the standardised residuals.

    It cancels out of a conformal band, so no rows are held back for it.
    """

    factor: float

    name = "scale"
    learns = False

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        residuals = fit_residual_map(cases, cases.forecast.center, stated_spread(cases.forecast))
        factor = residuals.scale or 1.0
        return cls(residuals.knots / factor, residuals.reach, factor)

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        """It would tie with `conformal`, whose residual map holds the same factor."""
        return False

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        return cases.forecast.center, self.factor * stated_spread(cases.forecast)

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(self.factor > 0, "a factor above 0")


_LITTLE = 0.2


@dataclass(frozen=True, eq=False)
class Regression(LocationScaleMethod):
    """Refit the centre as a + b × mean, and the variance as c + d × spread², by CRPS.

    The unit is hypot(base, factor × spread): c is base², and d is factor²."""

    intercept: float
    slope: float
    base: float
    factor: float

    name = "regression"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        forecast = cases.forecast
        line = fit_line(
            forecast.center, stated_spread(forecast, 0), cases.outcome, cases.counts, *cases.limits
        )
        residuals = fit_residual_map(cases, *_located(line, forecast))
        return cls(residuals.knots, residuals.reach, *line)

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        return _located(Line(self.intercept, self.slope, self.base, self.factor), cases.forecast)

    def meaning(self, cases: Cases, level: float) -> str:
        sign = "-" if self.intercept < 0 else "+"
        said = (
            f"{super().meaning(cases, level)} The centre is now {figure(self.slope)} × the mean "
            f"{sign} {figure(abs(self.intercept))}."
        )
        unit = self.locate(cases)[1]
        stated = stated_spread(cases.forecast, 0)
        if stated.min() < stated.max() and cases.mean(1 - np.square(self.base / unit)) < _LITTLE:
            said += " The spread says little about the errors, so the widths are nearly alike."
        return said

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(self.base > 0 and self.factor >= 0, "a base above 0 and no negative factor")


def _located(line: Line, forecast: Any) -> tuple[Floats, Floats]:
    center = line.intercept + line.slope * forecast.center
    return center, np.hypot(line.base, line.factor * stated_spread(forecast, 0))
