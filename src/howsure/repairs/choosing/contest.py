"""Score each method on rows that it was not fitted on. The first candidate wins unless beaten."""

from collections.abc import Iterator, Sequence

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.empirical import fractional_ranks
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.methods.base import Contestant, Method
from howsure.repairs.split import evenly
from howsure.repairs.story import Contest, ContestEntry

_FOLDS = 4
_LATER_FOLDS = (0.4, 0.6, 0.8)
_BLOCKS, _BLOCKS_OF_TIME, _FEWEST_BLOCKS = 200, 20, 3
# A score out of fold already pays for what a method overfits, so a mild bar is enough.
_CONFIDENCE = 0.9
_MOST_ROWS, _MOST_VALUES = 50_000, 3_000_000


def run_contest(
    candidates: Sequence[Contestant], cases: Cases, place: Floats, timed: bool, level: float
) -> Contest | None:
    """None where the rows make too few independent blocks to tell a gain from noise."""
    from scipy.special import stdtrit

    kept = _thinned(cases, place)
    cases, place = cases[kept], fractional_ranks(place[kept])
    folds = [(train, test) for train, test in _folds(place, timed) if train.any() and test.any()]
    scored = np.concatenate([np.empty(0, np.intp), *(np.flatnonzero(rows) for _, rows in folds)])
    blocks = blocks_of(place[scored], timed)
    count = len(np.unique(blocks))
    if count < _FEWEST_BLOCKS:
        return None
    pieces: list[list[Floats]] = [[] for _ in candidates]
    implied = np.zeros(len(candidates))
    for rows in folds:
        train, test = (cases[part] for part in rows)
        steps = [candidate.fit_on_train(train) for candidate in candidates]
        for step, own in zip(steps, pieces, strict=True):
            own.append(step.loss(train, test, level))
        implied += _implied_variances(steps, test) @ cases.normalised_weights[rows[1]]
    implied /= cases.normalised_weights[scored].sum() * cases[scored].effective
    share = cases.normalised_weights[scored] / cases.normalised_weights[scored].sum()
    first = np.concatenate(pieces[0])
    critical = stdtrit(count - 1, _CONFIDENCE)
    entries = []
    for candidate, losses, least in zip(
        candidates, map(np.concatenate, pieces), implied, strict=True
    ):
        score, to_beat = float(share @ losses), float(share @ first)
        gain, noise = 0.0 if score == to_beat else to_beat - score, 0.0
        if np.isfinite(score + to_beat):
            sums = np.bincount(blocks, share * (first - losses - gain))
            variance = max(float(sums @ sums) * count / (count - 1), float(least))
            # Two routes to the same numbers differ by rounding, which is no gain.
            noise = float(critical * np.sqrt(variance)) + 1e-9 * to_beat
        entries.append(ContestEntry(candidate.name, score, gain, noise))
    return Contest(steps[0].loss_name, len(scored), tuple(entries))


def blocks_of(place: Floats, timed: bool) -> Ints:
    """Runs of whole units, which count as independent of each other."""
    return (place * (_BLOCKS_OF_TIME if timed else _BLOCKS)).astype(np.intp)


def _implied_variances(steps: Sequence[Method], cases: Cases) -> Floats:
    """(steps, rows): the variance of each step's gain over the first, if the first is right.

    Rows in which a rare event never happened show none of the risk of calling it rarer still.
    """
    variances = np.zeros((len(steps), len(cases)))
    if (first := steps[0].possible_losses(cases)) is not None:
        stated = np.exp(-first)
        for variance, step in zip(variances[1:], steps[1:], strict=True):
            gains = np.subtract(first, step.possible_losses(cases))  # type: ignore[arg-type]
            gains -= np.einsum("ij,ij->i", stated, gains)[:, None]
            np.einsum("ij,ij,ij->i", stated, gains, gains, out=variance)
    return variances


def _folds(place: Floats, timed: bool) -> Iterator[tuple[Bools, Bools]]:
    """The rows to fit on and those to score. In time, a method only ever sees earlier rows."""
    if timed:
        for start, end in zip(_LATER_FOLDS, (*_LATER_FOLDS[1:], 1), strict=True):
            yield place < start, (start <= place) & (place < end)
        return
    fold = (place * _FOLDS).astype(np.intp)
    for index in range(_FOLDS):
        yield fold != index, fold == index


def _thinned(cases: Cases, place: Floats) -> Bools | slice:
    width = max(array.size for array in cases.forecast.arrays.values()) // len(cases)
    return evenly(place, min(_MOST_ROWS, max(_MOST_VALUES // width, 2_000)))
