"""One forecaster's past rows, with everything that places them among the evidence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from howsure.auditing.placing import numbered
from howsure.auditing.plan import no_usable_rows, placed, refuse_too_many, times_of
from howsure.data.cases import Batch, keys_of
from howsure.data.dataset import Rows as TableRows
from howsure.data.groups import Groups, runs, tracks_of
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Forecast
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.sample import Limits, Rows, Sample
from howsure.tables.batches import ROW
from howsure.text import Key

_PER_ROW = ("rows", "weights", "case", "cluster", "time", "group", "place")


@dataclass(frozen=True, eq=False)
class History:
    """`forecasts`, `outcomes` and `limits` follow its outputs; a row may lack some of them.

    `rows` are positions in the batch, and `group` positions in `groups`. Once the rows have been
    put in order, `place` is the share of them that come before each row's unit of evidence.
    """

    model: str | None
    forecasts: tuple[Forecast, ...]
    outcomes: tuple[Floats, ...]
    limits: tuple[Limits, ...]
    complete: bool
    rows: Ints
    weights: Floats | None = None
    case: Ints | None = None
    cluster: Ints | None = None
    time: Floats | None = None
    group: Ints | None = None
    groups: tuple[Key, ...] = ()
    place: Floats | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Rows) -> "History":
        columns = {name: getattr(self, name) for name in _PER_ROW}
        return replace(
            self,
            forecasts=tuple(forecast[rows] for forecast in self.forecasts),
            outcomes=tuple(outcome[rows] for outcome in self.outcomes),
            **{name: column[rows] for name, column in columns.items() if column is not None},
        )

    @property
    def independent(self) -> bool:
        """Whether its cases can be taken as exchangeable, so that a conformal rank is exact."""
        return self.time is None and self.cluster is None and self.weights is None

    def usable(self, output: int) -> Bools | slice:
        return slice(None) if self.complete else _usable(self, output)

    @cached_property
    def samples(self) -> tuple[Sample[Any], ...]:
        return tuple(self.sample(i, self.usable(i)) for i in range(len(self.forecasts)))

    def sample(self, output: int, rows: Rows) -> Sample[Any]:
        sample = Sample(
            self.forecasts[output],
            self.outcomes[output],
            self.weights,
            self.case,
            self.limits[output],
        )
        sample = sample if isinstance(rows, slice) else sample[rows]
        if sample.case is None:
            return sample
        _, case, copies = np.unique(sample.case, return_inverse=True, return_counts=True)
        weights = 1.0 if sample.weights is None else sample.weights
        return replace(sample, weights=weights / copies[case])

    def by_group(self) -> Iterator[tuple[Key, "History"]]:
        if self.group is None:
            return
        order, edges = runs(self.group, len(self.groups))
        ordered = self[order]
        for key, (start, end) in zip(self.groups, edges, strict=True):
            if end > start:
                yield key, ordered[start:end]


def histories(batch: Batch, rows: TableRows, limits: tuple[Limits, ...]) -> Iterator[History]:
    """Each forecaster's rows that have a forecast, an outcome and a place among the evidence."""
    frame, schema = batch.frame, rows.schema
    for index in range(len(schema.tracks)):
        _refuse_outside(batch, rows, index, limits[index])
    known = placed(frame, rows.case)
    case = numbered(frame, rows.case) if rows.case else None
    cluster = numbered(frame, ["cluster"]) if schema.roles.cluster else None
    time = times_of(frame) if schema.roles.time else None
    group, groups = _groups(batch, schema)
    found = False
    for model, own in _forecasters(batch, schema).items():
        tracks = tracks_of(schema, model)
        forecasts = tuple(batch.forecasts[index] for index in tracks)
        outcomes = tuple(batch.outcomes[index] for index in tracks)
        history = History(
            model,
            forecasts,
            outcomes,
            tuple(limits[index] for index in tracks),
            False,
            np.arange(frame.height),
            *(batch.weights, case, cluster, time, group, groups),
        )
        history = history if isinstance(own, slice) else history[own]
        usable = np.array([known[own] & _usable(history, i) for i in range(len(tracks))])
        if not usable.any(axis=1).all():
            if schema.roles.model:
                continue
            some = usable.any() and schema.tracks[tracks[int(usable.any(axis=1).argmin())]].outcome
            roles = replace(schema.roles, outcome=some or schema.roles.outcome)
            raise no_usable_rows(replace(schema, roles=roles), model)
        kept = np.asarray(usable.any(axis=0))
        history = history if kept.all() else history[kept]
        copied = history.case is not None and np.bincount(history.case).max() > 1
        complete = bool((usable == kept).all())
        found = True
        yield replace(history, complete=complete, case=history.case if copied else None)
    if not found:
        raise no_usable_rows(schema)


def _usable(history: History, output: int) -> Bools:
    return history.forecasts[output].present & ~np.isnan(history.outcomes[output])


def _forecasters(batch: Batch, schema: Schema) -> dict[str | None, Ints | slice]:
    if not schema.roles.model:
        return dict.fromkeys((track.model for track in schema.tracks), slice(None))
    found = Groups.of(batch.frame, ["model"]).rows()
    found.pop((None,), None)
    refuse_too_many(schema, "model", len(found))
    return {model: rows for (model,), rows in found.items()}


def _groups(batch: Batch, schema: Schema) -> tuple[Ints | None, tuple[Key, ...]]:
    if not schema.roles.by:
        return None, ()
    keys, codes = Groups.of(batch.frame, keys_of(schema, "by"))
    refuse_too_many(schema, "by", len(keys))
    return codes, tuple(keys)


def _refuse_outside(batch: Batch, rows: TableRows, index: int, limits: Limits) -> None:
    if not limits.finite:
        return
    outcome = batch.outcomes[index]
    for name, limit, beyond in (
        ("below --floor", limits.floor, outcome < limits.floor),
        ("above --ceiling", limits.ceiling, outcome > limits.ceiling),
    ):
        if len(at_fault := np.flatnonzero(beyond)[:3]):
            raise InputError(
                f"The column {rows.schema.tracks[index].outcome[0]!r} holds "
                f"{', '.join(f'{value:.10g}' for value in outcome[at_fault])} in "
                f"{rows.locate(batch.frame[ROW].gather(at_fault).to_list())}, {name} {limit:g}. "
                "Correct the limit, or leave these rows out with --where."
            )
