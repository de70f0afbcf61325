"""Conformalised quantile regression with corrections in proportion to the stated width."""

from dataclasses import dataclass

from howsure.maths.types import Floats
from howsure.repairs.quantile_steps import QuantileMethod, Stated
from howsure.repairs.sample import Sample


@dataclass(frozen=True, eq=False)
class Proportional(QuantileMethod):
    method = "proportional"

    @staticmethod
    def unit(forecast: Stated) -> Floats:
        return forecast.spread

    @classmethod
    def competes(cls, sample: Sample[Stated]) -> bool:
        return bool(sample.forecast.spread.any())

    def meaning(self, sample: Sample[Stated], level: float) -> str:
        return f"{super().meaning(sample, level)} Its ends move in proportion to its width."
