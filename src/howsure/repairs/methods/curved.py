"""Vector scaling whose temperature may differ between large and small probabilities."""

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

_KNEES = (0.1, 0.01, 0.001)
_MOST_VALUES_IN_CONTEST = 5_000_000


@dataclass(frozen=True, eq=False)
class Curved(SoftmaxMethod):
    """Above each of 10%, 1% and 0.1%, every class's slope changes by one of `bends`."""

    shifts: Floats
    factors: Floats
    bends: Floats

    method = "curved"

    @classmethod
    def fit(cls, sample: Sample[Multiclass]) -> Self:
        least = cls.least_of(sample.forecast)
        logits, index = cls.logits(sample.forecast, least), sample.outcome.astype(np.intp)
        found = fit_softmax(logits, index, sample.counts, extras=_past_knees(sample.forecast))
        return cls(least, found.shifts, found.factors, found.bends)

    @classmethod
    def competes(cls, sample: Sample[Multiclass]) -> bool:
        """Its fit holds several copies of the probabilities."""
        return sample.forecast.probs.size <= _MOST_VALUES_IN_CONTEST

    def probabilities(self, forecast: Multiclass) -> Floats:
        mapped = self.shifts + self.logits(forecast, self.least) * self.factors
        for bend, past in zip(self.bends, _past_knees(forecast), strict=True):
            mapped += bend * past
        return uncertain(softmax(mapped))

    def check(self, spec: Spec) -> None:
        super().check(spec)
        sizes = {len(self.shifts), len(self.factors)}
        require(sizes == {len(spec.labels)}, "a shift and a factor for each class")
        require(len(self.bends) == len(_KNEES), f"{len(_KNEES)} bends")


def _past_knees(forecast: Multiclass) -> list[Floats]:
    return [np.log(np.maximum(forecast.probs / knee, 1, order="C")) for knee in _KNEES]
