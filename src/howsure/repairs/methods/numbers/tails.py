"""The method that keeps each row's stated tails."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import Ability, Claim, Spec
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.methods.numbers.base import (
    DistributionMethod,
    fit_residual_map,
    standardised,
    usual_bases,
)
from howsure.repairs.methods.numbers.location_scale import (
    centre_and_spread_faults,
    spread_is_a_unit,
)

_MATCHED_LEVEL = 0.9
# A shape stands unless a share is off by this much of its tail, and these standard errors besides.
_SLACK, _STANDARD_ERRORS = 0.1, 3.0


@dataclass(frozen=True, eq=False)
class StatedTails(DistributionMethod):
    """The stated distribution, moved by `shift` spreads and stretched by `factor`.

    A map of the residuals would give all rows one shape, and normal tails past the last of them.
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
        """Match the median, and the distance between two quantiles either side of it."""
        from scipy.special import ndtri

        center, spread = cases.forecast.center, cases.forecast.spread
        (shift,) = fit_residual_map(cases, center, spread).residuals(np.zeros(1))
        unit = spread * cases.forecast.standard_quantile(_MATCHED_LEVEL)
        ends = ndtri([1 - _MATCHED_LEVEL, _MATCHED_LEVEL])
        low, high = fit_residual_map(cases, center + shift * spread, unit).residuals(ends)
        return cls(float(shift), float(high - low) / 2 or 1.0)

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        """Only where the outcomes bear the shape out: the contest's scores hardly see it."""
        if not spread_is_a_unit(cases):
            return False
        step, forecast = cls.fit(cases), cases.forecast
        error = (cases.outcome - forecast.center - step.shift * forecast.spread) / step.factor
        for share in forecast.shares(forecast.center + error):
            stated = share.claim.stated
            noise = _STANDARD_ERRORS * np.sqrt(stated * (1 - stated) / cases.effective)
            if abs(cases.mean(share.strict) - stated) > noise + _SLACK * min(stated, 1 - stated):
                return False
        return True

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        return usual_bases(spec)

    def band(self, cases: Cases, base: Claim) -> Band:
        forecast = cases.forecast
        unit = forecast.spread * forecast.standard_quantile(base.high)
        return Band(forecast.center, forecast.center, unit)

    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        from scipy.special import ndtr

        forecast = cases.forecast
        z = self.shift + self.factor * forecast.standard_quantiles(ndtr(normal_scores))
        return np.asarray(forecast.center[:, None] + forecast.spread[:, None] * z)

    def residuals(self, cases: Cases) -> Floats:
        forecast = cases.forecast
        z = standardised(cases.outcome - forecast.center, forecast.spread)
        return np.asarray(forecast.standard_cdf((z - self.shift) / self.factor))

    def meaning(self, cases: Cases, level: float) -> str:
        faults = centre_and_spread_faults(cases, self.factor)
        return f"{faults} Each row keeps its degrees of freedom."

    def check(self, schema: Schema) -> None:
        require(self.factor > 0, "a factor above 0")
