"""A hubverse hub, or a table of its model output.

A hub's *task* columns say what is forecast: the target, the place, the round and the horizon. They
identify a case, and are the keys to its *target data*, which hold the outcomes.

The time is the round, such as `reference_date`. The delay is the longest time from there to
`target_end_date`, plus one step between dates for reporting.

Targets are told apart by the column `target`, by `target_variable` and the like, and by the
`target_keys` of hub-config/tasks.json.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from howsure.common.text import listed, quoted
from howsure.data.layouts.delay import LeadColumns
from howsure.data.layouts.hub_columns import (
    DATES,
    MODEL_ID,
    ORIGINS,
    OUTCOMES,
    OUTPUT_TYPE,
    OUTPUT_TYPE_ID,
    VERSION,
    all_target_columns,
    hub_of_table,
    main_target_column,
    open_hub_files,
    task_columns,
)
from howsure.data.layouts.hub_outcomes import (
    due_dates,
    join_keys,
    open_target_data,
    outcome_rows,
    scored_models,
)
from howsure.data.layouts.named import Named
from howsure.data.truth.joining import as_written, with_truth
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, Roles
from howsure.tables.formats import hubs
from howsure.tables.formats.folders import expand
from howsure.tables.joining import joined
from howsure.tables.source import ReadOptions
from howsure.tables.steps.additions import ByFile
from howsure.tables.table import Selection, Table

# The output types that state uncertainty, in the order of choice, with the role of their ids.
_TYPES = {"quantile": "quantile_level", "sample": "sample", "pmf": "category"}


class _Offer(NamedTuple):
    """A combination of output type, target and model that some row holds."""

    output_type: str
    target: str | None = None
    model: str | None = None


class Hubverse(Named):
    name = "hubverse"
    needs = "a hub's folder, or the columns output_type, output_type_id and value"
    settings = ("output_type", "target")
    has_counts = True

    @classmethod
    def opened(cls, paths: tuple[str, ...], options: ReadOptions, roles: Roles) -> Table | None:
        hub = hubs.hub_of(paths[0])
        # Where the forecast is named, files in a hub are a table like any other.
        if not roles.layout and roles.names_forecast and hub != Path(paths[0]):
            return None
        if any("{" in path and not os.path.exists(path) for path in paths):
            return None
        try:
            if not (roles.layout or hub or all(map(hubs.model_of, expand(paths)))):
                return None
            table = open_hub_files(hubs.model_files(paths), options, paths)
        except InputError:
            if roles.layout or hub == Path(paths[0]):
                raise
            return None
        if not (roles.layout or cls.shown_by(table)):
            return None
        models = list(map(hubs.model_of, table.files))
        if all(models) and (hub or not (table.has(MODEL_ID) or table.has("model"))):
            table = table.with_added(ByFile(pl.DataFrame({MODEL_ID: models})))
        return table

    @classmethod
    def shown_by(cls, table: Table) -> bool:
        return all(map(table.has, (OUTPUT_TYPE, OUTPUT_TYPE_ID, "value")))

    @classmethod
    def filled_roles(cls, table: Table, roles: Roles) -> Roles:
        target = main_target_column(table)
        if roles.target and not target:
            raise InputError(f"{table.name} has no column 'target'. Leave --target out.")
        model = (MODEL_ID,) if table.has(MODEL_ID) else None
        offers = _offers(table, roles.filled(model=model))
        roles = _with_type(roles, offers)
        of_type = [offer for offer in offers if offer.output_type == roles.output_type]
        if target:
            roles = _with_targets(table, roles, target, [offer.target for offer in of_type])
        roles = _with_target_groups(table, roles).with_notes(_left_out(offers, roles))
        if not any(map(roles.names, FORECAST_ROLES)):
            roles = roles.filled(
                value=("value",), **{_TYPES[roles.output_type or ""]: (OUTPUT_TYPE_ID,)}
            )
        time = tuple(filter(table.has, (*ORIGINS, *DATES)))[:1]
        return roles.filled(model=model, case=task_columns(table, roles), time=time, replicate=())

    @classmethod
    def with_absent_columns(cls, table: Table, roles: Roles) -> Table:
        """Only some of the first files may have had a task column, which these then lack."""
        if roles.model == (MODEL_ID,) and not table.has(MODEL_ID):
            raise InputError(
                f"Nothing says which model made {table.name}. Name a file as the hub does, as in "
                f"2025-01-04-team-model.csv, or add a column {MODEL_ID!r}."
            )
        absent = [name for name in roles.names("case") if not table.has(name)]
        blanks = pl.DataFrame(schema=dict.fromkeys(absent, pl.String)).clear(len(table.files))
        return table.with_added(ByFile(blanks)) if absent and table.files else table

    @classmethod
    def rows(cls, table: Table, roles: Roles) -> Selection:
        chosen = {
            OUTPUT_TYPE: roles.output_type,
            main_target_column(table) or "target": roles.target,
        }
        return {column: [label] for column, label in chosen.items() if label}

    @classmethod
    def with_outcomes(cls, table: Table, truth: Any, roles: Roles) -> tuple[Table, Roles]:
        if truth is None:
            present = tuple(filter(table.has, roles.outcome or OUTCOMES))
            if present or (truth := hub_of_table(table)) is None:
                return table, roles.filled(outcome=present[:1] or None)
        target_data = open_target_data(truth, table)
        value = next(filter(target_data.has, OUTCOMES[1:]), None)
        outcome, *other_outcomes = roles.outcome or OUTCOMES[:1]
        if value is None or other_outcomes or outcome not in OUTCOMES:
            # A plain table of outcomes; or, if the forecasts have theirs, of other columns.
            if not table.has(outcome) or target_data.has(outcome):
                roles = replace(roles, on=as_written(table, join_keys(table, target_data, roles)))
            return with_truth(table, target_data, roles)
        rows, value = outcome_rows(target_data, value, roles.output_type)
        versioned = target_data.has(VERSION)
        with_outcome = joined(
            table,
            target_data.within(rows),
            join_keys(table, target_data, roles),
            {outcome: target_data.find(value)},
            blanks=True,
            latest=target_data.find(VERSION) if versioned else None,
        )
        note = f"Outcomes are from {target_data.name}{', as last revised' if versioned else ''}."
        return with_outcome, replace(roles, outcome=(outcome,)).with_notes(note)

    @classmethod
    def to_score(cls, table: Table, roles: Roles) -> tuple[Table, Roles]:
        if table.lookup is None or not roles.outcome or not table.has(roles.outcome[0]):
            return table, roles
        models, left_out = scored_models(table, roles)
        dates, pending = due_dates(table, table.lookup, roles)
        kept = {**cls.rows(table, roles), **models, **dates}
        return table.within(kept), roles.with_notes(left_out, pending)

    @classmethod
    def lead_columns(cls, table: Table) -> LeadColumns | None:
        """A round's forecasts are made before the outcome of its own date is reported."""
        made, due = (next(filter(table.has, usual), None) for usual in (ORIGINS, DATES))
        return LeadColumns(made, due, a_step_late=True) if made and due else None

    @classmethod
    def target_columns(cls, table: Table) -> list[str]:
        return all_target_columns(table)

    @classmethod
    def baseline_among(cls, models: Sequence[str]) -> str | None:
        named_so = [model for model in models if "baseline" in model.lower()]
        return named_so[0] if len(named_so) == 1 else None

    @classmethod
    def roles_after_apply(cls, table: Table, roles: Roles) -> Roles:
        hub = None if table.has(roles.names("outcome")[0]) else hub_of_table(table)
        return replace(roles, truth=hubs.target_data(hub) if hub else None)


