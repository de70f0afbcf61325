import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy.special import expit, logit, ndtri, softmax

import howsure
from howsure import HowsureWarning, InputError
from tests import commands

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def too_narrow(rows, seed):
    """A centre, the stated standard deviation, and outcomes that spread twice as far."""
    random = np.random.default_rng(seed)
    center, sd = random.normal(0, 10, rows), random.uniform(1, 3, rows)
    return center, sd, random.normal(center, 2 * sd)


def wide_quantiles(rows=600, seed=0):
    center, sd, y = too_narrow(rows, seed)
    return pl.DataFrame({f"q{x}": center + sd * ndtri(x) for x in LEVELS} | {"y": y})


@pytest.fixture(scope="module")
def quantile_repair():
    return howsure.fit(wide_quantiles(), quantiles="q*", method="proportional")


def flags(report):
    codes = {finding.code for result in report.results for finding in result.findings}
    return codes - {"thin-evidence"}


def notices_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HowsureWarning)
        result = call()
    return result, " ".join(str(warning.message) for warning in caught)


def hub_rows(rows, seed, levels=LEVELS, target="cases"):
    center, sd, y = too_narrow(rows, seed)
    tasks = pl.DataFrame({"target": target, "location": [f"{i:03}" for i in range(rows)]})
    tasks = tasks.with_columns(observed=y)
    by_level = [
        tasks.with_columns(
            output_type=pl.lit("quantile"),
            output_type_id=pl.lit(str(level)),
            value=center + sd * ndtri(level),
        )
        for level in levels
    ]
    mean = tasks.with_columns(
        output_type=pl.lit("mean"), output_type_id=pl.lit("NA"), value=center.round(2)
    )
    return pl.concat([*by_level, mean]).sample(fraction=1, shuffle=True, seed=seed)


def submitted(frame, model="team-model", date="2024-01-06"):
    path = Path(f"hub/model-output/{model}/{date}-{model}.csv")
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.write_csv(path, float_precision=3)
    return path


def as_text(path):
    return pl.read_csv(path, infer_schema=False)


def never_cross(frame):
    quantiles = frame.filter(output_type="quantile").cast({"output_type_id": float, "value": float})
    steps = quantiles.sort("output_type_id").select(
        pl.col("value").diff().over("target", "location")
    )
    return steps["value"].min() >= 0


def test_a_hub_file_keeps_its_columns_and_rows_and_is_repaired_at_every_level():
    howsure.fit(submitted(hub_rows(600, 0)), method="proportional").save("repair.json")
    more_levels = hub_rows(600, 1, (0.01, 0.1, *LEVELS, 0.99))
    path = submitted(pl.concat([more_levels, hub_rows(5, 2, target="deaths")]), date="2024-01-13")
    before = path.read_bytes()
    ran = commands.run("apply repair.json --replace -o out.csv --html page.html", path)

    assert ran.code == 0, ran.err
    assert path.read_bytes() == before
    old, new = as_text(path), as_text("out.csv")
    assert new.columns == old.columns
    assert new.drop("value").equals(old.drop("value"))
    covered = (old["output_type"] == "quantile") & (old["target"] == "cases")
    assert ((new["value"] != old["value"]) == covered).all()
    assert never_cross(new)
    said = " ".join((ran.out + ran.err).split())
    assert "630 rows of output_type 'mean' or target 'deaths'" in said
    assert "630 rows" in Path("page.html").read_text("utf-8")
    assert "no quantiles at 0.01, 0.1 and 0.99" in said
    assert "'value' repaired in 4,800 rows" in said
    assert flags(howsure.audit(path, target="cases"))
    assert not flags(howsure.audit("out.csv", target="cases"))


def test_the_input_is_never_overwritten(quantile_repair):
    quantile_repair.save("repair.json")
    wide_quantiles(5).write_csv("new.csv")
    before = Path("new.csv").read_bytes()
    assert commands.run("apply repair.json new.csv --replace -o ./new.csv").code == 2
    assert Path("new.csv").read_bytes() == before

    frame = wide_quantiles(5).to_pandas()
    quantile_repair.apply(frame, replace=True)
    assert frame.equals(wide_quantiles(5).to_pandas())


def test_a_target_that_the_fit_lacked_is_not_given_the_pooled_repair():
    past = pl.concat([hub_rows(300, 0), hub_rows(300, 1, target="deaths")])
    repair = howsure.fit(past, method="proportional")
    new = pl.concat([hub_rows(3, 2, target=target) for target in ("cases", "deaths", "peak")])
    result, said = notices_of(lambda: repair.apply(new, replace=True))
    assert set(new.filter(result["value"] != new["value"])["target"]) == {"cases", "deaths"}
    assert "target 'peak'" in said
    assert "pooled" not in said


