import json
import pickle

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit, logit, ndtri

import howsure
from howsure import HowsureWarning, InputError
from howsure.deciding.costs.event_rates import EventRates
from howsure.deciding.costs.mean_costs import gamma_interval
from howsure.maths.binary.pooling import Pooled
from tests.commands import run, run_json

COSTS = {"miss": 20, "false_alarm": 1}
WITH_REVIEW = {"miss": 20, "false_alarm": 5, "review": 1}
FLAGS = "--cost miss=20 --cost false-alarm=5 --cost review=1"
GRID = -2 + 2 * ndtri((np.arange(20_000) + 0.5) / 20_000)
DISTORTIONS = {
    "right": expit,
    "overconfident": lambda log_odds: expit(2.5 * log_odds),
    "cubic": lambda log_odds: expit(log_odds**3 / 20),
    "narrow": lambda log_odds: 0.5 + expit(log_odds) / 1000,
    "forest": lambda log_odds: np.round(expit(log_odds) * 50) / 50,
}


def events(rows=3000, seed=0, stated=expit):
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(-2, 2, rows)
    outcome = (rng.random(rows) < expit(log_odds)) * 1
    return pl.DataFrame({"prob": stated(log_odds), "outcome": outcome})


def costs_of_each_call(costs):
    rate = expit(GRID)
    review = np.full(len(rate), costs.get("review", np.inf))
    return {"yes": (1 - rate) * costs["false_alarm"], "no": rate * costs["miss"], "review": review}


def true_cost(rule, costs, stated=expit):
    calls = rule.call(prob=stated(GRID))
    return sum(cost[calls == call].sum() for call, cost in costs_of_each_call(costs).items()) / len(
        GRID
    )


@pytest.mark.parametrize("costs", [COSTS, WITH_REVIEW], ids=["two calls", "review"])
@pytest.mark.parametrize("stated", DISTORTIONS.values(), ids=DISTORTIONS)
def test_the_cost_is_near_the_least_and_within_its_interval(stated, costs):
    least = np.min([*costs_of_each_call(costs).values()], axis=0).mean()
    rules = [howsure.decide(events(4000, seed, stated), costs=costs) for seed in range(4)]
    truths = [true_cost(rule, costs, stated) for rule in rules]
    assert np.mean(truths) < 1.02 * least
    intervals = [rule.decisions[0].cost for rule in rules]
    assert sum(i.low <= truth <= i.high for i, truth in zip(intervals, truths, strict=True)) >= 3


def test_tied_rows_are_fitted_to_their_observed_rates():
    """Rates of 10% and 30% lie on one line in the log odds, which gives the crossing of 20%."""
    pooled = Pooled(np.array([0.5, 0.8]), np.array([1e5, 1e5]), np.array([1e4, 3e4]))
    share = (logit(0.2) - logit(0.1)) / (logit(0.3) - logit(0.1))
    crossing = EventRates.fit(pooled, sample_size=2e5).crossing(0.2)
    assert crossing == pytest.approx(expit(share * logit(0.8)), rel=1e-3)


def test_right_probabilities_give_the_thresholds_of_bayes():
    (decision,) = howsure.decide(events(20_000), costs=WITH_REVIEW).decisions
    assert decision.no_below == pytest.approx(1 / 20, rel=0.15)
    assert decision.threshold == pytest.approx(1 - 1 / 5, abs=0.03)


def test_the_cost_is_measured_on_rows_that_did_not_choose_the_thresholds():
    """On a useless score, a rule can save only on the rows that it was fitted to."""
    rng, stated, fitted = np.random.default_rng(0), [], []
    for _ in range(30):
        prob, outcome = rng.uniform(0.3, 0.7, 60), rng.integers(2, size=60)
        rule = howsure.decide(prob=prob, outcome=outcome, costs={"miss": 1, "false_alarm": 1})
        stated.append(rule.decisions[0].cost.value)
        fitted.append(np.mean((rule.call(prob=prob) == "yes") != outcome))
    assert np.mean(fitted) + 0.02 < np.mean(stated) == pytest.approx(0.5, abs=0.04)


def test_always_yes_and_always_no_are_weighted_means():
    table = events().with_columns(w=1 + 4 * (1 - pl.col("outcome")))
    (decision,) = howsure.decide(table, weight="w", costs=COSTS).decisions
    rate = np.average(table["outcome"], weights=table["w"])
    assert decision.always_no.value == pytest.approx(20 * rate)
    assert decision.always_yes.value == pytest.approx(1 - rate)
    # The weights make events five times rarer, so the odds must be five times as high.
    assert decision.threshold == pytest.approx(5 / 25, rel=0.25)


