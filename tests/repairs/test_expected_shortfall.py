import json

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import howsure
from howsure import HowsureWarning, InputError
from tests import commands

TAIL = 0.025
ONE = {"quantiles": "var=0.025", "shortfall": "es"}
TWO = {"quantiles": ["var=0.025", "var99=0.01"], "shortfall": "es=0.975"}


def returns(days, seed, df=5, garch=True):
    """Student-t returns, and the tails of a normal with their true volatility."""
    shocks = np.random.default_rng(seed).standard_t(df, days) * np.sqrt(1 - 2 / df)
    variance = np.ones(days)
    for day in range(1, days if garch else 0):
        variance[day] = 0.02 + (0.08 * shocks[day - 1] ** 2 + 0.9) * variance[day - 1]
    sd, z = np.sqrt(variance), norm.ppf(TAIL)
    stated = {"var": sd * z, "var99": sd * norm.ppf(0.01), "es": -sd * norm.pdf(z) / TAIL}
    return pl.DataFrame({"day": np.arange(days), "y": sd * shocks} | stated)


def depth_ratio(table):
    """The total loss beyond the quantile over that which the shortfall states."""
    depth = (table["var"] - table["y"]).clip(0) / (table["var"] - table["es"])
    return depth.mean() / TAIL


@pytest.mark.parametrize(("roles", "shape"), [(ONE, {"df": 4, "garch": False}), (TWO, {})])
def test_the_repaired_pair_is_right_on_new_days(roles, shape):
    repair = howsure.fit(returns(10_000, 0, **shape), **roles)
    new = returns(20_000, 1, **shape)
    repaired = repair.apply(new, replace=True)
    assert (repaired["es"] < repaired["var"]).all()
    assert depth_ratio(new) > 1.8
    assert depth_ratio(repaired) == pytest.approx(1, abs=0.25)
    assert repair.apply(new)["es_repaired"].equals(repaired["es"])
    assert howsure.audit(new.head(5000), **roles).verdict == "fail"
    assert howsure.audit(repaired.head(5000), **roles).verdict == "pass"


@pytest.mark.parametrize(
    "roles", ["--quantiles var=0.025", "--quantiles var=0.025 --quantiles var99=0.01"]
)
def test_the_commands_report_save_write_and_audit_it(roles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    returns(2000, 0).write_csv("past.csv")
    fitted = commands.run("fit past.csv", roles, "--shortfall es=0.025 -o repair.json")
    assert "shortfall ratio" in fitted.out
    (audit,) = commands.run_suggested(
        commands.run("apply repair.json past.csv -o out.csv"), "audit"
    )
    assert "--shortfall es_repaired" in " ".join(audit.out.split())
    metrics = howsure.load("repair.json").to_metrics()
    assert metrics["before_shortfall_ratio"] > 1.3 > metrics["after_shortfall_ratio"]

    saved = json.loads((tmp_path / "repair.json").read_text())
    assert saved["format"] == 3
    saved["parts"][0]["outputs"][0]["shortfall_factor"] *= 2
    (tmp_path / "repair.json").write_text(json.dumps(saved))
    with pytest.raises(InputError, match="numbers that it was saved with"):
        howsure.load("repair.json")


def test_each_desk_gets_its_own_depth_in_an_upper_tail():
    losses = returns(8000, 0, df=100, garch=False).select(-pl.col("y", "var", "es"))
    shallow = losses.with_columns(es=(3 * pl.col("var") + pl.col("es")) / 4, desk=pl.lit("b"))
    table = pl.concat([losses.with_columns(desk=pl.lit("a")), shallow])
    repair = howsure.fit(table, quantiles="var=0.975", shortfall="es", by="desk")
    repaired = repair.apply(table[[0, -1]], replace=True)
    np.testing.assert_allclose(repaired["es"], losses["es"][0], rtol=0.05)


def test_it_follows_a_bound_that_adapts_and_needs_no_shortfall_for_the_bound():
    table = returns(2000, 0)
    repair = howsure.fit(table[:1000], time="day", **ONE)
    static, adapted = (
        repair.apply(table[1000:], replace=True, **options)
        for options in ({}, {"adapt": True, "delay": 1})
    )
    assert not np.allclose(static["var"], adapted["var"])
    np.testing.assert_allclose(adapted["var"] - adapted["es"], static["var"] - static["es"])
    bounds = repair.quantiles(table[1000:].drop("es"), [TAIL])
    np.testing.assert_array_equal(bounds[:, 0], static["var"])


def test_the_long_form_repeats_it_on_each_row():
    wide = returns(1000, 0)
    long = wide.rename({"var": "0.025", "var99": "0.01"}).unpivot(
        ["0.025", "0.01"], index=["day", "y", "es"], variable_name="quantile_level"
    )
    options = {"shortfall": "es=0.025", "method": "per-side"}
    repaired = howsure.fit(long, case="day", **options).apply(long, replace=True)
    expected = howsure.fit(wide, **TWO | options).apply(wide, replace=True)
    np.testing.assert_allclose(repaired["es"], np.tile(expected["es"], 2))


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
def test_it_is_beyond_its_quantile_at_a_floor_and_empty_where_it_was():
    table = returns(2000, 0, garch=False).with_columns(pl.col("y").clip(-4))
    repair = howsure.fit(table, floor=-4, **ONE)
    new = pl.DataFrame({"var": [-3.0, -9.0, -2.0], "es": [-8.0, -10.0, None]})
    repaired = repair.apply(new, replace=True)
    assert repaired["es"][0] == repaired["var"][1] == -4
    assert repaired["es"][1] < -4
    assert repaired["es"][2] is None


def test_few_breaches_and_bad_shortfalls_are_named():
    table = returns(200, 0)
    with pytest.warns(HowsureWarning, match=r"rests on \d outcomes beyond the 2.5% quantile"):
        repair = howsure.fit(table, **ONE)
    wrong_sign = table.with_columns(-pl.col("es"))
    for call in (lambda: howsure.fit(wrong_sign, **ONE), lambda: repair.apply(wrong_sign)):
        with pytest.raises(InputError, match="'es' is not below the quantile"):
            call()
    with pytest.raises(InputError, match="No usable row has a value in 'es'"):
        howsure.fit(table.with_columns(es=pl.lit(None, float)), **ONE)
    with pytest.raises(InputError, match="goes beside one quantile"):
        howsure.fit(table, mean="var", shortfall="es")
