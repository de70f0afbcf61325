import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.errors import as_keywords
from howsure.render.audit.ranking import leads
from howsure.render.digits import rounded_cell, supported_format
from tests.commands import run
from tests.render.reports import (
    agents_table,
    of_kind,
    page_of,
    page_of_kind,
    text_of,
)
from tests.samples import REPAIRABLE, ROLES, sample


@pytest.mark.parametrize("kind", ROLES)
def test_the_page_tells_all_that_the_report_found(kind):
    report = of_kind(kind)
    text, result = text_of(page_of_kind(kind)), report.results[0]
    assert report.verdict == "fail"
    assert text.index("cannot be trusted") < text.index("Pictures") < text.index("The numbers")
    for finding in result.findings:
        assert all(
            part in text for part in (finding.code, finding.message, as_keywords(finding.remedy))
        )
    assert result.findings[0].command in text if kind in REPAIRABLE else "howsure.fit" not in text
    assert as_keywords(result.evidence) in text
    score = result.metrics[report.main_score or "coverage"]
    assert "".join(rounded_cell(report.main_score or "coverage", score)[:2]) in text
    assert not re.search(r"\.\d{6}", text)


@pytest.mark.parametrize(
    ("rows", "verdict", "advice"), [(30_000, "pass", "No repair"), (60, "unsure", "would settle")]
)
def test_the_answer_asks_for_a_repair_only_on_a_fail(rows, verdict, advice):
    report = of_kind("binary", 1.0, rows)
    answer = re.search(r'<section class="answer (\w+)">.*?</section>', page_of(report), re.DOTALL)
    assert answer[1] == report.verdict == verdict
    assert advice in answer[0]
    assert "howsure.fit" not in answer[0]


def test_a_lead_is_credited_to_the_model_with_the_lower_score():
    table, _ = sample("binary", 2000)
    table = table.with_columns(contrary=1 - pl.col("p"), sound="p")
    for order in (["contrary", "sound"], ["sound", "contrary"]):
        report = howsure.audit(table, outcome="y", prob=order)
        page, (lead,) = page_of(report), leads(report)
        assert f"sound leads contrary by {supported_format([lead])(lead.value)} (" in text_of(page)
        assert ">sound over contrary<" in page


def test_a_table_of_many_outputs_keeps_the_joint_result_and_the_worst():
    outcome = np.random.default_rng(0).normal(size=(200, 45)) * ([1] * 44 + [5])
    report = howsure.audit(outcome=outcome, mean=outcome * 0, sd=outcome * 0 + 1)
    rows = str(report).split("Outputs, worst first")[1].splitlines()[2:4]
    assert [row.split("  ")[1] for row in rows] == ["all outputs", report.results[44].output]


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
