"""Named arrays, from a file or a Dataset, as a table. Roles name their variables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from howsure.common.text import quoted
from howsure.data.arrays.axes import BY_OUTPUT, Shape, arranged, output_names
from howsure.data.arrays.by_role import columns_for, table_of
from howsure.data.columns import names
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.roles import CONTEXT_ROLES, PLAIN_SCALE, Axis, Roles, flag, number_in
from howsure.tables.formats.arrays import Arrays
from howsure.tables.formats.frames import series_of
from howsure.tables.source import InMemorySource, ReadOptions, numbered
from howsure.tables.table import Table
from howsure.validation.netcdf import is_labelled

_WIDE = (*BY_OUTPUT, "features")


class ArrayTable(Table):
    """Each variable with one value a row is a column, and a role's other variables are several."""

    stored: Any  # the arrays as they were given; None for several files
    original: bytes  # the netCDF file that they came from, if any
    truth: Table | None = None  # from which its outcomes were looked up
    shape: Shape
    variables: dict[str, str]  # for each role whose variable became several columns


def open_dataset(dataset: Any, options: ReadOptions) -> Table:
    return Table([Arrays(dataset, "the Dataset", first_row=0)], options)


def first_table(table: Table, roles: Roles) -> tuple[ArrayTable, Roles]:
    """The roles learn their variables' columns, and the outputs' axes."""
    first = array_sources(table)[0]
    filled = names.fill_in(roles, list(first.variables))
    chosen = _chosen(table, filled)
    _check_names(table, filled, chosen)
    frames, axes, shapes, spread = [], None, [], {}
    for source in array_sources(table):
        arrays, shape = _arranged(source, chosen, filled, roles.rows, axes)
        wide = _wide_arrays(source, chosen, arrays, shape)
        if "quantiles" in wide:
            wide["quantile_level"] = arrays.get("quantile_level")
        frames.append(pl.DataFrame())
        if wide:
            if "outcome" not in chosen:
                raise InputError(
                    "Name the one variable of what happened with --outcome. The variables of "
                    f"{table.name}: {quoted(table.columns)}."
                )
            outcome = np.asarray(arrays["outcome"])
            _check_rows(source, chosen, wide, len(outcome))
            own = shape.axes or [Axis(None, size) for size in outcome.shape[1:] if size != 1]
            by_output = outcome.T if outcome.ndim > 1 else [outcome]
            outcomes = dict(zip(output_names(chosen["outcome"], own), by_output, strict=True))
            settings = {name: getattr(roles, name) for name in (*PLAIN_SCALE, "positive")}
            frames[-1], found = table_of(wide | settings | {"outcome": outcomes})
            spread = {role: tuple(found[role]) for role in _WIDE if role in wide}
        axes = shape.axes
        shapes.append(shape)
    settled: dict[str, Any] = {role: (chosen[role],) for role in spread}
    if "quantiles" in spread:
        settled["quantile_level"] = None
    roles = replace(roles, axes=axes or (), spread=tuple(spread.items()), **settled)
    if axes and shapes[0].rows:
        roles = roles.telling(
            f"Rows run along {shapes[0].rows!r}, and outputs along "
            f"{quoted([axis.name or '' for axis in axes])}."
        )
    if shapes[0].shared:
        roles = roles.telling(
            f"A row's forecasts along {quoted(shapes[0].shared)} are all of its one outcome."
        )
    return _table(table, frames, shapes, chosen, list(spread)), roles


def later_table(table: Table, schema: Schema, rows: str | None = None) -> Table:
    """With the columns that a schema expects. A role's own name also serves as its variable's."""
    chosen = _chosen(table, schema.roles)
    for role in _WIDE:
        if schema.roles.names(role) and role in table.columns:
            chosen.setdefault(role, role)
    frames, shapes, wide = [], [], {}
    for source in array_sources(table):
        arrays, shape = _arranged(source, chosen, schema.roles, rows, schema.roles.axes)
        wide = _wide_arrays(source, chosen, arrays, shape)
        levels = {"quantile_level": arrays.get("quantile_level")} if "quantiles" in wide else {}
        frames.append(columns_for(schema, wide | levels) if wide else pl.DataFrame())
        shapes.append(shape)
    return _table(table, frames, shapes, chosen, list(wide))


def holds_arrays(table: Table) -> bool:
    return any(isinstance(source, Arrays) for source in table._sources)


