"""An audit as blocks: the answer, then why, then the pictures and the figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from howsure.auditing.results import (
    ALL_OUTPUTS,
    Audit,
    Comparison,
    Leg,
    Result,
)
from howsure.auditing.wording.readings import unmeasured_legs
from howsure.common.text import capital, counted, few_digits, percent, points
from howsure.data.schema import Schema
from howsure.render import phrases
from howsure.render.audit.answer import audit_answer, fit_commands, leading_metrics, without_routine
from howsure.render.audit.backtests import backtests
from howsure.render.audit.ordered import along
from howsure.render.audit.slices import slices
from howsure.render.blocks import (
    Block,
    Cell,
    Charts,
    Column,
    Document,
    Findings,
    Heading,
    Limit,
    Paragraph,
    Section,
    Sentence,
    Table,
    Tiles,
)
from howsure.render.phrases import (
    METRICS,
    VERDICT_WORDS,
    figure,
    gloss,
    group_name,
    interval,
    metric_name,
    result_name,
    row_name,
    short_cell,
    worst_first,
)

if TYPE_CHECKING:
    from howsure.render.plots.charts import Chart

_ROWS, _DETAILED = Limit(20, 40), Limit(6, 8)
_ORDERED = Limit(_ROWS.text, 8)
_SLICES = Limit(8, 24)
_MOST_TILES = 10
_SPLIT = {"miscalibration": "= ", "discrimination": "- ", "uncertainty": "+ "}
# These have no interval, and take their digits from a figure that has.
_DIGITS_OF = dict.fromkeys(_SPLIT, "brier") | {"mace": "calibration_gap", "ece": "calibration_gap"}
_WITH_INTERVAL = Column(beside=Column("95% interval", "<"))
_INTERVALS = "Below a figure is its 95% interval."
_VERDICTS = (
    "What the forecasts stated is set against what happened. Fail means that a gap is shown to be "
    "beyond the tolerance ({tolerance}), allowing for the number of checks, or that a few "
    "forecasts, a tail, a range, a slice or a stretch of time is far off. Pass means that every "
    "gap is shown to be within it, and that each stated tail has the evidence. Unsure means that "
    "these rows show neither. A pass says that the uncertainty is honest, not that the model is "
    "skilled, and holds only for rows like these."
)
_UNITS = (
    "Rows that share a case, a cluster or a stretch of time count as one unit of evidence. Ranges "
    "in brackets are 95% intervals."
)


def audit_document(audit: Audit) -> Document:
    whole, groups = phrases.whole_and_groups(audit)
    answer = audit_answer(audit, whole, groups)
    blocks = _blocks(audit, whole, list(map(without_routine, groups)))
    return Document("audit", audit.source, audit.schema.roles, answer, list(blocks))


def _blocks(audit: Audit, whole: list[Result], groups: list[Result]) -> Iterator[Block]:
    yield Tiles(_key_figures(audit, whole[0]) if len(whole) == 1 else _verdict_tiles(whole))
    yield phrases.findings("Findings", worst_first(whole))
    yield phrases.findings("Findings in groups", groups)
    yield slices(worst_first(whole), audit.schema.roles, _SLICES)
    yield _remedies(worst_first(whole + groups))
    yield Charts("Pictures", partial(_charts, audit))
    yield Heading("The numbers")
    yield from [_scores(audit, whole[0])] if len(whole) == 1 else _side_by_side(audit, whole)
    yield backtests([*whole, *groups], _ROWS)
    yield _comparisons(audit, grouped=False)
    if groups:
        title = f"By {', '.join(audit.schema.roles.names('by'))}, worst first"
        yield _overview(audit, title, groups)
        yield _comparisons(audit, grouped=True)
    yield Section("Evidence", [_shared(whole, [Sentence(r.evidence) for r in whole])])
    yield _legs([result for result in whole if result.legs], audit.schema)
    yield Heading("How this was checked")
    tolerances = [result.tolerance for result in whole]
    tolerance = " to ".join(dict.fromkeys(map(points, (min(tolerances), max(tolerances)))))
    yield gloss("Verdict", _VERDICTS.format(tolerance=tolerance))
    yield gloss("Evidence", _UNITS)
    yield Paragraph(list(map(Sentence, audit.notes)), "Note")


def _charts(audit: Audit) -> list["Chart"]:
    from howsure.render.audit.lead import audit_pictures

    return audit_pictures(audit)


def _key_figures(audit: Audit, result: Result) -> list[tuple[str, Cell]]:
    allowed = f"the tolerance is {points(result.tolerance)}"
    if audit.verdict == "fail" and result.metrics["calibration_gap"].value <= result.tolerance:
        allowed += "; this average does not show the fault"
    tiles = [("Calibration gap", Cell(_gap(result), allowed))]
    for name in ("coverage", "accuracy", "skill"):
        if (metric := result.metrics.get(name)) is not None:
            cell = short_cell(name, metric)
            if name == "skill":
                cell = Cell(cell.text, "0 is none, 1 is perfect")
            if name == "coverage" and (reachable := result.metrics.get("coverage_reachable")):
                cell = Cell(cell.text, f"so few members can reach {percent(reachable.value, 1)}")
            tiles.append((capital(metric_name(name, audit.level)), cell))
    worth = f"worth about {few_digits(result.effective_rows, 2)} independent ones"
    rows = Cell(f"{result.rows:,}", worth if result.effective_rows < result.rows else "")
    return [*tiles, ("Rows checked", rows)]


def _verdict_tiles(whole: Sequence[Result]) -> list[tuple[str, Cell]]:
    joint = [result for result in whole if result.output == ALL_OUTPUTS]
    shown = joint if len(joint) > 1 else [r for r in whole if r.output != ALL_OUTPUTS]
    if len(shown) > _MOST_TILES:
        verdicts: list[str] = [result.verdict for result in shown]
        return [
            (word, Cell(f"{verdicts.count(verdict):,} of {len(shown):,}", mark=verdict))
            for verdict, word in VERDICT_WORDS.items()
        ]
    tiles = [(result_name(r), Cell(r.verdict, f"gap of {_gap(r)}", r.verdict)) for r in shown]
    if len(joint) == 1 and (together := joint[0].metrics.get("coverage")):
        tiles.append(("All covered", Cell(percent(together.value, 1), "of rows")))
    return tiles


def _gap(result: Result) -> str:
    return points(result.metrics["calibration_gap"].value)


def _remedies(results: Sequence[Result]) -> Findings:
    remedies = dict.fromkeys((f.code, f.remedy) for result in results for f in result.findings)
    entries = [
        Paragraph([Sentence(remedy)], code, topic=phrases.finding_title(code))
        for code, remedy in remedies
    ]
    repair = Paragraph(label="To repair it", commands=fit_commands(results), limit=_DETAILED)
    return Findings("What to do", [*entries, repair])


def _measured(results: Sequence[Result]) -> list[str]:
    """The names of their metrics: those of `METRICS` in its order, and then any others."""
    legs = {leg.name for result in results for leg in result.legs}  # they have their own section
    found = dict.fromkeys(name for r in results for name in r.metrics if name not in legs)
    return [name for name in dict.fromkeys((*METRICS, *found)) if name in found]


def _cell(result: Result, name: str, among: Sequence[Result] = (), share: bool = False) -> Cell:
    if (metric := result.metrics.get(name)) is None:
        return Cell("")
    basis = _DIGITS_OF.get(name, name)
    # Each output has units of its own.
    alike = [r for r in among if share or r.output == result.output] or [result]
    rounded = short_cell(name, metric, [r.metrics.get(basis, metric) for r in alike])
    text = f"{metric.value:z.4f}" if share else figure(metric.value)
    return Cell(text, interval(metric), rounded=rounded[:2])


def _scores(audit: Audit, result: Result) -> Table:
    rows = []
    for name in _measured([result]):
        label = _SPLIT.get(name, "") + metric_name(name, audit.level)
        value = _cell(result, name)
        if name == "calibration_gap":
            short = short_cell(name, result.metrics[name])
            value = Cell(
                value.text,
                f"{value.under} (tolerance {figure(result.tolerance, 4)})",
                rounded=(
                    short.text,
                    f"{short.under} (tolerance {few_digits(result.tolerance, 2)})",
                ),
            )
        meaning = METRICS[name][1] if name in METRICS else ""
        rows.append([Cell(label, meaning, indented=name in _SPLIT), value])
    return Table("Scores", [Column("", "<"), _WITH_INTERVAL], rows, gloss=_INTERVALS, compact=True)


def _side_by_side(audit: Audit, whole: list[Result]) -> Iterator[Table]:
    title = phrases.models_title(audit)
    if len(audit.schema.outputs) > 1:
        title = "Outputs"
        if len(whole) > _ROWS.text:
            title += ", worst first"
            whole = sorted(worst_first(whole), key=lambda result: result.output != ALL_OUTPUTS)
    if along(audit.schema):  # a chart shows them all
        whole = sorted(worst_first(whole), key=lambda result: result.output != ALL_OUTPUTS)
        yield from (
            replace(table, rows=table.rows[: _ROWS.text], limit=_ORDERED)
            for table in _tables(audit, "Outputs, worst first", whole)
        )
    else:
        yield from _tables(audit, title, whole)


def _tables(audit: Audit, title: str, whole: list[Result]) -> Iterator[Table]:
    yield _overview(audit, title, whole)
    told = {*leading_metrics(audit, whole), "coverage_reachable"}
    if audit.baseline is not None and "skill" not in told:
        told.add("skill")
        yield _figures(audit, "Skill", whole, ["skill"])
    if "miscalibration" in whole[0].metrics:
        split = [*_SPLIT, "log_loss"]
        told.update(split)
        title = "Brier score = miscalibration - discrimination + uncertainty"
        yield _figures(audit, title, whole, split)
    others = [name for name in _measured(whole) if name not in told]
    if usual := [name for name in others if name in METRICS]:
        yield replace(_figures(audit, "Other scores", whole, usual), page_only=True)
    # A table each, since nothing is known of how many there are or how long their names.
    for name in others:
        if name not in METRICS:
            table = _figures(audit, capital(metric_name(name)), whole, [name])
            yield replace(table, columns=[Column("", "<"), _WITH_INTERVAL])


def _column(audit: Audit, name: str) -> Column:
    if name == "skill" and audit.baseline is not None:
        return Column("skill against the baseline")
    return Column(metric_name(name), under=phrases.at_level(name, audit.level))


def _figures(audit: Audit, title: str, results: Sequence[Result], names: Sequence[str]) -> Table:
    columns = [Column("", "<"), *(_column(audit, name) for name in names)]
    rows = [
        [Cell(row_name(result)), *(_cell(result, name, results[: _ROWS.page]) for name in names)]
        for result in results[: _ROWS.page]
    ]
    return Table(title, columns, rows, limit=_ROWS, count=len(results))


def _overview(audit: Audit, title: str, results: Sequence[Result]) -> Table:
    score, second, gap = leading_metrics(audit, results)
    columns = [Column("", "<"), Column("verdict", "<"), Column("rows"), _column(audit, score)]
    columns += [Column(second, under=phrases.at_level(second, audit.level)), Column("gap")]
    rows = [
        [
            Cell(row_name(r)),
            Cell(r.verdict, mark=r.verdict),
            Cell(f"{r.rows:,}", f"worth {r.effective_rows:,}" * (r.effective_rows < r.rows)),
            _cell(r, score, results[: _ROWS.page]),
            *(_cell(r, name, results[: _ROWS.page], share=True) for name in (second, gap)),
        ]
        for r in results[: _ROWS.page]
    ]
    counts = Counter(result.verdict for result in results if result.output != ALL_OUTPUTS)
    return Table(
        title,
        columns,
        rows,
        limit=_ROWS,
        count=len(results),
        notes=[Sentence(" ".join(_caveats(results)))],
        gloss=f"{counts['fail']:,} fail, {counts['unsure']:,} unsure, {counts['pass']:,} pass. "
        f"{_INTERVALS} A calibration gap of 0.01 is 1 point.",
    )


def _caveats(results: Sequence[Result]) -> Iterator[str]:
    yield from phrases.caveats(results)
    if results[0].group is None and len({result.rows for result in results}) > 1:
        yield "Each is scored on its own rows, which differ."


def _comparisons(audit: Audit, grouped: bool) -> Section:
    found = [each for each in phrases.leads(audit) if (each.group is not None) == grouped]
    score, within = metric_name(audit.main_score), " within groups" * grouped
    title = f"Differences in {score}{within}, on common cases"
    return Section(title, list(map(_comparison, found)), limit=_ROWS)


def _comparison(each: Comparison) -> Paragraph:
    where = ", ".join(filter(None, (each.output, group_name(each.group))))
    size = figure(each.value, 4) + ("" if each.low is None else f" ({interval(each)})")
    told = Sentence(
        f"{each.b} leads {each.a} by {size}: {phrases.standing(each)}",
        where,
        verbatim=True,
        rounded=phrases.lead_told(each),
    )
    return Paragraph([told], details=[Sentence(counted(each.cases, "case"))])


def _legs(results: Sequence[Result], schema: Schema) -> Section:
    """Those that were measured, or asked for."""
    paragraphs, unasked = [], unmeasured_legs(schema)
    for legs in zip(*(result.legs for result in results), strict=True):
        if all(leg.value is None and leg.advice == unasked[leg.name].advice for leg in legs):
            continue
        paragraphs.append(_shared(results, list(map(_leg, legs)), legs[0].name))
    return Section("Sources of uncertainty", paragraphs)


def _leg(leg: Leg) -> Sentence:
    if leg.value is None:
        return Sentence(leg.advice)
    advice = f"{leg.advice} {leg.beside}"
    return Sentence(f"{figure(leg.value)}. {advice}", rounded=f"{leg.value:.3f}. {advice}")


def _shared(results: Sequence[Result], texts: Sequence[Sentence], label: str = "") -> Paragraph:
    """A text for each result. Names are given only where the texts differ."""
    told = phrases.by_text(
        text._replace(whose=result_name(r)) for text, r in zip(texts, results, strict=True)
    )
    return Paragraph(told if len(told) > 1 else texts[:1], label, limit=_DETAILED)
