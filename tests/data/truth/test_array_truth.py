"""Outcomes that lie otherwise than their forecasts: in a second file, or without the lead."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import howsure
from howsure import InputError
from tests.commands import run, run_suggested

ROLES = {"outcome": "obs", "members": "ens", "rows": "time"}
pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


def forecasts(other="site", seed=0):
    random = np.random.default_rng(seed)
    signal = 5 * random.normal(size=(120, 2))
    return xr.Dataset(
        {
            "obs": (("time", other), signal + random.normal(size=(120, 2))),
            "ens": (("time", other, "member"), signal[..., None] + random.normal(size=(120, 2, 6))),
        },
        {"time": pd.date_range("2020-01-01", periods=120), other: [1, 2]},
    )


def scores(report):
    return [(r.rows, r.metrics["crps"].value) for r in report.results if "crps" in r.metrics]


@pytest.mark.parametrize("form", ["nc", "files", "csv", "Dataset", "DataArray"])
def test_outcomes_are_looked_up_by_their_coordinates(tmp_path, form):
    data = forecasts()
    truth = data[["obs"]].isel(time=slice(None, 4, -1), site=[1, 0]).transpose()
    if form == "nc":
        truth.to_netcdf(truth := tmp_path / "obs.nc")
    elif form == "files":
        for site in (0, 1):
            truth.isel(site=site).to_netcdf(tmp_path / f"obs{site}.nc")
        truth = str(tmp_path / "obs*.nc")
    elif form == "csv":
        truth.to_dataframe().to_csv(truth := tmp_path / "obs.csv")
    elif form == "DataArray":
        truth = truth.obs
    expected = scores(howsure.audit(data.isel(time=slice(5, None)), **ROLES))
    assert scores(howsure.audit(data[["ens"]], truth=truth, **ROLES)) == expected


def test_a_table_of_forecasts_takes_a_netcdf_truth(tmp_path):
    data = forecasts()
    data["mean"] = data.ens.mean("member")
    data[["obs"]].to_netcdf(tmp_path / "obs.nc")
    table = data[["mean", "obs"]].to_dataframe().assign(sd=1.0)
    joined = howsure.audit(table.drop(columns="obs"), truth=tmp_path / "obs.nc")
    assert scores(joined) == scores(howsure.audit(table))


def test_two_files_may_give_their_variable_one_name_in_every_verb(tmp_path):
    data, (ens, obs, saved) = forecasts(), (tmp_path / n for n in ("f.nc", "o.nc", "r.json"))
    data[["ens"]].rename(ens="sst").to_netcdf(ens)
    data[["obs"]].rename(obs="sst").to_netcdf(obs)
    roles = {"outcome": "sst", "members": "sst", "rows": "time", "truth": obs}
    assert scores(howsure.audit(ens, **roles)) == scores(howsure.audit(data, **ROLES))
    watched = howsure.monitor(ens, reference=ens, every="10d", **roles)
    assert watched.to_frame()["rows"].sum() == 240
    howsure.fit(ens, method="scale", **roles).save(saved)
    adapt = "apply", saved, ens, "--adapt --delay 1d --truth", obs, "-o"
    assert run(*adapt, tmp_path / "out.nc").code == 0
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "out.nc").true_sst, data.obs)
    assert run(*adapt, obs).code == 2
    run_suggested(run(*adapt, tmp_path / "out.csv"), "audit")


def test_a_truth_that_cannot_be_paired_is_refused():
    data = forecasts()
    for truth, told in (
        (data.obs.assign_coords(site=[7, 8]), "has a match"),
        (data.obs.drop_vars("time"), "Give both a coordinate"),
        (xr.concat([data.obs, data.obs + 1], "time"), "two values"),
        (data.obs.isel(site=0, drop=True), "has the dimensions"),
    ):
        with pytest.raises(InputError, match=told):
            howsure.audit(data[["ens"]], truth=truth, **ROLES)


@pytest.mark.parametrize("dim", ["lead", "model", "fhour"])
def test_one_outcome_serves_every_lead(dim):
    data = forecasts(dim)
    data["obs"] = data.obs.isel({dim: 0}, drop=True)
    repeated = data.assign(obs=data.obs.broadcast_like(data[dim]))
    expected = scores(howsure.audit(repeated, **ROLES))
    report = howsure.audit(data, outcome="obs", members="ens")
    assert scores(report) == expected
    assert "one outcome" in " ".join(report.to_text(full=True).split())
    assert scores(howsure.audit(outcome=data.obs, members=data.ens, time=data.time)) == expected
    assert scores(howsure.audit(data[["ens"]], truth=data[["obs"]], **ROLES)) == expected
    assert scores(howsure.audit(data, reference=data[["obs"]], **ROLES)) == expected
    repair = howsure.fit(data, method="scale", **ROLES)
    assert repair.apply(data)["obs_lower"].dims == ("time", dim)


@pytest.mark.parametrize("dim", ["station", "depth"])
def test_an_outcome_is_not_repeated_over_places(dim):
    data = forecasts(dim)
    with pytest.raises(InputError, match="has the dimensions"):
        howsure.audit(data.assign(obs=data.obs.isel({dim: 0}, drop=True)), **ROLES)


def test_forecasts_with_a_valid_time_meet_the_outcome_of_that_time():
    data = forecasts("step")
    series = data.obs.isel(step=0, drop=True)
    data = data[["ens"]].assign_coords(valid_time=data.time + data.step * np.timedelta64(1, "D"))
    later = xr.concat([series.shift(time=-1), series.shift(time=-2)], data.step)
    expected = scores(howsure.audit(data.assign(obs=later), **ROLES))
    assert scores(howsure.audit(data, truth=series, **ROLES)) == expected
    with pytest.raises(InputError, match="'valid_time'"):
        howsure.audit(data.assign(obs=series), **ROLES)


def test_events_are_looked_up_too():
    data = forecasts()
    data = xr.Dataset({"p": (data.ens > 0).mean("member"), "y": data.obs > 0})
    joined, whole = (
        howsure.audit(data[["p"]], truth=data.y, rows="time"),
        howsure.audit(data, rows="time"),
    )
    assert [r.metrics for r in joined.results] == [r.metrics for r in whole.results]


def test_coordinates_may_have_other_names_and_the_only_variable_is_the_outcome():
    data = forecasts()
    truth = data[["obs"]].rename(time="date", obs="t2m")
    report = howsure.audit(
        data[["ens"]], truth=truth, members="ens", rows="time", on=["time=date", "site"]
    )
    assert scores(report) == scores(howsure.audit(data, **ROLES))


def test_coordinates_without_a_match_are_named():
    data = forecasts()
    report = howsure.audit(data[["ens"]], truth=data.obs.drop_isel(time=[3, 4]), **ROLES)
    assert "no match for 4 rows, such as" in " ".join(report.to_text().split())


def test_ensembles_that_share_an_outcome_are_a_cluster():
    random = np.random.default_rng(0)
    data = xr.Dataset(
        {"ens": (("round", "member"), random.normal(size=(400, 6)))},
        {"season": ("round", np.arange(400) // 20)},
    )
    truth = xr.Dataset({"obs": ("season", random.normal(size=20))}, {"season": np.arange(20)})
    assert howsure.audit(data, truth=truth, members="ens").results[0].units == 20
    repair = howsure.fit(data, truth=truth, members="ens", method="scale")
    assert repair.apply(data)["obs_lower"].shape == (400,)
