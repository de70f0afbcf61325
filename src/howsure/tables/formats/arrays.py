"""Files of named arrays: NumPy's .npz, and netCDF. Nothing in them is unpickled."""

import io
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from tokenize import TokenError
from typing import Any, NoReturn

import numpy as np
import polars as pl

from howsure.common.text import quoted
from howsure.errors import HowsureWarning, InputError, give_notices
from howsure.tables.formats.content import File
from howsure.tables.formats.frames import series_of
from howsure.tables.source import InMemorySource, Source, check_names, numbered, reading
from howsure.validation.netcdf import counts_real_time, decoded, overwrite

MOST_BYTES = 2**30
_CLASSIC = b"CDF"
_ERRORS_OF_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, TokenError, SyntaxError, MemoryError),
    *(ValueError, TypeError, LookupError, RuntimeError, OverflowError, AttributeError),
)


class Arrays(InMemorySource):
    """`stored` is a dict of arrays, or an xarray Dataset.

    It has rows of its own only if all its arrays have one and the same axis. Otherwise the roles
    decide which axis holds the rows.

    `variables` are as given, and may be lazy. Their values are read through `values`.
    `original` is the content of the netCDF file that they came from.
    """

    def __init__(self, stored: Any, name: str, first_row: int = 1, original: bytes = b"") -> None:
        self.stored, self.first_row, self.original = stored, first_row, original
        self.variables = {str(key): stored[key] for key in getattr(stored, "variables", stored)}
        self.given = stored  # without any outcomes that --truth has put among them
        self._decoded: dict[str, Any] = {}
        check_names(list(self.variables), name)
        shapes = {(array.shape, getattr(array, "dims", ())) for array in self.variables.values()}
        if len(shapes) == 1 and len(shape := shapes.pop()[0]) == 1:
            columns = {key: series_of(key, self.values(key)) for key in self.variables}
            types = {key: column.dtype for key, column in columns.items()}
            super().__init__(types, columns.__getitem__, numbered(first_row, shape[0]), name)
        else:
            types = dict.fromkeys(self.variables, pl.Float64())
            super().__init__(types, self._refuse, numbered(0, 0), name)

    def values(self, name: str) -> Any:
        """A variable, with NaN for its fill and for what lies outside its valid range."""
        if name not in self._decoded:
            self._decoded[name] = decoded(self.variables[name])
        return self._decoded[name]

    def _refuse(self, column: str) -> NoReturn:
        raise InputError(
            f"The arrays of {self.name} differ in shape, and here each must have one value a row. "
            "Keep forecasts and outcomes in one file, or name the dimensions in netCDF."
        )


def open_npz(file: File) -> Source:
    _check_size(file.content.size, file.name)
    arrays, unread = {}, []
    with reading(file.name, "an .npz file", *_ERRORS_OF_DAMAGE):
        archive = zipfile.ZipFile(io.BytesIO(file.read()))
        members = archive.infolist()
        check_names([member.filename.removesuffix(".npy") for member in members], file.name)
        _check_size(sum(member.file_size for member in members), file.name)
        for member in members:
            name = member.filename.removesuffix(".npy")
            # Other compressions can unpack to any size in one step, whatever size they state.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{name!r} is not packed as NumPy packs it")
            with archive.open(member) as stream:
                if np.lib.format.read_magic(stream) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
                else:
                    shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
                if dtype.hasobject:
                    unread.append(name)
                    continue
                if np.prod(shape, dtype=float) * max(dtype.itemsize, 1) > member.file_size:
                    raise ValueError(f"{name!r} is cut short")
                stream.seek(0)
                arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
    source = Arrays(arrays, file.name)
    if unread:
        remark = (
            f"In {file.name}, {quoted(unread)} holds pickled objects, which are never read. "
            "Save it as numbers, or as text with .astype(str)."
        )
        if not arrays:
            raise InputError(remark)
        source.remarks = [remark]
        give_notices(source.remarks)
    return source


