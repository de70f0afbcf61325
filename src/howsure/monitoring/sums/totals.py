"""One pass over a log, which totals each rate for every model, output, group and period.

The log is the table that is watched, and the reference is an earlier one, from a time when all was
well. A rate is a probability that the forecast states, set against whether it came true. The
leading rate is the first and main one, such as an interval's coverage. A series is one model,
output and group, and a cell is its rows in one period. A track is one set of forecast columns, for
one output. `ReferenceBins` has a track's cuts on two axes, the forecast's centre and spread, for
each model in its `model_index`. A range is the rows below a low cut, or above a high one.

A batch of rows is `Cases`, and its sums add to those of any other batch. Its `placed` rows have
their labels, a time and a positive weight. A case is one event, which several rows may forecast.
`Units` sums the rows' weighted values by stratum, here a cell, and takes the rows of one case as
one in a variance.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from howsure.auditing.passes.stacks import TrackStack, stacks_of
from howsure.common.limits import MAX_RESULTS
from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import Dataset
from howsure.data.groups import Spans
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring.periods import Periods
from howsure.monitoring.rates import WatchedRate
from howsure.monitoring.sums.cells import CellTotals, PeriodCells
from howsure.monitoring.sums.rate_totals import total_cells, total_ranges
from howsure.monitoring.sums.reference_bins import ReferenceBins
from howsure.monitoring.sums.row_rates import (
    range_rates,
)
from howsure.monitoring.sums.series import (
    PeriodSeries,
    RateTotals,
    RowAndRateTotals,
    SeriesName,
    tracks_judged_together,
)
from howsure.stats.rounding import RoundingSums
from howsure.stats.sums import Additive, SumsByKey
from howsure.stats.units import Units


@dataclass(frozen=True, eq=False)
class LogTotals:
    """Every series of a log, or of a reference, and what is known of the rows outside them."""

    series: dict[SeriesName, PeriodSeries]
    last_period_without_forecast: dict[SeriesName, int]
    last_time: float
    last_outcome_times: Floats  # of each track
    furthest_into_period: float  # the longest that any row's time is after its period's start
    skipped_rows: int
    rows_after_as_of: int
    skipped_share: float  # of the rows with an outcome
    bins: Sequence[ReferenceBins]  # with the step to which these outcomes are rounded

    @classmethod
    def empty(cls) -> "LogTotals":
        return cls({}, {}, -np.inf, np.empty(0), 0.0, 0, 0, 0.0, ())

    @property
    def ungrouped(self) -> list[PeriodSeries]:
        """The series of all rows, for each model and output."""
        return [series for name, series in self.series.items() if name.group is None]


def total_log(
    dataset: Dataset, periods: Periods, bins: Sequence[ReferenceBins], as_of: float = np.inf
) -> LogTotals:
    """Total the rows up to the time `as_of`. `bins` has an entry for each track.

    The same pass shows to what step the outcomes are rounded. It is run again only where that is
    not the step that it assumed.
    """
    log_pass = _LogPass(dataset.schema, periods, bins, as_of)
    sums = dataset.total(log_pass.summarise)
    steps = [
        sums.rounding[track].step() if track in sums.rounding else 0.0 for track in range(len(bins))
    ]
    if steps != [assumed.rounding_step for assumed in bins]:
        bins = [replace(old, rounding_step=step) for old, step in zip(bins, steps, strict=True)]
        log_pass = replace(log_pass, bins=bins)
        sums = dataset.total(log_pass.summarise)
    return log_pass.totals(sums)


def total_series(
    dataset: Dataset, periods: Periods, bins: Sequence[ReferenceBins], as_of: float
) -> dict[SeriesName, PeriodSeries]:
    """The series that `total_log` gives, but taking the rounding step of `bins` as given."""
    log_pass = _LogPass(dataset.schema, periods, bins, as_of)
    return log_pass.totals(dataset.total(log_pass.summarise)).series


@dataclass(frozen=True, eq=False)
class _ForecastSums(Additive):
    """Of the tracks that are judged together. Lists have an entry for each batch."""

    rates: list[tuple[WatchedRate, ...]]  # the same in every batch
    by_cell: CellTotals[RowAndRateTotals]
    in_ranges: CellTotals[RateTotals] | None  # by model and period
    furthest_into_period: list[float]  # among the rows of its stack


@dataclass(frozen=True, eq=False)
class _LogSums(Additive):
    """Lists have an entry for each batch. The last three fields count rows that have an outcome."""

    forecasts: SumsByKey[SeriesName, _ForecastSums]
    periods_without_forecast: SumsByKey[SeriesName, Spans]  # the first and last, for each key
    rounding: SumsByKey[int, RoundingSums]  # by track
    last_time: list[float]
    last_outcome_times: list[list[float]]
    skipped_rows: int
    rows_after_as_of: int
    scored_by_period: Counter[int]
    skipped_by_period: Counter[int]
    without_time: int

    @property
    def skipped_share(self) -> float:
        """The share of the rows with an outcome that were skipped for lack of another value.

        A period with no scored row is not counted. It is an outage, which is judged by its length.
        """
        skipped = sum(self.skipped_by_period[period] for period in self.scored_by_period)
        skipped += self.without_time
        return skipped / max(skipped + self.scored_by_period.total(), 1)


@dataclass(frozen=True, eq=False)
class _LogPass:
    """`summarise` sums a batch, and `totals` turns the sum over all batches into series."""

    schema: Schema
    periods: Periods
    bins: Sequence[ReferenceBins]
    as_of: float

    @cached_property
    def track_sets(self) -> dict[SeriesName, list[int]]:
        return tracks_judged_together(self.schema)

    @cached_property
    def _names(self) -> dict[int, SeriesName]:
        """By the first track of each."""
        return {tracks[0]: name for name, tracks in self.track_sets.items()}

    def summarise(self, cases: Cases) -> _LogSums:
        """One batch's sums by cell, and counts of the rows skipped or later than `as_of`.

        It also records the periods in which a forecast is lacking, the latest times, and the sums
        that show to what step the outcomes were rounded.
        """
        times = self.periods.times(cases)
        too_late = times > self.as_of
        in_time = np.isfinite(times) & ~too_late
        period = np.zeros(len(cases), dtype=np.intp)
        period[in_time] = self.periods.number(times[in_time])
        has_other_roles = cases.placed & ~too_late

        without_forecast = SumsByKey[SeriesName, Spans]()
        used, usable = np.zeros(len(cases), dtype=bool), {}
        for name, tracks in self.track_sets.items():
            has_forecast = reduce(np.logical_or, (cases.forecasts[at].present for at in tracks))
            if (rows := has_other_roles & has_forecast).any():
                usable[name] = rows
                used |= rows
            if (lacks_forecast := in_time & ~has_forecast).any():
                without_forecast[name] = _first_and_last_periods(cases, period, lacks_forecast)

        forecasts = SumsByKey[SeriesName, _ForecastSums]()
        rounding = SumsByKey[int, RoundingSums]()
        for stack in self._stacks(cases, usable):
            by_track = self._forecast_sums(stack, times[stack.rows], period[stack.rows])
            forecasts.update(zip([self._names[at] for at in stack.tracks], by_track, strict=True))
            if self.schema.can(Ability.CLAIMS) and len(stack.cases.forecasts) == 1:
                rounding.update(_rounding_sums(stack))

        is_known, timely = ~np.isnan(cases.outcomes), np.where(in_time, times, -np.inf)
        has_outcome = is_known.any(axis=0) & ~too_late
        if cases.weights is not None:
            has_outcome &= cases.weights != 0
        return _LogSums(
            forecasts,
            without_forecast,
            rounding,
            last_time=[float(timely.max(initial=-np.inf))],
            last_outcome_times=[[timely[known].max(initial=-np.inf) for known in is_known]],
            skipped_rows=int((~used & ~too_late).sum()),
            rows_after_as_of=int(too_late.sum()),
            scored_by_period=_count(period[has_outcome & in_time & used]),
            skipped_by_period=_count(period[has_outcome & in_time & ~used]),
            without_time=int((has_outcome & ~in_time).sum()),
        )

    def _stacks(self, cases: Cases, usable: dict[SeriesName, Bools]) -> Iterator[TrackStack]:
        """The usable rows of each series. Tracks that are judged together count as their first."""
        alone = {}
        for name, mask in usable.items():
            tracks = self.track_sets[name]
            if len(tracks) == 1:
                alone[tracks[0]] = mask
            else:
                rows = rows_where(mask)
                yield TrackStack(tracks[:1], cases.tracks(tracks)[rows], rows, [int(mask.sum())])
        yield from stacks_of(cases, alone, sort_of=lambda track: self.bins[track].sort)

    def _forecast_sums(self, stack: TrackStack, times: Floats, period: Ints) -> list[_ForecastSums]:
        """For each track, total each rate by cell, and the main ones also by range of the forecast.

        Every row has a forecast, a time and a period's number. It also records how late in its
        period any row lies, which shows when a period is complete.
        """
        cases, height = stack.cases, len(stack.tracks)
        bins = ReferenceBins.of_stack(self.bins, stack)
        cells = PeriodCells.of_stack(cases.groups("model", "by"), period, stack.sizes)
        present = np.array([forecast.present for forecast in cases.forecasts])
        missing = ~(present & ~np.isnan(cases.outcomes)).any(axis=0)
        # Rows with no outcome get one, and no weight, so that what they state can be totalled too.
        filled = replace(cases, outcomes=tuple(np.where(missing, 0.0, y) for y in cases.outcomes))
        weights = cases.weights
        if missing.any():
            weights = np.where(missing, 0.0, 1.0 if weights is None else weights)
        units = Units.of(cells.size, cells.cell_of_row, weights, cases.case_ids)

        rates, totals, for_ranges = total_cells(filled, units, missing, bins)
        in_ranges: Sequence[CellTotals[RateTotals] | None] = [None] * height
        if for_ranges:
            # For each model as a whole only: with many groups, ranges would be most of the work.
            by_model = cells
            if cases.schema.roles.by:
                by_model = PeriodCells.of_stack(cases.groups("model"), period, stack.sizes)
            range_totals = total_ranges(filled, weights, by_model, for_ranges, bins)
            in_ranges = by_model.totals_by_track(range_totals, height)
        last_times = np.full(cells.size, -np.inf)
        np.maximum.at(last_times, cells.cell_of_row, times)
        furthest = float((last_times - self.periods.starts(cells.periods)).max())
        by_track = zip(cells.totals_by_track(totals, height), in_ranges, strict=True)
        return [_ForecastSums([rates], *sums, [furthest]) for sums in by_track]

    def totals(self, sums: _LogSums) -> LogTotals:
        """Arrange the sums of all batches as one series for each model, output and group."""
        series: dict[SeriesName, PeriodSeries] = {}
        furthest_into_period = 0.0
        for name, tracks in self.track_sets.items():
            if forecast_sums := sums.forecasts.get(name):
                series |= _ungrouped_series(name, forecast_sums, self.bins[tracks[0]], self.schema)
                series |= _group_series(name, forecast_sums, self.schema)
                furthest_into_period = max(
                    furthest_into_period, *forecast_sums.furthest_into_period
                )

        without_forecast: dict[SeriesName, int] = {}
        for name, spans in sums.periods_without_forecast.items():
            for key, (_, last) in spans.items():
                group = name.with_key(key, self.schema)
                for affected in (group, group.ungrouped):
                    without_forecast[affected] = int(
                        max(last, without_forecast.get(affected, last))
                    )
        return LogTotals(
            series=series,
            last_period_without_forecast=without_forecast,
            last_time=max(sums.last_time) if series else -np.inf,
            last_outcome_times=np.max(sums.last_outcome_times, axis=0),
            furthest_into_period=furthest_into_period,
            skipped_rows=sums.skipped_rows,
            rows_after_as_of=sums.rows_after_as_of,
            skipped_share=sums.skipped_share,
            bins=self.bins,
        )


def _count(periods: Ints) -> Counter[int]:
    distinct, counts = np.unique_counts(periods)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def _rounding_sums(stack: TrackStack) -> Iterator[tuple[int, RoundingSums]]:
    outcome, spread = stack.cases.outcome, stack.cases.forecast.as_numbers.spread
    for track, rows in stack.layers():
        scored = rows_where(~np.isnan(outcome[rows]))
        yield track, RoundingSums.of(outcome[rows][scored], spread[rows][scored])


def _first_and_last_periods(cases: Cases, period: Ints, rows: Bools) -> Spans:
    """For each model and group, the first and last period in which it has any of these `rows`.

    Rows whose model is empty are left out.
    """
    spans = cases.groups("model", "by")[rows].spans(period[rows].astype(np.float64))
    if not cases.schema.roles.model:
        return spans
    return Spans({key: span for key, span in spans.items() if key[0] is not None})


def _ungrouped_series(
    name: SeriesName, sums: _ForecastSums, bins: ReferenceBins, schema: Schema
) -> dict[SeriesName, PeriodSeries]:
    """Each model's series of all its rows, with its groups added together.

    A model that the reference has also gets the rates within ranges, since only it has cuts.
    """
    model_labels = len(schema.keys("model"))
    range_totals = {}
    if sums.in_ranges is not None:
        merged = sums.in_ranges.merged(model_labels)
        range_totals = {model: merged.sums[cells] for model, cells in merged.runs()}
    series = {}
    by_model = sums.by_cell.merged(model_labels)
    for model, cells in by_model.runs():
        rates, in_ranges = sums.rates[0], None
        if model in range_totals and model in bins.model_index:
            if model not in bins.range_rates:
                cuts = bins.cuts[bins.model_index[model]]
                bins.range_rates[model] = tuple(range_rates(rates, cuts, schema))
            rates += bins.range_rates[model]
            in_ranges = range_totals[model]
        series[name.with_key(model, schema)] = PeriodSeries.of(
            rates, by_model.periods[cells], by_model.sums[cells], in_ranges
        )
    return series


def _group_series(
    name: SeriesName, sums: _ForecastSums, schema: Schema
) -> dict[SeriesName, PeriodSeries]:
    """The series of each --by group of each model. Too many to report are refused."""
    if not schema.roles.by:
        return {}
    by_group = sums.by_cell.merged()
    runs = list(by_group.runs())
    if len(runs) > MAX_RESULTS:
        raise InputError(
            f"Groups × models comes to {len(runs):,}; the limit is {MAX_RESULTS:,}. Use coarser "
            "groups, or watch a part at a time with --where."
        )
    end_to_end = PeriodSeries.of(sums.rates[0], by_group.periods, by_group.sums)
    return {name.with_key(key, schema): end_to_end[cells] for key, cells in runs}
