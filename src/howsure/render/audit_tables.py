"""An audit's figures as the tables of a page."""

from collections import Counter
from collections.abc import Iterator, Sequence

from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.render import phrases
from howsure.render.audit_order import leads, row_name, whole_and_groups
from howsure.render.page import Cell, Grid
from howsure.render.phrases import capital, figure, interval, metric_name
from howsure.render.terminal import shorten
from howsure.stats.estimates import Metric
from howsure.text import level_text

MOST_ROWS = 40
_MOST_LEGS = 8
_LONGEST_NAME = 90
MEANINGS = {
    "brier": "Mean squared error of the probabilities. Lower is better.",
    "miscalibration": "The part of the Brier score that a repair could remove.",
    "discrimination": "What it gains by telling cases apart. Higher is better.",
    "uncertainty": "The Brier score of always stating the base rate.",
    "log_loss": "Punishes confident misses; one certain miss makes it infinite. Lower is better.",
    "accuracy": "The share of rows in which the top class was right.",
    "crps": "Error of the whole forecast, in the outcome's units. Lower is better.",
    "crps_fair": "CRPS, without the handicap of having few members.",
    "log_score": "How surprised the forecast was by the outcome. Lower is better.",
    "wis": "Error of the quantiles together, in the outcome's units. Lower is better.",
    "interval_score": "Width, plus a penalty for misses. Lower is better.",
    "coverage": "The share of outcomes inside the interval.",
    "coverage_reachable": "What a right ensemble of this size would cover.",
    "width": "The interval's mean width, in the outcome's units.",
    "skill": "1 is perfect; 0 is no better than always saying the same.",
    "calibration_gap": "The largest distance between what was stated and what happened.",
    "ece": "Mean gap over ten bins. It decides nothing here.",
    "mace": "Mean distance between stated and observed shares.",
}


def audit_tables(audit: Audit) -> Iterator[Grid]:
    whole, groups = whole_and_groups(audit)
    if len(whole) == 1:
        yield _scores(audit, whole[0])
    else:
        title, noun = "Models, best first", "Model"
        if len(audit.schema.outputs) > 1:
            title, noun = "Outputs", "Output"
            if len(whole) > MOST_ROWS:
                title += ", worst first"
                whole = sorted(phrases.worst_first(whole), key=lambda r: r.output != ALL_OUTPUTS)
        yield _overview(audit, title, noun, whole)
        yield from _other_scores(audit, whole)
    yield from _comparisons(audit, grouped=False)
    if groups:
        columns = name_cell(", ".join(audit.schema.roles.names("by"))).text
        yield _overview(audit, f"By {columns}, worst first", "Group", groups)
        yield from _comparisons(audit, grouped=True)
    yield from _legs([result for result in whole if result.legs])


def name_cell(name: str) -> Cell:
    return Cell(shorten(name, _LONGEST_NAME))


def metric_cell(metric: Metric | None) -> Cell:
    return Cell("") if metric is None else Cell(figure(metric.value, 4), interval(metric))


def left_out(count: int, shown: int = MOST_ROWS) -> str:
    if count <= shown:
        return ""
    return f"These are the first {shown} of {count:,}; --json and to_dict() have them all. "


def _scores(audit: Audit, result: Result) -> Grid:
    rows = [
        [
            Cell(capital(metric_name(audit, name))),
            metric_cell(result.metrics[name]),
            Cell(MEANINGS.get(name, "")),
        ]
        for name in phrases.METRIC_NAMES
        if name in result.metrics
    ]
    note = "Below a figure is its 95% interval."
    return Grid("Scores", ["Score", "Value", "What it means"], "<>~", rows, note)


def _leading_metrics(audit: Audit) -> tuple[str, ...]:
    second = "coverage" if "coverage" in audit.results[0].metrics else "skill"
    return audit.main_score, second, "calibration_gap"


