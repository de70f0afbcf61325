"""Recalibration of class probabilities.

The *logits* z of a row are the logs of its stated probabilities, less their mean. Each scaling
method gives softmax(f(z)), with f fitted by log loss.

`Cases` holds rows of forecasts and their outcomes, and its `normalised_weights` sum to the
effective sample size. A row's *top* class is its likeliest. A method's `meaning` tells the user
what was wrong and what it changes. `check` raises ValueError unless parameters from a saved file
can be applied.
"""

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
from howsure.maths.regression.logistic import fit_inverse_temperature, fit_softmax, softmax
from howsure.maths.types import Floats, Ints
from howsure.repairs.methods.base import LEAST_PROBABILITY, ProbabilityMethod, clip_probability

_HINGE_PROBABILITIES = (0.1, 0.01, 0.001)


def _stated(cases: Cases) -> Floats:
    """The stated probabilities, (rows, classes)."""
    return cases.forecast.as_kind(Multiclass).probs


@dataclass(frozen=True, eq=False)
class ClassMethod(ProbabilityMethod):
    needs = Ability.CLASSES

    def meaning(self, cases: Cases, level: float) -> str:
        """Sentences on the top class's mean probability and accuracy, before and after repair."""
        confidence, accuracy = _top_class_percents(cases, cases.forecast.as_kind(Multiclass))
        repaired = Multiclass(self.probabilities(cases), ())
        new_confidence, new_accuracy = _top_class_percents(cases, repaired)
        return (
            f"It gave its top class {confidence} on average, and was right {accuracy} of the time. "
            f"Repaired, it gives {new_confidence} and is right {new_accuracy} of the time."
        )


def _top_class_percents(cases: Cases, forecast: Multiclass) -> tuple[str, str]:
    """The top class's mean probability, and how often it was right."""
    top = forecast.top(cases.outcome)
    return percent(cases.mean(top.prob)), percent(cases.mean(top.happened))


@dataclass(frozen=True, eq=False)
class ConformalClasses(ClassMethod):
    """Leave the probabilities as they are. The repair then only adds conformal sets."""

    name = "conformal"
    learns = False

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        return cls()

    def probabilities(self, cases: Cases) -> Floats:
        return np.array(_stated(cases))

    def meaning(self, cases: Cases, level: float) -> str:
        confidence, accuracy = _top_class_percents(cases, cases.forecast.as_kind(Multiclass))
        return (
            f"It gave its top class {confidence} on average, and was right {accuracy} of the time. "
            "The probabilities stay as they are."
        )


def _least_probability(probs: Floats) -> float:
    """The value to which probabilities are raised before their logs are taken.

    A stated 0 is a rounded value, so it counts as half the smallest positive one. If no row states
    0, the value is also small enough to leave later probabilities as they are.
    """
    half_smallest = max(float(probs.min(where=probs > 0, initial=1.0)) / 2, 1e-300)
    return min(half_smallest, LEAST_PROBABILITY) if probs.all() else half_smallest


def _logits(probs: Floats, least: float) -> Floats:
    logs = np.log(np.maximum(probs, least, order="C"))
    logs -= logs.mean(axis=1, keepdims=True)
    return np.asarray(logs)


def _fitting_data(cases: Cases) -> tuple[float, Floats, Ints]:
    """The least probability, the logits, and the position of each row's true class."""
    probs = _stated(cases)
    least = _least_probability(probs)
    return least, _logits(probs, least), cases.outcome.astype(np.intp)


@dataclass(frozen=True, eq=False)
class SoftmaxMethod(ClassMethod):
    """A map of the logits. A probability under `least` counts as `least`."""

    least: float

    def logits(self, cases: Cases) -> Floats:
        return _logits(_stated(cases), self.least)

    def check(self, schema: Schema) -> None:
        require(0 < self.least < 1, "least between 0 and 1")


@dataclass(frozen=True, eq=False)
class Temperature(SoftmaxMethod):
    """Temperature scaling (Guo et al. 2017): softmax(z / temperature). The top class stays."""

    temperature: float

    name = "temperature"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        least, logits, true_class = _fitting_data(cases)
        return cls(least, 1 / fit_inverse_temperature(logits, true_class, cases.normalised_weights))

    def probabilities(self, cases: Cases) -> Floats:
        return clip_probability(softmax(self.logits(cases) / self.temperature))

    def meaning(self, cases: Cases, level: float) -> str:
        return f"{super().meaning(cases, level)} The temperature is {self.temperature:.3g}."

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(self.temperature > 1e-9, "a temperature above 0")


