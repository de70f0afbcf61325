"""Find the rows of each forecaster and each group."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from howsure.data.cases import array_of
from howsure.data.schema import Schema
from howsure.maths.threads import map_threads
from howsure.maths.types import Ints
from howsure.text import Key

_PIECE_ROWS = 250_000


class Groups(NamedTuple):
    """The distinct keys of a frame's rows in order, and each row's position among them."""

    keys: list[Key]
    codes: Ints

    @classmethod
    def of(cls, frame: pl.DataFrame, columns: Sequence[str]) -> Self:
        keys: list[Key] = [()]
        codes = None
        for column in columns:
            labels, own = _coded(frame[column])
            if codes is None:
                keys, codes = [(label,) for label in labels], own
                continue
            pairs, codes = np.unique(codes * len(labels) + own, return_inverse=True)
            places = (divmod(pair, len(labels)) for pair in pairs.tolist())
            keys = [(*keys[earlier], labels[label]) for earlier, label in places]
        assert codes is not None
        return cls(keys, codes)

    def rows(self) -> dict[Key, Ints]:
        """The rising positions of each key's rows."""
        order, edges = runs(self.codes, len(self.keys))
        return {key: order[start:end] for key, (start, end) in zip(self.keys, edges, strict=True)}


def _coded(labels: pl.Series) -> tuple[list[str | None], Ints]:
    ends: Any = (labels.min(), labels.max()) if labels.dtype.is_integer() else (-1, -1)
    if (
        len(labels)
        and not labels.null_count()
        and ends[0] >= 0
        and ends[1] < max(len(labels), 2**16)
    ):
        codes = array_of(labels.cast(pl.Int64))
        used = np.flatnonzero(np.bincount(codes))
        found = pl.Series(used).cast(pl.String)
    else:
        codes, used, found = _hashed(labels)
    order = found.arg_sort(nulls_last=True).to_numpy()
    position = np.zeros(used.max(initial=0) + 1, dtype=np.intp)
    position[used[order]] = np.arange(len(used))
    return found.gather(order).to_list(), position.take(codes)


def _hashed(labels: pl.Series) -> tuple[Ints, Ints, pl.Series]:
    """Each row's code, the codes in use, and their labels.

    One pass of hashing, several times faster than a join or a group-by.
    """
    categories = pl.Categorical(pl.Categories.random())
    pieces = map_threads(lambda piece: piece.cast(pl.String).cast(categories), _pieces(labels))
    codes = pl.concat(pieces).to_physical()
    count = int(codes.max() or 0) + 1  # type: ignore[arg-type]
    filled = codes.fill_null(count).to_numpy()
    row_of = np.full(count + 1, -1)
    row_of[filled] = np.arange(len(labels))
    used = np.flatnonzero(row_of >= 0)
    return filled, used, labels.gather(row_of[used]).cast(pl.String)


def _pieces(labels: pl.Series) -> list[pl.Series]:
    return [labels.slice(start, _PIECE_ROWS) for start in range(0, len(labels) or 1, _PIECE_ROWS)]


def runs(codes: Ints, count: int) -> tuple[Ints, list[tuple[int, int]]]:
    """An order that brings equal codes together, and where each code's run starts and ends."""
    # A stable sort of small integers is a radix sort.
    order = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")
    return order, list(pairwise([0, *np.cumsum(np.bincount(codes, minlength=count)).tolist()]))


def tracks_of(schema: Schema, model: str | None) -> list[int]:
    """The tracks that hold a forecaster's outputs. In long form, all forecasters share them."""
    return [index for index, track in enumerate(schema.tracks) if track.model in (None, model)]
