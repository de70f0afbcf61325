"""--truth where either side is named arrays. The join itself is that of tables.

A truth with dimensions becomes a table with a row for each value. Forecasts with dimensions look
their outcomes up by their coordinates, and gain them as a variable.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from howsure.common.text import quoted
from howsure.data.arrays.dimensions import is_time
from howsure.data.arrays.variables import array_sources, holds_arrays
from howsure.data.columns import names
from howsure.data.truth.joining import (
    TRUTH_PREFIX,
    named_outcomes,
    open_truth,
    split_key,
    with_truth,
)
from howsure.data.truth.matches import TRUTH_KEY, with_matches
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, Roles
from howsure.tables.formats.arrays import Arrays
from howsure.tables.formats.frames import series_of
from howsure.tables.source import InMemorySource, numbered
from howsure.tables.steps.column_types import ColumnType, Label, Number
from howsure.tables.table import Table
from howsure.validation.netcdf import is_labelled

_VALID_TIME = "valid_time"


def open_outcomes(truth: Any, forecasts: Table) -> Table:
    """--truth, which may also be a Dataset or a named DataArray."""
    if is_labelled(truth):
        truth = truth.to_dataset(name=truth.name or "outcome")
    if hasattr(type(truth), "data_vars"):
        return Table([Arrays(truth, "the Dataset of --truth", first_row=0)], forecasts.options)
    return open_truth(truth, forecasts)


def as_rows(truth: Table, roles: Roles, by_position: Sequence[str] = ()) -> Table:
    """A row for each value of the outcome. Along `by_position`, the key is the position."""
    if not _is_labelled(truth):
        return truth
    outcome, pieces = _outcomes(truth, roles)[0], []
    for source in array_sources(truth):
        sizes = dict(source.variables[outcome].sizes) if outcome in source.variables else {}
        variables = {
            name: source.values(name)
            for name, variable in source.variables.items()
            if set(variable.dims) <= set(sizes)
        }
        variables |= {dim: source.stored[dim] for dim in by_position}
        pieces.append(_row_per_cell(variables, sizes, source))
    return Table(pieces, truth.options, truth.paths, truth.files)


def needs_outcome_variables(table: Table, roles: Roles) -> bool:
    """Whether these forecasts need their outcomes as a variable, before they can become rows."""
    if not holds_arrays(table):
        return False
    variables = array_sources(table)[0].variables
    wide = any(variables[name].ndim > 1 for name in _forecast_variables(table, roles))
    return wide or _VALID_TIME in variables


def with_outcome_variables(table: Table, truth: Table, roles: Roles) -> tuple[Table, Roles]:
    """The arrays with the truth's outcomes among them, NaN where a forecast has no match."""
    theirs, sources = _outcomes(truth, roles), array_sources(table)
    outcomes = {TRUTH_PREFIX + name if table.has(name) else name: name for name in theirs}

    not_keys = {*_forecast_variables(table, roles), *theirs}
    # Each cell of the grid that the keys span becomes a row, is joined, and is put back.
    grids, pieces = [], []
    for source in sources:
        keys = _keys(source, truth, roles, not_keys, theirs[0])
        by_position = _unlabelled_dims(source, truth, keys, theirs[0])
        keys |= {dim: source.stored[dim] for dim in by_position}
        if not keys:
            raise InputError(
                f"{source.name} and --truth have no coordinate in common to join on. Name the key "
                f"in each, with --on 'ours=theirs'. The one has {quoted(table.columns)}, and the "
                f"other {quoted(truth.columns)}."
            )
        grids.append(sizes := _sizes(keys))
        pieces.append(
            _row_per_cell(_context_variables(source, truth, roles, sizes) | keys, sizes, source)
        )

    joining = replace(roles, outcome=tuple(theirs), where=None)
    joined, joining = with_truth(
        Table(pieces, table.options), as_rows(truth, roles, by_position), joining
    )
    if len(sizes) > 1:  # several cells are one row's outputs, and so one case already
        joining = replace(joining, cluster=joining.cluster or ())
    joined, joining = with_matches(joined, joining)
    read_as = Label if _has_probabilities(table, roles) else Number
    wanted: dict[str, ColumnType] = {new: read_as(old) for new, old in outcomes.items()}
    if joined.has(TRUTH_KEY):
        wanted[TRUTH_KEY], roles = Label(TRUTH_KEY), replace(roles, cluster=(TRUTH_KEY,))
    looked_up, wider_sources = joined.read(wanted).collect()[list(wanted)], []
    for source, grid, piece in zip(sources, grids, pieces, strict=True):
        wider_sources.append(_with_variables(source, looked_up[: piece.rows], grid))
        looked_up = looked_up[piece.rows :]
    wider = Table(wider_sources, table.options, table.paths, (*table.files, *truth.files))
    for addition in table._additions:
        wider = wider.with_added(addition)

    on = None if by_position else joining.on
    roles = replace(roles, outcome=tuple(outcomes), on=on, reading=joining.reading)
    if by_position:
        roles = roles.with_notes(
            f"Outcomes are paired by their position along {quoted(by_position)}."
        )
    if any(getattr(key, "name", None) == _VALID_TIME for key in keys.values()):
        roles = roles.with_notes(f"Outcomes are those at each forecast's {_VALID_TIME!r}.")
    return wider, roles


def _context_variables(
    source: Arrays, truth: Table, roles: Roles, sizes: Mapping[str, int]
) -> dict[str, Any]:
    """The variables that tell whether forecasts which share an outcome are one case, or close."""
    filled = names.fill_in(roles, list(source.variables))
    given = (name for role in ("time", "case", "model", "replicate") for name in filled.names(role))
    return {
        name: source.values(name)
        for name in given
        if name in source.variables
        and not truth.has(name)
        and set(getattr(source.variables[name], "dims", ["row"])) <= set(sizes)
    }


