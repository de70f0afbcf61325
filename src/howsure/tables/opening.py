"""Open paths or a frame as a `Table`. Results for a pandas or Dask frame are of that type."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import polars as pl

from howsure.common.files import Scratch
from howsure.common.text import quoted
from howsure.errors import InputError, give_notices
from howsure.tables.batches import Batches
from howsure.tables.column import Locator
from howsure.tables.formats import frames
from howsure.tables.source import ReadOptions, Source
from howsure.tables.steps.additions import ByFile
from howsure.tables.table import Table

if TYPE_CHECKING:
    from howsure.tables.formats.folders import Files

_DEFAULTS = ReadOptions()


def open_table(data: Any, options: ReadOptions = _DEFAULTS) -> Table:
    """Open paths, globs, a Parquet folder, "-", a pandas, Polars or Dask frame, or a dict.

    >>> from howsure.tables.batches import ROW
    >>> from howsure.tables.steps.column_types import Indicator, Number
    >>> table = open_table({"p": ["85%", "0.2"], "Rain": ["yes", "no"]})
    >>> table.read({"prob": Number("p"), "y": Indicator("rain")}).collect().drop(ROW).rows()
    [(0.85, 1.0), (0.2, 0.0)]
    """
    if isinstance(data, Table):
        return data
    if paths := paths_in(data):
        from howsure.tables.formats.folders import expand

        table = open_files(expand(paths), options, paths)
        return with_named_parts(table, table.files)
    if isinstance(data, pl.LazyFrame):
        from howsure.tables.formats.columnar import from_lazy

        return Table([from_lazy(data)], options)
    if isinstance(data, pl.DataFrame):
        return Table([frames.from_polars(data)], options)
    if isinstance(data, Mapping):
        return Table([frames.from_mapping(data, options)], options)
    if hasattr(data, "columns") and frames.is_from(data, "pandas"):
        return _PandasTable(data, options)
    if hasattr(data, "columns") and hasattr(data, "to_delayed"):
        return _DaskTable(data, options)
    raise InputError(
        f"Cannot read a table from this {type(data).__name__}. Give a path, a list of paths, "
        "a pandas, Polars or Dask DataFrame, or a dict of columns."
    )


def paths_in(data: object) -> tuple[str, ...]:
    """The paths that `data` is, or none if it is anything else."""
    items: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    named = all(isinstance(item, str | os.PathLike) for item in items)
    return tuple(map(os.fsdecode, items)) if named else ()


def open_files(
    files: "Files", options: ReadOptions, paths: tuple[str, ...], ragged: bool = False
) -> Table:
    """If `ragged`, a column that a file lacks is empty there."""
    from howsure.tables.formats.content import File
    from howsure.tables.formats.registry import open_file

    scratch = Scratch()
    sources: list[Source] = []
    for path, constants in files.items():
        with closing(File(path, constants, options, scratch, *sources[-1:])) as file:
            sources.append(open_file(file))
    table = Table(sources, options, paths, tuple(files), ragged)
    table.remarks = files.remarks
    give_notices(table.remarks)
    return table


def with_named_parts(table: Table, files: Sequence[str]) -> Table:
    """With a column for each name in braces in its paths. `files` has one for each source."""
    from howsure.tables.formats.folders import expand
    from howsure.tables.formats.patterns import named_parts, names_parts

    if not any(map(names_parts, table.paths)):
        return table
    by_file: dict[str, dict[str, str]] = {}
    for path in table.paths:
        matched = files if len(table.paths) == 1 else list(expand([path]))
        by_file |= zip(matched, named_parts(path, matched), strict=True)
    parts = [by_file[file] for file in files]
    if any(of_file.keys() != parts[0].keys() for of_file in parts):
        raise InputError(f"Give each of {quoted(table.paths)} the same names in braces.")
    if clashing := [name for name in parts[0] if table.has(name)]:
        raise InputError(
            f"The path names a part {clashing[0]!r}, and {table.name} has such a column already. "
            "Write another name in the braces, or a *."
        )
    return table.with_added(ByFile(pl.DataFrame(parts)))


class _PandasTable(Table):
    """New columns go back onto the frame itself, which keeps its own types and index."""

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__([frames.from_pandas(frame, options)], options)
        self._frame = frame

    def to_native(self, result: Batches[pl.DataFrame], replaced: Sequence[str] = ()) -> Any:
        added = [_new_columns(len(self._stored_types), replaced, batch) for batch in result]
        return frames.with_added(self._frame, pl.concat(added))


class _DaskTable(Table):
    """The frame's partitions are the tasks, and its result stays lazy."""

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__([frames.from_pandas(frame._meta, options)], options)
        self._frame = frame
        self.locate = Locator((), partitioned=True)

    @cached_property
    def _partitions(self) -> list[Any]:
        return list(self._frame.to_delayed())

    def _loaded(self, names: Sequence[str]) -> Batches[pl.DataFrame]:
        from howsure.tables.dask import from_partitions

        return from_partitions(self._partitions, names, self.options.scheduler, self._no_rows)

    def to_native(self, result: Batches[pl.DataFrame], replaced: Sequence[str] = ()) -> Any:
        from howsure.tables.dask import lazily_extended

        added = result.map(partial(_new_columns, len(self._stored_types), replaced))
        return lazily_extended(self._frame, self._partitions, added)


def _new_columns(stored_count: int, replaced: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([*map(frame.get_column, replaced), *frame.get_columns()[stored_count:]])
