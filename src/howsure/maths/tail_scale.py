"""Tails that need not grow in proportion to each row's unit."""

from typing import NamedTuple

import numpy as np

from howsure.errors import require
from howsure.maths.conformal import effective_count
from howsure.maths.smooth_errors import quantiles
from howsure.maths.types import Bools, Floats

_TAIL = 0.05  # of the rows on each side; the usual 90% interval stays as it is
_FEWEST_EXCEEDANCES = 3  # among the small units, and among the large
_STANDARD_ERRORS = 2.0  # of evidence that a tail does not follow the unit


class TailScale(NamedTuple):
    """Each array holds the lower side, then the upper.

    An error is unit × z while z lies between the `starts`. The excess of z beyond them is
    multiplied by usual × (unit / usual) ** power instead.

    A row that is nearly always 0 has a tiny unit, so its rare miss is hundreds of units. With a
    power of 1, rows of a large unit would be given misses of as many.
    """

    starts: Floats
    usual: Floats
    powers: Floats

    @classmethod
    def fit(cls, error: Floats, unit: Floats, weights: Floats, exact: Bools) -> "TailScale":
        """The errors that are not `exact` are censored, and say nothing of a tail's length."""
        low, high = quantiles(error / unit, weights, [_TAIL, 1 - _TAIL])
        starts, usual, powers = np.array([min(low, 0), max(high, 0)]), np.ones(2), np.ones(2)
        for side, sign in enumerate((-1, 1)):
            excess = sign * (error - starts[side] * unit)
            beyond = exact & (excess > 0)
            if beyond.any():
                log_unit = np.log(unit[beyond])
                usual[side] = np.exp(np.average(log_unit, weights=weights[beyond]))
                powers[side] = _largest_power(log_unit, excess[beyond], weights[beyond])
        return cls(starts, usual, powers)

    def errors(self, z: Floats, unit: Floats) -> Floats:
        within = z.clip(*self.starts)
        return np.asarray(unit * within + (z - within) * self._tail_unit(z, unit))

    def residuals(self, error: Floats, unit: Floats) -> Floats:
        """The inverse of `errors`."""
        z = error / unit
        within = z.clip(*self.starts)
        return np.asarray(within + (z - within) * unit / self._tail_unit(z, unit))

    def check(self) -> None:
        require(all(len(pair) == 2 for pair in self), "a tail on each side")
        require(self.starts[0] <= 0 <= self.starts[1], "tails that start on their own sides")
        require((self.usual > 0).all(), "positive units for its tails")
        require(((self.powers >= 0) & (self.powers <= 1)).all(), "powers between 0 and 1")

    def _tail_unit(self, z: Floats, unit: Floats) -> Floats:
        side = (z >= 0).astype(np.intp)
        return np.asarray(self.usual[side] * (unit / self.usual[side]) ** self.powers[side])


def _largest_power(log_unit: Floats, excess: Floats, weights: Floats) -> float:
    """An upper confidence bound, between 0 and 1, on the p of: mean excess ∝ unit ** p.

    It compares the small units with the large. The variance of a log mean is the delta method's.
    """
    large = log_unit > np.average(log_unit, weights=weights)
    rise, run, variance = 0.0, 0.0, 0.0
    for sign, rows in ((-1, ~large), (1, large)):
        if not rows.any() or (count := effective_count(weights[rows])) < _FEWEST_EXCEEDANCES:
            return 1.0
        mean = np.average(excess[rows], weights=weights[rows])
        rise += sign * np.log(mean)
        run += sign * np.average(log_unit[rows], weights=weights[rows])
        variance += np.average((excess[rows] / mean - 1) ** 2, weights=weights[rows]) / (count - 1)
    bound = rise + _STANDARD_ERRORS * np.sqrt(variance)
    return 1.0 if bound >= run else float(max(bound, 0) / max(run, 1e-12))
