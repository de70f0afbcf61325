"""Signs that a fitted model was trained on the very rows that are to calibrate it.

Its errors on those rows are too small, and so are the bands and sets that are made from them.
Outcomes, predictions and errors are (rows, outputs). A classifier has a column for each class, with
outcomes of 0 or 1. X is the model's inputs.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from howsure.calibrators.model_inputs import (
    evenly_spaced_rows,
    is_table,
    take_column,
    take_rows,
    with_cells_from,
)
from howsure.errors import HowsureWarning, InputError
from howsure.maths.types import Floats, Ints

_REMEDY = "Calibrate on rows that it has not seen."
_FEWEST_ROWS = 30  # with fewer, these signs would often be chance
_MOST_ROWS = 1_000  # more would show weaker signs, at the cost of more predictions
_ROUNDING = 1e-9  # as a share of the outcomes' range
_ZERO_MEAN = 1e-4  # standard errors; the mean error of unseen rows is as small once in 12,000
_MOST_EXACT_HITS = 0.1  # as a share of the rows whose outcome no other row has
_RANK_STEP = 3  # longer steps make curves look like spikes: 40 ranks of 500 did
_SPIKE_Z = 3.0  # a false alarm about once in 700
_FOURTH_DIFFERENCE = {-2: 1 / 6, -1: -4 / 6, 0: 1.0, 1: -4 / 6, 2: 1 / 6}  # weights, by step


def refuse_perfect_fit(outcomes: Floats, predictions: Floats) -> None:
    """Raise if every error is 0, unless the outcomes never vary and so are easy to predict."""
    first_outcomes = outcomes[:_MOST_ROWS]
    tolerance = _ROUNDING * np.ptp(first_outcomes, axis=0)
    if (np.abs(first_outcomes - predictions[:_MOST_ROWS]) > tolerance).any():
        return  # the usual case needs no pass over all rows
    if np.ptp(outcomes, axis=0).any() and (np.abs(outcomes - predictions) <= tolerance).all():
        raise InputError(
            f"Every error is 0, as when a model was trained on these very rows. {_REMEDY}"
        )


def warn_if_trained_on(
    X: Any, outcomes: Floats, predictions: Floats, predict: Callable[[Any], Floats]
) -> None:
    """Warn on any of three signs: those left by least squares, by interpolation and by trees."""
    if len(outcomes) < _FEWEST_ROWS:
        return
    errors = outcomes - predictions
    standard_error = errors.std(axis=0) / len(errors) ** 0.5
    sample = evenly_spaced_rows(len(outcomes), _MOST_ROWS)
    if (np.abs(errors.mean(axis=0)) < _ZERO_MEAN * standard_error).all():
        sign = "its errors sum to 0"
    elif _share_of_exact_hits(outcomes[sample, 0], errors[sample, 0]) > _MOST_EXACT_HITS:
        sign = "many of its errors are exactly 0"
    elif is_table(X) and _spikes_toward_outcomes(take_rows(X, sample), errors[sample], predict):
        sign = "it is nearer to each outcome at the row itself than just beside it"
    else:
        return
    warnings.warn(
        f"The model seems to have been trained on these rows: {sign}. If so, its coverage on new "
        f"rows may be far below the level. {_REMEDY}",
        HowsureWarning,
        stacklevel=3,
    )


def _share_of_exact_hits(outcomes: Floats, errors: Floats) -> float:
    """The share of errors that are 0, among the rows whose outcome no other row has.

    Other rows are left out, because counts and labels can be hit exactly by chance.
    """
    _, first_row, counts = np.unique(outcomes, return_index=True, return_counts=True)
    unique_rows = first_row[counts == 1]
    if len(unique_rows) < _FEWEST_ROWS:
        return 0.0
    return float(np.mean(np.abs(errors[unique_rows]) <= _ROUNDING * np.ptp(outcomes)))


def _spikes_toward_outcomes(X: Any, errors: Floats, predict: Callable[[Any], Floats]) -> bool:
    """Whether the model f jumps toward each outcome at its row, as trees do at their training rows.

    The spike is the fourth difference (f(x − 2d) − 4f(x − d) + 6f(x) − 4f(x + d) + f(x + 2d)) / 6,
    which is about 0 where f is smooth. At a training row it holds a part of that row's noise, and
    the error holds the rest, so the two are correlated. At any other row they are not, or
    negatively. This is a one-sided z test of their covariance.
    """
    source_rows = _rows_at_each_step(X)
    try:
        predictions = np.array(
            [predict(with_cells_from(X, source_rows[step])) for step in _FOURTH_DIFFERENCE]
        )
    except ValueError:  # the model takes only certain combinations of values
        return False
    weights = list(_FOURTH_DIFFERENCE.values())
    spikes = np.tensordot(weights, predictions, 1).reshape(errors.shape)
    spikes[np.abs(spikes) < _ROUNDING * np.abs(predictions).max()] = 0
    products = (spikes * (errors - errors.mean(axis=0))).sum(axis=1)
    return bool(products.sum() > _SPIKE_Z * np.linalg.norm(products))


def _rows_at_each_step(X: Any) -> dict[int, dict[int, Ints]]:
    """For each step k from −2 to 2, and each numeric column: the rows whose values make x + k × d.

    d moves each number a few ranks up or down its column's sorted values, at random. So the model
    is only ever given values that the column holds.
    """
    random, rows = np.random.default_rng(0), X.shape[0]
    source_rows: dict[int, dict[int, Ints]] = {step: {} for step in _FOURTH_DIFFERENCE}
    for column in range(X.shape[1]):
        values = np.asarray(take_column(X, column))
        if values.dtype.kind not in "fiu":
            continue
        order = np.argsort(values, kind="stable")
        rank = np.argsort(order)
        longest_move = np.minimum(rank, rows - 1 - rank) // 2  # two must stay within the ranks
        move = np.minimum(longest_move, _RANK_STEP) * random.choice([-1, 1], rows)
        for step in _FOURTH_DIFFERENCE:
            source_rows[step][column] = order[rank + step * move]
    return source_rows
