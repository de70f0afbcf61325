import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import howsure
from tests.repairs.cases import PROFILE_ROLES, added, fitted, profiles, two_outputs

OLD, NEW = profiles(), profiles(3000, seed=1)
TRUTH = NEW.select("^y..$").to_numpy()
pytestmark = pytest.mark.filterwarnings("ignore:Skipped")


def across(data=OLD, **more):
    return howsure.fit(data, **PROFILE_ROLES | {"method": "across"} | more)


usual = cache(across)


def band(repair, new=NEW, **asked):
    """Whether each outcome is inside, and each width."""
    _, lower, upper = repair.intervals(new, **asked)
    return (lower <= TRUTH) & (upper >= TRUTH), upper - lower


@pytest.mark.parametrize("kind", ["point", "normal", "ensemble"])
def test_by_default_joint_bands_narrow_and_draws_are_smooth(kind):
    def stated(data):
        mean = data.select("^.*_mean$").to_numpy()
        noise = np.random.default_rng(len(data)).normal(0, 0.02, (*mean.shape, 5))
        return {
            "point": {"mean": mean},
            "normal": {"mean": mean, "sd": 0.1 + np.abs(noise[:, :, 0])},
            "ensemble": {"members": mean[:, :, None] + noise},
        }[kind]

    outcome, new = OLD.select("^y..$").to_numpy(), stated(NEW)
    repair = howsure.fit(outcome=outcome, **stated(OLD))
    assert repair.method == "across"
    _, lower, upper = repair.intervals(joint=True, **new)
    covered = ((lower <= TRUTH) & (upper >= TRUTH)).all(axis=1).mean()
    assert covered == pytest.approx(0.9, abs=0.05)
    assert np.mean(upper - lower) < 0.55 * band(usual(method="conformal"), joint=True)[1].mean()
    steps = np.abs(np.diff(repair.sample(n=1, seed=0, **new))).mean()
    assert steps == pytest.approx(np.abs(np.diff(TRUTH)).mean(), rel=0.2)


def test_it_stays_out_of_the_contest_of_unrelated_outputs():
    repair = howsure.fit(two_outputs(), outcome=["u", "v"], mean="{}_mean")
    entered = {entry.method for each in repair.story.accounts for entry in each.contest.entries}
    assert "smooth" in entered
    assert "across" not in entered


def test_one_output_is_refused():
    with pytest.raises(howsure.InputError, match="from the others, and there is only one"):
        fitted("normal", "across")


@pytest.mark.parametrize("value", [None, -9999.0])
def test_a_row_with_a_missing_or_wild_neighbour_gets_a_wider_interval_that_holds(value):
    inside, width = band(usual(), NEW.with_columns(y03_mean=pl.lit(value, pl.Float64)))
    inside, width, whole = (np.delete(x, 3, axis=1) for x in (inside, width, band(usual())[1]))
    assert 0.89 < inside.mean() < 0.97
    assert inside.mean(axis=0).min() > 0.85
    assert (width.mean(axis=0) > 1.5 * whole.mean(axis=0)).all()


def test_profiles_that_differ_in_depth_hold_at_every_depth():
    def padded(data):
        depth = pl.Series(np.random.default_rng(0).choice([4, 6, 8], len(data), p=[0.1, 0.4, 0.5]))
        return data.select(pl.when(depth > int(c[1:3])).then(c) for c in data.columns), depth

    new, depth = padded(NEW)
    inside, width = band(across(padded(profiles(1500))[0]), new)
    for layers in (4, 6, 8):
        rows = (depth == layers).to_numpy()
        assert 0.87 < inside[rows, :layers].mean() < 0.97
        assert np.isnan(width[rows, layers:]).all()
    assert np.nanmean(width) < 0.7 * band(usual(method="conformal"))[1].mean()


def test_rows_are_repaired_alike_together_and_alone_and_after_saving(tmp_path):
    new = NEW[:5]
    new[1, "y02_mean"] = None
    usual().save(tmp_path / "r.json")
    loaded = howsure.load(tmp_path / "r.json")
    alone = pl.concat(added(loaded, row, quantiles=[0.1]) for row in new.iter_slices(1))
    assert_frame_equal(alone, added(usual(), new, quantiles=[0.1]), check_exact=True)


