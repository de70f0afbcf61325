"""How far a forecast may be off because a row's numbers lie beyond the fitted range.

Nothing was seen out there, so a forecast that levels off and one that carries on are equally
possible. A row's *reach* is how far apart those two would be: Σ |slope| × the distance outside the
range, over the features. The slopes are those of one ridge regression of the forecast on them.

`x` is (rows, features), with NaN for a missing value, which counts as inside.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.errors import require
from howsure.maths.types import Bools, FloatRows, Floats

_PENALTY = 0.01  # × the rows: with less, features that move together get large, opposed slopes
_ERROR_PER_REACH = 1.5  # more covers more of the rows outside, and widens sound ones for nothing
_MOST_HALF_WIDTHS = 3  # more would let one mistyped value make an interval useless
_FARTHEST = 1e100  # in ranges, so that a product with a slope is finite


@dataclass(frozen=True)
class Reach:
    """Each feature's fitted range. The fields are saved under these names."""

    low: Floats
    high: Floats
    slopes: FloatRows  # (outputs, features): the size of the change from `low` to `high`

    @classmethod
    def fit(
        cls, x: Floats, sample: slice, forecasts: Floats, weights: Floats | None = None
    ) -> Self:
        """Each feature's range over all rows, and how far the forecast moves across that range.

        `forecasts` is (rows, outputs), for the `sample` of the rows. For standardised features Z,
        the slopes are (ZᵀZ + 0.01 n I)⁻¹ Zᵀ forecasts. A missing value of either is taken at its
        mean.
        """
        low, high = _rounded_range(x)
        shares = np.ones(len(forecasts)) if weights is None else weights[sample]
        shares = shares / shares.sum()
        centered = _centered((x[sample] - low) / np.where(high > low, high - low, 1), shares)
        sd = np.sqrt(shares @ centered**2)
        sd[sd < 1e-12] = np.inf  # a constant gets a slope of 0
        z = centered / sd
        weighted = z.T * shares
        penalised = weighted @ z + _PENALTY * np.eye(len(sd))
        slopes = np.linalg.solve(penalised, weighted @ _centered(forecasts, shares))
        return cls(low, high, np.abs(slopes.T) / sd)

    def beyond(self, x: Floats) -> Bools:
        """(rows, features): the numbers that lie beyond their range."""
        return (x < self.low[None]) | (x > self.high[None])  # for one row, no broadcasting

    def of_rows(self, x: Floats) -> Floats:
        """Each row's reach, Σ |slope| × distance outside: (rows, outputs), in the outputs' units.

        >>> Reach(np.zeros(1), np.ones(1), np.array([[10.0]])).of_rows(np.array([[0.5], [1.5]]))
        array([[0.],
               [5.]])
        """
        distance = np.fmax(np.fmax(self.low - x, x - self.high), 0)
        span = np.where(self.high > self.low, self.high - self.low, 1)
        with np.errstate(over="ignore"):
            in_ranges = np.minimum(distance / span, _FARTHEST)
        return in_ranges @ self.slopes.T

    def check(self, outputs: int, features: int) -> None:
        """Raise ValueError unless arrays that were read from a file fit together."""
        shapes = self.low.shape, self.high.shape, self.slopes.shape
        require(
            shapes == ((features,), (features,), (outputs, features)), "a reach for each number"
        )
        require((self.low <= self.high).all(), "a reach whose ranges rise")
        require((self.slopes >= 0).all(), "a reach with no negative slope")


def stretch_factor(reach: Floats, half_width: Floats) -> Floats:
    """The factor that widens a forecast for its reach, given its 90% interval's half-width.

    An independent error adds in squares, so the half-width h becomes √(h² + min(1.5 reach, 3h)²).
    The factor is 1 for an interval that is infinite or has no width.

    >>> stretch_factor(np.array([0.0, 2.0, 100.0]), np.array([4.0, 4.0, 4.0])).round(2)
    array([1.  , 1.25, 3.16])
    """
    error = np.minimum(_ERROR_PER_REACH * reach, _MOST_HALF_WIDTHS * half_width)
    return np.hypot(1, np.divide(error, half_width, out=np.zeros(len(error)), where=half_width > 0))


def _rounded_range(x: Floats) -> tuple[Floats, Floats]:
    """Each feature's least and greatest value, rounded outward by at most 1% of their distance.

    The range is saved, and should not give away a single row's exact value.
    """
    low, high = np.nan_to_num(np.fmin.reduce(x)), np.nan_to_num(np.fmax.reduce(x))
    varies = high > low
    step = 2 ** np.floor(np.log2(np.where(varies, high - low, 1) / 100))
    return (
        np.where(varies, np.floor(low / step) * step, low),
        np.where(varies, np.ceil(high / step) * step, high),
    )


def _centered(values: Floats, shares: Floats) -> Floats:
    """Each column less its weighted mean, with 0 where it is missing or infinite."""
    known = np.isfinite(values)
    values = np.where(known, values, 0)
    known_share = shares @ known
    means = shares @ values / np.where(known_share > 0, known_share, 1)
    return np.where(known, values - means, 0)
