"""A series: the totals of one model, output and group, in each period.

A rate is a probability that the forecast states, and the leading rate is the first and main one,
such as an interval's coverage. A tie is an outcome on a stated bound. A missing row has a forecast
and no outcome. A case is one event, which may have several rows. A track is one set of forecast
columns, for one output. All totals are weighted, except the counts of rows.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from howsure.auditing.results import ALL_OUTPUTS
from howsure.common.text import Key
from howsure.data.schema import Schema
from howsure.maths.types import Bools, Floats, Ints, Rows
from howsure.monitoring.rates import MISSING, WatchedRate
from howsure.stats.sums import Additive


class SeriesName(NamedTuple):
    """`group` is None for the series of all a model's rows."""

    model: str | None
    output: str | None
    group: Key | None

    @property
    def ungrouped(self) -> "SeriesName":
        return self._replace(group=None)

    def with_key(self, key: Key, schema: Schema) -> "SeriesName":
        """This name, with the model and group that a row's labels give.

        `key` has the model's label, if a column names the model, and then any group's.
        """
        model, group = (key[0], key[1:]) if schema.roles.model else (self.model, key)
        return SeriesName(model, self.output, group or None)


def tracks_judged_together(schema: Schema) -> dict[SeriesName, list[int]]:
    """The positions of the tracks that make up each series.

    Each track stands alone, unless the intervals are `joint`: stated to hold all of a model's
    outputs at once.
    """
    tracks: dict[SeriesName, list[int]] = {}
    for index, track in enumerate(schema.tracks):
        output = ALL_OUTPUTS if schema.joint else track.output
        tracks.setdefault(SeriesName(track.model, output, None), []).append(index)
    return tracks


@dataclass(frozen=True, eq=False)
class RateTotals(Additive):
    """Totals shaped (cells, rates), where a cell is one series' rows in one period."""

    stated: Floats
    least: Floats  # observed, without ties
    most: Floats  # observed, with ties
    null_variance: Floats  # of the observed total, were the forecast right and cases independent
    partial_weight: Floats  # only for the rates of some rows: the weight of those rows

    def __getitem__(self, cells: Rows) -> Self:
        return type(self)(*(array[cells] for array in vars(self).values()))


@dataclass(frozen=True, eq=False)
class RowAndRateTotals(RateTotals):
    """With totals shaped (cells,) of the rows that have an outcome, and of the `missing` ones."""

    rows: Floats
    weight: Floats
    squared_weights: Floats  # summed over cases
    missing: Floats
    missing_weight: Floats
    missing_stated: Floats  # of the leading rate
    all_squared_weights: Floats  # with an outcome or without


@dataclass(frozen=True, eq=False)
class PeriodSeries:
    """One series' totals. Arrays run over the periods that have rows, numbered in `periods`.

    The other fields are those of `RowAndRateTotals`. The last five are (periods, rates), and `base`
    is each rate's denominator. The last rate is the share of missing outcomes.
    """

    rates: tuple[WatchedRate, ...]
    periods: Ints
    rows: Floats
    weight: Floats
    squared_weights: Floats
    missing: Floats
    missing_weight: Floats
    missing_stated: Floats
    stated: Floats
    least: Floats
    most: Floats
    null_variance: Floats
    base: Floats

    @classmethod
    def of(
        cls,
        rates: tuple[WatchedRate, ...],
        periods: Ints,
        totals: RowAndRateTotals,
        in_ranges: RateTotals | None = None,
    ) -> Self:
        """Join the totals into one series, with the share of missing outcomes as a last rate.

        `rates` names the columns of `totals`, and then those of `in_ranges`, which are of the rows
        with a low or high forecast. A `partial` rate is of some rows only, so its denominator is
        their weight. Any other's is the weight of all rows with an outcome.
        """
        blocks = [totals] if in_ranges is None else [totals, in_ranges]
        base = np.repeat(totals.weight[:, None], len(rates), axis=1)
        is_partial = [rate.scope.partial for rate in rates]
        base[:, is_partial] = np.hstack([block.partial_weight for block in blocks])
        # For missing outcomes, this variance is still to be multiplied by p(1 − p).
        null_variance = [*(block.null_variance for block in blocks), totals.all_squared_weights]
        return cls(
            rates=(*rates, MISSING),
            periods=periods,
            rows=totals.rows,
            weight=totals.weight,
            squared_weights=totals.squared_weights,
            missing=totals.missing,
            missing_weight=totals.missing_weight,
            missing_stated=totals.missing_stated,
            stated=np.column_stack([*(block.stated for block in blocks), np.zeros(len(periods))]),
            least=np.column_stack([*(block.least for block in blocks), totals.missing_weight]),
            most=np.column_stack([*(block.most for block in blocks), totals.missing_weight]),
            null_variance=np.column_stack(null_variance),
            base=np.column_stack([base, totals.weight + totals.missing_weight]),
        )

    def __getitem__(self, positions: Rows) -> "PeriodSeries":
        _, *arrays = vars(self).values()
        return PeriodSeries(self.rates, *(array[positions] for array in arrays))

    @property
    def has_outcomes(self) -> Bools:
        return self.weight > 0


def informative_periods(has_outcomes: Bools) -> Bools:
    """The periods with outcomes, and the first of each run without: an outage is one event."""
    follows_outcomes = np.append(True, has_outcomes[:-1])
    return np.asarray((has_outcomes | follows_outcomes) & has_outcomes.any())
