"""Quick seeded versions of the simulations in benchmarks/verdicts.py, and the verdict's rules."""

import numpy as np
import pytest
from scipy import stats

import howsure
from benchmarks import scenarios
from benchmarks.verdicts import TRIALS
from tests.samples import codes

RUNS = 25


@pytest.mark.parametrize("trial", TRIALS, ids=lambda trial: f"{trial.name}, {trial.event}")
def test_simulation(trial):
    count = round(trial.rate(RUNS, seed=1) * RUNS)
    assert stats.binom.ppf(0.05, RUNS, trial.least) <= count
    assert count <= stats.binom.ppf(0.95, RUNS, trial.most)


def test_ignoring_the_units_would_raise_false_alarms():
    random = np.random.default_rng(0)
    runs = [scenarios.clustered(random, "binary") | {"time": None} for _ in range(20)]
    assert sum("biased" in codes(howsure.audit(**roles).results[0]) for roles in runs) > 8


def test_a_rare_event_that_did_not_occur_is_no_fail():
    result = howsure.audit(outcome=np.zeros(200), prob=np.full(200, 0.005)).results[0]
    assert (result.verdict, codes(result)) == ("unsure", ["thin-evidence"])
    assert result.metrics["brier"].high > 0.005


def test_a_perfect_handful_is_not_a_pass():
    outcome = [0, 1] * 4
    assert howsure.audit(outcome=outcome, prob=outcome).verdict == "unsure"


def test_a_small_fault_that_is_shown_gets_its_finding_and_still_passes():
    roles = scenarios.normal(np.random.default_rng(0), 200_000, stated=0.97)
    report = howsure.audit(**roles)
    assert (report.verdict, codes(report.results[0])) == ("pass", ["overconfident"])
    assert howsure.audit(**roles, tolerance=0.005).verdict == "fail"


def test_a_plain_bias_is_not_called_overconfidence():
    random = np.random.default_rng(0)
    truth = random.uniform(0.1, 0.8, 20_000)
    result = howsure.audit(outcome=random.random(20_000) < truth, prob=truth + 0.1).results[0]
    assert (result.verdict, codes(result)) == ("fail", ["biased"])


def test_rare_events_are_checked_within_the_lowest_tenth():
    random = np.random.default_rng(0)
    stated = random.choice([0.005, 0.055], 100_000)
    result = howsure.audit(outcome=random.random(100_000) < 0.03, prob=stated).results[0]
    assert result.verdict == "fail"
    assert "overconfident" in codes(result)


def test_the_rows_that_unsure_asks_for_would_settle_it():
    random = np.random.default_rng(0)
    needed = howsure.audit(**scenarios.binary(random, 300)).results[0].rows_needed
    verdicts = [howsure.audit(**scenarios.binary(random, needed)).verdict for _ in range(20)]
    fewer = [howsure.audit(**scenarios.binary(random, needed // 4)).verdict for _ in range(20)]
    assert verdicts.count("pass") >= 16
    assert fewer.count("pass") <= 4


def test_a_calibrated_forecaster_without_skill_is_told_so_first():
    outcome = np.random.default_rng(0).random(20_000) < 0.5
    report = howsure.audit(outcome=outcome, prob=np.full(20_000, 0.5))
    assert (report.verdict, codes(report.results[0])) == ("pass", ["no-skill"])
    assert "no skill" in str(report).splitlines()[1] + " " + str(report).splitlines()[2]


def test_a_failing_group_fails_the_audit_and_an_unsure_one_does_not():
    random = np.random.default_rng(0)
    roles = scenarios.normal(random, 40_000)
    by = np.where(np.arange(40_000) < 300, "small", "large")
    report = howsure.audit(**roles, by=by)
    assert [r.verdict for r in report.results] == ["pass", "pass", "unsure"]
    assert report.verdict == "pass"
    roles["sd"][:300] *= 0.6
    report = howsure.audit(**roles, by=by)
    assert [r.verdict for r in report.results] == ["pass", "pass", "fail"]
    assert report.verdict == "fail"
