"""Total the settled rows that could not be scored.

The log is the table that is watched, and `Cases` is a batch of its rows. A period is settled once
its outcomes are due, and provisional until then. An unscored row either has a forecast and no
outcome, or is incomplete: it has an outcome and no forecast, time or weight. A series is one model,
output and group. A track is one set of forecast columns, for one output. For each track, a
`RowStatus` marks the rows that were `used`, those `without_outcome`, and as `unscored` only the
incomplete ones. `LeftOut` counts the rows of each status.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import Dataset
from howsure.data.left_out import LeftOut, RowStatus, row_status
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.maths.types import Bools, Floats
from howsure.monitoring.periods import Periods
from howsure.monitoring.sums.cells import CellTotals, PeriodCells
from howsure.monitoring.sums.series import PeriodSeries, SeriesName, tracks_judged_together
from howsure.monitoring.sums.totals import LogTotals, total_series
from howsure.stats.sum_index import sum_by
from howsure.stats.sums import Additive, SumsByKey


@dataclass(frozen=True, eq=False)
class UnscoredInSeries:
    """`forecasts` totals the rows that lack an outcome, as if they had one."""

    forecasts: PeriodSeries | None
    incomplete_rows: int
    incomplete_weight: dict[int, float]  # by period
    undated_weight: float  # of the incomplete rows that have no time

    @property
    def rows_without_outcome(self) -> int:
        return int(self.forecasts.rows.sum()) if self.forecasts else 0


class UnscoredInLog(NamedTuple):
    """Counts for the whole log, and totals for each series that has any such rows."""

    counts: LeftOut
    series: dict[SeriesName, UnscoredInSeries]


@dataclass(frozen=True, eq=False)
class _IncompleteTotals(Additive):
    """For each key and period."""

    weight: Floats
    rows: Floats


@dataclass(frozen=True, eq=False)
class _UnscoredSums(Additive):
    counts: LeftOut
    incomplete: SumsByKey[SeriesName, CellTotals[_IncompleteTotals]]


@dataclass(frozen=True, eq=False)
class _SettledRows:
    """What is asked of each batch of the log."""

    periods: Periods
    first_provisional: int
    as_of: float
    last_outcome_times: Floats  # of each track

    def _is_settled(self, cases: Cases) -> Bools:
        """Which rows lie in a settled period, and not after `as_of`.

        A row with no time counts as settled, since it may be of any period.
        """
        times = self.periods.times(cases)
        has_time, settled = np.isfinite(times), np.ones(len(cases), dtype=bool)
        settled[has_time] = self.periods.number(times[has_time]) < self.first_provisional
        return settled & ~(times > self.as_of)

    def _status(self, cases: Cases) -> RowStatus:
        """Each row's status, as masks shaped (tracks, rows).

        A row that is later than the last known outcome is `pending`, and not `without_outcome`.
        """
        status = row_status(cases, self.last_outcome_times)
        # `row_status` knows only a time column. Without one, the order of the rows is the time.
        after_last_outcome = self.periods.times(cases) > self.last_outcome_times[:, None]
        pending = status.without_outcome & after_last_outcome
        return status._replace(
            pending=status.pending | pending, without_outcome=status.without_outcome & ~pending
        )

    def summarise(self, cases: Cases) -> _UnscoredSums:
        """Count a batch's unscored rows, and total the incomplete ones by series and period.

        An empty weight counts as the batch's mean weight.
        """
        settled, status = self._is_settled(cases), self._status(cases)
        rows = rows_where(settled)
        counts = LeftOut.of(cases[rows], RowStatus(*(mask[:, rows] for mask in status)))
        times, weights = self.periods.times(cases), np.ones(len(cases))
        if cases.weights is not None:
            positive = cases.weights[cases.weights > 0]
            weights = np.nan_to_num(cases.weights, nan=positive.mean() if len(positive) else 1.0)
        by_name = SumsByKey[SeriesName, CellTotals[_IncompleteTotals]]()
        for name, tracks in tracks_judged_together(cases.schema).items():
            scored = status.used[tracks].any(axis=0)
            incomplete = settled & status.unscored[tracks].any(axis=0) & ~scored
            if not incomplete.any():
                continue
            # Rows with no time are put in the first provisional period, which has no others here.
            period = np.full(len(cases), self.first_provisional)
            dated = incomplete & np.isfinite(times)
            period[dated] = self.periods.number(times[dated])
            cells = PeriodCells.of(cases.groups("model", "by")[incomplete], period[incomplete])
            totals = _IncompleteTotals(
                weight=sum_by(cells.cell_of_row, weights[incomplete], cells.size),
                rows=sum_by(cells.cell_of_row, None, cells.size),
            )
            by_name[name] = cells.totals(totals)
        return _UnscoredSums(counts, by_name)

    def with_stand_in_outcomes(self, cases: Cases) -> Cases:
        """The batch with a stand-in outcome in each settled row that lacks one, and none elsewhere.

        The usual pass totals only rows with an outcome, so it then totals the rates that just these
        rows state. The stand-in is the forecast's centre for a number, and otherwise 0.
        """
        status = self._status(cases)
        lacks_outcome = status.without_outcome & self._is_settled(cases)
        for tracks in tracks_judged_together(cases.schema).values():
            lacks_outcome[tracks] &= ~status.used[tracks].any(axis=0)
        stand_ins = np.zeros(lacks_outcome.shape)
        if cases.schema.can(Ability.NUMBER):  # an ensemble's range depends on its outcome too
            for track, forecast in enumerate(cases.forecasts):
                centers = forecast[lacks_outcome[track]].as_centered.center
                stand_ins[track, lacks_outcome[track]] = np.nan_to_num(centers, posinf=0, neginf=0)
        return replace(cases, outcomes=tuple(np.where(lacks_outcome, stand_ins, np.nan)))


def total_unscored(
    dataset: Dataset, log: LogTotals, periods: Periods, first_provisional: int, as_of: float
) -> UnscoredInLog | None:
    """Total the unscored rows, so that what they could have done to each rate can be bounded.

    None where every settled row was scored, and the log is then not read again.
    """
    lacks_outcomes = any(
        series.missing[series.periods < first_provisional].any() for series in log.series.values()
    )
    if not log.skipped_rows and not lacks_outcomes:
        return None
    schema = dataset.schema
    settled = _SettledRows(periods, first_provisional, as_of, log.last_outcome_times)
    sums = dataset.total(settled.summarise)
    without_outcome: dict[SeriesName, PeriodSeries] = {}
    if sums.counts.without_outcome or len(schema.tracks) > 1:
        stand_ins = Dataset(schema, dataset.batches.map(settled.with_stand_in_outcomes))
        without_outcome = total_series(stand_ins, periods, log.bins, as_of)
    weights, row_counts = _incomplete_by_series(sums, schema)

    by_series = {}
    for name in log.series:
        # A row that names no model may be any model's.
        sources = {name, name._replace(model=None)} & weights.keys()
        by_period: dict[int, float] = {}
        for source in sources:
            for period, weight in weights[source].items():
                by_period[period] = by_period.get(period, 0.0) + weight
        undated = by_period.pop(first_provisional, 0.0)
        forecasts = without_outcome.get(name)
        if by_period or undated or (forecasts and forecasts.weight.any()):
            rows = sum(row_counts[source] for source in sources)
            by_series[name] = UnscoredInSeries(forecasts, rows, by_period, undated)
    return UnscoredInLog(sums.counts, by_series)


def _incomplete_by_series(
    sums: _UnscoredSums, schema: Schema
) -> tuple[dict[SeriesName, dict[int, float]], Counter[SeriesName]]:
    """For each model and each of its groups: the incomplete rows' weight by period, and count."""
    weights, row_counts = {}, Counter[SeriesName]()
    for name, totals in sums.incomplete.items():
        for labels in {len(schema.keys("model")), len(schema.keys("model", "by"))}:
            merged = totals.merged(labels)
            for key, cells in merged.runs():
                series = name.with_key(key, schema)
                periods, weight = merged.periods[cells], merged.sums.weight[cells]
                weights[series] = dict(zip(periods.tolist(), weight.tolist(), strict=True))
                row_counts[series] = int(merged.sums.rows[cells].sum())
    return weights, row_counts
