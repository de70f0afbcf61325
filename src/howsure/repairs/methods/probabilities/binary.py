"""Recalibration of the probability p of an event.

Each method's fields are its saved parameters, and its `check` validates those of a loaded file.

`Cases` holds rows of forecasts and their outcomes. `normalised_weights` are the rows' weights,
scaled to sum to their effective sample size. A method's `meaning` tells the user what was wrong and
what it changes. To *repair* p is to replace it by its recalibrated value.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import Ability
from howsure.forecasts.binary import Binary
from howsure.maths.binary.isotonic import isotonic_steps, isotonic_steps_of_rows
from howsure.maths.binary.pooling import pool_binary
from howsure.maths.binary.venn_abers import evaluate_by_table, venn_abers_lower, venn_abers_upper
from howsure.maths.regression.logistic import fit_logistic, softplus
from howsure.maths.types import Floats
from howsure.repairs.methods.base import (
    LEAST_PROBABILITY,
    ProbabilityMethod,
    clip_probability,
    is_sorted,
)
from howsure.repairs.methods.wording import probability_faults

_LARGEST_LOGIT = -math.log(LEAST_PROBABILITY)


def _stated(cases: Cases) -> Floats:
    """The stated probability p."""
    return cases.forecast.as_kind(Binary).prob


@dataclass(frozen=True, eq=False)
class EventMethod(ProbabilityMethod):
    needs = Ability.EVENT

    def meaning(self, cases: Cases, level: float) -> str:
        return probability_faults(_stated(cases), self.probabilities(cases))


@dataclass(frozen=True, eq=False)
class Unchanged(EventMethod):
    """Leave an event's probabilities as they are."""

    name = "none"
    learns = False

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        return cls()

    def probabilities(self, cases: Cases) -> Floats:
        return np.array(_stated(cases))

    def meaning(self, cases: Cases, level: float) -> str:
        return "The probabilities stay as they are."


def _logits(forecast: Binary) -> Floats:
    """log(p / (1 − p)): as stated, if the forecast was given as logits."""
    from scipy.special import logit

    return np.asarray(logit(forecast.prob)) if forecast.logit is None else forecast.logit


def _largest_logit(logits: Floats) -> float:
    """The finite logit that will stand in for a probability of 1.

    A stated 1 is a rounded value, so it counts as twice the largest finite odds. If no row states
    1, the bound is also far enough out to leave later probabilities as they are.
    """
    twice_the_odds = float(logits.max(where=np.isfinite(logits), initial=0.0)) + math.log(2)
    if (logits == np.inf).any():
        return twice_the_odds
    return max(twice_the_odds, _LARGEST_LOGIT)


def _clipped_logits(forecast: Binary) -> tuple[Floats, float, float]:
    """Finite logits to fit on, with the lowest and the highest that are allowed."""
    logits = _logits(forecast)
    lowest, highest = -_largest_logit(-logits), _largest_logit(logits)
    return logits.clip(lowest, highest), lowest, highest


@dataclass(frozen=True, eq=False)
class LogitMethod(EventMethod):
    """Logits are clipped to `lowest` and `highest`, which stand in for p = 0 and for p = 1."""

    lowest: float
    highest: float

    def logits(self, cases: Cases) -> Floats:
        return _logits(cases.forecast.as_kind(Binary)).clip(self.lowest, self.highest)

    def check(self, schema: Schema) -> None:
        require(self.lowest < 0 < self.highest, "lowest below 0 and highest above it")


@dataclass(frozen=True, eq=False)
class Platt(LogitMethod):
    """Platt scaling: the repaired logit is slope × logit(p) + intercept, by logistic regression."""

    slope: float
    intercept: float

    name = "platt"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        """Regress the outcome on logit(p). Slope 1 and intercept 0 would leave p as it is."""
        logits, lowest, highest = _clipped_logits(cases.forecast.as_kind(Binary))
        design, identity_map = np.stack([logits, np.ones(len(cases))]), np.array([1.0, 0.0])
        coefficients = fit_logistic(design, cases.outcome, cases.normalised_weights, identity_map)
        slope, intercept = coefficients.tolist()
        return cls(lowest, highest, slope, intercept)

    def probabilities(self, cases: Cases) -> Floats:
        from scipy.special import expit

        return clip_probability(expit(self.slope * self.logits(cases) + self.intercept))


@dataclass(frozen=True, eq=False)
class Beta(LogitMethod):
    """Beta calibration (Kull, Silva Filho and Flach 2017): a slope for each end of the scale.

    The repaired logit is low_slope × log(p) − high_slope × log(1 − p) + intercept.
    """

    low_slope: float
    high_slope: float
    intercept: float

    name = "beta"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        """Fit the slopes and the intercept by logistic regression, weakly shrunk to no change.

        To keep the map monotone, a negative slope is fixed at 0 and the rest are fitted again.
        """
        logits, lowest, highest = _clipped_logits(cases.forecast.as_kind(Binary))
        design = np.stack([*_beta_terms(logits), np.ones(len(cases))])
        identity_map, free = np.array([1.0, 1.0, 0.0]), np.ones(3, dtype=bool)
        while True:
            coefficients = np.zeros(3)
            coefficients[free] = fit_logistic(
                design[free], cases.outcome, cases.normalised_weights, identity_map[free]
            )
            slopes = coefficients[:2]
            if slopes.min() >= 0:
                return cls(lowest, highest, *coefficients.tolist())
            free[slopes.argmin()] = False

    def probabilities(self, cases: Cases) -> Floats:
        from scipy.special import expit

        low, high = _beta_terms(self.logits(cases))
        logits = self.low_slope * low + self.high_slope * high + self.intercept
        return clip_probability(expit(logits))

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(min(self.low_slope, self.high_slope) >= 0, "no negative slope")


