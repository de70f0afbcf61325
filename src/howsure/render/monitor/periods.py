"""A monitor's series as its tables and charts show them: in order, pooled, and as rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from howsure.auditing.results import ALL_OUTPUTS
from howsure.common.text import moment_text
from howsure.maths.types import Floats, Ints
from howsure.monitoring import results
from howsure.monitoring.rates import RateKind
from howsure.monitoring.results import STATUSES, Alarm, Regime, Timeline, Watch
from howsure.render.phrases import group_name
from howsure.stats.sums import ratio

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


def wholes_and_groups(watch: Watch) -> tuple[list[Timeline], list[Timeline]]:
    """Each worst first."""
    ordered = _worst_first(watch.results)
    return [t for t in ordered if t.group is None], [t for t in ordered if t.group is not None]


def _worst_first(timelines: Sequence[Timeline]) -> list[Timeline]:
    return sorted(
        timelines,
        key=lambda each: (
            each.retired,
            each.verdict != "fail",
            not each.alarms,
            -round(_latest_pressure(each), 2),
            -each.rows.sum(),
        ),
    )


def _latest_pressure(timeline: Timeline) -> float:
    known = timeline.pressure[~np.isnan(timeline.pressure)]
    return float(known[-1]) if len(known) else -1.0


def rate_name(timeline: Timeline) -> str:
    rate = timeline.terms[0].parent or timeline.terms[0]
    names = {RateKind.EVENT: "happened", RateKind.TOP_CLASS: "right", RateKind.MEDIAN: "below"}
    return names.get(rate.kind, rate.name)


def stretches(watch: Watch, numbers: Ints) -> list[Stretch]:
    """A dozen or so: calendar days, months or years where they fit, or else even runs."""
    periods = watch.periods
    if len(numbers) <= _MOST_STRETCHES:
        return _singly(watch, numbers, 0)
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


def _singly(watch: Watch, numbers: Ints, first: int) -> list[Stretch]:
    return [
        Stretch(moment_text(watch.periods.start(numbers[index])), slice(index, index + 1))
        for index in range(first, len(numbers))
    ]


def abridged(watch: Watch, numbers: Ints, recent: int) -> list[Stretch]:
    """The latest periods one by one, and those before them pooled."""
    if len(numbers) <= recent + _MOST_STRETCHES:
        return _singly(watch, numbers, 0)
    return stretches(watch, numbers[:-recent]) + _singly(watch, numbers, len(numbers) - recent)


def pooled(timeline: Timeline, values: Floats, at: slice) -> float:
    """A rate over the settled periods of a stretch; NaN if they have no outcomes."""
    weights = timeline.weight[at] * (timeline.status[at] != _PROVISIONAL)
    return float(ratio(np.nan_to_num(values[at]) @ weights, weights.sum(), np.nan))


def _share(value: float, stated: float = 0.5) -> str:
    """With more digits for a rare event."""
    rarity = min(stated, 1 - stated)
    decimals = 1 + (0 < rarity < 0.02) + (0 < rarity < 0.002) + (0 < rarity < 0.0002)
    return "" if np.isnan(value) else f"{value:.{decimals}%}"


def period_row(timeline: Timeline, stretch: Stretch) -> list[str]:
    at, usual = stretch.at, float(timeline.stated.mean())
    rows, missing, status = timeline.rows[at].sum(), timeline.missing[at].sum(), timeline.status[at]
    rate, promise = (pooled(timeline, each, at) for each in (timeline.rates[:, 0], timeline.stated))
    observed, stated = _share(rate, usual), _share(promise, usual)
    if len(status) == 1:
        told, stated = STATUSES[status[0]], _share(timeline.stated[at.start], usual)
        if status[0] == _PROVISIONAL:
            low, high = (_share(end[at.start], usual) for end in (timeline.low, timeline.high))
            observed = f"{low[:-1]} to {high}" if missing else low
    else:
        worst = _ALARM if _ALARM in status else status.min()
        count = int((status == worst).sum())
        partly = worst == _ALARM and count < len(status)
        told = STATUSES[worst] + (f" in {count:,} of {len(status):,}" if partly else "")
        if told == results.OK and abs(rate - promise) > (timeline.tolerance or 1):
            told = f"{'low' if rate < promise else 'high'}, no alarm"
    total = rows + missing
    return [stretch.label, f"{total:,.0f}", _share(missing / total), observed, stated, told]


def settled(timeline: Timeline) -> int:
    """How many of its periods are not provisional."""
    return int((timeline.status != _PROVISIONAL).sum())


def overview_row(timeline: Timeline, lately: int) -> list[str]:
    """`lately` is how many of the last settled periods that column pools."""
    everything = Stretch(name_of(timeline), slice(0, len(timeline.numbers)))
    end = settled(timeline)
    recent = pooled(timeline, timeline.rates[:, 0], slice(max(end - lately, 0), end))
    status = {"pass": "ok", "fail": "alarm", "unsure": "unsure"}[timeline.verdict]
    return [
        *period_row(timeline, everything)[:-1],
        _share(recent, float(timeline.stated.mean())),
        "gone" if timeline.retired else status,
    ]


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
