"""Every test that needs a browser, so that it starts once."""

import io
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread

import howsure
from tests.browser import DESKTOP, PAPER, PHONE
from tests.commands import run
from tests.render.reports import (
    AS_SHOWN,
    AWKWARD_NAMES,
    agents_table,
    fails_only_lately,
    of_agents,
    of_busy_log,
    of_kind,
    of_outputs,
    page_of_kind,
    text_of,
    with_fault,
)

EXAMPLES = Path(__file__).parents[3] / "examples"
REAL = {
    "agents": "--outcome up --prob p_up --model agent --replicate seed",
    "niamey_2016": "--outcome obs --prob ENS --prob EPC --prob EMOS --prob Logistic",
    "soundings": "--outcome 'rho?' --outcome 'h?' --members '{}_m*'",
    "flights": "--outcome delay --lower lower --upper upper --level 0.9 --by carrier",
    "cifar10_probs": "--outcome label --classes 'p?'",
    "covid_hub_quantiles": "--outcome observed --quantile-level quantile_level --value predicted "
    "--by target_type --case location --case target_end_date --case target_type --case horizon",
}
NORMAL = np.random.default_rng(0).normal(size=40)
ODD = {
    "one row": {"outcome": [1], "prob": [0.5]},
    "all zero": {"outcome": [0] * 9, "prob": [0.0] * 9},
    "certain miss": {"outcome": [0, 1] * 9, "prob": [1.0, 0.5] * 9},
    "one time": {"outcome": [0, 1] * 9, "prob": [0.3, 0.5] * 9, "time": [3] * 18},
    "no spread": {"outcome": NORMAL, "mean": NORMAL, "sd": NORMAL * 0},
    "no error": {"outcome": NORMAL, "mean": NORMAL, "sd": np.exp(3 * NORMAL)},
    "tiny units": {"outcome": NORMAL * 1e-30, "mean": NORMAL * 0, "sd": np.exp(NORMAL) * 1e-30},
    "huge units": {"outcome": NORMAL * 1e30, "mean": NORMAL * 0, "sd": np.exp(2 * NORMAL) * 1e30},
    "constant outputs": {"outcome": np.ones((9, 2)), "members": np.ones((9, 2, 3))},
    "one quantile": {"data": pl.DataFrame({"y": NORMAL, "q0.9": NORMAL[::-1]}), "quantiles": "q*"},
}


def assert_sound(visit, path):
    """On a desk and on a phone, at whose width it is left."""
    seen = visit(path)
    for width in (DESKTOP, PHONE):
        seen.resize(width)
        assert (seen.problems, seen.scrolls_sideways(), seen.clashes()) == ([], False, [])
    assert seen.cut_tables() == []
    return seen


def assert_leads(page):
    """The picture lies between the answer and every list."""
    answer, lead = (page.locator(name).bounding_box() for name in (".answer", ".lead"))
    assert 0 < lead["y"] - answer["y"] - answer["height"] < 40
    assert page.locator(".lead svg:visible").count() in (1, 2)
    assert page.locator("h2").first.bounding_box()["y"] > lead["y"] + lead["height"]


@pytest.mark.parametrize("case", ["misses-cluster", "wrong-in-slice", "group", "many outputs"])
def test_the_lead_picture_follows_the_answer_on_screen_and_on_paper(case, visit, tmp_path):
    with_fault(case).to_html(path := tmp_path / "lead.html")
    seen = assert_sound(visit, path)
    assert_leads(seen.page)
    with seen.as_printed():
        assert_leads(seen.page)
        assert not seen.scrolls_sideways()
        lead = seen.page.locator(".lead").bounding_box()
        assert lead["y"] + lead["height"] < PAPER["height"]


@pytest.mark.parametrize("case", ODD)
def test_odd_data_gives_a_sound_page(case, visit, tmp_path, recwarn):
    report = howsure.audit(**ODD[case])
    recwarn.clear()
    report.to_html(tmp_path / "odd.html")
    assert [str(warning.message) for warning in recwarn] == []
    assert not re.search(
        r"\b(nan|None)\b(?! shows)", text_of((tmp_path / "odd.html").read_text("utf-8"))
    )
    assert_sound(visit, tmp_path / "odd.html")


@pytest.mark.parametrize("make", [of_agents, of_outputs])
def test_names_stay_text(make, visit, tmp_path, recwarn):
    report = make(AWKWARD_NAMES)
    report.to_html(tmp_path / "names.html")
    assert [str(warning.message) for warning in recwarn] == []
    page = assert_sound(visit, tmp_path / "names.html").page
    assert page.locator("script").count() == 0
    drawn = page.locator("svg text").all_text_contents()
    for name in AS_SHOWN:
        assert name in page.locator("table").first.inner_text()
        assert name in drawn
        assert name in str(report)
    assert "\x1b" not in (tmp_path / "names.html").read_text("utf-8") + str(report)


