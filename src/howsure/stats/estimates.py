"""Means of terms, with standard errors that respect the units of evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import stdtr, stdtrit

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.summary import Sums, ratio
from howsure.stats.time_blocks import BLOCKS

FEWEST_UNITS = 5
_LEFT_BY_MERGING = 0.3  # merged neighbours still correlate, by too little to be seen in so few
_LEAST_WORTH = 3
_MOST_HIDDEN = 2.0
_CLEARLY = 1.645  # standard errors by which neighbouring blocks must correlate to be merged


def critical(df: Floats, tail: Floats | float) -> Floats:
    """The Student-t value that leaves `tail` above it."""
    df = np.maximum(df, 1.0)
    if df.ndim == 2 and (df == df[:, :1]).all():
        df = df[:, :1]
    return np.asarray(-stdtrit(df, tail))


def clearly_inflated(inflation: Floats, df: Floats) -> Bools:
    return inflation > 1 + 2.33 * np.sqrt(2 / np.maximum(df, 1))


def json_number(value: float | None) -> float | str | None:
    """Strict JSON has no infinity, so that is written as text."""
    return value if value is None or math.isfinite(value) else str(value)


@dataclass(frozen=True)
class Metric:
    """A figure with its 95% interval, where it has one."""

    value: float
    low: float | None = None
    high: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return {name: json_number(value) for name, value in vars(self).items()}


def share_metric(
    value: float, variance: float, rows: float, units: int, event_rate: float | None = None
) -> Metric:
    """A figure between 0 and 1, with Wilson's interval at the variance of one of its `rows`.

    For a figure that compares events with other rows, give the `event_rate`. A few events
    understate their own variance, so each side adds that of one more row that could rank anywhere.
    """
    if units < 2 or rows < 2:
        return Metric(value)
    spread = value * (1 - value)
    sides = [] if event_rate is None else [rows * event_rate, rows * (1 - event_rate)]
    if min(spread, variance) > 1e-12:
        size = 1 / (variance / (rows * spread) + sum(1 / side**2 for side in sides))
    else:  # at either end there is no variance to go by
        size = min(sides, default=rows)
    pull = float(stdtrit(units - 1, 0.025)) ** 2 / size
    center, half = value + pull / 2, math.sqrt(pull * spread + pull**2 / 4)
    low, high = (center - half) / (1 + pull), (center + half) / (1 + pull)
    return Metric(value, min(max(low, 0.0), value), max(min(high, 1.0), value))


@dataclass(frozen=True, eq=False)
class Estimate:
    """Arrays shaped (strata, ranges). `error` is infinite where there is one unit or none.

    `inflation` is the variance over what independent cases would give, and `cases` their number,
    less what uneven weights cost.
    """

    value: Floats
    error: Floats
    df: Floats
    inflation: Floats
    cases: Floats

    def __getitem__(self, ranges: Any) -> "Estimate":
        return Estimate(*(array[:, ranges] for array in vars(self).values()))

    @classmethod
    def joined(cls, estimates: Sequence["Estimate"]) -> Self:
        return cls(*map(np.hstack, zip(*(vars(each).values() for each in estimates), strict=True)))

    def margin(self, tail: Floats | float = 0.025) -> Floats:
        return critical(self.df, tail) * self.error

    def margin_at(self, stratum: int, check: int) -> float:
        return float(critical(self.df[stratum, check], 0.025) * self.error[stratum, check])

    def chance_above(self, stratum: int, truth: float) -> float:
        """The one-sided p-value of the first range's value, were the truth this."""
        t = ratio(self.value[stratum, 0] - truth, self.error[stratum, 0])
        return float(stdtr(max(self.df[stratum, 0], 1), -t))

    def metrics(self, least: float = -np.inf, most: float = np.inf) -> list[Metric | None]:
        """The first range's value in each stratum, with its 95% interval kept within bounds."""
        found: list[Metric | None] = []
        for value, margin in zip(self.value[:, 0], self.margin()[:, 0], strict=True):
            if np.isfinite(value) and np.isfinite(margin):
                low, high = max(value - margin, least), min(value + margin, most)
                found.append(Metric(float(value), float(low), float(high)))
            else:
                found.append(None if np.isnan(value) else Metric(float(value)))
        return found


class Persistence(NamedTuple):
    """What each stratum's errors show from one time to the next.

    Where they are `independent`, blocks that look so too cost no evidence. `memory` is the
    exponent of long memory, which even merged blocks do not outlast.
    """

    independent: Bools
    memory: Floats


