"""Named arrays, from a file or a Dataset, as a table. Roles name their variables.

A variable is "wide" if it has several values a row, which become several columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from howsure.common.text import quoted
from howsure.data.arrays.axes import align_axes
from howsure.data.arrays.dimensions import BY_OUTPUT
from howsure.data.arrays.matching import ColumnMatcher
from howsure.data.arrays.naming import table_of
from howsure.data.arrays.shape import Shape, output_names
from howsure.data.columns import names
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.roles import CONTEXT_ROLES, PLAIN_SCALE, Axis, Roles, flag, number_in
from howsure.tables.formats.arrays import Arrays
from howsure.tables.formats.frames import series_of
from howsure.tables.source import InMemorySource, ReadOptions, numbered
from howsure.tables.table import Table
from howsure.validation.netcdf import is_labelled

_MAY_BE_WIDE = (*BY_OUTPUT, "features")


class ArrayTable(Table):
    """Each variable with one value a row is a column, and a role's wide variable is several."""

    stored: Any  # the arrays as they were given; None for several files
    given: Any  # those, without any outcomes from --truth
    original: bytes  # the netCDF file that they came from, if any
    truth: Table | None = None  # from which its outcomes were looked up
    shape: Shape
    variables: dict[str, str]  # the wide variable of each role that has one


def open_dataset(dataset: Any, options: ReadOptions) -> Table:
    return Table([Arrays(dataset, "the Dataset", first_row=0)], options)


def holds_arrays(table: Table) -> bool:
    return any(isinstance(source, Arrays) for source in table._sources)


def array_sources(table: Table) -> list[Arrays]:
    sources = [source for source in table._sources if isinstance(source, Arrays)]
    if len(sources) < len(table._sources):
        raise InputError(f"Of {table.name}, some hold arrays and some tables. Give one sort.")
    return sources


def first_table(table: Table, roles: Roles) -> tuple[ArrayTable, Roles]:
    """The table, and the roles with their wide variables' columns and the outputs' axes."""
    sources = array_sources(table)
    filled = names.fill_in(roles, list(sources[0].variables))
    variables = _variables_by_role(table, filled)
    _check_names(table, filled, variables)
    frames: list[pl.DataFrame] = []
    shapes: list[Shape] = []
    columns: dict[str, tuple[str, ...]] = {}
    for source in sources:
        earlier_axes = shapes[-1].axes if shapes else None
        arrays, shape = _aligned(source, variables, filled, roles.rows, earlier_axes)
        frame = pl.DataFrame()
        if wide := _wide_arrays(source, variables, arrays, shape):
            if "outcome" not in variables:
                raise InputError(
                    "Name the one variable of what happened with --outcome. The variables of "
                    f"{table.name}: {quoted(table.columns)}."
                )
            outcome = np.asarray(arrays["outcome"])
            _check_rows(source, variables, wide, len(outcome))
            settings = {name: getattr(roles, name) for name in (*PLAIN_SCALE, "positive")}
            outcomes = _outcome_columns(variables["outcome"], outcome, shape)
            frame, named = table_of(wide | settings | {"outcome": outcomes})
            columns = {role: tuple(named[role]) for role in _MAY_BE_WIDE if role in wide}
        frames.append(frame)
        shapes.append(shape)

    settled: dict[str, Any] = {role: (variables[role],) for role in columns}
    if "quantiles" in columns:
        settled["quantile_level"] = None
    roles = replace(roles, axes=shapes[-1].axes, spread=tuple(columns.items()), **settled)
    if roles.axes and shapes[0].rows:
        roles = roles.with_notes(
            f"Rows run along {shapes[0].rows!r}, and outputs along "
            f"{quoted([axis.name or '' for axis in roles.axes])}."
        )
    if shapes[0].shared:
        roles = roles.with_notes(
            f"A row's forecasts along {quoted(shapes[0].shared)} are all of its one outcome."
        )
    return _array_table(table, frames, shapes, variables, list(columns)), roles


def later_table(table: Table, schema: Schema, rows: str | None = None) -> Table:
    """With the columns that a schema expects. A role's own name also serves as its variable's."""
    variables = _variables_by_role(table, schema.roles)
    for role in _MAY_BE_WIDE:
        if schema.roles.names(role) and role in table.columns:
            variables.setdefault(role, role)
    matcher, frames, shapes, wide = ColumnMatcher(schema), [], [], {}
    for source in array_sources(table):
        arrays, shape = _aligned(source, variables, schema.roles, rows, schema.roles.axes)
        wide = _wide_arrays(source, variables, arrays, shape)
        frames.append(matcher.frame(wide) if wide else pl.DataFrame())
        shapes.append(shape)
    wide_roles = [role for role in wide if role in _MAY_BE_WIDE]
    return _array_table(table, frames, shapes, variables, wide_roles)


def _is_wide(source: Arrays, name: str) -> bool:
    return bool(source.variables[name].ndim > 1)


def _wide_arrays(
    source: Arrays, variables: Mapping[str, str], arrays: Mapping[str, Any], shape: Shape
) -> dict[str, Any]:
    """Those with several values a row, as an outcome has once it is repeated; and their levels."""
    wide = {}
    for role in _MAY_BE_WIDE:
        repeated = role == "outcome" and bool(shape.shared)
        if role in variables and (repeated or _is_wide(source, variables[role])):
            wide[role] = arrays[role]
    if "quantiles" in wide:
        wide["quantile_level"] = arrays.get("quantile_level")
    return wide


