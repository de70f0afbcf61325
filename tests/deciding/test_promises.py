"""A rule acts only as it was tested, and stands only where nothing left out could overturn it."""

import json
import re
import shlex

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import InputError
from tests.commands import run, run_json

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
GOALS = [{"max_error": 0.1}, {"min_precision": 0.9}, {"min_recall": 0.9}]


def answers(rows=3000, seed=1):
    rng = np.random.default_rng(seed)
    prob = rng.beta(0.5, 0.5, rows)
    return prob, 1.0 * (rng.random(rows) < prob), rng


def words(text):
    return " ".join(str(text).split())


def test_no_name_of_a_column_decides_the_reading():
    prob, right, _ = answers()
    rules, areas = [], set()
    for outcome, score in (("correct", "confidence"), ("ok", "score"), ("hit", "p")):
        table, roles = {outcome: right, score: prob}, {"outcome": outcome, "prob": score}
        rules.append(howsure.decide(table, **roles, max_error=0.1))
        areas.add(howsure.audit(table, **roles).results[0].metrics["aurc"].value)
    assert len({rule.threshold for rule in rules}) == len(areas) == 1
    assert right[rules[0].act(prob=prob)].mean() > 0.9


def test_either_side_is_offered_only_where_it_acts_on_more_rows():
    prob, right, rng = answers()
    given = {"prob": prob, "outcome": right, "max_error": 0.1}
    share = howsure.decide(**given, either_side=True).decisions[0].share
    assert f"either_side=True to act on {share:.0%}" in words(howsure.decide(**given))
    assert "either_side" not in words(howsure.decide(**given, either_side=False))
    given["outcome"] = np.where(prob < 0.5, rng.random(3000) < 0.5, right)
    assert "either_side" not in words(howsure.decide(**given))


@pytest.mark.parametrize("empty", [None, "", "NA"])
def test_a_row_without_a_prediction_never_acts(empty, tmp_path):
    prob, right, rng = answers()
    declined = (right == 0) & (rng.random(3000) < 0.7)
    said = [empty if no else "a" if ok else "b" for no, ok in zip(declined, right, strict=True)]
    table = pl.DataFrame({"label": "a", "said": said, "p": prob})
    howsure.decide(table, prediction="said", max_error=0.1).save(path := tmp_path / "rule.json")
    assert json.loads(path.read_text())["format"] == 3
    rule = howsure.load(path)
    for acts in (rule.act(table), rule.apply(table)["act"], rule.act(prob=prob, prediction=said)):
        assert not np.array(acts)[declined].any()
        assert right[np.array(acts)].mean() > 0.9
    with pytest.raises(InputError, match="'said'"):
        rule.act(table.drop("said"))


def test_a_model_that_always_predicts_needs_only_its_confidence():
    prob, right, _ = answers()
    given = {"outcome": ["a"] * 3000, "prediction": np.where(right, "a", "b"), "prob": prob}
    rule = howsure.decide(**given, max_error=0.1)
    assert rule.act(prob=[0.99, 0.1]).tolist() == [True, False]
    assert rule.act(prob=[0.99, 0.99], prediction=["a", None]).tolist() == [True, False]


@pytest.mark.parametrize("goal", [*GOALS, {"max_error": 0.1, "either_side": True}])
@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_tied_rows_act_alike_in_either_precision(goal, decimals):
    prob, right, _ = answers(6000)
    double = prob.round(decimals)
    single = double.astype(np.float32)
    for stored in (double, single, np.where(np.arange(6000) % 2, double, single)):
        rule = howsure.decide(prob=stored, outcome=right, **goal)
        assert rule.safe
        assert rule.threshold not in double
        assert (rule.act(prob=double) == rule.act(prob=single)).all()


def test_tied_spreads_act_alike_in_either_precision():
    rng = np.random.default_rng(0)
    sd, mean = rng.choice([0, 0.1, 0.3, 4], 2000), np.zeros(2000)
    outcome = sd * rng.normal(size=2000)
    rule = howsure.decide(outcome=outcome, mean=mean, sd=sd, within=1, max_error=0.05)
    assert (rule.act(mean=mean, sd=sd.astype(np.float32)) == (sd < 1)).all()


def test_yes_calls_and_no_calls_are_shown_apart():
    prob, event, rng = answers()
    given = {"max_error": 0.1, "either_side": True}
    rule = howsure.decide(prob=prob, outcome=event, **given)
    yes, (decision,) = rule.act(prob=prob) & (prob >= 0.5), rule.to_dict()["decisions"]
    assert decision["yes_calls"] == pytest.approx(
        {"rows": yes.sum(), "error": 1 - event[yes].mean()}
    )
    assert f"{decision['no_calls']['rows']:,} 'no' calls" in words(rule)
    rare = {"prob": np.full(3000, 0.03), "outcome": rng.random(3000) < 0.03} | given
    assert "catches no event" in words(howsure.decide(**rare))
    assert "no calls" in words(howsure.decide(**rare, by=np.arange(3000) % 2))


