"""Non-homogeneous Gaussian regression, or EMOS, fitted by minimum CRPS (Gneiting et al. 2005).

A forecast states a *mean* and a *spread*, which is on the scale of a standard deviation. The
regression turns them into a new normal distribution, which may be censored at a floor or a ceiling.
Its *base* is the standard deviation that it gives a row with no spread.
"""

import math
from typing import NamedTuple

import numpy as np

from howsure.maths.types import Floats

_ROOT_PI = math.sqrt(math.pi)
_LEAST_SD = 1e-6  # as a share of the mean absolute residual; it keeps every fitted sd above 0
_BASE_GRID = 2.0 ** np.arange(-20, 7)  # the bases to try, as multiples of the mean spread


class NormalRegression(NamedTuple):
    """Centre = intercept + slope × mean, and sd = √(base² + (factor × spread)²)."""

    intercept: float
    slope: float
    base: float
    factor: float


class _Censoring(NamedTuple):
    """A floor (`sign` 1) or a ceiling (−1), with its `position` in each row's standard units."""

    sign: int
    position: Floats


def fit_normal_regression(
    mean: Floats, spread: Floats, outcome: Floats, weights: Floats, floor: float, ceiling: float
) -> NormalRegression:
    """The regression whose normal distribution, censored at the limits, has the least mean CRPS.

    The base is then raised, if it is far too small for the errors of rows with little spread.
    """
    share = weights / weights.sum()

    # The search is on standardised residuals from the least-squares line, so units cannot matter.
    mean_of_means, mean_outcome = float(share @ mean), float(share @ outcome)
    sd_of_means = 0.0
    if mean.min() < mean.max():
        sd_of_means = math.sqrt(share @ np.square(mean - mean_of_means))
    if sd_of_means:
        x = (mean - mean_of_means) / sd_of_means
        ols_slope = float(share @ (x * (outcome - mean_outcome)))
    else:
        x, ols_slope = np.zeros(len(mean)), 0.0
    ols_line = mean_outcome + ols_slope * x
    mean_residual = float(share @ np.abs(outcome - ols_line))
    y_scale = mean_residual or abs(ols_slope) or abs(mean_outcome) or 1.0
    y = (outcome - ols_line) / y_scale
    mean_spread = float(share @ spread)
    spread_squared = np.square(spread / mean_spread) if mean_spread else np.zeros(len(spread))
    limits = [
        _Censoring(sign, (limit - ols_line) / y_scale)
        for sign, limit in ((1, floor), (-1, ceiling))
        if math.isfinite(limit)
    ]
    fitted = _minimise_crps(x, spread_squared, y, share, limits)

    base, factor = fitted.base, fitted.factor
    if mean_spread and base < factor * _BASE_GRID[-1] / 2:
        # The CRPS gives no width to rows that have no spread and seldom miss. Their misses would
        # be huge standardised residuals, which would then widen the tails of every row.
        center = ols_line + (fitted.intercept + fitted.slope * x) * y_scale
        error = outcome - np.clip(center, floor, ceiling)
        likeliest = factor * likeliest_base(error, spread_squared, share, base / factor)
        # Censoring shrinks the errors, which favours a large base, so only a gross gap counts.
        if likeliest > 4 * base:
            # The mean variance is kept, so that fits to other rows have scales of a like size.
            shrinkage = math.hypot(base, factor) / math.hypot(likeliest / 2, factor)
            base, factor = shrinkage * likeliest / 2, shrinkage * factor

    # Means that never varied say nothing of the slope, so a change in them is passed on as it is.
    slope = (ols_slope + fitted.slope * y_scale) / sd_of_means if sd_of_means else 1.0
    return NormalRegression(
        intercept=float(mean_outcome + fitted.intercept * y_scale - slope * mean_of_means),
        slope=float(slope),
        base=float(base * y_scale),
        factor=float(factor * y_scale / mean_spread) if mean_spread else 0.0,
    )


def _minimise_crps(
    x: Floats, spread_squared: Floats, y: Floats, share: Floats, limits: list[_Censoring]
) -> NormalRegression:
    """The regression of a standardised y on x with the least CRPS, under weights that sum to 1.

    The model is y ~ N(intercept + slope × x, base² + factor² × spread²), censored at the `limits`.
    """
    from scipy.optimize import minimize

    def mean_crps_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        intercept, slope, base, factor = parameters
        center = intercept + slope * x
        sd = np.sqrt(_LEAST_SD**2 + base**2 + factor**2 * spread_squared)
        crps, by_center, by_sd = _censored_normal_crps(center, sd, y, limits)
        by_center *= share
        by_half_variance = by_sd * (share / sd)
        gradient = [
            by_center.sum(),
            by_center @ x,
            base * by_half_variance.sum(),
            factor * (by_half_variance @ spread_squared),
        ]
        return float(share @ crps), np.array(gradient)

    options = {"maxiter": 200, "ftol": 1e-15, "gtol": 1e-8}
    start = [0, 0, 0.8, 0.8]
    best = minimize(mean_crps_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    intercept, slope, base, factor = best.x
    return NormalRegression(intercept, slope, math.hypot(_LEAST_SD, base), abs(factor))


def likeliest_base(
    error: Floats, spread_squared: Floats, share: Floats, least: float = _BASE_GRID[0]
) -> float:
    """The maximum-likelihood b ≥ `least`, on a grid, for normal errors of variance c(b² + spread²).

    The factor c is profiled out. The spreads have a mean of 1, and the weights `share` a sum of 1.
    One miss in a row with no spread rules out a b that is small beside that miss.
    """
    weighted_squares = share * np.square(error / (np.abs(error).max() or 1.0))
    if not weighted_squares.any():
        return float(least)

    def profile_deviance(base: float) -> float:
        variance = base**2 + spread_squared
        return float(np.log(weighted_squares @ (1 / variance)) + share @ np.log(variance))

    bases = [least, *_BASE_GRID[least < _BASE_GRID]]
    deviances = np.array([profile_deviance(base) for base in bases])
    # Take the smallest of equals: where spreads are all alike, deviances differ by rounding alone.
    is_best = deviances <= deviances.min() + 1e-9
    return float(bases[int(np.argmax(is_best))])


def _censored_normal_crps(
    center: Floats, sd: Floats, outcome: Floats, limits: list[_Censoring]
) -> tuple[Floats, Floats, Floats]:
    """The CRPS of a censored normal distribution, and its derivatives by the centre and the sd.

    Uncensored, it is sd × (z(2Φ(z) − 1) + 2φ(z) − 1/√π). A floor at l standard deviations removes
    sd × the integral of Φ² up to l, which is lΦ(l)² + 2Φ(l)φ(l) − Φ(√2 l)/√π. A ceiling mirrors it.
    """
    from scipy.special import ndtr

    z = (outcome - center) / sd
    by_center = 1 - 2 * ndtr(z)
    by_sd = 2 * _normal_density(z) - 1 / _ROOT_PI
    crps = sd * (by_sd - z * by_center)
    for sign, position in limits:
        limit_z = sign * (position - center) / sd
        censored_mass = ndtr(limit_z)
        removed_by_sd = (
            2 * censored_mass * _normal_density(limit_z) - ndtr(math.sqrt(2) * limit_z) / _ROOT_PI
        )
        crps -= sd * (limit_z * censored_mass**2 + removed_by_sd)
        by_center += sign * censored_mass**2
        by_sd -= removed_by_sd
    return crps, by_center, by_sd


def _normal_density(z: Floats) -> Floats:
    return np.asarray(np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi))
