"""Manski's worst-case bound for the rows on which a rule could not be tested.

A rule acts on the rows whose *score* is at or above a threshold. Its `Promise` limits a failure
rate: of errors among the rows acted on or, for a recall, of events that are not acted on. A row is
*untested* if it lacks its outcome, its forecast or some other value. It counts as a failure
wherever it could be one, which assumes nothing about why the value is missing.

`Cases` are rows of forecasts and outcomes, and a *stratum* is the rows that get one threshold. A
row is *novel* if its features are unlike those of the fitted rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.deciding.promise import Promise, has_prediction
from howsure.deciding.strata import Stratum, weights_of_untested
from howsure.maths.types import Bools, Floats


def could_be_failures(untested: Cases, promise: Promise) -> Bools:
    """Which of these rows might be an error or, for a recall, a missed event.

    A row can be acted on only if it has a forecast and, where the table has a column of predicted
    labels, a label. Such a row might fail if its outcome is unknown. Where the outcome is known,
    only a wrong forecast can fail or, for a recall, an event.
    """
    outcome, has_outcome = untested.outcome, ~np.isnan(untested.outcome)
    can_act = untested.forecast.present & has_prediction(untested)
    if promise.is_recall:
        could_fail = np.where(has_outcome, outcome == 1, can_act)
    else:
        could_fail = can_act & ~has_outcome
        checkable = can_act & has_outcome
        if checkable.any():
            could_fail[checkable] = promise.is_wrong(
                untested.forecast[checkable], outcome[checkable]
            )
    return np.asarray(could_fail)


@dataclass(frozen=True, eq=False)
class WorstCase:
    """The scores, in rising order, and the weights of the rows that could be failures.

    A row that is novel, or has no forecast, has the score −∞, since it is never acted on.
    """

    scores: Floats
    weights: Floats

    @classmethod
    def of(cls, stratum: Stratum, promise: Promise) -> Self:
        """Score the stratum's untested rows, all of which could be failures, and sort them."""
        untested, weights = stratum.untested, weights_of_untested(stratum)
        scores = np.full(len(untested), -np.inf)
        can_act = untested.forecast.present & ~stratum.is_novel(untested)
        if can_act.any():
            scores[can_act] = promise.scores(untested.schema, untested.forecast[can_act])
        order = np.argsort(scores)
        return cls(scores[order], weights[order])

    def failures(self, thresholds: Floats, is_recall: bool) -> Floats:
        """The failing weight at each threshold: that at or above it; for a recall, that below."""
        rows_below = self.scores.searchsorted(thresholds)
        if is_recall:
            weight_below = np.append(0, np.cumsum(self.weights))
            return np.asarray(weight_below[rows_below])
        weight_from = np.append(np.cumsum(self.weights[::-1])[::-1], 0)
        return np.asarray(weight_from[rows_below])
