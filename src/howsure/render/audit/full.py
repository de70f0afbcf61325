"""An audit in full: the answer, then why, then the pictures and the figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from howsure.auditing.findings import faults
from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.common.text import capital, few_digits, percent, points
from howsure.forecasts.quantiles import WIS_PARTS
from howsure.render.audit import responses, sections, tables
from howsure.render.audit.answer import audit_answer
from howsure.render.audit.findings import (
    finding_behind,
    finding_title,
    findings_list,
    without_routine_findings,
)
from howsure.render.audit.grid import Grid, grid_tables
from howsure.render.audit.ranking import (
    judged,
    titled_ranking,
    whole_and_groups,
    worse_together,
    worst_first,
)
from howsure.render.audit.tables import BRIER_TERMS, ResultColumn
from howsure.render.audit.value_at_risk import breach_tiles, states_only_tails
from howsure.render.blocks import (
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
    Tiles,
    page_paragraph,
    sentences,
)
from howsure.render.digits import rounded_cell
from howsure.render.names import METRICS, VERDICT_WORDS, at_level, joined, metric_name, result_name
from howsure.render.output_axis import output_axis
from howsure.stats.estimates import Metric

_ROWS = EntryLimit(text=20, page=40)
_ROWS_BESIDE_A_CHART = EntryLimit(
    text=20, page=8
)  # of outputs along an axis, which a chart shows all
_MOST_TILES = 10
_FAULTS_OF_SOME_ROWS = (
    faults.ChangedOverTime,
    faults.MissesCluster,
    faults.WrongInRange,
    faults.WrongInSlice,
    faults.WrongByCalendar,
)
_TABLES_OF_METRICS = {
    "WIS = overprediction + underprediction + dispersion": WIS_PARTS,
    "Calibration, for which 1, 0 and 1 are right": (
        "observed_over_expected",
        "calibration_intercept",
        "calibration_slope",
    ),
}
# These have no interval, and take their digits from a figure that has.
_ROUNDED_LIKE = {
    **dict.fromkeys(BRIER_TERMS, "brier"),
    "mace": "calibration_gap",
    "ece": "calibration_gap",
}
_HOW_VERDICTS_ARE_REACHED = (
    "What the forecasts stated is set against what happened. Fail means that a gap is shown to be "
    "beyond the tolerance ({tolerance}), allowing for the number of checks, or that a few "
    "forecasts, a tail, a range, a slice or a stretch of time is far off. Pass means that every "
    "gap is shown to be within it, and that each stated tail has the evidence. Unsure means that "
    "these rows show neither. A pass says that the uncertainty is honest, not that the model is "
    "skilled, and holds only for rows like these."
)
_HOW_EVIDENCE_IS_COUNTED = (
    "Rows that share a case, a cluster or a stretch of time count as one unit of evidence. Ranges "
    "in brackets are 95% intervals."
)


def full_audit(audit: Audit) -> ReportContent:
    whole, groups = whole_and_groups(audit)
    answer = audit_answer(audit, whole, groups)
    blocks = _blocks(audit, whole, [without_routine_findings(group) for group in groups])
    return ReportContent("audit", audit.source, audit.schema.roles, answer, list(blocks))


def _blocks(audit: Audit, whole: list[Result], groups: list[Result]) -> Iterator[ReportBlock]:
    yield _key_figures(audit, whole[0]) if len(whole) == 1 else _verdict_tiles(whole)
    yield from responses.response_paragraphs(audit, whole)
    yield findings_list("Findings", worst_first(whole))
    yield findings_list("Findings in groups", groups)
    yield sections.slices_section(worst_first(whole), audit.schema.roles)
    yield sections.remedies_list(audit, worst_first(judged(whole + groups)))
    yield Charts("Pictures", partial(_charts, audit))

    yield Heading("The numbers")
    if len(whole) == 1:
        yield _all_scores(audit, whole[0])
    else:
        yield from _models_or_outputs(audit, whole)
    yield tables.backtests_table([*whole, *groups], _ROWS)
    yield tables.latest_zones_table([*whole, *groups], _ROWS)
    yield sections.comparisons_section(audit, within_groups=False)
    if grid := Grid.of(audit):
        yield from grid_tables(grid)
    if groups:
        yield _overview(audit, *titled_ranking(audit, groups, _ROWS.text))
        yield sections.comparisons_section(audit, within_groups=True)
    yield sections.evidence_section(whole)
    yield sections.legs_section(whole)

    yield Heading("How this was checked")
    yield page_paragraph("Verdict", _HOW_VERDICTS_ARE_REACHED.format(tolerance=_tolerances(whole)))
    yield page_paragraph("Evidence", _HOW_EVIDENCE_IS_COUNTED)
    yield Paragraph(sentences(*audit.notes), "Note")


def _charts(audit: Audit) -> list[Chart]:
    from howsure.render.audit.lead_chart import audit_page_charts

    return audit_page_charts(audit)


def _tolerances(results: Sequence[Result]) -> str:
    tolerances = [result.tolerance for result in results]
    least, most = points(min(tolerances)), points(max(tolerances))
    return least if least == most else f"{least} to {most}"


# The tiles at the head of a page.


def _key_figures(audit: Audit, result: Result) -> Tiles:
    gap = result.metrics["calibration_gap"].value
    tolerance = f"the tolerance is {points(result.tolerance)}"
    if audit.verdict == "fail" and gap <= result.tolerance:
        tolerance += "; this average does not show the fault"
    figures = [("Calibration gap", Cell(points(gap), tolerance))]
    if states_only_tails(audit):
        figures = breach_tiles(audit, result)
    for key in ("coverage", "accuracy", "skill"):
        if key not in result.metrics:
            continue
        cell = rounded_cell(key, result.metrics[key])
        if key == "skill":
            cell = Cell(cell.text, "0 is none, 1 is perfect")
        if key == "coverage" and (reachable := tables.reachable_coverage([result])) is not None:
            cell = Cell(cell.text, f"so few members can reach {percent(reachable, 1)}")
        figures.append((capital(metric_name(key, audit.level)), cell))
    worth = ""
    if result.effective_rows < result.rows:
        worth = f"worth about {few_digits(result.effective_rows, 2)} independent ones"
    rows = "Rows checked", Cell(f"{result.rows:,}", worth)
    return Tiles([*_failing_rows_tile(result), *figures, rows])


def _failing_rows_tile(result: Result) -> list[tuple[str, Cell]]:
    """The rate in the part of the rows that fails, which the averages beside it can hide."""
    behind = finding_behind("fail", [result]) if result.verdict == "fail" else None
    if behind is None or not isinstance(fault := behind.finding.fault, _FAULTS_OF_SOME_ROWS):
        return []
    stated = f"in those rows, against {percent(fault.rate.stated)} stated"
    return [(finding_title(fault.code), Cell(percent(fault.rate.observed), stated, "fail"))]


def _verdict_tiles(whole: Sequence[Result]) -> Tiles:
    """A tile for each model, or for each of a lone model's outputs; of many, for each verdict."""
    joint = [result for result in whole if result.output == ALL_OUTPUTS]
    single = [result for result in whole if result.output != ALL_OUTPUTS]
    shown = worst_first(joint if len(joint) > 1 else single)
    figures = []
    if len(shown) > _MOST_TILES:
        counts = Counter(result.verdict for result in judged(shown))
        for verdict, word in VERDICT_WORDS.items():
            figures.append((word, Cell(f"{counts[verdict]:,} of {counts.total():,}", mark=verdict)))
        shown = []
    if len(joint) == 1:
        shown = [*worse_together(whole), *shown]
    for result in shown:
        under = _grounds_of_verdict(result)
        figures.append((result_name(result), tables.result_verdict(result)._replace(under=under)))
    if len(joint) == 1 and (all_covered := joint[0].metrics.get("coverage")):
        figures.append(
            ("All covered", Cell(percent(all_covered.value, 1), "of rows, in every output"))
        )
    return Tiles(figures)


