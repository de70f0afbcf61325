"""The method that leaves a normal or a Student-t forecast as it is.

`Cases` holds rows of forecasts and their outcomes. A *band* is an interval for each row, here the
stated one, with a *unit*: that row's scale of error. Its *base* is its pair of quantile levels,
whose nominal coverage is `stated`. A forecast with `Ability.TAILS` is a Student-t, and its
`standard_quantiles` have a centre of 0 and a spread of 1.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Claim, Spec
from howsure.forecasts.student import StudentT
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.methods.numbers.base import NumberMethod, standardised, usual_bases
from howsure.repairs.methods.wording import STAYS_AS_IT_IS


@dataclass(frozen=True, eq=False)
class UnchangedDistribution(NumberMethod):
    """Its quantiles are those of the stated distribution."""

    name = "none"
    needs = Ability.CENTER | Ability.SPREAD
    format = 3
    learns = False
    one_band = True
    keeps_intervals = True

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        return cls()

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        return usual_bases(spec)

    def band(self, cases: Cases, base: Claim) -> Band:
        forecast = cases.forecast.as_numbers
        bounds = forecast.interval(base.stated)
        assert bounds is not None
        return Band(*bounds, forecast.spread)

    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        """The stated quantiles at the levels Φ(normal_scores)."""
        from scipy.special import ndtr

        forecast, z = cases.forecast.as_numbers, normal_scores
        if Ability.TAILS in forecast.abilities:
            z = forecast.as_kind(StudentT).standard_quantiles(ndtr(normal_scores))
        return np.asarray(forecast.center[:, None] + forecast.spread[:, None] * z)

    def residuals(self, cases: Cases) -> Floats:
        return standardised(cases.outcome - cases.center, cases.forecast.as_numbers.spread)

    def meaning(self, cases: Cases, level: float) -> str:
        return STAYS_AS_IT_IS
