from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import HowsureWarning
from tests.commands import run
from tests.repairs.cases import ROLES, fitted, table, two_outputs
from tests.samples import dates_from, unit_normal, with_notices


def changes(trial):
    return {change.metric: change for change in trial.changes}


@pytest.mark.parametrize("kind", ROLES)
def test_before_and_after_come_with_intervals_from_every_row(kind):
    repair = fitted(kind, data=table(kind, 1500))
    (trial,), (check,) = repair.story.trials, repair.checks
    assert trial.rows == check.after.results[0].rows == 1500
    main = changes(trial)[check.before.main_score if check.before else "crps"]
    assert main.after.low < main.after.value < main.after.high
    if kind == "point":
        assert main.before is None
    else:
        assert main.after.value < main.before.value
        assert trial.before == "fail"
        assert 0 < trial.gain.share.low < trial.gain.share.value < trial.gain.share.high


def test_the_figures_are_those_of_a_fit_that_never_saw_the_rows():
    data = table("binary").with_row_index("time")
    (trial,) = fitted("binary", "isotonic", data).story.trials
    later = fitted("binary", "isotonic", data[:400]).apply(data[400:])
    wanted = howsure.audit(later, prob="p_repaired").results[0].metrics["brier"]
    assert trial.measured("brier") == wanted


def test_each_row_is_judged_by_a_fit_without_its_fold():
    data = table("binary").with_row_index("time")
    (trial,) = fitted("binary", "isotonic", data).story.trials
    fold, repaired = pl.col("time") // 120, []
    for index in range(5):
        repair = fitted("binary", "isotonic", data.filter(fold != index))
        repaired.append(repair.apply(data.filter(fold == index)))
    wanted = howsure.audit(pl.concat(repaired), prob="p_repaired").results[0].metrics
    assert changes(trial)["brier"].after == wanted["brier"]
    stated = howsure.audit(data).results[0].metrics["log_loss"].value
    assert trial.gain.share.value == pytest.approx(1 - wanted["log_loss"].value / stated)


def test_the_gain_leads_and_each_finding_and_slice_is_followed_up(tmp_path):
    roles = {"outcome": "minutes", "lower": "lower", "upper": "upper", "level": 0.9}
    roles |= {"features": "eta", "where": "split = 'fit'"}
    (audited,) = howsure.audit("examples/deliveries.csv", **roles).results
    howsure.fit("examples/deliveries.csv", **roles).save(tmp_path / "r.json")
    repair = howsure.load(tmp_path / "r.json")
    (trial,), lines = repair.story.trials, repair.to_text().splitlines()
    assert lines[0].startswith("Repaired: the interval score falls")
    assert lines[1].startswith("PASS AFTER REPAIR")
    assert len(lines) <= 24
    assert (trial.before, trial.after) == (audited.verdict, "pass")
    assert {finding.before for finding in trial.findings} == {f.message for f in audited.findings}
    assert [part.where for part in trial.slices] == [part.where for part in audited.slices]
    assert trial.slices[0].observed_before < 0.82
    for part in trial.slices:
        assert part.observed_after == pytest.approx(0.9, abs=0.03)
    assert trial.gap_bound >= 2.3 * np.sqrt(0.9 * 0.1 / trial.rows) * 0.95


def test_the_worst_period_is_named():
    days = [date(2024, 1, 1) + timedelta(days=day) for day in range(900)]
    data = table("normal", 900).with_columns(date=pl.Series(days))
    data = data.with_columns(pl.col("y") + 50 * pl.int_range(900).is_between(750, 899))
    story = fitted("normal", "conformal", data).story
    assert story.trials[0].worst_period.startswith(
        f"{days[750]} to {days[899]}: the interval held 0%"
    )
    assert story.failed
    story = fitted("normal", "conformal", data[:750]).story
    assert "approximate" in story.guarantee
    assert "the future resembles the past" in story.guarantee


