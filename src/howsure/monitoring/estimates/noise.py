"""How much a gap varies from period to period when all is well.

A check is a one-sided test of one rate, and its gap is observed less stated, signed towards the
fault. Gaps follow a random-effects model: gapₜ = mean + uₜ + eₜ. The sampling error eₜ has a known
variance vₜ. The effect uₜ is common to a period's cases, has the between-period variance τ², and
may be correlated with its neighbours. A well-filled period is at the lower quartile of vₜ.

A *case* is one event, which several rows may forecast. The *reference* is an earlier table, from a
time when all was well. The *allowance* is the gap that a check's CUSUM lets pass.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.fft import dct
from scipy.special import softmax

from howsure.maths.types import Bools, Floats, Ints

_REWEIGHTINGS = 4
# The prior of the noise's memory. More weight on white noise, or shorter memories, would bring
# true alarms sooner, and more false ones where shocks last.
_WHITE_NOISE_PRIOR = 0.85
_FEWEST_SWINGS = 4.5  # that the reference spans, each of 1 / (1 − φ) periods
_LEAST_PHI, _MOST_PHI_LIMITS, _PHI_STEPS = 0.3, (0.35, 0.99), 9
_LASTING_SHARES = (0.2, 0.4, 0.6, 0.8, 0.9, 0.97)
_MOST_SKEW = 1.8  # more would guard better against false alarms, and delay true ones


@dataclass(frozen=True, eq=False)
class GapNoise:
    """Arrays with an entry for each check."""

    mean: Floats
    between_variance: Floats  # τ²
    period_variance: Floats  # vₜ + τ², for a well-filled period
    long_run_variance: Floats  # the same, allowing for autocorrelation
    skew: Floats
    df: Floats  # the degrees of freedom of the long-run variance
    effective_periods: Floats  # the periods' total weight, where a well-filled one has 1

    @classmethod
    def of(
        cls,
        gaps: Floats,
        sampling_variance: Floats,
        asymmetry: Floats,
        leading: Bools | slice = slice(None),
    ) -> Self:
        """Estimate each check's mean gap, variances and skew from the reference's periods.

        The arrays are (periods, checks), in time order, and a period with no rows has vₜ = ∞. The
        estimates err on the high side, since too little noise would give false alarms.

        `asymmetry` is 1 for a check of a rise from a rate of 0, or of a fall from 1, and 0 at a
        rate of a half. The `leading` checks say how autocorrelated any check's uₜ may be.

        Several series are estimated at once, each on its own, from (periods, series, checks).
        """
        well_filled = _lower_quartile(sampling_variance)
        mean, between = _random_effects(gaps, sampling_variance, well_filled)
        period_variance = well_filled + between
        weights = np.minimum(period_variance / (sampling_variance + between), 1)
        effective_periods = weights.sum(axis=0)
        deviations = weights * (gaps - mean)

        power, df = _long_run_variance(deviations)
        long_run = np.maximum(power * len(gaps) / effective_periods, period_variance)
        kish_share = effective_periods**2 / (weights**2).sum(axis=0) / len(gaps)
        df = np.maximum(df * kish_share, 1)

        # uₜ may be too faint to see in one rate, and still last as long as it does in the others.
        # So τ² is taken one standard error higher, with the leading checks' largest inflation.
        standard_error = period_variance * np.sqrt(2 / effective_periods)
        high_between = np.minimum(between + standard_error, period_variance)
        inflation = (long_run / period_variance)[..., leading].max(axis=-1, keepdims=True)
        long_run = np.maximum(long_run, period_variance + (inflation - 1) * high_between)

        # A rate near 0 or 1 has a long tail away from there, which a short reference hides.
        sample_skew = (deviations**3).sum(axis=0) / effective_periods / period_variance**1.5
        presumed_skew = _MOST_SKEW * asymmetry * high_between / period_variance
        skew = np.maximum(presumed_skew, sample_skew).clip(0, _MOST_SKEW)
        return cls(mean, between, period_variance, long_run, skew, df, effective_periods)

    def __getitem__(self, checks: Ints | int) -> "GapNoise":
        return GapNoise(*(array[checks] for array in vars(self).values()))

    def pooled(self, sharing: Bools, case_variance: Floats, asymmetry: Floats) -> "GapNoise":
        """With the `sharing` checks each as noisy as the noisiest of them, for its case variance.

        τ² over the variance of one case is the intraclass correlation, so all get the largest.
        """
        sampling = self.period_variance - self.between_variance

        def largest(excess: Floats) -> Floats:
            correlation = (excess / case_variance).max(-1, keepdims=True, initial=0, where=sharing)
            return np.where(sharing, correlation * case_variance, excess)

        between = largest(self.between_variance)
        presumed_skew = _MOST_SKEW * asymmetry * between / (sampling + between)
        return replace(
            self,
            between_variance=between,
            period_variance=sampling + between,
            long_run_variance=sampling + largest(self.long_run_variance - sampling),
            skew=np.maximum(self.skew, presumed_skew),
        )

    def normal_equivalent_sd(self, allowance: Floats) -> Floats:
        """The sd of normal gaps whose CUSUM, with this allowance, climbs as often as these do.

        It is √(long-run variance × (1 + skew × allowance / period's sd)). A skewed gap acts like a
        wider one, the more so the larger the allowance, since only its tail then counts.
        """
        widening = 1 + self.skew * allowance / np.sqrt(self.period_variance)
        return np.sqrt(self.long_run_variance * widening)

    def weights(self, sampling_variance: Floats) -> Floats:
        """Inverse-variance weights of periods: 1 for a well-filled one, and never more."""
        return np.minimum(self.period_variance / (sampling_variance + self.between_variance), 1)


def _lower_quartile(values: Floats) -> Floats:
    """The lower quartile of each column's finite values."""
    finite = np.isfinite(values).sum(axis=0)
    return np.asarray(np.take_along_axis(np.sort(values, axis=0), finite[None] // 4, axis=0)[0])


def _random_effects(
    gaps: Floats, sampling_variance: Floats, well_filled: Floats
) -> tuple[Floats, Floats]:
    """Each column's mean and τ², by reweighted moments, starting from τ² = `well_filled`.

    With wₜ ∝ 1 / (vₜ + τ²) over n periods, mean = Σ wₜ gapₜ / Σ wₜ, and
    τ² = Σ wₜ² ((gapₜ − mean)² n / (n − 1) − vₜ) / Σ wₜ², or 0 if that is negative.
    """
    has_rows = np.isfinite(sampling_variance)
    periods = has_rows.sum(axis=0)
    finite_variance = np.where(has_rows, sampling_variance, 0)
    between = well_filled
    for _ in range(_REWEIGHTINGS):
        weights = well_filled / (sampling_variance + between)
        mean = (weights * gaps).sum(axis=0) / weights.sum(axis=0)
        excess = (gaps - mean) ** 2 * (periods / (periods - 1)) - finite_variance
        between = np.maximum((weights**2 * excess).sum(axis=0) / (weights**2).sum(axis=0), 0)
    return mean, between


def _long_run_variance(deviations: Floats) -> tuple[Floats, Floats]:
    """Each column's long-run variance, and the degrees of freedom that the doubt about it is worth.

    A column is taken as white noise plus an AR(1) process, with coefficient φ and a share r of the
    variance. Its spectrum is σ² g(ω), where g(ω) = 1 − r + r (1 − φ²) / (1 − 2φ cos ω + φ²), and
    the long-run variance is σ² g(0). Whittle's likelihood of the cosine coefficients gives a
    posterior over a grid of (φ, r). The result is the scaled χ² whose logarithm has the same mean
    and variance, 2 / df. So swings that last much of the reference leave few degrees of freedom.
    """
    periods, *shape = deviations.shape
    power = dct(deviations.reshape(periods, -1), norm="ortho", axis=0)[1:] ** 2
    prior, at_zero, spectra = _noise_models(periods)
    variance = np.maximum((1 / spectra) @ power / len(power), 1e-200)  # σ², (models, columns)
    deviance = np.log(spectra).sum(axis=1, keepdims=True) + len(power) * np.log(variance)
    posterior = softmax(np.log(prior) - deviance / 2, axis=0)
    logs = np.log(variance * at_zero)
    mean = (posterior * logs).sum(axis=0)
    variance_of_log = (posterior * (logs - mean) ** 2).sum(axis=0) + 2 / len(power)
    return np.exp(mean).reshape(shape), (2 / variance_of_log).reshape(shape)


@lru_cache(8)  # most series have as many periods
def _noise_models(periods: int) -> tuple[Floats, Floats, Floats]:
    """For each (φ, r), with white noise first: its prior, g(0), and g at the other frequencies."""
    most_phi = np.clip(1 - _FEWEST_SWINGS / periods, *_MOST_PHI_LIMITS)
    phis = np.tanh(np.linspace(_LEAST_PHI, np.arctanh(most_phi), _PHI_STEPS))
    phi, share = (np.append(0, grid)[:, None] for grid in np.meshgrid(phis, _LASTING_SHARES))
    prior = np.where(share == 0, _WHITE_NOISE_PRIOR, (1 - _WHITE_NOISE_PRIOR) / (len(share) - 1))
    frequencies = np.pi * np.arange(periods) / periods
    spectra = 1 - share + share * (1 - phi**2) / (1 - 2 * phi * np.cos(frequencies) + phi**2)
    return prior, spectra[:, :1], spectra[:, 1:]
