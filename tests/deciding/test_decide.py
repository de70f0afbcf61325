import json
import pickle
import re

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import howsure
from howsure import HowsureWarning, InputError
from tests.commands import run, run_json


def calls(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    prob = expit(3 * rng.normal(size=rows))
    return pl.DataFrame({"prob": prob, "outcome": (rng.random(rows) < prob) * 1})


@pytest.mark.parametrize(
    ("goal", "wrong"),
    [
        ({"max_error": 0.15}, lambda t: (1 - t) / 2),
        ({"min_precision": 0.85}, lambda t: (1 - t) / 2),
        ({"min_recall": 0.85}, lambda t: t**2),
    ],
)
def test_the_promise_holds_and_is_not_timid(goal, wrong):
    rng, errors = np.random.default_rng(0), []
    for _ in range(100):
        prob = rng.random(2000)
        rule = howsure.decide(prob=prob, outcome=(rng.random(2000) < prob) * 1, **goal)
        errors.append(wrong(rule.threshold) if rule.safe else 0)
    assert np.mean(np.array(errors) > 0.15) <= 0.1
    assert np.median(errors) > 0.11


def test_clusters_that_fail_whole_do_not_break_the_promise():
    rng, cluster, rules = np.random.default_rng(0), np.repeat(np.arange(30), 40), 0
    for _ in range(50):
        right = (rng.random(30) > 0.06)[cluster] * 1
        prob = rng.uniform(0.9, 1, 1200)
        rules += howsure.decide(prob=prob, outcome=right, cluster=cluster, max_error=0.05).safe
    assert rules <= 2


def test_copies_and_uneven_weights_are_less_evidence():
    sure = {"prob": np.full(200, 0.99), "outcome": np.ones(200), "max_error": 0.05}
    assert howsure.decide(**sure).safe
    assert howsure.decide(**sure, weight=np.full(200, 1e-3)).safe
    assert not howsure.decide(**sure, case=np.arange(200) // 10).safe
    assert not howsure.decide(**sure, weight=np.where(np.arange(200) < 5, 1000, 1)).safe


@pytest.mark.parametrize(("rows", "safe"), [(58, False), (59, True)])
def test_the_fewest_rows_are_those_of_the_exact_test(rows, safe):
    assert howsure.decide(prob=[1.0] * rows, outcome=[1] * rows, max_error=0.05).safe is safe


def test_a_low_probability_is_a_call_and_a_low_confidence_is_none():
    new = {"prob": [0.001, 0.999, 0.5, None]}
    one, two = (howsure.decide(calls(), max_error=0.05, either_side=e) for e in (False, True))
    assert one.act(**new).tolist() == [False, True, False, False]
    assert two.act(**new).tolist() == [True, True, False, False]
    assert howsure.decide(calls(), max_error=0.05).threshold == one.threshold
    assert "Only a high" in repr(one)
    assert "likelier side" in repr(two)


def test_the_printed_threshold_is_saved_and_applied(tmp_path):
    log, saved, out = (tmp_path / name for name in ("log.csv", "rule.json", "out.csv"))
    calls().write_csv(log)
    goal = "--max-error 0.05 --either-side"
    ran = run("decide", log, goal, "-o", saved, "--html", tmp_path / "rule.html")
    printed = float(re.search(r"is ([\d.]+) or more", ran.out)[1])
    assert printed == howsure.load(saved).threshold
    assert f"threshold {printed}" in (tmp_path / "rule.html").read_text()
    assert run("apply", saved, log, "-o", out).code == 0
    acted = pl.read_csv(out)
    assert (acted["act"] == (np.maximum(acted["prob"], 1 - acted["prob"]) >= printed)).all()
    (decision,) = run_json("decide", log, goal)["decisions"]
    assert decision["share"] == pytest.approx(acted["act"].mean())
    wrong = acted.filter("act").select((pl.col("prob") >= 0.5) != pl.col("outcome").cast(bool))
    assert decision["observed"] == pytest.approx(wrong.mean().item())
    assert run("apply", saved, log, "--level 0.9 -o", out).code == 2

    edited = json.loads(saved.read_text())
    edited["decisions"][0]["threshold"] = 0.5
    saved.write_text(json.dumps(edited, indent=1))
    with pytest.raises(InputError, match="damaged rule"):
        howsure.load(saved)


def test_without_a_safe_rule_only_the_reports_are_written(tmp_path):
    calls(300).write_csv(log := tmp_path / "log.csv")
    ran = run("decide", log, "--max-error 0.01 -o", tmp_path / "r", "--html", tmp_path / "p")
    assert ran.code == 3
    assert set(tmp_path.iterdir()) == {log, tmp_path / "p"}
    assert "No safe rule" in (tmp_path / "p").read_text()
    rule = howsure.decide(log, max_error=0.01)
    assert not rule.act(log).any()
    assert howsure.decide(log, max_error=rule.decisions[0].best).safe
    with pytest.raises(InputError, match="no rule to save"):
        rule.save(tmp_path / "r")


def test_new_and_small_groups_abstain(tmp_path):
    frame = calls(20_010).with_columns(site=pl.int_range(pl.len()) // 2000)
    with pytest.warns(HowsureWarning, match="'10'"):
        rule = howsure.decide(frame, by="site", max_error=0.1)
    assert rule.threshold["10"] is None
    rule.save(tmp_path / "rule.json")
    with pytest.warns(HowsureWarning) as notices:
        acts = howsure.load(tmp_path / "rule.json").act(prob=[1.0] * 3, by=[0, 10, 99])
    assert acts.tolist() == [True, False, False]
    assert len(notices) == 2
    frame.write_csv(log := tmp_path / "log.csv")
    ran = run("decide", log, "--by site --max-error 0.1 -o", tmp_path / "rule.json")
    assert len((ran.out + ran.err).splitlines()) <= 24


def test_each_model_has_its_own_threshold():
    wide = calls().with_columns(shy=0.5 + (pl.col("prob") - 0.5) / 2)
    rule = howsure.decide(wide, prob=["prob", "shy"], max_error=0.1)
    assert rule.threshold["shy"] < 0.75
    assert rule.apply(wide).columns[-2:] == ["act_prob", "act_shy"]
    long = wide.unpivot(index="outcome", variable_name="model", value_name="p")
    stacked = pickle.loads(pickle.dumps(howsure.decide(long, max_error=0.1)))
    assert (stacked.act(long) == rule.act(wide).T.ravel()).all()


@pytest.mark.parametrize(
    "roles",
    [
        {"mean": "m", "sd": "s"},
        {"mean": "m", "sd": "s", "df": 5},
        {"lower": "q0.1", "upper": "q0.9", "level": 0.8},
        {"quantiles": "q*"},
        {"members": "q*"},
        {"quantile_level": "at", "value": "value", "case": "id"},
    ],
)
def test_numbers_act_where_they_are_narrow(roles, tmp_path):
    rng = np.random.default_rng(0)
    sd = rng.uniform(0.1, 2, 2000)
    columns = {"y": sd * rng.normal(size=2000), "m": 0 * sd, "s": sd, "q0.1": -sd, "q0.9": sd}
    frame = pl.DataFrame(columns).with_row_index("id")
    if "value" in roles:
        frame = frame.unpivot(["q0.1", "q0.9"], index=["id", "y", "s"], variable_name="at")
        frame = frame.with_columns(pl.col("at").str.slice(1).cast(float))
    howsure.decide(frame, **roles, within=1, max_error=0.1).save(tmp_path / "rule.json")
    rule = howsure.load(tmp_path / "rule.json")
    acted, rest = frame.filter(rule.act(frame)), frame.filter(~rule.apply(frame)["act"])
    assert 0.7 < acted["s"].max() < rest["s"].min()
    assert (acted["y"].abs() > 1).mean() == pytest.approx(rule.decisions[0].observed)


@pytest.mark.parametrize(
    ("asked", "remedy"),
    [
        ({"prob": [1]}, "one of"),
        ({"prob": [1], "max_error": 0.1, "min_recall": 0.9}, "one of"),
        ({"prob": [1], "max_error": 5}, "between 0 and 1"),
        ({"prob": [1], "max_error": 0.1, "assurance": 0.05}, "between 0.5 and 1"),
        ({"prob": [1], "max_error": 0.1, "within": 1}, "for a forecast of a number"),
        ({"prob": [1], "min_recall": 0.1, "either_side": True}, "either_side"),
        ({"mean": [1], "max_error": 0.1, "within": 1}, "surer"),
        ({"mean": [1], "sd": [1], "max_error": 0.1}, "within"),
        ({"mean": [1], "sd": [1], "min_recall": 0.1}, "for an event"),
    ],
)
def test_bad_requests_are_refused(asked, remedy):
    with pytest.raises(InputError, match=remedy):
        howsure.decide(outcome=[1], **asked)


def test_cifar_acts_on_most_unseen_rows(shared):
    frame = pl.read_csv(shared / "data/cifar10_probs.csv")
    rule = howsure.decide(frame[::2], classes="p*", max_error=0.02)
    assert rule.act(frame[1::2]).mean() >= 0.78


def test_heavy_rows_with_no_event_yet_do_not_break_a_recall():
    rng, grid, broken = np.random.default_rng(0), np.linspace(0, 1, 10_001), 0
    events = grid * np.where(grid < 0.05, 50, 1)
    for _ in range(60):
        prob = rng.random(1000)
        given = {"prob": prob, "outcome": (rng.random(1000) < prob) * 1, "min_recall": 0.95}
        rule = howsure.decide(**given, weight=np.where(prob < 0.05, 50, 1))
        broken += rule.safe and events[grid >= rule.threshold].sum() < 0.95 * events.sum()
    assert broken <= 4
    thinned = howsure.decide(**given, weight=np.where(given["outcome"], 1, 50))
    assert thinned.threshold == pytest.approx(howsure.decide(**given).threshold, abs=0.02)


@pytest.mark.parametrize(
    ("stated", "scale"),
    [(0.9, {}), (90.0, {"percent": True}), (9.0, {"out_of": 10}), (1.1, {"odds": True})],
)
def test_a_threshold_is_said_to_be_a_probability_on_any_other_scale(stated, scale):
    rule = howsure.decide(prob=[stated] * 100, outcome=[1] * 100, max_error=0.05, **scale)
    assert ("runs from 0 to 1" in " ".join(repr(rule).split())) == bool(scale)
