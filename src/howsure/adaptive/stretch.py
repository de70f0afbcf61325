"""A conformal interval as a function of one number, its stretch. A stretch of 0 changes nothing.

The static interval runs from lower − t × unit to upper + t × unit, for each row's band (lower,
upper, unit) and the conformal threshold t. An outcome's score is the least t that holds it, and
`Bands.scale` is a typical spread of the scores. Limits are a floor and a ceiling on outcomes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from howsure.maths.types import Bools, Floats
from howsure.repairs.conformal.bands import Bands

_LEAST_RADIUS = 0.25  # of the scores' scale, so that an interval of no width can still open


@dataclass(frozen=True, eq=False)
class StretchableBands:
    """One output's intervals. A stretch s moves the threshold to t + radius × f(s).

    For two sides, f(s) = exp(s) − 1 and the radius is the half-width, so the width is multiplied by
    exp(s). One bound has no width to multiply: f is sinh, and the radius is the scores' scale.
    """

    bands: Bands

    @property
    def _two_sided(self) -> bool:
        return self.bands.side == "both"

    @cached_property
    def _static_threshold(self) -> Floats:
        """t; or where that is −∞, the finite threshold that puts the bound on its limit."""
        (lower, upper, unit), limits = self.bands.band, self.bands.limits
        threshold = self.bands.threshold
        on_limit = np.isneginf(threshold) & (unit > 0)
        if not on_limit.any():
            return threshold
        to_limit = lower - limits.ceiling if self.bands.side == "lower" else limits.floor - upper
        return np.divide(to_limit, unit, out=threshold.copy(), where=on_limit)

    @cached_property
    def _raw_radius(self) -> Floats:
        if not self._two_sided:
            return self.bands.scale
        lower, upper, unit = self.bands.band
        half_band = np.divide(upper - lower, 2 * unit, out=np.zeros(len(unit)), where=unit > 0)
        return np.maximum(half_band + self.bands.threshold, _LEAST_RADIUS * self.bands.scale)

    @cached_property
    def _radius(self) -> Floats:
        """With 1 for a radius of 0 or ∞: any will do where an interval cannot move."""
        usable = (self._raw_radius > 0) & np.isfinite(self._raw_radius)
        return np.where(usable, self._raw_radius, 1.0)

    @property
    def lacks_scale(self) -> Bools:
        """The rows whose interval could move, but has a radius of 0."""
        could_move = np.isfinite(self._static_threshold) & (self.bands.band.unit > 0)
        return np.asarray(could_move & (self._raw_radius == 0))

    def bounds(self, stretch: Floats) -> tuple[Floats, Floats]:
        growth = np.expm1(stretch) if self._two_sided else np.sinh(stretch)
        return self.bands.bounds(self._static_threshold + self._radius * growth)

    def needed_stretch(self, outcome: Floats) -> Floats:
        """The least stretch that holds each outcome: f⁻¹((score − t) / radius).

        It is NaN where there is nothing to learn: with no outcome, or an infinite interval.
        """
        threshold = self._static_threshold
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            excess = (self.bands.scores(outcome) - threshold) / self._radius
            needed = np.log1p(np.maximum(excess, -1)) if self._two_sided else np.arcsinh(excess)
        return np.where(np.isfinite(threshold) & ~np.isnan(outcome), needed, np.nan)
