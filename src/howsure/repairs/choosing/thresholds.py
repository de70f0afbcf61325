"""Fit one output's method and its conformal thresholds: by cross-fitting, or by an exact split.

A *step* is a fitted method, and a *contestant* is a way to get one. It `learns` if its conformity
scores depend on the fit, and `refits` if it is then fitted again on all rows. *Thresholds* are the
conformal quantiles of those scores, at every level. A *band* is the interval that a threshold
widens, and a method has one for each of its *bases*: pairs of quantile levels, whose nominal
coverage is `stated`. An `OutputRepair` holds the step that gives probabilities or quantiles, the
step that the thresholds apply to, and the thresholds. A row's *split rank*, from 0 to 1, is its
position in time or in a shuffle, and folds are ranges of it. `Cases` holds rows of forecasts and
their outcomes.
"""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from howsure.data.cases import Cases
from howsure.errors import InputError
from howsure.forecasts.base import Claim
from howsure.maths.conformal import Thresholds
from howsure.maths.types import Bools, Floats
from howsure.repairs.choosing.contest import Contestant
from howsure.repairs.conformal.bands import Band, ConformalThresholds
from howsure.repairs.conformal.sets import SetThresholds
from howsure.repairs.methods.base import Method, ProbabilityMethod
from howsure.repairs.methods.numbers.base import NumberMethod
from howsure.repairs.model import OutputRepair, has_thresholds
from howsure.repairs.split import evenly, folds_of

_MOST_ROWS = 100_000  # so many set the coverage to a tenth of a point, and more would cost time
_MOST_IN_FULL = 1_000  # cases; past this, a threshold for every rank would only swell the file


def split_conformal(contestant: Contestant, cases: Cases, held_out: Bools | None) -> OutputRepair:
    """Fit the method on all rows, and its thresholds by split conformal prediction.

    The thresholds come from the `held_out` rows, under a step that was fitted on the others. With
    None they come from all rows, which is exact where the scores depend on no fit or choice. The
    probability of an event needs no thresholds.
    """
    step = conformal_step = contestant.fit_on_all(cases)
    if not has_thresholds(cases.schema):
        return OutputRepair(step, step)
    if held_out is not None:
        if contestant.learns and step.refits:
            if held_out.all():
                raise _too_few_to_split(contestant)
            conformal_step = contestant.fit_on_train(cases[~held_out])
        cases = cases[held_out]
    if isinstance(conformal_step, ProbabilityMethod):
        sets = SetThresholds.fit(cases, conformal_step.probabilities(cases))
        return OutputRepair(step, conformal_step, sets)
    assert isinstance(conformal_step, NumberMethod)
    bases = conformal_step.bases(cases.schema.spec)
    bands = tuple(_band_thresholds(conformal_step, cases, base) for base in bases)
    return OutputRepair(step, conformal_step, bands=bands)


def _band_thresholds(step: NumberMethod, cases: Cases, base: Claim) -> ConformalThresholds:
    """The thresholds of one base's band, from these rows' conformity scores.

    A step that `keeps_intervals` gets a threshold of 0 at the base's level, if a right forecast
    would reach that coverage. A fitted band's end stays on a floor or ceiling where most outcomes
    lie.
    """
    thresholds = ConformalThresholds.of_band(cases, step.band(cases, base))
    if step.keeps_intervals and cases.forecast.as_numbers.reachable(base.stated) >= base.stated:
        return thresholds.keeping(base)
    if step.learns and base.stated:  # its band is a pair of fitted quantiles
        return thresholds.holding_limits(cases)
    return thresholds


@dataclass(frozen=True, eq=False)
class FoldSteps:
    """For each fold, a step that was fitted without it."""

    steps: dict[int, Method]

    @classmethod
    def of(cls, contestant: Contestant, cases: Cases, split_rank: Floats) -> Self:
        """Fit the contestant once without each fold, on a systematic sample if rows are many."""
        left_out, sample = np.unique(folds_of(split_rank)), evenly(split_rank, _MOST_ROWS)
        cases, fold = cases[sample], folds_of(split_rank[sample])
        if not np.ptp(fold):
            raise _too_few_to_split(contestant)
        return cls({index: contestant.fit_on_train(cases[fold != index]) for index in left_out})

    def bands(self, cases: Cases, split_rank: Floats, bases: tuple[Claim, ...]) -> list[Band]:
        """For each base, every row's band under the step that did not see it."""
        fold, bands = folds_of(split_rank), np.empty((len(bases), 3, len(cases)))
        for index, step in self.steps.items():
            rows = np.flatnonzero(fold == index)
            unseen = cases[rows]
            for band, base in zip(bands, bases, strict=True):
                band[:, rows] = cast(NumberMethod, step).band(unseen, base)
        return [Band(*band) for band in bands]

    def probabilities(self, cases: Cases, split_rank: Floats) -> Floats:
        """(rows, classes): every row's, under the step that did not see it."""
        fold, probs = folds_of(split_rank), np.empty((len(cases), len(cases.schema.spec.labels)))
        for index, step in self.steps.items():
            probs[fold == index] = cast(ProbabilityMethod, step).probabilities(cases[fold == index])
        return probs


def cross_conformal(
    step: Method, fold_steps: FoldSteps, cases: Cases, split_rank: Floats
) -> OutputRepair:
    """`step`, which was fitted on all rows, with thresholds from all the out-of-fold scores.

    Each is raised to the in-sample threshold if that is larger: see `_larger`. Classes have a table
    for each way to form a set. A large table for a band is `coarsened` to fewer distinct values,
    which keeps the saved file small and can only raise the coverage.
    """
    sample = evenly(split_rank, _MOST_ROWS)
    cases, split_rank = cases[sample], split_rank[sample]
    # The saved format expects a second step, for the thresholds, from a method that refits.
    conformal_step = replace(step) if step.refits else step
    if isinstance(step, ProbabilityMethod):
        out_of_fold = SetThresholds.fit(cases, fold_steps.probabilities(cases, split_rank))
        in_sample = SetThresholds.fit(cases, step.probabilities(cases))
        sets = SetThresholds(
            _larger(out_of_fold.smallest, in_sample.smallest),
            _larger(out_of_fold.adaptive, in_sample.adaptive),
            tuple(map(_larger, out_of_fold.per_class, in_sample.per_class)),
        )
        return OutputRepair(step, conformal_step, sets)
    assert isinstance(step, NumberMethod)
    bases, bands = step.bases(cases.schema.spec), []
    for base, band in zip(bases, fold_steps.bands(cases, split_rank, bases), strict=True):
        by_side = ConformalThresholds.of_band(cases, band), _band_thresholds(step, cases, base)
        tables = list(map(_larger, *by_side))
        if tables[0].n > _MOST_IN_FULL:
            level = cases.schema.level
            exact_at = (level, (1 + level) / 2, base.stated, base.high, 1 - base.low)
            tables = [table.coarsened(exact_at) for table in tables]
        bands.append(ConformalThresholds(*tables))
    return OutputRepair(step, conformal_step, bands=tuple(bands))


def _larger(out_of_fold: Thresholds, in_sample: Thresholds) -> Thresholds:
    """At each level, the larger of the two thresholds.

    Scores that tie under the final step differ a little between folds. A threshold among those
    could lie just under the tie, and miss all of it.
    """
    return Thresholds(out_of_fold.n, np.maximum(out_of_fold.scores, in_sample.scores))


def _too_few_to_split(contestant: Contestant) -> InputError:
    return InputError(
        f"--method {contestant.name} is fitted on some cases and takes its thresholds from the "
        "others, and there are too few for both. Add rows, or use --method conformal."
    )
