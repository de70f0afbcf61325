"""Open a table from files or a frame, and read typed columns from it in batches."""

import difflib
import unicodedata
from collections.abc import Callable, Mapping, Sequence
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
from howsure.tables.parsing.inference import Inference, Questions, feature_sorts, infer
from howsure.tables.parsing.labels import spelled
from howsure.tables.source import ReadOptions, Source
from howsure.tables.steps.additions import Addition, Lookup
from howsure.tables.steps.column_types import ColumnType, Converter, Event, Label, Number, Time
from howsure.tables.steps.extending import Restorers, common_type, extended, restorers
from howsure.tables.steps.loading import loading_tasks
from howsure.tables.where.condition import Condition, Filter, parse_where

_MOST_REMARKS = 3  # a folder of workbooks would fill the screen
_Step = Callable[[pl.DataFrame], pl.DataFrame]
# The rows that hold one of these labels in each of these columns.
Selection = Mapping[str, Sequence[str | None]]


class Table:
    """The rows of one or more files, or of a frame."""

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
            known = set(map(_folded, self._stored_types))
            for schema in {tuple(source.schema): source.schema for source in sources}.values():
                self._stored_types |= {n: t for n, t in schema.items() if _folded(n) not in known}
                known.update(map(_folded, schema))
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
        self._own_names = [
            _matched_names(self._stored_types, sources[0].name, source, ragged)
            for source in sources
        ]
        self._additions: tuple[Addition, ...] = ()
        self._added_types: dict[str, pl.DataType] = {}
        self.second: Table | None = None  # that is joined to it
        self.lookup: Lookup | None = None  # and how
        self.remarks: tuple[str, ...] = ()  # on what its files hold and it does not
        self._within: Selection = {}
        self._restored: Restorers = {}
        self._only: Selection = {}

    def left_out(self) -> list[str]:
        """Sentences on the files, sheets and cells that were not read, here or in `second`."""
        within_files = [text for source in self._sources for text in source.remarks]
        if len(within_files) > _MOST_REMARKS:
            more = counted(len(within_files) - _MOST_REMARKS, "more such remark")
            within_files[_MOST_REMARKS:] = [f"The other files have {more}."]
        return [*self.remarks, *within_files, *(self.second.left_out() if self.second else ())]

    def only(self, rows: Selection) -> Self:
        """With the other rows read as empty. Unlike those that `read` leaves out, they stay."""
        narrowed = copy(self)
        narrowed._only = {self.find(name): labels for name, labels in rows.items()}
        return narrowed

    def within(self, rows: Selection) -> Self:
        """With the other rows left out of each `read`, before its own `where` sees them."""
        narrowed = copy(self)
        narrowed._within = {self.find(name): labels for name, labels in rows.items()}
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
        return _stacked(list(self._kept(names, {}, None)[0]))

    def stores_times(self, name: str) -> bool:
        return bool(self._stored_as([name], _is_dated))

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
        wanted = self._found(wanted)
        stored, converter = self._kept(_columns(wanted), wanted, where)
        return stored.map(self._typed(wanted, converter))

    def distinct(self, names: Sequence[str], where: str | None = None) -> list[tuple[Any, ...]]:
        """Each set of these columns' labels once, in the order of the rows."""
        labels = {str(place): Label(name) for place, name in enumerate(names)}
        return list(dict.fromkeys(self.read(labels, where).total(_distinct_rows)))

    def _kept(
        self, names: Sequence[str], wanted: Mapping[str, ColumnType], where: str | None
    ) -> tuple[Batches[pl.DataFrame], Converter]:
        condition = self._condition(where)
        filtered_on = condition.columns if condition else ()
        read = [*names, *filtered_on, *self._within, *self._only]
        stored = self._stored(list(dict.fromkeys(read or self.columns[:1])))
        converter = self._converter(wanted, filtered_on, stored)
        if self._within:
            told = " and ".join(f"{name} {quoted(own)}" for name, own in self._within.items())
            keep = partial(_selected, self._within)
            stored = stored.map(keep, f"No row of {self.name} has {told}.")
        if condition:
            meets = self._filter(condition, converter)
            stored = stored.map(meets, f"No row of {self.name} meets --where {where!r}.")
        return self._without_totals(stored), converter

    def extend(
        self, wanted: Mapping[str, ColumnType], add: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> Batches[pl.DataFrame]:
        """Every row and column as it was, followed by the columns of `add(typed columns)`."""
        wanted = self._found(wanted)
        stored = self._without_totals(self._stored(self.columns))
        converter = self._converter(wanted, (), stored)
        marks = converter.shown_marks(_columns(wanted, Number))
        if self.all_text and len(marks) == 1:
            self.decimal_comma = marks == {"comma"}
        typed = self._typed(wanted, converter)
        stored_types = {name: self._types(name) for name in self.columns}
        types = {name: common_type(each) for name, each in stored_types.items() if len(each) > 1}
        return stored.map(partial(extended, typed, add, self._restored, types, self.name))

    def restore_types(self, wanted: Mapping[str, ColumnType]) -> None:
        """Have `extend` give these columns of a text file types, where that loses no value."""
        wanted = {
            key: column_type
            for key, column_type in self._found(wanted).items()
            if self._from_text_file(column_type.column)
        }
        if wanted:
            stored = self._stored(list(dict.fromkeys(_columns(wanted))))
            restored = restorers(self._converter(wanted, (), stored), wanted.values(), stored)
            self._restored = {**self._restored, **restored}

    def _from_text_file(self, name: str) -> bool:
        joined = self.lookup is not None and name in self.lookup.schema
        table = self.second if joined and self.second else self
        return all(source.all_text for source in table._sources)

    def _condition(self, where: str | None) -> Condition | None:
        return parse_where(where, self.find) if where and where.strip() else None

    def _filter(self, condition: Condition, converter: Converter) -> Filter:
        dated = self._stored_as(condition.columns, _is_dated)
        return Filter(condition, converter, dated, self.all_text)

    def _typed(self, wanted: Mapping[str, ColumnType], converter: Converter) -> _Step:
        typed = partial(converter.typed, wanted)
        return partial(_emptied, typed, self._only) if self._only else typed

    def _without_totals(self, stored: Batches[pl.DataFrame]) -> Batches[pl.DataFrame]:
        totals = {
            (index << FILE_SHIFT) + row
            for index, source in enumerate(self._sources)
            for row in source.totals_rows
        }
        return stored.map(partial(_refuse_totals, totals, self.locate)) if totals else stored

    def sorts(self, names: Sequence[str]) -> dict[str, dict[str, int]]:
        """For each column, the first row of each sort of value in it. See `feature_sorts`."""
        stored_as = {
            "number": self._stored_as(names, lambda dtype: dtype.is_numeric()),
            "truth": self._stored_as(names, lambda dtype: dtype == pl.Boolean),
            "text": self._stored_as(
                names, lambda dtype: isinstance(dtype, pl.Categorical | pl.Enum)
            ),
        }
        found = {name: {sort: 0} for sort, own in stored_as.items() for name in own}
        if untyped := [name for name in names if name not in found]:
            found |= {name: {} for name in untyped}
            for (name, sort), row in self._stored(untyped).total(feature_sorts).signs.items():
                found[name][sort] = row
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
        if name in self._added_types:
            return {self._added_types[name]}
        pairs = zip(self._sources, self._own_names, strict=True)
        return {source.schema[own[name]] for source, own in pairs if name in own}

    def _stored_as(
        self, names: Sequence[str], test: Callable[[pl.DataType], bool], files: Any = all
    ) -> frozenset[str]:
        return frozenset(name for name in names if files(map(test, self._types(name))))

    def _files_that(self, test: Callable[[Source], bool]) -> frozenset[int]:
        joined = [JOINED_FILE] * bool(self.second and self.second._files_that(test))
        return frozenset([*(at for at, each in enumerate(self._sources) if test(each)), *joined])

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
        lookups = [each for each in self._additions if isinstance(each, Lookup)]
        joined = {name: each.locate for each in lookups for name in each.schema}
        doubt = commas or bool(grouping or joined)
        questions = Questions(
            marks=frozenset(n for n in numbers if doubt and any(map(holds_text, self._types(n)))),
            sorts=frozenset(timed) - numeric.difference(clocks) - self._stored_as(timed, _is_dated),
            positives=frozenset(
                (each.column, each.positive)
                for each in wanted.values()
                if isinstance(each, Event) and each.positive is not None
            ),
            joined=frozenset(joined),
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
                if own.get(name) in self._sources[file].unsettled
            )
            | {(JOINED_FILE, name) for name in joined if self._unsettled_in_second(name)},
            joined=joined,
        )
        converter.check_positives(wanted.values())
        return converter

    def _unsettled_in_second(self, name: str) -> bool:
        return bool(self.second and any(name in each.unsettled for each in self.second._sources))

    def _stored(self, names: Sequence[str]) -> Batches[pl.DataFrame]:
        """The named columns as they are stored, JOINED_ROW if any is joined, and ROW."""
        own = list(names)
        steps: list[_Step] = []
        for addition in reversed(self._additions):
            if added := [name for name in own if name in addition.schema]:
                own = [name for name in dict.fromkeys((*own, *addition.needs)) if name not in added]
                steps.insert(0, partial(addition.add, added))
        if not steps:
            return self._loaded(names)
        spare = (name for name in self._stored_types if name not in self._added_types)
        return self._loaded(own or [next(spare)]).map(partial(_completed, steps, names))

    def _loaded(self, names: Sequence[str]) -> Batches[pl.DataFrame]:
        values = len(names) * sum(source.rows for source in self._sources if source.on_disk)
        streamed = values > batches.STREAM_PAST_VALUES or self.options.scheduler is not None
        types = {name: self._stored_types[name] for name in names}
        tasks = loading_tasks(self._sources, self._own_names, types, streamed)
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
    return [each.column for each in wanted.values() if isinstance(each, of_type)]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(str(name).split())).casefold()


