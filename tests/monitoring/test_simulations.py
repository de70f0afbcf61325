"""Quick versions of benchmarks/monitor.py."""

import numpy as np
import pytest

from benchmarks.monitor import HEALTHY, World, delays, false_alarms, flights_coverage, late_misses


@pytest.mark.parametrize(
    "name",
    [
        "90% interval",
        "probability",
        "days correlated at 0.5",
        "99% quantile, rows correlated at 0.3",
    ],
)
def test_false_alarms_are_rare(name):
    assert false_alarms(HEALTHY[name], runs=20) <= 0.1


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
