"""Frames and dicts of columns, in and out. Nothing here imports pandas or needs pyarrow.

The named levels of a pandas index count as columns. A Period or an Interval is a label, such as
2024Q1 or (0, 1]. Periods of business days, or under a second, are refused.
"""

import datetime
import numbers
import re
from collections.abc import Callable, Mapping, Sequence, Set
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from howsure.errors import InputError
from howsure.tables.batches import ROW
from howsure.tables.column import PARTITION_SHIFT
from howsure.tables.parsing.labels import SPARE_ZEROS, canonical_labels
from howsure.tables.parsing.numbers import MixedColumns, disambiguated
from howsure.tables.parsing.timedeltas import from_timedeltas
from howsure.tables.source import InMemorySource, ReadOptions, Source, check_names, numbered
from howsure.validation.arrays import untracked
from howsure.validation.netcdf import from_cftime, is_cftime

# Given a column's text and a mask of the stored numbers in it, writes them to keep their values.
_Spell = Callable[[pl.Series, pl.Series], pl.Series]


def is_from(data: object, library: str) -> bool:
    return any(base.__module__.partition(".")[0] == library for base in type(data).__mro__)


def from_polars(frame: pl.DataFrame, unsettled: Set[str] = frozenset()) -> Source:
    check_names(frame.columns, "the frame")
    return InMemorySource(
        frame.schema, frame.clone().get_column, numbered(0, frame.height), unsettled=unsettled
    )


def from_pandas(frame: Any, options: ReadOptions) -> Source:
    positions, mixed = _pandas_positions(frame), MixedColumns(options.decimal)
    return InMemorySource(
        _pandas_schema(frame),
        lambda name: _from_pandas(
            _pandas_column(frame, positions[name]), partial(mixed.spell, name)
        ),
        numbered(0, len(frame)),
        unsettled=mixed.unsettled,
    )


def from_mapping(columns: Mapping[Any, Any], options: ReadOptions) -> Source:
    check_names([str(name) for name in columns], "the dict")
    indexed = [
        (str(name), values.index)
        for name, values in columns.items()
        if is_from(values, "pandas") and hasattr(values, "index")
    ]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise InputError(
                f"The Series {indexed[0][0]!r} and {name!r} have different indexes, so their rows "
                "may not match. Put them in one DataFrame, or pass arrays."
            )
    mixed = MixedColumns(options.decimal)
    series = {
        str(name): series_of(str(name), values, partial(mixed.spell, str(name)))
        for name, values in columns.items()
    }
    lengths = {len(values): name for name, values in series.items()}
    if len(lengths) > 1:
        sizes = ", ".join(f"{name!r} has {length:,}" for length, name in lengths.items())
        raise InputError(f"Every column needs the same number of rows, but {sizes}.")
    return from_polars(pl.DataFrame(series), mixed.unsettled)


def _pandas_positions(frame: Any) -> dict[str, int]:
    """Each column's position. The named levels of the index count too, from -1 down."""
    names = [str(name) for name in frame.columns]
    check_names(names, "the frame")
    positions = {name: position for position, name in enumerate(names)}
    for level, name in enumerate(frame.index.names):
        if name is not None:
            positions.setdefault(str(name), -1 - level)
    return positions


def _pandas_schema(frame: Any) -> dict[str, pl.DataType]:
    """Rough types, found without reading a row: String stands for "may be anything"."""
    kinds: dict[str, pl.DataType] = dict.fromkeys("fiu", pl.Float64())
    kinds |= {"b": pl.Boolean(), "M": pl.Datetime("us")}
    dtypes = list(frame.dtypes)
    schema = {}
    for name, position in _pandas_positions(frame).items():
        dtype = dtypes[position] if position >= 0 else _pandas_column(frame, position).dtype
        dtype = dtype.subtype if _is_sparse(dtype) else dtype
        is_float32 = dtype.kind == "f" and getattr(dtype, "itemsize", None) == 4
        schema[name] = pl.Float32() if is_float32 else kinds.get(dtype.kind, pl.String())
        if dtype.name == "category":
            schema[name] = pl.Categorical()
    return schema


def load_partition(columns: Sequence[str], number: int, frame: Any) -> pl.DataFrame:
    positions = _pandas_positions(frame)
    loaded = {name: _from_pandas(_pandas_column(frame, positions[name])) for name in columns}
    return pl.DataFrame(loaded | {ROW: numbered(number << PARTITION_SHIFT, len(frame))})


def with_added(frame: Any, added: pl.DataFrame) -> Any:
    """A copy of a pandas frame with these columns: in place of those so named, or at its end."""
    result, labels = frame.copy(deep=False), {str(label): label for label in frame.columns}
    for column in added:
        if column.name in frame.index.names and column.name not in labels:
            raise InputError(f"{column.name!r} is in the frame's index. Call reset_index() first.")
        nested = column.dtype.is_nested()
        values = np.fromiter(column.to_list(), object) if nested else column.to_numpy(writable=True)
        result[labels.get(column.name, column.name)] = values
    return result


