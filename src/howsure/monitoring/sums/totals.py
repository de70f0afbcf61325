"""One pass over a log: each rate's totals for every model, output, group and period."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from howsure.auditing.results import ALL_OUTPUTS
from howsure.common.limits import MAX_RESULTS
from howsure.common.text import Key
from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import Dataset
from howsure.data.groups import Spans
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats, Ints
from howsure.monitoring.periods import Periods
from howsure.monitoring.rates import MISSING, Measurement, WatchedRate, measure
from howsure.monitoring.sums.cells import Cells, CellTotals
from howsure.monitoring.sums.ranges import BINS, RANGES, binned, range_rates, ranged
from howsure.monitoring.sums.reference_bins import Landmarks
from howsure.stats.rounding import RoundingSums
from howsure.stats.sums import Sums, ratio, sum_by
from howsure.stats.units import Units

_COUNTS = ("rows", "missing", "weight", "missing_weight", "missing_stated", "squares")
_PER_TERM = ("stated", "strict", "inclusive", "noise")
_MOST_POWER = 460  # of two: the square of a sum of such weights is still finite


class SeriesName(NamedTuple):
    model: str | None
    output: str | None
    group: tuple[str | None, ...] | None


@dataclass(frozen=True, eq=False)
class Series:
    """The totals of one model, output and group, for each period in which it has rows.

    `rows` have an outcome and `missing` ones do not. `missing_stated` is the leading term's stated
    total in the latter. `squares` sums each case's squared weight, and `noise` is the variance
    that independent cases would give a total. The last five are (periods, terms), and `base` is the
    weight of the rows that a term is about. The last term is the share of missing outcomes.
    """

    terms: tuple[WatchedRate, ...]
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
    base: Floats

    @classmethod
    def of(cls, terms: tuple[WatchedRate, ...], numbers: Ints, totals: Floats) -> Self:
        """From the counts, the squares of all cases, then each term's sums, with any own base."""
        counts = totals.T[: len(_COUNTS)]
        _, _, weight, lacking, _, _ = counts
        sums = np.empty((len(_PER_TERM) + 1, len(totals), len(terms) + 1))
        sums[-1], column = weight[:, None], len(_COUNTS) + 1
        for index, term in enumerate(terms):
            width = len(_PER_TERM) + term.scope.partial
            sums[:width, :, index] = totals.T[column : column + width]
            column += width
        sums[:, :, -1] = 0 * weight, lacking, lacking, totals[:, len(_COUNTS)], weight + lacking
        return cls((*terms, MISSING), numbers, *counts, *sums)

    def __getitem__(self, periods: object) -> "Series":
        arrays = list(vars(self).values())[1:]
        return Series(self.terms, *(array[periods] for array in arrays))

    def rate(self, totals: Floats) -> Floats:
        return ratio(totals, self.base, np.nan)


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
    last_outcome: Floats  # each track's latest time with an outcome
    marks: Sequence[Landmarks]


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


def total_up(
    dataset: Dataset, periods: Periods, marks: Sequence[Landmarks], as_of: float = np.inf
) -> Totals:
    """`marks` has each track's landmarks. Rows after `as_of` are left out.

    The same pass shows to what step the outcomes are recorded. It is run again only where that is
    not the step of the landmarks.
    """
    counter = _Counter(dataset.schema, periods, marks, as_of)
    sums = dataset.total(counter.summarise)
    summaries = (sums.get((track, "rounding")) for track in range(len(marks)))
    steps = [summary.step() if summary else 0.0 for summary in summaries]
    if steps != [landmarks.step for landmarks in marks]:
        marks = [replace(old, step=step) for old, step in zip(marks, steps, strict=True)]
        counter = replace(counter, marks=marks)
        sums = dataset.total(counter.summarise)
    return _as_totals(sums, counter)


def series_of(
    dataset: Dataset, periods: Periods, marks: Sequence[Landmarks], as_of: float
) -> dict[SeriesName, Series]:
    """The series alone, by the landmarks as they are."""
    counter = _Counter(dataset.schema, periods, marks, as_of)
    return _as_totals(dataset.total(counter.summarise), counter).series


