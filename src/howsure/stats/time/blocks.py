"""Cut time into contiguous blocks of about equal rows, however the rows are batched.

Rows that are close in time may be correlated, so variances are estimated from the blocks' totals. A
stratum is the rows that are judged together: one model's, in the whole table or in a group.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from howsure.maths.types import Bools, Floats, Ints

BLOCKS = 20
FEWEST_CASES = 20 * BLOCKS  # blocks of fewer vary little more than chance, whatever the overlap
_MOST_TICKS = 2**16


@dataclass(frozen=True, eq=False)
class TimeBlocks:
    """The distinct times (`ticks`), and the `rows` at each.

    Past 65,536 times, each is rounded down to a multiple of `step`.

    The step is the least power of two that will do, so the sum does not depend on the batches.
    """

    ticks: Floats
    rows: Floats
    step: float = 0.0

    @classmethod
    def of(cls, times: Floats) -> Self:
        ordered = times if _in_order(times) else np.sort(times)
        return cls._coarse(ordered, None, 0.0)

    def __add__(self, other: "TimeBlocks") -> "TimeBlocks":
        """The ticks of both batches, with the rows at equal ticks added up."""
        ticks = np.concatenate([self.ticks, other.ticks])
        order = np.argsort(ticks, kind="stable")
        rows = np.concatenate([self.rows, other.rows])[order]
        return self._coarse(ticks[order], rows, max(self.step, other.step))

    @classmethod
    def _coarse(cls, ordered: Floats, rows: Floats | None, step: float) -> Self:
        """Count the rows by tick, from sorted times, at the least step that leaves few ticks.

        `rows` is how many each time stands for, if not one.
        """
        is_start = _is_start(ordered, step)
        if np.count_nonzero(is_start) > _MOST_TICKS:
            # This step leaves few enough, however the times are spread. A smaller one may do too.
            step = 2.0 ** np.ceil(np.log2((ordered[-1] - ordered[0]) / (_MOST_TICKS - 1)))
            is_start = _is_start(ordered, step)
            while np.count_nonzero(finer := _is_start(ordered, step / 2)) <= _MOST_TICKS:
                step, is_start = step / 2, finer
        starts = np.flatnonzero(is_start)
        if rows is None:
            rows = np.diff(starts, append=len(ordered)).astype(np.float64)
        else:
            rows = np.add.reduceat(rows, starts)
        return cls(_rounded(ordered[starts], step), rows, step)

    def position(self, times: Floats) -> Ints:
        """Each time's position among the ticks: that of the last tick at or before it."""
        if times.ndim == 1 and len(times) > len(self.ticks) and _in_order(times):
            # In time order, it is quicker to find where each tick begins.
            first, last = np.searchsorted(self.ticks, times[[0, -1]], side="right") - 1
            begins = np.searchsorted(times, self.ticks[first + 1 : last + 1])
            rows = np.diff(begins, prepend=0, append=len(times))
            return np.repeat(np.arange(first, last + 1), rows)
        return np.searchsorted(self.ticks, times, side="right") - 1

    def blocks(self, ticks: Ints, first: Ints | int = 0, last: Ints | int = -1) -> Ints:
        """The block of each tick, where ticks `first` to `last` are cut into blocks of equal rows.

        All three arguments are positions among the ticks. No tick is split between blocks.
        """
        if np.ndim(first) == 0 and len(ticks) > len(self.ticks):  # once for each tick, not each row
            return self.blocks(np.arange(len(self.ticks)), first, last).take(ticks)
        before = self._rows_before
        rows_in_stretch = before[last] + self.rows[last] - before[first]
        return np.asarray((before[ticks] - before[first]) * BLOCKS / rows_in_stretch, dtype=np.intp)

    @cached_property
    def _rows_before(self) -> Floats:
        return np.cumsum(self.rows) - self.rows

    def spans(self, start: int, end: int) -> tuple[Floats, Floats]:
        """The first and last time of each block from tick `start` to `end`; NaN if it is empty."""
        ticks = np.arange(start, end + 1)
        block = self.blocks(ticks, start, end)
        first, last = np.full(BLOCKS, np.nan), np.full(BLOCKS, np.nan)
        np.fmin.at(first, block, self.ticks[ticks])
        np.fmax.at(last, block, self.ticks[ticks])
        return first, last


@dataclass(frozen=True, eq=False)
class Packing:
    """Moves the times at which each stratum has rows to the start of a (strata, times) array.

    Its successive times are then neighbours. `order` is None where no stratum has a gap.
    """

    order: Ints | None

    @classmethod
    def of(cls, weight: Floats) -> Self:
        return cls(None if weight.all() else np.argsort(weight == 0, axis=1, kind="stable"))

    def __call__(self, totals: Floats) -> Floats:
        return totals if self.order is None else np.take_along_axis(totals, self.order, axis=1)

    def undone(self, packed: Floats) -> Floats:
        if self.order is None:
            return packed
        return np.take_along_axis(packed, np.argsort(self.order, axis=1), axis=1)

    def original_position(self, stratum: int, place: int) -> int:
        return place if self.order is None else int(self.order[stratum, place])


def _in_order(times: Floats) -> bool:
    return bool((times[1:] >= times[:-1]).all())


def _rounded(times: Floats, step: float) -> Floats:
    return np.floor(times / step) * step if step else times


def _is_start(ordered: Floats, step: float) -> Bools:
    """Whether each of the sorted times is the first that rounds to its tick."""
    multiples = np.floor(ordered / step) if step else ordered
    is_start = np.ones(len(ordered), dtype=bool)
    np.not_equal(multiples[1:], multiples[:-1], out=is_start[1:])
    return is_start
