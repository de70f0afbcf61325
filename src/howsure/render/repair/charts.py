"""A repair's charts: the audit's own, before and after, led by whatever still fails."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.common.text import EMPTY
from howsure.render.audit.charts import breaches_chart, calibration_charts
from howsure.render.audit.lead_chart import (
    MOST_LEAD_PANELS,
    USUAL_LEADS,
    chart_of_finding,
    first_chart,
)
from howsure.render.audit.ranking import worst_first
from howsure.render.blocks import Chart, Panel, led_by
from howsure.render.names import joined, model_and_output
from howsure.render.plots import side_by_side, slices
from howsure.render.repair.breaches import repairs_only_tails
from howsure.render.repair.gain import trial_with_worst_slice
from howsure.render.repair.remaining import failures, worst_trials_first
from howsure.repairs.story import HoldoutAudit, Trial

_MOST_PAIRS = 4
_MOST_GROUPS = 12
_SHOWN_BEFORE_AND_AFTER = (*USUAL_LEADS, "pit")

_ModelAndOutput = tuple[str | None, str | None]


def repair_page_charts(checks: Sequence[HoldoutAudit]) -> list[Chart]:
    """Led by what still fails, or by the slices that were wrong, which the usual chart hides."""
    charts = before_and_after(checks)
    lead = (
        _undercovered_groups(checks)
        or _remaining_fault(checks)
        or first_chart(charts, ("slices", "breaches", *USUAL_LEADS))
    )
    if lead is None:
        return charts
    how_to_read = f"These are held-out rows. {lead.how_to_read}"
    lead = replace(lead, how_to_read=how_to_read, panels=lead.panels[:MOST_LEAD_PANELS])
    return led_by(lead, charts)


def before_and_after(checks: Sequence[HoldoutAudit]) -> list[Chart]:
    """Each output's two panels stand side by side. Those that fail come first."""
    stages_of = _stages_by_output(checks)
    trials = worst_trials_first([trial for check in checks for trial in check.trials])
    rank_of = {(trial.model, trial.output): rank for rank, trial in enumerate(trials)}
    ranked = sorted(
        stages_of, key=lambda key: (key[1] == ALL_OUTPUTS, rank_of.get(key, len(trials)))
    )
    left_out = ""
    if len(ranked) > _MOST_PAIRS:
        left_out = (
            f" It shows {_MOST_PAIRS} of {len(ranked):,} models or outputs; the numbers follow."
        )
    merged: dict[str, Chart] = {}
    for key in ranked[:_MOST_PAIRS]:
        for audit, result in stages_of[key]:
            charts = calibration_charts(audit, [result])
            if repairs_only_tails(checks):
                charts.append(breaches_chart([_with_rarest_tail_only(result)]))
            for chart in charts:
                earlier_panels = merged[chart.name].panels if chart.name in merged else []
                merged[chart.name] = replace(
                    chart,
                    panels=[*earlier_panels, *chart.panels],
                    caveat=chart.caveat + left_out,
                    paired=True,
                )
    return [chart for chart in (_slices_chart(trials), *merged.values()) if chart.panels]


def _with_rarest_tail_only(result: Result) -> Result:
    rarest = sorted(result.pictures.breaches, key=lambda picture: picture.stated)[:1]
    return replace(result, pictures=replace(result.pictures, breaches=tuple(rarest)))


def _slices_chart(trials: Sequence[Trial]) -> Chart:
    """Of the model or output with the worst slice."""
    panels = []
    if trial := trial_with_worst_slice(trials):
        name = model_and_output(trial.model, trial.output)
        panels.append(Panel(name, partial(slices.before_and_after, name, trial.slices)))
    return Chart(
        "slices",
        "Are the rows that were wrong mended?",
        "Each line is a slice of the rows in which the forecast was wrong; after the repair, what "
        "was observed in it should lie on the mark of what is stated.",
        panels,
        "The points have no intervals.",
    )


def _stages_by_output(
    checks: Sequence[HoldoutAudit],
) -> dict[_ModelAndOutput, list[tuple[Audit, Result]]]:
    """The results that can be drawn. Each is renamed, so that its panel is titled by its stage."""
    stages_of: dict[_ModelAndOutput, list[tuple[Audit, Result]]] = {}
    for check in checks:
        audits = {"before": check.before, "after": check.distribution or check.after}
        for stage, audit in audits.items():
            if audit is None:
                continue
            for result in worst_first(audit.results):
                if result.pictures.claims or result.pictures.reliability:
                    renamed = replace(result, model=joined(stage, check.model))
                    stages_of.setdefault((check.model, result.output), []).append((audit, renamed))
    return stages_of


def _remaining_fault(checks: Sequence[HoldoutAudit]) -> Chart | None:
    for audit, (result, finding), latest in failures(checks)[:1]:
        chart = chart_of_finding(audit, result, finding.code)
        if chart and latest:
            return replace(chart, name="latest", title=f"On the latest rows: {chart.title}")
        if chart and chart.name not in _SHOWN_BEFORE_AND_AFTER:
            return replace(chart, name="remaining", title=f"After the repair: {chart.title}")
    return None


def _undercovered_groups(checks: Sequence[HoldoutAudit]) -> Chart | None:
    level = next((check.after.level for check in checks if check.after), None)
    groups = []
    for check in checks:
        for shortfall in check.shortfalls:
            if shortfall.group:
                labels = [label or EMPTY for label in shortfall.group]
                name = joined(shortfall.model, shortfall.output, *labels)
                groups.append((shortfall.coverage, name))
    if not groups or level is None:
        return None
    worst = sorted(groups)[:_MOST_GROUPS]
    return Chart(
        "groups",
        "After the repair: Which groups fall short?",
        "Each of these is covered less often than the dashed line, by more than chance allows.",
        [Panel("", partial(side_by_side.undercovered_groups, worst, level))],
        f"It shows the worst {len(worst)} of {len(groups):,}." if len(worst) < len(groups) else "",
    )
