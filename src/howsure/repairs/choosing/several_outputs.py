"""What is fitted on all of a forecaster's outputs at once: joint thresholds, and a copula.

An *output* is one of the quantities that are forecast. Joint conformal thresholds widen each
output's *band* (an interval, named by its *base*, a pair of quantile levels) until a row's
intervals hold all its outcomes at the wanted rate. The empirical copula of the standardised
residuals lets random draws keep their dependence. A `Part` is the fitted correction, or *repair*,
of one forecaster in one group, and a `Training` is its rows. `FoldSteps` has, for each fold, a
method that was fitted without it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from howsure.maths.residuals.copula import Dependence, fit_dependence
from howsure.maths.types import Bools, Floats
from howsure.repairs.choosing.thresholds import FoldSteps
from howsure.repairs.conformal.bands import Band
from howsure.repairs.conformal.joint import JointThresholds
from howsure.repairs.model import Part
from howsure.repairs.split import Training, folds_of

_ENOUGH_COMPLETE_ROWS = 100  # with fewer, imputing the gaps gives a better copula


def with_joint(part: Part, training: Training, calibration: Bools) -> Part:
    """The part with its copula, and with joint thresholds from the `calibration` rows."""
    rows, observed = training.output(0, slice(None)), _observed(training)
    joint = tuple(
        JointThresholds.fit(rows, training.outputs, bands, observed, calibration)
        for bands in _bands_by_base(part, training, [None] * len(part.outputs))
    )
    return replace(part, joint=joint, dependence=_copula(part, training, observed))


def with_cross_fitted_joint(
    part: Part, training: Training, fold_steps: Sequence[FoldSteps | None]
) -> Part:
    """The part with its copula, and with joint thresholds from every row's out-of-fold score.

    `fold_steps` has None for an output whose scores depend on no fit.
    """
    rows, observed = training.output(0, slice(None)), _observed(training)
    joint = tuple(
        JointThresholds.cross_fit(rows, training.outputs, bands, observed, folds_of(training.ranks))
        for bands in _bands_by_base(part, training, fold_steps)
    )
    return replace(part, joint=joint, dependence=_copula(part, training, observed))


def _observed(training: Training) -> Bools:
    """(outputs, rows): whether each row has each output."""
    observed = np.zeros((len(training.outputs), len(training)), dtype=bool)
    for output in range(len(observed)):
        observed[output, training.usable(output)] = True
    return observed


def _bands_by_base(
    part: Part, training: Training, fold_steps: Sequence[FoldSteps | None]
) -> Iterator[list[Band]]:
    """For each base that gets joint thresholds, every output's band: out of fold if it can be.

    Outputs may have different methods, so each takes its own base that is nearest (`base_like`).
    """
    spec = training.cases.schema.spec
    for joint_base in part.joint_bases(spec):
        bands = []
        for output, (repair, steps) in enumerate(zip(part.outputs, fold_steps, strict=True)):
            cases, base = training.outputs[output], repair.base_like(spec, joint_base)
            if steps is None:
                bands.append(repair.band(cases, base))
            else:
                bands += steps.bands(cases, training.ranks[training.usable(output)], (base,))
        yield bands


def _copula(part: Part, training: Training, observed: Bools) -> Dependence:
    """The empirical copula of the outputs' standardised residuals.

    It comes from the rows that have every output; or if those are few, from all, with gaps imputed.
    """
    residuals = np.zeros(observed.shape)  # (outputs, rows)
    for output, (repair, cases) in enumerate(zip(part.outputs, training.outputs, strict=True)):
        residuals[output, observed[output]] = repair.number_step.residuals(cases)
    complete = np.flatnonzero(observed.all(axis=0))
    if len(complete) >= _ENOUGH_COMPLETE_ROWS:
        return fit_dependence(residuals[:, complete].T, training.output(0, complete).weights)
    _impute_hot_deck(residuals, observed)
    return fit_dependence(residuals.T, training.output(0, slice(None)).weights)


def _impute_hot_deck(residuals: Floats, observed: Bools) -> None:
    """Sequential hot-deck imputation, in place, one output after another.

    The rows are sorted by the output before (at first, shuffled). Each gap takes the value of the
    nearest observed row before it, or else of the first.
    """
    order = np.random.default_rng(0).permutation(observed.shape[1])
    for values, has_value in zip(residuals, observed, strict=True):
        is_donor = has_value[order]
        donors, gaps = order[is_donor], order[~is_donor]
        if len(donors):
            donors_before = np.cumsum(is_donor)[~is_donor]
            values[gaps] = values[donors[np.maximum(donors_before - 1, 0)]]
        order = order[np.argsort(values[order], kind="stable")]
