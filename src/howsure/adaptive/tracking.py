"""Quantile tracking (Angelopoulos, Candès and Tibshirani 2023), with outcomes that come late.

The state is a stretch: 0 gives the static conformal interval, and a two-sided interval is
exp(stretch) times as wide. Each row is issued at the stretch of its time, and its outcome has a
needed stretch: the least that would have held it. The outcome is pending until it is `delay` old,
and is then due. It then adds step × (miss − (1 − level)), where a miss is 1 and a hit 0.
"""

import numpy as np

from howsure.maths.types import Bools, Floats, Ints

# All the outcomes that are pending at once share this much of a step. More would overshoot, since
# each of them pushes for a correction that the others have yet to show.
GAIN = 0.6
# With few pending, each still counts as one of this many more, or the width would jitter.
DAMPING = 10
# Limits keep a long run of hits that no width could miss, such as dry days, from winding it up.
LEAST_STRETCH, MOST_STRETCH = -4.0, 12.0

_FEWEST_VECTORISED = 48  # rows: for fewer, a loop is faster than arrays
_LOOPED_AT_ONCE = 2048  # rows: enough to repay turning arrays into lists


def step_sizes(
    weight_ahead: Floats | float, rows_ahead: Ints | int, rows_behind: Ints | int
) -> Floats:
    """A row's step for each unit of its weight: GAIN / (mean weight × (pending rows + DAMPING)).

    The rows ahead are those from its own time until it fell due, and the mean weight is theirs.
    Those behind are earlier, and were pending at its time. The larger count is taken as pending.
    """
    per_mean_weight = rows_ahead / np.where(weight_ahead > 0, weight_ahead, 1)
    return np.asarray(GAIN * per_mean_weight / (np.maximum(rows_ahead, rows_behind) + DAMPING))


def stretch_updates(needed: Floats, issued: Floats, step: Floats | float, level: float) -> Floats:
    """What each outcome adds to the stretch. One whose needed stretch is NaN adds nothing."""
    return np.where(np.isnan(needed), 0.0, _update(needed > issued, step, level))


def _update(missed: Bools | bool, step: Floats | float, level: float) -> Floats:
    return np.asarray(step * (missed - (1 - level)))


def schedule(times: Floats, weights: Floats, delay: float) -> tuple[Ints, Floats]:
    """For rows in time order: how many outcomes are due when each is issued, and each one's step.

    Rows that share a time are issued together, so none is due for another, even with no delay.
    """
    # Until the last lines, arrays run over the distinct times.
    first_row = np.flatnonzero(np.append(True, times[1:] != times[:-1]))
    edges = np.append(first_row, len(times))
    distinct_times, row_counts = times[first_row], np.diff(edges)
    old_enough = np.searchsorted(distinct_times + delay, distinct_times, "right")
    due_count = np.minimum(edges[old_enough], first_row)
    falls_due = np.searchsorted(due_count, first_row, "right")

    weights = weights / (weights.max() or 1)
    weight_before = np.append(0.0, np.cumsum(np.add.reduceat(weights, first_row)))
    unit_steps = step_sizes(
        weight_ahead=weight_before[falls_due] - weight_before[:-1],
        rows_ahead=edges[falls_due] - first_row,
        rows_behind=first_row - due_count,
    )
    steps = unit_steps.repeat(row_counts)
    steps *= weights
    return due_count.repeat(row_counts), steps


def replay(needed: Floats, due_count: Ints, steps: Floats, level: float) -> Floats:
    """The stretch at which each row is issued, for rows in time order and their `schedule`.

    Each is the one before, plus the updates of the outcomes that fell due between the two, and then
    clipped to the limits.
    """
    issued = np.zeros(len(needed))
    start = int(np.searchsorted(due_count, 0, "right"))
    while start < len(needed):
        # Up to `stop`, rows depend only on rows before `start`, so they are one cumulative sum.
        stop = int(np.searchsorted(due_count, start, "right"))
        if stop - start >= _FEWEST_VECTORISED:
            already_due = due_count[start - 1]
            newly_due = slice(already_due, due_count[stop - 1])
            updates = stretch_updates(needed[newly_due], issued[newly_due], steps[newly_due], level)
            path = np.cumsum(np.append(issued[start - 1], updates))
            stretches = path[due_count[start:stop] - already_due]
            if stretches.min() >= LEAST_STRETCH and stretches.max() <= MOST_STRETCH:
                issued[start:stop] = stretches
                start = stop
                continue
        stop = min(max(stop, start + _LOOPED_AT_ONCE), len(needed))
        rows = slice(start, stop)
        issued[rows] = _replay_in_a_loop(needed, due_count, steps, level, issued, rows)
        start = stop
    return issued


def _replay_in_a_loop(
    needed: Floats, due_count: Ints, steps: Floats, level: float, issued: Floats, rows: slice
) -> Floats:
    """The stretches of `rows`, given those `issued` before them.

    It works on plain floats, which are several times faster here than NumPy's.
    """
    already_due = int(due_count[rows.start - 1])
    newly_due = slice(already_due, due_count[rows.stop - 1])
    sizes = np.where(np.isnan(needed[newly_due]), 0.0, steps[newly_due])
    # The path has the stretch of each pending row, the latest one, and then that after each update.
    pending, stretch = rows.start - already_due, float(issued[rows.start - 1])
    path: list[float] = [*issued[already_due : rows.start].tolist(), stretch]
    place_of_row = pending + due_count[rows] - already_due
    is_issued = np.bincount(place_of_row) > 0
    for need, place, if_missed, if_held in zip(
        needed[newly_due].tolist(),
        np.append(np.arange(pending), place_of_row)[: len(sizes)].tolist(),
        _update(True, sizes, level).tolist(),
        _update(False, sizes, level).tolist(),
        strict=True,
    ):
        stretch += if_missed if need > path[place] else if_held
        if (stretch < LEAST_STRETCH or stretch > MOST_STRETCH) and is_issued[len(path)]:
            stretch = min(max(stretch, LEAST_STRETCH), MOST_STRETCH)
        path.append(stretch)
    return np.asarray(np.fromiter(path, np.float64, len(path))[place_of_row])
