"""How long the errors of a series stay correlated. A stratum is the rows judged together."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.fft import dct, irfft, next_fast_len, rfft

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.sums import ratio

_MOST_FREQUENCIES = 600
_EXPONENTS = np.linspace(0.1, 0.46, 19)
# The rival spectra of short memory: their lowest corner frequency, and their shares of white noise.
_LOWEST_CORNER, _NOISE_FLOORS = 8, (0, 0.03, 0.1, 0.3)
_PENALTY = 1.5  # in log likelihood, for those rivals' further parameter
_LEAST_CORRELATION = 0.12  # at lag 1, for long memory to be looked for


@dataclass(frozen=True, eq=False)
class Memory:
    """For each stratum. `overlap` is how many earlier times a row's error may correlate with.

    `exponent` is the d of a spectrum that falls like frequency^(−2d): 0 unless memory is long.
    """

    overlap: Ints
    exponent: Floats

    @classmethod
    def of(cls, errors: Floats, forecasts: Floats, weight: Floats) -> Self:
        """From totals shaped (strata, times), with each stratum's times moved to the start.

        The overlap is 1.5 times the first lag whose autocorrelation is within 2/√times of 0.
        """
        times = (weight > 0).sum(axis=1)
        # The forecasts are regressed out: a steady fault in slow forecasts is no memory.
        series, regressor = deviations(errors, weight), deviations(forecasts, weight)
        slope = ratio((series * regressor).sum(axis=1), (regressor**2).sum(axis=1))
        series = ratio(series - regressor * slope[:, None], np.sqrt(weight))
        chance = 2 / np.sqrt(np.maximum(times, 1))
        lag_one = ratio((series[:, 1:] * series[:, :-1]).sum(axis=1), (series**2).sum(axis=1))
        overlap, exponent = np.zeros(len(times), dtype=np.intp), np.zeros(len(times))
        if (correlated := lag_one > chance).any():
            autocovariances = lagged_products(series[correlated])
            faded = autocovariances <= autocovariances[:, :1] * chance[correlated, None]
            overlap[correlated] = np.ceil(1.5 * faded.argmax(axis=1))
        strong = correlated & (lag_one > _LEAST_CORRELATION)
        for length in np.unique(times[strong]).tolist():
            alike = strong & (times == length)
            exponent[alike] = _whittle_exponent(series[alike, :length])
        return cls(overlap, exponent)

    def ends_within(self, times: Floats | Ints) -> Bools:
        return np.asarray((self.overlap <= times) & (self.exponent == 0))


def deviations(totals: Floats, weight: Floats) -> Floats:
    """Each of a stratum's totals, less its weight times the stratum's mean."""
    centred = totals - weight * ratio(totals.sum(axis=1), weight.sum(axis=1))[:, None]
    centred[np.abs(centred) < 1e-9 * np.abs(totals)] = 0  # rounding error
    return np.asarray(centred)


def lagged_products(series: Floats) -> Floats:
    """(strata, lags): the sum of each value times the one so many steps before it, by FFT."""
    size = next_fast_len(2 * series.shape[1], real=True)
    return np.asarray(irfft(np.abs(rfft(series, size)) ** 2, size)[:, : series.shape[1] + 1])


def _whittle_exponent(series: Floats) -> Floats:
    """The exponent d that best fits each series' lowest cosine frequencies (Robinson 1995).

    With its scale profiled out, Whittle's negative log likelihood for a spectrum f is
    n/2 × log Σ power / f. The result is 0 where a spectrum that levels off fits clearly better.
    """
    count = min(_MOST_FREQUENCIES, series.shape[1] // 4)
    if count < 2:
        return np.zeros(len(series))
    power = dct(series, norm="ortho")[:, 1 : count + 1] ** 2
    misfit = count / 2 * np.log(np.maximum(power @ _inverse_spectra(count), 1e-300))
    power_laws, rivals = misfit[:, : len(_EXPONENTS)], misfit[:, len(_EXPONENTS) :]
    is_long = power_laws.min(axis=1) < rivals.min(axis=1) + _PENALTY
    # The series are signs of errors, whose memory is a little shorter than that of the errors.
    exponent = np.minimum(_EXPONENTS[power_laws.argmin(axis=1)] * 1.25, _EXPONENTS[-1])
    return np.where(is_long, exponent, 0)


@cache
def _inverse_spectra(count: int) -> Floats:
    """1/f, shaped (frequencies, spectra): the power laws, then the spectra that level off.

    Each is scaled to a geometric mean of 1.
    """
    frequency = np.arange(1.0, count + 1)[:, None]
    corners = np.geomspace(_LOWEST_CORNER, 2 * _MOST_FREQUENCIES, 16)
    lorentzian = 1 / (1 + (frequency / corners) ** 2)
    rivals = [lorentzian**0.75, *(lorentzian + floor for floor in _NOISE_FLOORS)]
    logs = np.log(np.hstack([frequency ** (-2 * _EXPONENTS), *rivals]))
    return np.asarray(np.exp(logs.mean(axis=0) - logs))
