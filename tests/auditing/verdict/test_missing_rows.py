"""No verdict stands that the rows left out could overturn."""

import json
import re

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import howsure
from howsure.tables import batches
from tests.commands import run
from tests.samples import ROLES, assert_same, codes, sample

ROW = pl.int_range(pl.len())
WITH_OUTCOMES = [kind for kind in ROLES if kind != "pit"]


def without_outcomes(table, lacking):
    return table.with_columns(y=pl.when(~lacking).then("y"))


@pytest.mark.parametrize("kind", WITH_OUTCOMES)
def test_a_pass_survives_a_few_missing_outcomes_and_not_many(kind):
    table, roles = sample(kind, 30_000)
    few = howsure.audit(without_outcomes(table, ROW % 1000 == 0), **roles)
    assert (few.verdict, codes(few.results[0])[-1]) == ("pass", "missing-outcomes")
    many = without_outcomes(table, ROW % 10 == 0)
    result = howsure.audit(many, **roles).results[0]
    assert (result.verdict, codes(result)[0]) == ("unsure", "missing-outcomes")
    assert result.rows_needed is None
    condition = re.search(r"--where '(.*)'", result.findings[0].remedy)[1]
    assert howsure.audit(many, where=condition, **roles).verdict == "pass"


@pytest.mark.parametrize("kind", WITH_OUTCOMES)
def test_a_gross_fault_fails_whatever_a_few_missing_outcomes_hold(kind):
    table, roles = sample(kind, 5000, sureness=4)
    result = howsure.audit(without_outcomes(table, ROW % 20 == 0), **roles).results[0]
    assert result.verdict == "fail"
    assert any(finding.command for finding in result.findings)


