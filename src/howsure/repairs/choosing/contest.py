"""The contest: compare methods by cross-validation, with a paired t-test against the first.

A row's *split rank*, from 0 to 1, is its position in time, or else in a shuffle of whole clusters
or cases. Folds and *blocks* are ranges of it, so they keep dependent rows together. A *contestant*
fits a method on training rows, and the result is a *step*.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.empirical import fractional_ranks
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.methods.base import Contestant, Method
from howsure.repairs.split import evenly
from howsure.repairs.story import Contest, ContestEntry

_FOLDS = 4
_EDGES_OF_TIME_FOLDS = (0.4, 0.6, 0.8, 1)
_BLOCKS, _BLOCKS_OF_TIME, _FEWEST_BLOCKS = 200, 20, 3
# A score out of fold already pays for what a method overfits, so a mild bar is enough.
_CONFIDENCE = 0.9
_MOST_ROWS, _MOST_VALUES = 50_000, 3_000_000  # more would cost time, and seldom change the winner


def run_contest(
    contestants: Sequence[Contestant], cases: Cases, split_rank: Floats, timed: bool, level: float
) -> Contest | None:
    """None where the rows make too few independent blocks to tell a gain from noise."""
    sample = _sample(cases, split_rank)
    cases, split_rank = cases[sample], fractional_ranks(split_rank[sample])
    folds = [
        (train, test) for train, test in _folds(split_rank, timed) if train.any() and test.any()
    ]
    if not folds:
        return None
    scored_rows = np.concatenate([np.flatnonzero(test) for _, test in folds])
    blocks = blocks_of(split_rank[scored_rows], timed)
    if len(np.unique(blocks)) < _FEWEST_BLOCKS:
        return None

    fold_losses, null_variances = [], np.zeros(len(contestants))
    for train_rows, test_rows in folds:
        train, test = cases[train_rows], cases[test_rows]
        steps = [contestant.fit_on_train(train) for contestant in contestants]
        fold_losses.append([step.loss(train, test, level) for step in steps])
        null_variances += _null_variances(steps, test) @ cases.normalised_weights[test_rows]
    total_weight = cases.normalised_weights[scored_rows].sum()
    null_variances /= total_weight * cases[scored_rows].effective  # now those of the mean gains

    weights = cases.normalised_weights[scored_rows] / total_weight
    losses = [np.concatenate(by_fold) for by_fold in zip(*fold_losses, strict=True)]
    entries = tuple(
        _entry(contestant.name, loss, losses[0], weights, blocks, float(null_variance))
        for contestant, loss, null_variance in zip(contestants, losses, null_variances, strict=True)
    )
    return Contest(steps[0].loss_name, len(scored_rows), entries)


def _entry(
    name: str,
    loss: Floats,
    first_loss: Floats,
    weights: Floats,
    blocks: Ints,
    least_variance: float,
) -> ContestEntry:
    """The mean loss, the gain over the first method, and that gain's one-sided margin of error.

    The weights sum to 1. The variance is cluster-robust over the G blocks, G / (G − 1) × Σ (block
    sum of weighted, centred gains)², but at least `least_variance`.
    """
    from scipy.special import stdtrit

    score, score_to_beat = float(weights @ loss), float(weights @ first_loss)
    gain = 0.0 if score == score_to_beat else score_to_beat - score  # both may be infinite
    if not np.isfinite(score + score_to_beat):
        return ContestEntry(name, score, gain, 0.0)
    block_count = len(np.unique(blocks))
    sums = np.bincount(blocks, weights * (first_loss - loss - gain))
    variance = max(float(sums @ sums) * block_count / (block_count - 1), least_variance)
    margin = float(stdtrit(block_count - 1, _CONFIDENCE) * np.sqrt(variance))
    # Two routes to the same numbers differ by rounding, which is no gain.
    return ContestEntry(name, score, gain, margin + 1e-9 * score_to_beat)


def blocks_of(split_rank: Floats, timed: bool) -> Ints:
    """Equal ranges of the split rank, which count as independent of each other."""
    return (split_rank * (_BLOCKS_OF_TIME if timed else _BLOCKS)).astype(np.intp)


def _null_variances(steps: Sequence[Method], cases: Cases) -> Floats:
    """(steps, rows): the variance of each step's gain in log loss, if the first step is right.

    Rows in which a rare event never happened show none of the risk of calling it rarer still, so
    this is a floor for the sample variance. It is 0 for forecasts of numbers.
    """
    variances = np.zeros((len(steps), len(cases)))
    first_losses = steps[0].possible_losses(cases)  # (rows, outcomes)
    if first_losses is None:
        return variances
    probs = np.exp(-first_losses)
    for index in range(1, len(steps)):
        losses = steps[index].possible_losses(cases)
        assert losses is not None
        gains = first_losses - losses
        gains -= np.einsum("ij,ij->i", probs, gains)[:, None]
        variances[index] = np.einsum("ij,ij,ij->i", probs, gains, gains)
    return variances


def _folds(split_rank: Floats, timed: bool) -> Iterator[tuple[Bools, Bools]]:
    """The rows to fit on and those to score. In time, a method only ever sees earlier rows."""
    if timed:
        for start, end in pairwise(_EDGES_OF_TIME_FOLDS):
            yield split_rank < start, (start <= split_rank) & (split_rank < end)
        return
    fold = (split_rank * _FOLDS).astype(np.intp)
    for index in range(_FOLDS):
        yield fold != index, fold == index


def _sample(cases: Cases, split_rank: Floats) -> Bools | slice:
    """A systematic sample of the rows: fewer for a wide forecast, down to 2,000."""
    width = max(array.size for array in cases.forecast.arrays.values()) // len(cases)
    return evenly(split_rank, min(_MOST_ROWS, max(_MOST_VALUES // width, 2_000)))
