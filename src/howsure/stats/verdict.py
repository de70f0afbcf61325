"""From calibration gaps to a verdict."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import betaincinv, chdtri, ndtri

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.estimates import FEWEST_UNITS, Estimate, Metric, critical
from howsure.stats.summary import ratio

Verdict = Literal["pass", "fail", "unsure"]
LOCAL_TOLERANCE = 0.10  # for the rate within a range of forecasts, or a stretch of time
FALSE_ALARMS = 0.05
TAIL = 0.05  # a stated share of misses this small is a tail
BEYOND_CHANCE = 3.0  # standard errors, for what only changes the advice
# A calibrated forecast's largest gap stays within about this many standard errors of 0.
_CHANCE_GAP = 2.2


@dataclass(frozen=True, eq=False)
class Gaps:
    """Observed less stated shares, (strata, checks), of which `checked` marks those that count.

    `least` and `most` differ only where ties leave the observed share open. `risk` is each
    stratum's share of the false alarms.
    """

    least: Estimate
    most: Estimate
    checked: Bools
    tolerance: Floats
    risk: float

    @cached_property
    def tail(self) -> Floats:
        """The chance allowed to each side of each check, so that all hold together."""
        return np.asarray(self.risk / 2 / np.maximum(self.checked.sum(axis=1, keepdims=True), 1))

    @cached_property
    def value(self) -> Floats:
        gap = np.maximum(self.least.value, 0) + np.minimum(self.most.value, 0)
        return np.where(self.checked, gap, 0.0)

    @cached_property
    def margin(self) -> Floats:
        least = self.least.margin(self.tail)
        most = least if self.most is self.least else self.most.margin(self.tail)
        return np.where(self.value > 0, least, most)

    @cached_property
    def proven(self) -> Floats:
        """How large each gap is shown to be at the least."""
        return np.maximum(np.abs(self.value) - self.margin, 0.0)

    @cached_property
    def shown(self) -> Bools:
        return self.proven > 0

    @cached_property
    def strength(self) -> Floats:
        return ratio(np.abs(self.value), self.margin)

    @cached_property
    def fails(self) -> Bools:
        return np.asarray((self.proven > self.tolerance).any(axis=1))

    @cached_property
    def upper_bound(self) -> Floats:
        """How large each gap could be, by its own 90% interval."""
        above = self.least.value + self.least.margin(0.05)
        return np.maximum(above, self.most.margin(0.05) - self.most.value)

    @cached_property
    def passes(self) -> Bools:
        return np.asarray(((self.upper_bound < self.tolerance) | ~self.checked).all(axis=1))

    def fail_survives(self, stated: Floats) -> Floats:
        """See `rows_to_lower`: for each stratum's clearest fail, given the stated rates."""
        stated = np.where(self.value > 0, stated, 1 - stated)
        return np.asarray(rows_to_lower(stated + self.proven, stated + self.tolerance).max(axis=1))

    @cached_property
    def pass_survives(self) -> Floats:
        """See `rows_to_raise`: for each stratum's closest pass."""
        rows = rows_to_raise(self.upper_bound, self.tolerance)
        return np.asarray(rows.min(axis=1, where=self.checked, initial=np.inf))

    def most_open(self, stratum: int) -> int:
        """The check that is furthest from passing."""
        error = np.maximum(self.least.error[stratum], self.most.error[stratum])
        reach = ratio(np.abs(self.value[stratum]) + 1.645 * error, self.tolerance[stratum], np.inf)
        return int(np.argmax(np.where(self.checked[stratum], np.round(reach, 9), -1)))

    def metric(self, stratum: int) -> Metric:
        size = np.abs(self.value[stratum])
        high = np.max(size + self.margin[stratum], where=self.checked[stratum], initial=0.0)
        if not np.isfinite(high):
            return Metric(float(size.max()))
        return Metric(float(size.max()), float(self.proven[stratum].max()), min(float(high), 1.0))

    @cached_property
    def growth_needed(self) -> Floats:
        """By what factor the evidence must grow to settle the verdict; infinite if unknown."""
        error = np.maximum(self.least.error, self.most.error)
        # An error that rests on few units may well be too small.
        df = np.maximum(
            np.minimum(self.least.df, self.most.df).min(axis=1, where=self.checked, initial=1e6), 1
        )
        doubt = df / chdtri(df, 0.75)
        size = np.abs(self.value)
        # A gap that is not shown may well be chance, and would then shrink with more rows.
        room = self.tolerance - np.where(self.shown, size, 0.0)
        to_pass = np.where(self.checked, growth_to_pass(error, room, self.shown), 0).max(axis=1)
        excess = np.maximum(size - self.tolerance, 0) * self.shown
        to_fail = ratio(error * -ndtri(self.tail) + error, excess, np.inf).min(axis=1)
        return np.asarray(np.maximum(np.minimum(to_pass * doubt, to_fail**2), 1.5))


