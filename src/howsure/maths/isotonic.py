"""Isotonic regression of binary outcomes on forecasts, and the Brier split that rests on it."""

from dataclasses import dataclass

import numpy as np

from howsure.maths.types import Floats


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


def pool_binary(prob: Floats, outcome: Floats, weights: Floats | None = None) -> Pooled:
    """Pool rows with equal forecasts, which lie in [0, 1]. Rows of weight 0 are left out."""
    if weights is not None:
        kept = weights > 0
        values, position = np.unique(prob[kept], return_inverse=True)
        totals = np.bincount(position, weights[kept]).astype(np.float64)
        events = np.bincount(position, (weights * outcome)[kept]).astype(np.float64)
        return Pooled(values + 0.0, totals, events)
    keys = prob.view(np.uint64) << np.uint64(1)
    keys |= outcome == 0
    keys.sort()
    events = 1.0 - (keys & np.uint64(1))
    keys >>= np.uint64(1)
    values = keys.view(np.float64)
    changes = keys[1:] != keys[:-1]
    if changes.all():
        return Pooled(values, np.ones(len(values)), events)
    starts = np.flatnonzero(np.concatenate(([True], changes)))
    totals = np.diff(starts, append=len(values)).astype(np.float64)
    return Pooled(values[starts], totals, np.add.reduceat(events, starts))


def isotonic_steps(pooled: Pooled) -> Steps:
    """The non-decreasing event rates closest to the observed ones. Empty bins are left out."""
    from scipy.optimize import isotonic_regression

    values, weights, events = pooled.values, pooled.weights, pooled.events
    if not weights.all():
        kept = weights > 0
        values, weights, events = values[kept], weights[kept], events[kept]
    edges = isotonic_regression(events / weights, weights=weights).blocks
    weight = np.add.reduceat(weights, edges[:-1])
    rate = np.add.reduceat(events, edges[:-1]) / weight
    return Steps(values[edges[:-1]], values[edges[1:] - 1], rate, weight)


def split_brier(pooled: Pooled) -> BrierSplit:
    """The CORP split of Dimitriadis, Gneiting and Jordan (2021)."""
    steps = isotonic_steps(pooled)
    values, events = pooled.values, pooled.events
    total = steps.weight.sum()
    score = np.sum(events * (1 - values) ** 2 + (pooled.weights - events) * values**2) / total
    base_rate = np.sum(steps.weight * steps.rate) / total
    recalibrated = np.sum(steps.weight * steps.rate * (1 - steps.rate)) / total
    return BrierSplit(
        score=float(score),
        miscalibration=float(max(score - recalibrated, 0.0)),
        discrimination=float(np.sum(steps.weight * (steps.rate - base_rate) ** 2) / total),
        uncertainty=float(base_rate * (1 - base_rate)),
    )
