"""How much a rate wanders from period to period, and how high a CUSUM of it climbs by chance."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.fft import dct
from scipy.special import chdtri, fdtrc, log_ndtr, ndtr

from howsure.maths.types import Bools, Floats

_FEWEST_WAVES = 5
# The chance of slow waves this much stronger, were periods uncorrelated.
_PERHAPS, _CLEARLY = 0.2, 0.1
_MOST_SKEW = 1.4
_OVERSHOOT = 1.166  # Siegmund's correction of a threshold for discrete steps
_LEAST_THRESHOLD = 2.0  # in standard deviations of a period
# Cuts of the chance that the true variance is even larger; finest where it is small.
_CUTS = np.concatenate([[0.0], np.geomspace(1e-10, 0.1, 19), [0.2, 0.35, 0.5, 0.75, 1.0]])
_CHUNK = 4096


@dataclass(frozen=True, eq=False)
class Noise:
    """One value for each check.

    A period's gap has the variance of its independent cases, plus `shared` for what its cases
    have in common. `typical` is that sum for a well-filled period of the reference. `variance`
    also allows for neighbouring periods that move together, and rests on `df` degrees of freedom.
    """

    mean: Floats
    shared: Floats
    typical: Floats
    variance: Floats
    skew: Floats
    df: Floats
    periods: Floats

    @classmethod
    def of(
        cls,
        gaps: Floats,
        independent: Floats,
        lopsided: Floats,
        leading: Bools | slice = slice(None),
    ) -> Self:
        """From (periods, checks) arrays in time order.

        `lopsided` is 1 for a check on a rate that starts from 0 or 1, and 0 for one at a half.
        `independent` is infinite where a period has no rows for a check. The `leading` checks
        say how long what periods share may last.
        """
        count, known = len(gaps), np.isfinite(independent).sum(axis=0)
        well_filled = np.sort(independent, axis=0)[known // 4, np.arange(len(known))]
        finite = np.where(np.isfinite(independent), independent, 0)
        shared = well_filled
        for _ in range(4):
            precision = well_filled / (independent + shared)
            mean = (precision * gaps).sum(axis=0) / precision.sum(axis=0)
            excess = (gaps - mean) ** 2 * (known / (known - 1)) - finite
            shared = np.maximum((precision**2 * excess).sum(axis=0) / (precision**2).sum(axis=0), 0)
        typical = well_filled + shared
        weights = np.minimum(typical / (independent + shared), 1)
        filled = weights.sum(axis=0)
        deviations = weights * (gaps - mean)
        power, waves = _slow_power(deviations)
        evenness = filled**2 / (weights**2).sum(axis=0) / count
        variance = np.maximum(power * count / filled, typical)
        # What cases share may be too faint to see in one rate, and still last as it does in others.
        common = np.minimum(shared + typical * np.sqrt(2 / filled), typical)
        lasting = (variance / typical)[leading].max()
        variance = np.maximum(variance, typical + (lasting - 1) * common)
        # A rate near 0 or 1 has a long tail away from there, which a short reference hides.
        seen = (deviations**3).sum(axis=0) / filled / typical**1.5
        skew = np.maximum(_MOST_SKEW * lopsided * common / typical, seen).clip(0, _MOST_SKEW)
        return cls(mean, shared, typical, variance, skew, np.maximum(waves * evenness, 1), filled)

    def spread(self, slack: Floats) -> Floats:
        """The standard deviation of normal steps that climb as often against this slack.

        A skewed step acts like a wider one, the more so the larger the slack: only its tail counts.
        """
        return np.sqrt(self.variance * (1 + self.skew * slack / np.sqrt(self.typical)))

    def weights(self, independent: Floats) -> Floats:
        """What each period counts for: less if thin, and never more than the reference shows."""
        return np.minimum(self.typical / (independent + self.shared), 1)


def _slow_power(series: Floats) -> tuple[Floats, Floats]:
    """The long-run variance of each column, and the number of cosine waves that it rests on.

    A running sum feels only slow waves. Keep the slower half of them at a hint that it is the
    stronger, and halve again wherever that is clear.
    """
    total = np.cumsum(dct(series, norm="ortho", axis=0)[1:] ** 2, axis=0)
    count, doubt = len(total), _PERHAPS
    waves, power = np.full(series.shape[1], count), total[count - 1] / count
    while (count := count // 2) >= _FEWEST_WAVES:
        slow = total[count - 1] / count
        rest = (power * waves - total[count - 1]) / (waves - count)
        stronger = fdtrc(count, waves - count, slow / np.maximum(rest, 1e-200)) < doubt
        waves, power = np.where(stronger, count, waves), np.where(stronger, slow, power)
        doubt = _CLEARLY
    return power, waves.astype(np.float64)


def crossing_chance(threshold: Floats, slack: Floats, steps: float) -> Floats:
    """The chance that a CUSUM of standard normal steps, less `slack`, crosses within `steps`.

    It is the leading term for a reflected Brownian motion, so it is close where it is small.
    """
    height, root = threshold + _OVERSHOOT, np.sqrt(steps)
    ahead, behind = slack * root - height / root, slack * root + height / root
    returns = (2 * slack * root * ahead + 3) * np.exp(log_ndtr(ahead) - 2 * slack * height)
    direct = 2 * slack * root * np.exp(-(behind**2) / 2) / np.sqrt(2 * np.pi) + ndtr(-behind)
    return np.asarray(np.clip(returns + direct, 0, 1))


def thresholds(slack: Floats, df: Floats, risk: Floats, steps: float) -> Floats:
    """The height that is crossed with chance `risk`, in estimated standard deviations.

    The reference is a sample, so the chance is averaged over the variances that it leaves open.
    """
    chunks = [slice(start, start + _CHUNK) for start in range(0, len(slack), _CHUNK)]
    return np.concatenate([[], *(_solve(slack[c], df[c], risk[c], steps) for c in chunks)])


def _solve(slack: Floats, df: Floats, risk: Floats, steps: float) -> Floats:
    whole, position = np.unique(np.floor(df), return_inverse=True)
    middles = (_CUTS[:-1] + _CUTS[1:]) / 2
    shrink = np.sqrt(chdtri(whole[:, None], 1 - middles) / whole[:, None])[position]
    low, high = np.full(len(slack), np.log(_LEAST_THRESHOLD)), np.full(len(slack), np.log(1e12))
    for _ in range(13):
        middle = (low + high) / 2
        chances = crossing_chance(np.exp(middle)[:, None] * shrink, slack[:, None] * shrink, steps)
        too_low = (chances * np.diff(_CUTS)).sum(axis=1) > risk
        low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
    return np.asarray(np.exp(high))
