"""The empirical copula of residuals, for drawing several outputs with the right dependence.

An *output* is one of several quantities that are forecast for each row.
"""

from dataclasses import dataclass

import numpy as np

from howsure.maths.empirical import as_counts
from howsure.maths.types import Floats, Ints

MAX_DEPENDENCE_ROWS = 5_000  # more would keep finer dependence, in larger saved files


@dataclass(frozen=True, eq=False)
class Dependence:
    """An empirical copula: `ranks` is (rows, outputs), each column a permutation of 0..rows − 1."""

    ranks: Ints


def fit_dependence(z: Floats, weights: Floats | None = None) -> Dependence:
    """The empirical copula of residuals z (rows, outputs): their ranks within each output.

    With weights or many rows, they are those of a systematic sample, in proportion to weight,
    along the order of the first output.
    """
    if z.shape[1] == 1:
        return Dependence(np.zeros((1, 1), dtype=np.intp))
    order = np.argsort(z[:, 0])
    if not np.diff(z[order, 0]).all():
        order = np.lexsort(z.T[::-1])  # ties must not let the order of rows matter
    counts = np.ones(len(z)) if weights is None else as_counts(weights)[order]
    cumulative = np.cumsum(counts)
    size = min(round(cumulative[-1]), MAX_DEPENDENCE_ROWS)
    sampling_points = (np.arange(size) + 0.5) * cumulative[-1] / size
    sample = z[order[np.searchsorted(cumulative, sampling_points)]]
    # Ties broken by position would rise together in every output and look like dependence.
    tie_breaks = np.random.default_rng(0).random(sample.shape)
    order_by_output = np.lexsort((tie_breaks, sample), axis=0)
    return Dependence(ranks=np.argsort(order_by_output, axis=0))


def draw_uniforms(
    dependence: Dependence, shape: tuple[int, ...], rng: np.random.Generator
) -> Floats:
    """Draws from the copula, shaped (*shape, outputs), strictly between 0 and 1.

    A draw picks one of the n stored rows, and gives (rank + U) / n for each output, where the U
    are independent and uniform. So every margin is exactly uniform.
    """
    rows, outputs = dependence.ranks.shape
    u = rng.random((*shape, outputs))
    if rows > 1:
        u += dependence.ranks[rng.integers(rows, size=shape)]
        u /= rows
    return np.clip(u, 2.0**-53, 1 - 2.0**-53, out=u)
