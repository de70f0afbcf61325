"""Adjust the weights of the reference (past rows) until its inputs have the new rows' means.

A classifier's weights are noisy, and fall short of a shift that is spread over many features. Much
of a row's expected loss follows from its inputs. So matching them removes that noise and that bias,
as a control variate does, and one set of weights still serves every figure.

An input is a feature, a group or a summary of the forecast. A *term* is a function of one input,
whose mean is matched.
"""

import heapq
import math
from collections.abc import Iterator, Set

import numpy as np

from howsure.data.cases import rows_where
from howsure.estimating.inputs import Input
from howsure.maths.empirical import effective_count, evenly_spaced
from howsure.maths.threads import map_chunks
from howsure.maths.types import Bools, Floats

# The penalty is this many rows over the reference's, up to a limit. A lower one matches more
# closely, with less even weights.
_PENALTY_ROWS, _MOST_PENALTY = 100, 0.1
_MOST_FEATURE_TERMS = 30  # those furthest from matching; more would take longer
_ROWS_FOR_A_TERM = 30  # of the reference; with fewer, more terms would leave it worth little
_MATCHED_LABELS = 5  # of a category
_NEW_ROWS, _ROWS_FOR_QUANTILES = 200_000, 1_000  # more would refine little
_MOST_NEWTON_STEPS = 50


def raked(
    weights: Floats, inputs: list[Input], new_weights: Floats, matched: Bools, spreads: Set[str]
) -> Floats:
    """Weights that sum to 1, under which the terms have about their means in the `matched` rows.

    The numbers named in `spreads` are matched in variance too.
    """
    weights, size = weights / weights.sum(), effective_count(weights)
    rows = rows_where(matched)
    if matched.sum() > _NEW_ROWS:
        random = np.random.default_rng(0)
        rows = np.sort(random.choice(np.flatnonzero(matched), _NEW_ROWS, replace=False))
    target_weights = new_weights[rows] / new_weights[rows].sum()

    def centred_terms(of_forecast: bool) -> Iterator[Floats]:
        """In the reference: each term less its mean in the new rows, in standard deviations."""
        for one in (one for one in inputs if one.of_forecast == of_forecast):
            values = np.concatenate([one.reference, one.new[rows]])
            for term in _terms(one, values, with_spread=one.name in spreads):
                past, new = term[: len(weights)], term[len(weights) :]
                if past_range := np.ptp(past):
                    yield (past - target_weights @ new) / _sd(term, max(past_range, np.ptp(new)))

    count = min(_MOST_FEATURE_TERMS, int(size / _ROWS_FOR_A_TERM))
    of_features = heapq.nlargest(count, centred_terms(False), key=lambda z: abs(weights @ z))
    if not (terms := [*centred_terms(True), *of_features]):
        return np.asarray(weights)
    return entropy_balanced(weights, np.array(terms), min(_PENALTY_ROWS / size, _MOST_PENALTY))


def _sd(values: Floats, size: float) -> float:
    """The standard deviation. It works in units of about their `size`, lest squares underflow."""
    deviations = values - values.mean()
    deviations /= size
    return size * math.sqrt(deviations @ deviations / len(values))


def _terms(one: Input, values: Floats, with_spread: bool) -> Iterator[Floats]:
    """The forecast matters most, so it is matched in shape too: by its rank beyond each quartile.

    Numbers are held to the reference's range, since no weights could match more. A feature's is
    that of its middle 98%, so that a few wild values do not decide.
    """
    is_empty = np.isnan(values)
    if is_empty.any():
        yield is_empty.astype(np.float64)
    known = one.known_in_reference
    if one.labels is not None:
        yield from ((values == code).astype(np.float64) for code in range(_MATCHED_LABELS + 1))
    elif len(known):
        ordered = np.sort(known[evenly_spaced(len(known), _ROWS_FOR_QUANTILES)])
        low, median, high = np.quantile(ordered, [0.01, 0.5, 0.99])
        if one.of_forecast:
            low, high = known.min(), known.max()
            ranks = ordered.searchsorted(values) / len(ordered)
            yield from (np.maximum(ranks - knot, 0) for knot in (0, 0.25, 0.5, 0.75))
        held = np.clip(values, low, high)
        held[is_empty] = median
        yield held
        if with_spread and high > low:
            yield np.square((held - median) / (high - low))


def entropy_balanced(weights: Floats, terms: Floats, penalty: float) -> Floats:
    """The weights ∝ w × exp(z·β) under which the terms z, (terms, rows), have means near 0.

    β minimises log Σ w × exp(z·β) + penalty/2 × ‖β‖², and Newton's method finds it. The gradient of
    the first part is the weighted mean of z, and its Hessian is the weighted covariance.
    """
    coefficients, ridge = np.zeros(len(terms)), penalty * np.eye(len(terms))
    tilted, log_tilt = weights, np.zeros(len(weights))
    for _ in range(_MOST_NEWTON_STEPS):
        means = terms @ tilted
        covariance = _weighted_products(terms, tilted) - np.outer(means, means)
        step = np.linalg.solve(covariance + ridge, means + penalty * coefficients)
        change = step @ terms
        largest_change = np.abs(change).max()
        damping = max(largest_change / 2, 1)  # a longer step could overshoot
        coefficients -= step / damping
        log_tilt -= change / damping
        tilted = weights * np.exp(np.maximum(log_tilt - log_tilt.max(), -100))
        tilted /= tilted.sum()
        if largest_change < 1e-3:
            break
    return tilted


def _weighted_products(terms: Floats, weights: Floats) -> Floats:
    """Σ w z zᵀ over the rows, in chunks that stay in the processor's cache."""

    def of_rows(rows: slice) -> Floats:
        scaled = terms[:, rows] * np.sqrt(weights[rows])
        return scaled @ scaled.T

    return np.asarray(np.sum(map_chunks(of_rows, len(weights), len(terms)), axis=0))
