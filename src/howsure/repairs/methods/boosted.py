"""What the gradient-boosted methods share: their inputs, and the result of cross-fitting.

*Features* are the user's extra columns. *Inputs* are what the trees split on: the features, with a
date in four parts, and then figures of the forecast itself. A *step* is a fitted method.

`Cases` holds rows of forecasts and their outcomes. Its `features` code a category, or *label*, by
its position among the common ones. The *contest* compares methods by cross-validation.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.columns.features import date_parts
from howsure.data.schema import Feature
from howsure.maths.boosting.fitting import Folds
from howsure.maths.boosting.screening import informative_inputs
from howsure.maths.types import Floats, Ints
from howsure.repairs.methods.base import Method

FEW_ROWS = 1_000  # with fewer, trees are cheap, and shortcuts in growing them cost the most
_DATE_PARTS = 4


class CrossFitResult(NamedTuple):
    """A boosted step, and the means to score it on its own rows without overfitting.

    `out_of_fold` takes some training rows, and gives a step that answers for each row with trees
    that did not see it.
    """

    step: Method
    out_of_fold: Callable[[Cases], Method]
    corrects: bool  # whether any correction beat noise, and was kept
    convincing: bool = False  # whether the gain is so clear that a rival must beat this step


@dataclass(frozen=True, eq=False)
class BoostedMethod(Method):
    """It is cross-fitted once, after the other methods' contest, and compared with the winner."""

    name = "boosted"
    format = 2
    refits = False  # the cross-fitted step is kept, and not fitted again on all rows
    fold_count: ClassVar[int] = 5  # unless rows are few; more waste fewer rows, and take longer

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        raise TypeError("It needs folds, which cross_fit takes.")

    @classmethod
    @abstractmethod
    def cross_fit(cls, cases: Cases, folds: Folds, start: Method) -> CrossFitResult:
        """`start` is the step that the rows would get without features."""


class ValuesByRow:
    """Values of the fitted rows, looked up by row number. Other rows get theirs from `predict`."""

    def __init__(self, cases: Cases, values: Floats, predict: Callable[[Cases], Floats]) -> None:
        self._predict = predict
        order = np.argsort(cases.row_numbers)
        self._row_numbers, self._values = cases.row_numbers[order], values[order]

    def __call__(self, cases: Cases) -> Floats:
        """Each row's stored value if it was among the fitted rows, and else its prediction."""
        position = self._row_numbers.searchsorted(cases.row_numbers)
        position = position.clip(max=len(self._row_numbers) - 1)
        values, unseen = self._values[position], self._row_numbers[position] != cases.row_numbers
        if unseen.any():
            values[unseen] = self._predict(cases[unseen])
        return values


class TreeInputs(NamedTuple):
    """`values` is (rows, inputs), and `categories` lists the inputs that hold codes of labels."""

    values: Floats
    categories: list[int]

    @classmethod
    def of(cls, cases: Cases, *forecast_inputs: Floats) -> Self:
        """The matrix for the trees: the rows' features, and then the `forecast_inputs`.

        Labels that are empty, rare or new share a last code.
        """
        layout, columns = cases.schema.feature_layout, cases.features.T
        categories = layout.labels
        if categories:
            first_code, last_code = layout.code_ranges
            columns = np.where(columns >= first_code, columns, last_code)
        for date in reversed(layout.dates):
            columns = np.concatenate(
                [columns[:date], date_parts(columns[date]), columns[date + 1 :]]
            )
            categories = [at + _DATE_PARTS - 1 if at > date else at for at in categories]
        return cls(columns.T, categories).with_columns(*forecast_inputs)

    def with_columns(self, *columns: Floats | Ints) -> Self:
        return type(self)(np.concatenate([self.values.T, columns]).T, self.categories)


def informative_only(
    inputs: TreeInputs, features: Sequence[Feature], scores: Floats, variances: Floats
) -> TreeInputs:
    """The inputs, with 0 for those on which score tests show no correction to depend.

    Trees pass over a constant input, so they grow faster and fit less noise; and with no other,
    none is grown. The forecast's inputs stay if any does, since one correction can call for another
    that depends on the forecast. `scores` and `variances` are as for `informative_inputs`.
    """
    is_kept = informative_inputs(*inputs, scores, variances)
    is_kept[input_count(features) :] = is_kept.any()
    return inputs._replace(values=np.where(is_kept, inputs.values, 0.0))


def input_count(features: Sequence[Feature]) -> int:
    """How many inputs the features make."""
    return sum(_input_counts(features))


def shares_by_feature(features: Sequence[Feature], gains: Floats) -> Floats:
    """Each feature's share of the inputs' gains in squared error. The rest is the forecast's."""
    feature_of_input = np.repeat(np.arange(len(features)), _input_counts(features))
    return np.bincount(feature_of_input, gains[: len(feature_of_input)]) / (gains.sum() or 1)


def _input_counts(features: Sequence[Feature]) -> list[int]:
    return [_DATE_PARTS if feature.sort == "time" else 1 for feature in features]
