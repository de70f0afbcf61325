"""Sum per-row terms over units of evidence: cases, clusters and blocks of time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from howsure.maths.types import Floats, Ints
from howsure.stats.summary import Sums, sum_by
from howsure.stats.time_blocks import BLOCKS


@dataclass(frozen=True, eq=False)
class Term:
    """A value for each row, whose mean is wanted: over the weight, or over `base` if given.

    `noise` is the value's standard deviation if the forecast is right. With `bins`, the term is
    summed within each range: a column of the (bins, ranges) matrix `ranges`.
    """

    value: Floats
    base: Floats | None = None
    noise: Floats | float | None = None
    bins: Ints | None = None
    ranges: Floats | None = None

    @classmethod
    def of_some(cls, value: Floats, noise: Floats | float | None) -> Self:
        """A mean over the rows whose value is not NaN."""
        base = 1.0 - np.isnan(value)
        return cls(np.where(base, value, 0), base, None if noise is None else noise * base)


@dataclass(frozen=True, eq=False)
class Level:
    """Rows gathered into units, numbered in stratum order. `unit` is None if each row is one."""

    unit: Ints | None
    stratum: Ints

    @classmethod
    def of(cls, stratum: Ints, key: Ints | None) -> Self:
        if key is None or not len(key):
            return cls(None, stratum)
        span = int(key.max()) + 1
        distinct, unit = np.unique(stratum * span + key, return_inverse=True)
        return cls(None, stratum) if len(distinct) == len(key) else cls(unit, distinct // span)

    def sums(self, values: Floats) -> Floats:
        return values if self.unit is None else sum_by(self.unit, values, len(self.stratum))

    def spread(self, per_unit: Floats) -> Floats:
        """Each row's unit's value."""
        return per_unit if self.unit is None else per_unit[self.unit]


@dataclass(frozen=True, eq=False)
class Units:
    """One batch's rows, each in a stratum and a unit of each level.

    Levels are "case", "cluster" and "cell" (a cluster within a block). A batch holds these units
    whole, so their squares add across batches. Blocks span batches, so their sums are kept.
    """

    size: int
    stratum: Ints
    weights: Floats | None
    levels: Mapping[str, Level]
    block: Ints | None

    @property
    def dependent(self) -> bool:
        return self.block is not None or "cluster" in self.levels

    def reweighted(self, weights: Floats) -> "Units":
        return replace(self, weights=weights)

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def totals(self, values: Floats | None, bins: Ints | None = None, count: int = 1) -> Floats:
        """Weighted totals, shaped (strata, bins); of the weight alone without values."""
        weighted = self.weights if values is None else self.weighted(values)
        return _binned(self.stratum, self.size, bins, count, weighted)

    def block_totals(self, values: Floats | None) -> Floats:
        assert self.block is not None
        return self.totals(values, self.block, BLOCKS)

    @cached_property
    def _unit_weights(self) -> dict[str, Floats]:
        weights = np.ones(len(self.stratum)) if self.weights is None else self.weights
        return {name: level.sums(weights) for name, level in self.levels.items()}

    @cached_property
    def _stratum_block(self) -> Ints:
        assert self.block is not None
        return self.stratum * BLOCKS + self.block

    def count(self) -> Sums:
        """What every term's mean and variance share: weights, and the numbers of units."""
        counted = Sums(rows=sum_by(self.stratum, None, self.size), weight=self.totals(None))
        for name, level in self.levels.items():
            weight = self._unit_weights[name]
            counted[name, "units"] = sum_by(level.stratum, np.sign(weight), self.size)
            counted[name, "ww"] = sum_by(level.stratum, weight**2, self.size)[:, None]
        if self.block is not None:
            counted["blocks"] = self.block_totals(None)
        return counted

    def summarise(self, term: Term) -> Sums:
        """Sums of a term's value (v) and base (b), and of their products over each level's units.

        The letters in a product's name are those two, the weight (w) and the noise (n).
        """
        count = 1 if term.ranges is None else len(term.ranges)
        fields = {"v": self.weighted(term.value)}
        if term.base is not None:
            fields["b"] = self.weighted(term.base)
        pairs = ["vv", "vw", *(["vb", "bb"] if term.base is not None else [])]
        summary = Sums()
        with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
            for letter, values in fields.items():
                if self.block is None:
                    summary[letter] = _binned(self.stratum, self.size, term.bins, count, values)[
                        :, None
                    ]
                else:
                    sums = _binned(
                        self._stratum_block, self.size * BLOCKS, term.bins, count, values
                    )
                    summary[letter] = sums.reshape(self.size, BLOCKS, count)
            for name in self.levels:
                if name == "case" and isinstance(term.noise, np.ndarray):
                    noisy = fields | {"n": self.weighted(term.noise)}
                    summary |= self._products(name, term, noisy, [*pairs, "nn"])
                else:
                    summary |= self._products(name, term, fields, pairs)
        if isinstance(term.noise, float):
            weight = self._unit_weights["case"]
            squares = sum_by(self.levels["case"].stratum, weight * weight, self.size)
            summary["case", "nn"] = term.noise**2 * squares[:, None]
        return summary

    def _products(
        self, name: str, term: Term, fields: dict[str, Floats], pairs: list[str]
    ) -> dict[tuple[str, str], Floats]:
        level, weight = self.levels[name], self._unit_weights[name]
        if term.ranges is not None and level.unit is not None:
            ranged = _ranged_products(level, self.size, term, fields, weight, pairs)
            return {(name, pair): sums for pair, sums in ranged.items()}
        # Here each unit lies in one bin, so the products within bins add up over a range.
        count = 1 if term.ranges is None else len(term.ranges)
        summed = {letter: level.sums(values) for letter, values in fields.items()} | {"w": weight}
        products = {}
        for pair in pairs:
            product = summed[pair[0]] * summed[pair[1]]
            sums = _binned(level.stratum, self.size, term.bins, count, product)
            products[name, pair] = sums if term.ranges is None else sums @ term.ranges
        return products


def _binned(index: Ints, size: int, bins: Ints | None, count: int, values: Floats | None) -> Floats:
    if bins is not None:
        index = bins if size == 1 else index * count + bins
    return sum_by(index, values, size * count).reshape(size, count)


_UNITS_AT_ONCE = 2048  # their sums over every range then stay in cache


def _ranged_products(
    level: Level, size: int, term: Term, fields: dict[str, Floats], weight: Floats, pairs: list[str]
) -> dict[str, Floats]:
    assert level.unit is not None
    assert term.ranges is not None
    units, (count, ranges) = len(level.stratum), term.ranges.shape
    binned = {k: _binned(level.unit, units, term.bins, count, v) for k, v in fields.items()}
    products = {pair: np.zeros((size, ranges)) for pair in pairs}
    for start in range(0, units, _UNITS_AT_ONCE):
        piece = slice(start, start + _UNITS_AT_ONCE)
        summed = {letter: sums[piece] @ term.ranges for letter, sums in binned.items()}
        summed["w"] = weight[piece, None]
        strata, starts = np.unique(level.stratum[piece], return_index=True)
        for pair in pairs:
            product = summed[pair[0]] * summed[pair[1]]
            products[pair][strata] += np.add.reduceat(product, starts, axis=0)
    return products
