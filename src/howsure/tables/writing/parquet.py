"""Write Parquet, one batch at a time.

From a text file, the columns with a role in the repair become numbers, booleans or times, unless a
cell would lose something, as 007, 85% or a time with +01:00 would. All others stay text.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from howsure.tables.table import Table
from howsure.tables.writing.frames import Frames

_UUID = "extension<arrow.uuid>"


def write_parquet(frames: Frames, path: Path, inputs: Table) -> None:
    from polars.io.plugins import register_io_source

    remaining = iter(frames)
    first = next(remaining)
    failures: list[BaseException] = []

    def produce(*_: object) -> Iterator[pl.DataFrame]:
        # Polars would wrap an InputError in an error of its own.
        try:
            yield from chain([first], remaining)
        except BaseException as error:
            failures.append(error)

    stored = _schema_with_uuids(first, next(iter(inputs.files), None))
    register_io_source(produce, schema=first.schema).sink_parquet(path, arrow_schema=stored)
    if failures:
        raise failures[0]


def _schema_with_uuids(frame: pl.DataFrame, source: str | None) -> Any:
    """An Arrow schema in which the columns that the Parquet `source` has as UUIDs still are.

    Polars has no such type, so this needs pyarrow. None leaves them as the same bytes, untyped.
    """
    if pl.Binary in frame.dtypes and source and os.path.isfile(source):
        with suppress(ImportError, OSError, ValueError):
            import pyarrow.parquet

            stored = pyarrow.parquet.read_schema(source)
            uuids = {field.name: field for field in stored if str(field.type) == _UUID}
            if uuids:
                schema = pyarrow.schema(frame.schema)
                return pyarrow.schema(
                    uuids[field.name].with_nullable(True) if field.name in uuids else field
                    for field in schema
                )
    return None
