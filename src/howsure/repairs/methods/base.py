"""What a method is: a step that is fitted on a sample, and is plain data from then on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from howsure.forecasts.base import Forecast, Spec
from howsure.maths.types import Floats
from howsure.repairs.sample import Sample


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """Its fields, each a float or a flat array, are its parameters in the saved format.

    `learns` is False where the conformal scores do not depend on what was fitted, so that no rows
    need be held back for the thresholds. Where it is `presumed`, it faces no contest under
    `contested_from` cases.
    """

    method: ClassVar[str]
    kinds: ClassVar[tuple[type[Forecast], ...]]
    learns: ClassVar[bool] = True
    contested_from: ClassVar[int] = 0
    loss_name: ClassVar[str]

    @classmethod
    @abstractmethod
    def fit(cls, sample: Sample[Any]) -> Self: ...

    @classmethod
    def competes(cls, sample: Sample[Any]) -> bool:
        """Whether it is worth entering in the contest on these rows."""
        return True

    @classmethod
    def presumed(cls, sample: Sample[Any]) -> bool:
        """Whether it will do for these rows where there is no contest."""
        return cls.competes(sample)

    @abstractmethod
    def loss(self, train: Sample[Any], test: Sample[Any], level: float) -> Floats:
        """A proper score for each test row, having been fitted on `train`."""

    def possible_losses(self, forecast: Any) -> Floats | None:
        """The log loss of each row for each outcome that it could have, if those are few."""
        return None

    @abstractmethod
    def meaning(self, sample: Sample[Any], level: float) -> str:
        """What was wrong and what the step does about it, in plain words."""

    def check(self, spec: Spec) -> None:  # noqa: B027
        """Raise ValueError unless these parameters, which came from a file, can be applied."""


class Candidate(NamedTuple):
    """A way to get a step: `final` from every row, `early` from those that are not held out."""

    name: str
    learns: bool
    early: Callable[[Sample[Any]], Any]
    final: Callable[[Sample[Any]], Any]

    @classmethod
    def of(cls, method: type[Method]) -> Self:
        return cls(method.method, method.learns, method.fit, method.fit)


def rising(values: Floats) -> bool:
    return bool((np.diff(values) >= 0).all())
