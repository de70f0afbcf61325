"""Quick versions of benchmarks/monitor.py."""

import numpy as np
import pytest

import howsure
from benchmarks.monitor import HEALTHY, World, delays, false_alarms, flights_coverage, late_misses


@pytest.mark.parametrize(
    "name",
    [
        "90% interval",
        "probability",
        "days correlated at 0.5",
        "rows correlated at 0.2, and days at 0.9",
        "99% quantile, rows correlated at 0.3",
    ],
)
def test_false_alarms_are_rare(name):
    assert false_alarms(HEALTHY[name], runs=20) <= 0.1


def test_a_reference_is_short_for_swings_that_last():
    def notes(world):
        rng = np.random.default_rng(0)
        report = world.watch(rng, world.log(rng, 20))
        return "short" in report.reference_faults, "too short for swings" in " ".join(report.notes)

    assert notes(HEALTHY["the same, probability"]) == (True, True)
    assert notes(World("binary")) == (False, False)


@pytest.mark.parametrize(("base_logit", "multiple"), [(0, 0.06), (-5, 0.3)])
def test_an_event_has_the_tolerance_of_an_audit(base_logit, multiple):
    world, rng = World("binary", base_logit=base_logit), np.random.default_rng(0)
    log = world.log(rng, 20)
    (timeline,) = world.watch(rng, log).results
    assert timeline.tolerance == pytest.approx(multiple * log["prob"].mean(), rel=0.05)


@pytest.mark.parametrize(
    ("kind", "in_reference", "verdict"),
    [("interval", "huge", "pass"), ("interval", "", "fail"), ("normal", "huge", "fail")],
)
def test_huge_misses_of_an_interval_count_only_if_they_are_new(kind, in_reference, verdict):
    world, rng = World(kind), np.random.default_rng(0)
    reference, log = world.log(rng, 90, in_reference), world.log(rng, 100, "huge")
    report = howsure.monitor(log, reference=reference, every="1d", **world.roles)
    assert report.verdict == verdict
    assert {alarm.direction for alarm in report.alarms} <= {"far misses"}


@pytest.mark.parametrize("healthy", [50, 1000])
def test_a_fall_to_80_percent_is_caught_within_a_week(healthy):
    assert np.median(delays(World(), "wider", 9, healthy, days=15)) <= 7


@pytest.mark.parametrize("fault", ["bold", "biased"])
def test_faulty_probabilities_are_caught(fault):
    assert delays(World("binary"), fault, 7).max() <= 60


def test_late_misses():
    assert late_misses(5) == (0, 25, 0)


def test_adaptive_intervals_on_the_flights(shared):
    path = shared / "data/flights.csv"
    assert min(flights_coverage(path)[1]) < 0.86
    overall, months = flights_coverage(path, adapt=True, delay="1d")
    assert 0.89 <= overall <= 0.91
    assert min(months) >= 0.87
    assert min(flights_coverage(path, adapt=True, delay="30d")[1]) >= 0.82
