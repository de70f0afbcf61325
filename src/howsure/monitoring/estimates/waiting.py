"""Estimate how the model does in periods that still await outcomes, as `howsure estimate` would.

The reference is an earlier table with outcomes, which is reweighted to look like those periods of
the log, the table that is watched. A stretch is a run of periods that gets one estimate. A
`Timeline` is the monitor's result for one model and output: by period, it has the `numbers`, the
count of `rows` with an outcome, and the count `missing` one. `Cases` is a batch of rows, and a
track is one set of its forecast columns.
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
    """The stretches to estimate: each is a timeline, with the numbers of some of its periods.

    `wholes` are the timelines of all of a model's rows. Their periods wait from the first that
    lacks outcomes after the last that was tested, and are split evenly into a few stretches.

    There are none for a model that the reference lacks, whose rows have long stopped (`retired`),
    or whose intervals must hold several outputs at once (`joint`). Nor are there any while an alarm
    is open: an estimate assumes that outcomes come about as in the reference, and they have been
    shown not to.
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
    """An estimate for each stretch, from the reference's scored rows and the stretch's forecasts.

    `reference` is a sample, whose columns are used as the report uses them. `log` is as it was
    read, and at most `most_rows` of it are sampled. Rows are `placed` if they have their labels, a
    time and a positive weight.
    """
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
    """The reference's features, less those by which every later row would look unfamiliar.

    Those are the ones with a trend over time, and categories of which no label lasts from the start
    of the reference to its end.
    """
    left_out = set()
    for variable, regions in usual.regions.items():
        no_label_lasts = variable.sort == "label" and not variable.labels
        if variable.is_feature and (regions.trend or no_label_lasts):
            left_out.add(variable.name)
    return tuple(feature for feature in reference.schema.features if feature.column not in left_out)


def _forecasts_of(timeline: Timeline, cases: Cases) -> tuple[Cases, Bools]:
    """The rows with only this timeline's track, and a mask of those that its model forecast."""
    schema = cases.schema
    tracks = schema.tracks_of(timeline.model)
    cases = cases.tracks([i for i in tracks if schema.tracks[i].output == timeline.output])
    of_model = cases.groups("model").among({(timeline.model,) if schema.roles.model else (): 0})
    return cases, cases.forecast.present & (of_model == 0)