def _as_totals(found: Sums, counter: "_Counter") -> Totals:
    schema, periods, marks = counter.schema, counter.periods, counter.marks
    series: dict[SeriesName, Series] = {}
    idle: dict[SeriesName, int] = {}
    reach = 0.0
    for lane, tracks in counter.lanes.items():
        for key, (_, period) in found.get((lane, "idle"), {}).items():
            own = series_name(lane, key, schema)
            for name in (own, own._replace(group=None)):
                idle[name] = int(max(period, idle.get(name, period)))
        if lane in found:
            for piece in found[lane].pieces:
                reach = max(reach, float((piece.last - periods.starts(piece.numbers)).max()))
            rates, ranges = tuple(found[lane, "rates"]), found.get((lane, "ranges"))
            series |= _wholes(found[lane], ranges, lane, rates, marks[tracks[0]], schema)
            series |= _groups(found[lane], lane, rates, schema)
    last = float(max(found["last"])) if series else -np.inf
    # A period with no forecast at all is an outage, which is judged by how long it lasts.
    lost = found["timeless"] + sum(found["lost"].get(period, 0) for period in found["scored"])
    lost /= max(lost + sum(found["scored"].values()), 1)
    last_outcome = np.max(found["last outcome"], axis=0)
    skipped, later = found["skipped"], found["later"]
    return Totals(series, idle, last, reach, skipped, later, lost, last_outcome, marks)


def lanes_of(schema: Schema) -> dict[SeriesName, list[int]]:
    """The tracks that are judged together: each alone, or all outputs of a joint band."""
    lanes: dict[SeriesName, list[int]] = {}
    for index, track in enumerate(schema.tracks):
        name = SeriesName(track.model, ALL_OUTPUTS if schema.joint else track.output, None)
        lanes.setdefault(name, []).append(index)
    return lanes


@dataclass(frozen=True, eq=False)
class _Counter:
    schema: Schema
    periods: Periods
    marks: Sequence[Landmarks]
    as_of: float

    @cached_property
    def lanes(self) -> dict[SeriesName, list[int]]:
        return lanes_of(self.schema)

    def summarise(self, cases: Cases) -> Sums:
        times = self.periods.times(cases)
        known, later = cases.placed, times > self.as_of
        timed = np.isfinite(times) & ~later
        numbers = np.zeros(len(cases), dtype=np.intp)
        numbers[timed] = self.periods.number(times[timed])
        used, sums = later.copy(), Sums(last=[times.max(where=timed, initial=-np.inf)])
        for lane, tracks in self.lanes.items():
            stated = np.any([cases.forecasts[i].present for i in tracks], axis=0)
            usable = known & ~later & stated
            used |= usable
            if usable.any():
                rows = rows_where(usable)
                own, marks = cases.tracks(tracks)[rows], self.marks[tracks[0]]
                sums |= _totals(lane, own, times[rows], numbers[rows], marks)
                if self.schema.can(Ability.CLAIMS) and len(tracks) == 1:
                    scored = rows_where(~np.isnan(own.outcome))
                    outcome, spread = own.outcome[scored], own.forecast.as_numbers.spread[scored]
                    sums[tracks[0], "rounding"] = RoundingSums.of(outcome, spread)
            if (idle := timed & ~stated).any():
                spans = cases.groups("model", "by")[idle].spans(numbers[idle].astype(np.float64))
                named = bool(self.schema.roles.model)
                sums[lane, "idle"] = Spans({k: s for k, s in spans.items() if k[:named] != (None,)})
        sums["last outcome"] = [
            [times.max(where=timed & ~np.isnan(y), initial=-np.inf) for y in cases.outcomes]
        ]
        labelled = ~np.isnan(cases.outcomes).all(axis=0) & ~later
        if cases.weights is not None:
            labelled &= cases.weights != 0
        for key, chosen in (("scored", labelled & used), ("lost", labelled & ~used)):
            counts = np.unique_counts(numbers[chosen & timed])
            sums[key] = Sums(zip(*(each.tolist() for each in counts), strict=True))
        timeless = int((labelled & ~timed).sum())
        return sums + Sums(skipped=int((~used).sum()), later=int(later.sum()), timeless=timeless)


