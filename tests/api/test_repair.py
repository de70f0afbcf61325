import numpy as np
import pytest
from polars.testing import assert_frame_equal

import howsure
from howsure import InputError
from tests.repairs.cases import added, fitted, table
from tests.samples import unit_normal


def test_the_added_columns_and_the_arrays_agree():
    repair, new = fitted("normal"), table("normal", 5, seed=1)
    found = added(repair, new, quantiles=[0.05, 0.5, 0.00001])
    assert found.columns == ["y_lower", "y_median", "y_upper", "y_q0.05", "y_q0.5", "y_q0.00001"]
    center, lower, upper = repair.intervals(mean=new["center"], sd=new["spread"])
    np.testing.assert_array_equal(found[:, :3].to_numpy().T, [lower, center, upper])
    np.testing.assert_allclose(found["y_q0.5"], center)
    classes = added(fitted("multiclass"), table("multiclass", 2))
    assert classes.columns == ["a_repaired", "b_repaired", "c_repaired", "prediction_set"]


def test_arrays_have_an_axis_for_outputs_only_where_there_are_several():
    random = np.random.default_rng(0)
    members = random.normal(size=(100, 3, 5))
    repair = howsure.fit(outcome=random.normal(size=(100, 3)), members=members)
    assert {each.shape for each in repair.intervals(members=members[:2])} == {(2, 3)}
    assert repair.quantiles(members=members[:2], levels=[0.1] * 4).shape == (2, 3, 4)
    assert repair.sample(members=members[:2], n=7).shape == (7, 2, 3)
    assert fitted("point").sample(mean=[1, 2], n=7).shape == (7, 2)


def test_a_level_left_out_is_the_stated_one():
    repair, new = fitted("interval"), table("interval", 3)
    np.testing.assert_array_equal(repair.intervals(new), repair.intervals(new, level=0.8))


def test_a_seed_repeats_the_draws():
    repair = fitted("point")
    one, same, other = (repair.sample(mean=[1], n=5, seed=seed) for seed in (0, 0, 1))
    assert (one == same).all()
    assert (one != other).all()


@pytest.mark.parametrize(
    ("kind", "call", "told"),
    [
        ("binary", lambda r: r.intervals(prob=[0.5]), "repair is for the probability of an event"),
        ("binary", lambda r: r.sets(prob=[0.5]), "for class probabilities"),
        ("binary", lambda r: r.apply(prob=[0.5], level=0.9), "level= is for"),
        ("binary", lambda r: r.probabilities(prob=[85]), "between 0 and 1"),
        ("binary", lambda r: r.apply({"p": [0.5], "p_repaired": [0]}), "would overwrite"),
        ("binary", lambda r: r.apply({"q": [0.5]}), "no column 'p'"),
        ("binary", lambda r: r.apply({"q": [0.5]}, prob="q"), "roles are known"),
        ("multiclass", lambda r: r.sets(classes=[[1, 0, 0]], rule="aps"), "Choose smallest"),
        ("multiclass", lambda r: r.sets(classes=[[1, 0]]), "3 are expected"),
        ("normal", lambda r: r.probabilities(mean=[0], sd=[1]), "Use intervals"),
        ("normal", lambda r: r.intervals(mean=[0]), "mean and sd as arrays"),
        ("normal", lambda r: r.intervals(mean=[0, 1], sd=[1]), "lengths differ"),
        ("point", lambda r: r.intervals(mean=[0], level=90), "below 1"),
        ("point", lambda r: r.intervals(mean=[0], side="left"), "Choose both"),
        ("point", lambda r: r.quantiles(mean=[0], levels=[0, 1]), "above 0"),
        ("point", lambda r: r.sample(mean=[0], n=0), "whole number"),
        ("point", lambda r: r.sample(mean=[0], seed=-1), "seed is -1"),
        ("point", lambda r: r.sample(mean=[0] * 300, n=10**6), "the limit is 200,000,000"),
    ],
)
def test_bad_requests_are_refused(kind, call, told):
    with pytest.raises(InputError, match=told):
        call(fitted(kind))


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
def test_apply_tells_a_forecast_of_quantiles_from_the_levels_to_add():
    stated = np.tile([-1.0, 0.0, 1.0], (600, 1))
    outcome = unit_normal()["outcome"]
    repair = howsure.fit(outcome=outcome, quantiles=stated, quantile_level=[0.05, 0.5, 0.95])
    found = repair.apply(quantiles=stated[:1], levels=[0.25])
    _, lower, upper = repair.intervals(quantiles=stated[:1])
    assert found.select("outcome_lower", "outcome_upper").row(0) == (lower[0], upper[0])
    assert found["outcome_q0.25"][0] == repair.quantiles(quantiles=stated[:1], levels=[0.25])[0, 0]
    table = found.select("q0.05", "q0.5", "q0.95")
    assert_frame_equal(repair.apply(quantiles=stated[:1]), repair.apply(table))
    assert_frame_equal(repair.apply(table, quantiles=[0.25]), found)
    normal = howsure.fit(unit_normal())
    assert "outcome_q0.25" in normal.apply(mean=[0], sd=[1], quantiles=[0.25]).columns
