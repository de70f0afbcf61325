"""The effective sample size of a failure rate, under weights and correlated rows.

A stratum is the rows that are judged together. A case is one event, which several rows may
forecast. A unit is a case, a cluster or a block of time, whose rows may be correlated. The units
are `dependent` if there are clusters or times. The ICC is the intraclass correlation: that of two
cases in one unit. An `Estimate` has each ratio's `value`, its cluster-robust standard `error` with
its `df`, and the effective number of `cases` under their weights.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from howsure.deciding.units import StrataUnits
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import FEWEST_UNITS, Estimate, t_critical
from howsure.stats.sums import ratio


class Proportion(NamedTuple):
    """A failure rate, as two masks over the rows: its numerator and its denominator."""

    failures: Bools
    trials: Bools


def effective_sample_sizes(
    strata: StrataUnits, proportions: Iterable[Proportion], alpha: float
) -> Floats:
    """Each proportion's effective n, for a binomial test at alpha (Korn and Graubard 1998).

    n = p(1 − p) / se², for the cluster-robust standard error, but at most the number of cases. With
    clusters or time, it is also at most cases / (1 + (m − 1) × ICC), for m cases in a unit. It is
    then multiplied by (z / t)², since the standard error rests on few degrees of freedom. The
    result is shaped (strata, proportions).
    """
    estimate = Estimate.side_by_side(
        [
            strata.ratio(failures.astype(float), trials.astype(float))
            for failures, trials in proportions
        ]
    )
    rate, case_count, df = estimate.value, estimate.cases, estimate.df
    bernoulli_variance = rate * (1 - rate)
    n = np.minimum(case_count, ratio(bernoulli_variance, estimate.error**2, np.inf))
    n = np.where(bernoulli_variance > 0, n, case_count)
    if not strata.units.dependent:
        return np.asarray(np.maximum(n, 1))

    unit_count = df + 1
    others_in_unit = case_count / unit_count - 1
    icc = _intraclass_correlation(
        estimate.design_effect,
        others_in_unit,
        count_variance=bernoulli_variance * case_count,
        clustered=strata.clustered,
    )
    n = np.minimum(n, case_count / (1 + others_in_unit * icc))
    tail = min(alpha, 0.25)  # at 0.5, both z and t would be 0
    n = n * (ndtri(tail) / t_critical(df, tail)) ** 2
    # Very few units cannot show how far their rows are correlated, so each counts as one row.
    n = np.where(unit_count < FEWEST_UNITS, np.minimum(n, unit_count), n)
    return np.asarray(np.maximum(n, 1))


def _intraclass_correlation(
    design_effect: Floats, others_in_unit: Floats, count_variance: Floats, clustered: bool
) -> Floats:
    """Each stratum's one ICC for all its proportions, from design effect = 1 + (m − 1) × ICC.

    A few failures cannot show how they cluster. So it is that of the proportion with the largest
    `count_variance`, np(1 − p). With named clusters it is at least 1 / (1 + np(1 − p))², so that
    where there is no failure at all, a cluster counts as one row. `others_in_unit` is m − 1.
    """
    icc = (design_effect - 1) / np.maximum(others_in_unit, 1e-9)
    if clustered:
        icc = np.maximum(icc, 1 / (1 + count_variance) ** 2)
    best = count_variance.argmax(axis=1, keepdims=True)
    return np.asarray(np.clip(np.take_along_axis(icc, best, axis=1), 0, 1))
