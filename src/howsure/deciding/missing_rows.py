"""The rows that a rule could not be tested on, and the worst that they could do to its promise."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.deciding.promise import Promise, has_prediction
from howsure.maths.types import Bools, Floats


def could_break_promise(cases: Cases, promise: Promise, pending: Bools) -> Bools:
    """Which of one track's unused rows might be an error, or under a recall a missed event."""
    outcome, known = cases.outcome, ~np.isnan(cases.outcome)
    can_act = cases.forecast.present & has_prediction(cases)
    if promise.goal == "min_recall":
        against = np.where(known, outcome == 1, can_act)
    else:
        against = can_act & ~known
        if (scored := can_act & known).any():
            against[scored] = promise.wrong(cases.forecast[scored], outcome[scored])
    if cases.weights is not None:
        against &= cases.weights != 0
    return np.asarray(against & ~pending)


@dataclass(frozen=True, eq=False)
class WorstCase:
    """The rows that count against a promise, by rising score. One with no forecast has −inf.

    This is Manski's worst-case bound: it assumes nothing about why the rows are missing.
    """

    scores: Floats
    weights: Floats

    @classmethod
    def of(cls, missing: Cases, promise: Promise, tested: Cases, typical_weight: float) -> Self:
        """A row takes `typical_weight` if none has a weight, and the largest if it lacks one."""
        scores, present = np.full(len(missing), -np.inf), missing.forecast.present
        if present.any():
            measured = promise.measured(missing.schema, missing.forecast[present])
            scores[present] = promise.sign(missing.schema) * measured
        weights = np.full(len(missing), typical_weight)
        if missing.weights is not None:
            assert tested.weights is not None
            weights = np.nan_to_num(missing.weights, nan=tested.weights.max())
        order = np.argsort(scores)
        return cls(scores[order], weights[order])

    def errors(self, thresholds: Floats, recall: bool) -> Floats:
        """The weight at or above each threshold; for a recall, that below it."""
        position = self.scores.searchsorted(thresholds)
        if recall:
            return np.asarray(np.append(0, np.cumsum(self.weights))[position])
        return np.asarray(np.append(np.cumsum(self.weights[::-1])[::-1], 0)[position])
