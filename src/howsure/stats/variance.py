"""Means of per-row terms, with standard errors that allow for correlated rows.

A term is a number for each row, such as a score; its `base`, if any, is the denominator of a ratio.
Rows that share a case (one event, which several rows may forecast), a cluster or a block of time
are one unit, and a level is one of those kinds of unit. Units are taken as independent, but for
neighbouring blocks where outcomes overlap. A stratum is the rows that are judged together. A gap is
an observed rate less the stated one. `ranges` is a 0/1 matrix (bins, ranges), which adds bins up
into ranges. A term's `null_variance` is that of its total if the forecast is right.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.estimates import FEWEST_UNITS, Estimate, clearly_inflated
from howsure.stats.sums import SumsByKey, ratio
from howsure.stats.terms import Level, Products, TermSums, UnitCounts
from howsure.stats.time.blocks import Packing
from howsure.stats.time.overlap import cosine_count, long_run_squares, overlap_of_blocks, residuals

# Caps how far a shortage of misses may scale up the clustering that is seen among them.
_MOST_HIDDEN_CLUSTERING = 2.0


class _Variance(NamedTuple):
    """That of a total, and the effective number of units that it was estimated from."""

    value: Floats
    units: Floats


@dataclass(frozen=True, eq=False)
class ClusterRobustVariance:
    """Estimates from a term's sums.

    `overlap` is how many blocks of time a row's error may stay correlated for, in each stratum.
    Where a stratum's rows are known to be `independent` in time, its blocks may cost no evidence.
    """

    counts: UnitCounts
    overlap: Floats
    independent: Bools | None = None

    @classmethod
    def of(cls, counts: UnitCounts) -> Self:
        """With no overlap."""
        return cls(counts, np.zeros(len(counts.rows)))

    @property
    def timed(self) -> bool:
        return self.counts.block_weights is not None

    @property
    def dependent(self) -> bool:
        """Whether different cases may be correlated."""
        return self.timed or "cluster" in self.counts.units

    def allowing_for(self, term: TermSums) -> "ClusterRobustVariance":
        """This estimator, with a longer overlap where the term's neighbouring blocks correlate.

        It is for a term that may swing over time though the forecasts are right, as a score does.
        """
        if not self.timed:
            return self
        weight = self._block_weights if term.base is None else self._packed(term.base)
        with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
            series = residuals(self._packed(term.value)[:, :, 0], np.abs(weight[:, :, 0]))
        overlap = np.maximum(self.overlap, overlap_of_blocks(series, self.blocks))
        return ClusterRobustVariance(self.counts, overlap)

    def with_overlap(self, overlap: Floats) -> Self:
        return self if np.array_equal(overlap, self.overlap) else replace(self, overlap=overlap)

    @cached_property
    def blocks(self) -> Ints:
        """How many blocks of time each stratum has rows in."""
        assert self.counts.block_weights is not None
        return np.asarray((self.counts.block_weights > 0).sum(axis=1))

    @cached_property
    def stretches(self) -> Ints:
        """How many independent stretches of time those are worth: one more than their df."""
        return cosine_count(self.blocks, self.overlap) + 1

    @cached_property
    def untimed_units(self) -> Ints:
        """The fewer of each stratum's cases and clusters."""
        cases = self.counts.cases
        return np.minimum(cases, self.counts.units.get("cluster", cases)).astype(np.intp)

    @cached_property
    def units(self) -> Ints:
        """Each stratum's independent units: the fewest of its cases, clusters and stretches."""
        return np.minimum(self.untimed_units, self.stretches) if self.timed else self.untimed_units

    def effective_rows(self, estimates: Estimate) -> Floats:
        """Each stratum's effective sample size: its cases over a design effect.

        That is the largest of these estimates' design effects that clearly exceed 1, or else 1.
        """
        clear = clearly_inflated(estimates.design_effect, estimates.df)
        design_effect = np.where(clear, estimates.design_effect, 1.0).max(axis=1)
        size = np.maximum(estimates.cases[:, 0] / design_effect, 1)
        # So few units cannot show how far their rows move together.
        return np.asarray(np.where(self.units < FEWEST_UNITS, np.minimum(size, self.units), size))

    def mean(
        self, sums: TermSums, ranges: Floats | None = None, min_design_effect: Floats | None = None
    ) -> Estimate:
        """The term's total in each range of bins, over the weight of all the stratum's rows.

        `min_design_effect` is a floor on the design effect, used where the term varies less than
        the forecast implies.
        """
        return self._estimate(sums, ranges, over_base=False, min_design_effect=min_design_effect)

    def mean_where_known(self, sums: TermSums, min_design_effect: Floats | None = None) -> Estimate:
        """As `mean`; but if the term has a base, that marks the rows which have a value."""
        return self._estimate(sums, None, sums.base is not None, min_design_effect)

    def ratio(self, sums: TermSums, ranges: Floats | None = None) -> Estimate:
        """The term's total in each range of bins, over its base's total in that range."""
        return self._estimate(sums, ranges, over_base=True)

    def rate_gaps(
        self,
        excess: Floats,
        weight: Floats,
        ranges: Floats,
        stated: Floats | float,
        squared_weights: Floats,
        by_cluster: Mapping[Level, Products] | None = None,
    ) -> Estimate:
        """The gap in each range of bins, with its standard error, for a 0/1 outcome.

        `excess` (observed less stated) and `weight` are totals by stratum, block and bin. The
        scatter between cases follows from the rates: with an observed rate r and a gap g, the mean
        square of (outcome − stated) is r(1 − r) + g². So only the cases' `squared_weights` are
        needed, and for clusters their sums of squares and cross-products (`by_cluster`).
        """
        gap = ratio(excess.sum(axis=1) @ ranges, weight.sum(axis=1) @ ranges)
        observed = stated + gap
        products = SumsByKey[Level, Products](by_cluster or {})
        products["case"] = Products(
            value_value=(observed * (1 - observed) + gap**2) * squared_weights,
            value_base=gap * squared_weights,
            base_base=squared_weights,
        )
        null_variance = stated * (1 - stated) * squared_weights
        return self.ratio(TermSums(excess, weight, products, null_variance), ranges)

    def mean_of_blocks(self, totals: Floats) -> Estimate:
        """A term's mean and standard error, from nothing but its (strata, blocks) totals.

        The error allows for correlation between neighbouring blocks, as in `allowing_for`.
        """
        sums = TermSums(totals[:, :, None], None, SumsByKey())
        weight, ones = self.counts.weight, np.ones((len(totals), 1))
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            mean = ratio(sums.value_by_bin, weight, np.nan)
            variance, units = self.allowing_for(sums)._block_variance(
                sums, None, mean, weight, False
            )
            error = np.where(units > 1 + 1e-9, np.sqrt(variance) / weight, np.inf)
        return Estimate(mean, error, units - 1, ones, units)

    def _estimate(
        self,
        sums: TermSums,
        ranges: Floats | None,
        over_base: bool,
        min_design_effect: Floats | None = None,
    ) -> Estimate:
        """A ratio of totals, with the largest variance that any level of units gives it.

        With both clusters and blocks, the two-way variance counts too: that by cluster, plus that
        by block, less that by cluster within block (Cameron, Gelbach and Miller 2011).
        """
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            total = _in_ranges(sums.base_by_bin, ranges) if over_base else self.counts.weight
            mean = ratio(_in_ranges(sums.value_by_bin, ranges), total, np.nan)
            by_level = {
                level: self._level_variance(sums, level, mean, total, over_base)
                for level in sums.products
            }
            by_case = by_level["case"]
            variances = [
                by_level[level].value for level in ("case", "cluster") if level in by_level
            ]
            unit_counts = [variance.units for variance in by_level.values()]
            if self.timed:
                by_block = self._block_variance(sums, ranges, mean, total, over_base)
                by_block = self._unless_independent(by_block, by_case)
                variances.append(by_block.value)
                unit_counts.append(by_block.units)
                if within := by_level.get("cluster in block"):
                    variances.append(by_level["cluster"].value + by_block.value - within.value)
            variance = np.max(variances, axis=0)
            units = np.min([np.broadcast_to(count, mean.shape) for count in unit_counts], axis=0)
            design_effect = ratio(variance, by_case.value, 1.0)
            if sums.null_variance is not None:
                # Never less than the forecast itself implies, nor than one case could make it.
                floor = np.maximum(sums.null_variance, ratio(total, by_case.units) ** 2)
                design_effect = _with_few_misses(design_effect, by_case, floor, min_design_effect)
                variance = np.maximum(by_case.value, floor) * design_effect
            error = np.where(units > 1 + 1e-9, np.sqrt(variance) / total, np.inf)
        error[np.isnan(error)] = np.inf
        cases = np.broadcast_to(by_case.units, mean.shape)
        return Estimate(mean, error, units - 1, design_effect, cases)

    def _level_variance(
        self, sums: TermSums, level: Level, mean: Floats, total: Floats, over_base: bool
    ) -> _Variance:
        """The sandwich variance with one level's units, cases or clusters, taken as independent."""
        products = sums.products[level]
        cross = products.value_base if over_base else products.value_weight
        squares = products.base_base if over_base else self.counts.squared_weights[level]
        assert products.value_value is not None
        assert cross is not None
        assert squares is not None
        return _sandwich(mean, total, products.value_value, cross, squares)

    def _block_variance(
        self, sums: TermSums, ranges: Floats | None, mean: Floats, total: Floats, over_base: bool
    ) -> _Variance:
        """The variance of a term's total from the scatter of its blocks of time, and their number.

        It is the sandwich variance, with a long-run sum of squares that allows for the overlap. The
        effective number of blocks is cut to match the independent `stretches` that they are worth.
        """
        values, bases = _in_ranges(self._packed(sums.value), ranges), self._block_weights
        if over_base:
            assert sums.base is not None
            bases = _in_ranges(self._packed(sums.base), ranges)
        centred = values - mean[:, None] * bases
        centred[np.abs(centred) < 1e-9 * np.abs(values)] = 0  # rounding error
        squares = long_run_squares(centred, self.blocks, self.overlap)
        even_blocks = ratio(total**2, (bases**2).sum(axis=1))
        variance = np.where(
            even_blocks > 1 + 1e-9, squares * ratio(even_blocks, even_blocks - 1), 0
        )
        share_of_df = ratio(self.stretches - 1, self.blocks - 1)[:, None]
        return _Variance(variance, 1 + (even_blocks - 1) * share_of_df)

    def _unless_independent(self, by_block: _Variance, by_case: _Variance) -> _Variance:
        """The variance by block; or that by case, where time shows no sign of dependence.

        That is where times are known to be independent, and the blocks' variance is at most one
        standard error over the cases'. The cases then give far more degrees of freedom.
        """
        if self.independent is None:
            return by_block
        chance = np.sqrt(2 / np.maximum(by_block.units - 1, 1))
        within_chance = by_block.value <= by_case.value * (1 + chance)
        as_cases = (self.independent & (self.overlap == 0))[:, None] & within_chance
        return _Variance(
            np.where(as_cases, by_case.value, by_block.value),
            np.where(as_cases, by_case.units, by_block.units),
        )

    @cached_property
    def _packing(self) -> Packing:
        assert self.counts.block_weights is not None
        return Packing.of(self.counts.block_weights)

    def _packed(self, totals: Floats) -> Floats:
        """Totals shaped (strata, blocks, bins), with the blocks that have rows first."""
        order = self._packing.order
        return totals if order is None else np.take_along_axis(totals, order[:, :, None], axis=1)

    @cached_property
    def _block_weights(self) -> Floats:
        assert self.counts.block_weights is not None
        return self._packed(self.counts.block_weights[:, :, None])


