"""What a part learns of all its outputs at once. Each row counts with the outputs that it has."""

from dataclasses import replace

import numpy as np

from howsure.forecasts.base import Spec
from howsure.maths.residuals.copula import fit_dependence
from howsure.maths.types import Bools, Floats
from howsure.repairs.conformal.joint import JointThresholds
from howsure.repairs.model import Part
from howsure.repairs.split import Training

_ENOUGH_WHOLE_ROWS = 100


def with_joint(part: Part, training: Training, held: Bools, spec: Spec) -> Part:
    has = np.zeros((len(part.outputs), len(training)), dtype=bool)
    for index, own in enumerate(has):
        own[training.usable(index)] = True
    rows, pairs = (
        training.output(0, slice(None)),
        [*zip(part.outputs, training.outputs, strict=True)],
    )
    joint = []
    for base in part.joint_bases(spec):
        bands = [
            repair.conformal_step.band(cases, repair.base_like(spec, base))
            for repair, cases in pairs
        ]
        joint.append(JointThresholds.fit(rows, training.outputs, bands, has, held))
    residuals = np.zeros(has.shape)
    residuals[has] = np.concatenate([repair.step.residuals(cases) for repair, cases in pairs])
    if len(whole := np.flatnonzero(has.all(axis=0))) >= _ENOUGH_WHOLE_ROWS:
        residuals, rows = residuals[:, whole], training.output(0, whole)
    else:
        _borrow(residuals, has)
    return replace(part, joint=tuple(joint), dependence=fit_dependence(residuals.T, rows.weights))


def _borrow(residuals: Floats, has: Bools) -> None:
    """Fill each gap from the row that is ranked alike in the output before."""
    order = np.random.default_rng(0).permutation(has.shape[1])
    for values, own in zip(residuals, has, strict=True):
        lenders, gaps = order[own[order]], order[~own[order]]
        if len(lenders):
            below = np.cumsum(own[order])[~own[order]]
            values[gaps] = values[lenders[np.maximum(below - 1, 0)]]
        order = order[np.argsort(values[order], kind="stable")]
