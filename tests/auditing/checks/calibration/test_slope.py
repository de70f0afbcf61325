"""The calibration slope and intercept, and observed over expected."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special

import howsure
from howsure.tables import batches

NAMES = ("calibration_slope", "calibration_intercept", "observed_over_expected")


def simulated(rows, seed=0, sd=2.0, slope=0.6, groups=2):
    random = np.random.default_rng(seed)
    x = random.normal(-0.5, sd, rows)
    return pl.DataFrame(
        {
            "p": special.expit(x),
            "y": random.uniform(size=rows) < special.expit(slope * (x + 0.5)),
            "w": random.integers(1, 4, rows),
            "g": np.arange(rows) % groups,
        }
    )


def by_root_finding(table, weighted=False):
    x, y = special.logit(table["p"].to_numpy()), table["y"].to_numpy()
    weights = table["w"].to_numpy() if weighted else np.ones(len(y))
    design = np.array([np.ones(len(x)), (x - x.mean()) / x.std()])
    both = optimize.fsolve(lambda b: design @ (weights * (y - special.expit(b @ design))), [0, 0])
    intercept = optimize.brentq(lambda a: weights @ (y - special.expit(a + x)), -20, 20)
    return both[1] / x.std(), intercept, weights @ y / (weights @ special.expit(x))


def figures(result):
    return [result.metrics[name].value for name in NAMES]


@pytest.mark.parametrize(("sd", "slope"), [(2, 0.6), (0.02, 40), (8, 0.1), (1, -1)])
@pytest.mark.parametrize("weight", [None, "w"])
def test_they_are_the_maximum_likelihood_estimates(sd, slope, weight):
    table = simulated(2000, sd=sd, slope=slope)
    result = howsure.audit(table, weight=weight).results[0]
    assert figures(result) == pytest.approx(by_root_finding(table, bool(weight)), rel=1e-6)


def test_in_many_groups_and_over_batches(monkeypatch):
    table = simulated(40_000, groups=800)
    monkeypatch.setattr(batches, "BATCH_ROWS", 15_000)
    for result in howsure.audit(table, by="g").results[1::40]:
        rows = table.filter(pl.col("g") == int(result.group["g"]))
        assert figures(result) == pytest.approx(by_root_finding(rows), abs=1e-5)


def test_copies_of_a_cluster_add_no_evidence():
    table = simulated(400).with_row_index("id")
    once = howsure.audit(table).results[0].metrics
    copied = howsure.audit(pl.concat([table] * 9), cluster="id").results[0].metrics
    for name in NAMES:
        width = once[name].high - once[name].low
        assert copied[name].high - copied[name].low == pytest.approx(width, rel=0.1)


@pytest.mark.parametrize(
    ("prob", "outcome", "given"),
    [
        ([0.1, 0.2, 0.7, 0.8], [0, 0, 1, 1], NAMES[1:]),
        ([0.1, 0.5, 0.5, 0.8], [0, 0, 1, 1], NAMES[1:]),
        ([0.3, 0.3, 0.3, 0.3], [0, 1, 0, 1], NAMES[1:]),
        ([0.1, 0.2, 0.7, 0.8], [0, 0, 0, 0], NAMES[2:]),
        ([0.0, 0.0, 0.0, 0.0], [0, 1, 0, 0], ()),
    ],
)
def test_a_figure_that_is_not_finite_is_not_given(prob, outcome, given):
    metrics = howsure.audit(prob=prob, outcome=outcome).results[0].metrics
    assert tuple(name for name in NAMES if name in metrics) == given


def test_only_a_certainty_that_missed_gets_a_note():
    table = simulated(500).select("p", "y")
    right, wrong = (pl.DataFrame({"p": [0.0, 1.0], "y": [y, not y]}) for y in (False, True))
    reports = [howsure.audit(pl.concat([table, certain])) for certain in (right, wrong)]
    for report in reports:
        assert figures(report.results[0])[:2] == pytest.approx(by_root_finding(table)[:2])
    assert not any("slope" in note for note in reports[0].notes)
    assert any("leave out 2 forecasts" in note for note in reports[1].notes)


@pytest.mark.parametrize("mirrored", [False, True])
def test_risks_of_a_rare_event_that_are_too_extreme_are_overconfident(mirrored):
    random = np.random.default_rng(0)
    score = random.normal(size=3000)
    outcome, prob = (
        random.random(3000) < special.expit(score - 3.6),
        special.expit(1.8 * score - 4.4),
    )
    if mirrored:
        outcome, prob = ~outcome, 1 - prob
    codes = {f.code for f in howsure.audit(prob=prob, outcome=outcome).results[0].findings}
    assert "overconfident" in codes
    assert "underconfident" not in codes
