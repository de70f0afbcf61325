"""Ridge regression that chooses its own penalty, and how many of its inputs to use."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from howsure.maths.types import Floats, Ints

_PENALTIES = np.logspace(4, -7, 34)  # for each row, on inputs of variance 1
_ROUNDING = 1e-12  # an input that varies by less, for its size, is a constant
_MOST_LEVERAGE, _TERMS = 0.9, 8
# Plain cross-validation now and then fits noise. This is the factor of Kim and Gu (2004).
_CAUTION = 1.4


class Ridge(NamedTuple):
    """`slopes` are for the leading inputs. `left_out` is each row's fit from the other rows.

    `gain` is the share of the squared error that it saves, against the first of the sizes.
    """

    slopes: Floats
    intercept: float
    left_out: Floats
    gain: float

    @classmethod
    def fit(
        cls,
        inputs: Floats,
        target: Floats,
        counts: Floats,
        sizes: Iterable[int],
        units: Ints | None = None,
    ) -> "Ridge":
        """`inputs` is (inputs, rows). Generalised cross-validation picks one of the `sizes`.

        Rows with the same number in `units` are left out together.
        """
        rows = counts.sum()
        share = counts / rows
        means, mean = inputs @ share, float(target @ share)
        x, y = inputs - means[:, None], target - mean
        weighted = x * share
        gram = weighted @ x.T
        scales = np.sqrt(gram.diagonal())
        scales[scales <= _ROUNDING * np.abs(means)] = np.inf
        gram = gram / scales / scales[:, None]
        moments, variance = weighted @ y / scales, np.square(y) @ share

        def best(size: int) -> tuple[float, Floats, Floats]:
            values, vectors = np.linalg.eigh(gram[:size, :size])
            inverse = 1 / (values + _PENALTIES[:, None])
            explained = (inverse * (2 - values * inverse)) @ np.square(moments[:size] @ vectors)
            free = np.maximum(1 - (1 + _CAUTION * inverse @ values) / rows, 0)
            errors = np.full(len(free), np.inf)
            np.divide(variance - explained, np.square(free), out=errors, where=free > 0)
            return errors.min(), vectors, inverse[errors.argmin()]

        fits = [best(size) for size in sizes]
        error, vectors, inverse = min(fits, key=lambda found: found[0])
        gain = 1 - error / fits[0][0] if 0 < fits[0][0] < np.inf else 0.0
        size = len(inverse)
        rotated = (vectors.T / scales[:size]) @ x[:size]
        along = inverse * (moments[:size] @ vectors)
        slopes, residuals = vectors @ along / scales[:size], y - along @ rotated
        factors = rotated * np.sqrt(inverse / rows)[:, None]  # of the hat matrix
        if units is None:
            residuals /= 1 - np.minimum(1 / rows + np.square(factors).sum(axis=0), _MOST_LEVERAGE)
        else:
            residuals = _without_own_unit(residuals, factors, counts, units)
        return cls(slopes, mean - float(slopes @ means[:size]), target - residuals, gain)


def _without_own_unit(residuals: Floats, factors: Floats, counts: Floats, units: Ints) -> Floats:
    """(I − H)⁻¹ × residuals, as a series, where H is the hat matrix within units."""
    from scipy.sparse import csr_array

    totals, found = csr_array((counts, (units, np.arange(len(units))))), residuals
    rows = np.ascontiguousarray(factors.T)
    for _ in range(_TERMS):
        found = residuals + np.einsum("ij,ij->i", rows, (totals @ (rows * found[:, None]))[units])
    return found
