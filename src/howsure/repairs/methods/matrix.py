"""Matrix scaling: each class's logit draws on all the others, shrunk toward one temperature."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.errors import InputError, require
from howsure.forecasts.base import Spec
from howsure.forecasts.multiclass import Multiclass
from howsure.limits import MAX_MATRIX_CLASSES
from howsure.maths.logistic import fit_softmax, softmax
from howsure.maths.types import Floats
from howsure.repairs.probability_steps import SoftmaxMethod, uncertain
from howsure.repairs.sample import Sample

_MOST_CLASSES_IN_CONTEST = 30


@dataclass(frozen=True, eq=False)
class Matrix(SoftmaxMethod):
    """`matrix` is flat, row by row: a row for each stated class, a column for each repaired one."""

    shifts: Floats
    matrix: Floats

    method = "matrix"

    @classmethod
    def fit(cls, sample: Sample[Multiclass]) -> Self:
        classes = sample.forecast.classes
        if classes > MAX_MATRIX_CLASSES:
            raise InputError(
                f"--method matrix takes up to {MAX_MATRIX_CLASSES:,} classes, and there are "
                f"{classes:,}. Use vector or temperature."
            )
        least = cls.least_of(sample.forecast)
        logits, index = cls.logits(sample.forecast, least), sample.outcome.astype(np.intp)
        found = fit_softmax(logits, index, sample.counts, mixes=True)
        return cls(least, found.shifts, (np.diag(found.factors) + found.mixing).ravel())

    @classmethod
    def competes(cls, sample: Sample[Multiclass]) -> bool:
        return 2 < sample.forecast.classes <= _MOST_CLASSES_IN_CONTEST

    def probabilities(self, forecast: Multiclass) -> Floats:
        columns = self.matrix.reshape(len(self.shifts), -1).T.copy()
        # Unlike a matrix product, this adds in the same order however many rows there are.
        mixed = np.einsum("ij,kj->ik", self.logits(forecast, self.least), columns)
        return uncertain(softmax(self.shifts + mixed))

    def check(self, spec: Spec) -> None:
        super().check(spec)
        classes = len(spec.labels)
        require(len(self.shifts) == classes, "a shift for each class")
        require(len(self.matrix) == classes**2, "a matrix entry for each pair of classes")
