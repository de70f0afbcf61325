"""Isotonic regression of binary outcomes on forecasts, and what rests on it.

That is the Brier split, the inductive Venn-Abers predictor (Vovk, Petej and Fedorova 2015), and
the look-up of their steps on many rows. The same pooled forecasts give the areas that measure how
well they rank.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from howsure.maths.threads import CHUNK_VALUES, map_chunks, map_threads, thread_count
from howsure.maths.types import Bools, Floats, Ints

_Blocks = tuple[Ints, Floats, Floats]  # where each block starts, its weight and its events

MOST_STEPS = 10_000

_BUCKETS = 2**14
_RANKED_CELLS, _DRAWN_CELLS = 4096, 400


@dataclass(frozen=True, eq=False)
class Pooled:
    """Distinct forecasts in rising order, each with its total weight and that of its events."""

    values: Floats
    weights: Floats
    events: Floats


@dataclass(frozen=True, eq=False)
class Steps:
    """The level sets of an isotonic fit: first and last forecast, event rate and total weight."""

    first: Floats
    last: Floats
    rate: Floats
    weight: Floats


@dataclass(frozen=True)
class BrierSplit:
    """score = miscalibration − discrimination + uncertainty."""

    score: float
    miscalibration: float
    discrimination: float
    uncertainty: float


def pool_binary(prob: Floats, outcome: NDArray[Any], weights: Floats | None = None) -> Pooled:
    """Pool rows with equal forecasts, which lie in [0, 1]. Rows of weight 0 are left out."""
    if weights is not None:
        kept = weights > 0
        values, position = np.unique(prob[kept], return_inverse=True)
        totals = np.bincount(position, weights[kept]).astype(np.float64)
        events = np.bincount(position, (weights * outcome)[kept]).astype(np.float64)
        return Pooled(values + 0.0, totals, events)  # adding 0 turns −0 into 0
    values, happened = _sorted_rows(prob, outcome)
    changes = values[1:] != values[:-1]
    if changes.all():
        return Pooled(values, np.ones(len(values)), happened.astype(np.float64))
    starts = np.flatnonzero(np.concatenate(([True], changes)))
    totals = np.diff(starts, append=len(values)).astype(np.float64)
    return Pooled(values[starts], totals, np.add.reduceat(happened, starts, dtype=np.float64))


def isotonic_steps(pooled: Pooled) -> Steps:
    """The rising event rates that are closest to the observed ones. Empty bins are left out."""
    values, weights, events = pooled.values, pooled.weights, pooled.events
    if not weights.all():
        kept = weights > 0
        values, weights, events = values[kept], weights[kept], events[kept]

    def blocks(chunk: slice) -> _Blocks:
        starts = np.arange(chunk.start, chunk.stop)
        return _pool_violators(starts, weights[chunk], events[chunk])

    return _join(map_chunks(blocks, len(values)), values)


def split_brier(pooled: Pooled) -> BrierSplit:
    """The CORP split of Dimitriadis, Gneiting and Jordan (2021)."""

    def squared_error(chunk: slice) -> float:
        values, weights, events = pooled.values[chunk], pooled.weights[chunk], pooled.events[chunk]
        return float(
            np.sum(events * np.square(1 - values) + (weights - events) * np.square(values))
        )

    return _split(math.fsum(map_chunks(squared_error, len(pooled.values))), isotonic_steps(pooled))


def split_brier_of_rows(prob: Floats, outcome: NDArray[Any]) -> BrierSplit:
    """`split_brier(pool_binary(prob, outcome))`, in a fraction of the time and memory."""
    values, happened = _sorted_rows(prob, outcome)

    def squared_error(chunk: slice) -> float:
        error = values[chunk] - happened[chunk]
        return float(np.einsum("i,i->", error, error))

    total = math.fsum(map_chunks(squared_error, len(values)))
    return _split(total, _steps_of_sorted(values, happened))


def steps_of_rows(prob: Floats, outcome: NDArray[Any]) -> Steps:
    """`isotonic_steps(pool_binary(prob, outcome))`, likewise."""
    return _steps_of_sorted(*_sorted_rows(prob, outcome))


def _steps_of_sorted(values: Floats, happened: Bools) -> Steps:
    def blocks(chunk: slice) -> _Blocks:
        # The fit can only rise where a non-event is followed by an event. That never happens
        # within a tie, whose events come first, so ties need no pooling of their own.
        flags = happened[chunk]
        starts = np.flatnonzero(np.concatenate(([True], flags[1:] > flags[:-1])))
        ends = np.append(starts[1:], len(flags))
        events = np.diff(np.cumsum(flags, dtype=np.int32)[ends - 1], prepend=0.0)
        return _pool_violators(starts + chunk.start, (ends - starts).astype(np.float64), events)

    return _join(map_chunks(blocks, len(values)), values)


def _sorted_rows(prob: Floats, outcome: NDArray[Any]) -> tuple[Floats, Bools]:
    """Forecasts in rising order with their outcomes, events first among ties.

    Floats that are not negative sort as their bits do, and leave the sign bit spare. Shifting
    it out makes room for the outcome, so values are sorted, which is far faster than indices.
    """
    bits = np.asarray(prob, dtype=np.float64).view(np.uint64)
    keys, happened = np.empty(len(bits), dtype=np.uint64), np.empty(len(bits), dtype=np.bool_)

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
    if len(keys) < 4 * CHUNK_VALUES or thread_count() == 1:
        keys.sort()
        return
    middle = len(keys) // 2
    keys.partition(middle)
    map_threads(np.ndarray.sort, [keys[:middle], keys[middle:]])


def _pool_violators(starts: Ints, weights: Floats, events: Floats) -> _Blocks:
    """Merge neighbours until their rates rise. Any order of merging ends in the same fit."""
    from scipy.optimize import isotonic_regression

    kept = isotonic_regression(events / weights, weights=weights).blocks[:-1]
    return starts[kept], np.add.reduceat(weights, kept), np.add.reduceat(events, kept)


def _join(chunks: list[_Blocks], values: Floats) -> Steps:
    if not chunks:
        return Steps(values, values, values, values)
    starts, weight, events = _pool_violators(*map(np.concatenate, zip(*chunks, strict=True)))
    ends = np.append(starts[1:], len(values))
    return Steps(values[starts], values[ends - 1], events / weight, weight)


def _split(squared_error: float, steps: Steps) -> BrierSplit:
    total = steps.weight.sum()
    score = squared_error / total
    base_rate = np.sum(steps.weight * steps.rate) / total
    recalibrated = np.sum(steps.weight * steps.rate * (1 - steps.rate)) / total
    return BrierSplit(
        score=float(score),
        miscalibration=float(max(score - recalibrated, 0.0)),
        discrimination=float(np.sum(steps.weight * (steps.rate - base_rate) ** 2) / total),
        uncertainty=float(base_rate * (1 - base_rate)),
    )


def upper_steps(pooled: Pooled) -> tuple[Floats, Floats]:
    """Venn-Abers: the isotonic fit at a new forecast x, were it added with the event happening.

    Returns `edges` and `rates`: the fit is `rates[searchsorted(edges, x, "left")]`.

    On the diagram of cumulative events against cumulative weight, that fit is the largest over
    points j left of x, of the least over points k right of it, of the slope from j to k + (1, 1).
    The best k is a corner of the diagram's lower hull, and the best j lies less than one event
    above that hull. Few points are either, so no loop over the rows is needed.
    """
    weight = np.concatenate([[0.0], np.cumsum(pooled.weights)])
    events = np.concatenate([[0.0], np.cumsum(pooled.events)])
    corners = np.append(pooled.values.searchsorted(isotonic_steps(pooled).first), len(weight) - 1)
    above = events - np.interp(weight, weight[corners], events[corners])
    near = np.flatnonzero(above <= 1)
    near_weight, near_events = weight[near], events[near]
    rates = np.ones(len(near))
    for corner, end in zip(corners, near.searchsorted(corners, "right"), strict=True):
        rise, run = events[corner] - near_events[:end] + 1, weight[corner] - near_weight[:end] + 1
        np.minimum(rates[:end], np.maximum.accumulate(rise / run), out=rates[:end])
    # Between two such points the left one is the last j, and a corner at it is no longer a k.
    # The rate there equals that at the left point: the added event pools with what follows.
    rates = np.maximum.accumulate(rates)
    rises = np.flatnonzero(np.diff(rates) > 0) + 1
    if len(rises) > MOST_STEPS:
        rises = np.flatnonzero(np.diff(np.floor(rates * MOST_STEPS)) > 0) + 1
    return pooled.values[near[rises] - 1], rates[np.append(0, rises)]


def lower_steps(pooled: Pooled) -> tuple[Floats, Floats]:
    """Likewise with the event not happening: `rates[searchsorted(edges, x, "right")]`."""
    misses = np.maximum(pooled.weights - pooled.events, 0)
    edges, rates = upper_steps(Pooled(-pooled.values[::-1], pooled.weights[::-1], misses[::-1]))
    return 0.0 - edges[::-1], 1 - rates[::-1]


def through_table(function: Callable[[Floats], Floats], prob: Floats) -> Floats:
    """Exactly `function(prob)`, for a function that rises and is mostly flat.

    A bucket with equal values at both ends needs no search.
    """
    if len(prob) < 4 * _BUCKETS:
        return function(prob)
    ends = function(np.arange(_BUCKETS + 1) / _BUCKETS)
    table = np.append(np.where(ends[:-1] == ends[1:], ends[:-1], np.nan), ends[-1])
    values = np.empty(len(prob))

    def look_up(chunk: slice) -> None:
        found = table.take((prob[chunk] * _BUCKETS).astype(np.intp), out=values[chunk], mode="clip")
        sloped = np.flatnonzero(np.isnan(found))
        found[sloped] = function(prob[chunk][sloped])

    map_chunks(look_up, len(prob))
    return values


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """From the surest rows down: the share of rows so far, and the error among them."""

    share: Floats
    error: Floats


def coarse(pooled: Pooled, cells: int = _RANKED_CELLS) -> Pooled:
    """At most so many runs of neighbouring forecasts, each at its middle one."""
    if len(pooled.values) <= cells:
        return pooled
    edges = np.arange(cells + 1) * len(pooled.values) // cells
    totals = (np.add.reduceat(part, edges[:-1]) for part in (pooled.weights, pooled.events))
    return Pooled(pooled.values[(edges[:-1] + edges[1:]) // 2], *totals)


def likelier(prob: Floats) -> Floats:
    """The probability of the likelier side. Unrounded, 1 − 0.07 would fall short of 0.93."""
    return np.asarray(np.maximum(prob, np.round(1 - prob, 15)))


def mistakes(pooled: Pooled, either_side: bool) -> Pooled:
    """By confidence, with wrong calls as events. The call is the event, or the likelier side."""
    prob, weights, wrong = pooled.values, pooled.weights, pooled.weights - pooled.events
    if not either_side:
        return Pooled(prob, weights, wrong)
    values, position = np.unique(likelier(prob), return_inverse=True)
    wrong = np.where(prob >= 0.5, wrong, pooled.events)
    return Pooled(values, *(np.bincount(position, each).astype(float) for each in (weights, wrong)))


def error_curve(wrong: Pooled) -> ErrorCurve:
    cells = coarse(wrong, _DRAWN_CELLS)
    reached = np.cumsum(cells.weights[::-1])
    return ErrorCurve(reached / reached[-1], np.cumsum(cells.events[::-1]) / reached)


def auroc(pooled: Pooled, cells: Pooled) -> tuple[float, float] | None:
    """The area under the ROC curve, and from its `coarse` cells one row's variance (DeLong).

    Ties count a half. It is None unless both outcomes occur.
    """
    others = np.maximum(cells.weights - cells.events, 0)
    events, rest = float(cells.events.sum()), float(others.sum())
    if min(events, rest) <= 1e-12 * (events + rest):
        return None

    def pairs(chunk: slice) -> tuple[float, float, float]:
        hits = pooled.events[chunk] / events
        misses = (pooled.weights[chunk] - pooled.events[chunk]) / rest
        below = np.cumsum(misses)
        ordered = np.einsum("i,i->", hits, below) - np.einsum("i,i->", hits, misses) / 2
        return ordered, hits.sum(), below[-1]

    hits, misses, rate = cells.events / events, others / rest, events / (events + rest)
    beaten = np.cumsum(misses) - misses / 2
    area = float(hits @ beaten)
    if cells is not pooled:
        area = passed = 0.0
        for ordered, hit, missed in map_chunks(pairs, len(pooled.values)):
            area, passed = area + ordered + hit * passed, passed + missed
    of_events = hits @ (beaten - area) ** 2
    of_others = misses @ (1 - np.cumsum(hits) + hits / 2 - area) ** 2
    return min(max(float(area), 0.0), 1.0), float(of_events / rate + of_others / (1 - rate))


def aurc(wrong: Pooled) -> tuple[float, float]:
    """The area under the error curve, and one row's variance. Tied rows come in any order.

    A wrong row that is reached at the share u adds −log u to it.
    """
    mass, errors = (part[::-1] / wrong.weights.sum() for part in (wrong.weights, wrong.events))
    end = np.cumsum(mass)
    start = np.append(0, end[:-1])
    cost = 1 - np.log(end)  # the mean of −log u over each cell
    cost[1:] -= start[1:] / mass[1:] * np.log1p(mass[1:] / start[1:])
    # A row also pushes back each error that is less sure.
    each = errors / (end - mass / 2)
    eases = np.cumsum(each[::-1])[::-1] - each / 2
    area = errors @ cost
    squares = errors @ (cost - eases) ** 2 + (mass - errors) @ eases**2
    return min(max(float(area), 0.0), 1.0), max(float(squares - (area - mass @ eases) ** 2), 0.0)
