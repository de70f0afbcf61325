"""PIT values, which are their own outcome and have no score."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import howsure
from howsure.forecasts.pit import Pit
from tests.commands import run
from tests.samples import assert_same, codes, sample


def pits(rows=5000, seed=0, sureness=1.0):
    return sample("pit", rows, seed, sureness)[0]["y"].to_numpy().copy()


def test_it_is_judged_as_the_forecast_that_it_came_from():
    table, roles = sample("normal", 3000, sureness=1.3)
    whole = howsure.audit(table, level=0.83, **roles)
    report = howsure.audit(pit=stats.norm(table["mu"], table["sd"]).cdf(table["y"]), level=0.83)
    assert (report.verdict, report.level) == ("fail", 0.83)
    for name, metric in report.results[0].metrics.items():
        assert vars(metric) == pytest.approx(vars(whole.results[0].metrics[name]), abs=1e-4)


def test_outcome_columns_are_not_read():
    table = pl.DataFrame({"u": pits()}).with_columns(y=None, label=pl.lit("rain"))
    expected = howsure.audit(pit=pits())
    assert_same(howsure.audit(table, pit="u"), expected)
    assert_same(howsure.audit(table, pit="u", outcome="y"), expected)
    assert_same(howsure.audit(pit=pits(), outcome=np.full(5000, np.nan)), expected)


def test_a_missing_value_awaits_its_outcome():
    values = pits()
    values[4000:] = np.nan
    (pending,) = howsure.audit(pit=values, time=np.arange(5000) // 50).results
    assert (pending.verdict, pending.rows) == ("pass", 4000)
    (gaps,) = howsure.audit(pit=values, time=np.arange(5000) % 100).results
    assert (gaps.verdict, gaps.rows, codes(gaps)) == ("unsure", 4000, ["missing-outcomes"])


@pytest.mark.parametrize("precision", [np.float64, np.float32])
def test_two_decimals_are_no_fault(precision):
    values = ((np.arange(200_000) + 0.5) / 200_000).round(2).astype(precision)
    (result,) = howsure.audit(pit=np.random.default_rng(0).permutation(values)).results
    assert (result.verdict, codes(result)) == ("pass", [])
    assert result.metrics["coverage"].value == pytest.approx(0.9)


def test_a_known_step_spreads_each_value_over_its_cell():
    values = ((np.arange(1000) + 0.5) / 1000).round(1)
    for claim, share, _ in Pit(values).shares(values, 0.1):
        assert share.mean() == pytest.approx(claim.stated)


@pytest.mark.parametrize("decimals", [1, 2, 3, 16])
def test_far_misses_are_expected_only_of_rounding(decimals):
    def counts(values):
        far = Pit(values).far_misses(values, np.ones(len(values)))
        return far.missed.sum(), far.chance.sum()

    values = pits(50_000).round(decimals)
    missed, expected = counts(values)
    assert missed <= expected
    values[: int(3 * expected) + 3] = 1
    missed, expected = counts(values)
    assert missed > 3 * expected


def test_forecasters_are_judged_apart_and_not_ranked(tmp_path):
    wide = pl.DataFrame({"case": np.arange(5000), "a": pits(), "b": pits(sureness=2)})
    long = wide.unpivot(index="case", variable_name="model", value_name="u")
    report = howsure.audit(long, pit="u")
    assert_same(howsure.audit(wide, pit=["a", "b"]), report)
    assert_same(howsure.audit(pit={"a": wide["a"], "b": wide["b"]}), report)
    assert [result.verdict for result in report.results] == ["pass", "fail"]
    assert (report.comparisons, len(report.notes)) == ((), 1)
    assert report.to_frame()["coverage"][1] < 0.7
    assert "pit: b" in report.plot()
    report.to_html(tmp_path / "page.html")
    assert "howsure.fit" not in str(report) + (tmp_path / "page.html").read_text()


def test_runs_that_differ_are_not_copies():
    runs = {"pit": pits(), "case": np.arange(5000) // 2, "replicate": np.arange(5000) % 2}
    assert codes(howsure.audit(**runs).results[0]) == []


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("audit t.csv --pit percentile", "'percentile' holds 37 in line 3"),
        ("audit t.csv --pit u --mean percentile", "is not a forecast"),
        ("audit t.csv --pit empty", "outcome in 'empty'"),
        ("fit t.csv --pit u -o r.json", "no forecast to repair"),
    ],
)
def test_refusals(command, told, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("u,percentile,empty\n0.5,1,\n0.2,37,\n")
    ran = run(command)
    assert (ran.code, told in ran.err) == (2, True), ran.err


@pytest.mark.parametrize("regime", [{}, {"regime": pits(seed=2)}])
@pytest.mark.parametrize("as_table", [False, True])
def test_the_monitor_finds_a_change(regime, as_table):
    def alarm(values):
        log, reference = {"pit": values} | regime, {"pit": pits(seed=1)} | regime
        if not (regime or as_table):
            reference = reference["pit"]
        if as_table:
            log = {role: role for role in log} | {"data": pl.DataFrame(log)}
        return howsure.monitor(reference=reference, every=100, **log).alarm

    assert alarm(pits()) is None
    assert alarm(np.r_[pits(3000), pits(2000, sureness=1.5)]).direction == "under-coverage"
