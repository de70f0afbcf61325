"""The usual backtests of a value at risk. They count rows, and take them as independent.

A breach is an outcome beyond the value at risk, and `stated` is the chance given to one.
"""

from typing import Literal

import numpy as np
from scipy.special import bdtr, chdtrc, xlogy

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.sums import ratio

Zone = Literal["green", "yellow", "red"]
ZONES: tuple[Zone, ...] = ("green", "yellow", "red")
BASEL_DAYS = 250  # the latest days, whose breaches set the zone


def kupiec(breaches: Floats, rows: Floats, stated: float) -> Floats:
    """The p-value of the likelihood ratio for the share of breaches (Kupiec 1995).

    For x breaches in n rows, twice the log of the binomial likelihood at x/n over that at the
    stated rate is χ² with one degree of freedom.
    """
    null = xlogy(breaches, stated) + xlogy(rows - breaches, 1 - stated)
    return _p_value(_max_log_likelihood(breaches, rows) - null)


def christoffersen(breached: Bools, days: Floats) -> Floats:
    """The p-value that a breach is as likely after a breach as after none (Christoffersen 1998).

    It is the likelihood ratio of a first-order Markov chain against independent days. `breached`
    is (series, times), and each series fills its first `days` places.
    """
    before = breached[:, :-1] & (np.arange(1, breached.shape[1]) < days[:, None])
    after_one, again = before.sum(axis=1), (before & breached[:, 1:]).sum(axis=1)
    breaches = breached[:, 1:].sum(axis=1)
    markov = _max_log_likelihood(again, after_one)
    markov += _max_log_likelihood(breaches - again, days - 1 - after_one)
    return _p_value(markov - _max_log_likelihood(breaches, days - 1))


def basel_zone(breaches: int, rows: int, stated: float) -> Zone:
    """The Basel Committee's traffic light (1996), for any level and number of days.

    It is yellow where the binomial CDF of the breaches reaches 0.95, and red from 0.9999.

    >>> [basel_zone(breaches, 250, 0.01) for breaches in (4, 5, 9, 10)]
    ['green', 'yellow', 'yellow', 'red']
    """
    return ZONES[int(zone_ranks(np.array(breaches), np.array(rows), stated))]


def zone_ranks(breaches: Ints, rows: Ints, stated: float) -> Ints:
    """The position in `ZONES` of each `basel_zone`."""
    # On a few days even no breach at all has a high CDF.
    chance = np.where(breaches > rows * stated, bdtr(np.minimum(breaches, rows), rows, stated), 0)
    return np.asarray(np.digitize(chance, (0.95, 0.9999)))


def zone_limits(rows: int, stated: float) -> Ints:
    """The fewest breaches that are yellow, and the fewest that are red.

    >>> zone_limits(250, 0.01).tolist()
    [5, 10]
    """
    return zone_ranks(np.arange(rows + 1), np.array(rows), stated).searchsorted([1, 2])


def trailing_totals(counts: Floats, days: Floats) -> Floats:
    """At each time, the total of the counts over the last `BASEL_DAYS` days: Basel's window.

    `days` is how many each time stands for. Where that is several, the window may be a few longer.
    """
    days_so_far, totals = days.cumsum(), np.append(0, counts.cumsum())
    first = days_so_far.searchsorted(days_so_far - BASEL_DAYS, side="right")
    return np.asarray(totals[1:] - totals[first])


def _max_log_likelihood(hits: Floats, rows: Floats) -> Floats:
    """The binomial log likelihood at the observed rate, without its constant."""
    rate = ratio(hits, rows)
    return np.asarray(xlogy(hits, rate) + xlogy(rows - hits, 1 - rate))


def _p_value(log_likelihood_ratio: Floats) -> Floats:
    return np.asarray(chdtrc(1, 2 * np.maximum(log_likelihood_ratio, 0)))
