"""Conformal bands, joint bands and sets: one arithmetic for every kind and every method."""

from fractions import Fraction
from typing import Literal, NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.conformal import Thresholds
from howsure.maths.types import Bools, Floats
from howsure.repairs.conformal.bands import fit_thresholds

SetRule = Literal["smallest", "adaptive", "per-class"]
SET_RULES: tuple[SetRule, ...] = ("smallest", "adaptive", "per-class")

# Probabilities that tie with the threshold may differ from it by the rounding of a sum.
_ROUNDING = 1e-12


class SetThresholds(NamedTuple):
    """`smallest` and `per_class` rank minus a class's probability; `adaptive` the mass above it."""

    smallest: Thresholds
    adaptive: Thresholds
    per_class: tuple[Thresholds, ...]

    @classmethod
    def fit(cls, cases: Cases, probs: Floats) -> Self:
        index = cases.outcome.astype(np.intp)
        given = probs[np.arange(len(index)), index]
        above = np.einsum("ij,ij->i", probs, probs > given[:, None])
        order = np.argsort(index, kind="stable")
        ends = np.cumsum(np.bincount(index, minlength=probs.shape[1]))
        return cls(
            fit_thresholds(cases, -given),
            fit_thresholds(cases, above + given / 2),
            tuple(fit_thresholds(cases[rows], -given[rows]) for rows in np.split(order, ends[:-1])),
        )

    def tables(self, rule: SetRule) -> tuple[Thresholds, ...]:
        """One table, or one for each class."""
        return {"smallest": (self.smallest,), "adaptive": (self.adaptive,)}.get(
            rule, self.per_class
        )

    def sets(self, probs: Floats, level: Fraction, rule: SetRule) -> Bools:
        threshold = np.array([table.at(level) for table in self.tables(rule)])
        scores = _mass_above(probs) + probs / 2 if rule == "adaptive" else -probs
        return np.asarray(scores <= threshold + np.abs(threshold) * _ROUNDING)


def _mass_above(probs: Floats) -> Floats:
    """For each class, the total probability of those that are strictly likelier."""
    order = np.argsort(-probs, axis=1)
    falling = np.take_along_axis(probs, order, axis=1)
    before = np.zeros(probs.shape)
    before[:, 1:] = np.cumsum(falling[:, :-1], axis=1) * (falling[:, 1:] < falling[:, :-1])
    mass = np.empty(probs.shape)
    np.put_along_axis(mass, order, np.maximum.accumulate(before, axis=1), axis=1)
    return mass
