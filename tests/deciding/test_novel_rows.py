import json
import warnings

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import howsure
from howsure import HowsureWarning, InputError

AIMS = {
    "error": {"max_error": 0.2},
    "sides": {"max_error": 0.2, "each_side": True},
    "recall": {"min_recall": 0.8},
    "costs": {"costs": {"miss": 4, "false_alarm": 4, "review": 1}},
    "within": {"max_error": 0.2, "within": 2, "outcome": "amount", "mean": "prob", "sd": "spread"},
}


def customers(rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    prob, spread = expit(3 * rng.normal(size=rows)), rng.uniform(0.5, 2, rows)
    return pl.DataFrame(
        {
            "prob": prob,
            "outcome": (rng.random(rows) < prob) * 1,
            "spread": spread,
            "amount": rng.normal(prob, spread),
            "x": rng.normal(size=rows),
            "city": rng.choice(["Lisbon", "Nairobi"], rows),
        }
    )


def test_a_repair_and_a_rule_for_another_output_agree_on_novelty():
    past, fresh = customers(), customers(500, seed=1)
    repair = howsure.fit(past, features=["x", "city"], method="none")
    rule = howsure.decide(past.reverse(), features=["x", "city"], **AIMS["within"])
    assert rule.apply(fresh)["novelty_p"].to_numpy() == pytest.approx(repair.novelty(fresh))
    assert rule.novelty(fresh["x", "city"]) == pytest.approx(repair.novelty(fresh))
    with pytest.raises(InputError, match="has none"):
        howsure.decide(past, **AIMS["error"]).novelty(fresh)


@pytest.mark.parametrize("changed", [["x"], ["x", "spread"]])
def test_features_that_only_follow_a_changed_one_are_not_named(changed):
    def related(rows, seed):
        noise = np.random.default_rng(seed + 10).normal(0, 0.1, (2, rows))
        x = pl.col("x")
        return customers(rows, seed).with_columns(twice=2 * x + noise[0], minus=-x + noise[1])

    features = ["x", "twice", "minus", "spread"]
    rule = howsure.decide(related(2000, 0), features=features, **AIMS["error"])
    with pytest.warns(HowsureWarning, match="chiefly in") as caught:
        rule.act(related(300, 1).with_columns(pl.col(changed) + 30))
    notice = str(caught[0].message)
    assert [name for name in features if repr(name) in notice] == changed


@pytest.mark.parametrize("aim", AIMS.values(), ids=AIMS)
def test_a_saved_rule_never_acts_on_a_novel_row(aim, tmp_path):
    howsure.decide(customers(), features=["x", "city"], **aim).save(path := tmp_path / "rule.json")
    rule, fresh = howsure.load(path), customers(500, seed=1)
    assert json.loads(path.read_text())["format"] == 3
    assert "Lisbon" not in path.read_text()

    decided = rule.apply(fresh)
    assert not decided.filter(pl.col("novelty_p") <= 0.01)["act"].any()
    assert decided["act"].sum() > 0.9 * howsure.decide(customers(), **aim).act(fresh).sum()
    for name, value in (("x", 30.0), ("city", "Oslo")):
        with pytest.warns(HowsureWarning, match=f"500 novel rows .* chiefly in '{name}'"):
            assert not rule.act(fresh.with_columns(pl.lit(value).alias(name))).any()
    with pytest.raises(InputError, match="feature 'x'"):
        rule.act(fresh.drop("x"))


def test_novel_events_count_as_missed():
    """The events are the rows with unusual features, as frauds may be."""
    table = customers(6000).with_columns(outcome=(pl.int_range(pl.len()) % 100 == 0) * 1)
    rng = np.random.default_rng(0)
    unusual = rng.normal(size=(6000, 30)) * np.where(table["outcome"], 4, 1)[:, None]
    arrays = {"prob": table["outcome"] * 0.8 + 0.1, "outcome": table["outcome"], "min_recall": 0.9}
    assert howsure.decide(**arrays).safe
    rule = howsure.decide(**arrays, features=unusual)
    assert not rule.safe
    assert rule.to_dict()["decisions"][0]["novel"] >= 50


def test_past_rows_are_novel_as_often_as_new_ones():
    rng, past, new = np.random.default_rng(0), [], []
    sure = {"prob": np.full(1000, 0.9), "outcome": np.ones(1000), "max_error": 0.1}
    for _ in range(4):
        rule = howsure.decide(**sure, features=rng.normal(size=(1000, 20)))
        past.append(rule.decisions[0].share)
        new.append(rule.act(prob=np.full(5000, 0.9), features=rng.normal(size=(5000, 20))).mean())
    assert np.mean(past) == pytest.approx(0.99, abs=0.001)
    assert np.mean(new) == pytest.approx(0.99, abs=0.006)


def test_errors_in_novel_rows_do_not_count():
    x = np.random.default_rng(0).normal(size=4000)
    x[:16] = np.geomspace(10, 1e4, 16) * np.resize([1, -1], 16)
    arrays = {"prob": np.full(4000, 0.9), "outcome": np.arange(4000) >= 16, "max_error": 0.005}
    assert not howsure.decide(**arrays).safe
    assert howsure.decide(**arrays, features=x).safe


def test_an_edited_test_of_novelty_is_refused(tmp_path):
    howsure.decide(customers(), features="x", max_error=0.2).save(path := tmp_path / "rule.json")
    saved = json.loads(path.read_text())
    saved["familiar"]["scores"]["scores"][-1] += 1
    path.write_text(json.dumps(saved))
    with pytest.raises(InputError, match="damaged"):
        howsure.load(path)


@pytest.mark.parametrize("rows", [1, 2, 5])
@pytest.mark.parametrize("aim", ["error", "costs"])
def test_a_few_rows_give_no_rule(rows, aim):
    assert not howsure.decide(customers(rows), features=["x", "city"], **AIMS[aim]).safe


def test_an_estimate_leaves_out_the_rows_that_the_rule_does():
    rule = howsure.decide(customers(), features=["x", "city"], max_error=0.2)
    new = customers(seed=1).drop("outcome")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HowsureWarning)
        report = howsure.estimate(new, reference=customers(seed=2), rule=rule)
    assert report.results[0].metrics["rule_error"].high < 0.25
    with pytest.raises(InputError, match="features"):
        howsure.estimate(new, reference=customers(), rule=rule, features="x")
    with pytest.raises(InputError, match="one promise"):
        howsure.estimate(
            new, reference=customers(), rule=howsure.decide(customers(), **AIMS["costs"])
        )


