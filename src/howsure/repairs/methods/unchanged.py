"""Leave an event's probabilities as they are."""

from dataclasses import dataclass
from typing import Self

from howsure.forecasts.binary import Binary
from howsure.maths.types import Floats
from howsure.repairs.probability_steps import EventMethod
from howsure.repairs.sample import Sample


@dataclass(frozen=True, eq=False)
class Unchanged(EventMethod):
    method = "none"
    learns = False

    @classmethod
    def fit(cls, sample: Sample[Binary]) -> Self:
        return cls()

    def probabilities(self, forecast: Binary) -> Floats:
        return forecast.prob.copy()

    def meaning(self, sample: Sample[Binary], level: float) -> str:
        return "The probabilities stay as they are."
