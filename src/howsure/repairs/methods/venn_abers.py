"""Venn-Abers: isotonic regression with the new row added as each outcome in turn."""

from dataclasses import dataclass
from typing import Self

from howsure.errors import require
from howsure.forecasts.base import Spec
from howsure.forecasts.binary import Binary
from howsure.maths.isotonic import lower_steps, pool_binary, through_table, upper_steps
from howsure.maths.types import Floats
from howsure.repairs.methods.base import rising
from howsure.repairs.probability_steps import EventMethod, uncertain
from howsure.repairs.sample import Sample


@dataclass(frozen=True, eq=False)
class VennAbers(EventMethod):
    """The two fits are merged as upper / (1 − lower + upper), which has the least regret."""

    lower_edges: Floats
    lower_rates: Floats
    upper_edges: Floats
    upper_rates: Floats

    method = "venn-abers"

    @classmethod
    def fit(cls, sample: Sample[Binary]) -> Self:
        pooled = pool_binary(sample.forecast.prob, sample.outcome, sample.counts_if_weighted)
        return cls(*lower_steps(pooled), *upper_steps(pooled))

    def probabilities(self, forecast: Binary) -> Floats:
        return through_table(self._merged, forecast.prob)

    def _merged(self, prob: Floats) -> Floats:
        lower = self.lower_rates[self.lower_edges.searchsorted(prob, "right")]
        upper = self.upper_rates[self.upper_edges.searchsorted(prob, "left")]
        return uncertain(upper / (1 - lower + upper))

    def check(self, spec: Spec) -> None:
        sides = (self.lower_edges, self.lower_rates), (self.upper_edges, self.upper_rates)
        for edges, rates in sides:
            require(len(rates) == len(edges) + 1, "one more rate than edges")
            require(rising(edges) and rising(rates), "its edges and rates in rising order")
            require(all(((v >= 0) & (v <= 1)).all() for v in (edges, rates)), "values from 0 to 1")
        require(self.upper_rates[0] > 0, "upper rates above 0")
