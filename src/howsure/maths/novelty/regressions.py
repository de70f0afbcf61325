"""A sparse linear regression of each numeric feature on a few others, called its *parents*.

A row with a large residual breaks a usual relation among its features, and so is unusual.

`z` is (features, rows): each value's normal score, Φ⁻¹ of its empirical CDF. It is 0 where
`missing` is true, and for a categorical feature. The weights sum to the effective number of rows.
"""

from typing import NamedTuple

import numpy as np

from howsure.maths.types import Bools, Floats, Ints

MOST_PARENTS = 6  # more would catch wider relations, in a slower search
LEAST_VARIANCE = 1e-3  # of normal scores, which are interpolated and no more precise than this
_FEWEST_SHARED_ROWS = 10  # a correlation over fewer is taken as 0
_LEAST_PARTIAL_R2 = 0.02  # a weaker parent would cost time, and reveal next to nothing
_LEAST_NEW_VARIANCE = 0.01  # a candidate with less of its variance left is a copy of the parents


class ParentRegressions(NamedTuple):
    """Every feature's regression. Each array has a row for each feature."""

    parents: Ints  # (features, MOST_PARENTS)
    slopes: Floats  # likewise, with 0 in the slots that are not used
    variance: Floats  # of each feature
    residual_variance: Floats  # of each feature, given its parents
    has_parents: Bools


def fit_parent_regressions(z: Floats, missing: Bools, weights: Floats) -> ParentRegressions:
    """Choose each feature's parents, and regress it on them by least squares."""
    weighted_z = z * np.sqrt(weights)
    sums_of_squares = (weighted_z**2).sum(axis=1)
    variance = np.maximum(sums_of_squares / (~missing @ weights + 1e-9), LEAST_VARIANCE)
    correlation, shared_rows = _pairwise_correlations(weighted_z, missing, weights)
    parents, is_used = _forward_selection(correlation, shared_rows)

    slopes, residual_variance = np.zeros(parents.shape), variance.copy()
    for feature in np.flatnonzero(is_used[:, 0]):
        chosen = parents[feature, is_used[feature]]
        standardised_slopes = np.linalg.solve(
            correlation[np.ix_(chosen, chosen)], correlation[feature, chosen]
        )
        feature_slopes = standardised_slopes * np.sqrt(variance[feature] / variance[chosen])
        slopes[feature, is_used[feature]] = feature_slopes
        complete_weights = weights * ~(missing[feature] | missing[chosen].any(axis=0))
        squared_error = complete_weights @ (z[feature] - feature_slopes @ z[chosen]) ** 2
        # One imagined row with the full variance keeps a few rows from showing a perfect fit.
        imagined_error = variance[feature]
        residual_variance[feature] = (squared_error + imagined_error) / (complete_weights.sum() + 1)
    residual_variance = np.maximum(residual_variance, LEAST_VARIANCE)
    return ParentRegressions(parents, slopes, variance, residual_variance, is_used[:, 0])


def _pairwise_correlations(
    weighted_z: Floats, missing: Bools, weights: Floats
) -> tuple[Floats, Floats]:
    """Each pair's correlation over the rows that hold both values, and the weight of those rows.

    `weighted_z` is z × √weights. The diagonal is just above 1, which acts as a ridge penalty.
    """
    features = len(weighted_z)
    if missing.any():
        present = np.where(missing, 0.0, np.sqrt(weights))
        shared_rows = present @ present.T
        squares = weighted_z**2 @ ~missing.T  # [i, j]: of feature i, over the rows that hold j
    else:
        shared_rows = np.full((features, features), weights.sum())
        squares = np.tile((weighted_z**2).sum(axis=1)[:, None], features)
    correlation = weighted_z @ weighted_z.T / np.sqrt(squares * squares.T + 1e-9)
    correlation[shared_rows < _FEWEST_SHARED_ROWS] = 0
    np.fill_diagonal(correlation, 1 + LEAST_VARIANCE)
    return correlation, shared_rows


def _forward_selection(correlation: Floats, shared_rows: Floats) -> tuple[Ints, Bools]:
    """Forward stepwise selection of parents, for all features at once.

    It gives the best candidate at each step, (features, steps), and whether that was accepted. The
    best has the largest likelihood-ratio statistic, −n log(1 − partial R²). It is accepted above
    3 log(features) + 2, which allows for the number of pairs that were searched.

    Each accepted parent is partialled out by one step of a Cholesky factorisation.
    """
    features = len(correlation)
    target = np.arange(features)
    # Both are indexed [target, candidate], and are given the target's parents so far.
    partial_covariance = correlation.copy()
    partial_variance = np.full((features, features), 1 + LEAST_VARIANCE)  # of the candidate
    parents = np.zeros((features, MOST_PARENTS), np.intp)
    is_used = np.zeros((features, MOST_PARENTS), bool)
    cholesky_columns: list[Floats] = []
    for step in range(MOST_PARENTS):
        target_variance = partial_variance[target, target, None]
        partial_r2 = partial_covariance**2 / np.maximum(partial_variance * target_variance, 1e-12)
        # Correlations over different rows can contradict each other, and give an R² above 1.
        partial_r2[(partial_variance < _LEAST_NEW_VARIANCE) | (partial_r2 >= 1)] = 0
        statistic = -np.log1p(-partial_r2) * (shared_rows - step - 3)
        statistic[partial_r2 <= _LEAST_PARTIAL_R2] = 0
        statistic[target, target] = 0
        best = statistic.argmax(axis=1)
        accepted = statistic[target, best] > 3 * np.log(features) + 2
        parents[:, step], is_used[:, step] = best, accepted

        already_explained = sum(
            earlier * earlier[target, best, None] for earlier in cholesky_columns
        )
        best_sd = np.sqrt(np.maximum(partial_variance[target, best], _LEAST_NEW_VARIANCE))
        column = correlation[best] - already_explained
        column *= np.where(accepted, 1 / best_sd, 0)[:, None]
        partial_covariance -= column * column[target, target, None]
        partial_variance -= column**2
        cholesky_columns.append(column)
    return parents, is_used
