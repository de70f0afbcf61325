"""Logistic and multinomial logistic (softmax) regression, for recalibrating probabilities.

`counts` are frequency weights: how many observations each row stands for. A *logit* of a class is
its log probability, up to a constant for the row.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats, Ints

# A prior this weak only matters where the outcomes separate and the optimum would be infinite.
_PRIOR_PRECISION = 0.1
# The prior standard deviations of `SoftmaxMap`. Wider ones fit more detail, and more noise.
_SHIFT_SD, _FACTOR_SD, _BEND_SD = 0.5, 0.1, 0.5
_MOST_NEWTON_STEPS = 100
# A search ends once a step gains less log likelihood. Sampling noise is ½ for each parameter.
_NEGLIGIBLE_NATS = 1e-4
_FEW_CLASSES = 50  # up to which NumPy sums over classes faster if each class's values lie together


def fit_logistic(features: Floats, outcome: Floats, counts: Floats, prior_mean: Floats) -> Floats:
    """The coefficients β of a logistic regression. `features` is (coefficients, rows).

    They minimise Σ counts × log loss + λ/2 × ‖β − prior_mean‖², for a weak prior precision λ. The
    search is Newton's method, and halves any step that would raise the loss. It starts from the
    prior mean, or from 0 if that fits better.
    """
    from scipy.special import expit

    sign = 1 - 2 * outcome
    prior_hessian = _PRIOR_PRECISION * np.eye(len(prior_mean))

    def loss(coefficients: Floats) -> float:
        penalty = _PRIOR_PRECISION / 2 * np.square(coefficients - prior_mean).sum()
        return float(counts @ softplus(sign * (coefficients @ features)) + penalty)

    starts = [np.zeros(len(prior_mean)), prior_mean]
    losses = [loss(start) for start in starts]
    coefficients, current_loss = starts[np.argmin(losses)], min(losses)
    for _ in range(_MOST_NEWTON_STEPS):
        prob = expit(coefficients @ features)
        hessian = (features * (counts * prob * (1 - prob))) @ features.T
        gradient = features @ (counts * (prob - outcome))
        gradient += _PRIOR_PRECISION * (coefficients - prior_mean)
        step = np.linalg.lstsq(hessian + prior_hessian, gradient)[0]
        if gradient @ step <= 1e-12 * current_loss:
            return np.asarray(coefficients - step)
        new_loss = loss(coefficients - step)
        while new_loss > current_loss and np.abs(step).max() > 1e-14:
            step /= 2
            new_loss = loss(coefficients - step)
        coefficients, current_loss = coefficients - step, new_loss
    return coefficients


def softplus(values: Floats) -> Floats:
    """log(1 + eˣ), without overflow. It is several times faster than `np.logaddexp(0, x)`."""
    return np.asarray(np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values))))


def softmax(logits: Floats) -> Floats:
    """Each row's class probabilities: exp(logit) / Σ exp(logit)."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return np.asarray(powers)


def fit_inverse_temperature(logits: Floats, true_class: Ints, counts: Floats) -> float:
    """Temperature scaling: the b > 0 for which softmax(b × logits) has the least log loss.

    `logits` is (rows, classes), and b has a weak normal prior around 1. The loss is convex in b.
    Its slope is Σ counts × (E[logit] − the true class's logit) and its curvature is
    Σ counts × Var[logit], where E and Var are over the classes, under the scaled probabilities.
    """
    logits = _in_fastest_order(logits)
    shifted = logits - logits.max(axis=1, keepdims=True)
    observed = float(counts @ shifted[np.arange(len(true_class)), true_class])

    def total_mean_and_variance(factor: float, rows: slice) -> Floats:
        powers = _exp_in_place(factor * shifted[rows])
        normaliser = powers.sum(axis=1)
        powers *= shifted[rows]
        mean = powers.sum(axis=1) / normaliser
        mean_square = np.einsum("ij,ij->i", powers, shifted[rows]) / normaliser
        return np.array([counts[rows] @ mean, counts[rows] @ (mean_square - mean**2)])

    # Newton's method within a bracket, which is bisected wherever a step would leave it.
    low, high, factor = np.exp(-9.0), np.exp(9.0), 1.0
    for _ in range(_MOST_NEWTON_STEPS):
        chunk_totals = map_chunks(partial(total_mean_and_variance, factor), *shifted.shape)
        expected, variance = np.sum(chunk_totals, axis=0)
        slope = expected - observed + _PRIOR_PRECISION * (factor - 1)
        if slope > 0:
            high = factor
        else:
            low = factor
        step = slope / (max(variance, 0) + _PRIOR_PRECISION)
        # The error that is left after a Newton step is about the square of the step.
        if abs(step) < 1e-4 * factor or high < low * (1 + 1e-12):
            return float(np.clip(factor - step, low, high))
        factor = factor - step if low < factor - step < high else np.sqrt(low * high)
    return float(factor)


def _in_fastest_order(by_class: Floats) -> Floats:
    """The same (rows, classes) array, laid out in memory for fast sums over its classes."""
    return np.asarray(by_class, order="F" if by_class.shape[1] <= _FEW_CLASSES else "C")


def _exp_in_place(values: Floats) -> Floats:
    """exp, floored at e⁻⁷⁰⁰: smaller results do not matter, and are many times slower."""
    return np.exp(np.maximum(values, -700, out=values), out=values)