def _outcome_columns(variable: str, outcome: Any, shape: Shape) -> dict[str, Any]:
    axes = shape.axes or [Axis(None, size) for size in outcome.shape[1:] if size != 1]
    by_output = outcome.T if outcome.ndim > 1 else [outcome]
    return dict(zip(output_names(variable, axes), by_output, strict=True))


def _variables_by_role(table: Table, roles: Roles) -> dict[str, str]:
    """The variable of each role that names just one."""
    variables, first = {}, array_sources(table)[0]
    for role in (*_MAY_BE_WIDE, *CONTEXT_ROLES):
        given = roles.names(role)
        stored = [
            table.find(name)
            for name in given
            if name in first.variables or (table.has(name) and name not in table._added_types)
        ]
        wide = [name for name in stored if _is_wide(first, name)]
        if wide and (role not in _MAY_BE_WIDE or len(given) > 1):
            remedy = "Give one with a value for each row"
            if role in _MAY_BE_WIDE:
                remedy = "Give it alone"
            raise InputError(
                f"{flag(role)} names {wide[0]!r}, of shape {first.variables[wide[0]].shape}. "
                f"{remedy}."
            )
        if len(stored) == len(given) == 1:
            variables[role] = stored[0]
    return variables


def _check_names(table: Table, roles: Roles, variables: Mapping[str, str]) -> None:
    """Later refusals would list the columns that were made, and not the variables."""
    if not any(_is_wide(array_sources(table)[0], name) for name in variables.values()):
        return
    for role in BY_OUTPUT:
        for name in roles.names(role):
            if number_in(role, name) is None:
                names.expand(table, name)
    if not roles.names_forecast and not roles.regime:
        raise InputError(
            "No forecast. Name its variable, as with --members, --quantiles or --prob. The "
            f"variables of {table.name}: {quoted(table.columns)}."
        )


def _aligned(
    source: Arrays,
    variables: Mapping[str, str],
    roles: Roles,
    rows: str | None,
    axes: tuple[Axis, ...] | None,
) -> tuple[dict[str, Any], Shape]:
    if lacking := [name for name in variables.values() if name not in source.variables]:
        raise InputError(
            f"{source.name} has no variable {lacking[0]!r}. Spell it as the others do."
        )
    arrays = {role: source.values(name) for role, name in variables.items() if role in _MAY_BE_WIDE}
    if "quantiles" in arrays:
        levels = next(iter(roles.names("quantile_level")), "quantile_level")
        if levels in source.variables:
            arrays["quantile_level"] = source.variables[levels]
    if not arrays and any(rows in getattr(v, "dims", ()) for v in source.variables.values()):
        # Each role names several variables, which are columns already.
        return arrays, Shape(axes or (), rows=rows)
    return align_axes(arrays, rows, axes, by_role=False)


def _check_rows(
    source: Arrays, variables: Mapping[str, str], wide: Mapping[str, Any], rows: int
) -> None:
    for role, value in wide.items():
        if role in variables and isinstance(value, np.ndarray) and len(value) != rows:
            raise InputError(
                f"In {source.name}, {variables[role]!r} has the shape {value.shape}, and "
                f"{variables['outcome']!r} has {rows:,} rows. Put the rows first."
            )


def _array_table(
    table: Table,
    frames: Sequence[pl.DataFrame],
    shapes: Sequence[Shape],
    variables: Mapping[str, str],
    wide_roles: Sequence[str],
) -> ArrayTable:
    """`frames` holds each source's wide variables as columns."""
    sources = array_sources(table)
    flat_sources = [
        _flat_source(source, frame, shape, variables)
        for source, frame, shape in zip(sources, frames, shapes, strict=True)
    ]
    flat = ArrayTable(flat_sources, table.options, table.paths, table.files)
    flat.stored = sources[0].stored if len(sources) == 1 else None
    flat.given, flat.original = sources[0].given, sources[0].original
    flat.shape = shapes[0]
    flat.variables = {role: variables[role] for role in wide_roles}
    for addition in table._additions:
        flat = flat.with_added(addition)
    return flat


def _flat_source(
    source: Arrays, wide_columns: pl.DataFrame, shape: Shape, variables: Mapping[str, str]
) -> InMemorySource:
    """The wide variables' columns, and every variable that has one value a row."""
    # The first variable that has a role, or else the first of all, shows what a row is.
    in_turn = (source.variables[name] for name in (*variables.values(), *source.variables))
    leading = next((variable for variable in in_turn if variable.ndim), np.empty(0))
    rows = wide_columns.height if wide_columns.width else len(leading)
    row_dims = (shape.rows,) if shape.rows else getattr(leading, "dims", ())[:1]
    columns = {
        name: series_of(name, np.asarray(source.values(name)))
        for name, variable in source.variables.items()
        if (variable.dims == row_dims if is_labelled(variable) else variable.shape == (rows,))
    }
    columns |= wide_columns.to_dict()
    types = {name: column.dtype for name, column in columns.items()}
    return InMemorySource(types, columns.__getitem__, numbered(source.first_row, rows), source.name)
