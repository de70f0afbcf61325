"""`howsure.AdaptiveIntervals` and `AdaptiveProbabilities`: `apply --adapt`, one row at a time."""

import threading
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import polars as pl

from howsure.adaptive.live import Id, PendingInterval, QuantileTracker, band_figures
from howsure.adaptive.log import delay_of
from howsure.adaptive.notices import limit_notices
from howsure.adaptive.probabilities.live import PendingForecast, ProbabilityStream
from howsure.adaptive.probabilities.offsets import by_class, rescaled
from howsure.adaptive.probabilities.tracking import BaseRateTracker
from howsure.adaptive.request import AdaptiveRequest
from howsure.api.repair import Repair
from howsure.common.durations import Duration, Span
from howsure.common.files import PathLike
from howsure.common.limits import LARGEST
from howsure.common.text import Key, moment_at, moment_text, quoted
from howsure.data.arrays.row import as_table, is_plain_row
from howsure.data.cases import Cases
from howsure.data.columns.binding import column_types
from howsure.data.columns.cells import number_of, time_of
from howsure.data.columns.features import as_one_row
from howsure.errors import InputError, give_notices
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats
from howsure.repairs.applying.apply import RepairedRows
from howsure.repairs.applying.notices import filter_notices
from howsure.repairs.applying.requests import Request, require_ability
from howsure.roles import ROLES
from howsure.tables.opening import open_table
from howsure.tables.parsing.labels import canonical_labels
from howsure.tables.source import ReadOptions
from howsure.validation.arrays import as_floats


class Issued(NamedTuple):
    """Numbers; or over several outputs, lists for a row and arrays for values by role.

    `id` is for `report`.
    """

    id: Id
    center: float | list[float] | Floats
    lower: float | list[float] | Floats
    upper: float | list[float] | Floats


class IssuedProbability(NamedTuple):
    """A number for an event. For classes or several forecasts, a list or array as in `Issued`."""

    id: Id
    probability: float | list[Any] | Floats


_Stream = TypeVar("_Stream", QuantileTracker, ProbabilityStream)
_Pending = TypeVar("_Pending", PendingInterval, PendingForecast)


class _Live(Generic[_Stream, _Pending]):
    """The state of each model and group, and the issued forecasts that await their outcomes."""

    def __init__(self, repair: Repair) -> None:
        if not isinstance(repair, Repair):
            raise InputError("Give a repair, from howsure.fit or howsure.load.")
        self.repair = repair
        outcomes = (name for track in repair.fitted.schema.tracks for name in track.outcome)
        self._outcome_names = list(dict.fromkeys(outcomes))
        self._streams: dict[Key, _Stream] = {}
        self._unreported: dict[Id, tuple[Key, _Pending]] = {}
        self._calendar: bool | None = None
        self._issued = 0
        self._lock = threading.Lock()

    @property
    def pending(self) -> list[Id]:
        """The ids of the forecasts whose outcomes have not been reported."""
        with self._lock:
            return list(self._unreported)

    def _repaired_row(self, row: Mapping[str, Any] | None, roles: dict[str, Any]) -> RepairedRows:
        is_mapping = hasattr(row, "items") and not hasattr(row, "columns")  # as a pandas row is
        if row is not None and (not is_mapping or self.repair.fitted.schema.long_form):
            raise InputError(
                "Give one forecast: as a dict from the fit's columns to values, or by role, as in "
                "mean=3.2, sd=0.5. Quantiles fitted in long form go by role: quantiles=[...]."
            )
        if row is not None:
            cells = dict(row.items())
            rows = self.repair._rows(cells if is_plain_row(cells) else as_table(cells), roles)[0]
        else:
            is_plain = self.repair._arguments.as_row(roles) is not None
            rows = self.repair._rows(None, roles if is_plain else _listed(roles))[0]
        if not rows.usage.census:
            raise InputError("That is no whole forecast. Give one forecast, with no value missing.")
        if not rows.repaired.complete:
            tracks = self.repair.fitted.schema.tracks
            for track, forecast in zip(tracks, rows.repaired.cases.forecasts, strict=True):
                if not forecast.present.all():
                    raise InputError(
                        f"That is no whole forecast: {quoted(track.read_columns)} must have no "
                        "value missing. The repair's own methods give NaN for just that output."
                    )
        return rows

    def _time(self, given: Any, delay: Duration) -> tuple[float, bool]:
        """The time, and whether it is a date. The delay or earlier times say which to expect."""
        expects_date = delay.calendar if delay.amount else bool(self._calendar)
        now, calendar = time_of(given, "time", expects_date)
        delay.require_suits(calendar, "delay")
        return now, calendar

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
        waiting = self._streams[key].waiting if key in self._streams else None
        if waiting and now < waiting[-1].time:
            asked, last = (moment_text(moment_at(t, calendar)) for t in (now, waiting[-1].time))
            raise InputError(
                f"time is {asked}, and a forecast was already issued for {last}. An earlier one "
                "could use outcomes from its future: ask in time order."
            )

    def _record(self, key: Key, pending: _Pending, calendar: bool) -> None:
        self._unreported[pending.id] = key, pending
        self._calendar = calendar
        self._issued += 1

    def _take_unreported(self, id: Id, issued_by: str) -> tuple[Key, _Pending]:
        if _checked_id(id) not in self._unreported:
            raise InputError(
                f"No {issued_by} with the id {id!r} awaits an outcome: it was reported already, "
                f"or never issued. Pass the `id` of what {issued_by}() returned."
            )
        return self._unreported.pop(id)

    def _unreported_by_stream(self) -> dict[Key, list[_Pending]]:
        by_stream: dict[Key, list[_Pending]] = {key: [] for key in self._streams}
        for key, pending in self._unreported.values():
            by_stream[key].append(pending)
        return by_stream


