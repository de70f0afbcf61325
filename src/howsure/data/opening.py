"""Open a table in its layout, with its outcomes joined.

The *first* rows are those of an audit or a fit, which settle the roles. *Later* rows, for a repair,
and *earlier* ones, a reference, are read by those roles. `Named` itself stands for no layout.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from howsure.common.text import listed, quoted
from howsure.data.arrays.variables import (
    ArrayTable,
    first_table,
    holds_arrays,
    later_table,
    open_dataset,
)
from howsure.data.columns import names
from howsure.data.columns.binding import column_types
from howsure.data.layouts.horizon import lacks_horizon, with_horizon
from howsure.data.layouts.named import Named
from howsure.data.layouts.registry import NAMED
from howsure.data.schema import Schema
from howsure.data.truth.arrays import (
    as_rows,
    needs_outcome_variables,
    open_outcomes,
    with_outcome_variables,
)
from howsure.data.truth.joining import split_key
from howsure.data.truth.matches import Matches, with_matches, with_truth_key
from howsure.errors import InputError, give_notices
from howsure.roles import ROLES, Roles, flag
from howsure.tables.opening import open_table, paths_in
from howsure.tables.source import ReadOptions
from howsure.tables.table import Table

_NO_DIMENSIONS = "--rows names a dimension of netCDF or xarray data. Leave it out."
_NO_TRUTH = "--on names the columns that join --truth, which is missing. Add it."
_SETTINGS = tuple(dict.fromkeys(name for layout in NAMED.values() for name in layout.settings))


def open_first(data: Any, options: ReadOptions, roles: Roles, truth: Any) -> tuple[Table, Roles]:
    """The table, and the roles with what its layout and its truth add."""
    if roles.layout and roles.layout not in NAMED:
        raise InputError(f"--layout is {roles.layout!r}. The layouts: {listed(list(NAMED))}.")
    table, layout = _open_and_recognise(data, options, roles)
    if layout is Named:
        # Named arrays become new tables below, which know nothing of their files.
        roles = roles.with_notes(*table.left_out())
        if roles.truth:
            truth = open_outcomes(truth, table)
            roles = roles.with_notes(*truth.left_out())
    outcomes_are_variables = bool(roles.truth) and needs_outcome_variables(table, roles)
    if outcomes_are_variables:
        table, roles = with_outcome_variables(table, truth, roles)
    if holds_arrays(table):
        table, roles = first_table(table, roles)
        table.truth = truth if outcomes_are_variables else None
    elif roles.rows:
        raise InputError(_NO_DIMENSIONS)
    _refuse_other_layouts_settings(layout, roles)
    if layout is not Named:
        roles = replace(roles, layout=layout.name).with_notes(f"Layout {layout.name}.")
        if lacks_horizon(table, roles) and (columns := layout.horizon_columns(table)):
            table, roles = with_horizon(table, columns), roles.with_notes(columns.meaning)
        roles = layout.filled_roles(table, roles)
        table = table.within(layout.rows(table, roles))
    if outcomes_are_variables:
        return table, roles
    table, roles = _with_outcomes(layout, table, truth if roles.truth else None, roles)
    if roles.on and table.second is None:
        raise InputError(_NO_TRUTH)
    return layout.to_score(*with_matches(table, roles))


def _refuse_other_layouts_settings(layout: type[Named], roles: Roles) -> None:
    for setting in _SETTINGS:
        if getattr(roles, setting) and setting not in layout.settings:
            layouts = listed([name for name, other in NAMED.items() if setting in other.settings])
            raise InputError(f"{flag(setting)} goes with the layout {layouts}. Leave it out.")


def open_later(
    data: Any,
    options: ReadOptions,
    schema: Schema,
    truth: Any = None,
    on: Any = None,
    outcomes: bool = False,
    row_dim: str | None = None,
) -> Table:
    """New rows for a repair. Those that the layout leaves out stay, with no forecast.

    Outcomes are joined from `truth`; and where they are wanted, from a hub's own target data.
    """
    if on and truth is None:
        raise InputError(_NO_TRUTH)
    roles = joined_roles = replace(schema.roles, on=Roles.of({"on": on}).on or schema.roles.on)
    table, layout = _open_as_before(data, options, roles)
    if truth is not None and needs_outcome_variables(table, roles):
        table, joined_roles = with_outcome_variables(table, open_outcomes(truth, table), roles)
        truth, outcomes = None, False
    table = _with_columns(table, schema, row_dim)
    rows = layout.rows(table, schema.roles)
    if truth is not None or outcomes:
        table, joined_roles = _with_outcomes(layout, table.within(rows), truth, roles)
    if joined_roles.outcome != roles.outcome:
        raise InputError(
            f"Both the table and --truth have the outcome, {quoted(roles.names('outcome'))}. "
            "Remove it from the table, or leave --truth out."
        )
    return _for_apply(table, schema).within({}).only(rows)


def open_pending(data: Any, options: ReadOptions, schema: Schema, row_dim: str | None) -> Table:
    """New rows to estimate: those that the layout takes, with no outcomes joined."""
    table, layout = _open_as_before(data, options, schema.roles)
    table = _with_columns(table, schema, row_dim)
    return table.within(layout.rows(table, schema.roles))


def _for_apply(table: Table, schema: Schema) -> Table:
    """With the joined outcome in its own type, and a notice of the rows that found no match."""
    if table.lookup is None:
        return table
    with suppress(InputError):  # `apply` needs no times, so one that cannot be read is no fault
        if notice := Matches.of(table, replace(schema.roles, where=None)).no_match():
            give_notices([notice])
    outcomes = [name for track in schema.tracks for name in track.outcome]
    if set(outcomes) <= set(table.lookup.schema):
        others = ROLES.keys() - {"outcome"}
        types = column_types(table, schema.without(*others).with_roles(positive=None))
        table.restore_types({key: types[key] for key in types if types[key].column in outcomes})
    return with_truth_key(table, schema.roles)


def open_earlier(data: Any, schema: Schema, later: Table) -> Table:
    """A reference. One that lacks its outcomes gets them as the `later` rows did."""
    options, roles = replace(later.options.for_reference(), scheduler=None), schema.roles
    table, layout = _open_as_before(data, options, roles)
    truth = later.truth if isinstance(later, ArrayTable) else None
    if (
        truth
        and needs_outcome_variables(table, roles)
        and not all(map(table.has, roles.names("outcome")))
    ):
        table = with_outcome_variables(table, truth, roles)[0]
    table = _with_columns(table, schema, roles.rows if holds_arrays(table) else None)
    table = table.within(layout.rows(table, roles))
    if all(table.has(name) for track in schema.tracks for name in track.outcome):
        return table
    joined = layout.with_outcomes(table, None, roles)[0]  # a hub has its own target data
    keys = (split_key(table, key)[0] for key in roles.names("on"))
    if joined.second is None and later.second is not None and all(map(table.has, keys)):
        joined = layout.with_outcomes(table, later.second.within({}), roles)[0]
    return with_truth_key(joined, roles)


def _open_and_recognise(data: Any, options: ReadOptions, roles: Roles) -> tuple[Table, type[Named]]:
    """The layout is that which was asked for, or the only one that fits if no forecast is named."""
    candidates = [layout for name, layout in NAMED.items() if roles.layout in (None, name)]
    opened_by_layout = None
    if paths := paths_in(data):
        tables = (layout.opened(paths, options, roles) for layout in candidates)
        opened_by_layout = next(filter(None, tables), None)
    table = opened_by_layout or open_data(data, options)
    fitting = [layout for layout in candidates if layout.shown_by(table)]
    if roles.layout and not fitting:
        raise InputError(
            f"{table.name} does not have the layout {roles.layout}, which needs "
            f"{candidates[0].needs}. Leave --layout out, and name the roles. Its columns: "
            f"{quoted(table.columns)}."
        )
    if len(fitting) == 1 and (roles.layout or opened_by_layout or not _has_forecast(table, roles)):
        return table, fitting[0]
    return table, Named


def _has_forecast(table: Table, roles: Roles) -> bool:
    """Whether the roles given, or else the usual names, show one."""
    return roles.names_forecast or names.fill_in(roles, table.columns).names_forecast


def open_data(data: Any, options: ReadOptions) -> Table:
    """What `open_table` takes, or a Dataset."""
    if hasattr(type(data), "data_vars"):
        return open_dataset(data, options)
    return open_table(data, options)


def _with_outcomes(
    layout: type[Named], table: Table, truth: Any, roles: Roles
) -> tuple[Table, Roles]:
    if truth is not None and layout is Named:
        truth = as_rows(open_outcomes(truth, table), roles)
    return layout.with_outcomes(table, truth, roles)


def _with_columns(table: Table, schema: Schema, row_dim: str | None) -> Table:
    """Named arrays get the columns that the schema expects."""
    if holds_arrays(table):
        return later_table(table, schema, row_dim)
    if row_dim:
        raise InputError(_NO_DIMENSIONS)
    return table


def _open_as_before(data: Any, options: ReadOptions, roles: Roles) -> tuple[Table, type[Named]]:
    layout = NAMED.get(roles.layout or "", Named)
    paths = paths_in(data)
    table = (layout.opened(paths, options, roles) if paths else None) or open_data(data, options)
    if layout is Named or not layout.shown_by(table):
        return table, Named
    if lacks_horizon(table, roles) and (columns := layout.horizon_columns(table)):
        table = with_horizon(table, columns)
        if columns.in_steps:  # rows that lack their first steps would pass for nearer ones
            give_notices([columns.meaning])
    return layout.with_absent_columns(table, roles), layout
