"""Parquet and Arrow files, read a run of rows at a time.

A time whose zone is an offset, such as +05:30, is read as the same instant in UTC. Opening such a
file sets POLARS_IGNORE_TIMEZONE_PARSE_ERROR in the process. INT96 times outside the years 1677 to
2262 are refused, if their column is used or copied.
"""

import base64
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import polars as pl

from howsure.errors import InputError
from howsure.tables import batches
from howsure.tables.batches import ROW, batch_rows
from howsure.tables.column import FILE_SHIFT
from howsure.tables.formats.content import Constants, File
from howsure.tables.formats.frames import from_polars
from howsure.tables.source import Loader, Source, check_names, numbered, numbered_by_file, reading

# Each thread holds a read's rows. Shorter reads decode part of a large row group again and again.
_BATCHES_PER_READ = 2
_LARGE_FILE_ROWS = 2**22  # a smaller file is read a batch at a time, which keeps more threads busy
# As Arrow's schema stores a zone such as +05:30. Polars knows only those of whole hours.
_OFFSET_ZONE = re.compile(rb"[\5\6]\0\0\0[-+][0-9]{2}:?[0-9]{2}\0")
_SCHEMA_BYTES = _SMALL_BYTES = 2**20
_MOST_SIBLINGS = 500  # a Dask task is sent the paths of them all


def open_parquet(file: File) -> Source:
    source = _Columnar(
        _scan_parquet, file.path or file.read(), file.name, "Parquet", file.constants
    )
    if file.path and file.content.size <= _SMALL_BYTES:
        source.join_siblings(file.earlier)
    return source


def open_arrow(file: File) -> Source:
    return _Columnar(_scan_arrow, file.path or file.read(), file.name, "Arrow", file.constants)


def open_arrow_stream(file: File) -> Source:
    return _Columnar(_scan_arrow_stream, file.read(), file.name, "Arrow", file.constants)


def _scan_parquet(location: str | bytes | list[str], **options: Any) -> pl.LazyFrame:
    return pl.scan_parquet(location, glob=False, hive_partitioning=False, **options)


def _scan_arrow(location: str | bytes) -> pl.LazyFrame:
    return pl.scan_ipc(location, glob=False, hive_partitioning=False)


def _scan_arrow_stream(location: str | bytes) -> pl.LazyFrame:
    return pl.read_ipc_stream(location).lazy()


@dataclass(frozen=True)
class _Scan:
    """All that a Dask worker needs to open the file."""

    scan: Callable[[str | bytes], pl.LazyFrame]
    location: str | bytes
    name: str
    form: str
    constants: Constants
    first_row: int
    offset_zones: bool

    def open(self) -> pl.LazyFrame:
        if not self.offset_zones:
            return self.scan(self.location)
        # Polars has no other switch for this, and without it panics on opening the file.
        os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
        lazy = self.scan(self.location)
        dtypes = lazy.collect_schema().dtypes()
        return lazy.select(
            pl.nth(position).cast(_offsets_as_utc(dtype)) for position, dtype in enumerate(dtypes)
        )

    def _check_not_clamped(self, times: pl.Series) -> None:
        if self.scan is _scan_parquet and _may_be_clamped(times):
            coarse = {times.name: pl.Datetime("us")}
            with suppress(pl.exceptions.SchemaError):  # they are true nanoseconds
                pl.scan_parquet(
                    self.location, glob=False, schema=coarse, extra_columns="ignore"
                ).head(1).collect()
                raise InputError(
                    f"Column {times.name!r} of {self.name} holds INT96 times outside the years "
                    "1677 to 2262, which cannot be read. Save it as timestamps in microseconds; "
                    "in Spark, set spark.sql.parquet.outputTimestampType to TIMESTAMP_MICROS."
                )

    def load(self, positions: Mapping[str, int | None], start: int, count: int) -> pl.DataFrame:
        """`count` rows from `start`. A column with no position is a constant of the partition."""
        stored = [position for position in positions.values() if position is not None]
        with reading(self.name, self.form):
            frame = self.open().slice(start, count).select(pl.nth(stored)).collect()
            for column in frame:
                self._check_not_clamped(column)
            columns = {
                name: frame[name]
                if position is not None
                else pl.repeat(self.constants[name], count, dtype=pl.String, eager=True)
                for name, position in positions.items()
            }
            return pl.DataFrame(columns | {ROW: numbered(start + self.first_row, count)})


def _may_be_clamped(values: pl.Series) -> bool:
    """Polars reads Parquet's INT96 as nanoseconds, and clamps what does not fit."""
    ends = [2**63 - 1, -(2**63)]
    return values.dtype == pl.Datetime("ns") and values.alias("").to_physical().is_in(ends).any()


@dataclass(eq=False)
class _Siblings:
    """Small Parquet files with the same columns, whose rows are counted in one scan."""

    stored: pl.Schema
    paths: list[str] = field(default_factory=list)

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each file's row count. An empty file is left out, and all are if one is damaged."""
        if len(self.paths) > 1:
            with suppress(InputError), reading("", "Parquet"):
                scan = _scan_parquet(self.paths, include_file_paths=ROW)
                return dict(scan.group_by(ROW).len().collect().rows())
        return {}


