"""Summaries that add: batches, files and workers all combine by `+`.

A stratum is the rows that are judged together: one model's, in the whole table or in a group.
"""

from collections.abc import Hashable
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from howsure.maths.types import Floats, Ints

_Key = TypeVar("_Key", bound=Hashable)
_Summary = TypeVar("_Summary")

_LONG_RUN = 12  # neighbouring rows at one position, from which they are summed faster as a run
_VERY_LONG_RUN = 4000  # from which a run repays a call of its own
_FEWEST_ROWS_FOR_RUNS = 2000  # in fewer, looking for runs costs more than it saves


def _add(first: Any, second: Any) -> Any:
    """None stands for a summary that these rows do not have."""
    if first is None or second is None:
        return second if first is None else first
    with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
        return first + second


@dataclass(frozen=True, eq=False)
class Additive:
    """The base of a record of sums. Two records add field by field."""

    def __add__(self, other: Self) -> Self:
        names = (field.name for field in fields(self))
        return type(self)(*(_add(getattr(self, name), getattr(other, name)) for name in names))


class SumsByKey(dict[_Key, _Summary]):
    """Summaries of one type, added key by key."""

    def __add__(self, other: Self) -> Self:
        total = type(self)(self)
        for key, summary in other.items():
            total[key] = _add(total.get(key), summary)
        return total


@dataclass(frozen=True, eq=False)
class Window:
    """The columns from `start` on of a (strata, `length`) array of totals. The others are all 0.

    A batch of a table in time order has rows at few of the times, and so adds only to those.
    """

    start: int
    totals: Floats
    length: int

    @property
    def stop(self) -> int:
        return self.start + int(self.totals.shape[1])

    def __add__(self, other: "Window") -> "Window":
        start = min(self.start, other.start)
        totals = self._widened(start, max(self.stop, other.stop))
        totals[:, other.start - start : other.stop - start] += other.totals
        return Window(start, totals, self.length)

    def whole(self) -> Floats:
        return self._widened(0, self.length)

    def _widened(self, start: int, stop: int) -> Floats:
        totals = np.zeros((len(self.totals), stop - start))
        totals[:, self.start - start : self.stop - start] = self.totals
        return totals


class SumIndex:
    """Each row's position from 0 to `size` − 1, by which many columns are to be summed.

    Where neighbouring rows mostly share a position, each run of them is summed first.
    """

    def __init__(self, index: Ints, size: int) -> None:
        self.size, self._rows = size, len(index)
        self._run_starts = _long_run_starts(index, size)
        self._index = index if self._run_starts is None else index[self._run_starts]

    def sum(self, values: Floats | None) -> Floats:
        """The total of the values, or the count of rows, at each position."""
        if self.size == 1:
            return np.array([float(self._rows) if values is None else values.sum()])
        if values is None:
            return self._counts.copy()
        with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
            return self.reduce(np.add, values, initial=0.0)

    def sum_of_products(self, first: Floats, second: Floats) -> Floats:
        """The total of first × second at each position.

        For very long runs it takes dot products, which avoid storing each row's product.
        """
        starts = self._run_starts
        if starts is None or len(starts) * _VERY_LONG_RUN > self._rows:
            return self.sum(first * second)
        first, second = first.astype(np.float64, copy=False), second.astype(np.float64, copy=False)
        runs = pairwise([*starts.tolist(), self._rows])
        by_run = [first[start:stop] @ second[start:stop] for start, stop in runs]
        return np.bincount(self._index, by_run, self.size).astype(np.float64, copy=False)

    def reduce(self, operation: np.ufunc, values: Floats, initial: float) -> Floats:
        """Combine the values at each position by `operation`, starting from `initial`."""
        values = values.astype(np.float64, copy=False)
        if self._run_starts is not None:
            values = operation.reduceat(values, self._run_starts)
        # Zeros cost nothing until they are written to, and a batch may leave most untouched.
        results = np.full(self.size, initial) if initial else np.zeros(self.size)
        operation.at(results, self._index, values)
        return results

    @cached_property
    def _counts(self) -> Floats:
        starts = self._run_starts
        run_lengths = None if starts is None else np.diff(starts, append=self._rows)
        return np.bincount(self._index, run_lengths, self.size).astype(np.float64, copy=False)


def _long_run_starts(index: Ints, size: int) -> Ints | None:
    """Where each run of equal positions begins; None unless the runs are long on average."""
    if size == 1 and len(index):
        return np.zeros(1, dtype=np.intp)
    if len(index) < _FEWEST_ROWS_FOR_RUNS:
        return None
    changes = index[1:] != index[:-1]
    if np.count_nonzero(changes) * _LONG_RUN > len(index):
        return None
    return np.concatenate([[0], np.flatnonzero(changes) + 1])


