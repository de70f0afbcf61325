"""The 5% chance of a false alarm is for the whole log, however many series it has."""

import numpy as np
import polars as pl
import pytest

import howsure


def days_of(misses):
    """A 90% interval on 100 rows a day, with so many misses each day, half on each side."""
    row = np.arange(100)
    outcome = 2.0 * (row < np.asarray(misses)[:, None]) * (-1) ** row
    day = np.repeat(np.arange(len(misses)), 100)
    return pl.DataFrame({"time": day, "y": outcome.ravel(), "lower": -1.0, "upper": 1.0})


def last_pressure(role, copies):
    """The CUSUM over its threshold, for one of several copies of a series that slips a little."""
    healthy = np.random.default_rng(0).binomial(100, 0.1, 60)
    labels = pl.DataFrame({"copy": range(copies)})
    reference, log = (days_of(m).join(labels, how="cross") for m in (healthy, [10] * 9 + [18] * 2))
    report = howsure.monitor(log, reference=reference, every=1, level=0.9, **{role: "copy"})
    return report.to_frame()["pressure"][-1]


def test_each_group_has_an_equal_share_of_half_the_risk():
    """The whole log takes the other half. So one of k groups gets what one of 2k models does."""
    few, many = last_pressure("by", 2), last_pressure("by", 8)
    assert 0 < many < few < 1
    assert few == pytest.approx(last_pressure("model", 4))
    assert many == pytest.approx(last_pressure("model", 16))
