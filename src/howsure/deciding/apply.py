"""Apply a rule to a table, batch by batch."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from howsure.common.text import Key, counted, key_names
from howsure.data.cases import Cases, rows_where
from howsure.data.columns.binding import Locate, column_types
from howsure.data.dataset import Dataset
from howsure.data.layouts.long import Lengthener
from howsure.data.schema import Schema
from howsure.deciding.model import RuleModel
from howsure.deciding.promise import has_prediction
from howsure.errors import InputError
from howsure.repairs.applying.columns import stem
from howsure.repairs.applying.new_rows import for_new_rows
from howsure.tables.batches import Batches
from howsure.tables.table import Table

Acts = Callable[[pl.DataFrame], pl.DataFrame]


def act_columns(schema: Schema) -> list[str]:
    tracks = schema.tracks
    return [f"act_{stem(track)}" for track in tracks] if tracks[1:] else ["act"]


def acts(rule: RuleModel, table: Table, wide: bool) -> tuple[pl.DataFrame, list[str]]:
    """The new columns alone, and notices."""
    schema, add, notices = _prepared(rule, table, wide)
    return add(table.read(column_types(table, schema)).collect()), notices


def extend(rule: RuleModel, table: Table, wide: bool) -> tuple[Batches[pl.DataFrame], list[str]]:
    """The table's batches with the new columns, and notices."""
    schema, add, notices = _prepared(rule, table, wide)
    return table.extend(column_types(table, schema), add), notices


def _prepared(rule: RuleModel, table: Table, wide: bool) -> tuple[Schema, Acts, list[str]]:
    schema = _schema_to_read(rule, table, wide)
    if schema.long_form:
        cases = Dataset.read(table, schema).collect()
        add = partial(_added_long, Lengthener.of(cases), _acts(rule, cases))
        return schema, add, _notices(rule, _census(cases))
    notices = []
    if schema.keys("model", "by"):
        notices = _notices(rule, Dataset.read(table, schema).total(_census))
    return schema, partial(_added, rule, schema, table.locate), notices


def _schema_to_read(rule: RuleModel, table: Table, wide: bool) -> Schema:
    """New rows may come without their predictions only if every row of the test had one."""
    if rule.without_prediction is not None:
        (column,) = rule.schema.roles.names("prediction")
        if table.has(column):
            return for_new_rows(rule.schema, wide, "prediction")
        if rule.without_prediction:
            raise InputError(
                f"This rule needs the --prediction column {column!r}: it never acts on a row "
                f"without one, and its test met {rule.without_prediction:,}. Add that column."
            )
    return for_new_rows(rule.schema, wide)


def _added(rule: RuleModel, schema: Schema, locate: Locate, frame: pl.DataFrame) -> pl.DataFrame:
    return _acts(rule, Cases.of(frame, schema, locate))


def _added_long(back: Lengthener, added: pl.DataFrame, frame: pl.DataFrame) -> pl.DataFrame:
    forecasts = back.forecasts(frame)
    return pl.DataFrame([column.gather(forecasts).fill_null(False) for column in added])


def _limits(rule: RuleModel, track: int) -> dict[Key, float | None]:
    """One track's thresholds, by the labels that a row has."""
    own, named = rule.schema.tracks[track], bool(rule.schema.roles.model)
    return {
        (each.model,) * named + each.group: each.threshold
        for each in rule.decisions
        if each.output == own.output and own.model in (None, each.model)
    }


def _acts(rule: RuleModel, cases: Cases) -> pl.DataFrame:
    groups, sign, columns = cases.groups("model", "by"), rule.promise.sign(rule.schema), {}
    predicted = has_prediction(cases)
    for track, name in enumerate(act_columns(rule.schema)):
        known, rows = _limits(rule, track), rows_where(cases.forecasts[track].present & predicted)
        # No threshold becomes NaN, which no row reaches.
        limits = np.array([known.get(key) for key in groups.keys], float)[groups.codes[rows]]
        columns[name] = np.zeros(len(cases), dtype=bool)
        if len(limits):
            measured = rule.promise.measured(rule.schema, cases.forecasts[track][rows])
            columns[name][rows] = sign * measured >= sign * limits
    return pl.DataFrame(columns)


def _census(cases: Cases) -> Counter[Key]:
    stated = np.any([forecast.present for forecast in cases.forecasts], axis=0)
    return cases.groups("model", "by")[rows_where(stated)].counts()


def _notices(rule: RuleModel, census: Counter[Key]) -> list[str]:
    tracks = [_limits(rule, track) for track in range(len(rule.schema.tracks))]
    new = {key for key in census if all(key not in known for known in tracks)}
    idle = {key for key in census if key and any(known.get(key) is None for known in tracks)} - new
    return [
        f"The rule abstains on {counted(sum(census[key] for key in keys), 'row')} of "
        f"{key_names(keys)}, {why}."
        for keys, why in ((new, "which it has not seen"), (idle, "where no threshold was safe"))
        if keys
    ]
