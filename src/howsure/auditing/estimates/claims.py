"""How often outcomes fall below each quantile, and inside each interval, against what is stated.

Each such statement is a claim. A stratum is one model's rows, in the whole table or in one group. A
gap is an observed rate less the stated one, and the tolerance is the largest gap that a pass
allows. An outcome on a bound is a tie: `least` counts ties as not meeting the claim, and `most` as
meeting it. `Units.summarise` totals a `Term` (a value for each row of a batch of `Cases`) by
stratum, and keeps what its standard error needs. The overlap is for how many blocks of time errors
stay correlated.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from howsure.auditing.estimates.calibration import Calibration
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import Estimate
from howsure.stats.rates import Rate, smallest_gap
from howsure.stats.sums import Additive, SumsByKey, ratio
from howsure.stats.terms import Term, TermSums
from howsure.stats.units import Units
from howsure.stats.variance import ClusterRobustVariance
from howsure.stats.verdict import Criteria, Gaps


@dataclass(frozen=True, eq=False)
class TiedSums(Additive):
    """A rate's sums with ties left out, and with ties counted in."""

    least: TermSums
    most: TermSums

    @property
    def has_ties(self) -> bool:
        return not np.array_equal(self.least.value, self.most.value)


@dataclass(frozen=True, eq=False)
class ClaimSums(Additive):
    """`error_sign` is that of outcome − centre, where different cases may be correlated."""

    by_claim: SumsByKey[Claim, TiedSums]
    error_sign: TermSums | None = None

    @classmethod
    def of(cls, units: Units, cases: Cases, incomplete: bool) -> Self:
        """One batch's sums of each claim's rate, and with clusters or times, of the errors' signs.

        The signs show how far rows move together, where misses are too rare to.
        """
        error_sign = None
        if cases.schema.can(Ability.NUMBER) and units.dependent:
            error = cases.outcome - cases.forecast.as_numbers.center
            error_sign = units.summarise(Term(np.sign(error)))
        return replace(cls.of_rates(cases.claim_rates, units, incomplete), error_sign=error_sign)

    @classmethod
    def of_rates(cls, rates: Mapping[Claim, Rate], units: Units, incomplete: bool = False) -> Self:
        """The sums of whether each row met each claim, without and with ties.

        In an `incomplete` table some rows do not make every claim. The sums are then of observed
        less stated, with a denominator (`base`) that marks the rows which do.
        """
        by_claim = SumsByKey[Claim, TiedSums]()
        for claim, rate in rates.items():
            if incomplete:
                terms = [rate.excess(observed).where_known() for observed in rate.readings]
            else:
                terms = [
                    Term(observed, null_variance=rate.null_variance) for observed in rate.readings
                ]
            sums = [units.summarise(term) for term in terms]
            by_claim[claim] = TiedSums(sums[0], sums[-1])
        return cls(by_claim)