@pytest.mark.parametrize("role", ["cluster", "time"])
@pytest.mark.parametrize("goal", GOALS)
def test_a_promise_needs_30_clusters_or_time_stamps(role, goal):
    prob, right, _ = answers()
    few, enough = (
        howsure.decide(prob=prob, outcome=right, **{role: np.arange(3000) % count}, **goal)
        for count in (29, 30)
    )
    assert (few.safe, enough.safe) == (False, True)
    assert "only 29" in words(few)


def test_the_rows_acted_on_must_span_the_clusters():
    cluster, rng = np.arange(4000) % 40, np.random.default_rng(0)
    prob = np.where(cluster < 15, 0.99, 0.5)
    right = rng.random(4000) < prob
    assert not howsure.decide(prob=prob, outcome=right, cluster=cluster, max_error=0.1).safe


@pytest.mark.parametrize("seed", range(8))
def test_the_latest_rows_refute_a_promise(seed):
    rng, time = np.random.default_rng(seed), np.arange(3000)
    right = rng.random(3000) > np.where(time < 2500, 0.005, 0.35)
    given = {"prob": rng.uniform(0.9, 1, 3000), "outcome": right, "max_error": 0.2}
    rule = howsure.decide(**given, time=time)
    assert not rule.safe
    assert "latest rows refute" in words(rule)
    assert howsure.decide(**given | {"outcome": rng.permutation(right)}, time=time).safe


def test_the_latest_events_refute_a_recall():
    prob, event, rng = answers()
    prob[-150:] = rng.permutation(prob[-150:])
    rule = howsure.decide(prob=prob, outcome=event, time=np.arange(3000), min_recall=0.9)
    assert not rule.safe
    assert rule.to_dict()["decisions"][0]["recent_change"]["observed"] < 0.8


@pytest.mark.parametrize("goal", GOALS[:2])
def test_a_reversed_score_is_called_so(goal):
    prob, right, rng = answers()
    assert "looks reversed" in words(howsure.decide(prob=1 - prob, outcome=right, **goal))
    assert "reversed" not in words(howsure.decide(prob=rng.random(3000), outcome=right, **goal))


def test_outcomes_of_flagged_rows_alone_promise_no_recall():
    prob, event, _ = answers()
    rule = howsure.decide(prob=prob, outcome=np.where(prob > 0.5, event, np.nan), min_recall=0.95)
    assert not rule.safe
    assert "depends on the forecast" in words(rule)


@pytest.mark.parametrize("role", ["outcome", "time", "cluster", "weight"])
def test_errors_cannot_hide_behind_empty_cells(role):
    prob, right, rng = answers()
    values = {"outcome": right, "weight": np.ones(3000)}.get(role, rng.permutation(3000))
    given = {"prob": prob, "outcome": right, role: np.where(right == 0, np.nan, values)}
    rule = howsure.decide(**given, max_error=0.1)
    assert rule.to_dict()["decisions"][0]["decisive"]
    assert (1 - right[rule.act(prob=prob)]).sum() <= 0.1 * rule.act(prob=prob).sum()


def test_no_rule_stands_where_most_errors_lack_their_outcome():
    prob, right, rng = answers()
    checked = np.where((right == 0) & (rng.random(3000) < 0.9), np.nan, right)
    rule = howsure.decide(prob=prob, outcome=checked, max_error=0.05)
    assert not rule.safe
    assert "could overturn the rule" in words(rule)


def test_a_few_errors_without_an_outcome_only_raise_the_threshold():
    prob, right, rng = answers()
    checked = np.where((right == 0) & (rng.random(3000) < 0.3), np.nan, right)
    rule = howsure.decide(prob=prob, outcome=checked, max_error=0.1)
    assert rule.safe
    assert rule.to_dict()["decisions"][0]["decisive"]
    assert 1 - right[rule.act(prob=prob)].mean() <= 0.1


def test_an_event_without_a_forecast_is_a_missed_one():
    prob, event, rng = answers()
    gappy = np.where(rng.random(3000) < 0.2, np.nan, prob)
    assert not howsure.decide(prob=gappy, outcome=event, min_recall=0.9).safe
    assert howsure.decide(prob=gappy, outcome=event, min_precision=0.9).safe
    both = {"y": event, "whole": prob, "gappy": gappy}
    thresholds = howsure.decide(both, prob=["whole", "gappy"], min_recall=0.9).threshold
    assert [name for name, threshold in thresholds.items() if threshold] == ["whole"]


