"""Means and rates of several strata at once, with standard errors that allow for correlated rows.

A *stratum* is the rows that are judged together, as `Cases`: rows of forecasts and outcomes. Rows
may be correlated because they are copies of one *case* (one event, forecast several times), or
share a cluster or a *block* of consecutive times. Such a set of rows is a *unit*. Different units
are taken as independent, except for blocks within the *overlap*: the span of time over which errors
stay correlated. The *delay* is how long an outcome takes to become known.

Arrays over rows have the strata's rows end to end.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.types import Floats, Ints
from howsure.stats.estimates import Estimate
from howsure.stats.sum_index import sum_by
from howsure.stats.terms import Term
from howsure.stats.time.blocks import TimeBlocks
from howsure.stats.time.overlap import (
    at_most_estimated,
    correlation_length,
    overlap_of_delay,
    pending_times,
    residuals,
)
from howsure.stats.units import Units
from howsure.stats.variance import ClusterRobustVariance


class _Timelines(NamedTuple):
    """Each stratum's own distinct times, of which it has `counts`.

    `cell` is each row's place in a flattened (strata, most times) array, and `block` its block.
    With a known delay, `pending` is the most earlier times whose outcomes are unknown at any one.
    """

    counts: Ints
    cell: Ints
    block: Ints
    pending: Ints | None

    @classmethod
    def of(cls, strata: Sequence[Cases], stratum_of_row: Ints) -> Self:
        """Number each stratum's distinct times (`ticks`), in blocks of about equally many rows."""
        delay = strata[0].schema.checked_delay(strata[0].calendar)
        counts, positions, blocks, pending = [], [], [], []
        for cases in strata:
            times = cases.values("time")[:, 0]
            clock = TimeBlocks.of(times)
            counts.append(len(clock.ticks))
            positions.append(clock.position(times))
            blocks.append(clock.blocks(positions[-1]))
            if delay is not None:
                has_rows = np.ones((1, len(clock.ticks)), dtype=bool)
                pending.append(pending_times(clock.ticks, clock.ticks, has_rows, delay))
        cell = stratum_of_row * max(counts) + np.concatenate(positions)
        known_pending = None if delay is None else np.concatenate(pending)
        return cls(np.array(counts), cell, np.concatenate(blocks), known_pending)

    def overlap(self, values: Floats, base: Floats, blocks: Ints) -> Floats:
        """Each stratum's overlap, in blocks, for the ratio of the totals of `values` and `base`.

        With a known delay, it spans the times whose outcomes are pending together. Otherwise it is
        estimated from the autocorrelation of the ratio's residuals over time, and capped at a
        quarter of the stratum's number of `blocks`, to leave some degrees of freedom.
        """
        if self.pending is not None:
            return overlap_of_delay(self.pending, blocks, self.counts)
        series = residuals(self._totals_by_time(values), self._totals_by_time(base))
        pending = correlation_length(series, self.counts)
        return at_most_estimated(pending * blocks / self.counts, blocks)

    def _totals_by_time(self, values: Floats) -> Floats:
        strata, most_times = len(self.counts), int(self.counts.max())
        return sum_by(self.cell, values, strata * most_times).reshape(strata, most_times)


@dataclass(frozen=True, eq=False)
class StrataUnits:
    """The units of some strata of one table, none of which is empty."""

    units: Units
    _variance: ClusterRobustVariance
    _timelines: _Timelines | None

    @classmethod
    def of(cls, strata: Sequence[Cases]) -> Self:
        """Assign every row to its case, cluster and block, for a cluster-robust variance."""
        stratum = np.repeat(np.arange(len(strata)), [len(cases) for cases in strata])
        roles = strata[0].schema.roles
        timelines = _Timelines.of(strata, stratum) if roles.time else None
        weights = None
        if any(cases.weights is not None for cases in strata):
            weights = np.concatenate([_relative_weights(cases) for cases in strata])
        units = Units.of(
            len(strata),
            stratum,
            weights,
            case=_joined_ids(strata, [cases.case_ids for cases in strata]),
            cluster=_joined_ids(strata, [cases.cluster_ids for cases in strata]),
            block=timelines.block if timelines else None,
        )
        return cls(units, ClusterRobustVariance.of(units.count()), timelines)

    @property
    def clustered(self) -> bool:
        return "cluster" in self.units.levels

    def ratio(self, values: Floats, base: Floats) -> Estimate:
        """Each stratum's weighted total of the values over that of the base, shaped (strata, 1).

        Its standard error is cluster-robust. The ratio may drift over time even if the forecasts
        are right, so the overlap is raised where its totals in neighbouring blocks are correlated.
        """
        sums, variance = self.units.summarise(Term(values, base)), self._variance
        if self._timelines:
            variance = variance.with_overlap(self._timelines.overlap(values, base, variance.blocks))
        return variance.allowing_for(sums).ratio(sums)

    def mean(self, values: Floats) -> Estimate:
        return self.ratio(values, np.ones(len(values)))


def _relative_weights(cases: Cases) -> Floats:
    return np.ones(len(cases)) if cases.weights is None else cases.weights / cases.weights.max()


def _joined_ids(strata: Sequence[Cases], ids_by_stratum: Sequence[Ints | None]) -> Ints | None:
    """The strata's case or cluster ids, end to end; or None if no stratum has any.

    In a stratum without ids, each row gets its own, and so is independent of the others.
    """
    if all(ids is None for ids in ids_by_stratum):
        return None
    pairs = zip(strata, ids_by_stratum, strict=True)
    return np.concatenate([np.arange(len(cases)) if ids is None else ids for cases, ids in pairs])
