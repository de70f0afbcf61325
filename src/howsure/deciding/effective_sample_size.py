"""The effective sample size of a failure rate, under weights and correlated rows.

`Cases` are rows of forecasts and outcomes. Rows may be correlated because they are copies of one
*case* (one event, forecast several times), or share a cluster or a block of time. Such a set of
rows is a *unit*, and different units are taken as independent, but for neighbouring blocks where
outcomes overlap: see `stats/time/overlap.py`.

A `Term` holds each row's numerator and denominator of a rate, which `Units` sums by unit. The ICC
is the intraclass correlation: that of two cases in one unit.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from howsure.data.cases import Cases
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.estimates import FEWEST_UNITS, Estimate, t_critical
from howsure.stats.sums import ratio, sum_by
from howsure.stats.time.blocks import TimeBlocks
from howsure.stats.time.overlap import (
    at_most_estimated,
    correlation_length,
    overlap_of_delay,
    pending_times,
    residuals,
)
from howsure.stats.units import Term, Units
from howsure.stats.variance import ClusterRobustVariance


class Proportion(NamedTuple):
    """A failure rate, as two masks over the rows: its numerator and its denominator."""

    failures: Bools
    trials: Bools


class _Timeline(NamedTuple):
    """The distinct times, each row's place among them and its block, and the delay if known."""

    times: Floats
    position: Ints
    block: Ints
    delay: float | None

    @classmethod
    def of(cls, cases: Cases) -> Self:
        assert cases.times is not None
        clock = TimeBlocks.of(cases.times)
        position, delay = clock.position(cases.times), cases.schema.checked_delay(cases.calendar)
        return cls(clock.ticks, position, clock.blocks(position), delay)

    def overlap(self, proportion: Proportion, blocks: Ints) -> Floats:
        """In blocks: from the delay, or else from how long the failures stay correlated."""
        count = np.array([len(self.times)])
        if self.delay is not None:
            has_rows = np.ones((1, len(self.times)), dtype=bool)
            pending = pending_times(self.times, self.times, has_rows, self.delay)
            return overlap_of_delay(pending, blocks, count)
        failures, trials = (
            sum_by(self.position, rows * 1.0, count[0])[None] for rows in proportion
        )
        pending = correlation_length(residuals(failures, trials), count)
        return at_most_estimated(pending * blocks / count, blocks)


def effective_sample_sizes(cases: Cases, proportions: Iterable[Proportion], alpha: float) -> Floats:
    """For each proportion p, the n for a binomial test at level alpha (Korn and Graubard 1998).

    n = p(1 − p) / se², for the cluster-robust standard error, but at most the number of cases. With
    clusters or time, it is also at most cases / (1 + (m − 1) × ICC), for m cases in a unit. It is
    then multiplied by (z / t)², since the standard error rests on few degrees of freedom.
    """
    timeline = None if cases.times is None else _Timeline.of(cases)
    units = _units(cases, timeline)
    estimate = _estimate_proportions(units, timeline, proportions)
    rate, case_count, df = estimate.value[0], estimate.cases[0], estimate.df[0]
    bernoulli_variance = rate * (1 - rate)
    n = np.minimum(case_count, ratio(bernoulli_variance, estimate.error[0] ** 2, np.inf))
    n = np.where(bernoulli_variance > 0, n, case_count)
    if not units.dependent:
        return np.asarray(np.maximum(n, 1))

    unit_count = df + 1
    others_in_unit = case_count / unit_count - 1
    icc = _intraclass_correlation(
        estimate.design_effect[0],
        others_in_unit,
        count_variance=bernoulli_variance * case_count,
        clustered=cases.cluster_ids is not None,
    )
    n = np.minimum(n, case_count / (1 + others_in_unit * icc))
    tail = min(alpha, 0.25)  # at 0.5, both z and t would be 0
    n = n * (ndtri(tail) / t_critical(df, tail)) ** 2
    # Very few units cannot show how far their rows are correlated, so each counts as one row.
    n = np.where(unit_count < FEWEST_UNITS, np.minimum(n, unit_count), n)
    return np.asarray(np.maximum(n, 1))


def _intraclass_correlation(
    design_effect: Floats, others_in_unit: Floats, count_variance: Floats, clustered: bool
) -> float:
    """One ICC for all the proportions, from design effect = 1 + (cases in a unit − 1) × ICC.

    A few failures cannot show how they cluster. So it is that of the proportion with the largest
    `count_variance`, np(1 − p). With named clusters it is at least 1 / (1 + np(1 − p))², so that
    where there is no failure at all, a cluster counts as one row.
    """
    best = int(np.argmax(count_variance))
    icc = (design_effect[best] - 1) / max(others_in_unit[best], 1e-9)
    if clustered:
        icc = max(icc, 1 / (1 + count_variance[best]) ** 2)
    return float(np.clip(icc, 0, 1))


def _units(cases: Cases, timeline: _Timeline | None) -> Units:
    """Each row's case, cluster and block of time, with all rows in one stratum."""
    block = timeline.block if timeline else None
    stratum = np.zeros(len(cases), dtype=np.intp)
    weights = None if cases.weights is None else cases.weights / cases.weights.max()
    return Units.of(1, stratum, weights, cases.case_ids, cases.cluster_ids, block)


def _estimate_proportions(
    units: Units, timeline: _Timeline | None, proportions: Iterable[Proportion]
) -> Estimate:
    """Each proportion, with its cluster-robust standard error. Arrays are (1, proportions).

    A failure rate may swing though the forecasts are right, so its swings can raise the overlap.
    """
    without_overlap, estimates = ClusterRobustVariance.of(units.count()), []
    for proportion in proportions:
        failures, trials = proportion
        sums = units.summarise(Term(failures.astype(np.float64), base=trials.astype(np.float64)))
        variance = without_overlap
        if timeline:
            variance = variance.with_overlap(timeline.overlap(proportion, variance.blocks))
        estimates.append(variance.allowing_for(sums).ratio(sums))
    return Estimate.side_by_side(estimates)
