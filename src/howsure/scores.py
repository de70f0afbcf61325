"""Scores for each row of a forecast. The forecast comes first, and lower is better.

Inputs are lists, NumPy arrays, or pandas or Polars columns and frames. Nothing is broadcast,
and a missing value raises `InputError`: `howsure.audit` skips and counts such rows.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from howsure.errors import InputError
from howsure.maths import scores as formulas
from howsure.maths.conformal import exact_level
from howsure.maths.types import Floats, Ints
from howsure.validation import arrays

__all__ = [
    "brier",
    "crps_ensemble",
    "crps_normal",
    "ece",
    "interval_score",
    "log_loss",
    "log_score_normal",
    "pinball",
    "wis",
]

_MAX_BINS = 100_000


def brier(prob: ArrayLike, outcome: ArrayLike, labels: Iterable[Any] | None = None) -> Floats:
    """(prob − outcome)² for an event; for classes, its sum over the classes, from 0 to 2.

    For classes, `prob` is (rows, classes) and `labels` names its columns in order. They default
    to a data frame's column names, else to 0, 1, 2 and so on. `outcome` holds one label a row,
    or one 0/1 column a class. Two classes score twice what the same event does.

    >>> brier([0.9, 0.7], [1, 1])
    array([0.01, 0.09])
    >>> brier([[0.9, 0.1], [0.2, 0.8]], ["sun", "rain"], labels=["sun", "rain"])
    array([0.02, 0.08])
    """
    if _has_classes(prob, labels):
        return formulas.brier_multiclass(*_checked_classes(prob, outcome, labels))
    return formulas.brier(*_checked_event(prob, outcome))


def log_loss(prob: ArrayLike, outcome: ArrayLike, labels: Iterable[Any] | None = None) -> Floats:
    """Minus the natural logarithm of the probability given to what happened.

    Nothing is clipped, so a certain miss is infinite. Classes are given as for `brier`.

    >>> log_loss([1.0, 0.5, 1.0], [1, 0, 0]).round(4)
    array([0.    , 0.6931,    inf])
    """
    if _has_classes(prob, labels):
        return formulas.log_loss_multiclass(*_checked_classes(prob, outcome, labels))
    return formulas.log_loss(*_checked_event(prob, outcome))


def crps_normal(mean: ArrayLike, sd: ArrayLike, outcome: ArrayLike) -> Floats:
    """sd × (z(2Φ(z) − 1) + 2φ(z) − 1/√π), for z = (outcome − mean)/sd, in the outcome's units.

    An sd of 0 gives the absolute error. Arrays are (rows,) or (rows, outputs).

    >>> crps_normal([0, 1], [1, 0], [0, 4]).round(4)
    array([0.2337, 3.    ])
    """
    return formulas.crps_normal(*_checked_normal(mean, sd, outcome))


def log_score_normal(mean: ArrayLike, sd: ArrayLike, outcome: ArrayLike) -> Floats:
    """Minus the log density: z²/2 + ln(sd) + ln(2π)/2, for z = (outcome − mean)/sd.

    It shifts with the units. An sd of 0 gives infinity, or minus infinity on an exact hit.

    >>> log_score_normal([0], [1], [0]).round(4)
    array([0.9189])
    """
    return formulas.log_score_normal(*_checked_normal(mean, sd, outcome))


def crps_ensemble(members: ArrayLike, outcome: ArrayLike, fair: bool = False) -> Floats:
    """mean |xᵢ − outcome| − Σᵢⱼ |xᵢ − xⱼ| / (2m²), for m members x.

    `members` is (rows, members) or (rows, outputs, members). This score favours larger
    ensembles. `fair=True` divides by 2m(m − 1) instead, which estimates the score of the
    distribution that the members were drawn from.

    >>> crps_ensemble([[0, 2, 4]], [2]).round(4)
    array([0.4444])
    >>> crps_ensemble([[0, 2, 4]], [2], fair=True)
    array([0.])
    """
    arrays.same_index(members=members, outcome=outcome)
    table = arrays.as_numbers(members, "members")
    happened = _outcomes_for(table, "members", outcome)
    if fair and table.shape[-1] < 2:
        raise InputError("The fair CRPS needs two or more members. Leave out fair=True.")
    if table.ndim == 2:
        scores = formulas.crps_ensemble(table, happened, fair)
    else:
        outputs = zip(table.swapaxes(0, 1), happened.T, strict=True)
        scores = np.column_stack([formulas.crps_ensemble(*output, fair) for output in outputs])
    if not np.isfinite(scores.max()):  # a faulty member shows here, which saves a pass over all
        arrays.require_finite(table, "members")
    return scores


def pinball(quantiles: ArrayLike, levels: ArrayLike, outcome: ArrayLike) -> Floats:
    """level × (outcome − q) for an outcome above the quantile q, else (1 − level)(q − outcome).

    `quantiles` is (rows, levels) or (rows, outputs, levels), and the result has its shape.
    With a single number as `levels`, it is (rows,). Each quantile is scored alone, so quantiles
    that cross are scored as they are.

    >>> pinball([[1, 5]], [0.1, 0.9], [3])
    array([[0.2, 0.2]])
    """
    table, level_array, happened = _checked_quantiles(quantiles, levels, outcome)
    losses = formulas.pinball(table.reshape(-1, len(level_array)), level_array, happened.ravel())
    return losses.reshape(happened.shape + np.shape(levels))


def wis(quantiles: ArrayLike, levels: ArrayLike, outcome: ArrayLike) -> Floats:
    """The weighted interval score: 2 × the mean `pinball` loss over the levels.

    It nears the CRPS as the levels fill (0, 1) evenly. Compare it only on the same levels.

    >>> wis([[1, 2, 5]], [0.1, 0.5, 0.9], [3]).round(4)
    array([0.6])
    """
    table, level_array, happened = _checked_quantiles(quantiles, levels, outcome)
    scores = formulas.wis(table.reshape(-1, len(level_array)), level_array, happened.ravel())
    return scores.reshape(happened.shape)


def interval_score(lower: ArrayLike, upper: ArrayLike, level: float, outcome: ArrayLike) -> Floats:
    """The width, plus 2/(1 − level) × the distance by which the outcome lies outside.

    `level` is the stated coverage of a central interval. An unbounded one scores infinity.

    >>> interval_score([0, 0], [2, 2], 0.9, [1, 3])
    array([ 2., 22.])
    """
    stated = float(exact_level(level))
    arrays.same_index(lower=lower, upper=upper, outcome=outcome)
    happened = _as_column(arrays.finite_table(outcome, "outcome"))
    low = _checked_bound(lower, "lower", -np.inf, happened)
    high = _checked_bound(upper, "upper", np.inf, happened)
    arrays.refuse(
        low > high, low, "lower cannot be above upper", "Check that they are not swapped."
    )
    return formulas.interval_score(low, high, stated, happened)


def ece(prob: ArrayLike, outcome: ArrayLike, bins: int = 10) -> float:
    """Expected calibration error: Σ |sum of (outcome − prob) in a bin| / rows, over equal bins.

    A bin holds its lower edge, and the last one also holds 1. Unlike the scores, this is one
    figure for all rows. Chance alone keeps it above 0, the more so with few rows or many bins,
    so judge calibration by an audit. For classes, pass the top class's probability and whether
    it was right.

    >>> round(ece([0.6, 0.6, 1, 0], [1, 1, 0, 0], bins=2), 6)
    0.05
    """
    stated, happened = _checked_event(prob, outcome)
    bin_of_row = formulas.probability_bins(stated, arrays.whole_number(bins, "bins", _MAX_BINS))
    return float(np.abs(np.bincount(bin_of_row, happened - stated)).sum() / len(stated))


def _checked_event(prob: ArrayLike, outcome: ArrayLike) -> tuple[Floats, Floats]:
    """Probabilities and 0/1 outcomes, as columns of equal length."""
    arrays.same_index(prob=prob, outcome=outcome)
    stated = arrays.probability_column(prob, "prob")
    happened = arrays.require_binary(arrays.outcome_column(outcome, "outcome"), "outcome")
    arrays.same_rows(prob=stated, outcome=happened)
    return stated, happened.astype(np.float64, copy=False)


def _has_classes(prob: ArrayLike, labels: Iterable[Any] | None) -> bool:
    """Whether `prob` is of classes, and not of one event."""
    shape = arrays.as_array(prob, "prob").shape
    return labels is not None or (len(shape) > 1 and shape[1] > 1)


def _checked_classes(prob: Any, outcome: Any, labels: Iterable[Any] | None) -> tuple[Floats, Ints]:
    """Probabilities (rows, classes) whose rows sum to 1, and the column of each true class."""
    arrays.same_index(prob=prob, outcome=outcome)
    probs = arrays.as_floats(prob, "prob")
    if probs.ndim != 2 or probs.shape[1] < 2:
        raise InputError(
            f"prob has shape {probs.shape}. For classes give (rows, classes); "
            "for one event give a single column, and no labels."
        )
    sums = arrays.require_probabilities(probs, "prob").sum(axis=1)
    rounding = formulas.allowed_rounding(probs.shape[1])
    remedy = "Include a column for every class."
    arrays.refuse(np.abs(sums - 1) > rounding, sums, "prob must sum to 1 in a row", remedy)
    happened = arrays.as_array(outcome, "outcome")
    if happened.ndim == 2 and happened.shape[1] > 1:
        arrays.same_columns(prob=prob, outcome=outcome)
        indicators = arrays.as_floats(happened, "outcome")
        index = _index_of_ones(arrays.shaped_like(indicators, "outcome", probs, "prob"))
    else:
        names = getattr(prob, "columns", range(probs.shape[1])) if labels is None else labels
        index = _index_of_labels(arrays.column(happened, "outcome"), list(names), probs.shape[1])
    arrays.same_rows(prob=probs, outcome=index)
    return probs, index


def _index_of_ones(indicators: Floats) -> Ints:
    """The column of the single 1 in each row."""
    ones = arrays.require_binary(indicators, "outcome").sum(axis=1)
    arrays.refuse(ones != 1, ones, "outcome must sum to 1 in a row", "Mark one class in each row.")
    index: Ints = indicators.argmax(axis=1)
    return index


def _index_of_labels(outcome: arrays.Numbers, labels: list[Any], classes: int) -> Ints:
    """The position of each outcome among the labels, of which there must be `classes`."""
    position = {label: index for index, label in enumerate(labels)}
    if not len(position) == len(labels) == classes:
        raise InputError(f"Give {classes} distinct labels, one for each column of prob, in order.")
    index = np.array([position.get(label, -1) for label in outcome.tolist()], dtype=np.intp)
    shown = ", ".join(map(arrays.show, labels[:8]))
    if classes > 8:
        shown += ", ..."
    rule = f"outcome must be the label of a column of prob ({shown})"
    arrays.refuse(index < 0, outcome, rule, "Name the columns, in order, with labels=[...].")
    return index


def _checked_normal(
    mean: ArrayLike, sd: ArrayLike, outcome: ArrayLike
) -> tuple[Floats, Floats, Floats]:
    """The mean, the sd and the outcome, as finite arrays of one shape."""
    happened, center, spread = arrays.matching_outputs(outcome=outcome, mean=mean, sd=sd)
    arrays.same_rows(outcome=arrays.output_table(happened, "outcome"))
    spread = arrays.require_spreads(spread, "sd")
    return _as_column(center), _as_column(spread), _as_column(happened)


def _checked_bound(values: ArrayLike, name: str, unbounded: float, outcome: Floats) -> Floats:
    """One end of the intervals, shaped like the outcome. It may be infinite on its own side."""
    bound = arrays.shaped_like(arrays.as_floats(values, name), name, outcome, "outcome")
    arrays.same_rows(outcome=outcome)
    arrays.require_finite(np.where(bound == unbounded, 0.0, bound), name)
    return bound


def _checked_quantiles(
    quantiles: ArrayLike, levels: ArrayLike, outcome: ArrayLike
) -> tuple[Floats, Floats, Floats]:
    """The quantiles, with a last axis of levels; those levels; and the outcomes."""
    arrays.same_index(quantiles=quantiles, outcome=outcome)
    level_array = arrays.as_levels(levels, "levels")
    table = arrays.require_finite(arrays.as_floats(quantiles, "quantiles"), "quantiles")
    if table.ndim == 1 and len(level_array) == 1:
        table = table[:, None]
    happened = _outcomes_for(table, "quantiles", outcome)
    if table.shape[-1] != len(level_array):
        raise InputError(
            f"quantiles has {table.shape[-1]} columns but levels has {len(level_array)} values. "
            "Give the level of each column, in order."
        )
    return table, level_array, happened


def _outcomes_for(table: arrays.Numbers, name: str, outcome: ArrayLike) -> Floats:
    """The outcomes, shaped like the table without its last axis."""
    if table.ndim not in (2, 3) or 0 in table.shape[1:]:
        raise InputError(
            f"{name} has shape {table.shape}. Give (rows, {name}) or (rows, outputs, {name}); "
            "a single row is [[...]]."
        )
    happened = arrays.finite_table(outcome, "outcome")
    arrays.same_rows(**{name: table, "outcome": happened})
    return arrays.shaped_like(happened, "outcome", table[..., 0], f"each of the {name}")


def _as_column(array: Floats) -> Floats:
    """(rows, 1) as (rows,). Any other shape stays."""
    return array[:, 0] if array.shape[1:] == (1,) else array
