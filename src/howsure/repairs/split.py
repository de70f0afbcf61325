"""Each forecaster's cases, put in one order whose end is held out.

The order is that of time, or else a shuffle of whole clusters, cases or rows. It comes from the
rows' values alone, so it is the same whatever their order, their units or their labels.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import no_usable_rows, refuse_too_many
from howsure.maths.empirical import fractional_ranks, fractional_ranks_of_codes
from howsure.maths.regression.smooth_errors import MANY_OUTPUTS
from howsure.maths.types import Bools, Floats, Ints, Rows

_FEWEST_UNITS = 3
# Rows that share a cluster or a moment can count as one, and fewer set no reliable threshold.
FEWEST_TO_PROMISE = 30
_TELLING_FEATURES = 30  # rows that agree on so many are taken as interchangeable
# With this many rows, half of them fit a step well, and the thresholds gain from the rest.
_HALVED_FROM_ROWS = 6_000


@dataclass(frozen=True, eq=False)
class Training:
    """One forecaster's cases. Each row is `complete`, or else may lack some of the outputs.

    `copied` says whether any case has several rows. Once the rows have been put in order, `place`
    is the share of them that come before each row's unit of evidence.
    """

    model: str | None
    cases: Cases
    complete: bool
    copied: bool
    place: Floats | None = None

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, rows: Rows) -> "Training":
        place = None if self.place is None else self.place[rows]
        return Training(self.model, self.cases[rows], self.complete, self.copied, place)

    @property
    def case(self) -> Ints | None:
        return self.cases.case_ids if self.copied else None

    @property
    def independent(self) -> bool:
        """Whether its cases can be taken as exchangeable, so that a conformal rank is exact."""
        return not self.cases.schema.keys("time", "cluster", "weight")

    @property
    def held_out(self) -> Bools:
        """The last third, or half with many rows or outputs; whole units, and at least one."""
        assert self.place is not None
        many = len(self) >= _HALVED_FROM_ROWS or len(self.cases.outcomes) >= MANY_OUTPUTS
        return self.place >= min(1 / 2 if many else 2 / 3, self.place.max())

    def alone(self) -> "Training":
        """With each row's place among these rows only."""
        return self if self.place is None else replace(self, place=fractional_ranks(self.place))

    def usable(self, output: int) -> Bools | slice:
        return slice(None) if self.complete else _usable(self.cases, output)

    @cached_property
    def outputs(self) -> tuple[Cases, ...]:
        """For each output, the rows that have its forecast and its outcome."""
        return tuple(self.output(i, self.usable(i)) for i in range(len(self.cases.outcomes)))

    def output(self, output: int, rows: Rows) -> Cases:
        own = self.cases.tracks([output])[rows]
        if own.schema.case_keys and not self.copied:
            return replace(own, schema=replace(own.schema, case_keys=()))
        return own.each_case_once()


def trainings(cases: Cases) -> Iterator[Training]:
    """Each forecaster's rows that have a forecast, an outcome and a place among the evidence."""
    schema, found = cases.schema, False
    if schema.roles.by:
        refuse_too_many(schema, "by", len(cases.groups("by").keys))
    for model, rows in _forecasters(cases).items():
        own = cases.tracks(schema.tracks_of(model))[rows]
        usable = np.array([_usable(own, index) for index in range(len(own.outcomes))]) & own.placed
        if not usable.any(axis=1).all():
            if schema.roles.model:
                continue
            lacking = own.schema.tracks[int(usable.any(axis=1).argmin())].outcome
            raise no_usable_rows(
                schema.with_roles(outcome=lacking) if usable.any() else schema, model
            )
        kept = np.asarray(usable.any(axis=0))
        own, found = own[rows_where(kept)], True
        copied = own.case_ids is not None and bool(np.bincount(own.case_ids).max() > 1)
        yield Training(model, own, bool((usable == kept).all()), copied)
    if not found:
        raise no_usable_rows(schema)


def _usable(cases: Cases, output: int) -> Bools:
    return np.asarray(cases.forecasts[output].present & ~np.isnan(cases.outcomes[output]))


def _forecasters(cases: Cases) -> dict[str | None, Ints | slice]:
    if not cases.schema.roles.model:
        return dict.fromkeys((track.model for track in cases.schema.tracks), slice(None))
    found = cases.groups("model").rows()
    found.pop((None,), None)
    refuse_too_many(cases.schema, "model", len(found))
    return {model: rows for (model,), rows in found.items()}