@pytest.mark.parametrize("layout", ["side by side", "model", "by"])
def test_each_forecaster_and_group_draws_on_its_own_centres(layout):
    def both(data):
        other = data.with_columns(pl.col("^.*_mean$") * -2 + 5)
        if layout == "side by side":
            return data.hstack(other.select(pl.col("^.*_mean$").name.suffix("2")))
        return pl.concat([data.with_columns(g=pl.lit("a")), other.with_columns(g=pl.lit("b"))])

    roles = {"mean": ["{}_mean", "{}_mean2"]} if layout == "side by side" else {layout: "g"}
    found = added(across(both(OLD), **roles), both(NEW[:50]), quantiles=[0.5])
    medians = found.select("^.*median$").to_numpy()
    halves = (medians[:, ::2], medians[:, 1::2]) if "mean" in roles else np.split(medians, 2)
    for half in halves:
        np.testing.assert_allclose(half, usual().intervals(NEW[:50])[0], atol=0.03)


def test_units_and_the_order_of_rows_change_nothing():
    def converted(data):
        return data.with_columns(pl.col("^y03.*$") * 1e7 + 1e9)

    found = across(converted(OLD).reverse()).intervals(converted(NEW))
    np.testing.assert_allclose(
        np.delete(found, 3, axis=2), np.delete(usual().intervals(NEW), 3, axis=2), atol=1e-6
    )


def test_whole_weights_are_repeated_rows():
    data = OLD.with_columns(w=np.random.default_rng(0).integers(1, 4, len(OLD)))
    repeated = across(OLD[np.repeat(np.arange(len(OLD)), data["w"])])
    found, wanted = (r.quantiles(NEW, [0.1, 0.8]) for r in (across(data, weight="w"), repeated))
    np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize("role", ["cluster", "time"])
def test_rows_that_repeat_each_other_do_not_narrow_the_distribution(role):
    event = np.repeat(np.arange(150), 10)
    repair = across(profiles(150, outputs=20)[event].with_columns(e=event), **{role: "e"})
    new = profiles(2000, seed=1, outputs=20)
    truth, ends = new.select("^y..$").to_numpy(), repair.quantiles(new, [0.05, 0.95])
    assert np.mean((ends[..., 0] <= truth) & (truth <= ends[..., 1])) > 0.865


def test_limits_clip_and_the_level_still_holds():
    _, lower, upper = across(OLD.with_columns(pl.col("^y..$").clip(-1)), floor=-1).intervals(NEW)
    assert lower.min() == -1
    inside = (lower <= TRUTH.clip(-1)) & (TRUTH.clip(-1) <= upper)
    assert inside.mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("joint", [False, True])
def test_it_adapts_alike_live_and_in_a_batch(joint):
    repair = across(OLD.with_row_index("t"), time="t")
    log = NEW[:40].with_row_index("t", offset=len(OLD))
    live, found = howsure.AdaptiveIntervals(repair, delay=0, joint=joint), []
    for row, outcome in zip(log.iter_rows(named=True), TRUTH, strict=False):
        found.append(live.interval(row, time=row["t"]))
        live.report(found[-1].id, outcome)
    batch = repair.apply(log, adapt=True, delay=0, joint=joint).select("^.*_upper$")
    np.testing.assert_allclose([each.upper for each in found], batch.to_numpy(), rtol=1e-12)


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
@pytest.mark.parametrize("rows", [[0, 1], range(7), [0] * 90])
def test_few_or_identical_rows_give_answers_that_can_be_saved(rows, tmp_path):
    across(OLD[list(rows)]).save(tmp_path / "r.json")
    assert np.isfinite(howsure.load(tmp_path / "r.json").quantiles(NEW[:5], [0.1])).all()


def test_an_output_draws_on_a_window_of_the_others():
    repair = across(profiles(300, outputs=70))
    for output, each in enumerate(repair.fitted.parts[0].outputs):
        assert len(each.step.sources) <= 64
        assert output in each.step.sources


@pytest.mark.parametrize(
    "change",
    [{"sources": [s], "slopes": [1.0]} for s in (-1.0, 0.5, 8.0)]
    + [{"slopes": []}, {"widening": 0.5}, {"largest": -1.0}],
)
def test_a_damaged_file_is_refused(change, tmp_path):
    usual().save(path := tmp_path / "r.json")
    document = json.loads(path.read_text()) | {"checksum": None}
    document["parts"][0]["outputs"][0]["step"]["parameters"] |= change
    path.write_text(json.dumps(document))
    with pytest.raises(howsure.InputError, match=r"source|widening"):
        howsure.load(path)


def test_many_outputs_hold_out_half_and_get_no_width_from_noise():
    mean, error = np.random.default_rng(0).normal(size=(2, 1000, 12))
    repair = howsure.fit(outcome=mean + error, mean=mean, method="smooth", cross_fit=False)
    assert {each.calibration_size for each in repair.fitted.parts[0].outputs} == {500}
    _, lower, upper = repair.intervals(mean=mean)
    assert np.mean(np.ptp(upper - lower, axis=0) < 1e-9) >= 0.5
