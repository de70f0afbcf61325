"""The distributional leg of each period, which needs no outcomes."""

from dataclasses import dataclass
from functools import partial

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
from howsure.stats.reference import FEWEST_POINTS, SeriesSummary
from howsure.stats.sums import KeyedSums, ratio

# A fixed number, so that a period's flag does not change as the log grows.
_LOOKS = 20


@dataclass(frozen=True, eq=False)
class _Series:
    column: int
    periods: Periods
    as_of: float

    def _points(self, cases: Cases) -> tuple[Ints, Ints, Floats, Floats]:
        """The periods, and each point's place among them, value and time. Copies count once."""
        times, values = self.periods.times(cases), cases.values("regime")[:, self.column]
        kept = np.isfinite(times) & (times <= self.as_of) & ~np.isnan(values)
        if cases.case_ids is not None:
            copies = pl.DataFrame({"case": cases.case_ids, "value": values, "time": times})
            kept &= first_rows(copies, copies.columns) == np.arange(len(cases))
        numbers, place = np.unique(self.periods.number(times[kept]), return_inverse=True)
        return numbers, place, values[kept], times[kept]

    def totals(self, cases: Cases) -> KeyedSums:
        numbers, place, values, times = self._points(cases)
        points = pl.DataFrame({"place": place, "value": values, "time": times})
        value = pl.col("value")
        ranges = points.group_by("place").agg(
            least=value.min(), most=value.max(), last=pl.col("time").max()
        )
        frame = ranges.sort("place").with_columns(
            period=numbers, points=np.bincount(place), total=np.bincount(place, values) * 1.0
        )
        merges = {"least": "min", "most": "max", "last": "max", "points": "sum", "total": "sum"}
        return KeyedSums.of(frame.select("period", *merges), ["period"], **merges)

    def scatter(self, cases: Cases, every: Ints, means: Floats) -> Floats:
        """Each period's total squared and plain distance from its own mean."""
        numbers, place, values, _ = self._points(cases)
        period = np.searchsorted(every, numbers)[place]
        apart = np.abs(values - means[period])
        return np.array([np.bincount(period, each, len(every)) for each in (apart**2, apart)])


def follow_regimes(
    dataset: Dataset, reference: ReferenceRows, periods: Periods, as_of: float
) -> tuple[tuple[Regime, ...], float]:
    """Each regime column by period, and the latest time that has a value."""
    regimes, last = [], -np.inf
    for column, name in enumerate(dataset.schema.roles.names("regime")):
        series, known = _Series(column, periods, as_of), reference.series()[repr(name)]
        totals = dataset.total(series.totals).frame()
        numbers, points, least, most = (
            totals[each].to_numpy() for each in ("period", "points", "least", "most")
        )
        last = max(last, totals["last"].to_numpy().max(initial=-np.inf))
        mean = np.where(least == most, least, totals["total"].to_numpy() / points)
        squares, distance = dataset.total(partial(series.scatter, every=numbers, means=mean))
        sd = np.sqrt(ratio(squares, points - 1, np.nan))
        summaries = np.column_stack([points, mean, sd, distance / points]).tolist()
        found = [known.compare(SeriesSummary(*summary), _LOOKS) for summary in summaries]
        legs = np.array([each.leg if each else np.nan for each in found])
        departures, tested = [], []
        for period, familiarity in enumerate(found):
            count, ending = points[period], ""
            if count < FEWEST_POINTS:
                window = _trailing_window(points, mean, squares, period)
                familiarity, count = known.compare(window, _LOOKS), int(window.points)
                ending = f" That is of the last {count:,} points."
            tested.append(known.can_test(count))
            departure = (
                departure_text(familiarity) if familiarity and familiarity.departure else None
            )
            departures.append(departure and departure + ending)
        regimes.append(
            Regime(name, numbers, points, mean, sd, legs, tuple(departures), np.array(tested, bool))
        )
    return tuple(regimes), last


def _trailing_window(points: Ints, means: Floats, squares: Floats, period: int) -> SeriesSummary:
    """The summary of a short period, with as many of those before it as a test needs.

    `squares` are about each period's own mean. Mean distances cannot be pooled so, and the weight
    of the tails is not tested.
    """
    first = period
    while first and points[first : period + 1].sum() < FEWEST_POINTS:
        first -= 1
    window = slice(first, period + 1)
    count, within = int(points[window].sum()), squares[window].sum()
    # About the latest mean, so that a constant series stays exactly constant.
    mean = means[period] + np.average(means[window] - means[period], weights=points[window])
    between = points[window] @ (means[window] - mean) ** 2
    sd = np.sqrt((within + between) / max(count - 1, 1))
    return SeriesSummary(count, float(mean), float(sd), np.nan)
