"""Run the monitor: total the log and the reference, design the tests, and judge each series.

The log is the table that is watched. The reference is an earlier one, from a time when all was
well. A series is the totals by period of one model, output and group. Its `Baseline` is the design
of its CUSUM tests, from the reference, and its result is a timeline. The tolerance is the gap
between observed and stated rates that the user lets pass. A period is settled once its outcomes are
due, and provisional until then. An unscored row lacks its outcome or another needed value.

A role is what a column is used as, and is guessed if it was taken from the column's name alone. A
track is one set of forecast columns. A regime column describes the conditions of the forecasts, and
is followed without outcomes. A shift is a change in the distribution of the forecasts or of a
feature.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from howsure.auditing.run import require_claims
from howsure.common.progress import tracked, working
from howsure.common.text import Moment, counted, moment_at, moment_text
from howsure.data.columns.cells import time_of
from howsure.data.dataset import Dataset, no_usable_rows
from howsure.data.left_out import Caveat
from howsure.data.reference import ReferenceRows
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.maths.threads import one_blas_thread
from howsure.monitoring.alarms.history import LogState, SeriesHistory
from howsure.monitoring.alarms.reference_faults import (
    ReferenceFault,
    reference_faults,
    with_lasting_swings,
)
from howsure.monitoring.alarms.shifts import judge_shifts, with_shifts
from howsure.monitoring.alarms.timelines import judge_series
from howsure.monitoring.detection.baseline import Baseline, set_baselines
from howsure.monitoring.estimates.regimes import follow_regimes
from howsure.monitoring.estimates.shifted_groups import GroupedRows
from howsure.monitoring.estimates.waiting import estimate_stretches, waiting_stretches
from howsure.monitoring.guesses import doubtful_roles, safer_report, without_roles
from howsure.monitoring.opening import about_the_reference, holds_forecasts
from howsure.monitoring.periods import Periods, RowPeriods
from howsure.monitoring.results import Regime, Timeline, Watch
from howsure.monitoring.settings import MonitorSettings
from howsure.monitoring.sums.reference_bins import default_bins, reference_bins
from howsure.monitoring.sums.regions import UsualValues, total_regions
from howsure.monitoring.sums.series import PeriodSeries, SeriesName
from howsure.monitoring.sums.totals import LogTotals, total_log
from howsure.monitoring.sums.unscored import UnscoredInLog, total_unscored
from howsure.monitoring.sums.weights import with_rescaled_weights
from howsure.monitoring.wording import notes
from howsure.stats.verdict import worst_verdict
from howsure.tables.table import Table

_RECENT_PERIODS = 3  # outcomes missing from these may only be late, so a delay must be given
_SAMPLED_ROWS = 100_000  # more would hardly sharpen a quantile or an estimate
_TIES_WORTH_A_NOTE = 0.01  # a smaller share of outcomes on a bound moves no rate much


@dataclass(frozen=True, eq=False)
class _MonitorInputs:
    """`log` is `table` as it was read, with every role that was guessed."""

    table: Table
    log: Dataset
    periods: Periods
    reference: Table
    settings: MonitorSettings
    source: str

    @cached_property
    def reference_rows(self) -> tuple[Dataset, Periods]:
        """The reference, read with the log's roles and its own filter; and its periods."""
        schema = self.log.schema.with_roles(where=self.settings.reference_where)
        dataset = Dataset.read(self.reference, schema)
        return dataset, _periods(self.reference, schema, self.settings)


class _ScoredReference(NamedTuple):
    totals: LogTotals
    faults: dict[ReferenceFault, str]


class _JudgedLog(NamedTuple):
    timelines: tuple[Timeline, ...]
    baselines: dict[SeriesName, Baseline]
    unscored: UnscoredInLog | None


@working("Watching")
@one_blas_thread()
def watch(
    table: Table, schema: Schema, reference: Table, settings: MonitorSettings, source: str
) -> Watch:
    """The report on a log. It is made twice if a guessed role could be hiding a fault."""
    # Periods are cut by the time, so that guess stands whatever its column holds.
    guessed = tuple(role for role in schema.guessed if role != "time")
    log = Dataset.read(table, replace(schema.to_judge(), guessed=guessed))
    log.require_levels()
    periods = _periods(table, log.schema, settings)
    inputs = _MonitorInputs(table, log, periods, reference, settings, source)
    report = _report(inputs, dropped_roles=())
    if doubtful := doubtful_roles(report):
        report = safer_report(report, _report(inputs, doubtful), doubtful)
    return _before_outcomes(report, inputs)