def tighter_within_range(over_all: Estimate, within: Estimate, share: Floats) -> Estimate:
    """The estimate `over_all`, with the standard error that `within` implies if that is smaller.

    Both are of a range's total: over the weight of all the rows, and over that of the range's own
    `share` of them. Where forecasts move slowly, a range has rows in some blocks of time only. A
    steady gap then swings between blocks about the first mean, but not about the second.
    """
    with np.errstate(invalid="ignore"):
        error = within.error * share
    # The two are often equal, and rounding error must not choose between their df.
    tighter = (within.df > FEWEST_UNITS - 1 - 1e-9) & (error < over_all.error * (1 - 1e-9))
    return Estimate.where(tighter, replace(over_all, error=error, df=within.df), over_all)


def _in_ranges(by_bin: Floats, ranges: Floats | None) -> Floats:
    return by_bin if ranges is None else by_bin @ ranges


def _sandwich(
    mean: Floats, total: Floats, value_value: Floats, value_base: Floats, base_base: Floats
) -> _Variance:
    """The variance of Σv, where unit i has the totals vᵢ and bᵢ, and `mean` is Σv / Σb.

    It is m/(m − 1) × Σ(vᵢ − mean × bᵢ)², where m = (Σb)² / Σb² is the effective number of units.
    """
    units = ratio(total**2, base_base)
    squares = value_value - 2 * mean * value_base + mean**2 * base_base
    squares[squares < 1e-11 * value_value] = 0  # what is left of equal values is rounding error
    return _Variance(np.where(units > 1 + 1e-9, squares * ratio(units, units - 1), 0.0), units)


def _with_few_misses(
    design_effect: Floats, by_case: _Variance, floor: Floats, min_design_effect: Floats | None
) -> Floats:
    """The design effect, raised where there are too few misses to show how much they cluster.

    A miss is the rarer outcome of a rate. Where the cases vary less than the `floor` that the
    forecast implies, the design effect's excess over 1 is scaled up by that ratio, to a cap. There
    it is also at least `min_design_effect`.
    """
    shortage = np.clip(ratio(floor, by_case.value, 1.0), 1, _MOST_HIDDEN_CLUSTERING)
    scaled = 1 + (design_effect - 1) * shortage
    if min_design_effect is None:
        return scaled
    return np.where(floor > by_case.value, np.maximum(scaled, min_design_effect), scaled)
