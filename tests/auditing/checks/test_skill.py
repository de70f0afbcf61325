"""Forecasts with no skill: reversed, pure noise, or useful once repaired."""

import numpy as np
import polars as pl
import pytest

import howsure
from tests.samples import codes, sample


@pytest.fixture
def saved(tmp_path):
    def save(table):
        pl.DataFrame(table).write_csv(tmp_path / "t.csv")
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize("rarity", [1, 30])
def test_reversed_probabilities_are_called_reversed(rarity, saved):
    random = np.random.default_rng(0)
    prob = random.random(6000) / rarity
    path = saved({"y": 1 * (random.random(6000) < prob), "p": 1 - prob})
    (finding,) = howsure.audit(path).results[0].findings
    skill = howsure.audit(path, positive=0).results[0].metrics["skill"].value
    assert finding.code == "reversed"
    assert "--positive 0" in finding.remedy
    assert f"{skill:.2f}" in finding.message


def test_swapped_classes_are_called_reversed():
    table = sample("binary", 2000)[0].select("y", p_0="p", p_1=1 - pl.col("p"))
    assert codes(howsure.audit(table, classes="p_*").results[0]) == ["reversed"]


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_neither_reversed_nor_worth_a_repair(seed):
    random = np.random.default_rng(seed)
    events = howsure.audit(outcome=random.integers(0, 2, 2000), prob=random.random(2000))
    numbers = howsure.audit(
        outcome=random.normal(size=2000), mean=random.normal(size=2000), sd=np.ones(2000)
    )
    for report in (events, numbers):
        findings = {finding.code: finding for finding in report.results[0].findings}
        assert "reversed" not in findings
        assert "use the constant forecast" in findings["no-skill"].remedy


@pytest.mark.parametrize(
    ("kind", "sureness"), [("binary", 12), ("multiclass", 30), ("normal", 0.08)]
)
def test_a_forecast_that_a_repair_would_make_useful_is_not_discarded(kind, sureness):
    table, roles = sample(kind, 2000, sureness=sureness)
    findings = {f.code: f for f in howsure.audit(table, **roles).results[0].findings}
    assert findings["no-skill"].remedy.startswith("Repair it")
    assert findings["no-skill"].command
