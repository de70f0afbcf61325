"""The probability of an event."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from howsure.forecasts.base import (
    Ability,
    BadValues,
    Event,
    EventName,
    ProbabilityForecast,
    Score,
    Spec,
    refuse,
)
from howsure.maths import scores
from howsure.maths.types import Floats


def probabilities(role: str, values: Floats, spec: Spec, most: float = 1.0) -> Floats:
    """From the scale that they are stated on. Percentages were divided as they were read."""
    if spec.odds:
        problem = "Decimal odds are 1 or more. Convert fractional and American odds first."
        refuse(role, values < 1, problem)
        return 1 / values
    if spec.log_prob:
        problem = (
            "With --log-prob, a value is the natural log of a probability, so it is 0 or less. "
            "For log-odds or raw scores, give --logits instead."
        )
        refuse(role, values > math.log(most), problem)
        return np.exp(values)
    if spec.out_of:
        values = values / spec.out_of
        problem = f"With --out-of, a score lies between 0 and {spec.out_of:g}. Correct these rows."
    elif spec.percent:
        problem = "A percentage lies between 0 and 100. Correct these rows, or use --where."
    else:
        problem = ""
    if np.count_nonzero(at_fault := (values < 0.0) | (values > most)):
        raise BadValues(role, at_fault, problem or _other_scale(values))
    return values


def _other_scale(values: Floats) -> str:
    """What to say of values that were to be plain probabilities, and are not."""
    if np.nanmax(values) <= 0:
        remedy = "If these are natural logs of probabilities, and not log-odds, add --log-prob"
    elif np.nanmin(values) < 0:
        remedy = "For logits add --logits"
    else:
        remedy = "For percentages add --percent, for logits add --logits"
    return (
        f"A probability lies between 0 and 1. {remedy}; leave out rows that hold a code for "
        "'no forecast' with --where."
    )


@dataclass(frozen=True)
class Binary(ProbabilityForecast):
    prob: Floats
    # Kept where given: past 37 a logit rounds to a probability of exactly 1.
    logit: Floats | None = None
    from_odds: bool = False

    kind = "binary"
    roles = ("prob",)
    abilities = Ability.PROBABILITIES | Ability.EVENT

    @classmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        values = columns["prob"]
        if spec.logits:
            from scipy.special import expit

            return cls(expit(values[:, 0]), values[:, 0])
        return cls(probabilities("prob", values, spec)[:, 0], from_odds=spec.odds)

    def remarks(self) -> dict[str, int]:
        remark = "odds of one side alone, which keep any bookmaker's margin"
        return {remark: len(self)} if self.from_odds else {}

    @property
    def classes(self) -> int:
        return 2

    @cached_property
    def log_odds(self) -> Floats:
        """log(p / (1 − p)), which is infinite where 0 or 1 is stated."""
        if self.logit is not None:
            return self.logit
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.prob / (1 - self.prob)))

    @cached_property
    def _outcome_variance(self) -> Floats:
        return self.prob * (1 - self.prob)

    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        prob, logit, variance = self.prob, self.log_odds, self._outcome_variance
        if self.logit is None:
            log_loss = scores.log_loss(prob, outcome)
        else:
            log_loss = np.logaddexp(0, np.where(outcome == 1, -logit, logit))
        finite_logit = logit if variance.all() else np.where(variance > 0, logit, 0)
        return {
            "brier": Score(scores.brier(prob, outcome), variance * (1 - 2 * prob) ** 2),
            "log_loss": Score(log_loss, variance * finite_logit**2),
        }

    def point_scores(self, outcome: Floats) -> dict[str, Score]:
        is_right = (self.prob >= 0.5) == outcome
        return {"accuracy": Score(is_right.astype(np.float64), self._outcome_variance)}

    def events(self, outcome: Floats) -> Iterator[Event]:
        yield Event(EventName("event", "the"), self.prob, outcome)

    def constant_scores(self, shares: Floats) -> Floats:
        return (1 - shares) ** 2
