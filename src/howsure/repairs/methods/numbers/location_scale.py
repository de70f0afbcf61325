"""Location-scale methods: outcome = centre + unit × z, where z has one distribution in all rows.

Each method sets a row's *centre*, and its *unit* (scale), from the forecast's mean and *spread*
(its stated standard deviation). The distribution of z is a *residual map*: the empirical quantiles
of (outcome − centre) / unit. A conformal interval is centre ± threshold × unit, from the *band*.

`Cases` holds rows of forecasts and their outcomes. `normalised_weights` are the rows' weights,
scaled to sum to their effective sample size. The *limits* are a floor and a ceiling that no outcome
can pass. A forecast with `Ability.CLAIMS` states its uncertainty, and one with `Ability.TAILS` is a
Student-t. A method's `meaning` tells the user what was wrong and what it changes, and its `check`
raises ValueError unless parameters from a saved file can be applied.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import Ability, Claim, Forecast
from howsure.maths.regression.normal import NormalRegression, fit_normal_regression
from howsure.maths.residuals.residual_map import ResidualMap
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.methods.numbers.base import (
    NumberMethod,
    check_knots,
    fit_residual_map,
    standardised,
)
from howsure.repairs.methods.wording import centre_and_spread_faults, figure

_MOST_TAIL_RATIO = 10  # lower rules out more informative spreads; higher lets in wider tails
_LITTLE_VARIANCE = 0.2  # a spread that gives less of the variance is said to tell little


def stated_spread(forecast: Forecast, otherwise: float = 1.0) -> Floats:
    """The stated standard deviation. A point forecast has none, and gets `otherwise` throughout."""
    if Ability.CLAIMS in forecast.abilities:
        return forecast.as_numbers.spread
    return np.full(len(forecast), otherwise)


def spread_can_be_unit(cases: Cases) -> bool:
    """Whether the stated spread is safe to divide the errors by.

    The test is max(|error| / spread) × mean(spread) ≤ 10 × max |error|. It fails where a row with
    next to no spread missed. That row's standardised error, given to an average row, would be far
    larger than any error that was seen.
    """
    error, spread = np.abs(cases.outcome - cases.center), stated_spread(cases.forecast)
    largest_z = float(standardised(error, spread).max())
    if not largest_z < np.inf:
        return False
    return largest_z * cases.mean(spread) <= _MOST_TAIL_RATIO * float(error.max())


@dataclass(frozen=True, eq=False)
class LocationScaleMethod(NumberMethod):
    """`knots` are the quantiles of z, at evenly spaced normal scores from −`reach` to `reach`."""

    knots: Floats
    reach: float

    needs = Ability.CENTER

    @abstractmethod
    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        """Each row's centre and unit."""

    def residual_quantiles(self, normal_scores: Floats) -> Floats:
        """The quantiles of z at the levels Φ(normal_scores)."""
        return ResidualMap(1.0, self.knots, self.reach).residuals(normal_scores)

    @cached_property
    def median_residual(self) -> float:
        count = len(self.knots)
        return float(self.knots[(count - 1) // 2] + self.knots[count // 2]) / 2

    def band(self, cases: Cases, base: Claim) -> Band:
        center, unit = self.locate(cases)
        return Band(center, center, unit)

    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        center, unit = self.locate(cases)
        return center[:, None] + unit[:, None] * self.residual_quantiles(normal_scores)

    def median(self, cases: Cases) -> Floats:
        center, unit = self.locate(cases)
        return self.median_residual * unit + center

    def residuals(self, cases: Cases) -> Floats:
        center, unit = self.locate(cases)
        return standardised(cases.outcome - center, unit)

    def meaning(self, cases: Cases, level: float) -> str:
        text = centre_and_spread_faults(cases)
        if cases.schema.can(Ability.TAILS):
            text += " The degrees of freedom are set aside: all rows get the errors' own shape."
        return text

    def check(self, schema: Schema) -> None:
        check_knots(self.knots)
        require(0.1 <= self.reach <= 40, "a reach between 0.1 and 40")


@dataclass(frozen=True, eq=False)
class ConformalCentred(LocationScaleMethod):
    """Normalised split conformal prediction: the stated mean and spread are the centre and unit."""

    name = "conformal"
    learns = False
    one_band = True

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        residual_map = fit_residual_map(cases, cases.center, stated_spread(cases.forecast))
        return cls(residual_map.knots, residual_map.reach)

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        return cases.center, stated_spread(cases.forecast)

    def meaning(self, cases: Cases, level: float) -> str:
        text = super().meaning(cases, level)
        if not spread_can_be_unit(cases):
            text += (
                " Rows with next to no spread missed, so the tails are far too wide for the "
                "other rows. Leave the method at auto."
            )
        return text


@dataclass(frozen=True, eq=False)
class Residuals(LocationScaleMethod):
    """One width for every row: the stated spread is set aside."""

    name = "residuals"
    needs = Ability.CENTER | Ability.SPREAD
    learns = False
    one_band = True

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        residual_map = fit_residual_map(cases, cases.center, np.ones(len(cases)))
        return cls(residual_map.knots, residual_map.reach)

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        return cases.center, np.ones(len(cases.forecast))

    def meaning(self, cases: Cases, level: float) -> str:
        return f"{super().meaning(cases, level)} Every row now gets the same width."


@dataclass(frozen=True, eq=False)
class Scale(LocationScaleMethod):
    """Multiply the stated spread by one factor: the root mean square of error / spread.

    The factor cancels out of a conformal interval, so no rows are held out for it.
    """

    factor: float

    name = "scale"
    learns = False

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        residual_map = fit_residual_map(cases, cases.center, stated_spread(cases.forecast))
        factor = residual_map.scale or 1.0
        return cls(residual_map.knots / factor, residual_map.reach, factor)

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        return cases.center, self.factor * stated_spread(cases.forecast)

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(self.factor > 0, "a factor above 0")


@dataclass(frozen=True, eq=False)
class Regression(LocationScaleMethod):
    """Nonhomogeneous Gaussian regression (EMOS), fitted by the least mean CRPS.

    centre = intercept + slope × mean, and unit² = base² + (factor × spread)².
    """

    intercept: float
    slope: float
    base: float
    factor: float

    name = "regression"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        """Fit the normal model, then take z from its residuals, since errors need not be normal."""
        mean, spread = cases.center, stated_spread(cases.forecast, otherwise=0)
        line = fit_normal_regression(
            mean, spread, cases.outcome, cases.normalised_weights, *cases.limits
        )
        residual_map = fit_residual_map(cases, *_center_and_unit(line, cases.forecast))
        return cls(residual_map.knots, residual_map.reach, *line)

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        line = NormalRegression(self.intercept, self.slope, self.base, self.factor)
        return _center_and_unit(line, cases.forecast)

    def meaning(self, cases: Cases, level: float) -> str:
        """Sentences on the faults, the fitted line, and a spread that hardly sets the widths."""
        sign = "-" if self.intercept < 0 else "+"
        text = (
            f"{super().meaning(cases, level)} The centre is now {figure(self.slope)} × the mean "
            f"{sign} {figure(abs(self.intercept))}."
        )
        spread, (_, unit) = stated_spread(cases.forecast, otherwise=0), self.locate(cases)
        variance_from_spread = cases.mean(1 - np.square(self.base / unit))
        if spread.min() < spread.max() and variance_from_spread < _LITTLE_VARIANCE:
            text += " The spread says little about the errors, so the widths are nearly alike."
        return text

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(self.base > 0 and self.factor >= 0, "a base above 0 and no negative factor")


def _center_and_unit(line: NormalRegression, forecast: Forecast) -> tuple[Floats, Floats]:
    center = line.intercept + line.slope * forecast.as_centered.center
    return center, np.hypot(line.base, line.factor * stated_spread(forecast, otherwise=0))