def test_the_gamma_interval_of_a_plain_count_is_the_exact_poisson_one():
    exact = stats.chi2.ppf([0.025, 0.975], [2 * 7, 2 * 8]) / 2
    assert gamma_interval(7, 7, 1) == pytest.approx(exact)
    assert gamma_interval(0, 0, 1) == pytest.approx((0, -np.log(0.025)))


@pytest.mark.parametrize("role", ["cluster", "case", "time"])
def test_copies_of_a_row_are_no_more_evidence(role):
    table = events(600)
    copies = table.with_row_index("unit")[np.repeat(np.arange(600), 10)]
    more = {"replicate": np.tile(np.arange(10), 600)} if role == "case" else {}
    arrays = {"prob": copies["prob"], "outcome": copies["outcome"], role: copies["unit"]}
    once = howsure.decide(table, costs=COSTS).decisions[0].cost
    copied = howsure.decide(**arrays, **more, costs=COSTS).decisions[0].cost
    assert copied.high - copied.low > 0.6 * (once.high - once.low)


def test_few_clusters_give_no_interval():
    rule = howsure.decide(**events().to_dict(), cluster=np.arange(3000) % 3, costs=COSTS)
    assert rule.decisions[0].cost.low is None
    assert "too few clusters" in " ".join(str(rule).split())


def test_a_cost_that_has_risen_is_reported():
    table = events().with_row_index("time")
    assert howsure.decide(table, costs=COSTS).to_dict()["decisions"][0]["recent_change"] is None
    late = pl.col("time") >= 2400
    changed = table.with_columns(prob=pl.when(late).then(pl.col("prob") / 100).otherwise("prob"))
    rule = howsure.decide(changed, costs=COSTS)
    assert rule.to_dict()["decisions"][0]["recent_change"]["since"] == "2400"
    assert "cost more lately" in " ".join(str(rule).split())


def test_outcomes_that_were_not_followed_up_widen_the_interval():
    table = events(6000).with_columns(outcome=pl.when(pl.col("prob") > 0.1).then("outcome"))
    rule = howsure.decide(table, costs=COSTS)
    cost = rule.decisions[0].cost
    assert cost.low <= true_cost(rule, COSTS) <= cost.high
    assert cost.high > 5
    assert rule.call(prob=0.001) == "no"
    assert "depends on the forecast" in " ".join(str(rule).split())


def test_pending_outcomes_do_not():
    table = events().with_row_index("time")
    pending = table.with_columns(outcome=pl.when(pl.col("time") < 2500).then("outcome"))
    expected = howsure.decide(table[:2500], costs=COSTS).decisions
    assert howsure.decide(pending, costs=COSTS).decisions == expected


def test_a_useless_or_reversed_score_claims_no_saving(tmp_path):
    table = events().with_columns(prob=1 - pl.col("prob"))
    rule = howsure.decide(table, costs={"miss": 1, "false_alarm": 1})
    assert rule.threshold == np.inf
    assert "not shown to cost less than always 'no'" in " ".join(str(rule).split())
    assert (
        json.loads(json.dumps(rule.to_dict(), allow_nan=False))["decisions"][0]["threshold"]
        == "inf"
    )
    rule.save(tmp_path / "rule.json")
    assert howsure.load(tmp_path / "rule.json").call(prob=1.0) == "no"


def test_a_review_that_never_pays_is_only_for_rows_without_a_forecast():
    rule = howsure.decide(events(), costs=COSTS | {"review": 2})
    assert rule.call(prob=[0.001, 0.9, np.nan]).tolist() == ["no", "yes", "review"]
    assert rule.decisions[0].no_below == rule.threshold
    assert howsure.decide(events(), costs=COSTS).call(prob=[np.nan]).tolist() == [""]


