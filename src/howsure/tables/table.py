"""Open a table from files or a frame, and read typed columns from it in batches."""

import difflib
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import polars as pl

from howsure.common.text import counted, quoted
from howsure.errors import InputError
from howsure.tables import batches
from howsure.tables.batches import ROW, Batches, LocalBatches
from howsure.tables.column import (
    FILE_SHIFT,
    JOINED_FILE,
    JOINED_ROW,
    Locator,
    as_text,
    holds_text,
    plain,
)
from howsure.tables.parsing.inference import Inference, Questions, infer, infer_feature_types
from howsure.tables.parsing.labels import canonical_labels
from howsure.tables.source import ReadOptions, Source
from howsure.tables.steps.additions import Addition, ByFile, Lookup
from howsure.tables.steps.column_types import ColumnType, Converter, Indicator, Label, Number, Time
from howsure.tables.steps.extending import Restorers, common_type, extended, restorers
from howsure.tables.steps.loading import loading_tasks
from howsure.tables.steps.replacing import beside_the_old, in_place
from howsure.tables.where.condition import Filter, WhereClause, parse_where

_MOST_REMARKS = 3  # a folder of workbooks would fill the screen
_Step = Callable[[pl.DataFrame], pl.DataFrame]
# The rows that hold one of these labels in each of these columns.
Selection = Mapping[str, Sequence[str | None]]


