"""Many outputs, drawn against their coordinate."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from howsure.auditing.pictures import Profile
from howsure.auditing.results import Result
from howsure.common.text import capital, level_text
from howsure.render.audit.ordered import Along
from howsure.render.plots import charts
from howsure.render.plots.charts import BAND, BLUE, GREY, INK, VERMILION, as_percent, label, panel


def _panel(title: str, along: Along, what: str) -> tuple[Figure, Axes, float]:
    """With the size of a marker that leaves room for its neighbours."""
    figure, axes = panel(title, label(capital(along.name.removeprefix("the "))), what)
    return figure, axes, float(np.clip(30 / np.sqrt(len(along.places)), 1.5, 4.5))


def metric(
    title: str, along: Along, results: Sequence[Result | None], name: str, stated: float | None
) -> Figure:
    """Coverage beside what is `stated`; or else the gap beside its tolerance."""
    figure, axes, size = _panel(title, along, "Covered" if stated else "Calibration gap")
    order = np.argsort(along.places)
    place, results = along.places[order], [results[at] for at in order]
    found = (result.metrics.get(name) if result else None for result in results)
    value, low, high = np.array(
        [(m.value, m.low, m.high) if m else (None,) * 3 for m in found], float
    ).T
    fails = np.array([bool(result and result.verdict == "fail") for result in results])
    axes.fill_between(place, low, high, color=BAND, linewidth=0, label="95% interval")
    axes.plot(place, value, color=BLUE, linewidth=size / 3)
    mark = np.array([stated or (r.tolerance if r else None) for r in results], float)
    axes.plot(place, mark, "--", color=INK, linewidth=1, label="stated" if stated else "tolerance")
    if fails.any():
        axes.plot(place[fails], value[fails], "x", color=VERMILION, markersize=size, label="fail")
    as_percent(axes.yaxis)
    charts.legend(figure)
    return figure


def band(title: str, along: Along, picture: Profile, row: int, level: float) -> Figure:
    figure, axes, size = _panel(title, along, "Outcome")
    order = np.argsort(along.places)
    place = along.places[order]
    lower, center, upper, outcome = (
        values[row, order]
        for values in (picture.lower, picture.center, picture.upper, picture.outcome)
    )
    outside = (outcome < lower) | (outcome > upper)
    axes.fill_between(place, lower, upper, color="#b4d0e4", lw=0, label=f"{level_text(level)} band")
    axes.plot(place, center, color=GREY, linewidth=size / 6)
    axes.plot(place[~outside], outcome[~outside], "o", color=INK, ms=size * 0.6, label="inside")
    axes.plot(place[outside], outcome[outside], "x", color=VERMILION, ms=size, label="outside")
    charts.legend(figure)
    return figure
