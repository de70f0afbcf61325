"""Apply a rule to new forecasts: say whether to act on each row, and perhaps with which call.

A rule acts on the rows whose forecast is sure enough, and abstains on the rest. Some rules also
make a call: "yes" or "no", for whether the event will happen. `Cases` is a batch of rows. A track
is one forecaster's columns for one output, and gets its own answers. A `Key` is a row's labels: its
model, if a column names that, and then its `--by` group. The schema is `grouped` if there is any
such column, and its roles say which column holds what. The rule has `Cutoffs`, the thresholds of
"yes" and "no", for each track and key that it was tested on. A novel row has features unlike those
of the past rows, and is never acted on.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from howsure.common.text import Key, counted, key_names, percent, quoted
from howsure.data.arrays.batch import ArrayReader
from howsure.data.arrays.row import Row, RowReader
from howsure.data.cases import Cases, rows_where
from howsure.data.schema import Schema
from howsure.deciding.model import BaseRule, Cutoffs
from howsure.deciding.promise import has_prediction
from howsure.errors import InputError
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.applying.columns import NOVELTY_COLUMN, numbers, stem
from howsure.repairs.applying.new_row_checks import RowCounts, UnusualRows
from howsure.repairs.applying.new_rows import NewRows, for_new_rows, forecasts_by_group
from howsure.tables.batches import Batches
from howsure.tables.table import Table

_NEVER = Cutoffs(math.nan, math.nan)


class Answers(NamedTuple):
    """For each track, the rows that are acted on and, if the rule makes calls, those called "yes".

    With features, `novelty_p` is each row's p-value of being like the past rows.
    """

    acts: list[Bools]
    yes: list[Bools]
    novelty_p: Floats | None

    @property
    def call_codes(self) -> list[Ints]:
        """For each track: 0 for a row that is not acted on, 1 for "no" and 2 for "yes"."""
        return [acts * (1 + yes) for acts, yes in zip(self.acts, self.yes, strict=True)]


class RuleApplier:
    """Applies one rule to call after call, and keeps whatever does not depend on the rows."""

    def __init__(self, rule: BaseRule) -> None:
        self._rule = rule
        self._makes_calls = rule.makes_calls
        self._cutoffs = _cutoffs_by_track(rule)
        self._has_counts = rule.schema.grouped or rule.novelty is not None

    def column_names(self, answer: str) -> list[str]:
        """The name of each track's new column of an answer, "act" or "call"."""
        tracks = self._rule.schema.tracks
        return [f"{answer}_{stem(track)}" for track in tracks] if len(tracks) > 1 else [answer]

    @property
    def added_names(self) -> list[str]:
        """The names of all the new columns, in their order."""
        answers = ("act", "call") if self._makes_calls else ("act",)
        by_track = zip(*map(self.column_names, answers), strict=True)
        names = [name for track_names in by_track for name in track_names]
        return [*names, NOVELTY_COLUMN] if self._rule.novelty else names

    def answers(self, cases: Cases, complete: bool = False) -> Answers:
        """For each track, which rows the rule acts on, and which it would call "yes".

        A row is acted on if its forecast passes its cutoff, it is not novel, and it has a predicted
        label where one is read. `complete` says that no forecast is missing, which saves time.
        """
        rule, novelty_p = self._rule, None
        allowed = has_prediction(cases) if cases.schema.roles.prediction else None
        if rule.novelty:
            novelty_p = rule.novelty.p_values(cases)
            familiar = ~rule.novelty.is_novel(novelty_p)
            allowed = familiar if allowed is None else allowed & familiar
        answers = Answers([], [], novelty_p)
        for track, forecast in enumerate(cases.forecasts):
            cutoffs = self._cutoffs_of_rows(track, cases)
            if complete or forecast.present.all():
                acts = rule.acts(forecast, cutoffs)
            else:
                acts = np.zeros(len(cases), dtype=bool)
                if (present := forecast.present).any():
                    cutoffs_there = self._cutoffs_of_rows(track, cases[present])
                    acts[present] = rule.acts(forecast[present], cutoffs_there)
            answers.acts.append(acts if allowed is None else acts & allowed)
            if self._makes_calls:
                answers.yes.append(rule.calls_yes(forecast, cutoffs))
        return answers

    def calls(self, answers: Answers) -> list[NDArray[np.str_]]:
        """For each track, each row's call, which is "" where there is none."""
        labels = np.array([self._rule.call_otherwise or "", "no", "yes"])
        return [labels[codes] for codes in answers.call_codes]

    def of_arrays(self, arrays: Mapping[str, Any]) -> tuple[Answers, list[str]]:
        """The answers for arrays by role, and notices for the user."""
        reads_prediction = self._reads_prediction("prediction" in arrays)
        return self._with_notices(*self._readers[reads_prediction].read(arrays))

    def of_row(self, row: Row) -> tuple[Answers, list[str]] | None:
        """Answers and notices for one row of plain values. None if it must be read as a table."""
        is_given = any(name in row for name in self._rule.schema.roles.names("prediction"))
        if self._rule.without_prediction and not is_given:
            return None
        reader = self._row_readers[self._reads_prediction(is_given)]
        return self._with_notices(*reader.read(row)) if reader.can_read(row) else None

    def _with_notices(self, cases: Cases, complete: bool) -> tuple[Answers, list[str]]:
        """The answers for these rows, and notices on those that the rule cannot judge."""
        answers = self.answers(cases, complete)
        if not self._has_counts:
            return answers, []
        return answers, list(self._notices(self._counts(cases, answers.novelty_p)))

    def of_table(self, table: Table) -> tuple[pl.DataFrame, list[str]]:
        """The new columns alone, and notices for the user."""
        rows = self._new_rows(table, wide=False)
        add_columns = rows.column_adder(self._columns, no_forecast=False)
        return add_columns(rows.frames.collect()), self._table_notices(rows)

    def extend(self, table: Table, wide: bool) -> tuple[Batches[pl.DataFrame], list[str]]:
        """The table's batches with the new columns added, and notices for the user.

        `wide` is for a table with a column for each quantile, though the rule's had a row for each.
        """
        rows = self._new_rows(table, wide)
        add_columns = rows.column_adder(self._columns, no_forecast=False)
        return rows.extended(add_columns), self._table_notices(rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return RuleApplier, (self._rule,)

    @cached_property
    def _readers(self) -> dict[bool, ArrayReader]:
        """The readers of arrays, keyed by whether they read the predicted label."""
        schema = self._rule.schema
        return {
            reads: ArrayReader(schema, _schema_to_read(schema, True, reads))
            for reads in (False, True)
        }

    @cached_property
    def _row_readers(self) -> dict[bool, RowReader]:
        schema = self._rule.schema
        return {reads: RowReader(_schema_to_read(schema, False, reads)) for reads in (False, True)}

    def _new_rows(self, table: Table, wide: bool) -> NewRows:
        schema = self._rule.schema
        is_given = any(map(table.has, schema.roles.names("prediction")))
        return NewRows(table, _schema_to_read(schema, wide, self._reads_prediction(is_given)))

    def _reads_prediction(self, is_given: bool) -> bool:
        """Whether to read the new rows' predicted label, which `is_given` or not.

        New rows may lack that column only if every past row had a label. `without_prediction`
        counts the past rows that had none, and is None for a rule that never reads one.
        """
        rule = self._rule
        if rule.without_prediction and not is_given:
            (column,) = rule.schema.roles.names("prediction")
            raise InputError(
                f"This rule needs the --prediction column {column!r}: it never acts on a row "
                f"without one, and its test met {rule.without_prediction:,}. Add that column."
            )
        return is_given and rule.without_prediction is not None

    def _cutoffs_of_rows(self, track: int, cases: Cases) -> Cutoffs:
        """Each row's cutoffs, by its key. They are NaN, which never acts, for an unknown key."""
        by_key = self._cutoffs[track]
        if not self._rule.schema.grouped:
            return by_key.get((), _NEVER)
        groups = cases.groups("model", "by")  # the distinct keys, and each row's code among them
        of_groups = np.array([by_key.get(key, _NEVER) for key in groups.keys]).reshape(-1, 2)
        return Cutoffs(*of_groups.T[:, groups.codes])

    def _columns(self, cases: Cases) -> pl.DataFrame:
        """A batch's new columns: whether to act, any call, and any novelty p-value."""
        answers = self.answers(cases)
        columns = list(map(pl.Series, self.column_names("act"), answers.acts))
        if self._makes_calls:
            labels = pl.Series([self._rule.call_otherwise, "no", "yes"], dtype=pl.String)
            for name, codes in zip(self.column_names("call"), answers.call_codes, strict=True):
                columns.append(labels.gather(codes).alias(name))
        if answers.novelty_p is not None:
            columns.append(numbers(NOVELTY_COLUMN, answers.novelty_p))
        return pl.DataFrame(columns)[self.added_names]

    def _table_notices(self, rows: NewRows) -> list[str]:
        return list(self._notices(rows.total(self._counts))) if self._has_counts else []

    def _counts(self, cases: Cases, novelty_p: Floats | None = None) -> RowCounts:
        """For the notices: counts of the rows with a forecast by key, and of the novel ones."""
        by_key = forecasts_by_group(cases) if self._rule.schema.grouped else Counter[Key]()
        if (test := self._rule.novelty) is None:
            return RowCounts(by_key, UnusualRows())
        if novelty_p is None:
            novelty_p = test.p_values(cases)
        stated = rows_where(
            np.logical_or.reduce([forecast.present for forecast in cases.forecasts])
        )
        return RowCounts(by_key, UnusualRows.of_p_values(test, cases[stated], novelty_p[stated]))

    def _notices(self, counts: RowCounts) -> Iterator[str]:
        """Sentences on why the rule abstains: a key is new or has no threshold, or rows are novel.

        Novel rows get one only if they are many, and more than chance would give. `chief_features`
        are the features that most often make them so.
        """
        unseen, unsafe = set(), set()
        for key in counts.by_key:
            if not any(key in by_key for by_key in self._cutoffs):
                unseen.add(key)
            elif any(all(map(math.isnan, by_key.get(key, _NEVER))) for by_key in self._cutoffs):
                unsafe.add(key)
        for keys, why in (
            (unseen, "which it has not seen"),
            (unsafe, "where no threshold was safe"),
        ):
            if keys:
                rows = counted(sum(counts.by_key[key] for key in keys), "row")
                yield f"The rule abstains on {rows} of {key_names(keys)}, {why}."
        unusual = counts.unusual
        if self._rule.novelty and unusual.too_many_novel(self._rule.novelty):
            yield (
                f"The rule abstains on {counted(unusual.novel, 'novel row')} "
                f"({percent(unusual.novel / unusual.sampled, 0)}): unlike those that it was made "
                f"from, chiefly in {quoted(unusual.chief_features, 4)}. Where so many are novel, "
                "the others may have changed too."
            )


def _schema_to_read(schema: Schema, wide: bool, with_prediction: bool) -> Schema:
    if with_prediction:
        return for_new_rows(schema, wide, "prediction")
    return for_new_rows(schema, wide)


def _cutoffs_by_track(rule: BaseRule) -> list[dict[Key, Cutoffs]]:
    """The rule's cutoffs, arranged for lookup by track and then by a row's key.

    A `scope` names the model, output and group that a pair of cutoffs is for.
    """
    schema = rule.schema
    by_names: dict[Key, dict[Key, Cutoffs]] = {}
    for scope, cutoffs in rule.cutoffs():
        if schema.roles.model:  # all models share each track
            by_names.setdefault((None, scope.output), {})[scope.model, *scope.group] = cutoffs
        else:
            by_names.setdefault((scope.model, scope.output), {})[scope.group] = cutoffs
    return [by_names.get((track.model, track.output), {}) for track in schema.tracks]
