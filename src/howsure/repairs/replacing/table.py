"""A table whose forecast is replaced by its repair, and what the user must know of it.

A *repair* is a fitted correction of a forecast's stated uncertainty. A *part* is one forecaster's
repair for one group, or for all its rows *pooled*. `Usage` says which parts a table uses: its
`census` counts the rows by model and group, and `unusual` those unlike the fitted rows. `Cells` has
the columns to overwrite, and gives their new values. A *request* holds the options of `apply`. A
*layout* is another tool's way of writing forecasts, and the base class `Named` stands for none. A
forecast *hub*'s layout mixes several *targets*, or things forecast, in one table. A forecast is
*whole* if none of its values is missing. *Notices* are warnings for the user.

Types stay, except that integers become floats, and a packed netCDF variable is refused. Columns
from --truth or a file's path are not written, unless they tell several input files apart.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from howsure.common.text import counted, listed, quoted
from howsure.data.layouts.named import Named
from howsure.data.layouts.registry import NAMED
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.repairs.applying.apply import Usage
from howsure.repairs.applying.new_rows import NewRows, for_new_rows
from howsure.repairs.applying.notices import (
    placement_notices,
    unbounded_notice,
    unusual_row_notices,
)
from howsure.repairs.applying.requests import Request
from howsure.repairs.methods.numbers.ensemble import Members
from howsure.repairs.model import RepairModel
from howsure.repairs.replacing.cells import Cells
from howsure.repairs.replacing.forecast import states_an_interval
from howsure.tables.batches import ROW, Batches
from howsure.tables.steps.column_types import Label, Number
from howsure.tables.table import Selection, Table

_MOST_NAMED = 6


@dataclass(frozen=True, eq=False)
class Replacement:
    """`batches` are the table's, with new values in `columns`, in `repaired_rows` of its rows."""

    batches: Batches[pl.DataFrame]
    columns: tuple[str, ...]
    repaired_rows: int
    notices: list[str]

    @classmethod
    def of(
        cls, usage: Usage, table: Table, request: Request, wide: bool = False, typed: bool = False
    ) -> Self:
        """The table with repaired values in its forecast's columns, and the notices about it.

        The repair and the request must have passed `require_replaceable`. A table in which no row
        would change is refused.

        `wide` is for a table made from arrays. With `typed`, the new values of a text file are
        numbers, and not text like its other cells.
        """
        fitted, layout = usage.fitted, _layout(usage.fitted, table)
        covered = _covered_rows(fitted, table, layout)
        rows = NewRows(table.only(covered), for_new_rows(fitted.schema, wide, "shortfall"))
        if rows.schema.long_form:
            repaired = usage.placer(fitted, rows.all_cases)
            cells, usage = Cells.of_long_form(repaired, rows, request), Usage.of(repaired)
        else:
            cells = Cells.of_wide_form(fitted, rows, request, usage.placer, layout)

        counts = rows.table.read(cells.types).total(partial(_counted, cells))
        uncovered = _uncovered_notice(table, covered)
        of_parts = list(placement_notices(fitted, usage.census, replacing=True))
        if not counts["repaired"]:
            reasons = " ".join(filter(None, [uncovered, *of_parts]))
            raise InputError(
                f"No row of {table.name} has a whole forecast that this repair covers, so "
                f"--replace would change nothing. {reasons or _what_is_whole(fitted)}"
            )
        from_paths = table.columns_that_tell_files_apart()
        notices = [
            uncovered,
            *of_parts,
            _unrepaired_notice(fitted, counts["unrepaired"]),
            *_level_notices(fitted, cells, layout, table),
            *_form_notices(usage, request, counts),
            _path_notice(from_paths),
            *unusual_row_notices(fitted, usage.unusual),
        ]
        if typed:
            rows.table.restore_types({name: Number(name) for name in cells.columns})
        batches = rows.table.with_new_values(cells.types, cells.new_values, from_paths)
        return cls(batches, cells.columns, counts["repaired"], list(filter(None, notices)))


def _layout(fitted: RepairModel, table: Table) -> type[Named]:
    """The layout of the fit, if this table has it too. One that cannot be written is refused."""
    layout = NAMED.get(fitted.schema.roles.layout or "", Named)
    if not layout.is_a_table:
        raise InputError(
            f"howsure reads the layout {layout.name} and does not write it. Leave --replace out, "
            "and take the repaired column from the table."
        )
    return layout if layout is not Named and layout.shown_by(table) else Named


def _covered_rows(fitted: RepairModel, table: Table, layout: type[Named]) -> Selection:
    """Which rows the repair applies to, as the labels that some columns must have.

    They are the rows that the layout takes as forecasts. If a hub's targets have parts of their
    own, only those targets count: the pooled part mixes their units of measure, and so says nothing
    of another target.
    """
    roles = fitted.schema.roles
    covered = dict(layout.rows(table, roles))
    groups = [part.group for part in fitted.parts if part.group]
    for position, column in enumerate(roles.names("by")):
        if groups and table.find(column) in layout.target_columns(table):
            covered[column] = list(dict.fromkeys(group[position] for group in groups))
    return covered


