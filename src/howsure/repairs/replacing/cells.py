"""Which cells of a table get which repaired values, in wide form and in long form.

A *track* is one forecaster's columns for one output. In *wide form* a forecast takes one row; in
*long form* it takes a row for each of its levels, members or classes, and a `Lengthener` leads from
whole forecasts back to those rows. A *typed frame* is a batch of the table's rows, parsed, whose
columns have *keys* such as `forecast:q0.9`. A *placer* matches `Cases`, which are rows of
forecasts, with their fitted repair, and gives them as `Repaired`. A *request* holds the options of
`apply`. A *layout* is another tool's way of writing forecasts; its `bands` are each model's
quantile columns, with their levels. A *shortfall* is a stated expected shortfall.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import polars as pl

from howsure.common.text import quoted
from howsure.data.cases import Cases
from howsure.data.columns.binding import column_types
from howsure.data.layouts.long import Lengthener, with_levels
from howsure.data.layouts.named import Named
from howsure.data.schema import Track
from howsure.errors import InputError
from howsure.maths.types import Floats
from howsure.repairs.applying.apply import Placer
from howsure.repairs.applying.columns import numbers, repaired_shortfalls
from howsure.repairs.applying.new_rows import NewRows
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request
from howsure.repairs.model import RepairModel
from howsure.repairs.replacing.forecast import on_stated_scale, repaired_values
from howsure.tables.steps.column_types import ColumnType, Number


class _TrackColumns(NamedTuple):
    """The typed keys of a track's columns, and for quantiles the level of each."""

    keys: tuple[str, ...]
    levels: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Cells:
    """The columns that `--replace` overwrites, and the function that gives their new values.

    `repair` takes a typed frame to new numbers for the `keys`, and can be pickled, for Dask.
    `types` says how to read that frame, and `levels` are those of all the quantiles in the table.
    """

    types: Mapping[str, ColumnType]
    keys: tuple[str, ...]
    levels: frozenset[float]
    repair: Callable[[pl.DataFrame], list[Floats]]

    @classmethod
    def of_wide_form(
        cls,
        fitted: RepairModel,
        rows: NewRows,
        request: Request,
        placer: Placer,
        layout: type[Named],
    ) -> Self:
        """The cells to overwrite where each row holds whole forecasts.

        They are each track's columns, its quantiles at levels that the fit lacked, and any
        shortfall. A column that two forecasts share is refused, since it cannot hold both repairs.
        """
        table, levels = rows.table, fitted.schema.spec.levels
        types, by_track = column_types(table, rows.schema), []
        bands = layout.bands(table) if levels else {}
        for track in fitted.schema.tracks:
            others = _at_other_levels(track, bands, table.find)
            types |= {f"forecast:{name}": Number(name) for name in others}
            keys = tuple(f"forecast:{name}" for name in (*track.read_columns, *others))
            by_track.append(_TrackColumns(keys, (*levels, *others.values())))
        all_keys = tuple(key for columns in by_track for key in columns.keys)
        all_keys += rows.schema.keys("shortfall")
        uses = Counter(types[key].column for key in all_keys)
        if shared := [name for name, count in uses.items() if count > 1]:
            raise InputError(
                f"Several forecasts share the column {quoted(shared)}, which cannot hold the "
                "repair of each. Give each a copy and fit again, or leave --replace out."
            )
        to_cases = partial(Cases.of, schema=rows.schema, locate=table.locate)
        all_levels = frozenset(level for columns in by_track for level in columns.levels)
        repair = partial(_wide_values, partial(placer, fitted), to_cases, request, by_track)
        return cls(types, all_keys, all_levels, repair)

    @classmethod
    def of_long_form(cls, repaired: Repaired, rows: NewRows, request: Request) -> Self:
        """The cells to overwrite in long form: the column of values, and any shortfall.

        A quantile is repaired at its row's own level, whether or not the fit had that.

        Class probabilities are rescaled to sum to 1 over the classes that have a row.
        """
        schema, lengthener = rows.schema, rows.lengthener
        if schema.roles.category:
            probabilities = lengthener.over_stated_classes(rows.frames, repaired.probabilities(0))
            by_level = on_stated_scale(probabilities, schema.spec)
        else:
            if schema.roles.quantile_level:
                unfitted = replace(lengthener.schema, spec=replace(schema.spec, levels=()))
                schema = with_levels(unfitted, rows.frames, rows.table.locate)
                lengthener = replace(lengthener, schema=schema)
            by_level = repaired_values(repaired, 0, request, schema.spec.levels)
        types, levels = column_types(rows.table, rows.schema), frozenset(schema.spec.levels)
        repair = partial(_long_values, lengthener, by_level, _shortfalls(repaired, request))
        return cls(types, schema.keys("value", "shortfall"), levels, repair)

    @property
    def columns(self) -> tuple[str, ...]:
        """What the table calls the columns that change."""
        return tuple(self.types[key].column for key in self.keys)

    def new_values(self, typed: pl.DataFrame) -> pl.DataFrame:
        """A batch's repaired columns, under the table's names, with null for a cell that stays.

        An empty cell stays empty.
        """
        by_key = zip(self.keys, self.columns, self.repair(typed), strict=True)
        return pl.DataFrame(
            numbers("", values).set(typed[key].is_null(), None).alias(name)
            for key, name, values in by_key
        )


def _at_other_levels(
    track: Track, bands: Mapping[str, Mapping[str, float]], find: Callable[[str], str]
) -> dict[str, float]:
    """The quantile columns of the track's forecaster that the fit did not use, with their levels.

    `find` gives the table's own spelling of a column's name.
    """
    fitted_columns = set(map(find, track.read_columns))
    return {
        name: level
        for level_of in bands.values()
        if fitted_columns & level_of.keys()
        for name, level in level_of.items()
        if name not in fitted_columns
    }


def _wide_values(
    place: Callable[[Cases], Repaired],
    to_cases: Callable[[pl.DataFrame], Cases],
    request: Request,
    by_track: list[_TrackColumns],
    typed: pl.DataFrame,
) -> list[Floats]:
    """A batch's repaired columns: those of each track in turn, and then any shortfall."""
    repaired = place(to_cases(typed))
    values = [
        column
        for track, columns in enumerate(by_track)
        for column in repaired_values(repaired, track, request, columns.levels).T
    ]
    return [*values, *_shortfalls(repaired, request)]


def _shortfalls(repaired: Repaired, request: Request) -> list[Floats]:
    """The one column of a forecast that states an expected shortfall, and else none."""
    has_shortfall = repaired.fitted.schema.roles.shortfall
    return [repaired_shortfalls(repaired, request)] if has_shortfall else []


def _long_values(
    lengthener: Lengthener, by_level: Floats, by_forecast: list[Floats], typed: pl.DataFrame
) -> list[Floats]:
    """A long-form batch's repaired columns: each row's value, and then any shortfall.

    `by_level` is (forecasts, levels). `by_forecast` has values that all of a forecast's rows
    repeat.
    """
    forecasts = lengthener.forecasts(typed)
    repeated = (pl.Series(values).gather(forecasts).to_numpy() for values in by_forecast)
    return [lengthener.at_own_levels(typed, forecasts, by_level), *repeated]
