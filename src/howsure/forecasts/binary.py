"""The probability of an event."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.forecasts.base import Ability, Event, ProbabilityForecast, Score, Spec, refuse
from howsure.maths import scores
from howsure.maths.types import Floats


def refuse_improbable(role: str, values: Floats, spec: Spec, most: float = 1.0) -> None:
    if spec.percent:
        problem = "A percentage lies between 0 and 100. Correct these rows, or use --where."
    else:
        problem = (
            "A probability lies between 0 and 1. For percentages add --percent, for logits add "
            "--logits; leave out rows that hold a code for 'no forecast' with --where."
        )
    refuse(role, (values < 0) | (values > most), problem)


@dataclass(frozen=True)
class Binary(ProbabilityForecast):
    prob: Floats
    # Kept where given: past 37 a logit rounds to a probability of exactly 1.
    logit: Floats | None = None

    kind = "binary"
    roles = ("prob",)
    abilities = Ability.PROBABILITIES | Ability.EVENT

    @classmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        values = columns["prob"]
        if spec.logits:
            from scipy.special import expit

            return cls(expit(values[:, 0]), values[:, 0])
        refuse_improbable("prob", values, spec)
        return cls(values[:, 0])

    @property
    def classes(self) -> int:
        return 2

    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        prob = self.prob
        noise = np.sqrt(prob * (1 - prob))
        if self.logit is None:
            log_loss = scores.log_loss(prob, outcome)
            odds = np.divide(prob, 1 - prob, out=np.ones_like(prob), where=noise > 0)
            logit = np.log(odds)
        else:
            logit = self.logit
            log_loss = np.logaddexp(0, np.where(outcome == 1, -logit, logit))
        return {
            "brier": Score(scores.brier(prob, outcome), noise * np.abs(1 - 2 * prob)),
            "log_loss": Score(log_loss, noise * np.abs(np.where(noise > 0, logit, 0))),
        }

    def events(self, outcome: Floats) -> Iterator[Event]:
        yield Event("the event", self.prob, outcome)

    def constant_scores(self, shares: Floats) -> Floats:
        return (1 - shares) ** 2
