"""The contract that every method keeps, alone and as `auto` chooses it."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import howsure
from howsure.forecasts.registry import KINDS
from howsure.repairs.methods.registry import METHODS, named_method
from tests.repairs.cases import CASES, PROBABILITIES, ROLES, added, answers, fitted, table

EVERY = [*CASES, *((kind, "auto") for kind in ROLES)]
every_method = pytest.mark.parametrize(("kind", "method"), EVERY)
for_numbers = pytest.mark.parametrize(
    ("kind", "method"), [case for case in EVERY if case[0] not in PROBABILITIES]
)
usual = cache(fitted)


def test_every_method_has_a_case():
    # These need several outputs, features or a sound forecast, and have test files of their own.
    listed = [*CASES, ("point", "across"), ("point", "boosted"), ("binary", "boosted")]
    listed += [("normal", "none"), ("ensemble", "none"), ("quantiles", "none")]
    assert {named_method(KINDS[kind], method) for kind, method in listed} == set(METHODS)


def test_a_wrong_name_gets_the_nearest():
    with pytest.raises(howsure.InputError, match="Did you mean 'isotonic'"):
        fitted("binary", "isotonik")
    with pytest.raises(howsure.InputError, match="no method 'platt' for normal"):
        fitted("normal", "platt")


@every_method
def test_it_repairs_new_rows(kind, method):
    repair, new = fitted(kind, method, table(kind, 3000)), table(kind, 3000, seed=1)
    if kind not in PROBABILITIES:
        outcome = new["y"].to_numpy()
        for level in (0.5, 0.9):
            _, lower, upper = repair.intervals(new, level)
            assert np.mean((lower <= outcome) & (outcome <= upper)) == pytest.approx(
                level, abs=0.05
            )
        found = answers(kind, repair, new)
        if method in ("members", "padded"):
            np.testing.assert_allclose(found[:, 1], np.median(new.drop("y"), axis=1))
        else:
            below = (outcome[:, None] <= found).mean(axis=0)
            assert below == pytest.approx([0.1, 0.5, 0.8], abs=0.035)
        return
    roles = dict.fromkeys(ROLES[kind], "*_repaired")
    gap = howsure.audit(repair.apply(new), outcome="y", **roles).results[0].metrics["ece"].value
    if method in ("none", "conformal"):
        np.testing.assert_allclose(
            repair.probabilities(new).ravel(), new.drop("y").to_numpy().ravel()
        )
    else:
        assert gap < 0.04


@every_method
def test_the_order_of_rows_changes_nothing(kind, method):
    data, new = table(kind), table(kind, 20, seed=1)
    shuffled = fitted(kind, method, data.sample(fraction=1, shuffle=True, seed=3))
    assert_frame_equal(added(shuffled, new), added(usual(kind, method), new), rel_tol=1e-5)


@every_method
def test_rows_are_repaired_alike_together_and_alone(kind, method):
    repair, new = usual(kind, method), table(kind, 4, seed=1)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    alone = pl.concat(added(repair, row) for row in new.iter_slices(1))
    assert_frame_equal(alone, added(repair, new), rel_tol=1e-14, abs_tol=0)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


@every_method
def test_float32_changes_nothing(kind, method):
    narrow, new = table(kind).cast({pl.Float64: pl.Float32}), table(kind, 20, seed=1)
    found = answers(kind, fitted(kind, method, narrow), new)
    wanted = answers(kind, usual(kind, method), new)
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)


@for_numbers
@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e7, 0), (1.8, 32)])
def test_units_change_nothing(kind, method, factor, shift):
    if method == "log" and shift:
        shift = 0  # a log scale has a fixed origin

    def converted(data):
        return data.select((pl.col(c) * factor + shift * (c != "spread")) for c in data.columns)

    new = table(kind, 20, seed=1)
    found = added(fitted(kind, method, converted(table(kind))), converted(new), quantiles=[0.1])
    wanted = added(usual(kind, method), new, quantiles=[0.1])
    np.testing.assert_allclose((found.to_numpy() - shift) / factor, wanted.to_numpy(), rtol=1e-5)


@pytest.mark.parametrize(("kind", "method"), CASES)
def test_whole_weights_are_repeated_rows(kind, method):
    data = table(kind, 300).with_columns(w=np.random.default_rng(0).integers(0, 4, 300))
    repeated, new = data[np.repeat(np.arange(300), data["w"])], table(kind, 20, seed=1)
    with pytest.warns(howsure.HowsureWarning, match="a weight of 0"):
        weighted = fitted(kind, method, data, weight="w")
    wanted = answers(kind, fitted(kind, method, repeated), new)
    np.testing.assert_allclose(answers(kind, weighted, new), wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("kind", "method"), CASES)
def test_copies_of_a_case_add_nothing(kind, method):
    data, new = table(kind, 150).with_row_index("event"), table(kind, 20, seed=1)
    copied = pl.concat(data.with_columns(run=run) for run in range(3))
    repair = fitted(kind, method, copied, case="event", replicate="run")
    wanted = answers(kind, fitted(kind, method, data), new)
    np.testing.assert_allclose(answers(kind, repair, new), wanted, rtol=1e-5, atol=1e-6)
    assert kind == "binary" or repair.fitted.parts[0].outputs[0].calibration_size in (50, 150)


@every_method
def test_a_row_with_no_forecast_gets_empty_cells(kind, method):
    new = table(kind, 3, seed=1).drop("y")
    new[1, new.columns[-1]] = None
    found = added(usual(kind, method), new)
    assert set(found.row(1)) == {None}
    assert None not in (*found.row(0), *found.row(2))
    assert set(added(usual(kind, method), new[1]).row(0)) == {None}


@every_method
@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
@pytest.mark.parametrize("rows", [2, 7, 90])
def test_few_or_identical_rows_give_answers_that_can_be_saved(kind, method, rows, tmp_path):
    data = table(kind, rows) if rows < 10 else table(kind, 1)[[0] * rows]
    repair, new = fitted(kind, method, data), table(kind, 5, seed=1)
    repair.save(tmp_path / "r.json")
    assert np.isfinite(answers(kind, repair, new)).all()
    assert not added(howsure.load(tmp_path / "r.json"), new).null_count().sum_horizontal().item()


@pytest.mark.parametrize("method", ["platt", "beta", "isotonic", "venn-abers"])
@pytest.mark.parametrize("outcome", [[0, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 0, 1]])
def test_a_fitted_map_rises_and_is_never_certain(method, outcome):
    repair = howsure.fit(outcome=outcome * 50, prob=[0, 0.3, 0.6, 1] * 50, method=method)
    found = repair.probabilities(prob=[0, 5e-324, 1e-9, 0.3, 0.5, 0.6, 1 - 1e-16, 1])
    assert 0 < found.min() <= found.max() < 1
    assert len(set(outcome)) == 1 or (np.diff(found) >= 0).all()


@for_numbers
def test_quantiles_never_cross_and_draws_follow_them(kind, method):
    repair, new = usual(kind, method), table(kind, 30, seed=1)
    levels = np.r_[1e-9, np.linspace(0.001, 0.999, 300), 1 - 1e-9]
    assert (np.diff(repair.quantiles(new, levels), axis=1) >= 0).all()
    draws = repair.sample(new, n=400, seed=0)
    assert np.mean(draws <= repair.quantiles(new, [0.3])[:, 0]) == pytest.approx(0.3, abs=0.015)


@for_numbers
def test_limits_clip_and_the_level_still_holds(kind, method):
    def clipped(data):
        return data.with_columns(pl.col("y").clip(9, 16))

    repair = fitted(kind, method, clipped(table(kind, 3000)), floor=9, ceiling=16)
    new = clipped(table(kind, 3000, seed=1))
    outcome = new["y"].to_numpy()
    for side in ("both", "upper", "lower"):
        center, lower, upper = repair.intervals(new, 0.9, side=side)
        assert ((lower >= 9) & (lower <= center) & (center <= upper) & (upper <= 16)).all(), side
        inside = (lower <= outcome) & (outcome <= upper)
        assert inside.mean() == pytest.approx(0.9, abs=0.03), side
    draws = repair.sample(new[:50], n=50, seed=0)
    assert (draws.min(), draws.max()) == (9, 16)
