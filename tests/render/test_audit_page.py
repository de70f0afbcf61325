import html
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.render import phrases
from howsure.render.audit_page import FINDING_TITLES, audit_page
from howsure.render.audit_tables import MEANINGS, audit_tables
from tests.browser import DESKTOP, PHONE
from tests.commands import run
from tests.render.reports import (
    AS_SHOWN,
    AWKWARD_NAMES,
    agents_table,
    of_agents,
    of_kind,
    of_outputs,
)
from tests.samples import ROLES, sample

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


def text_of(page):
    body = re.sub(r"<style>.*?</style>|<svg.*?</svg>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", body)).split())


def assert_sound(visit, path):
    for width in (PHONE, DESKTOP):
        seen = visit(path, width)
        assert seen.problems == []
        assert not seen.scrolls_sideways()
        assert seen.clashes() == []
    return seen


@pytest.mark.parametrize("kind", ROLES)
def test_the_page_tells_all_that_the_report_found(kind):
    report = of_kind(kind)
    text, result = text_of(audit_page(report)), report.results[0]
    assert report.verdict == "fail"
    assert text.index(phrases.headline(report)) < text.index("Pictures") < text.index("The numbers")
    for finding in result.findings:
        assert all(part in text for part in (finding.code, finding.message, finding.remedy))
    assert result.findings[0].command in text
    assert result.evidence in text
    score = result.metrics[report.main_score]
    assert phrases.figure(score.value, 4) + phrases.interval(score) in text


@pytest.mark.parametrize(
    ("rows", "verdict", "advice"), [(30_000, "pass", "No repair"), (60, "unsure", "would resolve")]
)
def test_the_answer_asks_for_a_repair_only_on_a_fail(rows, verdict, advice):
    report = of_kind("binary", 1.0, rows)
    answer = re.search(
        r'<section class="answer (\w+)">.*?</section>', audit_page(report), re.DOTALL
    )
    assert answer[1] == report.verdict == verdict
    assert advice in answer[0]
    assert "howsure.fit" not in answer[0]


def test_a_lead_is_credited_to_the_model_with_the_lower_score():
    table, _ = sample("binary", 2000)
    table = table.with_columns(contrary=1 - pl.col("p"), sound="p")
    for order in (["contrary", "sound"], ["sound", "contrary"]):
        report = howsure.audit(table, outcome="y", prob=order)
        page, lead = audit_page(report), abs(report.comparisons[0].value)
        assert f"soundcontrary{phrases.figure(lead, 4)}" in text_of(page)
        assert ">sound over contrary<" in page


def test_every_metric_and_finding_has_plain_words():
    from howsure.auditing import remedies

    assert set(MEANINGS) == set(phrases.METRIC_NAMES)
    assert set(FINDING_TITLES) == {"reversed", *remedies._REPAIRED, *remedies._OTHERS}


@pytest.mark.parametrize("case", ODD)
def test_odd_data_gives_a_sound_page(case, visit, tmp_path, recwarn):
    report = howsure.audit(**ODD[case])
    recwarn.clear()
    report.to_html(tmp_path / "odd.html")
    assert [str(warning.message) for warning in recwarn] == []
    assert not re.search(r"\b(nan|None)\b(?! shows)", text_of(audit_page(report)))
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
    assert_sound(visit, path)
    page = visit(path, PHONE).page
    assert page.locator(".answer pre").bounding_box()["y"] < 700
    pixels = "t => parseFloat(getComputedStyle(t).fontSize) * t.ownerSVGElement.getScreenCTM().a"
    assert min(page.locator("svg text").evaluate_all(f"texts => texts.map({pixels})")) >= 10


def test_the_browser_checks_can_fail(visit, tmp_path):
    faults = (
        '<img src="elsewhere.png"><div style="width:2000px">wide</div>'
        '<svg><text y="20">one</text><text y="22">two</text></svg></main>'
    )
    path = tmp_path / "bad.html"
    path.write_text(audit_page(of_kind("binary")).replace("</main>", faults), "utf-8")
    seen = visit(path)
    assert any("Content Security Policy" in problem for problem in seen.problems)
    assert seen.scrolls_sideways()
    assert seen.clashes() == ["two over one"]


def large_reports():
    random = np.random.default_rng(0)
    prob, wide = random.random(1_000_000), random.random((200, 30))
    rows = {"outcome": random.random(len(prob)) < prob**2, "prob": prob}
    yield howsure.audit(**rows, by=random.integers(500, size=len(prob))), "first 40 of 500"
    models = pl.DataFrame(wide).with_columns(y=random.integers(2, size=200))
    yield howsure.audit(models, outcome="y", prob="column_*"), "first 9 of 30 panels"
    outputs = random.normal(size=(200, 60))
    yield howsure.audit(outcome=outputs, mean=outputs * 0, sd=np.exp(outputs[::-1])), "24 of 60"
    classes = random.dirichlet(np.ones(1000), 300)
    yield howsure.audit(outcome=random.integers(1000, size=300), classes=classes), "top class"


def test_large_audits_give_small_pages_that_say_what_is_left_out(visit, tmp_path):
    for report, told in large_reports():
        report.to_html(path := tmp_path / "large.html")
        assert path.stat().st_size < 1_000_000
        assert told in assert_sound(visit, path).page.locator("main").text_content()


def test_a_table_of_many_outputs_keeps_the_joint_result_and_the_worst():
    outcome = np.random.default_rng(0).normal(size=(200, 45)) * ([1] * 44 + [5])
    report = howsure.audit(outcome=outcome, mean=outcome * 0, sd=outcome * 0 + 1)
    names = [row[0].text for row in next(audit_tables(report)).rows]
    assert names[:2] == ["all outputs", report.results[44].output]


def test_a_notebook_keeps_its_own_styles(visit, tmp_path):
    report, path = of_kind("normal"), tmp_path / "notebook.html"
    path.write_text(f'<meta charset="utf-8"><h1>Notes</h1>{report._repr_html_()}', "utf-8")
    page = visit(path).page
    assert page.evaluate("document.styleSheets.length") == 0
    assert page.frame_locator("iframe").locator("h1").inner_text() == phrases.headline(report)


def test_another_process_writes_the_same_bytes(tmp_path):
    agents_table(("bold", "shy")).write_csv(data := tmp_path / "agents.csv")
    here, there = tmp_path / "here.html", tmp_path / "there.html"
    howsure.audit(data, replicate="seed").to_html(here)
    command = ["-m", "howsure", "audit", data, "--replicate", "seed", "--html", there]
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    assert here.read_bytes() == there.read_bytes()


def test_the_command_writes_the_page_before_it_gates_and_spares_its_input(tmp_path):
    sample("binary", 3000, sureness=3)[0].write_csv(data := tmp_path / "data.csv")
    before, page = data.read_bytes(), tmp_path / "report.html"
    assert run("audit", data, "--prob p --gate --html", page).code == 1
    assert page.read_text("utf-8").startswith("<!doctype html>")
    for output in (data, "-", tmp_path / "absent" / "report.html", tmp_path):
        assert run("audit", data, "--prob p --html", output).code == 2
    assert run("audit", data, "--prob p --html", page, "--json", page).code == 2
    assert data.read_bytes() == before
