"""Sum per-row terms over the units that are taken as independent.

A term is a number for each row whose mean is wanted, such as a score. A stratum is the rows that
are judged together, such as one model's rows in one group. Within it, rows that share a case (one
event, forecast several times), a cluster or a block of time may be correlated. So for a cluster-
robust variance, a term is summed within each such unit before it is squared. A level is one kind of
unit. A term's `base` is its denominator, where its mean is a ratio of two totals.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar, cast

import numpy as np

from howsure.maths.types import Floats, Ints
from howsure.stats.sum_index import SumIndex, sum_by
from howsure.stats.sums import SumsByKey, Window, over_groups
from howsure.stats.terms import Level, Products, Term, TermSums, UnitCounts
from howsure.stats.time.blocks import BLOCKS

_Summary = TypeVar("_Summary")
_Columns = dict[str, Floats | None]  # by name; None stands for 1 in every row

_MOST_INDEXES = 3  # of bins, that are kept: many classes would each keep their own
_UNITS_AT_ONCE = 2048  # their sums over every range then stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Grouping:
    """Rows gathered into units: each row's `unit`, and each unit's `stratum`, in rising order.

    `unit` is None where every row is a unit of its own.
    """

    unit: Ints | None
    stratum: Ints

    @classmethod
    def of(cls, stratum: Ints, key: Ints | None) -> Self:
        """Gather the rows that have the same stratum and key into one unit."""
        if key is None or not len(key):
            return cls(None, stratum)
        span = int(key.max()) + 1
        distinct, unit = np.unique(stratum * span + key, return_inverse=True)
        return cls(None, stratum) if len(distinct) == len(key) else cls(unit, distinct // span)

    def sums(self, values: Floats) -> Floats:
        """Each unit's total."""
        return values if self.unit is None else sum_by(self.unit, values, len(self.stratum))

    def for_each_row(self, per_unit: Floats) -> Floats:
        return per_unit if self.unit is None else per_unit[self.unit]


