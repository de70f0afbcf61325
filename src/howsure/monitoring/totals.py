"""One pass over a log: each rate's totals for every model, output, group and period."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from howsure.auditing.results import ALL_OUTPUTS
from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import Dataset
from howsure.data.groups import Groups, Spans, first_rows
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.limits import MAX_PERIOD_VALUES, MAX_RESULTS
from howsure.maths.types import Floats, Ints
from howsure.monitoring.periods import Periods
from howsure.monitoring.rates import Rate, measure
from howsure.stats.summary import Keyed, Sums, ratio, sum_by
from howsure.stats.terms import Units
from howsure.text import Key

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

    `idle` has the last period in which a series has a row with no forecast.
    """

    series: dict[SeriesName, Series]
    idle: dict[SeriesName, int]
    last: float
    reach: float
    skipped: int
    later: int
    lost: float  # the share of the rows with an outcome that was skipped


def with_moderate_weights(dataset: Dataset) -> Dataset:
    """With the weights centred on 1, so that their squares neither vanish nor overflow."""
    if not dataset.schema.roles.weight or not (powers := dataset.total(_powers_of_two)):
        return dataset
    middle = max((min(powers) + max(powers)) // 2, max(powers) - _MOST_POWER)
    return Dataset(dataset.schema, dataset.batches.map(partial(_rescaled, -middle)))


def _powers_of_two(cases: Cases) -> list[int]:
    assert cases.weights is not None
    given = cases.weights[cases.weights > 0]
    return [math.frexp(end)[1] for end in (given.min(), given.max())] if len(given) else []


def _rescaled(power: int, cases: Cases) -> Cases:
    assert cases.weights is not None
    return replace(cases, weights=np.ldexp(cases.weights, power))


def usual_probabilities(dataset: Dataset) -> Pivots:
    """For each track and event, the mean stated probability, to the digits that a report shows."""
    if not dataset.schema.can(Ability.PROBABILITIES):
        return even_pivots(dataset.schema)
    totals = dataset.total(_stated_totals)
    means = (ratio(total[1:], total[0], 0.5) for total in totals.values())
    return tuple(tuple(map(_two_digits, mean)) for mean in means)


def even_pivots(schema: Schema) -> Pivots:
    return ((0.5,) * (len(schema.spec.labels) + 1),) * len(schema.tracks)


def _two_digits(share: float) -> float:
    return float(f"{share:.2g}") if share < 0.5 else 1 - float(f"{1 - share:.2g}")


def _stated_totals(cases: Cases) -> Sums:
    totals = Sums()
    for track, forecast in enumerate(cases.forecasts):
        present = forecast.present
        weights = np.ones(len(present)) if cases.weights is None else np.nan_to_num(cases.weights)
        weights = weights[present]
        events = forecast[present].events(np.zeros(len(weights)))
        totals[track] = np.array([weights.sum(), *((weights * e.prob).sum() for e in events)])
    return totals


def total_up(dataset: Dataset, periods: Periods, pivots: Pivots, as_of: float = np.inf) -> Totals:
    """Rows after `as_of` are left out."""
    schema, counter = dataset.schema, _Counter(dataset.schema, periods, pivots, as_of)
    found = dataset.total(counter.summarise)
    series: dict[SeriesName, Series] = {}
    idle: dict[SeriesName, int] = {}
    reach = 0.0
    for lane in counter.lanes:
        for key, (_, period) in found.get((lane, "idle"), {}).items():
            own = _named(lane, key, schema)
            for name in (own, own._replace(group=None)):
                idle[name] = int(max(period, idle.get(name, period)))
        if lane in found:
            frame = found[lane].frame()
            starts = periods.starts(frame["period"].to_numpy())
            reach = max(reach, float((frame["last"].to_numpy() - starts).max()))
            series |= _series(frame, lane, tuple(found[lane, "rates"]), schema)
    last = float(max(found["last"])) if series else -np.inf
    # A period with no forecast at all is an outage, which is judged by how long it lasts.
    lost = found["timeless"] + sum(found["lost"].get(period, 0) for period in found["scored"])
    lost /= max(lost + sum(found["scored"].values()), 1)
    return Totals(series, idle, last, reach, found["skipped"], found["later"], lost)


@dataclass(frozen=True, eq=False)
class _Counter:
    schema: Schema
    periods: Periods
    pivots: Pivots
    as_of: float

    @cached_property
    def lanes(self) -> dict[SeriesName, list[int]]:
        """The tracks that are judged together: each alone, or all outputs of a joint band."""
        lanes: dict[SeriesName, list[int]] = {}
        joint = self.schema.joint
        for index, track in enumerate(self.schema.tracks):
            name = SeriesName(track.model, ALL_OUTPUTS if joint else track.output, None)
            lanes.setdefault(name, []).append(index)
        return lanes

    def summarise(self, cases: Cases) -> Sums:
        times = self.periods.times(cases)
        known, later = cases.placed, times > self.as_of
        timed = np.isfinite(times) & ~later
        numbers = np.zeros(len(cases), dtype=np.intp)
        numbers[timed] = self.periods.number(times[timed])
        used, sums = later.copy(), Sums(last=[times.max(where=timed, initial=-np.inf)])
        for lane, tracks in self.lanes.items():
            stated = np.all([cases.forecasts[i].present for i in tracks], axis=0)
            usable = known & ~later & stated
            used |= usable
            if usable.any():
                rows = rows_where(usable)
                own, pivots = cases.tracks(tracks)[rows], self.pivots[tracks[0]]
                sums[lane, "rates"], sums[lane] = _totals(own, times[rows], numbers[rows], pivots)
            if (idle := timed & ~stated).any():
                spans = cases.groups("model", "by")[idle].spans(numbers[idle].astype(np.float64))
                named = bool(self.schema.roles.model)
                sums[lane, "idle"] = Spans({k: s for k, s in spans.items() if k[:named] != (None,)})
        labelled = ~np.isnan(cases.outcomes).all(axis=0) & ~later
        if cases.weights is not None:
            labelled &= cases.weights != 0
        for key, chosen in (("scored", labelled & used), ("lost", labelled & ~used)):
            counts = np.unique_counts(numbers[chosen & timed])
            sums[key] = Sums(zip(*(each.tolist() for each in counts), strict=True))
        timeless = int((labelled & ~timed).sum())
        return sums + Sums(skipped=int((~used).sum()), later=int(later.sum()), timeless=timeless)


def _totals(
    cases: Cases, times: Floats, numbers: Ints, pivots: Sequence[float]
) -> tuple[Counter[Rate], Keyed]:
    """The rates that are watched, in order, and a row of sums for each model, group and period."""
    groups = cases.groups("model", "by")
    first = first_rows(
        pl.DataFrame({"group": groups.codes, "period": numbers}), ["group", "period"]
    )
    leads = first == np.arange(len(first))
    stratum, firsts = (np.cumsum(leads) - 1)[first], np.flatnonzero(leads)

    missing = np.isnan(cases.outcomes).any(axis=0)
    every = np.ones(len(cases)) if cases.weights is None else cases.weights
    units = Units.of(len(firsts), stratum, np.where(missing, 0.0, every), cases.case_ids)
    unknown = units.reweighted(np.where(missing, every, 0.0))
    filled = replace(cases, outcomes=tuple(np.where(missing, 0.0, y) for y in cases.outcomes))
    rows, missing_rows = (
        sum_by(stratum[chosen], None, len(firsts)) for chosen in (~missing, missing)
    )
    columns = [rows, missing_rows, units.totals(None), unknown.totals(None)]
    rates: Counter[Rate] = Counter()
    for rate, term in measure(filled, pivots):
        if not rates:
            columns += [unknown.expected_totals(term), units.squared_weights]
        rates[rate] += 1
        met = [units.totals(side.value) for side in term.sides]
        columns += [units.expected_totals(term), met[0], met[-1], units.null_variance(term)]

    last = np.full(len(firsts), -np.inf)
    np.maximum.at(last, stratum, times)
    keys = groups[firsts].labels().to_dict() | {"period": numbers[firsts]}
    sums = {f"sum{index}": values.ravel() for index, values in enumerate(columns)}
    frame = pl.DataFrame(keys | {"last": last} | sums)
    return rates, _Bounded((frame,), tuple(keys), (("last", "max"), *((s, "sum") for s in sums)))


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


def _series(
    frame: pl.DataFrame, lane: SeriesName, rates: tuple[Rate, ...], schema: Schema
) -> dict[SeriesName, Series]:
    """From a frame of labels, period, last time and sums: each model's whole, then its groups."""
    labels, numbers = frame.columns[: frame.columns.index("period")], frame["period"].to_numpy()
    totals = frame.drop(*labels, "period", "last").to_numpy(order="c")
    series = {}
    for key, rows in Groups.of(frame, labels[: bool(schema.roles.model)]).rows().items():
        own, position = np.unique(numbers[rows], return_inverse=True)
        whole = np.array([np.bincount(position, column) for column in totals[rows].T], float).T
        series[_named(lane, key, schema)] = Series.of(rates, own, whole)
    groups = Groups.of(frame, labels).rows() if schema.roles.by else {}
    if len(groups) > MAX_RESULTS:
        raise InputError(
            f"Groups × models comes to {len(groups):,}; the limit is {MAX_RESULTS:,}. Use coarser "
            "groups, or watch a part at a time with --where."
        )
    for key, rows in groups.items():
        series[_named(lane, key, schema)] = Series.of(rates, numbers[rows], totals[rows])
    return series


def _named(lane: SeriesName, key: Key, schema: Schema) -> SeriesName:
    """`key` has the model, if that is a column, and then any group."""
    model, group = (key[0], key[1:]) if schema.roles.model else (lane.model, key)
    return SeriesName(model, lane.output, group or None)
