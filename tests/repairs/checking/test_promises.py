"""A fit promises only what its held-out figures, and the rows that it left out, allow."""

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import HowsureWarning
from tests.commands import run

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")


def sound(rows=3000, seed=0):
    random = np.random.default_rng(seed)
    mean = random.normal(size=rows)
    table = pl.DataFrame({"mean": mean, "sd": 1.0, "y": mean + random.normal(size=rows)})
    return table.with_row_index("row")


def emptied(table, where, column="y"):
    return table.with_columns(pl.when(~where).then(column).alias(column))


def test_outputs_that_are_not_joint_are_not_failed_for_their_joint_coverage():
    random = np.random.default_rng(0)
    mean = random.normal(size=(1800, 6))
    outcome = mean + random.normal(size=mean.shape)
    outcome[:, 0] = mean[:, 0] + np.exp(mean[:, 0]) * random.normal(size=1800)
    repair = howsure.fit(outcome=outcome, mean=mean, method="conformal")
    assert repair.story.trials[-1].after == "fail"  # the first output is wrong in a range
    assert not repair.story.failed
    assert "all outputs at once" not in repair.story.guarantee


@pytest.mark.filterwarnings("ignore:The repair failed")
@pytest.mark.parametrize("growth", [1.0, 1.15, 1.3, 2.0])
def test_the_promise_and_the_metrics_agree_with_the_held_out_coverage(growth):
    random, day = np.random.default_rng(0), np.repeat(np.arange(90), 100)
    size = np.exp(random.normal(0, 0.2, 90))[day] * np.where(day >= 45, growth, 1)
    repair = howsure.fit(outcome=size * random.normal(size=len(day)), mean=0 * size, time=day)
    metrics, story = repair.to_metrics(), repair.story
    assert ("at least 90%" in story.guarantee) == (metrics["latest_coverage_high"] >= 0.9)
    assert metrics["failed"] == story.failed == repair.to_text().startswith("FAIL")
    if growth > 1.2:
        assert "90% cannot be promised" in story.guarantee


def test_few_clusters_bring_a_warning_and_no_pass():
    table = sound().with_columns(site=pl.col("row") % 12)
    with pytest.warns(HowsureWarning, match="only 12 clusters"):
        repair = howsure.fit(table, cluster="site")
    assert repair.story.withheld
    assert not repair.to_metrics()["passed"]


def test_censored_outcomes_bring_a_warning_that_names_censoring():
    random = np.random.default_rng(0)
    hazard = 0.14 * np.exp(random.normal(0, 0.5, 4000))
    event, leaves = random.exponential(1 / hazard), random.uniform(0, 8, 4000)
    outcome = np.where(np.minimum(event, 5) <= leaves, event <= 5, np.nan)
    with pytest.warns(HowsureWarning, match="no outcome.*censored.*outcome is not null"):
        repair = howsure.fit(outcome=outcome, prob=1 - np.exp(-5 * hazard))
    assert repair.story.withheld
    assert not repair.to_metrics()["passed"]


@pytest.mark.parametrize("column", ["y", "mean"])
def test_rows_left_out_withhold_the_promise_unless_missing_at_random(column):
    table = emptied(sound(), pl.col("row") % 10 == 0, column)
    with pytest.warns(HowsureWarning, match=f"90% cannot be promised.*{column} is not null"):
        repair = howsure.fit(table)
    assert "UNSURE AFTER REPAIR" in repair.to_text()
    assert "at least 90%" not in repair.to_text(full=True)
    assert not howsure.fit(table, where=f"{column} is not null").story.no_promise


def test_the_saved_warning_holds_no_value_of_the_condition(tmp_path):
    table = emptied(sound(600), pl.col("row") % 10 == 0).with_columns(client=pl.lit("Acme"))
    with pytest.warns(HowsureWarning, match="y is not null.*your own condition"):
        howsure.fit(table, where="client = 'Acme'").save(tmp_path / "repair.json")
    assert "Acme" not in (tmp_path / "repair.json").read_text()


def test_pending_rows_and_a_few_empty_ones_leave_the_promise():
    late = emptied(sound(), pl.col("row") >= 2000)
    assert not howsure.fit(late, time="row").story.withheld
    assert not howsure.fit(emptied(sound(), pl.col("row") < 5)).story.withheld
    with pytest.warns(HowsureWarning, match="cannot be promised"):
        assert howsure.fit(late).story.withheld


@pytest.mark.parametrize("role", ["by", "model"])
def test_a_small_part_that_lacks_many_outcomes_is_named(role):
    table = sound().with_columns(site=pl.when(pl.col("row") < 120).then(1).otherwise(2))
    with pytest.warns(HowsureWarning, match="1'?, 20 forecasts have no outcome"):
        howsure.fit(emptied(table, pl.col("row") < 20), method="conformal", **{role: "site"})


@pytest.mark.filterwarnings("default")
def test_every_medium_names_what_was_left_out_and_apply_repeats_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    emptied(sound(), pl.col("row") % 10 == 0).write_csv("past.csv")
    fit = run("fit", "past.csv", "-o", "r.json", "--markdown", "r.md", "--html", "r.html")
    assert fit.code == 0
    for text in (fit.out, *((tmp_path / f"r.{end}").read_text() for end in ("json", "md", "html"))):
        assert "Skipped 300 rows" in text
        assert "300 forecasts have no outcome" in text
    repeated = " ".join(run("apply", "r.json", "past.csv", "-o", "o.csv").err.split())
    assert "In the fit, 300 forecasts have no outcome" in repeated
    assert "refit with --where 'y is not null'" in repeated


def test_every_report_of_a_fit_shows_its_condition(tmp_path):
    outcome = np.random.default_rng(0).normal(size=400)
    table = {"y": outcome, "mean": 0 * outcome, "client": ["Acme", "Zenith"] * 200}
    repair = howsure.fit(table, where="client = 'Acme'", method="conformal")
    repair.to_html(page := tmp_path / "page.html")
    for report in (str(repair), repair.to_text(full=True), repair.to_markdown(), page.read_text()):
        assert "Acme" in report
