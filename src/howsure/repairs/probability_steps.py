"""What the methods for an event, and those for classes, each have in common."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from howsure.errors import require
from howsure.forecasts.base import Spec
from howsure.forecasts.binary import Binary
from howsure.forecasts.multiclass import Multiclass
from howsure.maths.types import Floats
from howsure.repairs.methods.base import Method
from howsure.repairs.sample import Sample
from howsure.text import percent

# No fitted map comes nearer to 0 or 1, and in the contest a certain miss costs no more than this.
NEAREST = 1e-15
_FARTHEST_LOGIT = -math.log(NEAREST)


def uncertain(prob: Floats) -> Floats:
    return np.clip(prob, NEAREST, 1 - NEAREST)


@dataclass(frozen=True, eq=False)
class EventMethod(Method):
    kinds = (Binary,)
    loss_name = "log loss"

    @abstractmethod
    def probabilities(self, forecast: Binary) -> Floats: ...

    def loss(self, train: Sample[Binary], test: Sample[Binary], level: float) -> Floats:
        prob = self.probabilities(test.forecast)
        return -np.log(uncertain(np.where(test.outcome == 1, prob, 1 - prob)))

    def possible_losses(self, forecast: Binary) -> Floats:
        prob = self.probabilities(forecast)
        return -np.log(uncertain(np.column_stack([1 - prob, prob])))

    def meaning(self, sample: Sample[Binary], level: float) -> str:
        stated, repaired = sample.forecast.prob, self.probabilities(sample.forecast)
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
        return np.clip(_logits(forecast), lowest, highest)

    def check(self, spec: Spec) -> None:
        require(self.lowest < 0 < self.highest, "lowest below 0 and highest above it")


def _logits(forecast: Binary) -> Floats:
    from scipy.special import logit

    return np.asarray(logit(forecast.prob)) if forecast.logit is None else forecast.logit


@dataclass(frozen=True, eq=False)
class ClassMethod(Method):
    kinds = (Multiclass,)
    loss_name = "log loss"

    @abstractmethod
    def probabilities(self, forecast: Multiclass) -> Floats: ...

    def loss(self, train: Sample[Multiclass], test: Sample[Multiclass], level: float) -> Floats:
        probs = self.probabilities(test.forecast)
        return -np.log(uncertain(probs[np.arange(len(probs)), test.outcome.astype(np.intp)]))

    def possible_losses(self, forecast: Multiclass) -> Floats:
        return -np.log(uncertain(self.probabilities(forecast)))

    def meaning(self, sample: Sample[Multiclass], level: float) -> str:
        stated = sample.forecast.top(sample.outcome)
        repaired = Multiclass(self.probabilities(sample.forecast), ()).top(sample.outcome)
        said, right, says, is_right = (
            percent(sample.mean(values))
            for values in (stated.prob, stated.happened, repaired.prob, repaired.happened)
        )
        return (
            f"It gave its top class {said} on average, and was right {right} of the time. "
            f"Repaired, it gives {says} and is right {is_right} of the time."
        )


@dataclass(frozen=True, eq=False)
class SoftmaxMethod(ClassMethod):
    """It maps centred logs of the probabilities, which count as `least` where they are lower."""

    least: float

    @staticmethod
    def least_of(forecast: Multiclass) -> float:
        """A stated 0 is a rounded value: it counts as half the smallest other one."""
        probs = forecast.probs
        half = max(float(probs.min(where=probs > 0, initial=1.0)) / 2, 1e-300)
        return min(half, NEAREST) if probs.all() else half

    @staticmethod
    def logits(forecast: Multiclass, least: float) -> Floats:
        logs = np.log(np.maximum(forecast.probs, least, order="C"))
        logs -= logs.mean(axis=1, keepdims=True)
        return np.asarray(logs)

    def check(self, spec: Spec) -> None:
        require(0 < self.least < 1, "least between 0 and 1")
