"""The second round of a fit: boosting on features may improve on the method that won without them.

A row's *split rank*, from 0 to 1, is its position in time, or else in a shuffle of whole clusters
or cases. The highest ranks are the calibration rows, which give the conformal *thresholds*. A
*step* is a fitted method, a *contestant* is a way to get one, and a *contest* compares contestants
by cross-validation, in which the first wins unless it is beaten by more than noise.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.boosting.fitting import Folds
from howsure.maths.empirical import fractional_ranks
from howsure.maths.types import Floats, Ints
from howsure.repairs.choosing.contest import blocks_of, run_contest
from howsure.repairs.methods.base import Contestant
from howsure.repairs.methods.boosted import BoostedMethod, CrossFitResult
from howsure.repairs.methods.registry import methods_for
from howsure.repairs.model import has_thresholds
from howsure.repairs.split import Training, evenly, follows_time
from howsure.repairs.story import Contest

_FOLDS, _FEW_ROWS = 5, 1_000  # with fewer rows, twice the folds are cheap and waste fewer
_FEWEST_CASES = 100  # with fewer, trees find only noise
_MOST_ROWS, _MOST_VALUES = 100_000, 10_000_000  # more would cost time and memory


@dataclass(frozen=True, eq=False)
class Boosting:
    """One output's boosted step, which all of a forecaster's groups share.

    It was fitted on `fitted_rows` (row numbers), whose split ranks are below `calibration_start`.
    """

    result: CrossFitResult
    calibration_start: float
    fitted_rows: Ints
    timed: bool

    @classmethod
    def of(
        cls, training: Training, output: int, start: Contestant, forced: bool, cross_conformal: bool
    ) -> Self | None:
        """Unless `forced`, None where there are too few rows, or the features corrected nothing.

        `start` is the winner without features. With `cross_conformal`, no row is held out.
        """
        cases, split_rank = training.outputs[output], training.ranks[training.usable(output)]
        schema, timed = cases.schema, follows_time(training)
        calibration_start = math.inf if cross_conformal else _calibration_start(training)
        rows = np.flatnonzero(split_rank < calibration_start)
        rows = rows[evenly(split_rank[rows], min(_MOST_ROWS, _MOST_VALUES // len(schema.features)))]
        rows = rows[np.argsort(split_rank[rows], kind="stable")]
        if not len(rows) or (cases[rows].effective < _FEWEST_CASES and not forced):
            return None
        cases, split_rank = cases[rows], fractional_ranks(split_rank[rows])
        fold_count = 2 * _FOLDS if len(rows) < _FEW_ROWS else _FOLDS
        fold = (split_rank * fold_count).astype(np.intp)
        folds = Folds(cases.normalised_weights, fold, blocks_of(split_rank, timed))
        method = methods_for(schema.forecast_type)[BoostedMethod.name]
        assert issubclass(method, BoostedMethod)
        result = method.cross_fit(cases, folds, start.fit_on_all(cases))
        if not (result.corrects or forced):
            return None
        return cls(result, calibration_start, cases.row_numbers, timed)

    @property
    def contestant(self) -> Contestant:
        """It gives the fitted step, whatever rows it is offered."""
        step = self.result.step
        return Contestant(step.name, True, lambda _: step, lambda _: step)

    def contest(
        self, rival: Contestant, cases: Cases, split_rank: Floats, goes_first: bool
    ) -> Contest | None:
        """Its out-of-fold predictions against a rival, on those of these rows that it has seen."""
        rows = np.isin(cases.row_numbers, self.fitted_rows)
        if not rows.any():
            return None
        boosted = self.contestant._replace(fit_on_train=self.result.out_of_fold)
        pair = [boosted, rival] if goes_first else [rival, boosted]
        return run_contest(pair, cases[rows], split_rank[rows], self.timed, cases.schema.level)


def _calibration_start(training: Training) -> float:
    """The split rank from which rows are kept from the trees, to give the thresholds.

    Trees gain more from extra rows than other methods do. So with one output and no groups, only a
    quarter is held out; or of n independent cases 9 √n, and more for a level above 90%.
    """
    schema = training.cases.schema
    if not has_thresholds(schema):
        return math.inf
    if schema.roles.by or len(training.outputs) > 1:
        return float(training.ranks[training.held_out].min())
    share = 1 / 4
    if training.independent:
        rarity = max(0.1 / (1 - schema.level), 1)  # of a miss, against that at 90%
        share = min(share, 9 * math.sqrt(rarity / training.outputs[0].effective))
    return min(1 - share, float(training.ranks.max()))