def test_the_command_saves_and_applies_a_rule(tmp_path):
    past, saved, out = tmp_path / "past.csv", tmp_path / "rule.json", tmp_path / "out.csv"
    events().write_csv(past)
    ran = run("decide", past, FLAGS, "-o", saved, "--html", tmp_path / "page.html")
    assert ran.code == 0
    assert ran.out.count("\n") <= 24
    assert all(words in ran.out for words in ("always 'yes'", "always 'no'", "always 'review'"))
    assert "Net benefit" in (tmp_path / "page.html").read_text("utf-8")
    assert json.loads(saved.read_text())["format"] == 3

    assert run("apply", saved, past, "-o", out).code == 0
    decided, (decision,) = pl.read_csv(out), run_json("decide", past, FLAGS)["decisions"]
    prob, calls = decided["prob"], decided["call"]
    assert (calls == "yes").equals(prob >= decision["threshold"])
    assert (calls == "no").equals(prob < decision["no_below"])
    assert (calls != "review").equals(decided["act"])
    assert (calls == "yes").mean() == pytest.approx(decision["yes_share"])
    assert howsure.load(saved).to_metrics()["cost_high"] == decision["cost"]["high"]


@pytest.mark.parametrize("field", ["threshold", "no_below", "cost", "miss"])
def test_an_edited_rule_is_refused(tmp_path, field):
    howsure.decide(events(), costs=WITH_REVIEW).save(path := tmp_path / "rule.json")
    saved = json.loads(path.read_text())
    record = saved["costs"] if field == "miss" else saved["cost_decisions"][0]
    record[field] = None if field == "cost" else record[field] * 1.01
    path.write_text(json.dumps(saved))
    with pytest.raises(InputError, match="damaged"):
        howsure.load(path)


def test_each_model_and_group_has_its_own_thresholds():
    table = events(4020).with_columns(
        rival=pl.col("prob") ** 2, site=pl.Series(["a"] * 2000 + ["b"] * 2000 + ["tiny"] * 20)
    )
    with pytest.warns(HowsureWarning, match="too few rows or events for .*tiny"):
        rule = howsure.decide(table, prob=["prob", "rival"], by="site", costs=WITH_REVIEW)
    assert rule.threshold["rival, a"] == pytest.approx(rule.threshold["prob, a"] ** 2, abs=0.05)
    assert "under 30 rows" in str(rule)
    assert rule.to_metrics()["rival/tiny/safe"] == 0
    with pytest.warns(HowsureWarning, match="abstains on 20 rows"):
        decided = pickle.loads(pickle.dumps(rule)).apply(table)
    assert decided.columns[-4:] == ["act_prob", "call_prob", "act_rival", "call_rival"]
    assert set(decided.filter(site="tiny")["call_rival"]) == {"review"}


def test_many_groups_fit_on_a_screen():
    table = events(1800).with_columns(site=np.arange(1800) % 30)
    lines = str(howsure.decide(table, by="site", costs=WITH_REVIEW)).splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80


def test_a_screen_holds_all_that_can_be_said(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    row = pl.int_range(pl.len())
    events().with_columns(
        prob=pl.when(row >= 2400).then(pl.col("prob") / 100).otherwise("prob"),
        outcome=pl.when((row % 50 > 0) & (row < 2990)).then("outcome"),
        time=row,
        customer_spending=row % 7,
    ).write_csv("past.csv")
    ran = run("decide past.csv", FLAGS, "--features customer_spending --delay 2 -o rule.json")
    text = " ".join(ran.out.split())
    assert all(words in text for words in ("lately", "60 forecasts", "pending", "novel"))
    assert (ran.err + ran.out).count("\n") <= 24, ran.out


def test_without_events_there_is_no_rule(tmp_path):
    events().with_columns(outcome=0).write_csv(path := tmp_path / "past.csv")
    ran = run("decide", path, FLAGS, "-o", tmp_path / "rule.json")
    assert ran.code == 3
    assert "no events" in " ".join(ran.out.split())
    assert not (tmp_path / "rule.json").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cost miss=20", "needs both"),
        ("--cost miss", "a kind and an amount"),
        ("--cost miss=2 --cost miss=3", "twice"),
        ("--cost miss=2 --cost false-alarm=0", "above 0"),
        ("--cost miss=nan --cost false-alarm=1", "above 0"),
        ("--cost miss=2 --cost alarm=1", "'alarm'"),
        (f"{FLAGS} --max-error 0.1", "--max-error is for a promise"),
        (f"{FLAGS} --each-side", "--each-side is for a promise"),
        (f"{FLAGS} --mean prob --sd prob", "an event's --prob"),
    ],
)
def test_bad_costs_are_refused(tmp_path, flags, message):
    events(50).write_csv(path := tmp_path / "past.csv")
    ran = run("decide", path, flags)
    assert ran.code == 2
    assert message in " ".join(ran.err.split())
