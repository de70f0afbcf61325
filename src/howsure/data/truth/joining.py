"""Join the table of outcomes, the *truth*, to the forecasts. `on` maps our keys to its own.

The truth is read on its own. --encoding, --separator, --decimal and --dates apply to its outcomes
and keys only where it does not show its own. `apply` joins a truth on the keys of the fit, and
writes its columns too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from howsure.common.text import quoted
from howsure.data.columns import names
from howsure.errors import InputError
from howsure.maths.types import Ints
from howsure.roles import FORECAST_ROLES, LONG_ROLES, ROLES, Roles, number_in
from howsure.tables.joining import joined, labels_of
from howsure.tables.opening import open_table
from howsure.tables.steps.additions import Lookup
from howsure.tables.table import Table

TRUTH_PREFIX = "true_"  # before the name of a column that the forecasts have too


def open_truth(data: Any, forecasts: Table) -> Table:
    options = forecasts.options.for_truth()
    try:
        truth = open_table(data, options)
        if options.separator and len(truth.columns) == 1:  # that was the forecasts' separator
            return open_table(data, replace(options, separator=None))
        return truth
    except InputError as error:
        raise InputError(f"In --truth: {error.message}") from None


def with_truth(table: Table, truth: Table, roles: Roles) -> tuple[Table, Roles]:
    """The table with the truth's columns, and the roles with the keys and the outcome's name."""
    outcomes = named_outcomes(truth, roles)
    on = _named_keys(table, truth, roles) or _guessed_keys(table, truth, roles, outcomes)
    if keyed := [name for name in outcomes if name in on.values()]:
        raise InputError(f"The column {keyed[0]!r} is the outcome. Leave it out of --on.")
    renamed = {
        name: TRUTH_PREFIX + name if table.has(name) else name
        for name in truth.columns
        if name not in on.values()
    }
    if taken := [new for new in renamed.values() if table.has(new)]:
        raise InputError(f"{table.name} has a column {taken[0]!r} already. Rename or remove it.")
    if roles.outcome is None and roles.outcome_role == "outcome":
        outcome = _guessed_outcome(truth, roles, outcomes, list(renamed))
        roles = replace(roles, outcome=(renamed[outcome],))
        if not outcomes:
            roles = roles.with_notes(f"Took the truth's {outcome!r} as the outcome.")
    elif any(renamed[name] != name for name in outcomes):
        roles = replace(roles, outcome=tuple(renamed[name] for name in outcomes))
    wider = joined(table, truth, on, {new: old for old, new in renamed.items()})
    if not roles.on and wider.lookup:
        _refuse_keys_that_lose_rows(table, wider.lookup, on)
    return wider, replace(roles, on=as_written(table, on))


def _named_keys(table: Table, truth: Table, roles: Roles) -> dict[str, str]:
    """What the truth calls each key of --on."""
    pairs = (split_key(table, key) for key in roles.names("on"))
    return {table.find(ours): truth.find(theirs) for ours, theirs in pairs}


def split_key(table: Table, key: str) -> tuple[str, str]:
    """The two names of a key, which is written `name` or `ours=theirs`."""
    ours, _, theirs = key.partition("=")
    return (ours, theirs) if theirs and not table.has(key) else (key, key)


def as_written(table: Table, on: Mapping[str, str]) -> tuple[str, ...]:
    """The keys as values of --on."""
    return tuple(
        ours if table.has(theirs) and table.find(theirs) == ours else f"{ours}={theirs}"
        for ours, theirs in on.items()
    )


def _guessed_keys(
    table: Table, truth: Table, roles: Roles, outcomes: Sequence[str]
) -> dict[str, str]:
    """The columns that both tables have, but for forecasts, outcomes and row numbers."""
    shared = {table.find(name): name for name in truth.columns if table.has(name)}
    no_keys = _forecast_columns(table, roles) | set(filter(names.is_row_number, shared))
    on = {
        ours: theirs
        for ours, theirs in shared.items()
        if ours not in no_keys and theirs not in outcomes
    }
    if on:
        return on
    raise InputError(
        f"{table.name} and --truth have no column in common to join on. Name the key in each, "
        f"with --on 'ours=theirs'. The one has {quoted(table.columns)}, and the other "
        f"{quoted(truth.columns)}."
    )


def _refuse_keys_that_lose_rows(table: Table, lookup: Lookup, on: Mapping[str, str]) -> None:
    """Refuse guessed keys where fewer would identify the truth's rows, and match more forecasts.

    A `date` may be when the forecast was made in one table, and the outcome's in the other.
    """
    index = lookup.index
    if len(on) == 1:
        return
    # A key with one value, such as the only day known so far, selects rows on purpose.
    varying = [key for key in index.columns if index[key].n_unique() > 1]
    # Try leaving out each varying key, and then keeping it alone.
    left_out = [{key} for key in varying] + [set(varying) - {key} for key in varying]
    subsets = dict.fromkeys(
        tuple(key for key in index.columns if key not in dropped) for dropped in left_out
    )
    fewer = [
        keys
        for keys in subsets
        if 0 < len(keys) < len(on) and not index[list(keys)].drop_nulls().is_duplicated().any()
    ]
    if not fewer:
        return
    count = partial(_match_counts, lookup, [index.columns, *fewer])
    matched, *by_fewer = labels_of(table, lookup.needs).total(count)
    if max(by_fewer) > matched:
        best = [lookup.needs[int(key)] for key in fewer[int(np.argmax(by_fewer))]]
        raise InputError(
            f"The columns that both tables have, {quoted(on)}, match {matched:,} rows to --truth, "
            f"but {quoted(best)} can tell its rows apart and match {max(by_fewer):,}. Name the "
            f"keys, as in {' '.join(f'--on {name!r}' for name in best)}."
        )


def _match_counts(lookup: Lookup, subsets: Sequence[Sequence[str]], frame: pl.DataFrame) -> Ints:
    keys = lookup.keys.of(frame)
    return np.array([keys.join(lookup.index, list(on), "semi").height for on in subsets])


def named_outcomes(truth: Table, roles: Roles) -> list[str]:
    """The truth's columns that --outcome names, or else those of a usual name."""
    if roles.outcome is None:
        return [name for name in truth.columns if name.lower() in ROLES["outcome"].usual_names]
    patterns = (
        name if truth.has(name) else name.removeprefix(TRUTH_PREFIX) for name in roles.outcome
    )
    return [column for name in patterns for column in names.matching(truth, name)]


def _guessed_outcome(truth: Table, roles: Roles, usual: Sequence[str], others: list[str]) -> str:
    """The truth's column with a usual name, or else its only one that is no key and has no role."""
    named = {name.lower() for role in ROLES for name in roles.names(role)}
    free = [name for name in others if name.lower() not in named and not names.is_row_number(name)]
    candidates = [name for name in usual if name in free] or free
    if len(candidates) != 1:
        raise InputError(
            "Name the column of what happened with --outcome. "
            f"The columns of --truth: {quoted(truth.columns)}."
        )
    return candidates[0]


def _forecast_columns(table: Table, roles: Roles) -> set[str]:
    filled = names.fill_in(replace(roles, outcome=()), table.columns)
    return {
        column
        for role in (*FORECAST_ROLES, *LONG_ROLES)
        for name in filled.names(role)
        if number_in(role, name) is None
        for column in names.matching(table, name)
    }