def _before_outcomes(report: Watch, inputs: _MonitorInputs) -> Watch:
    """The report, with what needs no outcome: tests for shifts, and estimates for recent periods.

    A sample of the reference fixes regions of each forecast figure and feature, such as the values
    over a quantile (`usual`). Shifts are tested on the share of rows in each. `stretches` are runs
    of periods that still await outcomes, and `wholes` the timelines of all of a model's rows.
    """
    settings, schema = inputs.settings, inputs.log.schema
    only_regime = schema.roles.regime and not holds_forecasts(inputs.reference, schema)
    stretches = waiting_stretches(report.wholes)
    if only_regime or not report.results or not (settings.shifts or stretches):
        return report
    dropped_roles = tuple(role for role in schema.guessed if role not in report.schema.guessed)
    log = with_rescaled_weights(without_roles(inputs.log, dropped_roles))
    with about_the_reference():
        as_read, periods = inputs.reference_rows
        reference = with_rescaled_weights(without_roles(as_read, dropped_roles))
        sample = replace(as_read.sample(_SAMPLED_ROWS)[0], schema=reference.schema)
    usual = UsualValues.of(sample, periods)
    if usual is None:
        return report

    if settings.shifts:
        log_start = min(int(timeline.numbers[0]) for timeline in report.wholes)
        in_log = total_regions(log, usual, inputs.periods, settings.as_of, log_start)
        in_reference = total_regions(reference, usual, periods)
        now, _ = time_of(report.as_of, "as_of")
        groups = None
        if reference.schema.roles.by:
            groups = GroupedRows(
                usual, sample, periods, inputs.log, inputs.periods, log_start, _SAMPLED_ROWS
            )
        shifts = judge_shifts(usual, in_reference, in_log, inputs.periods, now, groups)
        report = with_shifts(report, shifts)
    if not stretches:
        return report
    estimates = estimate_stretches(
        stretches, inputs.log, sample, usual, inputs.periods, settings.as_of, _SAMPLED_ROWS
    )
    try:
        return replace(report, waiting=tuple(estimates))
    except InputError as error:  # such as a lack of LightGBM, which must not cost the alarms
        return replace(report, caveats=(*report.caveats, notes.no_estimate(error.message)))


def _report(inputs: _MonitorInputs, dropped_roles: tuple[str, ...]) -> Watch:
    """One whole run of the monitor, as if the `dropped_roles` had not been guessed.

    It totals the reference and the log, follows any regime, and tests each series. The verdict is
    the worst among the timelines that count towards it, and at best unsure if the log raises
    doubts.
    """
    periods, settings = inputs.periods, inputs.settings
    dataset = without_roles(inputs.log, dropped_roles)
    schema = dataset.schema
    log, reference = LogTotals.empty(), None
    if schema.tracks:
        require_claims(schema)
        if not schema.roles.regime or holds_forecasts(inputs.reference, schema):
            reference = _score_reference(inputs, dropped_roles)
        bins = reference.totals.bins if reference else default_bins(schema)
        dataset = with_rescaled_weights(dataset)
        log = total_log(dataset, periods, bins, settings.as_of)
    reference_totals, faults = reference or (LogTotals.empty(), {})

    regimes: tuple[Regime, ...] = ()
    last_time = log.last_time
    if schema.roles.regime:
        options, where = inputs.table.options, settings.reference_where
        reference_rows = ReferenceRows.read(inputs.reference, schema, options, where)
        regimes, last_regime_time = follow_regimes(dataset, reference_rows, periods, settings.as_of)
        if not log.series:
            last_time = last_regime_time
    if last_time == -np.inf:
        raise _nothing_to_show(schema, settings, periods)
    now = _now(last_time, periods, settings)
    as_of = moment_at(now, periods.calendar)

    judged = _judge_log(dataset, log, reference_totals, periods, settings, now)
    of_all_rows = [judged.baselines[name] for name in judged.baselines if name.group is None]
    faults = with_lasting_swings(faults, of_all_rows)
    verdicts = [timeline.verdict for timeline in judged.timelines if timeline.counts]
    doubts = list(_doubts_about_the_log(log, settings.tolerance))
    if doubts:
        verdicts.append("unsure")
    all_notes = [
        *doubts,
        *faults.values(),
        *_notes_on_unused_rows(log, reference, judged.unscored, as_of),
        *_notes_on_the_tests(log, judged.baselines, regimes),
    ]
    return Watch(
        kind=schema.kind if schema.tracks else None,
        verdict=worst_verdict(verdicts),
        results=judged.timelines,
        regimes=regimes,
        caveats=tuple(all_notes),
        reference_faults=tuple(fault.value for fault in faults),
        schema=schema.with_notes(*inputs.reference.left_out()),
        source=inputs.source,
        periods=periods,
        delay=None if settings.delay is None else str(settings.delay),
        as_of=as_of,
    )