def _with_variables(source: Arrays, columns: pl.DataFrame, sizes: Mapping[str, int]) -> Arrays:
    shaped = {column.name: column.to_numpy().reshape(tuple(sizes.values())) for column in columns}
    if hasattr(source.stored, "assign"):
        stored = source.stored.assign(
            {name: (list(sizes), array) for name, array in shaped.items()}
        )
    else:
        stored = source.stored | shaped
    wider = Arrays(stored, source.name, source.first_row, source.original)
    wider.given = source.given
    return wider


def _is_labelled(table: Table) -> bool:
    return holds_arrays(table) and hasattr(array_sources(table)[0].stored, "data_vars")


def _forecast_variables(table: Table, roles: Roles) -> set[str]:
    filled = names.fill_in(replace(roles, outcome=()), table.columns)
    stated = (name for role in FORECAST_ROLES for name in filled.names(role))
    variables = {column for name in stated for column in names.matching(table, name)}
    return variables & array_sources(table)[0].variables.keys()


def _has_probabilities(table: Table, roles: Roles) -> bool:
    filled = names.fill_in(replace(roles, outcome=()), table.columns)
    return bool(filled.prob or filled.classes)


def _outcomes(truth: Table, roles: Roles) -> list[str]:
    """As named, or by a usual name; or else a Dataset's only variable."""
    variables = named_outcomes(truth, roles)
    if not variables and roles.outcome is None and _is_labelled(truth):
        variables = list(array_sources(truth)[0].stored.data_vars)
    if not variables or (roles.outcome is None and len(variables) > 1):
        raise InputError(
            f"Name what happened with --outcome, as --truth has it: {quoted(truth.columns)}."
        )
    return variables


def _keys(
    source: Arrays, truth: Table, roles: Roles, not_keys: set[str], outcome: str
) -> dict[str, Any]:
    """The forecasts' variables to join on: as given, or the truth's dimensions, or all shared."""
    usable = [
        name
        for name, variable in source.variables.items()
        if variable.ndim and name not in not_keys
    ]
    if roles.on:
        table = Table([source], truth.options)
        chosen = [table.find(split_key(table, key)[0]) for key in roles.on]
    elif _is_labelled(truth):
        theirs = array_sources(truth)[0].variables
        dims = theirs[outcome].dims
        shared = [n for n in source.variables if n in theirs and n not in not_keys]
        shared = [name for name in shared if set(theirs[name].dims) <= set(dims)]
        # Where the dimensions identify an outcome, a latitude in another precision must not.
        chosen = [name for name in shared if name in (*dims, *getattr(source.stored, "dims", ()))]
        if not set(dims) <= set(chosen):
            chosen += [name for name in shared if name in usable and name not in chosen]
    else:
        chosen = [name for name in usable if truth.has(name)]
    keys = {name: source.values(name) for name in chosen}
    if _VALID_TIME in source.variables and is_labelled(valid := source.values(_VALID_TIME)):
        # Beside a valid time, the time along which forecasts lie is when they were made.
        starts = [
            name for name, key in keys.items() if is_time(key) and set(key.dims) <= set(valid.dims)
        ]
        keys |= dict.fromkeys(starts, valid)
    return keys


def _unlabelled_dims(
    source: Arrays, truth: Table, keys: Mapping[str, Any], outcome: str
) -> list[str]:
    """The dimensions that both sides have, with nothing along them to join on."""
    if not (_is_labelled(truth) and hasattr(source.stored, "sizes")):
        return []
    theirs = array_sources(truth)[0]
    keyed = {dim for variable in keys.values() for dim in variable.dims}
    sizes = theirs.variables[outcome].sizes
    dims = [dim for dim in sizes if dim in source.stored.sizes and dim not in keyed]
    for dim in dims:
        if sizes[dim] != source.stored.sizes[dim] or dim in source.variables | theirs.variables:
            raise InputError(
                f"Nothing tells which values along {dim!r} of {source.name} and --truth belong "
                f"together. Give both a coordinate {dim!r}, and do not leave it out of --on."
            )
    return dims


def _sizes(keys: Mapping[str, Any]) -> dict[str, int]:
    """By dimension: the grid that the keys span."""
    if all(map(is_labelled, keys.values())):
        return {dim: size for key in keys.values() for dim, size in key.sizes.items()}
    shapes = {key.shape for key in keys.values()}
    if len(shapes) > 1 or len(shape := shapes.pop()) != 1:
        raise InputError(
            f"The keys {quoted(list(keys))} must each have one value a row. Name them with --on."
        )
    return {"row": shape[0]}


def _row_per_cell(
    variables: Mapping[str, Any], sizes: Mapping[str, int], source: Arrays
) -> InMemorySource:
    """A row for each cell of a grid, with the last dimension changing fastest."""
    columns: dict[str, pl.Series] = {}
    for name, variable in variables.items():
        if is_labelled(variable):
            positions = variable.variable.to_base_variable().copy(
                data=np.arange(variable.size).reshape(variable.shape)
            )
            position_of_cell = positions.set_dims(dict(sizes)).to_numpy().ravel()
            columns[name] = series_of(name, variable.to_numpy().ravel()).gather(position_of_cell)
        else:
            columns[name] = series_of(name, variable)
    types = {name: column.dtype for name, column in columns.items()}
    rows = numbered(source.first_row, math.prod(sizes.values()))
    return InMemorySource(types, columns.__getitem__, rows, source.name)
