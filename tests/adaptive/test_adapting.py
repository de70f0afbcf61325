"""`Repair.apply(adapt=True)`."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import howsure
from howsure import HowsureWarning, InputError
from howsure.tables import batches
from tests.commands import run
from tests.monitoring.logs import REFERENCE, ROLES, day, log, without_outcomes
from tests.samples import dates_from, unit_normal

pytestmark = pytest.mark.filterwarnings("ignore:.*use hindsight")

REPAIR = howsure.fit(REFERENCE, **ROLES["normal"], method="conformal")
DRIFT = log([1] * 10 + [3] * 70, rows=50)
BOUNDS = ["y_lower", "y_upper"]


def adapted(frame=DRIFT, repair=REPAIR, **options):
    return repair.apply(frame, **{"adapt": True, "delay": "1d"} | options)


def coverage(frame, outputs=("y",)):
    inside = (pl.col(y).is_between(f"{y}_lower", f"{y}_upper") for y in outputs)
    return frame.select(pl.all_horizontal(inside).mean()).item()


@pytest.mark.parametrize("kind", ["interval", "normal", "ensemble", "quantiles"])
@pytest.mark.parametrize("side", ["both", "upper", "lower"])
def test_coverage_comes_back_after_a_drift(kind, side):
    repair = howsure.fit(REFERENCE.head(3000), **ROLES[kind])
    static, found = repair.apply(DRIFT, side=side), adapted(repair=repair, side=side)
    assert coverage(static.tail(2000)) < 0.72
    assert coverage(found.tail(2000)) == pytest.approx(0.9, abs=0.02)
    assert_frame_equal(found.head(50), static.head(50))


@pytest.mark.parametrize("spread", [0.1, 100])
def test_steps_follow_the_scale(spread):
    found = adapted(log([spread] * 200, rows=50)).tail(5000)
    assert coverage(found) == pytest.approx(0.9, abs=0.01)


def test_one_row_at_a_time_in_plain_number_times_and_any_units():
    random = np.random.default_rng(0)
    past, y = random.normal(size=500), random.normal(0, 2, 3000)

    def run(unit):
        repair = howsure.fit(outcome=past * unit, mean=0 * past, method="conformal")
        return repair.apply(outcome=y * unit, mean=0 * y, time=range(3000), adapt=True, delay=0)

    assert coverage(run(1), ["outcome"]) == pytest.approx(0.9, abs=0.01)
    np.testing.assert_allclose(run(1e-6)["outcome_upper"] * 1e6, run(1)["outcome_upper"])


@pytest.mark.parametrize("delay", [0, 1, 7])
def test_no_look_ahead(delay):
    flipped = pl.when(pl.col("date") == day(30)).then(1e3).otherwise("y")
    before, after = (adapted(f, delay=f"{delay}d") for f in (DRIFT, DRIFT.with_columns(y=flipped)))
    changed = before.filter(before["y_upper"] != after["y_upper"])
    assert changed["date"].min() == day(30 + max(delay, 1)).date()


def test_later_rows_change_no_earlier_interval():
    assert_frame_equal(adapted(DRIFT.head(2020), delay="3d"), adapted(delay="3d").head(2020))


def test_rows_come_back_in_their_order_however_they_are_batched(tmp_path, monkeypatch):
    expected = adapted()[BOUNDS]
    order = np.random.default_rng(1).permutation(DRIFT.height)
    DRIFT[order].write_parquet(tmp_path / "log.parquet")
    monkeypatch.setattr(batches, "BATCH_ROWS", 300)
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 0)
    assert_frame_equal(adapted(tmp_path / "log.parquet")[BOUNDS], expected[order])


def test_pandas_and_dask_frames():
    dask = pytest.importorskip("dask.dataframe")
    frame, expected = DRIFT.to_pandas(), adapted()["y_upper"]
    np.testing.assert_allclose(adapted(frame)["y_upper"], expected)
    np.testing.assert_allclose(adapted(dask.from_pandas(frame, 3)).compute()["y_upper"], expected)


def test_missing_outcomes_and_forecasts_teach_nothing():
    frame = without_outcomes(DRIFT, pl.col("date") >= day(20))
    found = adapted(frame.with_columns(sd=pl.when(pl.col("m0") < 2).then("sd")))
    widths = (found["y_upper"] - found["y_lower"]).slice(20 * 50).drop_nulls()
    assert widths.max() == pytest.approx(widths.min())
    assert (found["y_upper"].is_null() == (DRIFT["m0"] >= 2)).all()


def test_each_group_follows_its_own_outcomes():
    repair, east = howsure.fit(REFERENCE, **ROLES["normal"], by="site"), pl.col("site") == "east"
    found = adapted(pl.concat([DRIFT.filter(east), log([1] * 80, 50).filter(~east)]), repair)
    assert_frame_equal(found.filter(east), adapted(DRIFT.filter(east), repair))
    assert coverage(found.filter(~east)) == pytest.approx(0.9, abs=0.01)
    with pytest.warns(HowsureWarning, match="'east' was due"):
        adapted(without_outcomes(DRIFT, east), repair)


@pytest.mark.parametrize("joint", [False, True])
def test_several_outputs(joint):
    def two(frame):
        calm = np.random.default_rng(3).normal(0, 1000, frame.height)
        return frame.with_columns(y_mean="mean", z=calm, z_mean=0.0)

    repair = howsure.fit(two(REFERENCE.head(3000)), outcome=["y", "z"], mean="{}_mean")
    found = adapted(two(DRIFT), repair, joint=joint).tail(2000)
    for outputs in ["yz"] if joint else "yz":
        assert coverage(found, outputs) == pytest.approx(0.9, abs=0.02)


def test_weights_say_whose_coverage_is_held():
    weight = pl.when(pl.col("site") == "east").then(1.0).otherwise(1e-6)
    repair = howsure.fit(REFERENCE.with_columns(w=weight), **ROLES["normal"], weight="w")
    frame = DRIFT.with_columns(w=weight, y=pl.when(weight == 1).then("y").otherwise("mean"))
    assert coverage(adapted(frame, repair).filter(w=1).tail(1000)) == pytest.approx(0.9, abs=0.02)


def test_a_floor_holds_and_a_band_of_no_width_opens():
    repair = howsure.fit(outcome=[0] * 95 + [1] * 5, mean=[0] * 100, floor=0, method="conformal")
    rain = np.random.default_rng(4).exponential(2, 2000)
    found = repair.apply(outcome=rain, mean=0 * rain, time=range(2000), adapt=True, delay=1)
    assert (found["outcome_upper"][0], found["outcome_lower"].min()) == (0, 0)
    assert coverage(found.tail(1000), ["outcome"]) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize(
    ("side", "limit", "sign"), [("upper", "floor", 1), ("lower", "ceiling", -1)]
)
def test_a_bound_leaves_the_limit_that_it_was_fitted_on(side, limit, sign, unit):
    random = np.random.default_rng(0)
    dry, wet = (
        sign * unit * random.exponential(size=3000) * (random.random(3000) < share)
        for share in (0.04, 0.5)
    )
    mean = np.full(3000, sign * unit)
    repair = howsure.fit(outcome=dry, mean=mean, method="conformal", **{limit: 0})
    found = repair.apply(outcome=wet, mean=mean, time=range(3000), adapt=True, delay=1, side=side)
    assert found[f"outcome_{side}"][0] == 0
    assert coverage(found.tail(2000), ["outcome"]) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("side", ["both", "upper"])
def test_errors_that_are_all_zero_give_no_scale(side):
    exact = REFERENCE.with_columns(y=pl.when(site="east").then("mean").otherwise("y"))
    repair = howsure.fit(exact, mean="mean", by="site", method="conformal")
    with pytest.raises(InputError, match="'east' are all zero"):
        adapted(repair=repair, side=side)
    assert adapted(DRIFT.filter(site="west"), repair, side=side).height == 2000


@pytest.mark.parametrize(("spread", "end"), [(1e9, "widest"), (1e-9, "narrowest")])
def test_a_width_at_its_cap_is_named(spread, end):
    with pytest.warns(HowsureWarning, match=end):
        adapted(log([spread] * 150, rows=50))


def test_long_form_quantiles():
    def long(frame):
        levels = ["q0.05", "q0.5", "q0.95"]
        rows = frame.with_row_index("case").unpivot(levels, index=["case", "date", "y"])
        return rows.with_columns(quantile_level=pl.col("variable").str.slice(1).cast(float))

    with pytest.warns(HowsureWarning, match="quantiles are static"):
        found = adapted(long(DRIFT), howsure.fit(long(REFERENCE), method="conformal"))
    wide = adapted(repair=howsure.fit(REFERENCE, **ROLES["quantiles"], method="conformal"))
    assert_frame_equal(found[BOUNDS], pl.concat([wide[BOUNDS]] * 3))


def test_the_time_may_be_new_to_the_repair():
    repair = howsure.fit(REFERENCE.drop("date"), **ROLES["normal"], method="conformal")
    renamed = adapted(DRIFT.rename({"date": "issued"}), repair, time="issued")
    assert_frame_equal(renamed[BOUNDS], adapted(repair=repair)[BOUNDS])
    with pytest.raises(InputError, match="time="):
        adapted(DRIFT.drop("date"), repair)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (DRIFT, {"delay": None}, "needs delay="),
        (DRIFT, {"adapt": False}, "Add adapt=True"),
        (DRIFT, {"delay": 3}, "no unit"),
        (DRIFT, {"delay": "1y"}, "nothing to adapt from"),
        (DRIFT, {"quantiles": [0.5]}, "side='upper'"),
        (DRIFT.drop("y"), {}, "needs the log's times and outcomes"),
        (without_outcomes(DRIFT, pl.lit(True)), {}, "nothing to adapt from"),
        (DRIFT.with_columns(date=pl.col("date").shift()), {}, "'date' is empty in 1 row"),
    ],
)
def test_it_never_falls_back_to_static_bands(frame, options, message):
    with pytest.raises(InputError, match=message):
        adapted(frame, **options)


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
def test_adapting_says_when_outcomes_pass_the_floor():
    repair = howsure.fit(unit_normal().with_columns(pl.col("outcome").abs()), floor=0)
    with pytest.warns(HowsureWarning, match="past the repair's floor"):
        repair.apply(unit_normal(seed=1, date=dates_from(600)), adapt=True, delay="1d")


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
@pytest.mark.parametrize("time", ["date", ""])
def test_adapting_on_the_rows_of_the_fit_gives_a_notice(time, tmp_path):
    log = unit_normal(900, date=dates_from(900)).with_columns(
        sd=np.random.default_rng(1).uniform(0.9, 1.1, 900)
    )
    howsure.fit(log[:500], time=time).save(tmp_path / "r.json")
    for rows, known in ((log, True), (log[:500], True), (log[500:], False)):
        rows.write_csv(tmp_path / "log.csv")
        ran = run(
            "apply",
            tmp_path / "r.json",
            tmp_path / "log.csv",
            "--adapt --delay 1d --time date -o",
            tmp_path / "out.csv",
        )
        assert ran.code == 0
        assert ("hindsight" in ran.err) == known
