"""The picture that a page opens with: the one that shows what explains the verdict."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from howsure.auditing.pictures import AcrossRange, Breaches
from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.common.text import EMPTY
from howsure.render.audit.answer import explaining
from howsure.render.audit.charts import audit_charts, before_and_after, own_charts
from howsure.render.audit.ordered import along
from howsure.render.phrases import whole_and_groups, worst_first
from howsure.render.plots import audit as plots
from howsure.render.plots.charts import Chart, Panel, led_by
from howsure.repairs.story import HoldoutAudit

_SHOWN_BY = {
    "wrong-in-range": ("ranges",),
    "wrong-in-slice": ("slices",),
    "changed-over-time": ("time", "breaches"),
    "misses-cluster": ("breaches", "time"),
    "certain-and-wrong": ("breaches",),
    "biased": ("pit",),
}
_MOST_GROUPS = 12
_USUAL = ("reliability", "coverage")


def audit_pictures(audit: Audit) -> list[Chart]:
    charts = audit_charts(audit)
    whole, groups = whole_and_groups(audit)
    results = [*worst_first(whole), *groups]
    found = explaining(audit, results)
    result, code = (found[0][0], found[0][1].code) if found else (results[0], "")
    across: tuple[str, ...] = ()
    if result.group is not None:
        across = ("groups",)
    elif along(audit.schema):
        across = ("outputs",)
    elif audit.verdict != "fail" or result.output == ALL_OUTPUTS:
        across = ("models", "outputs")
    if lead := _first(charts, across):
        return led_by(replace(lead, panels=lead.panels[:2]), charts)
    return led_by(_of_finding(audit, result, code) or _first(charts, _USUAL), charts)


def repair_pictures(checks: Sequence[HoldoutAudit]) -> list[Chart]:
    """What still fails, if the usual picture would not show it; or else before beside after."""
    charts = before_and_after(checks)
    lead = _short_groups(checks) or _remaining(checks) or _first(charts, _USUAL)
    if lead is None:
        return charts
    reading = f"These are held-out rows. {lead.reading}"
    return led_by(replace(lead, reading=reading, panels=lead.panels[:2]), charts)


def _remaining(checks: Sequence[HoldoutAudit]) -> Chart | None:
    for audit in (check.after for check in checks if check.after and check.after.verdict == "fail"):
        for result, finding in explaining(audit, worst_first(audit.results))[:1]:
            lead = _of_finding(audit, result, finding.code)
            if lead and lead.name not in (*_USUAL, "pit"):
                return replace(lead, title=f"After the repair: {lead.title}")
    return None


def _short_groups(checks: Sequence[HoldoutAudit]) -> Chart | None:
    level = next((check.after.level for check in checks if check.after), None)
    short = sorted(
        (each.coverage, ", ".join(filter(None, (each.model, each.output, *names))))
        for check in checks
        for each in check.shortfalls
        if (names := [value or EMPTY for value in each.group or ()])
    )
    if not short or level is None:
        return None
    return Chart(
        "groups",
        "After the repair: Which groups fall short?",
        "Each of these is covered less often than the dashed line, by more than chance allows.",
        [Panel("", partial(plots.shortfalls, short[:_MOST_GROUPS], level))],
        f"It shows the worst {_MOST_GROUPS} of {len(short):,}." * (len(short) > _MOST_GROUPS),
    )


def _of_finding(audit: Audit, result: Result, code: str) -> Chart | None:
    pictures = result.pictures
    worst = replace(
        pictures,
        ranges=tuple(sorted(pictures.ranges, key=_off_in_range)[-1:]),
        breaches=tuple(sorted(pictures.breaches, key=_off_in_count)[-1:]),
    )
    # One stated quantile is one point on a chart of coverage.
    lone = ["breaches"] * (len(pictures.claims) == 1 and not pictures.claims[0].claim.central)
    names = (*_SHOWN_BY.get(code, ()), *lone, *_USUAL)
    return _first(own_charts(audit, replace(result, pictures=worst)), names)


def _first(charts: Sequence[Chart], names: Sequence[str]) -> Chart | None:
    return next((c for name in names for c in charts if c.name == name and c.panels), None)


def _off_in_range(picture: AcrossRange) -> float:
    return float(np.nan_to_num(np.abs(picture.observed - picture.stated) - picture.margin).max())


def _off_in_count(picture: Breaches) -> float:
    """The most that the count ran ahead of what was due in any stretch, in standard deviations."""
    ahead = np.append(0, picture.breaches - picture.rows * picture.stated)
    run = (ahead - np.minimum.accumulate(ahead)).max()
    return float(run / np.sqrt(picture.rows[-1] * picture.stated * (1 - picture.stated)))
