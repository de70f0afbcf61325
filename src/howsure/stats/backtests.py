"""The usual backtests of a value at risk. They count rows, and take them as independent."""

from typing import Literal

import numpy as np
from scipy.special import bdtr, chdtrc, xlogy

from howsure.maths.types import Bools, Floats
from howsure.stats.summary import ratio

Zone = Literal["green", "yellow", "red"]


def kupiec(breaches: Floats, rows: Floats, stated: float) -> Floats:
    """The p-value of the likelihood ratio for the share of breaches (Kupiec 1995)."""
    null = xlogy(breaches, stated) + xlogy(rows - breaches, 1 - stated)
    return _p_value(_best_fit(breaches, rows) - null)


def christoffersen(breached: Bools, days: Floats) -> Floats:
    """The p-value that a breach is as likely after a breach as after none (Christoffersen 1998).

    `breached` is (strata, times), with each stratum's `days` packed at the start.
    """
    before = breached[:, :-1] & (np.arange(1, breached.shape[1]) < days[:, None])
    after_one, again = before.sum(axis=1), (before & breached[:, 1:]).sum(axis=1)
    breaches = breached[:, 1:].sum(axis=1)
    apart = _best_fit(again, after_one) + _best_fit(breaches - again, days - 1 - after_one)
    return _p_value(apart - _best_fit(breaches, days - 1))


def basel_zone(breaches: int, rows: int, stated: float) -> Zone:
    """The Basel Committee's traffic light (1996), for any level and number of days.

    >>> [basel_zone(breaches, 250, 0.01) for breaches in (4, 5, 9, 10)]
    ['green', 'yellow', 'yellow', 'red']
    """
    # On a few days even no breach at all has a high CDF.
    chance = bdtr(breaches, rows, stated) if breaches > rows * stated else 0
    return "green" if chance < 0.95 else "yellow" if chance < 0.9999 else "red"


def _best_fit(hits: Floats, rows: Floats) -> Floats:
    rate = ratio(hits, rows)
    return np.asarray(xlogy(hits, rate) + xlogy(rows - hits, 1 - rate))


def _p_value(gain: Floats) -> Floats:
    return np.asarray(chdtrc(1, 2 * np.maximum(gain, 0)))
