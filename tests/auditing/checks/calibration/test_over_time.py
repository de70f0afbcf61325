"""Breaks, runs of misses, and the evidence that rows in time give."""

import numpy as np
import polars as pl
import pytest

import howsure
from benchmarks import scenarios
from tests.samples import codes


def days(count):
    return np.datetime64("2020-01-01") + np.arange(count)


def finding(report, code):
    return next(f for f in report.results[0].findings if f.code == code)


def test_a_break_is_dated_and_its_remedy_names_what_follows_it():
    errors = np.random.default_rng(0).normal(size=2000) * np.repeat([1, 4], [1800, 200])
    report = howsure.audit(**scenarios.as_band(errors), time=days(2000))
    found = finding(report, "changed-over-time")
    assert report.verdict == "fail"
    assert found.message.startswith(f"In the last 10% of its rows (from {days(2000)[1800]}), ")
    assert f"{np.mean(abs(errors[1800:]) < 1.645):.0%} of the time" in found.message
    assert "howsure monitor" in found.remedy
    assert "apply --adapt" in found.remedy
    assert "misses-cluster" not in codes(report.results[0])


def test_a_break_in_one_group_is_found_there():
    roles = scenarios.broken_lately(np.random.default_rng(0), 3000)
    sound = scenarios.timed(scenarios.as_band(np.random.default_rng(1).normal(size=3000)))
    both = {role: np.append(roles[role], sound[role]) for role in roles if role != "level"}
    report = howsure.audit(**both, level=0.9, by=np.repeat(["broken", "sound"], 3000))
    assert [r.verdict for r in report.results[1:]] == ["fail", "pass"]


def test_runs_of_misses_are_told_from_outcomes_that_overlap():
    random = np.random.default_rng(0)
    assert finding(howsure.audit(**scenarios.constant_var(random)), "misses-cluster")
    roles = scenarios.as_band(scenarios.overlapping_shocks(random, 6000, 10)) | {"time": days(6000)}
    verdicts = [howsure.audit(**roles, delay=delay).verdict for delay in (None, "10d", "1d")]
    assert verdicts == ["pass", "pass", "fail"]


def test_rows_of_one_time_are_not_each_others_past():
    roles = scenarios.clustered(np.random.default_rng(0), "interval", days=400, rows_per_day=50)
    assert "misses-cluster" not in codes(howsure.audit(**roles).results[0])


@pytest.mark.parametrize(
    ("more", "message"),
    [({"delay": "3d"}, "the rows have none"), ({"delay": 3, "time": days(9)}, "has no unit")],
)
def test_a_delay_must_suit_the_times(more, message):
    with pytest.raises(howsure.InputError, match=message):
        howsure.audit(**scenarios.as_band(np.arange(9.0)), **more)


def test_a_pass_says_what_it_did_not_check():
    roles = scenarios.as_band(np.random.default_rng(0).normal(size=5000))
    plain, timed = (
        " ".join(str(howsure.audit(**r)).split()) for r in (roles, scenarios.timed(roles))
    )
    assert "Not checked: far tails, change over time (no time=" in plain
    assert "over time" in timed.split("Checked:")[1].split("Not checked:")[0]


def test_a_model_that_came_late_is_cut_over_its_own_stretch():
    errors = np.random.default_rng(0).normal(size=2000)
    old = pl.DataFrame(scenarios.as_band(errors)).with_columns(
        model=pl.lit("old"), time=np.arange(2000) // 5
    )
    new = old.tail(200).with_columns(model=pl.lit("new"), lower=-0.6, upper=0.6)
    together = howsure.audit(pl.concat([old, new]), level=0.9).results[0]
    alone = howsure.audit(new, level=0.9).results[0]
    assert (together.model, together.verdict) == ("new", "fail")
    assert (together.units, together.findings[0].message) == (
        alone.units,
        alone.findings[0].message,
    )


@pytest.mark.parametrize(
    ("dates", "verdict", "expected"),
    [(4, "fail", ["overconfident"]), (2, "unsure", ["overconfident", "thin-evidence"])],
)
def test_a_gross_fault_fails_from_three_dates_and_is_reported_on_two(dates, verdict, expected):
    roles = scenarios.as_band(np.random.default_rng(0).normal(size=20_000), sd=0.2)
    report = howsure.audit(**roles, time=np.arange(20_000) * dates // 20_000)
    assert (report.verdict, codes(report.results[0])) == (verdict, expected)


def test_cases_that_recur_on_every_day_are_compared_as_cases():
    case, time = np.divmod(np.arange(200 * 10), 10)
    roles = scenarios.as_normal(np.random.default_rng(0).normal(size=200)[case])
    roles |= {"mean": {"a": roles["mean"], "b": roles["mean"] + 0.6}, "sd": np.ones((2000, 2))}
    timed, plain = (howsure.audit(**roles, case=case, time=t).comparisons[0] for t in (time, None))
    assert timed.real
    assert (timed.low, timed.high) == pytest.approx((plain.low, plain.high))


def test_a_rare_event_whose_forecasts_lately_lost_their_order():
    random, time = np.random.default_rng(0), np.arange(60_000)
    prob = np.where(random.random(60_000) < 0.1, 0.2, 0.01)
    outcome = random.random(60_000) < np.where(time < 54_000, prob, 0.029)
    report = howsure.audit(outcome=outcome, prob=prob, time=time)
    assert report.verdict == "fail"
    assert "likelier than usual" in finding(report, "changed-over-time").message