def test_very_long_names_fit(visit, tmp_path):
    of_agents(("W" * 300, "東京" * 100)).to_html(tmp_path / "long.html")
    assert_sound(visit, tmp_path / "long.html")


@pytest.mark.parametrize("name", REAL)
def test_real_reports_answer_on_the_first_screen(name, shared, visit, tmp_path):
    path = tmp_path / "report.html"
    assert run("audit", shared / "data" / f"{name}.csv", REAL[name], "--html", path).code == 0
    page = assert_sound(visit, path).page
    assert page.locator(".answer pre").bounding_box()["y"] < 700
    assert_leads(page)
    pixels = "t => parseFloat(getComputedStyle(t).fontSize) * t.ownerSVGElement.getScreenCTM().a"
    assert min(page.locator("svg text").evaluate_all(f"texts => texts.map({pixels})")) >= 10


def test_the_browser_checks_can_fail(visit, tmp_path):
    faults = (
        '<img src="elsewhere.png"><div style="width:2000px">wide</div>'
        '<div class="scroll" aria-label="wide"><div style="width:2000px">wide</div></div>'
        '<svg><text y="20">one</text><text y="22">two</text></svg></main>'
    )
    path = tmp_path / "bad.html"
    path.write_text(page_of_kind("binary").replace("</main>", faults), "utf-8")
    seen = visit(path)
    assert any("Content Security Policy" in problem for problem in seen.problems)
    assert seen.scrolls_sideways()
    assert seen.clashes() == ["two over one"]
    assert seen.cut_tables() == ["wide"]


def large_reports():
    random = np.random.default_rng(0)
    prob, wide = random.random(1_000_000), random.random((200, 30))
    rows = {"outcome": random.random(len(prob)) < prob**2, "prob": prob}
    yield howsure.audit(**rows, by=random.integers(500, size=len(prob))), "and 460 more"
    models = pl.DataFrame(wide).with_columns(y=random.integers(2, size=200))
    yield howsure.audit(models, outcome="y", prob="column_*"), "first 9 of 30 panels"
    outputs = random.normal(size=(200, 60))
    yield howsure.audit(outcome=outputs, mean=outputs * 0, sd=np.exp(outputs[::-1])), "worst 3"
    classes = random.dirichlet(np.ones(1000), 300)
    yield howsure.audit(outcome=random.integers(1000, size=300), classes=classes), "top class"


def test_large_audits_give_small_pages_that_say_what_is_left_out(visit, tmp_path):
    for report, left_out in large_reports():
        report.to_html(path := tmp_path / "large.html")
        assert path.stat().st_size < 1_000_000
        assert left_out in assert_sound(visit, path).page.locator("main").text_content()


def test_a_notebook_keeps_its_own_styles(visit, tmp_path):
    report, path = of_kind("binary"), tmp_path / "notebook.html"
    path.write_text(f'<meta charset="utf-8"><h1>Notes</h1>{report._repr_html_()}', "utf-8")
    page = visit(path).page
    assert page.evaluate("document.styleSheets.length") == 0
    assert page.frame_locator("iframe").locator("h1").inner_text() == str(report).splitlines()[1]


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
def test_the_page_of_a_fit_is_sound_and_names_stay_text(visit, tmp_path):
    agents_table(AWKWARD_NAMES).write_csv(data := tmp_path / "agents.csv")
    saved, path = tmp_path / "repair.json", tmp_path / "repair.html"
    assert run("fit", data, "--replicate seed -o", saved, "--html", saved).code == 2
    assert run("fit", data, "--replicate seed -o", saved, "--html", path).code == 0
    text = assert_sound(visit, path).page.locator("table").first.inner_text()
    assert all(name in text for name in AS_SHOWN)


def test_the_page_of_a_monitor_fits_and_names_stay_text(visit, tmp_path):
    of_busy_log().to_html(tmp_path / "page.html")
    seen = assert_sound(visit, tmp_path / "page.html")
    for width in (PHONE, DESKTOP):
        seen.resize(width)
        assert "<script>alert(1)</script>" in seen.page.inner_text("main")
        assert seen.page.locator("svg:visible").count() == 4


