"""An estimate's tables: one result's figures, results side by side, and the inputs that moved."""

from collections.abc import Sequence

from howsure.common.text import EMPTY, percent
from howsure.estimating.results import EstimateResult, Estimation
from howsure.render.audit.tables import INTERVALS_CAPTION, VALUE_AND_INTERVAL
from howsure.render.blocks import ROW_NAMES, Cell, ColumnHead, EntryLimit, TableBlock
from howsure.render.digits import rounded_cell
from howsure.render.estimate.answer import MARKS, name_of
from howsure.render.names import METRICS, joined, metric_name
from howsure.stats.estimates import Metric

_IN_THE_REFERENCE = ColumnHead("reference")


def metric_keys(estimation: Estimation) -> list[str]:
    """The weightiest first: what was promised, then the main score."""
    keys = list(dict.fromkeys(key for result in estimation.results for key in result.metrics))
    tails = [key for key in keys if key not in METRICS]
    of_rule = [estimation.rule.metric, "rule_share"] if estimation.rule else []
    main_score = estimation.schema.main_score
    first = [*of_rule, "coverage", *tails, main_score, "accuracy", "auroc", "mae"]
    return list(dict.fromkeys(key for key in (*first, *keys) if key in keys))


def estimate_cell(result: EstimateResult, key: str) -> Cell:
    if (metric := result.metrics.get(key)) is None:
        return Cell("")
    if metric.low == metric.high == metric.value:
        remark = "of all rows" if key == "rule_share" and result.outside else "known"
        return Cell(rounded_cell(key, Metric(metric.value)).text, remark)
    return rounded_cell(key, metric)


def _reference_cell(result: EstimateResult, key: str) -> Cell:
    """With the digits of the estimate."""
    if key not in result.reference_metrics:
        return Cell("")
    return rounded_cell(key, Metric(result.reference_metrics[key]), [result.metrics.get(key)])


def figures_table(
    estimation: Estimation, result: EstimateResult, limit: EntryLimit | None
) -> TableBlock:
    rows = [
        [
            Cell(
                metric_name(key, estimation.level), METRICS[key].meaning if key in METRICS else ""
            ),
            estimate_cell(result, key),
            _reference_cell(result, key),
        ]
        for key in metric_keys(estimation)
        if key in result.metrics
    ]
    columns = [ROW_NAMES, VALUE_AND_INTERVAL._replace(name="estimate"), _IN_THE_REFERENCE]
    return TableBlock(
        "Figures", columns, rows, caption=INTERVALS_CAPTION, compact=True, limit=limit
    )


def results_table(
    estimation: Estimation, results: Sequence[EstimateResult], key: str | None, limit: EntryLimit
) -> TableBlock:
    """One metric of each result, if there is any. The worst verdicts, or largest groups, lead."""
    columns = [ROW_NAMES, ColumnHead("verdict", "left"), ColumnHead("rows"), ColumnHead("outside")]
    if results[0].group:
        title = f"By {', '.join(results[0].group)}"
        results = sorted(results, key=lambda result: -result.rows)
    else:
        title = "Each forecast"
        results = sorted(results, key=lambda result: -list(MARKS).index(result.verdict))
    if key is not None:
        columns += [VALUE_AND_INTERVAL._replace(name="estimate"), _IN_THE_REFERENCE]
        title += f": {metric_name(key, estimation.level)}"
    rows = []
    for result in results[: limit.page]:
        labels = [label or EMPTY for label in (result.group or {}).values()]
        row = [
            Cell(joined(*labels, result.model, result.output)),
            Cell(result.verdict, mark=MARKS[result.verdict]),
            Cell(f"{result.rows:,}"),
            Cell(percent(result.outside)),
        ]
        if key is not None:
            row += [estimate_cell(result, key), _reference_cell(result, key)]
        rows.append(row)
    return TableBlock(title, columns, rows, limit=limit, total_rows=len(results))


def changes_table(result: EstimateResult, limit: EntryLimit) -> TableBlock:
    rows = [
        [
            Cell(f"forecast: {change.name}" if change.of_forecast else change.name),
            Cell(change.largest.values),
            Cell(percent(change.largest.reference)),
            Cell(percent(change.largest.new)),
        ]
        for change in result.changes
    ]
    name = name_of(result)
    return TableBlock(
        f"What moved ({name})" if name else "What moved",
        [ROW_NAMES, ColumnHead("values", "left"), _IN_THE_REFERENCE, ColumnHead("new")],
        rows,
        limit=limit,
        caption="Those that moved most come first, each with the values whose share grew most.",
        compact=not name,
    )
