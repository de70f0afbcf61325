"""Split conformal sets of classes.

A set holds each class whose conformity score is at most the *threshold*: the conformal quantile of
the true classes' scores in the calibration rows. A `Thresholds` table has that of every level.
The *rule* sets the score of a class with probability p:

- "smallest": −p, as in the least ambiguous set-valued classifier (LAC).
- "adaptive": the total probability of likelier classes + p / 2. That is the score of adaptive
  prediction sets (Romano, Sesia and Candès 2020), with ½ in place of their uniform draw.
- "per-class": −p, with a threshold for each true class (Mondrian conformal prediction).

For classes in order, p is first made single-peaked. The likeliest classes are then neighbours, so
one threshold gives a set with no hole, at the same coverage.

`Cases` holds rows of forecasts and their outcomes.
"""

from fractions import Fraction
from typing import Literal, NamedTuple, Self, TypeVar, cast

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.conformal import Thresholds
from howsure.maths.types import Bools, Floats
from howsure.repairs.conformal.bands import fit_thresholds

SetRule = Literal["smallest", "adaptive", "per-class"]
SET_RULES: tuple[SetRule, ...] = ("smallest", "adaptive", "per-class")

# Probabilities that tie with the threshold may differ from it by the rounding of a sum.
_ROUNDING = 1e-12

_ByClass = TypeVar("_ByClass", Floats, Bools)


class SetThresholds(NamedTuple):
    """The tables of each rule."""

    smallest: Thresholds
    adaptive: Thresholds
    per_class: tuple[Thresholds, ...]

    @classmethod
    def fit(cls, cases: Cases, probs: Floats) -> Self:
        """Every rule's thresholds, from the true classes' scores in the calibration rows.

        `probs` is (rows, classes).
        """
        if cases.schema.spec.ordered:
            probs = single_peaked(probs)
        true_class = cases.outcome.astype(np.intp)
        true_prob = probs[np.arange(len(true_class)), true_class]
        likelier_mass = np.einsum("ij,ij->i", probs, probs > true_prob[:, None])
        class_ends = np.cumsum(np.bincount(true_class, minlength=probs.shape[1]))
        rows_by_class = np.split(np.argsort(true_class, kind="stable"), class_ends[:-1])
        return cls(
            fit_thresholds(cases, -true_prob),
            fit_thresholds(cases, likelier_mass + true_prob / 2),
            tuple(fit_thresholds(cases[rows], -true_prob[rows]) for rows in rows_by_class),
        )

    def tables(self, rule: SetRule) -> tuple[Thresholds, ...]:
        """One table, or one for each class."""
        if rule == "per-class":
            return self.per_class
        return (self.adaptive if rule == "adaptive" else self.smallest,)

    def sets(self, probs: Floats, level: Fraction, rule: SetRule, ordered: bool = False) -> Bools:
        """(rows, classes): whether each class is in each row's set."""
        if ordered:
            probs = single_peaked(probs)
        threshold = np.array([table.at(level) for table in self.tables(rule)])
        scores = _likelier_mass(probs) + probs / 2 if rule == "adaptive" else -probs
        return np.asarray(scores <= threshold + np.abs(threshold) * _ROUNDING)


def single_peaked(probs: Floats) -> Floats:
    """Each row's probabilities with every dip between two classes filled, scaled to sum to 1."""
    filled = without_dips(probs)
    return np.asarray(filled / filled.sum(axis=1, keepdims=True))


def without_dips(values: _ByClass) -> _ByClass:
    """The least single-peaked values, along each row's classes, that are at or above these.

    Each is the lesser of the highest value up to its class and the highest from it on. For the
    marks of a set, this fills its holes.
    """
    up_to = np.maximum.accumulate(values, axis=1)
    from_on = np.maximum.accumulate(values[:, ::-1], axis=1)[:, ::-1]
    return cast(_ByClass, np.minimum(up_to, from_on))


def _likelier_mass(probs: Floats) -> Floats:
    """For each class, the total probability of those that are strictly likelier."""
    order = np.argsort(-probs, axis=1)
    falling = np.take_along_axis(probs, order, axis=1)
    # A class that ties with the one before gets 0 here, and then that one's running maximum.
    untied = falling[:, 1:] < falling[:, :-1]
    mass_before = np.zeros(probs.shape)
    mass_before[:, 1:] = np.cumsum(falling[:, :-1], axis=1) * untied
    mass = np.empty(probs.shape)
    np.put_along_axis(mass, order, np.maximum.accumulate(mass_before, axis=1), axis=1)
    return mass