@dataclass(frozen=True, eq=False)
class Evidence:
    """The units of each stratum. `halvings` is how often its blocks are merged in pairs."""

    counted: Sums
    halvings: Ints
    persistence: Persistence | None = None

    @classmethod
    def of(cls, counted: Sums, probes: Sequence[Sums] = ()) -> "Evidence":
        return cls(counted, np.zeros(len(counted["rows"]), dtype=np.intp)).merged_for(probes)

    @property
    def timed(self) -> bool:
        return "blocks" in self.counted

    @property
    def dependent(self) -> bool:
        return self.timed or ("cluster", "units") in self.counted

    def knowing(self, persistence: Persistence | None) -> "Evidence":
        """For rates that a right forecast pins down. A score may drift while they do not."""
        return self if persistence is None else Evidence(self.counted, self.halvings, persistence)

    def merged_for(self, probes: Sequence[Sums]) -> "Evidence":
        """Merge blocks in pairs while any probe's neighbours clearly correlate, down to five."""
        if not self.timed or not probes:
            return self
        merged = self
        while True:
            correlated = np.any([merged._correlated(probe) for probe in probes], axis=0)
            more = correlated & ((merged.blocks + 1) // 2 >= FEWEST_UNITS)
            if not more.any():
                return merged
            merged = Evidence(self.counted, merged.halvings + more)

    @cached_property
    def _merged_block(self) -> Ints:
        rank = np.maximum(np.cumsum(self.counted["blocks"] > 0, axis=1) - 1, 0)
        return np.asarray(rank >> self.halvings[:, None])

    def _merge(self, sums: Floats) -> Floats:
        """(strata, blocks, bins) sums, merged, with the occupied blocks first."""
        moved = np.flatnonzero((self._merged_block != np.arange(BLOCKS)).any(axis=1))
        merged = sums.copy()
        merged[moved] = 0
        for block in range(BLOCKS if len(moved) else 0):
            merged[moved, self._merged_block[moved, block]] += sums[moved, block]
        return merged

    @cached_property
    def _block_weights(self) -> Floats:
        return self._merge(self.counted["blocks"][:, :, None])

    @cached_property
    def blocks(self) -> Ints:
        return np.asarray((self._block_weights[:, :, 0] > 0).sum(axis=1))

    def _correlated(self, probe: Sums) -> Bools:
        weight = self._block_weights[:, :, 0]
        with np.errstate(invalid="ignore", over="ignore"):
            sums = self._merge(probe["v"])[:, :, 0]
            rest = sums - weight * ratio(sums.sum(axis=1), weight.sum(axis=1))[:, None]
            rest[np.abs(rest) < 1e-9 * np.abs(sums)] = 0
            correlation = ratio((rest[:, 1:] * rest[:, :-1]).sum(axis=1), (rest**2).sum(axis=1))
        correlated = correlation > ratio(_CLEARLY * np.sqrt(self.blocks) - 1, self.blocks)
        if ("cluster", "units") in self.counted:
            return correlated
        # A block that is worth hardly more than one of its cases cannot have outlasted their runs.
        spread = self.mean(probe)
        worth = ratio(spread.cases, spread.inflation * self.blocks[:, None])
        short = clearly_inflated(spread.inflation, spread.df) & (worth < _LEAST_WORTH)
        return np.asarray(correlated | short[:, 0])

    @cached_property
    def units(self) -> Ints:
        """How many independent pieces of evidence each stratum has."""
        cases = self.counted["case", "units"]
        units = np.minimum(cases, self.counted.get(("cluster", "units"), cases))
        return np.asarray(np.minimum(units, self.blocks) if self.timed else units, dtype=np.intp)

    def effective_rows(self, probes: Estimate) -> Floats:
        """The cases, discounted where the probes vary clearly more than independent cases would."""
        clearly = clearly_inflated(probes.inflation, probes.df)
        inflation = np.where(clearly, probes.inflation, 1.0).max(axis=1)
        worth = np.maximum(probes.cases[:, 0] / inflation, 1)
        # So few units cannot show how far their rows move together.
        return np.asarray(np.where(self.units < FEWEST_UNITS, np.minimum(worth, self.units), worth))

    def mean(
        self, summary: Sums, ranges: Floats | None = None, calm: Floats | None = None
    ) -> Estimate:
        """The term's total in each range, over the stratum's weight.

        `calm` is the least inflation for a term that varies less than the forecast implies.
        """
        return self._estimate(summary, ranges, "w", calm)

    def average(self, summary: Sums, calm: Floats | None = None) -> Estimate:
        """The term's mean over the rows that have it."""
        return self._estimate(summary, None, "b" if "b" in summary else "w", calm)

    def rate(self, summary: Sums, ranges: Floats | None = None) -> Estimate:
        """The term's total in each range, over its base's."""
        return self._estimate(summary, ranges, "b")

    def _estimate(
        self, summary: Sums, ranges: Floats | None, over: str, calm: Floats | None = None
    ) -> Estimate:
        def ranged(sums: Floats) -> Floats:
            return sums if ranges is None else sums @ ranges

        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            total = self.counted["weight"] if over == "w" else ranged(summary["b"].sum(axis=1))
            value = ratio(ranged(summary["v"].sum(axis=1)), total, np.nan)
            products = self.counted | summary
            found = {
                level: _scatter(value, total, *(products[level, pair] for pair in _pairs(over)))
                for level in ("case", "cluster", "cell")
                if (level, "vv") in summary
            }
            if self.timed:
                sums = ranged(self._merge(summary["v"]))
                bases = self._block_weights if over == "w" else ranged(self._merge(summary["b"]))
                squares = ((sums * sums).sum(1), (sums * bases).sum(1), (bases * bases).sum(1))
                found["block"] = self._blocks(*_scatter(value, total, *squares), *found["case"])
            independent, cases = found["case"]
            variance = np.max([v for level, (v, _) in found.items() if level != "cell"], axis=0)
            if "cell" in found and self.timed:
                crossed = found["cluster"][0] + found["block"][0] - found["cell"][0]
                variance = np.maximum(variance, crossed)
            units = np.min([np.broadcast_to(n, value.shape) for _, n in found.values()], axis=0)
            inflation = ratio(variance, independent, 1.0)
            if ("case", "nn") in summary:
                # Never narrower than the forecast itself implies, nor than one case could make it.
                least = np.maximum(summary["case", "nn"], ratio(total, cases) ** 2)
                # Few misses also hide how much they cluster, which `calm` then stands in for.
                hidden = np.clip(ratio(least, independent, 1.0), 1, _MOST_HIDDEN)
                inflation = 1 + (inflation - 1) * hidden
                if calm is not None:
                    inflation = np.where(
                        least > independent, np.maximum(inflation, calm), inflation
                    )
                variance = np.maximum(independent, least) * inflation
            error = np.where(units > 1 + 1e-9, np.sqrt(variance) / total, np.inf)
        error[np.isnan(error)] = np.inf
        return Estimate(value, error, units - 1, inflation, np.broadcast_to(cases, value.shape))

    def _blocks(
        self, scatter: Floats, blocks: Floats, independent: Floats, cases: Floats
    ) -> tuple[Floats, Floats]:
        """The variance that the blocks give a total, and the units that it rests on."""
        left = 1 + _LEFT_BY_MERGING * self.halvings[:, None]
        if self.persistence is None:
            return scatter * left, blocks
        # Under long memory the mean of m blocks has m^(2d − 1) of one block's variance, and their
        # scatter shows only the rest.
        count = np.maximum(blocks, 2)
        kept = count ** (2 * self.persistence.memory[:, None] - 1)
        scatter = scatter * np.maximum(left, kept * (count - 1) / (1 - kept))
        free = self.persistence.independent[:, None] & (self.halvings[:, None] == 0)
        free = free & (scatter <= independent * (1 + np.sqrt(2 / (count - 1))))
        return np.where(free, independent, scatter), np.where(free, cases, blocks)


def _pairs(over: str) -> tuple[str, str, str]:
    return "vv", "v" + over, over + over


def _scatter(
    value: Floats, total: Floats, vv: Floats, vd: Floats, dd: Floats
) -> tuple[Floats, Floats]:
    """A total's variance from its units' scatter, and their number, less if they are uneven."""
    units = ratio(total**2, dd)
    scatter = vv - 2 * value * vd + value**2 * dd
    scatter[scatter < 1e-11 * vv] = 0  # what is left of equal values is rounding
    return np.where(units > 1 + 1e-9, scatter * ratio(units, units - 1), 0.0), units
