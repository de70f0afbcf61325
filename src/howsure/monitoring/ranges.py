"""The leading rates again, within low and high ranges of the forecast's own centre and spread."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from howsure.auditing.checks.claims import name_of
from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Floats, Ints
from howsure.monitoring.landmarks import AXES, CUTS, Landmarks
from howsure.monitoring.rates import Rate, Scope
from howsure.stats.ranges import bins_of
from howsure.stats.summary import ratio
from howsure.text import few_digits

BINS = CUTS + 1
_LOW = np.arange(CUTS) < CUTS // 2
# (bins, ranges): each range runs outward from a cut.
RANGES = ((np.arange(BINS)[:, None] <= np.arange(CUTS)) == _LOW).astype(np.float64)


def ranged(rates: Sequence[Rate]) -> list[Rate]:
    """Those that are watched in ranges."""
    return [rate for rate in rates if rate is rates[0] or rate.name == "median"]


def binned(cases: Cases, marks: Landmarks) -> Iterator[Ints]:
    """Each row's bin, for each axis."""
    placing, rows = cases.forecast.placing(cases.outcome), marks.rows_of(cases)
    return (bins_of(placing[axis], rows, marks.cuts[:, at]) for at, axis in enumerate(AXES))


def range_rates(rates: Sequence[Rate], cuts: Floats, schema: Schema) -> Iterator[Rate]:
    """By axis, then rate, then range."""
    for axis, own in zip(AXES, cuts, strict=True):
        name, place, scale = _in_words(axis, schema)
        # Enough digits to tell apart cuts that lie close together, far from 0.
        digits = 2 + np.log10(ratio(3 * np.abs(own), np.ptp(own)).clip(1, 1e8)).astype(int)
        for rate in ranged(rates):
            for low, cut, shown in zip(_LOW, own * scale, digits, strict=True):
                end = f"{'under' if low else 'over'} {few_digits(cut, shown)}"
                yield replace(
                    rate,
                    name=f"{rate.name}, {name} {end}",
                    scope=Scope.RANGE,
                    place=f"Where {place.format(end)}",
                    parent=rate.name,
                )


def _in_words(axis: str, schema: Schema) -> tuple[str, str, float]:
    """An axis's name, a range of it, and what turns it into the table's own figures."""
    if schema.can(Ability.MEMBERS):
        noun = "mean" if axis == "center" else "standard deviation"
        return axis, f"the {noun} of its members and the outcome is {{}}", 1.0
    if axis == "center":
        return axis, "it predicts {}", 1.0
    if not schema.can(Ability.QUANTILES):
        return axis, "its standard deviation is {}", 1.0
    levels = schema.blank().levels
    widest = Claim(levels[0], levels[-1])
    return "width", f"its {name_of(widest)} is {{}} wide", widest.normal_width