def _is_numeric(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def _is_dated(dtype: pl.DataType) -> bool:
    return dtype in (pl.Date, pl.Datetime)


def _matched_names(
    columns: Mapping[str, object], first: str, other: Source, ragged: bool
) -> dict[str, str]:
    """What `other` calls each of the columns. Their order and letter case may differ."""
    spare = {_folded(name): name for name in other.schema if name not in columns}
    own = {n: n if n in other.schema else spare.pop(_folded(n), None) for n in columns}
    unmatched = [*(name for name, match in own.items() if match is None), *spare.values()]
    if unmatched and not ragged:
        raise InputError(
            f"Only one of {first} and {other.name} has {quoted(unmatched)}. "
            "Files that are read together need the same columns."
        )
    return {name: match for name, match in own.items() if match is not None}


def _completed(steps: Sequence[_Step], names: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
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
            pl.Series([label in labels for label in spelled(seen)], dtype=pl.Boolean)
        )
        if len(chosen) < len(seen):
            frame = frame.filter(values.is_in(chosen.implode(), nulls_equal=True))
    return frame


def _emptied(typed: _Step, rows: Selection, frame: pl.DataFrame) -> pl.DataFrame:
    kept = typed(_selected(rows, frame))
    return frame.select(ROW).join(kept, ROW, "left", maintain_order="left").select(kept.columns)


def _refuse_totals(totals: set[int], locate: Locator, frame: pl.DataFrame) -> pl.DataFrame:
    if found := frame[ROW].filter(frame[ROW].is_in(list(totals))).head(1).to_list():
        raise InputError(
            f"A row, {locate(found)}, is labelled as a total or an average. Remove it; all but "
            "apply can also leave it out with --where. If it is a forecast like the others, give "
            "it another label."
        )
    return frame
