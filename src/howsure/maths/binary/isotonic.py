"""Isotonic regression of 0/1 outcomes on forecasts, and the split of the Brier score by it.

An *event* is an outcome of 1. `Pooled` holds the distinct forecasts in rising order, as `values`,
each with the total `weights` of its rows and that of its `events`.

The fit is by pooling adjacent violators (PAV). The order of pooling does not affect the result, so
chunks of rows are fitted apart, on threads, and their blocks are then pooled again.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from howsure.maths.binary.pooling import Pooled, sort_by_forecast
from howsure.maths.threads import map_chunks
from howsure.maths.types import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Steps:
    """The level sets of an isotonic fit: first and last forecast, event rate and total weight."""

    first: Floats
    last: Floats
    rate: Floats
    weight: Floats

    @property
    def base_rate(self) -> float:
        """The event rate over all the rows."""
        return min(float(np.sum(self.weight * self.rate) / self.weight.sum()), 1.0)


@dataclass(frozen=True)
class BrierSplit:
    """score = miscalibration − discrimination + uncertainty."""

    score: float
    miscalibration: float
    discrimination: float
    uncertainty: float


class _Blocks(NamedTuple):
    """Runs of consecutive forecasts: where each starts, its weight and that of its events."""

    starts: Ints
    weights: Floats
    events: Floats


def isotonic_steps(pooled: Pooled) -> Steps:
    """The rising event rates that are closest to the observed ones, in weighted squared error.

    Forecasts with no weight are left out.
    """
    values, weights, events = pooled.values, pooled.weights, pooled.events
    if not weights.all():
        kept = weights > 0
        values, weights, events = values[kept], weights[kept], events[kept]

    def fit_chunk(chunk: slice) -> _Blocks:
        starts = np.arange(chunk.start, chunk.stop)
        return _pool_adjacent_violators(starts, weights[chunk], events[chunk])

    return _join_chunks(map_chunks(fit_chunk, len(values)), values)


def isotonic_steps_of_rows(prob: Floats, outcome: NDArray[Any]) -> Steps:
    """`isotonic_steps` of unweighted rows. It is faster, and uses less memory, than pooling."""
    return _steps_of_sorted_rows(*sort_by_forecast(prob, outcome))


def _steps_of_sorted_rows(values: Floats, happened: Bools) -> Steps:
    """The isotonic fit of rows in rising order of forecast, with events first among ties."""

    def fit_chunk(chunk: slice) -> _Blocks:
        # The fit can only rise where a non-event is followed by an event, so blocks start there.
        # That never happens within a tie, so tied rows always share a block.
        is_event = happened[chunk]
        starts = np.flatnonzero(np.concatenate(([True], is_event[1:] > is_event[:-1])))
        ends = np.append(starts[1:], len(is_event))
        events_so_far = np.cumsum(is_event, dtype=np.int32)[ends - 1]
        events = np.diff(events_so_far, prepend=0.0)
        sizes = (ends - starts).astype(np.float64)
        return _pool_adjacent_violators(starts + chunk.start, sizes, events)

    return _join_chunks(map_chunks(fit_chunk, len(values)), values)


def _pool_adjacent_violators(starts: Ints, weights: Floats, events: Floats) -> _Blocks:
    """Merge neighbouring blocks until their event rates rise."""
    from scipy.optimize import isotonic_regression

    merged = isotonic_regression(events / weights, weights=weights).blocks[:-1]
    return _Blocks(
        starts[merged], np.add.reduceat(weights, merged), np.add.reduceat(events, merged)
    )


def _join_chunks(chunks: list[_Blocks], values: Floats) -> Steps:
    """The fit to all of the sorted forecasts `values`, from the fits to consecutive chunks."""
    if not chunks:
        return Steps(values, values, values, values)  # all empty
    starts, weights, events = _pool_adjacent_violators(
        np.concatenate([chunk.starts for chunk in chunks]),
        np.concatenate([chunk.weights for chunk in chunks]),
        np.concatenate([chunk.events for chunk in chunks]),
    )
    ends = np.append(starts[1:], len(values))
    return Steps(values[starts], values[ends - 1], events / weights, weights)


def corp_split(score: float, steps: Steps) -> BrierSplit:
    """The CORP split of a mean Brier score (Dimitriadis, Gneiting and Jordan 2021).

    With r the isotonic fit, given by `steps`, and b the base rate:

        miscalibration = score − Brier(r)
        discrimination = Brier(b) − Brier(r) = the mean of (r − b)²
        uncertainty    = Brier(b) = b(1 − b)
    """
    total_weight, base_rate = steps.weight.sum(), steps.base_rate
    recalibrated_score = np.sum(steps.weight * steps.rate * (1 - steps.rate)) / total_weight
    return BrierSplit(
        score=float(score),
        miscalibration=float(max(score - recalibrated_score, 0.0)),
        discrimination=float(np.sum(steps.weight * (steps.rate - base_rate) ** 2) / total_weight),
        uncertainty=float(base_rate * (1 - base_rate)),
    )


def split_brier(pooled: Pooled) -> BrierSplit:
    """The Brier score of pooled forecasts, with its `corp_split`."""

    def squared_error(chunk: slice) -> float:
        prob, events = pooled.values[chunk], pooled.events[chunk]
        non_events = pooled.weights[chunk] - events
        return float(np.sum(events * np.square(1 - prob) + non_events * np.square(prob)))

    total_error = math.fsum(map_chunks(squared_error, len(pooled.values)))
    steps = isotonic_steps(pooled)
    return corp_split(total_error / steps.weight.sum(), steps)


def split_brier_of_rows(prob: Floats, outcome: NDArray[Any]) -> BrierSplit:
    """`split_brier` of unweighted rows. It is faster, and uses less memory, than pooling."""
    values, happened = sort_by_forecast(prob, outcome)

    def squared_error(chunk: slice) -> float:
        error = values[chunk] - happened[chunk]
        return float(np.einsum("i,i->", error, error))

    total_error = math.fsum(map_chunks(squared_error, len(values)))
    return corp_split(total_error / len(values), _steps_of_sorted_rows(values, happened))
