"""Summaries that add: batches, files and workers all combine by `+`.

A stratum is the rows that are judged together: one model's, in the whole table or in a group.
"""

from collections.abc import Hashable
from dataclasses import dataclass, fields
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from howsure.maths.types import Floats, Ints

_Key = TypeVar("_Key", bound=Hashable)
_Summary = TypeVar("_Summary")

_LONG_RUN = 30  # rows at each position, from which sorted rows are summed faster run by run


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


class SumIndex:
    """Each row's position from 0 to `size` − 1, by which many columns are to be summed."""

    def __init__(self, index: Ints, size: int) -> None:
        self._index, self.size, self._run_edges = index, size, None
        if size > 1 and len(index) > _LONG_RUN and _is_sorted(index):
            edges = index.searchsorted(np.arange(index[0], index[-1] + 2, dtype=index.dtype))
            self._run_edges = edges if len(index) > _LONG_RUN * len(edges) else None

    def sum(self, values: Floats | None) -> Floats:
        """The total of the values, or the count of rows, at each position."""
        if self.size == 1:
            return np.array([float(len(self._index)) if values is None else values.sum()])
        sums = np.zeros(self.size)
        if self._run_edges is not None:
            lengths = np.diff(self._run_edges)
            runs = np.flatnonzero(lengths)
            starts = self._run_edges[runs]
            by_run = (
                lengths[runs] if values is None else np.add.reduceat(values, starts, dtype=float)
            )
            sums[self._index[0] + runs] = by_run
        elif values is None:
            sums += np.bincount(self._index, minlength=self.size)
        else:
            with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
                np.add.at(sums, self._index, values.astype(np.float64, copy=False))
        return sums


def sum_by(index: Ints, values: Floats | None, size: int) -> Floats:
    """The total of the values, or the count of rows, at each index from 0 to `size` − 1."""
    return SumIndex(index, size).sum(values)


def _is_sorted(index: Ints) -> bool:
    """A look at 16 of the values first spares most unsorted arrays the whole comparison."""
    glance = index[:: len(index) // 16]
    return bool((glance[1:] >= glance[:-1]).all() and (index[1:] >= index[:-1]).all())


def for_each_row(per_stratum: Floats, stratum: Ints) -> Floats:
    """Each row's stratum's value. With one stratum, it is left to broadcast."""
    return per_stratum if len(per_stratum) == 1 else per_stratum[stratum]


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
        least, most = np.full(size, np.inf), np.full(size, -np.inf)
        if size == 1:
            least[0], most[0] = values.min(initial=np.inf), values.max(initial=-np.inf)
        else:
            np.minimum.at(least, index, values)
            np.maximum.at(most, index, values)
        return cls(least, most)

    def __add__(self, other: "Extremes") -> "Extremes":
        return Extremes(np.minimum(self.least, other.least), np.maximum(self.most, other.most))


@dataclass(frozen=True, eq=False)
class Moments:
    """Each stratum's weight, mean and range, and its sum of squares about that mean."""

    weight: Floats
    mean: Floats
    squares: Floats
    least: Floats
    most: Floats

    @classmethod
    def of(cls, stratum: Ints, values: Floats, weights: Floats | None, size: int) -> Self:
        """For strata numbered from 0 to `size` − 1."""

        def total(terms: Floats) -> Floats:
            return sum_by(stratum, terms if weights is None else terms * weights, size)

        weight = sum_by(stratum, weights, size)
        mean = ratio(total(values), weight)
        squares = total((values - for_each_row(mean, stratum)) ** 2)
        extremes = Extremes.of(stratum, values, size)
        return cls(weight, mean, squares, extremes.least, extremes.most)

    def __add__(self, other: "Moments") -> "Moments":
        """The pooled sum of squares is S₁ + S₂ + (m₂ − m₁)² w₁w₂ / (w₁ + w₂)."""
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
        """Exactly 0 where the values are all equal. `ddof` is as in NumPy."""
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
