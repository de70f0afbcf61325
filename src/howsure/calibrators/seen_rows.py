"""Signs that a fitted model was trained on the rows that are to calibrate it.

Its errors on those rows are too small, and so are the bands and sets that are made from them.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from howsure.calibrators.model_inputs import (
    is_table,
    spread_rows,
    take_column,
    take_rows,
    with_cells_from,
)
from howsure.errors import HowsureWarning, InputError
from howsure.maths.types import Floats, Ints

_REMEDY = "Calibrate on rows that it has not seen."
_FEWEST_ROWS, _MOST_ROWS = 30, 1_000
_ROUNDING = 1e-9  # of the outcomes' range
_ZERO_MEAN = 1e-4  # standard errors; the mean error of unseen rows is as small once in 12,000
_EXACT_SHARE = 0.1  # of rows whose outcome no other row has
_RANK_STEP = 3  # places; at 40 of 500, the curves of a smooth model looked like peaks
_STANDARD_ERRORS = 3.0  # a false alarm about once in 700
_FOURTH_DIFFERENCE = {-2: 1 / 6, -1: -4 / 6, 0: 1.0, 1: -4 / 6, 2: 1 / 6}


def refuse_exact(outcomes: Floats, predictions: Floats) -> None:
    """Both are (rows, outputs). Outcomes that never vary are easy, and show nothing."""
    head = outcomes[:_MOST_ROWS]
    tolerance = _ROUNDING * np.ptp(head, axis=0)
    if (np.abs(head - predictions[:_MOST_ROWS]) > tolerance).any():
        return  # the usual case needs no pass over all rows
    if np.ptp(outcomes, axis=0).any() and (np.abs(outcomes - predictions) <= tolerance).all():
        raise InputError(
            f"Every error is 0, as when a model was trained on these very rows. {_REMEDY}"
        )


def warn_if_seen(
    X: Any, outcomes: Floats, predictions: Floats, predict: Callable[[Any], Floats]
) -> None:
    """`outcomes` and `predictions` are (rows, outputs); classes are marked 0 or 1."""
    if len(outcomes) < _FEWEST_ROWS:
        return
    errors, rows = outcomes - predictions, spread_rows(len(outcomes), _MOST_ROWS)
    if (np.abs(errors.mean(axis=0)) < _ZERO_MEAN * errors.std(axis=0) / len(errors) ** 0.5).all():
        sign = "its errors sum to 0"
    elif _exact_share(outcomes[rows, 0], errors[rows, 0]) > _EXACT_SHARE:
        sign = "many of its errors are exactly 0"
    elif is_table(X) and _peaks_at(take_rows(X, rows), errors[rows], predict):
        sign = "it is nearer to each outcome at the row itself than just beside it"
    else:
        return
    warnings.warn(
        f"The model seems to have been trained on these rows: {sign}. If so, its coverage on new "
        f"rows may be far below the level. {_REMEDY}",
        HowsureWarning,
        stacklevel=3,
    )


def _exact_share(outcomes: Floats, errors: Floats) -> float:
    """Counts and labels can be hit exactly by chance. An outcome that only one row has cannot."""
    _, first, counts = np.unique(outcomes, return_index=True, return_counts=True)
    lone = first[counts == 1]
    if len(lone) < _FEWEST_ROWS:
        return 0.0
    return float(np.mean(np.abs(errors[lone]) <= _ROUNDING * np.ptp(outcomes)))


def _peaks_at(X: Any, errors: Floats, predict: Callable[[Any], Floats]) -> bool:
    """Whether the model jumps towards each outcome at its row, as trees do where they were grown.

    The fourth difference f(x) − (4f(x ± d) − f(x ± 2d)) / 6, summed over both signs, is 0 where f
    is smooth. At a training row it is a part of that row's noise, and the error is the rest, so
    the two are correlated. At any other row they are not, or negatively. The step d moves each
    number a few places along its column's sorted values.
    """
    random, rows = np.random.default_rng(0), len(errors)
    donors: dict[int, dict[int, Ints]] = {multiple: {} for multiple in _FOURTH_DIFFERENCE}
    for index in range(X.shape[1]):
        values = np.asarray(take_column(X, index))
        if values.dtype.kind in "fiu":
            order = np.argsort(values, kind="stable")
            rank = np.argsort(order)
            room = np.minimum(rank, rows - 1 - rank) // 2
            step = np.minimum(room, _RANK_STEP) * random.choice([-1, 1], rows)
            for multiple, by_column in donors.items():
                by_column[index] = order[rank + multiple * step]
    try:
        beside = np.array([predict(with_cells_from(X, moved)) for moved in donors.values()])
    except ValueError:  # it takes only certain mixes of values, so this sign cannot be had
        return False
    peaks = np.tensordot(list(_FOURTH_DIFFERENCE.values()), beside, 1).reshape(errors.shape)
    peaks[np.abs(peaks) < _ROUNDING * np.abs(beside).max()] = 0
    products = (peaks * (errors - errors.mean(axis=0))).sum(axis=1)
    return bool(products.sum() > _STANDARD_ERRORS * np.linalg.norm(products))
