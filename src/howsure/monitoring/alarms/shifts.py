"""Alarms that need no outcome: the forecasts, or the features, have moved from the reference's.

The *log* is the table that is watched, and the *reference* an earlier one, from a time when all was
well. A *variable* is a feature, or a figure of one model's forecasts. A *region* is a set of its
values, and has a CUSUM of its share of the rows. An *episode* is one region's time in alarm, and
its `check` is that region's position. An *alarm* is episodes that overlap. *Pressure* is CUSUM /
threshold. A `Timeline` is a verdict with its alarms and its figures by period; its `terms` are the
rates that it shows. A `Watch` is the whole report, and its `wholes` are the timelines of all of a
model's rows. A model is *retired* once the log has long gone on without it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from howsure.maths.threads import CHUNK_VALUES
from howsure.monitoring.detection.baseline import PERIODS_FOR_PASS
from howsure.monitoring.detection.cusum import Episode, raised_and_cleared
from howsure.monitoring.detection.shifts import ShiftTest
from howsure.monitoring.estimates.shifted_groups import GroupedRows
from howsure.monitoring.periods import Periods
from howsure.monitoring.rates import Direction, RateKind, Scope, WatchedRate
from howsure.monitoring.results import ALARM, OK, STATUSES, Alarm, Timeline, Watch
from howsure.monitoring.sums.regions import RegionShares, TableShares, UsualValues
from howsure.monitoring.sums.variables import Regions, Variable
from howsure.monitoring.wording.rates import LAPSED
from howsure.monitoring.wording.reasons import NO_ALARM, SHIFT_NOT_TESTED_BY_GROUP
from howsure.monitoring.wording.shifts import region_text, shift_message, shifted_group_message

# The chance of a false alarm, for all the forecasts and again for all the features. It comes on
# top of that for calibration, so it is small: most shifts that matter are large.
_RISK = 0.005


def judge_shifts(
    usual: UsualValues,
    reference: TableShares,
    log: TableShares,
    periods: Periods,
    now: float,
    groups: GroupedRows | None,
) -> tuple[Timeline, ...]:
    """Test each variable for a shift from the reference, and give its timeline.

    The risk of a false alarm is split equally among the features, and again among the forecasts'
    figures. A variable with too few periods of reference is not tested. A last period that is
    incomplete is left out, since a morning is unlike a whole day.
    """
    furthest_into_period = max(log.furthest_into_period, reference.furthest_into_period)
    first_incomplete = periods.first_provisional(now, furthest_into_period)
    shares = {}
    for variable in usual.regions:
        if variable in log.by_variable:
            complete = log.by_variable[variable].before(first_incomplete)
            has_reference = len(reference.by_variable[variable].periods) >= PERIODS_FOR_PASS
            if has_reference and len(complete.periods):
                shares[variable] = complete
    tests, timelines = _tests(shares, usual, reference, periods), []
    for variable, in_log in shares.items():
        regions = usual.regions[variable]
        tested = _TestedVariable(variable, regions, tests[variable], in_log, periods, groups)
        timelines.append(tested.timeline(len(reference.by_variable[variable].periods)))
    return tuple(timelines)


def _tests(
    variables: Iterable[Variable], usual: UsualValues, reference: TableShares, periods: Periods
) -> dict[Variable, ShiftTest]:
    """Each variable's test. Those of variables that are alike are designed together, for speed."""
    family_sizes = Counter(variable.is_feature for variable in usual.regions)
    alike = defaultdict(list)
    for variable in variables:
        sides = tuple(region.side for region in usual.regions[variable].regions)
        period_count = len(reference.by_variable[variable].periods)
        alike[variable.is_feature, period_count, sides].append(variable)
    tests: dict[Variable, ShiftTest] = {}
    for (is_feature, period_count, sides), members in alike.items():
        risk, regions = _RISK / family_sizes[is_feature], usual.regions[members[0]]
        at_once = max(CHUNK_VALUES // (period_count * len(sides)), 1)
        for start in range(0, len(members), at_once):
            some = members[start : start + at_once]
            earlier = [reference.by_variable[variable] for variable in some]
            designed = ShiftTest.of_alike(regions, earlier, risk, periods)
            tests.update(zip(some, designed, strict=True))
    return tests


@dataclass(frozen=True, eq=False)
class _TestedVariable:
    variable: Variable
    regions: Regions
    test: ShiftTest
    log: RegionShares
    periods: Periods
    groups: GroupedRows | None

    def timeline(self, reference_periods: int) -> Timeline:
        """Run the variable's CUSUMs, and give its result: a fail while an alarm is open.

        It shows the shares of the latest alarm's region, or else of the region that came nearest to
        an alarm.
        """
        log = self.log
        episodes_by_alarm, pressure = self.test.run(log)
        alarms = tuple(map(self._alarm, episodes_by_alarm))
        status = np.full(len(log.periods), STATUSES.index(OK))
        shown = int(np.argmax(pressure.max(axis=0)))
        for episodes in episodes_by_alarm:
            raised, cleared = raised_and_cleared(episodes)
            status[raised:cleared] = STATUSES.index(ALARM)
            shown = self._clearest(episodes).check
        is_open = bool(alarms) and alarms[-1].end is None
        not_measured = np.full(len(log.periods), np.nan)
        return Timeline(
            self.variable.model,
            self.variable.output,
            group=None,
            verdict="fail" if is_open else "pass",
            reason=alarms[-1].message if is_open else NO_ALARM,
            retired=False,
            could_hide_alarm=False,
            alarms=alarms,
            terms=(self._rate(shown),),
            reference_periods=reference_periods,
            tolerance=float(self.test.allowance[shown]),
            gap_caught=None,
            caught_in=None,
            numbers=log.periods,
            status=status,
            rows=log.rows,
            missing=np.zeros(len(log.periods)),
            weight=log.weight,
            rates=log.shares[:, [shown]],
            stated=np.full(len(log.periods), self.test.usual[shown]),
            low=not_measured,
            high=not_measured,
            pressure=pressure.max(axis=1),
        )

    def _clearest(self, episodes: list[Episode]) -> Episode:
        """The episode with the largest z-score, among the open ones if there are any."""
        still_open = [episode for episode in episodes if episode.cleared is None]
        return max(still_open or episodes, key=lambda e: (round(e.z_score, 6), -e.check))

    @property
    def _direction(self) -> Direction:
        if self.variable.is_feature:
            return Direction.INPUTS_SHIFTED
        return Direction.FORECASTS_SHIFTED

    def _rate(self, region: int) -> WatchedRate:
        text = region_text(self.variable, self.regions.regions[region], self.regions.trend > 0)
        name = self.variable.name
        return WatchedRate(RateKind.SHIFT, name, None, self._direction, Scope.SHIFT, condition=text)

    def _alarm(self, episodes: list[Episode]) -> Alarm:
        """The record of one alarm: its times, and its clearest region's share against the usual.

        An open alarm also names any one group that has most of the rise.
        """
        raised, cleared = raised_and_cleared(episodes)
        episode, numbers, start_of = self._clearest(episodes), self.log.periods, self.periods.start
        region, during = episode.check, slice(episode.since, episode.stop)
        share = np.average(self.log.shares[during, region], weights=self.log.weight[during])
        observed, usual = round(float(share), 12), round(float(self.test.usual[region]), 12)
        rate = self._rate(region)
        message, shifted = shift_message(self.variable, rate.condition, observed, usual), None
        if self.groups and cleared is None:
            shifted = self.groups.shifted_group(self.variable, region, numbers[during], usual)
        if shifted:
            message += f" {shifted_group_message(*shifted)}"
        return Alarm(
            self.variable.model,
            self.variable.output,
            group=None,
            start=start_of(numbers[raised]),
            end=None if cleared is None else start_of(numbers[cleared]),
            since=start_of(numbers[min(episode.since, raised)]),
            until=start_of(numbers[episode.stop - 1]),
            direction=self._direction.value,
            term=rate.name,
            observed=observed,
            stated=usual,
            message=message,
            rate=rate,
            mostly_in=shifted.group if shifted else None,
        )


def with_shifts(report: Watch, shifts: tuple[Timeline, ...]) -> Watch:
    """The report with the shifts added. An open one fails it, and each model that it is about.

    A feature's shift is about every model. That of a retired model is ended first.
    """
    retired = {timeline.model for timeline in report.wholes if timeline.retired}
    shifts = tuple(
        _lapsed(shift, report.periods) if shift.model in retired - {None} else shift
        for shift in shifts
    )
    still_open = [shift for shift in shifts if shift.verdict == "fail"]
    results = tuple(_with_open_shifts(timeline, still_open) for timeline in report.results)
    verdict = "fail" if still_open else report.verdict
    return replace(report, verdict=verdict, results=results, shifts=shifts)


def _with_open_shifts(timeline: Timeline, shifts: list[Timeline]) -> Timeline:
    """A model's or a group's timeline, with its verdict changed by the open shifts about it.

    That of all the rows fails, as does a group in which a shift mostly lies. Any other group's pass
    becomes unsure, since shifts are not tested by group.
    """
    alarms = [shift.alarms[-1] for shift in shifts if _bears_on(shift, timeline)]
    if not alarms or timeline.verdict == "fail":
        return timeline
    for alarm in alarms:
        if timeline.group in (None, alarm.mostly_in):
            return replace(timeline, verdict="fail", reason=alarm.message)
    if timeline.verdict == "pass":
        return replace(timeline, verdict="unsure", reason=SHIFT_NOT_TESTED_BY_GROUP)
    return timeline


def _bears_on(shift: Timeline, timeline: Timeline) -> bool:
    """Whether a shift is about this timeline's model and output. None stands for all.

    A `joint` interval holds all outputs at once, so a shift in any of them bears on it.
    """
    if timeline.retired:
        return False
    of_its_output = shift.output in (None, timeline.output) or timeline.terms[0].joint
    return shift.model in (None, timeline.model) and of_its_output


def _lapsed(shift: Timeline, periods: Periods) -> Timeline:
    """A retired model's shift, with any open alarm ended in the period after its last rows."""
    if shift.verdict != "fail":
        return shift
    *earlier, last = shift.alarms
    last = replace(
        last, end=periods.start(shift.numbers[-1] + 1), message=f"{last.message} {LAPSED}"
    )
    return replace(shift, verdict="pass", reason=NO_ALARM, retired=True, alarms=(*earlier, last))