class _Columnar(Source):
    """`location` is a file's path, or its bytes."""

    def __init__(
        self,
        scan: Callable[[str | bytes], pl.LazyFrame],
        location: str | bytes,
        name: str,
        form: str,
        constants: Constants,
        first_row: int = 1,
    ) -> None:
        self.name = name
        self.on_disk = self.shareable = isinstance(location, str)
        with reading(name, form, ValueError):
            offset_zones = bool(_OFFSET_ZONE.search(_arrow_schema(location, scan is _scan_parquet)))
            self._scan = _Scan(scan, location, name, form, constants, first_row, offset_zones)
            self._stored = stored = self._scan.open().collect_schema()
            check_names(stored.names(), name)
        self._positions = {column: position for position, column in enumerate(stored)}
        self.schema = dict(stored) | {key: pl.String() for key in constants if key not in stored}
        self._siblings: _Siblings | None = None

    def join_siblings(self, earlier: Source | None) -> None:
        """Be read with the file before, if that has the same columns."""
        if not self._scan.offset_zones:
            siblings = earlier._siblings if isinstance(earlier, _Columnar) else None
            if (
                not siblings
                or siblings.stored != self._stored
                or len(siblings.paths) >= _MOST_SIBLINGS
            ):
                siblings = _Siblings(self._stored)
            siblings.paths.append(str(self._scan.location))
            self._siblings = siblings

    @property
    def scan_group(self) -> Hashable:
        return self._siblings

    @cached_property
    def rows(self) -> int:
        if self._siblings and (count := self._siblings.rows.get(str(self._scan.location))):
            return count
        with reading(self.name, self._scan.form, ValueError):
            return int(self._scan.open().select(pl.len()).collect().item())

    def may_have_nulls(self, column: str) -> bool:
        """Parquet counts them in each row group, and Polars skips the groups that have none."""
        if self._scan.scan is not _scan_parquet or self._siblings:
            return True
        with reading(self.name, self._scan.form, ValueError):
            values = self._scan.open().select(pl.nth(self._positions[column]).alias("value"))
            return not values.filter(pl.col("value").is_null()).head(1).collect().is_empty()

    def read_together(self, group: Sequence[Self], columns: Sequence[str]) -> pl.DataFrame | None:
        counts = [source.rows for source in group]
        rows = numbered_by_file([self._scan.first_row] * len(group), counts)
        stored = [self._positions[name] for name in columns if name in self._positions]
        # After an error each file is read alone, so that the message names the one at fault.
        with suppress(InputError), reading(self.name, "Parquet"):
            scan = _scan_parquet([str(source._scan.location) for source in group])
            frame = scan.select(pl.nth(stored)).collect() if stored else pl.DataFrame()
            if any(map(_may_be_clamped, frame)):
                return None
            files = rows // (1 << FILE_SHIFT)
            loaded = {}
            for name in columns:
                if name in self._positions:
                    loaded[name] = frame[name]
                else:
                    constants = [source._scan.constants[name] for source in group]
                    loaded[name] = pl.Series(constants, dtype=pl.String)[files]
            return pl.DataFrame(loaded | {ROW: rows})
        return None

    def loaders(self, columns: Sequence[str]) -> list[Loader]:
        positions = {name: self._positions.get(name) for name in columns}
        step = batch_rows(len(columns))
        if self.rows > _LARGE_FILE_ROWS:
            step *= _BATCHES_PER_READ
        return [
            partial(self._scan.load, positions, start, min(step, self.rows - start))
            for start in range(0, self.rows, step)
        ]


def _arrow_schema(location: str | bytes, parquet: bool) -> bytes:
    if parquet:
        return base64.b64decode(pl.read_parquet_metadata(location).get("ARROW:schema", ""))
    if isinstance(location, bytes):
        return location[:_SCHEMA_BYTES]
    with open(location, "rb") as file:
        return file.read(_SCHEMA_BYTES)


def _offsets_as_utc(dtype: Any) -> Any:
    if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
        return pl.Datetime(dtype.time_unit, "UTC")
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _offsets_as_utc(field.dtype) for field in dtype.fields})
    return pl.List(_offsets_as_utc(dtype.inner)) if isinstance(dtype, pl.List) else dtype


def from_lazy(query: pl.LazyFrame) -> Source:
    """Run the query once, since it need not give the same rows twice: into memory if it fits."""
    with reading("the LazyFrame", "a table"):
        most = batches.STREAM_PAST_VALUES // max(1, len(query.collect_schema()))
        start = query.head(most + 1).collect(engine="streaming")
        if start.height <= most:
            return from_polars(start)
        del start
        copy = _TemporaryParquet()
        query.sink_parquet(copy, row_group_size=batches.BATCH_ROWS)
    source = _Columnar(_scan_parquet, copy, "the LazyFrame", "a table", {}, first_row=0)
    source.shareable = False
    return source


class _TemporaryParquet(str):
    """A path whose file lasts as long as anything holds the path."""

    def __new__(cls) -> "_TemporaryParquet":
        folder = tempfile.mkdtemp(prefix="howsure-")
        path = super().__new__(cls, os.path.join(folder, "rows.parquet"))
        weakref.finalize(path, shutil.rmtree, folder, ignore_errors=True)
        return path
