"""A steady fault in probabilities that move slowly, which would pass for dependence in time.

A model that overstates both ways errs upward while it leans up, and downward while it leans down.
If its forecasts move slowly, so do its errors, though the outcomes are independent.
"""

import numpy as np
from scipy.special import expit, logit

from howsure.maths.types import Floats
from howsure.stats.sums import ratio
from howsure.stats.units import TermSums, UnitCounts

_NEWTON_STEPS = 12


def swings_explained_by_forecasts(excess: TermSums, stated: Floats, counts: UnitCounts) -> Floats:
    """(strata, blocks, bins): the swings in outcome − p that one miscalibration accounts for.

    `excess` has the sums of outcome − p by block of time and bin of p, and `stated` those of p by
    bin. A logistic recalibration gives each bin a steady error. A block's swing is that error
    times the weight by which the block has more of the bin than usual.
    """
    assert excess.base is not None
    assert counts.block_weights is not None
    weight = excess.base_by_bin
    prob = np.clip(ratio(stated, weight, 0.5), 1e-6, 1 - 1e-6)
    observed = prob + ratio(excess.value_by_bin, weight)
    steady_error = _logistic_fit(logit(prob), observed, ratio(weight, counts.weight)) - prob
    usual_weight = ratio(counts.block_weights, counts.weight)[:, :, None] * weight[:, None]
    return np.asarray(steady_error[:, None] * (excess.base - usual_weight))


def _logistic_fit(x: Floats, rate: Floats, weight: Floats) -> Floats:
    """The fitted rates of a weighted logistic regression on x, for all strata at once.

    Arrays are (strata, bins). From a flat start, Newton's steps do not overshoot.
    """
    design = np.stack([np.ones_like(x), x], axis=2)
    log_odds = np.zeros_like(x)
    for _ in range(_NEWTON_STEPS):
        fitted = expit(log_odds)
        gradient = np.einsum("sbi,sb->si", design, weight * (rate - fitted))
        hessian = np.einsum("sbi,sbj,sb->sij", design, design, weight * fitted * (1 - fitted))
        step = np.linalg.solve(hessian + 1e-9 * np.eye(2), gradient[:, :, None])
        log_odds += (design @ step)[:, :, 0]
    return np.asarray(expit(log_odds))
