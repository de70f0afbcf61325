"""Which charts an audit supports, and how to read each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from matplotlib.figure import Figure

from howsure.auditing.pictures import Breaches, Observed
from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.common.text import level_text
from howsure.render import phrases
from howsure.render.audit.ordered import Along, along
from howsure.render.phrases import leads, result_name, row_name, whole_and_groups
from howsure.render.plots import audit as plots
from howsure.render.plots import outputs as ordered_plots
from howsure.render.plots.charts import Chart, Panel
from howsure.repairs.story import HoldoutAudit

_MOST_LINES = 20
_MOST_PAIRS = 4
_MOST_TAILS = 3
_MOST_ORDERED = 3
_FEWEST_TIMES = 5
_Picture = TypeVar("_Picture")


def audit_charts(audit: Audit) -> list[Chart]:
    whole, groups = whole_and_groups(audit)
    worst = phrases.worst_first(whole)
    if ordered := along(audit.schema):
        outputs = [result for result in worst if result.output != ALL_OUTPUTS]
        worst = [*outputs[:_MOST_ORDERED], *(r for r in worst if r.output == ALL_OUTPUTS)]
    charts = [
        *([_along_chart(audit, whole, ordered), _profile_chart(audit, worst)] if ordered else ()),
        _slice_chart(audit, worst),
        *_calibration_charts(audit, worst),
        *_range_and_tail_charts(audit, worst),
        *(() if ordered else _side_by_side(audit, worst, grouped=False)),
        *_model_charts(audit, whole),
        *_side_by_side(audit, groups, grouped=True),
        *_context_charts(audit, worst),
    ]
    return [chart for chart in charts if chart.panels]


def own_charts(audit: Audit, result: Result) -> list[Chart]:
    """Those that one result has to itself."""
    kinds = _calibration_charts, _range_and_tail_charts, _context_charts
    return [_slice_chart(audit, [result]), *(c for kind in kinds for c in kind(audit, [result]))]


def before_and_after(checks: Sequence[HoldoutAudit]) -> list[Chart]:
    """The audit's own charts, with each output's two panels side by side."""
    pairs: dict[tuple[str | None, str | None], list[tuple[Audit, Result]]] = {}
    for check in checks:
        for stage, audit in (
            ("before", check.before),
            ("after", check.distribution or check.after),
        ):
            for result in phrases.worst_first(audit.results) if audit else ():
                if audit and (result.pictures.claims or result.pictures.reliability):
                    named = replace(result, model=", ".join(filter(None, (stage, check.model))))
                    pairs.setdefault((check.model, result.output), []).append((audit, named))
    more = f" It shows {_MOST_PAIRS} of {len(pairs):,} models or outputs; the numbers follow."
    charts: dict[str, Chart] = {}
    trials = (trial for check in checks for trial in check.trials)
    sound = {(t.model, t.output): (t.after != "fail", t.before != "fail") for t in trials}
    for key in sorted(pairs, key=lambda key: sound.get(key, (True, True)))[:_MOST_PAIRS]:
        for audit, result in pairs[key]:
            for chart in _calibration_charts(audit, [result]):
                earlier = charts[chart.name].panels if chart.name in charts else []
                charts[chart.name] = replace(
                    chart,
                    panels=[*earlier, *chart.panels],
                    caveat=chart.caveat + more * (len(pairs) > _MOST_PAIRS),
                    paired=True,
                )
    return [chart for chart in charts.values() if chart.panels and chart.name != "spread"]


def _calibration_charts(audit: Audit, results: Sequence[Result]) -> Iterator[Chart]:
    yield Chart(
        "reliability",
        "Does it happen as often as stated?",
        "A trustworthy forecaster's curve stays near the diagonal, mostly within the band; below "
        "it the event happens less often than stated, and the bars show where the forecasts lie.",
        _panels(results, lambda r: r.pictures.reliability, plots.reliability),
        "The band holds 90% of calibrated curves at each point, "
        + (
            "on as many independent rows as these are worth."
            if _dependent(audit)
            else "taking cases as independent."
        ),
    )
    central = any(each.claim.central for result in results for each in result.pictures.claims)
    yield Chart(
        "coverage",
        f"Do the {'intervals hold' if central else 'quantiles keep'} what they promise?",
        "Points should lie on the diagonal; below it, fewer outcomes "
        f"{'are covered' if central else 'fall under the quantile'} than stated.",
        _panels(results, partial(_claims, audit), plots.coverage),
        _intervals(audit),
    )
    yield Chart(
        "pit",
        "Where do outcomes fall in the forecast?",
        "The bars of this PIT or rank histogram should be level: a U means that forecasts are too "
        "narrow, a hump too wide, and a slope that they are biased.",
        _panels(results, _quantile_claims, plots.pit),
        "The bars have no band, and some unevenness is chance.",
    )
    yield Chart(
        "spread",
        "Does a wider spread mean a larger error?",
        "Rows are binned by stated spread, and the error should rise along the dashed line; a "
        "flat curve means that the spread does not tell easy rows from hard ones.",
        _panels(results, lambda r: r.pictures.spread, plots.spread),
        _intervals(audit)
        + (
            ""
            if audit.main_score == "crps"
            else " The spread is read from the widths, so judge the slope and not the height."
        ),
    )


def _along_chart(audit: Audit, whole: Sequence[Result], ordered: Along) -> Chart:
    found, panels = {(result.model, result.output): result for result in whole}, []
    for model in dict.fromkeys(result.model for result in whole):
        own = [found.get((model, output)) for output in audit.schema.outputs]
        shown: dict[str, float | None] = {"calibration_gap": None}
        if not audit.schema.joint and any(r and "coverage" in r.metrics for r in own):
            shown = {"coverage": _reachable(audit, whole)} | shown
        for name, stated in shown.items():
            title = ", ".join(filter(None, (model, name.replace("_", " "))))
            panels.append(
                Panel(title, partial(ordered_plots.metric, title, ordered, own, name, stated))
            )
    return Chart(
        "outputs",
        f"Does it hold all along {ordered.name}?",
        "Coverage should follow its dashed line, and the gap should stay under its own; crosses "
        "mark the outputs that fail.",
        panels,
        f"{_intervals(audit)} Charts of single outputs show only the worst {_MOST_ORDERED}.",
    )


def _reachable(audit: Audit, results: Sequence[Result]) -> float:
    reachable = next((m for r in results if (m := r.metrics.get("coverage_reachable"))), None)
    return reachable.value if reachable else audit.level or 0.0


def _profile_chart(audit: Audit, results: Sequence[Result]) -> Chart:
    level, ordered = _reachable(audit, results), along(audit.schema)
    profiles = [
        Panel(
            name,
            partial(ordered_plots.band, name, ordered, picture, row, level)
            if ordered
            else partial(plots.profile, name, picture, row, level),
        )
        for result in results
        if (picture := result.pictures.profile)
        for row in range(len(picture.outcome))
        for name in [", ".join(filter(None, (result.model, f"example {row + 1}")))]
    ]
    caveat = "These are the first of the fullest rows, as examples only."
    if not ordered and (outputs := len(audit.schema.outputs)) > plots.MOST_OUTPUTS:
        caveat += f" They show the first {plots.MOST_OUTPUTS} of {outputs:,} outputs."
    units = "" if ordered else ", in units of how much that output varies"
    reading = f"Each output's band is drawn with its outcome{units}."
    return Chart("profile", "What does one forecast look like?", reading, profiles, caveat)


def _slice_chart(audit: Audit, results: Sequence[Result]) -> Chart:
    return Chart(
        "slices",
        "For which rows is it wrong?",
        "Each line is a slice of the rows, the worst first; what was observed in it should lie on "
        "the mark of what was stated.",
        _panels(results, lambda r: r.slices, plots.slices),
        f"Each slice was found on some rows, and its interval is from others. {_intervals(audit)}",
    )


def _range_and_tail_charts(audit: Audit, results: Sequence[Result]) -> Iterator[Chart]:
    yield Chart(
        "ranges",
        "Does it hold across its range?",
        "Rows are binned by the forecast itself, and every bin should lie on the dashed line; a "
        "slope means that it is right only on average.",
        [
            Panel(name, partial(plots.across_range, result_name(result), picture))
            for result in results
            if _claims(audit, result)
            for picture in result.pictures.ranges
            for name in [_joined(result, f"{picture.subject}, by {picture.axis}")]
        ],
        _intervals(audit),
    )
    yield Chart(
        "breaches",
        "When was each tail breached?",
        "The count should climb along the dashed line; steep stretches are runs of breaches.",
        [
            Panel(name, partial(plots.breaches, name, picture))
            for result in results
            for picture in _outermost(result.pictures.breaches)
            if len(picture.times) >= _FEWEST_TIMES
            for name in [_joined(result, picture.name)]
        ],
        "The band holds 95% of counts at each time, taking rows as independent. A run can be a "
        "fault and still stay inside it.",
    )


def _joined(result: Result, detail: str) -> str:
    return ", ".join(filter(None, (result_name(result), detail)))


def _outermost(tails: Sequence[Breaches]) -> Sequence[Breaches]:
    return tails if len(tails) <= _MOST_TAILS else (tails[0], tails[-1])


def _panels(
    results: Sequence[Result],
    picture_of: Callable[[Result], _Picture | None],
    draw: Callable[[str, _Picture], Figure],
) -> list[Panel]:
    pictures = ((result_name(result), picture_of(result)) for result in results)
    return [Panel(name, partial(draw, name, picture)) for name, picture in pictures if picture]


def _claims(audit: Audit, result: Result) -> Sequence[Observed]:
    """A joint band promises nothing exact of any one output."""
    part_of_band = audit.schema.roles.joint and result.output not in (None, ALL_OUTPUTS)
    return () if part_of_band else result.pictures.claims


def _quantile_claims(result: Result) -> Sequence[Observed]:
    lone = [each for each in result.pictures.claims if not each.claim.central]
    return lone if len(lone) > 1 else ()


def _dependent(audit: Audit) -> bool:
    return bool(audit.schema.roles.time or audit.schema.roles.cluster)


def _intervals(audit: Audit) -> str:
    if _dependent(audit):
        return "Intervals allow for rows that move together."
    return "Intervals take cases as independent."


def _side_by_side(audit: Audit, results: Sequence[Result], grouped: bool) -> Iterator[Chart]:
    results = [result for result in results if result.output != ALL_OUTPUTS]
    if len(results) < 2:
        return
    named = [(row_name(result), result) for result in results[:_MOST_LINES]]
    noun = "group" if grouped else "output" if len(audit.schema.outputs) > 1 else "model"
    caveat = _intervals(audit) + _left_out(len(results), "worst")
    yield Chart(
        f"{noun}s",
        f"How far off is each {noun}?",
        "The gap is the largest distance between what was stated and what happened; a line "
        "wholly past the tolerance is a fail, as are a few forecasts that are far off.",
        [Panel("", partial(plots.gaps, named, noun.capitalize()))],
        caveat,
    )
    if grouped and audit.level and all("coverage" in r.metrics for _, r in named):
        reachable = results[0].metrics.get("coverage_reachable")
        expected = reachable.value if reachable else audit.level
        yield Chart(
            "group coverage",
            f"Does the {level_text(audit.level)} interval hold in each group?",
            "Left of the dashed line, a group is covered less often than it should be.",
            [Panel("", partial(plots.coverages, named, "Group", expected))],
            caveat + " Each stands alone here, while verdicts allow for the number of groups.",
        )


def _left_out(count: int, which: str) -> str:
    if count <= _MOST_LINES:
        return ""
    return f" It shows the {which} {_MOST_LINES} of {count:,}; the JSON has them all."


def _model_charts(audit: Audit, whole: Sequence[Result]) -> Iterator[Chart]:
    score = phrases.metric_name(audit.main_score)
    splits, differences, most = [], [], 0
    pairs = [each for each in leads(audit) if each.group is None]
    for output in audit.schema.outputs:
        name = output or ""
        own = [r for r in whole if r.output == output and "miscalibration" in r.metrics]
        if len(own) > 1:
            named = [(result.model or "", result) for result in own]
            splits.append(Panel(name, partial(plots.split, name, named)))
        if compared := [each for each in pairs if each.output == output]:
            draw = partial(plots.differences, name, compared[:_MOST_LINES], score)
            differences.append(Panel(name, draw))
            most = max(most, len(compared))
    yield Chart(
        "differences",
        "Is one model really better?",
        "A lead is real where its line stays clear of zero.",
        differences,
        f"{_intervals(audit)} They hold for all pairs at once.{_left_out(most, 'first')}",
    )
    yield Chart(
        "split",
        "What does each model know, and what does it waste?",
        "The best models are at the top left, and one below the dashed line does worse than a "
        "constant forecast; a repair moves a model to the left.",
        splits,
        "The points have no intervals.",
    )


def _context_charts(audit: Audit, results: Sequence[Result]) -> Iterator[Chart]:
    timed = [r for r in results if (line := r.pictures.timeline) and len(line.start) > 1]
    timed = [r for r in timed if r.pictures.reliability or _claims(audit, r)]
    subject = next((line.subject for r in timed if (line := r.pictures.timeline)), "")
    call = "the likeliest answer"
    if audit.schema.two_sided:
        call = "the likelier side, so that a low probability is a sure 'no'"
    elif audit.schema.roles.prediction:
        call = "the prediction"
    yield Chart(
        "error",
        "Are its surest calls right more often?",
        f"The call is {call}, and rows are taken from the surest down; the curve should start low "
        "and rise.",
        _panels(results, lambda r: r.pictures.error, plots.error_by_share),
        "A threshold read from it by eye carries no promise: howsure decide finds one that does.",
    )
    yield Chart(
        "time",
        "Does it hold over time?",
        f"The points show the rate of {subject} in each stretch of time, and should follow the "
        "stated rate.",
        _panels(timed, lambda r: r.pictures.timeline, plots.timeline),
        "The band would hold 95% of points by chance if cases were independent. It does not allow "
        "for rows that move together, so a stray point proves little.",
    )
    if not along(audit.schema):
        yield _profile_chart(audit, results)
    yield Chart(
        "legs",
        "Where does the uncertainty come from?",
        "Aleatoric is noise in the outcome, epistemic is disagreement between runs, and "
        "distributional is distance from the reference; the three are never added up.",
        _panels(
            [r for r in results if sum(leg.value is not None for leg in r.legs) > 1],
            lambda r: r.legs,
            plots.legs,
        ),
        "They have no intervals, and a low reading does not mean safe.",
    )
