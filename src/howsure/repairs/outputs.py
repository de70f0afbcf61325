"""The repair of one output, for an event, for classes and for a number.

Probabilities and distributions come from a step fitted on every row. Where a step learns, sets and
intervals come from a second copy that never saw the rows that give their thresholds.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from howsure.errors import InputError
from howsure.forecasts.base import Claim, Forecast, Spec
from howsure.forecasts.binary import Binary
from howsure.forecasts.multiclass import Multiclass
from howsure.maths.types import Bools
from howsure.repairs.conformal import ConformalThresholds
from howsure.repairs.methods.base import Candidate, Method
from howsure.repairs.number_steps import NumberMethod
from howsure.repairs.probability_steps import ClassMethod, EventMethod
from howsure.repairs.sample import Sample
from howsure.repairs.sets import SetThresholds


@dataclass(frozen=True, eq=False)
class OutputRepair(ABC):
    """`conformal` says whether it has thresholds, and `borrows` whether a group's contest starts
    from the pooled step. Under `fewest_cases`, a contest could show nothing.
    """

    step: Method

    conformal: ClassVar[bool] = True
    borrows: ClassVar[bool] = True
    fewest_cases: ClassVar[int] = 60

    @classmethod
    @abstractmethod
    def fit(cls, candidate: Candidate, sample: Sample[Any], held: Bools | None, spec: Spec) -> Self:
        """The thresholds come from the `held` rows, or with None from all."""

    @property
    def early(self) -> Method:
        """The step that did not see the held-out rows."""
        return self.step

    @property
    def cases(self) -> float:
        """How many cases its thresholds rest on."""
        return np.inf


@dataclass(frozen=True, eq=False)
class EventRepair(OutputRepair):
    step: EventMethod

    conformal = False
    fewest_cases = 30

    @classmethod
    def fit(cls, candidate: Candidate, sample: Sample[Any], held: Bools | None, spec: Spec) -> Self:
        return cls(candidate.final(sample))


@dataclass(frozen=True, eq=False)
class ClassRepair(OutputRepair):
    step: ClassMethod
    conformal_step: ClassMethod
    thresholds: SetThresholds

    @classmethod
    def fit(cls, candidate: Candidate, sample: Sample[Any], held: Bools | None, spec: Spec) -> Self:
        step, early, test = _steps(candidate, sample, held)
        return cls(step, early, SetThresholds.fit(test, early.probabilities(test.forecast)))

    @property
    def early(self) -> ClassMethod:
        return self.conformal_step

    @property
    def cases(self) -> float:
        return self.thresholds.smallest.n


@dataclass(frozen=True, eq=False)
class NumberRepair(OutputRepair):
    """`margins` follows the step's bases."""

    step: NumberMethod
    conformal_step: NumberMethod
    margins: tuple[ConformalThresholds, ...]

    borrows = False

    @classmethod
    def fit(cls, candidate: Candidate, sample: Sample[Any], held: Bools | None, spec: Spec) -> Self:
        step, early, test = _steps(candidate, sample, held)
        bands = (early.band(test.forecast, base) for base in early.bases(spec))
        margins = (
            ConformalThresholds.fit(test, band.scores(test.outcome, test.limits)) for band in bands
        )
        return cls(step, early, tuple(margins))

    @property
    def early(self) -> NumberMethod:
        return self.conformal_step

    @property
    def cases(self) -> float:
        return self.margins[0].both.n

    def margins_from(self, base: int) -> ConformalThresholds:
        """A step with one band has the same thresholds whatever the base."""
        return self.margins[min(base, len(self.margins) - 1)]


def bases_of(repairs: Iterable[OutputRepair], spec: Spec) -> tuple[Claim, ...]:
    """The stated intervals that bands start from. Steps that have several have the same ones."""
    methods = {type(repair.step) for repair in repairs if isinstance(repair, NumberRepair)}
    return max((method.bases(spec) for method in methods), key=len, default=())


def repair_for(kind: type[Forecast]) -> type[OutputRepair]:
    others: dict[type[Forecast], type[OutputRepair]] = {
        Binary: EventRepair,
        Multiclass: ClassRepair,
    }
    return others.get(kind, NumberRepair)


def _steps(
    candidate: Candidate, sample: Sample[Any], held: Bools | None
) -> tuple[Any, Any, Sample[Any]]:
    """The step from every row, the one for the thresholds, and the rows for the thresholds."""
    step = candidate.final(sample)
    if held is None or not candidate.learns:
        return step, step, sample if held is None else sample[held]
    if held.all():
        raise InputError(
            f"--method {candidate.name} is fitted on some cases and takes its thresholds from the "
            "others, and there are too few for both. Add rows, or use --method conformal."
        )
    return step, candidate.early(sample[~held]), sample[held]
