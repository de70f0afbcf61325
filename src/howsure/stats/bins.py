"""Bins of a forecast's probability, centre or spread, and the ranges of bins that are tested.

Calibration is tested within ranges, since errors in opposite directions can cancel over all the
rows. A stratum is the rows that are judged together: one model's, in the whole table or in a group.
`stratum` holds each row's number, and `size` is how many strata there are.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.sum_index import for_each_row, sum_by
from howsure.stats.sums import Additive, Moments, ratio


@dataclass(frozen=True, eq=False)
class BinRanges:
    """Runs of neighbouring bins. Range i runs from bin `start[i]` to just before `stop[i]`."""

    start: Ints
    stop: Ints

    @classmethod
    def of(cls, spans: Iterable[tuple[int, int]]) -> Self:
        return cls(*np.array(sorted(set(spans))).T)

    def __len__(self) -> int:
        return len(self.start)

    def index(self, start: int, stop: int) -> int:
        return int(np.flatnonzero((self.start == start) & (self.stop == stop))[0])

    @cached_property
    def matrix(self) -> Floats:
        """(bins, ranges): 1 where the range holds the bin."""
        bins = np.arange(self.stop.max())[:, None]
        return ((bins >= self.start) & (bins < self.stop)).astype(np.float64)

    def distinct(self, occupied: Bools) -> Bools:
        """Which ranges to test: of those that hold the same occupied bins, only the narrowest.

        Copies would be one test counted several times. `occupied` is (strata, bins), and marks the
        bins that have rows. The result is (strata, ranges).
        """
        size = occupied.shape[1] + 1
        occupied_before = np.pad(occupied.cumsum(axis=1), ((0, 0), (1, 0)))
        start, stop = occupied_before[:, self.start], occupied_before[:, self.stop]
        contents = (start * size + stop) * size
        order = np.argsort(contents + (self.stop - self.start), axis=1, kind="stable")
        first_of_its_kind = np.diff(np.take_along_axis(contents, order, 1), axis=1, prepend=-1) > 0
        chosen = np.zeros_like(first_of_its_kind)
        np.put_along_axis(chosen, order, first_of_its_kind, axis=1)
        return np.asarray(chosen & (stop > start))


# Probabilities: tenths, and finer toward 0 and 1, for rare events and confident classifiers.
_LOWER_EDGES = np.array([0, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4])
PROBABILITY_EDGES = np.round(np.concatenate([_LOWER_EDGES, [0.5], 1 - _LOWER_EDGES[::-1]]), 3)
PROBABILITY_BINS = len(PROBABILITY_EDGES) - 1
_TENTHS = [i for i, edge in enumerate(PROBABILITY_EDGES) if round(edge * 10, 6).is_integer()]
# Every run of tenths, every run from either end, and every bin.
PROBABILITY_RANGES = BinRanges.of(
    [(start, stop) for start in _TENTHS for stop in _TENTHS if start < stop]
    + [
        span
        for edge in range(1, PROBABILITY_BINS)
        for span in ((0, edge), (edge, PROBABILITY_BINS), (edge, edge + 1))
    ]
)
_BIN_OF_THOUSANDTH = np.searchsorted(PROBABILITY_EDGES, (np.arange(1000) + 0.5) / 1000) - 1


def probability_bin(prob: Floats) -> Ints:
    """Each probability's bin among the `PROBABILITY_EDGES`.

    A value on an edge joins the bin further from 0.5, even where float32 has moved it.
    """
    thousandths = (prob - 0.5) * (1000 * (1 + 2e-7)) + 500
    return _BIN_OF_THOUSANDTH.take(thousandths.astype(np.intp), mode="clip")


# Where probabilities crowd into a few of those bins, they are also cut at their own deciles. These
# are read from a histogram whose cells are even in √p − √(1 − p), and so finest near 0 and 1.
_HISTOGRAM_CELLS = 4095
_CROWDED = 0.2  # a share of the rows in one bin, past which a fault can hide within it
_CELL_ENDS = np.linspace(-1, 1, _HISTOGRAM_CELLS + 1)[1:]
_CELL_ENDS = (1 + _CELL_ENDS * np.sqrt(2 - _CELL_ENDS**2)) / 2
_BIN_OF_DECILE = np.array([*_TENTHS[:9], PROBABILITY_BINS - 1])


def probability_histogram(prob: Floats, stratum: Ints, size: int) -> Floats:
    """The rows in each cell of a fine histogram of the probabilities, shaped (strata, cells).

    Histograms add over batches, so deciles can be read from them after one pass.
    """
    position = (np.sqrt(prob) - np.sqrt(1 - prob) + 1) * (_HISTOGRAM_CELLS / 2)
    cell = np.minimum(position.astype(np.intp), _HISTOGRAM_CELLS - 1)
    return sum_by(stratum * _HISTOGRAM_CELLS + cell, None, size * _HISTOGRAM_CELLS).reshape(
        size, -1
    )


def crowded_deciles(histogram: Floats) -> Floats | None:
    """The deciles of each stratum's probabilities, where over a fifth lie in one fixed bin.

    They give finer ranges, since a fault can hide within a crowded bin. They are shaped (strata,
    9), and rounded to three digits of their distance from 0 or 1. They are infinite for a stratum
    with no crowded bin, and None if no stratum has one.
    """
    shares = ratio(histogram, histogram.sum(axis=1, keepdims=True))
    first_cells = np.flatnonzero(np.diff(probability_bin(_CELL_ENDS), prepend=-1))
    crowded = np.add.reduceat(shares, first_cells, axis=1).max(axis=1, keepdims=True) > _CROWDED
    if not crowded.any():
        return None
    reached = shares.cumsum(axis=1)[:, :, None] >= np.arange(1, 10) / 10 - 1e-9
    deciles = _CELL_ENDS[reached.argmax(axis=1)]
    nearer = np.clip(np.minimum(deciles, 1 - deciles), 1e-9, None)
    step = 10 ** (np.floor(np.log10(nearer)) - 2)
    return np.where(crowded, np.round(np.rint(deciles / step) * step, 12), np.inf)


def decile_bin(prob: Floats, stratum: Ints, deciles: Floats) -> Ints:
    """Each row's tenth of its stratum, as a bin within the same tenth of the fixed bins.

    So the fixed ranges serve as runs of deciles too. A value on a decile joins the lower tenth.
    """
    return _BIN_OF_DECILE[value_bin(prob, stratum, deciles * (1 + 2e-7))]


# A centre or a spread is cut at so many standard deviations from its mean: of the values, and of
# the logs of their sizes, which suit skewed values and ignore an outlier. Each is a little off a
# round figure, so that no tied value lies on a cut.
_CUTS = np.array([-1.65, -0.85, 0.0, 0.85, 1.65]) + 1e-3
_LOG_CUTS_OF_ONE_SIGN = np.array([-1.65, -1.1, -0.45, 0.45, 1.1, 1.65]) + 1e-3
_LOG_CUTS_OF_BOTH_SIGNS, _SIGNS = np.tile([-0.5, 0.4, 0.9], 2) + 1e-3, np.repeat([-1, 1], 3)
VALUE_BINS = len(_CUTS) + len(_LOG_CUTS_OF_ONE_SIGN) + 1
# Every run from either end, and every pair of bins.
VALUE_RANGES = BinRanges.of(
    [span for cut in range(1, VALUE_BINS) for span in ((0, cut), (cut, VALUE_BINS))]
    + [(start, start + 2) for start in range(VALUE_BINS - 1)]
)


@dataclass(frozen=True, eq=False)
class ValueMoments(Additive):
    """Each stratum's moments of some values, and of the logs of the sizes of those that are not 0.

    Unlike quantiles, moments add over batches, so cuts can be placed after one pass.
    """

    values: Moments
    logs: Moments

    @classmethod
    def of(cls, stratum: Ints, values: Floats, size: int) -> Self:
        nonzero = slice(None) if values.all() else np.flatnonzero(values)
        logs = Moments.of(stratum[nonzero], np.log(np.abs(values[nonzero])), None, size)
        return cls(Moments.of(stratum, values, None, size), logs)

    def cuts(self) -> Floats:
        """The edges of each stratum's bins, rising, shaped (strata, VALUE_BINS − 1).

        They stand in for quantiles: some lie at fixed standard deviations from the mean of the
        values, and the others from that of log|value|. All are infinite where the values hardly
        vary. `least` and `most` are the values' minimum and maximum.
        """
        values, logs, sd = self.values, self.logs, self.values.sd()
        both_signs = ((values.least < 0) & (values.most > 0))[:, None]
        signs = np.where(both_signs, _SIGNS, np.where(values.most > 0, 1, -1)[:, None])
        # Where all have one size, the cuts must still part it from 0.
        log_sd = np.maximum(logs.sd(), 1e-5)[:, None]
        log_offsets = log_sd * np.where(both_signs, _LOG_CUTS_OF_BOTH_SIGNS, _LOG_CUTS_OF_ONE_SIGN)
        from_logs = signs * np.exp(np.minimum(logs.mean[:, None] + log_offsets, 700))
        cuts = np.hstack([values.mean[:, None] + sd[:, None] * _CUTS, from_logs])
        varies = sd > 1e-6 * np.abs(values.mean)
        return np.where(varies[:, None], np.sort(cuts, axis=1), np.inf)


def value_bin(values: Floats, stratum: Ints, cuts: Floats) -> Ints:
    """Each value's bin: how many of its stratum's (strata, cuts) `cuts` it exceeds."""
    bins = np.zeros(len(values), dtype=np.uint8)
    for cut in cuts.T:
        bins += values > for_each_row(cut, stratum)
    return bins.astype(np.intp)
