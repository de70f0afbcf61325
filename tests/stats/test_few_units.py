"""Intervals that rest on a few blocks of time or clusters, against their formulas."""

import numpy as np
import pytest
from scipy import fft, stats

import howsure


@pytest.mark.parametrize(
    ("swing", "delay", "overlap"),
    [
        pytest.param(np.tile([1, -1], 10), None, 0, id="alternating"),
        pytest.param(np.linspace(-2, 2, 20), None, 3, id="trend"),
        pytest.param(np.tile([1, -1], 10), 1, 0, id="known by the next day"),
        pytest.param(np.tile([1, -1], 10), 2, 2, id="known in two days"),
        pytest.param(np.tile([1, -1], 10), 5, 5, id="known in five days"),
    ],
)
def test_a_mean_over_time_rests_on_the_cosines_slower_than_the_overlap(swing, delay, overlap):
    """With no overlap, that is the Student interval of the block means."""
    random = np.random.default_rng(0)
    day = np.repeat(np.arange(20), 200)
    width = 10 + 0.3 * swing[day] + random.uniform(-0.2, 0.2, len(day))
    width += 0.3 * np.cos(np.pi * (day + 0.5) / 10) * bool(delay)
    # The same outcomes every day, so that only the width can show an overlap.
    outcome = width * np.tile(np.linspace(-0.55, 0.55, 200), 20)

    roles = {"lower": -width / 2, "upper": width / 2, "level": 0.9, "time": day, "delay": delay}
    metric = howsure.audit(outcome=outcome, **roles).results[0].metrics["width"]

    cosines = min(19, 20 // max(overlap, 1))
    slowest = fft.dct(width.reshape(20, -1).mean(axis=1), norm="ortho")[1 : cosines + 1]
    error = np.sqrt(np.mean(slowest**2) / 20 * (1.3 if overlap else 1))
    expected = stats.t.interval(0.95, cosines, width.mean(), error)
    assert (metric.low, metric.high) == pytest.approx(expected)


@pytest.mark.parametrize("clusters", [6, 12])
def test_a_tail_fails_by_the_korn_graubard_bound(clusters):
    """The Clopper-Pearson bound on rows × (z / t)², where t has clusters − 1 degrees of freedom.

    The breaches are spread evenly over the clusters, so the design effect is 1.
    """
    rows = np.arange(3000)
    discount = (stats.norm.ppf(0.025) / stats.t.ppf(0.025, clusters - 1)) ** 2

    def fails(breaches):
        report = howsure.audit(
            outcome=np.where(rows < breaches, -1.0, 1.0),
            quantiles={0.01: np.zeros(len(rows))},
            cluster=rows % clusters,
        )
        return report.verdict == "fail"

    def fewest_to_fail(discount):
        breaches = np.arange(1, 100)
        bound = stats.beta.ppf(0.025, breaches * discount, (len(rows) - breaches) * discount + 1)
        return breaches[bound > 1.3 * 0.01][0]

    assert fewest_to_fail(discount) > fewest_to_fail(1.0)
    assert fails(fewest_to_fail(discount))
    assert not fails(fewest_to_fail(discount) - 1)
