"""Split conformal prediction: the rank in exact arithmetic, and the threshold that it selects.

A *score* says how badly a forecast missed one row. The *threshold* for a coverage *level* is the
k-th smallest of n calibration scores, where k = ⌈(n + 1) × level⌉. If rows are exchangeable, a new
row's score is at or below it with a probability of at least the level.

Levels are fractions, because in floating point (n + 1) × level can land just above a whole number
and so give the wrong k.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from numbers import Real
from typing import Any, Self, cast

import numpy as np

from howsure.errors import InputError
from howsure.maths.empirical import effective_count, snap_to_whole
from howsure.maths.types import Floats, Ints

Level = float | Fraction | Decimal | np.floating[Any]

LEVEL_STEPS = 10_000  # more would resolve finer levels, in larger saved files
_FLOAT64_ROUNDING = 1e-15
_FLOAT32_ROUNDING = 1.2e-7


def conformal_rank(n: float, level: Fraction) -> int:
    """k = ⌈(n + 1) × level⌉, exactly. n need not be whole. If k > n, no threshold is finite."""
    n_numerator, n_denominator = snap_to_whole(n).as_integer_ratio()
    numerator = (n_numerator + n_denominator) * level.numerator
    denominator = n_denominator * level.denominator
    return -(-numerator // denominator)  # division, rounded up


def rows_needed(level: Fraction) -> int:
    """The fewest calibration rows that give a finite threshold: ⌈level / (1 − level)⌉."""
    return math.ceil(level / (1 - level))


def select_threshold(scores: Floats, level: Fraction) -> float:
    """One level's threshold by selection, which is faster than a sort. It reorders `scores`."""
    rank = conformal_rank(len(scores), level)
    if rank > len(scores):
        return math.inf
    scores.partition(rank - 1)
    return float(scores[rank - 1])


@dataclass(frozen=True, eq=False)
class Thresholds:
    """The threshold of every level, from calibration scores whose effective sample size is `n`.

    `scores` holds the threshold of each rank in `kept_ranks(n)`. A level whose rank is not kept
    takes the next higher one, which can only raise the coverage.

    >>> Thresholds.fit(np.arange(1.0, 15.0)).at(0.8)
    12.0
    """

    n: float
    scores: Floats

    @classmethod
    def fit(cls, scores: Floats, weights: Floats | None = None, n: float | None = None) -> Self:
        """The thresholds of these calibration scores, at each of the `kept_ranks`.

        Rank k's threshold is the smallest score with a share k/n of the weight at or below it. `n`
        defaults to the number of scores, or under weights to Kish's effective sample size.
        """
        if not len(scores) or (weights is not None and not weights.any()):
            return cls(0.0, np.empty(0))
        if n is None:
            n = len(scores) if weights is None else effective_count(weights)
        n = snap_to_whole(n)
        ranks = kept_ranks(n)
        if weights is None and n == len(scores):
            return cls(n, np.sort(scores)[ranks - 1])
        if weights is None:
            ordered = np.sort(scores)
            cumulative_weight = np.arange(1.0, len(scores) + 1)
        else:
            order = np.argsort(scores)
            ordered = scores[order]
            cumulative_weight = np.cumsum(weights[order])
        # A running sum that falls short of its share by rounding alone has reached it.
        weight_needed = ranks / n * cumulative_weight[-1] * (1 - 1e-11)
        return cls(n, ordered[np.searchsorted(cumulative_weight, weight_needed)])

    def at(self, level: Level) -> float:
        """The threshold, which is infinite where n is too small for the level."""
        rank = conformal_rank(self.n, level if isinstance(level, Fraction) else exact_level(level))
        if rank > self.n:
            return math.inf
        if len(self.scores) == math.floor(self.n):  # every rank is here
            return float(self.scores[rank - 1])
        return float(self.scores[kept_ranks(self.n).searchsorted(rank)])

    def with_zero_at(self, level: Level) -> Self:
        """A copy whose threshold at this level is 0, so that an interval there is left as stated.

        Other thresholds move only as far as keeps them in order.
        """
        rank = conformal_rank(self.n, exact_level(level))
        if rank > self.n:
            return self
        position = int(kept_ranks(self.n).searchsorted(rank))
        below, above = self.scores[:position], self.scores[position + 1 :]
        return type(self)(self.n, np.concatenate([below.clip(max=0), [0.0], above.clip(min=0)]))

    def coarsened(self, exact_at: Iterable[Level]) -> Self:
        """A copy with fewer distinct thresholds, for a smaller file: it holds each only once.

        They stay exact at these levels, at the `_coarse_ranks`, and beyond 1% and 99%. Any
        other level takes the next higher of those, which can only raise the coverage.
        """
        ranks = kept_ranks(self.n)
        in_tails = np.flatnonzero((ranks < 0.01 * self.n) | (ranks >= math.floor(0.99 * self.n)))
        wanted = [conformal_rank(self.n, exact_level(level)) for level in exact_at if 0 < level < 1]
        exact = np.union1d(in_tails, ranks.searchsorted([*_coarse_ranks(self.n), *wanted]))
        next_exact = exact[exact.searchsorted(np.arange(len(ranks)))]
        return type(self)(self.n, self.scores[next_exact])

    def compact(self) -> Self:
        """Reduce a table that has a score for every rank to the `kept_ranks`, for saving."""
        ranks = kept_ranks(self.n)
        if len(ranks) == len(self.scores):
            return self
        return type(self)(self.n, self.scores[ranks - 1])


