"""Probabilities corrected row by row: gradient-boosted trees on the features add to the logits.

With 3 to 20 classes, every class's logit gets a correction. Otherwise one class's does, the
*corrected class*: the event itself, or with many classes each row's likeliest.

`Cases` holds rows of forecasts and their outcomes. *Features* are the user's extra columns, known
when the forecast was made. A *step* is a fitted method of repair, and its `by_outcome` gives (rows,
classes) probabilities, in which an event is the second of two classes. A method's `meaning` tells
the user what it changes. `check` raises ValueError unless parameters from a saved file can be
applied.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import Ability
from howsure.maths.boosting.fitting import Folds, boost
from howsure.maths.boosting.trees import MOST_LEAVES, Trees
from howsure.maths.regression.logistic import softmax
from howsure.maths.types import Floats, Ints
from howsure.repairs.methods.base import Method, ProbabilityMethod, clip_probability
from howsure.repairs.methods.boosted import (
    FEW_ROWS,
    BoostedMethod,
    CrossFitResult,
    TreeInputs,
    ValuesByRow,
    informative_only,
    input_count,
    shares_by_feature,
)
from howsure.repairs.methods.probabilities.binary import Unchanged
from howsure.repairs.methods.wording import NO_FEATURE_MATTERED, leading_features

_MOST_CLASSES = 20  # each corrected class costs a tree in every round
_TREE_SETTINGS = {
    "num_leaves": MOST_LEAVES,
    "extra_trees": True,
    "lambda_l2": 5,
    "feature_fraction_bynode": 0.75,
    "max_bin": 63,
}
# As `boost` takes them. More of any fits a little more finely, in a slower fit.
_MOST_TREES, _PATIENCE, _ROUNDS_TO_DOUBLE = 300, 10, 20


@dataclass(frozen=True, eq=False)
class BoostedProbabilities(BoostedMethod, ProbabilityMethod):
    """`trees` add to the logits of `start`, the recalibration that uses no features.

    `shares` are each feature's share of the fall in the loss from the trees' splits.
    """

    start: ProbabilityMethod
    trees: Trees
    shares: Floats

    needs = Ability.PROBABILITIES
    fold_count = 4  # no later stage learns from its errors, so it can spare more rows

    @classmethod
    def cross_fit(cls, cases: Cases, folds: Folds, start: Method) -> CrossFitResult:
        """Fit the trees, and give also each row's probabilities from trees that did not see it.

        Those let the repair be scored on its own rows without overfitting. Boosting begins at the
        logits of `start`, and trees are kept only if they lower the out-of-fold log loss.
        """
        from scipy.special import logit

        assert isinstance(start, ProbabilityMethod)
        probs = clip_probability(start.by_outcome(cases))
        rows, true_class = np.arange(len(cases)), cases.outcome.astype(np.intp)
        corrected_class = _corrected_class(probs)
        objective: dict[str, Any]
        if corrected_class is None:
            target, start_logits = true_class, np.log(probs)
            objective = {"objective": "multiclass", "num_class": probs.shape[1]}
        else:
            target = true_class == corrected_class
            start_logits = logit(probs[rows, corrected_class])
            objective = {"objective": "binary"}

        def log_loss(corrections: Floats) -> Floats:
            return np.asarray(-np.log(_corrected(probs, corrections)[rows, true_class]))

        features, inputs = cases.schema.features, _inputs(cases, probs)
        # Inputs chosen on few rows flatter the out-of-fold scores, so sets would cover too little.
        if cases.schema.can(Ability.EVENT) or len(cases) >= FEW_ROWS:
            inputs = informative_only(inputs, features, *_scores(probs, true_class, folds.weights))
        boosted = boost(
            *inputs,
            target.astype(np.float64),
            folds,
            log_loss,
            _TREE_SETTINGS | objective,
            start_logits,
            _MOST_TREES,
            _PATIENCE,
            _ROUNDS_TO_DOUBLE,
        )
        step = cls(start, boosted.trees, shares_by_feature(features, boosted.gains))
        by_row = ValuesByRow(cases, _corrected(probs, boosted.out_of_fold), step.by_outcome)
        out_of_fold = _OutOfFoldProbabilities(by_row)
        return CrossFitResult(step, lambda _: out_of_fold, corrects=bool(boosted.trees))

    def probabilities(self, cases: Cases) -> Floats:
        """The probabilities of `start`, with the trees' corrections added to their logits."""
        probs = clip_probability(self.start.by_outcome(cases))
        inputs = _inputs(cases, probs).values
        repaired = _corrected(probs, self.trees.sums(inputs, _corrections_per_row(probs.shape[1])))
        return repaired[:, 1] if cases.schema.can(Ability.EVENT) else repaired

    def meaning(self, cases: Cases, level: float) -> str:
        features = leading_features(cases.schema.features, self.shares, "The correction depends")
        return f"{features or NO_FEATURE_MATTERED} It starts from the method {self.start.name}."

    def check(self, schema: Schema) -> None:
        require(not isinstance(self.start, BoostedMethod), "a start that is not boosted")
        corrections = _corrections_per_row(len(schema.spec.labels))
        self.trees.check(input_count(schema.features) + max(corrections, 2), corrections)
        require(self.shares.shape == (len(schema.features),), "a share for each feature")


@dataclass(frozen=True, eq=False)
class _OutOfFoldProbabilities(Unchanged):
    """Each fitted row's probabilities by the trees that did not see it. It is never saved."""

    by_row: ValuesByRow

    def probabilities(self, cases: Cases) -> Floats:
        probs = self.by_row(cases)
        return probs[:, 1] if cases.schema.can(Ability.EVENT) else probs


def _corrections_per_row(classes: int) -> int:
    return classes if 2 < classes <= _MOST_CLASSES else 1


def _corrected_class(probs: Floats) -> Ints | None:
    """The one class whose logit is corrected in each row, or None if all are."""
    classes = probs.shape[1]
    if _corrections_per_row(classes) > 1:
        return None
    return np.ones(len(probs), np.intp) if classes == 2 else probs.argmax(axis=1)


def _inputs(cases: Cases, probs: Floats) -> TreeInputs:
    """The trees' inputs: the features, and then every class's probability.

    Where one class is corrected, only its probability is added, and which class it is as a
    category.
    """
    corrected_class = _corrected_class(probs)
    if corrected_class is None:
        return TreeInputs.of(cases, *probs.T)
    inputs = TreeInputs.of(cases, probs[np.arange(len(probs)), corrected_class])
    categories = [*inputs.categories, inputs.values.shape[1]]
    return TreeInputs(inputs.with_columns(corrected_class).values, categories)


def _scores(probs: Floats, true_class: Ints, weights: Floats) -> tuple[Floats, Floats]:
    """The log likelihood's slope in each corrected logit, w (y − p), and its variance."""
    classes = np.arange(probs.shape[1])[None, :]
    if (corrected_class := _corrected_class(probs)) is not None:
        classes = corrected_class[:, None]
    prob, weight = np.take_along_axis(probs, classes, axis=1), weights[:, None]
    return weight * ((true_class[:, None] == classes) - prob), weight**2 * prob * (1 - prob)


def _corrected(probs: Floats, corrections: Floats) -> Floats:
    """The corrected probabilities: softmax(log p + corrections), kept away from 0 and 1."""
    logits, corrected_class = np.log(probs), _corrected_class(probs)
    if corrected_class is None:
        logits += corrections
    else:
        logits[np.arange(len(probs)), corrected_class] += corrections[:, 0]
    return clip_probability(softmax(logits))
