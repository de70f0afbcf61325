"""One width for every row: the stated spread is set aside."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.forecasts.ensemble import Ensemble
from howsure.forecasts.normal import Normal
from howsure.maths.types import Floats
from howsure.repairs.number_steps import (
    Centred,
    LocationScaleMethod,
    spread_is_a_unit,
    stated_spread,
)
from howsure.repairs.sample import Sample


@dataclass(frozen=True, eq=False)
class Residuals(LocationScaleMethod):
    method = "residuals"
    kinds = (Normal, Ensemble)
    learns = False
    one_band = True

    @classmethod
    def fit(cls, sample: Sample[Centred]) -> Self:
        residuals = sample.residual_map(sample.forecast.center, np.ones(len(sample)))
        return cls(residuals.knots, residuals.reach)

    @classmethod
    def competes(cls, sample: Sample[Centred]) -> bool:
        """Only where a tiny spread can rule out `conformal`: elsewhere regression covers it."""
        return not (stated_spread(sample.forecast).all() and spread_is_a_unit(sample))

    def locate(self, forecast: Centred) -> tuple[Floats, Floats]:
        return forecast.center, np.ones(len(forecast))

    def meaning(self, sample: Sample[Centred], level: float) -> str:
        return f"{super().meaning(sample, level)} Every row now gets the same width."
