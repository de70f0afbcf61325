"""Residuals of outcomes that sit on a floor or a ceiling are only bounds."""

import numpy as np

from howsure.maths.types import Bools, Floats

_MOST_ROUNDS = 200


def uncensored(z: Floats, weights: Floats, below: Bools, above: Bools) -> tuple[Floats, Floats]:
    """The distinct residuals and their weights, where some lie `below` or `above` their z.

    Each bound hands its weight to the residuals beyond it, as in the estimates of Kaplan and Meier
    (1958) and, with bounds on both sides, Turnbull (1974). The outermost bounds keep theirs.
    """
    values, position = np.unique(z, return_inverse=True)
    below, above = below & (position > 0), above & (position < len(values) - 1)
    exact, lower, higher = (
        np.bincount(position, weights * rows).astype(np.float64)
        for rows in (~(below | above), below, above)
    )
    if not lower.any():
        return values, _passed_up(exact, higher)
    if not higher.any():
        return values, _passed_up(exact[::-1], lower[::-1])[::-1]
    mass = exact.copy()
    mass[[0, -1]] += weights.min()  # so that every bound has something beyond it
    for _ in range(_MOST_ROUNDS):
        shares = _shares_up(mass, higher) + _shares_up(mass[::-1], lower[::-1])[::-1]
        mass, earlier = exact + mass * shares, mass
        if np.abs(mass - earlier).sum() < 1e-7 * mass.sum():
            break
    return values, mass


def _passed_up(exact: Floats, bounds: Floats) -> Floats:
    beyond = np.cumsum((exact + bounds)[::-1])[::-1][1:]
    return np.asarray(exact * np.cumprod(np.append(1.0, 1 + bounds[:-1] / beyond)))


def _shares_up(mass: Floats, bounds: Floats) -> Floats:
    """What each unit of mass receives from the bounds under it."""
    beyond = np.cumsum(mass[::-1])[::-1][1:]
    given = np.divide(bounds[:-1], beyond, out=np.zeros(len(beyond)), where=bounds[:-1] > 0)
    return np.append(0.0, np.cumsum(given))
