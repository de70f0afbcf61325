"""The Basel zone of the last 250 days, now and at each earlier time.

A tail is a stated quantile or central interval (a `Claim`) with a small chance of a breach,
`claim.rare`. A stratum is one model's rows, in the whole table or in one group. A day is a time at
which the stratum has rows. A moment is one time, or a few neighbouring ones where there are very
many.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from howsure.auditing.findings.labels import claim_name
from howsure.auditing.pictures import ZoneHistory
from howsure.auditing.plan import Plan
from howsure.auditing.results import Tail
from howsure.forecasts.base import Claim
from howsure.maths.types import Floats, Ints
from howsure.stats.backtests import BASEL_DAYS, basel_zone, trailing_totals

_MOST_POINTS = 500  # in a picture


@dataclass(frozen=True, eq=False)
class Windows:
    """One tail's days, rows and breaches, shaped (strata, moments), and when each moment ends."""

    calendar: bool
    times: Floats
    days: Floats
    rows: Floats
    breaches: Floats

    @classmethod
    def of(cls, plan: Plan, grouped: bool, rows: Floats, breaches: Floats) -> Self | None:
        """From rows and breaches by moment; None where there is no time.

        A moment counts as one day for each of its rows, up to the number of distinct times in it.
        """
        if plan.clock is None:
            return None
        starts, ends = plan.moments(grouped)
        times_in_moment = plan.clock.position(ends) - plan.clock.position(starts) + 1
        days = np.minimum(np.ceil(rows - 1e-6), times_in_moment)
        return cls(plan.calendar, ends, days, rows, breaches)

    def _trailing(self, counts: Floats, stratum: int) -> Ints:
        """At each moment, a stratum's total of the counts over its last 250 days."""
        return np.rint(trailing_totals(counts[stratum], self.days[stratum]) + 1e-6).astype(np.intp)

    def with_latest(self, tail: Tail, claim: Claim, stratum: int) -> Tail:
        """The backtest, with the rows, breaches and zone of the latest 250 days."""
        rows, breaches = (int(self._trailing(x, stratum)[-1]) for x in (self.rows, self.breaches))
        zone = basel_zone(breaches, rows, claim.rare)
        return replace(tail, latest_rows=rows, latest_breaches=breaches, latest_zone=zone)

    def history(self, claim: Claim, stratum: int) -> tuple[ZoneHistory, ...]:
        """The rows and breaches in the 250 days up to each time, to draw the zone over time.

        It is empty without two full windows. A long history is cut into 500 periods, and keeps the
        time with the most breaches in each.
        """
        days = self.days[stratum]
        full = np.flatnonzero((days > 0) & (days.cumsum() >= BASEL_DAYS))
        if len(full) < 2:
            return ()
        rows, breaches = self._trailing(self.rows, stratum), self._trailing(self.breaches, stratum)
        stretches = np.array_split(full, min(len(full), _MOST_POINTS))
        peaks = [stretch[breaches[stretch].argmax()] for stretch in stretches]
        drawn = np.unique([full[0], *peaks, full[-1]])
        points = self.times[drawn], rows[drawn], breaches[drawn]
        return (ZoneHistory(claim_name(claim), claim.rare, self.calendar, *points),)
