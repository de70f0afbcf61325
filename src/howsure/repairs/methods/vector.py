"""Vector scaling: a factor and a shift for each class, shrunk toward one temperature."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.errors import require
from howsure.forecasts.base import Spec
from howsure.forecasts.multiclass import Multiclass
from howsure.maths.logistic import fit_softmax, softmax
from howsure.maths.types import Floats
from howsure.repairs.probability_steps import SoftmaxMethod, uncertain
from howsure.repairs.sample import Sample


@dataclass(frozen=True, eq=False)
class Vector(SoftmaxMethod):
    shifts: Floats
    factors: Floats

    method = "vector"

    @classmethod
    def fit(cls, sample: Sample[Multiclass]) -> Self:
        least = cls.least_of(sample.forecast)
        logits, index = cls.logits(sample.forecast, least), sample.outcome.astype(np.intp)
        found = fit_softmax(logits, index, sample.counts)
        return cls(least, found.shifts, found.factors)

    def probabilities(self, forecast: Multiclass) -> Floats:
        return uncertain(softmax(self.shifts + self.logits(forecast, self.least) * self.factors))

    def check(self, spec: Spec) -> None:
        super().check(spec)
        sizes = {len(self.shifts), len(self.factors)}
        require(sizes == {len(spec.labels)}, "a shift and a factor for each class")
