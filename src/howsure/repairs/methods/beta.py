"""Beta calibration (Kull, Silva Filho and Flach 2017): a slope for each end of the scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.errors import require
from howsure.forecasts.base import Spec
from howsure.forecasts.binary import Binary
from howsure.maths.logistic import fit_logistic
from howsure.maths.types import Floats
from howsure.repairs.probability_steps import LogitMethod, uncertain
from howsure.repairs.sample import Sample


@dataclass(frozen=True, eq=False)
class Beta(LogitMethod):
    """The repaired logit is low_slope × log(p) − high_slope × log(1 − p) + intercept."""

    low_slope: float
    high_slope: float
    intercept: float

    method = "beta"

    @classmethod
    def fit(cls, sample: Sample[Binary]) -> Self:
        ends = cls.ends(sample.forecast)
        features = np.stack([*_logs(cls.logits(sample.forecast, *ends)), np.ones(len(sample))])
        start, free = np.array([1.0, 1.0, 0.0]), np.ones(3, dtype=bool)
        while True:
            found = np.zeros(3)
            found[free] = fit_logistic(features[free], sample.outcome, sample.counts, start[free])
            if found[:2].min() >= 0:
                return cls(*ends, *found.tolist())
            free[found[:2].argmin()] = False  # a negative slope would bend the map back

    def probabilities(self, forecast: Binary) -> Floats:
        from scipy.special import expit

        low, high = _logs(self.logits(forecast, self.lowest, self.highest))
        return uncertain(expit(self.low_slope * low + self.high_slope * high + self.intercept))

    def check(self, spec: Spec) -> None:
        super().check(spec)
        require(min(self.low_slope, self.high_slope) >= 0, "no negative slope")


def _logs(logits: Floats) -> tuple[Floats, Floats]:
    return -np.logaddexp(0, -logits), np.logaddexp(0, logits)
