"""Judge one series of the log: test its periods, and give its alarms, verdict and table of rates.

The *log* is the table that is watched, and the *reference* an earlier one, from a time when all was
well. A *series* has the totals of one model, output and group in each period. A period is *settled*
once its outcomes are due, and *scored* if it then has any. An *unscored* row lacks its outcome or
another needed value. A series is *retired* once its rows have long stopped. A rate's `base` is its
denominator. `least` and `most` total what was observed, without and with the outcomes that tie with
a bound. The *leading* rate is the first and main one, such as an interval's coverage, and *overall*
rates are the main ones in all the rows.

A *check* is a one-sided CUSUM test of one rate, and its *gap* is observed less stated, signed
towards the fault. The *tolerance* is the gap that the user lets pass. A `Baseline` has each check's
threshold, its *allowance* (the gap that it lets pass) and its `tolerance_scale` (1, or less for a
rare event). An *episode* is one check's time in alarm. *Pressure* is CUSUM / threshold.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from howsure.auditing.results import Group
from howsure.maths.types import Floats, Ints
from howsure.monitoring.alarms.faults import RateFault, alarm_message, reported_faults
from howsure.monitoring.alarms.history import LogState, SeriesHistory
from howsure.monitoring.alarms.verdict import reason_to_be_unsure
from howsure.monitoring.detection.baseline import Baseline
from howsure.monitoring.detection.bounds import GapBounds, could_hide_an_alarm, gap_bounds
from howsure.monitoring.detection.cusum import (
    MOST_BURST_SHARE,
    Episode,
    raised_and_cleared,
    run_cusums,
)
from howsure.monitoring.estimates.gaps import (
    MISSING_CHECK,
    gaps_and_variances,
    observed_and_stated,
)
from howsure.monitoring.rates import RateKind, Scope
from howsure.monitoring.results import (
    ALARM,
    NO_OUTCOMES,
    NOT_JUDGED,
    OK,
    PROVISIONAL,
    STATUSES,
    Alarm,
    Timeline,
)
from howsure.monitoring.sums.series import PeriodSeries, SeriesName
from howsure.monitoring.sums.unscored import UnscoredInSeries
from howsure.monitoring.wording.rates import LAPSED
from howsure.monitoring.wording.reasons import NO_ALARM
from howsure.stats.sums import ratio
from howsure.stats.verdict import Verdict

_QUOTED_EXCESS = 0.07  # the report says how soon a gap this far beyond the tolerance is caught


class _Detection(NamedTuple):
    """What the CUSUMs of a series show. Each alarm is its episodes, and the faults it reports.

    `pressure` is (tested periods, checks). A gap that is x beyond the tolerance would by now have
    taken the leading check to a pressure of x × `sensitivity`.
    """

    alarms: list[tuple[list[Episode], list[RateFault]]]
    pressure: Floats
    sensitivity: float


def judge_series(
    name: SeriesName,
    history: SeriesHistory,
    baseline: Baseline | None,
    unscored: UnscoredInSeries | None,
    log: LogState,
) -> Timeline:
    """One series' verdict, alarms and rates by period.

    It fails while an alarm is open. Otherwise it passes, unless a fault could have gone unseen:
    then it is unsure. `low` and `high` are the leading rate if every missing outcome went one way.
    `baseline` is None if the reference has too little of the series; `unscored`, if every row was
    scored.
    """
    series = history.series
    group = dict(zip(log.schema.roles.names("by"), name.group, strict=True)) if name.group else None
    bounds, could_hide_alarm = None, False
    if baseline is not None and unscored is not None:
        bounds = gap_bounds(series, unscored, baseline, log.first_provisional)
        could_hide_alarm = could_hide_an_alarm(baseline, bounds)

    detection, alarms, gap_caught, caught_in = None, [], None, None
    if baseline is not None and len(history.scored_positions):
        detection = _detect(history, baseline, bounds)
        for episodes, faults in detection.alarms:
            alarms.append(_alarm(name, group, episodes, faults, history.tested, baseline, log))
        gap_caught, caught_in = _detection_delay(history, baseline, detection.sensitivity)
    retired = history.retired_since(log)
    if retired is not None and alarms and alarms[-1].end is None:
        message = f"{alarms[-1].message} {LAPSED}"
        alarms[-1] = replace(alarms[-1], end=log.periods.start(retired), message=message)

    verdict: Verdict
    if alarms and alarms[-1].end is None:
        verdict, reason = "fail", alarms[-1].message
    else:
        sensitivity = detection.sensitivity if detection else 0.0
        hiding = unscored if could_hide_alarm else None
        doubt = reason_to_be_unsure(history, log, baseline, sensitivity, hiding)
        verdict, reason = ("pass", NO_ALARM) if doubt is None else ("unsure", doubt)

    is_overall = [rate.scope is Scope.OVERALL for rate in series.rates]
    # As they are shown, ties are inside an interval, and beyond no quantile.
    counts_ties = [rate.kind is RateKind.COVERAGE for rate in series.rates]
    observed = np.where(counts_ties, series.most, series.least)
    all_weight = series.weight + series.missing_weight
    timeline = Timeline(
        name.model,
        name.output,
        group,
        verdict,
        reason,
        retired=retired is not None,
        could_hide_alarm=could_hide_alarm,
        alarms=tuple(alarms),
        terms=tuple(rate for rate in series.rates if rate.scope is Scope.OVERALL),
        reference_periods=len(history.reference_periods),
        tolerance=round(float(baseline.allowance[baseline.leading_check]), 12)
        if baseline
        else None,
        gap_caught=gap_caught,
        caught_in=caught_in,
        numbers=series.periods,
        status=_statuses(history, detection),
        rows=series.rows,
        missing=series.missing,
        weight=series.weight,
        rates=ratio(observed, series.base, np.nan)[:, is_overall],
        stated=_leading_stated_rate(history),
        low=observed[:, 0] / all_weight,
        high=(observed[:, 0] + series.missing_weight) / all_weight,
        pressure=_highest_pressure(history, detection),
    )
    if baseline is None or detection is None or not alarms:
        return timeline
    return replace(timeline, details=_details(timeline, history, baseline, detection))


def _detect(history: SeriesHistory, baseline: Baseline, bounds: GapBounds | None) -> _Detection:
    """Run a series' CUSUMs, and give their alarms, pressure and sensitivity.

    Where rows are unscored, each gap is taken at its lower bound, so that an alarm holds whatever
    their outcomes were.
    """
    tested, leading = history.tested, baseline.leading_check
    gaps, variance = gaps_and_variances(tested, baseline.checks, baseline.expected)
    weights = baseline.noise.weights(variance)
    total_weight = weights[:, leading].sum()
    sensitivity = total_weight * baseline.tolerance_scale[leading] / baseline.threshold[leading]
    if bounds is not None:
        _, in_tested, in_bounds = np.intersect1d(
            tested.periods, bounds.periods, return_indices=True
        )
        of_outcomes = slice(None, MISSING_CHECK)  # the share of missing outcomes is known exactly
        bounded_weights = baseline.noise.weights(bounds.sampling_variance)
        gaps[in_tested, of_outcomes] = bounds.least[in_bounds, of_outcomes]
        weights[in_tested, of_outcomes] = bounded_weights[in_bounds, of_outcomes]
    alarms, pressure = run_cusums(baseline, gaps, weights)
    faults = [reported_faults(episodes, history.series, tested, baseline) for episodes in alarms]
    return _Detection(list(zip(alarms, faults, strict=True)), pressure, float(sensitivity))


def _detection_delay(
    history: SeriesHistory, baseline: Baseline, sensitivity: float
) -> tuple[float, int]:
    """The monitor's power, for the report: a gap, and about how many periods it takes to alarm.

    The gap is `_QUOTED_EXCESS` beyond the leading check's allowance, scaled down for a rare event.
    The periods are the threshold over the CUSUM's mean step at that gap.
    """
    leading = baseline.leading_check
    gap = baseline.allowance[leading] + baseline.tolerance_scale[leading] * _QUOTED_EXCESS
    periods = math.ceil(len(history.scored_positions) / (sensitivity * _QUOTED_EXCESS))
    if baseline.bursty[leading]:  # each step is then limited to a share of the threshold
        periods = max(periods, math.ceil(1 / MOST_BURST_SHARE))
    return round(float(gap), 12), periods


def _alarm(
    name: SeriesName,
    group: Group | None,
    episodes: list[Episode],
    faults: list[RateFault],
    tested: PeriodSeries,
    baseline: Baseline,
    log: LogState,
) -> Alarm:
    """The public record of one alarm: its periods as times, and its leading fault's rates."""
    raised, cleared = raised_and_cleared(episodes)
    leading, start_of = faults[0], log.periods.start
    return Alarm(
        name.model,
        name.output,
        group,
        start=start_of(tested.periods[raised]),
        end=None if cleared is None else start_of(tested.periods[cleared]),
        since=start_of(tested.periods[min(leading.episode.since, raised)]),
        until=start_of(leading.last_period),
        direction=leading.direction.value,
        term=leading.rate.name,
        observed=leading.observed,
        stated=leading.stated,
        message=alarm_message(faults, baseline),
        rate=leading.rate,
        inherited=leading.inherited_rate is not None,
    )