@lru_cache(maxsize=128)
def kept_ranks(n: float) -> Ints:
    """The ranks whose thresholds are stored, in rising order.

    Up to n = 10,000 that is all of them. Past that, it is the ranks of the levels 0.0001, 0.0002,
    and so on, and the highest rank, so that a saved file's size is bounded.
    """
    highest = math.floor(n)
    if highest <= LEVEL_STEPS:
        ranks = np.arange(1, highest + 1)
    else:
        grid_ranks = [conformal_rank(n, level) for level in _level_grid()]
        ranks = np.minimum([*grid_ranks, highest], highest)
    ranks.flags.writeable = False
    return ranks


@lru_cache(maxsize=128)
def _coarse_ranks(n: float) -> list[int]:
    """Those of every half percent from 10% to 90%, and of every tenth of a percent outside."""
    thousandths = [*range(10, 100), *range(100, 900, 5), *range(900, 991)]
    return [conformal_rank(n, Fraction(level, 1000)) for level in thousandths]


@lru_cache(maxsize=1)
def _level_grid() -> list[Fraction]:
    """The levels 0.0001, 0.0002, ..., 0.9999."""
    return [Fraction(step, LEVEL_STEPS) for step in range(1, LEVEL_STEPS)]


def exact_level(level: Level | None = None, alpha: Level | None = None) -> Fraction:
    """The coverage that the user meant, from either the level or alpha = 1 − level.

    >>> exact_level(0.1 + 0.05), exact_level(alpha=np.float32(0.1)), exact_level(alpha=1 / 3)
    (Fraction(3, 20), Fraction(9, 10), Fraction(2, 3))
    """
    if level is not None and alpha is None:
        return _checked_fraction(level, "level", "0.9 for 90% coverage")
    if alpha is not None and level is None:
        return 1 - _checked_fraction(alpha, "alpha", "0.1 for 90% coverage")
    raise InputError("Give either a level, such as 0.9, or an alpha, such as 0.1.")


def _checked_fraction(value: Level, name: str, example: str) -> Fraction:
    """The argument `name` as a fraction. Anything but a number inside (0, 1) is refused."""
    is_number = isinstance(value, Real | Decimal) and value == value  # NaN differs from itself
    if not is_number or not 0 < cast(float, value) < 1:
        raise InputError(
            f"{name} is {value if isinstance(value, Real) else repr(value)}, "
            f"but must be a number above 0 and below 1, such as {example}."
        )
    if isinstance(value, Fraction | Decimal):
        return Fraction(value)
    return _simplest_fraction(float(value))


@lru_cache(maxsize=1024)
def _simplest_fraction(value: float) -> Fraction:
    """A short decimal or a simple ratio that differs from `value` only by rounding.

    The candidates are tried in turn. A value that float32 holds exactly, or whose complement it
    does, may have come from that type, and is allowed its coarser rounding.
    """
    exact = Fraction(value)
    was_float32 = any(side < 1 and float(np.float32(side)) == side for side in (value, 1 - value))
    if was_float32:
        candidates = [
            (round(exact, 12), 0.0),  # 1/1024 fits a float32, and is exact
            (round(exact, 5), _FLOAT32_ROUNDING),
            (exact.limit_denominator(100), _FLOAT32_ROUNDING),
            (Fraction(str(np.float32(value))), _FLOAT32_ROUNDING),
        ]
    else:
        candidates = [
            (round(exact, 12), _FLOAT64_ROUNDING),
            (exact.limit_denominator(10**6), _FLOAT64_ROUNDING),
        ]
    for candidate, tolerance in candidates:
        if 0 < candidate < 1 and abs(candidate - exact) <= tolerance:
            return candidate
    return Fraction(repr(value))
