"""The headline of a fit, its exit code and its metrics give one verdict."""

import numpy as np
import polars as pl

import howsure
from tests.commands import run
from tests.repairs.cases import table


def test_a_repair_that_fails_its_audit_by_covering_too_much_exits_with_1(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    time = np.arange(3000)
    outcome = np.random.default_rng(0).normal(0, np.where(time < 2000, 1, 0.2))
    pl.DataFrame({"y": outcome, "time": time}).with_columns(mean=0, sd=1).write_csv("past.csv")
    ran = run("fit past.csv --method conformal --level 0.8 -o r.json")
    assert ran.out.startswith("FAIL AFTER REPAIR")
    assert ran.code == 1
    assert howsure.load("r.json").to_metrics()["failed"] == 1


def test_a_sound_repair_does_not_fail_because_its_trial_drew_a_high_threshold():
    repair = howsure.fit(table("normal"), mean="center", sd="spread")
    metrics = repair.to_metrics()
    assert metrics["after_coverage_low"] > 0.93
    assert repair.to_text().startswith("UNSURE AFTER REPAIR")
    assert not metrics["failed"]
