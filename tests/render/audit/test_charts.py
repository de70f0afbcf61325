import io
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import howsure
from tests.render.reports import (
    AS_SHOWN,
    AWKWARD_NAMES,
    of_agents,
    of_kind,
    of_outputs,
    page_of,
    page_of_kind,
)

DISTRIBUTION = ["coverage", "pit", "spread", "ranges"]


def line(figure, name):
    return next(line for line in figure.axes[0].lines if line.get_label() == name).get_xydata()


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("binary", ["reliability", "error"]),
        ("multiclass", ["reliability", "error"]),
        ("normal", DISTRIBUTION),
        ("ensemble", DISTRIBUTION),
        ("quantiles", DISTRIBUTION),
        ("interval", ["coverage", "spread", "ranges"]),
    ],
)
def test_only_the_plots_that_the_data_supports(kind, names):
    assert list(dict.fromkeys(name.split(":")[0] for name in of_kind(kind).plot())) == names


def test_every_plot_has_labelled_axes_and_says_how_to_read_it():
    plots = of_agents().plot() | of_outputs().plot() | of_kind("normal").plot()
    assert {name.split(":")[0] for name in plots} == {
        *("reliability", "models", "differences", "split", "groups", "time", "legs"),
        *("outputs", "profile", "error", "models by groups", *DISTRIBUTION),
    }
    for figure in plots.values():
        assert isinstance(figure, Figure)
        assert figure.axes[-1].get_xlabel()
        assert all(axes.get_ylabel() for axes in figure.axes)
        assert len(figure.get_suptitle()) > 60


def test_the_reliability_curve_is_the_isotonic_fit():
    prob = [0.2] * 4 + [0.5] * 2 + [0.8] * 2
    figure = howsure.audit(prob=prob, outcome=[0, 0, 0, 1, 1, 1, 1, 0]).plot()["reliability"]
    assert line(figure, "observed").tolist() == [[0.2, 0.25], [0.2, 0.25], [0.5, 0.75], [0.8, 0.75]]
    bars = [bar.get_height() for bar in figure.axes[1].patches]
    assert [height for height in bars if height] == [0.5, 0.25, 0.25]


def test_the_rank_histogram_and_the_coverage_count_the_ranks():
    outcome = np.repeat([0.5, 1.5, 2.5, 3.5], [40, 10, 20, 30])
    plots = howsure.audit(outcome=outcome, members=np.tile([1.0, 2, 3], (100, 1))).plot()
    heights = [bar.get_height() for bar in plots["pit"].axes[0].patches]
    assert heights == pytest.approx([1.6, 0.4, 0.8, 1.2])
    assert line(plots["coverage"], "observed") == pytest.approx(np.array([[0.5, 0.3]]))


def test_the_pit_histogram_of_a_normal_forecast_has_ten_bars_and_shows_overconfidence():
    heights = [bar.get_height() for bar in of_kind("normal").plot()["pit"].axes[0].patches]
    assert len(heights) == 10
    assert np.mean(heights) == pytest.approx(1)
    assert min(heights[0], heights[-1]) > 2 > 1 > max(heights[2:-2])


def test_a_joint_band_is_drawn_against_its_joint_promise_only():
    names = [name for name in of_outputs(joint=True).plot() if name.startswith("coverage")]
    assert names == ["coverage: all outputs"]


@pytest.mark.filterwarnings("error")
def test_names_are_not_read_as_formulas_when_a_figure_is_saved():
    plots = of_agents(tuple(name for name in AWKWARD_NAMES if name != "東京")).plot()
    for name in ("reliability: $x^$", "split", "groups", "differences"):
        plots[name].savefig(io.BytesIO(), format="png")
    named = {text.get_text() for text in plots["split"].legends[0].get_texts()}
    assert named == set(AS_SHOWN) - {"東京"}
    assert of_agents(("$x^$", "b")).plot()["models"]._repr_png_().startswith(b"\x89PNG")


def test_the_users_settings_neither_change_the_page_nor_are_changed():
    plain = page_of_kind("normal")
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black", "font.size": 30}):
        before = matplotlib.rcParams.copy()
        assert page_of(of_kind("normal")) == plain
        of_kind("normal").plot()
        assert matplotlib.rcParams.copy() == before


def test_matplotlib_loads_only_for_a_plot_and_pyplot_never():
    script = (
        "import sys, howsure; report = howsure.audit(outcome=[0, 1], prob=[0.2, 0.7]); str(report);"
        "assert not {'matplotlib', 'jinja2'} & set(sys.modules);"
        "report.plot(); report._repr_html_();"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
