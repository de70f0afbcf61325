"""A monitor's report as text, as a page and as figures."""

import polars as pl
import pytest

import howsure
from howsure.render.terminal import width_of
from tests.browser import DESKTOP, PHONE, browser, visit  # noqa: F401
from tests.monitoring.logs import REFERENCE, log, watch, without_outcomes

NAME = "<script>alert(1)</script> $x^$ `\x1b[2J" + "long" * 30


def oddly_named(frame):
    return frame.with_columns(pl.col("site").replace("east", NAME))


@pytest.fixture(scope="module")
def busy():
    frame = log([1] * 100 + [1.8] * 20 + [1] * 100 + [1.8] * 20, rows=60)
    late = without_outcomes(frame, (pl.col("m0") > 2) & (pl.col("date") > pl.date(2024, 8, 24)))
    options = {"by": "site", "regime": "m0", "delay": "3d"}
    return watch(oddly_named(late), reference=oddly_named(REFERENCE), **options)


def test_the_text_is_short_and_answers_first(busy):
    lines = str(busy).splitlines()
    assert lines[0].startswith("ALARM")
    assert "Under-coverage since 2024-08-0" in " ".join(lines[:4])
    assert max(map(width_of, lines)) <= 80
    assert len(lines) < 100
    assert all(line.isprintable() for line in lines)
    assert sum(" to " in line and line.endswith("provisional") for line in lines) == 3


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_the_page_fits_and_names_stay_text(busy, width, visit, tmp_path):  # noqa: F811
    busy.to_html(tmp_path / "page.html")
    seen = visit(tmp_path / "page.html", width)
    assert (seen.problems, seen.clashes(), seen.scrolls_sideways()) == ([], [], False)
    assert "<script>alert(1)</script>" in seen.page.inner_text("main")
    assert seen.page.locator("svg:visible").count() == 4


def test_figures_hold_the_periods(busy):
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
