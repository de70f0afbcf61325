"""Whether a series with no open alarm passes, or there is too little evidence to say.

The *log* is the table that is watched, and the *reference* an earlier one, from a time when all was
well. A *series* has the totals of one model, output and group in each period. A period is *settled*
once its outcomes are due, and *scored* if it then has any. An *unscored* row lacks an outcome, or
another value that is needed. The *tolerance* is the gap between observed and stated rates that the
user lets pass. A `Baseline` is the design of a series' CUSUM tests from the reference. Its
`initial_missing` is the share of outcomes that the log lacks from its start, where the reference
lacks none.
"""

from howsure.monitoring.alarms.history import LogState, SeriesHistory
from howsure.monitoring.detection.baseline import PERIODS_FOR_ALARM, PERIODS_FOR_PASS, Baseline
from howsure.monitoring.periods import RowPeriods
from howsure.monitoring.sums.unscored import UnscoredInSeries
from howsure.monitoring.wording import reasons

_GROSS_EXCESS = 0.2  # a pass rules out a gap this far beyond the tolerance


def reason_to_be_unsure(
    history: SeriesHistory,
    log: LogState,
    baseline: Baseline | None,
    sensitivity: float,
    hiding: UnscoredInSeries | None,
) -> str | None:
    """The first reason why a fault could have gone unseen, or None for a pass.

    A gap that is x beyond the tolerance would by now have taken the CUSUM to x × `sensitivity`
    thresholds. `hiding` has the unscored rows, if they are enough to hide an alarm.
    """
    normal_wait = history.longest_normal_wait
    without_forecasts = history.last_row - history.last_forecast
    if without_forecasts > normal_wait:
        return reasons.forecasts_stopped(
            without_forecasts, log.periods.start(history.last_forecast)
        )

    reference_periods = len(history.reference_periods)
    if not reference_periods:
        return reasons.NO_REFERENCE
    if reference_periods < PERIODS_FOR_PASS:
        return reasons.reference_too_short(reference_periods, PERIODS_FOR_ALARM, PERIODS_FOR_PASS)

    if not len(history.scored_positions):
        return reasons.NOTHING_SETTLED
    last_scored = int(history.scored_periods[-1])
    without_outcomes = log.first_provisional - 1 - last_scored
    # Rows with no time may be sorted by model, and a model's then end before the table does.
    ends_early_in_table = isinstance(log.periods, RowPeriods) and history.series.has_outcomes[-1]
    if without_outcomes > normal_wait and not ends_early_in_table:
        return reasons.outcomes_stopped(without_outcomes, log.periods.start(last_scored))
    if sensitivity * _GROSS_EXCESS < 1:
        return reasons.TOO_FEW_OUTCOMES

    initial_missing = baseline.initial_missing if baseline else None
    if initial_missing and initial_missing.share > log.tolerance:
        return reasons.missing_from_the_start(initial_missing.share)
    if hiding is not None:
        assert log.left_out is not None
        no_outcome, incomplete = hiding.rows_without_outcome, hiding.incomplete_rows
        scored = history.series.rows[history.settled].sum()
        share = 1 - scored / (scored + no_outcome + incomplete)
        return reasons.could_hide_an_alarm(no_outcome, incomplete, share, log.left_out, log.schema)
    return None
