"""What the monitor finds, as plain data.

The log is the table that is watched, and the reference is an earlier one, from a time when all was
well. A term is a watched rate, such as coverage, and the tolerance is the gap between its observed
and stated values that the user lets pass. A shift is a change in the distribution of the forecasts
or of a feature. A regime column describes the conditions under which the forecasts were made. A
period is provisional until its outcomes are due, and judged once it has been tested. A model or
group is retired once its rows have long stopped. An unscored row lacks its outcome or another
needed value. Roles say which column holds what.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

from howsure.auditing.results import Group
from howsure.common.text import Moment
from howsure.data.columns.cells import time_of
from howsure.data.left_out import Caveat
from howsure.data.schema import Schema
from howsure.estimating.results import EstimateResult
from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring.periods import Periods
from howsure.monitoring.rates import Scope, WatchedRate
from howsure.stats.verdict import Verdict

FORMAT = 1
OK, ALARM, PROVISIONAL, NO_OUTCOMES, NOT_JUDGED = STATUSES = (
    "ok",
    "alarm",
    "provisional",
    "no outcomes",
    "not judged",
)


def json_moment(moment: Moment | None) -> str | float | None:
    return moment.isoformat() if isinstance(moment, datetime) else moment


@dataclass(frozen=True)
class Alarm:
    """One fault that the monitor detected. Each time is the start of a period.

    `start` is the period that raised the alarm, and `end` the one that cleared it, or None while it
    is open. The fault most likely ran from `since` through `until`, and `observed` and `stated` are
    the rates of `term` over that time. `inherited` is whether the reference shares it. A shift
    of all the rows that is still open may lie `mostly_in` one group.
    """

    model: str | None
    output: str | None
    group: Group | None
    start: Moment
    end: Moment | None
    since: Moment
    until: Moment
    direction: str
    term: str
    observed: float
    stated: float
    message: str
    rate: WatchedRate = field(repr=False)  # the one that `term` names
    inherited: bool = field(default=False, repr=False)
    mostly_in: Group | None = None

    @property
    def scope(self) -> Scope:
        return self.rate.scope

    @property
    def rank(self) -> tuple[bool, bool]:
        """A sort key: alarms from outcomes before shifts, and of all rows before a group's."""
        return self.scope is Scope.SHIFT, self.group is not None

    def to_dict(self) -> dict[str, Any]:
        """The alarm as JSON data, with dates as ISO text."""
        times = ("start", "end", "since", "until")
        internal = ("rate", "inherited")
        figures = {name: value for name, value in vars(self).items() if name not in internal}
        return figures | {name: json_moment(getattr(self, name)) for name in times}


