"""The notes of a report: on the log, on the reference, and on guessed roles.

The log is the table that is watched, and the reference is an earlier one, from a time when all was
well. A period is settled once its outcomes are due. A role is what a column is used as. A regime
column describes the conditions under which the forecasts were made, and its distributional leg is a
figure for how far a period's values lie from the reference's.
"""

from collections.abc import Sequence

from howsure.auditing.results import Result
from howsure.common.text import (
    Key,
    Moment,
    counted,
    key_names,
    listed,
    moment_text,
    percent,
    quoted,
    roughly,
)
from howsure.data.left_out import SkippedRows
from howsure.data.schema import Schema
from howsure.roles import flag

REFERENCE_CANNOT_BE_SCORED = (
    "The reference lacks the forecast or the outcome, so no alarm can be raised."
)


def never_forecast(model: str | None, output: str | None) -> str:
    names = ", ".join(filter(None, (model, output)))
    whose = f" of {names}" if names else ""
    return f"No row{whose} has a forecast. Check that the model runs."


def too_many_skipped(share: float) -> str:
    """The note that so many rows with an outcome lack another value that a pass is ruled out."""
    return (
        f"{percent(share)} of the rows with an outcome were skipped, which is enough to "
        "hide a fault. Fill in their empty cells, or leave them out with --where."
    )


def without_outcome(rows: int) -> SkippedRows:
    return SkippedRows(rows, "of settled periods with no outcome")


def skipped(rows: int) -> SkippedRows:
    return SkippedRows(rows, "with no forecast, time or other needed value")


def unscored_in_reference(rows: int) -> str:
    return f"In the reference, {counted(rows, 'row')} could not be scored."


def after_as_of(rows: int, as_of: Moment) -> str:
    return f"Left out {counted(rows, 'row')} after {moment_text(as_of)}."


def borrowed_baselines(groups: list[Key]) -> str:
    """The note on groups whose usual variation between periods is taken from another group."""
    return (
        f"The reference has too little of {key_names(groups)}. Such a group is taken "
        "to wander like the most restless one there, and can raise an alarm but not pass."
    )


def ties(share: float, rounding_steps: Sequence[float]) -> str:
    """The note on outcomes that lie on a stated bound, or within their rounding of one."""
    if not rounding_steps:
        return (
            f"{percent(share)} of outcomes lie exactly on a stated bound. They count as inside or "
            "outside, whichever is nearer the stated rate, so they raise no alarm."
        )
    steps = listed([f"{step:g}" for step in rounding_steps])
    return (
        f"Outcomes are recorded in steps of {steps}, so "
        f"{percent(share)} of them could lie on either side of a stated bound. They count on "
        "the side that is nearer the stated rate, so they raise no alarm."
    )


def no_estimate(reason: str) -> str:
    return f"The periods that await outcomes have no estimate. {reason}"


def regime_too_sparse(name: str) -> str:
    """The note that no period of this regime column could be compared with the reference."""
    return (
        f"The distributional leg of {name!r} needs two values in a period and in "
        "the reference. Lengthen --every."
    )


def of_trailing_window(points: int) -> str:
    return f"That is of the last {points:,} points."


def reference_too_short(periods: int, ample: int) -> str:
    """The note that the reference has too few periods for a pass. `ample` is the number advised."""
    return (
        f"The reference is too short, at {counted(periods, 'period')} with outcomes. "
        f"Give it {ample} or more."
    )


def reference_short(periods: int, ample: int) -> str:
    """The note that a short reference slows alarms. `ample` is the number of periods to advise."""
    return (
        f"The reference is short, at {periods} periods with outcomes, so an alarm is slower to "
        f"come. Give it {ample} or more."
    )


def swings_last(periods: int, worth: float, ample: int) -> str:
    """The note that autocorrelation leaves the reference's periods `worth` few independent ones.

    It advises the length that would be worth `ample` independent periods.
    """
    return (
        f"The reference is too short for swings that last so long: its {periods:,} periods are "
        f"worth about {max(round(worth), 1)} independent ones, so an alarm is slow to come. Give "
        f"it {roughly(periods * ample / max(worth, 1), 1):,} or more."
    )


def reference_miscalibrated(result: Result, finding: str, only_in_a_range: bool) -> str:
    """The note that the reference has a fault itself, which can raise alarms in the log too.

    `result` is its audit, and `finding` the fault in words. `only_in_a_range` is whether that lies
    in just a range of the forecasts.
    """
    verb = "is" if result.verdict == "fail" else "may be"
    remedy = "Refit the model first." if only_in_a_range else "Repair it with `howsure fit`."
    return (
        f"The reference {verb} itself miscalibrated{_whose(result)}. "
        f"{finding} Alarms are measured from what the forecast states, so the same "
        f"fault in the log can raise one. {remedy}"
    )


def reference_unsteady(result: Result, finding: str) -> str:
    """The note that the reference's audit, `result`, found its calibration to change over time."""
    return (
        f"The reference is not steady{_whose(result)}. {finding} Such swings are taken as "
        "healthy, so an alarm is slower to come. If they were a fault, choose a time when all "
        "was well, with --reference-where."
    )


def _whose(result: Result) -> str:
    names = ", ".join(filter(None, (result.model, result.output)))
    return f" ({names})" if names else ""


def guesses_dropped(schema: Schema, roles: Sequence[str], holds_versions: bool) -> str:
    """The note on why columns that were guessed from their names were not used after all.

    `holds_versions` is whether the guessed model column names successive versions of one model.
    """
    columns = quoted(schema.roles.names(role)[0] for role in roles)
    flags = listed([flag(role) for role in roles])
    if holds_versions:
        reason = "Its values follow one another, as a model's versions do"
    else:
        reason = "That would have hidden this alarm"
    return f"Did not take {columns} as {flags}. {reason}. To insist, name it."
