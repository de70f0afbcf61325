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

from howsure.data import names
from howsure.data.axes import is_time
from howsure.data.truth import open_truth, with_truth
from howsure.data.variables import array_sources, holds_arrays
from howsure.errors import InputError
from howsure.netcdf import is_labelled
from howsure.roles import FORECAST_ROLES, ROLES, Roles
from howsure.tables.column_types import Label, Number
from howsure.tables.formats.arrays import Arrays
from howsure.tables.formats.frames import series_of
from howsure.tables.source import Held, numbered
from howsure.tables.table import Table
from howsure.text import quoted

_SECOND = "true_"  # before the name of a variable that the forecasts have too
_VALID_TIME = "valid_time"


def open_outcomes(truth: Any, forecasts: Table) -> Table:
    """--truth, which may also be a Dataset or a named DataArray."""
    if is_labelled(truth):
        truth = truth.to_dataset(name=truth.name or "outcome")
    if hasattr(type(truth), "data_vars"):
        return Table([Arrays(truth, "the Dataset of --truth", first_row=0)], forecasts.options)
    return open_truth(truth, forecasts)


def as_rows(truth: Table, roles: Roles, counted: Sequence[str] = ()) -> Table:
    """A row for each value of the outcome. The `counted` dimensions get their positions as keys."""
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
        variables |= {dim: source.stored[dim] for dim in counted}
        pieces.append(_flat(variables, sizes, source))
    return Table(pieces, truth.options, truth.paths, truth.files)


def looks_up(table: Table, roles: Roles) -> bool:
    """Whether these forecasts need their outcomes as a variable, before they can become rows."""
    if not holds_arrays(table):
        return False
    variables = array_sources(table)[0].variables
    wide = any(variables[name].ndim > 1 for name in _forecast_variables(table, roles))
    return wide or _VALID_TIME in variables


def with_outcome_variables(table: Table, truth: Table, roles: Roles) -> tuple[Table, Roles]:
    """The arrays with the truth's outcomes among them, NaN where a forecast has no match."""
    outcomes = {
        _SECOND + name if table.has(name) else name: name for name in _outcomes(truth, roles)
    }
    unkeyed = {*_forecast_variables(table, roles), *outcomes.values()}
    sources, sentences = [], {}
    for source in array_sources(table):
        keys = _keys(source, truth, roles, unkeyed, next(iter(outcomes.values())))
        counted = _unlabelled_dims(source, truth, keys, next(iter(outcomes.values())))
        keys |= {dim: source.stored[dim] for dim in counted}
        if not keys:
            raise InputError(
                f"{source.name} and --truth have no coordinate in common to join on. Pair them "
                f"with --on, as in 'date=time'. The one has {quoted(table.columns)}, and the "
                f"other {quoted(truth.columns)}."
            )
        sizes = _sizes(keys)
        joined, matched = with_truth(
            Table([_flat(keys, sizes, source)], table.options),
            as_rows(truth, roles, counted),
            Roles(outcome=tuple(outcomes.values()), on=roles.on),
        )
        read_as = Label if _has_probabilities(table, roles) else Number
        frame = joined.read({new: read_as(old) for new, old in outcomes.items()}).collect()
        shaped = {name: frame[name].to_numpy().reshape(tuple(sizes.values())) for name in outcomes}
        if hasattr(source.stored, "assign"):
            held = source.stored.assign({name: (list(sizes), v) for name, v in shaped.items()})
        else:
            held = source.stored | shaped
        sources.append(Arrays(held, source.name, source.first_row, source.original))
        for key, variable in keys.items():
            if key in counted:
                sentences[key] = f"Outcomes are paired by their position along {key!r}."
            elif getattr(variable, "name", key) != key:
                sentences[key] = f"Outcomes are those at each forecast's {variable.name!r}."
    wider = Table(sources, table.options, table.paths, (*table.files, *truth.files))
    for addition in table._additions:
        wider = wider.with_added(addition)
    on = None if counted else matched.on
    return wider, replace(roles, outcome=tuple(outcomes), on=on).telling(*sentences.values())


def _is_labelled(table: Table) -> bool:
    return holds_arrays(table) and hasattr(array_sources(table)[0].stored, "data_vars")


def _forecast_variables(table: Table, roles: Roles) -> set[str]:
    filled = names.fill_in(replace(roles, outcome=()), table.columns)
    stated = (name for role in FORECAST_ROLES for name in filled.names(role))
    found = {column for name in stated for column in names.matching(table, name)}
    return found & array_sources(table)[0].variables.keys()


def _has_probabilities(table: Table, roles: Roles) -> bool:
    filled = names.fill_in(replace(roles, outcome=()), table.columns)
    return bool(filled.prob or filled.classes)


def _outcomes(truth: Table, roles: Roles) -> list[str]:
    if roles.outcome is None:
        found = [name for name in truth.columns if name.lower() in ROLES["outcome"].usual_names]
    else:
        given = (name if truth.has(name) else name.removeprefix(_SECOND) for name in roles.outcome)
        found = [column for name in given for column in names.matching(truth, name)]
    if not found or (roles.outcome is None and len(found) > 1):
        raise InputError(
            f"Name what happened with --outcome, as --truth has it: {quoted(truth.columns)}."
        )
    return found


def _keys(
    source: Arrays, truth: Table, roles: Roles, unkeyed: set[str], outcome: str
) -> dict[str, Any]:
    """The forecasts' variables to join on: as given, or the truth's dimensions, or all shared."""
    usable = [n for n, v in source.variables.items() if v.ndim and n not in unkeyed]
    if roles.on:
        table = Table([source], truth.options)
        ours = (name if table.has(name) else name.partition("=")[0] for name in roles.on)
        chosen = [table.find(name) for name in ours]
    elif _is_labelled(truth):
        theirs = array_sources(truth)[0].variables
        dims = theirs[outcome].dims
        shared = [n for n in source.variables if n in theirs and n not in unkeyed]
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
        starts = [n for n, v in keys.items() if is_time(v) and set(v.dims) <= set(valid.dims)]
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
    if all(map(is_labelled, keys.values())):
        return {dim: size for key in keys.values() for dim, size in key.sizes.items()}
    shapes = {key.shape for key in keys.values()}
    if len(shapes) > 1 or len(shape := shapes.pop()) != 1:
        raise InputError(
            f"The keys {quoted(list(keys))} must each have one value a row. Name them with --on."
        )
    return {"row": shape[0]}


def _flat(variables: Mapping[str, Any], sizes: Mapping[str, int], source: Arrays) -> Held:
    """A row for each cell of a grid, with the last dimension changing fastest."""
    columns: dict[str, pl.Series] = {}
    for name, variable in variables.items():
        if is_labelled(variable):
            positions = variable.variable.to_base_variable().copy(
                data=np.arange(variable.size).reshape(variable.shape)
            )
            spread = positions.set_dims(dict(sizes)).to_numpy().ravel()
            columns[name] = series_of(name, variable.to_numpy().ravel()).gather(spread)
        else:
            columns[name] = series_of(name, variable)
    types = {name: column.dtype for name, column in columns.items()}
    rows = numbered(source.first_row, math.prod(sizes.values()))
    return Held(types, columns.__getitem__, rows, source.name)
