"""The tasks that load a table's sources. Small files share a task, and alike ones a scan."""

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


class _Part(NamedTuple):
    file: int
    source: Source
    held: dict[str, str]  # the columns to read from it, and what it calls them


def loading_tasks(
    sources: Sequence[Source],
    own_names: Sequence[Mapping[str, str]],
    types: _Types,
    streamed: bool,
) -> list[Task[pl.DataFrame]]:
    """Each gives batches of the columns in `types`, and ROW. One that a file lacks is empty."""
    parts = [
        _Part(file, source, {n: own[n] for n in [n for n in types if n in own] or list(own)[:1]})
        for file, (source, own) in enumerate(zip(sources, own_names, strict=True))
    ]
    tasks: list[Task[pl.DataFrame]] = []
    for pack in _packs(parts, batches.batch_rows(len(types))):
        if len(pack) > 1:
            tasks.append(partial(_load_pack, pack, types))
            continue
        file, source, held = pack[0]
        loaders = (source.loaders if streamed else source.held)(list(held.values()))
        tasks += [partial(_load, loader, list(held), types, file) for loader in loaders]
    return tasks


def _packs(parts: Sequence[_Part], most_rows: int) -> Iterator[list[_Part]]:
    pack: list[_Part] = []
    rows = 0
    for part in parts:
        if pack and rows + part.source.rows > most_rows:
            yield pack
            pack, rows = [], 0
        pack.append(part)
        rows += part.source.rows
    yield pack


def _load(loader: Loader, held: list[str], types: _Types, file: int) -> list[pl.DataFrame]:
    return batches.split(_placed(loader(), held, types, file))


def _load_pack(pack: Sequence[_Part], types: _Types) -> list[pl.DataFrame]:
    frames = []
    for alike in _scans(pack):
        file, first, held = alike[0]
        columns = list(held.values())
        whole = first.together([p.source for p in alike], columns) if first.form else None
        if whole is not None:
            frames.append(_placed(whole, list(held), types, file))
        else:
            loaders = ((p.file, load) for p in alike for load in p.source.loaders(columns))
            frames += [_placed(load(), list(held), types, at) for at, load in loaders]
    same_types = groupby(filter(len, frames), lambda frame: frame.dtypes)
    return [pl.concat(list(run), rechunk=True) for _, run in same_types]


def _scans(pack: Sequence[_Part]) -> Iterator[list[_Part]]:
    for _, run in groupby(pack, lambda part: (part.source.form, part.held)):
        alike = list(run)
        # A scan may hold every column of its files, however few are wanted.
        yield from _packs(alike, batches.batch_rows(len(alike[0].source.schema)))


def _placed(frame: pl.DataFrame, held: list[str], types: _Types, file: int) -> pl.DataFrame:
    if not file and held == list(types):
        return frame
    *columns, rows = frame.get_columns()
    found = dict(zip(held, columns, strict=True))
    renamed = {
        name: found[name] if name in found else pl.Series(dtype=dtype).clear(len(rows))
        for name, dtype in types.items()
    }
    return pl.DataFrame(renamed | {ROW: rows + (file << FILE_SHIFT)})
