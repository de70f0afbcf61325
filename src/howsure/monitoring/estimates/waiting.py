"""Estimate the periods that still wait for outcomes, as `howsure estimate` would.

The reference is an earlier table with outcomes, which is reweighted to look like those periods. A
timeline is the monitor's result for one model and output, and a track is its forecast columns.

A *role* says which column holds what. A *stretch* is a run of consecutive times. `Cases` holds rows
of forecasts and their outcomes. *Joint* intervals hold all of a row's outputs at once.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.schema import Feature
from howsure.estimating.compare import estimate_cases
from howsure.maths.types import Bools, Ints
from howsure.monitoring.periods import Periods
from howsure.monitoring.results import Timeline, WaitingPeriods
from howsure.monitoring.sums.regions import UsualValues, rows_in_periods
from howsure.monitoring.sums.variables import with_features

# Each estimate fits a small model, so more would be slow.
_MOST_ESTIMATES, _MOST_STRETCHES = 12, 4
_ROWS_FOR_A_STRETCH = 500  # fewer give too wide an interval to tell stretches apart


def waiting_stretches(wholes: tuple[Timeline, ...]) -> list[tuple[Timeline, Ints]]:
    """Runs of the periods after a timeline's last judged one, from the first that lacks outcomes.

    There are none for a model whose outcomes have raised an open alarm. An estimate assumes that
    outcomes come about as in the reference, and they have been shown not to.
    """
    waiting = []
    for timeline in wholes:
        last_judged = -np.inf if timeline.last_judged is None else timeline.last_judged
        is_later = timeline.numbers > last_judged
        waits = np.logical_or.accumulate(is_later & (timeline.missing > 0))
        in_alarm = any(alarm.end is None for alarm in timeline.alarms)
        can_estimate = timeline.reference_periods and not timeline.terms[0].joint
        if waits.any() and can_estimate and not in_alarm and not timeline.retired:
            waiting.append((timeline, waits))

    stretches = []
    for timeline, waits in waiting[:_MOST_ESTIMATES]:
        rows = (timeline.rows + timeline.missing)[waits].sum()
        limits = _MOST_STRETCHES, _MOST_ESTIMATES // len(waiting), rows // _ROWS_FOR_A_STRETCH
        count = max(int(min(*limits, waits.sum())), 1)
        stretches += [(timeline, run) for run in np.array_split(timeline.numbers[waits], count)]
    return stretches


def estimate_stretches(
    stretches: list[tuple[Timeline, Ints]],
    log: Dataset,
    reference: Cases,
    usual: UsualValues,
    periods: Periods,
    as_of: float,
    most_rows: int,
) -> Iterator[WaitingPeriods]:
    """`reference` is a sample, with the report's roles. `log` is as it was read."""
    start = float(periods.starts(np.array([min(run[0] for _, run in stretches)]))[0])
    sample, _ = log.sample(most_rows, among=partial(from_time, periods, start))
    features = _steady_features(usual, reference)
    reference = with_features(reference, features)
    sample, _, numbers = rows_in_periods(replace(sample, schema=reference.schema), periods, as_of)
    for timeline, run in stretches:
        past, in_past = _forecasts_of(timeline, reference)
        new, in_new = _forecasts_of(timeline, sample)
        in_past &= past.placed & ~np.isnan(past.outcome)
        in_new &= np.isin(numbers, run)
        if in_new.any():
            estimate = estimate_cases(past[in_past], new[in_new])
            estimate = replace(estimate, model=timeline.model, output=timeline.output)
            yield WaitingPeriods(periods.start(run[0]), periods.start(run[-1]), estimate)


def from_time(periods: Periods, start: float, cases: Cases) -> Bools:
    return periods.times(cases) >= start


def _steady_features(usual: UsualValues, reference: Cases) -> tuple[Feature, ...]:
    """Without those that tell the time, by which every later row would be unfamiliar."""
    left_out = set()
    for variable, regions in usual.regions.items():
        no_label_lasts = variable.sort == "label" and not variable.labels
        if variable.is_feature and (regions.trend or no_label_lasts):
            left_out.add(variable.name)
    return tuple(feature for feature in reference.schema.features if feature.column not in left_out)


def _forecasts_of(timeline: Timeline, cases: Cases) -> tuple[Cases, Bools]:
    """The timeline's track, and the rows in which its model has a forecast."""
    schema = cases.schema
    tracks = schema.tracks_of(timeline.model)
    cases = cases.tracks([i for i in tracks if schema.tracks[i].output == timeline.output])
    of_model = cases.groups("model").among({(timeline.model,) if schema.roles.model else (): 0})
    return cases, cases.forecast.present & (of_model == 0)
