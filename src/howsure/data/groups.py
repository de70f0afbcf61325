"""Number the rows by their labels: the one way that every verb tells models and groups apart."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from howsure.common.text import Key
from howsure.maths.threads import map_threads
from howsure.maths.types import Floats, Ints, Rows
from howsure.stats.sums import Extremes

_PIECE_ROWS = 250_000  # that one thread hashes at a time
_FEW_CODES = 2**16  # a table of this many counts is cheap, however few rows there are


class Spans(dict[Key, tuple[float, float]]):
    """The least and the most of some value, for each key."""

    def __add__(self, other: "Spans") -> "Spans":
        total = Spans(self | other)
        for key in self.keys() & other.keys():
            total[key] = min(self[key][0], other[key][0]), max(self[key][1], other[key][1])
        return total


@dataclass(frozen=True, eq=False)
class Groups:
    """The distinct keys of a batch, in order, and each row's position among them.

    With no columns, every row has the key (). Some keys of a slice may have no rows.
    """

    keys: list[Key]
    codes: Ints

    @classmethod
    def of(cls, frame: pl.DataFrame, columns: Sequence[str]) -> "Groups":
        if not columns:
            return cls([()], np.zeros(frame.height, dtype=np.intp))
        labels, codes = _coded(frame[columns[0]])
        keys: list[Key] = [(label,) for label in labels]
        for column in columns[1:]:
            labels, label_codes = _coded(frame[column])
            # Number the pairs of a key so far and a label that occur.
            pair_codes, codes = np.unique(codes * len(labels) + label_codes, return_inverse=True)
            pairs = (divmod(code, len(labels)) for code in pair_codes.tolist())
            keys = [(*keys[key], labels[label]) for key, label in pairs]
        return cls(keys, codes)

    def __getitem__(self, rows: Rows) -> "Groups":
        return Groups(self.keys, self.codes[rows])

    def rows(self) -> dict[Key, Ints]:
        """The rising positions of each key's rows."""
        order, edges = runs(self.codes, len(self.keys))
        pairs = zip(self.keys, edges, strict=True)
        return {key: order[start:end] for key, (start, end) in pairs if end > start}

    def counts(self) -> Counter[Key]:
        counts = np.bincount(self.codes, minlength=len(self.keys)).tolist()
        return +Counter(dict(zip(self.keys, counts, strict=True)))

    def spans(self, values: Floats) -> Spans:
        extremes = Extremes.of(self.codes, values, len(self.keys))
        ends = zip(self.keys, extremes.least.tolist(), extremes.most.tolist(), strict=True)
        return Spans({key: (first, last) for key, first, last in ends if first <= last})

    def among(self, positions: Mapping[Key, int]) -> Ints:
        """Each row's position in a list that spans all batches, or −1 if it is not there."""
        return np.array([positions.get(key, -1) for key in self.keys], np.intp).take(self.codes)

    def labels(self) -> pl.DataFrame:
        """Each row's key, a column for each of its labels."""
        return _frame(self.keys)[self.codes] if self.keys[0] else pl.DataFrame()


def in_order(keys: Iterable[Key]) -> list[Key]:
    """Numbers by size, then text, then the empty label."""
    listed = list(keys)
    if len(listed) < 2:
        return listed
    return [listed[index] for index in _order(_frame(listed))]


def first_rows(frame: pl.DataFrame, columns: Sequence[str]) -> Ints:
    """For each row, the position of the first row with the same labels.

    For cases and clusters, which are many and need neither names nor an order.
    """
    labels = pl.DataFrame({str(index): frame[name] for index, name in enumerate(columns)})
    numbered = labels.select(pl.int_range(pl.len()).alias("row")).hstack(labels)
    return numbered.select(pl.col("row").first().over(labels.columns)).to_series().to_numpy()


def _frame(keys: list[Key]) -> pl.DataFrame:
    columns = enumerate(zip(*keys, strict=True))
    return pl.DataFrame({f"label {i}": pl.Series(labels, dtype=pl.String) for i, labels in columns})


def _order(labels: pl.DataFrame) -> Ints:
    """Column by column: as numbers where they are, and then as text."""
    sort_keys = []
    for name in labels.columns:
        sort_keys += [pl.col(name).cast(pl.Float64, strict=False), pl.col(name)]
    return labels.select(pl.arg_sort_by(sort_keys, nulls_last=True)).to_series().to_numpy()


def _coded(labels: pl.Series) -> tuple[list[str | None], Ints]:
    """The distinct labels in order, and each row's position among them."""
    if _are_small_integers(labels):  # they are their own codes, and in order
        codes = array_of(labels.cast(pl.Int64))
        used = np.flatnonzero(np.bincount(codes))
        distinct: list[str | None] = list(map(str, used.tolist()))
    else:
        codes, texts = _hashed(labels)
        used = _order(texts.to_frame("label"))
        distinct = texts.gather(used).to_list()
    position = np.zeros(used.max(initial=0) + 1, dtype=np.intp)
    position[used] = np.arange(len(used))
    unchanged = np.array_equal(position, np.arange(len(position))) and codes.dtype == np.intp
    return distinct, codes if unchanged else position.take(codes)


def _are_small_integers(labels: pl.Series) -> bool:
    if not labels.dtype.is_integer() or labels.is_empty() or labels.null_count():
        return False
    least, most = cast(int, labels.min()), cast(int, labels.max())
    return least >= 0 and most < max(len(labels), _FEW_CODES)


def _hashed(labels: pl.Series) -> tuple[Ints, pl.Series]:
    """Each row's code, and the label of each code.

    One pass of hashing, several times faster than a join or a group-by.
    """
    categories = pl.Categories.random()
    coded = pl.Categorical(categories)
    pieces = map_threads(lambda piece: piece.cast(pl.String).cast(coded), _pieces(labels))
    codes, texts = pl.concat(pieces).to_physical(), categories.to_series()
    if codes.null_count():
        codes, texts = codes.fill_null(len(texts)), texts.extend_constant(None, 1)
    return array_of(codes), texts


def _pieces(labels: pl.Series) -> list[pl.Series]:
    return [labels.slice(start, _PIECE_ROWS) for start in range(0, len(labels) or 1, _PIECE_ROWS)]


def runs(codes: Ints, count: int) -> tuple[Ints, list[tuple[int, int]]]:
    """An order that brings equal codes together, and where each code's run starts and ends."""
    ends = np.bincount(codes, minlength=count).cumsum().tolist()
    return order_by_code(codes, count), list(pairwise([0, *ends]))


def order_by_code(codes: Ints, count: int) -> Ints:
    """The rows in order of their codes, from 0 to `count` − 1. Equal ones keep their order."""
    # A stable sort of small integers is a radix sort.
    return np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")


def array_of(column: pl.Series, dtype: DTypeLike | None = None) -> Any:
    """NumPy joins the pieces of a collected column several times faster than Polars does."""
    if column.n_chunks() == 1:
        return np.asarray(column.to_numpy(), dtype)
    return np.concatenate([piece.to_numpy() for piece in column.get_chunks()], dtype=dtype)
