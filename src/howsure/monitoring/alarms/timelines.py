"""Judge one series of the log: its periods, its alarms and its verdict."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from howsure.auditing.results import Group
from howsure.common.text import counted, moment_text, percent
from howsure.data.left_out import missing_rows_text
from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring import results
from howsure.monitoring.alarms.faults import Fault, faults_told, message_of, stretch_of
from howsure.monitoring.detection.baseline import ENOUGH_PERIODS, FEWEST_PERIODS, Baseline
from howsure.monitoring.detection.bounds import Bounds, Unknown
from howsure.monitoring.detection.cusum import Chart, Episode, cusum, overlapping, tempered
from howsure.monitoring.estimates.gaps import gaps_of, rates_of
from howsure.monitoring.estimates.missing import telling
from howsure.monitoring.periods import Periods, RowPeriods
from howsure.monitoring.rates import Scope
from howsure.monitoring.results import STATUSES, Alarm, Timeline
from howsure.monitoring.sums.totals import Series, SeriesName
from howsure.stats.verdict import Verdict

# Gaps beyond the tolerance: the one whose delay is quoted, and the one that a pass rules out.
_QUOTED_EXCESS = 0.07
_GROSS_EXCESS = 0.2
_RETIRED_AFTER = 30
# Rare misses come in bursts that a reference is too short to show. So a period adds at most this
# share of the threshold, but for what lies past a gap that no burst explains.
_BURST_SHARE, _BURST_GAP = 0.3, 0.25


@dataclass(frozen=True, eq=False)
class Present:
    """Where the log stands: its first provisional period, and its last one with forecasts.

    `idle` has the last period in which a series has a row with no forecast. `remedy` says what to
    do about the rows that were not scored.
    """

    periods: Periods
    provisional: int
    latest: int
    idle: dict[SeriesName, int]
    by: tuple[str, ...]
    tolerance: float
    remedy: str = ""

    def judged(self, series: Series) -> Ints:
        """The positions of the periods that the checks run over."""
        return np.flatnonzero(telling(series.weight[series.numbers < self.provisional]))


class Judge:
    """`checks` is None where the reference cannot speak for this series.

    `unknown` is None where all its settled rows were scored.
    """

    def __init__(
        self,
        name: SeriesName,
        series: Series,
        reference: Series | None,
        checks: Baseline | None,
        present: Present,
        unknown: Unknown | None,
    ) -> None:
        self.unknown = unknown
        self.name, self.series, self.checks, self.present = name, series, checks, present
        self.settled = series.numbers < present.provisional
        self.positions = np.flatnonzero(self.settled & (series.weight > 0))
        self.checked = present.judged(series)
        self.judged = series[self.checked]
        self.numbers = series.numbers[self.positions]
        self.last_forecast = int(series.numbers[-1])
        self.last_row = max(self.last_forecast, present.idle.get(name, self.last_forecast))
        self.earlier: Ints = (
            reference.numbers[reference.weight > 0] if reference else np.empty(0, np.intp)
        )
        self.group: Group | None = dict(zip(present.by, name.group or (), strict=False)) or None

    def timeline(self) -> Timeline:
        series, checks = self.series, self.checks
        status = np.full(len(series.numbers), STATUSES.index(results.NO_OUTCOMES))
        status[~self.settled] = STATUSES.index(results.PROVISIONAL)
        status[self.positions] = STATUSES.index(results.OK if checks else results.NOT_JUDGED)
        pressure = np.full(len(status), np.nan)
        alarms, evidence, gap_caught, caught_in = [], 0.0, None, None
        further: dict[int, Floats] = {}
        lead, fragile, bounds = checks.lead if checks else 0, False, None
        if checks and self.unknown is not None:
            bounds = self.unknown.bounds(series, checks, self.present.provisional)
            fragile = _could_hide_an_alarm(checks, bounds)
        if checks and len(self.positions):
            gaps, independent = gaps_of(self.judged, checks.sides, checks.expected)
            weights = checks.noise.weights(independent)
            evidence = float(weights[:, lead].sum() * checks.scale[lead] / checks.threshold[lead])
            if bounds is not None:
                _, at, in_bounds = np.intersect1d(
                    self.judged.numbers, bounds.numbers, return_indices=True
                )
                # The last check is of the missing outcomes themselves.
                gaps[at, :-1] = bounds.least[in_bounds, :-1]
                weights[at, :-1] = checks.noise.weights(bounds.independent)[in_bounds, :-1]
            overlaps, pressures = _run(checks, gaps, weights)
            labelled = self.judged.weight > 0
            pressure[self.positions] = pressures[labelled].max(axis=1)
            for episodes in overlaps:
                during = slice(*_span(episodes))
                status[self.checked[during][labelled[during]]] = STATUSES.index(results.ALARM)
                faults = faults_told(episodes, series, checks, self.judged)
                alarms.append(self._alarm(episodes, faults))
                for check in (fault.episode.check for fault in faults):
                    if not checks.sides.overall[check]:
                        further[check] = pressures[:, check]
            gap_caught = round(float(checks.slack[lead] + checks.scale[lead] * _QUOTED_EXCESS), 12)
            caught_in = math.ceil(len(self.positions) / (evidence * _QUOTED_EXCESS))
            caught_in = max(caught_in, math.ceil(checks.rare[lead] / _BURST_SHARE))
        retired = self._retired()
        if retired is not None and alarms and alarms[-1].end is None:
            told = f"{alarms[-1].message} It lapsed when the rows stopped."
            alarms[-1] = replace(alarms[-1], end=self.present.periods.start(retired), message=told)
        verdict, reason = self._verdict(alarms, evidence, fragile)
        overall = np.array([term.scope is Scope.OVERALL for term in series.terms])
        timeline = Timeline(
            self.name.model,
            self.name.output,
            self.group,
            verdict,
            reason,
            retired=retired is not None,
            could_hide_alarm=fragile,
            alarms=tuple(alarms),
            terms=tuple(term for term in series.terms if term.scope is Scope.OVERALL),
            reference_periods=len(self.earlier),
            tolerance=round(float(checks.slack[lead]), 12) if checks else None,
            gap_caught=gap_caught,
            caught_in=caught_in,
            numbers=series.numbers,
            status=status,
            rows=series.rows,
            missing=series.missing,
            weight=series.weight,
            pressure=pressure,
            **self._rates(overall),
        )
        details = (self._detail(timeline, *each) for each in reversed(further.items()))
        return replace(timeline, details=tuple(details)) if further else timeline

    def _detail(self, timeline: Timeline, check: int, pressures: Floats) -> Timeline:
        series, checks = self.series, self.checks
        assert checks is not None
        term = int(checks.sides.term[check])
        base, pressure = series.base[:, term], np.full(len(series.numbers), np.nan)
        pressure[self.checked] = pressures
        observed, stated = (
            np.where(base > 0, each[:, check], np.nan)
            for each in rates_of(series, checks.sides, checks.expected)
        )
        return replace(
            timeline,
            terms=(series.terms[term],),
            tolerance=float(checks.slack[check]),
            weight=base,
            rates=observed[:, None],
            stated=stated,
            low=np.nan * base,
            high=np.nan * base,
            pressure=pressure,
        )

    def _rates(self, overall: Bools) -> dict[str, Any]:
        series = self.series
        met = np.where([term.ties_count for term in series.terms], series.inclusive, series.strict)
        everything = series.weight + series.missing_weight
        stated = (series.stated[:, 0] + series.missing_stated) / everything
        # A settled rate is of the rows with outcomes; provisional bounds are of all the rows.
        stated[self.positions] = series.stated[self.positions, 0] / series.weight[self.positions]
        return {
            "rates": series.rate(met)[:, overall],
            "stated": stated,
            "low": met[:, 0] / everything,
            "high": (met[:, 0] + series.missing_weight) / everything,
        }

    def _alarm(self, episodes: list[Episode], faults: list[Fault]) -> Alarm:
        (raised, cleared), lead = _span(episodes), faults[0]
        stretch = stretch_of(lead.episode, self.series, self.judged)
        start, numbers = self.present.periods.start, self.judged.numbers
        return Alarm(
            self.name.model,
            self.name.output,
            self.group,
            start=start(numbers[raised]),
            end=None if cleared is None else start(numbers[cleared]),
            since=start(numbers[min(lead.episode.since, raised)]),
            until=start(stretch.numbers[stretch.base[:, stretch.terms.index(lead.term)] > 0][-1]),
            direction=lead.direction,
            term=lead.term.name,
            observed=lead.observed,
            stated=lead.stated,
            message=message_of(faults, stretch),
            scope=lead.term.scope,
            inherited=lead.inherited,
        )

    def _patience(self) -> int:
        """Twice the longest wait so far between periods with outcomes, so weekends are no news."""
        waits = (np.diff(numbers).max(initial=1) for numbers in (self.earlier, self.numbers))
        return 2 * int(max(waits))

    def _retired(self) -> int | None:
        """The period since which a model or group counts as gone from a log that goes on."""
        gone = self.last_row + _RETIRED_AFTER
        if gone >= self.present.latest or isinstance(self.present.periods, RowPeriods):
            return None
        gone += self._patience()
        return gone if gone < self.present.latest else None

    def _verdict(self, alarms: list[Alarm], evidence: float, fragile: bool) -> tuple[Verdict, str]:
        if alarms and alarms[-1].end is None:
            return "fail", alarms[-1].message
        if (idle := self.last_row - self.last_forecast) > self._patience():
            began = moment_text(self.present.periods.start(self.last_forecast))
            return "unsure", (
                f"Forecasts have stopped: the rows go on for {idle:,} periods after the last with "
                f"any, which began at {began}. Check that the model still runs."
            )
        if not len(self.earlier):
            return "unsure", "The reference has no forecasts with outcomes to compare these with."
        if len(self.earlier) < ENOUGH_PERIODS:
            return "unsure", (
                f"The reference is too short: it has {counted(len(self.earlier), 'period')} with "
                f"outcomes. An alarm needs {FEWEST_PERIODS}, and a pass "
                f"{ENOUGH_PERIODS}. Give a longer one, or shorten --every."
            )
        if not len(self.positions):
            return "unsure", "No settled period has outcomes yet."
        last, periods = int(self.numbers[-1]), self.present.periods
        waited = self.present.provisional - 1 - last
        if waited > self._patience() and not self._stacked():
            return "unsure", (
                f"The last {waited:,} settled periods have no outcomes; the last with any began "
                f"at {moment_text(periods.start(last))}. Check that the log is still being filled. "
                "To judge an earlier time, give --as-of."
            )
        if evidence * _GROSS_EXCESS < 1:
            return "unsure", "So far there are too few outcomes for even a gross fault to show."
        if self.checks and (start := self.checks.opening) and start.share > self.present.tolerance:
            return "unsure", (
                f"From its start the log lacks {percent(start.share)} of its outcomes, which is "
                "enough to hide a fault, and the reference lacks none. If such rows were taken out "
                "of the reference, put them back. If they are no concern, leave them out of the "
                "log with --where."
            )
        if fragile and self.unknown:
            lacking, unscored = self.unknown.without_outcome, self.unknown.unscored_rows
            scored = self.series.rows[self.settled].sum()
            rows = missing_rows_text(lacking, unscored, 1 - scored / (scored + lacking + unscored))
            return "unsure", (
                f"In the settled periods, {rows}, which is enough to hide an alarm. "
                f"{self.present.remedy}"
            )
        return "pass", "No alarm is open."

    def _stacked(self) -> bool:
        """Rows may be sorted by model, and a model's then end before the table does."""
        return isinstance(self.present.periods, RowPeriods) and bool(self.series.weight[-1])


