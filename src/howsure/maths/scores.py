"""Proper scoring rules, with one value for each row. Lower is better.

The arrays are already validated. `howsure.scores` checks a user's input and then calls these.
"""

import math

import numpy as np

from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats, Ints

_SQRT_2PI = math.sqrt(2 * math.pi)


def brier(prob: Floats, outcome: Floats) -> Floats:
    """(p − y)², for an outcome y of 0 or 1."""
    return np.square(prob - outcome)


def log_loss(prob: Floats, outcome: Floats) -> Floats:
    """−log p where the outcome is 1, else −log(1 − p). A certain miss is infinite."""
    with np.errstate(divide="ignore"):
        # One of the two logs is that of 1. This is twice as fast as a choice between them.
        log_likelihood: Floats = np.log(np.maximum(prob, 1 - outcome))
        log_likelihood += np.log1p(prob * (outcome - 1))
    return 0.0 - log_likelihood  # a plain minus would give −0 for a certain hit


def brier_multiclass(probs: Floats, true_class: Ints) -> Floats:
    """Σₖ (pₖ − 1{k is the true class})², from 0 to 2. `probs` is (rows, classes)."""
    errors = probs.copy()
    errors[np.arange(len(true_class)), true_class] -= 1
    score: Floats = np.einsum("ij,ij->i", errors, errors)
    return score


def log_loss_multiclass(probs: Floats, true_class: Ints) -> Floats:
    """−log of the probability given to the true class."""
    with np.errstate(divide="ignore"):
        return 0.0 - np.log(probs[np.arange(len(true_class)), true_class])


def rps(probs: Floats, true_class: Ints) -> Floats:
    """The ranked probability score of K classes in order: Σₖ (Fₖ − 1{true class ≤ k})².

    Fₖ is the probability of the first k classes. It runs from 0 to K − 1.
    """
    errors = probs.cumsum(axis=1) - (true_class[:, None] <= np.arange(probs.shape[1]))
    score: Floats = np.einsum("ij,ij->i", errors, errors)
    return score


def crps_normal(mean: Floats, sd: Floats, outcome: Floats) -> Floats:
    """The continuous ranked probability score of a normal forecast.

    It is sd × (z(2Φ(z) − 1) + 2φ(z) − 1/√π), for z = |outcome − mean| / sd. Where sd is 0, that
    is the absolute error.
    """
    from scipy.special import erf

    error = np.abs(outcome - mean)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        z = np.where(sd > 0, error / sd, np.inf)
        density = np.exp(-0.5 * z * z) / _SQRT_2PI
    score: Floats = error * erf(z / math.sqrt(2)) + sd * (2 * density - 1 / math.sqrt(math.pi))
    return score


def log_score_normal(mean: Floats, sd: Floats, outcome: Floats) -> Floats:
    """Minus the log density. Where sd is 0: infinity for a miss, minus infinity for a hit."""
    error = outcome - mean
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        score = 0.5 * np.square(error / sd) + np.log(sd) + math.log(_SQRT_2PI)
    return np.where(sd > 0, score, np.where(error == 0, -np.inf, np.inf))


def crps_ensemble(members: Floats, outcome: Floats, fair: bool = False) -> Floats:
    """The CRPS of m members x: mean |xᵢ − y| − Σᵢ<ⱼ |xᵢ − xⱼ| / m². `members` is (rows, m).

    The `fair` score divides by m(m − 1) in place of m², which makes it unbiased for the CRPS of
    the distribution that the members were drawn from.

    A row that holds NaN or infinity scores NaN or infinity, so callers can check the result.
    """
    rows, size = members.shape
    divisor = size * max(size - 1, 1) if fair else size * size
    rank_weights = _rank_weights(size) / divisor
    scores = np.empty(rows)

    def score_chunk(chunk: slice) -> None:
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.subtract(members[chunk], outcome[chunk, None], order="C")
            errors.sort(axis=1)
            between_members = np.einsum("ij,j->i", errors, rank_weights)
            to_outcome = np.einsum("ij->i", np.abs(errors, out=errors)) / size
            np.maximum(to_outcome - between_members, 0.0, out=scores[chunk])

    map_chunks(score_chunk, rows, size)  # in chunks, so that memory does not grow with the rows
    return scores