def _grounds_of_verdict(result: Result) -> str:
    """Its gap; or the title of its fault, where it fails and the gap does not show why."""
    gap = result.metrics["calibration_gap"]
    gap_fails = (gap.low or 0) > result.tolerance
    behind = finding_behind(result.verdict, judged([result]))
    if behind and result.verdict == "fail" and not gap_fails:
        return finding_title(behind.finding.code).lower()
    return joined(f"gap of {points(gap.value)}", tables.what_is_shown(result, in_points=True))


# The tables.


def _metric_keys(results: Sequence[Result]) -> list[str]:
    """Those of `METRICS` in its order, and then any others. Legs have a section to themselves."""
    legs = {leg.name for result in results for leg in result.legs}
    keys = dict.fromkeys(key for result in results for key in result.metrics if key not in legs)
    return [key for key in METRICS if key in keys] + [key for key in keys if key not in METRICS]


def _peers(key: str, result: Result, others: Sequence[Result]) -> list[Metric | None]:
    """The figures whose intervals decide how this result's metric is rounded."""
    peer_key = _ROUNDED_LIKE.get(key, key)
    return [other.metrics.get(peer_key, result.metrics.get(key)) for other in others]


def _all_scores(audit: Audit, result: Result) -> TableBlock:
    rows = [
        tables.score_row(audit, result, key, _peers(key, result, [result]))
        for key in _metric_keys([result])
    ]
    return tables.scores_table("Scores", rows)


def _models_or_outputs(audit: Audit, whole: Sequence[Result]) -> Iterator[TableBlock]:
    if output_axis(audit.schema) is None:
        yield from _side_by_side(audit, *titled_ranking(audit, whole, _ROWS.text))
        return
    for table in _side_by_side(audit, *titled_ranking(audit, whole, most_rows=0)):
        yield replace(table, rows=table.rows[: _ROWS.text], limit=_ROWS_BESIDE_A_CHART)


