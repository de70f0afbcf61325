"""Sums for each cell, which add over batches of rows.

A cell is the rows that share a key (their model and group labels) and a period. `Groups` holds the
distinct `keys`, and as `codes` the position among them of each row's, or each cell's, key.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, Generic, NamedTuple, Self, TypeVar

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
        distinct_periods, period_of_row = factorise(periods)
        if len(groups.keys) == 1:
            only_key = np.zeros(len(distinct_periods), np.intp)
            return cls(Groups(groups.keys, only_key), distinct_periods, period_of_row)
        cell_codes, cell_of_row = factorise(groups.codes * len(distinct_periods) + period_of_row)
        key_of_cell, period_of_cell = np.divmod(cell_codes, len(distinct_periods))
        return cls(Groups(groups.keys, key_of_cell), distinct_periods[period_of_cell], cell_of_row)

    @classmethod
    def of_stack(cls, groups: Groups, periods: Ints, sizes: Sequence[int]) -> Self:
        """For tracks laid end to end, with so many rows each. Every track has cells of its own."""
        if len(sizes) == 1:
            return cls.of(groups, periods)
        first_codes = np.repeat(np.arange(len(sizes)) * len(groups.keys), sizes)
        return cls.of(Groups(groups.keys * len(sizes), first_codes + groups.codes), periods)

    def totals_by_track(self, sums: _Sums, tracks: int) -> list["CellTotals[_Sums]"]:
        """The sums of the cells `of_stack`, apart for each of its tracks."""
        keys = self.groups.keys[: len(self.groups.keys) // tracks]
        layer, codes = np.divmod(self.groups.codes, len(keys))
        by_track = []
        for start, stop in pairwise(layer.searchsorted(np.arange(tracks + 1)).tolist()):
            part = type(sums)(*(array[start:stop] for array in vars(sums).values()))
            cells = SummedCells(Groups(keys, codes[start:stop]), self.periods[start:stop], part)
            by_track.append(CellTotals((cells,)))
        return by_track

    @property
    def size(self) -> int:
        return len(self.periods)

    def totals(self, sums: _Sums) -> "CellTotals[_Sums]":
        return CellTotals((SummedCells(self.groups, self.periods, sums),))


def factorise(values: Ints) -> tuple[Ints, Ints]:
    """`np.unique(values, return_inverse=True)`, by counting where that is faster than sorting."""
    least = values.min()
    if values.max() - least > 4 * len(values):
        return np.unique(values, return_inverse=True)
    above_least = values - least
    occurs = np.bincount(above_least) > 0
    return occurs.nonzero()[0] + least, (occurs.cumsum() - 1)[above_least]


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
        keys, codes = self.groups.keys, self.groups.codes
        edges = codes.searchsorted(np.arange(len(keys) + 1)).tolist()
        for key, (start, stop) in zip(keys, pairwise(edges), strict=True):
            if stop > start:
                yield key, slice(start, stop)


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
        layouts = tuple(_CellLayout.of(batch, labels) for batch in self.batches)
        if len(layouts) == 1 and list(layouts[0].keys) == self.batches[0].groups.keys:
            return self.batches[0]
        cells, order, starts = _merged_cells(layouts)
        first, totals = self.batches[0].sums, {}
        for name in vars(first):
            stacked = np.concatenate([getattr(batch.sums, name) for batch in self.batches])
            stacked = stacked.take(order, axis=0)
            nothing_to_add = len(stacked) == cells.size
            totals[name] = stacked if nothing_to_add else np.add.reduceat(stacked, starts)
        return SummedCells(cells.groups, cells.periods, type(first)(**totals))


class _CellLayout(NamedTuple):
    """Which cells a batch has, in a form that can be hashed. The bytes are those of `Ints`."""

    keys: tuple[Key, ...]
    codes: bytes
    periods: bytes

    @classmethod
    def of(cls, batch: SummedCells[Any], labels: int | None) -> Self:
        keys = tuple(key[:labels] for key in batch.groups.keys)
        codes, periods = (np.asarray(x, np.intp) for x in (batch.groups.codes, batch.periods))
        return cls(keys, codes.tobytes(), periods.tobytes())


@lru_cache(2)  # many outputs or variables in a row mostly have the same cells
def _merged_cells(batches: tuple[_CellLayout, ...]) -> tuple[PeriodCells, Ints, Ints]:
    """The distinct cells, the order that sorts the batches' cells by those, and their starts."""
    all_keys = in_order({key for batch in batches for key in batch.keys})
    position = {key: index for index, key in enumerate(all_keys)}
    codes = [
        Groups(list(batch.keys), np.frombuffer(batch.codes, np.intp)).among(position)
        for batch in batches
    ]
    periods = np.concatenate([np.frombuffer(batch.periods, np.intp) for batch in batches])
    cells = PeriodCells.of(Groups(all_keys, np.concatenate(codes)), periods)
    order = np.argsort(cells.cell_of_row, kind="stable")
    return cells, order, cells.cell_of_row[order].searchsorted(np.arange(cells.size))
