"""The usual share of rows in each region, where it may follow a weekly or a daily cycle.

A *region* is a set of values of a feature or of the forecasts. The *reference* is an earlier table,
from a time when all was well: it has each period's `shares`, and in `cases` its effective sample
size. A cycle is given by its length in periods, and a *phase* is a place in it, such as Sunday.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc

from howsure.maths.types import Floats, Ints
from howsure.monitoring.sums.regions import RegionShares

_LEAST_SHARE = 0.02  # less would raise alarms for a few stray rows
_FEWEST_CYCLES = 3  # with fewer, the phases' means would leave too little of the noise
_CYCLE_LEVEL = 1e-4  # a cycle that is found by chance raises the usual share, and costs power


def away_from_ends(share: Floats) -> Floats:
    """The share, kept from 0 and 1: a region that the reference never visits can still vary."""
    return np.asarray(share.clip(_LEAST_SHARE, 1 - _LEAST_SHARE))


def case_variance(share: Floats) -> Floats:
    """The Bernoulli variance p(1 − p) of whether one observation is in the region."""
    return away_from_ends(share) * (1 - away_from_ends(share))


def usual_shares(reference: RegionShares, cycles: Sequence[int]) -> tuple[Floats, Floats]:
    """Each region's usual share, and the (periods, regions) deviations that are left as noise.

    The first of the `cycles` that a one-way analysis of variance shows in any region is taken out.
    The usual share is then that of the highest phase, so a holiday may look like a Sunday. The
    deviations are rescaled to that phase's binomial variance.
    """
    count = len(reference.periods)
    overall = _phase_means(reference, np.zeros(count, np.intp))[0]
    total_squares = reference.cases @ (reference.shares - overall) ** 2
    for cycle in cycles:
        phases, phase = np.unique(reference.periods % cycle, return_inverse=True)
        between_df, within_df = len(phases) - 1, count - len(phases)
        if not between_df or count < _FEWEST_CYCLES * len(phases):
            continue
        means = _phase_means(reference, phase)
        deviations = reference.shares - means[phase]
        within = np.maximum(reference.cases @ deviations**2, 1e-12)
        f_ratio = np.maximum(total_squares - within, 0) / between_df / (within / within_df)
        if fdtrc(between_df, within_df, f_ratio).min() < _CYCLE_LEVEL:
            highest = means.max(axis=0)
            to_highest = case_variance(highest) / case_variance(means[phase])
            return highest, deviations * np.sqrt(to_highest * count / within_df)
    return overall, reference.shares - overall


def _phase_means(reference: RegionShares, phase: Ints) -> Floats:
    """Each region's mean share in each phase, weighted by sample size: (phases, regions)."""
    totals = np.zeros((phase.max() + 1, reference.shares.shape[1]))
    np.add.at(totals, phase, reference.shares * reference.cases[:, None])
    return np.asarray(totals / np.bincount(phase, reference.cases)[:, None])