@dataclass(frozen=True, eq=False)
class Timeline:
    """One model, for one output, on the whole log or on one group.

    Arrays run over the periods that have rows, with NaN for what was not measured. `rates` has a
    column for each of `terms`; `stated`, `low` and `high` are of the first. The last two are
    where its rate ends up if every missing outcome goes one way. `pressure` is the highest CUSUM
    over its threshold. `caught_in` is about how many periods a gap of `gap_caught` takes to alarm.
    `terms` are the overall rates. `details` follows each other rate that an alarm reports.
    `could_hide_alarm` is whether one could be open, had its unscored rows been scored.
    """

    model: str | None
    output: str | None
    group: Group | None
    verdict: Verdict
    reason: str
    retired: bool
    could_hide_alarm: bool
    alarms: tuple[Alarm, ...]
    terms: tuple[WatchedRate, ...]
    reference_periods: int
    tolerance: float | None
    gap_caught: float | None
    caught_in: int | None
    numbers: Ints = field(repr=False)
    status: Ints = field(repr=False)
    rows: Floats = field(repr=False)
    missing: Floats = field(repr=False)
    weight: Floats = field(repr=False)
    rates: Floats = field(repr=False)
    stated: Floats = field(repr=False)
    low: Floats = field(repr=False)
    high: Floats = field(repr=False)
    pressure: Floats = field(repr=False)
    details: tuple["Timeline", ...] = field(default=(), repr=False)

    @property
    def counts(self) -> bool:
        """Whether its verdict enters the report's overall one.

        A failure always does. Otherwise a retired one does not, and a group does only if its
        unscored rows could hide an alarm, so that a merely small group cannot rule out a pass.
        """
        if self.verdict == "fail":
            return True
        return not self.retired and (self.group is None or self.could_hide_alarm)

    @property
    def last_judged(self) -> int | None:
        """The number of the latest period that was tested."""
        judged = self.numbers[np.isin(self.status, [STATUSES.index(OK), STATUSES.index(ALARM)])]
        return int(judged[-1]) if len(judged) else None

    def columns(self) -> dict[str, Any]:
        """The columns of the table by period, less the periods' own times.

        `rows` counts the rows with an outcome, and `missing` those without. `observed` is the rate
        of the first term. The class describes the other figures.
        """
        figures = {
            "missing_share": self.missing / (self.rows + self.missing),
            "observed": self.rates[:, 0],
            "stated": self.stated,
            "low": self.low,
            "high": self.high,
            "pressure": self.pressure,
        }
        figures |= {term.name: self.rates[:, index] for index, term in enumerate(self.terms)}
        return {
            "status": np.array(STATUSES)[self.status],
            "provisional": self.status == STATUSES.index(PROVISIONAL),
            "rows": self.rows.astype(np.int64),
            "missing": self.missing.astype(np.int64),
        } | {name: values.round(12) for name, values in figures.items()}


@dataclass(frozen=True, eq=False)
class Regime:
    """One regime column by period, against the reference.

    `distributional` is how far its values lie from those, and a departure says how, if it is shown.
    A period is `tested` where it has enough points for that, with those just before it.
    """

    name: str
    numbers: Ints = field(repr=False)
    points: Ints = field(repr=False)
    mean: Floats = field(repr=False)
    sd: Floats = field(repr=False)
    distributional: Floats = field(repr=False)
    departures: tuple[str | None, ...] = field(repr=False)
    tested: Bools = field(repr=False)

    def columns(self) -> dict[str, Any]:
        return {
            "points": self.points,
            "mean": self.mean,
            "sd": self.sd,
            "distributional": self.distributional,
            "departure": np.array(self.departures, dtype=object),
            "tested": self.tested,
        }


@dataclass(frozen=True)
class WaitingPeriods:
    """The estimate for periods that await outcomes. Each time is the start of a period."""

    since: Moment
    until: Moment
    estimate: EstimateResult

    def to_dict(self) -> dict[str, Any]:
        span = {"since": json_moment(self.since), "until": json_moment(self.until)}
        return span | self.estimate.to_dict()


