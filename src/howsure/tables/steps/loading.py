"""The tasks that load a table's sources. Small files share a task, and similar ones a scan."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import polars as pl

from howsure.tables import batches
from howsure.tables.batches import ROW, Task
from howsure.tables.column import FILE_SHIFT
from howsure.tables.source import Loader, Source

_Types = Mapping[str, pl.DataType]


class _FileToRead(NamedTuple):
    file: int
    source: Source
    name_in_file: dict[str, str]  # the columns to read from it, and what it calls them


def loading_tasks(
    sources: Sequence[Source],
    names_in_source: Sequence[Mapping[str, str]],
    types: _Types,
    streamed: bool,
) -> list[Task[pl.DataFrame]]:
    """Each gives batches of the columns in `types`, and ROW. One that a file lacks is empty."""
    parts = []
    for file, (source, name_in_file) in enumerate(zip(sources, names_in_source, strict=True)):
        # A file that has none of the columns still gives its rows, by any one column.
        present = [name for name in types if name in name_in_file] or list(name_in_file)[:1]
        parts.append(_FileToRead(file, source, {name: name_in_file[name] for name in present}))
    tasks: list[Task[pl.DataFrame]] = []
    for pack in _packs(parts, batches.batch_rows(len(types))):
        if len(pack) > 1:
            tasks.append(partial(_load_pack, pack, types))
            continue
        file, source, name_in_file = pack[0]
        stored_names = list(name_in_file.values())
        loaders = source.loaders(stored_names) if streamed else source.preloaded(stored_names)
        tasks += [partial(_load, loader, list(name_in_file), types, file) for loader in loaders]
    return tasks


def _packs(parts: Sequence[_FileToRead], most_rows: int) -> Iterator[list[_FileToRead]]:
    """Neighbouring files that together have at most `most_rows`. A larger file is alone."""
    pack: list[_FileToRead] = []
    rows = 0
    for part in parts:
        if pack and rows + part.source.rows > most_rows:
            yield pack
            pack, rows = [], 0
        pack.append(part)
        rows += part.source.rows
    yield pack


def _load(loader: Loader, names: list[str], types: _Types, file: int) -> list[pl.DataFrame]:
    return batches.split(_as_table_batch(loader(), names, types, file))


def _load_pack(pack: Sequence[_FileToRead], types: _Types) -> list[pl.DataFrame]:
    frames = []
    for group in _scans(pack):
        file, first, name_in_file = group[0]
        names, stored_names = list(name_in_file), list(name_in_file.values())
        sources = [part.source for part in group]
        whole = first.read_together(sources, stored_names) if first.scan_group else None
        if whole is not None:
            frames.append(_as_table_batch(whole, names, types, file))
            continue
        for part in group:
            for load in part.source.loaders(stored_names):
                frames.append(_as_table_batch(load(), names, types, part.file))
    same_types = groupby(filter(len, frames), lambda frame: frame.dtypes)
    return [pl.concat(list(run), rechunk=True) for _, run in same_types]


def _scans(pack: Sequence[_FileToRead]) -> Iterator[list[_FileToRead]]:
    """The files of a pack in groups, each of which one scan can read."""
    for _, run in groupby(pack, lambda part: (part.source.scan_group, part.name_in_file)):
        group = list(run)
        # A scan may hold every column of its files, however few are wanted.
        yield from _packs(group, batches.batch_rows(len(group[0].source.schema)))


def _as_table_batch(
    frame: pl.DataFrame, names: list[str], types: _Types, file: int
) -> pl.DataFrame:
    """A file's rows under the table's column names, with the file's number in ROW."""
    if not file and names == list(types):
        return frame
    *columns, rows = frame.get_columns()
    loaded = dict(zip(names, columns, strict=True))
    renamed = {
        name: loaded[name] if name in loaded else pl.Series(dtype=dtype).clear(len(rows))
        for name, dtype in types.items()
    }
    return pl.DataFrame(renamed | {ROW: rows + (file << FILE_SHIFT)})