@dataclass(frozen=True, eq=False)
class Units:
    """One batch's rows, each in one of `size` strata and in a unit of each level.

    A batch holds its cases and clusters whole, so their squares add across batches. Blocks of time
    span batches, so their totals are kept. A `moment` is one time stamp, or a few neighbouring ones
    where there are very many. `in_groups` has the same rows, with each stratum cut into groups.
    """

    size: int
    stratum: Ints
    weights: Floats | None
    levels: Mapping[Level, Grouping]
    block: Ints | None
    moment: Ints | None = None
    moment_count: int = 1
    in_groups: "Units | None" = None
    _summaries: dict[Hashable, Any] = field(default_factory=dict, init=False)
    # By the identity of the bins, which is kept alive beside each. Many terms share their bins.
    _indexes: dict[tuple[int, bool], tuple[Ints, SumIndex]] = field(default_factory=dict)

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
        """From each row's stratum, case, cluster and block. With no `case`, each row is its own.

        Clusters within blocks are a level too, which the two-way variance needs.
        """
        levels: dict[Level, Grouping] = {"case": Grouping.of(stratum, case)}
        if cluster is not None:
            levels["cluster"] = Grouping.of(stratum, cluster)
            if block is not None:
                levels["cluster in block"] = Grouping.of(stratum, cluster * BLOCKS + block)
        return cls(size, stratum, weights, levels, block)

    @property
    def dependent(self) -> bool:
        """Whether different cases may be correlated."""
        return self.block is not None or "cluster" in self.levels

    def reweighted(self, weights: Floats | None) -> "Units":
        return replace(self, weights=weights, in_groups=None)

    def once(self, summarise: Callable[..., _Summary], *arguments: Hashable) -> _Summary:
        """`summarise(self, *arguments)`, for sums whose terms do not depend on a row's stratum.

        Where they can be, the rows are summed only `in_groups`, and the groups are then added up.
        """
        if self.in_groups is not None and self._groups_add_up:
            by_group = self.in_groups.once(summarise, *arguments)
            groups = self.in_groups.size // self.size
            return cast(_Summary, over_groups(by_group, self.size, groups))
        if (key := (summarise, arguments)) not in self._summaries:
            self._summaries[key] = summarise(self, *arguments)
        return cast(_Summary, self._summaries[key])

    @cached_property
    def _groups_add_up(self) -> bool:
        """They do if no case or cluster can span groups, and these share their blocks of time."""
        assert self.in_groups is not None
        if any(grouping.unit is not None for grouping in self.levels.values()):
            return False
        return self.block is self.in_groups.block or bool(
            np.all(self.block == self.in_groups.block)
        )

    def for_each_row(self, per_stratum: Floats) -> Floats:
        """Each row's stratum's value. With one stratum, it is left to broadcast."""
        return self._strata.for_each_row(per_stratum)

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def count_rows(self, values: Floats | None = None) -> Floats:
        """Each stratum's rows, or its total of the values, whatever the weights."""
        return self._cells(None, 1).sum(values)

    def totals(self, values: Floats | None, bins: Ints | None = None, count: int = 1) -> Floats:
        """Weighted totals, shaped (strata, bins). Without values, those of the weight."""
        weighted = self.weights if values is None else self.weighted(values)
        return self._cells(bins, count).sum(weighted).reshape(self.size, count)

    def stated_totals(self, stated: Floats | float) -> Floats:
        """`totals` of a probability, which may be one number for all rows."""
        return self.totals(stated) if isinstance(stated, np.ndarray) else self.totals(None) * stated

    def totals_by_block(self, values: Floats | None) -> Floats:
        assert self.block is not None
        weighted = self.weights if values is None else self.weighted(values)
        return self._strata_by_block.sum(weighted).reshape(self.size, BLOCKS)

    def totals_by_moment(self, values: Floats | None) -> Window:
        """Weighted totals by stratum and moment, kept only for the moments that this batch spans.

        Where there is no time, all rows are of one moment.
        """
        if self.moment is None or not len(self.moment):
            return Window.of(0, self.totals(values), self.moment_count)
        first, count, since_first = self._moments_spanned
        return Window.of(first, self.totals(values, since_first, count), self.moment_count)

    @cached_property
    def _moments_spanned(self) -> tuple[int, int, Ints]:
        """The first moment, how many there are up to the last, and each row's place among them."""
        assert self.moment is not None
        first, last = int(self.moment.min()), int(self.moment.max())
        return first, last - first + 1, self.moment - first

    def null_variance(self, of_row: Floats | float) -> Floats:
        """The variance of each stratum's total if the forecast is right, given each row's then.

        Cases are taken as independent, and the rows of one case as perfectly correlated.
        """
        if not isinstance(of_row, np.ndarray):
            return of_row * self.squared_weights
        if (cases := self.levels["case"]).unit is None:
            return self.totals(self.weighted(of_row))[:, 0]
        return self._sum_over_units("case", cases.sums(self.weighted(np.sqrt(of_row))) ** 2)

    def _null_variance_in_ranges(self, term: Term, sums: TermSums) -> Floats | None:
        """`null_variance` of a term, shaped (strata, ranges)."""
        if (of_row := term.null_variance) is None:
            return None
        if term.ranges is None or not isinstance(of_row, np.ndarray):
            return self.null_variance(of_row)[:, None]
        if self.levels["case"].unit is None:
            return self.totals(self.weighted(of_row), term.bins, term.bin_count) @ term.ranges
        sd = self.weighted(np.sqrt(of_row))
        return self._products("case", term, sums, {"sd": sd}, [("sd", "sd")])[0]

    @cached_property
    def squared_weights(self) -> Floats:
        """Each stratum's sum over its cases of their squared weights."""
        return self._squared_weights("case")

    def count(self) -> UnitCounts:
        """Each stratum's rows and weight, and each level's count of units and squared weights.

        A unit of weight 0 is not counted.
        """
        units, squared_weights = SumsByKey[Level, Floats](), SumsByKey[Level, Floats]()
        for level, weight in self._unit_weights.items():
            units[level] = self._sum_over_units(level, None if weight is None else np.sign(weight))
            squared_weights[level] = self._squared_weights(level)[:, None]
        blocks = None if self.block is None else self.totals_by_block(None)
        return UnitCounts(self.count_rows(), self.totals(None), units, squared_weights, blocks)

    def summarise(self, term: Term) -> TermSums:
        """The sums from which a term's mean and its cluster-robust variance follow.

        They are its weighted totals by block of time and bin; and for each level, the sums of
        squares and cross-products of the units' totals.
        """
        columns, products = self._columns(term), SumsByKey[Level, Products]()
        sums = self._term_totals(term, columns, products)
        pairs = [("value", "value"), ("value", "weight")]
        if "base" in columns:
            pairs += [("value", "base"), ("base", "base")]
        for level in self.levels:
            products[level] = Products(*self._products(level, term, sums, columns, pairs))
        return replace(sums, null_variance=self._null_variance_in_ranges(term, sums))

    def summarise_indicator(self, term: Term) -> TermSums:
        """A cheaper `summarise`, for a 0/1 outcome less one stated rate, within ranges of bins.

        The value's squares and cross-products over cases are left out, since the observed rate
        implies them.
        """
        assert term.ranges is not None
        columns, products = self._columns(term), SumsByKey[Level, Products]()
        sums = self._term_totals(term, columns, products)
        pairs = [("value", "value"), ("value", "base"), ("base", "base")]
        for level in self.levels:
            if level == "case":
                (squares,) = self._products(level, term, sums, {"base": columns["base"]}, pairs[2:])
                products[level] = Products(base_base=squares)
            else:
                by_pair = self._products(level, term, sums, columns, pairs)
                products[level] = Products(by_pair[0], None, *by_pair[1:])
        return sums

    @cached_property
    def _unit_weights(self) -> dict[Level, Floats | None]:
        """Each unit's weight; None for a level whose units are single rows of weight 1."""
        return {
            level: self.weights
            if grouping.unit is None
            else sum_by(grouping.unit, self.weights, len(grouping.stratum))
            for level, grouping in self.levels.items()
        }

    def _squared_weights(self, level: Level) -> Floats:
        weight = self._unit_weights[level]
        return self._sum_over_units(level, None if weight is None else weight**2)

    def _sum_over_units(self, level: Level, per_unit: Floats | None) -> Floats:
        """Each stratum's total of a value for each of the level's units, or its count of them."""
        grouping = self.levels[level]
        if grouping.unit is None:
            return self.count_rows(per_unit)
        return sum_by(grouping.stratum, per_unit, self.size)

    def _cells(self, bins: Ints | None, count: int, by_block: bool = False) -> SumIndex:
        """The index by which to sum rows into cells of stratum × block of time × bin.

        Blocks count only if `by_block`, and there are `count` bins. The index is kept for reuse.
        """
        if bins is None:
            return self._strata_by_block if by_block else self._strata
        key = id(bins), by_block
        if key not in self._indexes:
            if len(self._indexes) >= _MOST_INDEXES:
                self._indexes.clear()
            self._indexes[key] = bins, self._index(self.block if by_block else None, bins, count)
        return self._indexes[key][1]

    @cached_property
    def _strata(self) -> SumIndex:
        return SumIndex(self.stratum, self.size)

    @cached_property
    def _strata_by_block(self) -> SumIndex:
        return self._strata if self.block is None else self._index(self.block, None, 1)

    def _index(self, block: Ints | None, bins: Ints | None, count: int) -> SumIndex:
        inner = ((block, BLOCKS), (bins, count))
        return SumIndex(self.stratum, self.size, *((a, size) for a, size in inner if a is not None))

    def _columns(self, term: Term) -> _Columns:
        """A term's weighted value, and its base if it has one."""
        columns: _Columns = {"value": self.weighted(term.value)}
        if term.base is not None:
            columns["base"] = self.weighted(term.base)
        elif term.bins is not None:
            columns["base"] = self.weights
        return columns

    def _term_totals(
        self, term: Term, columns: _Columns, products: SumsByKey[Level, Products]
    ) -> TermSums:
        """The totals by stratum, block and bin, with one block where there is no time."""
        cells, shape = self._cells(term.bins, term.bin_count, True), (self.size, -1, term.bin_count)
        totals = {name: cells.sum(column).reshape(shape) for name, column in columns.items()}
        return TermSums(totals["value"], totals.get("base"), products)

    def _products(
        self,
        level: Level,
        term: Term,
        sums: TermSums,
        columns: _Columns,
        pairs: list[tuple[str, str]],
    ) -> list[Floats]:
        """For each pair of columns, the sum over this level's units of their totals' product.

        These sums of squares and cross-products make up the sandwich variance. The units' "weight"
        may be named as a column too. Each sum is shaped (strata, ranges).
        """
        grouping, weight = self.levels[level], self._unit_weights[level]
        with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
            if term.ranges is not None and grouping.unit is not None:
                assert weight is not None
                return _products_in_ranges(grouping, self.size, term, columns, weight, pairs)
            # Here each unit lies in one bin, so the products within bins add up over a range.
            totals = {name: c if c is None else grouping.sums(c) for name, c in columns.items()}
            totals["weight"] = weight
            cells, products = self._unit_cells(grouping, term), []
            for first, second in pairs:
                left, right = totals[first], totals[second]
                if left is None or right is None:  # a product with 1, whose total is known
                    by_bin = sums.value_by_bin if first == "value" else sums.base_by_bin
                else:
                    by_bin = cells.sum_of_products(left, right).reshape(self.size, -1)
                products.append(by_bin if term.ranges is None else by_bin @ term.ranges)
            return products

    def _unit_cells(self, grouping: Grouping, term: Term) -> SumIndex:
        if grouping.unit is None:
            return self._cells(term.bins, term.bin_count)
        return SumIndex(grouping.stratum, self.size)


