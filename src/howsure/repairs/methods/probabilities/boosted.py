"""Probabilities corrected row by row, from the features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import Ability
from howsure.maths.boosting import Folded, boost
from howsure.maths.logistic import softmax
from howsure.maths.trees import MOST_LEAVES, Trees
from howsure.maths.types import Floats, Ints
from howsure.repairs.methods.base import ProbabilityMethod, uncertain
from howsure.repairs.methods.boosted import (
    NOTHING_MATTERED,
    BoostedMethod,
    ByRow,
    CrossFitResult,
    Inputs,
    input_count,
    shares_by_feature,
    what_mattered,
)
from howsure.repairs.methods.probabilities.binary import Unchanged

_MOST_CLASSES = 20  # past so many, only the top class is corrected
_LOGITS = {"num_leaves": MOST_LEAVES, "extra_trees": True, "lambda_l2": 10}


@dataclass(frozen=True, eq=False)
class BoostedProbabilities(BoostedMethod, ProbabilityMethod):
    """`trees` add to the logits of `start`: of every class, or of just one of two or many."""

    start: ProbabilityMethod
    trees: Trees
    shares: Floats

    needs = Ability.PROBABILITIES

    @classmethod
    def cross_fit(cls, cases: Cases, rows: Folded, start: Any) -> CrossFitResult:
        from scipy.special import logit

        probs, index = uncertain(start.by_outcome(cases)), cases.outcome.astype(np.intp)
        at, lead = np.arange(len(index)), _lead(probs)
        if lead is None:
            target, logits = index, np.log(probs)
            objective = {"objective": "multiclass", "num_class": probs.shape[1]}
        else:
            target, logits = index == lead, logit(probs[at, lead])
            objective = {"objective": "binary"}
        found = boost(
            *_inputs(cases, probs),
            target.astype(np.float64),
            rows,
            lambda by: -np.log(_corrected(probs, by)[at, index]),
            _LOGITS | objective,
            logits,
        )
        step = cls(start, found.trees, shares_by_feature(cases.schema.features, found.gains))
        unseen = _UnseenProbabilities(ByRow(cases, _corrected(probs, found.unseen)))
        return CrossFitResult(step, lambda _: unseen, bool(found.trees))

    def probabilities(self, cases: Cases) -> Floats:
        probs = uncertain(self.start.by_outcome(cases))
        by = self.trees.sums(_inputs(cases, probs).values, _sums(probs.shape[1]))
        return _corrected(probs, by)[:, 1 if cases.schema.can(Ability.EVENT) else slice(None)]

    def meaning(self, cases: Cases, level: float) -> str:
        told = what_mattered(cases.schema.features, self.shares, "The correction depends")
        start = f"It starts from the method {self.start.name}."
        return f"{told or NOTHING_MATTERED} {start}"

    def check(self, schema: Schema) -> None:
        require(not isinstance(self.start, BoostedMethod), "a start that is not boosted")
        sums = _sums(len(schema.spec.labels))
        self.trees.check(input_count(schema.features) + max(sums, 2), sums)
        require(self.shares.shape == (len(schema.features),), "a share for each feature")


@dataclass(frozen=True, eq=False)
class _UnseenProbabilities(Unchanged):
    found: ByRow

    def probabilities(self, cases: Cases) -> Floats:
        return self.found(cases)


def _sums(classes: int) -> int:
    return classes if 2 < classes <= _MOST_CLASSES else 1


def _lead(probs: Floats) -> Ints | None:
    """The one class whose logit is corrected in each row, unless all are."""
    if _sums(classes := probs.shape[1]) > 1:
        return None
    return np.ones(len(probs), np.intp) if classes == 2 else probs.argmax(axis=1)


def _inputs(cases: Cases, probs: Floats) -> Inputs:
    if (lead := _lead(probs)) is None:
        return Inputs.of(cases, *probs.T)
    inputs = Inputs.of(cases, probs[np.arange(len(probs)), lead])
    return Inputs(inputs.beside(lead).values, [*inputs.categories, inputs.values.shape[1]])


def _corrected(probs: Floats, by: Floats) -> Floats:
    logits = np.log(probs)
    if (lead := _lead(probs)) is None:
        logits += by
    else:
        logits[np.arange(len(probs)), lead] += by[:, 0]
    return uncertain(softmax(logits))