def test_a_repair_of_one_target_with_limits_leaves_the_other_targets():
    repair = howsure.fit(hub_rows(300, 0), method="proportional", floor=-1000, ceiling=1000)
    new = pl.concat([hub_rows(3, 2, target=target) for target in ("cases", "deaths")])
    result, _ = notices_of(lambda: repair.apply(new, replace=True))
    assert set(new.filter(result["value"] != new["value"])["target"]) == {"cases"}


def test_several_files_keep_the_model_that_their_paths_give():
    repair = howsure.fit(submitted(hub_rows(300, 0)), method="proportional")
    other = submitted(hub_rows(4, 1), "new-team")
    result, said = notices_of(lambda: repair.apply("hub", replace=True))
    assert result.columns == [*as_text(other).columns, "model_id"]
    assert result.filter(model_id="new-team")["value"].equals(pl.read_csv(other)["value"])
    assert "'new-team', so nothing is replaced" in said
    with pytest.raises(InputError, match=r"would change nothing.*'new-team'"):
        repair.apply(other, replace=True)


def bands(rows, seed, coverages, models=("ETS", "ARIMA")):
    center, sd, y = too_narrow(rows, seed)
    frame = {"unique_id": np.arange(rows) % 50, "ds": np.arange(rows) // 50, "y": y}
    for model in models:
        frame[model] = center
        for coverage in coverages:
            half = sd * ndtri(0.5 + coverage / 200)
            frame[f"{model}-lo-{coverage}"] = (center - half).astype(np.float32)
            frame[f"{model}-hi-{coverage}"] = (center + half).astype(np.float32)
    return pd.DataFrame(frame, index=np.arange(rows)[::-1])


def test_statsforecast_gets_its_bands_at_every_level():
    repair = howsure.fit(bands(1500, 0, (80, 95)), method="proportional")
    new = bands(1500, 1, (50, 80, 95), ("ETS", "ARIMA", "Theta"))
    result, said = notices_of(lambda: repair.apply(new, replace=True))

    assert result.dtypes.equals(new.dtypes)
    assert result.index.equals(new.index)
    changed = [name for name in new if not result[name].equals(new[name])]
    assert changed == [name for name in new if name.startswith(("ETS-", "ARIMA-"))]
    rising = [f"ETS-{end}" for end in ("lo-95", "lo-80", "lo-50", "hi-50", "hi-80", "hi-95")]
    assert (np.diff(result[rising]) >= 0).all()
    assert "bands of 'Theta'" in said
    assert not flags(howsure.audit(result.filter(regex="^(?!Theta)")))


def test_wide_quantiles_are_uncrossed_and_a_partial_forecast_stays(quantile_repair):
    new = wide_quantiles(4, 1).drop("y")
    new[0, "q0.25"], new[1, "q0.5"] = 1000.0, None
    result, said = notices_of(lambda: quantile_repair.apply(new, replace=True))
    assert result[1].equals(new[1])
    assert "still stands in 1 row" in said
    whole = result[[0, 2, 3]].to_numpy()
    assert (np.diff(whole) >= 0).all()
    np.testing.assert_array_equal(whole, quantile_repair.quantiles(new[[0, 2, 3]], LEVELS))
    row = new.row(2, named=True) | {"id": "007"}
    assert quantile_repair.apply(row, replace=True) == result.row(2, named=True) | {"id": "007"}


def test_whole_numbers_and_decimal_commas(quantile_repair):
    quantile_repair.save("repair.json")
    Path("new.csv").write_text("id;q0.05;q0.25;q0.5;q0.75;q0.95\n007;-1,5;0;1;2;3,50\n008;;;;;\n")
    assert commands.run("apply repair.json new.csv --replace -o out.csv").code == 0
    header, first, second = Path("out.csv").read_text().splitlines()
    assert (header, second) == ("id;q0.05;q0.25;q0.5;q0.75;q0.95", "008;;;;;")
    expected = quantile_repair.quantiles(quantiles=[[-1.5, 0, 1, 2, 3.5]], levels=LEVELS)[0]
    assert [float(cell.replace(",", ".")) for cell in first.split(";")[1:]] == list(expected)
    assert "." not in first

    whole = wide_quantiles(3).cast(pl.Int32)
    result, said = notices_of(lambda: quantile_repair.apply(whole, replace=True))
    assert result.dtypes == [pl.Float64] * 5 + [pl.Int32]
    assert "whole numbers" in said


def test_prophet_gets_its_conformal_interval_which_may_adapt():
    center, sd, y = too_narrow(400, 0)
    frame = pl.DataFrame({"ds": np.arange(400), "y": y, "yhat": center})
    frame = frame.with_columns(yhat_lower=center - sd, yhat_upper=center + sd)
    repair = howsure.fit(frame.head(200), level=0.8, method="conformal")
    for options in ({}, {"adapt": True, "delay": 1}):
        added, replaced = (repair.apply(frame[200:], replace=r, **options) for r in (False, True))
        ends = {"yhat_lower": added["y_lower"], "yhat_upper": added["y_upper"]}
        assert replaced.equals(frame[200:].with_columns(**ends))
    with pytest.raises(InputError, match=r"level=0\.5 has no place"):
        repair.apply(frame, replace=True, level=0.5)


@pytest.mark.parametrize(
    ("scale", "stated"),
    [
        ({}, lambda p: p),
        ({"percent": True}, lambda p: 100 * p),
        ({"out_of": 10}, lambda p: 10 * p),
        ({"logits": True}, logit),
        ({"log_prob": True}, np.log),
        ({"odds": True}, lambda p: 1 / p),
    ],
)
def test_a_probability_stays_on_its_own_scale(scale, stated):
    random = np.random.default_rng(0)
    score = random.normal(size=300)
    frame = pl.DataFrame({"p": stated(expit(2 * score)), "y": random.random(300) < expit(score)})
    repair = howsure.fit(frame, method="platt", **scale)
    for options in ({}, {"base_rate": 0.2}):
        result = repair.apply(frame, replace=True, **options)
        assert result.columns == ["p", "y"]
        np.testing.assert_allclose(result["p"], stated(repair.probabilities(frame, **options)))


def test_classes_under_labels_that_are_no_text():
    random = np.random.default_rng(0)
    scores = random.normal(size=(300, 3))
    frame = pd.DataFrame(3 * scores).assign(y=(scores + random.gumbel(size=(300, 3))).argmax(1))
    repair = howsure.fit(frame, classes=["0", "1", "2"], logits=True, method="temperature")
    result = repair.apply(frame, replace=True)
    assert list(result) == [0, 1, 2, "y"]
    np.testing.assert_allclose(softmax(result[[0, 1, 2]], axis=1), repair.probabilities(frame))


def ensemble(rows, seed, size=20):
    center, sd, y = too_narrow(rows, seed)
    members = np.random.default_rng(seed + 9).normal(center, sd, (size, rows))
    return xr.Dataset(
        {"y": ("row", y), "members": (("draw", "row"), members, {"units": "m", "valid_max": 99.0})}
    )


def test_members_keep_their_ranks_and_their_axes():
    repair = howsure.fit(ensemble(4000, 0), members="members", rows="row", method="smooth")
    new = ensemble(2000, 2)
    result = repair.apply(new, replace=True, rows="row")
    assert list(result) == list(new)
    assert result["members"].dims == ("draw", "row")
    assert result["members"].attrs == {"units": "m"}
    np.testing.assert_array_equal(*(d["members"].values.argsort(axis=0) for d in (new, result)))
    assert not flags(howsure.audit(result, members="members", rows="row"))

    repair.save("repair.json")
    new.to_netcdf("new.nc", engine="h5netcdf")
    assert commands.run("apply repair.json new.nc --rows row --replace -o out.nc").code == 0
    xr.testing.assert_identical(xr.load_dataset("out.nc", engine="h5netcdf"), result)
    packed = {"members": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32767}}
    new.drop_attrs().to_netcdf("new.nc", engine="h5netcdf", encoding=packed)
    assert "packed" in commands.run("apply repair.json new.nc --rows row --replace -o out.nc").err


