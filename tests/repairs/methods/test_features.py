"""Repairs with features: boosted corrections, novelty, and what is refused."""

import json
import subprocess
import sys
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import howsure
from howsure import scores
from tests.commands import run
from tests.repairs.cases import (
    FEATURES,
    PROBABILITIES,
    ROLES,
    added,
    fitted,
    two_outputs,
    with_features,
)

pytestmark = pytest.mark.filterwarnings("ignore:The outcomes in")


@cache
def usual(kind):
    return fitted(kind, data=with_features(kind), features=FEATURES)


def covered(repair, new, level=0.9):
    _, lower, upper = repair.intervals(new, level)
    return (lower <= new["y"].to_numpy()) & (new["y"].to_numpy() <= upper)


def score(kind, repair, new):
    if kind not in PROBABILITIES:
        _, lower, upper = repair.intervals(new, 0.9)
        return scores.interval_score(lower=lower, upper=upper, level=0.9, outcome=new["y"]).mean()
    roles = dict.fromkeys(ROLES[kind], "*_repaired")
    return howsure.audit(repair.apply(new), outcome="y", **roles).results[0].metrics["brier"].value


@pytest.mark.parametrize("kind", ROLES)
def test_features_that_matter_are_used_and_named(kind):
    repair, new = usual(kind), with_features(kind, 3000, seed=1)
    assert repair.method == "boosted"
    assert score(kind, repair, new) < 0.9 * score(kind, fitted(kind, data=with_features(kind)), new)
    assert "most on 'size'" in repair.story.accounts[0].meaning
    if kind not in PROBABILITIES:
        assert covered(repair, new).mean() == pytest.approx(0.9, abs=0.05)
        assert covered(repair, new.filter(shop="east")).mean() > 0.78
        levels = np.linspace(0.01, 0.99, 50)
        assert (np.diff(repair.quantiles(new[:50], levels), axis=1) >= 0).all()


@pytest.mark.parametrize("kind", ["binary", "multiclass", "point"])
def test_useless_features_leave_the_repair_as_it_was(kind):
    data, new = with_features(kind, useful=False), with_features(kind, 20, seed=1)
    repair = fitted(kind, data=data, features=FEATURES)
    assert "did not improve" in repair.story.accounts[0].reason
    assert_frame_equal(added(repair, new).drop("novelty_p"), added(fitted(kind, data=data), new))


@pytest.mark.parametrize("kind", ["point", "multiclass"])
def test_the_level_holds_on_average_with_few_rows(kind):
    new, held = with_features(kind, 500, seed=99), []
    for seed in range(12):
        repair = fitted(kind, "boosted", with_features(kind, 120, seed), features=FEATURES)
        if kind == "point":
            held.append(covered(repair, new, 0.8).mean())
        else:
            sets = repair.sets(new, 0.8, allow_empty=True)
            held.append(sets[new["y"].to_numpy()[:, None] == np.array(repair.classes)].mean())
    assert np.mean(held) == pytest.approx(25 / 31, abs=0.05)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "normal"])
