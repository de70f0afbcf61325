"""Apply a rule to a table of new forecasts: add a column that says whether to act on each row.

A *track* is one forecaster's columns for one output, and gets one such column. A `Key` is a row's
labels: its model, if a column names that, and then its `--by` group. The rule has a threshold for
each track and key that it was tested on, or None where it abstains.

A *rule* acts on the rows whose forecast is sure enough, and abstains on the rest. `Cases` holds
rows of forecasts and their outcomes. A *schema* describes a table's forecasts; its *roles* say
which column holds what.
"""

from collections import Counter
from functools import partial

import numpy as np
import polars as pl

from howsure.common.text import Key, counted, key_names
from howsure.data.cases import Cases, rows_where
from howsure.data.schema import Schema
from howsure.deciding.model import RuleModel
from howsure.deciding.promise import has_prediction
from howsure.errors import InputError
from howsure.repairs.applying.columns import stem
from howsure.repairs.applying.new_rows import ColumnAdder, NewRows, for_new_rows, forecasts_by_group
from howsure.tables.batches import Batches
from howsure.tables.table import Table


def act_columns(schema: Schema) -> list[str]:
    """The name of the new column for each track."""
    if len(schema.tracks) == 1:
        return ["act"]
    return [f"act_{stem(track)}" for track in schema.tracks]


def acts(rule: RuleModel, table: Table, wide: bool) -> tuple[pl.DataFrame, list[str]]:
    """The new columns alone, and notices for the user.

    `wide` is for a table with a column for each quantile, though the rule's had a row for each.
    """
    rows = NewRows(table, _schema_to_read(rule, table, wide))
    add_columns, notices = _adder_and_notices(rule, rows)
    return add_columns(rows.frames.collect()), notices


def extend(rule: RuleModel, table: Table, wide: bool) -> tuple[Batches[pl.DataFrame], list[str]]:
    """As `acts`, but it gives the table's batches with the new columns added."""
    rows = NewRows(table, _schema_to_read(rule, table, wide))
    add_columns, notices = _adder_and_notices(rule, rows)
    return rows.extended(add_columns), notices


def _adder_and_notices(rule: RuleModel, rows: NewRows) -> tuple[ColumnAdder, list[str]]:
    """The function from a batch to its new columns, and notices of where it abstains."""
    add_columns = rows.column_adder(partial(act_or_abstain, rule), no_forecast=False)
    if not rows.schema.keys("model", "by"):
        return add_columns, []
    return add_columns, _abstention_notices(rule, rows.total(forecasts_by_group))


def _schema_to_read(rule: RuleModel, table: Table, wide: bool) -> Schema:
    """The columns to read. New rows may lack the predicted label only if every past row had one."""
    if rule.without_prediction is not None:
        (column,) = rule.schema.roles.names("prediction")
        if table.has(column):
            return for_new_rows(rule.schema, wide, "prediction")
        if rule.without_prediction > 0:
            raise InputError(
                f"This rule needs the --prediction column {column!r}: it never acts on a row "
                f"without one, and its test met {rule.without_prediction:,}. Add that column."
            )
    return for_new_rows(rule.schema, wide)


def act_or_abstain(rule: RuleModel, cases: Cases) -> pl.DataFrame:
    """For each track, whether each row's forecast is at least as sure as its key's threshold."""
    groups = cases.groups("model", "by")  # the distinct keys, and each row's code among them
    sign = rule.promise.sign(rule.schema)  # −1 where a lower value is surer
    predicted = has_prediction(cases)
    columns = {}
    for track, name in enumerate(act_columns(rule.schema)):
        forecast, threshold_of_key = cases.forecasts[track], _thresholds_by_key(rule, track)
        rows = rows_where(forecast.present & predicted)
        # None becomes NaN, which no row reaches.
        group_thresholds = np.array([threshold_of_key.get(key) for key in groups.keys], float)
        thresholds = group_thresholds[groups.codes[rows]]
        act = np.zeros(len(cases), dtype=bool)
        if len(thresholds):
            act[rows] = rule.promise.scores(rule.schema, forecast[rows]) >= sign * thresholds
        columns[name] = act
    return pl.DataFrame(columns)


def _thresholds_by_key(rule: RuleModel, track_index: int) -> dict[Key, float | None]:
    """One track's thresholds."""
    track = rule.schema.tracks[track_index]
    thresholds = {}
    for decision in rule.decisions:
        if decision.output == track.output and track.model in (None, decision.model):
            model_key = (decision.model,) if rule.schema.roles.model else ()
            thresholds[model_key + decision.group] = decision.threshold
    return thresholds


def _abstention_notices(rule: RuleModel, row_counts: Counter[Key]) -> list[str]:
    """How many new rows have a key that the rule has not seen, or for which it has no threshold."""
    by_track = [_thresholds_by_key(rule, track) for track in range(len(rule.schema.tracks))]
    unseen, unsafe = set(), set()
    for key in row_counts:
        if not any(key in thresholds for thresholds in by_track):
            unseen.add(key)
        elif any(thresholds.get(key) is None for thresholds in by_track):
            unsafe.add(key)
    notices = []
    for keys, why in ((unseen, "which it has not seen"), (unsafe, "where no threshold was safe")):
        if keys:
            rows = counted(sum(row_counts[key] for key in keys), "row")
            notices.append(f"The rule abstains on {rows} of {key_names(keys)}, {why}.")
    return notices
