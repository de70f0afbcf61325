"""The location and the size of errors, as smooth functions of what the forecast states."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from howsure.errors import require
from howsure.maths.conformal import constant_quantiles, effective_count
from howsure.maths.types import Floats

_FIRST, _SECOND = 3.0, 10.0  # penalties on differences between neighbouring log scales, in rows
_SHIFT = 30.0  # the same for first differences of the shift, in units of the scale there
HUBER = 1.5
_LARGEST_LOG = 340  # two such factors still make a finite unit
_LEVELS = (0.005, 0.1, 0.3, 0.5, 0.7, 0.9, 0.995)  # of the knots
AMPLE_ROWS = 50_000  # they settle the curves
LEAST_SIZE = 0.02  # of the mean size: rows that never miss would otherwise get no width
MANY_OUTPUTS = 10  # from here, noise too often spoils the worst output's repair
_BAR = 0.75  # times the log of their number: about the most that noise gives any one of them
_ROUNDS, _NEWTON_STEPS = 8, 12
_SETTLED = 1e-5  # the next of Newton's steps would be about its square


class Curves(NamedTuple):
    """Through knots at `means` and at `spreads`.

    The centre is the mean plus its `shifts`. The unit is the product of two scales, whose logs
    are `by_mean` and `by_spread`.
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
        """The more `outputs` get curves of their own, the further each must stand out of noise."""
        if (stride := int(effective_count(weights)) // AMPLE_ROWS) > 1:
            rows = np.argsort(mean)[::stride]
            mean, spread, outcome, weights = (x[rows] for x in (mean, spread, outcome, weights))
        means, spreads = (np.unique(quantiles(x, weights, _LEVELS)) for x in (mean, spread))
        bases, error = (hats(mean, means), hats(spread, spreads)), outcome - mean

        def with_shifts(shifts: Floats) -> Curves:
            by_mean, by_spread = fit_log_scale(error - bases[0] @ shifts, bases, weights, outputs)
            return cls(means, shifts, by_mean, spreads, by_spread)

        level = with_shifts(np.full(len(means), quantiles(error, weights, [0.5])[0]))
        return with_shifts(fit_shift(error, level.locate(mean, spread)[1], bases[0], weights))

    def locate(self, mean: Floats, spread: Floats) -> tuple[Floats, Floats]:
        """The centre and the unit."""
        unit = scale_at(mean, self.means, self.by_mean)
        unit *= scale_at(spread, self.spreads, self.by_spread)
        return mean + np.interp(mean, self.means, self.shifts), unit

    def check(self) -> None:
        for knots, *curves in (self[:3], self[3:]):
            require(len(knots) > 0 and (np.diff(knots) > 0).all(), "knots in strictly rising order")
            require(all(len(curve) == len(knots) for curve in curves), "a value at every knot")
            require((np.abs(curves[-1]) < _LARGEST_LOG).all(), "logs of finite units")


def quantiles(values: Floats, weights: Floats, levels: Sequence[float]) -> Floats:
    order = np.argsort(values)
    return constant_quantiles(values[order], weights[order], levels)


def hats(values: Floats, knots: Floats) -> Floats:
    """(rows, knots): the weights of linear interpolation, which is flat beyond the ends."""
    return np.column_stack([np.interp(values, knots, unit) for unit in np.eye(len(knots))])


def scale_at(values: Floats, knots: Floats, logs: Floats) -> Floats:
    """Beyond an end toward which it has grown from the middle, it goes on growing as fast."""
    scale, middle = np.exp(np.interp(values, knots, logs)), len(knots) // 2
    for end, inner in ((0, middle), (-1, len(knots) - 1 - middle)):
        if (rise := np.exp(logs[end]) - np.exp(logs[inner])) > 0:
            scale += rise * np.maximum((values - knots[end]) / (knots[end] - knots[inner]), 0)
    return np.asarray(scale)


def fit_log_scale(
    error: Floats, bases: Sequence[Floats], weights: Floats, outputs: int = 1
) -> list[Floats]:
    """A curve for each basis, which sum to the log of the mean size: a gamma regression."""
    size = np.abs(error)
    usual = float(np.average(size, weights=weights)) or 1.0
    size, design = size / usual + LEAST_SIZE, np.hstack(bases)
    edges = np.cumsum([0, *(basis.shape[1] for basis in bases)])
    penalty = np.zeros((edges[-1], edges[-1]))
    for start, end in pairwise(edges):
        own = _FIRST * _roughness(end - start, 1) + _SECOND * _roughness(end - start, 2)
        # Only the first curve has a level of its own.
        penalty[start:end, start:end] = own + bool(start)
    logs = np.zeros(edges[-1])
    for _ in range(_NEWTON_STEPS):
        relative = size * np.exp(-design @ logs)
        slope = design.T @ (weights * (relative - 1)) - penalty @ logs
        curve = design.T @ (design * (weights * relative)[:, None]) + penalty
        step = np.linalg.solve(curve, slope)
        logs += step / max(longest := np.abs(step).max(), 1)
        if longest < _SETTLED:
            break
    if outputs >= MANY_OUTPUTS:
        # Among many outputs some curve follows noise, and is too narrow wherever it dips.
        found, noise = _variances(design, logs, curve, relative - 1, weights)
        bar = noise * _BAR * np.log(outputs)
        logs *= 1 - (bar / found) ** 2 if found > bar else 0.0
        usual *= float(np.average(size * np.exp(-design @ logs), weights=weights))
    logs[: edges[1]] += np.log(usual)
    return np.split(logs, edges[1:-1])


def _variances(
    design: Floats, logs: Floats, curvature: Floats, residuals: Floats, weights: Floats
) -> tuple[float, float]:
    """How much the fitted log scale varies over the rows, and how much noise alone would."""
    centred = design - np.average(design, axis=0, weights=weights)
    gram = centred.T @ (centred * weights[:, None])
    hat = np.linalg.solve(curvature, gram)
    dispersion = np.average(np.square(residuals), weights=weights)
    return float(logs @ gram @ logs), max(float(dispersion * np.trace(hat @ hat)), 0.0)


def fit_shift(error: Floats, unit: Floats, basis: Floats, weights: Floats) -> Floats:
    """The error's location at each knot, by Huber's loss in units of its scale."""
    smallest = unit.min()
    error, unit = error / smallest, unit / smallest
    mass = basis.T @ weights
    near = (basis.T @ (weights * unit) + unit.mean() * 1e-9) / (mass + 1e-9)
    steps = np.diff(np.eye(len(near)), axis=0) / ((near[1:] + near[:-1]) / 2)[:, None]
    penalty, shifts, pull = _SHIFT * steps.T @ steps, np.zeros(len(near)), weights / unit**2
    own = pull
    for _ in range(_ROUNDS):
        shifts = np.linalg.solve(
            basis.T @ (basis * own[:, None]) + penalty, basis.T @ (own * error)
        )
        own = pull / np.maximum(np.abs(error - basis @ shifts) / unit / HUBER, 1)
    return np.asarray(shifts * smallest)


def _roughness(count: int, order: int) -> Floats:
    differences = np.diff(np.eye(count), order, axis=0)
    return np.asarray(differences.T @ differences)
