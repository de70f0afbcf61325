"""The distribution of standardised residuals z, as a map between z and standard normal scores.

The *normal score* of z is Φ⁻¹(F(z)), for the residuals' CDF F. So the map is the curve of a normal
Q-Q plot. Storing F that way keeps its precision in the tails, where F itself rounds to 0 or 1.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.maths.empirical import as_counts
from howsure.maths.types import Floats


@dataclass(frozen=True, eq=False)
class ResidualMap:
    """`knots` are the residuals at evenly spaced normal scores from −`reach` to `reach`.

    The map is linear between them and past them. `scale` is the residuals' root mean square.
    """

    scale: float
    knots: Floats
    reach: float

    @classmethod
    def fit(cls, z: Floats, weights: Floats | None = None, n_bins: int = 100) -> Self:
        """The empirical distribution of z, as its quantiles at evenly spaced normal scores.

        The i-th smallest of n residuals gets F = i/(n + 1): the chance that a new one is less.
        Whole-number weights count as repeated rows. Under others, n is the effective sample size.
        """
        from scipy.special import ndtr, ndtri

        if weights is None:
            counts, n = None, float(len(z))
            ranks, ordered = np.arange(1.0, n + 1), np.sort(z)
        else:
            z, counts = z[weights > 0], as_counts(weights[weights > 0])
            n = float(counts.sum())
            ranks, ordered = _first_and_last_ranks(z, counts)
        reach = float(-ndtri(1 / (max(n, 2) + 1)))  # the normal score of the largest residual
        knot_ranks = ndtr(np.linspace(-reach, reach, n_bins + 2)) * (n + 1)
        knots = np.maximum.accumulate(np.interp(knot_ranks, ranks, ordered))
        largest = float(max(-ordered[0], ordered[-1])) or 1.0  # keeps the squares in range
        scale = largest * np.sqrt(np.average(np.square(z / largest), weights=counts))
        return cls(float(scale), knots, reach)

    def quantile(self, u: Floats) -> Floats:
        """F⁻¹(u): the residual below which a share u lies."""
        from scipy.special import ndtri

        return self.residuals(ndtri(u))

    def residuals(self, scores: Floats) -> Floats:
        """The residual at each normal score: the inverse of `normal_scores`."""
        scores = np.asarray(scores, dtype=np.float64)
        low_slope, high_slope = self._tail_slopes()
        if not low_slope:  # all the residuals were equal
            return np.full(scores.shape, self.knots[0])
        inside = np.clip(scores, -self.reach, self.reach)
        # The knots' scores are evenly spaced, so a division finds the segment without a search.
        position = (inside + self.reach) * ((len(self.knots) - 1) / (2 * self.reach))
        segment = np.minimum(position.astype(np.intp), len(self.knots) - 2)
        interpolated = self.knots[segment] + (position - segment) * np.diff(self.knots)[segment]
        beyond = scores - inside
        z: Floats = interpolated + beyond * np.where(beyond < 0, low_slope, high_slope)
        return z

    def cdf(self, z: Floats) -> Floats:
        """F(z): the share of residuals below z, plus half the share that ties with it."""
        from scipy.special import ndtr

        share: Floats = ndtr(self.normal_scores(z))
        return share

    def normal_scores(self, z: Floats) -> Floats:
        """Φ⁻¹(F(z)). Where several knots equal z, F is the middle of its jump there."""
        from scipy.special import ndtr, ndtri

        z, knots = np.asarray(z, dtype=np.float64), self.knots
        low_slope, high_slope = self._tail_slopes()
        if not low_slope:  # all the residuals were equal
            return np.where(z == knots[0], 0.0, np.copysign(np.inf, z - knots[0]))
        knot_scores = np.linspace(-self.reach, self.reach, len(knots))
        beyond = z - np.clip(z, knots[0], knots[-1])
        scores = np.interp(z, knots, knot_scores)
        scores = scores + beyond / np.where(beyond < 0, low_slope, high_slope)
        for repeated in np.unique(knots[1:][knots[1:] == knots[:-1]]):
            ends_of_jump = ndtr(knot_scores[knots == repeated][[0, -1]])
            scores = np.where(z == repeated, ndtri(ends_of_jump.mean()), scores)
        return np.asarray(scores, dtype=np.float64)

    def _tail_slopes(self) -> tuple[float, float]:
        """The slopes, in residual per normal score, at which the map continues past each end.

        The last segment rests on two residuals, so each slope is that of the outer sixth of the
        segments; or, if that is flat, of them all. Both are 0 only if all the knots are equal.
        """
        knots, segments = self.knots, len(self.knots) - 1
        outer = max(1, segments // 6)
        segment_width = 2 * self.reach / segments
        overall = (knots[-1] - knots[0]) / (segments * segment_width)
        low = (knots[outer] - knots[0]) / (outer * segment_width)
        high = (knots[-1] - knots[-1 - outer]) / (outer * segment_width)
        return float(low or overall), float(high or overall)


def _first_and_last_ranks(z: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Points (ranks, residuals) to interpolate between, where each row occurs `counts` times.

    Each distinct residual appears twice: at the first and at the last rank that it occupies.
    """
    values, position = np.unique(z, return_inverse=True)
    totals = np.bincount(position, counts)
    mid_rank = np.cumsum(totals) - (totals - 1) / 2
    half_span = np.maximum(totals - 1, 0) / 2
    ranks = np.column_stack((mid_rank - half_span, mid_rank + half_span)).ravel()
    return ranks, values.repeat(2)
