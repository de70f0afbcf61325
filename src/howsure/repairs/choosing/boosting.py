"""The second round of a fit: boosting on features may improve on the method that won without them.

*Features* are the user's extra columns. A row's *split rank*, from 0 to 1, is its position in time
if the rows are `timed`, or else in a shuffle that keeps dependent rows together. Folds and blocks
are ranges of it. A *step* is a fitted method. A *contestant* is an entry in a comparison by
cross-validation: it gives one step for a fold's training rows, and one for all rows. `Cases` holds
rows of forecasts and their outcomes.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.boosting.fitting import Folds
from howsure.maths.empirical import fractional_ranks
from howsure.maths.types import Bools, Floats
from howsure.repairs.choosing.contest import Contestant
from howsure.repairs.methods.base import Method
from howsure.repairs.methods.boosted import FEW_ROWS, BoostedMethod, CrossFitResult
from howsure.repairs.methods.registry import methods_for
from howsure.repairs.split import blocks_of, evenly

_FOLDS_OF_FEW_ROWS = 10  # more would waste fewer rows, and take longer
FEWEST_TO_BOOST = 100  # with fewer cases, trees find only noise
_MOST_ROWS, _MOST_VALUES = 100_000, 10_000_000  # more would cost time and memory


@dataclass(frozen=True, eq=False)
class Boosting:
    """One output's boosted `step`, which all of a forecaster's groups share.

    The step `out_of_fold` answers for each row with trees that did not see it.
    """

    result: CrossFitResult
    step: Method
    out_of_fold: Method

    @classmethod
    def of(cls, cases: Cases, split_rank: Floats, timed: bool, start: Contestant) -> Self:
        """Fit the boosted trees by cross-fitting, on the rows or on a sample of many.

        `start` is the method that won without features.
        """
        method = methods_for(cases.schema.forecast_type)[BoostedMethod.name]
        assert issubclass(method, BoostedMethod)
        rows = np.argsort(split_rank, kind="stable")
        rows = rows[_sample(cases, split_rank[rows])]
        cases, split_rank = cases[rows], fractional_ranks(split_rank[rows])
        fold_count = _FOLDS_OF_FEW_ROWS if len(rows) < FEW_ROWS else method.fold_count
        fold = (split_rank * fold_count).astype(np.intp)
        folds = Folds(cases.normalised_weights, fold, blocks_of(split_rank, timed))
        result = method.cross_fit(cases, folds, start.fit_on_all(cases))
        return cls(result, result.step, result.out_of_fold(cases))

    def for_unseen_rows(self, train: Cases, split_rank: Floats) -> Self:
        """A copy that can be judged on rows outside `train`, without growing the trees again.

        Each row gets the trees that did not see it, and the rest of the step is refitted on
        `train`.
        """
        step = self.result.out_of_fold(train[_sample(train, split_rank)])
        return replace(self, step=step, out_of_fold=step)

    @property
    def contestant(self) -> Contestant:
        """It gives these steps, whatever rows it is offered."""
        return Contestant(BoostedMethod.name, True, lambda _: self.out_of_fold, lambda _: self.step)


def _sample(cases: Cases, split_rank: Floats) -> Bools | slice:
    """A systematic sample of the rows, which is smaller where there are many features."""
    return evenly(split_rank, min(_MOST_ROWS, _MOST_VALUES // len(cases.schema.features)))
