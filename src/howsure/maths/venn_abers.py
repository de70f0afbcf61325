"""The inductive Venn-Abers predictor (Vovk, Petej and Fedorova 2015), as step functions."""

import numpy as np

from howsure.maths.isotonic import Pooled, isotonic_steps
from howsure.maths.types import Floats

MOST_STEPS = 10_000


def upper_steps(pooled: Pooled) -> tuple[Floats, Floats]:
    """The isotonic fit at a new forecast x, were it added with the event happening.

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