def test_slices_with_awkward_names_give_a_sound_page(visit, tmp_path):
    random, long = np.random.default_rng(0), "a_long_name_" * 8
    name, size = random.choice(AWKWARD_NAMES, 6000), random.random(6000)
    scale = np.where((name == AWKWARD_NAMES[0]) & (size > 0.5), 3, 1)
    outcome = random.normal(size=6000) * scale + (name == "$x^$")
    table = pl.DataFrame({"y": outcome, "m": 0.0, "s": 1.0, "<b>": name, long: size})
    report = howsure.audit(table, outcome="y", mean="m", sd="s", features=["<b>", long])
    report.to_html(page := tmp_path / "page.html")
    assert_sound(visit, page)
    assert len(report.results[0].slices) == 2
    assert report.results[0].slices[0].where in text_of(page.read_text("utf-8"))


def pixels_of(page, selector):
    """(pixels, 3): red, green and blue, from 0 to 1."""
    picture = page.locator(selector).first.screenshot()
    return imread(io.BytesIO(picture))[..., :3].reshape(-1, 3)


def on_a_phone(result, visit, tmp_path):
    result.to_html(path := tmp_path / "page.html")
    return assert_sound(visit, path)


def test_a_value_at_risk_has_its_breaches_on_the_first_screen(visit, tmp_path):
    returns = pl.read_csv(EXAMPLES / "returns.csv").with_columns(-pl.col("var"))
    report = howsure.audit(returns, outcome="ret", quantiles="var=0.01", time="date")
    seen = on_a_phone(report, visit, tmp_path)
    assert "29 times, against 15.0 due" in seen.first_screen()
    with seen.in_the_dark():
        red, green, blue = pixels_of(seen.page, ".lead svg").T
        assert np.mean((red > 0.9) & (green > 0.85) & (blue < 0.7)) > 0.1  # the yellow zone


def test_a_repair_has_its_worst_slice_on_the_first_screen(visit, tmp_path):
    random = np.random.default_rng(0)
    shop = random.choice(["north", "south"], 3000, p=[0.9, 0.1])
    outcome = np.where(shop == "south", 2, 0.85) * random.normal(size=3000)
    table = pl.DataFrame({"y": outcome, "m": 0.0, "s": 1.0, "shop": shop})
    repair = howsure.fit(table, outcome="y", mean="m", sd="s", features="shop")
    seen = on_a_phone(repair, visit, tmp_path)
    shown = seen.first_screen()
    drawn = seen.page.locator(".lead svg text").all_text_contents()
    assert {"shop = 'south'", "before", "after"} <= set(drawn)
    rates = re.search(r"Worst slice Where shop .*?: (\d+)% before.*? (\d+)% after", shown)
    inside = np.abs(outcome[shop == "south"]) < 1.645
    assert int(rates[1]) == pytest.approx(100 * inside.mean(), abs=1)
    assert int(rates[2]) == pytest.approx(90, abs=5)


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
def test_a_repair_that_fails_on_the_latest_rows_leads_with_them(visit, tmp_path):
    seen = on_a_phone(fails_only_lately(), visit, tmp_path)
    assert re.search(r"Why the latest 500 rows: .* happens \d+% of the time", seen.first_screen())
    assert seen.page.inner_text(".lead h3").startswith("On the latest rows")
    assert seen.page.inner_text(".tiles").startswith("Calibration gap, latest rows")


def test_a_repaired_value_at_risk_has_its_breaches_on_the_first_screen(visit, tmp_path):
    returns = pl.read_csv(EXAMPLES / "returns.csv").with_columns(-pl.col("var"))
    repair = howsure.fit(returns, outcome="ret", quantiles="var=0.01", time="date")
    shown = on_a_phone(repair, visit, tmp_path).first_screen()
    assert re.search(r"breached 29 times before, against 15.0 due; \d+ after", shown)


def test_a_gate_gives_advice_by_model_on_the_first_screen(visit, tmp_path):
    roles = {"outcome": "rained", "prob": ["p_vendor", "p_simple", "p_bold"], "time": "date"}
    report = howsure.audit(EXAMPLES / "forecasters.csv", baseline="p_vendor", **roles)
    seen = on_a_phone(report, visit, tmp_path)
    assert re.search("do p_bold: Until it is .* p_simple: Keep the baseline", seen.first_screen())
    assert seen.page.locator(".tiles dt").all_inner_texts() == ["p_bold", "p_simple", "p_vendor"]
    assert "worse than the baseline" in seen.page.inner_text(".tiles")


def test_a_gate_that_passes_has_its_figures_on_the_first_screen(visit, tmp_path):
    roles = {"outcome": "churned", "prob": ["current", "better"], "baseline": "current"}
    shown = on_a_phone(
        howsure.audit(EXAMPLES / "versions.csv", **roles), visit, tmp_path
    ).first_screen()
    assert re.search("Why better: Its calibration gap is .* better leads current by 0.016", shown)


