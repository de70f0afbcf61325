"""The calendar's cycles: weekday, hour and month. Times are microseconds since 1970, in UTC."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from howsure.maths.types import Floats, Ints

CycleName = Literal["dow", "hour", "month"]  # as `date_part` names them in a filter

_HOUR, _RUN_OF_TIMES = 3_600_000_000, 1000


def hours_since_1970(times: Floats) -> Ints:
    return times.astype(np.int64) // _HOUR


@dataclass(frozen=True)
class Cycle:
    """It counts `length` of NumPy's `unit`, from a position that was `offset` as 1970 began.

    `date_part` calls its first position `first_value`. Runs of the `run_lengths` are tested.
    """

    name: CycleName
    unit: str
    length: int
    run_lengths: tuple[int, ...]
    offset: int = 0
    first_value: int = 0

    def position(self, times: Floats) -> Ints:
        """Each time's place in the cycle, from 0: its weekday, hour or month."""
        if len(times) > _RUN_OF_TIMES:  # dates are slow to convert, so each hour is done once
            hours = hours_since_1970(times)
            first, last = hours.min(), hours.max()
            if last - first < len(times) / 2:
                by_hour = self.position(np.arange(first, last + 1.0) * _HOUR)
                return np.asarray(by_hour.take(hours - first))
        elapsed = times.astype(np.int64).view("datetime64[us]").astype(f"datetime64[{self.unit}]")
        return np.asarray((elapsed.view(np.int64) + self.offset) % self.length)

    @cached_property
    def runs(self) -> list[list[int]]:
        """The runs of neighbouring positions to test, such as Saturday and Sunday.

        A run may wrap round the end of the cycle. The shortest come last.
        """
        return [
            [(start + step) % self.length for step in range(size)]
            for size in self.run_lengths
            for start in range(self.length)
        ]

    @cached_property
    def matrix(self) -> Floats:
        """(positions, runs): 1 where the run holds the position."""
        return np.array([np.isin(range(self.length), run) for run in self.runs], np.float64).T


WEEKDAY = Cycle("dow", "D", 7, (5, 3, 2, 1), offset=4)  # from Sunday; 1970 began on a Thursday
HOUR = Cycle("hour", "h", 24, (12, 6, 3, 1))
MONTH = Cycle("month", "M", 12, (6, 3, 1), first_value=1)
CYCLES = (WEEKDAY, HOUR, MONTH)
