"""What the estimates of calibration have in common, for any kind of forecast.

A stratum is the rows that are judged together: one model's, in the whole table or in a group. A gap
is an observed rate less the stated one. A case is one event, which several rows may forecast. A
stratum's `untimed_units` are the fewer of its cases and clusters; its `units` are the fewer of
those and its independent stretches of time.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from howsure.auditing.pictures import RateOverTime
from howsure.auditing.plan import Plan
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import FEWEST_STRETCHES_TO_FAIL, FEWEST_UNITS
from howsure.stats.sums import ratio
from howsure.stats.variance import ClusterRobustVariance
from howsure.stats.verdict import Gaps


class Calibration(ABC):
    """The gaps between observed and stated rates, for each stratum of the rows.

    `effective_rows` is the number of independent cases that would be as precise. `drifts` marks
    the strata whose errors move together for some other reason than dependent outcomes.
    `min_design_effect` holds for a rate of misses that is below the stated one.
    """

    variance: ClusterRobustVariance
    gaps: Gaps
    effective_rows: Floats
    drifts: Bools | None = None
    min_design_effect: Floats | None = None

    @abstractmethod
    def with_variance(self, variance: ClusterRobustVariance) -> "Calibration":
        """The same gaps, with the standard errors that this gives them."""

    @cached_property
    def has_enough_units(self) -> Bools:
        """For a pass, and for the tests of parts of the rows."""
        return self.variance.units >= FEWEST_UNITS

    @cached_property
    def can_fail(self) -> Bools:
        """The strata with enough independent units to fail: fewer stretches than a pass needs."""
        variance = self.variance
        return (variance.untimed_units >= FEWEST_UNITS) & (
            variance.units >= FEWEST_STRETCHES_TO_FAIL
        )

    @cached_property
    def can_show_faults(self) -> Bools:
        """The strata that can fail, or have many cases and a gap shown to exceed the tolerance.

        Too few units give no verdict, but so gross a fault is still reported.
        """
        many_cases = self.variance.counts.cases >= FEWEST_UNITS**2
        return self.can_fail | (many_cases & self.gaps.fails)

    def timeline(
        self, subject: str, plan: Plan, stratum: int, stated: Floats, excess: Floats
    ) -> RateOverTime:
        """A stratum's stated and observed rate in each block of time, to draw.

        `stated` and `excess` are totals by block: of the stated rate, and of observed less stated.
        `subject` names what the rate counts. The margin is the binomial one at 95%, for the block's
        effective number of cases.
        """
        counts = self.variance.counts
        assert plan.clock is not None
        assert counts.block_weights is not None
        used = counts.block_weights[stratum] > 0
        weight = counts.block_weights[stratum, used]
        start, end = plan.clock.spans(*plan.spans[False][stratum % len(plan.models)])
        rate = stated[used] / weight
        cases = weight * counts.weight[stratum] / counts.squared_weights["case"][stratum]
        margin = 1.96 * np.sqrt(ratio(np.maximum(rate * (1 - rate), 0), cases))
        observed = rate + excess[used] / weight
        return RateOverTime(subject, plan.calendar, start[used], end[used], rate, observed, margin)
