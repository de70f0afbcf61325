"""Student's t by its standard deviation, so for df > 2. `df` has one value, or one a row."""

import math

import numpy as np

from howsure.maths.types import Floats


def scale(df: Floats) -> Floats:
    """The scale that gives a standard deviation of 1."""
    return np.sqrt((df - 2) / df)


def cdf(df: Floats, z: Floats) -> Floats:
    from scipy.special import stdtr

    with np.errstate(over="ignore"):
        return np.asarray(stdtr(df, z / scale(df)))


def quantile(df: Floats, level: Floats) -> Floats:
    from scipy.special import stdtrit

    # From the lower tail, so that it is symmetric and the median is exactly 0.
    size = np.abs(stdtrit(df, np.minimum(level, 1 - level)))
    return np.asarray(np.sign(level - 0.5) * size * scale(df))


def crps_and_log_score(df: Floats, sd: Floats, error: Floats) -> tuple[Floats, Floats]:
    """Where sd is 0, they are the absolute error, and infinity for a miss or minus it for a hit.

    The CRPS is E|X − error| − E|X − X'| / 2. Ratios of gamma functions stay exact for a large df.
    """
    from scipy.special import poch

    size, unit = np.abs(error), sd * scale(df)
    peak = poch(df / 2, 0.5) / np.sqrt(df * math.pi)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        z = np.where(sd > 0, size / sd, np.inf)
        decay = np.log1p(z * z / (df - 2))
        log_score = (df + 1) / 2 * decay + np.log(unit / peak)
    apart = peak * np.sqrt(df * math.pi) / poch(df - 0.5, 0.5)
    rest = 2 * peak * df / (df - 1) * (np.exp((1 - df) / 2 * decay) - apart)
    crps = size * (2 * cdf(df, z) - 1) + unit * rest
    return crps, np.where(sd > 0, log_score, np.where(error == 0, -np.inf, np.inf))
