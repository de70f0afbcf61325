"""The method for a Student-t forecast that keeps each row's degrees of freedom.

A row states outcome = centre + spread × t, where t has that row's *standard* distribution.
`fit_residual_map` gives the empirical quantiles of standardised errors, looked up by normal score.
A *band* is what a conformal threshold widens, in multiples of its *unit*, and a *base* is the pair
of quantile levels that it stands for.

`Cases` holds rows of forecasts and their outcomes. A method's `meaning` tells the user what was
wrong and what it changes, and its `check` raises ValueError unless parameters from a saved file can
be applied.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import Ability, Claim, Spec
from howsure.forecasts.student import StudentT
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.methods.numbers.base import (
    NumberMethod,
    fit_residual_map,
    standardised,
    usual_bases,
)
from howsure.repairs.methods.wording import centre_and_spread_faults

_MATCHED_LEVEL = 0.9


@dataclass(frozen=True, eq=False)
class StatedTails(NumberMethod):
    """outcome = centre + spread × (shift + factor × t).

    Empirical residuals would give all rows one shape, and normal tails past the last of them.
    """

    shift: float
    factor: float

    name = "stated-tails"
    needs = Ability.TAILS
    format = 2
    learns = False
    one_band = True

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        """Fit the shift and the factor by matching quantiles of the standardised errors.

        The shift matches their median, and the factor their range from 10% to 90%.
        """
        from scipy.special import ndtri

        center, spread = cases.center, cases.forecast.as_numbers.spread
        (shift,) = fit_residual_map(cases, center, spread).residuals(np.zeros(1))
        half_range = spread * cases.forecast.as_kind(StudentT).standard_quantile(_MATCHED_LEVEL)
        residual_map = fit_residual_map(cases, center + shift * spread, half_range)
        low, high = residual_map.residuals(ndtri([1 - _MATCHED_LEVEL, _MATCHED_LEVEL]))
        return cls(float(shift), float(high - low) / 2 or 1.0)

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        return usual_bases(spec)

    def band(self, cases: Cases, base: Claim) -> Band:
        """The centre, with the stated interval's half-width as its unit."""
        forecast = cases.forecast.as_kind(StudentT)
        half_width = forecast.spread * forecast.standard_quantile(base.high)
        return Band(forecast.center, forecast.center, half_width)

    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        """The repaired quantiles at the levels Φ(normal_scores)."""
        from scipy.special import ndtr

        forecast = cases.forecast.as_kind(StudentT)
        z = self.shift + self.factor * forecast.standard_quantiles(ndtr(normal_scores))
        return np.asarray(forecast.center[:, None] + forecast.spread[:, None] * z)

    def residuals(self, cases: Cases) -> Floats:
        """The probability integral transform of each outcome, under the repaired distribution."""
        forecast = cases.forecast.as_kind(StudentT)
        z = standardised(cases.outcome - forecast.center, forecast.spread)
        return np.asarray(forecast.standard_cdf((z - self.shift) / self.factor))

    def meaning(self, cases: Cases, level: float) -> str:
        faults = centre_and_spread_faults(cases, self.factor)
        return f"{faults} Each row keeps its degrees of freedom."

    def check(self, schema: Schema) -> None:
        require(self.factor > 0, "a factor above 0")
