"""Parts of a series in time: the rows that follow a run of misses, and a stretch at one end."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.estimates import FEWEST_UNITS, Estimate, clearly_inflated
from howsure.stats.memory import deviations, lagged_products
from howsure.stats.parts import Parts, nearest_to_zero
from howsure.stats.summary import ratio, sum_by
from howsure.stats.time_blocks import BLOCKS, FEWEST_CASES
from howsure.stats.verdict import Criteria

# A run of misses: in a window that should hold so many, so many standard deviations more.
_RUNS = ((0.25, 1), (1, 1), (1, 2), (3, 1.5), (10, 1))

# A stretch is the last or the first so many of these slices. The present is looked at most finely.
_PER_BLOCK = 4
SLICES = BLOCKS * _PER_BLOCK
_LENGTHS = np.arange(1, BLOCKS - FEWEST_UNITS) * _PER_BLOCK
LENGTHS = np.concatenate([[1, 2], _LENGTHS, _LENGTHS])
RECENT = np.arange(len(LENGTHS)) < len(_LENGTHS) + 2
_FROM_ITS_END = np.where(RECENT, np.arange(SLICES)[::-1, None], np.arange(SLICES)[:, None])
_INSIDE = (_FROM_ITS_END < LENGTHS).astype(np.float64)
_BLOCKS_INSIDE = _INSIDE.reshape(BLOCKS, _PER_BLOCK, -1).min(axis=1)
# The block next to a stretch may hold the break itself.
_BLOCKS_BEYOND = (_FROM_ITS_END >= LENGTHS + _PER_BLOCK).reshape(BLOCKS, _PER_BLOCK, -1).min(
    1
) * 1.0


@dataclass(frozen=True, eq=False)
class Series:
    """(strata, times) totals of one rate, with each stratum's times packed at the start.

    `least` and `most` are how often it was met, without and with ties. `per_case` is each
    stratum's weight that makes one case.
    """

    weight: Floats
    stated: Floats
    least: Floats
    most: Floats
    per_case: Floats

    @cached_property
    def times(self) -> Ints:
        return np.asarray((self.weight > 0).sum(axis=1))

    @cached_property
    def total(self) -> Floats:
        return np.asarray(self.weight.sum(axis=1, keepdims=True))

    @cached_property
    def level(self) -> Floats:
        return ratio(self.stated.sum(axis=1, keepdims=True), self.total)

    @cached_property
    def misses(self) -> Floats:
        """Beyond those stated, on the rarer side, with ties left out."""
        return np.where(self.level > 0.5, self.stated - self.most, self.least - self.stated)

    @cached_property
    def noise(self) -> Floats:
        """The variance that independent cases give a total, for each unit of its weight."""
        level = np.minimum(self.level, 1 - self.level)
        rate = level + ratio(self.misses.sum(axis=1, keepdims=True), self.total)
        return np.asarray(rate * (1 - rate) * self.per_case)

    def inflation(self, delay: Ints) -> Floats:
        """(strata, 1): from rows that share a time, or lie within the delay of each other."""
        series = deviations(self.misses, self.weight)
        variance = (series**2).sum(axis=1)
        if (linked := delay > 0).any():
            sums = lagged_products(series[linked])
            near = np.arange(1, sums.shape[1]) <= delay[linked, None]
            variance[linked] += 2 * np.maximum((sums[:, 1:] * near).sum(axis=1), 0)
        return np.maximum(ratio(variance[:, None], self.noise * self.total, 1.0), 1)

    def after_misses(
        self, delay: Ints, usable: Bools, diluted: Floats, criteria: Criteria
    ) -> Parts:
        """For each kind of run: the rows whose latest known misses were well above those stated."""
        inflation, rare = self.inflation(delay), np.minimum(self.level, 1 - self.level)
        # Where it misses too often throughout, a run is one of more misses still.
        usual = np.maximum(ratio(self.misses.sum(axis=1, keepdims=True), self.total), 0)
        misses, weight = _running(self.misses - usual * self.weight), _running(self.weight)
        end = np.maximum(np.arange(self.weight.shape[1]) - delay[:, None], 0)
        each_time = ratio(self.total, self.times[:, None] * self.per_case)
        per_miss = ratio(1, rare * each_time, 1.0).clip(1, end.shape[1])
        chance = rare * (1 - rare) * self.per_case * self.inflation(delay * 0)
        hot = []
        for window, height in _RUNS:
            start = np.maximum(end - np.ceil(window * per_miss - 1e-6).astype(np.intp), 0)
            past, size = (_at(each, end) - _at(each, start) for each in (misses, weight))
            hot.append(
                past > np.sqrt(np.maximum(chance * size, 0)) * height * 0.999 + 1e-9 * self.total
            )
        sums = [np.column_stack([(each * own).sum(axis=1) for own in hot]) for each in self._fields]
        df = (self.times / (2 * delay + 1))[:, None] - 1
        more = np.where(self.level > 0.5, sums[3] < sums[1], sums[2] > sums[1])
        return self._parts(sums, inflation, df, usable[:, None] & more, diluted, criteria)

    def stretches(self, brief: Bools, diluted: Floats, criteria: Criteria) -> Parts:
        """Each is measured against how the blocks beyond it scatter.

        That holds where memory is `brief` beside a block, or where those blocks look independent.
        """
        index = (np.arange(len(self.weight))[:, None] * SLICES + self.slices).ravel()
        weight, misses, *others = (
            sum_by(index, each.ravel(), len(self.weight) * SLICES).reshape(-1, SLICES)
            for each in (self.weight, self.misses, self.stated, self.least, self.most)
        )
        rare = np.minimum(self.level, 1 - self.level)
        missed, size = (x.reshape(-1, BLOCKS, _PER_BLOCK).sum(axis=2) for x in (misses, weight))
        beyond, df = _scatter(missed, size, _BLOCKS_BEYOND, rare, self.per_case)
        inside, own_df = _scatter(missed, size, _BLOCKS_INSIDE, rare, self.per_case)
        # Blocks that hardly ever miss show nothing of how misses move together.
        sound = ratio(missed @ _BLOCKS_BEYOND, size @ _BLOCKS_BEYOND)
        calm = ~clearly_inflated(beyond, df) & (np.abs(sound) < rare / 3)
        usable = brief[:, None] | (calm & (self.total >= FEWEST_CASES * self.per_case))
        inflation = np.maximum(beyond, np.where(own_df >= FEWEST_UNITS - 1, inside, 1)).clip(1)
        sums = [each @ _INSIDE for each in (weight, *others)]
        return self._parts(sums, inflation, df, usable, diluted, criteria)

    @cached_property
    def slices(self) -> Ints:
        """The slice of each time. They hold about equal weight, and no time is split."""
        before = ratio(_running(self.weight)[:, :-1], self.total)
        return np.minimum(before * SLICES + 1e-7, SLICES - 1).astype(np.intp)

    @property
    def _fields(self) -> tuple[Floats, ...]:
        return self.weight, self.stated, self.least, self.most

    def _parts(
        self,
        sums: list[Floats],
        inflation: Floats,
        df: Floats,
        checked: Bools,
        diluted: Floats,
        criteria: Criteria,
    ) -> Parts:
        weight, stated, *met = sums
        level, cases = ratio(stated, weight), ratio(weight, self.per_case)
        ends = []
        for rate in (ratio(each, weight) for each in met):
            variance = np.maximum(rate * (1 - rate), level * (1 - level)) * inflation
            error = np.sqrt(ratio(np.maximum(variance, 0), cases, np.inf))
            ends.append(Estimate(*np.broadcast_arrays(rate - level, error, df, inflation, cases)))
        _, all_stated, *all_met = (each.sum(axis=1, keepdims=True) for each in self._fields)
        overall = ratio(np.clip(all_stated, *all_met) - all_stated, self.total)
        share = ratio(weight, self.total)
        gap = nearest_to_zero(*ends)
        return Parts(level, gap, overall, share, checked & (weight > 0), diluted, criteria)


def _running(totals: Floats) -> Floats:
    """The sum of all before each time, and then of all."""
    return np.concatenate([np.zeros((len(totals), 1)), totals.cumsum(axis=1)], axis=1)


def _at(running: Floats, times: Ints) -> Floats:
    return np.take_along_axis(running, times, axis=1)


def _scatter(
    misses: Floats, weight: Floats, chosen: Floats, rare: Floats, per_case: Floats
) -> tuple[Floats, Floats]:
    """The variance among the chosen blocks over that of independent cases, with its df."""
    total, df = weight @ chosen, (weight > 0) @ chosen - 1
    gap = ratio(misses @ chosen, total)
    scatter = misses**2 @ chosen - 2 * gap * ((misses * weight) @ chosen)
    scatter += gap**2 * (weight**2 @ chosen)
    independent = (rare + gap) * (1 - rare - gap) * per_case * total
    return ratio(scatter * ratio(df + 1, df), np.maximum(independent, 0), 1.0), df
