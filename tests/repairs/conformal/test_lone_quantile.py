"""A forecast of one quantile is repaired, judged and written as that quantile alone."""

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtri

import howsure
from howsure import InputError
from tests.repairs.cases import added


def returns(quantile, rows=3000, seed=0):
    """The stated quantile is a quarter too near the centre."""
    random = np.random.default_rng(seed)
    size = random.uniform(0.8, 1.2, rows)
    stated = 0.75 * size * ndtri(quantile)
    return pl.DataFrame({"y": size * random.normal(size=rows), f"q{quantile}": stated})


@pytest.mark.parametrize(("quantile", "side"), [(0.01, "lower"), (0.95, "upper")])
def test_only_that_quantile_is_judged_and_written(quantile, side, tmp_path):
    howsure.fit(returns(quantile), quantiles=f"q{quantile}").save(tmp_path / "repair.json")
    repair, new = howsure.load(tmp_path / "repair.json"), returns(quantile, 20_000, 1)
    columns = added(repair, new)
    assert columns.columns == [f"y_{side}", f"y_bound_q{quantile}"]
    assert (new["y"] < columns[:, 1]).mean() == pytest.approx(quantile, abs=0.008)
    assert repair.quantiles(new, [quantile])[:, 0].tolist() == columns[:, 1].to_list()
    assert np.isnan(repair.intervals(quantiles=np.ones((2, 1)))[0]).all()

    metrics, level = repair.to_metrics(), max(quantile, 1 - quantile)
    assert metrics["before_coverage_high"] < level
    assert metrics["after_coverage"] == pytest.approx(level, abs=0.02)
    assert not metrics["failed"]
    assert "90%" not in repair.to_text(full=True)


def test_what_one_quantile_cannot_give_is_refused():
    past = returns(0.05, 300)
    repair = howsure.fit(past, quantiles="q0.05", level=0.95)
    assert added(repair, past, side="lower", level=0.95).equals(added(repair, past))
    for ask in (
        lambda: repair.apply(past, level=0.9),
        lambda: repair.apply(past, side="upper"),
        lambda: repair.apply(past, levels=[0.5]),
        lambda: repair.quantiles(past),
        lambda: repair.sample(past),
        lambda: howsure.fit(past, quantiles="q0.05", level=0.8),
    ):
        with pytest.raises(InputError, match="states only its 5% quantile"):
            ask()


def test_a_joint_fit_is_refused():
    past = returns(0.05, 300).select(a="y", b="y", **{"a_q0.05": "q0.05", "b_q0.05": "q0.05"})
    with pytest.raises(InputError, match="each output alone"):
        howsure.fit(past, outcome=["a", "b"], quantiles="{}_q0.05", joint=True)


def test_a_lone_median_is_a_point_forecast():
    past = returns(0.5, 300)
    repair = howsure.fit(past, quantiles="q0.5")
    assert added(repair, past).columns == ["y_lower", "y_median", "y_upper"]


def test_a_value_at_risk_with_the_wrong_sign_gets_a_warning():
    random = np.random.default_rng(0)
    sd = random.uniform(0.5, 2, 2000)
    with pytest.warns(howsure.HowsureWarning, match="below the 5% quantile. Check its sign"):
        howsure.fit(outcome=random.normal(0, sd), quantiles={0.05: 1.645 * sd})
