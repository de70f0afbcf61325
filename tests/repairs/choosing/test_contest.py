import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit, softmax

import howsure
from howsure.repairs.choosing import selection
from howsure.repairs.choosing.contest import ContestRows
from tests.repairs.cases import fitted, table


def test_calibrated_probabilities_come_to_no_harm():
    rises = []
    for seed in range(150):
        random = np.random.default_rng(seed)
        prob, new = random.beta(2, 2, (2, 200))
        repair = howsure.fit(outcome=random.random(200) < prob, prob=prob)
        rises.append(np.mean(np.square(repair.probabilities(prob=new) - new)))
    assert np.mean(rises) < 0.001
    assert np.mean(np.equal(rises, 0)) >= 0.9


@pytest.mark.parametrize(
    ("kind", "winners"),
    [
        ("binary", {"blend"}),
        ("multiclass", {"temperature", "vector", "curved", "matrix"}),
        ("interval", {"per-side", "smooth"}),
    ],
)
def test_a_real_fault_is_repaired(kind, winners):
    assert fitted(kind, data=table(kind, 1500)).method in winners


def test_a_rare_event_that_did_not_happen_changes_nothing():
    assert howsure.fit(outcome=[0] * 200, prob=[0.005] * 200).method == "none"
    assert howsure.fit(outcome=[0] * 200, prob=[0.2] * 200).method != "none"


def test_a_spread_that_says_nothing_is_dropped():
    random = np.random.default_rng(0)
    outcome, sd = random.normal(size=1000), random.lognormal(size=1000)
    repair = howsure.fit(outcome=outcome, mean=np.zeros(1000), sd=sd)
    _, lower, upper = repair.intervals(mean=[0, 0], sd=[0.1, 3])
    assert upper - lower == pytest.approx([3.29, 3.29], rel=0.12)
    named = howsure.fit(outcome=outcome, mean=np.zeros(1000), sd=sd, method="regression")
    assert "says little" in named.story.accounts[0].meaning


def test_a_shock_that_a_cluster_shares_is_not_taken_for_a_fault():
    changed = {"day": 0, None: 0}
    for seed in range(15):
        random = np.random.default_rng(seed)
        prob = random.uniform(0.3, 0.7, 1200)
        outcome = np.repeat(random.random(12), 100) < prob
        data = pl.DataFrame({"p": prob, "y": outcome, "day": np.repeat(range(12), 100)})
        for cluster in changed:
            changed[cluster] += howsure.fit(data, cluster=cluster).method != "none"
    assert changed["day"] <= 3 < changed[None]


@pytest.mark.filterwarnings("ignore:The repair failed")
def test_held_out_rows_play_no_part_in_the_contest():
    data = table("normal").with_row_index("time")
    moved = data.with_columns(pl.col("y") + 5 * (pl.col("time") >= 400))
    stories = [fitted("normal", data=rows, cross_fit=False).story for rows in (data, moved)]
    assert stories[0].accounts[0].contest == stories[1].accounts[0].contest
    assert stories[0].trials != stories[1].trials


def test_many_rows_are_thinned_for_the_contest():
    random = np.random.default_rng(0)
    prob = random.beta(2, 2, 120_000)
    repair = howsure.fit(outcome=random.random(len(prob)) < expit(logit(prob) / 2), prob=prob)
    assert repair.story.accounts[0].contest.rows == pytest.approx(50_000, rel=0.01)
    assert repair.probabilities(prob=[0.9]) == pytest.approx(0.75, abs=0.01)


@pytest.mark.filterwarnings("ignore:.*0 is taken as the floor")
@pytest.mark.parametrize("method", ["auto", "regression"])
@pytest.mark.parametrize("jitter", [0, 1e-7])
def test_rare_misses_of_rows_without_spread_do_not_reach_other_rows(method, jitter):
    random = np.random.default_rng(0)
    counts = random.poisson(np.exp(1.5 * random.normal(size=(3000, 1)) - 2), (3000, 11))
    old, new = np.split(counts + jitter * random.normal(size=counts.shape), 2)
    repair = howsure.fit(outcome=old[:, 0], members=old[:, 1:], method=method)
    quantiles = repair.quantiles(members=new[:, 1:], levels=(np.arange(500) + 0.5) / 500)
    before, after = (howsure.scores.crps_ensemble(x, new[:, 0]) for x in (new[:, 1:], quantiles))
    assert after.mean() < (1.02 if method == "auto" else 1.25) * before.mean()
    assert repair.sample(members=new[:, 1:], n=50, seed=0).mean() < 1.3 * new.mean()
    assert repair.intervals(members=new[:, 1:], level=0.99)[2].max() < 3 * new.max()


