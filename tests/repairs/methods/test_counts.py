"""Outcomes that often lie on a limit, as counts do on 0."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import howsure
from howsure import HowsureWarning
from tests.commands import run

pytestmark = pytest.mark.filterwarnings("ignore:The outcomes in")


def rare_counts(shape, seed):
    random = np.random.default_rng(seed)
    rate = 0.04 * np.exp(0.6 * random.normal(size=shape))
    return rate, random.poisson(rate).astype(float)


@pytest.mark.parametrize("method", ["auto", "conformal", "smooth"])
def test_intervals_of_rare_counts_hold_0_and_so_do_the_saved_ones(method, tmp_path):
    (rate, counts), (new, _) = rare_counts(2000, 0), rare_counts(5000, 1)
    repair = howsure.fit(outcome=counts, mean=rate, method=method)
    repair.save(tmp_path / "repair.json")
    loaded = howsure.load(tmp_path / "repair.json")
    for options in ({}, {"level": 0.5}, {"side": "lower"}):
        lower = repair.intervals(mean=new, **options)[1]
        assert np.mean(lower > 0) < 0.003
        assert_array_equal(loaded.intervals(mean=new, **options)[1], lower)
    assert json.loads((tmp_path / "repair.json").read_text())["format"] == 3


def test_quiet_rows_reach_0_without_widening_the_busy_ones():
    def counts(rows, seed):
        random = np.random.default_rng(seed)
        rate = random.choice([0.5, 10, 20, 40], rows, p=[0.1, 0.3, 0.3, 0.3])
        rate *= random.uniform(0.8, 1.2, rows)
        spread = np.where(rate < 1, 0.3, 1) * np.sqrt(rate)
        return random.poisson(rate), {"mean": rate, "sd": spread}

    (outcome, past), (later, new) = counts(4000, 0), counts(8000, 1)
    repair = howsure.fit(outcome=outcome, method="conformal", **past)
    _, lower, upper = repair.intervals(level=0.5, **new)
    assert np.mean(lower[new["mean"] < 0.6] == 0) > 0.95
    assert np.mean((lower <= later) & (later <= upper)) < 0.58
    table = repair.apply(pl.DataFrame(new), level=0.5)
    assert_array_equal(table["outcome_lower"], lower)


def test_intervals_reach_a_ceiling_that_most_outcomes_lie_on():
    (rate, faults), (new, _) = rare_counts(2000, 0), rare_counts(5000, 1)
    repair = howsure.fit(outcome=10 - faults, mean=10 - rate, ceiling=10, method="conformal")
    assert np.mean(repair.intervals(mean=10 - new)[2] < 10) < 0.003


def test_joint_bands_of_rare_counts_hold_0():
    (rate, counts), (new, _) = rare_counts((2000, 2), 0), rare_counts((5000, 2), 1)
    repair = howsure.fit(outcome=counts, mean=rate, method="conformal", joint=True, level=0.8)
    assert np.mean(repair.intervals(mean=new)[1] > 0) < 0.003


def test_features_give_mostly_zero_counts_no_wild_tails(tmp_path):
    def visits(rows, seed):
        random = np.random.default_rng(seed)
        features = random.normal(size=(rows, 2))
        mean = np.where(features[:, 0] > 0.3, 1.5, 0.04)
        counts = random.negative_binomial(1.5, 1.5 / (1.5 + mean))
        return counts, {"mean": mean, "features": features}

    (counts, past), (outcome, new) = visits(2500, 0), visits(3000, 1)
    repair = howsure.fit(outcome=counts, method="boosted", **past)
    far = repair.quantiles(levels=[0.99, 0.999], **new)
    assert far.max() < 2 * counts.max()
    assert np.mean(outcome <= far[:, 0]) == pytest.approx(0.99, abs=0.008)
    assert repair.sample(n=30, seed=0, **new).mean() == pytest.approx(outcome.mean(), rel=0.3)
    assert np.mean(repair.intervals(**new)[1] > 0) < 0.005
    repair.save(tmp_path / "repair.json")
    loaded = howsure.load(tmp_path / "repair.json")
    assert_array_equal(loaded.quantiles(levels=[0.99, 0.999], **new), far)


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
def test_counts_get_a_floor_of_zero_for_each_output(tmp_path):
    random = np.random.default_rng(0)
    rate = random.uniform(0.2, 4, 500)
    outcomes = {"count": 0, "change": -1, "total": 50}
    table = pl.DataFrame(
        {name: random.poisson(rate) + shift for name, shift in outcomes.items()}
        | {f"{name}_mean": rate + shift for name, shift in outcomes.items()}
    )
    roles = {"outcome": list(outcomes), "mean": "{}_mean"}
    new = dict.fromkeys(table.columns[3:], (0.0,))
    with pytest.warns(HowsureWarning, match="in 'count' reach down to 0"):
        repair = howsure.fit(table, **roles)
    assert np.sign(repair.intervals(pl.DataFrame(new))[1][0]).tolist() == [0, -1, -1]
    assert (
        howsure.fit(table, floor={"count": -0.5}, **roles).intervals(table)[1][:, 0].min() == -0.5
    )
    table.write_csv(tmp_path / "t.csv")
    ran = run(
        "fit",
        tmp_path / "t.csv",
        "--outcome count --mean count_mean --floor=-inf -o",
        tmp_path / "r.json",
    )
    assert (ran.code, ran.err) == (0, "")
    assert howsure.load(tmp_path / "r.json").intervals(table)[1].min() < 0


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
def test_amounts_that_only_come_near_zero_get_the_floor_too():
    outcome = np.random.default_rng(0).exponential(3, 300)
    with pytest.warns(HowsureWarning, match="0 is taken as the floor"):
        assert howsure.fit(outcome=outcome, mean=np.full(300, 3)).intervals(mean=[1])[1] == 0
