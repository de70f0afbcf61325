"""A repair that holds no row out: its thresholds come from every row's score out of fold."""

from dataclasses import replace

import numpy as np

from howsure.forecasts.base import Ability
from howsure.maths.conformal import Thresholds
from howsure.repairs.choosing.boosting import Boosting
from howsure.repairs.conformal.bands import Band, ConformalThresholds
from howsure.repairs.conformal.sets import SetThresholds
from howsure.repairs.methods.base import Contestant, too_few_to_split
from howsure.repairs.model import OutputRepair
from howsure.repairs.split import Training

_FOLDS = 10


def cross_fit(candidate: Contestant, training: Training, boosting: Boosting | None) -> OutputRepair:
    """For one output. `boosting` is given where the candidate is its step."""
    assert training.place is not None
    cases = training.outputs[0]
    step, fold = candidate.fit_on_all(cases), (training.place * _FOLDS).astype(np.intp)
    if boosting:
        fitted = np.isin(cases.row_numbers, boosting.fitted_rows)
        pairs = [(boosting.learnt.out_of_fold(cases[fitted]), fitted), (step, ~fitted)]
    elif np.ptp(fold):
        pairs = [(candidate.fit_on_train(cases[fold != at]), fold == at) for at in np.unique(fold)]
    else:
        raise too_few_to_split(candidate)
    tests = [(each, cases[rows]) for each, rows in pairs if rows.any()]
    scored = cases[np.concatenate([np.flatnonzero(rows) for _, rows in pairs])]
    # The saved format gives a method that learns a second step for its thresholds.
    second = replace(step) if step.refits else step
    if not cases.schema.can(Ability.NUMBER):
        probs = np.concatenate([each.probabilities(test) for each, test in tests])
        unseen, seen = (
            SetThresholds.fit(scored, probs),
            SetThresholds.fit(scored, step.probabilities(scored)),
        )
        per_class = tuple(map(_wider, unseen.per_class, seen.per_class))
        smallest, adaptive = map(_wider, unseen[:2], seen[:2])
        return OutputRepair(step, second, SetThresholds(smallest, adaptive, per_class))
    bands = []
    for base in step.bases(cases.schema.spec):
        parts = zip(*(each.band(test, base) for each, test in tests), strict=True)
        both = (
            ConformalThresholds.of_band(scored, band)
            for band in (Band(*map(np.concatenate, parts)), step.band(scored, base))
        )
        bands.append(ConformalThresholds(*map(_wider, *both)))
    return OutputRepair(step, second, bands=tuple(bands))


def _wider(unseen: Thresholds, seen: Thresholds) -> Thresholds:
    """The folds scatter a tied score, and a threshold within that could miss the whole tie."""
    return Thresholds(unseen.n, np.maximum(unseen.scores, seen.scores))