class Table:
    """The rows of one or more files, or of a frame.

    `read` gives typed columns in batches, and `extend` gives the whole table with new columns. If
    `ragged`, the files may differ in their columns, and one that a file lacks is empty there.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        options: ReadOptions,
        paths: tuple[str, ...] = (),
        files: tuple[str, ...] = (),
        ragged: bool = False,
    ) -> None:
        self._sources, self.options = sources, options
        self.paths = paths  # as given
        self.files = files  # with globs and folders expanded, and then those of a joined table
        self._stored_types = dict(sources[0].schema)
        if ragged:
            known_names = set(map(_folded, self._stored_types))
            for schema in {tuple(source.schema): source.schema for source in sources}.values():
                for name, dtype in schema.items():
                    if _folded(name) not in known_names:
                        self._stored_types[name] = dtype
                known_names.update(map(_folded, schema))
        self.columns = tuple(self._stored_types)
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
        self._names_in_source = [
            _matched_names(self._stored_types, sources[0].name, source, ragged)
            for source in sources
        ]
        self._additions: tuple[Addition, ...] = ()
        self._added_types: dict[str, pl.DataType] = {}
        self.second: Table | None = None  # the table that is joined to this one
        self.lookup: Lookup | None = None  # the join
        self.remarks: tuple[str, ...] = ()  # sentences on the files that were not read
        self._read_rows: Selection = {}  # set by `within`
        self._restorers: Restorers = {}
        self._unmasked_rows: Selection = {}  # set by `only`

    def left_out(self) -> list[str]:
        """Sentences on the files, sheets and cells that were not read, here or in `second`."""
        within_files = [text for source in self._sources for text in source.remarks]
        if len(within_files) > _MOST_REMARKS:
            more = counted(len(within_files) - _MOST_REMARKS, "more such remark")
            within_files[_MOST_REMARKS:] = [f"The other files have {more}."]
        return [*self.remarks, *within_files, *(self.second.left_out() if self.second else ())]

    def only(self, rows: Selection) -> Self:
        """With the other rows read as empty. Unlike those that `within` leaves out, they stay."""
        narrowed = copy(self)
        narrowed._unmasked_rows = {self.find(name): labels for name, labels in rows.items()}
        return narrowed

    def within(self, rows: Selection) -> Self:
        """With the other rows left out of each `read`, before its own `where` sees them."""
        narrowed = copy(self)
        narrowed._read_rows = {self.find(name): labels for name, labels in rows.items()}
        return narrowed

    def with_added(self, addition: Addition) -> Self:
        """With more columns. One of the same name as a stored one takes its place."""
        wider = copy(self)
        wider._additions = (*self._additions, addition)
        wider._added_types = self._added_types | dict(addition.schema)
        wider.columns = tuple(dict.fromkeys((*self.columns, *addition.schema)))
        vars(wider).pop("_by_folded_name", None)
        return wider

    def with_second(self, second: "Table", lookup: Lookup) -> Self:
        """With the columns that `lookup` takes from `second`."""
        wider = self.with_added(lookup)
        wider.second, wider.lookup = second, lookup
        wider.files = (*self.files, *second.files)
        wider.all_text = self.all_text and second.all_text
        return wider

    def stored_rows(self, names: Sequence[str]) -> pl.DataFrame:
        """These columns as they are stored, and ROW, in memory."""
        return _stacked(list(self._kept_rows(names, {}, None)[0]))

    def stores_times(self, name: str) -> bool:
        return bool(self._stored_as([name], _is_dated))

    def stores_a_time_in_every_row(self, name: str) -> bool:
        """As far as the files show without being read."""
        if name in self._added_types or self._unmasked_rows or not self.stores_times(name):
            return False
        return all(
            name in name_in_file and not source.may_have_nulls(name_in_file[name])
            for source, name_in_file in zip(self._sources, self._names_in_source, strict=True)
        )

    def has(self, name: str) -> bool:
        return _folded(name) in self._by_folded_name

    def find(self, name: str) -> str:
        """The column of that name, or else the one that differs only in case or outer spaces."""
        if name in self._stored_types or name in self._added_types:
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
        wanted = self._with_exact_names(wanted)
        stored, converter = self._kept_rows(_columns(wanted), wanted, where)
        return stored.map(self._typed(wanted, converter))

    def distinct(self, names: Sequence[str], where: str | None = None) -> list[tuple[Any, ...]]:
        """Each set of these columns' labels once, in the order of the rows."""
        labels = {str(position): Label(name) for position, name in enumerate(names)}
        return list(dict.fromkeys(self.read(labels, where).total(_distinct_rows)))

    def _kept_rows(
        self, names: Sequence[str], wanted: Mapping[str, ColumnType], where: str | None
    ) -> tuple[Batches[pl.DataFrame], Converter]:
        """The stored columns of the rows that `within` and `where` keep, and how to type them."""
        condition = self._condition(where)
        filtered_on = condition.columns if condition else ()
        to_read = [*names, *filtered_on, *self._read_rows, *self._unmasked_rows]
        stored = self._stored_batches(list(dict.fromkeys(to_read or self.columns[:1])))
        converter = self._converter(wanted, filtered_on, stored)
        if self._read_rows:
            selection = " and ".join(
                f"{name} {quoted(labels)}" for name, labels in self._read_rows.items()
            )
            keep = partial(_selected, self._read_rows)
            stored = stored.map(keep, f"No row of {self.name} has {selection}.")
        if condition:
            row_filter = self._filter(condition, converter)
            stored = stored.map(row_filter, f"No row of {self.name} meets --where {where!r}.")
        return self._refusing_totals(stored), converter

    def extend(
        self, wanted: Mapping[str, ColumnType], add: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> Batches[pl.DataFrame]:
        """Every row and column as it was, followed by the columns of `add(typed columns)`."""
        wanted = self._with_exact_names(wanted)
        stored = self._refusing_totals(self._stored_batches(self.columns))
        converter = self._converter(wanted, (), stored)
        marks = converter.shown_marks(_columns(wanted, Number))
        if self.all_text and len(marks) == 1:
            self.decimal_comma = marks == {"comma"}
        typed = self._typed(wanted, converter)
        stored_types = {name: self._dtypes(name) for name in self.columns}
        types = {
            name: common_type(dtypes) for name, dtypes in stored_types.items() if len(dtypes) > 1
        }
        return stored.map(partial(extended, typed, add, self._restorers, types, self.name))

    def with_new_values(
        self, wanted: Mapping[str, ColumnType], new_values: _Step, added: Sequence[str] = ()
    ) -> Batches[pl.DataFrame]:
        """Every row and stored column, with the numbers of `new_values(typed columns)` in place.

        Where those are null, a cell stays. Of the columns that were added, only `added` are kept.
        """
        both = self.extend(wanted, partial(beside_the_old, new_values))
        return both.map(partial(in_place, [*self._stored_types, *added], self.decimal_comma))

    def columns_that_tell_files_apart(self) -> list[str]:
        """Those that no file stores, but that their paths give, and not alike for all."""
        by_file = (addition.values for addition in self._additions if isinstance(addition, ByFile))
        varying = (column.name for values in by_file for column in values if column.n_unique() > 1)
        return [name for name in varying if name not in self._stored_types]

    def restore_types(self, wanted: Mapping[str, ColumnType]) -> None:
        """Have `extend` give these columns of a text file types, where that loses no value."""
        wanted = {
            key: column_type
            for key, column_type in self._with_exact_names(wanted).items()
            if self._from_text_file(column_type.column)
        }
        if wanted:
            stored = self._stored_batches(list(dict.fromkeys(_columns(wanted))))
            restored = restorers(self._converter(wanted, (), stored), wanted.values(), stored)
            self._restorers = {**self._restorers, **restored}

    def _from_text_file(self, name: str) -> bool:
        joined = self.lookup is not None and name in self.lookup.schema
        table = self.second if joined and self.second else self
        return all(source.all_text for source in table._sources)

    def _condition(self, where: str | None) -> WhereClause | None:
        return parse_where(where, self.find) if where and where.strip() else None

    def _filter(self, condition: WhereClause, converter: Converter) -> Filter:
        dated = self._stored_as(condition.columns, _is_dated)
        return Filter(condition, converter, dated, self.all_text)

    def _typed(self, wanted: Mapping[str, ColumnType], converter: Converter) -> _Step:
        typed = partial(converter.typed, wanted)
        return partial(_masked, typed, self._unmasked_rows) if self._unmasked_rows else typed

    def _refusing_totals(self, stored: Batches[pl.DataFrame]) -> Batches[pl.DataFrame]:
        totals = {
            (index << FILE_SHIFT) + row
            for index, source in enumerate(self._sources)
            for row in source.totals_rows
        }
        return stored.map(partial(_refuse_totals, totals, self.locate)) if totals else stored

    def value_types(self, names: Sequence[str]) -> dict[str, dict[str, int]]:
        """For each column, the first row of each type of value in it. See `infer_feature_types`."""
        stored_as = {
            "number": self._stored_as(names, lambda dtype: dtype.is_numeric()),
            "truth": self._stored_as(names, lambda dtype: dtype == pl.Boolean),
            "text": self._stored_as(
                names, lambda dtype: isinstance(dtype, pl.Categorical | pl.Enum)
            ),
        }
        first_rows = {
            name: {value_type: 0} for value_type, columns in stored_as.items() for name in columns
        }
        if untyped := [name for name in names if name not in first_rows]:
            first_rows |= {name: {} for name in untyped}
            for (name, value_type), row in (
                self._stored_batches(untyped).total(infer_feature_types).signs.items()
            ):
                first_rows[name][value_type] = row
        return first_rows

    def single_precision(self, name: str) -> bool:
        """Whether any file stores the column as Float32."""
        return pl.Float32() in self._dtypes(name)

    def to_native(self, result: Batches[pl.DataFrame], replaced: Sequence[str] = ()) -> Any:
        """The result of `extend` as a pandas or Dask frame if the table was one, else Polars.

        For that of `with_new_values`, `replaced` are the columns that have them.
        """
        return result.collect()

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(_folded(name), []).append(name)
        return names

    def _with_exact_names(self, wanted: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
        return {
            key: replace(column_type, column=self.find(column_type.column))
            for key, column_type in wanted.items()
        }

    def _dtypes(self, name: str) -> set[pl.DataType]:
        """The types in which the files store a column."""
        if name in self._added_types:
            return {self._added_types[name]}
        pairs = zip(self._sources, self._names_in_source, strict=True)
        return {
            source.schema[name_in_file[name]]
            for source, name_in_file in pairs
            if name in name_in_file
        }

    def _stored_as(
        self, names: Sequence[str], test: Callable[[pl.DataType], bool]
    ) -> frozenset[str]:
        """The columns among `names` whose stored type passes the test in every file."""
        return frozenset(name for name in names if all(map(test, self._dtypes(name))))

    def _files_that(self, test: Callable[[Source], bool]) -> frozenset[int]:
        """The numbers of the files that pass the test. JOINED_FILE stands for any of `second`."""
        files = {file for file, source in enumerate(self._sources) if test(source)}
        if self.second and self.second._files_that(test):
            files.add(JOINED_FILE)
        return frozenset(files)

    def _converter(
        self,
        wanted: Mapping[str, ColumnType],
        filtered_on: Sequence[str],
        stored: Batches[pl.DataFrame],
    ) -> Converter:
        """How to type these columns. It takes one pass over those that need all their rows seen."""
        time_columns = _columns(wanted, Time)
        # What a filter's or a time's column holds is known only from its values.
        untyped = [*filtered_on, *time_columns]
        may_be_numbers = [*untyped, *_columns(wanted, Number)]
        numeric = self._stored_as(untyped, _is_numeric)
        dated = self._stored_as(untyped, _is_dated)
        grouping_files = self._files_that(lambda source: source.may_group_with_points)
        lookups = [addition for addition in self._additions if isinstance(addition, Lookup)]
        joined = {name: lookup.locate for lookup in lookups for name in lookup.schema}
        may_hold_commas = self.options.decimal == "comma" or any(
            source.may_hold_commas for source in self._sources
        )
        mark_in_doubt = []
        if may_hold_commas or grouping_files or joined:
            mark_in_doubt = [
                name for name in may_be_numbers if any(map(holds_text, self._dtypes(name)))
            ]
        questions = Questions(
            marks=frozenset(mark_in_doubt),
            # A time that is stored as a number may still be a date, such as 20240131.
            value_types=frozenset(untyped) - numeric.difference(time_columns) - dated,
            positives=frozenset(
                (event.column, event.positive)
                for event in wanted.values()
                if isinstance(event, Indicator) and event.positive is not None
            ),
            joined=frozenset(joined),
        )
        inference = Inference()
        if questions.columns:
            inspected = (
                self._stored_batches(sorted(questions.columns)) if stored.streamed else stored
            )
            inference = inspected.total(partial(infer, questions))
        converter = Converter(
            inference,
            self.options,
            self.locate,
            numeric,
            comma_files=self._files_that(lambda source: source.decimal_comma),
            grouping_files=grouping_files,
            one_type=len(self._sources) == 1 and not stored.remote,
            unsettled=self._unsettled(may_be_numbers, joined),
            joined=joined,
        )
        converter.check_positives(wanted.values())
        return converter

    def _unsettled(self, names: Sequence[str], joined: Iterable[str]) -> frozenset[tuple[int, str]]:
        """Each (file, column) whose decimal mark only --decimal can tell."""
        unsettled = {
            (file, name)
            for file, name_in_file in enumerate(self._names_in_source)
            for name in names
            if name_in_file.get(name) in self._sources[file].unsettled
        }
        for source in self.second._sources if self.second else ():
            unsettled |= {(JOINED_FILE, name) for name in joined if name in source.unsettled}
        return frozenset(unsettled)

    def _stored_batches(self, names: Sequence[str]) -> Batches[pl.DataFrame]:
        """The named columns as they are stored, JOINED_ROW if any is joined, and ROW."""
        to_load = list(names)
        steps: list[_Step] = []
        for addition in reversed(self._additions):
            if added := [name for name in to_load if name in addition.schema]:
                to_load = [
                    name for name in dict.fromkeys((*to_load, *addition.needs)) if name not in added
                ]
                steps.insert(0, partial(addition.add, added))
        if not steps:
            return self._loaded(names)
        stored_names = (name for name in self._stored_types if name not in self._added_types)
        return self._loaded(to_load or [next(stored_names)]).map(
            partial(_with_additions, steps, names)
        )

    def _loaded(self, names: Sequence[str]) -> Batches[pl.DataFrame]:
        values = len(names) * sum(source.rows for source in self._sources if source.on_disk)
        streamed = values > batches.STREAM_PAST_VALUES or self.options.scheduler is not None
        types = {name: self._stored_types[name] for name in names}
        tasks = loading_tasks(self._sources, self._names_in_source, types, streamed)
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


def _columns(wanted: Mapping[str, ColumnType], of_type: type = object) -> list[str]:
    return [
        column_type.column for column_type in wanted.values() if isinstance(column_type, of_type)
    ]


def _folded(name: str) -> str:
    """Equal for names that differ only in case, spacing or Unicode composition."""
    return unicodedata.normalize("NFC", " ".join(str(name).split())).casefold()


def _is_numeric(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def _is_dated(dtype: pl.DataType) -> bool:
    return dtype in (pl.Date, pl.Datetime)


def _matched_names(
    columns: Mapping[str, object], first_file: str, other: Source, ragged: bool
) -> dict[str, str]:
    """What `other` calls each of the columns. Their order and letter case may differ."""
    other_spellings = {_folded(name): name for name in other.schema if name not in columns}
    matches = {
        name: name if name in other.schema else other_spellings.pop(_folded(name), None)
        for name in columns
    }
    unmatched = [
        *(name for name, match in matches.items() if match is None),
        *other_spellings.values(),
    ]
    if unmatched and not ragged:
        raise InputError(
            f"Only one of {first_file} and {other.name} has {quoted(unmatched)}. "
            "Files that are read together need the same columns."
        )
    return {name: match for name, match in matches.items() if match is not None}


def _with_additions(
    steps: Sequence[_Step], names: Sequence[str], frame: pl.DataFrame
) -> pl.DataFrame:
    for step in steps:
        frame = step(frame)
    return pl.DataFrame({name: frame[name] for name in (*names, JOINED_ROW, ROW) if name in frame})


def _stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """One frame. A column that its files store in different types becomes text."""
    columns = {}
    for name in frames[0].columns:
        pieces = [frame[name] for frame in frames]
        mixed = len({piece.dtype for piece in pieces}) > 1
        columns[name] = pl.concat(list(map(as_text, pieces)) if mixed else pieces, rechunk=True)
    return pl.DataFrame(columns)


def _distinct_rows(frame: pl.DataFrame) -> list[tuple[Any, ...]]:
    return frame.drop(ROW).unique(maintain_order=True).rows()


def _selected(rows: Selection, frame: pl.DataFrame) -> pl.DataFrame:
    for name, labels in rows.items():
        values = plain(frame[name])
        seen = values.unique()
        chosen = seen.filter(
            pl.Series([label in labels for label in canonical_labels(seen)], dtype=pl.Boolean)
        )
        if len(chosen) < len(seen):
            frame = frame.filter(values.is_in(chosen.implode(), nulls_equal=True))
    return frame


def _masked(typed: _Step, rows: Selection, frame: pl.DataFrame) -> pl.DataFrame:
    """The typed batch, with nulls in the rows that are not selected."""
    kept = typed(_selected(rows, frame))
    return frame.select(ROW).join(kept, ROW, "left", maintain_order="left").select(kept.columns)


def _refuse_totals(totals: set[int], locate: Locator, frame: pl.DataFrame) -> pl.DataFrame:
    if first_total := frame[ROW].filter(frame[ROW].is_in(list(totals))).head(1).to_list():
        raise InputError(
            f"A row, {locate(first_total)}, is labelled as a total or an average. Remove it; "
            "all but apply can also leave it out with --where. If it is a forecast like the "
            "others, give it another label."
        )
    return frame