def array_sources(table: Table) -> list[Arrays]:
    found = [source for source in table._sources if isinstance(source, Arrays)]
    if len(found) < len(table._sources):
        raise InputError(f"Of {table.name}, some hold arrays and some tables. Give one sort.")
    return found


def _is_wide(source: Arrays, name: str) -> bool:
    return bool(source.variables[name].ndim > 1)


def _wide_arrays(
    source: Arrays, chosen: Mapping[str, str], arrays: Mapping[str, Any], shape: Shape
) -> dict[str, Any]:
    """Those with several values a row, as an outcome has once it is repeated."""
    return {
        role: arrays[role]
        for role in _WIDE
        if role in chosen
        and (_is_wide(source, chosen[role]) or (role == "outcome" and shape.shared))
    }


def _chosen(table: Table, roles: Roles) -> dict[str, str]:
    """The variable of each role that names just one."""
    chosen, first = {}, array_sources(table)[0]
    for role in (*_WIDE, *CONTEXT_ROLES):
        found = [
            table.find(name)
            for name in roles.names(role)
            if name in first.variables or (table.has(name) and name not in table._added_types)
        ]
        wide = [name for name in found if _is_wide(first, name)]
        if wide and (role not in _WIDE or len(roles.names(role)) > 1):
            remedy = "Give it alone" if role in _WIDE else "Give one with a value for each row"
            raise InputError(
                f"{flag(role)} names {wide[0]!r}, of shape {first.variables[wide[0]].shape}. "
                f"{remedy}."
            )
        if len(found) == 1 == len(roles.names(role)):
            chosen[role] = found[0]
    return chosen


def _check_names(table: Table, roles: Roles, chosen: Mapping[str, str]) -> None:
    """Later refusals would list the columns that were made, and not the variables."""
    if not any(_is_wide(array_sources(table)[0], name) for name in chosen.values()):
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


def _arranged(
    source: Arrays,
    chosen: Mapping[str, str],
    roles: Roles,
    rows: str | None,
    axes: tuple[Axis, ...] | None,
) -> tuple[dict[str, Any], Shape]:
    if lacking := [name for name in chosen.values() if name not in source.variables]:
        raise InputError(
            f"{source.name} has no variable {lacking[0]!r}. Spell it as the others do."
        )
    arrays = {role: source.values(name) for role, name in chosen.items() if role in _WIDE}
    if "quantiles" in arrays:
        levels = next(iter(roles.names("quantile_level")), "quantile_level")
        if levels in source.variables:
            arrays["quantile_level"] = source.variables[levels]
    if not arrays and any(rows in getattr(v, "dims", ()) for v in source.variables.values()):
        # Each role names several variables, which are columns already.
        return arrays, Shape(axes or (), rows=rows)
    return arranged(arrays, rows, axes, by_role=False)


def _check_rows(
    source: Arrays, chosen: Mapping[str, str], wide: Mapping[str, Any], rows: int
) -> None:
    for role, value in wide.items():
        if role in chosen and isinstance(value, np.ndarray) and len(value) != rows:
            raise InputError(
                f"In {source.name}, {chosen[role]!r} has the shape {value.shape}, and "
                f"{chosen['outcome']!r} has {rows:,} rows. Put the rows first."
            )


def _table(
    table: Table,
    frames: Sequence[pl.DataFrame],
    shapes: Sequence[Shape],
    chosen: Mapping[str, str],
    wide: Sequence[str],
) -> ArrayTable:
    sources, pieces = array_sources(table), []
    for source, frame, shape in zip(sources, frames, shapes, strict=True):
        leading = [source.variables[name] for name in chosen.values()]
        ruling = next((v for v in (*leading, *source.variables.values()) if v.ndim), np.empty(0))
        rows = frame.height if frame.width else len(ruling)
        dims = (shape.rows,) if shape.rows else getattr(ruling, "dims", ())[:1]
        columns = {
            name: series_of(name, np.asarray(source.values(name)))
            for name, value in source.variables.items()
            if (value.dims == dims if is_labelled(value) else value.shape == (rows,))
        } | frame.to_dict()
        types = {name: column.dtype for name, column in columns.items()}
        pieces.append(
            InMemorySource(
                types, columns.__getitem__, numbered(source.first_row, rows), source.name
            )
        )
    made = ArrayTable(pieces, table.options, table.paths, table.files)
    made.stored, made.shape = sources[0].stored if len(sources) == 1 else None, shapes[0]
    made.original = sources[0].original
    made.variables = {role: chosen[role] for role in wide}
    for addition in table._additions:
        made = made.with_added(addition)
    return made
