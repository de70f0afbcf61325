"""Isotonic regression: the closest rising map, linear between its steps."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from howsure.errors import require
from howsure.forecasts.base import Spec
from howsure.forecasts.binary import Binary
from howsure.maths.isotonic import isotonic_steps, pool_binary, steps_of_rows, through_table
from howsure.maths.types import Floats
from howsure.repairs.methods.base import rising
from howsure.repairs.probability_steps import EventMethod, uncertain
from howsure.repairs.sample import Sample


@dataclass(frozen=True, eq=False)
class Isotonic(EventMethod):
    stated: Floats
    repaired: Floats

    method = "isotonic"

    @classmethod
    def fit(cls, sample: Sample[Binary]) -> Self:
        prob, outcome = sample.forecast.prob, sample.outcome
        if sample.weights is None:
            steps = steps_of_rows(prob, outcome)
        else:
            steps = isotonic_steps(pool_binary(prob, outcome, sample.counts))
        # A step with no event, or nothing but events, is given half a row of the other sort.
        rate, half = steps.rate.copy(), 0.5 / (steps.weight + 1)
        never, always = steps.rate <= 0, steps.rate >= 1 - 1e-12
        rate[never] = min(half[0], rate[~never].min(initial=1.0))
        rate[always] = max(1 - half[-1], rate[~always].max(initial=0.0))
        stated, first = np.unique(np.column_stack([steps.first, steps.last]), return_index=True)
        return cls(stated, np.maximum.accumulate(uncertain(rate))[first // 2])

    def probabilities(self, forecast: Binary) -> Floats:
        return through_table(partial(_between, self.stated, self.repaired), forecast.prob)

    def check(self, spec: Spec) -> None:
        stated, repaired = self.stated, self.repaired
        require(0 < len(stated) == len(repaired), "a repaired value for each stated one")
        require(rising(stated) and stated[0] >= 0 and stated[-1] <= 1, "rising stated values")
        require(rising(repaired) and repaired[0] > 0 and repaired[-1] < 1, "rising probabilities")


def _between(stated: Floats, repaired: Floats, prob: Floats) -> Floats:
    # Between subnormal neighbours the slope overflows.
    return np.asarray(np.minimum(np.interp(prob, stated, repaired), repaired[-1]))
