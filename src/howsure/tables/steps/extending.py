"""Add columns to a table, whose own columns change type only where no value is lost."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import polars as pl

from howsure.common.text import quoted
from howsure.errors import InputError
from howsure.tables.batches import Batches
from howsure.tables.column import JOINED_ROW, StoredColumn
from howsure.tables.parsing.numbers import floats_would_lose_text
from howsure.tables.parsing.times import INSTANT
from howsure.tables.steps.column_types import ColumnType, Converter, Indicator, Number, Time

# For a column of a text file: the function that gives its typed values from a stored batch.
Restorers = Mapping[str, Callable[[pl.DataFrame], pl.Series]]
# Gives a column's typed values, or None if that would lose something.
_Reader = Callable[[Converter, StoredColumn], pl.Series | None]

# A time would lose its nanoseconds, or the offset that shows its local hour.
_NANOSECONDS_OR_OFFSET = r"[.,][0-9]{6}0*[1-9]|:[0-9]{2}[^-+]*[-+][0:]*[1-9]"


def extended(
    typed: Callable[[pl.DataFrame], pl.DataFrame],
    add: Callable[[pl.DataFrame], pl.DataFrame],
    restored: Restorers,
    types: Mapping[str, pl.DataType],
    table_name: str,
    frame: pl.DataFrame,
) -> pl.DataFrame:
    """A batch's own columns, in the types that they are to have, and then the new ones."""
    added = {column.name: column for column in add(typed(frame))}
    columns = {column.name: column for column in frame.get_columns()[:-1]}
    columns.pop(JOINED_ROW, None)
    if taken := [name for name in added if name in columns]:
        raise InputError(
            f"The new column {quoted(taken)} would overwrite one in {table_name}. "
            "Rename or remove the old one."
        )
    for name, dtype in types.items():
        if (common := _without_loss(columns[name].alias(""), dtype)) is None:
            raise InputError(
                f"Column {name!r} has types in {table_name} that do not fit in one table. "
                "Give the files one at a time."
            )
        columns[name] = common
    columns |= {name: restore(frame) for name, restore in restored.items()}
    return pl.DataFrame(columns | added)


def _without_loss(values: pl.Series, dtype: pl.DataType) -> pl.Series | None:
    try:
        cast = values.cast(dtype)
        may_round = dtype != pl.String and (values.dtype.is_numeric() or values.dtype.is_temporal())
        return None if may_round and not cast.cast(values.dtype).equals(values) else cast
    except pl.exceptions.PolarsError:
        return None


def common_type(dtypes: Iterable[pl.DataType]) -> pl.DataType:
    """A type that holds all those in which the files store a column."""
    empties = [pl.DataFrame(schema={"values": dtype}) for dtype in dtypes]
    try:
        return pl.concat(empties, how="vertical_relaxed").dtypes[0]
    except pl.exceptions.PolarsError:
        return pl.String()


def restorers(
    converter: Converter, column_types: Iterable[ColumnType], stored: Batches[pl.DataFrame]
) -> Restorers:
    """Types for a text file's columns: for each, the first reader that loses nothing on any row."""
    readers: dict[str, tuple[_Reader, ...]] = {}
    for column_type in column_types:
        readers.setdefault(
            column_type.column, _READERS.get(type(column_type), (_integers, _booleans))
        )
    failed = set(stored.total(partial(_failures, converter, readers)))
    chosen = {}
    for name, candidates in readers.items():
        if lossless := [reader for reader in candidates if (name, reader) not in failed]:
            chosen[name] = partial(_restored, converter, name, lossless[0])
    return chosen


def _failures(
    converter: Converter, readers: Mapping[str, tuple[_Reader, ...]], frame: pl.DataFrame
) -> list[tuple[str, _Reader]]:
    def fails(name: str, reader: _Reader) -> bool:
        try:
            return reader(converter, converter.column(frame, name)) is None
        except InputError:
            return True

    return [(name, reader) for name in readers for reader in readers[name] if fails(name, reader)]


def _restored(converter: Converter, name: str, reader: _Reader, frame: pl.DataFrame) -> pl.Series:
    values = reader(converter, converter.column(frame, name))
    assert values is not None
    return values


def _integers(converter: Converter, column: StoredColumn) -> pl.Series | None:
    whole = column.values.cast(pl.Int64, strict=False)
    return whole if whole.cast(pl.String).eq_missing(column.values).all() else None


def _booleans(converter: Converter, column: StoredColumn) -> pl.Series | None:
    words = column.values.str.to_lowercase()
    return words == "true" if words.is_in(["true", "false"]).all() else None


def _floats(converter: Converter, column: StoredColumn) -> pl.Series | None:
    lossy = floats_would_lose_text(column.values)
    return None if lossy else converter.read(Number(column.name), column)


def _instants(converter: Converter, column: StoredColumn) -> pl.Series | None:
    if column.values.str.contains(_NANOSECONDS_OR_OFFSET).any():
        return None
    times = converter.read(Time(column.name), column)
    return times if times.dtype == INSTANT else None


def _dates(converter: Converter, column: StoredColumn) -> pl.Series | None:
    times = _instants(converter, column)
    return None if times is None or (times != times.dt.truncate("1d")).any() else times.dt.date()


_READERS: dict[type, tuple[_Reader, ...]] = {
    Number: (_floats, _integers),
    Indicator: (_integers, _floats, _booleans),
    Time: (_dates, _instants, _integers, _floats),
}
