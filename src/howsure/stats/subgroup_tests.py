"""One test for any part of the rows: a range of the forecast, a slice, a stretch of time.

A part is at fault if its observed rate differs from the stated one, and differs more than that of
the other rows. A fault of all the rows is left to the test of overall calibration. Such a part is a
finding; it fails the forecast only if its gap is also shown to exceed a limit.

A stratum is the rows that are judged together: one model's, in the whole table or in a group. A gap
is an observed rate less the stated one. The `criteria` give the `tolerance`, which is the largest
overall gap that a pass allows, and the `risk` of a false alarm in a stratum.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import FEWEST_DF, Estimate, rate_lower_bound, t_critical
from howsure.stats.sums import ratio
from howsure.stats.verdict import LOCAL_TOLERANCE, Criteria, rows_to_lower

# A finding that does not fail takes this share of the false alarms: parts are many, and overlap.
_SHARE_OF_RISK = 0.2
_MOST_GAP_ELSEWHERE = 0.7  # the gap of the other rows, as a share of the part's


class _LowerBounds(NamedTuple):
    """Of the size of each part's gap: at the level of a finding, and at that of a fail."""

    for_finding: Floats
    for_fail: Floats


@dataclass(frozen=True, eq=False)
class SubgroupTests:
    """Arrays shaped (strata, parts), or that broadcast to it. A stratum's rows are judged together.

    `gap` is a part's observed less `stated` rate, and `overall_gap` that of all the stratum's rows.
    The part holds a `share` of them. Only the parts that are `checked` count. `overall_tolerance`
    is that of gap × share, which is what the part adds to the overall gap.
    """

    stated: Floats
    gap: Estimate
    overall_gap: Floats
    share: Floats
    checked: Bools
    overall_tolerance: Floats | float
    criteria: Criteria
    sides: int = 2  # 1 where other rows have foretold each gap's sign
    share_of_risk: float = _SHARE_OF_RISK

    @cached_property
    def _stated_toward_gap(self) -> Floats:
        """The stated rate of whichever happened too often: the event, or its complement."""
        return np.where(self.gap.value > 0, self.stated, 1 - self.stated)

    @cached_property
    def limit(self) -> Floats:
        """The size of gap past which a part fails: the tightest of three limits.

        They are a fixed gap (`local_tolerance`); the gap at which the observed rate is
        `part_fails_at` times the stated one; and the gap at which the part alone would use up the
        overall tolerance.
        """
        by_ratio = (self.criteria.part_fails_at - 1) * self._stated_toward_gap
        by_share = ratio(self.overall_tolerance, self.share, np.inf)
        return np.asarray(np.minimum(np.minimum(self.criteria.local_tolerance, by_ratio), by_share))

    @cached_property
    def _lower_bounds(self) -> _LowerBounds:
        """Lower confidence bounds of the size of each part's gap, for a finding and for a fail.

        They are Clopper-Pearson bounds, with Bonferroni's correction over a stratum's parts. Both
        are 0 for a part that is not shown to differ from the other rows.
        """
        gap, size = self.gap, np.abs(self.gap.value)
        bounds = _LowerBounds(np.zeros(size.shape), np.zeros(size.shape))
        with np.errstate(invalid="ignore"):
            contrast = np.abs(gap.value - self.overall_gap)
            contrast_error = gap.error * np.sqrt(np.maximum(1 - self.share, 0))
            others_gap = (self.overall_gap - self.share * gap.value) / np.maximum(
                1 - self.share, 1e-9
            )
            # The exact bounds are slow, so only parts beyond two standard errors get them.
            tested = (
                self.checked
                & (gap.df >= FEWEST_DF)
                & (self.share < 1 - 1e-9)
                & (size > 2 * gap.error)
                & (contrast > 2 * contrast_error)
                & (others_gap * np.sign(gap.value) < _MOST_GAP_ELSEWHERE * size)
            )
        if not tested.any():
            return bounds
        stratum = np.nonzero(tested)[0]
        fail_tail = self.criteria.risk / self.sides / self.checked.sum(axis=1)[stratum]
        finding_tail = fail_tail * self.share_of_risk
        sample, stated = gap.cells(tested), self._stated_toward_gap[tested]
        observed = stated + size[tested]
        for_finding = rate_lower_bound(observed, sample, finding_tail, dependent=True) - stated
        for_fail = rate_lower_bound(observed, sample, fail_tail, dependent=True) - stated
        # Where most rows are all but right, a part that is off differs from them without a test.
        others_are_right = (np.abs(others_gap) < size / 4) & (self.share < 0.5)
        differs = contrast[tested] > t_critical(sample.df, finding_tail) * contrast_error[tested]
        at_fault = (differs | others_are_right[tested]) & (for_finding > 0)
        bounds.for_finding[tested] = np.where(at_fault, for_finding, 0)
        bounds.for_fail[tested] = np.where(at_fault, for_fail, 0)
        return bounds

    @cached_property
    def significant(self) -> Bools:
        return self._lower_bounds.for_finding > 0

    @cached_property
    def fails(self) -> Bools:
        return self._lower_bounds.for_fail > self.limit

    @cached_property
    def fail_survives(self) -> Floats:
        """The missing rows, for each row scored, that could undo a stratum's clearest fail.

        Rows without an outcome could all count against the fail. It is 0 where no part fails.
        """
        stated = self._stated_toward_gap
        rows = rows_to_lower(stated + self._lower_bounds.for_fail, stated + self.limit, self.share)
        return np.asarray(rows.max(axis=1))

    @cached_property
    def suspect(self) -> Bools:
        """Significant, and estimated to be past the limit: no pass can stand."""
        return self.significant & (np.abs(self.gap.value) > self.limit)

    def tolerance_to_pass(self, stratum: int) -> float:
        """The least tolerance at which no part of the stratum would be suspect.

        Each of the three limits in `limit` is solved for the tolerance, and the largest is taken.
        """
        if not (significant := self.significant[stratum]).any():
            return 0.0
        criteria, size = self.criteria, np.abs(self.gap.value)
        multiple = 1 + ratio(size, self._stated_toward_gap, np.inf)
        by_ratio = criteria.needed_for(multiple, criteria.part_fails_at)
        by_share = criteria.tolerance * ratio(size * self.share, self.overall_tolerance, np.inf)
        by_points = np.where(size > LOCAL_TOLERANCE, size, 0)
        return float(np.max([by_ratio, by_share, by_points], axis=0)[stratum, significant].max())

    def worst(self, stratum: int, preferred: Bools | bool = True) -> int | None:
        """The significant part to report, or None if there is none.

        One that fails comes first, then a `preferred` one, then that whose gap is shown to be the
        largest multiple of its limit.
        """
        if not self.significant[stratum].any():
            return None
        limit = np.maximum(self.limit[stratum], 1e-12)
        multiple_of_limit = np.round(self._lower_bounds.for_fail[stratum] / limit, 6)
        preferred = self.significant[stratum] & preferred
        return int(np.lexsort((multiple_of_limit, preferred, self.fails[stratum]))[-1])

    def growth_to_fail(self, stratum: int, part: int) -> float:
        """By what factor the rows must grow for a suspect part to fail.

        Its margin falls as 1/√growth, and must fit, with 30% to spare, between gap and limit.
        """
        size = abs(self.gap.value[stratum, part])
        margin = size - self._lower_bounds.for_fail[stratum, part]
        return float((1.3 * margin / (size - self.limit[stratum, part])) ** 2)
