import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import howsure
from howsure import HowsureWarning, InputError
from tests.repairs.cases import added, fitted, table
from tests.samples import unit_normal, with_notices


def in_groups(sizes, seed=0):
    """Point forecasts whose errors in group i have a standard deviation of 10 to the i."""
    group = np.repeat(range(len(sizes)), sizes)
    outcome = np.random.default_rng(seed).normal(size=len(group)) * 10.0**group
    return pl.DataFrame({"y": outcome, "mean": 0.0, "g": group})


@pytest.mark.parametrize("rows", [30, 120])
@pytest.mark.parametrize("kind", ["normal", "interval", "multiclass"])
def test_the_guarantee_holds_on_average(kind, rows):
    new, found = table(kind, 1500, seed=10**6), []
    for seed in range(40):
        repair = fitted(kind, data=table(kind, rows, seed), level=0.8)
        if kind == "multiclass":
            inside = repair.sets(new, allow_empty=True)[new["y"].to_numpy()[:, None] == list("abc")]
        else:
            _, lower, upper = repair.intervals(new)
            inside = (lower <= new["y"].to_numpy()) & (new["y"].to_numpy() <= upper)
        found.append(inside.mean())
    assert 0.8 - 0.03 <= np.mean(found) <= 0.8 + 0.05


def test_a_fitted_step_never_sees_the_rows_of_its_thresholds():
    data = table("normal").with_row_index("time")
    moved = data.with_columns(pl.col("y") + 100 * (pl.col("time") >= 400))
    one = fitted("normal", "regression", data, cross_fit=False).fitted.parts[0].outputs[0]
    with pytest.warns(HowsureWarning, match="failed on the latest rows"):
        other = fitted("normal", "regression", moved, cross_fit=False).fitted.parts[0].outputs[0]
    assert one.conformal_step.intercept == other.conformal_step.intercept
    assert one.step.intercept != other.step.intercept
    assert one.calibration_size == 200


def test_every_row_gives_the_threshold():
    repair = howsure.fit(in_groups([600]))
    assert repair.fitted.parts[0].outputs[0].calibration_size == 600


@pytest.mark.parametrize("method", ["auto", "conformal", "regression"])
def test_each_group_has_its_own_repair_and_the_rest_the_pooled_one(method):
    data = in_groups([900, 900, 5])
    with pytest.warns(HowsureWarning, match="1 group with too few rows: '2'"):
        repair = howsure.fit(data, by="g", method=method)
    with pytest.warns(
        HowsureWarning, match="pooled repair was used for 3 rows.*'2', '9' and '.empty"
    ):
        _, lower, upper = repair.intervals({"mean": [0] * 5, "g": [0, 1, 2, 9, None]})
    assert upper[:2] == pytest.approx([1.645, 16.45], rel=0.15)
    assert upper[2] == upper[3] == upper[4] == pytest.approx(13, rel=0.2)
    assert (lower < upper).all()
    assert repair.story.accounts[0].groups["pooled"] == 1


def test_a_group_keeps_the_pooled_map_unless_its_own_rows_beat_it():
    alike = table("binary", 3000).with_columns(g=pl.int_range(3000) % 20)
    odd = table("binary", 400, 1).with_columns(p=1 - pl.col("p"), g=pl.lit(99, pl.Int64))
    repair = fitted("binary", data=pl.concat([alike, odd]), by="g")
    found = repair.probabilities(prob=[0.99] * 21, by=[*range(20), 99])
    assert (found[:20] < 0.95).all()
    assert found[:20].min() > 0.6 > 0.4 > found[20]
    assert repair.story.accounts[0].groups["pooled"] >= 12


def test_groups_may_have_several_columns_and_empty_labels():
    data = in_groups([60, 60]).with_columns(h=pl.when(pl.col("g") == 0).then(pl.lit("x")))
    repair = howsure.fit(data, by=["g", "h"])
    assert [part.group for part in repair.fitted.parts] == [None, ("0", "x"), ("1", None)]
    assert repair.intervals(data[[0, 60]])[2] == pytest.approx([1.6, 16], rel=0.3)


def test_models_in_long_form_are_never_pooled():
    data = in_groups([100, 100]).rename({"g": "model"})
    repair = howsure.fit(data)
    for own in data.partition_by("model"):
        assert_frame_equal(added(repair, own), added(howsure.fit(own.drop("model")), own))
    with pytest.warns(HowsureWarning, match="No repair was fitted for the model '7'.* 1 row"):
        found = repair.apply({"mean": [0, 0, None], "model": [0, 7, 8]})
    assert found["y_upper"].is_null().to_list() == [False, True, True]


def test_forecasters_side_by_side_each_get_their_own():
    data = table("binary").with_columns(other=1 - pl.col("p"))
    both = fitted("binary", data=data, prob=["p", "other"])
    assert added(both, data).columns == ["p_repaired", "other_repaired"]
    for column, name in enumerate(["p", "other"]):
        alone = fitted("binary", data=data, prob=name).probabilities(data)
        np.testing.assert_array_equal(both.probabilities(data)[:, column], alone)


def test_a_step_that_learns_needs_two_cases():
    with pytest.raises(InputError, match="too few for both"):
        fitted("normal", "regression", table("normal", 1))


def prices(seed, rows=4000):
    """Errors that grow with the price, and run further above it than below."""
    random = np.random.default_rng(seed)
    mean = random.uniform(10, 200, rows)
    return {"outcome": mean * random.lognormal(0, 0.3, rows), "mean": mean}


def test_widths_follow_the_prediction_by_default_and_lean_as_the_errors_do():
    repair, new = howsure.fit(**prices(0)), prices(1, 20_000)
    center, lower, upper = repair.intervals(mean=new["mean"])
    assert repair.method == "smooth"
    assert (
        howsure.audit(outcome=new["outcome"], lower=lower, upper=upper, level=0.9).verdict == "pass"
    )
    assert np.median(upper / center) == pytest.approx(np.exp(1.645 * 0.3), rel=0.04)
    assert np.median(lower / center) == pytest.approx(np.exp(-1.645 * 0.3), rel=0.04)


def test_a_width_goes_on_growing_beyond_the_fitted_rows():
    _, lower, upper = howsure.fit(**prices(0)).intervals(mean=[100, 2000])
    assert 12 < (upper - lower)[1] / (upper - lower)[0] < 30
    random = np.random.default_rng(0)
    mean, sd = random.normal(size=4000), random.uniform(0.5, 2, 4000)
    repair = howsure.fit(outcome=random.normal(mean, sd), mean=mean, sd=sd, method="smooth")
    _, lower, upper = repair.intervals(mean=[0, 0], sd=[1, 50])
    assert 35 < (upper - lower)[1] / (upper - lower)[0] < 70


def without_outcomes(table, where):
    return table.with_columns(outcome=pl.when(~where).then("outcome"))


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
@pytest.mark.parametrize("role", ["model", "by"])
def test_fit_names_what_it_had_no_outcomes_for(role):
    table = unit_normal(k=["tried"] * 570 + ["fresh"] * 30)
    repair, said = with_notices(
        howsure.fit, without_outcomes(table, pl.col("k") == "fresh"), **{role: "k"}
    )
    assert "'fresh'" in said
    assert "'tried'" not in said
    assert "'fresh'" in str(repair)


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
def test_fit_names_an_output_with_no_outcomes():
    table = unit_normal().select(u="outcome", u_mean="mean", v=pl.lit(None, float), v_mean="mean")
    with pytest.raises(InputError, match="outcome in 'v'"):
        howsure.fit(table, outcome=["u", "v"], mean="{}_mean")
