"""The user's options for the monitor, parsed and checked against each other."""

from dataclasses import dataclass

import numpy as np

from howsure.common.durations import Duration
from howsure.data.columns.cells import time_of
from howsure.errors import InputError
from howsure.roles import checked_tolerance


@dataclass(frozen=True)
class MonitorSettings:
    """`as_of` is on the scale of the times, or infinite for the log's last time."""

    every: Duration
    delay: Duration | None
    as_of: float
    tolerance: float
    reference_where: str | None
    shifts: bool

    @classmethod
    def of(
        cls,
        every: object,
        delay: object,
        as_of: object,
        tolerance: object,
        where: str | None,
        shifts: bool,
    ) -> "MonitorSettings":
        """From the user's options, whose times must be all dates or all plain numbers."""
        length = Duration.of(every, "--every")
        if not length.amount:
            raise InputError("--every is 0. Give the length of a period, such as 1d.")
        wait = None if delay is None else Duration.of(delay, "--delay")
        now, calendar = np.inf, length.calendar
        if as_of is not None:
            now, calendar = time_of(as_of, "--as-of", expects_date=length.calendar)
        if wait and wait.amount and wait.calendar != length.calendar:
            raise InputError(
                f"Of --every {length} and --delay {wait}, only one has a unit. With dates, give "
                "both one, as in 1d. Otherwise give plain numbers."
            )
        if calendar != length.calendar:
            raise InputError(
                f"--as-of {as_of} does not go with --every {length}. Give a date such as "
                "2024-01-31 where the times are dates, and otherwise plain numbers."
            )
        return cls(length, wait, now, checked_tolerance(tolerance), where, bool(shifts))
