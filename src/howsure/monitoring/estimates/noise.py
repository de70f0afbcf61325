"""How much a gap varies from period to period when all is well.

A check is a one-sided test of one rate, and its gap is observed less stated, signed towards the
fault. Gaps follow a random-effects model: gapₜ = mean + uₜ + eₜ. The sampling error eₜ has a known
variance vₜ. The effect uₜ is common to a period's cases, has the between-period variance τ², and
may be correlated with its neighbours. A well-filled period is at the lower quartile of vₜ.

A *case* is one event, which several rows may forecast. The *reference* is an earlier table, from a
time when all was well. The *allowance* is the gap that a check's CUSUM lets pass.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.fft import dct
from scipy.special import fdtrc

from howsure.maths.types import Bools, Floats, Ints

_REWEIGHTINGS = 4
_FEWEST_FREQUENCIES = 5  # fewer would see longer memory, with too few degrees of freedom
# Levels of the F tests for autocorrelation. They are lax, since to miss it gives false alarms.
_FIRST_TEST_LEVEL, _LATER_TEST_LEVEL = 0.2, 0.1
_MOST_SKEW = 1.4  # more would guard better against false alarms, and delay true ones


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
        """From (periods, checks) arrays in time order. A period with no rows has vₜ = ∞.

        `asymmetry` is 1 for a check of a rise from a rate of 0, or of a fall from 1, and 0 at a
        rate of a half. The `leading` checks say how autocorrelated any check's uₜ may be.
        """
        well_filled = _lower_quartile(sampling_variance)
        mean, between = _random_effects(gaps, sampling_variance, well_filled)
        period_variance = well_filled + between
        weights = np.minimum(period_variance / (sampling_variance + between), 1)
        effective_periods = weights.sum(axis=0)
        deviations = weights * (gaps - mean)

        power, frequencies = _low_frequency_power(deviations)
        long_run = np.maximum(power * len(gaps) / effective_periods, period_variance)
        kish_share = effective_periods**2 / (weights**2).sum(axis=0) / len(gaps)
        df = np.maximum(frequencies * kish_share, 1)

        # uₜ may be too faint to see in one rate, and still last as long as it does in the others.
        # So τ² is taken one standard error higher, with the leading checks' largest inflation.
        standard_error = period_variance * np.sqrt(2 / effective_periods)
        high_between = np.minimum(between + standard_error, period_variance)
        inflation = (long_run / period_variance)[leading].max()
        long_run = np.maximum(long_run, period_variance + (inflation - 1) * high_between)

        # A rate near 0 or 1 has a long tail away from there, which a short reference hides.
        sample_skew = (deviations**3).sum(axis=0) / effective_periods / period_variance**1.5
        presumed_skew = _MOST_SKEW * asymmetry * high_between / period_variance
        skew = np.maximum(presumed_skew, sample_skew).clip(0, _MOST_SKEW)
        return cls(mean, between, period_variance, long_run, skew, df, effective_periods)

    def __getitem__(self, checks: Ints) -> "GapNoise":
        return GapNoise(*(array[checks] for array in vars(self).values()))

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
    """That of each column's finite values."""
    finite = np.isfinite(values).sum(axis=0)
    return np.asarray(np.sort(values, axis=0)[finite // 4, np.arange(len(finite))])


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


def _low_frequency_power(deviations: Floats) -> tuple[Floats, Floats]:
    """Each column's long-run variance, and its degrees of freedom k.

    The estimate is the mean square of the k lowest-frequency cosine coefficients, since a running
    sum feels only those. At first k is all of them. Then the lowest half, quarter and so on are
    tried in turn, and kept if an F test finds more power in them than in the rest that were kept.
    """
    cumulative = np.cumsum(dct(deviations, norm="ortho", axis=0)[1:] ** 2, axis=0)
    kept, power = np.full(deviations.shape[1], len(cumulative)), cumulative[-1] / len(cumulative)
    tried, level = len(cumulative) // 2, _FIRST_TEST_LEVEL
    while tried >= _FEWEST_FREQUENCIES:
        low_power = cumulative[tried - 1] / tried
        other_power = (power * kept - cumulative[tried - 1]) / (kept - tried)
        p_value = fdtrc(tried, kept - tried, low_power / np.maximum(other_power, 1e-200))
        stronger = p_value < level
        kept, power = np.where(stronger, tried, kept), np.where(stronger, low_power, power)
        tried, level = tried // 2, _LATER_TEST_LEVEL
    return power, kept.astype(np.float64)
