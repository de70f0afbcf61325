"""Where a log stands in time, and in which periods each of its series has forecasts and outcomes.

The *log* is the table that is watched, and the *reference* an earlier one, from a time when all was
well. A *series* has the totals of one model, output and group in each period. A period is *settled*
once its outcomes are due, and *provisional* until then. The *tolerance* is the gap between observed
and stated rates that the user lets pass. `RowPeriods` are runs of rows, for a log with no times.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.data.left_out import LeftOut
from howsure.data.schema import Schema
from howsure.maths.types import Bools, Ints
from howsure.monitoring.periods import Periods, RowPeriods
from howsure.monitoring.sums.series import PeriodSeries, informative_periods

_RETIRED_AFTER = 30  # periods with no row: fewer would let an outage close an alarm


@dataclass(frozen=True, eq=False)
class LogState:
    """What all the series of a log share. Periods are given by their numbers."""

    schema: Schema
    periods: Periods
    tolerance: float
    first_provisional: int
    last_forecast: int
    left_out: LeftOut | None  # the settled rows that were not scored, if any


@dataclass(frozen=True, eq=False)
class SeriesHistory:
    """A position is an index into the series' arrays. The other periods are given by number."""

    series: PeriodSeries
    settled: Bools
    scored_positions: Ints  # settled, and with outcomes
    tested_positions: Ints  # those, and the first of each settled run with no outcomes
    tested: PeriodSeries  # the series at those positions
    last_row: int  # with a forecast or without
    reference_periods: Ints  # with outcomes

    @classmethod
    def of(
        cls,
        series: PeriodSeries,
        reference: PeriodSeries | None,
        first_provisional: int,
        last_without_forecast: int | None,
    ) -> Self:
        """Sort a series' periods into the settled, the scored and the tested.

        A run with no outcomes is tested only once, so that an outage counts as one event.
        """
        settled, has_outcomes = series.periods < first_provisional, series.has_outcomes
        tested = np.flatnonzero(informative_periods(has_outcomes[settled]))
        last_row = int(series.periods[-1])
        if last_without_forecast is not None:
            last_row = max(last_row, last_without_forecast)
        in_reference = np.empty(0, np.intp)
        if reference is not None:
            in_reference = reference.periods[reference.has_outcomes]
        scored = np.flatnonzero(settled & has_outcomes)
        return cls(series, settled, scored, tested, series[tested], last_row, in_reference)

    @property
    def last_forecast(self) -> int:
        return int(self.series.periods[-1])

    @property
    def scored_periods(self) -> Ints:
        return self.series.periods[self.scored_positions]

    @property
    def longest_normal_wait(self) -> int:
        """Twice the longest wait so far between periods with outcomes, so weekends are normal."""
        in_reference = np.diff(self.reference_periods).max(initial=1)
        in_log = np.diff(self.scored_periods).max(initial=1)
        return 2 * int(max(in_reference, in_log))

    def retired_since(self, log: LogState) -> int | None:
        """The period since which this model or group counts as gone from the log, or None.

        It is gone once the log has gone on without it for `_RETIRED_AFTER` periods plus its longest
        normal wait. Its alarms then end. In a log with no times, none is ever gone.
        """
        earliest = self.last_row + _RETIRED_AFTER
        if earliest >= log.last_forecast or isinstance(log.periods, RowPeriods):
            return None
        retired = earliest + self.longest_normal_wait
        return retired if retired < log.last_forecast else None