@pytest.mark.parametrize("seed", range(12))
def test_a_verdict_that_stands_holds_however_the_gaps_are_filled(seed):
    random = np.random.default_rng(seed)
    prob = random.uniform(0.05, 0.95, 20_000)
    outcome = (random.random(20_000) < prob + [0, 0.08][seed % 2]) * 1.0
    lacking = random.random(20_000) < [0.003, 0.012, 0.03, 0.1][seed // 3]
    verdict = howsure.audit(prob=prob, outcome=np.where(lacking, np.nan, outcome)).verdict
    if seed < 3:
        assert verdict == ["pass", "fail"][seed % 2]
    for filling in (0, 1, prob < 0.5) if verdict != "unsure" else ():
        filled = howsure.audit(prob=prob, outcome=np.where(lacking, filling, outcome))
        assert filled.verdict == verdict


def test_rows_after_the_last_outcome_are_pending():
    table = sample("binary", 20_000)[0].with_columns(day=ROW // 50)
    late = without_outcomes(table, ROW >= 12_000)
    report = howsure.audit(late, time="day")
    assert (report.verdict, report.skipped, codes(report.results[0])) == ("pass", 8000, [])
    assert "8,000 rows after the last known outcome" in report.to_text()
    assert howsure.audit(late).verdict == "unsure"
    assert howsure.audit(without_outcomes(table, ROW < 8000), time="day").verdict == "unsure"


@pytest.mark.parametrize("known_from", [0.5, 0.04])
def test_outcomes_known_only_for_some_forecasts_give_no_pass(known_from):
    table = without_outcomes(sample("binary", 100_000)[0], pl.col("p") < known_from)
    report = howsure.audit(table)
    assert report.verdict == "unsure"
    assert "depends on the forecast" in " ".join(report.to_text().split())


def test_censored_outcomes_fail_no_right_model_and_get_no_repair():
    random = np.random.default_rng(1)
    hazard = random.lognormal(-2, 0.5, 6000)
    event, last_seen = random.exponential(1 / hazard), random.uniform(0, 6, 6000)
    outcome = np.select([event <= np.minimum(last_seen, 4), last_seen >= 4], [1, 0], np.nan)
    report = howsure.audit(outcome=outcome, prob=1 - np.exp(-4 * hazard))
    findings = report.results[0].findings
    assert report.verdict == "unsure"
    assert "censored" in findings[0].message
    assert len(findings) > 1
    assert not any(finding.command for finding in findings)
    assert "howsure.fit" not in report.to_text(full=True)


@pytest.mark.parametrize("kept", [0, 40])
def test_a_small_group_without_its_outcomes_holds_back_the_pass(kept):
    table = sample("binary", 60_000)[0].with_columns(shop=pl.when(ROW < 300).then(0).otherwise(1))
    table = without_outcomes(table, ROW.is_between(kept, 299))
    assert howsure.audit(table).verdict == "pass"
    report = howsure.audit(table, by="shop")
    assert (report.verdict, codes(report.results[0])[0]) == ("unsure", "rows-skipped")


def test_one_models_missing_outcomes_leave_anothers_verdict():
    table = sample("binary", 40_000)[0].with_columns(model=ROW % 2)
    report = howsure.audit(without_outcomes(table, ROW % 8 == 1))
    assert [result.verdict for result in report.results] == ["pass", "unsure"]


def test_a_one_percent_tail_needs_nearly_every_outcome():
    outcome = np.random.default_rng(0).normal(size=20_000)
    table = pl.DataFrame({"y": outcome, "q0.01": -2.326})
    assert howsure.audit(table).verdict == "pass"
    assert howsure.audit(without_outcomes(table, ROW % 60 == 0)).verdict == "unsure"


def test_a_shortfall_that_is_empty_on_the_worst_days_gives_no_pass():
    outcome = np.random.default_rng(2).normal(size=8000)
    outcome = np.where(outcome < -1.96, 4 * outcome + 3 * 1.96, outcome)

    def audited(filled):
        table = {"y": outcome, "q0.025": [-1.96] * 8000, "es": np.where(filled, -2.338, np.nan)}
        return howsure.audit(table, shortfall="es")

    assert audited(outcome < 99).verdict == "fail"
    assert audited(np.arange(8000) % 50 > 0).verdict == "fail"
    for filled in (outcome > -3.2, outcome > 99):
        report = audited(filled)
        assert (report.verdict, codes(report.results[0])[-1]) == ("unsure", "rows-skipped")
        assert "in its expected shortfall" not in report.results[0].checked
        assert f"Skipped {(~filled).sum():,} rows" in report.notes[0]


def test_a_filter_on_the_shortfall_is_advised_only_where_it_is_empty_at_random():
    outcome = np.random.default_rng(2).normal(size=8000)

    def remedy(filled):
        table = {"y": outcome, "q0.025": [-1.96] * 8000, "es": np.where(filled, -2.338, np.nan)}
        findings = howsure.audit(table, shortfall="es").results[0].findings
        return next(finding.remedy for finding in findings if finding.code == "rows-skipped")

    at_random = np.random.default_rng(0).random(8000) > 0.15
    assert "is not null" in remedy(at_random)
    assert "is not null" not in remedy(at_random & (outcome > -2.2))


def test_every_medium_names_the_rows_left_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    without_outcomes(sample("binary", 3000)[0], ROW % 7 == 0).write_csv("t.csv")
    ran = run("audit t.csv --gate --html t.html --markdown t.md --json t.json")
    assert ran.code == 3
    written = [(tmp_path / name).read_text() for name in ("t.html", "t.md", "t.json")]
    assert all("Skipped 429 rows" in text for text in (ran.out, *written))
    assert json.loads(written[2])["skipped"] == 429


def test_batches_do_not_change_what_is_pending(tmp_path, monkeypatch):
    random = np.random.default_rng(3)
    prob = expit(random.normal(size=3000))
    table = pl.DataFrame({"p": prob, "y": random.random(3000) < prob, "date": np.arange(3000) // 9})
    table = without_outcomes(table, (ROW % 1000 >= 800) | (ROW >= 2502))
    table.write_parquet(tmp_path / "t.parquet")
    expected = howsure.audit(table)
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 10)
    monkeypatch.setattr(batches, "BATCH_ROWS", 500)
    streamed = howsure.audit(tmp_path / "t.parquet")
    assert_same(streamed, expected)
    assert streamed.notes == expected.notes
    assert "Skipped 400 rows with a missing value" in streamed.notes[0]


quietly = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


@pytest.mark.parametrize("role", ["model", "time", "cluster", "weight", "case", "prob"])
def test_nothing_passes_while_skipped_rows_could_overturn_it(role):
    table = sample("binary", 20_000)[0].with_columns(x=pl.col("p") if role == "prob" else ROW + 1)
    if role in ("model", "weight"):
        table = table.with_columns(x=1)

    def audited(lost):
        return howsure.audit(table.with_columns(x=pl.when(lost <= ROW).then("x")), **{role: "x"})

    assert audited(20).verdict == "pass"
    assert audited(1000).verdict == "unsure"
    assert codes(audited(1000).results[0]) == ["rows-skipped"]


def test_a_few_heavy_skipped_rows_hold_back_a_pass():
    table = sample("binary", 20_000)[0].with_columns(w=pl.when(ROW < 5).then(1000).otherwise(1))
    table = table.with_columns(p=pl.when(ROW >= 5).then("p"))
    assert howsure.audit(table).verdict == "pass"
    assert howsure.audit(table, weight="w").verdict == "unsure"


def test_rows_left_out_on_purpose_hold_back_no_pass():
    table = sample("binary", 20_000)[0].with_columns(w=ROW % 2, q=pl.when(ROW % 2 > 0).then("p"))
    assert howsure.audit(table, weight="w").verdict == "pass"
    assert howsure.audit(table, prob=["p", "q"]).verdict == "pass"
    halved = table.with_columns(y=pl.when(ROW % 2 > 0).then("y"))
    assert howsure.audit(halved, where="y is not null").verdict == "pass"


@quietly
@pytest.mark.parametrize("seed", range(24))
def test_rows_used_and_rows_skipped_are_the_rows_read(seed):
    random = np.random.default_rng(seed)
    kind = list(ROLES)[seed % len(ROLES)]
    table, roles = sample(kind, 200, seed)
    context = {"model": ROW % 3, "time": ROW // 3, "cluster": ROW % 17, "weight": ROW % 5}
    context |= {"by": ROW % 2, "case": ROW}
    for role in random.choice(list(context), 3, replace=False):
        table = table.with_columns(context[role].alias(role))
        if role not in ("model", "time", "case") or random.random() < 0.5:
            roles[str(role)] = str(role)
    table = table.with_columns(
        pl.when(pl.Series(random.random(200) > 0.04)).then(name) for name in table.columns
    )
    report = howsure.audit(table, **roles)
    for grouped in {result.group is not None for result in report.results}:
        used = sum(r.rows for r in report.results if (r.group is not None) == grouped)
        assert used + report.skipped == 200
    assert any(f"Skipped {report.skipped} rows" in note for note in report.notes)
