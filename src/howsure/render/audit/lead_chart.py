"""The chart that an audit's page opens with: the one that shows what explains the verdict."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from howsure.auditing.pictures import AcrossRange, Breaches
from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.render.audit.charts import audit_charts, charts_of_result
from howsure.render.audit.findings import main_finding
from howsure.render.audit.ranking import whole_and_groups, worst_first
from howsure.render.audit.value_at_risk import states_only_tails
from howsure.render.blocks import Chart, led_by
from howsure.render.output_axis import output_axis

# The names of the charts that show a finding, in order of preference.
_CHARTS_OF_FINDING = {
    "wrong-in-range": ("ranges",),
    "wrong-in-slice": ("slices",),
    "changed-over-time": ("time", "breaches"),
    "misses-cluster": ("breaches", "time"),
    "certain-and-wrong": ("breaches",),
    "biased": ("pit",),
}
USUAL_LEADS = ("reliability", "coverage")
MOST_LEAD_PANELS = 2


def audit_page_charts(audit: Audit) -> list[Chart]:
    charts = audit_charts(audit)
    whole, groups = whole_and_groups(audit)
    results = [*worst_first(whole), *groups]
    main = main_finding(audit, results)
    result = main.result if main else results[0]
    overviews = _overviews_for(audit, result)
    if main and main.finding.code == "worse-than-baseline":
        overviews = ("differences", *overviews)
    elif states_only_tails(audit) and result.group is None and not result.slices:
        overviews = ("zones", *overviews)
    if overview := first_chart(charts, overviews):
        return led_by(replace(overview, panels=overview.panels[:MOST_LEAD_PANELS]), charts)
    lead = chart_of_finding(audit, result, main.finding.code if main else "")
    return led_by(lead or first_chart(charts, USUAL_LEADS), charts)


def _overviews_for(audit: Audit, result: Result) -> tuple[str, ...]:
    """The charts of all results that are better than a chart of this one alone."""
    if result.group is not None:
        return ("models by groups", "groups")
    if output_axis(audit.schema):
        return ("outputs",)
    if audit.verdict != "fail" or result.output == ALL_OUTPUTS:
        return ("models", "outputs")
    return ()


def chart_of_finding(audit: Audit, result: Result, code: str) -> Chart | None:
    """Of several ranges or tails, it shows only the worst."""
    pictures = result.pictures
    worst_pictures = replace(
        pictures,
        ranges=tuple(sorted(pictures.ranges, key=_largest_gap_beyond_margin)[-1:]),
        breaches=tuple(sorted(pictures.breaches, key=_largest_excess_of_breaches)[-1:]),
    )
    names = list(_CHARTS_OF_FINDING.get(code, ()))
    if len(pictures.claims) == 1 and not pictures.claims[0].claim.central:
        names.append("breaches")  # a chart of one quantile's coverage would have one point
    charts = charts_of_result(audit, replace(result, pictures=worst_pictures))
    return first_chart(charts, [*names, *USUAL_LEADS])


def first_chart(charts: Sequence[Chart], names: Sequence[str]) -> Chart | None:
    """That of the first of these names that has anything to draw."""
    for name in names:
        for chart in charts:
            if chart.name == name and chart.panels:
                return chart
    return None


def _largest_gap_beyond_margin(picture: AcrossRange) -> float:
    return float(np.nan_to_num(np.abs(picture.observed - picture.stated) - picture.margin).max())


def _largest_excess_of_breaches(picture: Breaches) -> float:
    """The largest excess over the breaches due in any stretch, in sds of the whole count."""
    excess_so_far = np.append(0, picture.breaches - picture.rows * picture.stated)
    largest_rise = (excess_so_far - np.minimum.accumulate(excess_so_far)).max()
    return float(largest_rise / np.sqrt(picture.rows[-1] * picture.stated * (1 - picture.stated)))
