"""Per-row terms, and their sums over units of evidence: cases, clusters and blocks of time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from howsure.forecasts.base import Claim, NumberForecast, Share
from howsure.forecasts.interval import interval_share
from howsure.maths.types import Floats, Ints
from howsure.stats.summary import Sums, sum_by
from howsure.stats.time_blocks import BLOCKS


@dataclass(frozen=True, eq=False)
class Term:
    """A value for each row, whose mean is wanted: over the weight, or over `base` if given.

    If the forecast is right, the value has the mean `expected` and the standard deviation
    `null_sd`. `with_ties` is the value with ties counted in, where there can be any. With `bins`,
    the term is summed within each range: a column of the (bins, ranges) matrix `ranges`.
    """

    value: Floats
    base: Floats | None = None
    null_sd: Floats | float | None = None
    bins: Ints | None = None
    ranges: Floats | None = None
    expected: Floats | float = 0.0
    with_ties: Floats | None = None

    @classmethod
    def of_chance(
        cls, met: Floats, stated: Floats | float, with_ties: Floats | None = None
    ) -> Self:
        """Whether each row met something to which the forecast gave this probability."""
        null_sd = np.sqrt(np.maximum(stated * (1 - stated), 0))
        own = null_sd if isinstance(stated, np.ndarray) else float(null_sd)
        return cls(met, null_sd=own, expected=stated, with_ties=with_ties)

    @classmethod
    def of_share(cls, share: Share) -> Self:
        return cls.of_chance(share.strict, share.claim.stated, share.inclusive)

    @property
    def excess(self) -> Floats:
        return self.value - self.expected

    @property
    def sides(self) -> list["Term"]:
        """Without ties and, where there can be any, with them."""
        return [self] if self.with_ties is None else [self, replace(self, value=self.with_ties)]

    @property
    def distinct_sides(self) -> list["Term"]:
        """With ties only where these rows have any."""
        tied = self.with_ties is not None and (self.with_ties > self.value).any()
        return self.sides if tied else [self]

    def opposite(self) -> "Term":
        """Whether each row did not meet it. Ties then count the other way."""
        strict, *tied = (1 - side.value for side in reversed(self.sides))
        stated = round(1 - float(self.expected), 12)
        return replace(self, value=strict, expected=stated, with_ties=next(iter(tied), None))

    def where_known(self) -> "Term":
        """Its excess, as a mean over the rows whose value is not NaN. The others add nothing."""
        base = 1.0 - np.isnan(self.value)
        null_sd = None if self.null_sd is None else self.null_sd * base
        return Term(np.where(base, self.excess, 0), base, null_sd)


def has_ties(sides: Sums) -> bool:
    """Of a term's summaries without ties and with them."""
    return not np.array_equal(sides["least"]["v"], sides["most"]["v"])