@dataclass(frozen=True, eq=False)
class Vector(SoftmaxMethod):
    """Vector scaling: softmax(shifts + z × factors), shrunk toward one temperature."""

    shifts: Floats
    factors: Floats

    name = "vector"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        least, logits, true_class = _fitting_data(cases)
        fitted = fit_softmax(logits, true_class, cases.normalised_weights)
        return cls(least, fitted.shifts, fitted.factors)

    def probabilities(self, cases: Cases) -> Floats:
        return clip_probability(softmax(self.shifts + self.logits(cases) * self.factors))

    def check(self, schema: Schema) -> None:
        super().check(schema)
        sizes = {len(self.shifts), len(self.factors)}
        require(sizes == {len(schema.spec.labels)}, "a shift and a factor for each class")


@dataclass(frozen=True, eq=False)
class Curved(SoftmaxMethod):
    """Vector scaling whose temperature may differ between large and small probabilities.

    It is a linear spline in log p: above each of 10%, 1% and 0.1%, every class's slope changes by
    one of `bends`.

    That adds bend × log max(p / knee, 1) inside the softmax, for each of those three knees.
    """

    shifts: Floats
    factors: Floats
    bends: Floats

    name = "curved"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        """Fit by log loss, with the spline's terms as further inputs that all classes share."""
        least, logits, true_class = _fitting_data(cases)
        terms = hinges(_stated(cases))
        fitted = fit_softmax(logits, true_class, cases.normalised_weights, extras=terms)
        return cls(least, fitted.shifts, fitted.factors, fitted.bends)

    def probabilities(self, cases: Cases) -> Floats:
        """softmax(shifts + z × factors + Σ bend × hinge), with a hinge for each knot."""
        mapped = self.shifts + self.logits(cases) * self.factors
        for bend, hinge in zip(self.bends, hinges(_stated(cases)), strict=True):
            mapped += bend * hinge
        return clip_probability(softmax(mapped))

    def check(self, schema: Schema) -> None:
        super().check(schema)
        sizes = {len(self.shifts), len(self.factors)}
        require(sizes == {len(schema.spec.labels)}, "a shift and a factor for each class")
        bends = len(_HINGE_PROBABILITIES)
        require(len(self.bends) == bends, f"{bends} bends")


def hinges(probs: Floats) -> list[Floats]:
    """The spline's terms: max(log p − log k, 0) for each knot k."""
    return [np.log(np.maximum(probs / knot, 1, order="C")) for knot in _HINGE_PROBABILITIES]


@dataclass(frozen=True, eq=False)
class Matrix(SoftmaxMethod):
    """Matrix scaling: softmax(shifts + z @ matrix), shrunk toward one temperature.

    `matrix` is flat, row by row: a row for each stated class, a column for each repaired one.
    """

    shifts: Floats
    matrix: Floats

    name = "matrix"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        """Fit by log loss. Too many classes are refused: the parameters grow as their square."""
        classes = cases.forecast.as_probabilities.classes
        if classes > MAX_MATRIX_CLASSES:
            raise InputError(
                f"--method matrix takes up to {MAX_MATRIX_CLASSES:,} classes, and there are "
                f"{classes:,}. Use vector or temperature."
            )
        least, logits, true_class = _fitting_data(cases)
        fitted = fit_softmax(logits, true_class, cases.normalised_weights, full_matrix=True)
        return cls(least, fitted.shifts, (np.diag(fitted.factors) + fitted.mixing).ravel())

    def probabilities(self, cases: Cases) -> Floats:
        """softmax(shifts + z @ matrix), kept away from 0 and 1."""
        columns = self.matrix.reshape(len(self.shifts), -1).T.copy()
        # Unlike a matrix product, this adds in the same order however many rows there are.
        mixed = np.einsum("ij,kj->ik", self.logits(cases), columns)
        return clip_probability(softmax(self.shifts + mixed))

    def check(self, schema: Schema) -> None:
        super().check(schema)
        classes = len(schema.spec.labels)
        require(len(self.shifts) == classes, "a shift for each class")
        require(len(self.matrix) == classes**2, "a matrix entry for each pair of classes")
