"""The methods for the probability of an event."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from howsure.common.text import percent
from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import Ability
from howsure.forecasts.binary import Binary
from howsure.maths.isotonic import (
    isotonic_steps,
    lower_steps,
    pool_binary,
    steps_of_rows,
    through_table,
    upper_steps,
)
from howsure.maths.logistic import fit_logistic
from howsure.maths.types import Floats
from howsure.repairs.methods.base import NEAREST, ProbabilityMethod, rising, uncertain

_FARTHEST_LOGIT = -math.log(NEAREST)


@dataclass(frozen=True, eq=False)
class EventMethod(ProbabilityMethod):
    needs = Ability.EVENT

    def meaning(self, cases: Cases, level: float) -> str:
        stated, repaired = cases.forecast.prob, self.probabilities(cases)
        moved = np.abs(repaired - stated)
        if moved.max() < 1e-6:
            return "The probabilities hardly change."
        telling = np.flatnonzero(moved >= moved.mean() / 10)
        order = telling[np.argsort(stated[telling])]
        low, high = order[len(order) // 10], order[-1 - len(order) // 10]
        moves = [f"{percent(stated[at])} becomes {percent(repaired[at])}" for at in (low, high)]
        rises = repaired[[low, high]] > stated[[low, high]]
        if abs(repaired[high] - repaired[low]) < (stated[high] - stated[low]) / 20:
            fault = "said next to nothing, and are now nearly constant"
        elif repaired[low] > repaired[high]:
            fault = "pointed the wrong way"
        elif rises[0] == rises[1]:
            fault = "were too low" if rises[0] else "were too high"
        else:
            fault = "were too far apart" if rises[0] else "were too close together"
        return f"The probabilities {fault}: {', and '.join(dict.fromkeys(moves))}."


@dataclass(frozen=True, eq=False)
class LogitMethod(EventMethod):
    """Logits are held between `lowest` and `highest`, which stand in for 0 and for 1."""

    lowest: float
    highest: float

    @staticmethod
    def ends(forecast: Binary) -> tuple[float, float]:
        """A stated 0 or 1 is a rounded value: it counts as twice the odds of its nearest one."""
        logits = _logits(forecast)

        def end(side: Floats) -> float:
            finite = np.isfinite(side)
            farthest = float(side.max(where=finite, initial=0.0)) + math.log(2)
            return farthest if (side == np.inf).any() else max(farthest, _FARTHEST_LOGIT)

        return -end(-logits), end(logits)

    @staticmethod
    def logits(forecast: Binary, lowest: float, highest: float) -> Floats:
        return _logits(forecast).clip(lowest, highest)

    def check(self, schema: Schema) -> None:
        require(self.lowest < 0 < self.highest, "lowest below 0 and highest above it")


def _logits(forecast: Binary) -> Floats:
    from scipy.special import logit

    return np.asarray(logit(forecast.prob)) if forecast.logit is None else forecast.logit


@dataclass(frozen=True, eq=False)
class Unchanged(EventMethod):
    """Leave an event's probabilities as they are."""

    name = "none"
    learns = False

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        return cls()

    def probabilities(self, cases: Cases) -> Floats:
        return np.array(cases.forecast.prob)

    def meaning(self, cases: Cases, level: float) -> str:
        return "The probabilities stay as they are."


@dataclass(frozen=True, eq=False)
class Platt(LogitMethod):
    """Platt scaling: a straight line through the logits."""

    slope: float
    intercept: float

    name = "platt"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        ends = cls.ends(cases.forecast)
        features = np.stack([cls.logits(cases.forecast, *ends), np.ones(len(cases))])
        found = fit_logistic(features, cases.outcome, cases.counts, np.array([1.0, 0.0]))
        return cls(*ends, *found.tolist())

    def probabilities(self, cases: Cases) -> Floats:
        from scipy.special import expit

        logits = self.logits(cases.forecast, self.lowest, self.highest)
        return uncertain(expit(self.slope * logits + self.intercept))


