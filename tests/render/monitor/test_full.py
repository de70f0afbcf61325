"""A monitor's report as text, as a page and as figures."""

import pytest

import howsure
from howsure.render.lines import width_of
from tests.monitoring.logs import log, watch
from tests.render.reports import of_busy_log


def test_the_text_is_short_and_answers_first():
    lines = str(of_busy_log()).splitlines()
    assert lines[0].startswith("ALARM")
    assert "Under-coverage since 2024-08-0" in " ".join(lines[:4])
    assert max(map(width_of, lines)) <= 80
    assert len(lines) < 100
    assert all(line.isprintable() for line in lines)
    assert sum(" to " in line and line.endswith("provisional") for line in lines) == 3


def test_figures_hold_the_periods():
    busy = of_busy_log()
    figures = busy.plot()
    assert [name.partition(":")[0] for name in figures] == [
        "timeline",
        "groups",
        "groups",
        "regime",
    ]
    dots = next(line for line in figures["timeline"].axes[0].lines if line.get_label() == "period")
    assert list(dots.get_ydata()) == list(busy.results[0].rates[:-3, 0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: watch(log([1], rows=1), "binary"),
        lambda: watch(log([1] * 3), "multiclass", delay="1w"),
        lambda: watch(log([2] * 40), "quantiles", quantiles="q0.5", time="", every=50),
        lambda: howsure.monitor(time=[1.5, 1.7], regime=[1, 2], reference=[0, 1, 2], every=0.5),
    ],
)
def test_small_and_odd_reports_show(make):
    report = make()
    assert max(map(width_of, str(report).splitlines())) <= 80
    assert "&lt;svg" in report._repr_html_()
