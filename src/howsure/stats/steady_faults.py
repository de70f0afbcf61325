"""A steady fault in forecasts that move slowly, which would pass for dependence between rows."""

import numpy as np
from scipy.special import expit, logit

from howsure.maths.types import Bools, Floats
from howsure.stats.summary import Sums, ratio
from howsure.stats.time_blocks import FEWEST_CASES

_NEWTON_STEPS = 12


def can_look_independent(counted: Sums) -> Bools:
    """Blocks of a few cases vary little more than chance, however much those cases overlap."""
    return np.asarray(counted["case", "units"] >= FEWEST_CASES)


def explained_by_forecasts(summary: Sums, counted: Sums) -> Floats:
    """(strata, blocks, bins): the swings in a term that one steady miscalibration accounts for.

    A model that overstates both ways errs upward while it leans up, and downward while it leans
    down. If its forecasts move slowly, so do its errors, though the outcomes are independent.
    """
    mass = summary["b"].sum(axis=1)
    stated = np.clip(ratio(summary["stated"], mass, 0.5), 1e-6, 1 - 1e-6)
    observed = stated + ratio(summary["v"].sum(axis=1), mass)
    fault = _logistic_fit(logit(stated), observed, ratio(mass, counted["weight"])) - stated
    share = ratio(counted["blocks"], counted["weight"])
    return np.asarray(fault[:, None] * (summary["b"] - share[:, :, None] * mass[:, None]))


def _logistic_fit(x: Floats, rate: Floats, weight: Floats) -> Floats:
    """Fitted rates for each stratum's bins. From a flat start, Newton's steps do not overshoot."""
    design = np.stack([np.ones_like(x), x], axis=2)
    score = np.zeros_like(x)
    for _ in range(_NEWTON_STEPS):
        fitted = expit(score)
        slope = np.einsum("sbi,sb->si", design, weight * (rate - fitted))
        curve = np.einsum("sbi,sbj,sb->sij", design, design, weight * fitted * (1 - fitted))
        step = np.linalg.solve(curve + 1e-9 * np.eye(2), slope[:, :, None])
        score += (design @ step)[:, :, 0]
    return np.asarray(expit(score))
