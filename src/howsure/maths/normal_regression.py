"""A normal forecast's centre and spread, refitted by CRPS (Gneiting et al. 2005)."""

import math
from typing import NamedTuple

import numpy as np

from howsure.maths.types import Floats

_ROOT_PI = math.sqrt(math.pi)
# In units of the typical error. It keeps every repaired spread above 0.
_LEAST_SD = 1e-6
# Bases to try, as multiples of the mean spread.
_RATIOS = 2.0 ** np.arange(-20, 7)


class Line(NamedTuple):
    """Centre = intercept + slope × mean; sd = hypot(base, factor × spread)."""

    intercept: float
    slope: float
    base: float
    factor: float


def fit_line(
    mean: Floats, spread: Floats, outcome: Floats, weights: Floats, floor: float, ceiling: float
) -> Line:
    """The least mean CRPS, of the normal distribution clipped to the floor and the ceiling.

    The base is then raised, if it is too small for the misses of rows with little spread.
    """
    from scipy.optimize import minimize

    share = weights / weights.sum()
    middle, level = float(share @ mean), float(share @ outcome)
    # The search runs in standard units, from the least-squares line, so units cannot matter.
    varies = mean.min() < mean.max()
    mean_unit = math.sqrt(share @ np.square(mean - middle)) if varies else 0.0
    x = (mean - middle) / mean_unit if mean_unit else np.zeros(len(mean))
    tilt = float(share @ (x * (outcome - level))) if mean_unit else 0.0
    line = level + tilt * x
    unit = float(share @ np.abs(outcome - line)) or abs(tilt) or abs(level) or 1.0
    spread_unit = float(share @ spread)
    squares = np.square(spread / spread_unit) if spread_unit else np.zeros(len(spread))
    y = (outcome - line) / unit
    edges = [
        (sign, (edge - line) / unit)
        for sign, edge in ((1, floor), (-1, ceiling))
        if math.isfinite(edge)
    ]

    def objective(at: Floats) -> tuple[float, Floats]:
        center = at[0] + at[1] * x
        sd = np.sqrt(_LEAST_SD**2 + at[2] ** 2 + at[3] ** 2 * squares)
        score, by_center, by_sd = _clipped_crps(center, sd, y, edges)
        by_center *= share
        by_sd *= share / sd
        slopes = [by_center.sum(), by_center @ x, at[2] * by_sd.sum(), at[3] * (by_sd @ squares)]
        return float(share @ score), np.array(slopes)

    options = {"maxiter": 200, "ftol": 1e-15, "gtol": 1e-8}
    best = minimize(objective, [0, 0, 0.8, 0.8], jac=True, method="L-BFGS-B", options=options).x
    # Means that never varied say nothing of the slope, so a change in them is passed on as it is.
    slope = (tilt + best[1] * unit) / mean_unit if mean_unit else 1.0
    base, factor = math.hypot(_LEAST_SD, best[2]), abs(best[3])
    if spread_unit and base < factor * _RATIOS[-1] / 2:
        # The CRPS gives no width to rows that have no spread and seldom miss. Their misses would
        # be huge residuals, which every other row would then inherit.
        error = outcome - np.clip(line + (best[0] + best[1] * x) * unit, floor, ceiling)
        likeliest = factor * likeliest_base(error, squares, share, base / factor)
        # Limits clip the errors, which flatters a large base, so only a gross shortfall counts.
        base = likeliest / 2 if likeliest > 4 * base else base
    return Line(
        intercept=float(level + best[0] * unit - slope * middle),
        slope=float(slope),
        base=float(base * unit),
        factor=float(factor * unit / spread_unit) if spread_unit else 0.0,
    )


def likeliest_base(
    error: Floats, squares: Floats, share: Floats, least: float = _RATIOS[0]
) -> float:
    """The b, from `least` up, with the best log score for a variance in step with b² + squares.

    The squares are of spreads whose mean is 1. One miss in a row with no spread rules out a b that
    is small beside it.
    """
    squared = share * np.square(error / (np.abs(error).max() or 1.0))
    if not squared.any():
        return float(least)

    def log_score(tried: float) -> float:
        variance = tried**2 + squares
        return float(np.log(squared @ (1 / variance)) + share @ np.log(variance))

    # Only a clear gain moves it: where spreads are all alike, scores differ by rounding alone.
    tried = [least, *_RATIOS[least < _RATIOS]]
    found = np.array([log_score(each) for each in tried])
    return float(tried[int(np.argmax(found <= found.min() + 1e-9))])


def _clipped_crps(
    center: Floats, sd: Floats, outcome: Floats, edges: list[tuple[int, Floats]]
) -> tuple[Floats, Floats, Floats]:
    """The CRPS, and its slopes by the centre and by the sd."""
    from scipy.special import ndtr

    z = (outcome - center) / sd
    by_center, by_sd = 1 - 2 * ndtr(z), 2 * _density(z) - 1 / _ROOT_PI
    score = sd * (by_sd - z * by_center)
    for sign, edge in edges:
        # Clipping removes the integral of the squared CDF beyond the edge.
        past = sign * (edge - center) / sd
        mass = ndtr(past)
        rest = 2 * mass * _density(past) - ndtr(math.sqrt(2) * past) / _ROOT_PI
        score -= sd * (past * mass**2 + rest)
        by_center += sign * mass**2
        by_sd -= rest
    return score, by_center, by_sd


def _density(z: Floats) -> Floats:
    return np.asarray(np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi))