def crps_sorted_ensemble(sorted_members: Floats, outcome: Floats) -> tuple[Floats, Floats]:
    """The plain and the fair CRPS of `crps_ensemble`, for members sorted within each row.

    With one member, both are the absolute error.
    """
    size = sorted_members.shape[1]
    errors = np.subtract(sorted_members, outcome[:, None], order="C")
    between_members = np.einsum("ij,j->i", errors, _rank_weights(size)) / size
    to_outcome = np.einsum("ij->i", np.abs(errors, out=errors)) / size
    plain = to_outcome - between_members / size
    fair = to_outcome - between_members / max(size - 1, 1)
    return np.maximum(plain, 0.0), np.maximum(fair, 0.0)


def _rank_weights(size: int) -> Floats:
    """The weights 2i − m − 1, for which Σᵢ weightᵢ × xᵢ = Σᵢ<ⱼ |xᵢ − xⱼ| if x is sorted."""
    return np.arange(1 - size, size, 2, dtype=np.float64)


def pinball(quantiles: Floats, levels: Floats, outcome: Floats) -> Floats:
    """The quantile loss: τ(y − q) where y ≥ q, else (1 − τ)(q − y). It is (rows, levels)."""
    error = outcome[:, None] - quantiles
    return np.abs(error) * np.where(error >= 0, levels, 1 - levels)


def wis(quantiles: Floats, levels: Floats, outcome: Floats) -> Floats:
    """The weighted interval score: twice the mean pinball loss over the levels."""
    score: Floats = 2 * pinball(quantiles, levels, outcome).mean(axis=1)
    return score


def wis_split(quantiles: Floats, levels: Floats, outcome: Floats) -> tuple[Floats, Floats, Floats]:
    """Overprediction, underprediction and dispersion, which add up to the WIS.

    Dispersion is the least WIS that any outcome could get. The rest is overprediction if the
    outcome lies below that best one, and else underprediction. For central intervals with or
    without a median, these are the usual three terms: the weighted widths, and the penalties for
    an outcome below and above each interval. A level that is NaN in a row is left out of it.

    The WIS is convex in the outcome, with a slope in proportion to the number of quantiles below
    it less Σ(1 − τ). So the best outcome is the quantile of rank ⌈Σ(1 − τ)⌉.

    >>> split = wis_split(np.array([[1.0, 5.0]]), np.array([0.25, 0.75]), np.array([8.0]))
    >>> [part.item() for part in split]
    [0.0, 3.0, 1.0]
    """
    stated = ~np.isnan(quantiles)
    rank = np.ceil(stated @ (1 - levels) - 1e-9).astype(np.intp)
    best = np.take_along_axis(np.sort(quantiles, axis=1), rank[:, None] - 1, axis=1)[:, 0]
    count = np.where(rank > 0, stated.sum(axis=1), np.nan)
    score, dispersion = (
        2 * pinball(quantiles, levels, y).sum(axis=1, where=stated) / count for y in (outcome, best)
    )
    penalty = np.maximum(score - dispersion, 0)
    return penalty * (outcome < best), penalty * (outcome > best), dispersion


def interval_score(lower: Floats, upper: Floats, level: float, outcome: Floats) -> Floats:
    """Winkler's score: the width, plus 2/(1 − level) × how far the outcome lies outside."""
    miss = np.maximum(lower - outcome, 0.0) + np.maximum(outcome - upper, 0.0)
    score: Floats = (upper - lower) + 2 / (1 - level) * miss
    return score


def probability_bins(prob: Floats, bins: int) -> Ints:
    """Which of `bins` equal bins holds each probability.

    A bin includes its lower edge, and the last one also includes 1.
    """
    # The factor keeps 0.7 on its edge when it was stored as float32, just below 0.7.
    return np.minimum((prob * (bins * (1 + 1e-7))).astype(np.intp), bins - 1)


def allowed_rounding(classes: int) -> float:
    """How far a row's class probabilities may be from a sum of 1.

    Rounding to two decimals moves each by up to 0.005. More than 0.05 in all is never accepted.
    """
    return min(0.005 * classes, 0.05) + 1e-6
