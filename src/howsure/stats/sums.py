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
from howsure.stats.sum_index import SumIndex, for_each_row

_Key = TypeVar("_Key", bound=Hashable)
_Summary = TypeVar("_Summary")


def _add(first: Any, second: Any) -> Any:
    """None stands for a summary that these rows do not have."""
    if first is None or second is None:
        return second if first is None else first
    if not isinstance(first, np.ndarray):
        return first + second
    with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
        return first + second


@dataclass(frozen=True, eq=False)
class Additive:
    """The base of a record of sums. Two records add field by field."""

    def __add__(self, other: Self) -> Self:
        names = self.__dataclass_fields__
        return type(self)(*[_add(getattr(self, name), getattr(other, name)) for name in names])


class SumsByKey(dict[_Key, _Summary]):
    """Summaries of one type, added key by key."""

    def __add__(self, other: Self) -> Self:
        total = type(self)(self)
        for key, summary in other.items():
            total[key] = _add(total.get(key), summary)
        return total


@dataclass(frozen=True, eq=False)
class Window:
    """A (strata, `length`) array of totals, kept as `pieces`: a first column and those from it on.

    A batch of a table in time order has rows at few of the times, and so adds only to those.
    """

    pieces: tuple[tuple[int, Floats], ...]
    length: int

    @classmethod
    def of(cls, start: int, totals: Floats, length: int) -> Self:
        return cls(((start, totals),), length)

    def __add__(self, other: "Window") -> "Window":
        """Pieces are added up once they have twice the columns of the whole array."""
        total = Window(self.pieces + other.pieces, self.length)
        columns = sum(totals.shape[1] for _, totals in total.pieces)
        return Window.of(0, total.whole(), self.length) if columns >= 2 * self.length else total

    def whole(self) -> Floats:
        whole = np.zeros((len(self.pieces[0][1]), self.length))
        for start, totals in self.pieces:
            whole[:, start : start + totals.shape[1]] += totals
        return whole


@dataclass(frozen=True, eq=False)
class ManyCells:
    """The weight in each of `size` cells, where those outnumber the rows of a batch.

    A batch gives only its rows' cells and weights. They wait as `pending`, until there are enough
    to repay a pass over all the `totals`.
    """

    size: int
    pending: tuple[tuple[Ints, Floats | None], ...]
    totals: Floats | None = None

    def __add__(self, other: "ManyCells") -> "ManyCells":
        total = ManyCells(self.size, self.pending + other.pending, _add(self.totals, other.totals))
        rows = sum(len(cells) for cells, _ in total.pending)
        return ManyCells(self.size, (), total.whole()) if rows > 2 * self.size else total

    def whole(self) -> Floats:
        totals = np.zeros(self.size) if self.totals is None else self.totals.copy()
        for cells, weights in self.pending:
            np.add.at(totals, cells, 1.0 if weights is None else weights)
        return totals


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

    @classmethod
    def of_all(cls, values: Floats) -> Self:
        """As one stratum, without weights."""
        return cls.of(np.broadcast_to(np.intp(0), len(values)), values, None, 1)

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


def over_groups(summary: Any, strata: int, groups: int) -> Any:
    """A summary by stratum, from one in which each stratum is cut into `groups` neighbouring ones.

    Its arrays run over the strata first. A plain number or a list is of all the rows, and stays.
    """

    def combined(operation: np.ufunc, values: Floats) -> Floats:
        with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
            by_stratum = operation.reduce(values.reshape(strata, groups, -1), axis=1)
        return np.asarray(by_stratum.reshape(-1, *values.shape[1:]))

    match summary:
        case np.ndarray():
            return combined(np.add, summary)
        case Extremes(least, most):
            return Extremes(combined(np.minimum, least), combined(np.maximum, most))
        case Window(pieces, length):
            return Window(tuple((start, combined(np.add, by)) for start, by in pieces), length)
        case Additive():
            parts = (getattr(summary, field.name) for field in fields(summary))
            return type(summary)(*(over_groups(part, strata, groups) for part in parts))
        case SumsByKey():
            return type(summary)({k: over_groups(v, strata, groups) for k, v in summary.items()})
        case None | int() | list():
            return summary
    raise TypeError(f"{type(summary).__name__} cannot be added over groups.")
