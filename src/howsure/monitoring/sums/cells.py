"""Rows gathered by group and period, and rows of sums for those cells that add over batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from howsure.common.limits import MAX_PERIOD_VALUES
from howsure.common.text import Key
from howsure.data.groups import Groups, in_order
from howsure.errors import InputError
from howsure.maths.types import Floats, Ints


class Cells(NamedTuple):
    """`cell` is each row's. `groups` and `numbers` run over the cells, by group and then period."""

    groups: Groups
    numbers: Ints
    cell: Ints

    @classmethod
    def of(cls, groups: Groups, numbers: Ints) -> Self:
        periods, period = _numbered(numbers)
        pairs, cell = _numbered(groups.codes * len(periods) + period)
        codes, period = np.divmod(pairs, len(periods))
        return cls(Groups(groups.keys, codes), periods[period], cell)

    def totals(self, columns: Sequence[Floats], last: Floats | None = None) -> "CellTotals":
        sums = np.array([values.ravel() for values in columns]).T
        last = np.zeros(len(sums)) if last is None else last
        return CellTotals((_Piece(self.groups, self.numbers, sums, last),))


def _numbered(values: Ints) -> tuple[Ints, Ints]:
    """The distinct values, and each one's position among them."""
    least = values.min()
    if values.max() - least > 4 * len(values):
        return np.unique(values, return_inverse=True)
    seen = np.bincount(values - least) > 0
    return np.flatnonzero(seen) + least, (np.cumsum(seen) - 1)[values - least]


class _Piece(NamedTuple):
    groups: Groups
    numbers: Ints
    sums: Floats
    last: Floats


@dataclass(frozen=True, eq=False)
class CellTotals:
    """For each cell, a row of sums and the last time. It refuses to outgrow memory."""

    pieces: tuple[_Piece, ...]

    def __add__(self, other: "CellTotals") -> "CellTotals":
        total = CellTotals(self.pieces + other.pieces)
        # Merging only once the backlog outgrows the merged rows keeps the whole job linear.
        if sum(len(piece.sums) for piece in total.pieces[1:]) > len(total.pieces[0].sums):
            total = CellTotals((total.merged(),))
        if max(total.pieces[0].sums.size, other.pieces[0].sums.size) > MAX_PERIOD_VALUES:
            raise InputError(
                f"Periods × groups × models × watched rates comes to over {MAX_PERIOD_VALUES:,} "
                "figures, which is the limit. Lengthen --every, or use coarser groups."
            )
        return total

    def merged(self, labels: int | None = None) -> _Piece:
        """With the cells that share their first `labels` labels, by default all, added up."""
        heads = [[key[:labels] for key in piece.groups.keys] for piece in self.pieces]
        keys = in_order({key for own in heads for key in own})
        position = {key: index for index, key in enumerate(keys)}
        codes = [
            Groups(own, piece.groups.codes).among(position)
            for own, piece in zip(heads, self.pieces, strict=True)
        ]
        _, numbers, sums, last = zip(*self.pieces, strict=True)
        cells = Cells.of(Groups(keys, np.concatenate(codes)), np.concatenate(numbers))
        order = np.argsort(cells.cell, kind="stable")
        starts = cells.cell[order].searchsorted(np.arange(len(cells.numbers)))
        added = np.add.reduceat(np.concatenate(sums)[order], starts)
        return _Piece(
            cells.groups,
            cells.numbers,
            added,
            np.maximum.reduceat(np.concatenate(last)[order], starts),
        )

    def by_key(self, labels: int | None = None) -> Iterator[tuple[Key, Ints, Floats]]:
        """Each key, with its periods and their rows of sums."""
        groups, numbers, sums, _ = self.merged(labels)
        return ((key, numbers[rows], sums[rows]) for key, rows in groups.rows().items())
