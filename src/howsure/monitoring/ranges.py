"""The leading rates again, within low and high ranges of the forecast's own centre and spread."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from howsure.data.cases import Cases
from howsure.maths.types import Floats, Ints
from howsure.monitoring.landmarks import AXES, CUTS, Landmarks
from howsure.monitoring.rates import Rate, Scope

BINS = CUTS + 1
_LOW = np.arange(CUTS) < CUTS // 2
# (bins, ranges): each range runs outward from a cut.
RANGES = ((np.arange(BINS)[:, None] <= np.arange(CUTS)) == _LOW).astype(np.float64)
_PLACES = {
    "center": "Where it predicts {}",
    "spread": "Where its spread, as a standard deviation, is {}",
}


def ranged(rates: Sequence[Rate]) -> list[Rate]:
    """Those that are watched in ranges."""
    return [rate for rate in rates if rate is rates[0] or rate.name == "median"]


def bins_of(cases: Cases, marks: Landmarks) -> Iterator[Ints]:
    """Each row's bin, for each axis."""
    placing, rows = cases.forecast.placing(cases.outcome), marks.rows_of(cases)
    for index, axis in enumerate(AXES):
        bins = np.zeros(len(cases), np.int8)
        for low, cut in zip(_LOW, marks.cuts[:, index].T, strict=True):
            bins += placing[axis] >= cut[rows] if low else placing[axis] > cut[rows]
        yield bins.astype(np.intp)


def range_rates(rates: Sequence[Rate], cuts: Floats) -> Iterator[Rate]:
    """By axis, then rate, then range."""
    for axis, own in zip(AXES, cuts, strict=True):
        for rate in ranged(rates):
            for low, cut in zip(_LOW, own, strict=True):
                end = f"{'under' if low else 'over'} {cut:,.12g}"
                yield replace(
                    rate,
                    name=f"{rate.name}, {axis} {end}",
                    scope=Scope.RANGE,
                    place=_PLACES[axis].format(end),
                    parent=rate.name,
                )
