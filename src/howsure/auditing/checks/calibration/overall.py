"""Are the stated rates right over all the rows? For events, and for quantiles and intervals.

A stratum is one model's rows, in the whole table or in one group.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from howsure.auditing.checks.base import CheckResult
from howsure.auditing.estimates.calibration import Calibration
from howsure.auditing.findings.faults import (
    Doubt,
    Fault,
    GapUndecided,
    OutcomeNeverVaries,
    TooFewUnits,
)
from howsure.forecasts.base import EventName
from howsure.stats.estimates import FEWEST_UNITS
from howsure.stats.verdict import MOST_GROWTH


def calibration_result(
    calibration: Calibration,
    stratum: int,
    faults: Sequence[Fault],
    fail_survives: float,
    event_of: Callable[[int], EventName | None] = lambda column: None,
) -> CheckResult:
    """The largest gap; the faults, which fail if `fail_survives` is over 0; or why it is unsure.

    `event_of` gives the event that a column of the gaps is about, where there are several.
    """
    gaps, enough_units = calibration.gaps, calibration.has_enough_units[stratum]
    doubts = []
    if enough_units and fail_survives > 0:
        faults = [replace(fault, fail_survives=fail_survives) for fault in faults]
    elif not enough_units:
        doubts.append(_too_few_units(calibration, stratum))
    elif not gaps.passes[stratum]:
        doubts.append(_undecided_gap(calibration, stratum, event_of))
    return CheckResult(
        metrics={"calibration_gap": gaps.largest(stratum)},
        faults=faults,
        doubts=doubts,
        pass_survives=float(gaps.pass_survives[stratum]),
    )


def _too_few_units(calibration: Calibration, stratum: int) -> Doubt:
    """The rows must grow to five units, and further if the gaps show how far."""
    units = int(calibration.variance.units[stratum])
    for_gaps = float(calibration.gaps.growth_needed[stratum])
    growth = max(FEWEST_UNITS / units, for_gaps if for_gaps < MOST_GROWTH else 0)
    return TooFewUnits(units=units, growth=growth)


def _undecided_gap(
    calibration: Calibration, stratum: int, event_of: Callable[[int], EventName | None]
) -> Doubt:
    """Of the gap that is furthest from passing, or the largest that shares its tolerance."""
    gaps = calibration.gaps
    column = gaps.furthest_from_passing(stratum)
    tolerance = float(gaps.tolerance[stratum, column])
    if not tolerance:
        return OutcomeNeverVaries(event=event_of(column))
    return GapUndecided(
        event=event_of(column),
        gap=float(np.abs(gaps.value[stratum, gaps.tolerance[stratum] == tolerance]).max()),
        tolerance=tolerance,
        long_runs=bool(calibration.variance.merges[stratum] > 1),
        growth=float(gaps.growth_needed[stratum]),
    )
