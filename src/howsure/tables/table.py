"""Open a table from files or a frame, and read typed columns from it in batches."""

import difflib
import os
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import polars as pl

from howsure.errors import InputError
from howsure.files import Scratch
from howsure.tables import batches
from howsure.tables.batches import ROW, Batches, LocalBatches
from howsure.tables.column import FILE_SHIFT, Locator, holds_text
from howsure.tables.column_types import ColumnType, Converter, Event, Number, Time
from howsure.tables.extending import Restorers, common_type, extended, restorers
from howsure.tables.formats import frames
from howsure.tables.inference import Inference, Questions, infer
from howsure.tables.source import Loader, ReadOptions, Source
from howsure.tables.where import Condition, Filter, parse_where
from howsure.text import counted, quoted

_DEFAULTS = ReadOptions()

_Step = Callable[[pl.DataFrame], pl.DataFrame]


def open_table(data: Any, options: ReadOptions = _DEFAULTS) -> "Table":
    """Open paths, globs, a Parquet folder, "-", a pandas, Polars or Dask frame, or a dict.

    >>> table = open_table({"p": ["85%", "0.2"], "Rain": ["yes", "no"]})
    >>> table.read({"prob": Number("p"), "y": Event("rain")}).collect().drop(ROW).rows()
    [(0.85, 1.0), (0.2, 0.0)]
    """
    if isinstance(data, Table):
        return data
    if given := _paths_in(data):
        from howsure.tables.formats.content import File
        from howsure.tables.formats.folders import expand
        from howsure.tables.formats.registry import open_file

        paths = tuple(map(os.fsdecode, given))
        files, scratch = expand(paths), Scratch()
        sources = [open_file(File(file, files[file], options, scratch)) for file in files]
        return Table(sources, options, paths, tuple(files))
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
            self.name += f" and {counted(len(sources) - 1, 'more file')}"
        self.locate = Locator(tuple((source.unit, source.name) for source in sources))
        self.all_text = all(source.all_text for source in sources)
        self.separator = sources[0].separator
        # A first guess at the mark for new columns, which `extend` settles.
        self.decimal_comma = sources[0].decimal_comma or (
            self.all_text and options.decimal == "comma"
        )
        self._own_names = [_matched_names(sources[0], source) for source in sources]
        self._restored: Restorers = {}
        self._only: str | None = None

    def only(self, where: str | None) -> Self:
        """With the other rows read as empty. Unlike those that `read` leaves out, they stay."""
        narrowed = copy(self)
        narrowed._only = where
        return narrowed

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
        self, wanted: Mapping[str, ColumnType], where: str | None = None
    ) -> Batches[pl.DataFrame]:
        """A column for each key of `wanted`, and ROW, from the rows that `where` keeps.

        ROW rises in table order, with gaps. `locate` turns it into a file and a line.
        """
        wanted = self._found(wanted)
        condition = self._condition(where)
        filtered_on = self._filtered_on(condition)
        names = [*_columns(wanted), *filtered_on]
        stored = self._stored(list(dict.fromkeys(names or self.columns[:1])))
        converter = self._converter(wanted, filtered_on, stored)
        if condition:
            keep = self._filter(condition, converter)
            stored = stored.map(keep, f"No row of {self.name} meets --where {where!r}.")
        return self._without_totals(stored).map(self._typed(wanted, converter))

    def extend(
        self, wanted: Mapping[str, ColumnType], add: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> Batches[pl.DataFrame]:
        """Every row and column as it was, followed by the columns of `add(typed columns)`."""
        wanted = self._found(wanted)
        stored = self._without_totals(self._stored(self.columns))
        converter = self._converter(wanted, self._filtered_on(None), stored)
        marks = converter.shown_marks(_columns(wanted, Number))
        if self.all_text and len(marks) == 1:
            self.decimal_comma = marks == {"comma"}
        typed = self._typed(wanted, converter)
        stored_types = {name: self._types(name) for name in self.columns}
        types = {name: common_type(each) for name, each in stored_types.items() if len(each) > 1}
        return stored.map(partial(extended, typed, add, self._restored, types, self.name))

    def restore_types(self, wanted: Mapping[str, ColumnType]) -> None:
        """Have `extend` give these columns of a text file types, where that loses no value."""
        if self.all_text:
            wanted = self._found(wanted)
            stored = self._stored(list(dict.fromkeys(_columns(wanted))))
            self._restored = restorers(self._converter(wanted, (), stored), wanted.values(), stored)

    def _condition(self, where: str | None) -> Condition | None:
        return parse_where(where, self.find) if where and where.strip() else None

    def _filtered_on(self, condition: Condition | None) -> tuple[str, ...]:
        conditions = filter(None, (condition, self._condition(self._only)))
        return tuple(column for each in conditions for column in each.columns)

    def _filter(self, condition: Condition, converter: Converter) -> Filter:
        dated = self._stored_as(condition.columns, _is_dated)
        return Filter(condition, converter, dated, self.all_text)

    def _typed(self, wanted: Mapping[str, ColumnType], converter: Converter) -> _Step:
        typed, only = partial(converter.typed, wanted), self._condition(self._only)
        return partial(_emptied, typed, self._filter(only, converter)) if only else typed

    def _without_totals(self, stored: Batches[pl.DataFrame]) -> Batches[pl.DataFrame]:
        totals = {
            (index << FILE_SHIFT) + row
            for index, source in enumerate(self._sources)
            for row in source.totals_rows
        }
        return stored.map(partial(_refuse_totals, totals, self.locate)) if totals else stored

    def sorts(self, names: Sequence[str]) -> dict[str, dict[str, int]]:
        """For each column, the first row of each sort in it: number, time, truth or text."""
        stored_as = {
            "number": self._stored_as(names, lambda dtype: dtype.is_numeric()),
            "time": self._stored_as(names, _is_dated),
            "truth": self._stored_as(names, lambda dtype: dtype == pl.Boolean),
            "text": self._stored_as(
                names, lambda dtype: isinstance(dtype, pl.Categorical | pl.Enum)
            ),
        }
        found = {name: {sort: 0} for sort, own in stored_as.items() for name in own}
        if untyped := [name for name in names if name not in found]:
            questions = Questions(sorts=frozenset(untyped))
            signs = self._stored(untyped).total(partial(infer, questions)).signs
            for name in untyped:
                found[name] = {
                    sort: signs[name, sort] for sort in stored_as if (name, sort) in signs
                }
        return found

    def single_precision(self, name: str) -> bool:
        return pl.Float32() in self._types(name)

    def to_native(self, result: Batches[pl.DataFrame]) -> Any:
        """The result of `extend` as a pandas or Dask frame if the table was one, else Polars."""
        return result.collect()

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(_folded(name), []).append(name)
        return names

    def _found(self, wanted: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
        return {key: replace(each, column=self.find(each.column)) for key, each in wanted.items()}

    def _types(self, name: str) -> set[pl.DataType]:
        pairs = zip(self._sources, self._own_names, strict=True)
        return {source.schema[own[name]] for source, own in pairs}

    def _stored_as(
        self, names: Sequence[str], test: Callable[[pl.DataType], bool]
    ) -> frozenset[str]:
        return frozenset(name for name in names if all(map(test, self._types(name))))

    def _files_that(self, test: Callable[[Source], bool]) -> frozenset[int]:
        return frozenset(file for file, source in enumerate(self._sources) if test(source))

    def _converter(
        self,
        wanted: Mapping[str, ColumnType],
        filtered_on: Sequence[str],
        stored: Batches[pl.DataFrame],
    ) -> Converter:
        """Look over the columns whose reading depends on all their rows, if there are any."""
        clocks = _columns(wanted, Time)
        timed = [*filtered_on, *clocks]
        numbers = [*timed, *_columns(wanted, Number)]
        numeric = self._stored_as(timed, _is_numeric)
        grouping = self._files_that(lambda source: source.may_group_with_points)
        commas = self.options.decimal == "comma" or any(s.may_hold_commas for s in self._sources)
        doubt = commas or bool(grouping)
        questions = Questions(
            marks=frozenset(n for n in numbers if doubt and any(map(holds_text, self._types(n)))),
            sorts=frozenset(timed) - numeric.difference(clocks) - self._stored_as(timed, _is_dated),
            positives=frozenset(
                (each.column, each.positive)
                for each in wanted.values()
                if isinstance(each, Event) and each.positive is not None
            ),
        )
        inference = Inference()
        if questions.columns:
            inspected = self._stored(sorted(questions.columns)) if stored.streamed else stored
            inference = inspected.total(partial(infer, questions))
        converter = Converter(
            inference,
            self.options,
            self.locate,
            numeric,
            comma_files=self._files_that(lambda source: source.decimal_comma),
            grouping_files=grouping,
            one_type=len(self._sources) == 1 and not stored.remote,
            unsettled=frozenset(
                (file, name)
                for file, own in enumerate(self._own_names)
                for name in numbers
                if own[name] in self._sources[file].unsettled
            ),
        )
        converter.check_positives(wanted.values())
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
            from howsure.tables.dask import from_tasks

            if not all(source.shareable for source in self._sources):
                raise InputError(
                    "--scheduler needs Parquet files at a path that every worker can read. "
                    f"Save {self.name} that way, or leave out --scheduler."
                )
            return from_tasks(tasks, self.options.scheduler, self._no_rows)
        return LocalBatches(tasks, streamed, self._no_rows)

    @property
    def _no_rows(self) -> str:
        return f"There are no rows in {self.name}."


class _PandasTable(Table):
    """New columns go back onto the frame itself, which keeps its own types and index."""

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__([frames.from_pandas(frame, options)], options)
        self._frame = frame

    def to_native(self, result: Batches[pl.DataFrame]) -> Any:
        added = pl.concat([_added(len(self.columns), batch) for batch in result])
        return frames.with_added(self._frame, added)


class _DaskTable(Table):
    """The frame's partitions are the tasks, and its result stays lazy."""

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__([frames.from_pandas(frame._meta, options)], options)
        self._frame = frame
        self.locate = Locator((), partitioned=True)

    @cached_property
    def _partitions(self) -> list[Any]:
        return list(self._frame.to_delayed())

    def _stored(self, names: Sequence[str]) -> Batches[pl.DataFrame]:
        from howsure.tables.dask import from_partitions

        return from_partitions(self._partitions, names, self.options.scheduler, self._no_rows)

    def to_native(self, result: Batches[pl.DataFrame]) -> Any:
        from howsure.tables.dask import lazily_extended

        added = result.map(partial(_added, len(self.columns)))
        return lazily_extended(self._frame, self._partitions, added)


def _columns(wanted: Mapping[str, ColumnType], of_type: type = object) -> list[str]:
    return [each.column for each in wanted.values() if isinstance(each, of_type)]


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


def _emptied(typed: _Step, keep: Filter, frame: pl.DataFrame) -> pl.DataFrame:
    kept = typed(keep(frame))
    return frame.select(ROW).join(kept, ROW, "left", maintain_order="left").select(kept.columns)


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
