"""Cut a log into periods: by the calendar, by plain-number times, or by counting rows.

The log is the table that is watched, and `Cases` is a batch of its rows. A case is one event, which
several rows may forecast. `every` is a period's length: an `amount` of months, of microseconds, or
of plain units. Calendar times are microseconds since 1970. A period is provisional until its
outcomes are due.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from howsure.common.durations import DAY, Duration
from howsure.common.text import Moment, moment_at
from howsure.data.cases import Cases
from howsure.errors import InputError
from howsure.maths.types import Floats, Ints
from howsure.tables.batches import ROW
from howsure.tables.table import Table

_MONDAY = 4 * DAY  # 5 January 1970, so that weeks begin on Mondays
_HORIZON = 250  # a longer one gives fewer false alarms, and slower true ones
_LEAST_HORIZON = 50  # periods, however long they are
_LARGEST_NUMBER = 2**53  # up to which floats hold whole numbers exactly


@dataclass(frozen=True, eq=False)
class Periods:
    """Periods are numbered from a fixed origin, so that more rows never move their edges."""

    every: Duration

    @property
    def calendar(self) -> bool:
        return self.every.calendar

    @property
    def horizon(self) -> float:
        """The number of periods over which the chance of a false alarm is limited.

        It is 250; or by the calendar, as many as fill 250 days, and at least 50.
        """
        if not self.calendar:
            return _HORIZON
        return max(_HORIZON * DAY / self.every.length, _LEAST_HORIZON)

    @property
    def cycles(self) -> list[int]:
        """The lengths, in periods, of a possible weekly and daily cycle, where they are whole.

        Plain times may count hours or days, so both readings are tried.
        """
        lengths = (7 * DAY, DAY) if self.calendar else (7 * 24, 24, 7)
        counts = (length / self.every.length for length in lengths)
        return [int(count) for count in counts if count > 1 and count % 1 == 0]

    @property
    def description(self) -> str:
        return str(self.every)

    def times(self, cases: Cases) -> Floats:
        """Each row's time, or NaN. Dates are refused with a plain length, and the reverse."""
        times = cases.times
        assert times is not None
        if not np.isnan(times).all():
            self.every.require_suits(cases.calendar, "--every")
        return times

    def number(self, times: Floats) -> Ints:
        """The period that each time lies in."""
        if self.every.unit == "months":
            months = times.astype(np.int64).astype("datetime64[us]").astype("datetime64[M]")
            return months.astype(np.int64) // int(self.every.amount)
        if self.calendar:
            return (times.astype(np.int64) - _MONDAY) // int(self.every.amount)
        if np.abs(times).max(initial=0) > _LARGEST_NUMBER * self.every.amount:
            raise InputError(f"--every {self.every} is too short for such times. Lengthen it.")
        # Without the nudge, 0.3 would fall short of the third period of 0.1.
        return np.floor(times / self.every.amount + 1e-9).astype(np.intp)

    def starts(self, numbers: Ints) -> Floats:
        """The time at which each period begins."""
        if self.every.unit == "months":
            months = (numbers * int(self.every.amount)).astype("datetime64[M]")
            return months.astype("datetime64[us]").astype(np.float64)
        origin = _MONDAY if self.calendar else 0
        return numbers * self.every.amount + origin

    def start(self, number: int) -> Moment:
        return moment_at(float(self.starts(np.array([number]))[0]), self.calendar)

    def first_provisional(self, cutoff: float, furthest_into_period: float) -> int:
        """The first period that may have rows after the time `cutoff`.

        No row lies more than `furthest_into_period` after its period's start. That is 0 for days
        with no time of day, which are whole as soon as they appear.
        """
        number = self.number(np.array([cutoff]))
        is_whole = self.starts(number)[0] + furthest_into_period <= cutoff
        return int(number[0]) + 1 if is_whole else int(number[0])


@dataclass(frozen=True, eq=False)
class RowPeriods(Periods):
    """Runs of a table's rows. A row's position, from 1, stands in for its time.

    `first_rows` has the row number at which each period begins, and `count` is how many rows there
    are. Row numbers have gaps where a filter left rows out; positions do not.
    """

    first_rows: Ints = field(repr=False)
    count: int

    @classmethod
    def of(cls, every: Duration, table: Table, where: str | None) -> Self:
        """Find the row at which each period begins, counting only the rows that `where` keeps."""
        every.require_suits(False, "--every")
        if every.amount % 1 or every.amount > _LARGEST_NUMBER:
            raise InputError(f"With no time, --every counts rows, and {every} is no such count.")
        kept = table.read({}, where)
        rows_before, count = {}, 0
        for first_row, size in sorted(kept.total(_first_row_and_size)):
            rows_before[first_row] = count
            count += size
        starts = kept.total(partial(_period_starts, rows_before, int(every.amount)))
        return cls(every, np.sort(np.concatenate(starts)), count)

    @property
    def description(self) -> str:
        return f"{self.every.amount:,.0f} rows"

    def times(self, cases: Cases) -> Floats:
        """Each row's stand-in time: the position at which its period begins.

        All the rows of a case go in the period of its first row.
        """
        first = cases.row_numbers if cases.case_ids is None else cases.row_numbers[cases.case_ids]
        return self.starts(np.searchsorted(self.first_rows, first, "right") - 1)

    def number(self, times: Floats) -> Ints:
        return ((times - 1) // self.every.amount).astype(np.intp)

    def starts(self, numbers: Ints) -> Floats:
        return numbers * self.every.amount + 1

    def first_provisional(self, cutoff: float, furthest_into_period: float) -> int:
        return super().first_provisional(cutoff, self.every.amount - 1)


def _first_row_and_size(frame: pl.DataFrame) -> list[tuple[int, int]]:
    return [(frame[ROW][0], frame.height)]


def _period_starts(rows_before: dict[int, int], length: int, batch: pl.DataFrame) -> list[Ints]:
    """The row numbers in this batch that begin a period of `length` rows.

    `rows_before` maps each batch's first row number to the count of rows in earlier batches.
    """
    row_numbers = batch[ROW].to_numpy()
    first_start = -rows_before[int(row_numbers[0])] % length
    return [row_numbers[first_start::length].copy()]
