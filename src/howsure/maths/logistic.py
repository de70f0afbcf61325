"""Logistic and softmax regressions, each pulled toward a map that changes little."""

import numpy as np

from howsure.maths.types import Floats, Ints

# A prior this weak only matters where the outcomes separate and the optimum would be infinite.
WEAK_PULL = 0.1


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


def fit_softmax(
    logits: Floats, index: Ints, counts: Floats, spreads: tuple[float, float, float]
) -> tuple[Floats, Floats, Floats | None]:
    """Shifts, factors and a mixing matrix for `shifts + logits × factors + logits @ mixing`.

    `spreads` are the standard deviations of their normal priors around plain temperature scaling.
    With a spread of 0 for mixing, there is none.
    """
    from scipy.optimize import minimize

    rows, classes = np.arange(len(index)), logits.shape[1]
    sharpness = fit_sharpness(logits, index, counts)
    scaled, total = sharpness * logits, float(counts.sum())
    sizes = [1, classes, classes, classes**2 if spreads[2] else 0]
    prior = np.repeat([1.0, *spreads], sizes)
    # Each parameter is measured by its own curvature, or the search would crawl on many rows.
    start = softmax(scaled)
    variance, squares = counts[:, None] * start * (1 - start), np.square(scaled)
    own = np.einsum("ij,ij->j", variance, squares)
    crossed = (squares.T @ variance).ravel() if spreads[2] else np.empty(0)
    curvature = np.concatenate([[own.sum()], variance.sum(axis=0), own, crossed])
    unit = np.sqrt(total / (curvature + prior**-2))

    def parts(at: Floats) -> tuple[Floats, Floats, Floats | None]:
        common, shifts, factors, mixing = np.split(at * unit, np.cumsum(sizes)[:-1])
        return shifts, 1 + common + factors, mixing.reshape(classes, -1) if spreads[2] else None

    def objective(at: Floats) -> tuple[float, Floats]:
        shifts, factors, mixing = parts(at)
        mapped = shifts + scaled * factors + (0 if mixing is None else scaled @ mixing)
        mapped -= mapped.max(axis=1, keepdims=True)
        errors = np.exp(mapped)
        sums = errors.sum(axis=1)
        pull = at * unit / prior
        loss = counts @ (np.log(sums) - mapped[rows, index]) + pull @ pull / 2
        errors *= (counts / sums)[:, None]
        errors[rows, index] -= counts
        by_factor = np.einsum("ij,ij->j", errors, scaled)
        by_mixing = np.empty(0) if mixing is None else (scaled.T @ errors).ravel()
        gradient = np.concatenate([[by_factor.sum()], errors.sum(axis=0), by_factor, by_mixing])
        return float(loss) / total, (gradient + pull / prior) * unit / total

    options = {"maxiter": 500, "ftol": 1e-15, "gtol": 1e-8}
    best = minimize(objective, np.zeros(len(unit)), jac=True, method="L-BFGS-B", options=options)
    shifts, factors, mixing = parts(best.x)
    return shifts, sharpness * factors, None if mixing is None else sharpness * mixing
