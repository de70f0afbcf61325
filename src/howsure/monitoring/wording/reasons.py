"""Why a series with no open alarm has its verdict.

A series is one model, output and group of the log, the table that is watched. The reference is an
earlier table, from a time when all was well. A period is settled once its outcomes are due. A shift
is a change in the distribution of the forecasts or of a feature.
"""

from howsure.common.text import Moment, counted, moment_text, percent
from howsure.data.left_out import (
    DEPENDS_ON_FORECAST,
    LeftOut,
    missing_at_random_remedy,
    missing_rows_text,
)
from howsure.data.schema import Schema

NO_ALARM = "No alarm is open."
SHIFT_NOT_TESTED_BY_GROUP = (
    "Its outcomes raise no alarm, but a shift is open in all the rows, and no group is tested for "
    "shifts on its own."
)
NO_REFERENCE = "The reference has no forecasts with outcomes to compare these with."
NOTHING_SETTLED = "No settled period has outcomes yet."
TOO_FEW_OUTCOMES = "So far there are too few outcomes for even a gross fault to show."


def forecasts_stopped(periods_since: int, last_start: Moment) -> str:
    """Why there is no pass where rows go on without forecasts, long after the last with any."""
    return (
        f"Forecasts have stopped: the rows go on for {periods_since:,} periods after the last with "
        f"any, which began at {moment_text(last_start)}. Check that the model still runs."
    )


def reference_too_short(periods: int, for_alarm: int, for_pass: int) -> str:
    """Why there is no pass where the reference has fewer periods than the tests need."""
    return (
        f"The reference is too short: it has {counted(periods, 'period')} with outcomes. An alarm "
        f"needs {for_alarm}, and a pass {for_pass}. Give a longer one, or shorten --every."
    )


def outcomes_stopped(periods_since: int, last_start: Moment) -> str:
    """Why there is no pass where the latest periods have no outcomes, though these are due."""
    return (
        f"The last {periods_since:,} settled periods have no outcomes; the last with any began "
        f"at {moment_text(last_start)}. Check that the log is still being filled. "
        "To judge an earlier time, give --as-of."
    )


def missing_from_the_start(share: float) -> str:
    """Why there is no pass where the log has always lacked outcomes, and the reference does not."""
    return (
        f"From its start the log lacks {percent(share)} of its outcomes, which is "
        "enough to hide a fault, and the reference lacks none. If such rows were taken out "
        "of the reference, put them back. If they are no concern, leave them out of the "
        "log with --where."
    )


def could_hide_an_alarm(
    without_outcome: int, incomplete: int, share: float, left_out: LeftOut, schema: Schema
) -> str:
    """The reason given where rows that could not be scored rule out a pass, with the remedy.

    `incomplete` rows have an outcome and lack another value. The counts and their share are of one
    series. `left_out` is of the whole log, and `depends_on_forecast` if the rows without an outcome
    have other forecasts than the rest.
    """
    remedy = missing_at_random_remedy(schema, left_out.empty_columns)
    if left_out.depends_on_forecast:
        remedy = f"{DEPENDS_ON_FORECAST} {remedy}"
    rows = missing_rows_text(without_outcome, incomplete, share)
    return f"In the settled periods, {rows}, which is enough to hide an alarm. {remedy}"