def open_netcdf(file: File) -> Source:
    classic = file.start.startswith(_CLASSIC)
    engine_modules = () if classic else ("h5netcdf", "h5py")
    xarray = _import_xarray(file.name, *engine_modules)
    _check_size(file.content.size, file.name)
    with reading(file.name, "netCDF", *_ERRORS_OF_DAMAGE):
        original = bytes(file.read())
        if not classic:
            _check_hdf5(io.BytesIO(original))
        with _undecoded(original) as raw:
            sizes = (
                variable.size * max(variable.dtype.itemsize, 4)
                for variable in raw.variables.values()
            )
            _check_size(sum(sizes), file.name)
            raw.load()
            # xarray would take a time's fill for a date, and a number of "days" for a duration.
            times = {
                name: decoded(raw[name]).variable
                for name in raw.variables
                if counts_real_time(raw[name])
            }
            durations = xarray.coders.CFTimedeltaCoder(decode_via_units=False)
            with warnings.catch_warnings():
                # It warns of several codes for a missing value, which CF allows.
                warnings.simplefilter("ignore", xarray.SerializationWarning)
                dataset = xarray.decode_cf(
                    raw.assign(times), decode_times=False, decode_timedelta=durations
                ).load()
            return Arrays(dataset, file.name, original=original)


def _undecoded(content: bytes) -> Any:
    """The root group. Decoding and indexing would read values before their size is known."""
    engine = "scipy" if content.startswith(_CLASSIC) else "h5netcdf"
    return import_module("xarray").open_dataset(
        io.BytesIO(content), engine=engine, decode_cf=False, create_default_indexes=False
    )


def _check_hdf5(content: io.BytesIO) -> None:
    """h5netcdf prints a traceback for a damaged root, and would read the files that one names."""
    with import_module("h5py").File(content, "r") as root:
        dict(root.attrs)
        for name in root:
            linked = hasattr(root.get(name, getlink=True), "filename")
            if (
                linked
                or getattr(root[name], "external", None)
                or getattr(root[name], "is_virtual", False)
            ):
                raise ValueError(f"the values of {name!r} are kept in another file")


def write_npz(stored: Any, path: Path, original: bytes) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name in getattr(stored, "variables", stored):
            values = np.asarray(decoded(stored[name]))
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                plain = values.astype(str) if values.dtype.hasobject else values
                np.lib.format.write_array(stream, plain, allow_pickle=False)
    if groups := _groups(original):
        warnings.warn(
            f"An .npz file has no groups, so {quoted(groups)} of the input is left out. "
            "To keep it, write .nc.",
            HowsureWarning,
            stacklevel=2,
        )


def _groups(original: bytes) -> list[str]:
    if not original or original.startswith(_CLASSIC):
        return []
    h5py = import_module("h5py")
    with h5py.File(io.BytesIO(original), "r") as root:
        return [name for name in root if isinstance(root[name], h5py.Group)]


def write_netcdf(dataset: Any, path: Path, original: bytes, replaced: Sequence[str] = ()) -> None:
    """The `original` file, with its groups, fills and packing, and the variables that it lacks.

    The `replaced` variables get the dataset's values.
    """
    _import_xarray("the output", "h5netcdf", "h5py")
    if not original:
        raise InputError("netCDF names each dimension, and an .npz file does not. Write .npz.")
    # It is put together in memory, since HDF5 crashes the process when a write to disk fails.
    try:
        content = _as_version_4(original)
        for name in replaced:
            with import_module("h5py").File(content, "r+") as root:
                overwrite(root[name], dataset[name].to_numpy())
        with _undecoded(original) as raw:
            added = dataset.drop_vars(list(raw.variables)).drop_attrs(deep=False)
        added.encoding = {}
        added.to_netcdf(content, mode="a", engine="h5netcdf")
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot write netCDF: {error} Write .npz instead.") from error
    path.write_bytes(content.getbuffer())


def _as_version_4(original: bytes) -> io.BytesIO:
    """A copy that can take new variables of any type, such as text."""
    if not original.startswith(_CLASSIC):
        content = io.BytesIO(original)
        with import_module("h5py").File(content, "r+") as root:
            root.attrs.pop("_nc3_strict", None)
        return content
    content = io.BytesIO()
    with _undecoded(original) as raw:
        # Only characters are decoded, or each would be written as a string of its own.
        as_stored = dict.fromkeys(
            ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords"), False
        )
        joined = import_module("xarray").decode_cf(raw, **as_stored)
        for variable in joined.variables.values():
            if "_FillValue" not in variable.attrs:
                variable.encoding["_FillValue"] = None  # xarray would add one
        joined.to_netcdf(content, engine="h5netcdf")
    return content


def _import_xarray(name: str, *engine: str) -> Any:
    try:
        for module in engine:
            import_module(module)
        return import_module("xarray")
    except ImportError as error:
        raise InputError(
            f"For netCDF, as in {name}, install the extra: pip install 'howsure[xarray]'."
        ) from error


def _check_size(size: int, name: str) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{name} unpacks to more than the limit of {MOST_BYTES >> 20:,} MiB. Keep only the "
            "arrays that are needed, or split its rows among several files."
        )