class ClaimCalibration(Calibration):
    """Arrays run over the `claims`, or over (strata, claims).

    With `at_least`, covering more than is stated is no gap: so for the outputs of a joint band.
    For central intervals, the `coverage_overlap` takes the place of the variance's own.
    """

    def __init__(
        self,
        sums: ClaimSums,
        variance: ClusterRobustVariance,
        criteria: Criteria,
        coverage_overlap: Floats,
        at_least: bool = False,
    ) -> None:
        """Estimate each claim's gap with its standard error, and the effective sample size."""
        self._all_sums, self._criteria, counts = sums, criteria, variance.counts
        self.claims, self.at_least = list(sums.by_claim), at_least
        self.stated = np.array([claim.stated for claim in self.claims])
        self.central = np.array([claim.central for claim in self.claims])
        self.stated_misses = np.array([claim.rare for claim in self.claims])
        self.sums = list(sums.by_claim.values())
        self._incomplete = self.sums[0].least.base is not None
        # The share of each stratum's weight whose rows make the claim.
        self.share_made = np.ones((len(counts.rows), len(self.claims)))
        if self._incomplete:
            weights = np.hstack([tied.least.base_by_bin for tied in self.sums])
            self.share_made = ratio(weights, counts.weight)

        self._of_quantiles, self._of_intervals = variance, variance.with_overlap(coverage_overlap)
        self.variance = self._of_intervals if self.central.all() else variance
        if sums.error_sign is not None:
            # Rare misses cluster at least about half as much as the signs of the errors do.
            self.min_design_effect = (1 + variance.mean(sums.error_sign).design_effect) / 2
        self.gaps = self._gaps(criteria)
        typical = self.gaps.most.columns(np.array(self._typical_claims()))
        self.effective_rows = self.variance.effective_rows(typical)

    def nearest(self, among: Bools, level: float) -> int | None:
        """Of the chosen claims, the one whose stated rate is nearest this level."""
        chosen = np.flatnonzero(among)
        return int(chosen[np.argmin(np.abs(self.stated[chosen] - level))]) if len(chosen) else None

    def _typical_claims(self) -> list[int]:
        """The claims to measure the design effect on: those nearest an 80% interval and the median.

        Only claims that are made at least half as often as the commonest are considered.
        """
        made = self.share_made.mean(axis=0)
        common = made >= made.max() / 2
        nearest = (
            self.nearest(common & self.central, 0.8),
            self.nearest(common & ~self.central, 0.5),
        )
        return [index for index in nearest if index is not None]

    def _gaps(self, criteria: Criteria) -> Gaps:
        """Each claim's gap without and with ties, and the tolerance that it is tested against.

        With `at_least`, the lower end is set to −1, so that no coverage counts as too high.
        """
        least = most = self._gap_estimates([tied.most for tied in self.sums])
        if self.at_least:
            no_error = np.zeros_like(most.error)
            least = replace(most, value=np.full_like(most.value, -1.0), error=no_error)
        elif any(tied.has_ties for tied in self.sums):
            least = self._gap_estimates([tied.least for tied in self.sums])
        checked = np.isfinite(most.value)
        tolerance = np.full(checked.shape, criteria.tolerance)
        # Like a small group, a claim that hardly any row makes can fail but holds no pass back.
        common = self.share_made > criteria.tolerance
        return Gaps(
            least,
            most,
            checked,
            tolerance,
            criteria.risk,
            np.zeros(len(self.claims), np.intp),
            common,
        )

    def with_variance(self, variance: ClusterRobustVariance) -> "ClaimCalibration":
        return ClaimCalibration(
            self._all_sums, variance, self._criteria, variance.overlap, self.at_least
        )

    def _gap_estimates(self, by_claim: list[TermSums]) -> Estimate:
        """Observed less stated, for each claim."""
        by_variance = (self._of_intervals if c else self._of_quantiles for c in self.central)
        means = Estimate.side_by_side(
            [
                variance.mean_where_known(sums, self.min_design_effect)
                for variance, sums in zip(by_variance, by_claim, strict=True)
            ]
        )
        return means if self._incomplete else replace(means, value=means.value - self.stated)

    @cached_property
    def margins(self) -> Floats:
        """Those of each gap's own 95% interval."""
        return np.where(self.gaps.value > 0, self.gaps.least.margin(), self.gaps.most.margin())

    def misses(self, with_ties: bool = False) -> Estimate:
        """The rate on each claim's rarer side: outside an interval, or beyond a quantile."""
        miss_is_unmet = self.central | (self.stated > 0.5)
        gap = Estimate.where(miss_is_unmet != with_ties, self.gaps.most, self.gaps.least)
        excess = np.where(miss_is_unmet, -gap.value, gap.value)
        return replace(gap, value=self.stated_misses + excess)

    def excess_by_block(self, stratum: int, claim: int) -> Floats:
        """The total of observed less stated in each block of time, with ties nearest to 0."""
        assert self.variance.counts.block_weights is not None
        stated = 0.0 if self._incomplete else self.stated[claim]
        due = stated * self.variance.counts.block_weights[stratum]
        sums = self.sums[claim]
        least, most = sums.least.value[stratum, :, 0], sums.most.value[stratum, :, 0]
        return smallest_gap(least - due, most - due)
