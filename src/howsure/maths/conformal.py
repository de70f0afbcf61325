"""The conformal rank in exact arithmetic, and a table of thresholds of bounded size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from numbers import Real
from typing import Any, Self, cast

import numpy as np

from howsure.errors import InputError
from howsure.maths.types import Floats, Ints

Level = float | Fraction | Decimal | np.floating[Any]

LEVEL_STEPS = 10_000
_FLOAT64_DUST = 1e-15
_FLOAT32_DUST = 1.2e-7


def exact_level(level: Level | None = None, alpha: Level | None = None) -> Fraction:
    """The coverage that the user meant, from either the level or alpha = 1 − level.

    >>> exact_level(0.1 + 0.05), exact_level(alpha=np.float32(0.1)), exact_level(alpha=1 / 3)
    (Fraction(3, 20), Fraction(9, 10), Fraction(2, 3))
    """
    if level is not None and alpha is None:
        return _as_typed(level, "level", "0.9 for 90% coverage")
    if alpha is not None and level is None:
        return 1 - _as_typed(alpha, "alpha", "0.1 for 90% coverage")
    raise InputError("Give either a level, such as 0.9, or an alpha, such as 0.1.")


def conformal_rank(n: float, level: Fraction) -> int:
    """k = ⌈(n + 1) × level⌉. The k-th smallest of n scores is the threshold; none is, if k > n."""
    numerator, denominator = _count(n).as_integer_ratio()
    return -(-(numerator + denominator) * level.numerator // (denominator * level.denominator))


def rows_needed(level: Fraction) -> int:
    """The fewest calibration rows that give a finite threshold."""
    return math.ceil(level / (1 - level))


def select_threshold(scores: Floats, level: Fraction) -> float:
    """One level's threshold by selection, which is faster than a sort. It reorders `scores`."""
    rank = conformal_rank(len(scores), level)
    if rank > len(scores):
        return math.inf
    scores.partition(rank - 1)
    return float(scores[rank - 1])


def effective_count(weights: Floats) -> float:
    """How many equally weighted rows these are worth (Kish)."""
    relative = weights / weights.max()
    return _count(relative.sum() ** 2 / np.square(relative).sum())


@dataclass(frozen=True, eq=False)
class Thresholds:
    """The conformal threshold of every level, from scores worth `n` independent cases.

    `scores` holds the threshold of each rank in `kept_ranks(n)`: all ranks up to 10,000 cases,
    and past that the ranks of the levels in steps of 0.0001. Other levels round outward.

    >>> Thresholds.fit(np.arange(1.0, 15.0)).at(0.8)
    12.0
    """

    n: float
    scores: Floats

    @classmethod
    def fit(cls, scores: Floats, weights: Floats | None = None, n: float | None = None) -> Self:
        """`n` defaults to the number of scores, or under weights to their effective number.

        Rank k's threshold is the smallest score with a share of k/n of the weight at or below it.
        """
        if not len(scores) or (weights is not None and not weights.any()):
            return cls(0.0, np.empty(0))
        if n is None:
            n = len(scores) if weights is None else effective_count(weights)
        n = _count(n)
        ranks = kept_ranks(n)
        if weights is None and n == len(scores):
            return cls(n, np.sort(scores)[ranks - 1])
        if weights is None:
            ordered, cumulative = np.sort(scores), np.arange(1.0, len(scores) + 1)
        else:
            order = np.argsort(scores)
            ordered, cumulative = scores[order], np.cumsum(weights[order])
        # A running sum that falls short of its share by rounding alone has reached it.
        wanted = ranks / n * cumulative[-1] * (1 - 1e-11)
        return cls(n, ordered[np.searchsorted(cumulative, wanted)])

    def at(self, level: Level) -> float:
        """The threshold, which is infinite where there are too few cases for the level."""
        rank = conformal_rank(self.n, level if isinstance(level, Fraction) else exact_level(level))
        if rank > self.n:
            return math.inf
        if len(self.scores) == math.floor(self.n):  # every rank is here
            return float(self.scores[rank - 1])
        return float(self.scores[kept_ranks(self.n).searchsorted(rank)])

    def compact(self) -> Self:
        """The table to save, for one that was built with a score for every rank."""
        ranks = kept_ranks(self.n)
        return (
            self if len(ranks) == len(self.scores) else type(self)(self.n, self.scores[ranks - 1])
        )


@lru_cache(maxsize=128)
def kept_ranks(n: float) -> Ints:
    """The ranks whose thresholds a table keeps, in rising order."""
    top = math.floor(n)
    if top <= LEVEL_STEPS:
        ranks = np.arange(1, top + 1)
    else:
        stepped = [conformal_rank(n, level) for level in _stepped_levels()]
        ranks = np.minimum([*stepped, top], top)
    ranks.flags.writeable = False
    return ranks


@lru_cache(maxsize=1)
def _stepped_levels() -> list[Fraction]:
    return [Fraction(step, LEVEL_STEPS) for step in range(1, LEVEL_STEPS)]


def _count(n: float) -> float:
    """Nine rows of equal weight count as 9, also where their sums came to 8.999999999999998."""
    whole = round(n)
    return float(whole if abs(n - whole) <= 1e-12 * whole else n)


def _as_typed(value: Level, name: str, example: str) -> Fraction:
    if not isinstance(value, Real | Decimal) or value != value or not 0 < cast(float, value) < 1:
        raise InputError(
            f"{name} is {value if isinstance(value, Real) else repr(value)}, "
            f"but must be a number above 0 and below 1, such as {example}."
        )
    if isinstance(value, Fraction | Decimal):
        return Fraction(value)
    return _simplest_reading(float(value))


@lru_cache(maxsize=1024)
def _simplest_reading(value: float) -> Fraction:
    """A short decimal or a simple ratio that differs from `value` only by rounding."""
    exact = Fraction(value)
    if any(side < 1 and float(np.float32(side)) == side for side in (value, 1 - value)):
        readings = [
            (round(exact, 12), 0.0),  # 1/1024 fits a float32, and is exact
            (round(exact, 5), _FLOAT32_DUST),
            (exact.limit_denominator(100), _FLOAT32_DUST),
            (Fraction(str(np.float32(value))), _FLOAT32_DUST),
        ]
    else:
        readings = [
            (round(exact, 12), _FLOAT64_DUST),
            (exact.limit_denominator(10**6), _FLOAT64_DUST),
        ]
    for reading, dust in readings:
        if 0 < reading < 1 and abs(reading - exact) <= dust:
            return reading
    return Fraction(repr(value))


def constant_quantiles(values: Floats, weights: Floats, levels: Sequence[float]) -> Floats:
    """The quantiles of the distribution that the weights give these sorted values."""
    mass = np.cumsum(weights) / weights.sum()
    return np.asarray(values[np.searchsorted(mass, np.asarray(levels) - 1e-12)])


def places(keys: Floats) -> Floats:
    """For each row, the share of rows with a lower key, plus half of those with the same."""
    return midpoints(np.unique(keys, return_inverse=True)[1])


def midpoints(unit: Ints) -> Floats:
    sizes = np.bincount(unit)
    return np.asarray(((np.cumsum(sizes) - sizes / 2) / len(unit))[unit])
