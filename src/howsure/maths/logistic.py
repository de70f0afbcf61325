"""Logistic and softmax regressions, each pulled toward a map that changes little."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from howsure.maths.types import Floats, Ints

# A prior this weak only matters where the outcomes separate and the optimum would be infinite.
WEAK_PULL = 0.1
# How far a class's shift is expected to lie from 0, and its factor and a bend from the common one.
_SHIFT_SPREAD, _FACTOR_SPREAD, _BEND_SPREAD = 0.5, 0.1, 0.5


def fit_logistic(features: Floats, outcome: Floats, counts: Floats, start: Floats) -> Floats:
    """The coefficients of (features, rows) with the least log loss, by Newton's method."""
    from scipy.special import expit

    sign = 1 - 2 * outcome

    def loss(at: Floats) -> float:
        pull = WEAK_PULL / 2 * np.square(at - start).sum()
        return float(counts @ np.logaddexp(0, sign * (at @ features)) + pull)

    found = np.zeros(len(start))
    lowest = loss(found)
    for _ in range(100):
        prob = expit(found @ features)
        gradient = features @ (counts * (prob - outcome)) + WEAK_PULL * (found - start)
        curvature = (features * (counts * prob * (1 - prob))) @ features.T
        step = np.linalg.lstsq(curvature + WEAK_PULL * np.eye(len(start)), gradient)[0]
        if gradient @ step <= 1e-12 * lowest:
            return np.asarray(found - step)
        while (trial := loss(found - step)) > lowest and np.abs(step).max() > 1e-14:
            step /= 2
        found, lowest = found - step, trial
    return found


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return np.asarray(powers)


def fit_sharpness(logits: Floats, index: Ints, counts: Floats) -> float:
    """The positive factor on (rows, classes) logits with the least log loss: 1 / temperature."""
    from scipy.optimize import brentq

    given = logits[np.arange(len(index)), index]

    def slope(log_factor: float) -> float:
        factor = np.exp(log_factor)
        expected = np.einsum("ij,ij->i", softmax(factor * logits), logits)
        return float(counts @ (expected - given) + WEAK_PULL * (factor - 1))

    low, high = -9.0, 9.0
    if slope(low) >= 0:
        return float(np.exp(low))
    return float(np.exp(high if slope(high) <= 0 else brentq(slope, low, high, xtol=1e-12)))


class Softmax(NamedTuple):
    """The map `shifts + logits × factors + logits @ mixing + Σ bends × extras`."""

    shifts: Floats
    factors: Floats
    mixing: Floats
    bends: Floats


def fit_softmax(
    logits: Floats,
    index: Ints,
    counts: Floats,
    mixes: bool = False,
    extras: Sequence[Floats] = (),
) -> Softmax:
    """The least log loss, with normal priors around plain temperature scaling.

    `mixing` is empty unless it `mixes`. `extras` are features shaped like the logits.
    """
    from scipy.optimize import minimize

    rows, classes = np.arange(len(index)), logits.shape[1]
    sharpness, total = fit_sharpness(logits, index, counts), float(counts.sum())
    sizes = [1, classes, classes, classes**2 * mixes, len(extras)]
    # All the other classes together may move a logit about as far as its own factor does.
    relative = np.array([1, _FACTOR_SPREAD, _FACTOR_SPREAD / classes**0.5, _BEND_SPREAD])
    prior = np.repeat(np.insert(sharpness * relative, 1, _SHIFT_SPREAD), sizes)

    def slopes(of: Floats, features: Floats, others: Iterable[Floats]) -> Floats:
        """The sum over rows of `of` times each parameter's feature."""
        own = np.einsum("ij,ij->j", of, features)
        crossed = (features.T @ of).ravel() if mixes else np.empty(0)
        bent = [np.einsum("ij,ij->", of, each) for each in others]
        return np.concatenate([[own.sum()], of.sum(axis=0), own, crossed, bent])

    # Each parameter is measured by its own curvature, or the search would crawl on many rows.
    start = softmax(sharpness * logits)
    variance = counts[:, None] * start * (1 - start)
    unit = np.sqrt(total / (slopes(variance, logits**2, map(np.square, extras)) + prior**-2))

    def parts(at: Floats) -> Softmax:
        common, shifts, factors, mixing, bends = np.split(at * unit, np.cumsum(sizes)[:-1])
        return Softmax(shifts, sharpness + common + factors, mixing.reshape(classes, -1), bends)

    def objective(at: Floats) -> tuple[float, Floats]:
        shifts, factors, mixing, bends = parts(at)
        mapped = logits * factors
        mapped += shifts + logits @ mixing if mixes else shifts
        for bend, extra in zip(bends, extras, strict=True):
            mapped += bend * extra
        mapped -= mapped.max(axis=1, keepdims=True)
        given = mapped[rows, index]
        errors = np.exp(mapped, out=mapped)
        sums, pull = errors.sum(axis=1), at * unit / prior
        loss = counts @ (np.log(sums) - given) + pull @ pull / 2
        errors *= (counts / sums)[:, None]
        errors[rows, index] -= counts
        return float(loss) / total, (slopes(errors, logits, extras) + pull / prior) * unit / total

    options = {"maxiter": 500, "ftol": 1e-14, "gtol": 1e-7}
    best = minimize(objective, np.zeros(len(unit)), jac=True, method="L-BFGS-B", options=options)
    return parts(best.x)