def _counted(cells: Cells, typed: pl.DataFrame) -> Counter[str]:
    """Counts for the notices: a batch's rows with a repaired value, and with an unrepaired one.

    The `fractions` count the replaced values that are not whole numbers, before and after.
    """
    old = typed.select(pl.Series(str(i), typed[key]) for i, key in enumerate(cells.keys)).to_numpy()
    new = cells.new_values(typed).to_numpy()
    is_stated, is_repaired = ~np.isnan(old), ~np.isnan(new)
    return Counter(
        repaired=int(is_repaired.any(axis=1).sum()),
        unrepaired=int((is_stated & ~is_repaired).any(axis=1).sum()),
        old_fractions=int((old != old.round())[is_repaired].sum()),
        new_fractions=int((new != new.round())[is_repaired].sum()),
    )


def _uncovered_notice(table: Table, covered: Selection) -> str:
    """A notice of the rows that the repair does not apply to, or "" if there are none.

    Such a row, as of another target, is named by its first label that is not among the `covered`.
    """
    if not covered:
        return ""
    labels = {name: Label(name) for name in covered}
    rows, others = 0, dict[str, dict[str, None]]()
    for row_labels, count in table.only({}).read(labels).total(_rows_by_labels).items():
        for (name, wanted), label in zip(covered.items(), row_labels, strict=True):
            if label not in wanted:
                others.setdefault(name, {})[label or ""] = None
                rows += count
                break
    if not rows:
        return ""
    named = " or ".join(f"{name} {quoted(seen, _MOST_NAMED)}" for name, seen in others.items())
    return f"Left as they were: {counted(rows, 'row')} of {named}, which the repair does not cover."


def _rows_by_labels(frame: pl.DataFrame) -> Counter[tuple[str | None, ...]]:
    counts = frame.group_by(frame.drop(ROW).columns, maintain_order=True).agg(pl.len().alias(ROW))
    return Counter({row[:-1]: row[-1] for row in counts.rows()})


def _what_is_whole(fitted: RepairModel) -> str:
    if levels := fitted.schema.spec.levels:
        return f"A forecast needs every fitted level: {_levels_text(levels)}."
    return "A forecast needs every one of its values."


def _unrepaired_notice(fitted: RepairModel, rows: int) -> str:
    """A notice of how many rows keep their old forecast, or "" if none does."""
    if not rows:
        return ""
    return (
        f"The old forecast still stands in {counted(rows, 'row')}, where it has no repair or is "
        f"not whole. {_what_is_whole(fitted)}"
    )


def _level_notices(
    fitted: RepairModel, cells: Cells, layout: type[Named], table: Table
) -> Iterator[str]:
    """Notices of quantile levels, and of forecasters, that the table has and the fit had not.

    A layout's `bands` are each forecaster's quantile columns.
    """
    if not fitted.schema.spec.levels:
        return
    if others := cells.levels - set(fitted.schema.spec.levels):
        yield (
            f"The fit had no quantiles at {_levels_text(sorted(others))}. These now follow from "
            "the fitted levels, so that none cross, and their old values were not used."
        )
    bands = layout.bands(table)
    if unfitted := [model for model in bands if bands[model].keys().isdisjoint(cells.columns)]:
        yield f"Left as they were: the bands of {quoted(unfitted)}, which had no part in the fit."


def _levels_text(levels: Sequence[float]) -> str:
    return listed([f"{level:g}" for level in levels])


def _form_notices(usage: Usage, request: Request, counts: Counter[str]) -> Iterator[str | None]:
    """Notices of where the new values are unlike the stated ones, or do not show the repair.

    These are infinite bounds, ensemble members that stay as they were, odds with no margin, and
    fractions in place of whole numbers. A method that `keeps_intervals` changes nothing, and so
    needs no notice.
    """
    fitted = usage.fitted
    if states_an_interval(fitted) or fitted.lone_quantile:
        yield unbounded_notice(fitted, request, usage.parts)
    steps = (repair.step for part in usage.parts for repair in part.outputs)
    if names := {s.name for s in steps if isinstance(s, Members) and not s.keeps_intervals}:
        yield (
            f"The method {quoted(sorted(names))} adjusts only intervals, so the members that it "
            "repairs are as they were. Take the intervals without --replace, or fit with "
            "--method regression."
        )
    if fitted.schema.spec.odds:
        yield "The new odds are fair: they have no bookmaker's margin."
    if (
        counts["new_fractions"]
        and not counts["old_fractions"]
        and fitted.schema.can(Ability.NUMBER)
    ):
        yield (
            "The forecast was in whole numbers, and its repair is not. If its reader takes only "
            "whole numbers, round it."
        )


def _path_notice(columns: Sequence[str]) -> str:
    """A notice of the columns that are added from the paths of several files, or ""."""
    if not columns:
        return ""
    return (
        f"The files' paths gave {quoted(columns)}, which is written too, to tell their rows apart. "
        "For a file with only its own columns, give one file at a time."
    )
