"""The methods that keep an ensemble's own shape."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import Ability, Claim, Spec
from howsure.forecasts.ensemble import Ensemble
from howsure.maths.normal_regression import likeliest_base
from howsure.maths.residual_map import ResidualMap
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.methods.base import rising
from howsure.repairs.methods.numbers.base import (
    DistributionMethod,
    coverage_fault,
    fit_residual_map,
    standardised,
    usual_bases,
)

_REACH = 4.0
_OUTWARD = np.linspace(0, _REACH, 51)[1:]


@dataclass(frozen=True, eq=False)
class Members(DistributionMethod):
    """Leave an ensemble as it is: its own quantiles, with tails where its members give out.

    Intervals are conformalised quantile regression, each end with its own threshold.

    A quantile past the outermost member lies `knots` units beyond it. A side's unit is the
    hypotenuse of its base and the distance from the median to that member.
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
        low, middle, high = _outline(cases.forecast)
        low_base, below = _tail(cases, np.minimum(cases.outcome, low), low, middle - low)
        high_base, above = _tail(cases, np.maximum(cases.outcome, high), high, high - middle)
        lower, upper = below.residuals(-_OUTWARD), above.residuals(_OUTWARD)
        knots = np.sort(np.r_[np.minimum(lower, 0), 0, np.maximum(upper, 0)])
        # Rounding must not leave a quantile just short of the many counts that tie with it.
        return cls(knots * (1 + 1e-12), low_base, high_base)

    @classmethod
    def presumed(cls, cases: Cases) -> bool:
        return False

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        return usual_bases(spec)

    def band(self, cases: Cases, base: Claim) -> Band:
        lower, upper = (cases.forecast.quantile(level).copy() for level in base)
        return Band(lower, upper, np.ones(len(cases.forecast)))

    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        from scipy.special import ndtr

        last = cases.forecast.size - 1
        position = (ndtr(normal_scores) * (last + 2)).round(9) - 1
        index = position.clip(0, last).astype(np.intp)
        start, end = (
            np.take_along_axis(cases.forecast.ordered, at, axis=1)
            for at in (index, np.minimum(index + 1, last))
        )
        within = np.minimum(start + (position - index).clip(0) * (end - start), end)
        beyond = ResidualMap(1.0, self.knots, _REACH).residuals(normal_scores)
        low, middle, high = (each[:, None] for each in _outline(cases.forecast))
        within += np.hypot(self.low_base, middle - low) * np.where(position < 0, beyond, 0)
        within += np.hypot(self.high_base, high - middle) * np.where(position > last, beyond, 0)
        return np.asarray(within)

    def residuals(self, cases: Cases) -> Floats:
        """The outcome's rank among the members. The size of the error orders equal ranks."""
        forecast, outcome = cases.forecast, cases.outcome
        rank = np.sign(outcome[:, None] - forecast.members).sum(axis=1)
        return np.asarray(
            rank + np.arctan(standardised(outcome - forecast.center, forecast.spread)) / 4
        )

    def meaning(self, cases: Cases, level: float) -> str:
        level = cases.forecast.reachable(level)
        held = coverage_fault(cases, self.band(cases, Claim.around(level)), level)
        return f"{held} The members' quantiles stay as they are; only intervals are adjusted."

    def check(self, schema: Schema) -> None:
        require(len(self.knots) >= 2 and rising(self.knots), "two or more knots, in rising order")
        require(min(self.low_base, self.high_base) >= 0, "no negative base")


def _outline(forecast: Ensemble) -> tuple[Floats, Floats, Floats]:
    return forecast.ordered[:, 0], forecast.quantile(0.5), forecast.ordered[:, -1]


def _tail(
    cases: Cases, reached: Floats, outermost: Floats, length: Floats
) -> tuple[float, ResidualMap]:
    """One side's base, and how many units past the outermost member the outcomes reached.

    The base keeps a miss from being many units where the members lie close together.
    """
    excess, usual = np.abs(reached - outermost), cases.mean(length)
    base = cases.mean(excess)
    if usual:
        share = cases.counts / cases.counts.sum()
        base = usual * likeliest_base(excess, np.square(length / usual), share)
    return base, fit_residual_map(
        replace(cases, outcomes=(reached,)), outermost, np.hypot(base, length)
    )


# Two tests at this bound turn away about 1 right ensemble in 60.
_STANDARD_ERRORS = 2.65


@dataclass(frozen=True, eq=False)
class Padded(Members):
    """For few rows of an ensemble that looks right: its own interval, both ends moved alike.

    A threshold for each end would rest on one or two rows, and a contest's winner on luck."""

    name = "padded"
    format = 2
    per_side = False
    contested_from = 200

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        return False

    @classmethod
    def presumed(cls, cases: Cases) -> bool:
        """Whether the outcome ranks like any member: no higher or lower, and no further out."""
        from scipy.stats import rankdata

        ranks = rankdata(np.column_stack([cases.outcome, cases.forecast.members]), axis=1)
        # Plain ranks lean little on the outermost rows, which go on to set the threshold.
        scores = ranks / (ranks.shape[1] + 1) - 0.5
        # Each row's own values give the mean and the variance, so that ties are allowed for.
        return all(
            abs(cases.mean(each[:, 0] - each.mean(axis=1)))
            <= _STANDARD_ERRORS * np.sqrt(cases.mean(each.var(axis=1)) / cases.effective)
            for each in (scores, np.square(scores))
        )
