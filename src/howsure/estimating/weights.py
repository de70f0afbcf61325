"""Weights under which the reference (past rows) looks like the new rows.

The weight of a row is the *density ratio* of its inputs: how much likelier they are among the new
rows than in the reference. An input is a feature, a group or a summary of the forecast.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from howsure.estimating.inputs import Input, InputRows
from howsure.maths.boosting.fitting import Folds, boost
from howsure.maths.regression.logistic import fit_logistic
from howsure.maths.types import Floats, Ints

MOST_RATIO = 20  # a higher limit would refuse fewer rows, and rest their estimate on fewer
_TRAINING_ROWS = 10_000  # of each side; more would find finer shifts, more slowly
_PATIENCE = 6  # rounds; with less, a shift in how two inputs go together may be missed
_CLASSIFIER = {
    "objective": "binary",
    "num_leaves": 6,
    "learning_rate": 0.25,
    "min_data_in_leaf": 30,
    "feature_fraction_bynode": 1.0,
    "max_bin": 63,
}
_PREDICTED_AT_ONCE = 100_000  # rows; it bounds the memory


class _ClassifierSettings(NamedTuple):
    folds: int
    most_trees: int  # a larger classifier gives noisier weights
    settings: Mapping[str, object]


_OF_FEW_ROWS = _ClassifierSettings(3, 50, _CLASSIFIER)
# With more rows than this in all, two folds and fewer, larger steps learn as much in half the time.
_MANY_ROWS = 15_000
_OF_MANY_ROWS = _ClassifierSettings(
    2, 40, _CLASSIFIER | {"num_leaves": 4, "learning_rate": 0.35, "bin_construct_sample_cnt": 3_000}
)


class DensityRatios(NamedTuple):
    """For each row. `gain_z` is the classifier's held-out gain over chance, in standard errors."""

    reference: Floats
    new: Floats
    gain_z: float = 0.0


def density_ratios(inputs: list[Input], reference: InputRows, new: InputRows) -> DensityRatios:
    """From boosted trees that tell new rows from the reference's: their odds over the prior odds.

    A row that trained them is scored by the trees of the other folds. The scores are then Platt
    scaled, so that trees which learnt only noise give every row the ratio 1.
    """
    random = np.random.default_rng(0)
    size = sum(min(len(side.unit), _TRAINING_ROWS) for side in (reference, new))
    fold_count, most_trees, settings = _OF_MANY_ROWS if size > _MANY_ROWS else _OF_FEW_ROWS
    past_rows, past_folds = _training_rows(reference, fold_count, random)
    new_rows, new_folds = _training_rows(new, fold_count, random)
    matrix = np.column_stack(
        [np.concatenate([one.reference[past_rows], one.new[new_rows]]) for one in inputs]
    )
    is_new = np.repeat([0.0, 1.0], [len(past_rows), len(new_rows)])
    weights = [reference.weights[past_rows], new.weights[new_rows]]
    folds = Folds(
        weights=np.concatenate([side / side.mean() for side in weights]),
        fold=np.concatenate([past_folds, new_folds]),
        cluster=np.concatenate([2 * reference.unit[past_rows], 2 * new.unit[new_rows] + 1]),
    )
    prior_logit = np.log(len(new_rows) / len(past_rows))

    def log_loss(correction: Floats) -> Floats:
        return np.asarray(np.logaddexp(0, (1 - 2 * is_new) * (prior_logit + correction[:, 0])))

    categories = [index for index, one in enumerate(inputs) if one.labels is not None]
    start = np.full(len(is_new), prior_logit)
    fit = boost(matrix, categories, is_new, folds, log_loss, settings, start, most_trees, _PATIENCE)
    if not fit.trees:
        return DensityRatios(np.ones(len(reference.weights)), np.ones(len(new.weights)))
    held_out = fit.out_of_fold[:, 0]
    design = np.array([np.ones(len(held_out)), held_out])
    intercept, slope = fit_logistic(design, is_new, folds.weights, np.array([prior_logit, 1.0]))

    def ratios(columns: list[Floats], trained: Ints, trained_scores: Floats) -> Floats:
        scores = np.empty(len(columns[0]))
        scores[trained] = trained_scores
        others = np.delete(np.arange(len(scores)), trained)
        for rows in np.array_split(others, len(others) // _PREDICTED_AT_ONCE + 1):
            scores[rows] = fit.trees.sums(np.array([values[rows] for values in columns]).T)[:, 0]
        log_ratio = intercept + max(slope, 0) * scores - prior_logit
        return np.asarray(np.exp(np.clip(log_ratio, -30, 30)))

    return DensityRatios(
        ratios([one.reference for one in inputs], past_rows, held_out[: len(past_rows)]),
        ratios([one.new for one in inputs], new_rows, held_out[len(past_rows) :]),
        fit.gain_z,
    )


def _training_rows(sample: InputRows, folds: int, random: np.random.Generator) -> tuple[Ints, Ints]:
    """Rows drawn at random, and their folds. The rows of a unit share a fold."""
    rows = np.sort(random.permutation(len(sample.unit))[:_TRAINING_ROWS])
    fold_of_unit = random.permutation(sample.unit_count) % folds
    return rows, fold_of_unit[sample.unit[rows]]
