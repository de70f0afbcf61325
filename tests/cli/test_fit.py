import numpy as np
import polars as pl
import pytest

import howsure
from tests.commands import run
from tests.repairs.cases import table, two_outputs


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table("normal").rename({"center": "mean", "spread": "sd"}).write_csv("old.csv")


def test_it_says_what_it_chose_what_that_means_and_how_it_did():
    ran = run("fit old.csv -o r.json --full")
    assert (ran.code, ran.err) == (0, "")
    lines = ran.out.splitlines()
    assert lines[0].startswith("Repaired: the CRPS falls")
    assert lines[1].endswith(" AFTER REPAIR  Roles: --outcome y --mean mean --sd sd")
    method, meaning = ran.out.split("\n\n")[1].splitlines()[:2]
    assert method.startswith("Repair: smooth, from 600 rows.")
    assert "too low. The spread was 2 times too small." in meaning
    for wanted in ("On 600 unseen rows", "coverage, 90%", "Contest", "howsure apply r.json"):
        assert wanted in ran.out
    assert max(map(len, lines)) <= 80
    assert howsure.load("r.json").to_text(full=True) in ran.out


def test_notices_go_to_standard_error_once():
    ran = run("fit old.csv -o r.json --level 0.9999")
    assert "9,999 rows are needed" in " ".join(ran.err.split())
    assert "needed" not in ran.out


def test_names_stay_text_within_80_columns():
    names = ["\x1b[31m[bold]東京" * 9, "<script>"]
    pl.concat(table("binary").with_columns(model=pl.lit(n)) for n in names).write_csv("old.csv")
    ran = run("fit old.csv -o r.json")
    assert "\x1b" not in ran.out
    assert "<script>" in ran.out
    assert max(map(len, ran.out.splitlines())) <= 80


def test_limits_are_for_all_outputs_or_for_named_ones():
    two_outputs().write_csv("old.csv")
    roles = "--outcome u --outcome v --mean {}_mean"
    assert run(f"fit old.csv -o r.json {roles} --floor -1e5 --ceiling u=50").code == 0
    assert howsure.load("r.json").fitted.limits == ((-1e5, 50), (-1e5, float("inf")))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o old.csv", "would be overwritten"),
        ("-o -", "saved to a file"),
        ("-o no/such/r.json", "Cannot write"),
        ("-o r.json --method platt", "no method 'platt'"),
        ("-o r.json --floor zero", "Give a number"),
        ("-o r.json --floor 0 --floor 1", "once for each outcome"),
        ("-o r.json --floor 12", "below --floor 12"),
    ],
)
def test_bad_input_exits_with_2_and_loses_nothing(flags, message, tmp_path):
    (tmp_path / "r.json").write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    ran = run("fit old.csv", flags)
    assert (ran.code, ran.out) == (2, "")
    assert message in ran.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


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
    errors = np.random.default_rng(0).normal(size=600)
    errors[267:400] *= 1.35  # these rows set the threshold that the latest rows are judged by
    roles = {"mean": np.zeros(600), "time": np.arange(600), "method": "regression"}
    metrics = howsure.fit(outcome=errors, **roles, cross_fit=False).to_metrics()
    assert metrics["latest_coverage_low"] > 0.9
    assert not metrics["failed"]
