"""Open a table from files or a frame, and read typed columns from it in parts."""

import difflib
import os
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import polars as pl

from howsure.errors import InputError
from howsure.files import Scratch
from howsure.tables import batches
from howsure.tables.batches import ROW, Batches, LocalBatches
from howsure.tables.column import FILE_SHIFT, Locator, holds_text
from howsure.tables.column_types import ColumnType, Event, Number, Time
from howsure.tables.conversion import Converter
from howsure.tables.formats import frames
from howsure.tables.inference import Inference, Questions, infer
from howsure.tables.options import ReadOptions
from howsure.tables.restoring import Restorers, restoring
from howsure.tables.source import Loader, Source
from howsure.tables.where import Where
from howsure.text import quoted

__all__ = ["ReadOptions", "Table", "open_table"]

_DEFAULTS = ReadOptions()


def open_table(data: Any, options: ReadOptions = _DEFAULTS) -> "Table":
    """Open paths, globs, a Parquet folder, "-", a pandas, Polars or Dask frame, or a dict.

    >>> table = open_table({"p": ["85%", "0.2"], "Rain": ["yes", "no"]})
    >>> table.read({"prob": Number("p"), "y": Event("rain")}).collect().drop(ROW).rows()
    [(0.85, 1.0), (0.2, 0.0)]
    """
    if isinstance(data, Table):
        return data
    if given := _paths_in(data):
        from howsure.tables.formats.registry import expand, open_file

        paths = tuple(map(os.fsdecode, given))
        files, scratch = expand(paths), Scratch()
        sources = [open_file(file, files[file], options, scratch) for file in files]
        return Table(sources, options, paths, tuple(files))
    if isinstance(data, pl.LazyFrame):
        from howsure.tables.formats.columnar import from_lazy

        return Table([from_lazy(data)], options)
    if isinstance(data, pl.DataFrame):
        return Table([frames.from_polars(data)], options)
    if isinstance(data, Mapping):
        return Table([frames.from_mapping(data)], options)
    if hasattr(data, "columns") and frames.is_from(data, "pandas"):
        return _PandasTable(data, options)
    if hasattr(data, "columns") and hasattr(data, "to_delayed"):
        return _DaskTable(data, options)
    raise InputError(
        f"Cannot read a table from this {type(data).__name__}. Give a path, a list of paths, "
        "a pandas, Polars or Dask DataFrame, or a dict of columns."
    )


def _paths_in(data: object) -> Sequence[str | os.PathLike[str]]:
    items: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    return items if all(isinstance(item, str | os.PathLike) for item in items) else ()


