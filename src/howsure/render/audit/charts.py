"""Which charts an audit supports, and how to read each.

Each function makes one chart, with a panel for each result that has the picture. A chart with no
panels is then dropped.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from matplotlib.figure import Figure

from howsure.auditing.pictures import Observed
from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.common.text import capital, level_text
from howsure.render.audit.grid import Grid
from howsure.render.audit.ranking import (
    compares_by_ratio,
    leads,
    whole_and_groups,
    worse_together,
    worst_first,
)
from howsure.render.audit.tables import reachable_coverage
from howsure.render.audit.value_at_risk import states_only_tails
from howsure.render.blocks import Chart, Panel
from howsure.render.names import joined, metric_name, result_name
from howsure.render.output_axis import OutputAxis, output_axis
from howsure.render.plots import calibration, outputs, side_by_side, slices
from howsure.render.plots.grid import models_by_groups
from howsure.stats.backtests import BASEL_DAYS

_MOST_FOREST_LINES = 20
_MOST_TAILS = 3  # of more, only the two outermost are drawn
_MOST_OUTPUTS_OF_AN_AXIS = 3  # these have panels of their own, beside the chart of them all
_FEWEST_TIMES = 5  # for a chart of breaches
_Picture = TypeVar("_Picture")


def audit_charts(audit: Audit) -> list[Chart]:
    whole, groups = whole_and_groups(audit)
    shown = worst_first(whole)
    charts = []
    if axis := output_axis(audit.schema):
        single = [result for result in shown if result.output != ALL_OUTPUTS]
        joint = [result for result in shown if result.output == ALL_OUTPUTS]
        shown = single[:_MOST_OUTPUTS_OF_AN_AXIS] + joint
        charts += [_along_axis_chart(audit, whole, axis), _examples_chart(audit, shown)]
    charts += _fault_charts(audit, shown)
    if not axis:
        charts += _forest_charts(audit, shown)
    charts += [_differences_chart(audit), _brier_split_chart(audit, whole)]
    charts += [*_grid_chart(audit), *_forest_charts(audit, groups)]
    charts += _context_charts(audit, shown)
    return [chart for chart in charts if chart.panels]


def charts_of_result(audit: Audit, result: Result) -> list[Chart]:
    return [*_fault_charts(audit, [result]), *_context_charts(audit, [result])]


def calibration_charts(audit: Audit, results: Sequence[Result]) -> list[Chart]:
    return [
        _reliability_chart(audit, results),
        _coverage_chart(audit, results),
        _pit_chart(results),
    ]


def _fault_charts(audit: Audit, results: Sequence[Result]) -> list[Chart]:
    return [
        _slices_chart(audit, results),
        *calibration_charts(audit, results),
        _spread_chart(audit, results),
        _ranges_chart(audit, results),
        _zones_chart(audit, results),
        breaches_chart(results),
    ]


def _context_charts(audit: Audit, results: Sequence[Result]) -> Iterator[Chart]:
    yield _risk_coverage_chart(audit, results)
    yield _time_chart(audit, results)
    if not output_axis(audit.schema):
        yield _examples_chart(audit, results)
    yield _legs_chart(results)


# What the charts share.


def _panels(
    results: Sequence[Result],
    picture_of: Callable[[Result], _Picture | None],
    plot: Callable[[str, _Picture], Figure],
) -> list[Panel]:
    pictures = ((result_name(result), picture_of(result)) for result in results)
    return [Panel(name, partial(plot, name, picture)) for name, picture in pictures if picture]


def _promised_claims(audit: Audit, result: Result) -> Sequence[Observed]:
    """A joint band promises nothing exact of any one output."""
    part_of_band = audit.schema.roles.joint and result.output not in (None, ALL_OUTPUTS)
    return () if part_of_band else result.pictures.claims


def _rows_are_dependent(audit: Audit) -> bool:
    return bool(audit.schema.roles.time or audit.schema.roles.cluster)


def _interval_caveat(audit: Audit) -> str:
    if _rows_are_dependent(audit):
        return "Intervals allow for rows that move together."
    return "Intervals take cases as independent."


def _expected_coverage(audit: Audit, results: Sequence[Result]) -> float:
    reachable = reachable_coverage(results)
    return (audit.level or 0.0) if reachable is None else reachable


# A panel for each result.


def _reliability_chart(audit: Audit, results: Sequence[Result]) -> Chart:
    if _rows_are_dependent(audit):
        evidence = "on as many independent rows as these are worth"
    else:
        evidence = "taking cases as independent"
    return Chart(
        "reliability",
        "Does it happen as often as stated?",
        "A trustworthy forecaster's curve stays near the diagonal, mostly within the band; below "
        "it the event happens less often than stated, and the bars show where the forecasts lie.",
        _panels(results, lambda result: result.pictures.reliability, calibration.reliability),
        f"The band holds 90% of calibrated curves at each point, {evidence}.",
    )


def _coverage_chart(audit: Audit, results: Sequence[Result]) -> Chart:
    if any(observed.claim.central for result in results for observed in result.pictures.claims):
        title, counted_outcomes = "Do the intervals hold what they promise?", "are covered"
    else:
        title = "Do the quantiles keep what they promise?"
        counted_outcomes = "fall under the quantile"
    return Chart(
        "coverage",
        title,
        f"Points should lie on the diagonal; below it, fewer outcomes {counted_outcomes} than "
        "stated.",
        _panels(results, partial(_promised_claims, audit), calibration.coverage),
        _interval_caveat(audit),
    )


def _pit_chart(results: Sequence[Result]) -> Chart:
    return Chart(
        "pit",
        "Where do outcomes fall in the forecast?",
        "The bars of this PIT or rank histogram should be level: a U means that forecasts are too "
        "narrow, a hump too wide, and a slope that they are biased.",
        _panels(results, _several_quantiles, calibration.pit),
        "The bars have no band, and some unevenness is chance.",
    )


def _several_quantiles(result: Result) -> Sequence[Observed]:
    quantiles = [observed for observed in result.pictures.claims if not observed.claim.central]
    return quantiles if len(quantiles) > 1 else ()


def _spread_chart(audit: Audit, results: Sequence[Result]) -> Chart:
    caveat = _interval_caveat(audit)
    if audit.main_score != "crps":
        caveat += " The spread is read from the widths, so judge the slope and not the height."
    return Chart(
        "spread",
        "Does a wider spread mean a larger error?",
        "Rows are binned by stated spread, and the error should rise along the dashed line; a "
        "flat curve means that the spread does not tell easy rows from hard ones.",
        _panels(results, lambda result: result.pictures.spread, calibration.spread_and_error),
        caveat,
    )


def _slices_chart(audit: Audit, results: Sequence[Result]) -> Chart:
    return Chart(
        "slices",
        "For which rows is it wrong?",
        "Each line is a slice of the rows, the worst first; what was observed in it should lie on "
        "the mark of what was stated.",
        _panels(results, lambda result: result.slices, slices.rate_in_slices),
        "Each slice was found on some rows, and its interval is from others. "
        + _interval_caveat(audit),
    )


def _ranges_chart(audit: Audit, results: Sequence[Result]) -> Chart:
    panels = []
    for result in results:
        if not _promised_claims(audit, result):
            continue
        title = result_name(result)
        for picture in result.pictures.ranges:
            name = joined(title, f"{picture.subject}, by {picture.axis}")
            panels.append(Panel(name, partial(calibration.rate_across_range, title, picture)))
    return Chart(
        "ranges",
        "Does it hold across its range?",
        "Rows are binned by the forecast itself, and every bin should lie on the dashed line; a "
        "slope means that it is right only on average.",
        panels,
        _interval_caveat(audit),
    )


def breaches_chart(results: Sequence[Result]) -> Chart:
    panels = []
    for result in results:
        tails = result.pictures.breaches
        if len(tails) > _MOST_TAILS:
            tails = (tails[0], tails[-1])
        for picture in tails:
            if len(picture.times) >= _FEWEST_TIMES:
                name = joined(result_name(result), picture.name)
                panels.append(Panel(name, partial(calibration.cumulative_breaches, name, picture)))
    return Chart(
        "breaches",
        "When was each tail breached?",
        "The count should climb along the dashed line; steep stretches are runs of breaches.",
        panels,
        "The band holds 95% of counts at each time, taking rows as independent. A run can be a "
        "fault and still stay inside it.",
    )


def _zones_chart(audit: Audit, results: Sequence[Result]) -> Chart:
    """For a value at risk, or for the tails that --level chooses."""
    panels = []
    if states_only_tails(audit) or audit.schema.roles.level is not None:
        for result in results:
            for picture in result.pictures.zones:
                name = joined(result_name(result), picture.name)
                panels.append(Panel(name, partial(calibration.zone_history, name, picture)))
    return Chart(
        "zones",
        "Which Basel zone was it in?",
        f"The line counts the breaches in the last {BASEL_DAYS} "
        f"{'days' if audit.daily else 'times'}, and should stay mostly in the green.",
        panels,
        "A right forecast is yellow at times too. The zones take rows as independent.",
    )


def _risk_coverage_chart(audit: Audit, results: Sequence[Result]) -> Chart:
    if audit.schema.two_sided:
        call = "the likelier side, so that a low probability is a sure 'no'"
    elif audit.schema.roles.prediction:
        call = "the prediction"
    else:
        call = "the likeliest answer"
    return Chart(
        "error",
        "Are its surest calls right more often?",
        f"The call is {call}, and rows are taken from the surest down; the curve should start low "
        "and rise.",
        _panels(results, lambda result: result.pictures.error, calibration.risk_coverage),
        "A threshold read from it by eye carries no promise: howsure decide finds one that does.",
    )


def _time_chart(audit: Audit, results: Sequence[Result]) -> Chart:
    panels, subject = [], ""
    for result in results:
        picture = result.pictures.timeline
        states_a_rate = result.pictures.reliability or _promised_claims(audit, result)
        if picture and len(picture.start) > 1 and states_a_rate:
            name, subject = result_name(result), subject or picture.subject
            panels.append(Panel(name, partial(calibration.rate_over_time, name, picture)))
    return Chart(
        "time",
        "Does it hold over time?",
        f"The points show the rate of {subject} in each stretch of time, and should follow the "
        "stated rate.",
        panels,
        "The band would hold 95% of points by chance if cases were independent. It does not allow "
        "for rows that move together, so a stray point proves little.",
    )


def _legs_chart(results: Sequence[Result]) -> Chart:
    with_several_legs = [
        result for result in results if sum(leg.value is not None for leg in result.legs) > 1
    ]
    return Chart(
        "legs",
        "Where does the uncertainty come from?",
        "Aleatoric is unexplained noise, epistemic is disagreement between runs, and "
        "distributional is distance from the reference; the three are never added up.",
        _panels(with_several_legs, lambda result: result.legs, calibration.leg_bars),
        "They have no intervals, and a low reading does not mean safe.",
    )


# Several outputs.


def _along_axis_chart(audit: Audit, whole: Sequence[Result], axis: OutputAxis) -> Chart:
    result_of = {(result.model, result.output): result for result in whole}
    panels = []
    for model in dict.fromkeys(result.model for result in whole):
        by_output = [result_of.get((model, output)) for output in audit.schema.outputs]
        has_coverage = any(result and "coverage" in result.metrics for result in by_output)
        stated_of: dict[str, float | None] = {}
        if has_coverage and not audit.schema.joint:
            stated_of["coverage"] = _expected_coverage(audit, whole)
        stated_of["calibration_gap"] = None
        for key, stated in stated_of.items():
            name = joined(model, metric_name(key))
            draw = partial(outputs.metric_along_axis, name, axis, by_output, key, stated)
            panels.append(Panel(name, draw))
    return Chart(
        "outputs",
        f"Does it hold all along {axis.described(if_unnamed='the outputs')}?",
        "Coverage should follow its dashed line, and the gap should stay under its own; crosses "
        "mark the outputs that fail.",
        panels,
        f"{_interval_caveat(audit)} Charts of single outputs show only the worst "
        f"{_MOST_OUTPUTS_OF_AN_AXIS}.",
    )


def _examples_chart(audit: Audit, results: Sequence[Result]) -> Chart:
    level, axis = _expected_coverage(audit, results), output_axis(audit.schema)
    panels = []
    for result in results:
        if (picture := result.pictures.profile) is None:
            continue
        for row in range(len(picture.outcome)):
            name = joined(result.model, f"example {row + 1}")
            if axis:
                draw = partial(outputs.example_along_axis, name, axis, picture, row, level)
            else:
                draw = partial(outputs.example_by_output, name, picture, row, level)
            panels.append(Panel(name, draw))
    units = "" if axis else ", in units of how much that output varies"
    how_to_read = f"Each output's band is drawn with its outcome{units}."
    caveat = "These are the first of the fullest rows, as examples only."
    if not axis and (count := len(audit.schema.outputs)) > outputs.MOST_OUTPUT_LINES:
        caveat += f" They show the first {outputs.MOST_OUTPUT_LINES} of {count:,} outputs."
    return Chart("profile", "What does one forecast look like?", how_to_read, panels, caveat)


# Results side by side.


def _forest_charts(audit: Audit, results: Sequence[Result]) -> Iterator[Chart]:
    """The gap of each model, output or group; and the coverage of each group."""
    single = [result for result in results if result.output != ALL_OUTPUTS]
    together = [result for result in worse_together(results) if result.group is None]
    results = [*together, *single]
    if len(results) < 2:
        return
    shown, of_groups = results[:_MOST_FOREST_LINES], results[0].group is not None
    if of_groups:
        name, noun = "groups", "group"
    elif len(audit.schema.outputs) > 1:
        name, noun = "outputs", "output"
    else:
        name, noun = "models", "model"
    caveat = _interval_caveat(audit) + _lines_left_out(len(results), "worst")
    yield Chart(
        name,
        f"How far off is each {noun}?",
        "The gap is the largest distance between what was stated and what happened, and its line "
        "ends at the most that it could be. A line wholly past the tolerance is a fail, as are a "
        "few forecasts that are far off.",
        [Panel("", partial(side_by_side.calibration_gaps, shown, noun.capitalize()))],
        caveat,
    )
    if of_groups and audit.level and all("coverage" in result.metrics for result in shown):
        expected = _expected_coverage(audit, results[:1])
        yield Chart(
            "group coverage",
            f"Does the {level_text(audit.level)} interval hold in each group?",
            "Left of the dashed line, a group is covered less often than it should be.",
            [Panel("", partial(side_by_side.group_coverages, shown, expected))],
            f"{caveat} Each stands alone here, while verdicts allow for the number of groups.",
        )


def _grid_chart(audit: Audit) -> Iterator[Chart]:
    if (grid := Grid.of(audit)) is None:
        return
    shown = grid.worst()
    names = shown.models, shown.group_names
    labels = capital(shown.figure_name), shown.by
    yield Chart(
        "models by groups",
        "How does each model do in each group?",
        f"Each cell has the model's {shown.figure_name} in that group, where lower is better; "
        "a frame marks a fail, and grey a cell with no figure.",
        [Panel("", partial(models_by_groups, *names, shown.rows, shown.metric, *labels))],
        "The cells have no intervals, so a small difference may be chance."
        + (f" The JSON has {shown.left_out_text}." if any(shown.left_out) else ""),
    )


def _lines_left_out(count: int, which: str) -> str:
    if count <= _MOST_FOREST_LINES:
        return ""
    return f" It shows the {which} {_MOST_FOREST_LINES} of {count:,}; the JSON has them all."


def _differences_chart(audit: Audit) -> Chart:
    score, by_ratio = metric_name(audit.main_score), compares_by_ratio(audit)
    plot = side_by_side.score_ratios if by_ratio else side_by_side.score_differences
    whole_table = [lead for lead in leads(audit) if lead.group is None]
    panels, most_pairs = [], 0
    for output in audit.schema.outputs:
        if pairs := [lead for lead in whole_table if lead.output == output]:
            name, shown = output or "", pairs[:_MOST_FOREST_LINES]
            panels.append(Panel(name, partial(plot, name, shown, score)))
            most_pairs = max(most_pairs, len(pairs))
    left_out = _lines_left_out(most_pairs, "first")
    return Chart(
        "differences",
        "Is one model really better?",
        f"A lead is real where its line stays clear of {'one' if by_ratio else 'zero'}.",
        panels,
        f"{_interval_caveat(audit)} They are widened so that at most 5% of the real leads are "
        f"expected to be false.{left_out}",
    )


def _brier_split_chart(audit: Audit, whole: Sequence[Result]) -> Chart:
    with_split = [result for result in whole if "miscalibration" in result.metrics]
    panels = []
    for output in audit.schema.outputs:
        models = [result for result in with_split if result.output == output]
        if len(models) > 1:
            name = output or ""
            panels.append(Panel(name, partial(side_by_side.brier_split, name, models)))
    return Chart(
        "split",
        "What does each model know, and what does it waste?",
        "The best models are at the top left, and one below the dashed line does worse than a "
        "constant forecast; a repair moves a model to the left.",
        panels,
        "The points have no intervals.",
    )
