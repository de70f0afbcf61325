"""Each message is true of its numbers, and its advice does no harm."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, ndtr

import howsure
from tests.commands import run, run_suggested
from tests.samples import codes, sample

ROW = pl.int_range(pl.len())


@pytest.mark.parametrize(("level", "sign"), [(0.01, -1), (0.99, 1), (0.025, -1)])
def test_a_tail_that_is_never_breached_fails(level, sign):
    returns = np.random.default_rng(0).normal(0, 0.01, 2500)
    report = howsure.audit(
        outcome=returns, quantiles={level: np.full(2500, 2.3 * sign)}, time=np.arange(2500)
    )
    assert (report.verdict, codes(report.results[0])[0]) == ("fail", "underconfident")
    assert "units" in report.results[0].findings[0].remedy


def test_a_tail_that_is_a_little_wide_or_tied_passes():
    random = np.random.default_rng(0)
    wide = howsure.audit(outcome=random.normal(size=20_000), quantiles={0.01: [-2.45] * 20_000})
    tied = howsure.audit(outcome=random.poisson(2, 20_000), quantiles={0.01: [0] * 20_000})
    assert (wide.verdict, tied.verdict) == ("pass", "pass")


def test_a_level_keeps_its_digits():
    outcome = np.random.default_rng(0).normal(size=400)
    assert (
        "below 0.25%" in howsure.audit(outcome=outcome, quantiles={0.0025: [-2.8] * 400}).to_text()
    )


@pytest.mark.parametrize("role", ["by", "model"])
def test_one_reversed_part_is_not_told_to_turn_all_round(role):
    table = sample("binary", 8000)[0].with_columns(part=ROW % 8)
    turned = pl.when(pl.col("part") == 3).then(1 - pl.col("p")).otherwise("p")
    text = howsure.audit(table.with_columns(p=turned), **{role: "part"}).to_text(full=True)
    assert "reversed" in text
    assert "positive" not in text


def test_a_confidence_that_is_right_more_often_than_it_says_is_underconfident():
    random = np.random.default_rng(0)
    prob = random.uniform(0.5, 1, 20_000)
    truth = np.select([prob < 0.6, prob < 0.9], [0.8, prob - 0.08], prob)
    findings = howsure.audit(prob=prob, outcome=random.random(20_000) < truth).results[0].findings
    assert [f.code for f in findings if "50 to 60%" in f.message or "60% or less" in f.message] == [
        "underconfident"
    ]


def test_the_printed_fit_repairs_every_forecaster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = sample("binary", 2000)[0].select("y", a=pl.col("p") ** 2, b=pl.col("p") ** 3)
    table.write_csv("t.csv")
    run_suggested(run("audit t.csv --prob a --prob b"), "fit")
    assert [account.model for account in howsure.load("repair.json").story.accounts] == ["a", "b"]


def test_a_forecast_without_skill_explains_no_noise():
    random = np.random.default_rng(0)
    logit = random.normal(-3, 0.7, 4000)
    report = howsure.audit(outcome=random.random(4000) < expit(logit), prob=expit(logit + 2.5))
    assert report.results[0].metrics["skill"].value < 0
    assert "explains most" not in report.to_text(full=True)
    sharp = random.choice([0.02, 0.98], 4000)
    assert (
        "explains most" in howsure.audit(outcome=random.random(4000) < sharp, prob=sharp).to_text()
    )


def replicates(shared_noise, seed_noise, name="a", days=2000, seeds=8):
    random = np.random.default_rng(0)
    prob = 0.5 + random.normal(0, shared_noise, days) + random.normal(0, seed_noise, (seeds, days))
    return pl.DataFrame(
        {
            "model": name,
            "case": np.tile(np.arange(days), seeds),
            "seed": np.repeat(np.arange(seeds), days),
            "y": np.tile(random.integers(0, 2, days), seeds),
            "p": prob.clip(0, 1).ravel(),
        }
    )


def test_seeds_whose_mean_is_calibrated_are_not_wrong_together():
    noisy = codes(howsure.audit(replicates(0, 0.09)).results[0])
    assert "replicates-disagree" in noisy
    assert "confidently-wrong" not in noisy
    assert "confidently-wrong" in codes(howsure.audit(replicates(0.15, 0.03)).results[0])


def test_the_first_screen_shows_the_highest_legs():
    noises = [0.01, 0.01, 0.02, 0.02, 0.3, 0.4]
    table = pl.concat(replicates(0, sd, f"a{i}", 300, 3) for i, sd in enumerate(noises))
    text = howsure.audit(table.with_columns(y=pl.col("case") % 2)).to_text()
    assert "Epistemic leg: a5 " in text


def test_models_that_were_not_compared_are_not_called_best_first():
    table = sample("binary", 600)[0].with_columns(model=ROW % 2)
    assert "best first" not in howsure.audit(table).to_text()
    paired = table.with_columns(case=ROW // 2, y=pl.col("y").gather(ROW // 2 * 2))
    assert "best first" in howsure.audit(paired).to_text()


def test_the_interval_of_auroc_holds_with_five_events():
    random, outcome, held = np.random.default_rng(0), np.arange(100) < 5, []
    for _ in range(80):
        prob = ndtr(random.normal(-2 + 2 * outcome))
        auroc = howsure.audit(outcome=outcome, prob=prob).results[0].metrics["auroc"]
        held.append(auroc.low <= ndtr(2**0.5) <= auroc.high)
    assert np.mean(held) >= 0.92
