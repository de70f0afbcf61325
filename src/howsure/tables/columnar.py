"""Parquet and Arrow files, read a run of rows at a time."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from howsure.tables import parts
from howsure.tables.frames import from_polars
from howsure.tables.origin import Loader, Origin, check_names, numbered, reading
from howsure.tables.parts import ROW, part_rows

# Writers often put a million rows in a row group, and a read of less decodes it all the same.
_PARTS_PER_READ = 4


def scan_parquet(source: str | bytes) -> pl.LazyFrame:
    return pl.scan_parquet(source, glob=False, hive_partitioning=False)


def scan_arrow(source: str | bytes) -> pl.LazyFrame:
    return pl.scan_ipc(source, glob=False, hive_partitioning=False)


def scan_arrow_stream(source: str | bytes) -> pl.LazyFrame:
    return pl.read_ipc_stream(source).lazy()


@dataclass(frozen=True)
class _Scan:
    """All that a Dask worker needs to open the file."""

    scan: Callable[[str | bytes], pl.LazyFrame]
    source: str | bytes
    name: str
    form: str
    constants: Mapping[str, str | None]
    first_row: int

    def load(self, places: Mapping[str, int | None], start: int, count: int) -> pl.DataFrame:
        stored = [place for place in places.values() if place is not None]
        with reading(self.name, self.form):
            frame = self.scan(self.source).slice(start, count).select(pl.nth(stored)).collect()
            columns = {
                name: frame[name]
                if place is not None
                else pl.repeat(self.constants[name], count, dtype=pl.String, eager=True)
                for name, place in places.items()
            }
            return pl.DataFrame(columns | {ROW: numbered(start + self.first_row, count)})


class Columnar(Origin):
    """`constants` are the columns that a partitioned folder keeps in its subfolders' names."""

    def __init__(
        self,
        scan: Callable[[str | bytes], pl.LazyFrame],
        source: str | bytes,
        name: str,
        form: str,
        constants: Mapping[str, str | None],
        first_row: int = 1,
    ) -> None:
        self.name = name
        self.on_disk = self.shareable = isinstance(source, str)
        self._scan = _Scan(scan, source, name, form, constants, first_row)
        with reading(name, form):
            lazy = scan(source)
            stored = lazy.collect_schema()
            check_names(stored.names(), name)
            self._rows: int = lazy.select(pl.len()).collect().item()
        self._places = {column: place for place, column in enumerate(stored)}
        self.schema = dict(stored) | {key: pl.String() for key in constants if key not in stored}

    @property
    def rows(self) -> int:
        return self._rows

    def loaders(self, columns: Sequence[str]) -> list[Loader]:
        places = {name: self._places.get(name) for name in columns}
        step = part_rows(len(columns)) * (_PARTS_PER_READ if self._rows > 2**22 else 1)
        return [
            partial(self._scan.load, places, start, min(step, self._rows - start))
            for start in range(0, self._rows, step)
        ]


def from_lazy(query: pl.LazyFrame) -> Origin:
    """Run the query once, since it need not give the same rows twice: into memory if it fits."""
    with reading("the LazyFrame", "a table"):
        most = parts.STREAM_PAST_VALUES // max(1, len(query.collect_schema()))
        start = query.head(most + 1).collect(engine="streaming")
        if start.height <= most:
            return from_polars(start)
        del start
        copy = _TemporaryParquet()
        query.sink_parquet(copy, row_group_size=parts.PART_ROWS)
    origin = Columnar(scan_parquet, copy, "the LazyFrame", "a table", {}, first_row=0)
    origin.shareable = False
    return origin


class _TemporaryParquet(str):
    """A path whose file lasts as long as anything holds the path."""

    def __new__(cls) -> "_TemporaryParquet":
        folder = tempfile.mkdtemp(prefix="howsure-")
        path = super().__new__(cls, os.path.join(folder, "rows.parquet"))
        weakref.finalize(path, shutil.rmtree, folder, ignore_errors=True)
        return path
