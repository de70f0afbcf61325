"""Ridge regression that chooses its own penalty, and how many of its inputs to use."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from howsure.maths.types import Floats

_PENALTIES = np.logspace(4, -7, 34)  # for each row, on inputs of variance 1
_ROUNDING = 1e-12  # an input that varies by less, for its size, is a constant
_MOST_LEVERAGE = 0.9
# Plain cross-validation now and then fits noise. This is the factor of Kim and Gu (2004).
_CAUTION = 1.4


class Ridge(NamedTuple):
    """`slopes` are for the leading inputs. `left_out` is each row's fit from the other rows."""

    slopes: Floats
    intercept: float
    left_out: Floats

    @classmethod
    def fit(cls, inputs: Floats, target: Floats, counts: Floats, sizes: Iterable[int]) -> "Ridge":
        """`inputs` is (inputs, rows). Generalised cross-validation picks one of the `sizes`."""
        rows = counts.sum()
        share = counts / rows
        means, mean = inputs @ share, float(target @ share)
        x, y = inputs - means[:, None], target - mean
        scales = np.sqrt(np.square(x) @ share)
        scales[scales <= _ROUNDING * np.abs(means)] = np.inf
        x /= scales[:, None]
        weighted = x * share
        gram, moments, variance = weighted @ x.T, weighted @ y, np.square(y) @ share

        def best(size: int) -> tuple[float, Floats, Floats]:
            values, vectors = np.linalg.eigh(gram[:size, :size])
            inverse = 1 / (values + _PENALTIES[:, None])
            explained = (inverse * (2 - values * inverse)) @ np.square(moments[:size] @ vectors)
            free = np.maximum(1 - (1 + _CAUTION * inverse @ values) / rows, 0)
            errors = np.full(len(free), np.inf)
            np.divide(variance - explained, np.square(free), out=errors, where=free > 0)
            return errors.min(), vectors, inverse[errors.argmin()]

        _, vectors, inverse = min(map(best, sizes), key=lambda found: found[0])
        size = len(inverse)
        rotated, along = vectors.T @ x[:size], inverse * (moments[:size] @ vectors)
        leverage = np.minimum((1 + inverse @ np.square(rotated)) / rows, _MOST_LEVERAGE)
        slopes = vectors @ along / scales[:size]
        left_out = target - (y - along @ rotated) / (1 - leverage)
        return cls(slopes, mean - float(slopes @ means[:size]), left_out)