def _side_by_side(audit: Audit, title: str, results: Sequence[Result]) -> Iterator[TableBlock]:
    """An overview, and then tables of the metrics that it has no room for."""
    yield _overview(audit, title, results)
    shown_keys = {*tables.leading_metrics(audit, results), "coverage_reachable"}
    against_others = ["relative_score"] if "relative_score" in _metric_keys(results) else []
    if audit.baseline is not None and "skill" not in shown_keys:
        against_others.append("skill")
    if against_others:
        shown_keys.update(against_others)
        yield _metrics_table(audit, "On common cases", results, against_others)
    for heading, related in _TABLES_OF_METRICS.items():
        if any(related[0] in result.metrics for result in results):
            shown_keys.update(related)
            yield _metrics_table(audit, heading, results, related)
    if "miscalibration" in results[0].metrics:
        keys = [*BRIER_TERMS, "log_loss"]
        shown_keys.update(keys)
        formula = "Brier score = miscalibration - discrimination + uncertainty"
        yield _metrics_table(audit, formula, results, keys)
    for keys in (["brier", "brier_of_mean"], ["rmse_of_run", "rmse_of_mean"]):
        if any(keys[1] in result.metrics for result in results):
            shown_keys.update(keys)
            yield _metrics_table(audit, "One run, and the mean of the runs", results, keys)
    other_keys = [key for key in _metric_keys(results) if key not in shown_keys]
    if known_keys := [key for key in other_keys if key in METRICS]:
        yield replace(_metrics_table(audit, "Other scores", results, known_keys), page_only=True)
    # A table each, since nothing is known of how many there are or how long their names.
    for key in other_keys:
        if key not in METRICS:
            column = _score_column(audit, key, results[: _ROWS.page])
            column = column._replace(head=tables.VALUE_AND_INTERVAL)
            yield tables.results_table(capital(metric_name(key)), results, [column], _ROWS)


def _metrics_table(
    audit: Audit, title: str, results: Sequence[Result], keys: Sequence[str]
) -> TableBlock:
    columns = [_score_column(audit, key, results[: _ROWS.page]) for key in keys]
    return tables.results_table(title, results, columns, _ROWS)


def _overview(audit: Audit, title: str, results: Sequence[Result]) -> TableBlock:
    shown = results[: _ROWS.page]
    score, second, gap = tables.leading_metrics(audit, results)
    verdicts, response = tables.verdict_column(shown), responses.response_column(shown)
    if any(cell.under for cell in verdicts.cells) and not response:  # text has no room for both
        verdicts = verdicts._replace(head=verdicts.head._replace(beside=ColumnHead("", "left")))
    columns = [
        verdicts,
        ResultColumn(ColumnHead("rows"), [_rows_cell(result) for result in shown]),
        _score_column(audit, score, shown),
        _unitless_column(ColumnHead(second, under=at_level(second, audit.level)), second, shown),
        _unitless_column(ColumnHead("gap"), gap, shown),
    ]
    if response:
        columns.append(response)
    caveats = tables.coverage_caveats(results)
    if results[0].group is None and len({result.rows for result in results}) > 1:
        caveats.append("Each is scored on its own rows, which differ.")
    counts = Counter(result.verdict for result in judged(results) if result.output != ALL_OUTPUTS)
    caption = (
        f"{counts['fail']:,} fail, {counts['unsure']:,} unsure, {counts['pass']:,} pass. "
        f"{tables.INTERVALS_CAPTION} A calibration gap of 0.01 is 1 point."
    )
    notes = sentences(" ".join(caveats)) + responses.limit_of_stop(shown)
    return tables.results_table(title, results, columns, _ROWS, notes, caption)


def _rows_cell(result: Result) -> Cell:
    worth = f"worth {result.effective_rows:,}" if result.effective_rows < result.rows else ""
    return Cell(f"{result.rows:,}", worth)


def _score_column(audit: Audit, key: str, shown: Sequence[Result]) -> ResultColumn:
    """Each output has units of its own, so only figures of one output are rounded alike."""
    if key == "skill" and audit.baseline is not None:
        head = ColumnHead("skill against the baseline")
    else:
        head = ColumnHead(metric_name(key), under=at_level(key, audit.level))
    cells = []
    for result in shown:
        same_output = [other for other in shown if other.output == result.output]
        peers = _peers(key, result, same_output)
        cells.append(tables.metric_cell(key, result.metrics.get(key), peers))
    return ResultColumn(head, cells)


def _unitless_column(head: ColumnHead, key: str, shown: Sequence[Result]) -> ResultColumn:
    """Of a share or a skill, which has four decimals whatever its size."""
    cells = []
    for result in shown:
        metric = result.metrics.get(key)
        cell = tables.metric_cell(key, metric, _peers(key, result, shown))
        cells.append(cell._replace(text=f"{metric.value:z.4f}") if metric else cell)
    return ResultColumn(head, cells)