class AdaptiveIntervals(_Live[QuantileTracker, PendingInterval]):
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
        super().__init__(repair)
        request = Request.of(repair.fitted, level, side, joint)
        self._adaptive = AdaptiveRequest.of(repair.fitted, request, delay)
        give_notices(filter_notices(repair.fitted.schema, "repair"))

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
        the default is a count. Several outputs give lists for a dict, and else arrays. A forecast
        with a value missing, in any output, is refused.
        """
        now, calendar = self._time(time, self._adaptive.delay)
        weight = _checked_weight(weight)
        rows = self._repaired_row(row, roles)
        adaptive = self._adaptive
        by_output = adaptive.stretchable_bands(rows.repaired)
        (key,) = rows.usage.census
        give_notices(rows.usage.notices(adaptive.request))
        with self._lock:
            name = self._free_id(id)
            self._refuse_going_back(key, now, calendar)
            if key not in self._streams:
                self._streams[key] = QuantileTracker(np.zeros(len(adaptive.track_sets)))
            pending = self._streams[key].issue(
                name,
                now,
                weight,
                band_figures(by_output),
                adaptive.delay.length,
                adaptive.level,
            )
            self._record(key, pending, calendar)
        give_notices(limit_notices({key: pending.stretch}))
        intervals = []
        for track, bands in enumerate(by_output):
            lower, upper = bands.bounds(pending.stretch[[adaptive.set_of(track)]])
            intervals.append([np.clip(rows.repaired.medians(track), lower, upper), lower, upper])
        answers = np.array(intervals)[:, :, 0].T
        return Issued(name, *(_as_issued(by_track, row) for by_track in answers))

    def report(self, id: Id, outcome: Any) -> None:
        """Give an interval's outcome; None if it will never come.

        Several outputs take a dict by the names of the fit's outcome columns, or a list in their
        order, which is also that of the intervals.
        """
        fitted, adaptive = self.repair.fitted, self._adaptive
        names = self._outcome_names
        given = [np.nan] * len(names) if outcome is None else _in_order(outcome, names)
        values = _numbers(given, "outcome", len(names))
        outcomes = [values[[names.index(track.outcome[0])]] for track in fitted.schema.tracks]
        with self._lock:
            key, pending = self._take_unreported(id, "interval")
            bands = pending.stretchable_bands(adaptive.request.side, fitted.limits)
            self._streams[key].report(pending, adaptive.needed_stretches(bands, outcomes)[:, 0])

    def save(self, path: PathLike) -> None:
        """Write the state, with its repair, as JSON: whole or not at all."""
        from howsure.adaptive.saved import LiveDocument, StreamRecord
        from howsure.repairs.saved.document import RepairDocument
        from howsure.validation.documents import save_document

        request, delay = self._adaptive.request, self._adaptive.delay
        repair = RepairDocument.of(self.repair.fitted, self.repair.story)
        with self._lock:
            unreported = self._unreported_by_stream()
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
                    for key, tracker in self._streams.items()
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
            live._streams[key], unreported = stream.restored()
            live._unreported |= {pending.id: (key, pending) for pending in unreported}
        return live


class AdaptiveProbabilities(_Live[ProbabilityStream, PendingForecast]):
    """Probabilities of an event or of classes for a live service, which follow the base rate.

    Ask for a `probability`, and `report` its outcome when that is known. It counts once it is
    `delay` old, or as soon after as it is reported. If every outcome is reported by then, they are
    those of `Repair.apply(log, adapt=True, delay=delay)`. Threads may share one object.

    >>> import howsure
    >>> repair = howsure.fit(outcome=[0, 1] * 50, prob=[0.5] * 100, method="none")
    >>> live = AdaptiveProbabilities(repair, delay="1d")
    >>> for _ in range(20):
    ...     live.report(live.probability(time="2024-03-01", prob=0.5).id, 1)
    >>> round(live.probability(time="2024-03-02", prob=0.5).probability, 2)
    0.71
    """

    def __init__(self, repair: Repair, *, delay: Span) -> None:
        super().__init__(repair)
        abilities = Ability.EVENT, Ability.CLASSES
        require_ability(
            repair.fitted, "AdaptiveProbabilities", "Use AdaptiveIntervals.", *abilities
        )
        self._delay = delay_of(delay)
        give_notices(filter_notices(repair.fitted.schema, "repair"))

    def __repr__(self) -> str:
        return (
            f"AdaptiveProbabilities(delay='{self._delay}': {self._issued:,} issued, "
            f"{len(self._unreported):,} awaiting an outcome)"
        )

    def probability(
        self,
        row: Mapping[str, Any] | None = None,
        *,
        time: Any,
        id: Id | None = None,
        weight: float = 1.0,
        **roles: Any,
    ) -> IssuedProbability:
        """For one forecast: a dict with the fit's columns, or else values by role.

        Classes come in the order of `repair.classes`. Within a model and group, `time` never goes
        back. `id` is your own name for the forecast; the default is a count.
        """
        now, calendar = self._time(time, self._delay)
        weight, rows = _checked_weight(weight), self._repaired_row(row, roles)
        tracks = range(len(self.repair.fitted.schema.tracks))
        static = np.concatenate([rows.repaired.probabilities(track) for track in tracks])
        probs = by_class(static)
        (key,) = rows.usage.census
        give_notices(rows.usage.notices(None))
        with self._lock:
            pending = PendingForecast(self._free_id(id), now, weight, probs)
            self._refuse_going_back(key, now, calendar)
            if key not in self._streams:
                trackers = [BaseRateTracker.at_start(probs.shape[1]) for _ in tracks]
                self._streams[key] = ProbabilityStream(trackers)
            offsets = self._streams[key].issue(pending, self._delay.length)
            self._record(key, pending, calendar)
        return IssuedProbability(pending.id, _as_issued(rescaled(static, offsets), row))

    def report(self, id: Id, outcome: Any) -> None:
        """Give a forecast's outcome as the fit's table had it; None if it will never come.

        Several outcome columns take a dict by their names, or a list in the fit's order. For a fit
        with `prediction`, say whether it was right.
        """
        outcomes = self._read_outcomes(outcome)
        with self._lock:
            key, pending = self._take_unreported(id, "probability")
            self._streams[key].report(pending, outcomes)

    def save(self, path: PathLike) -> None:
        """Write the state, with its repair, as JSON: whole or not at all."""
        from howsure.adaptive.probabilities import saved
        from howsure.repairs.saved.document import RepairDocument
        from howsure.validation.documents import save_document

        repair = RepairDocument.of(self.repair.fitted, self.repair.story)
        with self._lock:
            streams = [
                saved.ProbabilityStreamRecord.of(key, self._streams[key], unreported)
                for key, unreported in self._unreported_by_stream().items()
            ]
            document = saved.LiveProbabilitiesDocument(
                delay=self._delay.amount,
                delay_unit=self._delay.unit,
                calendar=self._calendar,
                issued=self._issued,
                streams=streams,
                repair=repair,
            )
            save_document(path, document.summed())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a saved state. It runs no code, and a damaged file raises `InputError`."""
        from howsure.adaptive.probabilities.saved import WHAT, LiveProbabilitiesDocument
        from howsure.validation.documents import load_document

        saved = load_document(path, LiveProbabilitiesDocument, WHAT)
        repair = Repair(saved.repair.fitted, saved.repair.story.story())
        live = cls(repair, delay=str(Duration(saved.delay, saved.delay_unit)))
        live._calendar, live._issued = saved.calendar, saved.issued
        for stream in saved.streams:
            key = tuple(stream.key)
            live._streams[key], unreported = stream.restored()
            live._unreported |= {pending.id: (key, pending) for pending in unreported}
        return live

    def _read_outcomes(self, outcome: Any) -> Floats:
        """Each track's, as 0 or 1 or the position of a class. They are read as a table's are."""
        schema = self.repair.fitted.schema
        if outcome is None:
            return np.full(len(schema.tracks), np.nan)
        names = self._outcome_names
        outcome = _in_order(outcome, names)
        values = list(outcome) if np.ndim(outcome) else [outcome]
        if len(values) != len(names):
            raise InputError(f"outcome is {outcome!r}. Give one value for each of {quoted(names)}.")
        cells = {name: [value] for name, value in zip(names, values, strict=True)}
        schema = schema.without(*ROLES.keys() - {"outcome"}).with_roles(where=None)
        if schema.roles.positive is not None:
            # A table must show that label somewhere, so a second row has it.
            cells = {name: [_as_label(cells[name][0]), schema.roles.positive] for name in names}
        table = open_table(cells, ReadOptions())
        frame = table.read(column_types(table, schema)).collect()
        return np.array(Cases.of(frame, schema, table.locate).outcomes)[:, 0]