def _overview(audit: Audit, title: str, noun: str, results: Sequence[Result]) -> Grid:
    names = _leading_metrics(audit)
    rows = [
        [
            name_cell(row_name(result)),
            Cell(result.verdict, mark=result.verdict),
            Cell(f"{result.rows:,}", _worth(result)),
            *(metric_cell(result.metrics.get(name)) for name in names),
        ]
        for result in results[:MOST_ROWS]
    ]
    counts = Counter(result.verdict for result in results if result.output != ALL_OUTPUTS)
    note = f"{counts['fail']:,} fail, {counts['unsure']:,} unsure, {counts['pass']:,} pass. "
    note += (
        left_out(len(results)) + "Below a figure is its 95% interval. A gap of 0.01 is 1 point. "
    )
    if any(r.output == ALL_OUTPUTS and "coverage" in r.metrics for r in results[:MOST_ROWS]):
        note += "Coverage of all outputs is the share of rows with every output inside. "
    if (reachable := results[0].metrics.get("coverage_reachable")) is not None:
        note += f"With so few members, a right ensemble covers {level_text(reachable.value)}. "
    if results[0].group is None and len({result.rows for result in results}) > 1:
        note += "Each is scored on its own rows, which differ."
    header = [noun, "Verdict", "Rows", *(capital(metric_name(audit, name)) for name in names)]
    return Grid(title, header, "<<>>>>", rows, note.strip())


def _worth(result: Result) -> str:
    return f"worth {result.effective_rows:,}" if result.effective_rows < result.rows else ""


def _other_scores(audit: Audit, results: Sequence[Result]) -> Iterator[Grid]:
    shown, told = results[:MOST_ROWS], (*_leading_metrics(audit), "coverage_reachable")
    names = [
        name
        for name in phrases.METRIC_NAMES
        if name not in told and any(name in result.metrics for result in shown)
    ]
    rows = [
        [name_cell(row_name(result)), *(metric_cell(result.metrics.get(name)) for name in names)]
        for result in shown
    ]
    header = ["Name", *(capital(metric_name(audit, name)) for name in names)]
    note = left_out(len(results))
    if "miscalibration" in names:
        note += "The Brier score is miscalibration − discrimination + uncertainty."
    if names:
        yield Grid("Other scores", header, "<" + ">" * len(names), rows, note)


def _comparisons(audit: Audit, grouped: bool) -> Iterator[Grid]:
    found = [each for each in leads(audit) if (each.group is not None) == grouped]
    placed = grouped or len(audit.schema.outputs) > 1
    rows = [
        [
            name_cell(", ".join(filter(None, (each.output, phrases.group_name(each.group))))),
            name_cell(each.b),
            name_cell(each.a),
            Cell(figure(each.value, 4), interval(each)),
            Cell(f"{each.cases:,}"),
            Cell("real" if each.real else phrases.comparison_verdict(each)),
        ][not placed :]
        for each in found[:MOST_ROWS]
    ]
    title = f"Differences in {phrases.METRIC_NAMES[audit.main_score]}{' within groups' * grouped}"
    header = ["Where", "Ahead", "Behind", "By", "Cases", "The lead"][not placed :]
    note = left_out(len(found)) + "Each pair is compared on the cases that both have."
    if rows:
        yield Grid(title, header, "<<<>><"[not placed :], rows, note)


def _legs(results: Sequence[Result]) -> Iterator[Grid]:
    rows, most = [], 0
    for legs in zip(*(result.legs for result in results), strict=True):
        about: dict[tuple[str, ...], list[str]] = {}
        for result, leg in zip(results, legs, strict=True):
            told = ("" if leg.value is None else figure(leg.value, 4), leg.advice, leg.beside)
            about.setdefault(told, []).append(name_cell(row_name(result)).text)
        most = max(most, len(about))
        for (value, advice, beside), names in list(about.items())[:_MOST_LEGS]:
            whose = phrases.some(names, "; ") if len(about) > 1 else ""
            rows.append([Cell(capital(legs[0].name), whose), Cell(value), Cell(advice, beside)])
    if rows:
        header = ["Leg", "Reading", "What it says"]
        yield Grid("Sources of uncertainty", header, "<>~", rows, left_out(most, _MOST_LEGS))
