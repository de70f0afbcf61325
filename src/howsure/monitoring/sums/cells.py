"""Sums for each cell, which add over batches of rows.

A cell is the rows that share a key (their model and group labels) and a period. `Groups` holds the
distinct `keys`, and as `codes` the position among them of each row's, or each cell's, key.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from howsure.common.limits import MAX_PERIOD_VALUES
from howsure.common.text import Key
from howsure.data.groups import Groups, in_order
from howsure.errors import InputError
from howsure.maths.types import Ints
from howsure.stats.sums import Additive

_Sums = TypeVar("_Sums", bound=Additive)  # a record of arrays, whose first axis runs over cells


class PeriodCells(NamedTuple):
    """The cells that have rows, by key and then period: each one's key, and its period's number."""

    groups: Groups
    periods: Ints
    cell_of_row: Ints

    @classmethod
    def of(cls, groups: Groups, periods: Ints) -> Self:
        """Number the distinct pairs of key and period, given each row's key and period."""
        distinct_periods, period_of_row = _factorise(periods)
        cell_codes, cell_of_row = _factorise(groups.codes * len(distinct_periods) + period_of_row)
        key_of_cell, period_of_cell = np.divmod(cell_codes, len(distinct_periods))
        return cls(Groups(groups.keys, key_of_cell), distinct_periods[period_of_cell], cell_of_row)

    @property
    def size(self) -> int:
        return len(self.periods)

    def totals(self, sums: _Sums) -> "CellTotals[_Sums]":
        return CellTotals((SummedCells(self.groups, self.periods, sums),))


def _factorise(values: Ints) -> tuple[Ints, Ints]:
    """`np.unique(values, return_inverse=True)`, by counting where that is faster than sorting."""
    least = values.min()
    if values.max() - least > 4 * len(values):
        return np.unique(values, return_inverse=True)
    occurs = np.bincount(values - least) > 0
    return np.flatnonzero(occurs) + least, (np.cumsum(occurs) - 1)[values - least]


@dataclass(frozen=True, eq=False)
class SummedCells(Generic[_Sums]):
    """Each cell's key, period and sums, in order of key and then period."""

    groups: Groups
    periods: Ints
    sums: _Sums

    @property
    def figure_count(self) -> int:
        return sum(array.size for array in vars(self.sums).values())

    def runs(self) -> Iterator[tuple[Key, slice]]:
        """Each key, and where its cells are."""
        for key, cells in self.groups.rows().items():
            yield key, slice(cells[0], cells[-1] + 1)


@dataclass(frozen=True, eq=False)
class CellTotals(Generic[_Sums]):
    """The cells of several batches, merged from time to time. It refuses to outgrow memory."""

    batches: tuple[SummedCells[_Sums], ...]

    def __add__(self, other: Self) -> "CellTotals[_Sums]":
        """Collect both sides' batches, and refuse a total that would hold too many figures."""
        batches = self.batches + other.batches
        # Merging only once the backlog outgrows the merged cells keeps the whole job linear.
        backlog = sum(len(batch.periods) for batch in batches[1:])
        if backlog > len(batches[0].periods):
            batches = (CellTotals(batches).merged(),)
        if max(batches[0].figure_count, other.batches[0].figure_count) > MAX_PERIOD_VALUES:
            raise InputError(
                f"Periods × groups × models × watched rates comes to over {MAX_PERIOD_VALUES:,} "
                "figures, which is the limit. Lengthen --every, or use coarser groups."
            )
        return CellTotals(batches)

    def merged(self, labels: int | None = None) -> SummedCells[_Sums]:
        """Add up the batches, so that each key and period has one cell.

        If `labels` is given, keys are first cut to that many labels, which sums a model's groups.
        """
        batch_keys = [[key[:labels] for key in batch.groups.keys] for batch in self.batches]
        all_keys = in_order({key for keys in batch_keys for key in keys})
        position = {key: index for index, key in enumerate(all_keys)}
        codes = [
            Groups(keys, batch.groups.codes).among(position)
            for keys, batch in zip(batch_keys, self.batches, strict=True)
        ]
        periods = np.concatenate([batch.periods for batch in self.batches])
        cells = PeriodCells.of(Groups(all_keys, np.concatenate(codes)), periods)

        order = np.argsort(cells.cell_of_row, kind="stable")
        starts = cells.cell_of_row[order].searchsorted(np.arange(cells.size))
        first, totals = self.batches[0].sums, {}
        for name in vars(first):
            stacked = np.concatenate([getattr(batch.sums, name) for batch in self.batches])
            stacked = stacked.take(order, axis=0)
            nothing_to_add = len(stacked) == cells.size
            totals[name] = stacked if nothing_to_add else np.add.reduceat(stacked, starts)
        return SummedCells(cells.groups, cells.periods, type(first)(**totals))
