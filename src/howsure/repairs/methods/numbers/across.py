"""The method in which a forecaster's outputs correct each other."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.data.schema import Schema
from howsure.errors import InputError, require
from howsure.maths.conformal import places
from howsure.maths.ridge import Ridge
from howsure.maths.smooth_errors import quantiles
from howsure.maths.types import Floats, Ints
from howsure.repairs.methods.numbers.location_scale import (
    centre_and_spread_faults,
    figure,
    stated_spread,
)
from howsure.repairs.methods.numbers.smooth import Smooth

_WINDOWS = (1, 17, 64)  # an output draws on so many of the nearest, itself among them
_LEAST_COMPLETE = 0.8  # the share of rows that must have all of those
_LEAST_GAIN = 0.05  # of the errors' variance: less is not worth depending on other outputs
_FAMILIAR = 2.0  # times the largest correction of a fitted row
_TAILS = (0.02, 0.05, 0.1, 0.9, 0.95, 0.98)
_FEWEST_LACKING = 20
_BLOCKS_OF_TIME, _FEWEST_UNITS = 20, 5


@dataclass(frozen=True, eq=False)
class Across(Smooth):
    """`Smooth`, around the mean plus `bias` plus a correction from the outputs at `sources`.

    The correction is `intercept` + `slopes` × their centres. A row that lacks one of them, or
    whose correction exceeds `largest`, gets none, and `widening` times the unit.
    """

    sources: Floats
    slopes: Floats
    intercept: float
    bias: float
    largest: float
    widening: float

    name = "across"
    foremost = True

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        if cases.output_count < 2:
            raise InputError(
                "--method across corrects each output from the others, and there is only one. "
                "Name several columns with --outcome, or use --method smooth."
            )
        sources, complete, ridge = _regression(cases)
        own = cases[complete]
        mean, spread = own.forecast.center, stated_spread(own.forecast)
        bias = own.mean(own.outcome - mean)
        largest = _FAMILIAR * float(np.abs(ridge.left_out - bias).max())
        used = np.flatnonzero(ridge.slopes)
        line = sources[used].astype(np.float64), ridge.slopes[used], ridge.intercept - bias
        step = cls.around(own, mean + ridge.left_out, spread, *line, bias, largest, 1.0)
        # Rows that do lack an output may be harder than the others would be without it.
        lacking = np.ones(len(cases), dtype=bool)
        lacking[complete] = False
        alone = [cases, cases[lacking]] if lacking.sum() >= _FEWEST_LACKING else [cases]
        needed = np.array([step._tails(each, each.forecast.center + bias) for each in alone])
        given = step._tails(own, mean + ridge.left_out)
        times = np.divide(needed, given, out=np.ones(needed.shape), where=given != 0)
        return replace(step, widening=max(float(times.max()), 1.0))

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        """Only where the other outputs say something: elsewhere it is a slower `smooth`."""
        if cases.output_count < 2 or not super().competes(cases):
            return False
        return _regression(cases)[2].gain > _LEAST_GAIN

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        correction = np.full(len(cases.forecast), self.intercept)
        # A matrix product would round each row by its place in the batch.
        with np.errstate(over="ignore", invalid="ignore"):
            centers = cases.centers(self.sources.astype(np.intp))
            for slope, center in zip(self.slopes, centers, strict=True):
                correction += slope * center
        known = np.abs(correction) <= self.largest
        mean = cases.forecast.center + self.bias + np.where(known, correction, 0)
        center, unit = self.curves.locate(mean, stated_spread(cases.forecast))
        return center, np.where(known, unit, self.widening * unit)

    def meaning(self, cases: Cases, level: float) -> str:
        return (
            f"{centre_and_spread_faults(cases)} The centre now draws on the other outputs too. "
            f"A row that lacks one of those is {figure(self.widening, 2)} times as wide."
        )

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(len(self.sources) == len(self.slopes), "a slope for each source")
        outputs = min(Counter(track.model for track in schema.tracks).values())
        require(np.isin(self.sources, range(outputs)).all(), "sources among its outputs")
        require(self.largest >= 0 and self.widening >= 1, "a largest from 0, and a widening from 1")

    def _tails(self, cases: Cases, mean: Floats) -> Floats:
        center, unit = self.curves.locate(mean, stated_spread(cases.forecast))
        return quantiles((cases.outcome - center) / unit, cases.counts, _TAILS)


def _regression(cases: Cases) -> tuple[Ints, Ints | slice, Ridge]:
    """The nearest outputs that most rows have, those rows, and the ridge of their errors."""
    distance = np.abs(np.arange(cases.output_count) - cases.output)
    sources = np.argsort(distance, kind="stable")[: _WINDOWS[-1]]
    centers, counts = cases.centers(sources), cases.counts
    stated, complete = ~np.isnan(centers), np.ones(len(cases), dtype=bool)
    kept = np.asarray(stated.all(axis=1))
    for index in np.flatnonzero(~kept):
        if counts @ (complete & stated[index]) >= _LEAST_COMPLETE * counts.sum():
            kept[index], complete = True, complete & stated[index]
    rows, error = rows_where(complete), cases.outcome - cases.forecast.center
    sizes = sorted({min(size, int(kept.sum())) for size in _WINDOWS})
    ridge = Ridge.fit(
        centers[rows_where(kept)][:, rows], error[rows], counts[rows], sizes, _units(cases[rows])
    )
    return sources[kept], rows, ridge


def _units(cases: Cases) -> Ints | None:
    """Rows of one cluster, or near in time, would vouch for each other's fit."""
    clusters, times = cases.cluster_ids, cases.times
    blocks = None if times is None else (places(times) * _BLOCKS_OF_TIME).astype(np.intp)
    for ids in (clusters, blocks):
        if ids is not None and len(distinct := np.unique(ids)) >= _FEWEST_UNITS:
            return np.searchsorted(distinct, ids)
    return None
