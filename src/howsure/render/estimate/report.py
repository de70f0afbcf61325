"""An estimate's report, on one screen and in full. `screen.py` explains `room`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from howsure.common.text import capital, counted, few_digits, listed, percent
from howsure.estimating.results import EstimateResult, Estimation
from howsure.estimating.weights import MOST_RATIO
from howsure.render.blocks import (
    Cell,
    Chart,
    Charts,
    EntryLimit,
    Heading,
    Paragraph,
    ReportBlock,
    ReportContent,
    Tiles,
    page_paragraph,
    sentences,
)
from howsure.render.estimate import tables
from howsure.render.estimate.answer import estimate_answer, leading_result
from howsure.render.names import metric_name
from howsure.render.screen import at_most, first_notes, pointer_to_full, screen_for

_RESULTS, _CHANGES = EntryLimit(text=40, page=200), EntryLimit(text=20, page=50)
_MOST_TABLES_OF_CHANGES = 6
_KEY_FIGURES = 3
_METHOD = (
    "A classifier learns to tell the new rows from the reference's, by their features and "
    "forecasts. The reference is then weighted to look like the new rows, and scored. A new row is "
    f"outside if rows like it are over {MOST_RATIO} times commoner than in the reference."
)
_ABOUT_THE_VERDICT = (
    "It says how far the rows are like the reference's, and not whether the model is any good. For "
    "that, read the figures, and audit the reference."
)
_DEPENDENCE = {"cluster": "clusters", "time": "periods"}


def short_estimate(estimation: Estimation, room: int) -> ReportContent:
    wholes, groups = _wholes_and_groups(estimation)
    screen = screen_for((result.model for result in estimation.results), room)
    key, lead = next(iter(tables.metric_keys(estimation)), None), leading_result(estimation)
    blocks: list[ReportBlock] = []
    if len(wholes) == 1:
        figures = tables.figures_table(estimation, wholes[0], None)
        blocks.append(replace(figures, rows=figures.rows[: 2 + (room // 2 if groups else room)]))
    elif wholes:
        blocks.append(tables.results_table(estimation, wholes, key, at_most(screen.table_rows)))
    if groups:
        rows = room + 1 if wholes else screen.table_rows
        blocks.append(tables.results_table(estimation, groups, key, at_most(rows)))
    if room > 2 or len(estimation.results) == 1:
        blocks.append(tables.changes_table(lead, at_most(max(room, 2))))
    footer = [_evidence(wholes[0])] if len(wholes) == 1 else []
    footer.append(pointer_to_full(estimation.caveats, room))
    blocks += [first_notes(estimation.notes, room), Paragraph(sentences(" ".join(footer)))]
    roles, answer = estimation.schema.roles, estimate_answer(estimation)
    return ReportContent("estimate", estimation.source, roles, answer, blocks, screen.lines)


def full_estimate(estimation: Estimation) -> ReportContent:
    answer, blocks = estimate_answer(estimation), list(_blocks(estimation))
    return ReportContent("estimate", estimation.source, estimation.schema.roles, answer, blocks)


def _wholes_and_groups(estimation: Estimation) -> tuple[list[EstimateResult], list[EstimateResult]]:
    wholes = [result for result in estimation.results if result.group is None]
    return wholes, [result for result in estimation.results if result.group is not None]


def _blocks(estimation: Estimation) -> Iterator[ReportBlock]:
    wholes, groups = _wholes_and_groups(estimation)
    keys, lead = tables.metric_keys(estimation), leading_result(estimation)
    if len(wholes) == 1:
        yield _key_figures(estimation, wholes[0])
    yield Charts("What moved", partial(_charts, estimation))

    yield Heading("The numbers")
    if len(wholes) == 1:
        yield tables.figures_table(estimation, wholes[0], None)
    for results in filter(None, (wholes if len(wholes) > 1 else [], groups)):
        for key in keys:
            yield tables.results_table(estimation, results, key, _RESULTS)
        if not keys:
            yield tables.results_table(estimation, results, None, _RESULTS)
    others = [result for result in estimation.results if result.changes and result is not lead]
    for result in [lead, *others][:_MOST_TABLES_OF_CHANGES]:
        yield tables.changes_table(result, _CHANGES)

    yield Heading("How this was estimated")
    yield page_paragraph("Method", _METHOD)
    yield page_paragraph("Verdict", _ABOUT_THE_VERDICT)
    evidence = [_evidence(wholes[0])] if len(wholes) == 1 else []
    if keys:
        evidence.append(_about_intervals(estimation))
    yield Paragraph(sentences(" ".join(evidence)), topic="Evidence")
    yield Paragraph(sentences(*estimation.notes), "Note", prominent=True)


def _charts(estimation: Estimation) -> list[Chart]:
    from howsure.render.estimate.charts import estimate_charts

    return estimate_charts(estimation)


def _key_figures(estimation: Estimation, result: EstimateResult) -> Tiles:
    figures = [
        (capital(metric_name(key, estimation.level)), tables.estimate_cell(result, key))
        for key in tables.metric_keys(estimation)[:_KEY_FIGURES]
        if key in result.metrics
    ]
    outside = Cell(percent(result.outside), f"of {counted(result.rows, 'new row')}")
    return Tiles([*figures, ("Outside", outside)])


def _evidence(result: EstimateResult) -> str:
    text = f"{counted(result.rows, 'new row')}; {result.reference_rows:,} in the reference"
    if 0 < result.effective_rows < 0.95 * result.reference_rows:
        text += f", worth about {few_digits(result.effective_rows, 2)} here"
    return f"{text}."


def _about_intervals(estimation: Estimation) -> str:
    text = "An interval is for the figure that these rows will show once their outcomes are known."
    roles = dict.fromkeys(role for result in estimation.results for role in result.allows_for)
    if roles:
        blocks = listed([_DEPENDENCE[role] for role in roles])
        return f"{text} It allows for how much the reference's own {blocks} differ."
    return (
        f"{text} It allows for chance alone. Name the reference's --time or --cluster, with three "
        "values or more, and it allows for how much those differ too."
    )
