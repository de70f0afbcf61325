"""Conformalised quantile regression with a correction for each end."""

from dataclasses import dataclass

from howsure.repairs.quantile_steps import QuantileMethod, Stated
from howsure.repairs.sample import Sample


@dataclass(frozen=True, eq=False)
class PerSide(QuantileMethod):
    method = "per-side"
    per_side = True

    def meaning(self, sample: Sample[Stated], level: float) -> str:
        return f"{super().meaning(sample, level)} Each end moves by an amount of its own."