def all_inside(
    forecasts: Sequence[NumberForecast], outcomes: Sequence[Floats], level: float
) -> Share | None:
    """Whether every output that a row has lies in its interval. None for no such interval."""
    strict, inclusive = np.ones(len(outcomes[0])), np.ones(len(outcomes[0]))
    for forecast, outcome in zip(forecasts, outcomes, strict=True):
        has = forecast.present & ~np.isnan(outcome)
        rows = slice(None) if has.all() else np.flatnonzero(has)
        own = forecast if has.all() else forecast[rows]
        if (bounds := own.interval(level)) is None:
            return None
        _, inside, or_on_an_end = interval_share(Claim.around(level), *bounds, outcome[rows])
        strict[rows] *= inside
        inclusive[rows] *= cast(Floats, or_on_an_end)
    return Share(Claim.around(level), strict, inclusive)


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

    A stratum is the rows that are judged together: a model's, in a group or in a period.
    Levels are "case", "cluster" and "cell" (a cluster within a block). A batch holds these units
    whole, so their squares add across batches. Blocks span batches, so their sums are kept.
    """

    size: int
    stratum: Ints
    weights: Floats | None
    levels: Mapping[str, Level]
    block: Ints | None
    # Each row's moment, which is a time or a few neighbouring ones, and how many there are.
    moment: Ints | None = None
    moments: int = 0

    @classmethod
    def of(
        cls,
        size: int,
        stratum: Ints,
        weights: Floats | None,
        case: Ints | None,
        cluster: Ints | None = None,
        block: Ints | None = None,
    ) -> Self:
        levels = {"case": Level.of(stratum, case)}
        if cluster is not None:
            levels["cluster"] = Level.of(stratum, cluster)
            if block is not None:
                levels["cell"] = Level.of(stratum, cluster * BLOCKS + block)
        return cls(size, stratum, weights, levels, block)

    @property
    def dependent(self) -> bool:
        return self.block is not None or "cluster" in self.levels

    def reweighted(self, weights: Floats | None) -> "Units":
        return replace(self, weights=weights)

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def totals(self, values: Floats | None, bins: Ints | None = None, count: int = 1) -> Floats:
        """Weighted totals, shaped (strata, bins); of the weight alone without values."""
        weighted = self.weights if values is None else self.weighted(values)
        return _binned(self.stratum, self.size, bins, count, weighted)

    def expected_totals(self, term: Term) -> Floats:
        if isinstance(term.expected, np.ndarray):
            return self.totals(term.expected)
        return self.totals(None) * term.expected

    def null_variance(self, term: Term) -> Floats:
        """That of each stratum's total, were the forecast right and the cases independent."""
        assert term.null_sd is not None
        if isinstance(term.null_sd, float):
            return term.null_sd**2 * self.squared_weights
        level = self.levels["case"]
        return sum_by(level.stratum, level.sums(self.weighted(term.null_sd)) ** 2, self.size)

    @cached_property
    def squared_weights(self) -> Floats:
        """Copies of one case are one piece of evidence, so they add before they are squared."""
        return sum_by(self.levels["case"].stratum, self._unit_weights["case"] ** 2, self.size)

    def block_totals(self, values: Floats | None) -> Floats:
        assert self.block is not None
        return self.totals(values, self.block, BLOCKS)

    def over_time(self, values: Floats | None) -> Floats:
        assert self.moment is not None
        return self.totals(values, self.moment, self.moments)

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

        The letters in a product's name are those two, the weight (w) and `null_sd` (n).
        """
        fields = {"v": self.weighted(term.value)}
        if term.base is not None:
            fields["b"] = self.weighted(term.base)
        pairs = ["vv", "vw", *(["vb", "bb"] if term.base is not None else [])]
        with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
            summary = Sums({k: self._by_block(term, values) for k, values in fields.items()})
            for name in self.levels:
                if name == "case" and isinstance(term.null_sd, np.ndarray):
                    with_null = fields | {"n": self.weighted(term.null_sd)}
                    summary |= self._products(name, term, with_null, [*pairs, "nn"])
                else:
                    summary |= self._products(name, term, fields, pairs)
        if isinstance(term.null_sd, float):
            summary["case", "nn"] = self.null_variance(term)[:, None]
        return summary

    def summarise_parts(self, term: Term) -> Sums:
        """For a share within ranges. It leaves out the products that a share implies for cases."""
        base = self.weights if term.base is None else self.weighted(term.base)
        value = self.weighted(term.value)
        summary = Sums(v=self._by_block(term, value), b=self._by_block(term, base))
        if base is None and self.levels["case"].unit is None and "cluster" not in self.levels:
            summary["case", "bb"] = summary["b"].sum(axis=1) @ term.ranges
            return summary
        base = np.ones(len(value)) if base is None else base
        for name in self.levels:
            if name == "case":
                summary |= self._products(name, term, {"b": base}, ["bb"])
            else:
                summary |= self._products(name, term, {"v": value, "b": base}, ["vv", "vb", "bb"])
        return summary

    def _by_block(self, term: Term, values: Floats | None) -> Floats:
        """(strata, blocks, bins), with one block where there is no time."""
        count = 1 if term.ranges is None else len(term.ranges)
        if self.block is None:
            return _binned(self.stratum, self.size, term.bins, count, values)[:, None]
        sums = _binned(self._stratum_block, self.size * BLOCKS, term.bins, count, values)
        return sums.reshape(self.size, BLOCKS, count)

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
            product = summed[pair[0]]
            if pair[1] != "w" or self.weights is not None or level.unit is not None:
                product = product * summed[pair[1]]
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