@dataclass(frozen=True, eq=False)
class Beta(LogitMethod):
    """Beta calibration (Kull, Silva Filho and Flach 2017): a slope for each end of the scale.

    The repaired logit is low_slope × log(p) − high_slope × log(1 − p) + intercept."""

    low_slope: float
    high_slope: float
    intercept: float

    name = "beta"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        ends = cls.ends(cases.forecast)
        features = np.stack([*_logs(cls.logits(cases.forecast, *ends)), np.ones(len(cases))])
        start, free = np.array([1.0, 1.0, 0.0]), np.ones(3, dtype=bool)
        while True:
            found = np.zeros(3)
            found[free] = fit_logistic(features[free], cases.outcome, cases.counts, start[free])
            if found[:2].min() >= 0:
                return cls(*ends, *found.tolist())
            free[found[:2].argmin()] = False  # a negative slope would bend the map back

    def probabilities(self, cases: Cases) -> Floats:
        from scipy.special import expit

        low, high = _logs(self.logits(cases.forecast, self.lowest, self.highest))
        return uncertain(expit(self.low_slope * low + self.high_slope * high + self.intercept))

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(min(self.low_slope, self.high_slope) >= 0, "no negative slope")


def _logs(logits: Floats) -> tuple[Floats, Floats]:
    return -np.logaddexp(0, -logits), np.logaddexp(0, logits)


@dataclass(frozen=True, eq=False)
class Isotonic(EventMethod):
    """Isotonic regression: the closest rising map, linear between its steps."""

    stated: Floats
    repaired: Floats

    name = "isotonic"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        prob, outcome = cases.forecast.prob, cases.outcome
        if cases.weights is None:
            steps = steps_of_rows(prob, outcome)
        else:
            steps = isotonic_steps(pool_binary(prob, outcome, cases.counts))
        # A step with no event, or nothing but events, is given half a row of the other sort.
        rate, half = steps.rate.copy(), 0.5 / (steps.weight + 1)
        never, always = steps.rate <= 0, steps.rate >= 1 - 1e-12
        rate[never] = min(half[0], rate[~never].min(initial=1.0))
        rate[always] = max(1 - half[-1], rate[~always].max(initial=0.0))
        stated, first = np.unique(np.column_stack([steps.first, steps.last]), return_index=True)
        return cls(stated, np.maximum.accumulate(uncertain(rate))[first // 2])

    def probabilities(self, cases: Cases) -> Floats:
        return through_table(partial(_between, self.stated, self.repaired), cases.forecast.prob)

    def check(self, schema: Schema) -> None:
        stated, repaired = self.stated, self.repaired
        require(0 < len(stated) == len(repaired), "a repaired value for each stated one")
        require(rising(stated) and stated[0] >= 0 and stated[-1] <= 1, "rising stated values")
        require(rising(repaired) and repaired[0] > 0 and repaired[-1] < 1, "rising probabilities")


def _between(stated: Floats, repaired: Floats, prob: Floats) -> Floats:
    # Between subnormal neighbours the slope overflows.
    return np.asarray(np.minimum(np.interp(prob, stated, repaired), repaired[-1]))


@dataclass(frozen=True, eq=False)
class VennAbers(EventMethod):
    """Venn-Abers: isotonic regression with the new row added as each outcome in turn.

    The two fits are merged as upper / (1 − lower + upper), which has the least regret."""

    lower_edges: Floats
    lower_rates: Floats
    upper_edges: Floats
    upper_rates: Floats

    name = "venn-abers"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        pooled = pool_binary(
            cases.forecast.prob, cases.outcome, None if cases.weights is None else cases.counts
        )
        return cls(*lower_steps(pooled), *upper_steps(pooled))

    def probabilities(self, cases: Cases) -> Floats:
        return through_table(self._merged, cases.forecast.prob)

    def _merged(self, prob: Floats) -> Floats:
        lower = self.lower_rates[self.lower_edges.searchsorted(prob, "right")]
        upper = self.upper_rates[self.upper_edges.searchsorted(prob, "left")]
        return uncertain(upper / (1 - lower + upper))

    def check(self, schema: Schema) -> None:
        sides = (self.lower_edges, self.lower_rates), (self.upper_edges, self.upper_rates)
        for edges, rates in sides:
            require(len(rates) == len(edges) + 1, "one more rate than edges")
            require(rising(edges) and rising(rates), "its edges and rates in rising order")
            require(all(((v >= 0) & (v <= 1)).all() for v in (edges, rates)), "values from 0 to 1")
        require(self.upper_rates[0] > 0, "upper rates above 0")
