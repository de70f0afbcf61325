"""An audit's tables: one result's scores, results side by side, and the tails' backtests.

Every cell has its exact and its rounded form. The full and the short report each choose the rows
and the columns.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from howsure.auditing.results import ALL_OUTPUTS, Audit, Result, Tail
from howsure.common.text import few_digits, level_text, percent, points
from howsure.render.audit.value_at_risk import current_zone, has_earlier_rows
from howsure.render.blocks import (
    ROW_NAMES,
    Cell,
    ColumnHead,
    EntryLimit,
    Sentence,
    TableBlock,
    verdict_cell,
)
from howsure.render.digits import fixed_decimals, interval_text, rounded_cell
from howsure.render.names import (
    BASELINE,
    JOINT_COVERAGE_NOTE,
    METRICS,
    joined,
    metric_name,
    result_name,
    row_name,
)
from howsure.stats.backtests import BASEL_DAYS, ZONES
from howsure.stats.estimates import Metric

# The terms of the Brier score, each with the sign that it has in a table of scores.
BRIER_TERMS = {"miscalibration": "= ", "discrimination": "- ", "uncertainty": "+ "}
_TERMS = BRIER_TERMS | {"overprediction": "= ", "underprediction": "+ ", "dispersion": "+ "}
VALUE_AND_INTERVAL = ColumnHead(beside=ColumnHead("95% interval", "left"))
_INDEPENDENCE = "Christoffersen p"
INTERVALS_CAPTION = "Below a figure is its 95% interval."


def leading_metrics(audit: Audit, results: Sequence[Result]) -> tuple[str, str, str]:
    """The keys of a score, of coverage or else skill, and of the calibration gap."""
    pools_targets = audit.schema.mixes_targets and results[0].group is None
    score = audit.main_score if audit.main_score and not pools_targets else "mace"
    second = "coverage" if "coverage" in results[0].metrics else "skill"
    return score, second, "calibration_gap"


def metric_cell(key: str, metric: Metric | None, peers: Sequence[Metric | None] = ()) -> Cell:
    """Its rounded form has the digits that the intervals of its `peers` support."""
    if metric is None:
        return Cell("")
    rounded = rounded_cell(key, metric, peers)
    return Cell(fixed_decimals(metric.value), interval_text(metric), rounded=rounded)


# One result.


def score_row(
    audit: Audit, result: Result, key: str, peers: Sequence[Metric | None] = ()
) -> list[Cell]:
    """The metric's name and meaning, then its value and interval."""
    name = _TERMS.get(key, "") + metric_name(key, audit.level)
    meaning = METRICS[key].meaning if key in METRICS else ""
    value = metric_cell(key, result.metrics[key], peers)
    if key == "calibration_gap":
        exact, rounded = fixed_decimals(result.tolerance, 4), few_digits(result.tolerance, 2)
        value = with_remark(value, f"tolerance {exact}", f"tolerance {rounded}")
    return [Cell(name, meaning, indented=key in _TERMS), value]


def with_remark(cell: Cell, exact: str, rounded: str) -> Cell:
    """With a remark in brackets after the interval, in each of the cell's two forms."""
    short = cell.rounded or cell
    return cell._replace(
        under=f"{cell.under} ({exact})", rounded=short._replace(under=f"{short.under} ({rounded})")
    )


def scores_table(title: str, rows: Sequence[Sequence[Cell]]) -> TableBlock:
    columns = [ROW_NAMES, VALUE_AND_INTERVAL]
    return TableBlock(title, columns, rows, caption=INTERVALS_CAPTION, compact=True)


# Results side by side.


class ResultColumn(NamedTuple):
    """A head, and a cell for each result that is shown."""

    head: ColumnHead
    cells: Sequence[Cell]


def verdict_column(shown: Sequence[Result]) -> ResultColumn:
    return ResultColumn(ColumnHead("verdict", "left"), [result_verdict(result) for result in shown])


def result_verdict(result: Result) -> Cell:
    """Under an unsure verdict is what the rows do show."""
    if not result.judged:
        return Cell(BASELINE)
    return verdict_cell(result.verdict)._replace(under=what_is_shown(result))


def what_is_shown(result: Result, in_points: bool = False) -> str:
    """Of an unsure result: which way it leans, or else the bound on its gap, if it has one."""
    if result.verdict != "unsure" or not result.judged:
        return ""
    if result.shown.leans:
        return "probably off"
    if (bound := result.shown.gap_bound) >= 1:
        return ""
    return f"within {points(bound) if in_points else few_digits(bound, 2)}"


def results_table(
    title: str,
    results: Sequence[Result],
    columns: Sequence[ResultColumn],
    limit: EntryLimit,
    notes: Sequence[Sentence] = (),
    caption: str = "",
) -> TableBlock:
    """A row for each result, after its name. The columns hold only the first `limit.page`."""
    names = ResultColumn(ROW_NAMES, [Cell(row_name(result)) for result in results[: limit.page]])
    heads = [column.head for column in (names, *columns)]
    rows = list(zip(*(column.cells for column in (names, *columns)), strict=True))
    return TableBlock(
        title, heads, rows, limit=limit, total_rows=len(results), notes=notes, caption=caption
    )


