"""Rows beyond the range of the fitted features get wider distributions, and no others change."""

import json
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.forecasts.registry import KINDS
from howsure.maths.novelty.reach import Reach
from howsure.repairs.applying import repaired
from howsure.repairs.methods.registry import methods_for
from tests import commands

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
ROLES = {"outcome": "y", "mean": "m", "features": ["x", "noise"]}
NEW = pl.DataFrame(
    {"m": 5.0, "s": 1.0, "x": [0.5, None, 1.1, -0.1, 1.3, 1e90], "noise": 0.5, "y": 5.0}
)


def table(rows=1000, low=0.0, high=1.0, seed=0):
    """The outcome is 10 x and noise. The forecast levels off outside 0 to 1, as trees do."""
    random = np.random.default_rng(seed)
    x = random.uniform(low, high, rows)
    columns = {"x": x, "noise": random.uniform(0, 1, rows), "m": 10 * x.clip(0, 1), "s": 1.0}
    return pl.DataFrame(columns | {"y": 10 * x + random.normal(size=rows)})


def unwidened(repair):
    return howsure.Repair(replace(repair.fitted, reach=()), repair.story)


def widths(repair, rows, **options):
    _, lower, upper = repair.intervals(rows, **options)
    return upper - lower


@pytest.fixture(scope="module")
def repair():
    return howsure.fit(table(), **ROLES, method="conformal")


def test_the_width_follows_the_formula(repair):
    half = widths(unwidened(repair), NEW) / 2
    error = np.minimum(1.5 * 10 * np.array([0, 0, 0.1, 0.1, 0.3, 1e90]), 3 * half)
    assert widths(repair, NEW) / 2 == pytest.approx(np.hypot(half, error), rel=0.02)


def test_a_feature_that_the_forecast_does_not_follow_widens_next_to_nothing(repair):
    rows = NEW.head(1).with_columns(noise=2)
    assert widths(repair, rows) == pytest.approx(widths(unwidened(repair), rows), rel=1e-3)


def test_coverage_outside_rises(repair):
    rows = table(low=1, high=1.4, seed=1)

    def coverage(repair):
        _, lower, upper = repair.intervals(rows)
        return rows["y"].is_between(pl.Series(lower), pl.Series(upper)).mean()

    assert coverage(unwidened(repair)) < 0.5
    assert coverage(repair) > 0.85


@pytest.mark.parametrize("method", ["conformal", "scale", "boosted", "auto"])
def test_every_answer_is_stretched_outside_and_keeps_every_digit_inside(method):
    repair = howsure.fit(table(400), **ROLES, sd="s", method=method)
    plain = unwidened(repair)
    factor = widths(repair, NEW) / widths(plain, NEW)
    assert (factor[2:] > 1.1).all()
    median = plain.intervals(NEW)[0]
    assert repair.intervals(NEW)[0] == pytest.approx(median)
    for answer in (
        lambda repair: repair.intervals(NEW, 0.5)[1],
        lambda repair: repair.intervals(NEW, 0.99, side="upper")[2],
        lambda repair: repair.quantiles(NEW, [0.01, 0.3, 0.9]).T,
        lambda repair: repair.sample(NEW, 20, seed=0),
    ):
        before, after = answer(plain), answer(repair)
        assert np.array_equal(before[..., :2], after[..., :2])
        assert after == pytest.approx(median + factor * (before - median))


@pytest.mark.parametrize("kind", ["point", "normal", "binary"])
def test_every_named_method_knows_a_novel_row_and_grows_no_trees(kind, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)  # so that importing it fails
    rows, new = (one.with_columns(p=1 / (1 + (5 - pl.col("m")).exp())) for one in (table(), NEW))
    roles = {"point": {"mean": "m"}, "normal": {"mean": "m", "sd": "s"}, "binary": {"prob": "p"}}
    rows = rows.with_columns(y=pl.col("y") > 5 if kind == "binary" else pl.col("y").abs())
    for method in sorted(methods_for(KINDS[kind]).keys() - {"boosted", "across"}):
        repair = howsure.fit(rows, outcome="y", **roles[kind], features="x", method=method)
        novelty_p = repair.apply(new)["novelty_p"]
        assert novelty_p[0] > 0.01 > novelty_p[-1]


def test_one_row_chunks_and_a_saved_file_give_the_same(repair, tmp_path, monkeypatch):
    expected = np.array(repair.intervals(NEW))
    one_row = repair.intervals(mean=5.0, features={"x": 1.3, "noise": 0.5})
    assert one_row == pytest.approx(expected[:, 4])
    repair.save(tmp_path / "repair.json")
    assert np.array_equal(howsure.load(tmp_path / "repair.json").intervals(NEW), expected)
    monkeypatch.setattr(repaired, "_CHUNK_ROWS", 2)
    assert np.array_equal(repair.intervals(NEW), expected)


def test_each_model_has_its_own_range():
    wide = table(high=2).with_columns(m=10 * pl.col("x"), model=pl.lit("wide"))
    repair = howsure.fit(
        pl.concat([table().with_columns(model=pl.lit("narrow")), wide]), **ROLES, method="conformal"
    )
    rows = pl.DataFrame({"m": 5.0, "x": 1.5, "noise": 0.5, "model": ["wide", "narrow", "unknown"]})
    factor = widths(repair, rows) / widths(unwidened(repair), rows)
    assert factor == pytest.approx([1, np.sqrt(10), np.nan], nan_ok=True)


