"""Summaries that add: batches, files and workers all combine by `+`."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from howsure.maths.types import Floats, Ints

_LONG_RUN = 200


class Sums(dict[Hashable, Any]):
    """Named summaries, added name by name."""

    def __add__(self, other: "Sums") -> "Sums":
        total = Sums(self)
        with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
            for name, value in other.items():
                total[name] = total[name] + value if name in total else value
        return total


def sum_by(index: Ints, values: Floats | None, size: int) -> Floats:
    """The total of the values, or the count of rows, at each index."""
    if size == 1:
        return np.array([float(len(index)) if values is None else values.sum()])
    if len(index) > _LONG_RUN * size and _rises(index[:: len(index) // 16]) and _rises(index):
        # Runs, as in a stack of tracks, are summed several times faster.
        edges, sums = index.searchsorted(np.arange(size + 1, dtype=index.dtype)), np.zeros(size)
        if values is None:
            return sums + np.diff(edges)
        (used,) = np.diff(edges).nonzero()
        sums[used] = np.add.reduceat(values, edges[used], dtype=np.float64)
        return sums
    return np.bincount(index, values, size).astype(np.float64, copy=False)


def _rises(index: Ints) -> bool:
    return bool((index[1:] >= index[:-1]).all())


class Extremes(NamedTuple):
    least: Floats
    most: Floats

    def __add__(self, other: Any) -> "Extremes":
        return Extremes(np.minimum(self.least, other.least), np.maximum(self.most, other.most))


def extremes(index: Ints, values: Floats, size: int) -> Extremes:
    """The least and the most value at each index."""
    least, most = np.full(size, np.inf), np.full(size, -np.inf)
    if size == 1:
        least[0], most[0] = values.min(initial=np.inf), values.max(initial=-np.inf)
    else:
        np.minimum.at(least, index, values)
        np.maximum.at(most, index, values)
    return Extremes(least, most)


def of_rows(per_stratum: Floats, stratum: Ints) -> Floats:
    """Each row's stratum's value; for one stratum, just what broadcasts to that."""
    return per_stratum if len(per_stratum) == 1 else per_stratum[stratum]


def ratio(above: Any, below: Any, otherwise: float = 0.0) -> Floats:
    defined = np.not_equal(below, 0)
    if defined.all():
        return np.asarray(np.divide(above, below, dtype=np.float64))
    quotient = np.full(np.broadcast(above, below).shape, otherwise)
    np.divide(above, below, out=quotient, where=defined)
    return quotient


@dataclass(frozen=True, eq=False)
class Moments:
    """Each stratum's weight, mean and range, and its squares about that mean."""

    weight: Floats
    mean: Floats
    squares: Floats
    least: Floats
    most: Floats

    @classmethod
    def of(cls, stratum: Ints, values: Floats, weights: Floats | None, size: int) -> Self:
        def total(terms: Floats) -> Floats:
            return sum_by(stratum, terms if weights is None else terms * weights, size)

        weight = sum_by(stratum, weights, size)
        mean = ratio(total(values), weight)
        least, most = extremes(stratum, values, size)
        return cls(weight, mean, total((values - of_rows(mean, stratum)) ** 2), least, most)

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        step, share = other.mean - self.mean, ratio(other.weight, weight)
        return Moments(
            weight,
            self.mean + step * share,
            self.squares + other.squares + step**2 * self.weight * share,
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
        )

    def center(self) -> Floats:
        """The mean, free of rounding where the values are all equal."""
        return np.where(self.least == self.most, self.least, self.mean)

    def sd(self, lost: int = 0) -> Floats:
        """Exactly 0 where the values are all equal. `lost` is 1 for the sample's own."""
        variance = ratio(self.squares, np.maximum(self.weight - lost, 0))
        return np.where(self.most > self.least, np.sqrt(variance), 0.0)


@dataclass(frozen=True, eq=False)
class Keyed:
    """Rows that merge where their keys are equal, each other column by sum, min or max."""

    pieces: tuple[pl.DataFrame, ...]
    keys: tuple[str, ...]
    merges: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, frame: pl.DataFrame, keys: list[str], **merges: str) -> "Keyed":
        return cls((frame,), tuple(keys), tuple(merges.items())).merged()

    def __add__(self, other: "Keyed") -> "Keyed":
        total = Keyed(self.pieces + other.pieces, self.keys, self.merges)
        # Merging only once the backlog outgrows the merged rows keeps the whole job linear.
        backlog = sum(piece.height for piece in total.pieces[1:])
        return total.merged() if backlog > total.pieces[0].height else total

    def merged(self) -> "Keyed":
        merges = (getattr(pl.col(column), how)() for column, how in self.merges)
        frame = pl.concat(self.pieces).group_by(self.keys).agg(merges)
        return Keyed((frame,), self.keys, self.merges)

    def frame(self) -> pl.DataFrame:
        return (
            (self.merged() if self.pieces[1:] else self).pieces[0].sort(self.keys, nulls_last=True)
        )
