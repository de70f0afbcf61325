"""Fit the chosen methods again without some rows, so that those rows can judge the repair.

A *repair* is a fitted correction of a forecast's stated uncertainty, with a *part* for each group
and one for all rows. A `Training` is one forecaster's usable rows. A row's *split rank*, from 0 to
1, is its position in time, or else in a shuffle of whole clusters or cases, and a *fold* is a fifth
of that range. A `PartFitter` holds the methods that were chosen. `Repaired` gives a repair's
answers for some rows. A *lone quantile* is a forecast of one quantile only.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from howsure.errors import InputError
from howsure.maths.types import Bools, Floats
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.checking.coverage_test import coverage_shortfalls
from howsure.repairs.choosing.selection import PartFitter
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.expected_shortfall import with_shortfall_factors
from howsure.repairs.model import RepairModel
from howsure.repairs.split import FOLDS, Training, evenly, folds_of, follows_time
from howsure.repairs.story import CoverageShortfall

MOST_ROWS = 50_000  # over all outputs: more would slow the audits, and show little more
_FEWEST_ROWS_OF_MANY_OUTPUTS = 2_000
_FEWEST_CASES = 16  # to fit on, and to judge on


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The `test` rows, in pieces. Each piece has a repair that was fitted without it."""

    test: Training
    pieces: tuple[tuple[Bools, Repaired], ...]
    timed: bool
    forecasters: int = 1  # in the whole fit

    @classmethod
    def in_folds(cls, fitter: PartFitter, training: Training) -> Self | None:
        """Cross-validation: each fold's rows, under a repair fitted on the other folds.

        Of a very large table in no order of time, a few folds are enough.
        """
        fold = folds_of(training.ranks)
        left_out = np.unique(fold)
        if not follows_time(training):
            left_out = left_out[: -(-FOLDS * _most_rows(training) // len(training))]
        return cls._of(fitter, training, [fold == index for index in left_out], grow_trees=False)

    @classmethod
    def latest(cls, fitter: PartFitter, training: Training, forecasters: int) -> Self | None:
        """The latest rows, under a repair of the earlier ones. None without a time."""
        if not follows_time(training):
            return None
        held_out = cls._of(fitter, training, [training.held_out], grow_trees=True)
        return held_out and replace(held_out, forecasters=forecasters)

    @classmethod
    def _of(
        cls, fitter: PartFitter, training: Training, left_out: Sequence[Bools], grow_trees: bool
    ) -> Self | None:
        """Refit once without each mask in `left_out`, and pair that repair with the rows left out.

        None where there are too few rows to fit on some and judge on the others. Of many rows, a
        systematic sample is tested. `with_shortfall_factors` refits any stated expected shortfall.

        A repair with features has boosted trees. In folds, each row already has trees that did not
        see it. Those saw later rows, so a test of the latest rows must `grow_trees` anew.
        """
        schema, tested = training.cases.schema, np.flatnonzero(np.any(left_out, axis=0))
        tested = tested[evenly(training.ranks[tested], _most_rows(training))]
        test, pieces = training[tested], []
        if not _has_enough(test):
            return None
        for rows in left_out:
            if not _has_enough(train := training[~rows]):
                return None
            try:
                parts = fitter.refitted(train, grow_trees)
            except InputError:  # too few clusters or cases to split once more
                return None
            parts = with_shortfall_factors(parts, train)
            refitted = RepairModel(schema, parts, lone_quantile=LoneQuantile.of(schema.spec))
            if (in_piece := rows[tested]).any():
                pieces.append((in_piece, Repaired(refitted, test.cases[in_piece])))
        return cls(test, tuple(pieces), follows_time(training))

    def answers(self, ask: Callable[[Repaired], Floats]) -> Floats:
        """For each test row, what the repair that did not see it gives."""
        by_piece = [ask(repaired) for _, repaired in self.pieces]
        answers = np.empty((len(self.test), *by_piece[0].shape[1:]))
        for (rows, _), values in zip(self.pieces, by_piece, strict=True):
            answers[rows] = values
        return answers

    @cached_property
    def shortfalls(self) -> tuple[CoverageShortfall, ...]:
        """The coverages on the latest rows that are too low for chance. Quicker than an audit."""
        ((_, repaired),) = self.pieces
        return tuple(coverage_shortfalls(repaired, self.test, self.forecasters))


def _most_rows(training: Training) -> int:
    return max(MOST_ROWS // len(training.cases.outcomes), _FEWEST_ROWS_OF_MANY_OUTPUTS)


def _has_enough(training: Training) -> bool:
    return all(cases.effective >= _FEWEST_CASES for cases in training.outputs)