def _as_issued(by_track: Floats, row: Mapping[str, Any] | None) -> Any:
    """Without the axis of tracks if there is one track; and as plain values if a row was given."""
    values = by_track if len(by_track) > 1 else by_track[0]
    return values if row is None and values.ndim else values.tolist()


def _in_order(outcome: Any, names: list[str]) -> Any:
    """Outcomes that are given by name, as a list. Any others stay as they are."""
    is_named_series = hasattr(outcome, "keys") and all(name in outcome for name in names)
    if not (isinstance(outcome, Mapping) or is_named_series):
        return outcome
    if absent := [name for name in names if name not in outcome]:
        raise InputError(
            f"outcome lacks {quoted(absent)}. Give each by name, with None for one that will "
            "never come."
        )
    return [outcome[name] for name in names]


def _as_label(value: Any) -> str | None:
    return canonical_labels(pl.Series([value]))[0]  # type: ignore[no-any-return]


def _checked_weight(given: Any) -> float:
    (weight,) = _numbers(given, "weight", 1)
    if not weight >= 0:
        raise InputError(f"weight is {given!r}. Give a number, 0 or more.")
    return float(weight)


def _listed(roles: dict[str, Any]) -> dict[str, Any]:
    """One forecast's values by role, as arrays of one row."""
    return {
        role: as_one_row(value) if role == "features" else [value] for role, value in roles.items()
    }


def _checked_id(given: object) -> Id:
    if not isinstance(given, str | Integral):
        raise InputError(f"id is {given!r}. Give text or a whole number.")
    return str(given) if isinstance(given, str) else int(given)


def _numbers(given: Any, name: str, count: int) -> Floats:
    """Text is read as a table's cell is."""
    cells = [given] if isinstance(given, str) else given
    if isinstance(cells, list | tuple):
        cells = [number_of(cell, name) if isinstance(cell, str) else cell for cell in cells]
    values = as_floats(cells, name).ravel()
    if len(values) != count or (np.abs(values) > LARGEST).any():
        wanted = "one finite number" if count == 1 else f"{count} finite numbers, one an output"
        raise InputError(f"{name} is {given!r}. Give {wanted}.")
    return values
