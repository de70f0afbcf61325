"""An estimate with its standard error, and the confidence bounds that follow from it.

A stratum is the rows that are judged together. A case is one event, which several rows may
forecast. Units are what is taken as independent: cases, clusters or stretches of time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaincinv, ndtri, stdtr, stdtrit

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.sums import ratio

FEWEST_UNITS = 5  # independent ones, for a pass
FEWEST_STRETCHES_TO_FAIL = 3  # of time; a fail needs as many cases and clusters as a pass does
FEWEST_DF = FEWEST_UNITS - 1.5  # so that five units of slightly uneven weight still count


def t_critical(df: Floats, tail: Floats | float) -> Floats:
    """The value of Student's t that leaves the probability `tail` above it."""
    df = np.maximum(df, 1.0)
    if df.ndim == 2 and (df == df[:, :1]).all():  # the quantile is slow, so equal ones share it
        df = df[:, :1]
    return np.asarray(-stdtrit(df, tail))


def clearly_inflated(design_effect: Floats, df: Floats) -> Bools:
    """Whether a ratio of variances exceeds 1 at the 1% level, taking χ²/df as normal."""
    return design_effect > 1 + 2.33 * np.sqrt(2 / np.maximum(df, 1))


def satterthwaite(variances: Sequence[Floats], dfs: Sequence[Floats]) -> tuple[Floats, Floats]:
    """A sum of independent variances vᵢ, and its degrees of freedom: (Σvᵢ)² / Σ(vᵢ² / dfᵢ)."""
    with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
        total = np.sum(variances, axis=0)
        terms = [ratio(ratio(v, total) ** 2, df) for v, df in zip(variances, dfs, strict=True)]
        return total, ratio(1, np.sum(terms, axis=0), 1.0)


def json_number(value: float | None) -> float | str | None:
    """Strict JSON has no infinity, so that is written as text."""
    return value if value is None or math.isfinite(value) else str(value)


@dataclass(frozen=True)
class Metric:
    """A figure with its 95% interval, where it has one."""

    value: float
    low: float | None = None
    high: float | None = None

    def inverse(self) -> "Metric":
        """The reciprocal of a ratio, with its interval."""
        value, low, high = (
            None if end is None else 1 / end if end else math.inf
            for end in (self.value, self.high, self.low)
        )
        assert value is not None
        return Metric(value, low, high)

    def to_dict(self) -> dict[str, float | str | None]:
        return {name: json_number(value) for name, value in vars(self).items()}


def wilson_metric(
    value: float, variance: float, rows: float, units: int, event_rate: float | None = None
) -> Metric:
    """A figure between 0 and 1 with Wilson's 95% score interval, given the variance of one row.

    The sample size in that interval is n = value × (1 − value) / (variance / rows): that of a
    proportion with the same standard error. Student's t, on `units` − 1 df, takes the place of z.
    For a figure that ranks events against other rows, as the AUC does, give the `event_rate`. A few
    events understate their own variance, so each side adds that of one more row that could rank
    anywhere.
    """
    if units < 2 or rows < 2:
        return Metric(value)
    binomial_variance = value * (1 - value)
    sides = [] if event_rate is None else [rows * event_rate, rows * (1 - event_rate)]
    if min(binomial_variance, variance) > 1e-12:
        size = 1 / (variance / (rows * binomial_variance) + sum(1 / side**2 for side in sides))
    else:  # at either end there is no variance to go by
        size = min(sides, default=rows)
    t_squared_over_n = float(stdtrit(units - 1, 0.025)) ** 2 / size
    center = value + t_squared_over_n / 2
    half_width = math.sqrt(t_squared_over_n * binomial_variance + t_squared_over_n**2 / 4)
    low = (center - half_width) / (1 + t_squared_over_n)
    high = (center + half_width) / (1 + t_squared_over_n)
    return Metric(value, min(max(low, 0.0), value), max(min(high, 1.0), value))


