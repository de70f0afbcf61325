"""Conformal bands, joint bands and sets: one arithmetic for every kind and every method."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.conformal import Thresholds
from howsure.maths.types import Bools, Floats
from howsure.repairs.conformal.bands import (
    SIDES,
    Band,
    ConformalThresholds,
    Side,
    fit_thresholds,
    reaching,
)

_HIGH = Fraction(95, 100)


class JointThresholds(NamedTuple):
    """A row's score is the largest, over outputs, of (the output's score + offset) / scale.

    The offset is half the stated band's mean width, so that a score is measured from its middle.
    The scale is a high quantile of those, so that no one output's tail sets the width of all.
    """

    offsets: Floats
    scales: Floats
    thresholds: ConformalThresholds

    @classmethod
    def fit(
        cls, rows: Cases, outputs: Sequence[Cases], bands: Sequence[Band], has: Bools, held: Bools
    ) -> Self:
        """The thresholds come from the `held` rows, and the scales from the others.

        `has` is (outputs, rows). A row's score is over its own outputs, so rows stay exchangeable.
        """
        offsets, scales = np.zeros(len(bands)), np.ones(len(bands))
        largest = {side: np.full(int(held.sum()), -np.inf) for side in SIDES}
        for index, (cases, band) in enumerate(zip(outputs, bands, strict=True)):
            scores = band.scores(cases.outcome, cases.limits)
            test, own = held[has[index]], has[index][held]
            if len(train := cases[~test]):
                width, unit = (band.upper - band.lower)[~test], band.unit[~test]
                half = np.divide(width, 2 * unit, out=np.zeros(len(train)), where=unit > 0)
                offsets[index] = train.mean(half)
                scales[index] = _high(fit_thresholds(train, scores["both"][~test] + offsets[index]))
            for side in SIDES:
                scaled = reaching(-offsets[index], scales[index], scores[side][test])
                largest[side][own] = np.maximum(largest[side][own], scaled)
        return cls(offsets, scales, ConformalThresholds.fit(rows[held], largest))

    def at(self, output: int, level: Fraction, side: Side) -> tuple[float, float]:
        """The output's own threshold below its band, and the one above it."""
        offset, scale = float(self.offsets[output]), float(self.scales[output])
        below, above = self.thresholds.at(level, side)
        return below * scale - offset, above * scale - offset


def _high(thresholds: Thresholds) -> float:
    scores = thresholds.scores[np.isfinite(thresholds.scores)]
    if not len(scores) or scores[-1] <= 0:
        return 1.0
    high = scores[int(_HIGH * (len(scores) - 1))]
    return float(high if high > 0 else scores[-1])