def sum_by(index: Ints, values: Floats | None, size: int) -> Floats:
    """The total of the values, or the count of rows, at each index from 0 to `size` − 1."""
    return SumIndex(index, size).sum(values)


def for_each_row(per_stratum: Floats, stratum: Ints) -> Floats:
    """Each row's stratum's value. With one stratum, it is left to broadcast."""
    return per_stratum if len(per_stratum) == 1 else per_stratum.take(stratum, axis=0)


def ratio(numerator: ArrayLike, denominator: ArrayLike, otherwise: float = 0.0) -> Floats:
    """The quotient, and `otherwise` where the denominator is 0."""
    defined = np.not_equal(denominator, 0)
    if defined.all():
        return np.asarray(np.divide(numerator, denominator, dtype=np.float64))
    quotient = np.full(np.broadcast(numerator, denominator).shape, otherwise)
    np.divide(numerator, denominator, out=quotient, where=defined)
    return quotient


@dataclass(frozen=True, eq=False)
class Extremes:
    """The least and the most value at each index: inf and −inf where there is none."""

    least: Floats
    most: Floats

    @classmethod
    def of(cls, index: Ints, values: Floats, size: int) -> Self:
        """For indexes from 0 to `size` − 1."""
        return cls.by(SumIndex(index, size), values)

    @classmethod
    def by(cls, index: SumIndex, values: Floats) -> Self:
        least = index.reduce(np.minimum, values, initial=np.inf)
        return cls(least, index.reduce(np.maximum, values, initial=-np.inf))

    def __add__(self, other: "Extremes") -> "Extremes":
        return Extremes(np.minimum(self.least, other.least), np.maximum(self.most, other.most))


@dataclass(frozen=True, eq=False)
class Moments:
    """Each stratum's weight, mean and range, and its sum of squares about that mean.

    `least` and `most` are the minimum and the maximum.
    """

    weight: Floats
    mean: Floats
    squares: Floats
    least: Floats
    most: Floats

    @classmethod
    def of(cls, stratum: Ints, values: Floats, weights: Floats | None, size: int) -> Self:
        """The weighted moments of the values in each stratum, numbered from 0 to `size` − 1."""
        strata = SumIndex(stratum, size)

        def total(terms: Floats) -> Floats:
            return strata.sum(terms if weights is None else terms * weights)

        weight = strata.sum(weights)
        mean = ratio(total(values), weight)
        squares = total((values - for_each_row(mean, stratum)) ** 2)
        extremes = Extremes.by(strata, values)
        return cls(weight, mean, squares, extremes.least, extremes.most)

    def __add__(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows together.

        The sum of squares is S₁ + S₂ + (m₂ − m₁)² w₁w₂ / (w₁ + w₂), for means m and weights w.
        """
        weight = self.weight + other.weight
        difference, other_share = other.mean - self.mean, ratio(other.weight, weight)
        return Moments(
            weight,
            self.mean + difference * other_share,
            self.squares + other.squares + difference**2 * self.weight * other_share,
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
        )

    def center(self) -> Floats:
        """The mean, free of rounding error where the values are all equal."""
        return np.where(self.least == self.most, self.least, self.mean)

    def sd(self, ddof: int = 0) -> Floats:
        """The standard deviation; exactly 0 for equal values. `ddof` is as in NumPy."""
        variance = ratio(self.squares, np.maximum(self.weight - ddof, 0))
        return np.where(self.most > self.least, np.sqrt(variance), 0.0)


@dataclass(frozen=True, eq=False)
class KeyedSums:
    """Rows that merge where their keys are equal, each other column by sum, min or max."""

    pieces: tuple[pl.DataFrame, ...]
    keys: tuple[str, ...]
    merges: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, frame: pl.DataFrame, keys: list[str], **merges: str) -> "KeyedSums":
        return cls((frame,), tuple(keys), tuple(merges.items())).merged()

    def __add__(self, other: "KeyedSums") -> "KeyedSums":
        """The rows of both. Those with equal keys may be left to merge later."""
        total = KeyedSums(self.pieces + other.pieces, self.keys, self.merges)
        # Merging only once the backlog outgrows the merged rows keeps the whole job linear.
        backlog = sum(piece.height for piece in total.pieces[1:])
        return total.merged() if backlog > total.pieces[0].height else total

    def merged(self) -> "KeyedSums":
        merges = (getattr(pl.col(column), how)() for column, how in self.merges)
        frame = pl.concat(self.pieces).group_by(self.keys).agg(merges)
        return KeyedSums((frame,), self.keys, self.merges)

    def frame(self) -> pl.DataFrame:
        """One row for each key, in order."""
        whole = self.merged() if len(self.pieces) > 1 else self
        return whole.pieces[0].sort(self.keys, nulls_last=True)
