"""When a forecast stays as it is, and when it is repaired on a log scale."""

import numpy as np
import pytest
from scipy.special import expit, ndtri
from scipy.stats import t as student

import howsure

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def sound(kind, rows=2000):
    """Outcomes, a forecast that is right, and its quantiles at `LEVELS`."""
    random = np.random.default_rng(1)
    mean, sd = random.normal(size=rows), random.uniform(0.5, 2, rows)
    z, standard = random.normal(size=rows), ndtri(LEVELS)
    if kind == "student-t":
        z, standard = random.standard_t(8, rows) * 0.75**0.5, student.ppf(LEVELS, 8) * 0.75**0.5
    stated = mean[:, None] + sd[:, None] * standard
    forecast = {
        "normal": {"mean": mean, "sd": sd},
        "student-t": {"mean": mean, "sd": sd, "df": 8},
        "interval": {"lower": stated[:, 0], "upper": stated[:, -1], "level": 0.9},
        "quantiles": {"quantiles": dict(zip(LEVELS, stated.T, strict=True))},
    }[kind]
    return mean + sd * z, forecast, stated


@pytest.mark.parametrize("kind", ["normal", "student-t", "interval", "quantiles"])
def test_a_number_that_needs_nothing_stays_as_it_is_and_is_told_so(kind, tmp_path):
    outcome, forecast, stated = sound(kind)
    howsure.fit(outcome=outcome, **forecast).save(tmp_path / "r.json")
    repair = howsure.load(tmp_path / "r.json")
    assert repair.method == "none"
    assert str(repair).startswith("No repair is needed")
    assert "at least" not in repair.story.guarantee
    np.testing.assert_allclose(np.transpose(repair.intervals(**forecast)[1:]), stated[:, [0, -1]])
    forecast.pop("level", None)
    np.testing.assert_allclose(repair.quantiles(levels=LEVELS, **forecast), stated, atol=1e-9)


def test_the_exact_split_and_few_rows_never_take_an_interval_on_trust():
    outcome, forecast, _ = sound("normal")
    assert howsure.fit(outcome=outcome, **forecast, cross_fit=False).method != "none"
    outcome, forecast, _ = sound("normal", 30)
    assert howsure.fit(outcome=outcome, **forecast).method == "conformal"


def test_one_certain_miss_does_not_leave_failed_probabilities_as_they_are():
    for seed in range(8):
        random = np.random.default_rng(seed)
        logits = random.normal(0, 1.2, 100)
        prob, outcome = expit(5 * logits), random.random(100) < expit(logits)
        prob[0], outcome[0] = 1.0, False
        assert howsure.fit(outcome=outcome, prob=prob).method == "blend"


@pytest.mark.filterwarnings("ignore:.*0 is taken as the floor")
def test_counts_of_many_sizes_are_repaired_in_proportion():
    random = np.random.default_rng(0)
    size = np.exp(random.uniform(2, 9, 1000))
    outcome = np.round(1.5 * size * random.lognormal(0, 0.4, 1000))
    stated = np.exp(0.1 * ndtri(LEVELS))
    quantiles = dict(zip(LEVELS, np.outer(stated, size), strict=True))
    repair = howsure.fit(outcome=outcome, quantiles=quantiles)
    assert repair.method == "log"
    new = np.outer([500, 1e6], stated)
    wanted = np.outer([500, 1e6], 1.5 * np.exp(0.4 * ndtri(LEVELS)))
    np.testing.assert_allclose(repair.quantiles(quantiles=new, levels=LEVELS), wanted, rtol=0.12)
    assert np.isfinite(repair.intervals(quantiles=-new[:, ::-1])).all()


def test_an_unsure_forecast_that_is_changed_is_not_told_that_it_needs_nothing():
    outcome, forecast, _ = sound("normal", 60)
    text = str(howsure.fit(outcome=outcome, **forecast))
    assert text.startswith("No gain is shown: the CRPS")


def test_a_rise_that_only_the_paired_scores_show_is_worse():
    """The rows' sizes vary so much that each score's own interval holds the other score."""
    random = np.random.default_rng(0)
    sd = np.exp(random.normal(0, 2, 400))
    forecast = {"outcome": sd * random.normal(size=400), "mean": np.zeros(400), "sd": sd}
    repair = howsure.fit(**forecast, method="residuals")
    (trial,) = repair.story.trials
    assert trial.gain.share.high < -0.05
    assert not any(change.worse for change in trial.changes)
    assert trial.gain.metric in [change.metric for change in trial.worsened]
    assert repair.to_metrics()["failed"] == 1
