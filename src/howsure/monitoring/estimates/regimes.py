"""Compare each period of a regime column with the reference. This needs no outcomes.

A regime column is a series, such as returns, that describes the conditions under which forecasts
were made. The log is the table that is watched, and the reference is an earlier one. The
distributional leg is a figure for how far a period's mean and sd lie from the reference's. A
departure is a significant difference in mean, spread or tail weight. `Cases` is a batch of rows,
and a case is one event, which several rows may forecast. `dataset.total(f)` adds up `f` over all
batches.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from howsure.auditing.wording.readings import departure_text
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.groups import first_rows
from howsure.data.reference import ReferenceRows
from howsure.maths.types import Floats, Ints
from howsure.monitoring.periods import Periods
from howsure.monitoring.results import Regime
from howsure.monitoring.wording.notes import of_trailing_window
from howsure.stats.reference import FEWEST_POINTS, ReferenceSeries, SeriesSummary
from howsure.stats.sums import Additive, KeyedSums, ratio

# The number of tests that the level is corrected for. It is fixed, so that a period's result does
# not change as the log grows.
_TESTS = 20


class _RegimePoints(NamedTuple):
    """A batch's values and their times. `position` is each one's among the distinct `periods`."""

    periods: Ints
    position: Ints
    values: Floats
    times: Floats


@dataclass(frozen=True, eq=False)
class _PeriodDeviations(Additive):
    """Each period's totals of its values' distances from their mean."""

    squared: Floats
    absolute: Floats


@dataclass(frozen=True, eq=False)
class _RegimeColumn:
    """The two passes over one column: for each period's mean, and for the deviations from it."""

    column: int
    periods: Periods
    as_of: float

    def _points(self, cases: Cases) -> _RegimePoints:
        """The column's known values up to the time `as_of`, each with its time and period.

        Rows that repeat a case's value and time, as for several models, count once.
        """
        times, values = self.periods.times(cases), cases.values("regime")[:, self.column]
        kept = np.isfinite(times) & (times <= self.as_of) & ~np.isnan(values)
        if cases.case_ids is not None:
            copies = pl.DataFrame({"case": cases.case_ids, "value": values, "time": times})
            kept &= first_rows(copies, copies.columns) == np.arange(len(cases))
        periods, position = np.unique(self.periods.number(times[kept]), return_inverse=True)
        return _RegimePoints(periods, position, values[kept], times[kept])

    def totals(self, cases: Cases) -> KeyedSums:
        """The first pass: each period's count, total, minimum and maximum, and its last time."""
        periods, position, values, times = self._points(cases)
        points = pl.DataFrame({"position": position, "value": values, "time": times})
        extremes = points.group_by("position").agg(
            least=pl.col("value").min(), most=pl.col("value").max(), last=pl.col("time").max()
        )
        frame = extremes.sort("position").with_columns(
            period=periods,
            points=np.bincount(position),
            total=np.bincount(position, values).astype(np.float64),
        )
        merges = {"least": "min", "most": "max", "last": "max", "points": "sum", "total": "sum"}
        return KeyedSums.of(frame.select("period", *merges), ["period"], **merges)

    def deviations(self, cases: Cases, all_periods: Ints, means: Floats) -> _PeriodDeviations:
        """The second pass: each period's squared and absolute distances from its mean."""
        points = self._points(cases)
        period = np.searchsorted(all_periods, points.periods)[points.position]
        distance = np.abs(points.values - means[period])
        return _PeriodDeviations(
            squared=np.bincount(period, distance**2, len(all_periods)).astype(np.float64),
            absolute=np.bincount(period, distance, len(all_periods)).astype(np.float64),
        )


def follow_regimes(
    dataset: Dataset, reference: ReferenceRows, periods: Periods, as_of: float
) -> tuple[tuple[Regime, ...], float]:
    """Compare each regime column with the reference, period by period.

    One pass gives each period's mean, and a second the deviations from it. It returns a result for
    each column, and the latest time that has a value.
    """
    regimes, last_time = [], -np.inf
    for index, name in enumerate(dataset.schema.roles.names("regime")):
        in_reference = reference.series()[repr(name)]
        column = _RegimeColumn(index, periods, as_of)
        totals = dataset.total(column.totals).frame()
        numbers, points = totals["period"].to_numpy(), totals["points"].to_numpy()
        least, most = totals["least"].to_numpy(), totals["most"].to_numpy()
        last_time = max(last_time, totals["last"].to_numpy().max(initial=-np.inf))
        # The mean of a constant is exact, so that its deviations are 0.
        means = np.where(least == most, least, totals["total"].to_numpy() / points)
        deviations = dataset.total(partial(column.deviations, all_periods=numbers, means=means))
        regimes.append(_compare_periods(name, numbers, points, means, deviations, in_reference))
    return tuple(regimes), last_time


def _compare_periods(
    name: str,
    periods: Ints,
    points: Ints,
    means: Floats,
    deviations: _PeriodDeviations,
    reference: ReferenceSeries,
) -> Regime:
    """Each period's mean, sd and distributional leg, and in words any departure that it shows.

    A period with too few points for a test is tested together with those just before it. It is not
    `tested` if even those, or the reference, are too few.
    """
    sds = np.sqrt(ratio(deviations.squared, points - 1, np.nan))
    summaries = np.column_stack([points, means, sds, deviations.absolute / points]).tolist()
    legs, departures, tested = [], [], []
    for position, summary in enumerate(summaries):
        comparison = reference.compare(SeriesSummary(*summary), _TESTS)
        legs.append(comparison.leg if comparison else np.nan)
        tested_points = points[position]
        is_short = tested_points < FEWEST_POINTS
        if is_short:
            window = _trailing_window(points, means, deviations.squared, position)
            comparison, tested_points = reference.compare(window, _TESTS), int(window.points)
        tested.append(reference.can_test(tested_points))
        departure = None
        if comparison and comparison.departure:
            departure = departure_text(comparison)
            if is_short:
                departure += f" {of_trailing_window(tested_points)}"
        departures.append(departure)
    return Regime(
        name, periods, points, means, sds, np.array(legs), tuple(departures), np.array(tested, bool)
    )


def _trailing_window(points: Ints, means: Floats, squares: Floats, last: int) -> SeriesSummary:
    """The pooled summary of the period at `last`, with as many before it as a test needs.

    `squares` are about each period's own mean, so the pooled sum of squares is within + between.
    Mean absolute deviations cannot be pooled so, and that figure is NaN.
    """
    first = last
    while first and points[first : last + 1].sum() < FEWEST_POINTS:
        first -= 1
    window = slice(first, last + 1)
    count, within = int(points[window].sum()), squares[window].sum()
    # About the latest mean, so that a constant series stays exactly constant.
    mean = means[last] + np.average(means[window] - means[last], weights=points[window])
    between = points[window] @ (means[window] - mean) ** 2
    sd = np.sqrt((within + between) / max(count - 1, 1))
    return SeriesSummary(count, float(mean), float(sd), np.nan)
