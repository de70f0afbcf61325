"""The ranges of stated probability over which calibration is checked."""

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.summary import Sums
from howsure.text import level_text

# Tenths, and finer toward 0 and 1, where rare events and confident classifiers live.
_LOWER_EDGES = np.array([0, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4])
EDGES = np.round(np.concatenate([_LOWER_EDGES, [0.5], 1 - _LOWER_EDGES[::-1]]), 3)
BINS = len(EDGES) - 1

_TENTHS = [index for index, edge in enumerate(EDGES) if round(edge * 10, 6).is_integer()]
_SPANS = sorted(
    {(first, last) for first in _TENTHS for last in _TENTHS if first < last}
    | {span for i in range(1, BINS) for span in ((0, i), (i, BINS), (i, i + 1))}
)
FIRST, LAST = np.array(_SPANS).T
_BIN = np.arange(BINS)[:, None]
RANGES = ((_BIN >= FIRST) & (_BIN < LAST)).astype(np.float64)
WHOLE = _SPANS.index((0, BINS))

# Where it states 95% or 99% and more, either way; and +1 where a miss is the event happening.
CERTAIN = [_SPANS.index(span) for span in ((0, 5), (0, 3), (BINS - 5, BINS), (BINS - 3, BINS))]
MISS_SIGN = np.array([1.0, 1.0, -1.0, -1.0])

# A value on an edge joins the more confident bin, also when float32 has moved it a little.
_THOUSANDTH = np.searchsorted(EDGES, (np.arange(1000) + 0.5) / 1000) - 1


def bin_of(prob: Floats) -> Ints:
    nudged = (prob - 0.5) * (1000 * (1 + 2e-7)) + 500
    return _THOUSANDTH[np.clip(nudged.astype(np.intp), 0, 999)]


def whole_range(tally: Sums) -> Sums:
    """A tally by bins and ranges, as that of the plain term."""
    products = {name: sums[:, [WHOLE]] for name, sums in tally.items() if isinstance(name, tuple)}
    return Sums(products, v=tally["v"].sum(axis=2, keepdims=True))


def distinct(occupied: Bools) -> Bools:
    """(strata, ranges): one range for each different set of occupied bins, the narrowest."""
    before = np.concatenate([np.zeros((len(occupied), 1), np.intp), occupied.cumsum(axis=1)], 1)
    start, stop = before[:, FIRST], before[:, LAST]
    key = (start * (BINS + 1) + stop) * (BINS + 1)
    order = np.argsort(key + (LAST - FIRST), axis=1, kind="stable")
    first = np.diff(np.take_along_axis(key, order, axis=1), axis=1, prepend=-1) > 0
    chosen = np.zeros_like(first)
    np.put_along_axis(chosen, order, first, axis=1)
    return np.asarray(chosen & (stop > start))


def range_text(index: int) -> str:
    low, high = EDGES[FIRST[index]], EDGES[LAST[index]]
    if low == 0:
        return f"{level_text(high)} or less"
    return (
        f"{level_text(low)} or more"
        if high == 1
        else f"{level_text(low)[:-1]} to {level_text(high)}"
    )
