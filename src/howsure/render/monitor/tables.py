"""A monitor's tables: one timeline by period, timelines side by side, and a regime by period."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from howsure.monitoring.results import ALARM, OK, PROVISIONAL, STATUSES, Regime, Timeline, Watch
from howsure.render.blocks import Cell, ColumnHead, EntryLimit, TableBlock, sentences
from howsure.render.monitor import periods
from howsure.render.monitor.answer import regime_summary
from howsure.render.monitor.periods import Stretch, pooled_rate, rate_name, series_name

RECENT_PERIODS = 7
_STATUS_OF_VERDICT = {"pass": "ok", "fail": "alarm", "unsure": "unsure"}
_RARE_RATES = (0.02, 0.002, 0.0002)  # under each of these, a rate gets one more decimal


class StretchFigures(NamedTuple):
    """The figures of some periods of a timeline, as text. `missing` is a share of the `rows`."""

    rows: str
    missing: str
    observed: str
    stated: str

    @classmethod
    def of(cls, timeline: Timeline, positions: slice) -> "StretchFigures":
        missing = timeline.missing[positions].sum()
        rows = timeline.rows[positions].sum() + missing
        observed = _rate_text(timeline, pooled_rate(timeline, timeline.rates[:, 0], positions))
        statuses, first = timeline.status[positions], positions.start
        if len(statuses) > 1:
            stated = pooled_rate(timeline, timeline.stated, positions)
        else:
            stated = timeline.stated[first]
            if STATUSES[statuses[0]] == PROVISIONAL:
                # The range in which the missing outcomes could leave it.
                observed = _rate_text(timeline, timeline.low[first])
                if missing:
                    high = _rate_text(timeline, timeline.high[first])
                    observed = f"{observed.removesuffix('%')} to {high}"
        return cls(f"{rows:,.0f}", _percent(missing / rows), observed, _rate_text(timeline, stated))

    @classmethod
    def of_whole_log(cls, timeline: Timeline) -> "StretchFigures":
        return cls.of(timeline, slice(0, len(timeline.numbers)))


def _percent(share: float, decimals: int = 1) -> str:
    return "" if np.isnan(share) else f"{share:.{decimals}%}"


def _rate_text(timeline: Timeline, rate: float) -> str:
    """With more decimals where the timeline's stated rate is near 0 or 1."""
    stated = float(timeline.stated.mean())
    rarity = min(stated, 1 - stated)
    return _percent(rate, decimals=1 + sum(0 < rarity < bound for bound in _RARE_RATES))


def recent_rate(timeline: Timeline) -> str:
    """Pooled over the last few settled periods."""
    end = periods.settled_periods(timeline)
    recent = slice(max(end - RECENT_PERIODS, 0), end)
    return _rate_text(timeline, pooled_rate(timeline, timeline.rates[:, 0], recent))


def _status_cell(timeline: Timeline, positions: slice) -> Cell:
    """An alarm in any of the periods; otherwise the first of `STATUSES` that any has."""
    statuses = timeline.status[positions]
    in_alarm = int((statuses == STATUSES.index(ALARM)).sum())
    if in_alarm == len(statuses):
        return Cell(ALARM, mark="fail")
    if in_alarm:
        return Cell(f"{ALARM} in {in_alarm:,} of {len(statuses):,}", mark="fail")
    if (status := STATUSES[statuses.min()]) != OK:
        return Cell(status)
    if len(statuses) > 1:
        observed = pooled_rate(timeline, timeline.rates[:, 0], positions)
        stated = pooled_rate(timeline, timeline.stated, positions)
        if abs(observed - stated) > (timeline.tolerance or 1):
            return Cell("low, no alarm" if observed < stated else "high, no alarm")
    return Cell(OK, mark="pass")


def _heads(first: str, *figures: str, last: str) -> list[ColumnHead]:
    return [ColumnHead(first, "left"), *map(ColumnHead, figures), ColumnHead(last, "left")]


def periods_table(title: str, timeline: Timeline, stretches: Sequence[Stretch]) -> TableBlock:
    heads = _heads("period", "rows", "missing", rate_name(timeline), "stated", last="status")
    rows = [
        [
            Cell(label),
            *map(Cell, StretchFigures.of(timeline, positions)),
            _status_cell(timeline, positions),
        ]
        for label, positions in stretches
    ]
    return TableBlock(title, heads, rows)


def timelines_table(watch: Watch, timelines: Sequence[Timeline], limit: EntryLimit) -> TableBlock:
    """Of either list of `wholes_and_groups`."""
    subject, note = "Models and outputs", ""
    if timelines[0].group is not None:
        subject = f"By {', '.join(watch.schema.roles.names('by'))}"
        if any(shift.verdict == "fail" for shift in watch.shifts):
            note = "Groups are not tested for shifts, so an open one leaves them unsure."
    rate = rate_name(timelines[0])
    return TableBlock(
        f"{subject}, worst first; lately is the last {RECENT_PERIODS} periods with outcomes due",
        _heads("", "rows", "missing", rate, "stated", "lately", last="status"),
        [_timeline_row(timeline) for timeline in timelines[: limit.page]],
        limit=limit,
        total_rows=len(timelines),
        notes=sentences(note),
    )


def _timeline_row(timeline: Timeline) -> list[Cell]:
    if timeline.retired:
        status = Cell("gone")
    else:
        status = Cell(_STATUS_OF_VERDICT[timeline.verdict], mark=timeline.verdict)
    texts = [series_name(timeline), *StretchFigures.of_whole_log(timeline), recent_rate(timeline)]
    return [*map(Cell, texts), status]


def regime_table(watch: Watch, regime: Regime) -> TableBlock:
    stretches = periods.recent_and_pooled(watch, regime.numbers, RECENT_PERIODS)
    some_are_pooled = len(stretches) < len(regime.numbers)
    return TableBlock(
        f"Distributional leg of {regime.name!r}",
        _heads("period", "points", "mean", "leg", last="unfamiliar"),
        [_regime_row(regime, stretch) for stretch in stretches],
        hint="; the median where periods are pooled" if some_are_pooled else "",
        notes=sentences(regime_summary(watch, regime)),
    )


def _regime_row(regime: Regime, stretch: Stretch) -> list[Cell]:
    positions = stretch.positions
    points, legs = regime.points[positions], regime.distributional[positions]
    legs = legs[~np.isnan(legs)]
    departed = sum(departure is not None for departure in regime.departures[positions])
    if not departed:
        unfamiliar = ""
    elif len(points) == 1:
        unfamiliar = "yes"
    else:
        unfamiliar = f"in {departed:,} of {len(points):,}"
    return [
        Cell(stretch.label),
        Cell(f"{points.sum():,}"),
        Cell(f"{np.average(regime.mean[positions], weights=points):.4g}"),
        Cell(f"{np.median(legs):.3f}" if len(legs) else ""),
        Cell(unfamiliar),
    ]
