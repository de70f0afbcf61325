"""Student's t, standardised to a variance of 1, which needs df > 2.

`df`, the degrees of freedom, has one value, or one for each row.
"""

import math

import numpy as np

from howsure.maths.types import Floats


def scale(df: Floats) -> Floats:
    """√((df − 2) / df): the factor that gives a t variable a standard deviation of 1."""
    return np.sqrt((df - 2) / df)


def cdf(df: Floats, z: Floats) -> Floats:
    """The probability of lying at or below z standard deviations from the mean."""
    from scipy.special import stdtr

    with np.errstate(over="ignore"):
        return np.asarray(stdtr(df, z / scale(df)))


def quantile(df: Floats, level: Floats) -> Floats:
    """The inverse of `cdf`."""
    from scipy.special import stdtrit

    # From the lower tail, so that it is symmetric and the median is exactly 0.
    size = np.abs(stdtrit(df, np.minimum(level, 1 - level)))
    return np.asarray(np.sign(level - 0.5) * size * scale(df))


def crps_and_log_score(df: Floats, sd: Floats, error: Floats) -> tuple[Floats, Floats]:
    """The CRPS and minus the log density, where `error` is the outcome less the mean.

    With the t's scale s, t = |error| / s, and the plain t's density f and CDF F:

        CRPS = E|X − error| − E|X − X'| / 2 = |error| (2F(t) − 1) + 2s f(0) df/(df − 1) × (K − R),
        K = (1 + t²/df)^((1 − df)/2),  R = Beta(1/2, df − 1/2) / Beta(1/2, df/2).

    Where sd is 0 the CRPS is |error|, and the log score is ∞ for a miss and −∞ for a hit.
    """
    from scipy.special import poch  # Γ(a + b) / Γ(a), which stays exact for a large df

    distance = np.abs(error)
    sigma = sd * scale(df)
    density_at_zero = poch(df / 2, 0.5) / np.sqrt(df * math.pi)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        z = np.where(sd > 0, distance / sd, np.inf)
        log_kernel = np.log1p(z * z / (df - 2))  # log(1 + t²/df)
        log_score = (df + 1) / 2 * log_kernel + np.log(sigma / density_at_zero)
    kernel_power = np.exp((1 - df) / 2 * log_kernel)
    beta_ratio = density_at_zero * np.sqrt(df * math.pi) / poch(df - 0.5, 0.5)
    spread_term = 2 * density_at_zero * df / (df - 1) * (kernel_power - beta_ratio)
    crps = distance * (2 * cdf(df, z) - 1) + sigma * spread_term
    return crps, np.where(sd > 0, log_score, np.where(error == 0, -np.inf, np.inf))
