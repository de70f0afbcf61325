"""A repair's report gives the figures that its verdict rests on, and says whose they are."""

import re

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtri

import howsure
from tests.render.reports import fails_only_lately

pytestmark = pytest.mark.filterwarnings("ignore::howsure.errors.HowsureWarning")


def words(report):
    return " ".join(str(report).split())


def test_a_failure_on_the_latest_rows_has_their_gap_and_not_that_of_all():
    repair = fails_only_lately()
    figures, text = repair.to_metrics(), words(repair)
    assert figures["after_calibration_gap"] < figures["latest_calibration_gap"] / 2
    assert "fails on the latest rows" in text
    gap = re.search(r"calibration gap, latest rows \S+ (\S+)", text)
    assert float(gap[1]) == pytest.approx(figures["latest_calibration_gap"], abs=0.005)
    assert "Repaired:" not in text


def test_a_loaded_repair_still_gives_the_finding_that_failed_it(tmp_path):
    fails_only_lately().save(tmp_path / "repair.json")
    text = words(howsure.load(tmp_path / "repair.json"))
    assert "* changed-over-time: In the last 30% of its rows" in text


def test_a_gain_that_could_be_chance_is_not_claimed():
    outcome = np.random.default_rng(0).normal(size=100)
    repair = howsure.fit(outcome=outcome, mean=outcome * 0, sd=outcome * 0 + 0.65)
    (trial,) = repair.story.trials
    assert trial.gain.share.low < 0 < trial.gain.share.value
    assert words(repair).startswith("Repaired, but no gain in score is shown: the CRPS falls")


def test_values_at_risk_have_their_breaches_and_no_coverage():
    outcome = np.random.default_rng(0).normal(size=2000)
    stated = {level: 0.7 * ndtri(level) for level in (0.01, 0.05)}
    table = pl.DataFrame({"y": outcome} | {f"q{level}": q for level, q in stated.items()})
    text = words(howsure.fit(table, outcome="y", quantiles="q*"))
    for level, quantile in stated.items():
        due = f" \\({2000 * level:.1f} due\\)"
        before, after = re.search(rf"below {level:.0%} (\d+){due} (\d+){due}", text).groups()
        assert int(before) == np.count_nonzero(outcome < quantile)
        assert int(after) == pytest.approx(2000 * level, rel=0.3)
    assert "coverage at" not in text


def test_gains_are_given_by_model_and_the_worst_comes_first():
    random = np.random.default_rng(0)
    prob = random.uniform(0.05, 0.95, 2000)
    bold = prob**3 / (prob**3 + (1 - prob) ** 3)
    table = pl.DataFrame({"y": random.random(2000) < prob, "apt": prob, "bold": bold})
    text = str(howsure.fit(table, outcome="y", prob=["apt", "bold"]))
    assert re.search(r"from \d\d% for bold to 0% for apt\.", words(text))
    assert re.findall(r"^  (apt|bold) ", text, re.MULTILINE) == ["bold", "apt"]