def test_a_promise_on_average_stands_beside_a_warning_about_a_range():
    random = np.random.default_rng(0)
    for _ in range(4):
        price = random.lognormal(5, 1, 4000)
        repair = howsure.fit(
            outcome=random.normal(price, price / 10), mean=price, method="conformal"
        )
        assert (repair.story.trials[0].after, repair.story.failed) == ("fail", False)
        assert "not hold in every range. Where it predicts over" in " ".join(str(repair).split())


def test_several_outputs_are_also_judged_together():
    roles = {"outcome": ["u", "v"], "mean": "{}_mean", "joint": True}
    trial = howsure.fit(two_outputs(3000, correlation=0), **roles).story.trials[-1]
    assert trial.output == "(all)"
    assert changes(trial)["coverage"].after.value == pytest.approx(0.9, abs=0.04)


def test_with_few_rows_nothing_is_claimed():
    story = fitted("normal", data=table("normal", 15)).story
    assert (story.trials, story.held_out) == ((), "There are too few rows to hold any out.")
    (trial,) = fitted("normal", data=table("normal", 120), level=0.99).story.trials
    assert trial.after is changes(trial)["coverage"].after is None


@pytest.mark.parametrize(("role", "unit"), [("cluster", "cluster"), ("time", "time stamp")])
def test_few_clusters_or_time_stamps_promise_no_level(role, unit):
    def guarantee(count):
        data = table("normal", 400).with_columns(k=pl.int_range(400) % count)
        return fitted("normal", data=data, **{role: "k"}).story.guarantee

    assert f"only 4 {unit}s, so 90% cannot be promised" in guarantee(4)
    assert "at least" not in guarantee(4)
    assert "at least 90%" in guarantee(40)


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
def test_fit_promises_nothing_that_the_latest_rows_refute(tmp_path):
    shift = pl.Series(8.0 * (np.arange(600) >= 400))
    unit_normal(date=dates_from(600)).with_columns(pl.col("outcome") + shift).write_csv(
        tmp_path / "t.csv"
    )
    ran = run("fit", tmp_path / "t.csv", "-o", tmp_path / "r.json", "--html", tmp_path / "r.html")
    loaded = howsure.load(tmp_path / "r.json")
    assert ran.code == 1
    assert loaded.story.failed
    for text in (ran.out, ran.err, (tmp_path / "r.html").read_text(), str(loaded)):
        assert "failed on the latest rows" in text
        assert "at least 90%" not in " ".join(text.split())


def drifting(kind, drift, seed=0):
    random, time = np.random.default_rng(seed), np.arange(3000)
    late = (time >= 2000) & drift
    if kind == "sets":
        stated = random.integers(4, size=3000)
        outcome = np.where(
            late | (random.random(3000) < 0.1), random.integers(4, size=3000), stated
        )
        return {"outcome": outcome, "classes": 0.025 + 0.9 * np.eye(4)[stated], "time": time}
    if kind == "joint":
        outcome = random.normal(size=(3000, 2)) + np.outer(late, [0, 3])
        return {"outcome": outcome, "mean": 0 * outcome, "time": time, "joint": True}
    outcome = random.normal(size=3000) + 2 * (late & (time % 15 == 7))
    return {"outcome": outcome, "mean": 0 * time, "time": time, "by": time % 15}


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
@pytest.mark.parametrize(
    ("kind", "named"), [("sets", "sets covered"), ("joint", "all outputs"), ("groups", "group '7'")]
)
def test_sets_joint_bands_and_groups_are_checked_too(kind, named):
    with pytest.warns(HowsureWarning, match=f"failed on the latest rows.*{named}"):
        assert "at least" not in howsure.fit(**drifting(kind, True)).story.guarantee
    assert "at least 90%" in howsure.fit(**drifting(kind, False)).story.guarantee


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
def test_sound_rows_seldom_fail():
    fits = (
        with_notices(howsure.fit, unit_normal(240, seed, date=dates_from(240)))[0]
        for seed in range(40)
    )
    assert sum(one_fit.story.failed for one_fit in fits) <= 1