def _offers(table: Table, roles: Roles) -> list[_Offer]:
    model = next(filter(table.has, ("model",) if roles.model is None else roles.model), None)
    columns = {"output_type": OUTPUT_TYPE, "target": main_target_column(table), "model": model}
    present = {field: column for field, column in columns.items() if column}
    rows = table.distinct(list(present.values()))
    return [_Offer(**dict(zip(present, row, strict=True))) for row in rows]


def _left_out(offers: list[_Offer], roles: Roles) -> str:
    """A sentence on the models that have nothing of the type and the target that were taken."""
    taken = {
        offer.model
        for offer in offers
        if offer.output_type == roles.output_type and roles.target in (None, "", offer.target)
    }
    absent = sorted({offer.model for offer in offers if offer.model and offer.model not in taken})
    if not absent:
        return ""
    of_type = {offer.model for offer in offers if offer.output_type == roles.output_type}
    target = " for this target" if of_type.intersection(absent) else ""
    return f"Left out {quoted(absent, 6)}, with no {roles.output_type} rows{target}."


def _with_type(roles: Roles, offers: list[_Offer]) -> Roles:
    kinds = dict.fromkeys(o.output_type for o in offers if roles.target in (None, "", o.target))
    if not kinds:
        targets = quoted(dict.fromkeys(offer.target for offer in offers))
        raise InputError(f"There is no --target {roles.target!r}. The targets: {targets}.")
    offered = [kind for kind in _TYPES if kind in kinds]
    named = (kind for kind, role in _TYPES.items() if roles.names(role))
    chosen = roles.output_type or next(named, None) or next(iter(offered), None)
    if chosen not in offered:
        raise InputError(
            f"The output types that can be judged are {listed(list(_TYPES))}, and these rows hold "
            f"{quoted(kinds)}. Choose one that is among both with --output-type."
        )
    others = " or ".join(f"--output-type {kind}" for kind in offered if kind != chosen)
    note = f"Took output type {chosen}" + (f"; for another, give {others}." if others else ".")
    return replace(roles, output_type=chosen).with_notes(note)


def _with_targets(table: Table, roles: Roles, column: str, labels: list[str | None]) -> Roles:
    """With --target, where only one can be taken."""
    targets = list(dict.fromkeys(labels))
    if roles.target or targets == [None]:
        return roles
    if len(targets) == 1:
        return replace(roles, target=targets[0])
    if roles.output_type == "pmf":
        pairs = table.within({OUTPUT_TYPE: ["pmf"]}).distinct([column, OUTPUT_TYPE_ID], roles.where)
        classes: dict[str, set[str]] = {}
        for target, label in pairs:
            classes.setdefault(target, set()).add(label)
        if len(set(map(frozenset, classes.values()))) > 1:
            first, *others = classes
            return replace(roles, target=first).with_notes(
                f"The targets have different classes, so took only {first!r}; for "
                f"{quoted(others, 4)}, give --target."
            )
    return roles


def _with_target_groups(table: Table, roles: Roles) -> Roles:
    """With a group for each target, where the rows that were taken have several."""
    chosen = main_target_column(table) if roles.target else None
    columns = [column for column in all_target_columns(table) if column != chosen]
    targets = table.within(Hubverse.rows(table, roles)).distinct(columns) if columns else []
    if len(targets) < 2:
        return roles
    labels = dict(zip(columns, zip(*targets, strict=True), strict=True))
    varying = [column for column in columns if len(set(labels[column])) > 1]
    choice = "--target" if varying == [main_target_column(table)] else "--where"
    by = tuple(dict.fromkeys((*varying, *roles.names("by"))))
    return replace(roles, by=by, mixes_targets=True).with_notes(
        f"Each of the {len(targets)} targets is judged apart, by group; for one alone, give "
        f"{choice}."
    )
