"""Outputs that are totalled together, in a stack, get the figures that each gets alone."""

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.auditing.passes import stacks

OUTPUTS = ["a", "b", "c", "d"]


def table(seed, fault=1.0, rows=3000):
    """The output `b` has gaps, `c` is rounded, and `d` is too narrow at high forecasts."""
    random = np.random.default_rng(seed)
    columns = {
        "time": random.integers(0, 20, rows),
        "shop": random.choice(["north", "south"], rows),
        "model": random.choice(["old", "new"], rows),
        "w": random.uniform(0.5, 2, rows),
    }
    for center, name in enumerate(OUTPUTS):
        mean = random.normal(5 * center, 1, rows)
        outcome = random.normal(mean, np.where(mean > 15.5, fault, 1))
        if name == "b":
            mean[random.random(rows) < 0.1] = outcome[random.random(rows) < 0.1] = np.nan
        columns[name] = outcome.round() if name == "c" else outcome
        columns |= {f"{name}_mean": mean, f"{name}_sd": np.ones(rows)}
    return pl.DataFrame(columns)


@pytest.mark.parametrize("roles", [{"model": ""}, {"by": "shop", "weight": "w"}])
def test_the_report_does_not_depend_on_the_stacks(roles, monkeypatch):
    def report():
        forecast = {"outcome": OUTPUTS, "mean": "{}_mean", "sd": "{}_sd"}
        log, reference = table(1, fault=3), table(0)
        return howsure.monitor(log, reference=reference, every=1, delay=0, **forecast, **roles)

    stacked = report()
    monkeypatch.setattr(stacks, "_MOST_ROWS", 1)
    alone = report()
    assert {alarm.output for alarm in stacked.alarms} == {"d"}
    assert stacked.to_text(full=True) == alone.to_text(full=True)
    for one, other in zip(stacked.results, alone.results, strict=True):
        np.testing.assert_allclose(one.pressure, other.pressure, atol=1e-9)