def _statuses(history: SeriesHistory, detection: _Detection | None) -> Ints:
    """Each period's status, such as ok, alarm or provisional, as its position in `STATUSES`."""
    status = np.where(history.settled, STATUSES.index(NO_OUTCOMES), STATUSES.index(PROVISIONAL))
    if detection is None:
        status[history.scored_positions] = STATUSES.index(NOT_JUDGED)
        return status
    status[history.scored_positions] = STATUSES.index(OK)
    for episodes, _ in detection.alarms:
        raised, cleared = raised_and_cleared(episodes)
        during = history.tested_positions[raised:cleared]
        status[during[history.tested.has_outcomes[raised:cleared]]] = STATUSES.index(ALARM)
    return status


def _highest_pressure(history: SeriesHistory, detection: _Detection | None) -> Floats:
    """The largest CUSUM / threshold of any check, in each scored period; NaN in the others."""
    pressure = np.full(len(history.series.periods), np.nan)
    if detection is not None:
        in_scored = detection.pressure[history.tested.has_outcomes]
        pressure[history.scored_positions] = in_scored.max(axis=1)
    return pressure


def _leading_stated_rate(history: SeriesHistory) -> Floats:
    """The leading rate as the forecasts stated it, in each period.

    In a scored period it is the mean over the rows with outcomes, and in any other over all rows.
    """
    series, scored = history.series, history.scored_positions
    stated = (series.stated[:, 0] + series.missing_stated) / (series.weight + series.missing_weight)
    stated[scored] = series.stated[scored, 0] / series.weight[scored]
    return stated


