"""Types for the columns of a text file that is written to a form with types."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import polars as pl

from howsure.errors import InputError
from howsure.tables.batches import Batches
from howsure.tables.column import Column
from howsure.tables.column_types import ColumnType, Event, Number, Time
from howsure.tables.conversion import Converter
from howsure.tables.times import INSTANT

Restorers = Mapping[str, Callable[[pl.DataFrame], pl.Series]]
_Reader = Callable[[Converter, Column], pl.Series | None]

# A float would lose the sign of a percentage, the zeros of a code or the end of a long number.
_MORE_THAN_A_NUMBER = r"%|^\s*-?0[0-9]|^\s*-?[0-9]{16}"
# And a time its nanoseconds, or the offset that shows its local hour.
_MORE_THAN_AN_INSTANT = r"[.,][0-9]{6}0*[1-9]|:[0-9]{2}[^-+]*[-+][0:]*[1-9]"


def restoring(
    converter: Converter, cells: Iterable[ColumnType], stored: Batches[pl.DataFrame]
) -> Restorers:
    """For each column, the first of its readers that loses nothing on any row."""
    readers: dict[str, tuple[_Reader, ...]] = {}
    for cell in cells:
        readers.setdefault(cell.column, _READERS.get(type(cell), (_whole, _truths)))
    failed = set(stored.total(partial(_failures, converter, readers)))
    return {
        name: partial(_restored, converter, name, reader)
        for name, options in readers.items()
        for reader in [each for each in options if (name, each) not in failed][:1]
    }


def _failures(
    converter: Converter, readers: Mapping[str, tuple[_Reader, ...]], frame: pl.DataFrame
) -> list[tuple[str, _Reader]]:
    def fails(name: str, reader: _Reader) -> bool:
        try:
            return reader(converter, converter.column(frame, name)) is None
        except InputError:
            return True

    return [(name, each) for name in readers for each in readers[name] if fails(name, each)]


def _restored(converter: Converter, name: str, reader: _Reader, frame: pl.DataFrame) -> pl.Series:
    values = reader(converter, converter.column(frame, name))
    assert values is not None
    return values


def _whole(converter: Converter, column: Column) -> pl.Series | None:
    whole = column.values.cast(pl.Int64, strict=False)
    return whole if whole.cast(pl.String).eq_missing(column.values).all() else None


def _truths(converter: Converter, column: Column) -> pl.Series | None:
    words = column.values.str.to_lowercase()
    return words == "true" if words.is_in(["true", "false"]).all() else None


def _floats(converter: Converter, column: Column) -> pl.Series | None:
    lossy = column.values.str.contains(_MORE_THAN_A_NUMBER).any()
    return None if lossy else converter.read(Number(column.name), column)


def _instants(converter: Converter, column: Column) -> pl.Series | None:
    if column.values.str.contains(_MORE_THAN_AN_INSTANT).any():
        return None
    times = converter.read(Time(column.name), column)
    return times if times.dtype == INSTANT else None


def _dates(converter: Converter, column: Column) -> pl.Series | None:
    times = _instants(converter, column)
    return None if times is None or (times != times.dt.truncate("1d")).any() else times.dt.date()


_READERS: dict[type, tuple[_Reader, ...]] = {
    Number: (_floats, _whole),
    Event: (_whole, _floats, _truths),
    Time: (_dates, _instants, _whole, _floats),
}