@pytest.mark.parametrize("goal", GOALS)
def test_a_few_gaps_and_pending_rows_leave_a_rule(goal):
    prob, right, rng = answers()
    gaps = np.where(rng.random(3000) < 0.01, np.nan, right)
    assert howsure.decide(prob=prob, outcome=gaps, **goal).safe
    time = np.arange(3000)
    waiting = {"prob": prob, "outcome": np.where(time < 1500, right, np.nan), **goal}
    rule = howsure.decide(**waiting, time=time)
    earlier = howsure.decide(prob=prob[:1500], outcome=right[:1500], time=time[:1500], **goal)
    assert rule.threshold == earlier.threshold is not None
    assert "pending" in words(rule)
    assert not howsure.decide(**waiting).safe


def test_the_share_acted_on_includes_rows_without_an_outcome():
    prob, right, _ = answers()
    rule = howsure.decide(prob=prob, outcome=np.where(prob > 0.5, right, np.nan), max_error=0.1)
    assert rule.decisions[0].share == pytest.approx(rule.act(prob=prob).mean())


def test_a_group_without_outcomes_is_named_and_abstains():
    prob, right, _ = answers()
    site = np.where(np.arange(3000) % 2, "a", "b")
    given = {"prob": prob, "outcome": np.where(site == "a", right, np.nan), "max_error": 0.1}
    for role in ("by", "model"):
        rule = howsure.decide(**given, **{role: site})
        assert "1 of 2 have a safe threshold" in words(rule)
        metrics = rule.to_metrics()
        assert (metrics["safe"], metrics["a/safe"], metrics["b/safe"]) == (1, 1, 0)


def test_every_medium_names_the_gaps_and_the_remedy_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prob, right, rng = answers()
    checked = np.where(rng.random(3000) < 0.5, right, np.nan)
    pl.DataFrame({"p": prob, "was right": checked}).fill_nan(None).write_csv("new.csv")
    command = "decide new.csv --outcome 'was right' --max-error 0.1 -o rule.json"
    ran = run(command, "--html r.html --markdown r.md --json r.json")
    assert (ran.code, ran.out.startswith("NO SAFE RULE")) == (3, True)
    skipped = f"Skipped {np.isnan(checked).sum():,} rows"
    reports = [(tmp_path / f"r.{form}").read_text() for form in ("html", "md", "json")]
    assert all(skipped in report for report in (ran.out, *reports))
    assert "depends on the forecast" not in words(ran.out)
    assert not howsure.decide("new.csv", outcome="was right", max_error=0.1).to_metrics()["passed"]

    remedy = re.search(r"say so with (--where '.*?null')", words(ran.out))[1]
    ran = run(command, remedy)
    assert (ran.code, ran.out.startswith("SAFE RULE")) == (0, True)
    assert run_json(command, remedy)["safe"]
    assert run(shlex.join(shlex.split(ran.out.splitlines()[-1])[1:])).code == 0


def test_every_medium_tells_how_the_table_was_read(tmp_path):
    outcome = np.random.default_rng(0).normal(size=300)
    table = {"ds": np.arange(300), "y": outcome, "yhat": 0.0, "yhat_lower": -1, "yhat_upper": 1}
    rule = howsure.decide(pl.DataFrame(table), level=0.8, within=3, max_error=0.1)
    rule.to_html(page := tmp_path / "rule.html")
    for report in (rule, rule.to_markdown(), page.read_text(), rule.to_dict()["notes"]):
        assert "Layout prophet" in words(report)


@pytest.mark.parametrize("side", ["--either-side", ""])
def test_gaps_and_changes_in_groups_fit_one_screen(side, tmp_path):
    prob, right, rng = answers(12_000)
    day, site = np.arange(12_000) // 60, rng.choice(list("abcdefgh"), 12_000)
    right = np.where((site > "e") & (day > 170), 1 - right, right)
    right[(rng.random(12_000) < 0.1 * (1 - prob)) | (day > 190)] = np.nan
    table = pl.DataFrame({"p": prob, "y": right, "time": day, "site": site}).fill_nan(None)
    table.write_csv(log := tmp_path / "log.csv")
    ran = run("decide", log, "--by site --max-error 0.2", side, "-o", tmp_path / "rule.json")
    assert ran.code == 0
    assert len((ran.err + ran.out).splitlines()) <= 24
