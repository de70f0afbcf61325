import numpy as np
import polars as pl
import pytest

import howsure
from tests.repairs.cases import two_outputs

ROLES = {"outcome": ["u", "v"], "mean": "{}_mean"}


@pytest.mark.parametrize("side", ["both", "upper", "lower"])
@pytest.mark.parametrize("stated", [ROLES, {"lower": "{}_low", "upper": "{}_high", "level": 0.9}])
def test_a_joint_band_holds_all_outputs_and_shares_its_misses(side, stated):
    def drawn(seed):
        data = two_outputs(6000, seed, correlation=0)
        for name, half in (("u", 3), ("v", 100)):
            mean = pl.col(f"{name}_mean")
            data = data.with_columns(**{f"{name}_low": mean - half, f"{name}_high": mean + half})
        return data

    repair, new = howsure.fit(drawn(0), **{"outcome": ["u", "v"]} | stated), drawn(1)
    _, lower, upper = repair.intervals(new, joint=True, side=side)
    inside = (lower <= new["u", "v"].to_numpy()) & (new["u", "v"].to_numpy() <= upper)
    assert inside.all(axis=1).mean() == pytest.approx(0.9, abs=0.02)
    assert inside.mean(axis=0) == pytest.approx([0.95, 0.95], abs=0.02)


def test_draws_keep_the_dependence_between_outputs():
    draws = howsure.fit(two_outputs(), **ROLES).sample(mean=[[0, 0]], n=4000, seed=1)
    assert draws.shape == (4000, 1, 2)
    assert np.corrcoef(draws[:, 0].T)[0, 1] > 0.85


def test_joint_at_the_fit_is_the_default_from_then_on():
    data = two_outputs(correlation=0)
    plain, joint = howsure.fit(data, **ROLES), howsure.fit(data, **ROLES, joint=True)
    np.testing.assert_array_equal(joint.intervals(data), plain.intervals(data, joint=True))
    np.testing.assert_array_equal(joint.intervals(data, joint=False), plain.intervals(data))


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
def test_outputs_that_are_never_seen_together_have_a_band_for_each_rows_own(tmp_path):
    even = pl.int_range(pl.len()) % 2 == 0
    data = two_outputs().with_columns(u=pl.when(even).then("u"), v=pl.when(~even).then("v"))
    howsure.fit(data, **ROLES).save(tmp_path / "r.json")
    repair = howsure.load(tmp_path / "r.json")
    assert np.isfinite(repair.intervals(data)).all()
    _, lower, upper = repair.intervals(data, joint=True)
    outcome = data["u", "v"].to_numpy()
    missed = ((outcome < lower) | (outcome > upper)).any(axis=1)
    assert np.isfinite(upper).all()
    assert missed.mean() == pytest.approx(0.1, abs=0.04)


def test_the_rows_that_give_the_joint_threshold_have_no_say_in_the_scales():
    errors = np.random.default_rng(0).normal(size=(4000, 2)) * [1, 10]
    errors[:400] *= 20  # where no output holds rows out, the earliest give the joint threshold
    repair = howsure.fit(outcome=errors, mean=0 * errors, time=np.arange(4000), method="conformal")
    (joint,) = repair.fitted.parts[0].joint
    assert joint.scales == pytest.approx([1.96, 19.6], rel=0.1)
