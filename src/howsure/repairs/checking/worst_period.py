"""The stretch of held-out time in which a repaired forecast did worst, as a sentence.

The rows are cut into up to six periods of about equal size. This describes, and tests nothing.

A *repair* is a fitted correction of a forecast's stated uncertainty. `Cases` holds rows of
forecasts and their outcomes. An *output* is one of the quantities that are forecast. Here each has
one *track*: the table's columns for it.
"""

from collections.abc import Iterator

import numpy as np

from howsure.common.text import moment_at, moment_text, percent
from howsure.data.cases import Cases
from howsure.maths.empirical import fractional_ranks
from howsure.maths.types import Bools, Floats
from howsure.stats.rates import event_rates, interval_rate

_MOST_PERIODS, _FEWEST_ROWS_A_PERIOD = 6, 30

WorstPeriods = dict[str | None, str]  # by output


def worst_calibration(cases: Cases) -> WorstPeriods:
    """For each output, a sentence on the period with the largest calibration gap.

    The gap is between the mean probability of the event, or of the top class, and its frequency.
    `rate.least` is 1 in the rows where it happened, and otherwise 0.
    """
    sentences = {}
    for output, scored in _scored_outputs(cases):
        event, rate = next(event_rates(scored.forecast.as_probabilities, scored.outcome))
        prob, happened = np.asarray(rate.stated), rate.least
        periods = [
            (span, _mean(scored, prob, rows), _mean(scored, happened, rows))
            for span, rows in _periods(scored)
        ]
        if periods:
            span, stated, observed = max(periods, key=lambda period: abs(period[1] - period[2]))
            sentences[output] = (
                f"{span}: it gave {event} {percent(stated)} on average, and that "
                f"happened {percent(observed)} of the time."
            )
    return sentences


def worst_coverage(cases: Cases, noun: str) -> WorstPeriods:
    """For each output, a sentence on the period in which its intervals covered least.

    `noun` is "interval", or "bound" for one-sided ones.
    """
    sentences = {}
    for output, scored in _scored_outputs(cases):
        level = scored.schema.level
        bounds = scored.forecast.as_numbers.interval(level)
        assert bounds is not None
        rate = interval_rate(level, *bounds, scored.outcome)
        covered = rate.observed(-1)  # an outcome on a bound is inside
        periods = [(span, _mean(scored, covered, rows)) for span, rows in _periods(scored)]
        if periods:
            span, coverage = min(periods, key=lambda period: period[1])
            sentences[output] = f"{span}: the {noun} held {percent(coverage)} of the outcomes."
    return sentences


def _scored_outputs(cases: Cases) -> Iterator[tuple[str | None, Cases]]:
    """Each output's name, and its rows that have a forecast and an outcome."""
    for index, track in enumerate(cases.schema.tracks):
        output = cases.tracks([index])
        yield track.output, output[output.forecast.present & ~np.isnan(output.outcome)]


def _periods(cases: Cases) -> Iterator[tuple[str, Bools]]:
    """Each period's first and last time, in words, and its rows; nothing for one period."""
    count = min(_MOST_PERIODS, len(cases) // _FEWEST_ROWS_A_PERIOD)
    if count < 2:
        return
    times = cases.values("time")[:, 0]
    period_of_row = (fractional_ranks(times) * count).astype(np.intp)
    for period in np.unique(period_of_row):
        rows = period_of_row == period
        first = moment_text(moment_at(times[rows].min(), cases.calendar))
        last = moment_text(moment_at(times[rows].max(), cases.calendar))
        yield (first if first == last else f"{first} to {last}"), rows


def _mean(cases: Cases, values: Floats, rows: Bools) -> float:
    return cases[rows].mean(values[rows])
