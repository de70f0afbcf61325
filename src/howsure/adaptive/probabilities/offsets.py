"""Move probabilities to another base rate: scale each class by exp(θ), and renormalise each row.

θ has an offset for each class. An event is two classes, "no" and "yes", so its logit moves by the
difference of the two. That is exact under label shift, where only the classes' shares have changed.
A track is one set of forecast columns, for one output.
"""

from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.conformal.sets import SetRule

_MOST_STEPS = 200  # each moves a logit by at most 1
_CONVERGED = 1e-9


def by_class(probs: Floats) -> Floats:
    """(rows, classes), from those or from an event's (rows,)."""
    return probs if probs.ndim == 2 else np.column_stack([1 - probs, probs])


def rescaled(probs: Floats, offsets: Floats) -> Floats:
    """In the shape of `probs`. `offsets` is (classes,), or (rows, classes)."""
    scaled = by_class(probs) * np.exp(offsets)
    scaled /= scaled.sum(axis=1, keepdims=True)
    return scaled if probs.ndim == 2 else scaled[:, 1]


def information(probs: Floats, weights: Floats) -> Floats:
    """Fisher's information on the offsets: Σ w (diag(p) − p pᵀ), for (rows, classes) p."""
    weighted = probs * weights[:, None]
    return np.asarray(np.diag(weighted.sum(axis=0)) - weighted.T @ probs)


def fit_offsets(
    probs: Floats, weights: Floats, class_totals: Floats, prior_mean: Floats, precision: Floats
) -> Floats:
    """The posterior mode under a normal prior, by Newton's method with steps of limited length.

    It solves class_totals − Σ w p(θ) = precision (θ − prior_mean). So with a flat prior, the
    rescaled probabilities add up to the classes' totals.
    """
    offsets = prior_mean
    for _ in range(_MOST_STEPS):
        current = rescaled(probs, offsets)
        gradient = class_totals - weights @ current - precision @ (offsets - prior_mean)
        step = np.linalg.solve(information(current, weights) + precision, gradient)
        length = np.ptp(step)
        offsets = offsets + step / max(length, 1)
        if length < _CONVERGED:
            break
    return offsets


@dataclass(eq=False)
class Rescaled(Repaired):
    """A batch of repaired rows at another base rate.

    `offsets` is (sets of offsets, classes). `chosen` is (tracks, rows), and says which set each of
    the whole table's `row_numbers` takes. Those are in rising order.
    """

    offsets: Floats = field(repr=False)
    row_numbers: Ints = field(repr=False)
    chosen: Ints = field(repr=False)

    def probabilities(self, track: int) -> Floats:
        positions = np.searchsorted(self.row_numbers, self.cases.row_numbers)
        offsets = self.offsets[self.chosen[track].take(positions, mode="clip")]
        return rescaled(super().probabilities(track), offsets)

    def sets(self, level: Fraction, rule: SetRule, allow_empty: bool) -> Bools:
        """The repair's own, whose thresholds fit its own probabilities, and the new top class."""
        sets = super().sets(level, rule, allow_empty)
        if not allow_empty:
            probs = self.probabilities(0)
            sets |= probs == probs.max(axis=1, keepdims=True)
        return sets


def notices_on_sets(class_labels: tuple[str, ...], rule: SetRule) -> list[str]:
    if not class_labels or rule == "per-class":
        return []
    return [
        "The prediction sets keep their level only at the fitted base rate. For sets that keep it "
        "at any, give --sets per-class."
    ]
