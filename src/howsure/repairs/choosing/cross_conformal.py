"""Cross-conformal prediction: no row is held out, and every row is scored out of fold.

A *step* is a fitted method. The step that is kept is fitted on all rows. Its *thresholds*, the
conformal quantiles at every level, come from the pooled scores that each row gets from a step which
did not see it, so coverage is approximate. A *band* is the interval that a threshold widens, and a
method has one for each of its *bases*, which are pairs of quantile levels.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.conformal import Thresholds
from howsure.maths.types import Bools
from howsure.repairs.choosing.boosting import Boosting
from howsure.repairs.conformal.bands import Band, ConformalThresholds
from howsure.repairs.conformal.sets import SetThresholds
from howsure.repairs.methods.base import Contestant, Method, ProbabilityMethod, too_few_to_split
from howsure.repairs.methods.numbers.base import NumberMethod
from howsure.repairs.model import OutputRepair
from howsure.repairs.split import Training

_FOLDS = 10

_Folds = list[tuple[Method, Cases]]  # a step, and rows that it did not see


def cross_conformal_repair(
    contestant: Contestant, training: Training, boosting: Boosting | None
) -> OutputRepair:
    """The repair of a single output. `boosting` is given where the contestant is its step."""
    cases = training.outputs[0]
    step = contestant.fit_on_all(cases)
    unseen = list(_out_of_fold_steps(contestant, step, training, boosting))
    folds = [(fold_step, cases[rows]) for fold_step, rows in unseen if rows.any()]
    in_fold_order = cases[np.concatenate([np.flatnonzero(rows) for _, rows in unseen])]
    # The saved format expects a second step, for the thresholds, from a method that refits.
    conformal_step = replace(step) if step.refits else step
    if isinstance(step, NumberMethod):
        bands = tuple(_band_thresholds(step, folds, in_fold_order))
        return OutputRepair(step, conformal_step, bands=bands)
    sets = _set_thresholds(cast(ProbabilityMethod, step), folds, in_fold_order)
    return OutputRepair(step, conformal_step, sets)


def _out_of_fold_steps(
    contestant: Contestant, step: Method, training: Training, boosting: Boosting | None
) -> Iterator[tuple[Method, Bools]]:
    """Steps, each with the rows that it did not see. Together those are all the rows."""
    cases = training.outputs[0]
    if boosting:  # its trees are cross-fitted already, though perhaps on only a sample
        sampled = np.isin(cases.row_numbers, boosting.fitted_rows)
        yield boosting.result.out_of_fold(cases[sampled]), sampled
        yield step, ~sampled
        return
    fold = (training.ranks * _FOLDS).astype(np.intp)
    if not np.ptp(fold):
        raise too_few_to_split(contestant)
    for left_out in np.unique(fold):
        yield contestant.fit_on_train(cases[fold != left_out]), fold == left_out


def _band_thresholds(
    step: NumberMethod, folds: _Folds, cases: Cases
) -> Iterator[ConformalThresholds]:
    for base in step.bases(cases.schema.spec):
        bands = [cast(NumberMethod, fold_step).band(rows, base) for fold_step, rows in folds]
        pooled_band = Band(*(np.concatenate(arrays) for arrays in zip(*bands, strict=True)))
        out_of_fold = ConformalThresholds.of_band(cases, pooled_band)
        in_sample = ConformalThresholds.of_band(cases, step.band(cases, base))
        yield ConformalThresholds(*map(_larger, out_of_fold, in_sample))


def _set_thresholds(step: ProbabilityMethod, folds: _Folds, cases: Cases) -> SetThresholds:
    probs = [cast(ProbabilityMethod, fold_step).probabilities(rows) for fold_step, rows in folds]
    out_of_fold = SetThresholds.fit(cases, np.concatenate(probs))
    in_sample = SetThresholds.fit(cases, step.probabilities(cases))
    return SetThresholds(
        _larger(out_of_fold.smallest, in_sample.smallest),
        _larger(out_of_fold.adaptive, in_sample.adaptive),
        tuple(map(_larger, out_of_fold.per_class, in_sample.per_class)),
    )


def _larger(out_of_fold: Thresholds, in_sample: Thresholds) -> Thresholds:
    """At each level, the larger of the two thresholds.

    Scores that tie under the final step differ a little between folds. A threshold among those
    could lie just under the tie, and miss all of it.
    """
    return Thresholds(out_of_fold.n, np.maximum(out_of_fold.scores, in_sample.scores))
