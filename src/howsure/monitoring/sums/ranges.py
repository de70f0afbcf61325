"""The leading rates again, within low and high ranges of the forecast's own centre and spread."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from howsure.auditing.findings.labels import AxisLabel
from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.maths.types import Floats, Ints
from howsure.monitoring.rates import Scope, WatchedRate
from howsure.monitoring.sums.reference_bins import AXES, CUTS, Landmarks
from howsure.stats.bins import value_bin

BINS = CUTS + 1
_LOW = np.arange(CUTS) < CUTS // 2
# (bins, ranges): each range runs outward from a cut.
RANGES = ((np.arange(BINS)[:, None] <= np.arange(CUTS)) == _LOW).astype(np.float64)


def ranged(rates: Sequence[WatchedRate]) -> list[WatchedRate]:
    """Those that are watched in ranges."""
    return [rate for rate in rates if rate is rates[0] or rate.name == "median"]


def binned(cases: Cases, marks: Landmarks) -> Iterator[Ints]:
    """Each row's bin, for each axis."""
    placing, rows = cases.forecast.as_numbers.placing(cases.outcome), marks.rows_of(cases)
    return (value_bin(placing[axis], rows, marks.cuts[:, at]) for at, axis in enumerate(AXES))


def range_rates(
    rates: Sequence[WatchedRate], cuts: Floats, schema: Schema
) -> Iterator[WatchedRate]:
    """By axis, then rate, then range."""
    for axis, own in zip(AXES, cuts, strict=True):
        words = AxisLabel.of(axis, schema)
        name = words.noun if words.noun == "width" else axis
        for rate in ranged(rates):
            for low, cut in zip(_LOW, words.cuts(own, own), strict=True):
                end = f"{'under' if low else 'over'} {cut}"
                yield replace(
                    rate,
                    name=f"{rate.name}, {name} {end}",
                    scope=Scope.RANGE,
                    place=f"Where {words.clause.format(end)}",
                    parent=rate.name,
                )
