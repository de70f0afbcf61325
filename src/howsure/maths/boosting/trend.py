"""A linear trend in numeric and categorical inputs, by cross-fitted ridge regression.

It is fitted before boosting, because trees need many rounds to learn a straight line. `inputs` is
(rows, inputs), with NaN where a value is missing. `categories` are the columns that hold codes of
labels. A *term* is one regressor: a winsorised number, or the indicator of one label. `Folds` gives
each row's weight and its fold of the cross-validation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from howsure.errors import require
from howsure.maths.boosting.fitting import Folds
from howsure.maths.empirical import evenly_spaced
from howsure.maths.regression.ridge import k_fold_ridge
from howsure.maths.threads import by_chunks_of_rows
from howsure.maths.types import Bools, FloatRows, Floats, Ints

_PENALTIES = np.geomspace(0.3, 3000, 9)
_WINSORISING_LEVELS = (0.005, 0.995)
# These bound the time and memory of a fit, at some cost in precision.
_MOST_LABEL_TERMS, _MOST_DESIGN_VALUES, _MOST_ROWS_FOR_TERMS = 600, 10_000_000, 20_000

_INPUT, _LOW, _HIGH, _CENTER, _SLOPE = range(5)  # the columns of `Trend.terms`


class _Terms(NamedTuple):
    """The columns of `Trend.terms` but the slope. All but the first are (1, terms)."""

    input: Ints
    low: Floats
    high: Floats
    center: Floats
    is_label: Bools

    @classmethod
    def of(cls, terms: Floats) -> Self:
        column, low, high, center = terms.T[:_SLOPE, None].copy()
        return cls(column[0].astype(np.intp), low, high, center, low == high)

    def values(self, inputs: Floats) -> Floats:
        """The design matrix, (rows, terms): centred, and 0 where a number is missing."""
        values = inputs.take(self.input, axis=1)
        clipped = np.minimum(np.maximum(values, self.low), self.high)
        centred: Floats = np.where(self.is_label, values == self.low, clipped) - self.center
        np.putmask(centred, np.isnan(centred), 0.0)
        return centred


@dataclass(frozen=True, eq=False)
class Trend:
    """A sum of terms. A row of `terms` is an input's column, a low, a high, a centre and a slope.

    A numeric term is slope × (the input, clipped to [low, high], − centre), and 0 where the input
    is missing. The clipping stops the line from being followed beyond the fitted rows. Where low
    equals high, the term is for the label with that code: slope × (its indicator − centre).
    """

    terms: FloatRows

    @classmethod
    def fit(
        cls, inputs: Floats, categories: Sequence[int], target: Floats, folds: Folds
    ) -> tuple[Self, Floats, Floats]:
        """The trend, each row's out-of-fold prediction, and the sum of squares each input explains.

        The trend's slopes are the mean of those that were fitted without each fold.
        """
        terms = _choose_terms(inputs, categories)
        fold_ids = np.unique(folds.fold)
        if not len(terms) or len(fold_ids) < 2:
            return cls(np.empty(0)), np.zeros(len(target)), np.zeros(inputs.shape[1])

        sample = evenly_spaced(len(target) * len(terms), _MOST_DESIGN_VALUES)
        weights = folds.weights[sample] / folds.weights.mean()
        design = _Terms.of(terms).values(inputs[sample])
        means = weights @ design / weights.sum()
        terms[:, _CENTER] += means
        # Divided by two sds, a number is penalised like a label that half of the rows have.
        is_numeric = terms[:, _LOW] < terms[:, _HIGH]
        scales = np.where(is_numeric, 2 * design.std(axis=0), 1)
        scales[scales == 0] = 1
        design = (design - means) / scales * np.sqrt(weights)[:, None]
        held_out = [np.flatnonzero(folds.fold[sample] == fold) for fold in fold_ids]
        slopes_by_fold, sums_of_squares = k_fold_ridge(
            design, target[sample] * np.sqrt(weights), held_out, _PENALTIES
        )

        out_of_fold = np.zeros(len(target))
        for fold, fold_slopes in zip(fold_ids, slopes_by_fold, strict=True):
            rows = folds.fold == fold
            out_of_fold[rows] = cls(np.c_[terms, fold_slopes / scales]).at(inputs[rows])
        slopes = slopes_by_fold.mean(axis=0)
        explained_by_term = np.square(slopes) * sums_of_squares * len(target) / len(design)
        input_of_term = terms[:, _INPUT].astype(np.intp)
        explained = np.bincount(input_of_term, explained_by_term, inputs.shape[1])
        return cls(np.c_[terms, slopes / scales]), out_of_fold, explained.astype(np.float64)

    def at(self, inputs: Floats) -> Floats:
        """The trend's value for each row."""
        if not self.terms.size:
            return np.zeros(len(inputs))
        return by_chunks_of_rows(self._at_chunk, inputs, self.terms.size)

    def _at_chunk(self, inputs: Floats) -> Floats:
        total: Floats = np.add.reduce(self._terms.values(inputs) * self._slopes, axis=1)
        return total

    @cached_property
    def _terms(self) -> _Terms:
        return _Terms.of(self.terms)

    @cached_property
    def _slopes(self) -> Floats:
        return self.terms[None, :, _SLOPE].copy()

    def check(self, inputs: int) -> None:
        """Raise ValueError unless terms that were read from a file are safe to evaluate."""
        if not self.terms.size:
            return
        require(self.terms.shape[1:] == (5,), "five numbers for each term of its trend")
        column, low, high, center, slope = self.terms.T
        require(np.isin(column, range(inputs)).all(), f"terms of inputs under {inputs}")
        require((low <= high).all(), "each term's low at or below its high")
        farthest = np.maximum(np.abs(low - center), np.abs(high - center)).clip(1e-200, 1e100)
        require((np.abs(slope) < 1e50 / farthest).all(), "a trend within ±1e50")


def _choose_terms(inputs: Floats, categories: Sequence[int]) -> Floats:
    """The regressors: one for each number that varies, and one for each common label.

    Each is a row of (column, low, high, centre). Labels are coded from the commonest up, so the
    lowest codes get the terms.
    """
    sample = inputs[evenly_spaced(len(inputs), _MOST_ROWS_FOR_TERMS)]
    terms: list[tuple[float, ...]] = []
    for column, values in enumerate(sample.T):
        known = values[~np.isnan(values)]
        if column in categories:
            most_labels = max(_MOST_LABEL_TERMS // len(categories), 1)
            terms += [(column, code, code, 0) for code in np.unique(known)[:most_labels]]
        elif len(known):
            low, high = np.quantile(known, _WINSORISING_LEVELS)
            if high - low > 1e-100:
                terms.append((column, low, high, known.clip(low, high).mean()))
    return np.array(terms, np.float64)
