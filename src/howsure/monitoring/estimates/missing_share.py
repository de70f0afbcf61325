"""The share of outcomes that a log lacks from its start.

The monitor usually expects the share of the reference, an earlier table from a healthy time. But
rows with no outcome may have been taken out of the reference, and the log may always have had them.

The *log* is the table that is watched. The *tolerance* is the gap between observed and stated rates
that the user lets pass. In a `PeriodSeries`, `rows` and `weight` total each period's rows with an
outcome, and `missing` and `missing_weight` those without.
"""

from typing import NamedTuple

import numpy as np

from howsure.monitoring.sums.series import PeriodSeries
from howsure.stats.sums import ratio

# More blocks, or longer ones, give a steadier share, but may reach into a real fault.
_BLOCKS = 7
_ROWS_PER_BLOCK = 20


class InitialMissingShare(NamedTuple):
    share: float
    margin: float  # how far the share may be off


def initial_missing_share(
    log: PeriodSeries, reference: PeriodSeries, tolerance: float
) -> InitialMissingShare | None:
    """The share of missing outcomes in the log's first periods, with a margin of error.

    The log's first periods are cut into blocks. The share is their lower median, so that an early
    fault is not taken for it. The margin is 2 × (binomial standard error + median absolute
    deviation of the blocks).

    It is None if the reference lacks outcomes too, or if the share is at most half the tolerance.
    """
    if reference.missing.any() or not log.missing.any():
        return None
    rows = log.rows + log.missing
    periods_to_fill_blocks = int(np.searchsorted(np.cumsum(rows), _BLOCKS * _ROWS_PER_BLOCK)) + 1
    start = log[: max(periods_to_fill_blocks, _BLOCKS)]
    period_count = len(start.periods)
    block_starts = np.unique(np.arange(_BLOCKS) * period_count // _BLOCKS)
    missing = np.add.reduceat(start.missing_weight, block_starts)
    scored = np.add.reduceat(start.weight, block_starts)
    shares = ratio(missing, missing + scored)
    share = float(np.sort(shares)[(len(shares) - 1) // 2])
    if share <= tolerance / 2:
        return None
    standard_error = np.sqrt(share * (1 - share) / rows[:period_count].sum())
    median_deviation = np.median(np.abs(shares - share))
    return InitialMissingShare(share, float(2 * (standard_error + median_deviation)))
