"""The general forms: outcomes in a second table, roles in the path, labels, samples and scales."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import howsure
from howsure import InputError
from howsure.tables import batches
from tests.commands import run, run_json, run_suggested, scores
from tests.samples import assert_same

QUANTILES = "id,q0.25,q0.5,q0.75 / 1,1,2,3 / 2,2,3,4"
RANDOM = np.random.default_rng(0)
ROWS = 400
LOG = pl.DataFrame({"id": range(ROWS), "time": np.arange(ROWS) // 10, "mean": 0.0, "sd": 1.0})
TRUTH = pl.DataFrame({"id": range(ROWS), "y": RANDOM.normal(0, 2, ROWS)})
WHOLE = LOG.join(TRUTH, "id", maintain_order="left")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(lines.replace(" / ", "\n") + "\n")


@pytest.mark.parametrize(
    ("lines", "roles", "score", "right"),
    [
        (QUANTILES, "--truth y.csv", "wis", 1 / 3),
        (
            "t,pred,c / cat,cat,0.9 / cat,dog,0.6",
            "--outcome t --prediction pred --prob c",
            "brier",
            0.185,
        ),
        ("id,d,value,y / 1,a,1,2 / 1,b,2,2 / 1,c,3,2", "--case id --sample d", "crps", 2 / 9),
        ("id,c,value,y / 1,a,25,b / 1,b,75,b", "--case id --category c --percent", "brier", 0.125),
        ("y,H,D / H,1.9,1.9", "--classes H --classes D --odds", "brier", 0.5),
        ("y,H,D,A / H,2,4,4 / A,2,4,4", "--classes '[HDA]' --odds", "brier", 0.625),
        ("y,H,D,A / H,1.9,3.8,3.8 / A,1.9,3.8,3.8", "--classes '[HDA]' --odds", "brier", 0.625),
        ("y,conf / 1,8 / 0,10 / 1,5", "--prob conf --out-of 10", "brier", 0.43),
    ],
)
def test_each_form_gives_its_score(lines, roles, score, right):
    write("t.csv", lines)
    write("y.csv", "id,y / 2,3 / 1,2 / 1,2.0")
    report = run_json("audit t.csv", roles)
    assert scores(report, score) == {None: pytest.approx(right)}
    assert ("margin" in str(report["notes"])) == ("1.9" in lines)


@pytest.mark.parametrize(
    ("truth", "told"),
    [
        ("id,y / 2,3 / 1,2 / 2,4", "id '2'.* lines 2 and 4 of y.csv"),
        ("id,y / 01,3 / 02,2", "id '1'.* id '01'"),
        ("id,y / 2,3 / 1,high", "'high' on line 3 of y.csv"),
        ("id,y / 2,inf / 1,2", "line 2 of y.csv"),
        ("key,y / 1,2", "no column in common"),
    ],
)
def test_a_bad_truth_is_refused_at_its_own_line(truth, told):
    write("t.csv", QUANTILES)
    write("y.csv", truth)
    with pytest.raises(InputError, match=told):
        howsure.audit("t.csv", truth="y.csv")


def test_keys_match_only_where_they_are_the_same():
    days = [date(2024, 1, 30), date(2024, 1, 31), date(2024, 1, 31), None]
    table = {"id": ["1", "1", "01", "1"], "day": days, "prob": [0.5] * 4}
    write("y.csv", "id;day;y / 1;2024-01-30 00:00:00;1 / 1;31/01/2024;0 / 1;;1")
    report = howsure.audit(table, truth="y.csv")
    assert (report.results[0].rows, report.skipped) == (2, 2)


def test_the_truth_has_its_own_decimal_mark_and_may_share_the_forecasts_name():
    write("t.csv", "id,quantile_level,value / 1,0.5,1.5 / 2,0.5,2")
    write("y.csv", "id;value;kind / 1;1,5;a / 2;2,5;a")
    report = run_json("audit t.csv --truth y.csv --outcome value --case id --where \"kind = 'a'\"")
    assert scores(report, "wis") == {None: pytest.approx(0.25)}
    assert report["roles"]["outcome"] == ["true_value"]


def test_a_streamed_join_gives_the_plain_tables_report(monkeypatch):
    expected = howsure.audit(WHOLE)
    LOG.write_parquet("t.parquet")
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 10)
    monkeypatch.setattr(batches, "BATCH_ROWS", 70)
    assert_same(howsure.audit("t.parquet", truth=TRUTH.reverse()), expected)


def test_a_truth_serves_every_verb_and_is_never_overwritten():
    LOG.write_csv("t.csv")
    TRUTH.write_csv("y.csv")
    run_suggested(run("audit t.csv --truth y.csv"), "fit")
    assert run("apply repair.json t.csv -o new.csv").code == 0
    run_suggested(run("apply repair.json t.csv --truth y.csv -o o.parquet"), "audit")
    watched = howsure.monitor(LOG, reference=LOG, every=2, truth=TRUTH)
    assert watched.to_frame().equals(howsure.monitor(WHOLE, reference=WHOLE, every=2).to_frame())
    for verb in (
        "audit t.csv --json",
        "fit t.csv -o",
        "apply repair.json t.csv -o",
        "monitor t.csv --reference t.csv --every 2 --html",
    ):
        assert "is an input" in run(verb, "y.csv --truth y.csv").err
    with pytest.raises(InputError, match="is an input"):
        howsure.fit(LOG, truth="y.csv").save("y.csv")


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
def test_intervals_adapt_to_joined_outcomes():
    repair = howsure.fit(LOG, truth=TRUTH, method="conformal")
    found = repair.apply(pd.DataFrame(LOG.to_dict()), adapt=True, delay=1, truth=TRUTH.reverse())
    assert list(found["y_upper"]) == list(repair.apply(WHOLE, adapt=True, delay=1)["y_upper"])


def test_named_parts_of_a_path_are_columns():
    for model, prob in (("resnet", 0.9), ("vit", 0.6)):
        for seed in (1, 2):
            write(f"results/{model}/seed{seed}.csv", f"id,y,prob / 1,1,{prob} / 2,1,{prob}")
    report = run_json("audit 'results/{model}/seed{seed}.csv' --case id")
    assert scores(report, "brier") == pytest.approx({"resnet": 0.01, "vit": 0.16})
    assert report["roles"]["replicate"] == ["seed"]
    assert "two ways" in run("audit 'results/{a}{b}/*.csv'").err
    assert "such a column already" in run("audit 'results/{id}/*.csv'").err


@pytest.mark.parametrize(
    ("names", "levels"),
    [
        ("p10 P90", (0.1, 0.9)),
        ("q05", (0.05,)),
        ("Q2.5 Q50 Q97.5", (0.025, 0.5, 0.975)),
        ("0.1 quantile_0.9", (0.1, 0.9)),
        ("ETS-q-10", (0.1,)),
        ("p5 p95", (0.05, 0.95)),
        ("q025 q500 q975", (0.025, 0.5, 0.975)),
        ("q1 q2 q3", None),
        ("q1 q5 q9", None),
        ("q0.5 q2.5 q97.5", None),
        ("q25 q50 q100", None),
        ("q2_5 q97_5", None),
    ],
)
def test_quantile_names_are_read_one_way_or_refused(names, levels):
    table = {"y": [1.0]} | {name: [float(at)] for at, name in enumerate(names.split())}
    if levels is None:
        with pytest.raises(InputError, match="Name such columns"):
            howsure.audit(table, quantiles=names.split())
    else:
        report = howsure.audit(table, quantiles=names.split())
        assert report.schema.spec.levels == levels
        assert f"{levels[0]}" in str(report).partition("\n\n")[0]


MEMBERS = RANDOM.normal(size=(ROWS, 5))
SAMPLES = WHOLE[np.repeat(np.arange(ROWS), 5)].select(
    "id", "time", "y", draw=np.arange(5 * ROWS) + 10_000, value=MEMBERS.ravel()
)
PROB = RANDOM.uniform(0.3, 0.9, ROWS)
EVENTS = LOG.select("id", "time", p=PROB, y=pl.Series(RANDOM.random(ROWS) < PROB**3).cast(int))
FORMS = {
    "--case id --sample draw": SAMPLES,
    "--prob p --odds": EVENTS.with_columns(p=1 / pl.col("p")),
    "--prob p --out-of 5": EVENTS.with_columns(p=5 * pl.col("p")),
    "--prob p --prediction said": EVENTS.with_columns(
        said=pl.lit("cat"), y=pl.col("y").replace_strict({1: "cat", 0: "dog"})
    ),
    "--case id --category class": pl.concat(
        EVENTS.select("id", "time", "y", pl.lit(label).alias("class"), value=value)
        for label, value in ((1, PROB), (0, 1 - PROB))
    ),
}


@pytest.mark.parametrize("roles", FORMS)
def test_each_form_goes_through_every_verb(roles):
    FORMS[roles].write_csv("t.csv")
    FORMS[roles].drop("y", "said", strict=False).write_csv("new.csv")
    run_suggested(run("audit t.csv --reference t.csv", roles), "fit")
    assert run("apply repair.json new.csv -o o.csv").code == 0
    assert pl.read_csv("o.csv").drop_nulls().height == FORMS[roles].height
    (audit,) = run_suggested(run("apply repair.json t.csv -o o.parquet"), "audit")
    assert not audit.out.startswith("FAIL")
    assert run("monitor t.csv --reference t.csv --every 2", roles).code == 0


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
def test_long_samples_are_the_same_members():
    roles = {"case": "id", "sample": "draw"}
    shuffled = SAMPLES.sample(fraction=1, shuffle=True, seed=0)
    arrays = {"outcome": WHOLE["y"], "members": MEMBERS, "time": WHOLE["time"]}
    assert_same(howsure.audit(shuffled, **roles), howsure.audit(**arrays))
    repair = howsure.fit(SAMPLES, method="conformal", **roles)
    upper = repair.intervals(members=MEMBERS)[2]
    assert repair.intervals(SAMPLES)[2] == pytest.approx(np.repeat(upper, 5))
    live = howsure.AdaptiveIntervals(repair, delay=1)
    assert live.interval(time=0, members=MEMBERS[0]).upper == pytest.approx(upper[0])
    assert repair.apply(SAMPLES, adapt=True, delay=1)["y_upper"][0] == pytest.approx(upper[0])
    with pytest.raises(InputError, match="5 in row 4 and 4 in row 0"):
        howsure.audit(SAMPLES[1:], **roles)
    with pytest.raises(InputError, match="needs 5 samples"):
        repair.apply(SAMPLES[1:])


def test_the_audit_that_apply_suggests_takes_samples_of_replicates():
    pl.concat(SAMPLES.with_columns(seed=seed) for seed in (1, 2)).write_csv("t.csv")
    run("fit t.csv --case id --sample draw --replicate seed -o r.json")
    (audit,) = run_suggested(run("apply r.json t.csv -o out.csv"), "audit")
    assert f"On {10 * ROWS:,} rows, worth {ROWS}" in audit.out


def test_a_class_that_the_fit_never_saw_is_refused():
    table = FORMS["--case id --category class"]
    repair = howsure.fit(table, case="id", category="class", method="temperature")
    assert repair.probabilities(table).shape == (table.height, 2)
    with pytest.raises(InputError, match="holds '2' in row 0"):
        repair.apply(table.with_columns(pl.col("class").replace(1, 2)))
