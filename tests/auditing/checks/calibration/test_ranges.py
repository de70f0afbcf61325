"""Forecasts that are right on average, and wrong in a range of their own values."""

import re

import numpy as np
import pytest

import howsure
from benchmarks import scenarios
from tests.samples import codes


def told(roles, code="wrong-in-range", **more):
    result = howsure.audit(**roles, **more).results[0]
    return result, next(f.message for f in result.findings if f.code == code)


def test_the_message_gives_the_place_and_the_rate_there():
    roles = scenarios.one_width(np.random.default_rng(0), 20_000)
    result, message = told(roles)
    found = re.fullmatch(
        r"Where it predicts over ([\d,]+), its 90% interval holds the outcome (\d+)% of the time "
        r"\(\d+ to \d+%\)\.",
        message,
    )
    there = (roles["lower"] + roles["upper"]) / 2 > float(found[1].replace(",", ""))
    covered = (roles["lower"] <= roles["outcome"]) & (roles["outcome"] <= roles["upper"])
    assert covered[there].mean() == pytest.approx(int(found[2]) / 100, abs=0.015)
    assert result.verdict == "fail"
    assert result.metrics["calibration_gap"].value < 0.001


@pytest.mark.parametrize("unit", [1e-6, -1, 1e9])
def test_units_and_one_wild_forecast_hide_nothing(unit):
    roles = scenarios.backwards(np.random.default_rng(1))
    roles["mean"][0] = 1e7
    scaled = {
        role: values * (abs(unit) if role == "sd" else unit) for role, values in roles.items()
    }
    assert told(scaled)[0].verdict == "fail"


def test_a_reversed_sign_is_called_so():
    result = howsure.audit(**scenarios.backwards(np.random.default_rng(0))).results[0]
    assert codes(result)[0] == "reversed"
    assert "no-skill" not in codes(result)


def test_an_interval_of_everything_or_nothing():
    random = np.random.default_rng(0)
    roles = scenarios.as_band(random.normal(size=2000), sd=1e3 * (random.random(2000) < 0.9))
    result, message = told(roles)
    assert result.verdict == "fail"
    assert "wide, its 90% interval holds the outcome 0% of the time" in message


def test_a_fault_of_every_row_is_not_put_down_to_a_range():
    result = howsure.audit(**scenarios.normal(np.random.default_rng(0), 50_000, 0.7)).results[0]
    assert result.verdict == "fail"
    assert "wrong-in-range" not in codes(result)


def test_a_right_pair_of_members_is_not_picked_apart_by_its_own_spread():
    roles = scenarios.ensemble(np.random.default_rng(0), 50_000, members=2)
    assert howsure.audit(**roles).verdict == "pass"


def test_copies_of_a_case_are_no_evidence_of_a_bad_range():
    roles = scenarios.copied(scenarios.normal(np.random.default_rng(0), 300), 40)
    assert "wrong-in-range" not in codes(howsure.audit(**roles).results[0])
    assert told(roles | {"case": None, "replicate": None})


def test_rounding_excuses_no_interval_that_misses_its_counts():
    outcome = np.random.default_rng(0).poisson(1.5, 5000)
    roles = {"lower": np.full(5000, 0.4), "upper": np.full(5000, 3.6), "level": 0.9}
    assert howsure.audit(outcome=outcome, **roles).verdict == "fail"


def test_a_rounded_zero_is_no_certainty_but_has_its_limit():
    def findings(misses):
        prob = np.repeat([0, 0.01, 0.5], 1000)
        outcome = np.concatenate([np.arange(1000) < count for count in (misses, 10, 500)])
        return codes(howsure.audit(outcome=outcome, prob=prob).results[0])

    assert "certain-and-wrong" not in findings(3)
    assert "certain-and-wrong" in findings(30)


def test_a_range_of_few_values_is_cut_between_them():
    sd = np.tile([1.0, 1, 1, 2], 2000)
    outcome = np.random.default_rng(0).normal(0, np.where(sd > 1, 4, 0.8))
    _, message = told({"outcome": outcome, "mean": sd * 0, "sd": sd})
    assert message.startswith("Where its standard deviation is over 1.5, ")
