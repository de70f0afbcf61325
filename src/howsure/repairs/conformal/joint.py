"""Joint conformal intervals, which hold all of a row's outputs at once.

Each output has a *band*: an interval with a *unit*, its scale of error. The output's conformity
score is the outcome's distance outside its band, in units. A row's score is the largest of its
outputs' standardised scores, and the conformal quantile of those, the *threshold*, widens all.

`Cases` holds rows of forecasts and their outcomes. An *output* is one of the quantities that are
forecast. Scores and thresholds are kept for each *side*: an interval, an upper bound and a lower
bound.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.conformal.bands import (
    SIDES,
    Band,
    ConformalThresholds,
    Side,
    fit_thresholds,
    units_to_reach,
)

_SCALE_LEVEL = Fraction(95, 100)


class JointThresholds(NamedTuple):
    """A row's score is the largest, over outputs, of (the output's score + offset) / scale.

    The offset is the band's mean half-width in units, so that a score is measured from its middle.
    The scale is the 95% quantile of those, so that no one output's tail sets the width of all.
    """

    offsets: Floats
    scales: Floats
    thresholds: ConformalThresholds

    @classmethod
    def fit(
        cls,
        rows: Cases,
        outputs: Sequence[Cases],
        bands: Sequence[Band],
        observed: Bools,
        calibration: Bools,
    ) -> Self:
        """Split conformal: thresholds from the `calibration` rows, offsets and scales from others.

        `observed` is (outputs, rows), and `outputs` has each output's observed rows. A row's score
        is over the outputs that it has, so rows with gaps stay exchangeable.
        """
        offsets, scales, row_scores = _scaled_scores(outputs, bands, observed, calibration)
        return cls(offsets, scales, ConformalThresholds.fit(rows[calibration], row_scores))

    @classmethod
    def cross_fit(
        cls,
        rows: Cases,
        outputs: Sequence[Cases],
        bands: Sequence[Band],
        observed: Bools,
        fold: Ints,
    ) -> Self:
        """Joint thresholds from every row's score, standardised on the folds that it is not in.

        The offsets and scales that are kept for new rows come from all rows.
        """
        in_folds = [fold == index for index in np.unique(fold)]
        by_fold = [_scaled_scores(outputs, bands, observed, in_fold)[2] for in_fold in in_folds]
        scores = {side: np.concatenate([scores[side] for scores in by_fold]) for side in SIDES}
        in_fold_order = rows[np.argsort(fold, kind="stable")]
        offsets, scales, _ = _scaled_scores(outputs, bands, observed, np.zeros(len(rows), bool))
        return cls(offsets, scales, ConformalThresholds.fit(in_fold_order, scores))

    def at(self, output: int, level: Fraction, side: Side) -> tuple[float, float]:
        """The joint thresholds below and above one output's band, in that band's units."""
        offset, scale = float(self.offsets[output]), float(self.scales[output])
        below, above = self.thresholds.at(level, side)
        return below * scale - offset, above * scale - offset


def _scaled_scores(
    outputs: Sequence[Cases], bands: Sequence[Band], observed: Bools, calibration: Bools
) -> tuple[Floats, Floats, dict[Side, Floats]]:
    """Each output's offset and scale, and each calibration row's largest standardised score.

    Offsets and scales come from the other rows, so the calibration scores stay exchangeable with
    new ones. `units_to_reach` gives (score + offset) / scale, safe against rounding.
    """
    offsets, scales = np.zeros(len(bands)), np.ones(len(bands))
    row_scores = {side: np.full(int(calibration.sum()), -np.inf) for side in SIDES}
    for output, (cases, band) in enumerate(zip(outputs, bands, strict=True)):
        scores = band.scores(cases.outcome, cases.limits)
        test = calibration[observed[output]]
        train = cases[~test]
        if len(train):
            width, unit = (band.upper - band.lower)[~test], band.unit[~test]
            half_width = np.divide(width, 2 * unit, out=np.zeros(len(train)), where=unit > 0)
            offsets[output] = train.mean(half_width)
            scales[output] = _scale(train, scores["both"][~test] + offsets[output])
        has_output = observed[output][calibration]
        for side in SIDES:
            standardised = units_to_reach(-offsets[output], scales[output], scores[side][test])
            largest = row_scores[side]
            largest[has_output] = np.maximum(largest[has_output], standardised)
    return offsets, scales, row_scores


def _scale(cases: Cases, scores: Floats) -> float:
    """The finite scores' 95% quantile. It must be positive: else their largest, or else 1."""
    ordered = fit_thresholds(cases, scores).scores
    ordered = ordered[np.isfinite(ordered)]
    if not len(ordered) or ordered[-1] <= 0:
        return 1.0
    quantile = ordered[int(_SCALE_LEVEL * (len(ordered) - 1))]
    return float(quantile if quantile > 0 else ordered[-1])
