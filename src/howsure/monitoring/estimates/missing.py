"""The share of rows with no outcome: which periods speak of it, and where it starts from."""

from typing import NamedTuple

import numpy as np

from howsure.maths.types import Bools, Floats
from howsure.monitoring.sums.totals import Series
from howsure.stats.sums import ratio

_PIECES = 7
_PIECE_ROWS = 20


class Opening(NamedTuple):
    """The share that a log lacks from its start, and how far that may be off."""

    share: float
    doubt: float


def telling(weight: Floats) -> Bools:
    """The periods with outcomes, and the first of each run without: an outage is one event."""
    labelled = weight > 0
    return np.asarray((labelled | np.append(True, labelled[:-1])) & labelled.any())


def opening(log: Series, reference: Series, tolerance: float) -> Opening | None:
    """Where the reference may have been cleaned of rows that this log always had.

    The share is the median of its first few stretches, so that an early fault is not taken for it.
    """
    if reference.missing.any() or not log.missing.any():
        return None
    rows = log.rows + log.missing
    enough = int(np.searchsorted(np.cumsum(rows), _PIECES * _PIECE_ROWS)) + 1
    first = log[: max(enough, _PIECES)]
    count = len(first.numbers)
    starts = np.unique(np.arange(_PIECES) * count // _PIECES)
    lacking, known = (np.add.reduceat(x, starts) for x in (first.missing_weight, first.weight))
    shares = ratio(lacking, lacking + known)
    share = float(np.sort(shares)[(len(shares) - 1) // 2])
    if share <= tolerance / 2:
        return None
    chance = np.sqrt(share * (1 - share) / rows[:count].sum())
    return Opening(share, float(2 * (chance + np.median(np.abs(shares - share)))))
