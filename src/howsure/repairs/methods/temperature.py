"""Temperature scaling (Guo et al. 2017): one factor on every logit. The top class stays."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.errors import require
from howsure.forecasts.base import Spec
from howsure.forecasts.multiclass import Multiclass
from howsure.maths.logistic import fit_sharpness, softmax
from howsure.maths.types import Floats
from howsure.repairs.probability_steps import SoftmaxMethod, uncertain
from howsure.repairs.sample import Sample


@dataclass(frozen=True, eq=False)
class Temperature(SoftmaxMethod):
    temperature: float

    method = "temperature"

    @classmethod
    def fit(cls, sample: Sample[Multiclass]) -> Self:
        least = cls.least_of(sample.forecast)
        logits = cls.logits(sample.forecast, least)
        return cls(least, 1 / fit_sharpness(logits, sample.outcome.astype(np.intp), sample.counts))

    def probabilities(self, forecast: Multiclass) -> Floats:
        return uncertain(softmax(self.logits(forecast, self.least) / self.temperature))

    def meaning(self, sample: Sample[Multiclass], level: float) -> str:
        return f"{super().meaning(sample, level)} The temperature is {self.temperature:.3g}."

    def check(self, spec: Spec) -> None:
        super().check(spec)
        require(self.temperature > 1e-9, "a temperature above 0")
