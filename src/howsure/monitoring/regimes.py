"""The distributional leg of each period, which needs no outcomes."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from howsure.data.cases import Batch, TypedFrame, keys_of
from howsure.data.dataset import Rows
from howsure.data.reference import ReferenceRows
from howsure.maths.types import Floats, Ints
from howsure.monitoring.periods import Periods
from howsure.monitoring.results import Regime
from howsure.stats.reference import Reference
from howsure.stats.summary import Keyed, Sums, ratio

# A fixed number, so that a period's flag does not change as the log grows.
_LOOKS = 20


@dataclass(frozen=True, eq=False)
class _Series:
    key: str
    case: tuple[str, ...]
    periods: Periods
    as_of: float

    def _points(self, batch: Batch) -> tuple[Ints, Ints, Floats, Floats]:
        """The periods, and each point's place among them, value and time. Copies count once."""
        times, values = self.periods.times(batch.frame, self.case), batch.frame[self.key]
        kept = np.isfinite(times) & (times <= self.as_of) & ~np.isnan(values.to_numpy())
        if self.case:
            copies = batch.frame.select(*self.case, self.key).with_columns(at=times)
            kept &= copies.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
        numbers, place = np.unique(self.periods.number(times[kept]), return_inverse=True)
        return numbers, place, values.to_numpy()[kept], times[kept]

    def totals(self, batch: Batch) -> Keyed:
        numbers, place, values, times = self._points(batch)
        points = pl.DataFrame({"place": place, "value": values, "time": times})
        value = pl.col("value")
        ranges = points.group_by("place").agg(
            least=value.min(), most=value.max(), last=pl.col("time").max()
        )
        frame = ranges.sort("place").with_columns(
            period=numbers, points=np.bincount(place), total=np.bincount(place, values) * 1.0
        )
        merges = {"least": "min", "most": "max", "last": "max", "points": "sum", "total": "sum"}
        return Keyed.of(frame.select("period", *merges), ["period"], **merges)

    def scatter(self, batch: Batch, every: Ints, means: Floats) -> Floats:
        """Each period's total squared and plain distance from its own mean."""
        numbers, place, values, _ = self._points(batch)
        period = np.searchsorted(every, numbers)[place]
        apart = np.abs(values - means[period])
        return np.array([np.bincount(period, each, len(every)) for each in (apart**2, apart)])


def follow_regimes(
    rows: Rows, reference: ReferenceRows, periods: Periods, as_of: float
) -> tuple[tuple[Regime, ...], float]:
    """Each regime column by period, and the latest time that has a value."""
    schema, batches = rows.schema, rows.batches()
    earlier = TypedFrame(reference.frame, reference.table.locate).regimes(schema)
    names, regimes, last = schema.roles.names("regime"), [], -np.inf
    for name, key, usual in zip(names, keys_of(schema, "regime"), earlier, strict=True):
        series = _Series(key, rows.case, periods, as_of)
        totals = batches.total(series.totals).frame()
        numbers, points, least, most = (
            totals[column].to_numpy() for column in ("period", "points", "least", "most")
        )
        last = max(last, totals["last"].to_numpy().max(initial=-np.inf))
        mean = np.where(least == most, least, totals["total"].to_numpy() / points)
        squares, distance = batches.total(partial(series.scatter, every=numbers, means=mean))
        sd = np.sqrt(ratio(squares, points - 1, np.nan))
        summary = Sums(mean=mean, sd=sd, points=points, distance=distance / points)
        known = Reference(repr(name), usual[~np.isnan(usual)])
        found = [known.compare(summary, period, _LOOKS) for period in range(len(numbers))]
        legs = np.array([each.value if each else np.nan for each in found])
        departures = tuple(each.departure if each else None for each in found)
        regimes.append(Regime(name, numbers, points, mean, sd, legs, departures))
    return tuple(regimes), last
