"""Proper scores and the three legs, on clean arrays."""

import math

import numpy as np

from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats, Ints

_SQRT_2PI = math.sqrt(2 * math.pi)


def brier(prob: Floats, outcome: Floats) -> Floats:
    return np.square(prob - outcome)


def log_loss(prob: Floats, outcome: Floats) -> Floats:
    """Infinite for a certain miss."""
    with np.errstate(divide="ignore"):
        return 0.0 - np.where(outcome == 1, np.log(prob), np.log1p(-prob))


def brier_multiclass(probs: Floats, index: Ints) -> Floats:
    """Summed over classes, so from 0 to 2."""
    errors = probs.copy()
    errors[np.arange(len(index)), index] -= 1
    return _row_dot(errors, errors)


def log_loss_multiclass(probs: Floats, index: Ints) -> Floats:
    with np.errstate(divide="ignore"):
        return 0.0 - np.log(probs[np.arange(len(index)), index])


def crps_normal(mean: Floats, sd: Floats, outcome: Floats) -> Floats:
    """The absolute error where sd is 0."""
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
    """For members (rows, members), in memory that does not grow with the rows.

    A row that holds NaN or infinity scores NaN or infinity, so callers can check the result.
    """
    rows, size = members.shape
    pairs = size * max(size - 1, 1) if fair else size * size
    rank_weights = _rank_weights(size) / pairs
    scores = np.empty(rows)

    def score(chunk: slice) -> None:
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.subtract(members[chunk], outcome[chunk, None], order="C")
            errors.sort(axis=1)
            spread = np.einsum("ij,j->i", errors, rank_weights)
            distance = np.einsum("ij->i", np.abs(errors, out=errors)) / size
            np.maximum(distance - spread, 0.0, out=scores[chunk])

    map_chunks(score, rows, size)
    return scores


def crps_sorted_ensemble(sorted_members: Floats, outcome: Floats) -> tuple[Floats, Floats]:
    """The empirical and the fair CRPS. With one member both are the absolute error."""
    size = sorted_members.shape[1]
    errors = np.subtract(sorted_members, outcome[:, None], order="C")
    spread = np.einsum("ij,j->i", errors, _rank_weights(size)) / size
    distance = np.einsum("ij->i", np.abs(errors, out=errors)) / size
    empirical, fair = distance - spread / size, distance - spread / max(size - 1, 1)
    return np.maximum(empirical, 0.0), np.maximum(fair, 0.0)


def pinball(quantiles: Floats, levels: Floats, outcome: Floats) -> Floats:
    """Shaped like the quantiles: (rows, levels)."""
    error = outcome[:, None] - quantiles
    return np.abs(error) * np.where(error >= 0, levels, 1 - levels)


def wis(quantiles: Floats, levels: Floats, outcome: Floats) -> Floats:
    score: Floats = 2 * pinball(quantiles, levels, outcome).mean(axis=1)
    return score


def interval_score(lower: Floats, upper: Floats, level: float, outcome: Floats) -> Floats:
    miss = np.maximum(lower - outcome, 0.0) + np.maximum(outcome - upper, 0.0)
    score: Floats = (upper - lower) + 2 / (1 - level) * miss
    return score


def probability_bins(prob: Floats, bins: int) -> Ints:
    """Which of `bins` equal bins holds each probability. An edge opens a bin; 1 is in the last."""
    # The nudge keeps 0.7 on its edge when it was stored as float32, just below 0.7.
    return np.minimum((prob * (bins * (1 + 1e-7))).astype(np.intp), bins - 1)


def allowed_rounding(classes: int) -> float:
    """How far class probabilities may miss a sum of 1: two decimals move each by half a point."""
    return min(0.005 * classes, 0.05) + 1e-6


def _rank_weights(size: int) -> Floats:
    """Sorted values times these sum to the distances between all unordered pairs."""
    return np.arange(1 - size, size, 2, dtype=np.float64)


def _row_dot(left: Floats, right: Floats) -> Floats:
    product: Floats = np.einsum("ij,ij->i", left, right)
    return product


def aleatoric_leg(base_rate: float) -> float:
    return float(4 * base_rate * (1 - base_rate))


def epistemic_leg(disagreement: float, decisions: float) -> float:
    """`disagreement` is 4 × the mean, over decisions, of the population variance across streams."""
    thinness = 1 / (1 + decisions)
    return float(min(1.0, disagreement + thinness * (1 - disagreement)))


def distributional_leg(
    case_mean: float, case_sd: float, reference_mean: float, reference_sd: float
) -> float:
    """A sample standard deviation of exactly 0 means that the series is constant."""
    shift = max(abs(case_mean - reference_mean), abs(case_sd - reference_sd))
    return float(shift / (shift + reference_sd)) if shift else 0.0