@dataclass(frozen=True, repr=False, eq=False)
class Watch:
    """The monitor's report. In `results`, timelines of the whole log come before those of groups.

    `verdict` is `fail` while an alarm is open, `unsure` where none could have been raised, and
    otherwise `pass`. `kind` is None for a log that has only a regime to show. `shifts` has a
    timeline for each feature, and each figure of the forecasts, whose rate is a share of the rows.
    """

    kind: str | None
    verdict: Verdict
    results: tuple[Timeline, ...]
    regimes: tuple[Regime, ...]
    caveats: tuple[Caveat, ...]
    reference_faults: tuple[str, ...]
    schema: Schema
    source: str
    periods: Periods
    delay: str | None
    as_of: Moment
    shifts: tuple[Timeline, ...] = ()
    waiting: tuple[WaitingPeriods, ...] = ()

    @property
    def wholes(self) -> tuple[Timeline, ...]:
        """The timelines of all of a model's rows."""
        return tuple(timeline for timeline in self.results if timeline.group is None)

    @property
    def last_judged(self) -> Moment | None:
        """The start of the last period judged on its outcomes, for the model furthest behind."""
        number = self._last_judged_period
        return None if number is None else self.periods.start(number)

    @property
    def periods_since_judged(self) -> int | None:
        """How many periods the report's time, `as_of`, lies after `last_judged`."""
        if (number := self._last_judged_period) is None:
            return None
        now, _ = time_of(self.as_of, "as_of")
        return int(self.periods.number(np.array([now]))[0]) - number

    @property
    def _last_judged_period(self) -> int | None:
        numbers = (timeline.last_judged for timeline in self.wholes if not timeline.retired)
        return min((number for number in numbers if number is not None), default=None)

    @property
    def notes(self) -> tuple[str, ...]:
        """The caveats, as sentences."""
        return tuple(map(str, self.caveats))

    @property
    def alarms(self) -> tuple[Alarm, ...]:
        """Every alarm, in the order raised."""
        alarms = (alarm for result in (*self.results, *self.shifts) for alarm in result.alarms)
        return tuple(sorted(alarms, key=lambda alarm: alarm.start))

    @property
    def alarm(self) -> Alarm | None:
        """The open alarm, or None. Of several, the oldest; a group's go later, and shifts last."""
        still_open = (alarm for alarm in self.alarms if alarm.end is None)
        return min(still_open, key=lambda alarm: alarm.rank, default=None)

    def to_dict(self) -> dict[str, Any]:
        """The report as strict JSON data."""
        roles = {
            role: list(given) if isinstance(given, tuple) else given
            for role, given in self.schema.roles.given().items()
            if given
        }
        open_alarm = self.alarm
        return {
            "format": FORMAT,
            "kind": self.kind,
            "verdict": self.verdict,
            "roles": roles,
            "every": str(self.periods.every),
            "delay": self.delay,
            "as_of": json_moment(self.as_of),
            "last_judged": json_moment(self.last_judged),
            "notes": list(filter(None, (self.schema.roles.reading, *self.notes))),
            "reference_faults": list(self.reference_faults),
            "alarm": open_alarm and open_alarm.to_dict(),
            "alarms": [alarm.to_dict() for alarm in self.alarms],
            "results": [self._timeline_record(timeline) for timeline in self.results],
            "shifts": [
                {
                    "model": shift.model,
                    "output": shift.output,
                    "term": shift.terms[0].name,
                    "verdict": shift.verdict,
                    "pressure": round(float(shift.pressure[-1]), 12),
                }
                for shift in self.shifts
            ],
            "waiting": [waiting.to_dict() for waiting in self.waiting],
            "regimes": [
                {"name": regime.name, "periods": self._records(regime)} for regime in self.regimes
            ],
        }

    def edges(self, numbers: Ints) -> dict[str, Any]:
        """Each period's start, and its end, which is the start of the next."""
        times = {"start": self.periods.starts(numbers), "end": self.periods.starts(numbers + 1)}
        if self.periods.calendar:
            return {
                name: at.astype(np.int64).astype("datetime64[us]") for name, at in times.items()
            }
        whole = self.periods.every.amount % 1 == 0 and np.abs(times["end"]).max(initial=0) < 2**63
        return {name: at.astype(np.int64) if whole else at.round(12) for name, at in times.items()}

    def _timeline_record(self, timeline: Timeline) -> dict[str, Any]:
        """One timeline as JSON data: its verdict, its sensitivity, and its table by period."""
        return {
            "model": timeline.model,
            "output": timeline.output,
            "group": timeline.group,
            "verdict": timeline.verdict,
            "reason": timeline.reason,
            "reference_periods": timeline.reference_periods,
            "tolerance": timeline.tolerance,
            "gap_caught": timeline.gap_caught,
            "caught_in": timeline.caught_in,
            "term": timeline.terms[0].name,
            "periods": self._records(timeline),
        }

    def _records(self, series: Timeline | Regime) -> list[dict[str, Any]]:
        """A dict for each period, with times as text and None for NaN."""
        columns = {}
        for name, values in (self.edges(series.numbers) | series.columns()).items():
            if values.dtype.kind == "M":
                values = np.datetime_as_string(values, "s")
            elif values.dtype.kind == "f":
                values = np.where(np.isnan(values), np.array(None), values)
            columns[name] = values.tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
