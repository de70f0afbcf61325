"""Means of per-row terms, with standard errors that allow for correlated rows.

Rows that share a case, a cluster or a block of time are one unit, and units are taken as
independent. A stratum is the rows that are judged together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.estimates import FEWEST_UNITS, Estimate, clearly_inflated
from howsure.stats.sums import ratio
from howsure.stats.time.blocks import BLOCKS
from howsure.stats.time.memory import deviations
from howsure.stats.units import Level, TermSums, UnitCounts

# Merged blocks still correlate with their neighbours, by too little to be seen in so few.
_VARIANCE_ADDED_BY_A_MERGE = 0.3
# A block that is worth fewer independent cases than this is shorter than the rows' correlation.
_FEWEST_CASES_IN_A_BLOCK = 3
# Caps how far a shortage of misses may scale up the clustering that is seen among them.
_MOST_HIDDEN_CLUSTERING = 2.0
_MERGE_Z = 1.645  # standard errors by which neighbouring blocks must correlate to be merged


class Persistence(NamedTuple):
    """What each stratum's errors show from one time stamp to the next.

    They may be `independent`. `memory` is the exponent d of long memory, or 0.
    """

    independent: Bools
    memory: Floats


class _Variance(NamedTuple):
    """That of a total, and the effective number of units that it was estimated from."""

    value: Floats
    units: Floats


@dataclass(frozen=True, eq=False)
class ClusterRobustVariance:
    """Estimates from a term's sums. `merges` is how often each stratum's blocks are paired up."""

    counts: UnitCounts
    merges: Ints
    persistence: Persistence | None = None

    @classmethod
    def of(cls, counts: UnitCounts, terms: Sequence[TermSums] = ()) -> "ClusterRobustVariance":
        """With blocks that are long enough for these terms."""
        return cls(counts, np.zeros(len(counts.rows), dtype=np.intp)).merged_for(terms)

    @property
    def timed(self) -> bool:
        return self.counts.block_weights is not None

    @property
    def dependent(self) -> bool:
        """Whether different cases may be correlated."""
        return self.timed or "cluster" in self.counts.units

    def with_persistence(self, persistence: Persistence | None) -> "ClusterRobustVariance":
        """For rates, which a right forecast holds steady. A score may drift while they do not."""
        if persistence is None:
            return self
        return ClusterRobustVariance(self.counts, self.merges, persistence)

    def merged_for(self, terms: Sequence[TermSums]) -> "ClusterRobustVariance":
        """Merge blocks in pairs while they are too short for any term, down to five blocks."""
        if not self.timed or not terms:
            return self
        merged = self
        while True:
            too_short = np.any([merged._blocks_too_short(term) for term in terms], axis=0)
            again = too_short & ((merged.blocks + 1) // 2 >= FEWEST_UNITS)
            if not again.any():
                return merged
            merged = ClusterRobustVariance(self.counts, merged.merges + again)

    @cached_property
    def blocks(self) -> Ints:
        """How many blocks of time each stratum has rows in, after merging."""
        return np.asarray((self._block_weights[:, :, 0] > 0).sum(axis=1))

    @cached_property
    def units(self) -> Ints:
        """Each stratum's independent units: the fewest of its cases, clusters and blocks."""
        cases = self.counts.cases
        units = np.minimum(cases, self.counts.units.get("cluster", cases))
        return np.asarray(np.minimum(units, self.blocks) if self.timed else units, dtype=np.intp)

    def effective_rows(self, estimates: Estimate) -> Floats:
        """The cases, over the largest of these estimates' design effects that clearly exceed 1."""
        clear = clearly_inflated(estimates.design_effect, estimates.df)
        design_effect = np.where(clear, estimates.design_effect, 1.0).max(axis=1)
        size = np.maximum(estimates.cases[:, 0] / design_effect, 1)
        # So few units cannot show how far their rows move together.
        return np.asarray(np.where(self.units < FEWEST_UNITS, np.minimum(size, self.units), size))

    def mean(
        self, sums: TermSums, ranges: Floats | None = None, min_design_effect: Floats | None = None
    ) -> Estimate:
        """The term's total in each range of bins, over the weight of all the stratum's rows.

        `min_design_effect` holds for a term that varies less than the forecast implies.
        """
        return self._estimate(sums, ranges, over_base=False, min_design_effect=min_design_effect)

    def mean_where_known(self, sums: TermSums, min_design_effect: Floats | None = None) -> Estimate:
        """As `mean`; but if the term has a base, that marks the rows which have a value."""
        return self._estimate(sums, None, sums.base is not None, min_design_effect)

    def ratio(self, sums: TermSums, ranges: Floats | None = None) -> Estimate:
        """The term's total in each range of bins, over its base's total in that range."""
        return self._estimate(sums, ranges, over_base=True)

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
                by_block = self._allowing_for_time(by_block, by_case)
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
        values, bases = _in_ranges(self._merge(sums.value), ranges), self._block_weights
        if over_base:
            assert sums.base is not None
            bases = _in_ranges(self._merge(sums.base), ranges)
        products = (values * values).sum(1), (values * bases).sum(1), (bases * bases).sum(1)
        return _sandwich(mean, total, *products)

    def _allowing_for_time(self, by_block: _Variance, by_case: _Variance) -> _Variance:
        """The blocks' variance, raised for the correlation that is left between them.

        Under long memory with exponent d, the mean of m blocks has k = m^(2d − 1) of one block's
        variance, and their scatter shows only the rest, so it is scaled by k(m − 1)/(1 − k). Where
        time stamps are independent and the blocks scatter no more than chance, the cases count.
        """
        factor = 1 + _VARIANCE_ADDED_BY_A_MERGE * self.merges[:, None]
        if self.persistence is None:
            return _Variance(by_block.value * factor, by_block.units)
        blocks = np.maximum(by_block.units, 2)
        unseen = blocks ** (2 * self.persistence.memory[:, None] - 1)
        variance = by_block.value * np.maximum(factor, unseen * (blocks - 1) / (1 - unseen))
        within_chance = variance <= by_case.value * (1 + np.sqrt(2 / (blocks - 1)))
        independent = (self.persistence.independent & (self.merges == 0))[:, None] & within_chance
        return _Variance(
            np.where(independent, by_case.value, variance),
            np.where(independent, by_case.units, by_block.units),
        )

    @cached_property
    def _merged_block(self) -> Ints:
        """(strata, blocks): the merged block that each joins. Empty blocks are passed over."""
        assert self.counts.block_weights is not None
        rank = np.maximum(np.cumsum(self.counts.block_weights > 0, axis=1) - 1, 0)
        return np.asarray(rank >> self.merges[:, None])

    def _merge(self, totals: Floats) -> Floats:
        """Totals shaped (strata, blocks, bins), added up within each merged block."""
        changed = np.flatnonzero((self._merged_block != np.arange(BLOCKS)).any(axis=1))
        if not len(changed):
            return totals
        merged = totals.copy()
        merged[changed] = 0
        for block in range(BLOCKS):
            merged[changed, self._merged_block[changed, block]] += totals[changed, block]
        return merged

    @cached_property
    def _block_weights(self) -> Floats:
        assert self.counts.block_weights is not None
        return self._merge(self.counts.block_weights[:, :, None])

    def _blocks_too_short(self, term: TermSums) -> Bools:
        """Whether the term's totals in neighbouring blocks correlate, at the 5% level.

        The lag-1 correlation of m independent blocks has mean −1/m and standard error 1/√m. Without
        clusters, blocks are also too short if each is worth hardly more than one of its cases.
        """
        weight = self._block_weights[:, :, 0]
        with np.errstate(invalid="ignore", over="ignore"):
            centred = deviations(self._merge(term.value)[:, :, 0], weight)
            lagged = (centred[:, 1:] * centred[:, :-1]).sum(axis=1)
            correlation = ratio(lagged, (centred**2).sum(axis=1))
        correlated = correlation > ratio(_MERGE_Z * np.sqrt(self.blocks) - 1, self.blocks)
        if "cluster" in self.counts.units:
            return correlated
        mean = self.mean(term)
        cases_in_a_block = ratio(mean.cases, mean.design_effect * self.blocks[:, None])
        inflated = clearly_inflated(mean.design_effect, mean.df)
        return correlated | (inflated & (cases_in_a_block < _FEWEST_CASES_IN_A_BLOCK))[:, 0]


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
    """Fewer misses than the forecast implies also hide how much misses cluster.

    So where the cases vary less than the `floor`, the design effect's excess over 1 is scaled up.
    """
    shortage = np.clip(ratio(floor, by_case.value, 1.0), 1, _MOST_HIDDEN_CLUSTERING)
    scaled = 1 + (design_effect - 1) * shortage
    if min_design_effect is None:
        return scaled
    return np.where(floor > by_case.value, np.maximum(scaled, min_design_effect), scaled)
