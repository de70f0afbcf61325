"""Cut a log into periods: by the calendar, by plain-number times, or by counting rows."""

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

_MONDAY = 4 * DAY  # 5 January 1970
_HORIZON = 250
_LEAST_HORIZON = 50
_LARGEST_NUMBER = 2**53


@dataclass(frozen=True, eq=False)
class Periods:
    """Periods are numbered from a fixed origin, so that more rows never move their edges."""

    every: Duration

    @property
    def calendar(self) -> bool:
        return self.every.calendar

    @property
    def horizon(self) -> float:
        """The periods over which false alarms are counted: 250, or by the calendar 250 days."""
        if not self.calendar:
            return _HORIZON
        return max(_HORIZON * DAY / self.every.length, _LEAST_HORIZON)

    @property
    def description(self) -> str:
        return str(self.every)

    def times(self, cases: Cases) -> Floats:
        """NaN for a row with no time."""
        times = cases.times
        assert times is not None
        if not np.isnan(times).all():
            self.every.require_suits(cases.calendar, "--every")
        return times

    def number(self, times: Floats) -> Ints:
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
        if self.every.unit == "months":
            months = (numbers * int(self.every.amount)).astype("datetime64[M]")
            return months.astype("datetime64[us]").astype(np.float64)
        return numbers * self.every.amount + _MONDAY * self.calendar

    def start(self, number: int) -> Moment:
        return moment_at(float(self.starts(np.array([number]))[0]), self.calendar)

    def first_provisional(self, cutoff: float, reach: float) -> int:
        """The first period that may have rows after `cutoff`.

        `reach` is the furthest that any row lies into its period: 0 for days with no time of
        day, which are whole as soon as they appear.
        """
        number = self.number(np.array([cutoff]))
        return int(number[0]) + bool(self.starts(number)[0] + reach <= cutoff)


@dataclass(frozen=True, eq=False)
class RowPeriods(Periods):
    """Runs of a table's rows. A row's position, from 1, stands in for its time."""

    edges: Ints = field(repr=False)
    count: int

    @classmethod
    def of(cls, every: Duration, table: Table, where: str | None) -> Self:
        every.require_suits(False, "--every")
        if every.amount % 1 or every.amount > _LARGEST_NUMBER:
            raise InputError(f"With no time, --every counts rows, and {every} is no such count.")
        kept = table.read({}, where)
        sizes = sorted(kept.total(_first_and_size))
        before = np.cumsum([0, *(size for _, size in sizes)]).tolist()
        offsets = {first: offset for (first, _), offset in zip(sizes, before, strict=False)}
        edges = kept.total(partial(_edges, offsets=offsets, size=int(every.amount)))
        return cls(every, np.sort(np.concatenate(edges)), before[-1])

    @property
    def description(self) -> str:
        return f"{self.every.amount:,.0f} rows"

    def times(self, cases: Cases) -> Floats:
        """The first position of the row's period. A case goes where its first row does."""
        first = cases.row_numbers if cases.case_ids is None else cases.row_numbers[cases.case_ids]
        found = np.searchsorted(self.edges, first, "right")
        return self.starts(found - 1)

    def number(self, times: Floats) -> Ints:
        return ((times - 1) // self.every.amount).astype(np.intp)

    def starts(self, numbers: Ints) -> Floats:
        return numbers * self.every.amount + 1

    def first_provisional(self, cutoff: float, reach: float) -> int:
        return super().first_provisional(cutoff, self.every.amount - 1)


def _first_and_size(frame: pl.DataFrame) -> list[tuple[int, int]]:
    return [(frame[ROW][0], frame.height)]


def _edges(frame: pl.DataFrame, offsets: dict[int, int], size: int) -> list[Ints]:
    return [frame[ROW].to_numpy()[-offsets[frame[ROW][0]] % size :: size].copy()]
