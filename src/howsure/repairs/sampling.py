"""Bring a table's rows into memory: all of them, or past a size a seeded sample."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from howsure.data.cases import Batch, array_of, bind
from howsure.data.dataset import Rows
from howsure.maths.threads import map_threads
from howsure.tables.batches import ROW

# Read at each use, so that a test can shrink them.
MOST_ROWS = 2_000_000
MOST_VALUES = 40_000_000


def fitted_rows(rows: Rows) -> tuple[Batch, int]:
    """The rows to fit on, which share no memory with the caller's, and how many there were."""
    width = sum(len(names) for track in rows.schema.tracks for names in track.columns.values())
    most = min(MOST_ROWS, MOST_VALUES // width)
    total = rows.frames.total(len)
    frames = rows.frames
    if total > most:
        check = partial(bind, schema=rows.schema, locate=rows.locate)
        frames = frames.map(partial(_sampled, case=rows.case, share=most / total, check=check))
    frame = frames.collect()
    if not frame[ROW].is_sorted():
        frame = frame.sort(ROW)
    # The check on held-out rows runs later, when the caller's arrays may have changed.
    columns = map_threads(_own_copy, frame.get_columns())
    return bind(pl.DataFrame(columns), rows.schema, rows.locate), total


def _own_copy(column: pl.Series) -> pl.Series:
    if column.name == ROW or column.dtype == pl.String:  # never the caller's memory to change
        return column
    if column.n_chunks() > 1 and column.dtype.is_numeric() and not column.null_count():
        return pl.Series(column.name, array_of(column))
    return pl.concat([column, column.head(1)]).rechunk().head(len(column))


def _sampled(
    frame: pl.DataFrame,
    case: tuple[str, ...],
    share: float,
    check: Callable[[pl.DataFrame], object],
) -> pl.DataFrame:
    """Whole cases, each kept by the hash of its keys, or of its row's number."""
    check(frame)  # a bad value is refused whether or not the sample holds it
    hashes = frame.select(case or [ROW]).hash_rows(seed=0).to_numpy()
    return frame.filter(hashes * np.uint64(0x9E3779B97F4A7C15) < share * 2.0**64)
