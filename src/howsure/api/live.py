"""`howsure.AdaptiveIntervals`: the intervals of `apply --adapt`, one at a time."""

import threading
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from howsure.adaptive.live import Id, PendingInterval, QuantileTracker, band_figures
from howsure.adaptive.notices import limit_notices
from howsure.adaptive.request import AdaptiveRequest
from howsure.api.repair import Repair
from howsure.common.durations import Duration, Span, time_of
from howsure.common.files import PathLike
from howsure.common.limits import LARGEST
from howsure.common.text import Key, moment_at, moment_text
from howsure.data.columns.features import as_one_row
from howsure.errors import InputError, give_notices
from howsure.maths.types import Floats
from howsure.repairs.applying.apply import RepairedRows
from howsure.repairs.applying.notices import filter_notices
from howsure.repairs.applying.requests import Request
from howsure.validation.arrays import as_floats


class Issued(NamedTuple):
    """Numbers, or arrays over the outputs where there are several. `id` is for `report`."""

    id: Id
    center: float | Floats
    lower: float | Floats
    upper: float | Floats


class AdaptiveIntervals:
    """Intervals for a live service, which widen after misses and narrow after hits.

    Ask for an `interval`, and `report` its outcome when that is known. It counts once it is `delay`
    old, or as soon after as it is reported. If every outcome is reported by then, the intervals are
    those of `Repair.apply(log, adapt=True, delay=delay)`. Threads may share one object.

    >>> import howsure
    >>> repair = howsure.fit(outcome=range(-7, 7), mean=[0] * 14, method="conformal")
    >>> live = AdaptiveIntervals(repair, delay="1d", level=0.8)
    >>> first = live.interval(time="2024-03-01", mean=100)
    >>> first.lower, first.upper
    (94.0, 106.0)
    >>> live.report(first.id, 120)
    >>> round(live.interval(time="2024-03-02", mean=100).upper, 2)
    106.27
    """

    def __init__(
        self,
        repair: Repair,
        *,
        delay: Span,
        level: float | None = None,
        joint: bool | None = None,
        side: str = "both",
    ) -> None:
        if not isinstance(repair, Repair):
            raise InputError("Give a repair, from howsure.fit or howsure.load.")
        self.repair = repair
        request = Request.of(repair.fitted, level, side, joint)
        self._adaptive = AdaptiveRequest.of(repair.fitted, request, delay)
        self._trackers: dict[Key, QuantileTracker] = {}
        self._unreported: dict[Id, tuple[Key, PendingInterval]] = {}
        self._calendar: bool | None = None
        self._issued = 0
        self._lock = threading.Lock()
        give_notices(filter_notices(repair.fitted.schema, "repair"))

    @property
    def pending(self) -> list[Id]:
        """The ids of the intervals whose outcomes have not been reported."""
        with self._lock:
            return list(self._unreported)

    def __repr__(self) -> str:
        return (
            f"AdaptiveIntervals(level={self._adaptive.level}, "
            f"delay='{self._adaptive.delay}': {self._issued:,} issued, "
            f"{len(self._unreported):,} awaiting an outcome)"
        )

    def interval(
        self,
        row: Mapping[str, Any] | None = None,
        *,
        time: Any,
        id: Id | None = None,
        weight: float = 1.0,
        **roles: Any,
    ) -> Issued:
        """The interval for one forecast: a dict with the fit's columns, or else values by role.

        Within a model and group, `time` never goes back. `id` is your own name for the forecast;
        the default is a count.
        """
        now, calendar = time_of(time, "time")
        self._adaptive.delay.require_suits(calendar, "delay")
        weights = _numbers(weight, "weight", 1)
        if not weights[0] >= 0:
            raise InputError(f"weight is {weight!r}. Give a number, 0 or more.")
        rows = self._repaired_row(row, roles)
        adaptive = self._adaptive
        by_output = adaptive.stretchable_bands(rows.repaired)
        (key,) = rows.usage.census
        give_notices(rows.usage.notices(adaptive.request))
        with self._lock:
            name = self._free_id(id)
            self._refuse_going_back(key, now, calendar)
            if key not in self._trackers:
                self._trackers[key] = QuantileTracker(np.zeros(len(adaptive.track_sets)))
            pending = self._trackers[key].issue(
                name,
                now,
                float(weights[0]),
                band_figures(by_output),
                adaptive.delay.length,
                adaptive.level,
            )
            self._unreported[name] = key, pending
            self._calendar = calendar
            self._issued += 1
        give_notices(limit_notices({key: pending.stretch}))
        intervals = []
        for track, bands in enumerate(by_output):
            lower, upper = bands.bounds(pending.stretch[[adaptive.set_of(track)]])
            intervals.append([np.clip(rows.repaired.medians(track), lower, upper), lower, upper])
        centers, lowers, uppers = np.array(intervals)[:, :, 0].T
        if len(by_output) > 1:
            return Issued(name, centers, lowers, uppers)
        return Issued(name, centers.item(), lowers.item(), uppers.item())

    def report(self, id: Id, outcome: Any) -> None:
        """Give an interval's outcome, one value for each output; None if it will never come."""
        fitted, adaptive = self.repair.fitted, self._adaptive
        names = list(dict.fromkeys(track.outcome for track in fitted.schema.tracks))
        values = _numbers(
            [np.nan] * len(names) if outcome is None else outcome, "outcome", len(names)
        )
        outcomes = [values[[names.index(track.outcome)]] for track in fitted.schema.tracks]
        with self._lock:
            if _checked_id(id) not in self._unreported:
                raise InputError(
                    f"No interval with the id {id!r} awaits an outcome: it was reported already, "
                    "or never issued. Pass the `id` of what interval() returned."
                )
            key, pending = self._unreported.pop(id)
            bands = pending.stretchable_bands(adaptive.request.side, fitted.limits)
            self._trackers[key].report(pending, adaptive.needed_stretches(bands, outcomes)[:, 0])

    def save(self, path: PathLike) -> None:
        """Write the state, with its repair, as JSON: whole or not at all."""
        from howsure.adaptive.saved import LiveDocument, StreamRecord
        from howsure.repairs.saved.document import RepairDocument
        from howsure.validation.documents import save_document

        request, delay = self._adaptive.request, self._adaptive.delay
        repair = RepairDocument.of(self.repair.fitted, self.repair.story)
        with self._lock:
            unreported: dict[Key, list[PendingInterval]] = {key: [] for key in self._trackers}
            for key, pending in self._unreported.values():
                unreported[key].append(pending)
            document = LiveDocument(
                format=repair.format if repair.format >= 3 else 1,
                level=float(request.level),
                side=request.side,
                joint=request.joint,
                delay=delay.amount,
                delay_unit=delay.unit,
                calendar=self._calendar,
                issued=self._issued,
                streams=[
                    StreamRecord.of(key, tracker, unreported[key])
                    for key, tracker in self._trackers.items()
                ],
                repair=repair,
            )
            save_document(path, document.summed())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a saved state. It runs no code, and a damaged file raises `InputError`."""
        from howsure.adaptive.saved import WHAT, LiveDocument
        from howsure.validation.documents import load_document

        saved = load_document(path, LiveDocument, WHAT)
        repair = Repair(saved.repair.fitted, saved.repair.story.story())
        delay = str(Duration(saved.delay, saved.delay_unit))
        live = cls(repair, delay=delay, level=saved.level, joint=saved.joint, side=saved.side)
        live._calendar, live._issued = saved.calendar, saved.issued
        for stream in saved.streams:
            key = tuple(stream.key)
            live._trackers[key], unreported = stream.restored()
            live._unreported |= {pending.id: (key, pending) for pending in unreported}
        return live

    def _repaired_row(self, row: Mapping[str, Any] | None, roles: dict[str, Any]) -> RepairedRows:
        is_mapping = hasattr(row, "items") and not hasattr(row, "columns")  # as a pandas row is
        if row is not None and (not is_mapping or self.repair.fitted.schema.long_form):
            raise InputError(
                "Give one forecast: as a dict from the fit's columns to values, or by role, as in "
                "mean=3.2, sd=0.5. Quantiles fitted in long form go by role: quantiles=[...]."
            )
        table = None if row is None else {name: [value] for name, value in row.items()}
        arrays = {
            role: as_one_row(value) if role == "features" else [value]
            for role, value in roles.items()
        }
        rows = self.repair._rows(table, arrays)[0]
        if not rows.usage.census:
            raise InputError("That is no whole forecast. Give one forecast, with no value missing.")
        return rows

    def _free_id(self, given: Id | None) -> Id:
        name = self._issued if given is None else _checked_id(given)
        if name in self._unreported:
            raise InputError(f"The id {name!r} already awaits an outcome. Give each its own.")
        return name

    def _refuse_going_back(self, key: Key, now: float, calendar: bool) -> None:
        if self._calendar not in (None, calendar):
            raise InputError(
                "Times are all dates or all plain numbers. Give it as the others were."
            )
        waiting = self._trackers[key].waiting if key in self._trackers else None
        if waiting and now < waiting[-1].time:
            asked, last = (moment_text(moment_at(t, calendar)) for t in (now, waiting[-1].time))
            raise InputError(
                f"time is {asked}, and an interval was already issued for {last}. An earlier one "
                "could use outcomes from its future: ask in time order."
            )


def _checked_id(given: object) -> Id:
    if not isinstance(given, str | Integral):
        raise InputError(f"id is {given!r}. Give text or a whole number.")
    return str(given) if isinstance(given, str) else int(given)


def _numbers(given: Any, name: str, count: int) -> Floats:
    values = as_floats(given, name).ravel()
    if len(values) != count or (np.abs(values) > LARGEST).any():
        wanted = "one finite number" if count == 1 else f"{count} finite numbers, one an output"
        raise InputError(f"{name} is {given!r}. Give {wanted}.")
    return values
