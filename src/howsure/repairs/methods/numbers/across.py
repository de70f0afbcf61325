"""The method in which a forecaster's outputs correct each other.

A ridge regression predicts one output's error from the stated centres of the outputs nearest to it
in their order, its *sources*. `Smooth` then models what is left, as centre + unit × z: its `curves`
give each row's centre and *unit* (scale) from the corrected mean and the stated spread.

An *output* is one forecast quantity, and a *track* one forecaster's columns for it. `Cases` holds
rows of forecasts and their outcomes. A row is *complete* if it has every source. A forecast's
*centre* is its best guess, and its *spread* its stated standard deviation. `normalised_weights` are
the rows' weights, scaled to sum to their effective sample size. A method's `meaning` tells the user
what was wrong and what it changes, and its `check` raises ValueError unless parameters from a saved
file can be applied.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.data.schema import Schema
from howsure.errors import InputError, require
from howsure.maths.empirical import fractional_ranks, weighted_quantiles
from howsure.maths.regression.ridge import Ridge
from howsure.maths.types import Floats, Ints
from howsure.repairs.methods.numbers.location_scale import stated_spread
from howsure.repairs.methods.numbers.smooth import Smooth, fit_curves
from howsure.repairs.methods.wording import centre_and_spread_faults, figure

_SOURCE_COUNTS = (1, 17, 64)  # cross-validation picks one; the output itself is the first source
_LEAST_COMPLETE = 0.8  # the share of rows that must have every source
_MOST_EXTRAPOLATION = 2.0  # times the largest correction of a fitted row
_TAIL_LEVELS = (0.02, 0.05, 0.1, 0.9, 0.95, 0.98)
_FEWEST_INCOMPLETE = 20  # fewer rows that lack a source give no usable tail quantiles
_BLOCKS_OF_TIME, _FEWEST_BLOCKS = 20, 5


@dataclass(frozen=True, eq=False)
class Across(Smooth):
    """`Smooth`, around the mean plus `bias` plus a correction from the outputs at `sources`.

    The correction is `intercept` + `slopes` · their centres. A row that lacks one of them, or
    whose correction exceeds `largest`, gets none, and `widening` times the unit.

    `sources` are positions among the forecaster's outputs, from 0.
    """

    sources: Floats
    slopes: Floats
    intercept: float
    bias: float
    largest: float
    widening: float

    name = "across"

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        """Fit the ridge regression, the curves around the corrected mean, and then the `widening`.

        The curves are fitted to out-of-sample corrections, so that their errors are not too small.
        `knots` and `reach` tabulate the quantiles of z.
        """
        if cases.output_count < 2:
            raise InputError(
                "--method across corrects each output from the others, and there is only one. "
                "Name several columns with --outcome, or use --method smooth."
            )
        sources, complete_rows, ridge = _regress_on_neighbours(cases)
        complete = cases[complete_rows]
        bias = complete.mean(complete.outcome - complete.center)
        corrected_mean = complete.center + ridge.out_of_sample
        residual_map, curves = fit_curves(complete, corrected_mean)
        used = np.flatnonzero(ridge.slopes)
        step = cls(
            residual_map.knots,
            residual_map.reach,
            *curves,
            sources=sources[used].astype(np.float64),
            slopes=ridge.slopes[used],
            intercept=ridge.intercept - bias,
            bias=bias,
            largest=_MOST_EXTRAPOLATION * float(np.abs(ridge.out_of_sample - bias).max()),
            widening=1.0,
        )
        corrected_tails = step._tail_quantiles(complete, corrected_mean)
        return replace(step, widening=step._widening(cases, complete_rows, corrected_tails))

    def _widening(
        self, cases: Cases, complete_rows: Ints | slice, corrected_tails: Floats
    ) -> float:
        """The factor on the unit of a row that gets no correction, and so has larger errors.

        It is the largest ratio of a tail quantile of z without the correction to that with it, and
        at least 1. Rows that do lack a source may be harder than the others, so they are also
        measured alone.
        """
        incomplete = np.ones(len(cases), dtype=bool)
        incomplete[complete_rows] = False
        samples = [cases]
        if incomplete.sum() >= _FEWEST_INCOMPLETE:
            samples.append(cases[incomplete])
        tails = np.array([self._tail_quantiles(rows, rows.center + self.bias) for rows in samples])
        ratios = np.ones(tails.shape)
        np.divide(tails, corrected_tails, out=ratios, where=corrected_tails != 0)
        return max(float(ratios.max()), 1.0)

    def _tail_quantiles(self, cases: Cases, mean: Floats) -> Floats:
        """The tail quantiles of z = (outcome − centre) / unit, with the curves around this mean."""
        center, unit = self.curves.locate(mean, stated_spread(cases.forecast))
        z = (cases.outcome - center) / unit
        return weighted_quantiles(z, cases.normalised_weights, _TAIL_LEVELS)

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        """Each row's centre and unit: corrected by the sources, or else left alone and widened."""
        correction = np.full(len(cases.forecast), self.intercept)
        # A matrix product would round each row differently by its position in the batch.
        with np.errstate(over="ignore", invalid="ignore"):
            centers = cases.centers(self.sources.astype(np.intp))
            for slope, center in zip(self.slopes, centers, strict=True):
                correction += slope * center
        usable = np.abs(correction) <= self.largest  # false for NaN, where a source is lacking
        mean = cases.center + self.bias + np.where(usable, correction, 0)
        center, unit = self.curves.locate(mean, stated_spread(cases.forecast))
        return center, np.where(usable, unit, self.widening * unit)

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


