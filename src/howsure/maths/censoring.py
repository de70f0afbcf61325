"""Residuals of outcomes that sit on a floor or a ceiling are only bounds."""

import numpy as np

from howsure.maths.types import Bools, Floats


def uncensored_weights(z: Floats, weights: Floats, at_most: Bools, at_least: Bools) -> Floats:
    """Hand each bound's weight to the residuals beyond it, as Kaplan and Meier's estimate does.

    A bound with nothing beyond it keeps its weight.
    """
    return _passed_up(z, _passed_up(-z, weights, at_most), at_least)


def _passed_up(z: Floats, weights: Floats, censored: Bools) -> Floats:
    censored = censored & (z < z.max())
    if not censored.any():
        return weights
    order = np.lexsort((censored, z))
    ordered, bound = weights[order], censored[order]
    left = np.cumsum(ordered[::-1])[::-1]
    growth = np.ones(len(z))
    passing = np.flatnonzero(bound)
    growth[passing] = left[passing] / left[passing + 1]
    passed = np.empty(len(z))
    passed[order] = np.where(bound, 0.0, ordered * np.cumprod(growth))
    return passed
