"""Fits, repairs, calibrators and the monitor, on input that once gave a wrong or silent result."""

import datetime
import warnings

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import howsure
from howsure import HowsureWarning, InputError, NotFittedError, scores
from tests.commands import run

pytestmark = pytest.mark.filterwarnings("error::howsure.HowsureWarning")


def forecasts(rows=600, seed=0, **columns):
    random = np.random.default_rng(seed)
    mean = random.normal(size=rows).round(2)
    outcome = mean + random.normal(size=rows).round(2)
    return pl.DataFrame({"mean": mean, "sd": 1.0, "outcome": outcome, **columns})


def days(count, start="2022-03-01"):
    return np.datetime64(start) + np.arange(count)


def without_outcomes(table, where):
    return table.with_columns(outcome=pl.when(~where).then("outcome"))


def noticed(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call(*arguments, **options)
    return result, " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize("role", ["model", "by"])
def test_fit_names_what_it_had_no_outcomes_for(role):
    table = forecasts(k=["tried"] * 570 + ["fresh"] * 30)
    repair, said = noticed(
        howsure.fit, without_outcomes(table, pl.col("k") == "fresh"), **{role: "k"}
    )
    assert "'fresh'" in said
    assert "'tried'" not in said
    assert "'fresh'" in str(repair)


def test_fit_names_an_output_with_no_outcomes():
    table = forecasts().select(u="outcome", u_mean="mean", v=pl.lit(None, float), v_mean="mean")
    with pytest.raises(InputError, match="outcome in 'v'"):
        howsure.fit(table, outcome=["u", "v"], mean="{}_mean")


@pytest.mark.parametrize("role", ["by", "model"])
@pytest.mark.parametrize(
    ("labels", "spellings"),
    [
        ([1, 2], [1, "1", 1.0, np.int8(1), " 1"]),
        ([True, False], [True, "true", np.True_]),
        (
            [datetime.date(2024, 5, 1), datetime.date(2024, 5, 2)],
            [datetime.date(2024, 5, 1), "2024-05-01", np.datetime64("2024-05-01")],
        ),
    ],
)
def test_a_live_group_is_one_however_it_is_spelt(role, labels, spellings, tmp_path):
    repair = howsure.fit(forecasts(k=labels * 300), method="conformal", **{role: "k"})
    uppers = set()
    for spelling in spellings:
        live = howsure.AdaptiveIntervals(repair, delay=1)
        first = live.interval(time=1, mean=0, sd=1, **{role: spelling})
        live.report(first.id, 50)
        live.save(tmp_path / "live.json")
        for later in spellings:
            again = howsure.AdaptiveIntervals.load(tmp_path / "live.json")
            uppers.add(again.interval(time=2, mean=0, sd=1, **{role: later}).upper)
    assert len(uppers) == 1
    assert uppers.pop() > first.upper


@pytest.mark.parametrize("weight", [1e-320, 1e-170, 1e12, 1e100])
def test_equal_weights_of_any_size_change_nothing(weight):
    past, log = (
        forecasts(seed=seed, date=days(30, start).repeat(20), w=np.full(600, weight))
        for seed, start in enumerate(["2022-01-01", "2023-01-01"])
    )
    log = log.with_columns(pl.col("outcome") * 2)

    def results(**roles):
        report = howsure.monitor(log, reference=past, every="1d", **roles)
        assert report.verdict == "fail"
        repair = howsure.fit(past, method="conformal", **roles)
        return (
            report.to_frame(),
            repair.apply(log, adapt=True, delay="1d"),
            repair.apply(log, levels=[0.001]),
        )

    for weighted, plain in zip(results(weight="w"), results(), strict=True):
        assert_frame_equal(weighted, plain)


def test_the_monitor_takes_weights_that_fade_by_the_day():
    log = forecasts(date=days(30).repeat(20), w=np.logspace(-250, 0, 30).repeat(20))
    weighted, plain = (
        howsure.monitor(log, reference=log, every="1d", weight=weight).to_frame()["observed"]
        for weight in ("w", "")
    )
    np.testing.assert_allclose(weighted, plain)


def test_apply_tells_a_forecast_of_quantiles_from_the_levels_to_add():
    stated = np.tile([-1.0, 0.0, 1.0], (600, 1))
    outcome = forecasts()["outcome"]
    repair = howsure.fit(outcome=outcome, quantiles=stated, quantile_level=[0.05, 0.5, 0.95])
    found = repair.apply(quantiles=stated[:1], levels=[0.25])
    _, lower, upper = repair.intervals(quantiles=stated[:1])
    assert found.select("outcome_lower", "outcome_upper").row(0) == (lower[0], upper[0])
    assert found["outcome_q0.25"][0] == repair.quantiles(quantiles=stated[:1], levels=[0.25])[0, 0]
    table = found.select("q0.05", "q0.5", "q0.95")
    assert_frame_equal(repair.apply(quantiles=stated[:1]), repair.apply(table))
    assert_frame_equal(repair.apply(table, quantiles=[0.25]), found)
    normal = howsure.fit(forecasts())
    assert "outcome_q0.25" in normal.apply(mean=[0], sd=[1], quantiles=[0.25]).columns


def test_a_clone_is_uncalibrated_and_keeps_its_fitted_model():
    x, y = forecasts().select("mean").to_numpy(), forecasts()["outcome"].to_numpy()
    model = LinearRegression().fit(x[:200], y[:200])
    x, y = x[200:], y[200:]
    bands = howsure.ConformalPredictor(model, alpha=0.2).calibrate(x, y)
    copy = clone(bands)
    with pytest.raises(NotFittedError):
        copy.predict_intervals(x)
    np.testing.assert_equal(copy.calibrate(x, y).predict_intervals(x), bands.predict_intervals(x))
    posterior = clone(howsure.PosteriorCalibrator(7).fit(y, x[:, 0], np.ones(400)))
    assert repr(posterior) == "PosteriorCalibrator(n_bins=7, not fitted)"


def test_the_calibrators_refuse_a_classifier():
    x, y = forecasts().select("mean").to_numpy(), forecasts()["outcome"].to_numpy() > 0
    model, piped = (
        LogisticRegression().fit(x, y),
        make_pipeline(StandardScaler(), LinearSVC(dual=False)),
    )
    for classifier in (model, piped.fit(x, y), [model, model]):
        for calibrator in (howsure.ConformalPredictor, howsure.PosteriorCalibrator):
            with pytest.raises(InputError, match="class sets"):
                calibrator(classifier)
    with pytest.raises(InputError, match="class sets"):
        howsure.PosteriorCalibrator().fit(y * 1, model.predict(x) * 1, np.ones(600))


def test_fit_promises_nothing_that_the_latest_rows_refute(tmp_path):
    shift = pl.Series(8.0 * (np.arange(600) >= 400))
    forecasts(date=days(600)).with_columns(pl.col("outcome") + shift).write_csv(tmp_path / "t.csv")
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


@pytest.mark.parametrize(
    ("kind", "named"), [("sets", "sets covered"), ("joint", "all outputs"), ("groups", "group '7'")]
)
def test_sets_joint_bands_and_groups_are_checked_too(kind, named):
    with pytest.warns(HowsureWarning, match=f"failed on the latest rows.*{named}"):
        assert "at least" not in howsure.fit(**drifting(kind, True)).story.guarantee
    assert "at least 90%" in howsure.fit(**drifting(kind, False)).story.guarantee


def test_sound_rows_seldom_fail():
    fits = (noticed(howsure.fit, forecasts(240, seed, date=days(240)))[0] for seed in range(40))
    assert sum(each.story.failed for each in fits) <= 1


@pytest.mark.parametrize("rows", [20, 50, 100])
@pytest.mark.parametrize("fault", ["none", "narrow", "biased"])
def test_few_rows_keep_a_right_ensemble_and_mend_a_wrong_one(rows, fault):
    random = np.random.default_rng(rows)

    def drawn(count):
        z = random.normal(size=(count, 51))
        z[:, 1:] = {"none": z, "narrow": z / 5, "biased": z - 2}[fault][:, 1:]
        return np.exp(z[:, 0]), np.exp(z[:, 1:])

    outcome, members = drawn(4000)
    stated = np.quantile(members, [0.05, 0.95], axis=1, method="weibull")
    new, found = pl.DataFrame(members, [f"members_{i}" for i in range(50)]), []
    for _ in range(30):
        past = dict(zip(("outcome", "members"), drawn(rows), strict=True))
        repair = howsure.fit(**past, floor=0)
        assert fault == "none" or repair.method != "padded"
        _, lower, upper = repair.intervals(new)
        score = scores.interval_score(lower, upper, 0.9, outcome).mean()
        found.append((score, np.mean(outcome < lower), np.mean(outcome > upper)))
    score, below, above = np.mean(found, axis=0)
    before = scores.interval_score(*stated, 0.9, outcome).mean()
    assert below + above < 0.13
    assert score < before * (1 + 2 / rows if fault == "none" else 0.9)
    assert fault != "none" or abs(below - above) < 0.02


def test_counts_get_a_floor_of_zero_for_each_output(tmp_path):
    random = np.random.default_rng(0)
    rate = random.uniform(0.2, 4, 500)
    outcomes = {"count": 0, "change": -1, "total": 50}
    table = pl.DataFrame(
        {name: random.poisson(rate) + shift for name, shift in outcomes.items()}
        | {f"{name}_mean": rate + shift for name, shift in outcomes.items()}
    )
    roles = {"outcome": list(outcomes), "mean": "{}_mean"}
    new = dict.fromkeys(table.columns[3:], (0.0,))
    with pytest.warns(HowsureWarning, match="in 'count' reach down to 0"):
        repair = howsure.fit(table, **roles)
    assert np.sign(repair.intervals(pl.DataFrame(new))[1][0]).tolist() == [0, -1, -1]
    assert (
        howsure.fit(table, floor={"count": -0.5}, **roles).intervals(table)[1][:, 0].min() == -0.5
    )
    table.write_csv(tmp_path / "t.csv")
    ran = run(
        "fit",
        tmp_path / "t.csv",
        "--outcome count --mean count_mean --floor=-inf -o",
        tmp_path / "r.json",
    )
    assert (ran.code, ran.err) == (0, "")
    assert howsure.load(tmp_path / "r.json").intervals(table)[1].min() < 0


def test_amounts_that_only_come_near_zero_get_the_floor_too():
    outcome = np.random.default_rng(0).exponential(3, 300)
    with pytest.warns(HowsureWarning, match="0 is taken as the floor"):
        assert howsure.fit(outcome=outcome, mean=np.full(300, 3)).intervals(mean=[1])[1] == 0


def test_adapting_says_when_outcomes_pass_the_floor():
    repair = howsure.fit(forecasts().with_columns(pl.col("outcome").abs()), floor=0)
    with pytest.warns(HowsureWarning, match="past the repair's floor"):
        repair.apply(forecasts(seed=1, date=days(600)), adapt=True, delay="1d")


@pytest.mark.parametrize("time", ["date", ""])
def test_adapting_on_the_rows_of_the_fit_gives_a_notice(time, tmp_path):
    log = forecasts(900, date=days(900)).with_columns(
        sd=np.random.default_rng(1).uniform(0.9, 1.1, 900)
    )
    howsure.fit(log[:500], time=time).save(tmp_path / "r.json")
    for rows, known in ((log, True), (log[:500], True), (log[500:], False)):
        rows.write_csv(tmp_path / "log.csv")
        ran = run(
            "apply",
            tmp_path / "r.json",
            tmp_path / "log.csv",
            "--adapt --delay 1d --time date -o",
            tmp_path / "out.csv",
        )
        assert ran.code == 0
        assert ("hindsight" in ran.err) == known
