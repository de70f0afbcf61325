"""The methods for class probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.common.limits import MAX_MATRIX_CLASSES
from howsure.common.text import percent
from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import InputError, require
from howsure.forecasts.base import Ability
from howsure.forecasts.multiclass import Multiclass
from howsure.maths.logistic import fit_sharpness, fit_softmax, softmax
from howsure.maths.types import Floats
from howsure.repairs.methods.base import NEAREST, ProbabilityMethod, uncertain


@dataclass(frozen=True, eq=False)
class ClassMethod(ProbabilityMethod):
    needs = Ability.CLASSES

    def meaning(self, cases: Cases, level: float) -> str:
        stated = cases.forecast.top(cases.outcome)
        repaired = Multiclass(self.probabilities(cases), ()).top(cases.outcome)
        said, right, says, is_right = (
            percent(cases.mean(values))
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

    def check(self, schema: Schema) -> None:
        require(0 < self.least < 1, "least between 0 and 1")


@dataclass(frozen=True, eq=False)
class ConformalClasses(ClassMethod):
    name = "conformal"
    learns = False

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        return cls()

    def probabilities(self, cases: Cases) -> Floats:
        return np.array(cases.forecast.probs)

    def meaning(self, cases: Cases, level: float) -> str:
        top = cases.forecast.top(cases.outcome)
        return (
            f"It gave its top class {percent(cases.mean(top.prob))} on average, and was right "
            f"{percent(cases.mean(top.happened))} of the time. The probabilities stay as they are."
        )


@dataclass(frozen=True, eq=False)
class Temperature(SoftmaxMethod):
    """Temperature scaling (Guo et al. 2017): one factor on every logit. The top class stays."""

    temperature: float

    name = "temperature"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        least = cls.least_of(cases.forecast)
        logits = cls.logits(cases.forecast, least)
        return cls(least, 1 / fit_sharpness(logits, cases.outcome.astype(np.intp), cases.counts))

    def probabilities(self, cases: Cases) -> Floats:
        return uncertain(softmax(self.logits(cases.forecast, self.least) / self.temperature))

    def meaning(self, cases: Cases, level: float) -> str:
        return f"{super().meaning(cases, level)} The temperature is {self.temperature:.3g}."

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(self.temperature > 1e-9, "a temperature above 0")


@dataclass(frozen=True, eq=False)
class Vector(SoftmaxMethod):
    """Vector scaling: a factor and a shift for each class, shrunk toward one temperature."""

    shifts: Floats
    factors: Floats

    name = "vector"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        least = cls.least_of(cases.forecast)
        logits, index = cls.logits(cases.forecast, least), cases.outcome.astype(np.intp)
        found = fit_softmax(logits, index, cases.counts)
        return cls(least, found.shifts, found.factors)

    def probabilities(self, cases: Cases) -> Floats:
        return uncertain(
            softmax(self.shifts + self.logits(cases.forecast, self.least) * self.factors)
        )

    def check(self, schema: Schema) -> None:
        super().check(schema)
        sizes = {len(self.shifts), len(self.factors)}
        require(sizes == {len(schema.spec.labels)}, "a shift and a factor for each class")


_KNEES = (0.1, 0.01, 0.001)
_MOST_VALUES_IN_CONTEST = 5_000_000


@dataclass(frozen=True, eq=False)
class Curved(SoftmaxMethod):
    """Vector scaling whose temperature may differ between large and small probabilities.

    Above each of 10%, 1% and 0.1%, every class's slope changes by one of `bends`."""

    shifts: Floats
    factors: Floats
    bends: Floats

    name = "curved"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        least = cls.least_of(cases.forecast)
        logits, index = cls.logits(cases.forecast, least), cases.outcome.astype(np.intp)
        found = fit_softmax(logits, index, cases.counts, extras=_past_knees(cases.forecast))
        return cls(least, found.shifts, found.factors, found.bends)

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        """Its fit holds several copies of the probabilities."""
        return bool(cases.forecast.probs.size <= _MOST_VALUES_IN_CONTEST)

    def probabilities(self, cases: Cases) -> Floats:
        mapped = self.shifts + self.logits(cases.forecast, self.least) * self.factors
        for bend, past in zip(self.bends, _past_knees(cases.forecast), strict=True):
            mapped += bend * past
        return uncertain(softmax(mapped))

    def check(self, schema: Schema) -> None:
        super().check(schema)
        sizes = {len(self.shifts), len(self.factors)}
        require(sizes == {len(schema.spec.labels)}, "a shift and a factor for each class")
        require(len(self.bends) == len(_KNEES), f"{len(_KNEES)} bends")


def _past_knees(forecast: Multiclass) -> list[Floats]:
    return [np.log(np.maximum(forecast.probs / knee, 1, order="C")) for knee in _KNEES]


_MOST_CLASSES_IN_CONTEST = 30


@dataclass(frozen=True, eq=False)
class Matrix(SoftmaxMethod):
    """Matrix scaling: each class's logit draws on all the others, shrunk toward one temperature.

    `matrix` is flat, row by row: a row for each stated class, a column for each repaired one."""

    shifts: Floats
    matrix: Floats

    name = "matrix"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        classes = cases.forecast.classes
        if classes > MAX_MATRIX_CLASSES:
            raise InputError(
                f"--method matrix takes up to {MAX_MATRIX_CLASSES:,} classes, and there are "
                f"{classes:,}. Use vector or temperature."
            )
        least = cls.least_of(cases.forecast)
        logits, index = cls.logits(cases.forecast, least), cases.outcome.astype(np.intp)
        found = fit_softmax(logits, index, cases.counts, mixes=True)
        return cls(least, found.shifts, (np.diag(found.factors) + found.mixing).ravel())

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        return bool(2 < cases.forecast.classes <= _MOST_CLASSES_IN_CONTEST)

    def probabilities(self, cases: Cases) -> Floats:
        columns = self.matrix.reshape(len(self.shifts), -1).T.copy()
        # Unlike a matrix product, this adds in the same order however many rows there are.
        mixed = np.einsum("ij,kj->ik", self.logits(cases.forecast, self.least), columns)
        return uncertain(softmax(self.shifts + mixed))

    def check(self, schema: Schema) -> None:
        super().check(schema)
        classes = len(schema.spec.labels)
        require(len(self.shifts) == classes, "a shift for each class")
        require(len(self.matrix) == classes**2, "a matrix entry for each pair of classes")