def _score_reference(inputs: _MonitorInputs, dropped_roles: tuple[str, ...]) -> _ScoredReference:
    """Sum the reference's observed and stated rates by period, as the log's will be.

    The sums are also kept by bin of the forecast. The reference's faults are that it is too short,
    or that an audit finds it miscalibrated.
    """
    settings = inputs.settings
    with about_the_reference():
        dataset, periods = inputs.reference_rows
        dataset = with_rescaled_weights(without_roles(dataset, dropped_roles))
        totals = total_log(dataset, periods, reference_bins(dataset))
        return _ScoredReference(totals, reference_faults(dataset, totals, settings.tolerance))


def _now(last_time: float, periods: Periods, settings: MonitorSettings) -> float:
    """The time of the report. Where rows have no time, it is their number."""
    if isinstance(periods, RowPeriods):
        return periods.count
    return last_time if settings.as_of == np.inf else settings.as_of


def _periods(table: Table, schema: Schema, settings: MonitorSettings) -> Periods:
    """Periods of time; or runs of rows, where no column holds a time."""
    if schema.roles.time:
        return Periods(settings.every)
    periods = RowPeriods.of(settings.every, table, schema.roles.where)
    if settings.as_of != np.inf:
        raise InputError("--as-of is a time, and the rows have none. Name one with --time.")
    return periods


def _nothing_to_show(schema: Schema, settings: MonitorSettings, periods: Periods) -> InputError:
    """The error for a log with no usable row, naming the likeliest cause."""
    if settings.as_of != np.inf:
        as_of = moment_text(moment_at(settings.as_of, periods.calendar))
        return InputError(f"No usable row is as early as --as-of {as_of}. Give a later time.")
    if schema.tracks:
        return no_usable_rows(schema)
    return InputError("No row has both a time and a value of --regime. Check these columns.")


def _judge_log(
    dataset: Dataset,
    log: LogTotals,
    reference: LogTotals,
    periods: Periods,
    settings: MonitorSettings,
    now: float,
) -> _JudgedLog:
    """Test each series on its settled periods, with CUSUMs designed from the reference.

    It returns the timelines (those of all rows before those of groups), their baselines, and the
    totals of unscored rows. `furthest_into_period` is the longest that any row's time lies after
    its period's start, which shows when a period is complete.
    """
    if not log.series:
        return _JudgedLog((), {}, None)
    schema, ungrouped = dataset.schema, log.ungrouped
    numbers = np.unique(np.concatenate([series.periods for series in ungrouped]))
    if settings.delay is None and any(series.rows.any() for series in ungrouped):
        _require_recent_outcomes(ungrouped, first_recent=int(numbers[-_RECENT_PERIODS:][0]))
    outcomes_due_until = now - (settings.delay.length if settings.delay else 0)
    furthest_into_period = max(log.furthest_into_period, reference.furthest_into_period)
    first_provisional = periods.first_provisional(outcomes_due_until, furthest_into_period)
    unscored = total_unscored(dataset, log, periods, first_provisional, settings.as_of)
    state = LogState(
        schema,
        periods,
        settings.tolerance,
        first_provisional,
        last_forecast=int(numbers[-1]),
        left_out=unscored.counts if unscored else None,
    )

    histories = {}
    for name in sorted(log.series, key=lambda name: name.group is not None):
        without_forecast = log.last_period_without_forecast.get(name)
        histories[name] = SeriesHistory.of(
            log.series[name], reference.series.get(name), first_provisional, without_forecast
        )
    tested = {name: history.tested for name, history in histories.items()}
    baselines = set_baselines(tested, reference.series, settings.tolerance, periods.horizon)
    unscored_by_series = unscored.series if unscored else {}
    timelines = tuple(
        judge_series(name, history, baselines.get(name), unscored_by_series.get(name), state)
        for name, history in tracked(histories.items(), len(histories), "Judging")
    )
    return _JudgedLog(timelines, baselines, unscored)


