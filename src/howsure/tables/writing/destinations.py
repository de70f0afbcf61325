"""Write a table whole or not at all, in the format that its destination's name ends with."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from howsure.common.files import PathLike, replacing
from howsure.common.text import first_line
from howsure.errors import InputError
from howsure.tables.batches import Batches
from howsure.tables.table import Table
from howsure.tables.writing.delimited import write_delimited, write_gzipped, write_standard_output
from howsure.tables.writing.frames import Frames
from howsure.tables.writing.parquet import write_parquet
from howsure.tables.writing.workbook import write_workbook

ARRAY_FORMS = ("npz", "nc")


def write_table(batches: Batches[pl.DataFrame], destination: PathLike, inputs: Table) -> int:
    """Write to a file in the form that its ending names, or to "-" as CSV. Returns the rows."""
    rows = 0

    def counting() -> Iterator[pl.DataFrame]:
        nonlocal rows
        for frame in batches:
            rows += frame.height
            yield frame

    name, form = os.fspath(destination), form_of(destination)
    if name == "-":
        write_standard_output(counting(), inputs)
        return rows
    with replacing(name) as scratch:
        try:
            _WRITERS[form](counting(), scratch, inputs)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"Cannot write {name}: {first_line(error)}.") from error
    return rows


def write_arrays(
    arrays: Any, destination: PathLike, original: bytes, replaced: Sequence[str] = ()
) -> None:
    """Write a dict of arrays, or a Dataset, in one of `ARRAY_FORMS`.

    `original` is the netCDF file that they extend, or empty. `replaced` are the variables of that
    file which have new values.

    A netCDF file keeps its groups, attributes, fills and packing. An .npz file has NaN for what is
    missing, and no groups.
    """
    from howsure.tables.formats.arrays import write_netcdf, write_npz

    with replacing(os.fspath(destination)) as scratch:
        if form_of(destination) == "npz":
            write_npz(arrays, scratch, original)
        else:
            write_netcdf(arrays, scratch, original, replaced)


def form_of(destination: PathLike) -> str:
    name = os.fspath(destination)
    normalised = ".csv" if name == "-" else re.sub(r"\.pq$", ".parquet", name.lower())
    for form in (*_WRITERS, *ARRAY_FORMS):
        if normalised.endswith(f".{form}"):
            return form
    raise InputError(
        f"Cannot tell what to write from the name {name!r}. End it with .csv, .tsv, .csv.gz, "
        ".parquet or .xlsx, or give - for standard output. Arrays also go to .npz or .nc."
    )


_WRITERS: dict[str, Callable[[Frames, Path, Table], None]] = {
    "csv": partial(write_delimited, ","),
    "tsv": partial(write_delimited, "\t"),
    "csv.gz": partial(write_gzipped, ","),
    "tsv.gz": partial(write_gzipped, "\t"),
    "parquet": write_parquet,
    "xlsx": write_workbook,
}
