"""Logistic and softmax regressions, each pulled toward a map that changes little."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from howsure.maths.threads import map_chunks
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
    below = logits - logits.max(axis=1, keepdims=True)
    given = float(counts @ below[np.arange(len(index)), index])

    def moments(factor: float, rows: slice) -> Floats:
        """The totals of each row's expected logit, and of its variance."""
        powers = _exp(factor * below[rows])
        total = powers.sum(axis=1)
        powers *= below[rows]
        mean, square = (
            powers.sum(axis=1) / total,
            np.einsum("ij,ij->i", powers, below[rows]) / total,
        )
        return np.array([counts[rows] @ mean, counts[rows] @ (square - mean**2)])

    # Newton's method, which halves its bracket wherever a step would leave it.
    low, high, factor = np.exp(-9.0), np.exp(9.0), 1.0
    for _ in range(100):
        expected, variance = np.sum(map_chunks(partial(moments, factor), *below.shape), axis=0)
        slope = expected - given + WEAK_PULL * (factor - 1)
        low, high = (low, factor) if slope > 0 else (factor, high)
        step = slope / (max(variance, 0) + WEAK_PULL)
        if abs(step) < 1e-7 * factor or high < low * (1 + 1e-12):
            return float(np.clip(factor - step, low, high))
        factor = factor - step if low < factor - step < high else np.sqrt(low * high)
    return float(factor)


def _exp(values: Floats) -> Floats:
    """In place. Results too small to matter would be many times slower to work out."""
    return np.exp(np.maximum(values, -700, out=values), out=values)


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

    classes = logits.shape[1]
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

    def loss_and_slopes(fitted: Softmax, rows: slice) -> Floats:
        own, others = logits[rows], [extra[rows] for extra in extras]
        mapped = own * fitted.factors
        mapped += fitted.shifts + own @ fitted.mixing if mixes else fitted.shifts
        for bend, extra in zip(fitted.bends, others, strict=True):
            mapped += bend * extra
        mapped -= mapped.max(axis=1, keepdims=True)
        happened = np.arange(len(own)), index[rows]
        given, errors = mapped[happened], _exp(mapped)
        sums = errors.sum(axis=1)
        errors *= (counts[rows] / sums)[:, None]
        errors[happened] -= counts[rows]
        return np.append(counts[rows] @ (np.log(sums) - given), slopes(errors, own, others))

    def objective(at: Floats) -> tuple[float, Floats]:
        found = sum(map_chunks(partial(loss_and_slopes, parts(at)), *logits.shape), np.zeros(1))
        pull = at * unit / prior
        return float(found[0] + pull @ pull / 2) / total, (found[1:] + pull / prior) * unit / total

    options = {"maxiter": 500, "ftol": 1e-14, "gtol": 1e-7}
    best = minimize(objective, np.zeros(len(unit)), jac=True, method="L-BFGS-B", options=options)
    return parts(best.x)
