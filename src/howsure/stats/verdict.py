"""From the gaps between observed and stated rates to a verdict.

A gap is an observed rate less the stated one, and the tolerance is the largest gap that a pass
allows. A forecast fails if some gap is shown to exceed it, and passes if every gap is shown to be
within it: a test of equivalence. A stratum is the rows that are judged together. A verdict
`survives` so many missing rows (such as those without an outcome) for each row scored, whatever
they hold. An estimate's `margin(tail)` is the half-width of its t interval, with `tail` on each
side.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri

from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.estimates import Estimate, Metric
from howsure.stats.rates import smallest_gap
from howsure.stats.sums import ratio

Verdict = Literal["pass", "fail", "unsure"]

FALSE_ALARMS = 0.05  # the chance that a calibrated forecast is shown to be off
LOCAL_TOLERANCE = 0.10  # for the rate within a range of forecasts, or a stretch of time
BEYOND_CHANCE = 3.0  # standard errors, for what only changes the advice
LEAST_GROWTH = 1.5  # it is no use to ask for only a few more rows
MOST_GROWTH = 100  # nor for so many times the rows
# Nested ranges, or quantiles, move together. For a fail, those of one forecast count as so many.
_MOST_NESTED_TESTS = 5
_Z_95 = 1.645  # one-sided
_LARGEST_CHANCE_GAP = 2.2  # standard errors, for a calibrated forecast


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    seen = set(verdicts)
    return "fail" if "fail" in seen else "pass" if seen == {"pass"} else "unsure"


class Criteria(NamedTuple):
    """What a stratum is held to: the tolerance, and its share of the false alarms (`risk`)."""

    tolerance: float
    risk: float

    @property
    def tail_fails_at(self) -> float:
        """A stated tail fails where its misses are shown to be this many times those stated."""
        return 1 + 10 * self.tolerance

    @property
    def part_fails_at(self) -> float:
        """The same for a part of the rows."""
        return self.tail_fails_at + 0.2

    @property
    def tail_passes_under(self) -> float:
        """For a pass, a stated tail's misses must be shown to be under this many times."""
        return self.tail_fails_at + 0.7

    @property
    def local_tolerance(self) -> float:
        return max(LOCAL_TOLERANCE, self.tolerance)

    def tolerance_at(self, stated: Floats) -> Floats:
        """For a stated rate: the tolerance; or, if less, ten times it as a share of the rarer side.

        By default that is 3 points, or 0.3 times the stated rate, as for a tail.
        """
        return np.asarray(self.tolerance * np.minimum(1, 10 * np.minimum(stated, 1 - stated)))

    def needed_for(self, multiple: Floats, multiple_now: float) -> Floats:
        """The tolerance that would make a limit above `multiple`, where it is `multiple_now`."""
        return self.tolerance + (multiple - multiple_now) / 10

    def shared_among(self, tests: int) -> "Criteria":
        """By Bonferroni's correction."""
        return Criteria(self.tolerance, self.risk / tests)