@dataclass(frozen=True, eq=False)
class Estimate:
    """Means with their standard `error` and degrees of freedom, shaped (strata, columns).

    A stratum is the rows that are judged together, and a column is one quantity or one range of
    it. `error` is infinite where there is one independent unit or none. `design_effect` is the
    variance over what independent cases would give, and `cases` is their number, less what uneven
    weights cost.
    """

    value: Floats
    error: Floats
    df: Floats
    design_effect: Floats
    cases: Floats

    @property
    def _arrays(self) -> tuple[Floats, ...]:
        return self.value, self.error, self.df, self.design_effect, self.cases

    def columns(self, chosen: Ints) -> "Estimate":
        return Estimate(*(array[:, chosen] for array in self._arrays))

    def cells(self, chosen: Bools | tuple[int, list[int]]) -> "Estimate":
        """Some of its entries, as flat arrays."""
        return Estimate(*(np.broadcast_to(a, self.value.shape)[chosen] for a in self._arrays))

    @classmethod
    def side_by_side(cls, estimates: Sequence["Estimate"]) -> Self:
        by_field = zip(*(estimate._arrays for estimate in estimates), strict=True)
        return cls(*map(np.hstack, by_field))

    @classmethod
    def where(cls, condition: Bools, chosen: "Estimate", otherwise: "Estimate") -> Self:
        by_field = zip(chosen._arrays, otherwise._arrays, strict=True)
        return cls(*(np.where(condition, *pair) for pair in by_field))

    def margin(self, tail: Floats | float = 0.025) -> Floats:
        """Half the width of the t interval that leaves `tail` on each side."""
        return t_critical(self.df, tail) * self.error

    def margin_at(self, stratum: int, column: int) -> float:
        """One entry's margin at 95%."""
        return float(t_critical(self.df[stratum, column], 0.025) * self.error[stratum, column])

    def p_value_above(self, stratum: int, null: float) -> float:
        """The p-value of a one-sided t test that the first column's mean exceeds `null`."""
        t = ratio(self.value[stratum, 0] - null, self.error[stratum, 0])
        return float(stdtr(max(self.df[stratum, 0], 1), -t))

    def metrics(self, least: float = -np.inf, most: float = np.inf) -> list[Metric | None]:
        """Each stratum's first column with its 95% t interval, kept within `least` and `most`.

        A NaN mean gives None, and an infinite mean or error gives no interval.
        """
        metrics: list[Metric | None] = []
        for value, margin in zip(self.value[:, 0], self.margin()[:, 0], strict=True):
            if np.isfinite(value) and np.isfinite(margin):
                low, high = max(value - margin, least), min(value + margin, most)
                metrics.append(Metric(float(value), float(low), float(high)))
            else:
                metrics.append(None if np.isnan(value) else Metric(float(value)))
        return metrics


def rate_lower_bound(rate: Floats, sample: Estimate, tail: Floats, dependent: bool) -> Floats:
    """The Clopper-Pearson lower bound of a rate, with the probability `tail` of being too high.

    It is the `tail` quantile of Beta(x, n − x + 1), for x = rate × n. Here n is the effective
    sample size: the cases over the design effect. Where cases are `dependent`, that effect is
    itself estimated from few units, so n is also multiplied by (z/t)² (Korn and Graubard 1998).
    """
    size = sample.cases / sample.design_effect
    if dependent:
        size = size * (ndtri(tail) / t_critical(sample.df, tail)) ** 2
        size = np.where(sample.df >= FEWEST_DF, size, 0)
    hits = np.nan_to_num(np.clip(rate, 0, 1)) * size
    bound = betaincinv(np.maximum(hits, 1e-300), size - hits + 1, tail)
    return np.where(hits > 1e-9, bound, 0.0)


def rate_upper_bound(rate: Floats, sample: Estimate, tail: Floats, dependent: bool) -> Floats:
    """The mirror image of `rate_lower_bound`."""
    return 1 - rate_lower_bound(1 - rate, sample, tail, dependent)
