"""Bands that hold for all of a forecaster's outputs at once."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np

from howsure.maths.conformal import Thresholds
from howsure.maths.types import Bools, Floats
from howsure.repairs.conformal import SIDES, Band, ConformalThresholds, Side, reaching
from howsure.repairs.sample import Sample

_HIGH = Fraction(95, 100)


class Joint(NamedTuple):
    """A row's score is the largest, over outputs, of (the output's score + offset) / scale.

    The offset is half the stated band's mean width, so that a score is measured from its middle.
    The scale is a high quantile of those, so that no one output's tail sets the width of all.
    """

    offsets: Floats
    scales: Floats
    margins: ConformalThresholds

    @classmethod
    def fit(cls, samples: Sequence[Sample[Any]], bands: Sequence[Band], held: Bools) -> Self:
        """The thresholds come from the `held` rows, and the scales from the others."""
        train = samples[0][~held]
        offsets, scales = np.zeros(len(bands)), np.ones(len(bands))
        largest = {side: np.full(int(held.sum()), -np.inf) for side in SIDES}
        for index, (sample, band) in enumerate(zip(samples, bands, strict=True)):
            scores = band.scores(sample.outcome, sample.limits)
            if len(train):
                width, unit = (band.upper - band.lower)[~held], band.unit[~held]
                half = np.divide(width, 2 * unit, out=np.zeros(len(train)), where=unit > 0)
                offsets[index] = train.mean(half)
                scales[index] = _high(train.thresholds(scores["both"][~held] + offsets[index]))
            for side in SIDES:
                scaled = reaching(-offsets[index], scales[index], scores[side][held])
                np.maximum(largest[side], scaled, out=largest[side])
        return cls(offsets, scales, ConformalThresholds.fit(samples[0][held], largest))

    def at(self, output: int, level: Fraction, side: Side) -> tuple[float, float]:
        """The output's own threshold below its band, and the one above it."""
        offset, scale = float(self.offsets[output]), float(self.scales[output])
        below, above = self.margins.at(level, side)
        return below * scale - offset, above * scale - offset


def _high(thresholds: Thresholds) -> float:
    scores = thresholds.scores[np.isfinite(thresholds.scores)]
    if not len(scores) or scores[-1] <= 0:
        return 1.0
    high = scores[int(_HIGH * (len(scores) - 1))]
    return float(high if high > 0 else scores[-1])
