"""Hold the roles that were guessed from column names to the rows, so that none costs a row."""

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

# Fewer values than a verdict needs units are more likely an attribute than a clock or a case.
_FEWEST_VALUES = 5


@dataclass(frozen=True)
class _Census:
    """Of the rows that have an outcome. `least` has a few of each role's values."""

    rows: int
    empty: Counter[str]
    least: dict[str, pl.Series]
    shuffled: bool

    def __add__(self, other: "_Census") -> "_Census":
        least = {
            role: _least(pl.concat([own, other.least[role]])) for role, own in self.least.items()
        }
        return _Census(
            self.rows + other.rows, self.empty + other.empty, least, self.shuffled or other.shuffled
        )


def vetted(
    table: Table, schema: Schema, frames: Batches[pl.DataFrame]
) -> tuple[Schema, Batches[pl.DataFrame]]:
    """Turn off a guess that its column belies, and give the rows that it leaves empty a place."""
    keys, sample = {role: schema.keys(role)[0] for role in schema.guessed}, frames
    if frames.streamed:
        unread = (role for role in ROLES if role not in (schema.outcome_role, "prediction", *keys))
        sample = table.read(column_types(table, schema.without(*unread)), schema.roles.where)
    census = sample.total(partial(_census, keys))
    dropped: dict[str, Any] = {}
    fills = []
    for role, key in keys.items():
        column, empty = schema.roles.names(role)[0], census.empty[role]
        if reason := _belied(role, census, schema):
            dropped[role] = ()
            told = f"{reason}, so it was not taken as {flag(role)}. If it is that, name it."
        elif empty:
            value, place = _place(role, census)
            fills.append(pl.col(key).fill_null(pl.when(_has_outcome()).then(value)))
            told = (
                f"was taken as {flag(role)} from its name. It is empty in {empty:,} of "
                f"{census.rows:,} rows, which count {place}. If it is something else, give "
                f"{flag(role)} ''."
            )
        else:
            continue
        warnings.warn(f"The column {column!r} {told}", HowsureWarning, stacklevel=2)
    if not (dropped or fills):
        return schema, frames
    kept = tuple(role for role in keys if role not in dropped)
    return (
        replace(schema.with_roles(**dropped), guessed=kept),
        frames.map(partial(_mended, fills, [keys[role] for role in dropped])),
    )


def _belied(role: str, census: _Census, schema: Schema) -> str | None:
    values, roles = census.least[role], schema.roles
    few = len(values) < _FEWEST_VALUES <= census.rows // _FEWEST_VALUES
    if role == "time" and census.rows and 2 * census.empty[role] >= census.rows:
        return "is empty in half of the rows or more"
    if roles.replicate or roles.long_role:
        return None  # their rows are found by the case or the time
    if few and role == "case":
        return f"has fewer than {_FEWEST_VALUES} different values"
    # A few real days must stay: their rows are not independent, however many there are.
    vague = role == "time" and roles.names(role)[0].lower() == role
    if few and vague and census.shuffled and not values.dtype.is_temporal():
        return f"has fewer than {_FEWEST_VALUES} different numbers, in no order"
    return None


def _place(role: str, census: _Census) -> tuple[pl.Expr, str]:
    if role == "time":
        return pl.lit(census.least[role][0]), "with the earliest"
    if role == "case":
        return pl.format(EMPTY + " {}", ROW), "as a case each"
    return pl.lit(EMPTY), f"as the {role} {EMPTY!r}"


def _has_outcome() -> pl.Expr:
    return pl.any_horizontal(pl.col("^outcome:(?s:.*)$").is_not_null())


def _census(keys: dict[str, str], frame: pl.DataFrame) -> _Census:
    outcomes = [frame[key] for key in frame.columns if key.startswith("outcome:")]
    if all(outcome.null_count() for outcome in outcomes):
        frame = frame.filter(_has_outcome())
    empty = Counter({role: frame[key].null_count() for role, key in keys.items()})
    least = {
        role: _least(frame[key] if role in ("time", "case") else frame[key].clear())
        for role, key in keys.items()
    }
    times = frame[keys["time"]].drop_nulls() if "time" in keys else pl.Series([0])
    return _Census(
        frame.height, empty, least, not (times.is_sorted() or times.is_sorted(descending=True))
    )


def _least(values: pl.Series) -> pl.Series:
    """The smallest value, with enough others to tell whether there are few."""
    values = values.drop_nulls()
    some = values.gather_every(len(values) // 100 + 1).unique()
    if len(some) < _FEWEST_VALUES:
        some = values.unique()
    elif values.dtype != pl.String:
        some = some.append(pl.Series([values.min()], dtype=values.dtype)).unique()
    return some.bottom_k(_FEWEST_VALUES).sort()


def _mended(fills: list[pl.Expr], dropped: list[str], frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(fills).drop(dropped)
