"""Columns that a table's rows do not hold: from their files' paths, or from a second table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Protocol

import polars as pl

from howsure.common.text import quoted
from howsure.errors import InputError
from howsure.tables.batches import ROW
from howsure.tables.column import FILE_SHIFT, JOINED_ROW, Column, Locator, as_text, plain
from howsure.tables.parsing.labels import read_labels, spelled
from howsure.tables.parsing.numbers import is_missing
from howsure.tables.parsing.times import order_signs, parse_instants, read_instants

_RIVAL = "rival"
_FEW = 256
SPELLED_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}( [0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?)?$"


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
    """Spells one table's key columns as any other's are spelled: dates as 2024-01-31.

    `orders` has, for each key, the values of --dates that it leaves open; none if it is no date.
    With `blanks`, NA and an empty cell are one key; without, an empty cell matches nothing.
    """

    columns: tuple[str, ...]
    orders: tuple[tuple[str, ...], ...]
    blanks: bool
    locate: Locator

    @property
    def dated(self) -> list[int]:
        """The positions of the keys that are dates."""
        return [position for position, orders in enumerate(self.orders) if orders]

    def of(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The keys, each named by its position."""
        keys = {}
        for position, (name, orders) in enumerate(zip(self.columns, self.orders, strict=True)):
            column = Column(name, plain(frame[name]), frame[ROW], self.locate)
            as_written = column.values.dtype == pl.String
            if len(orders) > 1 and as_written and order_signs(column.values.unique()):
                read_instants(column, orders)  # refuses dates that the orders read differently
            keys[str(position)] = self._spelled(column, orders)
        return pl.DataFrame(keys)

    def _spelled(self, column: Column, orders: tuple[str, ...]) -> pl.Series:
        values = column.values
        if values.dtype == pl.String and len(seen := values.unique()) <= _FEW:
            # Many small files repeat a few keys, and spelling has a cost for each call.
            seen = seen.sort()
            return values.replace(seen, _few_keys(tuple(seen), orders, self.blanks))
        return _keys(read_labels(column), orders, self.blanks)


@lru_cache(maxsize=1024)
def _few_keys(texts: tuple[str | None, ...], orders: tuple[str, ...], blanks: bool) -> pl.Series:
    return _keys(spelled(pl.Series(texts, dtype=pl.String)), orders, blanks)


def _keys(labels: pl.Series, orders: Sequence[str], blanks: bool) -> pl.Series:
    if orders and len(text := labels.filter(~labels.str.contains(SPELLED_TIME)).unique()):
        labels = labels.replace(text, spelled(parse_instants(text, orders[0])).fill_null(text))
    return labels.fill_null("").set(is_missing(labels), "") if blanks else labels


@dataclass(frozen=True)
class KeyLabel:
    """One column, `name`, that is equal for the rows whose keys are."""

    name: str
    keys: Keys

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        return {self.name: pl.String()}

    @property
    def needs(self) -> Sequence[str]:
        return self.keys.columns

    def add(self, names: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
        label = "(" + pl.concat_str(pl.all().fill_null(""), separator=", ") + ")"
        return frame.hstack(self.keys.of(frame).select(label.alias(self.name)))


@dataclass(frozen=True, eq=False)
class Lookup:
    """A second table in memory, from which each row takes the one row that has its key."""

    keys: Keys  # of the first table
    index: pl.DataFrame  # the second table's keys
    values: pl.DataFrame  # its columns under their new names, and ROW
    locate: Locator
    _firsts: dict[tuple[str, ...], pl.DataFrame] = field(default_factory=dict)
    _last_dates: dict[int, str] = field(default_factory=dict)

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        return self.values.drop(ROW).schema

    @property
    def needs(self) -> Sequence[str]:
        return self.keys.columns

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
        keys = self.keys.of(frame)
        return keys.join(self._first(tuple(names)), keys.columns, "left", maintain_order="left")

    def last_date(self, position: int) -> str:
        """The latest date in a key of the second table, among rows that have a value; or ""."""
        if position not in self._last_dates:
            dates = self.index[str(position)]
            blanks = (is_missing(as_text(self.values[name])) for name in self.schema)
            known = (
                dates.str.contains(SPELLED_TIME)
                & pl.select(~pl.all_horizontal(True, *blanks))[:, 0]
            )
            self._last_dates[position] = str(dates.filter(known).max() or "")
        return self._last_dates[position]

    def after_last_date(self, position: int) -> pl.Expr:
        """Of a frame of keys: the rows whose outcome is not due yet."""
        date, last = pl.col(str(position)), self.last_date(position)
        return (
            date.str.contains(SPELLED_TIME) & (date > pl.lit(last or None, pl.String))
        ).fill_null(False)

    def told(self, key: Sequence[str | None]) -> str:
        pairs = zip(self.needs, key, strict=False)
        return ", ".join(f"{name} {quoted([value or ''])}" for name, value in pairs)

    @cached_property
    def _keys_repeat(self) -> bool:
        return self.index.n_unique() < self.index.height

    def _first(self, names: tuple[str, ...]) -> pl.DataFrame:
        rows = self.index.with_row_index(JOINED_ROW)
        if not self._keys_repeat:
            return rows.with_columns(pl.lit(None, pl.UInt32).alias(_RIVAL))
        if names not in self._firsts:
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
