"""Intervals that rest on a few blocks of time or clusters, against their formulas."""

import numpy as np
import pytest
from scipy import stats

import howsure


@pytest.mark.parametrize(
    ("swing", "merges"),
    [
        pytest.param(np.tile([1, -1], 10), 0, id="alternating"),
        pytest.param(np.repeat([1, -1, 1, -1, 1], 4), 1, id="runs of four blocks"),
        pytest.param(np.linspace(-2, 2, 20), 2, id="trend"),
    ],
)
def test_each_merge_of_blocks_adds_30_percent_to_the_variance(swing, merges):
    """A mean over time gets the Student interval of its block means, widened for each merge."""
    random = np.random.default_rng(0)
    day = np.repeat(np.arange(20), 200)
    width = 10 + 0.3 * swing[day] + random.uniform(-2, 2, len(day))
    # The same outcomes every day, so that only the width can make the blocks merge.
    outcome = width * np.tile(np.linspace(-0.55, 0.55, 200), 20)

    report = howsure.audit(outcome=outcome, lower=-width / 2, upper=width / 2, level=0.9, time=day)

    block_means = width.reshape(20 // 2**merges, -1).mean(axis=1)
    error = stats.sem(block_means) * np.sqrt(1 + 0.3 * merges)
    expected = stats.t.interval(0.95, len(block_means) - 1, width.mean(), error)
    metric = report.results[0].metrics["width"]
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
