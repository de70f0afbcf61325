"""Check against the rows each role that was guessed from a column's name alone.

The user did not ask for such a role, so it must never make a row drop out.

An empty model or replicate is one more, named "(empty)". An empty case is a case of its own, and an
empty time counts as the earliest. A case with under 5 values is dropped. So is a time that is half
empty, or that is named "time" and holds under 5 different numbers in no order. A role that the verb
requires is never dropped.
"""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from howsure.common.text import EMPTY
from howsure.data.columns.binding import column_types
from howsure.data.schema import Schema
from howsure.errors import HowsureWarning
from howsure.roles import ROLES, flag
from howsure.tables.batches import ROW, Batches
from howsure.tables.table import Table

# A column with fewer different values is more likely an attribute than a time or a case.
_FEWEST_VALUES = 5


@dataclass(frozen=True)
class _GuessedColumns:
    """What the rows that have an outcome hold, by role. Those of batches add."""

    rows: int
    empty: Counter[str]
    smallest: dict[str, pl.Series]  # see `_smallest_few`
    times_unordered: bool

    def __add__(self, other: "_GuessedColumns") -> "_GuessedColumns":
        smallest = {
            role: _smallest_few(pl.concat([values, other.smallest[role]]))
            for role, values in self.smallest.items()
        }
        unordered = self.times_unordered or other.times_unordered
        return _GuessedColumns(
            self.rows + other.rows, self.empty + other.empty, smallest, unordered
        )


def check_guesses(
    table: Table, schema: Schema, frames: Batches[pl.DataFrame]
) -> tuple[Schema, Batches[pl.DataFrame]]:
    """Turn off a guess that its values contradict, and fill the empty cells of the others."""
    keys, inspected = {role: schema.keys(role)[0] for role in schema.guessed}, frames
    if frames.streamed:  # this pass need not read the forecasts, nor dates of which none is empty
        if "time" in keys and table.stores_a_time_in_every_row(schema.roles.names("time")[0]):
            del keys["time"]
        if not keys:
            return schema, frames
        unread = (role for role in ROLES if role not in (schema.outcome_role, "prediction", *keys))
        inspected = table.read(column_types(table, schema.without(*unread)), schema.roles.where)
    summary = inspected.total(partial(_summarise, keys))
    dropped: dict[str, Any] = {}
    fills = []
    for role, key in keys.items():
        column, empty = schema.roles.names(role)[0], summary.empty[role]
        if reason := _reason_to_drop(role, summary, schema):
            dropped[role] = ()
            notice = f"{reason}, so it was not taken as {flag(role)}. If it is that, name it."
        elif empty:
            value, how = _value_for_empty_cells(role, summary)
            fills.append(pl.col(key).fill_null(pl.when(_has_outcome()).then(value)))
            notice = (
                f"was taken as {flag(role)} from its name. It is empty in {empty:,} of "
                f"{summary.rows:,} rows, which count {how}. If it is something else, give "
                f"{flag(role)} ''."
            )
        else:
            continue
        warnings.warn(f"The column {column!r} {notice}", HowsureWarning, stacklevel=2)
    if not (dropped or fills):
        return schema, frames
    kept = tuple(role for role in schema.guessed if role not in dropped)
    return (
        replace(schema.with_roles(**dropped), guessed=kept),
        frames.map(partial(_fill_and_drop, fills, [keys[role] for role in dropped])),
    )


def _reason_to_drop(role: str, summary: _GuessedColumns, schema: Schema) -> str | None:
    values, roles = summary.smallest[role], schema.roles
    if role == "time" and summary.rows and 2 * summary.empty[role] >= summary.rows:
        return "is empty in half of the rows or more"
    if roles.replicate or roles.long_role:
        return None  # their rows are paired by the case or the time
    few_values = len(values) < _FEWEST_VALUES and summary.rows >= _FEWEST_VALUES**2
    if few_values and role == "case":
        return f"has fewer than {_FEWEST_VALUES} different values"
    # A few real days must stay: their rows are not independent, however many there are.
    called_time = role == "time" and roles.names(role)[0].lower() == "time"
    if few_values and called_time and summary.times_unordered and not values.dtype.is_temporal():
        return f"has fewer than {_FEWEST_VALUES} different numbers, in no order"
    return None


def _value_for_empty_cells(role: str, summary: _GuessedColumns) -> tuple[pl.Expr, str]:
    """And how such rows then count, in words."""
    if role == "time":
        return pl.lit(summary.smallest[role][0]), "with the earliest"
    if role == "case":
        return pl.format(EMPTY + " {}", ROW), "as a case each"
    return pl.lit(EMPTY), f"as the {role} {EMPTY!r}"


def _has_outcome() -> pl.Expr:
    return pl.any_horizontal(pl.col("^outcome:(?s:.*)$").is_not_null())


def _summarise(keys: dict[str, str], frame: pl.DataFrame) -> _GuessedColumns:
    outcomes = [frame[key] for key in frame.columns if key.startswith("outcome:")]
    if all(outcome.null_count() for outcome in outcomes):
        frame = frame.filter(_has_outcome())
    empty = Counter({role: frame[key].null_count() for role, key in keys.items()})
    smallest = {
        role: _smallest_few(frame[key] if role in ("time", "case") else frame[key].clear())
        for role, key in keys.items()
    }
    unordered = False
    if "time" in keys:
        times = frame[keys["time"]].drop_nulls()
        unordered = not (times.is_sorted() or times.is_sorted(descending=True))
    return _GuessedColumns(frame.height, empty, smallest, unordered)


def _smallest_few(values: pl.Series) -> pl.Series:
    """The smallest value, with enough others to tell whether there are few.

    A sample of 100 usually shows that there are many, which saves finding them all.
    """
    values = values.drop_nulls()
    distinct = values.gather_every(len(values) // 100 + 1).unique()
    if len(distinct) < _FEWEST_VALUES:
        distinct = values.unique()
    elif values.dtype != pl.String:
        distinct = distinct.append(pl.Series([values.min()], dtype=values.dtype)).unique()
    return distinct.bottom_k(_FEWEST_VALUES).sort()


def _fill_and_drop(fills: list[pl.Expr], dropped: list[str], frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(fills).drop(dropped)
