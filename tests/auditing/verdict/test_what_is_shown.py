"""An `unsure` says what the rows do show, and what would settle it."""

import re

import numpy as np
import pytest

import howsure
from benchmarks import scenarios
from tests.samples import ROLES, sample


def words(report):
    return " ".join(report.to_text(full=True).split())


@pytest.mark.parametrize("kind", ROLES)
def test_shown_within_is_the_smallest_tolerance_that_passes(kind):
    table, roles = sample(kind, 300)
    report = howsure.audit(table, **roles)
    bound = report.results[0].shown_within
    assert report.verdict == "unsure"
    assert "shown right to within" in words(report)
    assert report.to_metrics()["shown_within"] == report.to_dict()["results"][0]["shown_within"]
    assert howsure.audit(table, **roles, tolerance=bound * 1.001).verdict == "pass"
    assert howsure.audit(table, **roles, tolerance=bound * 0.99).verdict == "unsure"


def test_shown_within_is_seldom_under_the_true_gap():
    random, prob = np.random.default_rng(0), np.full(400, 0.4)
    audits = (howsure.audit(outcome=random.random(400) < 0.46, prob=prob) for _ in range(200))
    assert np.mean([report.results[0].shown_within < 0.06 for report in audits]) <= 0.08


def test_a_gap_beyond_chance_and_not_shown_past_the_tolerance_leans():
    report = howsure.audit(outcome=np.arange(1000) < 450, prob=np.full(1000, 0.4))
    assert report.verdict == "unsure"
    assert "probably miscalibrated" in words(report)


def test_a_rare_event_is_held_to_three_tenths_of_its_stated_rate():
    def result(stated):
        return howsure.audit(
            outcome=np.arange(50_000) % 50 == 0, prob=np.full(50_000, stated)
        ).results[0]

    assert (result(0.02).verdict, result(0.02).tolerance) == ("pass", pytest.approx(0.006))
    assert result(0.013).verdict == "fail"


def test_a_rare_class_can_fail_and_need_not_be_shown_right():
    def verdict(true_share):
        random = np.random.default_rng(0)
        outcome = random.choice(3, 5000, p=[0.6, 0.4 - true_share, true_share])
        return howsure.audit(
            outcome=outcome, classes=np.tile([0.6, 0.399, 0.001], (5000, 1))
        ).verdict

    assert (verdict(0.001), verdict(0.01)) == ("pass", "fail")


def test_with_dates_it_asks_for_weeks_and_not_rows():
    roles = scenarios.clustered(np.random.default_rng(1), "interval", days=60, correlation=0.3)
    report = howsure.audit(**roles | {"time": np.datetime64("2024-01-01") + roles["time"]})
    message = report.results[0].findings[-1].message
    assert re.search(r"20 independent stretches of time\. About \d+ weeks", message)
    assert "rows" not in message


def test_it_says_where_a_delay_would_settle_it():
    day = np.repeat(np.arange(400), 20)
    outcome = np.random.default_rng(0).normal(size=8000) + 0.1 * np.sin(day / 40)
    roles = scenarios.as_normal(outcome) | {"time": day}
    report = howsure.audit(**roles)
    assert report.verdict == "unsure"
    assert "--delay 0 would settle it" in report.results[0].findings[-1].remedy
    assert howsure.audit(**roles, delay=0).verdict != "unsure"


@pytest.mark.parametrize("rows", [6, 20, 100])
def test_it_never_asks_for_a_hundred_times_the_rows(rows):
    for seed in range(5):
        needed = (
            howsure.audit(**scenarios.binary(np.random.default_rng(seed), rows))
            .results[0]
            .rows_needed
        )
        assert needed is None or needed < 100 * rows