def test_order_batches_threads_and_saving_change_nothing(kind, tmp_path):
    repair, new = usual(kind), with_features(kind, 5, seed=1)
    wanted = added(repair, new)
    alone = pl.concat(added(repair, row) for row in new.iter_slices(1))
    assert_frame_equal(alone, wanted, rel_tol=1e-12)
    howsure.set_threads(1)
    try:
        shuffled = with_features(kind).sample(fraction=1, shuffle=True, seed=1)
        again = fitted(kind, data=shuffled, features=FEATURES)
    finally:
        howsure.set_threads(None)
    assert_frame_equal(added(again, new), wanted, rel_tol=1e-6)
    repair.save(tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["format"] == 3
    assert_frame_equal(added(howsure.load(tmp_path / "r.json"), new), wanted, check_exact=True)


def test_a_text_file_gives_the_same_and_apply_needs_no_lightgbm(tmp_path):
    data = with_features("point").with_columns(pl.col("shop").replace("south", None))
    data.write_csv(tmp_path / "a.csv")
    run("fit", tmp_path / "a.csv", "--mean", "center", "--features", "*", "-o", tmp_path / "r.json")
    wanted = added(fitted("point", data=data, features=FEATURES), data)
    assert_frame_equal(added(howsure.load(tmp_path / "r.json"), data), wanted)
    code = "import howsure, sys; howsure.load('r.json').apply('a.csv'); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "howsure.maths.boosting.trees" in done.stdout.split()
    assert "lightgbm" not in done.stdout.split()


def test_arrays_and_frames_of_features_are_matched_by_place_or_by_name():
    data, names = with_features("point"), ["size", "noise"]
    wanted = fitted("point", data=data, features=names).intervals(data)
    for given, later in ((data[names].to_numpy(),) * 2, (data[names], data[names[::-1]])):
        repair = howsure.fit(outcome=data["y"], mean=data["center"], features=given)
        np.testing.assert_allclose(repair.intervals(mean=data["center"], features=later), wanted)
        assert repair.novelty(features=later).shape == (900,)
    with pytest.raises(howsure.InputError, match="needs the feature 'noise'"):
        repair.intervals(mean=data["center"], features=data[["size", "day"]])
    with pytest.raises(howsure.InputError, match="mean and features as arrays"):
        repair.intervals(mean=data["center"])


def test_groups_share_the_trees_and_have_their_own_thresholds(tmp_path):
    data, new = with_features("point", 2400), with_features("point", 3000, seed=1)
    repair = fitted("point", data=data, features=["size", "noise"], by="shop")
    assert repair.story.accounts[0].groups == {"boosted": 3}
    for (_,), own in new.group_by("shop"):
        assert covered(repair, own).mean() == pytest.approx(0.9, abs=0.05)
    repair.save(tmp_path / "r.json")
    assert (tmp_path / "r.json").read_text().count("center_trees") == 1
    assert_frame_equal(added(howsure.load(tmp_path / "r.json"), new), added(repair, new))


def test_a_cluster_is_not_learnt_from_its_own_rows():
    random = np.random.default_rng(0)
    site = np.arange(1500) // 25
    data = {"site": site, "x": random.normal(size=60)[site], "mean": np.zeros(1500)}
    data["y"] = random.normal(size=60)[site] + 0.3 * random.normal(size=1500)
    assert howsure.fit(data, features="x").method == "boosted"
    assert howsure.fit(data, features="x", cluster="site").method != "boosted"


def test_weights_choose_whose_errors_are_learnt():
    data = with_features("point", 1600)
    heavy = pl.int_range(pl.len()) % 2 == 0
    data = data.with_columns(
        w=pl.when(heavy).then(1.0).otherwise(0.001),
        y=pl.when(heavy).then("y").otherwise(2 * pl.col("center") - pl.col("y")),
    )
    repair = fitted("point", data=data, features=FEATURES, weight="w")
    new = with_features("point", 2000, seed=1)
    assert score("point", repair, new) < 1.15 * score("point", usual("point"), new)


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
def test_in_time_the_intervals_adapt_in_a_table_and_one_at_a_time():
    data = with_features("point", 1200).with_row_index("t")
    repair = fitted("point", data=data[:900], features=FEATURES, time="t")
    assert repair.method == "boosted"
    log, live = data[900:915], howsure.AdaptiveIntervals(repair, delay=1)
    wanted = repair.apply(log, adapt=True, delay=1)
    for row in wanted.iter_rows(named=True):
        issued = live.interval({name: row[name] for name in log.columns}, time=row["t"])
        assert issued.upper == pytest.approx(row["y_upper"])
        live.report(issued.id, row["y"])


def test_a_joint_band_holds_with_features():
    def table(rows, seed):
        x = np.random.default_rng([seed, 2]).random(rows)
        return two_outputs(rows, seed).with_columns(x=x, u=pl.col("u") + 5 * (x > 0.5))

    repair = howsure.fit(table(1200, 0), outcome=["u", "v"], mean="{}_mean", features="x")
    assert repair.story.accounts[0].method == "boosted"
    new = table(3000, 1)
    _, lower, upper = repair.intervals(new, joint=True)
    outcomes = new["u", "v"].to_numpy()
    assert ((lower <= outcomes) & (outcomes <= upper)).all(1).mean() == pytest.approx(0.9, abs=0.04)


def test_among_many_classes_the_top_one_is_corrected():
    random = np.random.default_rng(0)
    top, hard = random.integers(25, size=900), random.random(900) < 0.5
    probs = np.where(np.arange(25) == top[:, None], 0.64, 0.015)
    outcome = np.where(
        random.random(900) < np.where(hard, 0.3, 0.97),
        top,
        (top + 1 + random.integers(24, size=900)) % 25,
    )
    repair = howsure.fit(outcome=outcome, classes=probs, features=hard)
    found = repair.probabilities(classes=probs, features=hard)
    assert found.sum(axis=1) == pytest.approx(1)
    assert found.max(axis=1)[hard].mean() == pytest.approx(0.3, abs=0.1)
    assert found.max(axis=1)[~hard].mean() > 0.88


def test_novelty_marks_few_familiar_rows_and_the_strange_ones():
    repair, new = usual("point"), with_features("point", 3000, seed=1)
    later = new.with_columns(pl.col("day") + pl.duration(weeks=500))
    assert 0.03 < (repair.novelty(later[FEATURES]) < 0.05).mean() < 0.07
    np.testing.assert_array_equal(repair.novelty(new), repair.apply(new)["novelty_p"])
    for change in ({"size": 50.0}, {"shop": pl.lit("west")}, {"noise": None}):
        strange = repair.apply(new[:20].with_columns(**change))
        assert strange["novelty_p"].max() < 0.05
        assert strange["y_upper"].is_finite().all()
    with pytest.raises(howsure.InputError, match="Fit with features="):
        fitted("point").novelty(new)


def test_novelty_sees_a_broken_relation():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 1)) + 0.1 * random.normal(size=(1500, 3))
    repair = howsure.fit(outcome=random.normal(size=1500), mean=np.zeros(1500), features=x)
    assert (repair.novelty(features=random.normal(size=(500, 3))) < 0.05).mean() > 0.9


