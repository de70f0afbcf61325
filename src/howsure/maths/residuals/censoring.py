"""The nonparametric maximum-likelihood estimate of a distribution, from censored residuals.

An outcome that sits on a ceiling is *right-censored*: its true residual lies above the recorded
one. An outcome on a floor is *left-censored*.
"""

import numpy as np

from howsure.maths.types import Bools, Floats

_MOST_EM_STEPS = 200


def redistribute_censored(
    z: Floats, weights: Floats, left_censored: Bools, right_censored: Bools
) -> tuple[Floats, Floats]:
    """The distinct residuals, and the estimated mass of each, on the scale of the weights.

    Each censored row's weight is shared among the residuals beyond it. With censoring on one side
    that is the estimate of Kaplan and Meier (1958), and on both sides that of Turnbull (1974). A
    censored row with nothing beyond it counts as exact.
    """
    values, position = np.unique(z, return_inverse=True)
    left_censored = left_censored & (position > 0)
    right_censored = right_censored & (position < len(values) - 1)

    def weight_by_value(rows: Bools) -> Floats:
        return np.bincount(position, weights * rows).astype(np.float64)

    exact = weight_by_value(~(left_censored | right_censored))
    left, right = weight_by_value(left_censored), weight_by_value(right_censored)
    if not left.any():
        return values, _kaplan_meier(exact, right)
    if not right.any():
        return values, _kaplan_meier(exact[::-1], left[::-1])[::-1]
    return values, _turnbull(exact, left, right, starting_mass=weights.min())


def _kaplan_meier(exact: Floats, right_censored: Floats) -> Floats:
    """The mass at each of the sorted values, from the exact and the censored weight at each.

    This is the redistribute-to-the-right form: censored weight c, with weight W beyond it,
    multiplies all of that by 1 + c/W.
    """
    weight_beyond = _sum_beyond(exact + right_censored)
    factors = np.append(1.0, 1 + right_censored[:-1] / weight_beyond)
    return np.asarray(exact * np.cumprod(factors))


def _turnbull(exact: Floats, left: Floats, right: Floats, starting_mass: float) -> Floats:
    """The mass at each of the sorted values, from the exact, left- and right-censored weights.

    Each step of the EM algorithm shares every censored weight among the values beyond it, in
    proportion to their current mass.
    """
    mass = exact.copy()
    mass[[0, -1]] += starting_mass  # so that every censored row has some mass beyond it
    for _ in range(_MOST_EM_STEPS):
        from_right_censored = _received_per_unit_mass(mass, right)
        from_left_censored = _received_per_unit_mass(mass[::-1], left[::-1])[::-1]
        previous, mass = mass, exact + mass * (from_right_censored + from_left_censored)
        if np.abs(mass - previous).sum() < 1e-7 * mass.sum():
            break
    return mass


def _received_per_unit_mass(mass: Floats, right_censored: Floats) -> Floats:
    """At each value: Σ over lower values of their censored weight / the mass beyond them."""
    censored = right_censored[:-1]
    shared = np.divide(censored, _sum_beyond(mass), out=np.zeros(len(censored)), where=censored > 0)
    return np.append(0.0, np.cumsum(shared))


def _sum_beyond(mass: Floats) -> Floats:
    """For each position but the last, the sum over all later ones."""
    return np.cumsum(mass[::-1])[::-1][1:]
