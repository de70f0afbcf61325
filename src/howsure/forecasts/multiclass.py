"""A probability for each of several classes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from howsure.forecasts.base import (
    Ability,
    Event,
    EventName,
    ProbabilityForecast,
    Score,
    Spec,
    refuse,
)
from howsure.forecasts.binary import probabilities
from howsure.maths import scores
from howsure.maths.types import Bools, Floats

# The best odds of several bookmakers can sum to a little under 1, and a race's to well over it.
_LEAST_BOOK, _MOST_BOOK = 0.9, 2.0


@dataclass(frozen=True)
class Multiclass(ProbabilityForecast):
    probs: Floats
    labels: tuple[str, ...]
    rescaled: Bools | None = None
    from_odds: bool = False

    kind = "multiclass"
    roles = ("classes",)
    abilities = Ability.PROBABILITIES | Ability.CLASSES

    @classmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        values = columns["classes"]
        kind = cast(type[Self], OrderedClasses) if spec.ordered else cls
        if spec.logits:
            from scipy.special import softmax

            refuse(
                "classes",
                (values == np.inf) | np.isneginf(values).all(axis=1, keepdims=True),
                "A class's logit is finite, or -inf if it is impossible, and some class is "
                "possible. Correct these rows, or use --where.",
            )
            return kind(softmax(values, axis=1), spec.labels)
        rounding = scores.allowed_rounding(values.shape[1])
        values = probabilities("classes", values, spec, most=1 + rounding)
        total = values.sum(axis=1)
        off = np.abs(total - 1)
        if spec.odds:
            refuse(
                "classes",
                (total < _LEAST_BOOK) | (total > _MOST_BOOK),
                f"The inverses of all classes' odds sum to between {_LEAST_BOOK:g} and "
                f"{_MOST_BOOK:g}, and these do not. Name every class's column and no other.",
            )
            return kind(values / total[:, None], spec.labels, off > 1e-3, from_odds=True)
        refuse(
            "classes",
            off > rounding,
            "Class probabilities sum to 1, give or take rounding. Name every class's column and "
            "no other; for raw scores add --logits.",
        )
        rescaled = off > 1e-3
        if np.nanmax(values, initial=0) > 1:
            rescaled |= (values > 1).any(axis=1)
        return kind(values / total[:, None], spec.labels, rescaled)

    @property
    def classes(self) -> int:
        return len(self.labels)

    def remarks(self) -> dict[str, int]:
        count = 0 if self.rescaled is None else int(self.rescaled.sum())
        if self.from_odds:
            return {"odds with a bookmaker's margin, taken out here in proportion": count}
        return {"rounded class probabilities, scaled here to sum to 1": count}

    def top(self, outcome: Floats) -> Event:
        """The likeliest class. Tied classes share the hit, so their order does not matter."""
        prob = self.probs.max(axis=1)
        given = self.probs[np.arange(len(prob)), outcome.astype(np.intp)]
        tied = (self.probs == prob[:, None]).sum(axis=1)
        return Event(EventName("top class", "its", chosen=True), prob, (given == prob) / tied)

    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        index, top = outcome.astype(np.intp), self.top(outcome)
        squares = self.probs**2
        variance = (squares * self.probs).sum(axis=1) - squares.sum(axis=1) ** 2
        return {
            "brier": Score(scores.brier_multiclass(self.probs, index), 4 * np.maximum(variance, 0)),
            "log_loss": Score(scores.log_loss_multiclass(self.probs, index)),
            "accuracy": Score(top.happened, top.prob * (1 - top.prob)),
        }

    def events(self, outcome: Floats) -> Iterator[Event]:
        yield self.top(outcome)
        for index, label in enumerate(self.labels):
            prob = np.ascontiguousarray(self.probs[:, index])
            yield Event(EventName(f"class {label}"), prob, (outcome == index).astype(np.float64))

    def constant_scores(self, shares: Floats) -> Floats:
        constant: Floats = 1 - 2 * shares + (shares**2).sum(axis=1, keepdims=True)
        return constant


@dataclass(frozen=True)
class OrderedClasses(Multiclass):
    """Classes in order, so that a near miss should score better than a far one."""

    main_score = "rps"

    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        ranked = Score(scores.rps(self.probs, outcome.astype(np.intp)))
        return {"rps": ranked} | super().scores(outcome, level)

    def constant_scores(self, shares: Floats) -> Floats:
        """For the outcome j: Σₖ Fₖ², plus Σ (1 − 2Fₖ) over the classes k from j on."""
        cumulative = shares.cumsum(axis=1)
        from_class_on = (1 - 2 * cumulative)[:, ::-1].cumsum(axis=1)[:, ::-1]
        squares = (cumulative**2).sum(axis=1, keepdims=True)
        return np.asarray(np.maximum(squares + from_class_on, 0))