def _details(
    timeline: Timeline, history: SeriesHistory, baseline: Baseline, detection: _Detection
) -> tuple[Timeline, ...]:
    """A timeline for each rate that an alarm reports and that is not overall, the latest first.

    `timeline` shows only the overall rates, so these let the user see what raised such an alarm.
    """
    series, checks = history.series, baseline.checks
    reported = [fault.episode.check for _, faults in detection.alarms for fault in faults]
    minor_checks = [check for check in dict.fromkeys(reported) if not checks.overall[check]]
    if not minor_checks:
        return ()
    observed, stated = observed_and_stated(series, checks, baseline.expected)
    details = []
    for check in reversed(minor_checks):
        base = series.base[:, checks.rate[check]]
        not_measured = np.full(len(base), np.nan)
        pressure = not_measured.copy()
        pressure[history.tested_positions] = detection.pressure[:, check]
        detail = replace(
            timeline,
            terms=(series.rates[checks.rate[check]],),
            tolerance=float(baseline.allowance[check]),
            weight=base,
            rates=np.where(base > 0, observed[:, check], np.nan)[:, None],
            stated=np.where(base > 0, stated[:, check], np.nan),
            low=not_measured,
            high=not_measured,
            pressure=pressure,
        )
        details.append(detail)
    return tuple(details)
