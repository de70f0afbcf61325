"""A term is a number for each row whose mean is wanted, such as a score. These are its sums.

A stratum is the rows that are judged together, such as one model's rows in one group. Within it,
rows that share a case (one event, forecast several times), a cluster or a block of time may be
correlated. Each of those is a unit, and a level is one kind of unit. A term's `base` is its
denominator, where its mean is a ratio of two totals.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from howsure.maths.types import Floats, Ints
from howsure.stats.sums import Additive, SumsByKey

Level = Literal["case", "cluster", "cluster in block"]


@dataclass(frozen=True, eq=False)
class Term:
    """A value for each row, whose total is wanted over the rows' weight, or over `base`'s total.

    `null_variance` is the value's variance if the forecast is right. With `bins`, the term is
    summed within ranges of bins: each is a 0/1 column of the (bins, ranges) matrix `ranges`. If it
    then has no base, the weight in each range serves as one.
    """

    value: Floats
    base: Floats | None = None
    null_variance: Floats | float | None = None
    bins: Ints | None = None
    ranges: Floats | None = None

    def where_known(self) -> "Term":
        """The term with its mean taken only over the rows whose value is not NaN."""
        known = 1.0 - np.isnan(self.value)
        null_variance = None if self.null_variance is None else self.null_variance * known
        return Term(np.where(known, self.value, 0), known, null_variance)

    @property
    def bin_count(self) -> int:
        return 1 if self.ranges is None else len(self.ranges)


@dataclass(frozen=True, eq=False)
class Products(Additive):
    """Sums over one level's units, shaped (strata, ranges), of products of each unit's totals.

    The totals are those of a term's value and base, and of the rows' weight.
    """

    value_value: Floats | None = None
    value_weight: Floats | None = None
    value_base: Floats | None = None
    base_base: Floats | None = None


@dataclass(frozen=True, eq=False)
class TermSums(Additive):
    """All that a term's mean and its variance need.

    `value` and `base` are totals shaped (strata, blocks of time, bins). `null_variance` is that of
    the value's total, were the forecast right and the cases independent.
    """

    value: Floats
    base: Floats | None
    products: SumsByKey[Level, Products]
    null_variance: Floats | None = None

    @property
    def value_by_bin(self) -> Floats:
        return np.asarray(self.value.sum(axis=1))

    @property
    def base_by_bin(self) -> Floats:
        assert self.base is not None
        return np.asarray(self.base.sum(axis=1))


@dataclass(frozen=True, eq=False)
class UnitCounts(Additive):
    """What all terms share: each stratum's rows and weight, and the units of each level.

    `weight` and `squared_weights` (summed over a level's units) are shaped (strata, 1).
    `block_weights` is (strata, blocks), where there is a time.
    """

    rows: Floats
    weight: Floats
    units: SumsByKey[Level, Floats]
    squared_weights: SumsByKey[Level, Floats]
    block_weights: Floats | None

    @property
    def cases(self) -> Floats:
        return self.units["case"]
