"""One pass over a log: each term's totals for every model, output, group and period."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from howsure.auditing.placing import rows_where
from howsure.auditing.plan import placed
from howsure.auditing.results import ALL_OUTPUTS
from howsure.data.cases import Batch, keys_of
from howsure.data.dataset import Rows
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Forecast, ProbabilityForecast
from howsure.limits import MAX_PERIOD_VALUES, MAX_RESULTS
from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring.periods import Periods
from howsure.monitoring.rates import Measured, Rate, measure, measure_jointly
from howsure.stats.summary import Keyed, Sums, ratio, sum_by
from howsure.tables.batches import Batches

_COUNTS = ("rows", "missing", "weight", "missing_weight", "missing_stated", "squares")
_PER_TERM = ("stated", "strict", "inclusive", "noise")
_MOST_POWER = 460  # of two: the square of a sum of such weights is still finite

Pivots = tuple[tuple[float, ...], ...]


class SeriesName(NamedTuple):
    model: str | None
    output: str | None
    group: tuple[str | None, ...] | None


@dataclass(frozen=True, eq=False)
class Series:
    """The totals of one model, output and group, for each period in which it has rows.

    `rows` have an outcome and `missing` ones do not. `missing_stated` is the leading term's stated
    total in the latter. `squares` sums each case's squared weight, and `noise` is the variance
    that independent cases would give a total. The last four are (periods, terms).
    """

    terms: tuple[Rate, ...]
    numbers: Ints
    rows: Floats
    missing: Floats
    weight: Floats
    missing_weight: Floats
    missing_stated: Floats
    squares: Floats
    stated: Floats
    strict: Floats
    inclusive: Floats
    noise: Floats

    @classmethod
    def of(cls, terms: tuple[Rate, ...], numbers: Ints, totals: Floats) -> Self:
        per_term = totals[:, len(_COUNTS) :].reshape(len(totals), len(terms), len(_PER_TERM))
        return cls(terms, numbers, *totals.T[: len(_COUNTS)], *per_term.transpose(2, 0, 1))

    def __getitem__(self, periods: object) -> "Series":
        arrays = list(vars(self).values())[1:]
        return Series(self.terms, *(array[periods] for array in arrays))

    def rate(self, totals: Floats) -> Floats:
        return ratio(totals, self.weight[:, None], np.nan)


@dataclass(frozen=True, eq=False)
class Totals:
    """`reach` is the furthest that any row lies into its period; `last`, any row's latest time.

    `idle` has the last period in which a stream has a row with no forecast.
    """

    streams: dict[SeriesName, Series]
    idle: dict[SeriesName, int]
    last: float
    reach: float
    skipped: int
    later: int
    lost: float  # the share of the rows with an outcome that was skipped


def _batches(rows: Rows) -> Batches[Batch]:
    """With the weights centred on 1, so that their squares neither vanish nor overflow."""
    batches = rows.batches()
    if not rows.schema.roles.weight or not (powers := batches.total(_powers_of_two)):
        return batches
    middle = max((min(powers) + max(powers)) // 2, max(powers) - _MOST_POWER)
    return batches.map(partial(_rescaled, -middle))


def _powers_of_two(batch: Batch) -> list[int]:
    assert batch.weights is not None
    given = batch.weights[batch.weights > 0]
    return [math.frexp(end)[1] for end in (given.min(), given.max())] if len(given) else []


def _rescaled(power: int, batch: Batch) -> Batch:
    assert batch.weights is not None
    return replace(batch, weights=np.ldexp(batch.weights, power))


def usual_probabilities(rows: Rows) -> Pivots:
    """For each track and event, the mean stated probability, to the digits that a report shows."""
    if not isinstance(rows.schema.blank(), ProbabilityForecast):
        return even_pivots(rows.schema)
    totals = _batches(rows).total(_stated_totals)
    means = (ratio(total[1:], total[0], 0.5) for total in totals.values())
    return tuple(tuple(map(_two_digits, mean)) for mean in means)


def even_pivots(schema: Schema) -> Pivots:
    return ((0.5,) * (len(schema.spec.labels) + 1),) * len(schema.tracks)


def _two_digits(share: float) -> float:
    return float(f"{share:.2g}") if share < 0.5 else 1 - float(f"{1 - share:.2g}")


def _stated_totals(batch: Batch) -> Sums:
    totals = Sums()
    for track, forecast in enumerate(batch.forecasts):
        assert isinstance(forecast, ProbabilityForecast)
        present = forecast.present
        weights = np.ones(len(present)) if batch.weights is None else np.nan_to_num(batch.weights)
        weights = weights[present]
        events = forecast[present].events(np.zeros(len(weights)))
        totals[track] = np.array([weights.sum(), *((weights * e.prob).sum() for e in events)])
    return totals


def tally(rows: Rows, periods: Periods, pivots: Pivots, as_of: float = np.inf) -> Totals:
    """Rows after `as_of` are left out."""
    counter = _Counter(rows.schema, rows.case, periods, pivots, as_of)
    found = _batches(rows).total(counter.summarise)
    streams: dict[SeriesName, Series] = {}
    idle: dict[SeriesName, int] = {}
    reach = 0.0
    for name, tracks in counter.lanes.items():
        if (name, "idle") in found:
            idle |= _last_periods(found[name, "idle"].frame(), name, rows.schema)
        if name in found:
            frame = found[name].frame()
            starts = periods.starts(frame["period"].to_numpy())
            reach = max(reach, float((frame["last"].to_numpy() - starts).max()))
            streams |= _streams(frame.drop("last"), name, counter.terms(tracks), rows.schema)
    last = float(max(found["last"])) if streams else -np.inf
    # A period with no forecast at all is an outage, which is judged by how long it lasts.
    lost = found["timeless"] + sum(found["lost"].get(period, 0) for period in found["scored"])
    lost /= max(lost + sum(found["scored"].values()), 1)
    return Totals(streams, idle, last, reach, found["skipped"], found["later"], lost)


@dataclass(frozen=True, eq=False)
class _Counter:
    schema: Schema
    case: tuple[str, ...]
    periods: Periods
    pivots: Pivots
    as_of: float

    @cached_property
    def lanes(self) -> dict[SeriesName, list[int]]:
        """The tracks that are judged together: each alone, or all outputs of a joint band."""
        schema = self.schema
        joint = schema.roles.joint and len(schema.outputs) > 1
        lanes: dict[SeriesName, list[int]] = {}
        for index, track in enumerate(schema.tracks):
            name = SeriesName(track.model, ALL_OUTPUTS if joint else track.output, None)
            lanes.setdefault(name, []).append(index)
        return lanes

    def terms(self, tracks: list[int]) -> tuple[Rate, ...]:
        blank = [(self.schema.blank(), np.empty(0))] * len(tracks)
        return tuple(measured.term for measured in self._measure(tracks, blank))

    def _measure(
        self, tracks: list[int], outputs: list[tuple[Forecast, Floats]]
    ) -> Iterator[Measured]:
        level = self.schema.level
        if len(tracks) > 1:
            return measure_jointly(outputs, level)
        return measure(outputs[0][0], outputs[0][1], level, self.pivots[tracks[0]])

    def summarise(self, batch: Batch) -> Sums:
        times = self.periods.times(batch.frame, self.case)
        known, later = placed(batch.frame, self.case), times > self.as_of
        timed = np.isfinite(times) & ~later
        used, summary = later.copy(), Sums(last=[times.max(where=timed, initial=-np.inf)])
        for name, tracks in self.lanes.items():
            stated = np.all([batch.forecasts[i].present for i in tracks], axis=0)
            usable = known & ~later & stated
            used |= usable
            if usable.any():
                summary[name] = self._totals(batch, tracks, usable, times)
            if (idle := timed & ~stated).any():
                summary[name, "idle"] = self._latest(batch.frame.filter(idle), times[idle])
        labelled = ~np.isnan(batch.outcomes).all(axis=0) & ~later
        if batch.weights is not None:
            labelled &= batch.weights != 0
        for key, rows in (("scored", labelled & used), ("lost", labelled & ~used)):
            numbers = np.unique_counts(self.periods.number(times[rows & timed]))
            summary[key] = Sums(zip(*(each.tolist() for each in numbers), strict=True))
        summary["timeless"] = int((labelled & ~timed).sum())
        return summary + Sums(skipped=int((~used).sum()), later=int(later.sum()))

    def _latest(self, frame: pl.DataFrame, times: Floats) -> Keyed:
        if not self.schema.roles.model:
            frame = frame.with_columns(model=pl.lit(""))
        keys = ["model", *keys_of(self.schema, "by")]
        frame = frame.select(keys).with_columns(period=self.periods.number(times))
        return Keyed.of(frame.drop_nulls("model").group_by(keys).max(), keys, period="max")

    def _totals(self, batch: Batch, tracks: list[int], usable: Bools, times: Floats) -> Keyed:
        schema, chosen = self.schema, rows_where(usable)
        keys = ["model"] * bool(schema.roles.model) + keys_of(schema, "by") + ["period"]
        frame = batch.frame.filter(usable).with_columns(period=self.periods.number(times[chosen]))
        cell, firsts = _numbered(frame, keys)
        by_case = _CaseSums.of(frame, [*keys, *self.case] if self.case else [], cell)

        outcomes = [batch.outcomes[track][chosen] for track in tracks]
        missing = np.isnan(outcomes).any(axis=0)
        every = np.ones(len(cell)) if batch.weights is None else batch.weights[chosen]
        weights = np.where(missing, 0.0, every)

        def total(values: Floats | None) -> Floats:
            return sum_by(cell, values, len(firsts))

        weight, squares, unknown = total(weights), by_case.squared(weights), every - weights
        missing_rows, missing_stated = total(np.where(missing, 1.0, 0.0)), None
        columns = []
        outputs = [
            (batch.forecasts[track][chosen], np.where(missing, 0.0, outcome))
            for track, outcome in zip(tracks, outcomes, strict=True)
        ]
        for _, stated, strict, inclusive in self._measure(tracks, outputs):
            if missing_stated is None:
                missing_stated = total(unknown * stated)
            if isinstance(stated, float):
                expected, noise = weight * stated, squares * stated * (1 - stated)
            else:
                expected = total(weights * stated)
                noise = by_case.squared(weights * np.sqrt(np.maximum(stated * (1 - stated), 0)))
            met = total(weights * strict)
            columns += [expected, met, met if inclusive is None else total(weights * inclusive)]
            columns.append(noise)
        counts = [total(None) - missing_rows, missing_rows, weight, total(unknown), missing_stated]
        sums = {f"sum{i}": values for i, values in enumerate([*counts, squares, *columns])}
        last = np.full(len(firsts), -np.inf)
        np.maximum.at(last, cell, times[chosen])
        totals = frame.select(keys)[firsts].with_columns(last=last, **sums)
        return _Bounded((totals,), tuple(keys), (("last", "max"), *((s, "sum") for s in sums)))


class _Bounded(Keyed):
    """Refuses to grow past what memory can hold."""

    def __add__(self, other: Keyed) -> "_Bounded":
        total = super().__add__(other)
        cells = max(total.pieces[0].height, other.pieces[0].height)
        if cells * total.pieces[0].width > MAX_PERIOD_VALUES:
            raise InputError(
                f"Periods × groups × models × watched rates comes to over {MAX_PERIOD_VALUES:,} "
                "figures, which is the limit. Lengthen --every, or use coarser groups."
            )
        return _Bounded(total.pieces, total.keys, total.merges)


class _CaseSums(NamedTuple):
    """Copies of one case are one piece of evidence, so they add before they are squared."""

    case: Ints | None
    cell: Ints

    @classmethod
    def of(cls, frame: pl.DataFrame, keys: list[str], cell: Ints) -> "_CaseSums":
        if not keys:
            return cls(None, cell)
        case, firsts = _numbered(frame, list(dict.fromkeys(keys)))
        return cls(case, cell[firsts])

    def squared(self, values: Floats) -> Floats:
        sums = values if self.case is None else np.bincount(self.case, values)
        return np.bincount(self.cell, sums * sums).astype(np.float64, copy=False)


def _numbered(frame: pl.DataFrame, keys: Sequence[str]) -> tuple[Ints, Ints]:
    """A number for each row's keys, in order of appearance, and each number's first row."""
    rows = frame.select(keys).with_row_index("position")
    first = rows.select(pl.col("position").first().over(keys)).to_series().to_numpy()
    leads = first == np.arange(len(first))
    return (np.cumsum(leads) - 1)[first], np.flatnonzero(leads)


def _streams(
    frame: pl.DataFrame, lane: SeriesName, terms: tuple[Rate, ...], schema: Schema
) -> dict[SeriesName, Series]:
    """From a frame sorted by model, group and period: each model's whole, then its groups."""
    models, groups = ["model"] * bool(schema.roles.model), keys_of(schema, "by")
    numbers = frame["period"].to_numpy()
    totals = frame.drop(*models, *groups, "period").to_numpy(order="c")
    streams = {}
    for labels, run in _runs(frame, models):
        own, position = np.unique(numbers[run], return_inverse=True)
        whole = np.array([np.bincount(position, column) for column in totals[run].T], float).T
        streams[lane._replace(model=labels[0] if models else lane.model)] = Series.of(
            terms, own, whole
        )
    for labels, run in _runs(frame, models + groups) if groups else ():
        name = SeriesName(labels[0] if models else lane.model, lane.output, labels[len(models) :])
        streams[name] = Series.of(terms, numbers[run], totals[run])
    return streams


def _last_periods(frame: pl.DataFrame, lane: SeriesName, schema: Schema) -> dict[SeriesName, int]:
    found: dict[SeriesName, int] = {}
    for model, *group, period in frame.sort("period").rows():
        whole = lane._replace(model=model) if schema.roles.model else lane
        found[whole] = found[whole._replace(group=tuple(group) or None)] = period
    return found


def _runs(frame: pl.DataFrame, keys: list[str]) -> list[tuple[tuple[str | None, ...], slice]]:
    if not keys:
        return [((), slice(None))]
    _, firsts = _numbered(frame, keys)
    if len(firsts) > MAX_RESULTS:
        raise InputError(
            f"Groups × models comes to {len(firsts):,}; the limit is {MAX_RESULTS:,}. Use coarser "
            "groups, or watch a part at a time with --where."
        )
    runs = map(slice, firsts, [*firsts[1:], frame.height])
    return list(zip(frame.select(keys)[firsts].rows(), runs, strict=True))