@pytest.mark.parametrize("verb", [howsure.fit, howsure.audit])
@pytest.mark.parametrize(
    ("kind", "leak", "told"),
    [
        ("normal", (pl.col("y") / 5).exp().round(3), "the outcome"),
        ("normal", pl.col("center") - pl.col("y"), "the error"),
        ("normal", (pl.col("center") - pl.col("y")) ** 2, "the size of the error"),
        ("binary", pl.when("y").then(pl.col("day")), "the outcome"),
        ("binary", pl.col("y") * 9 + pl.col("noise"), "the outcome"),
        ("multiclass", pl.col("y").str.to_uppercase(), "the outcome"),
    ],
)
def test_a_feature_that_gives_the_outcome_away_is_refused(verb, kind, leak, told):
    data = with_features(kind).with_columns(leak=leak)
    with pytest.raises(howsure.InputError, match=f"'leak' gives away {told}:"):
        verb(data, outcome="y", features=[*FEATURES, "leak"], **ROLES[kind])


def test_yesterdays_price_is_no_leak():
    prices = np.random.default_rng(0).normal(size=2001).cumsum() + np.arange(2001)
    assert howsure.fit(outcome=prices[1:], mean=prices[:-1] + 1, features=prices[:-1]).method


def test_what_cannot_be_a_feature_is_named():
    data = with_features("point")
    with pytest.raises(howsure.InputError, match="'y' is the outcome"):
        fitted("point", data=data, features=["size", "y"])
    with pytest.raises(howsure.InputError, match="by its features"):
        fitted("point", "boosted", data)
    with pytest.raises(howsure.InputError, match="the limit is 1,000"):
        howsure.fit(outcome=[1, 2], mean=[1, 2], features=np.zeros((2, 1001)))
    with pytest.raises(howsure.InputError, match="needs the feature 'shop'"):
        usual("point").apply(data.drop("shop"))
    with pytest.raises(howsure.InputError, match="'size' holds 'big' on rows 0, 1"):
        usual("point").apply(data.with_columns(size=pl.lit("big")))
    stray = data.with_columns(pl.col("size").cast(pl.String).fill_null("unknown"))
    with pytest.warns(howsure.HowsureWarning, match="'size' holds numbers, and text on row"):
        fitted("point", "conformal", stray, features="size")


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
@pytest.mark.parametrize("kind", ["binary", "multiclass", "point"])
@pytest.mark.parametrize("rows", [2, 7, 40])
def test_few_rows_and_flat_features_give_answers_that_can_be_saved(kind, rows, tmp_path):
    def table(rows):
        return with_features(kind, rows).with_columns(flat=1, empty=None, one=pl.lit("a"))

    repair = fitted(kind, "boosted", table(rows), features=[*FEATURES, "flat", "empty", "one"])
    repair.save(tmp_path / "r.json")
    assert (
        not added(howsure.load(tmp_path / "r.json"), table(9)).null_count().sum_horizontal().item()
    )


