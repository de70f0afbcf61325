"""The series that tell whether the rows resemble a reference: the regime, or else the outcome."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Number
from typing import Any, Self

import numpy as np
import polars as pl

from howsure.common.text import Key
from howsure.data.arrays.matching import table_for
from howsure.data.cases import Cases
from howsure.data.columns.binding import column_types
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.maths.types import Floats, Ints
from howsure.roles import LONG_FORMS, ROLES
from howsure.stats.reference import ReferenceSeries
from howsure.tables.batches import ROW
from howsure.tables.opening import open_table
from howsure.tables.source import ReadOptions
from howsure.tables.table import Table


def regime_series(cases: Cases) -> Iterator[tuple[str, Floats]]:
    """One track's named series. Classes have no order, so each is a 0/1 series of its own."""
    schema = cases.schema
    if schema.roles.regime:
        yield from zip(map(repr, schema.roles.regime), cases.values("regime").T, strict=True)
    elif schema.spec.labels:
        outcome = cases.outcome
        for index, label in enumerate(schema.spec.labels):
            yield f"class {label}", np.where(np.isnan(outcome), np.nan, outcome == index)
    else:
        yield repr(schema.tracks[0].outcome[0]), cases.outcome


@dataclass(frozen=True)
class ReferenceRows:
    """The reference in time order, one row a case. It needs only the series' own columns."""

    cases: Cases
    table: Table
    _series: dict[Hashable, dict[str, ReferenceSeries]] = field(default_factory=dict)

    @classmethod
    def read(
        cls, data: Any, schema: Schema, options: ReadOptions, where: str | None = None
    ) -> Self:
        needed = "regime" if schema.roles.regime else schema.outcome_role
        if is_array(data):
            data = table_for(schema, {needed: data})
        table = open_table(data, replace(options.for_reference(), scheduler=None))
        read = [needed, *roles_present(table, schema, "time", "case", "by")]
        if needed == "outcome":
            read += roles_present(table, schema, "prediction")
        unread = [role for role in ROLES if role not in read]
        narrow_schema = replace(schema.without(*unread), case_keys=())
        try:
            types = column_types(table, narrow_schema)
        except InputError as error:
            raise InputError(
                f"The reference must hold the {needed}. {error.message} To compare another "
                "column, name it with --regime."
            ) from None
        frame = table.read(types, where).collect()
        if "time" in read:
            frame = frame.sort(narrow_schema.keys("time"), maintain_order=True, nulls_last=True)
        frame = each_case_once(frame, table, schema)
        return cls(Cases.of(frame, narrow_schema, table.locate), table)

    @cached_property
    def _groups(self) -> dict[Key, Ints]:
        return self.cases.groups("by").rows() if self.cases.schema.roles.by else {}

    def series(self, track: int = 0, group: Key | None = None) -> dict[str, ReferenceSeries]:
        """A group's own rows, where the reference has any; else all."""
        if group not in self._groups:
            group = None
        if (track, group) not in self._series:
            cases = self.cases if group is None else self.cases[self._groups[group]]
            if not cases.schema.roles.regime:
                cases = cases.tracks([track])
            self._series[track, group] = {
                name: ReferenceSeries(name, values[~np.isnan(values)])
                for name, values in regime_series(cases)
            }
        return self._series[track, group]


def roles_present(table: Table, schema: Schema, *roles: str) -> list[str]:
    """Those of the roles that are in use, and whose columns the table has."""
    in_use = filter(schema.roles.names, roles)
    return [role for role in in_use if all(map(table.has, schema.roles.names(role)))]


def each_case_once(frame: pl.DataFrame, table: Table, schema: Schema) -> pl.DataFrame:
    """Without the rows that repeat a case for another model, replicate or level.

    Rows of one case that state different values are not copies of each other.
    """
    has_copies = roles_present(table, schema, "model", "replicate", *LONG_FORMS)
    keys = ("case", "time") if has_copies else ("case",)
    if not roles_present(table, schema, *keys):
        return frame
    return frame.unique(frame.drop(ROW).columns, keep="first", maintain_order=True)


def is_array(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return not data or isinstance(data[0], Number | np.bool_ | list)
    return hasattr(data, "dtype")
