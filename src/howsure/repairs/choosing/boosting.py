"""The second round of a fit: features may improve on the method that won without them."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.boosting.fitting import Folds
from howsure.maths.empirical import fractional_ranks
from howsure.maths.types import Floats, Ints
from howsure.repairs import split
from howsure.repairs.choosing.contest import blocks_of, run_contest
from howsure.repairs.methods.base import Contestant
from howsure.repairs.methods.boosted import BoostedMethod, CrossFitResult
from howsure.repairs.methods.registry import methods_for
from howsure.repairs.model import has_thresholds
from howsure.repairs.split import Training, evenly
from howsure.repairs.story import Contest

_FOLDS, _FEW_ROWS = 5, 1_000  # with fewer rows, twice the folds are cheap and waste fewer
_FEWEST_CASES = 100
_MOST_ROWS, _MOST_VALUES = 100_000, 10_000_000


@dataclass(frozen=True, eq=False)
class Boosting:
    """One output's boosted step, which all of a forecaster's groups share.

    It was fitted on rows whose place is before `end`, so the others can give thresholds.
    """

    learnt: CrossFitResult
    end: float
    fitted_rows: Ints
    timed: bool

    @classmethod
    def of(
        cls, training: Training, output: int, start: Contestant, forced: bool, crossed: bool
    ) -> Self | None:
        """None where there are too few rows, or the features corrected nothing."""
        assert training.place is not None
        cases, place = training.outputs[output], training.place[training.usable(output)]
        schema, end = cases.schema, math.inf if crossed else _end(training)
        rows = np.flatnonzero(place < end)
        rows = rows[evenly(place[rows], min(_MOST_ROWS, _MOST_VALUES // len(schema.features)))]
        rows = rows[np.argsort(place[rows], kind="stable")]
        if not len(rows) or (cases[rows].effective < _FEWEST_CASES and not forced):
            return None
        cases, place, timed = (
            cases[rows],
            fractional_ranks(place[rows]),
            split.follows_time(training),
        )
        folds = _FOLDS * (1 + (len(rows) < _FEW_ROWS))
        folded = Folds(
            cases.normalised_weights, (place * folds).astype(np.intp), blocks_of(place, timed)
        )
        method: Any = methods_for(schema.forecast_type)[BoostedMethod.name]
        learnt = method.cross_fit(cases, folded, start.fit_on_all(cases))
        return cls(learnt, end, cases.row_numbers, timed) if learnt.corrects or forced else None

    @property
    def candidate(self) -> Contestant:
        step = self.learnt.step
        return Contestant(step.name, True, lambda _: step, lambda _: step)

    def contest(
        self, rival: Contestant, cases: Cases, place: Floats, leads: bool
    ) -> Contest | None:
        """On those of these rows that it was fitted on. If it `leads`, it is the one to beat."""
        own = self.candidate._replace(fit_on_train=self.learnt.out_of_fold)
        rows = np.isin(cases.row_numbers, self.fitted_rows)
        if not rows.any():
            return None
        pair = [own, rival] if leads else [rival, own]
        return run_contest(pair, cases[rows], place[rows], self.timed, cases.schema.level)


def _end(training: Training) -> float:
    """Rows are dear to a booster, so it holds out fewer than the other methods where it can."""
    assert training.place is not None
    schema, place = training.cases.schema, training.place
    if not has_thresholds(schema):
        return math.inf
    if schema.roles.by or len(training.outputs) > 1:
        return float(place[training.held_out].min())
    share = 1 / 4
    if training.independent:
        # More rows pay while they steady the threshold, which is longer at a higher level.
        wanted = 9 * math.sqrt(max(0.1 / (1 - schema.level), 1) / training.outputs[0].effective)
        share = min(share, wanted)
    return min(1 - share, float(place.max()))
