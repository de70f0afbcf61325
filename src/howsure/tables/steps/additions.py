"""Columns that a table's rows do not hold: from their files' paths, or from a second table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Protocol

import polars as pl

from howsure.common.text import quoted
from howsure.errors import InputError
from howsure.tables.batches import ROW
from howsure.tables.column import FILE_SHIFT, JOINED_ROW, Locator, StoredColumn, as_text, plain
from howsure.tables.parsing.labels import canonical_labels, read_labels
from howsure.tables.parsing.numbers import is_missing
from howsure.tables.parsing.times import order_signs, parse_instants, read_instants

_CONFLICT = "conflict"  # the column of a second row that has the same key and another value
_MOST_CACHED_KEYS = 256  # more distinct keys seldom recur as a set, and would only fill the cache
SPELLED_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}( [0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?)?$"


class Addition(Protocol):
    """Adds the columns of `schema` to each batch, given the table's columns that it `needs`."""

    @property
    def schema(self) -> Mapping[str, pl.DataType]: ...

    @property
    def needs(self) -> Sequence[str]: ...

    def add(self, names: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
        """The batch, which holds what it `needs`, with these of its columns."""


@dataclass(frozen=True, eq=False)
class ByFile:
    """Columns that are constant within a file. `values` has a row for each file."""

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
            column = StoredColumn(name, plain(frame[name]), frame[ROW], self.locate)
            as_written = column.values.dtype == pl.String
            if len(orders) > 1 and as_written and order_signs(column.values.unique()):
                read_instants(column, orders)  # refuses dates that the orders read differently
            keys[str(position)] = self._spelled(column, orders)
        return pl.DataFrame(keys)

    def _spelled(self, column: StoredColumn, orders: tuple[str, ...]) -> pl.Series:
        values = column.values
        if values.dtype == pl.String and len(seen := values.unique()) <= _MOST_CACHED_KEYS:
            # Many small files repeat a few keys, and spelling has a cost for each call.
            seen = seen.sort()
            return values.replace(seen, _cached_keys(tuple(seen), orders, self.blanks))
        return _keys(read_labels(column), orders, self.blanks)


@lru_cache(maxsize=1024)
def _cached_keys(texts: tuple[str | None, ...], orders: tuple[str, ...], blanks: bool) -> pl.Series:
    return _keys(canonical_labels(pl.Series(texts, dtype=pl.String)), orders, blanks)


def _keys(labels: pl.Series, orders: Sequence[str], blanks: bool) -> pl.Series:
    if orders and len(text := labels.filter(~labels.str.contains(SPELLED_TIME)).unique()):
        labels = labels.replace(
            text, canonical_labels(parse_instants(text, orders[0])).fill_null(text)
        )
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
    _first_rows_by_names: dict[tuple[str, ...], pl.DataFrame] = field(default_factory=dict)
    _last_dates: dict[int, str] = field(default_factory=dict)

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        return self.values.drop(ROW).schema

    @property
    def needs(self) -> Sequence[str]:
        return self.keys.columns

    def add(self, names: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
        matches = self.matches(frame, names)
        if (conflicts := matches.drop_nulls(_CONFLICT)).height:
            *key, first, other = conflicts.row(0)
            pair = self.values[[first, other]]
            name = next(
                name for name in names if canonical_labels(plain(pair[name])).n_unique() > 1
            )
            raise InputError(
                f"For {self.key_text(key)}, --truth has two values of {name!r}, in "
                f"{self.locate(pair[ROW].to_list())}. Remove one, or join --on columns that tell "
                "them apart."
            )
        positions = matches[JOINED_ROW]
        rows = self.values[ROW].gather(positions).alias(JOINED_ROW)
        return frame.hstack([*(self.values[name].gather(positions) for name in names), rows])

    def matches(self, frame: pl.DataFrame, names: Sequence[str] = ()) -> pl.DataFrame:
        """Each row's key, its match's position, and that of another which differs in `names`."""
        keys = self.keys.of(frame)
        return keys.join(
            self._first_rows(tuple(names)), keys.columns, "left", maintain_order="left"
        )

    def last_date(self, position: int) -> str:
        """The latest date in a key of the second table, among rows that have a value; or ""."""
        if position not in self._last_dates:
            dates = self.index[str(position)]
            blanks = (is_missing(as_text(self.values[name])) for name in self.schema)
            has_value = pl.select(~pl.all_horizontal(True, *blanks)).to_series()
            known = dates.str.contains(SPELLED_TIME) & has_value
            self._last_dates[position] = str(dates.filter(known).max() or "")
        return self._last_dates[position]

    def after_last_date(self, position: int) -> pl.Expr:
        """Of a frame of keys: the rows whose outcome is not due yet."""
        date, last = pl.col(str(position)), self.last_date(position)
        later = date > pl.lit(last or None, pl.String)
        return (date.str.contains(SPELLED_TIME) & later).fill_null(False)

    def key_text(self, key: Sequence[str | None]) -> str:
        """A key as it stands in a message."""
        pairs = zip(self.needs, key, strict=False)
        return ", ".join(f"{name} {quoted([value or ''])}" for name, value in pairs)

    @cached_property
    def _keys_repeat(self) -> bool:
        return self.index.n_unique() < self.index.height

    def _first_rows(self, names: tuple[str, ...]) -> pl.DataFrame:
        """Each key of the second table, its first row, and a row that conflicts in `names`."""
        rows = self.index.with_row_index(JOINED_ROW)
        if not self._keys_repeat:
            return rows.with_columns(pl.lit(None, pl.UInt32).alias(_CONFLICT))
        if names not in self._first_rows_by_names:
            value_labels = [
                canonical_labels(plain(self.values[name])).alias(f"value {position}")
                for position, name in enumerate(names)
                if not self.values[name].dtype.is_nested()
            ]
            rows = rows.filter(
                self.index.hstack(value_labels).select(_IS_FIRST_DISTINCT).to_series()
            )
            row = pl.col(JOINED_ROW)
            self._first_rows_by_names[names] = rows.group_by(self.index.columns).agg(
                row.min(), pl.when(pl.len() > 1).then(row.max()).alias(_CONFLICT)
            )
        return self._first_rows_by_names[names]


_IS_FIRST_DISTINCT = pl.struct(pl.all()).is_first_distinct()
