"""How far apart in time rows can move together, and the variance of a total that allows for it.

If each forecast is right given what was known, errors can be correlated only while an earlier
outcome is still unknown. That length of time is the overlap. A longer swing is a fault of the
forecasts, and is not allowed for. A stratum is the rows that are judged together, and a block is
one of up to 20 contiguous periods with about equal rows. Arrays are shaped (strata, times), or
(strata, blocks).
"""

from functools import cache

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.sums import ratio
from howsure.stats.time.blocks import BLOCKS

# The overlap, in blocks, where neighbouring blocks correlate. It is a constant, so that a drift
# cannot lengthen it and hide itself.
_OVERLAP_OF_LINKED_BLOCKS = 3.0
_MOST_SHARE_ESTIMATED = 0.25  # of the blocks: an overlap that is only estimated leaves 4 df
_FEWEST_TO_REGRESS = 11  # totals, from which the forecast's own part is taken out of them
_VARIANCE_MISSED = 0.3  # as a share: the cosines that are kept reach past the flat of the spectrum


def deviations(totals: Floats, weight: Floats) -> Floats:
    """Each of a stratum's totals, less its weight times the stratum's mean."""
    centred = totals - weight * ratio(totals.sum(axis=1), weight.sum(axis=1))[:, None]
    centred[np.abs(centred) < 1e-9 * np.abs(totals)] = 0  # rounding error
    return np.asarray(centred)


def residuals(totals: Floats, weight: Floats, forecasts: Floats | None = None) -> Floats:
    """The series in which to look for autocorrelation: the totals' deviations, over √weight.

    Given the totals of the `forecasts`, a regression on them is taken out first. Otherwise a steady
    fault in forecasts that move slowly would look like correlated outcomes.
    """
    series = deviations(totals, weight)
    if forecasts is not None:
        regressor = deviations(forecasts, weight)
        slope = ratio((series * regressor).sum(axis=1), (regressor**2).sum(axis=1))
        enough = (weight > 0).sum(axis=1) >= _FEWEST_TO_REGRESS
        series = series - regressor * np.where(enough, slope, 0)[:, None]
    return ratio(series, np.sqrt(weight))


def is_linked(series: Floats, count: Ints) -> Bools:
    """Whether neighbours correlate, at the 5% level. Each series fills its first `count` places.

    The lag-1 correlation of k independent, centred values has mean −1/k and standard error 1/√k.
    """
    with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
        lag_one = ratio((series[:, 1:] * series[:, :-1]).sum(axis=1), (series**2).sum(axis=1))
    return np.asarray(lag_one > ratio(1.645 * np.sqrt(count) - 1, count))


def lagged_products(series: Floats) -> Floats:
    """(strata, lags): the sum of each value times the one so many steps before it, by FFT."""
    size = next_fast_len(2 * series.shape[1], real=True)
    return np.asarray(irfft(np.abs(rfft(series, size)) ** 2, size)[:, : series.shape[1] + 1])


def correlation_length(series: Floats, count: Ints) -> Ints:
    """For how many steps each series stays correlated; 0 if its neighbours do not correlate.

    It is 1.5 × the first lag at which the autocorrelation falls to two standard errors, 2/√count.
    """
    length, linked = np.zeros(len(series), dtype=np.intp), is_linked(series, count)
    if linked.any():
        autocovariances = lagged_products(series[linked])
        chance = autocovariances[:, :1] * 2 / np.sqrt(count[linked, None])
        length[linked] = np.ceil(1.5 * (autocovariances <= chance).argmax(axis=1))
    return length


def overlap_of_blocks(series: Floats, blocks: Ints, at_least: Floats | float = 0.0) -> Floats:
    """An estimate of the overlap, in blocks, from the `residuals` of so many blocks of time."""
    overlap = np.where(is_linked(series, blocks), _OVERLAP_OF_LINKED_BLOCKS, 0.0)
    return at_most_estimated(np.maximum(overlap, at_least), blocks)


def at_most_estimated(overlap: Floats, blocks: Ints) -> Floats:
    """An estimated overlap, cut to a quarter of the blocks."""
    return np.asarray(np.minimum(overlap, _MOST_SHARE_ESTIMATED * blocks))


def pending_times(starts: Floats, ends: Floats, has_rows: Bools, delay: float) -> Ints:
    """For each stratum, the most earlier times whose outcomes are unknown at one of its times.

    An outcome is known `delay` after its time. A time may be a short period, from its start to its
    end. Only the times that a stratum `has_rows` in count.
    """
    known = np.searchsorted(ends, starts - delay, side="right")
    before = np.pad(has_rows.cumsum(axis=1), ((0, 0), (1, 0)))
    return np.asarray(((before[:, :-1] - before[:, known]) * has_rows).max(axis=1).clip(0))


def overlap_of_delay(pending: Ints, blocks: Ints, times: Ints) -> Floats:
    """The overlap, in blocks, that a known delay implies.

    It is hB/T for B blocks of T times, where h is 1 + the `pending_times`; or 0 if none is pending.
    """
    return np.asarray(np.where(pending > 0, pending + 1, 0) * ratio(blocks, times))


def cosine_count(blocks: Ints, overlap: Floats) -> Ints:
    """How many cosines over B blocks are slower than an overlap of L blocks: min(B − 1, ⌊B/L⌋)."""
    slower = np.floor(blocks / np.maximum(overlap, 1) + 1e-9).astype(np.intp)
    return np.asarray(np.clip(slower, 0, np.maximum(blocks - 1, 0)))


def long_run_squares(centred: Floats, blocks: Ints, overlap: Floats) -> Floats:
    """What the sum of squares of centred block totals would be, were the blocks independent.

    `centred` is (strata, blocks, columns), with each stratum's B blocks first. It is (B − 1) × the
    mean square of the totals' slowest orthonormal cosine (DCT-II) coefficients: the equal-weighted
    cosine estimator of a long-run variance. With no overlap it is the plain sum of squares.
    """
    squares, kept = (centred**2).sum(axis=1), cosine_count(blocks, overlap)
    if len(some := np.flatnonzero(kept < blocks - 1)):
        slow = _cosines()[blocks[some]] * (np.arange(BLOCKS - 1) < kept[some, None])[:, :, None]
        mean_square = ratio(((slow @ centred[some]) ** 2).sum(axis=1), kept[some, None])
        squares[some] = (blocks[some, None] - 1) * mean_square
    return np.asarray(squares * (1 + _VARIANCE_MISSED * np.minimum(overlap, 1))[:, None])


@cache
def _cosines() -> Floats:
    """For each number of blocks B, the (frequencies, blocks) basis √(2/B) cos(πj(b + ½)/B)."""
    count, frequency, block = np.ogrid[: BLOCKS + 1, 1:BLOCKS, :BLOCKS]
    size = np.maximum(count, 1)
    cosine = np.sqrt(2 / size) * np.cos(np.pi * frequency * (block + 0.5) / size)
    return np.where((block < count) & (frequency < count), cosine, 0.0)
