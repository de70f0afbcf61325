"""One rule for any part of the rows: a range of the forecast, a slice, a stretch of time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import FEWEST_UNITS, Estimate, critical
from howsure.stats.summary import ratio
from howsure.stats.verdict import LOCAL_TOLERANCE, Criteria, least_rate, rows_to_lower

_SHARE_OF_RISK = 0.2  # for a finding in each kind of part: they are many, and overlap
_AT_MOST_OF_IT = 0.7  # the gap of the other rows, as a share of the part's


@dataclass(frozen=True, eq=False)
class Parts:
    """Arrays shaped (strata, parts), or that broadcast to it.

    `gap` is a part's observed less `stated` rate, and `overall` that of all the stratum's rows.
    `share` is how much of them it holds. `diluted` is the tolerance for its gap over all rows.
    """

    stated: Floats
    gap: Estimate
    overall: Floats
    share: Floats
    checked: Bools
    diluted: Floats | float
    criteria: Criteria
    sides: int = 2  # 1 where other rows have foretold each gap's sign
    share_of_risk: float = _SHARE_OF_RISK

    @cached_property
    def limit(self) -> Floats:
        """The gap past which a part fails."""
        local = max(LOCAL_TOLERANCE, self.criteria.tolerance)
        misses = np.where(self.gap.value > 0, self.stated, 1 - self.stated)
        most = np.minimum(local, (self.criteria.part_ratio - 1) * misses)
        return np.asarray(np.minimum(most, ratio(self.diluted, self.share, np.inf)))

    @cached_property
    def _bounds(self) -> Floats:
        """How large each gap is shown to be: to count as a fault at all, and then to fail.

        Both are 0 unless the part is also unlike the rest. A fault of all the rows is for the
        check of calibration to tell.
        """
        gap, bounds = self.gap, np.zeros((2, *self.gap.value.shape))
        with np.errstate(invalid="ignore"):
            apart = np.abs(gap.value - self.overall)
            error = gap.error * np.sqrt(np.maximum(1 - self.share, 0))
            looked = self.checked & (gap.df >= FEWEST_UNITS - 1.5) & (apart > 2 * error)
            looked &= (self.share < 1 - 1e-9) & (np.abs(gap.value) > 2 * gap.error)
            rest = (self.overall - self.share * gap.value) / np.maximum(1 - self.share, 1e-9)
            looked &= rest * np.sign(gap.value) < _AT_MOST_OF_IT * np.abs(gap.value)
        if not looked.any():
            return bounds
        tail = self.criteria.risk / self.sides / self.checked.sum(axis=1)[np.nonzero(looked)[0]]
        own = Estimate(*(np.broadcast_to(a, looked.shape)[looked] for a in vars(gap).values()))
        stated = np.broadcast_to(self.stated, looked.shape)[looked]
        stated = np.where(own.value > 0, stated, 1 - stated)
        shown, beyond = (
            least_rate(stated + np.abs(own.value), own, each, dependent=True) - stated
            for each in (tail * self.share_of_risk, tail)
        )
        # Where the rest is right, a part that is off is unlike it. Otherwise that needs showing.
        unlike = apart[looked] > critical(own.df, tail * self.share_of_risk) * error[looked]
        unlike |= ((np.abs(rest) < np.abs(gap.value) / 4) & (self.share < 0.5))[looked]
        bounds[:, looked] = np.where(unlike & (shown > 0), [shown, beyond], 0)
        return bounds

    @cached_property
    def proven(self) -> Floats:
        return np.asarray(self._bounds[1])

    @cached_property
    def shown(self) -> Bools:
        return np.asarray(self._bounds[0] > 0)

    @cached_property
    def fails(self) -> Bools:
        return self.proven > self.limit

    @cached_property
    def fail_survives(self) -> Floats:
        """See `rows_to_lower`: for each stratum's clearest fail."""
        stated = np.where(self.gap.value > 0, self.stated, 1 - self.stated)
        rows = rows_to_lower(stated + self.proven, stated + self.limit, self.share)
        return np.asarray(rows.max(axis=1))

    @cached_property
    def suspect(self) -> Bools:
        """Shown to be off, and likelier beyond the limit than within it: no pass can stand."""
        return self.shown & (np.abs(self.gap.value) > self.limit)

    def worst(self, stratum: int, favoured: Bools | bool = True) -> int | None:
        """Of those that are shown: one that fails, a favoured one, then the furthest off."""
        if not self.shown[stratum].any():
            return None
        reach = np.round(self.proven[stratum] / np.maximum(self.limit[stratum], 1e-12), 6)
        liked = self.shown[stratum] & favoured
        return int(np.lexsort((reach, liked, self.fails[stratum]))[-1])

    def growth_needed(self, stratum: int, part: int) -> float:
        """By what factor the evidence must grow for a suspect part to fail."""
        size = abs(self.gap.value[stratum, part])
        margin = size - self.proven[stratum, part]
        return float((1.3 * margin / (size - self.limit[stratum, part])) ** 2)


def nearest_to_zero(least: Estimate, most: Estimate) -> Estimate:
    """Ties leave a gap open between two ends, and count as whatever makes it smaller."""
    if least is most:
        return least
    high = least.value > 0
    pairs = zip(vars(least).values(), vars(most).values(), strict=True)
    chosen = Estimate(*(np.where(high, *pair) for pair in pairs))
    return replace(chosen, value=np.maximum(least.value, 0) + np.minimum(most.value, 0))