@pytest.mark.parametrize(
    ("path", "value", "told"),
    [
        (("center_trees", "rules", 0, 0), 1e6, "rule's tree"),
        (("center_trees", "rules", 0, 1), 10, "rule's input"),
        (("center_trees", "rules", 0, 1), -1, "rule's input"),
        (("center_trees", "rules", 0, 4), 65535, "rule's mask"),
        (("center_trees", "rules", 0), [1, 2], "parameters of center_trees"),
        (("center_trees", "leaves"), [], "leaves"),
        (("center_trees", "leaves", 0, 0), 0.5, "the numbers that it was saved with"),
        (("trend", "terms", 0, 0), 99, "terms of inputs"),
        (("first", "means"), [], "knots"),
        (("first",), 1.5, "parameters of first"),
        (("offset",), {"method": "conformal", "parameters": {}}, "parameters of"),
    ],
)
def test_damaged_trees_are_refused(path, value, told, tmp_path):
    usual("normal").save(file := tmp_path / "r.json")
    saved = json.loads(file.read_text())
    place = saved["parts"][0]["outputs"][0]["step"]["parameters"]
    for step in path[:-1]:
        place = place[step]
    place[path[-1]] = value
    file.write_text(json.dumps(saved))
    with pytest.raises(howsure.InputError, match=told):
        howsure.load(file)


def test_a_booster_that_cannot_load_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(howsure.InputError, match="libgomp1"):
        fitted("point", data=with_features("point"), features=FEATURES)


@pytest.mark.parametrize(
    ("kind", "method"), [("point", "boosted"), ("point", "smooth"), ("multiclass", "vector")]
)
def test_cross_fitting_gives_every_row_to_the_thresholds(kind, method, tmp_path):
    repair = fitted(kind, method, with_features(kind, 300), features=FEATURES, cross_fit=True)
    assert repair.fitted.parts[0].outputs[0].calibration_size == 300
    assert "approximate" in repair.story.guarantee
    repair.save(tmp_path / "r.json")
    new = with_features(kind, 2000, seed=1)
    assert_frame_equal(added(howsure.load(tmp_path / "r.json"), new), added(repair, new))
    assert kind != "point" or covered(repair, new).mean() == pytest.approx(0.9, abs=0.05)


def test_a_feature_in_another_form_is_read_alike_or_refused():
    data = with_features("point").with_columns(big=pl.col("size") > 1)
    repair, new = fitted("point", data=data, features=["big", "day", "noise"]), data[:9]
    wanted = repair.intervals(new)
    np.testing.assert_array_equal(repair.intervals(new.cast({"big": pl.Int8})), wanted)
    row = new["noise", "day", "big"].to_pandas().iloc[0]
    assert repair.intervals(mean=new["center"][0], features=row) == pytest.approx(
        np.array(wanted)[:, 0]
    )
    with pytest.raises(howsure.InputError, match="'day' held dates in the fit"):
        repair.intervals(new.with_columns(day=2020010105))


def test_a_copy_with_gaps_and_a_copy_of_the_label_are_leaks_and_a_clock_is_none():
    data, row = with_features("binary"), pl.int_range(pl.len())
    with pytest.raises(howsure.InputError, match="gives away the outcome"):
        fitted("binary", data=data.with_columns(x=pl.when(row > 9).then("y")), features="x")
    calls = data.with_columns(said=pl.col("shop").shift(fill_value="east"), x="shop")
    with pytest.raises(howsure.InputError, match="gives away the outcome"):
        howsure.fit(calls, outcome="shop", prediction="said", prob="p", features="x")
    random = np.random.default_rng(0)
    total = random.integers(1, 9, 500).cumsum()
    assert howsure.fit(
        outcome=total, mean=total + random.normal(0, 30, 500), features=np.arange(500)
    )


def test_cross_fitted_sets_keep_a_tie_whole():
    def draw(seed):
        random = np.random.default_rng(seed)
        call = random.random(3000) < 0.25
        prob = np.where(call, 0.99, 0.01)
        return (call ^ (random.random(3000) > 0.8)) * 1, np.c_[1 - prob, prob]

    later, new = draw(99)
    for outcome, classes in map(draw, range(6)):
        repair = howsure.fit(outcome=outcome, classes=classes, method="vector", cross_fit=True)
        assert repair.sets(classes=new)[np.arange(3000), later].mean() > 0.88