def test_each_output_has_its_own_slopes_and_limits_hold():
    rows = table().with_columns(y=pl.col("y").clip(0), y_m="m", flat="noise", flat_m=0.5)
    roles = {"outcome": ["y", "flat"], "mean": "{}_m", "features": "x", "floor": 0}
    repair = howsure.fit(rows, **roles, joint=True, method="conformal")
    new = pl.DataFrame({"y_m": [3.0], "flat_m": 0.5, "x": 2.0})
    (_, lower, upper), before = repair.intervals(new), unwidened(repair).intervals(new)
    assert lower[0, 0] == 0
    assert upper[0, 0] > before[2][0, 0] + 3
    assert upper[0, 1] == pytest.approx(before[2][0, 1])


@pytest.mark.parametrize(("level", "sign"), [(0.05, -1), (0.95, 1)])
def test_a_lone_quantile_moves_outward(level, sign):
    fitted, new = (rows.with_columns(q=pl.col("m") + sign) for rows in (table(), NEW))
    repair = howsure.fit(fitted, outcome="y", quantiles=f"q={level}", features="x")
    before, after = (one.quantiles(new, [level])[:, 0] for one in (unwidened(repair), repair))
    assert np.sign(after - before).tolist() == [0, 0, *[sign] * 4]


def test_a_shortfall_is_stretched_with_its_quantile():
    fitted, new = (t.with_columns(q=pl.col("m") - 1.6, es=pl.col("m") - 2) for t in (table(), NEW))
    repair = howsure.fit(fitted, outcome="y", quantiles="q=0.05", shortfall="es", features="x")
    before, after = (
        one.apply(new).select(pl.col("y_lower") - pl.col("es_repaired")).to_series()
        for one in (unwidened(repair), repair)
    )
    assert (after / before).gather([0, -1]).to_list() == pytest.approx([1, np.sqrt(10)])


def test_adaptive_intervals_are_widened_too(repair):
    log = pl.concat([table(50, seed=1).select(NEW.columns), NEW]).with_row_index("time")
    before, after = (
        one.apply(log, adapt=True, delay=10).select(pl.col("y_upper") - pl.col("y_lower"))
        for one in (unwidened(repair), repair)
    )
    assert (after / before)[-1].item() == pytest.approx(np.sqrt(10))


def test_dates_labels_and_probabilities_have_no_range():
    rows = table().with_columns(
        day=np.datetime64("2020-01-01") + np.arange(1000), shop=pl.Series(["a", "b"] * 500)
    )
    roles = ROLES | {"features": ["day", "shop"]}
    assert not howsure.fit(rows, **roles, method="conformal").fitted.reach
    events = rows.with_columns(y=pl.col("y") > 5, p="x")
    repair = howsure.fit(events, outcome="y", prob="p", features="noise", method="platt")
    assert not repair.fitted.reach
    assert repair.novelty(NEW.with_columns(noise=9))[0] < 0.01


def test_constant_empty_and_tiny_features_give_finite_slopes():
    x = np.column_stack([np.full(9, 0.1), np.full(9, np.nan), np.arange(9) * 1e-300])
    reach = Reach.fit(x, slice(None), np.arange(9.0)[:, None] * 1e90)
    steps = (reach.high[2] - reach.low[2]) / 1e-300
    assert reach.slopes[0] == pytest.approx([0, 0, steps * 1e90 / 1.01])
    assert np.isfinite(reach.of_rows(np.full((1, 3), 1e100))).all()


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved.update(format=2),
        lambda saved: saved.update(reach=None),
        lambda saved: saved["reach"][0].update(slopes=[[0.0, 0.0]]),
        lambda saved: saved.update(checksum=None, reach=saved["reach"] * 2),
        lambda saved: saved.update(checksum=None) or saved["reach"][0].update(low=[0.0]),
        lambda saved: saved.update(checksum=None) or saved["reach"][0].update(low=[5.0, 5.0]),
    ],
)
def test_a_damaged_reach_is_refused(repair, tmp_path, damage):
    path = tmp_path / "repair.json"
    repair.save(path)
    saved = json.loads(path.read_text())
    assert saved["format"] == 3
    damage(saved)
    path.write_text(json.dumps(saved))
    with pytest.raises(howsure.InputError):
        howsure.load(path)


def test_apply_says_how_many_rows_were_widened(repair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    repair.save("repair.json")
    NEW.write_csv("new.csv")
    said = commands.run("apply repair.json new.csv -o out.csv").out
    assert "widened in 4 rows" in " ".join(said.split())


def test_the_saved_range_holds_every_row_and_gives_away_no_exact_value():
    salary = np.random.default_rng(0).lognormal(11, 1, (500, 1))
    reach = Reach.fit(salary, slice(None), salary)
    slack = np.array([salary.min() - reach.low[0], reach.high[0] - salary.max()])
    assert ((slack > 0) & (slack <= np.ptp(salary) / 100)).all()