def _beta_terms(logits: Floats) -> tuple[Floats, Floats]:
    """log(p) and −log(1 − p), from the logits so that neither end loses precision."""
    return -softplus(-logits), softplus(logits)


@dataclass(frozen=True, eq=False)
class Isotonic(EventMethod):
    """Isotonic regression: the least-squares rising map, linear between its steps.

    The map goes through the points (`stated`, `repaired`), and is flat past them.
    """

    stated: Floats
    repaired: Floats

    name = "isotonic"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        """Fit the isotonic regression of the outcome on p, with its rates kept off 0 and 1.

        A *step* is a run of p with one fitted rate. Each gives two knots: its first and its last p.
        """
        prob, outcome = _stated(cases), cases.outcome
        if cases.weights is None:
            steps = isotonic_steps_of_rows(prob, outcome)
        else:
            steps = isotonic_steps(pool_binary(prob, outcome, cases.normalised_weights))
        # A step with no event, or nothing but events, is given half a row of the other sort.
        rate, half_row = steps.rate.copy(), 0.5 / (steps.weight + 1)
        never, always = steps.rate <= 0, steps.rate >= 1 - 1e-12
        rate[never] = min(half_row[0], rate[~never].min(initial=1.0))
        rate[always] = max(1 - half_row[-1], rate[~always].max(initial=0.0))
        rate = np.maximum.accumulate(clip_probability(rate))
        knots, position = np.unique(np.column_stack([steps.first, steps.last]), return_index=True)
        step_of_knot = position // 2
        return cls(knots, rate[step_of_knot])

    def probabilities(self, cases: Cases) -> Floats:
        return evaluate_by_table(self._interpolated, _stated(cases))

    def _interpolated(self, prob: Floats) -> Floats:
        repaired = np.interp(prob, self.stated, self.repaired)
        # Between subnormal neighbours the slope overflows.
        return np.asarray(np.minimum(repaired, self.repaired[-1]))

    def check(self, schema: Schema) -> None:
        stated, repaired = self.stated, self.repaired
        require(0 < len(stated) == len(repaired), "a repaired value for each stated one")
        require(is_sorted(stated) and stated[0] >= 0 and stated[-1] <= 1, "rising stated values")
        inside = repaired[0] > 0 and repaired[-1] < 1
        require(is_sorted(repaired) and inside, "rising probabilities")


@dataclass(frozen=True, eq=False)
class VennAbers(EventMethod):
    """Venn-Abers: isotonic regression with the new row added as a 0 (lower), then as a 1 (upper).

    Each fit is a step function of p. They are merged as upper / (1 − lower + upper), which has the
    least worst-case regret in log loss.

    The index into `lower_rates` is the number of `lower_edges` at or under p. That into
    `upper_rates` is the number of `upper_edges` under p.
    """

    lower_edges: Floats
    lower_rates: Floats
    upper_edges: Floats
    upper_rates: Floats

    name = "venn-abers"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        weights = None if cases.weights is None else cases.normalised_weights
        pooled = pool_binary(_stated(cases), cases.outcome, weights)
        return cls(*venn_abers_lower(pooled), *venn_abers_upper(pooled))

    def probabilities(self, cases: Cases) -> Floats:
        return evaluate_by_table(self._merged, _stated(cases))

    def _merged(self, prob: Floats) -> Floats:
        lower = self.lower_rates[self.lower_edges.searchsorted(prob, "right")]
        upper = self.upper_rates[self.upper_edges.searchsorted(prob, "left")]
        return clip_probability(upper / (1 - lower + upper))

    def check(self, schema: Schema) -> None:
        sides = (self.lower_edges, self.lower_rates), (self.upper_edges, self.upper_rates)
        for edges, rates in sides:
            require(len(rates) == len(edges) + 1, "one more rate than edges")
            require(is_sorted(edges) and is_sorted(rates), "its edges and rates in rising order")
            values = np.concatenate([edges, rates])
            require(((values >= 0) & (values <= 1)).all(), "values from 0 to 1")
        require(self.upper_rates[0] > 0, "upper rates above 0")


@dataclass(frozen=True, eq=False)
class Blend(EventMethod):
    """The mean of beta calibration and Venn-Abers.

    The first has little variance, and the second little bias: it can take any rising shape.
    """

    beta: Beta
    venn_abers: VennAbers

    name = "blend"
    format = 3

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        return cls(Beta.fit(cases), VennAbers.fit(cases))

    def probabilities(self, cases: Cases) -> Floats:
        return (self.beta.probabilities(cases) + self.venn_abers.probabilities(cases)) / 2
