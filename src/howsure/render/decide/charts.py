"""A rule's chart: the risk-coverage curve of each decision, with its threshold."""

from functools import partial

from howsure.deciding.model import RuleModel
from howsure.render.blocks import Chart, Panel
from howsure.render.decide.answer import exact_number
from howsure.render.plots.calibration import ThresholdMark, risk_coverage

_MOST_PANELS_TO_LEAD = 3


def rule_charts(rule: RuleModel) -> list[Chart]:
    """A loaded rule has no curves, and so no chart."""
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
        leads=len(panels) <= _MOST_PANELS_TO_LEAD,
    )
    return [chart]