def _totals(lane: SeriesName, cases: Cases, times: Floats, numbers: Ints, marks: Landmarks) -> Sums:
    """The rates that are watched, in order, and a row of sums for each model, group and period."""
    cells = Cells.of(cases.groups("model", "by"), numbers)
    has = np.array([each.present for each in cases.forecasts]) & ~np.isnan(cases.outcomes)
    size, missing = len(cells.numbers), ~has.any(axis=0)
    every = np.ones(len(cases)) if cases.weights is None else cases.weights
    weights = np.where(missing, 0.0, every)
    plain = cases.weights is None and not missing.any()
    units = Units.of(size, cells.cell, None if plain else weights, cases.case_ids)
    unknown = units.reweighted(np.where(missing, every, 0.0))
    filled = replace(cases, outcomes=tuple(np.where(missing, 0.0, y) for y in cases.outcomes))
    rows, missing_rows = (sum_by(cells.cell[chosen], None, size) for chosen in (~missing, missing))
    weight = units.totals(None)
    columns = [rows, missing_rows, weight, unknown.totals(None)]
    rates: Counter[WatchedRate] = Counter()
    in_ranges = []
    for rate, term in measure(filled, marks):
        if not rates:
            everyone = units.reweighted(every) if missing.any() else units
            columns += [unknown.stated_totals(term.rate.stated), units.squared_weights]
            columns += [everyone.squared_weights]
        rates[rate] += 1
        if term.base is None:
            columns += _sums(units, term, weight)
        else:
            part = units.reweighted(weights * term.base)
            base = part.totals(None)
            columns += [*_sums(part, term, base), base]
        if marks.models and rate in ranged(list(rates)):
            in_ranges.append(term)

    last = np.full(size, -np.inf)
    np.maximum.at(last, cells.cell, times)
    found = Sums({(lane, "rates"): rates, lane: cells.totals(columns, last)})
    if in_ranges:
        # For each model as a whole only: with many groups, ranges would be most of the work.
        wholes = Cells.of(cases.groups("model"), numbers) if cases.schema.roles.by else cells
        found[lane, "ranges"] = _range_totals(filled, units.weights, wholes, in_ranges, marks)
    return found


def _sums(units: Units, term: Measurement, weight: Floats) -> list[Floats]:
    """`weight` is the units' total, which many terms share."""
    met, stated = [units.totals(observed) for observed in term.rate.readings], term.rate.stated
    stated_total = units.totals(stated) if isinstance(stated, np.ndarray) else weight * stated
    return [stated_total, met[0], met[-1], units.null_variance(term.null_sd)]


def _range_totals(
    cases: Cases, weights: Floats | None, cells: Cells, terms: list[Measurement], marks: Landmarks
) -> CellTotals:
    size, columns = len(cells.numbers), []
    for bins in binned(cases, marks):
        units = Units.of(size * BINS, cells.cell * BINS + bins, weights, cases.case_ids)
        base = units.totals(None)
        for term in terms:
            sums = np.array(
                [each.reshape(size, BINS) for each in (*_sums(units, term, base), base)]
            )
            columns += list((sums @ RANGES).transpose(2, 0, 1).reshape(-1, size))
    return cells.totals(columns)


def _wholes(
    found: CellTotals,
    ranges: CellTotals | None,
    lane: SeriesName,
    rates: tuple[WatchedRate, ...],
    marks: Landmarks,
    schema: Schema,
) -> dict[SeriesName, Series]:
    series, labels = {}, len(schema.keys("model"))
    in_ranges = {key: sums for key, _, sums in ranges.by_key(labels)} if ranges else {}
    for key, numbers, totals in found.by_key(labels):
        terms = rates
        if key in in_ranges and key in marks.models:
            terms += tuple(range_rates(rates, marks.cuts[marks.models[key]], schema))
            totals = np.hstack([totals, in_ranges[key]])
        series[series_name(lane, key, schema)] = Series.of(terms, numbers, totals)
    return series


def _groups(
    found: CellTotals, lane: SeriesName, rates: tuple[WatchedRate, ...], schema: Schema
) -> dict[SeriesName, Series]:
    if not schema.roles.by:
        return {}
    groups = list(found.by_key())
    if len(groups) > MAX_RESULTS:
        raise InputError(
            f"Groups × models comes to {len(groups):,}; the limit is {MAX_RESULTS:,}. Use coarser "
            "groups, or watch a part at a time with --where."
        )
    return {
        series_name(lane, key, schema): Series.of(rates, numbers, totals)
        for key, numbers, totals in groups
    }


def series_name(lane: SeriesName, key: Key, schema: Schema) -> SeriesName:
    """`key` has the model, if that is a column, and then any group."""
    model, group = (key[0], key[1:]) if schema.roles.model else (lane.model, key)
    return SeriesName(model, lane.output, group or None)