def _run(checks: Baseline, gaps: Floats, weights: Floats) -> tuple[list[list[Episode]], Floats]:
    spread, sides = np.sqrt(checks.noise.variance), checks.sides
    steps = tempered(weights * (gaps - checks.slack), checks.threshold, spread)
    collapse = weights * np.maximum(gaps - _BURST_GAP, 0) * ~sides.missing
    most = _BURST_SHARE * checks.threshold + collapse
    steps = np.where(checks.rare, np.minimum(steps, most), steps)
    pressure = cusum(steps) / checks.threshold
    episodes: list[Episode] = []
    for check in sorted(
        np.flatnonzero((pressure > 1).any(axis=0)), key=lambda c: ~sides.overall[c]
    ):
        wider = [] if sides.overall[check] else [e for e in episodes if sides.overall[e.check]]
        found, pressure[:, check] = Chart(
            int(check),
            gaps[:, check],
            weights[:, check],
            steps[:, check],
            checks.slack[check],
            checks.threshold[check],
            spread[check],
            partial=bool(sides.partial[check]),
            wider=tuple(wider),
        ).run()
        episodes += found
    lows = np.flatnonzero(np.diff(sides.term) == 0).tolist()
    opposite = {low: low + 1 for low in lows} | {low + 1: low for low in lows}
    return overlapping(episodes, opposite), pressure


def _could_hide_an_alarm(checks: Baseline, bounds: Bounds) -> bool:
    """Whether an alarm would be open, had every unknown row gone towards the fault.

    Far misses are left aside: one stray row in a thousand would then undo every pass.
    """
    if not len(bounds.numbers):
        return False
    gaps = np.where(checks.sides.far | checks.sides.missing, 0.0, bounds.most)
    overlaps, _ = _run(checks, gaps, checks.noise.weights(bounds.independent))
    return bool(overlaps) and _span(overlaps[-1])[1] is None


def _span(episodes: list[Episode]) -> tuple[int, int | None]:
    ends = [episode.cleared for episode in episodes if episode.cleared is not None]
    return episodes[0].raised, max(ends) if len(ends) == len(episodes) else None
