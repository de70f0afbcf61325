"""What the kinds that state a whole distribution have in common."""

from collections.abc import Iterator, Sequence

import numpy as np

from howsure.forecasts.base import Claim, Share
from howsure.maths.types import Floats

CHECKED_LEVELS = (
    *(0.005, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4),
    0.5,
    *(0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.995),
)


def mirrored_shares(levels: Sequence[float], below: Sequence[Floats]) -> Iterator[Share]:
    """Quantile and central claims, from the mass below each of a symmetric series of levels."""
    for level, mass in zip(levels, below, strict=True):
        yield Share(Claim(0, level), mass)
    for low in reversed(range(len(levels) // 2)):
        yield Share(Claim(levels[low], levels[-1 - low]), below[-1 - low] - below[low])


def cell_shares(low: Floats, high: Floats) -> Iterator[Share]:
    """From the CDF at the two ends of each outcome's cell: its mass is spread evenly between."""
    return mirrored_shares(CHECKED_LEVELS, list(cell_masses(low, high, CHECKED_LEVELS)))


def cell_masses(low: Floats, high: Floats, levels: Sequence[float]) -> Iterator[Floats]:
    """The part of each cell that lies below each level."""
    width = np.maximum(high - low, 1e-300)
    return (np.clip((level - low) / width, 0, 1) for level in levels)


def constant_crps(values: Floats, weights: Floats) -> Floats:
    """The CRPS at each sorted value, of the distribution that the weights give those values."""
    share = weights / weights.sum()
    mass, moment = np.cumsum(share), np.cumsum(share * values)
    distance: Floats = values * (2 * mass - 1) + moment[-1] - 2 * moment
    return distance - float(share @ distance) / 2
