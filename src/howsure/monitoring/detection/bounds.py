"""The settled rows that could not be scored, and how far they could move each period's gaps.

Such a row has a forecast and no outcome, or an outcome and no forecast, time or weight. It may be
missing because of its outcome. So an alarm must hold if all such rows went against it, and a pass
must hold if all went towards a fault. These are worst-case bounds, which assume nothing.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import Dataset
from howsure.data.left_out import LeftOut, RowStatus, row_status
from howsure.forecasts.base import Ability
from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring.detection.baseline import Baseline
from howsure.monitoring.estimates.gaps import gaps_of, rates_of
from howsure.monitoring.periods import Periods
from howsure.monitoring.sums.cells import Cells
from howsure.monitoring.sums.totals import (
    Series,
    SeriesName,
    Totals,
    lanes_of,
    series_name,
    series_of,
)
from howsure.stats.sums import Sums, ratio, sum_by

_MOST_VARIANCE = 0.25  # of one row's 0 or 1: it stands in where no row was scored


class Bounds(NamedTuple):
    """(periods, checks): the least and the most that each gap would be with every row scored.

    `independent` is the variance that all those rows would give it.
    """

    numbers: Ints
    least: Floats
    most: Floats
    independent: Floats


@dataclass(frozen=True, eq=False)
class Unknown:
    """Of one series. `forecasts` totals the rows that lack an outcome, as if they had one.

    `unscored` has the weight of the other rows by period, and `undated` of those with no time.
    `unscored_rows` counts both.
    """

    forecasts: Series | None
    unscored: dict[int, float]
    undated: float
    unscored_rows: int

    @property
    def without_outcome(self) -> int:
        return int(self.forecasts.rows.sum()) if self.forecasts else 0

    def bounds(self, series: Series, checks: Baseline, provisional: int) -> Bounds:
        """Over the settled periods that have a scored row or an unknown one.

        With a share m of a period's rows unknown, and a stated rate s in those, a gap g towards a
        high rate lies between (1 − m)g − ms and (1 − m)g + m(1 − s).
        """
        sides, scored = checks.sides, series[(series.weight > 0) & (series.numbers < provisional)]
        lacking = self.forecasts or scored[:0]
        lacking = lacking[lacking.weight > 0]
        periods = np.array(list(self.unscored), np.intp)
        numbers = np.unique(np.concatenate([scored.numbers, lacking.numbers, periods]))

        def by_period(where: Ints, values: Floats) -> Floats:
            spread = np.zeros((len(numbers), len(sides.term)))
            spread[numbers.searchsorted(where)] = values
            return spread

        scored_base = scored.base[:, sides.term]
        base = by_period(scored.numbers, scored_base)
        gaps, independent = gaps_of(scored, sides, checks.expected)
        stated = rates_of(scored, sides, checks.expected)[1]
        usual = ratio((stated * scored_base).sum(axis=0), scored_base.sum(axis=0))

        # A row with no forecast is taken to state the usual rate, in the usual ranges.
        unscored = by_period(periods, np.array(list(self.unscored.values()))[:, None])
        scored_weight = scored.weight.sum()
        period_shares = by_period(scored.numbers, ratio(scored.weight, scored_weight)[:, None])
        unscored += self.undated * period_shares
        unscored *= ratio(scored_base.sum(axis=0), scored_weight, 1.0)
        lacking_base = lacking.base[:, sides.term]
        lacking_stated = rates_of(lacking, sides, checks.expected)[1] * lacking_base
        unknown = unscored + by_period(lacking.numbers, lacking_base)
        total_stated = unscored * usual + by_period(lacking.numbers, lacking_stated)
        room = np.where(sides.sign > 0, unknown - total_stated, total_stated)

        rows, total_gap = base + unknown, base * by_period(scored.numbers, gaps)
        per_row = np.where(scored_base > 0, independent, 0.0) * scored_base
        typical = ratio(per_row.sum(axis=0), (scored_base > 0).sum(axis=0), _MOST_VARIANCE)
        variance = np.where(base > 0, by_period(scored.numbers, per_row), typical)
        return Bounds(
            numbers,
            ratio(total_gap + room - unknown, rows),
            ratio(total_gap + room, rows),
            ratio(variance, rows, np.inf),
        )


class Unknowns(NamedTuple):
    """`rows` counts the settled rows of the whole log."""

    rows: LeftOut
    series: dict[SeriesName, Unknown]


@dataclass(frozen=True, eq=False)
class _Settled:
    periods: Periods
    provisional: int
    as_of: float
    last_outcome: Floats

    def _rows(self, cases: Cases) -> Bools:
        """A row with no time may be of any period."""
        times = self.periods.times(cases)
        timed, settled = np.isfinite(times), np.ones(len(cases), dtype=bool)
        settled[timed] = self.periods.number(times[timed]) < self.provisional
        return settled & ~(times > self.as_of)

    def _status(self, cases: Cases) -> RowStatus:
        status = row_status(cases, self.last_outcome)
        # With no time, the order of the rows says which are after the last known outcome.
        pending = status.without_outcome & (self.periods.times(cases) > self.last_outcome[:, None])
        return status._replace(
            pending=status.pending | pending, without_outcome=status.without_outcome & ~pending
        )

    def summarise(self, cases: Cases) -> Sums:
        settled, status = self._rows(cases), self._status(cases)
        rows = rows_where(settled)
        sums = Sums(rows=LeftOut.of(cases[rows], RowStatus(*(mask[:, rows] for mask in status))))
        times, weights = self.periods.times(cases), np.ones(len(cases))
        if cases.weights is not None:
            given = cases.weights[cases.weights > 0]
            weights = np.nan_to_num(cases.weights, nan=given.mean() if len(given) else 1.0)
        for lane, tracks in lanes_of(cases.schema).items():
            unscored = (
                settled & status.unscored[tracks].any(axis=0) & ~status.used[tracks].any(axis=0)
            )
            # Rows with no time are put in the first provisional period, which has no others here.
            timed = unscored & np.isfinite(times)
            numbers = np.full(len(cases), self.provisional)
            numbers[timed] = self.periods.number(times[timed])
            if unscored.any():
                cells = Cells.of(cases.groups("model", "by")[unscored], numbers[unscored])
                size = len(cells.numbers)
                totals = [sum_by(cells.cell, values, size) for values in (weights[unscored], None)]
                sums[lane] = cells.totals(totals)
        return sums

    def with_outcomes_swapped(self, cases: Cases) -> Cases:
        """Only the rows that lack an outcome have one, so that their stated rates are totalled."""
        status = self._status(cases)
        lacking = status.without_outcome & self._rows(cases)
        for tracks in lanes_of(cases.schema).values():
            lacking[tracks] &= ~status.used[tracks].any(axis=0)
        stand_ins = np.zeros(lacking.shape)
        if cases.schema.can(Ability.NUMBER):  # an ensemble's range depends on its outcome too
            for track, forecast in enumerate(cases.forecasts):
                centers = forecast[lacking[track]].as_centered.center
                stand_ins[track, lacking[track]] = np.nan_to_num(centers, posinf=0, neginf=0)
        return replace(cases, outcomes=tuple(np.where(lacking, stand_ins, np.nan)))


def find_unknowns(
    dataset: Dataset, log: Totals, periods: Periods, provisional: int, as_of: float
) -> Unknowns | None:
    """None where every settled row was scored, and the log is then not read again."""
    lacking = (series.missing[series.numbers < provisional].any() for series in log.series.values())
    if not log.skipped and not any(lacking):
        return None
    schema, settled = dataset.schema, _Settled(periods, provisional, as_of, log.last_outcome)
    sums = dataset.total(settled.summarise)
    forecasts: dict[SeriesName, Series] = {}
    if sums["rows"].without_outcome or len(schema.tracks) > 1:
        swapped = Dataset(schema, dataset.batches.map(settled.with_outcomes_swapped))
        forecasts = series_of(swapped, periods, log.marks, as_of)
    unscored: dict[SeriesName, dict[int, float]] = {}
    counts: dict[SeriesName, int] = {}
    for lane in lanes_of(schema).keys() & sums.keys():
        for labels in {len(schema.keys("model")), len(schema.keys("model", "by"))}:
            for key, numbers, totals in sums[lane].by_key(labels):
                name = series_name(lane, key, schema)
                unscored[name] = dict(zip(numbers.tolist(), totals[:, 0].tolist(), strict=True))
                counts[name] = int(totals[:, 1].sum())
    unknown = {}
    for name in log.series:
        # A row that names no model may be any model's.
        sources = {name, name._replace(model=None)} & unscored.keys()
        by_period: dict[int, float] = {}
        for source in sources:
            for period, weight in unscored[source].items():
                by_period[period] = by_period.get(period, 0.0) + weight
        undated, lacking_rows = by_period.pop(provisional, 0.0), forecasts.get(name)
        if by_period or undated or (lacking_rows and lacking_rows.weight.any()):
            count = sum(counts[source] for source in sources)
            unknown[name] = Unknown(lacking_rows, by_period, undated, count)
    return Unknowns(sums["rows"], unknown)
