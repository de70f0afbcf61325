"""What a method of repair is.

A *repair* is a fitted correction of a forecast's stated uncertainty. A *method* is a class, and a
*step* is a fitted instance: plain data from then on. It fits and predicts, and knows nothing of how
it is chosen. `Cases` holds rows of forecasts and their outcomes, and *roles* say which column holds
what. An *output* is one forecast quantity. An *ability* is what a kind of forecast states, such as
class probabilities.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats

# No fitted map comes nearer to 0 or 1, so the log loss of a certain miss is finite.
LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """Its fields are its saved parameters: floats, arrays, records of those, or another method.

    It is fitted on, and applied to, the cases of one output of one forecaster, so it can read any
    role that `apply` reads.
    """

    name: ClassVar[str]
    # It serves each kind of forecast that has these abilities.
    needs: ClassVar[Ability]
    # The first saved format that has it.
    format: ClassVar[int] = 1
    # Whether conformity scores depend on the fit, so that calibration rows must be held out of it.
    learns: ClassVar[bool] = True
    # Whether it is then fitted again on all rows, for its probabilities or quantiles.
    refits: ClassVar[bool] = True

    @classmethod
    @abstractmethod
    def fit(cls, cases: Cases) -> Self: ...

    @property
    def saved_format(self) -> int:
        """The first saved format that has all the parameters that this step uses."""
        return self.format

    @abstractmethod
    def meaning(self, cases: Cases, level: float) -> str:
        """What was wrong and what the step does about it, in plain words."""

    def check(self, schema: Schema) -> None:  # noqa: B027
        """Raise ValueError unless these parameters, which came from a file, can be applied."""


@dataclass(frozen=True, eq=False)
class ProbabilityMethod(Method):
    """A method that maps probabilities to probabilities. It is scored by −log p(outcome)."""

    @abstractmethod
    def probabilities(self, cases: Cases) -> Floats:
        """(rows,) for an event, and (rows, classes) for classes."""

    def by_outcome(self, cases: Cases) -> Floats:
        """(rows, outcomes). An event has two: that it does not happen, and that it does."""
        probs = self.probabilities(cases)
        return probs if probs.ndim > 1 else np.column_stack([1 - probs, probs])


def is_sorted(values: Floats) -> bool:
    return bool((np.diff(values) >= 0).all())


def clip_probability(prob: Floats) -> Floats:
    return prob.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
