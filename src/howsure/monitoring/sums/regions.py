"""One pass over a table, which totals the rows in each region of each variable, by period.

A variable is a feature, or a figure of one model's forecasts, such as their centre. A region is a
set of its values, such as those over a quantile, and is fixed by the reference: an earlier table,
from a time when all was well. A rise in a region's share of the log, the table that is watched,
shows a shift without any outcome. `Cases` is a batch of rows, and a case is one event, which
several rows may forecast. `Units` sums weighted values by cell, which here is a period.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import Dataset
from howsure.data.groups import Groups
from howsure.data.schema import Feature
from howsure.maths.threads import CHUNK_VALUES
from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring.periods import Periods
from howsure.monitoring.sums.cells import CellTotals, PeriodCells
from howsure.monitoring.sums.variables import (
    Regions,
    Variable,
    variables_in,
    with_features,
    with_lasting_labels,
)
from howsure.stats.sum_index import SumIndex
from howsure.stats.sums import Additive, SumsByKey
from howsure.stats.units import Units


@dataclass(frozen=True, eq=False)
class UsualValues:
    """The reference's features with their labels, each variable's regions, and its span."""

    features: tuple[Feature, ...]
    regions: dict[Variable, Regions]
    first_period: int
    last_period: int

    @classmethod
    def of(cls, sample: Cases, periods: Periods) -> Self | None:
        """Fix each variable's regions from a sample of the reference. None if no row is usable.

        A category keeps only the labels that occur both early and late in the sample.
        """
        sample, _, numbers = rows_in_periods(sample, periods, np.inf)
        if not len(numbers):
            return None
        features = with_lasting_labels(sample, numbers)
        regions = {
            variable: Regions.of(variable, values, numbers[rows])
            for variable, rows, values in variables_in(with_features(sample, features))
        }
        watched = {variable: regions[variable] for variable in regions if regions[variable].regions}
        return cls(features, watched, int(numbers.min()), int(numbers.max()))

    def elapsed(self, numbers: Ints, log_start: int | None) -> Floats:
        """How many periods each of these lies from the reference's middle, to allow for a trend.

        `log_start` is the log's first period, or None if these are the reference's own. A log whose
        clock starts afresh, as a count of rows does, is taken to follow the reference.
        """
        half_span = (self.last_period - self.first_period) / 2
        elapsed = np.abs(numbers - (self.first_period + half_span))
        if log_start is None:
            return np.asarray(elapsed)
        return np.asarray(np.maximum(elapsed, numbers - log_start + half_span))


def rows_in_periods(cases: Cases, periods: Periods, as_of: float) -> tuple[Cases, Floats, Ints]:
    """The rows up to `as_of` that have a time, model and so on; their times; and their periods."""
    times = periods.times(cases)
    rows = rows_where(cases.placed & (times <= as_of))
    return cases[rows], times[rows], periods.number(times[rows])


@dataclass(frozen=True, eq=False)
class _RegionTotals(Additive):
    """For each period. `in_regions` is (periods, regions)."""

    rows: Floats
    weight: Floats
    squared_weights: Floats  # summed over cases
    in_regions: Floats


@dataclass(frozen=True, eq=False)
class _RowsByPeriod:
    """Rows that many variables share. The strata of `units` are the periods."""

    units: Units
    _indexes: dict[int, SumIndex] = field(default_factory=dict)  # by the number of regions

    @classmethod
    def of(cls, cases: Cases, period_of_row: Ints, periods: int) -> Self:
        return cls(Units.of(periods, period_of_row, cases.weights, cases.case_ids))

    def totals(self, masks: Iterator[Bools]) -> _RegionTotals:
        """From the rows in each region. A small batch's regions are all summed at once."""
        units, blocks = self.units, []
        while block := list(islice(masks, max(CHUNK_VALUES // len(units.stratum), 1))):
            weights = units.weighted(np.array(block, np.float64))
            blocks.append(self._index(len(block)).sum(weights.ravel()))
        in_regions = np.concatenate(blocks).reshape(-1, units.size).T
        return _RegionTotals(*self._of_all_regions, in_regions)

    @cached_property
    def _of_all_regions(self) -> tuple[Floats, Floats, Floats]:
        return self.units.count_rows(), self.units.totals(None).ravel(), self.units.squared_weights

    def _index(self, regions: int) -> SumIndex:
        if regions not in self._indexes:
            periods = self.units.size
            cell = np.arange(regions)[:, None] * periods + self.units.stratum
            self._indexes[regions] = SumIndex(cell.ravel(), regions * periods)
        return self._indexes[regions]


class RegionShares(NamedTuple):
    """One variable, in the periods that have rows. `shares` is (periods, regions)."""

    periods: Ints
    rows: Floats
    weight: Floats
    cases: Floats  # Kish's effective number
    shares: Floats

    def before(self, period: int) -> "RegionShares":
        return RegionShares._make(array[self.periods < period] for array in self)


@dataclass(frozen=True, eq=False)
class _RegionSums(Additive):
    by_variable: SumsByKey[Variable, CellTotals[_RegionTotals]]
    furthest_into_period: list[float]  # of each batch


class TableShares(NamedTuple):
    by_variable: dict[Variable, RegionShares]
    furthest_into_period: float  # the longest that any row's time is after its period's start


@dataclass(frozen=True, eq=False)
class _RegionPass:
    usual: UsualValues
    periods: Periods
    as_of: float
    log_start: int | None

    def summarise(self, cases: Cases) -> _RegionSums:
        """For one batch, by variable and period: the rows, their weight, and that in each region.

        The regions' edges move outward with the periods `elapsed`, where the reference has a trend.
        It also records how late in its period any row lies, which shows when a period is complete.
        """
        cases, times, numbers = rows_in_periods(cases, self.periods, self.as_of)
        by_variable = SumsByKey[Variable, CellTotals[_RegionTotals]]()
        if not len(numbers):
            return _RegionSums(by_variable, [])
        cells = PeriodCells.of(Groups([()], np.zeros(len(numbers), np.intp)), numbers)
        elapsed = self.usual.elapsed(cells.periods, self.log_start)[cells.cell_of_row]
        all_rows = _RowsByPeriod.of(cases, cells.cell_of_row, cells.size)
        for variable, rows, values in variables_in(with_features(cases, self.usual.features)):
            if variable not in self.usual.regions:
                continue
            its_rows = all_rows
            if not isinstance(rows, slice):
                its_rows = _RowsByPeriod.of(cases[rows], cells.cell_of_row[rows], cells.size)
            masks = self.usual.regions[variable].masks(values, elapsed[rows])
            by_variable[variable] = cells.totals(its_rows.totals(masks))
        into_period = times - self.periods.starts(cells.periods)[cells.cell_of_row]
        return _RegionSums(by_variable, [float(into_period.max())])


def total_regions(
    dataset: Dataset,
    usual: UsualValues,
    periods: Periods,
    as_of: float = np.inf,
    log_start: int | None = None,
) -> TableShares:
    """For each variable and period, each region's weighted share of the rows up to `as_of`.

    `log_start` is the log's first period. It is None for the reference.
    """
    sums = dataset.total(_RegionPass(usual, periods, as_of, log_start).summarise)
    by_variable = {}
    for variable, by_cell in sums.by_variable.items():
        merged = by_cell.merged()
        totals, kept = merged.sums, merged.sums.weight > 0
        weight = totals.weight[kept]
        by_variable[variable] = RegionShares(
            merged.periods[kept],
            totals.rows[kept],
            weight,
            cases=weight**2 / totals.squared_weights[kept],
            shares=totals.in_regions[kept] / weight[:, None],
        )
    return TableShares(by_variable, max(sums.furthest_into_period, default=0.0))
