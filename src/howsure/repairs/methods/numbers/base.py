"""What the methods for numbers have in common: quantiles, and a band to conformalise.

A *band* is an interval for each row, with a *unit*: that row's scale of error. Split conformal
prediction widens it by a *threshold* times the unit. A *base* names the band by its two quantile
levels, as a `Claim(low, high)`. A *residual map* is the empirical quantile function of standardised
residuals, tabulated as *knots* at evenly spaced normal scores Φ⁻¹(level). The *limits* are a floor
and a ceiling that no outcome can pass. `Cases` holds rows of forecasts and their outcomes.
`normalised_weights` are the rows' weights, scaled to sum to their effective sample size.
"""

from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

import numpy as np

from howsure.data.cases import Cases
from howsure.errors import require
from howsure.forecasts.base import DEFAULT_LEVEL, Claim, Spec
from howsure.maths.residuals.censoring import redistribute_censored
from howsure.maths.residuals.residual_map import ResidualMap
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band, Side
from howsure.repairs.methods.base import Method, is_sorted

KNOT_BINS = 100
USUAL_LEVELS = (0.2, 0.5, 0.8, 0.9, 0.95, 0.98)


@dataclass(frozen=True, eq=False)
class NumberMethod(Method):
    """A method for a forecast of a number."""

    # Whether each end of an interval has a threshold of its own.
    per_side: ClassVar[bool] = False
    # Whether the band is the same for every fit of the method, so that all groups can share one.
    one_band: ClassVar[bool] = False
    # Whether the intervals that the forecast states are left as they are, with no threshold.
    keeps_intervals: ClassVar[bool] = False

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        """The intervals that a band can start from: by default, just the median."""
        return (Claim(0.5, 0.5),)

    @abstractmethod
    def band(self, cases: Cases, base: Claim) -> Band: ...

    @abstractmethod
    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        """The repaired quantiles at the levels Φ(normal_scores), not yet clipped to the limits.

        The scores are (rows, n), or (1, n) for the same levels in every row.
        """

    @abstractmethod
    def residuals(self, cases: Cases) -> Floats:
        """Standardised errors, whose ranks carry the dependence between outputs."""

    def median(self, cases: Cases) -> Floats:
        return self.values(cases, np.zeros((1, 1)))[:, 0]


def usual_bases(spec: Spec) -> tuple[Claim, ...]:
    """The central intervals at the usual levels, and at the level that was asked for."""
    levels = {*USUAL_LEVELS, spec.level or DEFAULT_LEVEL}
    return tuple(sorted(map(Claim.around, levels)))


def nearest_base(bases: tuple[Claim, ...], level: Fraction | float, side: Side) -> int:
    """The position of the base whose nominal coverage, on this side, is nearest to the level.

    The `side` is "both" for an interval, or else "upper" or "lower" for a one-sided bound.
    """
    if len(bases) == 1:
        return 0
    low, high = np.transpose(bases)
    coverage = {"both": high - low, "upper": high, "lower": 1 - low}[side]
    return int(np.abs(coverage - float(level)).round(9).argmin())


def standardised(error: Floats, unit: Floats) -> Floats:
    """error / unit, where 0 / 0 is 0."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(np.divide(error, unit, out=np.zeros(len(error)), where=error != 0))


def fit_residual_map(cases: Cases, center: Floats, unit: Floats) -> ResidualMap:
    """The residual map of (outcome − center) / unit, over the rows whose unit is not 0."""
    if not unit.all():
        has_unit = unit > 0
        if not has_unit.any():
            return ResidualMap.fit(np.zeros(1), n_bins=KNOT_BINS)
        return fit_residual_map(cases[has_unit], center[has_unit], unit[has_unit])
    with np.errstate(over="ignore"):
        residuals = ((cases.outcome - center) / unit).clip(-1e100, 1e100)
    return censored_residual_map(cases, residuals)


def censored_residual_map(
    cases: Cases, residuals: Floats, relative_weights: Floats | None = None
) -> ResidualMap:
    """The residual map by Kaplan-Meier or Turnbull: an outcome on a limit counts as censored.

    `relative_weights` multiply the rows' weights, and leave their total as it is.
    """
    if relative_weights is None and cases.weights is None and not cases.limits.finite:
        return ResidualMap.fit(residuals, n_bins=KNOT_BINS)
    on_floor, on_ceiling = (cases.outcome == limit for limit in cases.limits)
    weights = cases.normalised_weights
    if relative_weights is not None:
        weights = weights * relative_weights / np.average(relative_weights, weights=weights)
    values, masses = redistribute_censored(residuals, weights, on_floor, on_ceiling)
    # Rounding the running total gives whole rows, as many as there are cases.
    whole_rows = np.diff(np.floor(np.cumsum(masses) + 0.500001), prepend=0.0)
    return ResidualMap.fit(values, whole_rows, KNOT_BINS)


def check_knots(knots: Floats) -> None:
    """Raise ValueError unless these, from a file, can be those of a residual map."""
    require(len(knots) >= 2 and is_sorted(knots), "two or more knots, in rising order")