def _require_recent_outcomes(ungrouped: list[PeriodSeries], first_recent: int) -> None:
    """Refuse a log that lacks outcomes in or after the period `first_recent`.

    This is for a run without --delay: the outcomes that came early may be a biased few.
    """
    missing = int(max(series.missing[series.periods >= first_recent].sum() for series in ungrouped))
    if missing:
        raise InputError(
            f"The latest periods have {counted(missing, 'row')} with no outcome, and outcomes that "
            "arrive late are seldom like the rest. Say how long they can take with --delay, as in "
            "--delay 3d, or give --delay 0 if these will never come."
        )


def _doubts_about_the_log(log: LogTotals, tolerance: float) -> Iterator[str]:
    """A note on each thing that rules out a pass, and yet shows in no timeline.

    One is a model that never has a forecast. The other is that the share of rows that have an
    outcome but were skipped, for lack of another value, exceeds the tolerance.
    """
    never_forecast = [
        name
        for name in log.last_period_without_forecast
        if name.group is None and name not in log.series
    ]
    for name in sorted(never_forecast, key=lambda name: (name.model or "", name.output or "")):
        yield notes.never_forecast(name.model, name.output)
    if log.skipped_share > tolerance:
        yield notes.too_many_skipped(log.skipped_share)


def _notes_on_unused_rows(
    log: LogTotals,
    reference: _ScoredReference | None,
    unscored: UnscoredInLog | None,
    as_of: Moment,
) -> Iterator[Caveat]:
    """A note on each sort of row that was left out, so that none goes in silence."""
    if unscored:
        # Of several outputs, one may lack an outcome where another has it.
        by_series = [series.rows_without_outcome for series in unscored.series.values()]
        if rows := max([unscored.counts.without_outcome, *by_series]):
            yield notes.without_outcome(rows)
    if log.series and reference is None:
        yield notes.REFERENCE_CANNOT_BE_SCORED
    if log.skipped_rows:
        yield notes.skipped(log.skipped_rows)
    if reference is not None:
        missing = [int(series.missing.sum()) for series in reference.totals.series.values()]
        if rows := reference.totals.skipped_rows + max(missing, default=0):
            yield notes.unscored_in_reference(rows)
    if log.rows_after_as_of:
        yield notes.after_as_of(log.rows_after_as_of, as_of)


def _notes_on_the_tests(
    log: LogTotals, baselines: dict[SeriesName, Baseline], regimes: tuple[Regime, ...]
) -> Iterator[str]:
    """Notes on what weakens the tests: borrowed baselines, many ties, and sparse regimes.

    A baseline is `borrowed` from other groups where the reference has too little of its own. A tie
    is an outcome on a stated bound. `most` and `least` are a rate's observed totals with and
    without ties, and column 0 is the main rate, such as coverage.
    """
    if borrowers := [name.group or () for name, baseline in baselines.items() if baseline.borrowed]:
        yield notes.borrowed_baselines(borrowers)
    tied_shares = [
        (series.most - series.least)[:, 0].sum() / series.weight.sum()
        for series in log.ungrouped
        if series.weight.any()
    ]
    if max(tied_shares, default=0) > _TIES_WORTH_A_NOTE:
        steps = sorted({bins.rounding_step for bins in log.bins} - {0.0})
        yield notes.ties(max(tied_shares), steps)
    for regime in regimes:
        if np.isnan(regime.distributional).all():
            yield notes.regime_too_sparse(regime.name)