@dataclass(frozen=True, eq=False)
class Gaps:
    """Observed less stated rates, shaped (strata, rates). Only those `checked` count.

    `least` and `most` differ only where ties leave the observed rate open. `risk` is each
    stratum's chance of a false alarm over all its rates. The rates of one `family` are nested, as
    the ranges of one event are. A rate that is not `common` can fail, but need not be shown right.
    """

    least: Estimate
    most: Estimate
    checked: Bools
    tolerance: Floats
    risk: float
    family: Ints
    common: Bools

    @cached_property
    def tail(self) -> Floats:
        """The chance of a false finding on each side of each rate, by Bonferroni's correction."""
        return np.asarray(self.risk / 2 / np.maximum(self.checked.sum(axis=1, keepdims=True), 1))

    @cached_property
    def _fail_tail(self) -> Floats:
        """The chance of a false fail on each side of each rate, by Bonferroni's correction.

        Nested rates move together, so each family counts as a few tests at most.
        """
        strata, families = len(self.checked), int(self.family.max(initial=0)) + 1
        stratum, rate = np.nonzero(self.checked)
        counts = np.bincount(stratum * families + self.family[rate], minlength=strata * families)
        by_family = counts.reshape(strata, families)
        tests = np.minimum(by_family, _MOST_NESTED_TESTS).sum(axis=1, keepdims=True)
        return np.asarray(self.risk / 2 / np.maximum(tests, 1))

    @cached_property
    def value(self) -> Floats:
        return np.where(self.checked, smallest_gap(self.least.value, self.most.value), 0.0)

    @cached_property
    def margin(self) -> Floats:
        """The half-width of intervals that hold for all of a stratum's rates at once."""
        return self._margin(self._fail_tail)

    def _margin(self, tail: Floats) -> Floats:
        least = self.least.margin(tail)
        most = least if self.most is self.least else self.most.margin(tail)
        return np.where(self.value > 0, least, most)

    @cached_property
    def lower_bound(self) -> Floats:
        """How large each gap is shown to be, in either direction."""
        return np.maximum(np.abs(self.value) - self.margin, 0.0)

    @cached_property
    def upper_bound(self) -> Floats:
        """How large each gap could be, by its own 90% interval (two one-sided tests at 5%)."""
        above = self.least.value + self.least.margin(0.05)
        return np.maximum(above, self.most.margin(0.05) - self.most.value)

    @cached_property
    def significant(self) -> Bools:
        """The gaps that fail, or that differ from 0 with every rate counted as a test."""
        if not self.lower_bound.any():
            return self.lower_bound > 0
        return (np.abs(self.value) > self._margin(self.tail)) | (self.lower_bound > self.tolerance)

    @cached_property
    def required(self) -> Bools:
        """The rates that a pass must show to be right."""
        return self.checked & (self.common | self.significant)

    @cached_property
    def probably_off(self) -> Bools:
        """The strata with a gap that is past its tolerance, and whose interval leaves out 0."""
        return np.asarray(
            ((self.lower_bound > 0) & (np.abs(self.value) > self.tolerance)).any(axis=1)
        )

    @cached_property
    def largest_upper_bound(self) -> Floats:
        return np.asarray(self.upper_bound.max(axis=1, where=self.required, initial=0))

    @cached_property
    def largest_error(self) -> Floats:
        error = np.maximum(self.least.error, self.most.error)
        return np.asarray(error.max(axis=1, where=self.required, initial=0))

    @cached_property
    def multiple_to_pass(self) -> Floats:
        """The least factor on each stratum's tolerances at which it would pass."""
        multiples = ratio(self.upper_bound, self.tolerance, np.inf)
        return np.asarray(multiples.max(axis=1, where=self.required, initial=0))

    @cached_property
    def strength(self) -> Floats:
        """Each gap's size in margins."""
        return ratio(np.abs(self.value), self.margin)

    @cached_property
    def fails(self) -> Bools:
        return np.asarray((self.lower_bound > self.tolerance).any(axis=1))

    @cached_property
    def passes(self) -> Bools:
        return self.multiple_to_pass < 1

    def fail_survives(self, stated: Floats) -> Floats:
        """The missing rows, for each row scored, that could undo each stratum's clearest fail.

        It is 0 where no gap fails.
        """
        stated = np.where(self.value > 0, stated, 1 - stated)
        rows = rows_to_lower(stated + self.lower_bound, stated + self.tolerance)
        return np.asarray(rows.max(axis=1))

    @cached_property
    def pass_survives(self) -> Floats:
        """The missing rows, for each row scored, that could undo each stratum's pass."""
        rows = rows_to_raise(self.upper_bound, self.tolerance)
        return np.asarray(rows.min(axis=1, where=self.required, initial=np.inf))

    def furthest_from_passing(self, stratum: int) -> int:
        """The rate whose upper bound is the largest multiple of its tolerance."""
        error = np.maximum(self.least.error[stratum], self.most.error[stratum])
        upper_bound = np.abs(self.value[stratum]) + _Z_95 * error
        multiple = np.round(ratio(upper_bound, self.tolerance[stratum], np.inf), 9)
        return int(np.argmax(np.where(self.required[stratum], multiple, -1)))

    def largest(self, stratum: int) -> Metric:
        """The size of the largest gap that a pass rests on, with its simultaneous interval."""
        required = self.required[stratum]
        size = np.where(required, np.abs(self.value[stratum]), 0.0)
        high = np.max(size + self.margin[stratum], where=required, initial=0.0)
        if not np.isfinite(high):
            return Metric(float(size.max()))
        low = float(self.lower_bound[stratum].max())
        return Metric(float(size.max()), low, min(float(high), 1.0))

    def tolerance_of_largest(self, stratum: int) -> float:
        largest = np.argmax(np.round(np.abs(self.value[stratum]), 12))
        return float(self.tolerance[stratum, largest])

    @cached_property
    def growth_needed(self) -> Floats:
        """By what factor each stratum's rows must grow to pass or to fail, whichever is sooner.

        Standard errors fall as 1/√growth. Significant gaps are taken to persist, and the others to
        be chance. It is infinite where neither verdict is in sight.
        """
        error, size = np.maximum(self.least.error, self.most.error), np.abs(self.value)
        room = self.tolerance - np.where(self.significant, size, 0.0)
        to_pass = np.where(self.required, growth_to_pass(error, room, self.significant), 0)
        # A variance from few units may well be too small: take its upper 75% bound.
        df = np.minimum(self.least.df, self.most.df).min(axis=1, where=self.required, initial=1e6)
        df = np.maximum(df, 1)
        to_pass = to_pass.max(axis=1) * (df / chdtri(df, 0.75))
        # One more standard error than the test needs gives it a power of 84%.
        excess = np.where(self.significant, np.maximum(size - self.tolerance, 0), 0)
        to_fail = ratio(error * -ndtri(self._fail_tail) + error, excess, np.inf).min(axis=1) ** 2
        return np.asarray(np.maximum(np.minimum(to_pass, to_fail), LEAST_GROWTH))


def growth_to_pass(error: Floats, room: Floats, significant: Bools) -> Floats:
    """By what factor the rows must grow for a gap's upper bound to fit in the room that is left.

    `room` is the tolerance less any gap that is taken to persist. Standard errors fall as
    1/√growth. Where the gap is not significant, the bound must also cover the gap that chance would
    give.
    """
    needed = np.where(significant, _Z_95, _Z_95 + _LARGEST_CHANCE_GAP) * error
    return ratio(needed, np.maximum(room, 0), np.inf) ** 2


def rows_to_lower(rate: Floats, limit: Floats, share: Floats | float = 1.0) -> Floats:
    """The further rows, for each row scored, that could bring a rate down to its limit.

    If the rate is that of a `share` of the rows, and r more all count against it, it becomes
    rate × share / (share + r). The result is 0 where the rate is not over its limit.
    """
    return np.where(rate > limit, share * (rate - limit) / np.maximum(limit, 1e-12), 0.0)


def rows_to_raise(rate: Floats, limit: Floats) -> Floats:
    """The further rows, for each row scored, that could raise a rate to its limit.

    With r more that all count toward it, it becomes (rate + r) / (1 + r).
    """
    return ratio(np.fmax(limit - rate, 0), np.maximum(1 - limit, 0), np.inf)
