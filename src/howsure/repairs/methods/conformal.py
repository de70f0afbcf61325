"""No step at all: the forecast as it is stated goes straight to the conformal one."""

from dataclasses import dataclass
from typing import Self

from howsure.forecasts.multiclass import Multiclass
from howsure.maths.types import Floats
from howsure.repairs.number_steps import (
    Centred,
    LocationScaleMethod,
    spread_is_a_unit,
    stated_spread,
)
from howsure.repairs.probability_steps import ClassMethod
from howsure.repairs.quantile_steps import QuantileMethod, Stated
from howsure.repairs.sample import Sample
from howsure.text import percent


@dataclass(frozen=True, eq=False)
class ConformalClasses(ClassMethod):
    method = "conformal"
    learns = False

    @classmethod
    def fit(cls, sample: Sample[Multiclass]) -> Self:
        return cls()

    def probabilities(self, forecast: Multiclass) -> Floats:
        return forecast.probs.copy()

    def meaning(self, sample: Sample[Multiclass], level: float) -> str:
        top = sample.forecast.top(sample.outcome)
        return (
            f"It gave its top class {percent(sample.mean(top.prob))} on average, and was right "
            f"{percent(sample.mean(top.happened))} of the time. The probabilities stay as they are."
        )


@dataclass(frozen=True, eq=False)
class ConformalCentred(LocationScaleMethod):
    method = "conformal"
    learns = False
    one_band = True

    @classmethod
    def fit(cls, sample: Sample[Centred]) -> Self:
        residuals = sample.residual_map(sample.forecast.center, stated_spread(sample.forecast))
        return cls(residuals.knots, residuals.reach)

    @classmethod
    def competes(cls, sample: Sample[Centred]) -> bool:
        return spread_is_a_unit(sample)

    def locate(self, forecast: Centred) -> tuple[Floats, Floats]:
        return forecast.center, stated_spread(forecast)

    def meaning(self, sample: Sample[Centred], level: float) -> str:
        said = super().meaning(sample, level)
        if spread_is_a_unit(sample):
            return said
        return (
            f"{said} Rows with next to no spread missed, so the tails are far too wide for the "
            "other rows. Leave the method at auto."
        )


@dataclass(frozen=True, eq=False)
class ConformalQuantiles(QuantileMethod):
    method = "conformal"

    def meaning(self, sample: Sample[Stated], level: float) -> str:
        return f"{super().meaning(sample, level)} Both ends move by the same amount."
