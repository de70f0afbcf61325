"""Summaries of a sample: its effective size, its weighted quantiles and its ranks."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from howsure.maths.types import Floats, Ints


def effective_count(weights: Floats) -> float:
    """Kish's effective sample size, (Σw)² / Σw².

    A mean under these weights is as precise as a plain mean of that many rows.

    >>> effective_count(np.array([1.0, 1.0, 4.0]))
    2.0
    """
    relative = weights / weights.max()  # keeps the squares in range
    return snap_to_whole(relative.sum() ** 2 / np.square(relative).sum())


def as_counts(weights: Floats) -> Floats:
    """Frequency weights. Whole numbers stay; others are scaled to sum to the effective size."""
    if np.array_equal(weights, np.rint(weights)) and weights.sum() < 2**53:
        return weights
    counts: Floats = weights / weights.sum() * effective_count(weights)
    return counts


def snap_to_whole(count: float) -> float:
    """The nearest whole number, if only rounding error separates `count` from it; else `count`.

    >>> snap_to_whole(8.999999999999998), snap_to_whole(8.5)
    (9.0, 8.5)
    """
    whole = round(count)
    return float(whole if abs(count - whole) <= 1e-12 * whole else count)


def weighted_quantiles(values: Floats, weights: Floats, levels: Sequence[float]) -> Floats:
    """For each level, the smallest value with at least that share of the weight at or below it."""
    order = np.argsort(values)
    return quantiles_of_sorted(values[order], weights[order], levels)


def quantiles_of_sorted(values: Floats, weights: Floats, levels: Sequence[float]) -> Floats:
    """`weighted_quantiles`, for values that are already in rising order."""
    cdf = np.cumsum(weights) / weights.sum()
    rounding = 1e-12  # a CDF that falls short of a level by this little has reached it
    return np.asarray(values[np.searchsorted(cdf, np.asarray(levels) - rounding)])


def evenly_spaced(rows: int, most: int) -> slice:
    """A systematic sample: every k-th of `rows` rows, for the least k that takes at most `most`."""
    return slice(None, None, math.ceil(rows / most))


def fractional_ranks(values: Floats) -> Floats:
    """Mid-ranks on (0, 1): the share of rows with a lower value, plus half the share that tie.

    >>> fractional_ranks(np.array([5.0, 1.0, 5.0, 9.0]))
    array([0.5  , 0.125, 0.5  , 0.875])
    """
    _, codes = np.unique(values, return_inverse=True)
    return fractional_ranks_of_codes(codes)


def fractional_ranks_of_codes(codes: Ints) -> Floats:
    """`fractional_ranks`, for small whole numbers from 0 up, which need no sort."""
    counts = np.bincount(codes)
    rank_of_code = (np.cumsum(counts) - counts / 2) / len(codes)
    return np.asarray(rank_of_code[codes])


def sort_keys(first: Floats | Ints, second: Floats) -> NDArray[np.complex128]:
    """Pairs as complex numbers, which NumPy orders by `first` and then by `second`.

    So one `searchsorted` can look up several columns' values, each among its own column's edges.

    >>> edges = sort_keys(np.array([0, 0, 1, 1]), np.array([5.0, 9.0, 2.0, 3.0]))
    >>> edges.searchsorted(sort_keys(np.array([0, 1]), np.array([7.0, 2.5]))).tolist()
    [1, 3]
    """
    keys = np.empty(second.shape, np.complex128)
    keys.real, keys.imag = first, second  # a product with i would turn an infinity into NaN
    return keys
