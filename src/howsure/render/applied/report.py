"""The page of `apply`, as blocks.

A *repair* corrects a forecast's stated uncertainty, and a *rule* says on which rows to act. A row
is *novel* if its features are unlike those of the fitted rows. A *stream* is the rows that are
drawn together. A *track* is one forecaster's columns for one output.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from howsure.common.text import (
    counted,
    few_digits,
    level_text,
    moment_at,
    moment_text,
    percent,
)
from howsure.data.cases import Cases, rows_where
from howsure.data.schema import Schema
from howsure.deciding.apply import RuleApplier
from howsure.deciding.model import BaseRule
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.render.applied.charts import AppliedCharts, Layout
from howsure.render.applied.rows import (
    Along,
    AppliedRows,
    Quantity,
    readable_outcomes,
    repair_columns,
    rule_columns,
    time_column,
)
from howsure.render.applied.summary import Extent, NovelRow, Summary, summarise
from howsure.render.blocks import (
    ROW_NAMES,
    Answer,
    Cell,
    Chart,
    Charts,
    ColumnHead,
    EntryLimit,
    Heading,
    Paragraph,
    ReportBlock,
    ReportContent,
    TableBlock,
    page_paragraph,
    sentences,
)
from howsure.render.repair.applied import added_text, novelty_text, widening_text
from howsure.repairs.applying.apply import Usage
from howsure.repairs.applying.new_row_checks import UnusualRows
from howsure.repairs.applying.new_rows import NewRows, for_new_rows
from howsure.repairs.applying.requests import Request
from howsure.repairs.novelty import NoveltyTest
from howsure.tables.batches import Batches
from howsure.tables.steps.column_types import ColumnType
from howsure.tables.table import Table

_SHARES = ("act", "yes")
_FEATURES_LISTED = EntryLimit(10, 10, "they are unusual in fewer rows")


class Applied(NamedTuple):
    """A table, the batches that `apply` made of it, and the warnings that it gave.

    `wide` is for a table made from arrays. `along` is the user's choice of positions, or None.
    """

    table: Table
    extended: Batches[pl.DataFrame]
    notices: Sequence[str]
    along: Any = None
    wide: bool = False


@dataclass(frozen=True, eq=False)
class _RepairOrRule:
    """The repair or the rule. `columns` reads what it added for some tracks, in words `added`."""

    kind: str
    schema: Schema
    novelty: NoveltyTest | None
    columns: Callable[[Sequence[int]], Mapping[Quantity, Sequence[pl.Expr]]]
    names: Mapping[str, str]
    added: str
    failed: bool = False
    widening: str = ""


def applied_repair(applied: Applied, usage: Usage, request: Request, failed: bool) -> ReportContent:
    """`failed` says that the repair failed its check."""
    fitted, schema = usage.fitted, usage.fitted.schema
    level = ("joint " if request.joint else "") + level_text(float(request.level))
    names = _stated_name(schema) | {
        "outcome": schema.tracks[0].outcome[0] if len(schema.outputs) == 1 else "outcome",
        "median": "median",
        "interval": f"{level} interval",
        "width": f"{level} width",
        "lower": f"{level} lower bound",
        "upper": f"{level} upper bound",
        "repaired": "repaired " + _probability_name(schema),
        "set_size": f"{level} set's size",
    }
    is_lone = fitted.lone_quantile is not None
    columns = partial(repair_columns, schema, side=request.side, lone_quantile=is_lone)
    added, widening = added_text(usage, request), widening_text(usage)
    source = _RepairOrRule(
        "repair", schema, fitted.familiar, columns, names, added, failed, widening
    )
    return _report(source, applied)


def applied_rule(applied: Applied, rule: BaseRule) -> ReportContent:
    applier = RuleApplier(rule)
    calls = applier.column_names("call") if rule.makes_calls else None
    columns = partial(rule_columns, applier.column_names("act"), calls)
    names = _stated_name(rule.schema) | {"act": "share acted on", "yes": "share called yes"}
    added = "the rule's calls" if calls else "the rule's answer"
    return _report(_RepairOrRule("rule", rule.schema, rule.novelty, columns, names, added), applied)


def charts_of(report: ReportContent) -> list[Chart]:
    return [chart for block in report.blocks if isinstance(block, Charts) for chart in block.make()]


def _probability_name(schema: Schema) -> str:
    return "top probability" if schema.can(Ability.CLASSES) else "probability"


def _stated_name(schema: Schema) -> dict[str, str]:
    if schema.can(Ability.PROBABILITIES):
        return {"stated": "stated " + _probability_name(schema)}
    return {"stated": "stated spread"} if schema.can(Ability.CLAIMS) else {}


def _report(source: _RepairOrRule, applied: Applied) -> ReportContent:
    schema, layout = source.schema, Layout.of(source.schema)
    new_rows = NewRows(applied.table, for_new_rows(schema, applied.wide))
    along, notes = _positions(applied, schema)
    columns = source.columns(layout.tracks)
    outcome_types: Mapping[str, ColumnType] = {}
    if layout.axis is None and columns.keys() & {"lower", "upper"}:
        try:
            outcome_types = readable_outcomes(applied.table, schema, layout.tracks)
        except InputError as error:
            notes.append(f"The outcomes are not drawn. {error.message}")
    has_novelty = source.novelty is not None
    rows = AppliedRows(
        new_rows, applied.extended, layout.tracks, columns, outcome_types, along, has_novelty
    )

    model_labels = len(schema.keys("model"))
    extent = Extent.of(rows, model_labels)
    # Groups that share no position lie on one line, as the stretches of a profile do.
    labels = len(schema.keys("model", "by")) if extent.shares_positions else model_labels
    keys = extent.streams(labels)
    drawn, summary = keys[: layout.most_streams], Summary([], [])
    if drawn:
        centers = extent.bin_centers(layout.most_bins(len(drawn)))
        summary = summarise(rows, drawn, centers, source.novelty)
    notes += _omissions(schema, layout, extent, len(keys) - len(drawn))

    unusual = UnusualRows()
    if source.novelty:
        unusual = new_rows.total(partial(_count_novel, source.novelty))
    charts = AppliedCharts(schema, layout, summary.streams, along, source.names)
    blocks: list[ReportBlock] = [
        Charts("More pictures", charts.charts),
        Heading("Figures"),
        _means_table(charts),
        _features_table(unusual),
        _novel_rows_table(summary.most_novel, along),
        Paragraph(sentences(*notes), topic="Not drawn"),
    ]
    answer = _answer(source, extent.rows_by_key.total(), unusual, applied.notices)
    name = ", ".join(applied.table.paths)
    return ReportContent(f"applied {source.kind}", name, schema.roles, answer, blocks)


def _positions(applied: Applied, schema: Schema) -> tuple[Along | None, list[str]]:
    """The user's choice, or else the table's times; and a note if those cannot be read."""
    if applied.along is not None:
        return Along.given(applied.table, applied.along), []
    if (column := time_column(applied.table, schema)) is None:
        return None, []
    try:
        return Along.given(applied.table, column), []
    except InputError as error:
        return None, [f"The rows are not drawn in time. {error.message}"]


def _omissions(schema: Schema, layout: Layout, extent: Extent, streams: int) -> Iterator[str]:
    if streams:
        yield f"Models or groups with fewer rows are left out: {streams:,} of them."
    if len(layout.tracks) < len(schema.tracks):
        yield f"Only {len(layout.tracks):,} of {len(schema.tracks):,} forecasts a row are drawn."
    if extent.unplaced:
        yield f"The time or position is empty in {counted(extent.unplaced, 'row')}."


def _count_novel(test: NoveltyTest, cases: Cases) -> UnusualRows:
    """Of every row that holds a forecast, where `apply` itself takes a sample."""
    cases = cases[rows_where(np.any([forecast.present for forecast in cases.forecasts], axis=0))]
    return UnusualRows.of_p_values(test, cases, test.p_values(cases))


def _answer(
    source: _RepairOrRule, rows: int, unusual: UnusualRows, notices: Sequence[str]
) -> Answer:
    """It never says pass: rows without outcomes cannot show that."""
    noun = "forecast" if source.schema.long_form else "row"
    headline = f"{counted(rows, noun)} got {source.added}."
    if source.novelty is None:
        verb = "decide" if source.kind == "rule" else "fit"
        novelty = (
            f"Not checked. Give --features to `howsure {verb}`, and rows unlike the fitted ones "
            "are marked here."
        )
    else:
        novelty = novelty_text(source.novelty, unusual, unusual.sampled)
    novel_rows = page_paragraph("Novel rows", novelty, source.widening)
    warnings = page_paragraph("Warnings", *notices)
    if source.failed:
        headline += " The repair failed its check."
        return Answer("fail", "Failed repair", headline, [warnings, novel_rows])
    steps = [novel_rows, warnings]
    if source.novelty and unusual.too_many_novel(source.novelty):
        advice = "It abstains on" if source.kind == "rule" else "Do not rely on"
        headline += f" {advice} the {counted(unusual.novel, 'novel one')}."
        return Answer("unsure", "Novel rows", headline, steps)
    return Answer(None, "Applied", headline, steps)


def _means_table(charts: AppliedCharts) -> TableBlock:
    candidates: list[Quantity] = ["median", "lower", "upper", "width", "repaired", "set_size"]
    candidates += ["act", "yes"]
    rows, quantities = [], []
    for name, stream, column in charts.subjects():
        means = stream.means
        quantities = [quantity for quantity in candidates if quantity in means.values]
        cells = [Cell(name or "all rows"), Cell(f"{int(means.rows[0]):,}")]
        cells += (
            _mean_cell(quantity, means.values[quantity][0, column]) for quantity in quantities
        )
        has_novelty = not np.isnan(means.novelty_p[0])
        rows.append([*cells, Cell(percent(means.novel[0]) if has_novelty else "")])
    heads = [ColumnHead(charts.names[quantity]) for quantity in quantities]
    return TableBlock(
        "Means over the rows",
        [ROW_NAMES, ColumnHead("rows"), *heads, ColumnHead("novel")],
        rows,
        caption="Infinite and empty cells are left out of each mean.",
        limit=EntryLimit(24, 24, "see the table that was written"),
    )


def _mean_cell(quantity: Quantity, mean: float) -> Cell:
    if np.isnan(mean):
        return Cell("none")
    return Cell(percent(mean) if quantity in _SHARES else few_digits(mean, 3))


def _features_table(unusual: UnusualRows) -> TableBlock:
    counts = (+Counter(unusual.by_feature)).most_common()
    return TableBlock(
        "What is unusual in the novel rows",
        [ColumnHead("feature", "left"), ColumnHead("novel rows")],
        [[Cell(feature), Cell(f"{rows:,}")] for feature, rows in counts],
        caption="A row can be unusual in several features.",
        limit=_FEATURES_LISTED,
    )


def _novel_rows_table(most_novel: Sequence[NovelRow], along: Along | None) -> TableBlock:
    rows = []
    for novelty_p, number, position in most_novel:
        place = ""
        if along and not np.isnan(position):
            place = moment_text(moment_at(position, along.calendar))
        rows.append([Cell(f"{number:,}"), Cell(place), Cell(few_digits(novelty_p, 2))])
    return TableBlock(
        "Some of the most novel rows",
        [
            ColumnHead("row", "left"),
            ColumnHead(along.name if along else ""),
            ColumnHead("novelty_p"),
        ],
        rows,
        caption="Rows are counted from 1. Of those with equal novelty_p, the first are listed.",
    )
