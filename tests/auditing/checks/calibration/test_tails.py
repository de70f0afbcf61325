"""Stated tails: their backtests, their own scale, and the expected shortfall."""

import numpy as np
import pytest
from scipy import stats

import howsure
from benchmarks import scenarios
from tests.samples import codes


def breached_on(days, count=250, level=0.01, **more):
    outward = 1 if level > 0.5 else -1
    outcome = np.isin(np.arange(count), days) * 2.0 * outward
    return howsure.audit(**scenarios.as_quantile(outcome, level, outward) | more)


@pytest.mark.parametrize("level", [0.01, 0.99])
def test_the_basel_zones(level):
    zones = [breached_on(range(n), level=level).results[0].tails[0].zone for n in range(12)]
    assert zones == ["green"] * 5 + ["yellow"] * 5 + ["red"] * 2


def test_kupiec_accepts_the_published_regions():
    """Kupiec (1995), as Jorion's Value at Risk tabulates it: the counts accepted at 95%."""
    for level, days, accepted in [(0.01, 510, range(2, 11)), (0.05, 1000, range(38, 65))]:
        for count in (accepted[0] - 1, accepted[0], accepted[-1], accepted[-1] + 1):
            tail = breached_on(range(count), days, level).results[0].tails[0]
            assert (tail.breaches, tail.expected) == (count, pytest.approx(level * days))
            assert (tail.kupiec_p > 0.05) == (count in accepted)


def test_christoffersen_is_the_g_test_of_the_transitions_in_time_order():
    random = np.random.default_rng(0)
    breached = scenarios.overlapping_shocks(random, 600, 2) < -1.6
    table = stats.contingency.crosstab(breached[:-1], breached[1:]).count
    expected = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").pvalue
    order = random.permutation(600)
    roles = scenarios.as_quantile(-2.0 * breached[order], 0.05, -1) | {"time": order}
    assert howsure.audit(**roles).results[0].tails[0].christoffersen_p == pytest.approx(expected)


