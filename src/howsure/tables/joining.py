"""Give each row of a table the columns of the one row of a second table that has its key."""

from collections.abc import Mapping, Sequence
from functools import partial

import polars as pl

from howsure.errors import InputError
from howsure.tables.batches import ROW, Batches
from howsure.tables.column import JOINED_ROW, as_text, plain
from howsure.tables.parsing.inference import Questions, infer
from howsure.tables.parsing.numbers import is_missing
from howsure.tables.parsing.times import ORDERS, parse_instants
from howsure.tables.steps.additions import Keys, Lookup
from howsure.tables.steps.column_types import Label, Time
from howsure.tables.table import Table

_SAMPLED_LABELS = 100  # enough to tell whether a column holds dates; parsing every id is slow


def joined(
    table: Table,
    second: Table,
    on: Mapping[str, str],
    taken: Mapping[str, str],
    blanks: bool = False,
    latest: str | None = None,
) -> Table:
    """With columns of `second`, which is held in memory. No row is repeated or lost.

    `on` and `taken` map names in `table` to names in `second`. For `blanks`, see `Keys`; with it,
    a key that is always empty in `second` is not used. Of one key's rows, only those count that
    have the last time in the column `latest`.
    """
    rows = second.stored_rows(list(dict.fromkeys((*on.values(), *taken.values()))))
    if blanks:
        filled = {key for key in on.values() if not is_missing(as_text(rows[key])).all()}
        on = {ours: theirs for ours, theirs in on.items() if theirs in filled} or on
    our_orders, their_orders = zip(
        *(_date_orders(table, ours, second, rows[theirs]) for ours, theirs in on.items()),
        strict=True,
    )
    index = Keys(tuple(on.values()), their_orders, blanks, second.locate).of(rows)
    if latest:
        version = pl.col("version").rank("dense").fill_null(0)
        versions = second.read({"version": Time(latest)}).collect().select(version)
        is_last = pl.col("version") == pl.col("version").max().over(index.columns)
        kept = index.hstack(versions).select(is_last).to_series()
        rows, index = rows.filter(kept), index.filter(kept)
    values = pl.DataFrame({new: rows[old] for new, old in taken.items()} | {ROW: rows[ROW]})
    lookup = Lookup(Keys(tuple(on), our_orders, blanks, table.locate), index, values, second.locate)
    _require_match(table, lookup, second.name)
    return table.with_second(second, lookup)


def labels_of(table: Table, names: Sequence[str]) -> Batches[pl.DataFrame]:
    return table.read({name: Label(name) for name in names})


def holds_dates(table: Table, name: str) -> bool:
    """Whether most of a column's first labels are dates, and not only numbers like 20240131."""
    for batch in labels_of(table, [name]):
        if len(labels := _sample(batch[name])):
            return _mostly_dates(labels) and not _all_numbers(labels)
    return False


def _sample(values: pl.Series) -> pl.Series:
    labels = as_text(plain(values).unique(maintain_order=True).head(_SAMPLED_LABELS))
    return labels.filter(~is_missing(labels))


def _mostly_dates(labels: pl.Series) -> bool:
    return len(labels) > 0 and any(
        2 * parse_instants(labels, order).count() > len(labels) for order in ORDERS
    )


def _all_numbers(labels: pl.Series) -> bool:
    return labels.cast(pl.Float64, strict=False).null_count() == 0


def _date_orders(
    table: Table, name: str, second: Table, their_key: pl.Series
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The orders of day and month that a key leaves open in each table; none if it is no date."""
    labels = _sample(their_key)
    if not _mostly_dates(labels) or (_all_numbers(labels) and not holds_dates(table, name)):
        return (), ()
    ours, theirs = _possible_orders(table, name), _possible_orders(second, their_key.name)
    if ours == theirs and len(ours) == 2:
        # Both tables are in the same doubt, as with the first of each month. Either order pairs
        # the same rows.
        return ours[:1], ours[:1]
    return ours, theirs


def _possible_orders(table: Table, name: str) -> tuple[str, ...]:
    if table.stores_times(name):
        return ORDERS
    inference = labels_of(table, [name]).total(
        partial(infer, Questions(value_types=frozenset([name])))
    )
    orders, stated = inference.date_orders(name), table.options.dates
    return (stated,) if stated and stated in orders else orders


def _require_match(table: Table, lookup: Lookup, other: str) -> None:
    """Refuse a join in which no row has a match, and show a key from each table."""
    example: Sequence[str | None] = ()
    for matches in labels_of(table, lookup.needs).map(lookup.matches):
        if matches[JOINED_ROW].count():
            return
        example = example or matches.row(0)
    raise InputError(
        f"No row of {table.name} has a match in --truth, {other}. The one has "
        f"{lookup.key_text(example)}, and the other {lookup.key_text(lookup.index.row(0))}. "
        "Write the keys alike, or choose other columns with --on."
    )
