"""The sentences and tables of a monitor's report that the terminal and the page both use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from howsure.auditing.results import ALL_OUTPUTS
from howsure.maths.types import Floats, Ints
from howsure.monitoring import results
from howsure.monitoring.durations import Moment, moment_text
from howsure.monitoring.periods import RowPeriods
from howsure.monitoring.results import STATUSES, Alarm, Regime, Timeline, Watch
from howsure.render.phrases import capital, group_name, some
from howsure.stats.summary import ratio
from howsure.text import counted, few_digits

VERDICT_WORDS = {"pass": "No alarm", "fail": "Alarm", "unsure": "Unsure"}
_VERDICT_ORDER = {"fail": 0, "unsure": 1, "pass": 2}
_MOST_STRETCHES = 14
_ALARM, _PROVISIONAL = map(STATUSES.index, (results.ALARM, results.PROVISIONAL))


class Stretch(NamedTuple):
    """Neighbouring periods of a series, shown as one."""

    label: str
    at: slice


def name_of(subject: Timeline | Alarm) -> str:
    """Empty for a lone forecaster on the whole log."""
    output = None if subject.output == ALL_OUTPUTS else subject.output
    return ", ".join(filter(None, (subject.model, output, group_name(subject.group))))


def worst_first(timelines: Sequence[Timeline]) -> list[Timeline]:
    return sorted(
        timelines,
        key=lambda each: (
            each.retired,
            _VERDICT_ORDER[each.verdict] > 0,
            not each.alarms,
            -round(latest_pressure(each), 2),
            -each.rows.sum(),
        ),
    )


def latest_pressure(timeline: Timeline) -> float:
    known = timeline.pressure[~np.isnan(timeline.pressure)]
    return float(known[-1]) if len(known) else -1.0


def when(watch: Watch, moment: Moment) -> str:
    return ("row " if isinstance(watch.periods, RowPeriods) else "") + moment_text(moment)


def headline(watch: Watch) -> str:
    if (alarm := watch.alarm) is not None:
        whose = f" ({name_of(alarm)})" if name_of(alarm) else ""
        told = f"{capital(alarm.direction)} since {when(watch, alarm.since)}{whose}."
        others = [name_of(a) for a in watch.alarms if a.end is None and a is not alarm]
        return told + (f" Also in alarm: {some(others, '; ', 3)}." if others else "")
    if not watch.results:
        return "No outcome column was found, so calibration is not judged."
    if watch.verdict == "unsure":
        return "No alarm is open, but there is not enough evidence to say that all is well."
    if watch.alarms:
        return f"No alarm is open. {counted(len(watch.alarms), 'earlier alarm')} ended."
    return "No alarm has been raised."


def reason(watch: Watch) -> str:
    """What explains the verdict, if the headline leaves that open."""
    if (alarm := watch.alarm) is not None:
        return f"{alarm.message} The alarm was raised at {when(watch, alarm.start)}."
    for each in watch.results:
        if watch.verdict == each.verdict == "unsure" and each.group is None and not each.retired:
            return f"{name_of(each)}: {each.reason}".removeprefix(": ")
    return ""


def advice(watch: Watch) -> str:
    if watch.alarm is None:
        return "" if watch.results else "If the log has one, name it with `--outcome`."
    told = "Look for what changed then, in the inputs or the outcomes. Refit on recent rows"
    adapts = watch.alarm.term in ("coverage", "above", "below", "far above", "far below")
    return told + (", or let the intervals follow with `apply --adapt`." if adapts else ".")


def alarm_span(watch: Watch, alarm: Alarm) -> str:
    end = "still open" if alarm.end is None else f"ended {when(watch, alarm.end)}"
    return f"began about {when(watch, alarm.since)}, raised {when(watch, alarm.start)}, {end}"


def open_first(watch: Watch) -> list[Alarm]:
    """Then the latest first."""
    latest_first = watch.alarms[::-1]
    return sorted(latest_first, key=lambda a: (a.end is not None, a.group is not None))


def setting(watch: Watch) -> str:
    told = f"Periods of {watch.periods.description}, as of {when(watch, watch.as_of)}."
    if any(_PROVISIONAL in each.status for each in watch.results):
        young = f" or younger than {watch.delay}" if watch.delay not in (None, "0") else ""
        told += f" A period that is incomplete{young} is provisional and raises nothing"
        waiting = any(each.missing[each.status == _PROVISIONAL].any() for each in watch.results)
        told += "; its range is where the missing outcomes could take it." if waiting else "."
    return told


def sensitivity(timeline: Timeline) -> str:
    if timeline.caught_in is None or timeline.gap_caught is None or timeline.tolerance is None:
        return ""
    gap, tolerance = (few_digits(100 * x, 2) for x in (timeline.gap_caught, timeline.tolerance))
    return (
        f"Gaps under {tolerance} points are let pass. Going by the reference's "
        f"{timeline.reference_periods:,} periods, one of {gap} points takes about "
        f"{counted(timeline.caught_in, 'period')} to raise an alarm."
    )


def rate_name(timeline: Timeline) -> str:
    name = timeline.terms[0].name
    return {"event": "happened", "top class": "right", "median": "below"}.get(name, name)


def stretches(watch: Watch, numbers: Ints) -> list[Stretch]:
    """A dozen or so: calendar days, months or years where they fit, or else even runs."""
    periods = watch.periods
    if len(numbers) <= _MOST_STRETCHES:
        return singly(watch, numbers, 0)
    if periods.calendar:
        starts = periods.starts(numbers).astype(np.int64).astype("datetime64[us]")
        for unit in "DMY":
            names, firsts = np.unique(starts.astype(f"datetime64[{unit}]"), return_index=True)
            if 4 <= len(names) <= _MOST_STRETCHES:
                runs = map(slice, firsts, [*firsts[1:], len(numbers)])
                return [Stretch(str(name), run) for name, run in zip(names, runs, strict=True)]
    size = 7 if len(numbers) <= 7 * _MOST_STRETCHES else -(-len(numbers) // _MOST_STRETCHES)
    return [
        Stretch(
            f"from {moment_text(periods.start(numbers[first]))}",
            slice(first, min(first + size, len(numbers))),
        )
        for first in range(0, len(numbers), size)
    ]


def singly(watch: Watch, numbers: Ints, first: int) -> list[Stretch]:
    return [
        Stretch(moment_text(watch.periods.start(numbers[index])), slice(index, index + 1))
        for index in range(first, len(numbers))
    ]


def abridged(watch: Watch, numbers: Ints, recent: int) -> list[Stretch]:
    """The latest periods one by one, and those before them pooled."""
    if len(numbers) <= recent + _MOST_STRETCHES:
        return singly(watch, numbers, 0)
    return stretches(watch, numbers[:-recent]) + singly(watch, numbers, len(numbers) - recent)


def pooled(timeline: Timeline, values: Floats, at: slice) -> float:
    """A rate over the settled periods of a stretch; NaN if they have no outcomes."""
    weights = timeline.weight[at] * (timeline.status[at] != _PROVISIONAL)
    return float(ratio(np.nan_to_num(values[at]) @ weights, weights.sum(), np.nan))


def share(value: float, stated: float = 0.5) -> str:
    """With more digits for a rare event."""
    rarity = min(stated, 1 - stated)
    decimals = 1 + (0 < rarity < 0.02) + (0 < rarity < 0.002) + (0 < rarity < 0.0002)
    return "" if np.isnan(value) else f"{value:.{decimals}%}"


def period_header(timeline: Timeline) -> list[str]:
    return ["period", "rows", "missing", rate_name(timeline), "stated", "status"]


def period_row(timeline: Timeline, stretch: Stretch) -> list[str]:
    at, usual = stretch.at, float(timeline.stated.mean())
    rows, missing, status = timeline.rows[at].sum(), timeline.missing[at].sum(), timeline.status[at]
    rate, promise = (pooled(timeline, each, at) for each in (timeline.rates[:, 0], timeline.stated))
    observed, stated = share(rate, usual), share(promise, usual)
    if len(status) == 1:
        told, stated = STATUSES[status[0]], share(timeline.stated[at.start], usual)
        if status[0] == _PROVISIONAL:
            low, high = (share(end[at.start], usual) for end in (timeline.low, timeline.high))
            observed = f"{low[:-1]} to {high}" if missing else low
    else:
        worst = _ALARM if _ALARM in status else status.min()
        count = int((status == worst).sum())
        partly = worst == _ALARM and count < len(status)
        told = STATUSES[worst] + (f" in {count:,} of {len(status):,}" if partly else "")
        if told == results.OK and abs(rate - promise) > (timeline.tolerance or 1):
            told = f"{'low' if rate < promise else 'high'}, no alarm"
    total = rows + missing
    return [stretch.label, f"{total:,.0f}", share(missing / total), observed, stated, told]


def overview_header(timeline: Timeline) -> list[str]:
    return ["", "rows", "missing", rate_name(timeline), "stated", "lately", "status"]


def overview_row(timeline: Timeline, lately: int) -> list[str]:
    """`lately` is how many of the last settled periods that column pools."""
    everything = Stretch(name_of(timeline), slice(0, len(timeline.numbers)))
    settled = int((timeline.status != _PROVISIONAL).sum())
    recent = pooled(timeline, timeline.rates[:, 0], slice(max(settled - lately, 0), settled))
    status = {"pass": "ok", "fail": "alarm", "unsure": "unsure"}[timeline.verdict]
    return [
        *period_row(timeline, everything)[:-1],
        share(recent, float(timeline.stated.mean())),
        "gone" if timeline.retired else status,
    ]


REGIME_HEADER = ["period", "points", "mean", "leg", "unfamiliar"]


def regime_row(regime: Regime, stretch: Stretch) -> list[str]:
    """The leg of several periods is their median."""
    at = stretch.at
    points, legs = regime.points[at], regime.distributional[at]
    legs = legs[~np.isnan(legs)]
    departed = sum(each is not None for each in regime.departures[at])
    told = f"in {departed:,} of {len(points):,}" if len(points) > 1 else "yes"
    return [
        stretch.label,
        f"{points.sum():,}",
        f"{np.average(regime.mean[at], weights=points):.4g}",
        f"{np.median(legs):.3f}" if len(legs) else "",
        told if departed else "",
    ]


def regime_summary(watch: Watch, regime: Regime) -> str:
    departed = [index for index, each in enumerate(regime.departures) if each is not None]
    if np.isnan(regime.distributional).all():
        return "The distributional leg was not measured."
    if not departed:
        return (
            f"No period of {regime.name!r} is shown to lie beyond the reference's usual swings. "
            "A shift can look familiar and still ruin calibration."
        )
    latest = when(watch, watch.periods.start(regime.numbers[departed[-1]]))
    return (
        f"The reference cannot vouch for {len(departed):,} of "
        f"{counted(len(regime.numbers), 'period')}. In the latest, {latest}, "
        f"{regime.departures[departed[-1]]}"
    )