def ordered(training: Training) -> Training:
    """The training with each row's `place`."""
    if follows_time(training):
        return replace(training, place=fractional_ranks(_times(training)))
    order = _by_value(training)
    position = np.empty(len(training), dtype=np.intp)
    position[order] = np.arange(len(training))
    unit = position
    for ids in (training.cases.cluster_ids, training.case):
        if ids is not None:
            _, first, own = np.unique(ids[order], return_index=True, return_inverse=True)
            if len(first) >= _FEWEST_UNITS or ids is training.case:
                unit = np.argsort(np.argsort(first))[own][position]
                break
    shuffled = np.random.default_rng(_seed(training)).permutation(int(unit.max()) + 1)
    return replace(training, place=fractional_ranks_of_codes(shuffled[unit]))


def follows_time(training: Training) -> bool:
    return training.cases.times is not None and len(np.unique(_times(training))) >= _FEWEST_UNITS


def _times(training: Training) -> Floats:
    """A case stays whole, at its last time. So does a cluster, unless clusters span the time."""
    time = training.cases.times
    assert time is not None
    if training.cases.cluster_ids is not None:
        last, first = (
            _last(time, training.cases.cluster_ids),
            -_last(-time, training.cases.cluster_ids),
        )
        if np.mean(last - first) < np.ptp(time) / 4:
            return last
    if training.case is not None:
        last = _last(time, training.case)
        if np.mean(last - time) < np.ptp(time) / 4:
            return last
    return time


def _last(time: Floats, ids: Ints) -> Floats:
    last = np.full(int(ids.max()) + 1, -np.inf)
    np.maximum.at(last, ids, time)
    return last[ids]


def _columns(training: Training) -> list[Floats]:
    arrays = [array for forecast in training.cases.forecasts for array in forecast.arrays.values()]
    return [array.reshape(len(array), -1) for array in arrays if array.dtype == np.float64]


def _by_value(training: Training) -> Ints:
    """An order of the rows in which only interchangeable ones can swap."""
    columns = _columns(training)
    leading = columns[0][:, 0]
    order = np.argsort(leading)
    if (np.diff(leading[order]) > 0).all():
        return order
    keys = [leading, *training.cases.outcomes]
    for block in columns:
        keys += list(block.T[:8])
        if block.shape[1] > 8:
            keys.append(np.einsum("ij,j->i", block, np.sqrt(np.arange(2.0, block.shape[1] + 2))))
    keys += [key for key in (training.cases.weights, training.cases.times) if key is not None]
    if training.cases.schema.features:
        keys += list(training.cases.features.T[:_TELLING_FEATURES])
    order = np.lexsort(keys[::-1])
    group = training.cases.groups("by").codes if training.cases.schema.roles.by else None
    labelled = [
        ids for ids in (training.cases.cluster_ids, training.case, group) if ids is not None
    ]
    if not labelled:
        return order
    # Equal rows in different clusters are told apart by what else their clusters hold.
    changes = np.zeros(len(training), dtype=bool)
    for key in keys:
        ordered = key[order]
        changes[1:] |= (ordered[1:] != ordered[:-1]) & ~np.isnan(ordered[:-1])
        changes[1:] |= np.isnan(ordered[1:]) != np.isnan(ordered[:-1])
    value = np.empty(len(training), dtype=np.intp)
    value[order] = np.cumsum(changes)
    marks = np.random.default_rng(0).integers(2**30, size=value.max() + 1)[value]
    company = [np.bincount(ids, marks)[ids] for ids in labelled]
    return np.lexsort([*labelled[::-1], *company[::-1], value])


def _seed(training: Training) -> list[int]:
    """It differs between data sets: one fixed shuffle of sorted rows would favour some ranks."""
    seed = [len(training)]
    for values in (_columns(training)[0][:, 0], training.cases.outcomes[0]):
        values = np.sort(values[~np.isnan(values)])
        span = values[-1] - values[0] if len(values) else 0
        # An irrational factor keeps simple ratios, which counts give, off the rounding's edges.
        seed.append(int(np.mean(values - values[0]) / span * 1000 * np.pi) if span else 0)
    return seed


def evenly(place: Floats, rows: int) -> Bools | slice:
    """About so many rows, as whole units spread over the order; never under 100 units."""
    if len(place) <= rows:
        return slice(None)
    unit = np.unique(place, return_inverse=True)[1]
    share = max(rows / len(place), 100 / (unit.max() + 1))
    # Steps of the golden ratio fall in with no weekly or daily cycle.
    return np.asarray(unit * 0.6180339887498949 % 1 < share)
