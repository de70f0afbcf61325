"""What a method is: a step that is fitted on a cases, and is plain data from then on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """Its fields are its saved parameters: floats, arrays, records of those, or another method.

    It serves each kind of forecast with the abilities that it `needs`. It is fitted on, and applied
    to, one track's cases, so it can read any role that `apply` reads.

    `learns` is False where the conformal scores do not depend on what was fitted, so that no rows
    need be held back for the thresholds. Where it is `presumed`, it faces no contest under
    `contested_from` cases.
    """

    name: ClassVar[str]
    needs: ClassVar[Ability]
    format: ClassVar[int] = 1  # the first saved format that has it
    learns: ClassVar[bool] = True
    refits: ClassVar[bool] = True  # on all rows, once a first fit has served the thresholds
    contested_from: ClassVar[int] = 0
    foremost: ClassVar[bool] = False  # it competes only where it has shown a gain
    loss_name: ClassVar[str]

    @classmethod
    @abstractmethod
    def fit(cls, cases: Cases) -> Self: ...

    @property
    def saved_format(self) -> int:
        """The first saved format that has all the parameters that this step uses."""
        return self.format

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        """Whether it is worth entering in the contest on these rows."""
        return True

    @classmethod
    def presumed(cls, cases: Cases) -> bool:
        """Whether it will do for these rows where there is no contest."""
        return cls.competes(cases)

    @abstractmethod
    def loss(self, train: Cases, test: Cases, level: float) -> Floats:
        """A proper score for each test row, having been fitted on `train`."""

    def possible_losses(self, cases: Cases) -> Floats | None:
        """The log loss of each row for each outcome that it could have, if those are few."""
        return None

    @abstractmethod
    def meaning(self, cases: Cases, level: float) -> str:
        """What was wrong and what the step does about it, in plain words."""

    def check(self, schema: Schema) -> None:  # noqa: B027
        """Raise ValueError unless these parameters, which came from a file, can be applied."""


class Contestant(NamedTuple):
    """A way to get a step: `final` from every row, `early` from those that are not held out."""

    name: str
    learns: bool
    fit_on_train: Callable[[Cases], Any]
    fit_on_all: Callable[[Cases], Any]

    @classmethod
    def of(cls, method: type[Method]) -> Self:
        return cls(method.name, method.learns, method.fit, method.fit)


def too_few_to_split(candidate: Contestant) -> InputError:
    return InputError(
        f"--method {candidate.name} is fitted on some cases and takes its thresholds from the "
        "others, and there are too few for both. Add rows, or use --method conformal."
    )


def rising(values: Floats) -> bool:
    return bool((np.diff(values) >= 0).all())


# No fitted map comes nearer to 0 or 1, and in the contest a certain miss costs no more than this.
NEAREST = 1e-15


def uncertain(prob: Floats) -> Floats:
    return prob.clip(NEAREST, 1 - NEAREST)


@dataclass(frozen=True, eq=False)
class ProbabilityMethod(Method):
    loss_name = "log loss"

    @abstractmethod
    def probabilities(self, cases: Cases) -> Floats:
        """(rows,) for an event, and (rows, classes) for classes."""

    def loss(self, train: Cases, test: Cases, level: float) -> Floats:
        given = self.by_outcome(test)[np.arange(len(test)), test.outcome.astype(np.intp)]
        return np.asarray(-np.log(uncertain(given)))

    def possible_losses(self, cases: Cases) -> Floats:
        return -np.log(uncertain(self.by_outcome(cases)))

    def by_outcome(self, cases: Cases) -> Floats:
        probs = self.probabilities(cases)
        return probs if probs.ndim > 1 else np.column_stack([1 - probs, probs])
