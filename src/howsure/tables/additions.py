"""Columns that a table's rows do not hold: from their files' paths, or from a second table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

import polars as pl

from howsure.errors import InputError
from howsure.tables.batches import ROW
from howsure.tables.column import FILE_SHIFT, JOINED_ROW, Column, Locator, plain
from howsure.tables.labels import read_labels, spelled
from howsure.tables.numbers import is_missing
from howsure.tables.times import parse_instants
from howsure.text import quoted

_RIVAL = "rival"
_FEW = 256


class Addition(Protocol):
    @property
    def schema(self) -> Mapping[str, pl.DataType]: ...

    @property
    def needs(self) -> Sequence[str]: ...

    def add(self, names: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
        """The batch, which holds what it `needs`, with these of its columns."""


@dataclass(frozen=True, eq=False)
class ByFile:
    """`values` has a row for each file. A row's number tells its file, however it was read."""

    values: pl.DataFrame
    needs: Sequence[str] = ()

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        return self.values.schema

    def add(self, names: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
        files = frame[ROW] // (1 << FILE_SHIFT)
        return frame.hstack([self.values[name].gather(files) for name in names])


@dataclass(frozen=True)
class Keys:
    """Spells key columns alike, whichever form their table has.

    `dated` are those that some table stores as times. `orders` are the open values of --dates.
    With `blanks`, NA and an empty cell are one key; without, an empty cell matches nothing.
    """

    dated: frozenset[int]
    orders: Sequence[str]
    blanks: bool

    def of(self, frame: pl.DataFrame, names: Sequence[str], locate: Locator) -> pl.DataFrame:
        columns = (Column(name, plain(frame[name]), frame[ROW], locate) for name in names)
        return pl.DataFrame({str(at): self._spelled(at, each) for at, each in enumerate(columns)})

    def _spelled(self, place: int, column: Column) -> pl.Series:
        orders = tuple(self.orders) if place in self.dated else ()
        values = column.values
        if values.dtype == pl.String and len(seen := values.unique()) <= _FEW:
            # Many small files repeat a few keys, and spelling has a cost for each call.
            seen = seen.sort()
            return values.replace(seen, _few_keys(tuple(seen), orders, self.blanks))
        return _keys(read_labels(column), orders if values.dtype == pl.String else (), self.blanks)


@lru_cache(maxsize=1024)
def _few_keys(texts: tuple[str | None, ...], orders: tuple[str, ...], blanks: bool) -> pl.Series:
    return _keys(spelled(pl.Series(texts, dtype=pl.String)), orders, blanks)


def _keys(labels: pl.Series, orders: Sequence[str], blanks: bool) -> pl.Series:
    """Text is taken for a date only where the `orders` that can read it agree."""
    if orders and labels.count():
        text = labels.unique().drop_nulls()
        readings = pl.DataFrame({order: spelled(parse_instants(text, order)) for order in orders})
        first, last = pl.min_horizontal(pl.all()), pl.max_horizontal(pl.all())
        agreed = readings.select(pl.when(first == last).then(first)).to_series()
        labels = labels.replace(text, agreed.fill_null(text))
    return labels.fill_null("").set(is_missing(labels), "") if blanks else labels


@dataclass(frozen=True, eq=False)
class Lookup:
    """A second table in memory, from which each row takes the one row that has its key."""

    needs: Sequence[str]
    keys: Keys
    index: pl.DataFrame  # the second table's keys
    values: pl.DataFrame  # its columns under their new names, and ROW
    locate: Locator
    locate_own: Locator
    _firsts: dict[tuple[str, ...], pl.DataFrame] = field(default_factory=dict)

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        return self.values.drop(ROW).schema

    def add(self, names: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
        found = self.matches(frame, names)
        if (doubted := found.drop_nulls(_RIVAL)).height:
            *key, first, rival = doubted.row(0)
            pair = self.values[[first, rival]]
            name = next(name for name in names if spelled(plain(pair[name])).n_unique() > 1)
            raise InputError(
                f"For {self.told(key)}, --truth has two values of {name!r}, in "
                f"{self.locate(pair[ROW].to_list())}. Remove one, or join --on columns that tell "
                "them apart."
            )
        places = found[JOINED_ROW]
        rows = self.values[ROW].gather(places).alias(JOINED_ROW)
        return frame.hstack([*(self.values[name].gather(places) for name in names), rows])

    def matches(self, frame: pl.DataFrame, names: Sequence[str] = ()) -> pl.DataFrame:
        """Each row's key, the place of its match, and that of another which differs in `names`."""
        keys = self.keys.of(frame, self.needs, self.locate_own)
        return keys.join(self._first(tuple(names)), keys.columns, "left", maintain_order="left")

    def told(self, key: Sequence[str | None]) -> str:
        pairs = zip(self.needs, key, strict=False)
        return ", ".join(f"{name} {quoted([value or ''])}" for name, value in pairs)

    def _first(self, names: tuple[str, ...]) -> pl.DataFrame:
        if names not in self._firsts:
            rows = self.index.with_row_index(JOINED_ROW)
            if self.index.is_duplicated().any():
                held = [
                    spelled(plain(self.values[name])).alias(f"value {at}")
                    for at, name in enumerate(names)
                    if not self.values[name].dtype.is_nested()
                ]
                rows = rows.filter(self.index.hstack(held).select(_FIRST_OF_ITS_KIND).to_series())
            place = pl.col(JOINED_ROW)
            self._firsts[names] = rows.group_by(self.index.columns).agg(
                place.min(), pl.when(pl.len() > 1).then(place.max()).alias(_RIVAL)
            )
        return self._firsts[names]


_FIRST_OF_ITS_KIND = pl.struct(pl.all()).is_first_distinct()
