"""Student-t forecasts, whose degrees of freedom are a number or a column."""

import numpy as np
import polars as pl
import pytest
from scipy import integrate, stats

import howsure
from howsure.forecasts.student import StudentT
from tests.commands import run
from tests.samples import assert_same, figures, sample


def stated(mean, sd, df):
    return stats.t(df, mean, sd * np.sqrt(1 - 2 / df))


def arrays(rows=4000, df=3.0, seed=0):
    random = np.random.default_rng(seed)
    mean, sd = random.normal(10, 3, rows), random.uniform(0.5, 2, rows)
    return {"outcome": stated(mean, sd, df).rvs(random_state=random), "mean": mean, "sd": sd}


def values(report, index=0):
    metrics = report.results[index].metrics
    return {name: metric.value for name, metric in metrics.items() if name != "relative_score"}


@pytest.mark.parametrize("df", [2.05, 3, 7.5, 400])
@pytest.mark.parametrize("outcome", [1.0, 2.2, -30.0])
def test_the_scores_are_those_of_the_distribution(df, outcome):
    own = stated(1, 2, df)
    crps = integrate.quad(lambda x: own.cdf(x) ** 2, -np.inf, outcome)[0]
    crps += integrate.quad(lambda x: own.sf(x) ** 2, outcome, np.inf)[0]
    found = values(howsure.audit(outcome=[outcome], mean=[1], sd=[2], df=df, level=0.8))
    assert found["crps"] == pytest.approx(crps, rel=1e-7)
    assert found["log_score"] == pytest.approx(-own.logpdf(outcome))
    assert found["width"] == pytest.approx(own.ppf(0.9) - own.ppf(0.1))


@pytest.mark.parametrize("df", [1e9, 1e90])
def test_with_many_degrees_of_freedom_it_is_normal(df):
    given = arrays(300, df=30)
    given["sd"][:2], given["outcome"][0] = 0, given["mean"][0]
    given["outcome"][1] = given["mean"][1]
    found, normal = values(howsure.audit(**given, df=df)), values(howsure.audit(**given))
    assert found == pytest.approx(normal, rel=1e-6)


def test_heavy_tails_pass_only_where_they_are_stated():
    given = arrays(20_000)
    verdicts = [howsure.audit(**given, df=df).verdict for df in (3, None, 30, 2.2)]
    assert verdicts == ["pass", "fail", "fail", "fail"]


@pytest.mark.parametrize("df", [np.full(5000, 3.0), np.linspace(2.5, 20, 5000)])
@pytest.mark.parametrize("step", [0.0, 1.0])
def test_shares_and_far_misses_follow_each_rows_own_tails(df, step):
    given = arrays(5000, df)
    mean, sd, outcome = given["mean"], given["sd"], given["outcome"]
    forecast, own = StudentT(mean, sd, df), stated(mean, sd, df)
    for claim, share, _ in forecast.shares(outcome.round() if step else outcome, step):
        if step:
            noise = np.sqrt(claim.stated * (1 - claim.stated) / 5000)
            assert share.mean() == pytest.approx(claim.stated, abs=3 * noise)
        else:
            pit = own.cdf(outcome)
            assert (share == ((claim.low <= pit) & (pit < claim.high))).all()
    chance = forecast.far_misses(outcome, sd).chance
    np.testing.assert_allclose(chance, 2 * own.sf(mean + 8 * sd))


def test_every_way_to_give_a_constant_agrees():
    given = arrays(500)
    table, expected = pl.DataFrame(given), howsure.audit(**given, df=np.full(500, 3))
    for df in (3, 3.0, "3", np.int64(3), np.array(3.0)):
        assert_same(howsure.audit(**given, df=df), expected)
        assert_same(howsure.audit(table, df=df), expected)
    assert_same(howsure.audit(table.with_columns(nu=3), df="nu"), expected)


def test_a_column_is_not_taken_by_its_name():
    table, _ = sample("normal")
    assert howsure.audit(table.with_columns(df=3, pit=0.5)).kind == "normal"


@pytest.mark.parametrize(
    ("df", "own"), [(5, (5, 5)), ("n_b", (9, 9)), ([4, 9], (4, 9)), (["n_b", "n_a"], (4, 9))]
)
def test_forecasters_and_outputs_share_degrees_of_freedom_or_have_their_own(df, own):
    columns = {
        f"{role}_{name}": column
        for seed, name in enumerate("ab")
        for role, column in arrays(300, seed=seed).items()
    }
    table = pl.DataFrame(columns).with_columns(n_a=4, n_b=9)
    for outcome in ("outcome_a", "outcome_?"):
        report = howsure.audit(table, outcome=outcome, mean="mean_?", sd="sd_?", df=df)
        for index, name in enumerate("ab"):
            roles = {"mean": f"mean_{name}", "sd": f"sd_{name}", "df": own[index]}
            alone = howsure.audit(table, outcome=outcome.replace("?", name), **roles)
            assert values(report, index) == pytest.approx(values(alone))


def test_arrays_of_several_outputs():
    given = {role: column.reshape(-1, 2) for role, column in arrays(600).items()}
    expected = list(figures(howsure.audit(**given, df=3)).values())
    threes = np.full((300, 2), 3)
    for df in (threes, threes[:, 0], {0: threes[:, 0], 1: threes[:, 1]}):
        assert list(figures(howsure.audit(**given, df=df)).values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ("--df 2", "--df is 2. --sd is a standard deviation"),
        ("--df low", "'low' holds 1.5 in line 3"),
        ("--df nan", "Give a finite number"),
        ("--df 5", "that number, or the column '5'"),
        ("--df '?' --outcome outcome", "that number, or the column '5'"),
        ("--df 4 --mean mean", "--sd, which is missing"),
        ("--df 4 --df 6", "different numbers of columns"),
    ],
)
def test_refusals(given, told, tmp_path):
    table = pl.DataFrame(arrays(3) | {"low": [3.0, 1.5, 3.0], "5": [7, 7, 7]})
    table.write_csv(tmp_path / "t.csv")
    ran = run(f"audit {tmp_path / 't.csv'} {given}")
    assert (ran.code, told in ran.err) == (2, True), ran.err


def test_a_table_given_as_df_is_told_where_it_goes():
    with pytest.raises(howsure.InputError, match="df is the degrees of freedom"):
        howsure.audit(df=pl.DataFrame(arrays(5)), outcome="outcome")


def test_a_references_number_is_held_to_the_logs():
    log = arrays() | {"reference": arrays(seed=1) | {"df": 3}, "every": 100}
    assert howsure.monitor(**log, df=np.full(4000, 3)).alarm is None
    with pytest.raises(howsure.InputError, match="In the reference: df is fixed at 4"):
        howsure.monitor(**log, df=4)


def test_the_monitor_holds_it_to_its_own_tails():
    def watched(log):
        table, reference = (pl.DataFrame(each) for each in (log, arrays(seed=1)))
        return howsure.monitor(table, reference=reference, every=100, df=3).alarm

    assert watched(arrays()) is None
    assert watched(arrays(df=100) | {"sd": arrays()["sd"] * 0.8}) is not None
