"""Learn then Test: choose a threshold by multiple testing (Angelopoulos et al. 2021).

Each candidate threshold has an observed failure rate, from a sample of size n. Its null hypothesis
is that the true rate exceeds a `limit`, and it is *safe* once that is rejected. The candidates are
tested in a fixed order, with a family-wise error of `alpha`. So the chance of choosing a threshold
whose true rate exceeds the limit is at most `alpha`.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betainc

from howsure.maths.types import Floats

# Alpha is split among starts whose sample sizes are about this ratio apart. More starts recover
# better from an unlucky test, but leave less alpha for each.
_RATIO_BETWEEN_STARTS, _MOST_STARTS = 3, 8
_GROWTH_FACTORS = (1.2, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 300, 1000)


def binomial_p_values(rate: Floats, n: Floats, limit: float) -> Floats:
    """P(Binomial(n, limit) ≤ rate × n): the exact test against a true rate above the limit.

    As a regularised incomplete beta function, it takes counts that are not whole.
    """
    failures = rate * n
    return np.asarray(betainc(np.maximum(n - failures, 1e-300), failures + 1, 1 - limit))


def fallback_procedure(p_values: Floats, alphas: Floats) -> int | None:
    """The last hypothesis rejected, with a family-wise error of at most sum(alphas) (Wiens 2003).

    A rejected hypothesis passes its level on to the next; one that is not rejected loses it.
    """
    last_rejected, level = None, 0.0
    for index, (p_value, alpha) in enumerate(zip(p_values.tolist(), alphas.tolist(), strict=True)):
        level += alpha
        if level > 0 and p_value <= level:
            last_rejected = index
        else:
            level = 0.0
    return last_rejected


def split_alpha(n: Floats, limit: float, alpha: float) -> Floats:
    """Each candidate's share of alpha. A few, the *starts*, get equal shares; the rest get 0.

    Testing can resume at a start after an earlier candidate has failed. The starts' sample sizes
    are evenly spaced in logs, from the least at which a test could reject up to the largest. The
    choice uses sample sizes only, and no failure rate.
    """

    def least_n_to_reject(starts: int) -> float:
        """With no failures, the p-value (1 − limit)ⁿ reaches alpha / starts at this n."""
        return math.log(alpha / starts) / math.log1p(-limit)

    rising_n = np.maximum.accumulate(n)
    largest_n = rising_n[-1]
    range_of_n = max(largest_n / least_n_to_reject(1), 1)
    starts = min(math.ceil(math.log(range_of_n, _RATIO_BETWEEN_STARTS)) + 1, _MOST_STARTS)
    while starts > 1 and least_n_to_reject(starts) > largest_n:
        starts -= 1
    start_sizes = np.geomspace(largest_n, least_n_to_reject(starts), starts)
    positions = np.minimum(rising_n.searchsorted(start_sizes), len(n) - 1)
    alphas = np.zeros(len(n))
    np.add.at(alphas, positions, alpha / starts)
    return alphas


@dataclass(frozen=True, eq=False)
class FailureRates:
    """Each candidate's observed failure `rate` and effective sample size `n`, in testing order.

    They are `monotone` if the true rate can only rise from each candidate to the next.
    """

    rate: Floats
    n: Floats
    monotone: bool

    def last_safe(self, limit: float, alpha: float) -> int | None:
        """The position of the last candidate that is shown to be safe, if any is."""
        p_values = binomial_p_values(self.rate, self.n, limit)
        if p_values.min() > alpha:  # no share of alpha could reject any
            return None
        if self.monotone:  # past one unsafe candidate all are unsafe, so one start is enough
            alphas = np.zeros(len(self.n))
            alphas[0] = alpha
        else:
            alphas = split_alpha(self.n, limit, alpha)
        return fallback_procedure(p_values, alphas)

    def lowest_safe_limit(self, above: float, alpha: float) -> float | None:
        """The lowest limit over `above`, to two significant digits, at which a candidate is safe.

        It is the best target that these rows would support, or None if there is none under 1.
        """
        too_low = max(above, self.rate.min())
        for decimals in range(7, 1, -1):
            for digits in range(10, 100):
                limit: float = digits / 10**decimals
                if limit > too_low and self.last_safe(limit, alpha) is not None:
                    return limit
        return None

    def growth_needed(self, limit: float, alpha: float) -> float | None:
        """By about what factor the sample must grow for a candidate to be safe, at the same rates.

        A low rate in a small sample is likely to be luck. So a candidate with under a tenth of the
        largest n is taken to be no better than the first candidate that has a tenth.
        """
        rate = self.rate
        if not self.monotone:
            is_large = self.n >= self.n.max() / 10
            rate = np.where(is_large, rate, np.maximum(rate, rate[is_large][0]))
        for factor in _GROWTH_FACTORS:
            if replace(self, rate=rate, n=self.n * factor).last_safe(limit, alpha) is not None:
                return factor
        return None
