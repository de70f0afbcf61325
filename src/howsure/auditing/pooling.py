"""Outcomes pooled by stated probability, which is all that the isotonic step needs."""

import numpy as np
import polars as pl

from howsure.forecasts.base import Event
from howsure.maths.isotonic import Pooled
from howsure.maths.types import Bools, Floats
from howsure.stats.summary import Keyed, Sums, sum_by
from howsure.stats.units import Units

_FEWEST_BINS, _MOST_BINS, _BINS_IN_ALL = 256, 2**16, 2**21


def bins_for(rows: Floats, exact_rows: int) -> tuple[Bools, int]:
    """Which strata are pooled into bins rather than by distinct forecast, and into how many."""
    bins = int(np.clip(_BINS_IN_ALL // len(rows), _FEWEST_BINS, _MOST_BINS))
    return (rows > bins) & (rows.sum() > exact_rows), bins


def pool(event: Event, units: Units, binned: Bools, bins: int) -> Sums:
    stratum, prob = units.stratum, event.prob
    totals = {
        "weight": units.weighted(np.ones(len(prob))),
        "events": units.weighted(event.happened),
    }
    summary = Sums()
    if binned.any():
        # Bins are even in the arcsine of √p, so finest near 0 and 1.
        cell = np.rint(np.arcsin(np.sqrt(prob)) * ((bins - 1) * 2 / np.pi)).astype(np.intp)
        for name, values in totals.items():
            summary[name] = sum_by(stratum * bins + cell, values, units.size * bins).reshape(
                -1, bins
            )
        exact = ~binned[stratum]
        stratum, prob = stratum[exact], prob[exact]
        totals = {name: values[exact] for name, values in totals.items()}
    frame = pl.DataFrame({"stratum": stratum, "prob": prob + 0.0, **totals})
    summary["exact"] = Keyed.of(frame, ["stratum", "prob"], weight="sum", events="sum")
    return summary


class Pools:
    """Each stratum's pooled forecasts, from the sum of `pool` over the batches."""

    def __init__(self, summary: Sums) -> None:
        self._summary = summary
        exact = summary["exact"].frame()
        self._streams, *self._exact = (column.to_numpy() for column in exact)

    def __getitem__(self, stratum: int) -> Pooled:
        start, stop = np.searchsorted(self._streams, [stratum, stratum + 1])
        if stop > start:
            return Pooled(*(column[start:stop] for column in self._exact))
        weights, events = self._summary["weight"][stratum], self._summary["events"][stratum]
        used = np.flatnonzero(weights)
        values = np.sin(used * np.pi / 2 / (len(weights) - 1)) ** 2
        return Pooled(values, weights[used], events[used])
