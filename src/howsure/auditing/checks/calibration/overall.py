"""Are the stated rates right over all the rows? For events, and for quantiles and intervals.

A gap is an observed rate less the stated one, and the tolerance is the largest gap that a pass
allows. A stratum is one model's rows, in the whole table or in one group. Its units are what is
independent in it: events, clusters or stretches of time. A doubt is a reason why there is no
verdict. It `leans` toward a fail if a gap is estimated, but not shown, to be past the tolerance.
Its `growth` is the factor by which the rows would have to grow to settle it. A verdict `survives`
so many missing rows (such as those without an outcome) for each row scored, whatever they hold.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from howsure.auditing.checks.base import CheckResult
from howsure.auditing.estimates.calibration import Calibration
from howsure.auditing.estimates.shared import Estimates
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
    estimates: Estimates,
    stratum: int,
    faults: Sequence[Fault],
    fail_survives: float,
    event_of: Callable[[int], EventName | None] = lambda column: None,
) -> CheckResult:
    """One stratum's result for overall calibration: its largest gap, its faults and any doubt.

    The faults fail it if `fail_survives` is over 0 and there are enough units. Otherwise, unless
    every gap is shown to be within tolerance, a doubt says why not. `passes_at` is the least
    tolerance that would allow a pass. `event_of` gives the event that a column of the gaps is
    about, where there are several.
    """
    calibration, gaps = estimates.calibration, estimates.calibration.gaps
    enough_units, doubts = calibration.has_enough_units[stratum], []
    if calibration.can_fail[stratum] and fail_survives > 0:
        faults = [replace(fault, fail_survives=fail_survives) for fault in faults]
    elif not (enough_units and gaps.passes[stratum]):
        doubt = (
            _undecided_gap(estimates, stratum, event_of)
            if enough_units
            else _too_few_units(calibration, stratum)
        )
        past_tolerance = (np.abs(gaps.value[stratum]) > gaps.tolerance[stratum]).any()
        leans = calibration.can_show_faults[stratum] and (
            gaps.probably_off[stratum] or (faults and past_tolerance)
        )
        doubts.append(replace(doubt, leans=bool(leans)))
    passes_at = estimates.criteria.tolerance * float(gaps.multiple_to_pass[stratum])
    return CheckResult(
        metrics={"calibration_gap": gaps.largest(stratum)},
        faults=faults,
        doubts=doubts,
        pass_survives=float(gaps.pass_survives[stratum]),
        passes_at=passes_at if enough_units else math.inf,
        gap_bound=float(gaps.largest_upper_bound[stratum]) if enough_units else math.inf,
        standard_error=float(gaps.largest_error[stratum]),
    )


def _too_few_units(calibration: Calibration, stratum: int) -> Doubt:
    """The doubt for a stratum with too few independent units for a verdict.

    The rows must grow to five units, and further if the gaps need that and it is within reach.
    `of_time` is whether the units that are too few are stretches of time.
    """
    variance, gaps = calibration.variance, calibration.gaps
    units, for_gaps = int(variance.units[stratum]), float(gaps.growth_needed[stratum])
    return TooFewUnits(
        units=units,
        of_time=variance.timed and units == variance.stretches[stratum],
        gap=float(np.abs(gaps.value[stratum]).max()),
        growth=max(FEWEST_UNITS / units, for_gaps if for_gaps < MOST_GROWTH else 0),
    )


def _undecided_gap(
    estimates: Estimates, stratum: int, event_of: Callable[[int], EventName | None]
) -> Doubt:
    """Why there is no pass: the gap whose upper bound is the largest multiple of its tolerance.

    The ranges of one event share a tolerance, and the largest of their gaps is reported. An event's
    tolerance shrinks with its stated rate, and is 0 if that is always 0 or 1.

    `delay_would_settle` is whether there would be a verdict, were errors known not to overlap in
    time.
    """
    gaps = estimates.calibration.gaps
    column = gaps.furthest_from_passing(stratum)
    tolerance = float(gaps.tolerance[stratum, column])
    if not tolerance:
        return OutcomeNeverVaries(event=event_of(column))
    alike = gaps.required[stratum] & (gaps.tolerance[stratum] == tolerance)
    return GapUndecided(
        event=event_of(column),
        gap=float(np.abs(gaps.value[stratum, alike]).max()),
        upper_bound=float(gaps.upper_bound[stratum, alike].max()),
        tolerance=tolerance,
        delay_would_settle=bool(estimates.settled_without_overlap[stratum]),
        growth=float(gaps.growth_needed[stratum]),
    )
