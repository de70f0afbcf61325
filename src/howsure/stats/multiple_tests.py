"""Corrections for making many tests at once."""

import numpy as np

from howsure.maths.types import Floats


def benjamini_hochberg_level(p_values: Floats, rate: float) -> float:
    """The level at which to test each of m hypotheses, for this false discovery rate.

    It is rate × k/m, for the largest k whose k-th smallest p-value is at most that; or rate/m if
    there is none. Confidence intervals at this level leave out the null just where it is rejected.

    >>> benjamini_hochberg_level(np.array([0.001, 0.02, 0.5, 0.9]), 0.05)
    0.025
    """
    levels = rate * np.arange(1, len(p_values) + 1) / len(p_values)
    return float(levels[np.sort(p_values) <= levels].max(initial=levels[0]))