@pytest.mark.parametrize("rows", [40, 1500])
def test_one_tiny_spread_that_missed_is_seen_even_among_the_held_out_rows(rows):
    outcome, sd = np.random.default_rng(0).normal(size=rows), np.ones(rows)
    outcome[-1], sd[-1] = 1, 1e-6
    roles = {"outcome": outcome, "mean": 0 * sd, "sd": sd, "time": np.arange(rows)}
    assert howsure.fit(**roles).quantiles(mean=[0], sd=[1], levels=[0.9999]) < 6
    assert "next to no spread" in howsure.fit(**roles, method="conformal").story.accounts[0].meaning


@pytest.mark.parametrize("roles", [("mean",), ("mean", "sd")])
def test_a_plain_bias_leaves_the_interval(roles):
    random = np.random.default_rng(0)
    old, new = {"mean": random.normal(0, 5, 2000), "sd": np.ones(2000)}, {"mean": [0], "sd": [1]}
    outcome = old["mean"] + 5 + random.normal(size=2000)
    repair = howsure.fit(outcome=outcome, **{role: old[role] for role in roles})
    found = repair.intervals(**{role: new[role] for role in roles})
    assert np.ravel(found) == pytest.approx([5, 5 - 1.645, 5 + 1.645], abs=0.15)


def test_outcomes_one_to_n_are_recentred_once_there_is_a_contest():
    def interval(n):
        repair = howsure.fit(outcome=np.arange(1.0, n + 1), mean=np.zeros(n))
        return np.ravel(repair.intervals(mean=[0])[1:]).tolist()

    assert (interval(9), interval(19)) == ([-9, 9], [-18, 18])
    assert interval(9_999) == pytest.approx([500, 9_500], abs=200)


def fitted_to_classes(classes, true_logits, rows=3000):
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, (rows, classes))
    outcome = np.argmax(true_logits(logits) + random.gumbel(size=logits.shape), axis=1)
    return howsure.fit(outcome=outcome, classes=softmax(logits, axis=1))


@pytest.mark.parametrize("classes", [3, 40])
def test_probabilities_with_no_fault_are_spared_the_contest(classes):
    (account,) = fitted_to_classes(classes, lambda z: z).story.accounts
    assert (account.method, account.contest) == ("conformal", None)


@pytest.mark.parametrize("classes", [3, 40])
def test_where_a_temperature_is_enough_no_other_repair_is_tried(classes):
    (account,) = fitted_to_classes(classes, lambda z: z / 2).story.accounts
    assert [entry.method for entry in account.contest.entries] == ["temperature", "conformal"]


@pytest.mark.parametrize(
    ("classes", "true_logits", "winners"),
    [
        (4, lambda z: z + 0.2 * (np.roll(z, 1, axis=1) - np.roll(z, -1, axis=1)), {"matrix"}),
        (40, lambda z: z + np.cos(np.arange(40)), {"vector", "curved"}),
        (40, lambda z: np.maximum(z, 0.5), {"curved"}),
    ],
)
def test_faults_that_a_temperature_leaves_get_their_contest(classes, true_logits, winners):
    assert fitted_to_classes(classes, true_logits).method in winners


def test_one_certain_miss_gets_a_contest():
    random = np.random.default_rng(0)
    prob = random.beta(2, 2, 20_000)
    outcome = random.random(len(prob)) < prob
    assert howsure.fit(outcome=outcome, prob=prob).method == "none"
    prob[0], outcome[0] = 0, True
    assert howsure.fit(outcome=outcome, prob=prob).story.accounts[0].contest is not None


def test_no_audit_is_run_where_the_winner_does_not_depend_on_it(monkeypatch):
    monkeypatch.setattr(selection, "is_miscalibrated", lambda _: pytest.fail("an audit was run"))
    assert fitted("binary", "auto", table("binary", 3000)).method == "blend"


@pytest.mark.parametrize("kind", ["normal", "multiclass"])
def test_the_contests_steps_give_the_thresholds_that_new_ones_would(kind, monkeypatch):
    rows = table(kind)
    reused = fitted(kind, "auto", rows).apply(rows)
    monkeypatch.setattr(ContestRows, "has_folds_of", lambda *_: False)
    assert reused.equals(fitted(kind, "auto", rows).apply(rows))