class SoftmaxMap(NamedTuple):
    """New logits = shifts + logits × factors + logits @ mixing + Σₑ bends[e] × extras[e].

    Each class has a shift and a factor (vector scaling). `mixing` is (classes, classes) for matrix
    scaling, and else empty. `extras` are any further features, each shaped like the logits.
    """

    shifts: Floats
    factors: Floats
    mixing: Floats
    bends: Floats


def fit_softmax(
    logits: Floats,
    true_class: Ints,
    counts: Floats,
    full_matrix: bool = False,
    extras: Sequence[Floats] = (),
) -> SoftmaxMap:
    """Recalibrate class probabilities by vector or matrix scaling: the posterior mode of the map.

    The priors are normal, and centred on temperature scaling, so that few rows give little more
    than that. The parameters are departures from it, in this order: one change of all the factors,
    the shifts, each factor's own change, the mixing (with `full_matrix`), and the *bends*, which
    are the coefficients of the `extras`.
    """
    from scipy.optimize import minimize

    classes, total_count = logits.shape[1], float(counts.sum())
    logits, extras = _in_fastest_order(logits), [_in_fastest_order(extra) for extra in extras]
    inverse_temperature = fit_inverse_temperature(logits, true_class, counts)
    sizes = [1, classes, classes, classes**2 if full_matrix else 0, len(extras)]
    # All the other classes together may move a logit about as far as its own factor does.
    mixing_sd = _FACTOR_SD / classes**0.5
    sd_by_group = [
        inverse_temperature,
        _SHIFT_SD,
        inverse_temperature * _FACTOR_SD,
        inverse_temperature * mixing_sd,
        inverse_temperature * _BEND_SD,
    ]
    prior_sd = np.repeat(sd_by_group, sizes)

    # The search measures each parameter by its curvature at the start, or it would be very slow.
    start_prob = softmax(inverse_temperature * logits)
    variance = counts[:, None] * start_prob * (1 - start_prob)
    curvature = _sums_by_parameter(variance, logits**2, map(np.square, extras), full_matrix)
    search_unit = np.sqrt(total_count / (curvature + prior_sd**-2))

    def as_map(parameters: Floats) -> SoftmaxMap:
        common, shifts, changes, mixing, bends = np.split(parameters, np.cumsum(sizes)[:-1])
        factors = inverse_temperature + common + changes
        return SoftmaxMap(shifts, factors, mixing.reshape(classes, -1), bends)

    def on_chunk(trial: SoftmaxMap, rows: slice) -> tuple[float, Floats]:
        chunk_extras = [extra[rows] for extra in extras]
        return _softmax_log_loss(trial, logits[rows], chunk_extras, true_class[rows], counts[rows])

    def objective(position: Floats) -> tuple[float, Floats]:
        """Minus the log posterior for each observation, and its gradient."""
        parameters = position * search_unit
        loss, gradient = 0.0, np.zeros(len(parameters))
        for chunk_loss, chunk_gradient in map_chunks(
            partial(on_chunk, as_map(parameters)), *logits.shape
        ):
            loss += chunk_loss
            gradient += chunk_gradient
        prior_z = parameters / prior_sd
        loss += float(prior_z @ prior_z / 2)
        gradient += prior_z / prior_sd
        return loss / total_count, gradient * search_unit / total_count

    options = {"maxiter": 500, "maxcor": 30, "ftol": _NEGLIGIBLE_NATS / total_count, "gtol": 1e-7}
    start = np.zeros(len(search_unit))
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return as_map(best.x * search_unit)


def _softmax_log_loss(
    trial: SoftmaxMap, logits: Floats, extras: Sequence[Floats], true_class: Ints, counts: Floats
) -> tuple[float, Floats]:
    """The total log loss under a map, and its gradient in the parameters of `fit_softmax`."""
    full_matrix = bool(trial.mixing.size)
    new_logits = logits * trial.factors
    if full_matrix:
        new_logits += np.matmul(logits, trial.mixing, out=np.empty_like(logits))
    new_logits += trial.shifts
    for bend, extra in zip(trial.bends, extras, strict=True):
        new_logits += bend * extra
    new_logits -= new_logits.max(axis=1, keepdims=True)

    true_cells = np.arange(len(logits)), true_class
    true_logit = new_logits[true_cells]
    powers = _exp_in_place(new_logits)
    normaliser = powers.sum(axis=1)
    loss = counts @ (np.log(normaliser) - true_logit)

    # The loss's derivative in a new logit is counts × (probability − 1{the class is true}).
    residuals = np.multiply(powers, (counts / normaliser)[:, None], out=powers)
    residuals[true_cells] -= counts
    return float(loss), _sums_by_parameter(residuals, logits, extras, full_matrix)


def _sums_by_parameter(
    values: Floats, logits: Floats, extras: Iterable[Floats], full_matrix: bool
) -> Floats:
    """For each parameter of `fit_softmax`: Σ values × the feature that the parameter multiplies.

    `values` is (rows, classes). With residuals as the values, this is the gradient.
    """
    for_shifts = values.sum(axis=0)
    for_factors = np.einsum("ij,ij->j", values, logits)
    for_mixing = (logits.T @ values).ravel() if full_matrix else np.empty(0)
    for_bends = [np.einsum("ij,ij->", values, extra) for extra in extras]
    return np.concatenate([[for_factors.sum()], for_shifts, for_factors, for_mixing, for_bends])