class Table:
    """The rows of one or more files, or of a frame."""

    def __init__(
        self,
        sources: Sequence[Source],
        options: ReadOptions,
        paths: tuple[str, ...] = (),
        files: tuple[str, ...] = (),
    ) -> None:
        self._sources, self.options = sources, options
        self.paths = paths  # as given
        self.files = files  # with globs and folders expanded
        self.columns = tuple(sources[0].schema)
        self.name = sources[0].name or "the table"
        if len(sources) > 1:
            self.name += f" and {len(sources) - 1:,} more file{'s' * (len(sources) > 2)}"
        self.locate = Locator(tuple((source.unit, source.name) for source in sources))
        self.all_text = all(source.all_text for source in sources)
        self.separator = sources[0].separator
        # A first guess at the mark for new columns, which `extend` settles.
        self.decimal_comma = sources[0].decimal_comma or (
            self.all_text and options.decimal == "comma"
        )
        self._own_names = [_matched_names(sources[0], source) for source in sources]
        self._restored: Restorers = {}

    def find(self, name: str) -> str:
        """The column of that name, or else the one that differs only in case or outer spaces."""
        if name in self._own_names[0]:
            return name
        matches = self._by_folded_name.get(_folded(name), [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"{name!r} could be column {quoted(matches)}. Give the exact name.")
        nearest = difflib.get_close_matches(_folded(name), self._by_folded_name, n=1, cutoff=0.6)
        guess = f" Did you mean {self._by_folded_name[nearest[0]][0]!r}?" if nearest else ""
        if self.all_text and len(self.columns) == 1:
            guess += " If the file has more than one column, name their --separator."
        raise InputError(
            f"There is no column {name!r} in {self.name}.{guess} "
            f"Its columns are {quoted(self.columns) or 'none'}."
        )

    def read(
        self, cells: Mapping[str, ColumnType], where: str | None = None
    ) -> Batches[pl.DataFrame]:
        """A column for each key of `cells`, and ROW, from the rows that `where` keeps.

        ROW rises in table order, with gaps. `locate` turns it into a file and a line.
        """
        cells = self._found(cells)
        condition = Where(where, self.find) if where and where.strip() else None
        filtered_on = condition.columns if condition else ()
        names = [*(cell.column for cell in cells.values()), *filtered_on]
        stored = self._stored(list(dict.fromkeys(names or self.columns[:1])))
        converter = self._converter(cells, filtered_on, stored)
        if condition:
            keep = condition.bind(converter, self._stored_as(filtered_on, _is_dated), self.all_text)
            stored = stored.expand(
                partial(_kept, keep), f"No row of {self.name} meets --where {where!r}."
            )
        return self._without_totals(stored).map(partial(converter.typed, cells))

    def extend(
        self, cells: Mapping[str, ColumnType], add: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> Batches[pl.DataFrame]:
        """Every row and column as it was, followed by the columns of `add(typed cells)`."""
        cells = self._found(cells)
        stored = self._without_totals(self._stored(self.columns))
        converter = self._converter(cells, (), stored)
        marks = converter.shown_marks(c.column for c in cells.values() if isinstance(c, Number))
        if self.all_text and len(marks) == 1:
            self.decimal_comma = marks == {"comma"}
        typed = partial(converter.typed, cells)
        types = self._common_types()
        return stored.map(partial(_extended, typed, add, self._restored, types, self.name))

    def restore_types(self, cells: Mapping[str, ColumnType]) -> None:
        """Have `extend` give these columns of a text file types, where that loses no value."""
        if self.all_text:
            cells = self._found(cells)
            stored = self._stored(list(dict.fromkeys(cell.column for cell in cells.values())))
            self._restored = restoring(self._converter(cells, (), stored), cells.values(), stored)

    def _without_totals(self, stored: Batches[pl.DataFrame]) -> Batches[pl.DataFrame]:
        totals = {
            (index << FILE_SHIFT) + row
            for index, source in enumerate(self._sources)
            for row in source.totals_rows
        }
        return stored.map(partial(_refuse_totals, totals, self.locate)) if totals else stored

    def single_precision(self, name: str) -> bool:
        return pl.Float32() in self._types(name)

    def to_native(self, extended: Batches[pl.DataFrame]) -> Any:
        """The result of `extend` as a pandas or Dask frame if the table was one, else Polars."""
        return extended.collect()

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(_folded(name), []).append(name)
        return names

    def _found(self, cells: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
        return {key: replace(cell, column=self.find(cell.column)) for key, cell in cells.items()}

    def _types(self, name: str) -> set[pl.DataType]:
        pairs = zip(self._sources, self._own_names, strict=True)
        return {source.schema[own[name]] for source, own in pairs}

    def _stored_as(
        self, names: Sequence[str], test: Callable[[pl.DataType], bool]
    ) -> frozenset[str]:
        return frozenset(name for name in names if all(map(test, self._types(name))))

    def _common_types(self) -> dict[str, pl.DataType]:
        """For each column that files store differently, a type that holds them all."""
        common: dict[str, pl.DataType] = {}
        for name in self.columns if len(self._sources) > 1 else ():
            if len(types := self._types(name)) > 1:
                empties = [pl.DataFrame(schema={name: dtype}) for dtype in types]
                try:
                    common[name] = pl.concat(empties, how="vertical_relaxed").dtypes[0]
                except pl.exceptions.PolarsError:
                    common[name] = pl.String()
        return common

    def _converter(
        self,
        cells: Mapping[str, ColumnType],
        filtered_on: Sequence[str],
        stored: Batches[pl.DataFrame],
    ) -> Converter:
        """Look over the columns whose reading depends on all their rows, if there are any."""
        clocks = [cell.column for cell in cells.values() if isinstance(cell, Time)]
        timed = [*filtered_on, *clocks]
        counted = [*timed, *(c.column for c in cells.values() if isinstance(c, Number))]
        numeric = self._stored_as(timed, _is_numeric)
        grouping = frozenset(i for i, o in enumerate(self._sources) if o.may_group_with_points)
        commas = self.options.decimal == "comma" or any(o.may_hold_commas for o in self._sources)
        doubt = commas or bool(grouping)
        questions = Questions(
            marks=frozenset(n for n in counted if doubt and any(map(holds_text, self._types(n)))),
            sorts=frozenset(timed) - numeric.difference(clocks) - self._stored_as(timed, _is_dated),
            positives=frozenset(
                (cell.column, cell.positive)
                for cell in cells.values()
                if isinstance(cell, Event) and cell.positive is not None
            ),
        )
        findings = Inference()
        if questions.columns:
            surveyed = self._stored(sorted(questions.columns)) if stored.streamed else stored
            findings = surveyed.total(partial(infer, questions))
        comma_files = frozenset(i for i, source in enumerate(self._sources) if source.decimal_comma)
        one_type = len(self._sources) == 1 and not stored.remote
        unsettled = frozenset(
            (file, name)
            for file, own in enumerate(self._own_names)
            for name in counted
            if own[name] in self._sources[file].unsettled
        )
        converter = Converter(
            findings, self.options, self.locate, numeric, comma_files, grouping, one_type, unsettled
        )
        converter.check_positives(cells.values())
        return converter

    def _stored(self, names: Sequence[str]) -> Batches[pl.DataFrame]:
        """The named columns as they are stored, and ROW."""
        values = len(names) * sum(source.rows for source in self._sources if source.on_disk)
        streamed = values > batches.STREAM_PAST_VALUES or self.options.scheduler is not None
        tasks = [
            partial(_load, loader, names, index)
            for index, (source, own) in enumerate(zip(self._sources, self._own_names, strict=True))
            for loader in (source.loaders if streamed else source.held)([own[n] for n in names])
        ]
        if not tasks:
            raise InputError(self._no_rows)
        if self.options.scheduler is not None:
            from howsure.tables.dask import DaskBatches, attempt, delayed

            if not all(source.shareable for source in self._sources):
                raise InputError(
                    "--scheduler needs Parquet files at a path that every worker can read. "
                    f"Save {self.name} that way, or leave out --scheduler."
                )
            remote = [delayed(partial(attempt, task))() for task in tasks]
            return DaskBatches(remote, self.options.scheduler, self._no_rows)
        return LocalBatches(tasks, streamed, self._no_rows)

    @property
    def _no_rows(self) -> str:
        return f"There are no rows in {self.name}."


class _PandasTable(Table):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__([frames.from_pandas(frame)], options)
        self._frame = frame

    def to_native(self, extended: Batches[pl.DataFrame]) -> Any:
        added = pl.concat([_added(len(self.columns), part) for part in extended])
        return frames.with_added(self._frame, added)


class _DaskTable(Table):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__([frames.from_pandas(frame._meta)], options)
        self._frame = frame
        self.locate = Locator((), partitioned=True)

    @cached_property
    def _partitions(self) -> list[Any]:
        return list(self._frame.to_delayed())

    def _stored(self, names: Sequence[str]) -> Batches[pl.DataFrame]:
        from howsure.tables.dask import DaskBatches, attempt, delayed

        tasks = [
            delayed(partial(attempt, partial(_load_partition, names, number)))(partition)
            for number, partition in enumerate(self._partitions)
        ]
        return DaskBatches(tasks, self.options.scheduler, self._no_rows, linked=True)

    def to_native(self, extended: Batches[pl.DataFrame]) -> Any:
        from howsure.tables.dask import lazily_extended

        added = extended.map(partial(_added, len(self.columns)))
        return lazily_extended(self._frame, self._partitions, added)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(str(name).split())).casefold()


def _is_numeric(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def _is_dated(dtype: pl.DataType) -> bool:
    return dtype in (pl.Date, pl.Datetime)


def _matched_names(first: Source, other: Source) -> dict[str, str]:
    """What `other` calls each column of `first`. Their order and letter case may differ."""
    spare = {_folded(name): name for name in other.schema if name not in first.schema}
    own = {n: n if n in other.schema else spare.pop(_folded(n), None) for n in first.schema}
    unmatched = [*(name for name, match in own.items() if match is None), *spare.values()]
    if unmatched:
        raise InputError(
            f"Only one of {first.name} and {other.name} has {quoted(unmatched)}. "
            "Files that are read together need the same columns."
        )
    return {name: match for name, match in own.items() if match is not None}


def _load(loader: Loader, names: Sequence[str], file: int) -> list[pl.DataFrame]:
    frame = loader()
    if file:
        *columns, rows = frame.get_columns()
        renamed = dict(zip(names, columns, strict=True))
        frame = pl.DataFrame(renamed | {ROW: rows + (file << FILE_SHIFT)})
    return batches.split(frame)


def _load_partition(names: Sequence[str], number: int, partition: Any) -> list[pl.DataFrame]:
    return batches.split(frames.load_partition(names, number, partition))


def _kept(keep: Callable[[pl.DataFrame], pl.DataFrame], frame: pl.DataFrame) -> list[pl.DataFrame]:
    return [keep(frame)]


def _refuse_totals(totals: set[int], locate: Locator, frame: pl.DataFrame) -> pl.DataFrame:
    if found := frame[ROW].filter(frame[ROW].is_in(list(totals))).head(1).to_list():
        raise InputError(
            f"A row, {locate(found)}, is labelled as a total or an average. Remove it; all but "
            "apply can also leave it out with --where. If it is a forecast like the others, give "
            "it another label."
        )
    return frame


def _added(own_columns: int, frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(frame.get_columns()[own_columns:])


def _extended(
    typed: Callable[[pl.DataFrame], pl.DataFrame],
    add: Callable[[pl.DataFrame], pl.DataFrame],
    restored: Restorers,
    types: Mapping[str, pl.DataType],
    table_name: str,
    frame: pl.DataFrame,
) -> pl.DataFrame:
    added = {column.name: column for column in add(typed(frame))}
    columns = {column.name: column for column in frame.get_columns()[:-1]}
    if taken := [name for name in added if name in columns]:
        raise InputError(
            f"The new column {quoted(taken)} would overwrite one in {table_name}. "
            "Rename or remove the old one."
        )
    for name, dtype in types.items():
        if (common := _without_loss(columns[name].alias(""), dtype)) is None:
            raise InputError(
                f"Column {name!r} has types in {table_name} that do not fit in one table. "
                "Give the files one at a time."
            )
        columns[name] = common
    columns |= {name: restore(frame) for name, restore in restored.items()}
    return pl.DataFrame(columns | added)


def _without_loss(values: pl.Series, dtype: pl.DataType) -> pl.Series | None:
    try:
        cast = values.cast(dtype)
        may_round = dtype != pl.String and (values.dtype.is_numeric() or values.dtype.is_temporal())
        return None if may_round and not cast.cast(values.dtype).equals(values) else cast
    except pl.exceptions.PolarsError:
        return None