def test_rows_without_outcomes_have_an_estimate_on_the_first_screen(visit, tmp_path):
    waiting = pl.read_csv(EXAMPLES / "log.csv").drop("minutes")
    options = {"reference": EXAMPLES / "healthy.csv", "outcome": "minutes", "level": 0.9}
    seen = on_a_phone(howsure.monitor(waiting, every="1d", **options), visit, tmp_path)
    assert re.search(r"coverage at 90% is about \d+%", seen.first_screen())
    assert "Calibration over time" not in seen.page.inner_text("main")
    estimate = howsure.estimate(EXAMPLES / "later.csv", reference=EXAMPLES / "predictions.csv")
    assert "Brier score is expected to be" in on_a_phone(estimate, visit, tmp_path).first_screen()


def test_a_monitor_marks_the_day_that_its_headline_names(visit, tmp_path):
    options = {"outcome": "minutes", "level": 0.9, "every": "1d", "delay": "2d"}
    report = howsure.monitor(EXAMPLES / "log.csv", reference=EXAMPLES / "healthy.csv", **options)
    seen = on_a_phone(report, visit, tmp_path)
    assert "since 2024-05-20" in seen.first_screen()
    assert "since 2024-05-20" in seen.page.locator(".lead svg:visible text").all_text_contents()
    lines = {line.get_label(): line for line in report.plot()["timeline"].axes[0].lines}
    assert lines["since 2024-05-20"].get_xdata()[0] == np.datetime64("2024-05-20")


def test_outputs_that_pass_alone_do_not_hide_an_unsure_whole(visit, tmp_path):
    outcome = np.random.default_rng(0).normal(size=(300, 3))
    bound = np.full_like(outcome, np.quantile(np.abs(outcome).max(axis=1), 0.885))
    report = howsure.audit(outcome=outcome, lower=-bound, upper=bound, level=0.9, joint=True)
    assert sorted(result.verdict for result in report.results) == ["pass"] * 3 + ["unsure"]
    seen = on_a_phone(report, visit, tmp_path)
    assert "Why all outputs: Its calibration gap" in seen.first_screen()
    assert "What a pass covers" not in seen.page.inner_text("main")
    assert "all outputs" in seen.page.locator(".lead svg text").all_text_contents()
    assert re.match(r"all outputs\W+unsure", seen.page.inner_text(".tiles"))
    headline_bound = float(re.search(r"within ([\d.]+) points", seen.first_screen())[1])
    (line,) = report.plot()["outputs"].axes[0].collections[0].get_segments()
    assert 100 * line[1, 0] == pytest.approx(headline_bound, abs=0.1)


@pytest.mark.parametrize(
    "goal", [{"min_recall": 0.9}, {"costs": {"miss": 5, "false_alarm": 4, "review": 1.2}}]
)
def test_a_rule_for_groups_has_thresholds_on_the_first_screen(goal, visit, tmp_path):
    table = pl.read_csv(EXAMPLES / "predictions.csv")
    region = np.resize(["Australasia_and_the_Pacific", "Europe"], len(table))
    rule = howsure.decide(table.with_columns(region=region), by="region", **goal)
    seen = on_a_phone(rule, visit, tmp_path)
    assert str(rule.to_dict()["decisions"][0]["threshold"]) in seen.first_screen()


def test_a_table_too_wide_for_a_phone_labels_each_cell(visit, tmp_path):
    report = howsure.audit(EXAMPLES / "soundings.csv", outcome=["rho?", "h1"], members="{}_m*")
    seen = on_a_phone(report, visit, tmp_path)
    table = seen.page.get_by_role("region", name="Outputs")
    gap, label = table.locator("td").last, "cell => getComputedStyle(cell, '::before').content"
    assert gap.evaluate(label) in ('"gap"', "attr(data-label)")  # Firefox leaves it unresolved
    assert gap.get_attribute("data-label") == "gap"
    assert "covers 66.7% for one output alone" in seen.page.inner_text("main")
    seen.resize(DESKTOP)
    assert gap.evaluate(label) == "none"
    assert table.locator("thead").is_visible()


def test_a_page_and_its_pictures_follow_a_dark_scheme_but_print_light(visit, tmp_path):
    (path := tmp_path / "page.html").write_text(page_of_kind("binary"), "utf-8")
    seen = visit(path)

    def brightness(selector):
        return np.median(pixels_of(seen.page, selector))

    parts = (".answer", ".lead svg", "table")
    assert min(map(brightness, parts)) > 0.9
    with seen.in_the_dark():
        assert max(map(brightness, parts)) < 0.2
        assert pixels_of(seen.page, ".lead svg text").max() > 0.5
        with seen.as_printed():
            assert min(map(brightness, parts)) > 0.9