class Criteria(NamedTuple):
    """What a stratum is held to: the tolerance, and its share of the false alarms."""

    tolerance: float
    risk: float

    @property
    def tail_ratio(self) -> float:
        """A stated tail fails where its misses are shown to be this many times those stated."""
        return 1 + 10 * self.tolerance

    @property
    def part_ratio(self) -> float:
        """The same for a part of the rows."""
        return self.tail_ratio + 0.2

    @property
    def vouched_ratio(self) -> float:
        """For a pass, a stated tail's misses must be shown to be under this many times."""
        return self.tail_ratio + 0.7


def rows_to_lower(rate: Floats, limit: Floats, share: Floats | float = 1.0) -> Floats:
    """The further rows, for each row scored, that could bring a rate down to its limit.

    If the rate is that of a `share` of the rows, and r more all count against it, it becomes
    rate × share / (share + r).
    """
    return np.where(rate > limit, share * (rate - limit) / np.maximum(limit, 1e-12), 0.0)


def rows_to_raise(rate: Floats, limit: Floats) -> Floats:
    """The further rows, for each row scored, that could raise a rate to its limit.

    With r more that all count toward it, it becomes (rate + r) / (1 + r).
    """
    return ratio(np.fmax(limit - rate, 0), np.maximum(1 - limit, 0), np.inf)


def growth_to_pass(error: Floats, room: Floats, shown: Bools) -> Floats:
    """By what factor the evidence must grow for a gap's interval to fit in its room."""
    needed = np.where(shown, 1.645, 1.645 + _CHANCE_GAP) * error
    return ratio(needed, np.maximum(room, 0), np.inf) ** 2


def in_ranges(first: Ints, last: Ints) -> Floats:
    """(bins, ranges): 1 where the range, from bin `first` to before `last`, holds the bin."""
    bins = np.arange(last.max())[:, None]
    return ((bins >= first) & (bins < last)).astype(np.float64)


def distinct(occupied: Bools, first: Ints, last: Ints) -> Bools:
    """(strata, ranges): one range for each different set of occupied bins, the narrowest."""
    size = occupied.shape[1] + 1
    before = np.concatenate([np.zeros((len(occupied), 1), np.intp), occupied.cumsum(axis=1)], 1)
    start, stop = before[:, first], before[:, last]
    key = (start * size + stop) * size
    order = np.argsort(key + (last - first), axis=1, kind="stable")
    leads = np.diff(np.take_along_axis(key, order, axis=1), axis=1, prepend=-1) > 0
    chosen = np.zeros_like(leads)
    np.put_along_axis(chosen, order, leads, axis=1)
    return np.asarray(chosen & (stop > start))


def least_rate(rate: Floats, spread: Estimate, tail: Floats, dependent: bool) -> Floats:
    """A lower bound for a small rate: Clopper-Pearson, on the cases that the rows are worth.

    The discount for few units is that of Korn and Graubard (1998).
    """
    cases = spread.cases / spread.inflation
    if dependent:
        cases = cases * (ndtri(tail) / critical(spread.df, tail)) ** 2
        cases = np.where(spread.df >= FEWEST_UNITS - 1.5, cases, 0)
    hits = np.nan_to_num(np.clip(rate, 0, 1)) * cases
    bound = betaincinv(np.maximum(hits, 1e-300), cases - hits + 1, tail)
    return np.where(hits > 1e-9, bound, 0.0)


def combined(verdicts: Iterable[Verdict]) -> Verdict:
    seen = set(verdicts)
    return "fail" if "fail" in seen else "pass" if seen == {"pass"} else "unsure"
