"""A monitor's timelines as its tables and charts show them: named, in order, and pooled."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from howsure.auditing.results import ALL_OUTPUTS
from howsure.common.text import Moment, moment_text
from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring.periods import RowPeriods
from howsure.monitoring.rates import RateKind
from howsure.monitoring.results import PROVISIONAL, STATUSES, Alarm, Timeline, Watch
from howsure.render.names import group_name, joined
from howsure.stats.sums import ratio

_MOST_STRETCHES = 14
_FEWEST_CALENDAR_STRETCHES = 4
_WEEK = 7  # periods to a stretch where that gives few enough, since most periods are days
_RATE_NAMES = {RateKind.EVENT: "happened", RateKind.TOP_CLASS: "right", RateKind.MEDIAN: "below"}


class Stretch(NamedTuple):
    """Neighbouring periods, shown as one. `positions` index the arrays of a timeline or regime."""

    label: str
    positions: slice


def series_name(series: Timeline | Alarm) -> str:
    """Empty for a lone forecaster on the whole log."""
    output = None if series.output == ALL_OUTPUTS else series.output
    return joined(series.model, output, group_name(series.group))


def rate_name(timeline: Timeline) -> str:
    """A word for its leading rate, to head a column."""
    rate = timeline.terms[0].parent or timeline.terms[0]
    return _RATE_NAMES.get(rate.kind, rate.name)


def when(watch: Watch, moment: Moment) -> str:
    text = moment_text(moment)
    return f"row {text}" if isinstance(watch.periods, RowPeriods) else text


def wholes_and_groups(watch: Watch) -> tuple[list[Timeline], list[Timeline]]:
    """The timelines of the whole log, and those of groups; each worst first."""
    ordered = _worst_first(watch.results)
    wholes = [timeline for timeline in ordered if timeline.group is None]
    groups = [timeline for timeline in ordered if timeline.group is not None]
    return wholes, groups


def _worst_first(timelines: Sequence[Timeline]) -> list[Timeline]:
    return sorted(
        timelines,
        key=lambda timeline: (
            timeline.retired,
            timeline.verdict != "fail",
            not timeline.alarms,
            -round(_latest_pressure(timeline), 2),
            -timeline.rows.sum(),
        ),
    )


def _latest_pressure(timeline: Timeline) -> float:
    """The last CUSUM as a share of its threshold; -1 if no period was judged."""
    judged = timeline.pressure[~np.isnan(timeline.pressure)]
    return float(judged[-1]) if len(judged) else -1.0


def has_status(timeline: Timeline, status: str) -> Bools:
    """For each period, whether it has this one of `STATUSES`."""
    return np.equal(timeline.status, STATUSES.index(status))


def settled_periods(timeline: Timeline) -> int:
    """How many are not provisional. They come first."""
    return int((~has_status(timeline, PROVISIONAL)).sum())


def pooled_rate(timeline: Timeline, rates: Floats, positions: slice) -> float:
    """The weighted mean of `rates` over the settled periods there; NaN if they have no outcomes."""
    settled = timeline.status[positions] != STATUSES.index(PROVISIONAL)
    weights = timeline.weight[positions] * settled
    return float(ratio(np.nan_to_num(rates[positions]) @ weights, weights.sum(), np.nan))


def stretches(watch: Watch, numbers: Ints) -> list[Stretch]:
    """The periods with these numbers, in a dozen stretches or so."""
    if len(numbers) <= _MOST_STRETCHES:
        return _single_periods(watch, numbers)
    return _calendar_stretches(watch, numbers) or _even_stretches(watch, numbers)


def recent_and_pooled(watch: Watch, numbers: Ints, recent: int) -> list[Stretch]:
    """The `recent` periods one by one, after those before them in stretches."""
    if len(numbers) <= recent + _MOST_STRETCHES:
        return _single_periods(watch, numbers)
    first_recent = len(numbers) - recent
    return stretches(watch, numbers[:first_recent]) + _single_periods(watch, numbers, first_recent)


def _single_periods(watch: Watch, numbers: Ints, first: int = 0) -> list[Stretch]:
    return [
        Stretch(moment_text(watch.periods.start(numbers[index])), slice(index, index + 1))
        for index in range(first, len(numbers))
    ]


def _calendar_stretches(watch: Watch, numbers: Ints) -> list[Stretch]:
    """Days, months or years, if one of those gives a readable number; otherwise none."""
    if not watch.periods.calendar:
        return []
    starts = watch.periods.starts(numbers).astype(np.int64).astype("datetime64[us]")
    for unit in ("D", "M", "Y"):
        dates, firsts = np.unique(starts.astype(f"datetime64[{unit}]"), return_index=True)
        if _FEWEST_CALENDAR_STRETCHES <= len(dates) <= _MOST_STRETCHES:
            ends = [*firsts[1:], len(numbers)]
            return [
                Stretch(str(date), slice(first, end))
                for date, first, end in zip(dates, firsts, ends, strict=True)
            ]
    return []


def _even_stretches(watch: Watch, numbers: Ints) -> list[Stretch]:
    size = max(math.ceil(len(numbers) / _MOST_STRETCHES), _WEEK)
    return [
        Stretch(
            f"from {moment_text(watch.periods.start(numbers[first]))}",
            slice(first, min(first + size, len(numbers))),
        )
        for first in range(0, len(numbers), size)
    ]
