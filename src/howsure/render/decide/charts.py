"""A rule's chart: each decision's risk-coverage curve, or for costs its net benefit.

It leads the page only where the headline has the thresholds. Otherwise their table comes first.
"""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from howsure.deciding.costs.model import AnyRule, CostDecision, CostRule, Costs, DecisionCurve
from howsure.deciding.model import RuleModel
from howsure.render.blocks import Chart, Panel
from howsure.render.decide.answer import exact_number, has_several_decisions, is_one_pair_of_sides
from howsure.render.plots.calibration import ThresholdMark, risk_coverage
from howsure.render.plots.style import (
    BLUE,
    GREY,
    INK,
    VERMILION,
    add_legend,
    as_percent,
    labelled_axes,
)


def rule_charts(rule: AnyRule) -> list[Chart]:
    """A loaded rule has no curves, and so no chart."""
    return _cost_charts(rule) if isinstance(rule, CostRule) else _promise_charts(rule)


def _promise_charts(rule: RuleModel) -> list[Chart]:
    promise, panels = rule.promise, []
    for decision, curve in zip(rule.decisions, rule.curves, strict=False):
        if curve is None:
            continue
        mark = None
        if decision.threshold is not None and decision.observed is not None:
            name = f"threshold {exact_number(decision.threshold)}"
            mark = ThresholdMark(name, decision.share, promise.on_goal_scale(decision.observed))
        draw = partial(
            risk_coverage,
            decision.name,
            curve,
            limit=promise.max_failure_rate,
            threshold=mark,
            of_recall=promise.goal == "min_recall",
        )
        panels.append(Panel(decision.name, draw))
    if not panels:
        return []
    chart = Chart(
        "error",
        "How far can it go?",
        "Rows are taken from the surest down. The threshold stops short of where the curve meets "
        "the limit, since these rows may have been lucky.",
        panels,
        leads=not has_several_decisions(rule) or is_one_pair_of_sides(rule),
    )
    return [chart]


def _cost_charts(rule: CostRule) -> list[Chart]:
    panels = [
        Panel(decision.name, partial(_net_benefit, decision, curve, rule.costs))
        for decision, curve in zip(rule.decisions, rule.curves, strict=False)
        if curve is not None
    ]
    if not panels:
        return []
    chart = Chart(
        "net_benefit",
        "Is the forecast worth using?",
        "Net benefit is the cost saved against always 'no', in misses for each row; higher is "
        "better. The break-even rate is false alarm / (false alarm + miss). 'As stated' calls "
        "'yes' wherever the stated probability reaches that rate. This rule stands at your costs, "
        "with the 95% interval of its cost.",
        panels,
        leads=not has_several_decisions(rule),
    )
    return [chart]


def _net_benefit(decision: CostDecision, curve: DecisionCurve, costs: Costs) -> Figure:
    """The decision curve. At the given costs, net benefit is the base rate − cost / miss."""
    rates, base_rate, cost = curve.break_even, curve.base_rate, decision.cost
    assert cost is not None
    figure, axes = labelled_axes(decision.name, "Break-even rate", "Net benefit")
    axes.plot(rates, curve.net_benefit, color=BLUE, label="as stated")
    benefit = base_rate - cost.value / costs.miss
    axes.plot(costs.break_even, benefit, "D", color=VERMILION, ms=5, zorder=3, label="this rule")
    lowest = benefit
    if cost.low is not None and cost.high is not None:
        lowest, highest = base_rate - np.array([cost.high, cost.low]) / costs.miss
        axes.vlines(costs.break_even, lowest, highest, color=VERMILION, linewidth=1.1, zorder=3)
    always_yes = base_rate - (1 - base_rate) * rates / (1 - rates)
    axes.plot(rates, always_yes, "--", color=GREY, linewidth=1, label="always 'yes'")
    axes.axhline(0, color=GREY, linestyle=":", linewidth=1.2, label="always 'no'")
    if costs.review is not None and costs.review_pays:
        of_reviews = base_rate - costs.review / costs.miss
        axes.plot(
            costs.break_even, of_reviews, "s", color=INK, mfc="none", ms=7, label="always 'review'"
        )
    axes.set(xlim=(0, 1.02 * rates[-1]), ylim=(min(-0.15 * base_rate, lowest), 1.08 * base_rate))
    as_percent(axes.xaxis)
    add_legend(figure, columns=2)
    return figure
