"""Pooling: rows with equal forecasts are merged into one total of weight and one of events.

An *event* is a row whose 0/1 outcome is 1. Isotonic regression and the measures of ranking need
nothing but these totals.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from howsure.maths.threads import CHUNK_VALUES, map_chunks, map_threads, thread_count
from howsure.maths.types import Bools, Floats

_COARSE_CELLS = 4096  # more would lose less of the order of the forecasts, and take longer


@dataclass(frozen=True, eq=False)
class Pooled:
    """Distinct forecasts in rising order, each with its total weight and that of its events."""

    values: Floats
    weights: Floats
    events: Floats


def pool_binary(prob: Floats, outcome: NDArray[Any], weights: Floats | None = None) -> Pooled:
    """Pool rows with equal forecasts, which are never negative. Rows of weight 0 are left out."""
    if weights is not None:
        kept = weights > 0
        values, position = np.unique(prob[kept], return_inverse=True)
        totals = np.bincount(position, weights[kept]).astype(np.float64)
        events = np.bincount(position, (weights * outcome)[kept]).astype(np.float64)
        return Pooled(values + 0.0, totals, events)  # adding 0 turns −0 into 0
    values, happened = sort_by_forecast(prob, outcome)
    differs_from_previous = values[1:] != values[:-1]
    if differs_from_previous.all():
        return Pooled(values, np.ones(len(values)), happened.astype(np.float64))
    starts = np.flatnonzero(np.concatenate(([True], differs_from_previous)))
    totals = np.diff(starts, append=len(values)).astype(np.float64)
    return Pooled(values[starts], totals, np.add.reduceat(happened, starts, dtype=np.float64))


def coarsened(pooled: Pooled, cells: int = _COARSE_CELLS) -> Pooled:
    """Merge neighbouring forecasts into at most `cells` runs, each at its middle forecast."""
    if len(pooled.values) <= cells:
        return pooled
    edges = np.arange(cells + 1) * len(pooled.values) // cells
    starts, ends = edges[:-1], edges[1:]
    return Pooled(
        values=pooled.values[(starts + ends) // 2],
        weights=np.add.reduceat(pooled.weights, starts),
        events=np.add.reduceat(pooled.events, starts),
    )


def sort_by_forecast(prob: Floats, outcome: NDArray[Any]) -> tuple[Floats, Bools]:
    """The forecasts in rising order, and their outcomes. Among ties, events come first.

    Sorting values is far faster than sorting indices, so each row becomes one integer. Floats that
    are not negative sort as their bits do, and have no use for the sign bit. Shifting that out
    frees the lowest bit, which holds 0 for an event and 1 otherwise.
    """
    bits = np.asarray(prob, dtype=np.float64).view(np.uint64)
    keys = np.empty(len(bits), dtype=np.uint64)
    happened = np.empty(len(bits), dtype=np.bool_)

    def pack(chunk: slice) -> None:
        np.left_shift(bits[chunk], 1, out=keys[chunk])
        keys[chunk] |= outcome[chunk] == 0

    def unpack(chunk: slice) -> None:
        np.equal(keys[chunk].astype(np.uint8) & 1, 0, out=happened[chunk])
        keys[chunk] >>= 1

    map_chunks(pack, len(keys))
    _sort_in_place(keys)
    map_chunks(unpack, len(keys))
    return keys.view(np.float64), happened


def _sort_in_place(keys: NDArray[np.uint64]) -> None:
    """A large array is split at its median, so that two threads can sort a half each."""
    if len(keys) < 4 * CHUNK_VALUES or thread_count() == 1:
        keys.sort()
        return
    middle = len(keys) // 2
    keys.partition(middle)
    map_threads(np.ndarray.sort, [keys[:middle], keys[middle:]])