@pytest.mark.parametrize("time", [None, np.arange(250) // 2])
def test_christoffersen_needs_one_series_and_groups_have_their_own(time):
    assert breached_on([3, 4], time=time).results[0].tails[0].christoffersen_p is None
    report = breached_on([3, 5], time=np.arange(250) // 2, by=np.arange(250) % 2)
    assert [result.tails[0].breaches for result in report.results] == [2, 0, 2]
    assert report.results[2].tails[0].christoffersen_p < 0.02


def test_the_backtest_is_in_the_json_the_text_and_the_plots():
    report = breached_on(range(0, 250, 25))
    tail = report.to_dict()["results"][0]["tails"][0]
    assert [tail[key] for key in ("level", "expected", "breaches", "zone")] == [
        0.01,
        2.5,
        10,
        "red",
    ]
    assert "below 1% 10 2.5 <0.001" in " ".join(str(report).split())
    lines = report.plot()["breaches: 1% quantile"].axes[0].lines
    assert [line.get_ydata()[-1] for line in lines] == [2.5, 10]


def test_a_distribution_states_the_tails_of_its_level_only():
    roles = scenarios.normal(np.random.default_rng(0), 500)
    assert howsure.audit(**roles).results[0].tails == ()
    for level, ends in [(0.99, [0.005, 0.995]), (0.98, [0.01, 0.99]), (0.8, [])]:
        tails = howsure.audit(**roles, level=level).results[0].tails
        assert [tail.level for tail in tails] == ends


def test_the_rows_that_a_far_tail_asks_for_would_vouch_for_it():
    def audit(seed, days):
        returns = np.random.default_rng(seed).normal(size=days)
        return howsure.audit(**scenarios.as_quantile(returns, 0.005, -2.576)).results[0]

    first = audit(0, 250)
    assert first.verdict == "unsure"
    assert "0.5% quantile could be breached" in first.findings[-1].message
    assert sum(audit(seed, first.rows_needed).verdict == "pass" for seed in range(20)) >= 14


def test_heavy_tails_are_not_called_underconfidence():
    outcome = np.random.default_rng(0).standard_t(4, 10_000) / 2**0.5
    result = howsure.audit(**scenarios.as_normal(outcome)).results[0]
    assert "underconfident" not in codes(result)
    assert "too wide in the middle and too thin in the tails" in result.findings[0].message


@pytest.mark.parametrize("members", [3, 20])
def test_huge_misses_fail_an_ensemble_unless_its_members_have_them_too(members):
    random = np.random.default_rng(0)
    outcome = scenarios.huge_misses(random, 20_000)
    calm = random.normal(size=(20_000, members))
    wild = scenarios.huge_misses(random, calm.size).reshape(calm.shape)
    assert howsure.audit(outcome=outcome, members=wild).verdict == "pass"
    assert howsure.audit(outcome=outcome, members=calm).verdict == "fail"


def with_shortfall(returns, quantile, shortfall):
    roles = scenarios.as_quantile(returns, 0.025, quantile)
    return howsure.audit(**roles, shortfall=np.full(len(returns), shortfall)).results[0]


def test_an_understated_shortfall_fails_though_the_quantile_is_right():
    returns, quantile = np.random.default_rng(0).standard_t(3, 8000), stats.t.ppf(0.025, 3)
    truth = stats.t.expect(args=(3,), ub=quantile, conditional=True)
    right, thin = (with_shortfall(returns, quantile, es) for es in (truth, quantile * 1.19))
    assert (right.verdict, thin.verdict) == ("pass", "fail")
    assert right.tails[0].shortfall_p > 0.05 > 0.001 > thin.tails[0].shortfall_p
    z2 = 1 - returns[returns < quantile].sum() / (8000 * 0.025 * truth)
    assert right.tails[0].shortfall_z2 == pytest.approx(z2)


def test_a_shortfall_of_the_wrong_sign_or_with_no_tail_is_refused():
    with pytest.raises(howsure.InputError, match="not below the quantile in"):
        with_shortfall(np.arange(9.0), -2, 2.3)
    with pytest.raises(howsure.InputError, match="beside one quantile"):
        howsure.audit(**scenarios.as_normal(np.arange(9.0)), shortfall=np.ones(9))


@pytest.mark.parametrize("seed", range(3))
def test_exact_quantiles_of_skewed_claims_have_no_huge_misses(seed):
    random, levels = np.random.default_rng(seed), (0.1, 0.5, 0.9)
    chance = random.uniform(0.01, 0.15, 5000)
    claims = (random.random(5000) < chance) * random.exponential(size=5000)
    stated = {level: np.log(np.maximum(chance / (1 - level), 1)) for level in levels}
    assert howsure.audit(outcome=claims, quantiles=stated).verdict != "fail"
    stated = {level: np.full(5000, stats.lognorm.ppf(level, 2)) for level in levels}
    assert howsure.audit(outcome=random.lognormal(0, 2, 5000), quantiles=stated).verdict != "fail"


def test_one_wild_width_hides_no_huge_miss():
    roles = scenarios.as_band(scenarios.huge_misses(np.random.default_rng(0)))
    roles["upper"][0] = 1e9
    assert "certain-and-wrong" in codes(howsure.audit(**roles).results[0])


def test_rounding_gives_no_pass_beside_a_red_zone():
    random = np.random.default_rng(0)
    usual = random.integers(0, 6, 20_000)
    outcome = usual + (random.random(20_000) < 0.02)
    result = howsure.audit(outcome=outcome, quantiles={0.99: usual + 0.95}).results[0]
    assert (result.verdict, result.tails[0].zone) == ("unsure", "red")


def test_a_far_tail_is_followed_beside_other_quantiles():
    outcome, late = np.random.default_rng(0).normal(size=10_000), np.arange(10_000) >= 9500
    stated = {0.01: np.where(late, -1.64, -2.45), 0.05: np.full(10_000, -1.64), 0.5: outcome * 0}
    result = howsure.audit(outcome=outcome, quantiles=stated, time=np.arange(10_000)).results[0]
    assert (result.verdict, codes(result)[0]) == ("fail", "changed-over-time")


def test_copies_of_a_day_are_backtested_once():
    days = np.arange(250)
    roles = {
        "outcome": -2.0 * np.isin(days, [3, 4, 90]),
        "quantiles": -np.ones((250, 1)),
        "time": days,
    }
    copied = {role: np.concatenate([values] * 7) for role, values in roles.items()}
    seeds = np.repeat(np.arange(7), 250)
    once, often = (
        howsure.audit(**each, quantile_level=[0.01]).results[0].tails
        for each in (roles, copied | {"replicate": seeds})
    )
    assert once == often


def test_one_crash_is_not_taken_for_an_overlap_of_the_outcomes():
    returns = np.random.default_rng(1).normal(size=250)
    returns[150:170] = -6
    roles = scenarios.as_quantile(returns, 0.01, -2.326) | {"time": np.arange(250)}
    assert howsure.audit(**roles).verdict == "fail"
