"""A column `horizon`, for a forecasting layout whose table has none: how far ahead each row is.

It is added only where a role or --where names it, so that no pattern and no output picks it up.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from howsure.common.durations import DAY
from howsure.errors import InputError
from howsure.roles import CONTEXT_ROLES, Roles
from howsure.tables.steps.additions import Keys
from howsure.tables.steps.column_types import ColumnType, Label, Time
from howsure.tables.table import Table

HORIZON = "horizon"
_KEYS = ("0", "1")  # what `Keys` calls its two columns


class HorizonColumns(NamedTuple):
    """The horizon runs from the `start` to the time that is `due`.

    With `in_steps`, it numbers the due times of each start from 1, and the start may be any label.
    Otherwise the start is a time, and the horizon is the difference: in days, for dates.
    """

    start: str
    due: str
    in_steps: bool = False

    @property
    def meaning(self) -> str:
        if self.in_steps:
            return f"The horizon counts the steps of {self.due} within each {self.start}, from 1."
        return f"The horizon is {self.due} less {self.start}, in days if they are dates."


def lacks_horizon(table: Table, roles: Roles) -> bool:
    """Whether the roles name one, and the table has no such column."""
    named = [name.lower() for role in (*CONTEXT_ROLES, "features") for name in roles.names(role)]
    is_wanted = HORIZON in named or HORIZON in (roles.where or "").lower()
    return is_wanted and not table.has(HORIZON)


def with_horizon(table: Table, columns: HorizonColumns) -> Table:
    """It is found from all the rows, so --where does not change it."""
    start, due = table.find(columns.start), table.find(columns.due)
    types: dict[str, ColumnType] = {_KEYS[0]: Label(start), _KEYS[1]: Label(due), "due": Time(due)}
    if not columns.in_steps:
        types["start"] = Time(start)
    pairs = pl.concat(table.read(types).total(_distinct_pairs)).unique(_KEYS).drop_nulls()
    if columns.in_steps:
        horizon = pl.col("due").rank("dense").over(_KEYS[0]).cast(pl.Int64)
    elif pairs["start"].dtype != pairs["due"].dtype:
        raise InputError(
            f"Only one of {start!r} and {due!r} holds dates, so they give no horizon. Add a column "
            f"{HORIZON!r} to the table."
        )
    else:
        horizon = pl.col("due").to_physical() - pl.col("start").to_physical()
        if pairs["due"].dtype.is_temporal():
            horizon = (horizon / DAY).round(6)
    keys = Keys((start, due), orders=((), ()), blanks=False, locate=table.locate)
    return table.with_added(_Horizons(keys, pairs.select(*_KEYS, horizon.alias(HORIZON))))


def _distinct_pairs(frame: pl.DataFrame) -> list[pl.DataFrame]:
    return [frame.unique(_KEYS)]


@dataclass(frozen=True, eq=False)
class _Horizons:
    """Adds each row's horizon, from that of every pair of a start and a due time."""

    keys: Keys
    by_pair: pl.DataFrame

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        return {HORIZON: self.by_pair[HORIZON].dtype}

    @property
    def needs(self) -> Sequence[str]:
        return self.keys.columns

    def add(self, names: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
        matched = self.keys.of(frame).join(self.by_pair, _KEYS, "left", maintain_order="left")
        return frame.hstack([matched[HORIZON]])
