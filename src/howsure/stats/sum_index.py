"""Totals of a value for each row, by each row's position in a list, such as its stratum's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Self, TypeVar

import numpy as np

from howsure.maths.types import Floats, Ints

_Column = TypeVar("_Column", Floats, Ints)

_LONG_RUN = 12  # neighbouring rows at one position, from which they are summed faster as a run
_VERY_LONG_RUN = 4000  # from which a run repays a call of its own
_FEWEST_ROWS_FOR_RUNS = 2000  # in fewer, looking for runs costs more than it saves


@dataclass(frozen=True, eq=False)
class RowRuns:
    """Runs of neighbouring rows that are alike in some columns, and can be summed as one.

    `starts` is None where the runs are too short to save time. Each row is then a run.
    """

    rows: int
    starts: Ints | None

    @classmethod
    def of(cls, columns: Sequence[Ints]) -> Self:
        """A run ends wherever any of the columns changes."""
        rows = len(columns[0])
        if rows < _FEWEST_ROWS_FOR_RUNS:
            return cls(rows, None)
        # The first rows alone mostly show that the runs are short.
        for stop in (_FEWEST_ROWS_FOR_RUNS, rows):
            changes = reduce(np.logical_or, (c[1:stop] != c[: stop - 1] for c in columns))
            if np.count_nonzero(changes) * _LONG_RUN > stop:
                return cls(rows, None)
        return cls(rows, np.concatenate([[0], np.flatnonzero(changes) + 1]))

    @cached_property
    def lengths(self) -> Ints | None:
        return None if self.starts is None else np.diff(self.starts, append=self.rows)

    def first(self, column: _Column) -> _Column:
        """The value of each run's first row."""
        return column if self.starts is None else column[self.starts]

    def reduce(self, operation: np.ufunc, values: Floats) -> Floats:
        values = values.astype(np.float64, copy=False)
        return values if self.starts is None else operation.reduceat(values, self.starts)

    def sum(self, values: Floats | None) -> Floats | None:
        """Each run's total, or its count of rows. It is None where every count is 1."""
        if values is None:
            return None if self.lengths is None else self.lengths.astype(np.float64)
        return self.reduce(np.add, values)


class SumIndex:
    """Each row's position from 0 to `size` − 1, by which many columns are to be summed.

    With `inner` columns and their sizes, it is the position in a flattened array that has those as
    further axes. Where neighbouring rows mostly share a position, each run of them is summed first.
    """

    def __init__(self, index: Ints, size: int, *inner: tuple[Ints, int]) -> None:
        axes = [axis for axis in ((index, size), *inner) if axis[1] > 1]
        if axes:
            self._runs = RowRuns.of([column for column, _ in axes])
        else:
            self._runs = RowRuns(len(index), np.zeros(min(len(index), 1), dtype=np.intp))
        (outer, self.size), *others = axes or [(index, size)]
        self._index = self._runs.first(outer)
        for column, count in others:
            self._index = self._index * count
            self._index += self._runs.first(column)
            self.size *= count

    def sum(self, values: Floats | None) -> Floats:
        """The total of the values, or the count of rows, at each position."""
        if values is None:
            return self._counts.copy()
        if self.size == 1:
            return np.array([values.sum()], dtype=np.float64)
        with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
            return self.reduce(np.add, values, initial=0.0)

    def sum_of_products(self, first: Floats, second: Floats) -> Floats:
        """The total of first × second at each position.

        For very long runs it takes dot products, which avoid storing each row's product.
        """
        starts, rows = self._runs.starts, self._runs.rows
        if starts is None or len(starts) * _VERY_LONG_RUN > rows:
            return self.sum(first * second)
        first, second = first.astype(np.float64, copy=False), second.astype(np.float64, copy=False)
        runs = pairwise([*starts.tolist(), rows])
        # Unlike @, `dot` lets other threads run meanwhile.
        by_run = [first[start:stop].dot(second[start:stop]) for start, stop in runs]
        return np.bincount(self._index, by_run, self.size).astype(np.float64, copy=False)

    def reduce(self, operation: np.ufunc, values: Floats, initial: float) -> Floats:
        """Combine the values at each position by `operation`, starting from `initial`."""
        # Zeros cost nothing until they are written to, and a batch may leave most untouched.
        results = np.full(self.size, initial) if initial else np.zeros(self.size)
        operation.at(results, self._index, self._runs.reduce(operation, values))
        return results

    def for_each_row(self, per_position: Floats) -> Floats:
        """The value at each row's position. With one position, it is left to broadcast."""
        by_run, lengths = for_each_row(per_position, self._index), self._runs.lengths
        return by_run if lengths is None or self.size == 1 else np.repeat(by_run, lengths, axis=0)

    @cached_property
    def _counts(self) -> Floats:
        counts, lengths = np.zeros(self.size), self._runs.sum(None)
        np.add.at(counts, self._index, 1.0 if lengths is None else lengths)
        return counts


def sum_by(index: Ints, values: Floats | None, size: int) -> Floats:
    """The total of the values, or the count of rows, at each index from 0 to `size` − 1."""
    return SumIndex(index, size).sum(values)


def for_each_row(per_stratum: Floats, stratum: Ints) -> Floats:
    """Each row's stratum's value. With one stratum, it is left to broadcast."""
    return per_stratum if len(per_stratum) == 1 else per_stratum.take(stratum, axis=0)
