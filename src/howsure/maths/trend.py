"""A cross-fitted ridge regression on numbers and categories: the trend that trees learn slowly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from howsure.errors import require
from howsure.maths.boosting import Folded
from howsure.maths.types import FloatRows, Floats

_PENALTIES = np.geomspace(0.3, 3000, 9)
_MOST_LABEL_TERMS = 600
_MOST_VALUES = 10_000_000
_ENDS = (0.005, 0.995)


@dataclass(frozen=True, eq=False)
class Trend:
    """A row of `terms` is an input, a low, a high, a middle and a slope.

    A number is held between low and high, so that no line is followed beyond the fitted rows, and
    is at the middle where it is empty. Where low equals high, the term is 1 for that label.
    """

    terms: FloatRows

    @classmethod
    def fit(
        cls, inputs: Floats, categories: Sequence[int], target: Floats, rows: Folded
    ) -> tuple["Trend", Floats, Floats]:
        """With each row's value by the fit that did not see it, and each input's sum of squares."""
        terms = _terms(inputs, categories)
        folds = np.unique(rows.fold)
        if not len(terms) or len(folds) < 2:
            return cls(np.empty(0)), np.zeros(len(target)), np.zeros(inputs.shape[1])
        some = slice(None, None, -(-len(target) * len(terms) // _MOST_VALUES))
        weights, fold = rows.weights[some] / rows.weights.mean(), rows.fold[some]
        design = _design(inputs[some], terms)
        middles = weights @ design / weights.sum()
        # In these units a number counts as much as a label that half of the rows have.
        units = np.where(terms[:, 1] < terms[:, 2], 2 * design.std(axis=0), 0)
        units[units == 0] = 1
        design = (design - middles) / units * np.sqrt(weights)[:, None]
        aim = target[some] * np.sqrt(weights)
        parts = [(design[fold == each], aim[fold == each]) for each in folds]
        square, moment = design.T @ design, design.T @ aim
        slopes, losses = [], np.zeros(len(_PENALTIES))
        for own, own_aim in parts:
            sizes, axes = np.linalg.eigh(square - own.T @ own)
            along = axes.T @ (moment - own.T @ own_aim)
            slopes.append(axes @ (along[:, None] / (sizes[:, None] + _PENALTIES)))
            losses += np.square(own @ slopes[-1] - own_aim[:, None]).sum(axis=0)
        terms[:, 3] += middles
        best = np.array(slopes)[:, :, losses.argmin()]
        unseen = np.zeros(len(target))
        for each, slope in zip(folds, best / units, strict=True):
            unseen[rows.fold == each] = cls(np.c_[terms, slope]).at(inputs[rows.fold == each])
        squares = np.square(best.mean(axis=0)) * square.diagonal() * len(target) / len(aim)
        gains = np.bincount(terms[:, 0].astype(np.intp), squares, inputs.shape[1])
        return cls(np.c_[terms, best.mean(axis=0) / units]), unseen, gains.astype(np.float64)

    def at(self, inputs: Floats) -> Floats:
        total = np.zeros(len(inputs))
        for *term, slope in self.terms.tolist():
            total += slope * _term(inputs, *term)
        return total

    def check(self, inputs: int) -> None:
        if self.terms.size:
            require(self.terms.shape[1:] == (5,), "five numbers for each term of its trend")
            column, low, high, middle, slope = self.terms.T
            require(np.isin(column, range(inputs)).all(), f"terms of inputs under {inputs}")
            require((low <= high).all(), "each term's low at or below its high")
            farthest = np.maximum(np.abs(low - middle), np.abs(high - middle)).clip(1e-200, 1e100)
            require((np.abs(slope) < 1e50 / farthest).all(), "a trend within ±1e50")


def _terms(inputs: Floats, categories: Sequence[int]) -> Floats:
    """Without their slopes. Labels are coded commonest first, and the common ones get a term."""
    terms: list[tuple[float, ...]] = []
    for column, values in enumerate(inputs[:: -(-len(inputs) // 20_000)].T):
        known = values[~np.isnan(values)]
        if column in categories:
            codes = np.unique(known)[: max(_MOST_LABEL_TERMS // len(categories), 1)]
            terms += [(column, code, code, 0) for code in codes]
        elif len(known):
            low, high = np.quantile(known, _ENDS)
            if high - low > 1e-100:
                terms.append((column, low, high, known.clip(low, high).mean()))
    return np.array(terms, np.float64)


def _design(inputs: Floats, terms: Floats) -> Floats:
    return np.array([_term(inputs, *term) for term in terms.tolist()]).T


def _term(inputs: Floats, column: float, low: float, high: float, middle: float) -> Floats:
    values = inputs[:, int(column)]
    if low == high:
        return np.asarray((values == low) - middle)
    return np.asarray(np.nan_to_num(values.clip(low, high) - middle, copy=False))
