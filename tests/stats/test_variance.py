"""Intervals against brute force."""

import numpy as np
import pytest
from scipy import stats

import howsure
from howsure.stats.bins import PROBABILITY_EDGES as EDGES
from howsure.stats.bins import PROBABILITY_RANGES, probability_bin


def crps_interval(roles):
    metric = howsure.audit(**roles).results[0].metrics["crps"]
    return metric.value, (metric.high - metric.low) / 2


def scored(random, hardness):
    roles = {"outcome": random.normal(0, hardness), "mean": hardness * 0, "sd": hardness}
    return roles, howsure.scores.crps_normal(roles["mean"], roles["sd"], roles["outcome"])


def variance_of_mean(score, unit):
    sums = np.bincount(unit, score - score.mean())
    return (sums**2).sum() * len(sums) / (len(sums) - 1) / len(score) ** 2


def test_independent_rows_give_the_student_interval():
    roles, score = scored(np.random.default_rng(0), np.ones(30))
    expected = score.mean(), stats.t.ppf(0.975, 29) * stats.sem(score)
    assert crps_interval(roles) == pytest.approx(expected)


def test_clusters_give_the_student_interval_of_their_means():
    random, cluster = np.random.default_rng(0), np.arange(400) % 10
    roles, score = scored(random, np.exp(random.normal(size=10))[cluster])
    means = np.bincount(cluster, score) / 40
    expected = score.mean(), stats.t.ppf(0.975, 9) * stats.sem(means)
    assert crps_interval(roles | {"cluster": cluster}) == pytest.approx(expected)


@pytest.mark.parametrize("role", ["cluster", "case"])
def test_clusters_crossed_with_time_take_the_two_way_variance(role):
    random = np.random.default_rng(0)
    station, day = np.divmod(np.arange(600), 20)
    hardness = np.exp(random.normal(size=30)[station] / 2 + day % 2)
    roles, score = scored(random, hardness)
    parts = [variance_of_mean(score, unit) for unit in (station, day, np.arange(600))]
    margin = stats.t.ppf(0.975, 19) * np.sqrt(parts[0] + parts[1] - parts[2])
    assert crps_interval(roles | {role: station, "time": day})[1] == pytest.approx(margin)


def test_one_dominant_cluster_is_little_evidence():
    random = np.random.default_rng(0)
    cluster = np.concatenate([np.zeros(5000, int), np.arange(1, 51)])
    outcome = np.where(cluster == 0, 1.0, 0.0) + random.normal(0, 0.7, 5050)
    report = howsure.audit(outcome=outcome, mean=outcome * 0, sd=np.ones(5050), cluster=cluster)
    assert report.verdict == "unsure"


def test_a_drift_costs_few_stretches_and_none_where_the_delay_is_known():
    random, time = np.random.default_rng(0), np.arange(4000)
    roles = {"mean": np.zeros(4000), "sd": np.ones(4000), "time": time}
    noise = random.normal(size=4000)
    calm = howsure.audit(outcome=noise, **roles).results[0]
    slow = howsure.audit(outcome=noise + np.sin(time / 700), **roles).results[0]
    assert (calm.units, calm.effective_rows) == (20, 4000)
    assert slow.units >= 5
    assert slow.effective_rows < 100
    assert (
        howsure.audit(outcome=noise + np.sin(time / 700), **roles, delay=1).results[0].units == 20
    )


def test_each_group_is_cut_over_its_own_stretch_of_time():
    roles, _ = scored(np.random.default_rng(0), np.ones(5000))
    report = howsure.audit(**roles, time=np.arange(5000), by=np.arange(5000) // 500)
    assert np.median([result.units for result in report.results]) == 20


def test_the_gap_is_the_largest_over_ranges():
    random = np.random.default_rng(0)
    prob, outcome = random.random(500) ** 2, random.random(500) < 0.3
    inside = (prob[:, None] >= EDGES[PROBABILITY_RANGES.start]) & (
        prob[:, None] < EDGES[PROBABILITY_RANGES.stop]
    )
    expected = np.abs((outcome - prob) @ inside).max() / 500
    result = howsure.audit(outcome=outcome, prob=prob).results[0]
    assert result.metrics["calibration_gap"].value == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_probability_on_an_edge_joins_the_more_confident_bin(dtype):
    bins = probability_bin(EDGES.astype(dtype).astype(np.float64))
    assert bins.tolist() == [0, *range(10 - 1), 10, *range(11, 20), 19]
