"""The inductive Venn-Abers predictor (Vovk, Petej and Fedorova 2015).

For a new forecast x it gives two probabilities. The *upper* one is the isotonic regression at x,
had the calibration rows included one more row at x whose outcome was 1. For the *lower* one, that
outcome is 0. Both are rising step functions of x, which are worked out once for every x.

`Pooled` holds the calibration rows' distinct forecasts in rising order, as `values`, each with the
total `weights` of its rows and that of its `events`, the rows whose outcome is 1.
"""

from collections.abc import Callable

import numpy as np

from howsure.maths.binary.isotonic import isotonic_steps
from howsure.maths.binary.pooling import Pooled
from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats

MOST_STEPS = 10_000  # more would resolve finer probabilities, in larger saved files
_BUCKETS = 2**14  # more would leave fewer rows to search for, but make a table slower to build


def venn_abers_upper(pooled: Pooled) -> tuple[Floats, Floats]:
    """The upper probability as a step function: at x, `rates[searchsorted(edges, x, "left")]`.

    Draw cumulative events against cumulative weight. The isotonic fit is the slope of that
    diagram's greatest convex minorant. The added row moves each point right of x by (1, 1), so

        upper(x) = max over points j left of x, of min over points k right of x, of
                   (events[k] − events[j] + 1) / (weight[k] − weight[j] + 1).

    The best k is a corner of the minorant, and the best j lies at most one event above it. Few
    points are either, so no loop over the rows is needed.
    """
    weight = np.concatenate([[0.0], np.cumsum(pooled.weights)])
    events = np.concatenate([[0.0], np.cumsum(pooled.events)])
    step_starts = pooled.values.searchsorted(isotonic_steps(pooled).first)
    corners = np.append(step_starts, len(weight) - 1)
    minorant = np.interp(weight, weight[corners], events[corners])
    candidates = np.flatnonzero(events - minorant <= 1)  # the points that can be the best j
    candidate_weight, candidate_events = weight[candidates], events[candidates]

    # For an x at each candidate: the least, over corners, of the steepest slope to that corner.
    rates = np.ones(len(candidates))
    counts = candidates.searchsorted(corners, "right").tolist()
    moved_corners = zip(weight[corners] + 1, events[corners] + 1, counts, strict=True)
    for corner_weight, corner_events, count in moved_corners:
        slopes = corner_events - candidate_events[:count]
        slopes /= corner_weight - candidate_weight[:count]
        np.minimum(rates[:count], np.maximum.accumulate(slopes), out=rates[:count])
    rates = np.maximum.accumulate(rates)

    # Between two candidates the rate is that of the left one, since the added event pools with the
    # rows that follow it. So the function can only step up at a candidate.
    jumps = np.flatnonzero(np.diff(rates) > 0) + 1
    if len(jumps) > MOST_STEPS:
        jumps = np.flatnonzero(np.diff(np.floor(rates * MOST_STEPS)) > 0) + 1
    return pooled.values[candidates[jumps] - 1], rates[np.append(0, jumps)]


def venn_abers_lower(pooled: Pooled) -> tuple[Floats, Floats]:
    """The lower probability as a step function: at x, `rates[searchsorted(edges, x, "right")]`.

    By symmetry, it is 1 − the upper probability of the opposite outcome, at −x.
    """
    non_events = np.maximum(pooled.weights - pooled.events, 0)
    mirrored = Pooled(-pooled.values[::-1], pooled.weights[::-1], non_events[::-1])
    edges, rates = venn_abers_upper(mirrored)
    return 0.0 - edges[::-1], 1 - rates[::-1]


def evaluate_by_table(function: Callable[[Floats], Floats], prob: Floats) -> Floats:
    """Exactly `function(prob)`, but faster, for a function on [0, 1] that rises and is mostly flat.

    [0, 1] is cut into equal buckets. Where the function is the same at both ends of a bucket, it
    is constant there and is read from a table. It is called only for the other rows.
    """
    if len(prob) < 4 * _BUCKETS:
        return function(prob)
    at_edges = function(np.arange(_BUCKETS + 1) / _BUCKETS)
    is_flat = at_edges[:-1] == at_edges[1:]
    table = np.append(np.where(is_flat, at_edges[:-1], np.nan), at_edges[-1])
    values = np.empty(len(prob))

    def look_up(chunk: slice) -> None:
        bucket = (prob[chunk] * _BUCKETS).astype(np.intp)
        chunk_values = table.take(bucket, out=values[chunk], mode="clip")
        not_flat = np.flatnonzero(np.isnan(chunk_values))
        chunk_values[not_flat] = function(prob[chunk][not_flat])

    map_chunks(look_up, len(prob))
    return values