def from_objects(values: Sequence[Any], spell: _Spell = disambiguated) -> pl.Series:
    """Python values as a typed column if they are all of one type, else as text."""
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        try:
            return pl.Series(values, dtype=pl.String)
        except (UnicodeError, TypeError):
            return pl.Series([_as_text(value) for value in values], dtype=pl.String)
    if all(map(is_cftime, values)):
        return _from_array(from_cftime(np.array(values)))
    plain = [value.item() if isinstance(value, np.number | np.bool_) else value for value in values]
    types = set(map(type, plain)) - {type(None)}
    if types in ({bool}, {float}, {bytes}, {datetime.date}):
        return pl.Series(plain)
    if types <= {int, float}:
        largest = max((abs(value) for value in plain if type(value) is int), default=0)
        if largest < (2**63 if types == {int} else 2**53):
            return pl.Series(plain, dtype=pl.Int64 if types == {int} else pl.Float64, strict=False)
    if all(issubclass(value_type, datetime.datetime) for value_type in types):
        times = [value if value == value else None for value in plain]  # NaT is a datetime
        zoned = {value.tzinfo is not None for value in times if value}
        if zoned == {True}:
            return pl.Series([value and value.astimezone(datetime.UTC) for value in times])
        if types == {datetime.datetime} and zoned == {False}:
            return pl.Series(times)
    text = pl.Series([_as_text(value) for value in plain], dtype=pl.String)
    if number_types := types & {int, float, Decimal}:
        numeric = pl.Series([type(value) in number_types for value in plain]) & text.is_not_null()
        return spell(text, numeric) if numeric.any() else text
    return text


def _as_text(value: object) -> str | None:
    missing = type(value).__name__ in ("NoneType", "NAType", "NaTType")
    if missing or (isinstance(value, numbers.Real) and value != value):
        return None
    if isinstance(value, Decimal):  # as a column of that type is spelled
        value = re.sub(SPARE_ZEROS, r"\1", f"{value:f}")
    return str(value).encode(errors="backslashreplace").decode()


def _pandas_column(frame: Any, position: int) -> Any:
    return frame.iloc[:, position] if position >= 0 else frame.index.get_level_values(-1 - position)


def _is_sparse(dtype: Any) -> bool:
    return hasattr(dtype, "fill_value") and hasattr(dtype, "subtype")


def _from_pandas(column: Any, spell: _Spell = disambiguated) -> pl.Series:
    dtype = column.dtype
    if _is_sparse(dtype):
        return _from_array(np.asarray(column.array), spell)
    if dtype.kind == "M" and hasattr(dtype, "pyarrow_dtype"):
        instants = _from_array(column.array.__arrow_array__().to_numpy())
        zoned = getattr(dtype.pyarrow_dtype, "tz", None)
        return instants.dt.replace_time_zone("UTC") if zoned else instants
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_array(column.to_numpy())
    if getattr(dtype, "tz", None) is not None:
        instants = _from_array(column.array.tz_convert("UTC").tz_localize(None).to_numpy())
        return instants.dt.replace_time_zone("UTC")
    if dtype.kind in "fiub" and hasattr(dtype, "numpy_dtype"):
        filled = column.to_numpy(dtype=dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _with_nulls(_from_array(filled), np.asarray(column.isna()))
    try:
        codes, distinct = column.factorize()
    except (TypeError, NotImplementedError):  # lists and other values that have no hash
        return from_objects(list(column), spell)
    return from_objects(distinct.tolist(), spell).gather(_with_nulls(pl.Series(codes), codes < 0))


def series_of(name: str, values: Any, spell: _Spell = disambiguated) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if is_from(values, "pandas") and values.ndim == 1:
        if values.dtype.name == "category":
            labels = _from_pandas(values, spell)
            return (labels if labels.dtype == pl.String else canonical_labels(labels)).cast(
                pl.Categorical
            )
        if hasattr(values, "array"):
            return _from_pandas(values, spell)
    if isinstance(values, list | tuple | range):
        return from_objects(list(values), spell)
    array = np.asanyarray(untracked(values))
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(
            f"Column {name!r} must hold one value for each row, but its shape is {array.shape}."
        )
    series = _from_array(np.asarray(array).reshape(-1), spell)
    if isinstance(array, np.ma.MaskedArray):
        return _with_nulls(series, np.ma.getmaskarray(array).reshape(-1))
    return series


def _from_array(array: np.ndarray[Any, Any], spell: _Spell = disambiguated) -> pl.Series:
    kind = array.dtype.kind
    if kind == "M":
        return pl.Series(array.astype("datetime64[us]"))
    if kind == "m":
        return from_timedeltas(array)
    if kind == "f" and array.itemsize > 8:
        return pl.Series(array.astype(np.float64))
    if kind in "fiub":
        return pl.Series(array.astype(array.dtype.newbyteorder("="), copy=False))
    return from_objects(array.astype(str).tolist() if kind == "S" else array.tolist(), spell)


def _with_nulls(series: pl.Series, missing: np.ndarray[Any, Any]) -> pl.Series:
    return series.set(pl.Series(missing), None) if missing.any() else series