def reachable_coverage(results: Sequence[Result]) -> float | None:
    """What a right ensemble would cover, where it has too few members to reach the level."""
    for result in results:
        if reachable := result.metrics.get("coverage_reachable"):
            return reachable.value
    return None


def coverage_caveats(results: Sequence[Result]) -> list[str]:
    """What a reader must know to read a column of their coverages."""
    caveats = []
    has_joint = any(
        result.output == ALL_OUTPUTS and "coverage" in result.metrics for result in results
    )
    if has_joint:
        caveats.append(JOINT_COVERAGE_NOTE)
    if (reachable := reachable_coverage(results)) is not None:
        whose = " for one output alone" if has_joint else ""
        caveats.append(
            f"With so few members, a right ensemble covers {percent(reachable, 1)}{whose}."
        )
    return caveats


# Backtests.


def _named_tails(results: Sequence[Result], limit: EntryLimit) -> list[tuple[str, Tail]]:
    """Each tail after its result's name. If text has no room for them all, the worst come first."""
    tails = [(result_name(result), tail) for result in results for tail in result.tails]
    if len(tails) > limit.text:
        tails.sort(key=lambda named: _worst_backtest_first(named[1]))
    return tails


def backtests_table(results: Sequence[Result], limit: EntryLimit) -> TableBlock:
    """A row for each stated tail."""
    tails = _named_tails(results, limit)
    figures = ("breaches", "due", "Kupiec p", _INDEPENDENCE)
    return TableBlock(
        "Backtests, worst first" if len(tails) > limit.text else "Backtests",
        [ROW_NAMES, *map(ColumnHead, figures), ColumnHead("zone", "left")],
        [_backtest_row(name, tail) for name, tail in tails[: limit.page]],
        limit=limit,
        total_rows=len(tails),
        notes=_shortfall_tests(tails)[: limit.text],
        caption="Kupiec tests the number of breaches, and Christoffersen whether one follows "
        "another; a p near 0 counts against the forecast. The zone is Basel's traffic light. "
        "They take rows as independent; the verdict does not.",
    )


def short_backtests_table(results: Sequence[Result], limit: EntryLimit) -> TableBlock:
    """With the latest zones. Beside the names of results, those take the place of one test."""
    table, tails = backtests_table(results, limit), _named_tails(results, limit)
    table = replace(table, compact=True, expendable=True)  # the headline has the zones
    if len(results) > 1:
        table = replace(table, notes=_shortfall_tests(tails[: limit.text]))
    if not any(has_earlier_rows(tail) for _, tail in tails):
        return table
    kept = [len(results) == 1 or head.name != _INDEPENDENCE for head in table.columns]
    rows = [
        [*compress(row, kept), Cell(f"{tail.latest_breaches:,} {tail.latest_zone}")]
        for row, (_, tail) in zip(table.rows, tails, strict=False)
    ]
    columns = [*compress(table.columns, kept), ColumnHead(f"last {BASEL_DAYS}")]
    return replace(table, columns=columns, rows=rows)


def latest_zones_table(results: Sequence[Result], limit: EntryLimit) -> TableBlock:
    """Of the tails whose record is longer than Basel's window."""
    tails = [(name, tail) for name, tail in _named_tails(results, limit) if has_earlier_rows(tail)]
    rows = [
        [
            _tail_name(name, tail),
            Cell(f"{tail.latest_rows:,}"),
            Cell(f"{tail.latest_breaches:,}"),
            Cell(current_zone(tail)),
        ]
        for name, tail in tails[: limit.page]
    ]
    columns = [ROW_NAMES, ColumnHead("rows"), ColumnHead("breaches"), ColumnHead("zone", "left")]
    title = f"Backtests of the last {BASEL_DAYS} times"
    return TableBlock(title, columns, rows, limit=limit, total_rows=len(tails))


def _tail_name(result: str, tail: Tail) -> Cell:
    return Cell(joined(result, f"{tail.side} {level_text(tail.level)}"))


def _worst_backtest_first(tail: Tail) -> tuple[int, int, float]:
    return -ZONES.index(current_zone(tail)), -ZONES.index(tail.zone), tail.kupiec_p


def _backtest_row(name: str, tail: Tail) -> list[Cell]:
    return [
        _tail_name(name, tail),
        Cell(f"{tail.breaches:,}"),
        Cell(f"{tail.expected:,.1f}"),
        _p_value_cell(tail.kupiec_p),
        _p_value_cell(tail.christoffersen_p),
        Cell(tail.zone),
    ]


def _p_value_cell(p_value: float | None) -> Cell:
    if p_value is None:
        return Cell("")
    return Cell("<0.001" if p_value < 0.001 else f"{p_value:.3f}")


def _shortfall_tests(tails: Sequence[tuple[str, Tail]]) -> list[Sentence]:
    return [
        Sentence(_shortfall_test(tail), about=name)
        for name, tail in tails
        if tail.shortfall_p is not None
    ]


def _shortfall_test(tail: Tail) -> str:
    text = f"The test of its {level_text(tail.level)} shortfall has p = {tail.shortfall_p:.2g}."
    if tail.shortfall_z2 is not None:
        text += f" Acerbi and Székely's Z2 is {tail.shortfall_z2:z.2f}."
    return text