def test_a_rule_for_soundings_abstains_over_unseen_geology(shared):
    past, field = (shared / "data" / "field" / f"{name}.parquet" for name in ("synthetic", "field"))
    aim = {"outcome": "z2407", "members": "z2407_m*", "within": 0.3, "max_error": 0.1}
    kind = pl.read_parquet(field)["kind"].to_numpy()
    without = howsure.decide(past, **aim).act(field)
    with pytest.warns(HowsureWarning, match="novel rows"):
        acts = howsure.decide(past, **aim, features=["a??", "p??"]).act(field)
    assert acts[kind == "conductor"].sum() <= 3 < without[kind == "conductor"].sum()
    assert acts[kind == "like"].sum() >= 0.85 * without[kind == "like"].sum()


@pytest.mark.filterwarnings("ignore:The rule abstains")
@pytest.mark.parametrize("rows", range(430, 490, 10))
def test_with_weights_no_row_with_a_p_value_under_one_percent_acts(rows):
    random = np.random.default_rng(0)
    past = {"outcome": np.ones(rows), "prob": random.uniform(0.9, 1, rows)}
    past["outcome"][:3] = 0
    weight, feature = random.uniform(0.2, 3, rows), random.normal(size=rows)
    rule = howsure.decide(**past, weight=weight, features={"x": feature}, max_error=0.1)
    new = rule.apply(prob=np.full(4000, 0.999), features={"x": np.linspace(-4, 4, 4000)})
    novel = np.asarray(new["novelty_p"]) <= max(0.01, min(new["novelty_p"]))
    assert np.asarray(new["act"])[~novel].any()
    assert not np.asarray(new["act"])[novel].any()
