"""Evaluate a rising, mostly flat function of probabilities on many rows."""

from collections.abc import Callable

import numpy as np

from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats

_BUCKETS = 2**14


def through_table(function: Callable[[Floats], Floats], prob: Floats) -> Floats:
    """Exactly `function(prob)`. A bucket with equal values at both ends needs no search."""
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