def test_a_method_that_leaves_the_members_says_so():
    repair = howsure.fit(ensemble(100, 0), members="members", rows="row", method="members")
    result, said = notices_of(lambda: repair.apply(ensemble(5, 1), replace=True, rows="row"))
    xr.testing.assert_equal(result, ensemble(5, 1))
    assert "adjusts only intervals" in said


def test_a_dask_frame_stays_one(quantile_repair):
    dask = pytest.importorskip("dask.dataframe")
    frame = wide_quantiles(20).to_pandas()
    result = quantile_repair.apply(dask.from_pandas(frame, npartitions=2), replace=True)
    pd.testing.assert_frame_equal(result.compute(), quantile_repair.apply(frame, replace=True))


def test_what_the_columns_cannot_hold_is_refused(quantile_repair):
    center, sd, y = too_narrow(100, 0)
    with pytest.raises(InputError, match="standard deviation cannot hold"):
        howsure.fit(outcome=y, mean=center, sd=sd, method="scale").apply(
            mean=center, sd=sd, replace=True
        )
    with pytest.raises(InputError, match="point forecast"):
        howsure.fit(outcome=y, mean=center, method="conformal").apply(mean=center, replace=True)
    for options, words in (
        ({"levels": [0.3]}, "no place"),
        ({"side": "upper"}, "no place"),
        ({"adapt": True, "delay": 1}, "moves one interval"),
    ):
        with pytest.raises(InputError, match=words):
            quantile_repair.apply(wide_quantiles(3), replace=True, **options)
    shared = {"y": y, "lo_a": center - sd, "lo_b": center - 2 * sd, "hi": center + sd}
    repair = howsure.fit(shared, lower="lo_*", upper=["hi", "hi"], level=0.8, method="conformal")
    with pytest.raises(InputError, match="share the column 'hi'"):
        repair.apply(shared, replace=True)
