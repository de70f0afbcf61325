"""A location-scale model of a forecast's errors, by penalised linear splines (P-splines).

A forecast states a *mean* and a *spread*, which is on the scale of a standard deviation. Then

    outcome = mean + shift(mean) + scale × z,   log scale = f(mean) + g(spread),

where shift, f and g are linear between knots. An *output* is one of several quantities that are
forecast side by side, each of which gets its own fit. Weights are frequency weights.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from howsure.errors import require
from howsure.maths.empirical import effective_count, weighted_quantiles
from howsure.maths.types import Floats

# Knots lie at these quantiles. Fewer miss the bends of a skewed forecast, and more fit noise.
_KNOT_LEVELS = (0.005, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.995)
_KNOT_LEVELS_OF_MANY_OUTPUTS = (0.005, 0.1, 0.3, 0.5, 0.7, 0.9, 0.995)
# Penalties on differences between neighbouring knots. Larger ones fit less noise, and less detail.
_SCALE_SLOPE_PENALTY, _SCALE_BEND_PENALTY, _SHIFT_SLOPE_PENALTY = 3.0, 10.0, 30.0
HUBER_THRESHOLD = 1.5  # in scales; a lower one resists outliers better, and is less efficient
AMPLE_ROWS = 50_000  # more rows would take longer, and hardly change the curves
LEAST_SIZE = 0.02  # of the mean |error|, added to each: rows that never miss would get no width
MANY_OUTPUTS = 10  # from this many, some output's curve too often follows noise
_NOISE_MULTIPLE = 0.75  # × log(outputs): about the most that noise gives any one output's curve
_HUBER_ROUNDS, _MOST_NEWTON_STEPS = 8, 12
_CONVERGED_STEP = 1e-5  # Newton's next step would be about its square
_LARGEST_LOG = 340  # the product of two such factors is still finite


class Curves(NamedTuple):
    """The fitted model, as values at knots.

    At the knots `means`, the shift is `shifts` and f is `by_mean`. At the knots `spreads`, g is
    `by_spread`.
    """

    means: Floats
    shifts: Floats
    by_mean: Floats
    spreads: Floats
    by_spread: Floats

    @classmethod
    def fit(
        cls, mean: Floats, spread: Floats, outcome: Floats, weights: Floats, outputs: int = 1
    ) -> "Curves":
        """Fit the scale around the median error, then the shift, then the scale around that.

        The more `outputs` are fitted in all, the more the scale is shrunk toward a constant.
        """
        stride = int(effective_count(weights)) // AMPLE_ROWS
        if stride > 1:
            rows = np.argsort(mean)[::stride]
            mean, spread, outcome, weights = mean[rows], spread[rows], outcome[rows], weights[rows]
        levels = _KNOT_LEVELS if outputs < MANY_OUTPUTS else _KNOT_LEVELS_OF_MANY_OUTPUTS
        mean_knots = np.unique(weighted_quantiles(mean, weights, levels))
        spread_knots = np.unique(weighted_quantiles(spread, weights, levels))
        mean_basis, spread_basis = hat_basis(mean, mean_knots), hat_basis(spread, spread_knots)
        error = outcome - mean

        def fit_scale_around(shifts: Floats) -> Curves:
            residual = error - mean_basis @ shifts
            by_mean, by_spread = _fit_log_scale(
                residual, (mean_basis, spread_basis), weights, outputs
            )
            return cls(mean_knots, shifts, by_mean, spread_knots, by_spread)

        median_error = weighted_quantiles(error, weights, [0.5])[0]
        first_fit = fit_scale_around(np.full(len(mean_knots), median_error))
        scale = first_fit.scale(mean, spread)
        return fit_scale_around(_fit_shift(error, scale, mean_basis, weights))

    def locate(self, mean: Floats, spread: Floats) -> tuple[Floats, Floats]:
        """Each row's location, mean + shift(mean), and its scale."""
        return mean + np.interp(mean, self.means, self.shifts), self.scale(mean, spread)

    def scale(self, mean: Floats, spread: Floats) -> Floats:
        """Each row's scale, exp(f(mean) + g(spread)): about its expected absolute error."""
        scale = _scale_at(mean, self.means, self.by_mean)
        if len(self.spreads) == 1:  # as for a point forecast
            return scale * math.exp(self.by_spread.item())
        return scale * _scale_at(spread, self.spreads, self.by_spread)

    def check(self) -> None:
        """Raise ValueError unless curves that were read from a file are safe to use."""
        for knots, curves, log_scale in (
            (self.means, (self.shifts, self.by_mean), self.by_mean),
            (self.spreads, (self.by_spread,), self.by_spread),
        ):
            require(len(knots) > 0 and (np.diff(knots) > 0).all(), "knots in strictly rising order")
            require(all(len(curve) == len(knots) for curve in curves), "a value at every knot")
            require((np.abs(log_scale) < _LARGEST_LOG).all(), "logs of finite units")


def hat_basis(values: Floats, knots: Floats) -> Floats:
    """(rows, knots): the linear B-spline basis, which is constant beyond the end knots."""
    return np.column_stack([np.interp(values, knots, peak) for peak in np.eye(len(knots))])