def _products_in_ranges(
    grouping: Grouping,
    size: int,
    term: Term,
    columns: _Columns,
    weight: Floats,
    pairs: list[tuple[str, str]],
) -> list[Floats]:
    """For each pair of columns, the sum over units of their totals' product, in each range.

    This is for units whose rows span several bins. Their products do not add over bins, so each
    unit is totalled within a range first. Each sum is shaped (strata, ranges).
    """
    assert grouping.unit is not None
    assert term.ranges is not None
    assert term.bins is not None
    unit_count = len(grouping.stratum)
    cells = SumIndex(grouping.unit * term.bin_count + term.bins, unit_count * term.bin_count)
    by_bin = {name: cells.sum(column).reshape(unit_count, -1) for name, column in columns.items()}
    products = [np.zeros((size, term.ranges.shape[1])) for _ in pairs]
    for start in range(0, unit_count, _UNITS_AT_ONCE):
        chunk = slice(start, start + _UNITS_AT_ONCE)
        totals = {name: sums[chunk] @ term.ranges for name, sums in by_bin.items()}
        totals["weight"] = weight[chunk, None]
        strata, starts = np.unique(grouping.stratum[chunk], return_index=True)
        for sums, (first, second) in zip(products, pairs, strict=True):
            sums[strata] += np.add.reduceat(totals[first] * totals[second], starts, axis=0)
    return products
