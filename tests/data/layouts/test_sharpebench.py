"""SharpeBench's units, windows, bars and versions."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import howsure
from tests.commands import run, run_suggested


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_ledger(name, agent, sd_ratio=1.0, lead=None):
    ledger = {"schema_version": "sharpe.forecast-evidence.v1", "identity": {"agent_id": agent}}
    ledger |= {"contracts": [], "revisions": [], "resolutions": []}
    for at, error in enumerate(np.random.default_rng(0).normal(size=400)):
        unit, mean, sd = ("usd", 5000, 50) if at % 2 else ("return", 0, 0.01)
        contract = {"contract_id": str(at), "kind": "normal", "unit": unit, "resolves_at": at}
        contract |= {"instrument": "ES", "target": "close"}
        text = json.dumps(contract, sort_keys=True, separators=(",", ":"))
        claim = {"claim_id": str(at), "contract_sha256": hashlib.sha256(text.encode()).hexdigest()}
        submitted = {} if lead is None else {"submitted_at": at - lead}
        ledger["contracts"].append(contract)
        ledger["revisions"].append(
            claim
            | {"ordinal": 0, "status": "eligible", "prediction": [mean, sd * sd_ratio]}
            | submitted
        )
        ledger["resolutions"].append(claim | {"status": "resolved", "outcome": mean + sd * error})
    Path(name).write_text(json.dumps(ledger))


def seeded_runs(traded_bars, windows=12, seeds=3):
    """The seeds of a window agree at every bar, and each trades at some of its 100."""
    random, runs = np.random.default_rng(0), []
    for _ in range(windows):
        prob, returns = random.beta(0.7, 0.7, 99), random.normal(size=100)
        won = random.random(99) < prob
        for _ in range(seeds):
            bars = np.sort(random.choice(99, traded_bars, replace=False))
            stated = {"confidences": prob[bars].tolist(), "outcomes": won[bars].tolist()}
            runs.append(stated | {"returns": (returns + random.normal(0, 0.3, 100)).tolist()})
    return runs


def write_submissions(name, **runs):
    Path(name).write_text(json.dumps([{"agent_id": a, "runs": r} for a, r in runs.items()]))


@pytest.mark.parametrize(("lead", "delay"), [(30, "30"), (None, None)])
def test_a_ledgers_delay_runs_from_submission_to_resolution(lead, delay):
    write_ledger("a.json", "a", lead=lead)
    assert howsure.audit("a.json").to_dict()["delay"] == delay


def test_claims_in_different_units_are_scored_apart():
    write_ledger("a.json", "a")
    write_ledger("b.json", "b", sd_ratio=0.4)
    report = howsure.audit(["a.json", "b.json"])
    scores = [r.metrics.get("crps") for r in report.results if r.model == "a"]
    assert scores[0] is None
    expected = np.array([0.01, 50]) / np.sqrt(np.pi)
    assert sorted(score.value for score in scores[1:]) == pytest.approx(expected, rel=0.15)
    assert all(comparison.group for comparison in report.comparisons)
    assert "crps" in howsure.audit("a.json", where="unit = 'usd'").results[0].metrics
    run_suggested(run("audit b.json"), "fit")
    run_suggested(run("apply repair.json b.json -o out.csv"), "audit")


@pytest.mark.parametrize(("traded_bars", "paired"), [(99, True), (40, False)])
def test_seeds_are_paired_only_where_they_trade_at_every_bar(traded_bars, paired):
    write_submissions("s.json", a=seeded_runs(traded_bars))
    result = howsure.audit("s.json", seeds=3).results[0]
    assert ("epistemic" in result.metrics) == paired
    assert "replicates-disagree" not in [finding.code for finding in result.findings]


def test_the_seeds_of_a_window_are_one_cluster_unasked():
    write_submissions("s.json", a=seeded_runs(40))
    unasked, counted = (howsure.audit("s.json", seeds=seeds) for seeds in (None, 3))
    assert unasked.to_metrics() == counted.to_metrics()


def test_a_model_in_the_path_tells_versions_of_an_agent_apart():
    runs = seeded_runs(40, seeds=1)
    write_submissions("v0.json", a=[{}])
    write_submissions("v1.json", a=runs)
    write_submissions("v2.json", a=runs[:6])
    report = howsure.audit("{model}.json")
    assert [(r.model, r.rows) for r in report.results] == [("v1", 480), ("v2", 240)]
    write_submissions("v2.json", a=runs[:6], b=runs[:3])
    rows = [r.rows for r in howsure.audit("{model}.json").results if r.group and r.model == "v2"]
    assert rows == [240, 120]


def scaled(runs, factor):
    return [run | {"returns": [factor * value for value in run["returns"]]} for run in runs]


def test_the_latest_window_of_returns_is_set_against_the_earlier_ones():
    runs = seeded_runs(40, seeds=1)
    write_submissions("s.json", steady=runs, wild=[*runs[:-1], *scaled(runs[-1:], 3)])
    steady, wild = howsure.audit("s.json").results
    earlier = np.concatenate([run["returns"] for run in runs[:-1]])
    expected = howsure.distributional_uncertainty(runs[-1]["returns"], earlier)
    assert steady.metrics["distributional"].value == pytest.approx(expected)
    assert (steady.response, wild.response) == (None, "outside")
    assert howsure.audit("s.json", where="run < 12").results[1].response is None


def test_an_agent_is_set_against_its_own_returns_in_the_reference():
    runs = seeded_runs(40)
    write_submissions("then.json", a=runs[:24], b=scaled(runs[:24], 3))
    write_submissions("now.json", a=scaled(runs[24:], 3), b=scaled(runs[24:], 3))
    report = howsure.audit("now.json", reference="then.json")
    assert [result.response for result in report.results] == ["outside", None]
    returns = np.random.default_rng(0).normal(0, 3, 1000)
    for reference in (returns, {"returns": returns}):
        result = howsure.audit("now.json", reference=reference).results[0]
        assert result.metrics["distributional"].value < 0.15
