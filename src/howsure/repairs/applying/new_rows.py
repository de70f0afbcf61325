"""Add columns to a table of new forecasts, batch by batch. Repairs and rules both do it so.

A *repair* is a fitted correction of a forecast's stated uncertainty, and a *rule* says on which
rows to act. A *schema* describes a table's forecasts; its *roles* say which column holds what. A
*track* is one forecaster's columns for one output. In *long form*, one forecast takes several rows
of the table: one for each quantile level, member or class. `Cases` always have one row for each
forecast.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import polars as pl

from howsure.common.text import Key
from howsure.data.cases import Cases, rows_where
from howsure.data.columns.binding import column_types
from howsure.data.dataset import Dataset
from howsure.data.layouts.long import Lengthener
from howsure.data.schema import Schema
from howsure.roles import LONG_ROLES
from howsure.tables.batches import Batches
from howsure.tables.table import Table

_Result = TypeVar("_Result")

# From a batch of the table's typed rows to their new columns. It can be pickled, for Dask.
ColumnAdder = Callable[[pl.DataFrame], pl.DataFrame]


def for_new_rows(schema: Schema, wide: bool, *other_roles: str) -> Schema:
    """The schema with only the roles that `apply` reads, and the `other_roles`.

    `wide` is for a table with a column for each quantile, though the fit was in long form.
    """
    if wide and schema.long_form:
        schema = schema.without(*LONG_ROLES).with_roles(**schema.tracks[0].columns)
    if schema.long_form:
        # These say which rows make up one forecast.
        identifying = ("case",) if schema.roles.case else ("time", "cluster")
        other_roles += ("replicate", *identifying)
    return schema.read_by("apply", *other_roles)


@dataclass(frozen=True, eq=False)
class NewRows:
    """A table, and the schema (from `for_new_rows`) by which its forecasts are read."""

    table: Table
    schema: Schema

    @property
    def frames(self) -> Batches[pl.DataFrame]:
        """The columns that the schema reads, typed."""
        return self.table.read(column_types(self.table, self.schema))

    @cached_property
    def all_cases(self) -> Cases:
        """Every forecast, in memory. The long form needs that: its rows may be in any batch."""
        return Dataset.read(self.table, self.schema).collect()

    @cached_property
    def lengthener(self) -> Lengthener:
        """In long form: which of `all_cases` each of the table's rows belongs to."""
        return Lengthener.of(self.all_cases)

    def total(self, summarise: Callable[[Cases], _Result]) -> _Result:
        """The sum of each batch's summary."""
        if self.schema.long_form:
            return summarise(self.all_cases)
        return self.frames.total(self._on_frames(summarise))

    def column_adder(
        self, columns_of: Callable[[Cases], pl.DataFrame], no_forecast: bool | None = None
    ) -> ColumnAdder:
        """The function that gives a batch of the table's rows their new columns.

        `columns_of` gives a row for each forecast. In long form, each of its rows repeats that, and
        a row that belongs to no forecast gets the value `no_forecast`.
        """
        if self.schema.long_form:
            return partial(_repeated, self.lengthener, columns_of(self.all_cases), no_forecast)
        return self._on_frames(columns_of)

    def extended(self, add_columns: ColumnAdder) -> Batches[pl.DataFrame]:
        """The table's batches with the new columns, which are worked out on demand."""
        return self.table.extend(column_types(self.table, self.schema), add_columns)

    def _on_frames(self, function: Callable[[Cases], _Result]) -> Callable[[pl.DataFrame], _Result]:
        to_cases = partial(Cases.of, schema=self.schema, locate=self.table.locate)
        return partial(_composed, function, to_cases)


def forecasts_by_group(cases: Cases) -> Counter[Key]:
    """How many rows hold a forecast, by their model (if that is a column) and their group."""
    has_forecast = np.logical_or.reduce([forecast.present for forecast in cases.forecasts])
    if not cases.schema.keys("model", "by"):
        return +Counter[Key]({(): int(has_forecast.sum())})
    return cases.groups("model", "by")[rows_where(has_forecast)].counts()


def _composed(
    function: Callable[[Cases], _Result],
    to_cases: Callable[[pl.DataFrame], Cases],
    frame: pl.DataFrame,
) -> _Result:
    return function(to_cases(frame))


def _repeated(
    lengthener: Lengthener, by_forecast: pl.DataFrame, no_forecast: bool | None, frame: pl.DataFrame
) -> pl.DataFrame:
    """Copy each forecast's new values to all the long-form rows that make it up."""
    forecast_of_row = lengthener.forecasts(frame)
    by_row = pl.DataFrame([column.gather(forecast_of_row) for column in by_forecast])
    return by_row if no_forecast is None else by_row.fill_null(no_forecast)
