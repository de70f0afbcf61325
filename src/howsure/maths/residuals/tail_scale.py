"""A location-scale model whose tails may grow less than in proportion to each row's scale.

The plain model is error = scale × z. But a row that is nearly always 0 has a tiny scale, so its
rare miss is a z in the hundreds. The plain model would give rows of large scale such a z too.
"""

from typing import NamedTuple, Self

import numpy as np

from howsure.errors import require
from howsure.maths.empirical import effective_count, weighted_quantiles
from howsure.maths.types import Bools, Floats

_TAIL_SHARE = 0.05  # of the rows on each side; the usual 90% interval stays as it is
_FEWEST_EXCEEDANCES = 3  # among the small scales, and among the large; fewer give no variance
_STANDARD_ERRORS = 2.0  # more would keep the plain model more often


class TailScale(NamedTuple):
    """Each array holds a value for the lower tail, then one for the upper.

    The error is scale × z while z lies between the `starts`. The excess of z beyond them is
    multiplied by usual × (scale / usual) ** power instead. `usual` is the geometric mean of the
    scales of the rows in that tail. A power of 1 is the plain model.
    """

    starts: Floats
    usual: Floats
    powers: Floats

    @classmethod
    def fit(cls, error: Floats, scale: Floats, weights: Floats, exact: Bools) -> Self:
        """Estimate where each tail starts, and the power of the scale with which its excess grows.

        The power is an upper confidence bound, so the plain model stays unless the rows refute it.
        The errors that are not `exact` are censored, and say nothing of a tail's length.
        """
        low, high = weighted_quantiles(error / scale, weights, [_TAIL_SHARE, 1 - _TAIL_SHARE])
        starts = np.array([min(low, 0), max(high, 0)])
        usual, powers = np.ones(2), np.ones(2)
        for side, sign in enumerate((-1, 1)):
            excess = sign * (error - starts[side] * scale)
            in_tail = exact & (excess > 0)
            if in_tail.any():
                log_scale = np.log(scale[in_tail])
                usual[side] = np.exp(np.average(log_scale, weights=weights[in_tail]))
                powers[side] = _power_upper_bound(log_scale, excess[in_tail], weights[in_tail])
        return cls(starts, usual, powers)

    def errors(self, z: Floats, scale: Floats) -> Floats:
        """The error that each standardised residual z stands for."""
        body = z.clip(*self.starts)
        return np.asarray(scale * body + (z - body) * self._scale_in_tail(z, scale))

    def residuals(self, error: Floats, scale: Floats) -> Floats:
        """The standardised residual of each error: the inverse of `errors`."""
        plain_z = error / scale
        body = plain_z.clip(*self.starts)
        return np.asarray(body + (plain_z - body) * scale / self._scale_in_tail(plain_z, scale))

    def check(self) -> None:
        """Raise ValueError unless values that were read from a file are safe to use."""
        require(all(len(pair) == 2 for pair in self), "a tail on each side")
        require(self.starts[0] <= 0 <= self.starts[1], "tails that start on their own sides")
        require((self.usual > 0).all(), "positive units for its tails")
        require(((self.powers >= 0) & (self.powers <= 1)).all(), "powers between 0 and 1")

    def _scale_in_tail(self, z: Floats, scale: Floats) -> Floats:
        """usual × (scale / usual) ** power, for the tail on the side of each z."""
        side = (z >= 0).astype(np.intp)
        return np.asarray(self.usual[side] * (scale / self.usual[side]) ** self.powers[side])


def _power_upper_bound(log_scale: Floats, excess: Floats, weights: Floats) -> float:
    """An upper confidence bound, held to [0, 1], on the p of: mean excess ∝ scale ** p.

    The rows are split at their mean log scale. p is the difference between the two groups in log
    mean excess, over that in mean log scale. The variance of a log mean is the delta method's.
    """
    is_large = log_scale > np.average(log_scale, weights=weights)
    log_excess_gap, log_scale_gap, variance = 0.0, 0.0, 0.0
    for sign, group in ((-1, ~is_large), (1, is_large)):
        group_weights = weights[group]
        count = effective_count(group_weights) if group.any() else 0
        if count < _FEWEST_EXCEEDANCES:
            return 1.0
        mean_excess = np.average(excess[group], weights=group_weights)
        log_excess_gap += sign * np.log(mean_excess)
        log_scale_gap += sign * np.average(log_scale[group], weights=group_weights)
        squared_cv = np.average((excess[group] / mean_excess - 1) ** 2, weights=group_weights)
        variance += squared_cv / (count - 1)
    upper_gap = log_excess_gap + _STANDARD_ERRORS * np.sqrt(variance)
    if upper_gap >= log_scale_gap:
        return 1.0
    return float(max(upper_gap, 0) / max(log_scale_gap, 1e-12))
