"""Platt scaling: a straight line through the logits."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.forecasts.binary import Binary
from howsure.maths.logistic import fit_logistic
from howsure.maths.types import Floats
from howsure.repairs.probability_steps import LogitMethod, uncertain
from howsure.repairs.sample import Sample


@dataclass(frozen=True, eq=False)
class Platt(LogitMethod):
    slope: float
    intercept: float

    method = "platt"

    @classmethod
    def fit(cls, sample: Sample[Binary]) -> Self:
        ends = cls.ends(sample.forecast)
        features = np.stack([cls.logits(sample.forecast, *ends), np.ones(len(sample))])
        found = fit_logistic(features, sample.outcome, sample.counts, np.array([1.0, 0.0]))
        return cls(*ends, *found.tolist())

    def probabilities(self, forecast: Binary) -> Floats:
        from scipy.special import expit

        logits = self.logits(forecast, self.lowest, self.highest)
        return uncertain(expit(self.slope * logits + self.intercept))
