"""The step to which outcomes were rounded when they were recorded.

A rounded outcome near a quantile may have lain on either side of it, so tests must allow for this.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.sums import Additive

_STEPS = np.array([1, 0.5, 0.25, 0.2, 0.1, 0.05, 0.01, 0.001, 0.0001])
_FEWEST_STEPS = 3  # outcomes that span fewer are labels, not readings
_NEGLIGIBLE = 0.02  # of the forecasts' mean spread: a finer step moves no rate


@dataclass(frozen=True, eq=False)
class RoundingSums(Additive):
    """`misfits` counts, for each usual step, the batches with an outcome that is no multiple of it.

    `extremes` has each batch's least and most outcome, and `spread` is the forecasts' total.
    """

    misfits: Ints
    extremes: list[float]
    spread: float
    rows: int

    @classmethod
    def of(cls, outcome: Floats, spread: Floats) -> Self:
        """Which of the usual steps one batch's outcomes lie on. `spread` is each forecast's sd."""
        # A look at the first few values rules out most steps.
        possible = np.asarray(_is_multiple(outcome[:64, None], _STEPS).all(axis=0))
        misfits = [
            not (maybe and _is_multiple(outcome, step).all())
            for maybe, step in zip(possible, _STEPS, strict=True)
        ]
        extremes = [outcome.min(), outcome.max()] if len(outcome) else []
        return cls(np.array(misfits, dtype=np.intp), extremes, float(spread.sum()), len(outcome))

    def step(self, least: float = _NEGLIGIBLE) -> float:
        """The coarsest step that all outcomes lie on, or 0 if rounding can be ignored.

        It can if the step is at most the `least` share of the forecasts' mean spread, or if the
        outcomes span so few steps that they are labels.
        """
        step = float(_STEPS[self.misfits == 0].max(initial=0))
        if not self.rows or step * self.rows <= least * self.spread:
            return 0.0
        return step if np.ptp(self.extremes) > (_FEWEST_STEPS - 0.5) * step else 0.0


def _is_multiple(values: Floats, step: Floats | float) -> Bools:
    steps = values / step
    slack = np.minimum(np.abs(steps) * 2e-7, 0.01)  # what float32 can move a value by
    return np.asarray(np.abs(steps - np.rint(steps)) <= slack)
