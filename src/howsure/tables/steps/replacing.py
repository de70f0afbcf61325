"""Put new numbers in some of a table's cells, and leave every other cell as it is stored."""

from collections.abc import Callable, Sequence

import polars as pl

from howsure.tables.column import as_text, holds_text

_NEW = "\0new "  # starts the name under which a column's new numbers stand beside it


def beside_the_old(
    new_values: Callable[[pl.DataFrame], pl.DataFrame], typed: pl.DataFrame
) -> pl.DataFrame:
    return pl.DataFrame([column.alias(_NEW + column.name) for column in new_values(typed)])


def in_place(kept: Sequence[str], decimal_comma: bool, frame: pl.DataFrame) -> pl.DataFrame:
    """The `kept` columns, each with the new numbers that stand beside it."""
    columns = {column.name: column for column in frame}
    for name in kept:
        if _NEW + name in columns:
            columns[name] = _merged(columns[name], columns[_NEW + name], decimal_comma)
    return pl.DataFrame({name: columns[name] for name in kept})


def _merged(old: pl.Series, new: pl.Series, decimal_comma: bool) -> pl.Series:
    """`new` where it is not null. Text and Float32 keep their type, and the rest is Float64."""
    old, new = old.alias(""), new.alias("")
    if holds_text(old.dtype):
        old, new = as_text(old), new.cast(pl.String)
        if decimal_comma:
            new = new.str.replace(".", ",", literal=True)
    elif old.dtype == pl.Float32:
        new = new.cast(pl.Float32)
    else:
        old = old.cast(pl.Float64)
    return new.fill_null(old)