def _scale_at(values: Floats, knots: Floats, log_scales: Floats) -> Floats:
    """exp of the curve through `log_scales` at the knots.

    Beyond an end knot the scale is constant, unless it is larger there than at the middle knot.
    Then it goes on growing along the line through those two, since too narrow is the worse mistake.
    """
    scale: Floats = np.exp(np.interp(values, knots, log_scales))
    if not np.count_nonzero((values < knots[:1]) | (values > knots[-1:])):
        return scale
    middle = len(knots) // 2
    for end, inner in ((0, middle), (-1, len(knots) - 1 - middle)):
        rise = math.exp(log_scales[end]) - math.exp(log_scales[inner])
        if rise > 0:
            scale += rise * np.maximum((values - knots[end]) / (knots[end] - knots[inner]), 0.0)
    return np.asarray(scale)


def _fit_log_scale(
    error: Floats, bases: Sequence[Floats], weights: Floats, outputs: int
) -> list[Floats]:
    """A penalised gamma regression with a log link: log E|error| = Σₖ bases[k] @ βₖ.

    It gives the βₖ, which minimise Σ w(|error| / μ + log μ) + βᵀPβ / 2, by Newton's method.
    """
    mean_size = float(np.average(np.abs(error), weights=weights)) or 1.0
    size = np.abs(error) / mean_size + LEAST_SIZE
    design = np.hstack(bases)
    edges = np.cumsum([0, *(basis.shape[1] for basis in bases)])
    penalty = _log_scale_penalty(edges.tolist())

    coefficients = np.zeros(edges[-1])
    for _ in range(_MOST_NEWTON_STEPS):
        size_over_fit = size * np.exp(-design @ coefficients)
        score = design.T @ (weights * (size_over_fit - 1)) - penalty @ coefficients
        hessian = design.T @ (design * (weights * size_over_fit)[:, None]) + penalty
        step = np.linalg.solve(hessian, score)
        largest_change = np.abs(step).max()
        coefficients += step / max(largest_change, 1)  # no log moves by more than 1 at a time
        if largest_change < _CONVERGED_STEP:
            break

    if outputs >= MANY_OUTPUTS:
        # Among many outputs some curve follows noise, and is too narrow wherever it dips. So each
        # is shrunk toward a constant, all the way if noise could account for it.
        variation, noise = _variation_and_noise(
            design, coefficients, hessian, size_over_fit - 1, weights
        )
        threshold = noise * _NOISE_MULTIPLE * np.log(outputs)
        shrinkage = 1 - (threshold / variation) ** 2 if variation > threshold else 0.0
        coefficients *= shrinkage
        mean_size *= float(np.average(size * np.exp(-design @ coefficients), weights=weights))
    coefficients[: edges[1]] += np.log(mean_size)
    return np.split(coefficients, edges[1:-1])


def _log_scale_penalty(edges: list[int]) -> Floats:
    """The penalty matrix P, with a block for each curve, whose coefficients lie between `edges`."""
    penalty = np.zeros((edges[-1], edges[-1]))
    for start, end in pairwise(edges):
        block = _SCALE_SLOPE_PENALTY * _difference_penalty(end - start, order=1)
        block += _SCALE_BEND_PENALTY * _difference_penalty(end - start, order=2)
        if start > 0:
            block += 1  # penalises (Σβ)², so that only the first curve carries the intercept
        penalty[start:end, start:end] = block
    return penalty


def _difference_penalty(knots: int, order: int) -> Floats:
    """DᵀD, for which βᵀDᵀDβ is the sum of the squared differences of β of this order."""
    differences = np.diff(np.eye(knots), order, axis=0)
    return np.asarray(differences.T @ differences)


def _variation_and_noise(
    design: Floats, coefficients: Floats, hessian: Floats, residuals: Floats, weights: Floats
) -> tuple[float, float]:
    """The fitted log scale's sum of squares about its mean, and its expectation from noise alone.

    For the centred Gram matrix G and the smoother S = hessian⁻¹G, they are βᵀGβ and φ × tr(S²).
    The dispersion φ is the mean square of the Pearson `residuals`.
    """
    centred = design - np.average(design, axis=0, weights=weights)
    gram = centred.T @ (centred * weights[:, None])
    smoother = np.linalg.solve(hessian, gram)
    dispersion = np.average(np.square(residuals), weights=weights)
    noise = max(float(dispersion * np.trace(smoother @ smoother)), 0.0)
    return float(coefficients @ gram @ coefficients), noise


def _fit_shift(error: Floats, scale: Floats, basis: Floats, weights: Floats) -> Floats:
    """The shift at each knot: a Huber regression of the errors, by reweighted least squares.

    Each residual is measured in its row's scale. Each difference between neighbouring shifts is
    penalised, in units of the mean scale near those knots.
    """
    least_scale = scale.min()  # dividing by it keeps the squares in range
    error, scale = error / least_scale, scale / least_scale
    knot_weight = basis.T @ weights
    knot_scale = (basis.T @ (weights * scale) + scale.mean() * 1e-9) / (knot_weight + 1e-9)
    segment_scale = (knot_scale[1:] + knot_scale[:-1]) / 2
    differences = np.diff(np.eye(len(knot_scale)), axis=0) / segment_scale[:, None]
    penalty = _SHIFT_SLOPE_PENALTY * differences.T @ differences

    precision = weights / scale**2
    robust_weights = precision
    for _ in range(_HUBER_ROUNDS):
        gram = basis.T @ (basis * robust_weights[:, None])
        shifts = np.linalg.solve(gram + penalty, basis.T @ (robust_weights * error))
        residual_size = np.abs(error - basis @ shifts) / scale
        robust_weights = precision / np.maximum(residual_size / HUBER_THRESHOLD, 1)
    return np.asarray(shifts * least_scale)
