"""The methods that keep an ensemble's own shape.

A *band* is the interval that a conformal *threshold* widens, and its *base* is its pair of quantile
levels. A *residual map* is an empirical quantile function, tabulated at evenly spaced normal scores
Φ⁻¹(level).

A *unit* is a row's scale of error. `Cases` holds rows of forecasts and their outcomes.
`normalised_weights` are the rows' weights, scaled to sum to their effective sample size. A method's
`meaning` tells the user what was wrong and what it changes, and its `check` raises ValueError
unless parameters from a saved file can be applied.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import Ability, Claim, Spec
from howsure.forecasts.ensemble import Ensemble
from howsure.maths.regression.normal import likeliest_base
from howsure.maths.residuals.residual_map import ResidualMap
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.methods.numbers.base import (
    NumberMethod,
    check_knots,
    fit_residual_map,
    standardised,
    usual_bases,
)
from howsure.repairs.methods.wording import STAYS_AS_IT_IS, coverage_fault

_LARGEST_SCORE = 4.0  # the knots stand at normal scores from minus this to this
_POSITIVE_SCORES = np.linspace(0, _LARGEST_SCORE, 51)[1:]


@dataclass(frozen=True, eq=False)
class Members(NumberMethod):
    """An ensemble's own quantiles, with fitted tails past its outermost members.

    Intervals are conformalised quantile regression, each end with its own threshold.

    A quantile past the outermost member lies z × unit beyond it, with z from the residual map in
    `knots`. On each side, unit² = b² + (the distance from the median to that member)², where b is
    `low_base` or `high_base`: the least unit on that side, and not the base of a band.
    """

    knots: Floats
    low_base: float
    high_base: float

    name = "members"
    needs = Ability.MEMBERS
    learns = False
    per_side = True
    one_band = True

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        """Fit each tail to how far the outcomes passed the outermost member on that side.

        The two tails' quantiles of z are joined into one table of `knots`, with 0 at the median.
        """
        lowest, median, highest = _lowest_median_highest(cases.forecast.as_kind(Ensemble))
        low_base, low_tail = _fit_tail(
            cases, np.minimum(cases.outcome, lowest), lowest, median - lowest
        )
        high_base, high_tail = _fit_tail(
            cases, np.maximum(cases.outcome, highest), highest, highest - median
        )
        below = np.minimum(low_tail.residuals(-_POSITIVE_SCORES), 0)
        above = np.maximum(high_tail.residuals(_POSITIVE_SCORES), 0)
        knots = np.sort(np.r_[below, 0, above])
        # Rounding must not leave a quantile just short of the many counts that tie with it.
        return cls(knots * (1 + 1e-12), low_base, high_base)

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        return usual_bases(spec)

    def band(self, cases: Cases, base: Claim) -> Band:
        lower, upper = (cases.forecast.as_kind(Ensemble).quantile(level).copy() for level in base)
        return Band(lower, upper, np.ones(len(cases)))

    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        """The quantiles at the levels Φ(normal_scores), linear between the sorted members.

        The i-th of m stands at the level i / (m + 1). Levels beyond those take the fitted tails.
        """
        from scipy.special import ndtr

        ensemble = cases.forecast.as_kind(Ensemble)
        members, last = ensemble.ordered, ensemble.size - 1
        position = (ndtr(normal_scores) * (last + 2)).round(9) - 1  # among the members, from 0
        index = position.clip(0, last).astype(np.intp)
        before = np.take_along_axis(members, index, axis=1)
        after = np.take_along_axis(members, np.minimum(index + 1, last), axis=1)
        quantiles = np.minimum(before + (position - index).clip(0) * (after - before), after)

        z = ResidualMap(1.0, self.knots, _LARGEST_SCORE).residuals(normal_scores)
        lowest, median, highest = _lowest_median_highest(ensemble)
        low_unit = np.hypot(self.low_base, median - lowest)
        high_unit = np.hypot(self.high_base, highest - median)
        quantiles += low_unit[:, None] * np.where(position < 0, z, 0)
        quantiles += high_unit[:, None] * np.where(position > last, z, 0)
        return np.asarray(quantiles)

    def residuals(self, cases: Cases) -> Floats:
        """The outcome's rank among the members. Its standardised error breaks ties of rank."""
        forecast, outcome = cases.forecast.as_kind(Ensemble), cases.outcome
        rank = np.sign(outcome[:, None] - forecast.members).sum(axis=1)
        tie_break = np.arctan(standardised(outcome - forecast.center, forecast.spread)) / 4
        return np.asarray(rank + tie_break)

    def meaning(self, cases: Cases, level: float) -> str:
        """Sentences on how the members' interval covered, at a level that they can reach."""
        level = cases.forecast.as_numbers.reachable(level)
        lower, upper, _ = self.band(cases, Claim.around(level))
        fault = coverage_fault(cases, lower, upper, level)
        return f"{fault} The members' quantiles stay as they are; only intervals are adjusted."

    def check(self, schema: Schema) -> None:
        check_knots(self.knots)
        require(min(self.low_base, self.high_base) >= 0, "no negative base")


def _lowest_median_highest(forecast: Ensemble) -> tuple[Floats, Floats, Floats]:
    return forecast.ordered[:, 0], forecast.quantile(0.5), forecast.ordered[:, -1]


def _fit_tail(
    cases: Cases, reached: Floats, outermost: Floats, from_median: Floats
) -> tuple[float, ResidualMap]:
    """One side's b, and the residual map of (reached − outermost) / √(b² + from_median²).

    `reached` is the outcome if that passed the outermost member, and else that member. b has the
    largest normal likelihood. It keeps a miss from being many units where the members lie close.
    """
    excess, mean_distance = np.abs(reached - outermost), cases.mean(from_median)
    if mean_distance:
        weights = cases.normalised_weights / cases.normalised_weights.sum()
        relative_squares = np.square(from_median / mean_distance)
        least_unit = mean_distance * likeliest_base(excess, relative_squares, weights)
    else:
        least_unit = cases.mean(excess)
    unit = np.hypot(least_unit, from_median)
    return least_unit, fit_residual_map(replace(cases, outcomes=(reached,)), outermost, unit)


@dataclass(frozen=True, eq=False)
class Padded(Members):
    """An ensemble's own quantiles, with both ends of an interval moved alike.

    It suits few rows, where a threshold for each end would rest on one or two of them.
    """

    name = "padded"
    format = 2
    per_side = False


@dataclass(frozen=True, eq=False)
class UnchangedMembers(Padded):
    """Leave an ensemble's quantiles as they are, and each interval that its members can reach."""

    name = "none"
    format = 3
    keeps_intervals = True

    def meaning(self, cases: Cases, level: float) -> str:
        return STAYS_AS_IT_IS
