"""One batch's totals of each rate, by cell and by range of the forecast.

A rate is a probability that the forecast states, set against whether it came true. A cell is the
rows of one model, output and group in one period. `ReferenceBins` has cuts on two axes, the
forecast's centre and spread, for each model in its `model_index`. A range is the rows below a low
cut, or above a high one.

A batch of rows is `Cases`. A case is one event, which several rows may forecast. `Units` sums the
rows' weighted values by stratum, here a cell, and takes the rows of one case as one in a variance.
Its `totals(None)` is the total weight.
"""

from typing import NamedTuple

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.types import Bools, Floats
from howsure.monitoring.rates import WatchedRate
from howsure.monitoring.sums.cells import PeriodCells
from howsure.monitoring.sums.reference_bins import BIN_IN_RANGE, BINS, ReferenceBins
from howsure.monitoring.sums.row_rates import (
    MeasuredRate,
    is_watched_in_ranges,
    measure_rates,
)
from howsure.monitoring.sums.series import (
    RateTotals,
    RowAndRateTotals,
)
from howsure.stats.sum_index import sum_by
from howsure.stats.units import Units


class _OneRateTotals(NamedTuple):
    """One column of `RateTotals`. `weight` is that of the rows that the rate is about."""

    stated: Floats
    least: Floats
    most: Floats
    null_variance: Floats
    weight: Floats


def _total_rate(measured: MeasuredRate, units: Units, weight: Floats) -> _OneRateTotals:
    """Total one rate's stated and observed values, and their variance if the forecast is right.

    The totals are for each stratum of `units`, whose total `weight` many rates share. The observed
    total is given as `least` and `most`: without and with the outcomes that tie with a bound.
    """
    rate = measured.rate
    observed = [units.totals(reading).ravel() for reading in rate.readings]
    if isinstance(rate.stated, np.ndarray):
        stated = units.totals(rate.stated).ravel()
    else:
        stated = weight * rate.stated
    null_variance = units.null_variance(measured.null_variance)
    return _OneRateTotals(stated, observed[0], observed[-1], null_variance, weight)


def total_cells(
    cases: Cases, scored: Units, missing: Bools, bins: ReferenceBins
) -> tuple[tuple[WatchedRate, ...], RowAndRateTotals, list[MeasuredRate]]:
    """The watched rates, their totals in each cell, and those that are also watched in ranges.

    The strata of `scored` are the cells, and it gives no weight to the rows `missing` an outcome.
    Rates are totalled as they are measured, so that few of them are in memory at once.

    A `partial` rate is of its `included` rows only, so their weight is kept as its denominator.
    """
    row_weights = np.ones(len(cases)) if cases.weights is None else cases.weights
    unscored = scored.reweighted(np.where(missing, row_weights, 0.0))
    all_rows = scored.reweighted(row_weights) if missing.any() else scored
    weight = scored.totals(None).ravel()

    rates: list[WatchedRate] = []
    columns, for_ranges = [], []
    for position, measured in enumerate(measure_rates(cases, bins)):
        rates.append(measured.watched)
        if position == 0:
            missing_stated = unscored.stated_totals(measured.rate.stated).ravel()
        if measured.included is None:
            columns.append(_total_rate(measured, scored, weight))
        else:
            included = scored.reweighted(scored.weighted(measured.included))
            columns.append(_total_rate(measured, included, included.totals(None).ravel()))
        if bins.model_index and is_watched_in_ranges(measured.watched, position):
            for_ranges.append(measured)

    stated, least, most, null_variance, rate_weight = np.array(columns).transpose(1, 2, 0)
    totals = RowAndRateTotals(
        stated,
        least,
        most,
        null_variance,
        partial_weight=rate_weight[:, [rate.scope.partial for rate in rates]],
        rows=sum_by(scored.stratum[~missing], None, scored.size),
        weight=weight,
        squared_weights=scored.squared_weights,
        missing=sum_by(scored.stratum[missing], None, scored.size),
        missing_weight=unscored.totals(None).ravel(),
        missing_stated=missing_stated,
        all_squared_weights=all_rows.squared_weights,
    )
    return tuple(rates), totals, for_ranges


def total_ranges(
    cases: Cases,
    weights: Floats | None,
    cells: PeriodCells,
    rates: list[MeasuredRate],
    bins: ReferenceBins,
) -> RateTotals:
    """Each cell's totals of these rates within each range, to show a fault that only one has.

    Rows are summed by bin, the values between two cuts, and `BIN_IN_RANGE` adds bins into ranges.
    Columns go by axis, then rate, then range.
    """
    blocks = []
    for bin_of_row in bins.bins_of_rows(cases):
        cell_and_bin = cells.cell_of_row * BINS + bin_of_row
        units = Units.of(cells.size * BINS, cell_and_bin, weights, cases.case_ids)
        weight = units.totals(None).ravel()
        for measured in rates:
            by_bin = np.array(_total_rate(measured, units, weight)).reshape(-1, cells.size, BINS)
            blocks.append(by_bin @ BIN_IN_RANGE)
    stated, least, most, null_variance, range_weight = np.concatenate(blocks, axis=2)
    return RateTotals(stated, least, most, null_variance, range_weight)