def share_explained_by_other_outputs(cases: Cases) -> float:
    """The share of the errors' variance that the ridge regression explains, out of sample."""
    return _regress_on_neighbours(cases).ridge.gain if cases.output_count > 1 else 0.0


class _NeighbourRegression(NamedTuple):
    sources: Ints
    complete_rows: Ints | slice
    ridge: Ridge


def _regress_on_neighbours(cases: Cases) -> _NeighbourRegression:
    """The ridge regression of the errors on the nearest outputs' centres, in complete rows.

    Nearest first, an output with gaps is kept as a source if 80% of the rows stay complete.
    """
    distance = np.abs(np.arange(cases.output_count) - cases.output)
    nearest = np.argsort(distance, kind="stable")[: max(_SOURCE_COUNTS)]
    centers, weights = cases.centers(nearest), cases.normalised_weights
    stated = ~np.isnan(centers)
    kept, complete = np.asarray(stated.all(axis=1)), np.ones(len(cases), dtype=bool)
    for source in np.flatnonzero(~kept):
        still_complete = complete & stated[source]
        if weights @ still_complete >= _LEAST_COMPLETE * weights.sum():
            kept[source], complete = True, still_complete
    rows, error = rows_where(complete), cases.outcome - cases.center
    source_counts = sorted({min(count, int(kept.sum())) for count in _SOURCE_COUNTS})
    inputs = centers[rows_where(kept)][:, rows]
    ridge = Ridge.fit(inputs, error[rows], weights[rows], source_counts, _blocks(cases[rows]))
    return _NeighbourRegression(nearest[kept], rows, ridge)


def _blocks(cases: Cases) -> Ints | None:
    """Numbers for the dependent rows that cross-validation must leave out together.

    They are the clusters, or else 20 periods with equal rows. None if there are too few.
    """
    stretches = None
    if cases.times is not None:
        stretches = (fractional_ranks(cases.times) * _BLOCKS_OF_TIME).astype(np.intp)
    for ids in (cases.cluster_ids, stretches):
        if ids is not None and len(distinct := np.unique(ids)) >= _FEWEST_BLOCKS:
            return np.searchsorted(distinct, ids)
    return None
