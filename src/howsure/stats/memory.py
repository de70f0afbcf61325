"""How long errors remember: what overlapping outcomes and slow swings make of a series."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.fft import dct, irfft, next_fast_len, rfft

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.summary import ratio

_WAVES = 600
_EXPONENTS = np.linspace(0.1, 0.46, 19)
_SLOWEST_CORNER, _FLOORS = 8, (0, 0.03, 0.1, 0.3)
_SIMPLER = 1.5  # what a power law, with fewer parameters, may lose in log likelihood
_LEAST_CORRELATION = 0.12


@dataclass(frozen=True, eq=False)
class Memory:
    """For each stratum. `delay` is how many of its earlier times a row's outcome may overlap.

    `exponent` is the d of a spectrum that falls like frequency^(−2d): 0 unless memory is long.
    """

    delay: Ints
    exponent: Floats

    @classmethod
    def of(cls, errors: Floats, forecasts: Floats, weight: Floats) -> Self:
        """From (strata, times) totals, with each stratum's times packed at the start."""
        times = (weight > 0).sum(axis=1)
        # A steady fault in forecasts that move slowly is no memory of the outcomes.
        series, lever = deviations(errors, weight), deviations(forecasts, weight)
        series -= lever * ratio((series * lever).sum(axis=1), (lever**2).sum(axis=1))[:, None]
        series = ratio(series, np.sqrt(weight))
        noise = 2 / np.sqrt(np.maximum(times, 1))
        first = ratio((series[:, 1:] * series[:, :-1]).sum(axis=1), (series**2).sum(axis=1))
        delay, exponent = np.zeros(len(times), dtype=np.intp), np.zeros(len(times))
        if (linked := first > noise).any():
            sums = lagged_products(series[linked])
            faded = sums <= sums[:, :1] * noise[linked, None]
            delay[linked] = np.ceil(1.5 * faded.argmax(axis=1))
        strong = linked & (first > _LEAST_CORRELATION)
        for count in np.unique(times[strong]).tolist():
            alike = strong & (times == count)
            exponent[alike] = _exponent(series[alike, :count])
        return cls(delay, exponent)

    def within(self, times: Floats | Ints) -> Bools:
        return np.asarray((self.delay <= times) & (self.exponent == 0))


def deviations(totals: Floats, weight: Floats) -> Floats:
    """Each total less its share of the stratum's."""
    rest = totals - weight * ratio(totals.sum(axis=1), weight.sum(axis=1))[:, None]
    rest[np.abs(rest) < 1e-9 * np.abs(totals)] = 0  # what is left of equal values is rounding
    return np.asarray(rest)


def lagged_products(series: Floats) -> Floats:
    """(strata, lags): the sum of each value times the one so many steps before it."""
    size = next_fast_len(2 * series.shape[1], real=True)
    return np.asarray(irfft(np.abs(rfft(series, size)) ** 2, size)[:, : series.shape[1] + 1])


def _exponent(series: Floats) -> Floats:
    """By Whittle's likelihood for the slowest cosine waves (Robinson 1995).

    It is 0 where they are better told as a memory that ends: a spectrum that levels off.
    """
    count = min(_WAVES, series.shape[1] // 4)
    if count < 2:
        return np.zeros(len(series))
    power = dct(series, norm="ortho")[:, 1 : count + 1] ** 2
    misfit = count / 2 * np.log(np.maximum(power @ _inverse_spectra(count), 1e-300))
    falling, level = misfit[:, : len(_EXPONENTS)], misfit[:, len(_EXPONENTS) :]
    long = falling.min(axis=1) < level.min(axis=1) + _SIMPLER
    # The signs of errors remember a little less than the errors do.
    return np.where(long, np.minimum(_EXPONENTS[falling.argmin(axis=1)] * 1.25, _EXPONENTS[-1]), 0)


@cache
def _inverse_spectra(count: int) -> Floats:
    """(waves, shapes), each with a geometric mean of 1: the power laws, then those that level."""
    wave = np.arange(1.0, count + 1)[:, None]
    corners = 1 / (1 + (wave / np.geomspace(_SLOWEST_CORNER, 2 * _WAVES, 16)) ** 2)
    shapes = [wave ** (-2 * _EXPONENTS), corners**0.75, *(corners + floor for floor in _FLOORS)]
    logs = np.log(np.hstack(shapes))
    return np.asarray(np.exp(logs.mean(axis=0) - logs))
